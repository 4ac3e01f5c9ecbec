"""The quotients of gamma functions, and the other functions that are short formulas."""

import functools
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import graphc as gc
from checks import MODES, same, stacked
from special_references import APPROXIMATIONS, QUOTIENTS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

S, INF = gc.special, math.inf
POINTS = np.array([-7.25, -3, -2, -1, -0.4, 0, 0.3, 0.5, 1, 2, 3, 4.5, 30, np.nan])
ENDS = np.array([*POINTS, -INF, INF])


def everything(module, x, ends):
    y, far = x[:, None], ends[:, None]
    return (
        {
            "gammasgn": module.gammasgn(ends),
            "factorial": module.factorial(ends.astype(float)),
            "multigammaln": module.multigammaln(abs(x[:-1]) + 1.75, 4),
            "beta": abs(module.beta(x[:-1], y[:-1])),  # SciPy gives some poles a sign
            "signed beta": module.beta(x[[0, 4, 6, 11]], y[:-1] + 0.125),
            "binom": module.binom(x[:-1], y[:-1]),
            "comb": module.comb(x, y),
            "with repetition": module.comb(x[5:-1], y[8:11], repetition=True),
            "poch": module.poch(x[:-1], y[:-1]),
            "kl_div": module.kl_div(ends, far),
            "huber": module.huber(ends, far),
            "boxcox": module.boxcox(ends, far),
        }
        | {name: getattr(module, name)(ends) for name in APPROXIMATIONS}
    )


def check_values(target, dtype):
    data = POINTS.astype(dtype), ENDS.astype(dtype)
    results = gc.jit(functools.partial(everything, S), target)(*data)
    for name, want in everything(special, *data).items():
        want = want.astype(dtype) if name == "multigammaln" else want
        same(results[name], want, name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_are_scipys(dtype):
    check_values("numpy", dtype)


@pytest.mark.slow
def test_values_are_scipys_on_every_target(target):
    check_values(target, np.float64)


def test_whole_numbers_are_exact():
    n = np.arange(172)
    same(S.factorial(n), [float(math.factorial(k)) for k in range(171)] + [INF], rtol=0)
    pairs = list(itertools.combinations(range(45), 2))
    k, n = np.transpose(pairs)
    same(S.comb(n, k), [float(math.comb(n, k)) for k, n in pairs], rtol=0)
    assert S.factorial(30, exact=True) == math.factorial(30)
    assert S.comb(80, 40, exact=True) == math.comb(80, 40)
    assert S.comb(0, 0, exact=True, repetition=True) == 1
    same(S.comb([0, 0, 4], [0, 2, 2], repetition=True), [1.0, 0, 10])


def test_one_argument_may_dwarf_the_other():
    with mp.workdps(60):
        same(S.beta(1e15, 2.5), float(mp.beta(1e15, 2.5)), rtol=1e-13, atol=0)
        same(S.poch(1e15, 0.5), float(mp.rf(1e15, 0.5)), rtol=1e-13)
        same(S.binom(1e15, 2.5), float(mp.binomial(1e15, 2.5)), rtol=1e-13)
    same(S.beta(2.5, INF), 0.0)


def test_what_must_be_a_constant():
    with pytest.raises(gc.ArgumentError, match=r"multigammaln: .*static_argnums"):
        gc.jit(S.multigammaln)(3.0, 2)
    with pytest.raises(gc.ArgumentError, match="factorial: exact=True"):
        gc.jit(lambda n: S.factorial(n, exact=True))(3)
    assert np.isnan(gc.value_and_grad(S.multigammaln)(0.9, 3)).all()


def multigammaln(a):
    return 1.5 * mp.log(mp.pi) + mp.fsum(mp.loggamma(a - j / 2) for j in range(3))


# A function, the same in mpmath, and points.
# fmt: off
CURVES = {
    "factorial": (S.factorial, mp.factorial, [0, 0.5, 4]),
    "multigammaln": (lambda a: S.multigammaln(a, 3), multigammaln, [1.01, 3, 1e4]),
    "beta": (lambda t: S.beta(t, t * t), lambda t: mp.beta(t, t * t), [-1.3, 0.1, 9]),
    "binom": (lambda t: S.binom(t * t, t), lambda t: mp.binomial(t * t, t), [-0.3, 0.6, 3]),
    "comb": (lambda t: S.comb(3 * t, t), lambda t: mp.binomial(3 * t, t), [0.5, 2, 20]),
    "poch": (lambda t: S.poch(t, 2.5 + t), lambda t: mp.rf(t, 2.5 + t), [0, 1e-9, 7]),
    "kl_div": (lambda t: S.kl_div(t, 2 + t), lambda t: t * mp.log(t / (2 + t)) + 2, [1e-9, 0.5, 3]),
    "huber": (lambda t: S.huber(1 + t * t, t**3), lambda t: t**6 / 2 if t < 1.4 else
              (1 + t * t) * (t**3 - (1 + t * t) / 2), [-0.5, 1, 3]),
    "boxcox": (lambda t: S.boxcox(5 + t, t), lambda t: mp.log(5 + t) * mp.hyp1f1(1, 2,
               t * mp.log(5 + t)), [-4.5, 0, 6]),
    "gammasgn": (lambda t: S.gammasgn(t) * t**3, lambda t: mp.sign(mp.gamma(t)) * t**3,
                 [-1.5, -0.5, 2]),
}
# fmt: on


@pytest.mark.parametrize("name", QUOTIENTS)
def test_derivatives(name):
    f, exact, points = CURVES[name]
    with mp.workdps(30):
        want = np.array([list(map(float, mp.diffs(exact, mp.mpf(x), 3)))[1:] for x in points]).T
    modes = (*MODES, "reverse")
    slopes = gc.vmap(lambda x: [stacked(f, modes[:k], gc.grad)(x) for k in (1, 2, 3)])
    same(slopes(np.array(points, float)), want, rtol=1e-11, atol=0)
