"""Sizes that are chosen at each call."""

import math

import numpy as np
import pytest

import graphc as gc
from checks import MODES, like_numpy, same, sample

NAMES = {"x": ("n", 3), "v": ("n",), "w": ("m",)}

# fmt: off
FOR_ANY_SIZE = [
    "x * v[:, None]", "x.sum(0)", "x.T @ x", "np.outer(v, w)", "x.reshape(-1)", "x.reshape(3, -1)",
    "x.reshape(x.shape[0], 1, 3)", "np.concatenate([v, w, v])", "np.stack([v, v], 1)", "v[::-1]",
    "v[::2]", "v[:v.shape[0] // 2]", "v[v.shape[0] // 2:]", "xp.zeros((2 * v.shape[0] + 1, 2))",
    "xp.arange(v.shape[0])", "xp.arange(1, 2 * v.shape[0] + 1, 2)", "xp.eye(v.shape[0], 2)",
    "np.trace(np.outer(v, v))", "x * x.size", "xp.where(v.shape[0] == 0, 1, w)", "np.prod(v)",
    "np.concatenate([v, w])[v.shape[0]:]", "np.concatenate([v, w])[-w.shape[0]:]",
]
FOR_LONG_AXES = [
    "v[1:] - v[:-1]", "v[-2:]", "v[:2]", "v[1:-1:3]", "v[-2::-2]", "x[0]", "x[-1, 1]", "v[[0, -1]]",
    "v[v.shape[0] - 2]", "x.mean(0)", "x / x.shape[0]", "x * x.shape[0] ** 0.5",
    "1 / v.shape[0] * v", "v.astype(np.float32) * (v.shape[0] - 0.5)", "v * (v.shape[0] % 3)",
    "np.sqrt(v.shape[0]) * v", "np.ones(2) / v.shape[0]", "xp.linspace(0, 1, v.shape[0])",
    "x.max(0)", "v * v.shape[0] ** 2", "x[xp.arange(x.shape[0]), (v > 0) * 2]",
    "np.outer(v, v).diagonal(1)", "v[-(v.shape[0] // 2):]", "np.einsum('ij,i,k,k->j', x, v, w, w)",
]
# fmt: on


def data(n):
    return {"x": sample((n, 3)), "v": sample(n, seed=1), "w": sample(2, seed=2)}


@pytest.mark.parametrize("n", [0, 1, 6, 37])
def test_any_size(target, n):
    like_numpy(target, FOR_ANY_SIZE, NAMES, **data(n))


@pytest.mark.parametrize("n", [2, 6, 37])
def test_long_axes(target, n):
    like_numpy(target, FOR_LONG_AXES, NAMES, **data(n))


def test_sizes_equal_their_names():
    x = gc.input("x", ("n", 3))
    n = x.shape[0]
    assert x.shape == ("n", 3) and x.shape != ("m", 3) and x.shape != (3, 3)
    assert x[1:].shape == (n - 1, 3) and x.size == math.prod(x.shape) == 3 * n
    assert str((x.size + 1, 2)) == "(3 * n + 1, 2)"
    assert gc.input("y", n).shape == gc.input("y", "n").shape == gc.zeros("n").shape == (n,)
    with pytest.raises(gc.TracingError, match=r"math\.prod"):
        np.prod(x.shape)


def test_a_size_is_still_one_as_the_argument_of_a_transform():
    x = gc.input("x", "n")
    assert gc.grad(lambda x, n: gc.sum(x * gc.arange(n)))(x, x.shape[0]).shape == ("n",)
    assert gc.arange("n").shape == ("n",)


@pytest.mark.parametrize("mode", MODES)
def test_derivatives_and_batches_of_named_size(target, mode):
    x = gc.input("x", "n")
    gradient = gc.grad(lambda x: gc.mean(x[1:] ** 3), mode=mode)
    outputs = [gradient(x), gc.jacobian(gradient, mode=mode)(x), gc.vmap(gc.grad(gc.sin))(x)]
    values = sample(5)
    first, second, slopes = gc.compile([x], outputs, target=target)(values)
    same(first, 3 * values**2 / 4 * (np.arange(5) > 0))
    same(second, np.diag(6 * values / 4 * (np.arange(5) > 0)))
    same(slopes, np.cos(values))


@pytest.mark.parametrize(
    "text", ["v + w", "v + np.ones(3)", "x @ v", "x.reshape(v.shape[0], 4)", "v.squeeze(0)"]
)
def test_named_sizes_fit_only_themselves(text):
    with pytest.raises(gc.ShapeError):
        eval(text, {"np": np} | {key: gc.input(key, shape) for key, shape in NAMES.items()})


@pytest.mark.parametrize(
    "use", [len, list, lambda x: range(x.shape[0]), lambda x: np.ones(x.shape)]
)
def test_python_cannot_count_a_named_axis(use):
    with pytest.raises(TypeError):
        use(gc.input("x", "n"))


@pytest.mark.parametrize(
    ("text", "n", "error"),
    [
        ("v[:4]", 3, gc.ShapeError),
        ("v[-5:][2]", 3, gc.ShapeError),
        ("v.reshape(-1, 2)", 3, gc.ShapeError),
        ("v.max()", 0, gc.ShapeError),
        ("v[3]", 3, gc.IndexingError),
        ("v[-1]", 0, gc.IndexingError),
        ("v[[0, 3]]", 3, gc.IndexingError),
    ],
)
def test_assumptions_are_checked_at_each_call(target, text, n, error):
    v = gc.input("v", "n")
    f = gc.compile([v], eval(text), target=target)
    same(f(np.arange(6.0)), eval(text, {"v": np.arange(6.0)}))
    with pytest.raises(error):
        f(np.zeros(n))


def test_a_size_prints_as_its_formula():
    size = gc.input("x", "n").shape[0]
    assert [str(size), f"{size}", str(size + 1)] == ["n", "n", "n + 1"]
