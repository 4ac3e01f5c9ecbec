"""Gamma draws, their relatives and truncated normals are the quantiles of their uniform numbers."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import graphc as gc
from checks import same, stacked
from draws.targets import compiled_if_slow
from graphc import random
from graphc.random import quantiles

KEY = random.key(3)
ENDS = np.array([2.0**-53, 1e-9, 0.01, 0.3, 0.5, 0.7, 0.96, 1 - 1e-9, 1 - 2.0**-53])


def uniform_behind(shape):
    return ((random.bits(KEY, shape) >> 12) + 0.5) / 2.0**52


@pytest.fixture
def at_the_ends(monkeypatch):
    monkeypatch.setattr(quantiles, "open_unit", lambda _, shape: gc.broadcast_to(ENDS, shape))


def test_laws():
    cases = [
        (random.gamma(KEY, 0.3, 1500), stats.gamma(0.3)),
        (random.gamma(KEY, 7, 1500, np.float32), stats.gamma(7)),
        (random.loggamma(KEY, 1e-4, 1500), stats.loggamma(1e-4)),
        (random.beta(KEY, 0.5, [2, 3], (750, 2))[:, 1], stats.beta(0.5, 3)),
        (random.dirichlet(KEY, [1, 2, 0.5], (1000,))[:, 1], stats.beta(2, 1.5)),
        (random.truncated_normal(KEY, -1, 2, 1500), stats.truncnorm(-1, 2)),
    ]
    assert min(stats.kstest(x, law.cdf).pvalue for x, law in cases) > 1e-3
    assert cases[1][0].dtype == np.float32
    assert abs(np.mean(random.beta(KEY, 1e-5, 3e-5, 1000) > 0.5) - 0.25) < 0.05  # both underflow


@compiled_if_slow
def test_gamma_is_the_quantile_even_at_the_ends(target, at_the_ends):
    a = np.array([1e-15, 1e-6, 0.01, 0.11, 0.5, 0.999, 1, 1.007, 2.5, 30, 1e4])[:, None]
    got = gc.jit(lambda a: random.gamma(KEY, a, (len(a), len(ENDS))), target=target)(a)
    want = np.where(ENDS < 0.5, special.gammaincinv(a, ENDS), special.gammainccinv(a, 1 - ENDS))
    same(got[2:], want[2:], rtol=1e-11, atol=1e-300)
    same(got[:2], want[:2], rtol=1e-11, atol=1e-17)


def test_gamma_of_a_huge_shape_is_nearly_normal(at_the_ends):
    a, z = np.array([1e9, 0.99e11, 1.01e11, 1e30, 1e300])[:, None], special.ndtri(ENDS)
    want = a + z * np.sqrt(a) + (z * z - 1) / 3 + (z**3 - 7 * z) / (36 * np.sqrt(a))
    same(random.gamma(KEY, a, want.shape), want, rtol=1e-13)


def test_truncated_normal_is_the_quantile_however_far_out(at_the_ends):
    bounds = [(-1, 2), (-np.inf, np.inf), (0, np.inf), (29, 31), (31, 31.001), (-np.inf, -200)]
    lower, upper = np.array(bounds).T[..., None]
    got = random.truncated_normal(KEY, lower, upper, (len(bounds), len(ENDS)))
    assert ((lower <= got) & (got <= upper)).all()
    for row, (a, b) in zip(got, bounds, strict=True):
        for x, u in zip(row, ENDS, strict=True):
            with mpmath.workdps(40):
                same(x, float(truncated_quantile(a, b, mpmath.mpf(u), x)), rtol=1e-13, atol=1e-15)


def truncated_quantile(a, b, u, near):
    sign = -1 if a > 0 else 1
    p = (1 - u) * mpmath.ncdf(sign * a) + u * mpmath.ncdf(sign * b)
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(sign * x) / p), (near, near + 1e-6))


def check_to_third_order(target, f, exact, points):
    """Against central differences, in so many digits that they are exact."""
    stacks = [("forward",), ("reverse",), ("reverse", "forward"), ("reverse", "reverse", "forward")]
    derivatives = gc.vmap(lambda x: [stacked(f, modes, gc.grad)(x) for modes in stacks])
    with mpmath.workdps(60):
        h = mpmath.mpf(10) ** -12
        rows = [[exact(x + k * h) for k in range(-2, 3)] for x in points]
        weights = {1: [0, -0.5, 0, 0.5, 0], 2: [0, 1, -2, 1, 0], 3: [-0.5, 1, 0, -1, 0.5]}
        wanted = {n: [float(mpmath.fdot(w, y) / h**n) for y in rows] for n, w in weights.items()}
    results = gc.jit(derivatives, target=target)(np.array(points))
    for modes, got in zip(stacks, results, strict=True):
        same(got, wanted[len(modes)], str(modes), rtol=1e-8, atol=1e-12)


@compiled_if_slow
def test_derivatives_of_gamma(target):
    u = float(uniform_behind(()))

    def exact(a):
        def excess(y):
            return mpmath.gammainc(a, 0, mpmath.exp(y), regularized=True) - u

        near = np.log(special.gammaincinv(float(a), u))
        y = mpmath.findroot(excess, (near, near + 1e-6))
        return mpmath.exp(y) + y

    def draw(a):
        return random.gamma(KEY, a) + random.loggamma(KEY, a)

    check_to_third_order(target, draw, exact, [0.01, 0.3, 1.0, 20.0])


@compiled_if_slow
@pytest.mark.parametrize("width", [0.5, np.inf])
def test_derivatives_of_truncated_normal(target, width):
    u = float(uniform_behind(()))

    def exact(a):
        return truncated_quantile(
            a, a + width, u, stats.truncnorm.ppf(u, float(a), float(a) + width)
        )

    def draw(a):
        return random.truncated_normal(KEY, a, a + width)

    check_to_third_order(target, draw, exact, [-1.0, 3.0, 45.0])


def test_the_mean_slope_is_that_of_the_mean():
    def draws(a):
        return random.beta(KEY, a, 3.0, 1000), random.dirichlet(KEY, gc.array([a, 1, 2]), 1000)[
            :, 0
        ]

    for slopes in gc.jvp(draws, (2.0,), (1.0,))[1]:
        assert abs(slopes.mean() - 3 / 25) < 4 * slopes.std() / np.sqrt(1000) < 0.01


def test_bad_parameters_give_nan():
    assert np.isnan(random.gamma(KEY, [0, -0.5, -2, np.inf, np.nan])).all()
    assert np.isnan(random.truncated_normal(KEY, [1, 2, np.nan], 1)).all()
    assert np.isnan(gc.grad(random.gamma, 1)(KEY, -0.5))
