"""Sizes that are chosen at each call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc


def test_one_function_serves_every_size(target):
    x, w = gc.input("x", ("n", "m")), gc.input("w", ("m",))
    f = gc.compile([x, w], [x * w, x @ w, gc.sum(x, axis=0), gc.sum(w) * x.shape[0]], target)
    rng = np.random.default_rng(0)
    for n, m in [(3, 5), (3, 5), (5, 3), (0, 4), (4, 0), (0, 0), (1, 1), (700, 131), (3, 5)]:
        a, b = rng.normal(size=(n, m)), rng.normal(size=m)
        for got, value in zip(f(a, b), [a * b, a @ b, a.sum(0), b.sum() * n], strict=True):
            assert_allclose(got, value, atol=1e-10, strict=True)


def test_more_sizes_than_fast_paths(target):
    f = gc.jit(np.sum, target).compile(gc.input("x", ("n",)))
    for n in [*range(150), 0, 0]:
        assert f(np.ones(n)) == n


def test_a_name_has_one_value(target):
    x, y = gc.input("x", ("n",)), gc.input("y", ("n",))
    f = gc.compile([x, y], x + y, target)
    for other in [4, 1, 0]:
        with pytest.raises(gc.ShapeError, match=rf"y: .*float64\[{other}\]; n is 3 in x"):
            f(np.ones(3), np.ones(other))
        assert_array_equal(f(np.ones(3), np.ones(3)), 2)


def test_an_axis_that_is_an_expression(target):
    x = gc.input("x", ("n",))
    y = gc.input("y", gc.concatenate([x, x, gc.ones(1)]).shape)
    f = gc.compile([y, x], gc.sum(y) - gc.sum(x), target)
    assert f(np.ones(7), np.ones(3)) == 4
    with pytest.raises(gc.ShapeError, match="argument y"):
        f(np.ones(8), np.ones(3))


@pytest.mark.parametrize(
    ("function", "bad", "kind"),
    [
        (lambda x: x[2], 2, IndexError),
        (lambda x: x.max(), 0, ValueError),
        (lambda x: x.reshape(-1, 2), 3, ValueError),
    ],
)
def test_what_a_graph_assumes_is_checked(target, function, bad, kind):
    f = gc.jit(function, target).compile(gc.input("x", ("n",)))
    for _ in range(2):
        with pytest.raises(kind, match=rf"n = {bad}\.\n  at test_sizes.py.*lambda x: x"):
            f(np.ones(bad))
        assert_array_equal(f(np.arange(4.0)), function(np.arange(4.0)))


def test_what_holds_for_every_size_is_not_assumed():
    x = gc.input("x", ("n",))
    strided = [x[::2], x[1::3], x[::-2], x[: x.shape[0] // 2]]
    assert not gc.compile([x], strided, "numpy")._signature.assumptions
    pairs = gc.compile([x], x.reshape(-1, 2), "numpy")
    assert pairs(np.ones(4)).shape == (2, 2)
    with pytest.raises(gc.ShapeError):
        pairs(np.ones(5))


def test_a_size_that_no_input_tells(target):
    x, y = gc.input("x", ("n",)), gc.input("y", ("m",))
    with pytest.raises(gc.ShapeError, match="size m"):
        gc.compile([x], gc.ones(y.shape), target)


@pytest.mark.parametrize("n", [2**25, 2**40])
def test_a_result_too_large_for_any_memory(target, n):
    x = gc.input("x", ("n", 0))
    f = gc.compile([x], gc.ones((x.shape[0], x.shape[0])), target)
    with pytest.raises(gc.OutOfMemoryError):
        f(np.empty((n, 0)))
    assert_array_equal(f(np.empty((2, 0))), np.ones((2, 2)))


def test_an_argument_too_large_to_copy(target):
    f = gc.jit(np.sum, target).compile(gc.input("x", ("n",)))
    with pytest.raises(gc.OutOfMemoryError, match="argument"):
        f(np.broadcast_to(1.0, 2**50))


@pytest.mark.parametrize("n", [2**50, 2**59])
def test_a_workspace_too_large_for_any_memory(n):
    x, i = gc.input("x", ("n", 0)), gc.input("i", (2,), np.int64)
    counts = gc.grad(lambda w: gc.sum(w[i]))(gc.zeros(x.shape[0]))
    f = gc.compile([x, i], counts[i])
    assert_array_equal(f(np.empty((4, 0)), [1, 1]), [2, 2])
    with pytest.raises(gc.OutOfMemoryError, match="workspace"):
        f(np.empty((n, 0)), [1, 1])


@pytest.mark.parametrize("is_traced", [True, False], ids=["x[i]", "x[7]"])
def test_an_index_error_blames_its_own_functions_line(cpu_target, is_traced):
    x, i = gc.input("x", "n"), gc.input("i", (), np.int64)
    key = i if is_traced else 7
    doubled = x[key] * 2
    raised = x[key] + 1
    functions = {"doubled": gc.compile([x, i], doubled, cpu_target)}
    functions["raised"] = gc.compile([x, i], raised, cpu_target)
    for name, f in functions.items():
        with pytest.raises(gc.IndexingError, match=f"{name} = "):
            f(np.ones(5), 7)


def test_lines_that_make_the_same_check_share_it():
    def f(x, i):
        first = np.sin(x[i])
        return first + np.sin(x[i])

    compiled = gc.jit(f, "numpy").compile(np.ones(3), np.array([0]))
    assert compiled.source.count("check_index") == compiled.source.count("sin(") == 1
    with pytest.raises(gc.IndexingError, match="first = "):
        compiled(np.ones(3), np.array([3]))
