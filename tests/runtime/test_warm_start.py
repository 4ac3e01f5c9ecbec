"""A later process finds a graph's lowered program, and never a stale or a damaged one."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import graphc as gc
from graphc import ir

SCRIPT = """
import sys
weights = np.arange(600.0) * {scale}

def f(x, i):
    return np.sum(np.sin(x[i] * weights))

x = np.array([0.1, 0.2])
jitted = gc.jit(gc.grad(f), flush_subnormals={flushes})
assert np.allclose(jitted(x, 1), [0, np.sum(weights * np.cos(0.2 * weights))])
is_warm = "graphc.schedule.lowering" not in sys.modules
try:
    jitted(x, 2)
except IndexError as error:
    print(is_warm, error.origin.line)
assert "Kernel 0" in jitted.compile(x, 1).explain()
"""


@pytest.fixture
def start(run_python, tmp_path):
    def run(scale=1, flushes=False, above="", **environment):
        environment |= {"GRAPHC_CACHE_DIR": str(tmp_path / "cache"), "GRAPHC_CHECK": "0"}
        script = above + SCRIPT.format(scale=scale, flushes=flushes)
        is_warm, line = run_python(script, **environment).split()
        assert int(line) == 7 + above.count("\n")
        return is_warm == "True"

    return run


def test_only_the_same_graph_and_options_are_warm(start, tmp_path):
    assert not start() and start()
    (entry,) = tmp_path.glob("cache/*.lowered")
    assert np.arange(600.0)[-3:].tobytes() not in entry.read_bytes()
    entry.write_bytes(entry.read_bytes().replace(b"cos_f64v", b"sin_f64v"))
    assert not start() and start()
    assert not (start(scale=2) or start(flushes=True) or start(above="\n"))


def test_another_graphc_is_not_warm(start, tmp_path):
    copy = tmp_path / "other" / "graphc"
    shutil.copytree(Path(gc.__file__).parent, copy)
    where = {"PYTHONPATH": os.pathsep.join([str(copy.parent), *sys.path]), "PYTHONSAFEPATH": "1"}
    assert not start() and start(**where)
    edit = f"with open({str(copy / 'codegen' / 'c.py')!r}, 'a') as file: file.write('# new')\n"
    assert not start(above=edit, **where) and len(list(tmp_path.glob("cache/*.lowered"))) == 1
    assert not start(**where) and start(**where)


def test_graphs_that_differ_have_different_digests():
    x, y = gc.input("x", "n"), gc.input("x", "n")

    def scanned(step, **options):
        return gc.scan(lambda s, row: (step(s, row), s), 0.0, x, **options)[1]

    graphs = [x - y, y - x, x + 0.0, x + -0.0, x + 1, x[1:], x[:-1], x[::2], x.astype(np.float32)]
    graphs += [scanned(np.add), scanned(np.multiply), scanned(np.add, reverse=True)]
    digests = {ir.digest([x._node, y._node], [each._node], ()) for each in graphs}
    assert len(digests) == len(graphs)
