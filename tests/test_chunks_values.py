"""`sum_rows(f)` and `map_rows(f)` give what `f` gives on the whole arrays, or refuse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc

da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")

from graphc.chunks import map_rows, sum_rows  # noqa: E402

N, CHUNKS = 23, (9, 0, 1, 13)
RNG = np.random.default_rng(0)
W, X, Y = RNG.normal(size=3), RNG.normal(size=(N, 3)), RNG.normal(size=N)
LABELS, WEIGHTS = RNG.integers(3, size=N), RNG.random(N)
SPD = np.eye(3) + 0.3


@pytest.fixture(autouse=True)
def _no_threads():
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(*arrays):
    return [da.from_array(x, (CHUNKS, *x.shape[1:])) for x in arrays]


def check(got, want, rtol=1e-11):
    got, want = (x if isinstance(x, tuple) else (x,) for x in (got, want))
    for a, b in zip(got, want, strict=True):
        assert (a.shape, a.dtype) == (np.shape(b), np.asarray(b).dtype)
        assert_allclose(np.asarray(a), b, rtol=rtol, atol=rtol)


def arange(x):
    return (gc if isinstance(x, gc.Array) else np).arange(x.shape[0])


def steps(step, state, count):
    """`scan`, or for NumPy's arrays the plain loop that is its reference."""
    if isinstance(state[0], gc.Array):
        return gc.scan(lambda s, t: (step(s, t), None), state, np.arange(count) / count)[0]
    for t in np.arange(count) / count:
        state = step(state, t)
    return state


def decay(w, x, y):
    def step(state, t):
        z, rate = state
        return z + rate * np.where(z > 0, np.sin(z + x @ (w * t)), t * w[1]), rate * w[2]

    return np.mean(steps(step, (y * w[0], w[0]), 3)[0] ** 2)


def running_loss(w, x, y):
    def step(state, t):
        z, total = state
        return np.tanh(z + x @ w), 0.9 * total + np.mean(z**2) + np.std(z) + t * w[0]

    return steps(step, (y, w @ w), 3)[1]


def cross_entropy(w, x, y):
    z, labels = x * w, (y > 0).astype(int)
    return np.mean(np.log(np.sum(np.exp(z), axis=1)) - z[np.arange(len(y)), labels])


LOSSES = {
    "mean and penalty": lambda w, x, y: np.mean((x @ w - y) ** 2) + 0.1 * w @ w,
    "root of a mean": lambda w, x, y: np.sqrt(np.mean((x @ w - y) ** 2)),
    "ratio": lambda w, x, y: np.sum(np.exp(x @ w) * y) / np.sum(np.exp(x @ w)),
    "variance": lambda w, x, y: np.var(np.tanh(x @ w), ddof=1) * x.shape[0],
    "largest": lambda w, x, y: np.max(np.sin(x @ w)) - np.min(x * w),
    "norm": lambda w, x, y: np.linalg.norm(np.sin(x * w)) + np.sum((x * w).T.ravel() ** 3),
    "joined": lambda w, x, y: np.mean(np.concatenate([x @ w, y * w[0]]) ** 4),
    "solves": lambda w, x, y: np.mean(np.linalg.solve(SPD + np.diag(w * w), x.T) ** 2),
    "weights": lambda w, x, y: WEIGHTS @ np.where(y > 0, np.sin(x @ w), 0) / len(x),
    "cross entropy": cross_entropy,
    "loop in a row": decay,
    "sum in a loop": running_loss,
}


def slopes(f, w, h):
    """Richardson's central differences, along a new last axis."""
    columns = [
        (8 * (f(w + d) - f(w - d)) - (f(w + 2 * d) - f(w - 2 * d))) / (12 * h)
        for d in h * np.eye(len(w))
    ]
    return np.stack(columns, axis=-1)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_and_its_derivatives(name):
    loss, v = LOSSES[name], np.array([1.0, -2.0, 0.5])

    def everything(w, *data):
        value, gradient = gc.value_and_grad(loss, mode="reverse")(w, *data)
        return value, gradient, gc.hessian(loss)(w, *data), gc.hvp(loss)(w, v, *data)

    def gradient(w):
        return slopes(lambda w: loss(w, X, Y), w, 1e-4)

    got, hessian = sum_rows(everything, "numpy")(W, *chunked(X, Y)), slopes(gradient, W, 1e-4)
    check(got[0], loss(W, X, Y))
    check(got[1:], (gradient(W), hessian, hessian @ v), 1e-5)


TOTALS = {
    "products": lambda x, k: (x.T @ x, np.cov(x.T), np.prod(x, axis=0)),
    "logic": lambda x, k: (np.any(x > 1), np.all(x > -1, axis=0), np.count_nonzero(k)),
    "places": lambda x, k: (np.argmax(x, axis=0), np.argmin(x), np.sum(arange(x) * k)),
    "bins": lambda x, k: (np.bincount(k, minlength=3), np.bincount(k, x[:, 0], 3)),
    "no rows": lambda x, k: (np.int64(7), np.sum(np.ones_like(x)), np.sum(k * 0) + x.size),
    "len": lambda x, k: np.sum(x[:, 0] * np.linspace(0, 1, len(x))) / len(x),
    "own column": lambda x, k: np.sum(x[arange(x), k]),
}
ROWS = {
    "standardised": lambda x, k: (x - x.mean(0)) / x.std(0),
    "softmax": lambda x, k: np.exp(x - x.max()) / np.exp(x - x.max()).sum(0),
    "positions": lambda x, k: (arange(x) / x.shape[0], np.zeros_like(x), arange(x)[::-1] * k),
    "captured": lambda x, k: (x * WEIGHTS[:, None], np.arange(len(k)) + k),
    "in a row": lambda x, k: (np.sort(x, axis=1), np.cumsum(x, axis=1), x[:, ::-1]),
    "other axes": lambda x, k: (x.T, x.ravel(), x.ravel().reshape(-1, 3)),
    "group means": lambda x, k: (np.bincount(k, x[:, 0], 3) / np.bincount(k, minlength=3))[k],
    "with a total": lambda x, k: (x - x.mean(), x.mean(0)),
    "own column": lambda x, k: x[np.arange(len(x)), k],
}


@pytest.mark.parametrize("name", TOTALS)
def test_totals(name):
    check(sum_rows(TOTALS[name], "numpy")(*chunked(X, LABELS)), TOTALS[name](X, LABELS))


@pytest.mark.parametrize("name", ROWS)
def test_rows(name):
    check(map_rows(ROWS[name], "numpy")(*chunked(X, LABELS)), ROWS[name](X, LABELS))


def test_several_passes_in_built_code(target):
    def f(x, weights):
        return (x - x.mean(0)) * (weights * np.arange(len(x)))[:, None]

    check(map_rows(f, target)(*chunked(X), WEIGHTS), f(X, WEIGHTS))


def test_a_mean_and_its_gradient_read_the_data_once():
    reads = []
    x, y = chunked(X, Y)
    y = y.map_blocks(lambda block: reads.append(len(block)) or block, meta=np.empty(0))
    sum_rows(gc.value_and_grad(LOSSES["mean and penalty"]), "numpy")(W, x, y)
    assert sum(reads) == N


@pytest.mark.parametrize("times", [1, 2])
def test_a_vmapped_loop_of_unknown_length(times):
    def root(a):
        return gc.while_loop(lambda s: abs(s * s - a) > 1e-14 * a, lambda s: (s + a / s) / 2, a)

    def loss(scale, y):
        return np.mean(gc.vmap(roots)(scale * y))

    def roots(a):
        return gc.scan(lambda a, _: (root(a), None), a, length=times)[0] if times > 1 else root(a)

    got = sum_rows(gc.value_and_grad(loss, mode="reverse"), "numpy")(4.0, *chunked(WEIGHTS))
    value = np.mean((4 * WEIGHTS) ** 0.5**times)
    check(got, (value, value * 0.5**times / 4), 1e-9)


def test_branches_and_scans_that_carry_nothing():
    def f(flag, x):
        first = gc.cond(flag, lambda: np.sum(x) + 1, lambda: np.max(x))
        return first, np.mean(gc.scan(lambda _, row: (None, row @ row), None, x)[1])

    total = sum_rows(f, "numpy")
    check(total(True, *chunked(X)), (X.sum() + 1, np.sum(X * X) / N))
    check(total(False, *chunked(X))[0], X.max())


def test_static_arguments_and_a_compiled_mean():
    f = gc.jit(lambda x, how: getattr(np, how)(x), "numpy", static_argnums=1)
    total = sum_rows(f)
    for how in ("mean", "max"):
        check(total(*chunked(X), how), getattr(X, how)())
    compiled = f.compile(gc.input("x", ("n", "d")), "std")
    check(sum_rows(compiled)(*chunked(X)), X.std())


def test_what_a_function_captures_may_change():
    weights, power = np.ones(3), 1
    total = sum_rows(lambda x: np.mean((x @ weights) ** power), "numpy")
    check(total(*chunked(X)), X.sum() / N)
    weights[:] = W
    check(total(*chunked(X)), np.mean(X @ W))
    power = 2
    check(total(*chunked(X)), np.mean((X @ W) ** 2))


def test_a_write_to_the_arguments_is_refused():
    def double(x):
        x *= 2

    with pytest.raises(gc.GraphcError, match="in place"):
        map_rows(double, "numpy")(*chunked(X))


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_very_few_rows(rows):
    x = da.from_array(X[:rows], (1, 3))
    for f in (lambda x: np.sum(x, axis=0) + x.shape[0], lambda x: np.sum(x, axis=0) + len(x)):
        check(sum_rows(f, "numpy")(x), f(X[:rows]))
    check(map_rows(lambda x: x * len(x), "numpy")(x), X[:rows] * rows)


def test_nothing_is_as_long_as_all_the_rows():
    y = da.ones(10**13, chunks=((5, 10**13 - 9, 4),))
    got = map_rows(lambda y: y * gc.arange(y.shape[0]) / y.shape[0], "numpy")(y)
    check(got.blocks[2], np.arange(10**13 - 4, 10**13) / 10**13, 1e-15)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: np.cumsum(x, axis=0), "cumsum"),
        (lambda x: np.diff(x, axis=0), "slice"),
        (lambda x: np.sort(x, axis=0), "sort"),
        (lambda x: np.roll(x, 1, axis=0), "roll"),
        (lambda x: x[::-1], "slice"),
        (lambda x: x - x[0], r"x\[0\]"),
        (lambda x: x[np.array([1, 0])], "indexing"),
        (lambda x: x @ x.T, "matrix product"),
        (lambda x: x[:, None] - x, "subtract"),
        (lambda x: x.reshape(3, len(x)), "reshape"),
        (lambda x: x.ravel() + x.T.ravel(), "add"),
        (lambda x: np.concatenate([x, np.ones((1, 3))]), "concatenate"),
        (lambda x: gc.scan(lambda s, row: (s + row, s), np.zeros(3), x)[1], "scan"),
        (lambda x: gc.scan(lambda s, _: (s - s.mean(), None), x, length=2)[0], "each step"),
        (lambda x: gc.while_loop(lambda s: s.max() < 9, lambda s: 2 * s, x), "each step"),
    ],
)
def test_rows_that_meet_are_refused_at_the_users_line(f, words):
    for function in (map_rows(f), sum_rows(lambda x: np.sum(f(x) ** 2))):
        with pytest.raises(gc.UnsupportedError, match=words) as caught:
            function(*chunked(X))
        assert caught.value.origin.line == f.__code__.co_firstlineno
