"""`jit`: when it traces, what it passes, and what it captures."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc

X = np.array([1.0, 2.0, 3.0])
Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Line:
    slope: float
    offset: float

    @gc.jit
    def at(self, x):
        return self.slope * x + self.offset


def test_one_trace_for_each_type(target):
    traces = []
    f = gc.jit(lambda x: traces.append((x.shape, x.dtype)) or x * 2, target)
    for x in [X, X + 1, X[:2], X.astype(np.float32), X[::-1], X[:2], X]:
        assert_array_equal(f(x), x * 2, strict=True)
    assert traces == [((3,), np.float64), ((2,), np.float64), ((3,), np.float32)]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_python_numbers_are_weak(target, dtype):
    f, x = gc.jit(lambda x, s: x * s, target), X.astype(dtype)
    for s in [2.5, 0.5, np.float64(2.5), 2.5, np.array(2.5), 2, 3, np.int64(2), 2, True, False]:
        assert_array_equal(f(x, s), x * s, strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b: [a, b],
        lambda a, b: (a, None, (), (b,)),
        lambda a, b: {"z": a, 3: {("')\n", 1): b}, "empty": {}},
        lambda a, b: OrderedDict(z=a, y=b),
        Pair,
        Line,
        lambda a, b: [Line(Pair(a, None), {"b": [b]})],
    ],
)
def test_trees_go_in_and_come_out(target, make):
    f = gc.jit(lambda tree: gc.tree_map(lambda x: 2 * x, tree), target)
    for a in X:
        result, expected = f(make(a, np.array(5.0))), make(2 * a, 10.0)
        assert type(result) is type(expected)
        assert result == expected


def test_a_tree_may_change_between_calls(target):
    f = gc.jit(lambda tree: tree, target)
    trees = [{"a": 1.0, "b": 2.0}, {"b": 1.0, "a": 2.0}, {"a": 1.0}, [1.0], (1.0,), (), None, 1.0]
    for tree in trees:
        assert f(tree) == f(tree) == tree


def test_no_arguments(target):
    f = gc.jit(lambda: gc.arange(3), target)
    assert_array_equal([f(), f()], [[0, 1, 2]] * 2)


def test_keywords_and_defaults(target):
    f = gc.jit(lambda x, y=10.0, *, self=1.0: (x - y) * self, target)
    assert [f(3.0, 1.0), f(3.0), f(3.0, self=2.0), f(3.0)] == [2, -7, -14, -7]
    assert [f(y=3.0, x=1.0), f(x=3.0, y=1.0), f(1.0, y=3.0)] == [-2, 2, -2]


@pytest.mark.parametrize(
    "static", [{"static_argnums": 1}, {"static_argnums": [-1]}, {"static_argnames": "count"}]
)
def test_static_arguments(target, static):
    f = gc.jit(lambda x, count=1: x[: int(count)], target, **static)
    assert [len(f(X)), len(f(X, 2)), len(f(X, 3)), len(f(X, 2)), len(f(X))] == [1, 2, 3, 2, 1]
    assert len(f(X, count=3)) == 3
    assert_array_equal(f.compile(X, 2)(X + 1), [2, 3])
    with pytest.raises(gc.ArgumentError, match="count must be hashable, got list"):
        f(X, [2])


def test_static_arguments_among_any_number():
    f = gc.jit(lambda *args, **options: args[0][: args[-1] : options["step"]], "numpy", -1, "step")
    assert_array_equal([f(X, 2, step=1), f(X, X, 3, step=2)], [[1, 2], [1, 3]])


def test_static_values_that_are_equal_but_differ():
    f, x = gc.jit(lambda x, s: x * s, "numpy", static_argnums=1), np.array([1])
    for s in [1, 1.0, 0.0, -0.0, np.float32(0.0), np.float32(-0.0)]:
        assert f(x, s).tobytes() == (x * s).tobytes()


def test_refusals():
    with pytest.raises(gc.ArgumentError, match="no argument 'y'"):
        gc.jit(lambda x: x, static_argnames="y")
    with pytest.raises(gc.ArgumentError, match="no argument 1"):
        gc.jit(lambda x: x, static_argnums=1)
    with pytest.raises(gc.ArgumentError, match="expected a function"):
        gc.jit(X)
    with pytest.raises(gc.OptionError, match="'fortran'"):
        gc.jit(np.sin, "fortran")
    with pytest.raises(gc.DTypeError, match=r"options\['mode'\].*got object.*static_argnums"):
        gc.jit(lambda options: 0)({"mode": object()})
    with pytest.raises(gc.DTypeError, match=r"argument z: .*timedelta"):
        gc.jit(lambda z: z)(X.astype("m8[s]"))


def test_methods(target):
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        def apply(self, x):
            """Scale x."""
            return self.scale * x

        static = gc.jit(apply, target, static_argnums=0)

    assert [Line(2.0, 1.0).at(3.0), Line(4.0, 0.0).at(3.0)] == [7, 12]
    assert [Scaler(2).static(3.0), Scaler(5).static(3.0)] == [6, 15]
    assert gc.jit(Scaler(7).apply, target)(3.0) == 21
    assert (Scaler.static.__name__, Scaler.static.__doc__) == ("apply", "Scale x.")


def test_a_jitted_function_is_traced_through(target):
    cube = gc.jit(lambda x: x**3, target)
    assert_allclose(cube(X), X**3)
    assert_allclose(gc.grad(lambda x: gc.sum(cube(x)))(X), 3 * X**2)
    assert_allclose(gc.jit(gc.vmap(gc.grad(gc.grad(cube))), target)(X), 6 * X)
    x = gc.input("x", (3,))
    assert_allclose(gc.compile([x], cube(x), target)(X), X**3)


def test_a_jitted_function_may_capture_a_traced_value(target):
    assert gc.grad(lambda a: gc.jit(lambda x: a * x, target)(3.0))(2.0) == 3


@pytest.mark.parametrize("size", [3, 100_000])
def test_captured_values_are_copied(target, size):
    captured, ones = np.sqrt(np.arange(size)), np.ones(size)
    expected = captured.copy()
    f = gc.jit(lambda x: x * captured, target).compile(ones)
    captured[:] = -1
    assert_array_equal([f(ones), f(ones)], [expected] * 2)
    assert len(f.source) < 100_000
