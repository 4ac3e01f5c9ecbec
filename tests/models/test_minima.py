"""`minimize` says "converged" at a minimum, and nowhere else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from graphc.optim.minimizing import METHODS

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3)).astype(np.float32)
Y = X @ np.float32([1, 0, -2]) + RNG.normal(size=40).astype(np.float32)
FITTED = np.linalg.lstsq(X.astype(float), Y.astype(float))[0]
STIFF = np.geomspace(1, 100, 250, dtype=np.float32)


def minimize(loss, start, dtype=np.float64, **options):
    return gc.optim.minimize(loss, np.array(start, dtype), target="numpy", **options)


def valley(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def check_converged(fit, where, dtype, of=np.asarray):
    assert fit.status == "converged", fit.message
    tolerance = 1e-3 if dtype is np.float32 else 1e-7
    assert_allclose(of(fit.params), np.broadcast_to(where, np.shape(of(fit.params))), 0, tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_an_offset_does_not_hide_the_minimum(method):
    fit = minimize(lambda x: 1e5 + valley(x), [-1.2, 1], np.float32, method=method)
    check_converged(fit, 1, np.float32)


# The loss, the start, the minimum, and options.
MINIMA = {
    "huge offset": (lambda x: 1e12 + valley(x), [-1.2, 1], 1, {}),
    "tiny": (lambda x: 1e-12 * valley(x), [-1.2, 1], 1, {}),
    "huge": (lambda x: 1e12 * valley(x), [-1.2, 1], 1, {}),
    "loose tol": (valley, [-1.2, 1], 1, {"tol": 10.0}),
    "loose option": (valley, [-1.2, 1], 1, {"options": {"ftol": 0.5}}),
    "zero at zero": (lambda x: x @ x, [3, 4], 0, {}),
    "there already": (lambda x: np.sum(x**4), [0, 0], 0, {}),
    "least squares": (lambda w: np.mean((X @ w - Y) ** 2), [0, 0, 0], FITTED, {}),
    "logistic": (lambda w: np.sum(np.logaddexp(0, w) - w / 4), [0], -np.log(3), {}),
    "unused parameter": (lambda x: (x[0] - 1) ** 2, [0, 2], [1, 2], {}),
    "kink": (lambda x: 10 * abs(x[0] - x[1]) + abs(x[0] + x[1] - 1), [3.3, -4], 0.5, {}),
    "on a bound": (valley, [-1.2, 1], [0.5, 0.25], {"upper": np.array([0.5, 2])}),
    "in a corner": (np.sum, [1, 2], 0, {"lower": 0, "method": "trust-constr"}),
    "fixed": (valley, [0, 0], 2, {"lower": 2, "upper": 2, "steps": 5}),
    "from a corner": (lambda x: -x @ x, [0, 0], 1, {"lower": 0, "upper": 1}),
    "many parameters": (lambda x: STIFF @ (x - 1) ** 2, np.zeros(250), 1, {}),
}


@DTYPES
@pytest.mark.parametrize("name", MINIMA)
def test_a_minimum_is_reached(name, dtype):
    loss, start, where, options = MINIMA[name]
    check_converged(minimize(loss, start, dtype, **options), where, dtype)


@DTYPES
def test_a_maximum_or_a_saddle_is_left(dtype):
    check_converged(minimize(lambda x: np.cos(x[0]), [0], dtype), -1, dtype, np.cos)
    for count in (2, 250):
        fit = minimize(
            lambda x: (x[0] ** 2 - 1) ** 2 + np.sum((x[1:] - 1) ** 2), [0] * count, dtype
        )
        check_converged(fit, 1, dtype, abs)
    fit = minimize(lambda x: x @ x - abs(x[0]) + 10 * abs(x[1]), [0, 0], dtype)
    check_converged(fit, [0.5, 0], dtype, abs)


@DTYPES
def test_minima_that_are_not_isolated(dtype):
    check_converged(minimize(lambda x: (x[0] * x[1] - 3) ** 2, [1, 2], dtype), 3, dtype, np.prod)
    fit = minimize(lambda x: 1 + np.sum(np.maximum(0, 1 - x) ** 2), [0, -1], dtype)
    check_converged(fit, 1, dtype, lambda x: np.minimum(x, 1))


NO_MINIMA = {
    "gentle slope": (lambda x: x[0] ** 2 + 1e-9 * x[1], [1, 1]),
    "logarithm": (lambda x: -np.log(x[0]), [1]),
    "asymptote": (lambda x: 1 + np.exp(-x[0]) + x[1] ** 2, [0, 1]),
    "inflection": (lambda x: 1 + x[0] ** 3 + x[1] ** 2, [1, 1]),
    "flat maximum": (lambda x: 1 - x[0] ** 4, [0]),
    "staircase": (lambda x: np.floor(x[0]), [0.5]),
    "plateau": (lambda x: -np.exp(-x @ x), [500, 400]),
}


@DTYPES
@pytest.mark.parametrize("name", NO_MINIMA)
def test_no_minimum_is_claimed(name, dtype):
    fit = minimize(*NO_MINIMA[name], dtype, steps=70)
    assert fit.status in ("failed", "finished")


def test_a_stall_is_no_minimum():
    kinked = minimize(lambda x: 8 * abs(x[0] ** 2 - x[1]) + (1 - x[0]) ** 2, [-1.2, 1], steps=60)
    assert kinked.status != "converged" or kinked.loss < 1e-8
    too_narrow = minimize(valley, [1e4, 1e8], np.float32, method="BFGS")
    assert too_narrow.status != "converged" or too_narrow.loss < 1e-4


def test_the_last_steps_obey_the_limit_and_the_callback():
    def tiny(x):
        return 1e-12 * valley(x)  # on which SciPy takes no step

    fit = minimize(tiny, [-1.2, 1], steps=3)
    assert (fit.status, fit.steps) == ("finished", 3)
    fit = minimize(tiny, [-1.2, 1], callback=lambda step, *_: step == 1)
    assert (fit.status, fit.steps, fit.loss) == ("stopped", 2, fit.history[-1])
    assert minimize(valley, [-1.2, 1], options={"maxfun": 3}).status == "finished"


def test_a_loss_over_chunks():
    da = pytest.importorskip("dask.array")
    from graphc.chunks import sum_rows

    loss = sum_rows(lambda w, x, y: 1e-9 * np.sqrt(np.mean((x @ w - y) ** 2)), "numpy")
    fit = minimize(loss, [0, 0, 0], args=(da.from_array(X, (25, 3)), da.from_array(Y, 25)))
    check_converged(fit, FITTED, np.float64)


@DTYPES
def test_many_parameters_with_a_singular_hessian(dtype):
    """A softmax is the same for logits that are shifted."""
    weights = np.random.default_rng(1).dirichlet(np.full(3, 9), 70).astype(dtype)

    def entropy(z):
        return np.sum(weights * (np.log(np.exp(z).sum(1))[:, None] - z))

    fit = minimize(entropy, np.zeros((70, 3)), dtype)
    check_converged(fit, weights, dtype, lambda z: np.exp(z) / np.exp(z).sum(1)[:, None])
