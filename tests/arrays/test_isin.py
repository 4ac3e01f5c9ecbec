"""`isin`, which compares all pairs if they are few, and otherwise sorts and searches."""

import numpy as np
import pytest

import graphc as gc
from graphc import ir

FLOATS = [np.nan, np.inf, -np.inf, -0.0, 0.5]


def sample(seed, count, dtype):
    values = np.random.default_rng(seed).integers(-900, 900, count).astype(dtype)
    if values.dtype.kind == "f":
        values[:5] = FLOATS
    return values


def largest_array(f, *arguments):
    nodes = ir.topological(gc.jit(f, "numpy").compile(*arguments)._graph.outputs)
    return max(np.prod(node.shape) for node in nodes)


@pytest.mark.parametrize("entries", [7, 700])
@pytest.mark.parametrize(
    "dtypes", ["d d", "f d", "q f", "f q", "B b", "Q q", "q Q", "? ?", "i ?", "e e"]
)
def test_it_is_numpys(cpu_target, dtypes, entries):
    first, second = dtypes.split()
    x, table = sample(0, 1200, first).reshape(2, -1), sample(1, entries, second).reshape(7, -1)
    expected = np.reshape(
        [any(a == b for b in table.ravel().tolist()) for a in x.ravel().tolist()], x.shape
    )
    found, missing = gc.jit(
        lambda x, y: (np.isin(x, y), np.isin(x, table, invert=True)), cpu_target
    )(x, table)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(missing, ~expected)


def test_named_sizes_may_be_zero(cpu_target):
    x, table = gc.input("x", "n"), gc.input("table", "m")
    f = gc.compile([x, table], np.isin(x, table), cpu_target)
    for n, m in [(0, 0), (9, 0), (0, 9), (9, 1), (500, 500)]:
        a, b = sample(0, 500, float)[:n], sample(1, 500, float)[:m]
        np.testing.assert_array_equal(f(a, b), np.isin(a, b))


def test_a_table_of_a_named_size_is_sorted_only_if_it_is_long(cpu_target):
    x, tables = gc.input("x", "n"), gc.input("tables", (2, "m"))
    slopes = gc.vmap(gc.grad(lambda t: np.sum(np.isin(x, t) * x * t[0])))(tables)
    f = gc.compile([x, tables], slopes[:, 0], cpu_target)
    assert ir.ARGSORT not in {node.op for node in ir.topological(f._graph.outputs)}
    for m in (3, 400):
        given = np.arange(2.0 * m).reshape(2, m)
        np.testing.assert_array_equal(f(np.arange(900.0), given), given.sum(1))


def test_it_can_be_batched_and_differentiated_around(cpu_target):
    x, tables = np.arange(600.0), np.arange(1200.0).reshape(2, -1) / 2
    slopes = gc.vmap(gc.grad(lambda t: np.sum(np.isin(t, x) * t + np.isin(x, t))))
    np.testing.assert_array_equal(gc.jit(slopes, cpu_target)(tables), tables % 1 == 0)


def test_its_work_is_nearly_linear():
    x = np.arange(10_000)
    assert largest_array(np.isin, x, x) < 2 * x.size
    assert largest_array(np.isin, x[:3], x) == 3 * x.size  # which is less than to sort
