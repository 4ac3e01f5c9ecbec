"""The functions that take a Python function, `put_along_axis` and `polyfit`, against NumPy's."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev

import graphc as gc
from checks import same, sample, stacked

M, V = sample((5, 3)), sample(3, seed=1)
THIRD = pytest.param(("reverse", "forward", "reverse"), marks=pytest.mark.slow)
K = np.array([[2], [0], [-1], [1], [1]])


def put(xp, x, *args):
    x = x.copy()
    xp.put_along_axis(x, *args)
    return x


def everything(xp, m, v):
    def power(x, n, name):
        return x**n if name == "power" else x

    def times(a, x):
        return a @ x, (x * x).sum()

    return [
        xp.vectorize(lambda a, b: a * np.sin(b))(m, v),
        xp.vectorize(lambda a, b: a - b)(m[:, :1], b=v[None]),
        xp.vectorize(lambda a, n: sum(a**k for k in range(n)))(m, 3),
        xp.vectorize(power)(m, 2, "power"),
        xp.vectorize(lambda x, p: np.polyval(p, x), excluded=[1, "p"])(m, p=v),
        xp.vectorize(otypes=[np.int32])(lambda a: 3 * a)(m),
        xp.vectorize(lambda a: 1.0)(m),
        *xp.vectorize(lambda a: (a, a > 0))(v[0]),
        *xp.vectorize(times, signature="(i, j), (j) -> (i), ()")(np.outer(v, v)[:2], m),
        xp.apply_along_axis(np.sum, 0, m),
        xp.apply_along_axis(lambda r, s, k: np.outer(r, s) * k, 1, m[..., None] * v, v[:2], k=2),
        xp.apply_along_axis(lambda r: [r.max(), r @ v], -1, m),
        xp.piecewise(m, [m < 0, m < -1], [np.sin, -2, np.sqrt]),
        xp.piecewise(v, v > 0, [lambda x, k: x**k], 3),
        xp.piecewise(v[0], [v[0] < 0, v[0] >= 0], [-1, lambda x: x * v.sum()]),
        xp.piecewise(m, [m > 0], [lambda x: np.interp(x, [0, 1, 3], v), lambda x: x]),
        put(xp, m, np.argmax(m, 1)[:, None], v[0], 1),
        put(xp, m, np.argmin(m, 0)[None], v, -2),
        put(xp, m, np.array([4, 0]), v[:2], None),
        xp.polyfit(m[:, 0], m[:, 1], 2),
        *xp.polyfit(m[:, 0], m[:, 1:], 1, w=m[:, 2], cov=True),
        *xp.polyfit(m[:, 0], m[:, 1], 1, cov="unscaled"),
        *xp.polyfit(m[:, 0], m[:, 1], 2, full=True)[:4],
    ]


def agree(results, expected):
    for k, (got, want) in enumerate(zip(results, expected, strict=True)):
        same(got, want, str(k), rtol=2e-5 if any(x.dtype == "f4" for x in expected) else None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_on_numpy_data(dtype):
    m, v = M.astype(dtype), V.astype(dtype)
    agree(everything(gc, m, v), everything(np, m, v))


@pytest.mark.parametrize("rows", [5, "n"])
@pytest.mark.parametrize("target", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
def test_compiled_and_batched(target, rows):
    batch, m, v = np.stack([M, -0.9 * M]), gc.input("m", (2, rows, 3)), gc.input("v", (3,))
    outputs = gc.vmap(lambda m: everything(gc, m, v))(m)
    expected = zip(*(everything(np, m, V) for m in batch), strict=True)
    agree(gc.compile([m, v], outputs, target=target)(batch, V), list(map(np.stack, expected)))


def test_numpy_hands_them_an_array():
    def f(m):
        pieces = np.piecewise(m, [m > 0], [np.sqrt, 0]), put(np, m, K, 7.0, 1)
        return np.apply_along_axis(np.cumsum, 0, m), np.polyfit(M[:, 0], m, 1), *pieces

    agree(gc.jit(f, target="numpy")(M), f(M))


@pytest.mark.parametrize("modes", [("forward",), ("reverse",), THIRD], ids=str)
def test_derivatives(modes):
    """They are those of a polynomial through NumPy's values."""

    def along_a_curve(xp, t):
        results = everything(xp, M + t * (1 + t) * sample(M.shape, seed=2), V + t)
        return sum((y * sample(y.shape, seed=3)).sum() for y in results)

    curve = Chebyshev.interpolate(np.vectorize(lambda t: along_a_curve(np, t)), 9, [-0.004, 0.004])
    got = stacked(lambda t: along_a_curve(gc, t), modes, gc.grad)(0.0)
    same(got, curve.deriv(len(modes))(0.0), str(modes), rtol=1e-11 * 50 ** len(modes))


def test_vectorize_works_once_on_what_is_shared():
    x, y = gc.input("x", (50, 1)), gc.input("y", (40,))
    assert "float64[50] = exp" in str(gc.vectorize(lambda a, b: gc.exp(a) * b)(x, y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gc.vectorize(np.sum, signature="n->"), "a signature like"),
        (lambda: gc.vectorize(np.dot, signature="(n),(n)->()")(M, V[:2]), "the axis n is 3"),
        (lambda: gc.vectorize(np.dot, signature="(n),(n)->()")(M), "expected 2 arguments"),
        (lambda: gc.vectorize(np.trace, signature="(n,n)->()")(V), "at least the axes"),
        (lambda: gc.vectorize(lambda x: x * V)(M), "name its axes"),
        (lambda: gc.vectorize(np.sin, otypes="dd")(M), "otypes"),
        (lambda: gc.vectorize(np.add)(M, V[:2]), "cannot broadcast"),
        (lambda: gc.apply_along_axis(np.sum, 2, M), "out of range"),
        (lambda: gc.piecewise(V, [V > 0], [1, 2, 3]), "1 or 2 pieces"),
        (lambda: gc.piecewise(V, [V > 0], [lambda x: x - x.mean()]), "element by element"),
        (lambda: gc.piecewise(V, [V > 0], [np.cumsum]), "element by element"),
        (lambda: gc.piecewise(V, [V > 0], [np.sum]), "element by element"),
        (lambda: put(gc, M, K * 1.0, 0, 1), "expected integers"),
        (lambda: put(gc, M, K[0], 0, 1), "do not fit"),
        (lambda: gc.polyfit(V, M, 1), "a row of y"),
        (lambda: gc.polyfit(V, V, -1), "a degree"),
        (lambda: gc.polyfit(V, V, 2, cov=True), "more than 3 points"),
    ],
)
def test_errors(call, message):
    with pytest.raises(gc.GraphcError, match=message):
        call()
