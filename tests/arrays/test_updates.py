"""`x += y` does what it does in NumPy, or is refused."""

import numpy as np
import pytest

import graphc as gc
from checks import same, sample


def test_updates_match_numpy(target):
    def f(x):
        y = x * 2
        alias, snapshot, entry, picked = y, y.copy(), y[0, 0], y[[0]]
        total = before = y.sum()
        y += np.ones(3)
        y *= y[::-1]
        total += 1
        picked -= 1
        return y, alias, snapshot, entry, picked, total, before

    x = sample((2, 3), np.float32)
    for got, want in zip(gc.jit(f, target=target)(x), f(x), strict=True):
        same(got, want)


def test_an_update_keeps_the_shape_and_the_kind():
    x = gc.input("x", 3, np.int32) + 1
    with pytest.raises(gc.ShapeError, match="in place"):
        x += np.ones((2, 3), np.int32)
    with pytest.raises(gc.DTypeError, match="in place"):
        x /= 2


@pytest.mark.parametrize("text", ["x[0]", "x[1:, None]", "x.T", "x.reshape(-1)", "x.T[0]"])
def test_views_are_refused_where_numpy_would_share(text):
    x = gc.input("x", (2, 3)) + 1
    view = eval(text)
    with pytest.raises(gc.UnsupportedError, match="view of another"):
        view += 1
    x += 1
    with pytest.raises(gc.UnsupportedError, match="base was updated"):
        view * 2
    assert (eval(text) * 2).shape == view.shape


def test_a_function_updates_its_arguments_but_not_the_callers():
    def f(x, y):
        x *= x
        y += x
        return gc.sum(y)

    def outer(x, y):
        return gc.grad(f)(x, y), x, y

    x = sample(3)
    same(gc.jit(outer, target="numpy")(x, x + 1), [2 * x, x, x + 1])


def test_a_captured_array_cannot_be_updated():
    total = gc.constant(np.zeros(2))
    with pytest.raises(gc.UnsupportedError, match="captured"):
        gc.vmap(total.__iadd__)(np.ones(3))
