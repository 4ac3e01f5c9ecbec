"""A long-lived process does not grow. Each test runs in a new one, whose heap has no slack."""

import os
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="reads /proc")

PREAMBLE = """
import gc as collector, os, sys

def usage():
    collector.collect()
    # The cache of attribute look-ups keeps up to 4096 names alive, as their addresses fall.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    with open("/proc/self/statm") as pages, open("/proc/self/maps") as maps:
        resident = int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE")
        libraries = sum(".so" in line for line in maps)
    return np.array([resident, sys.getallocatedblocks(), libraries, len(os.listdir("/dev/fd"))])

def does_not_grow(action, warm, count):
    for i in range(warm):
        action(i)
    before = usage()
    for i in range(warm, warm + count):
        action(i)
    growth = usage() - before  # bytes, Python objects, mapped libraries, open files
    assert np.all(growth <= [2 << 20, 500, 0, 0]), growth
"""


@pytest.fixture
def run(run_python):
    return lambda script, **settings: run_python(PREAMBLE + textwrap.dedent(script), **settings)


def test_many_calls(run, target):
    script = """
    def function(table, i):
        return {"sum": gc.while_loop(lambda s: s > 1, lambda s: s / 2, table.sum()), "at": table[i]}

    inputs = gc.input("table", ("n",)), gc.input("i", (), np.int64)
    f, table = gc.jit(function, os.environ["TARGET"]).compile(*inputs), np.full(5000, 1e-4)

    def refused(_):
        try:
            f(table, 5000)
        except IndexError:
            pass

    does_not_grow(lambda _: f(table, 1), 100, 100_000 if os.environ["TARGET"] == "c" else 2000)
    does_not_grow(lambda i: f(table[: 2 + i : 2], 0), 128, 1024)  # ever new sizes, and a copy
    does_not_grow(refused, 100, 1000)
    """
    run(script, TARGET=target)


def test_many_discarded_graphs(run):
    script = """
    def use(i):
        weights = np.full(3000, float(i))
        x = gc.input(f"x{i}", (f"n{i}", 3000))
        y = gc.sum(gc.tanh(x * weights + i))
        gc.compile([x], gc.adjoint(y, x), "numpy")(np.ones((1, 3000)))

    does_not_grow(use, 100, 1000)
    """
    run(script)


def test_many_discarded_libraries(run):
    script = """
    def use(i):
        weights = np.full(3000, 0.5 + i) + np.arange(3000)  # data, so that the code is built once
        assert gc.jit(lambda x: x * weights)(weights)[0] == (0.5 + i) ** 2

    does_not_grow(use, 50, 1000)
    """
    run(script)
