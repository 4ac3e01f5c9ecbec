"""Smooth functions are smooth where their usual formulas break down, in every stack of modes."""

import math

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, mode_stacks, same, stacked

S, INF, norm = gc.special, np.inf, gc.linalg.norm
V = np.array([1.0, -2.0, 2.0])  # of length 3
GRAM = np.array([[1.0, 1.0], [1.0, 2.0]])  # of a triangle of ones


def curve(t):
    return V * (t + t * t)


def squared(t):
    return 9 * (t + t * t) ** 2


def log_sum(*terms):
    return mp.log(mp.fsum(map(mp.exp, terms)))


def with_impossible(t):
    return gc.stack([t, t - INF, t * t])


# A function of t and of a zero known only at run time, and the same in mpmath. All at t = 0.
# fmt: off
CURVES = {
    "constant powers": (lambda t, z: t**0 + t**1 + t**2.0 + t**3 + t**5.0 + t**70,
                        lambda t: t + t**2 + t**3),
    "an array of powers": (lambda t, z: gc.sum(t ** np.arange(6)), lambda t: 1 / (1 - t)),
    "run-time float powers": (lambda t, z: gc.sum(t ** (z + np.arange(6))), lambda t: 1 / (1 - t)),
    "run-time integer powers": (lambda t, z: gc.sum(t ** (z.astype(int) + np.arange(6))),
                                lambda t: 1 / (1 - t)),
    "a tiny base": (lambda t, z: (t + 1e-200) ** (z + 1), lambda t: t),
    "a negative base": (lambda t, z: (t - 2) ** (z + 3) + (t - 2) ** (z - 2),
                        lambda t: (t - 2) ** 3 + (t - 2) ** -2),
    "a zero base": (lambda t, z: 0.0 ** (t + 2) + z ** (t + 0.5), lambda t: 0),
    "a zero base that moves": (lambda t, z: t ** (t + 5) + t, lambda t: t),
    "a zero exponent": (lambda t, z: (t + 2) ** t, lambda t: (t + 2) ** t),
    "a base of one": (lambda t, z: (t + 1) ** (t + 1), lambda t: (t + 1) ** (t + 1)),
    "prod": (lambda t, z: gc.prod(t + np.array([0, 2, 0, 0])), lambda t: t**3 * (t + 2)),
    "cumprod": (lambda t, z: gc.cumprod(t + np.array([3, 0, 0, 1])).sum(),
                lambda t: (t + 3) * (1 + t + t * t * (t + 2))),
    "det": (lambda t, z: gc.linalg.det(t * np.eye(3) + np.ones((3, 3))), lambda t: t * t * (t + 3)),
    "det of zeros": (lambda t, z: gc.linalg.det(t * np.diag(V)), lambda t: -4 * t**3),
    "sinc": (lambda t, z: gc.sinc(t + t * t), lambda t: mp.sincpi(t + t * t)),
    "xlogy": (lambda t, z: S.xlogy(t, t + 2) + S.xlogy(z, t) + S.xlog1py(z, t - 1),
              lambda t: t * mp.log(t + 2)),
    "rel_entr": (lambda t, z: S.rel_entr(z, t) + S.rel_entr(t + 1, 2),
                 lambda t: (t + 1) * mp.log((t + 1) / 2)),
    "abs squared": (lambda t, z: gc.sum(abs(curve(t)) ** 2), squared),
    "abs to the sixth": (lambda t, z: abs(t) ** 4 + abs(t) ** 6, lambda t: t**4),
    "norm squared": (lambda t, z: gc.square(norm(curve(t))), squared),
    "norm to the fourth": (lambda t, z: norm(curve(t)) ** 4, lambda t: squared(t) ** 2),
    "half a norm by a norm": (lambda t, z: 0.5 * norm(curve(t)) * norm(curve(t)),
                              lambda t: squared(t) / 2),
    "a scaled norm": (lambda t, z: (-norm(curve(t)) / (t + 2)) ** 2,
                      lambda t: squared(t) / (t + 2) ** 2),
    "norms of rows": (lambda t, z: gc.sum(norm(gc.outer(V, curve(t)), axis=1, keepdims=True) ** 2),
                      lambda t: 9 * squared(t)),
    "norms by index": (lambda t, z: gc.sum(norm(gc.outer(V, curve(t)), axis=1)[[1, 1, 0]] ** 2),
                       lambda t: 9 * squared(t)),
    "stacked lengths": (lambda t, z: gc.sum(gc.stack([norm(curve(t)), abs(t), t + 1]) ** 2),
                        lambda t: squared(t) + t * t + (t + 1) ** 2),
    "a chosen norm": (lambda t, z: gc.where(z < 1, norm(curve(t)), gc.log(t - 1)) ** 2, squared),
    "a norm of sizes": (lambda t, z: norm(abs(curve(t))) ** 2, squared),
    "a matrix norm": (lambda t, z: norm(gc.outer(V, curve(t))) ** 2, lambda t: 9 * squared(t)),
    "hypot squared": (lambda t, z: gc.hypot(gc.hypot(*curve(t)[:2]), curve(t)[2]) ** 2, squared),
    "std squared": (lambda t, z: gc.std(curve(t)) ** 2 + gc.nanstd(curve(t)) ** 2,
                    lambda t: 52 * squared(t) / 81),
    "var": (lambda t, z: gc.var(curve(t)), lambda t: 26 * squared(t) / 81),
    "logsumexp": (lambda t, z: S.logsumexp(with_impossible(t)), lambda t: log_sum(t, t * t)),
    "softmax": (lambda t, z: S.softmax(with_impossible(t))[:2].sum(),
                lambda t: mp.sigmoid(t - t * t)),
    "log_softmax": (lambda t, z: S.log_softmax(with_impossible(t))[0],
                    lambda t: t - log_sum(t, t * t)),
    "an infinite term": (lambda t, z: gc.exp(-S.logsumexp(gc.stack([t, t + INF]))) + t,
                         lambda t: t),
    "logaddexp": (lambda t, z: gc.logaddexp(gc.logaddexp(t - INF, t - INF), gc.logaddexp(t, -t)),
                  lambda t: log_sum(t, -t)),
    "a signed function of abs": (lambda t, z: (t + 2) * gc.sign(t) * gc.sin(abs(t)),
                                 lambda t: (t + 2) * mp.sin(t)),
    "copysign": (lambda t, z: gc.copysign(-gc.tanh(abs(t)), t), mp.tanh),
    "a sigmoid by sides": (
        lambda t, z: gc.where(t < 0, S.expit(-abs(t)), 1 / (1 + gc.exp(-abs(t)))), mp.sigmoid),
    "a factor's zeros": (lambda t, z: gc.sqrt(gc.linalg.cholesky((t + 1) * GRAM)).sum(),
                         lambda t: 3 * (t + 1) ** 0.25),
    "arctan2 on an axis": (lambda t, z: gc.arctan2(t + 1, t), lambda t: mp.atan2(t + 1, t)),
}
# fmt: on
PURE_AND_ALTERNATING = [
    (pattern * 4)[:order]
    for pattern in (MODES[:1], MODES[1:], MODES, MODES[::-1])
    for order in (3, 4)
]


def exact(name):
    with mp.workdps(40):
        return [float(x) for x in mp.diffs(CURVES[name][1], 0, 4)]


@pytest.mark.parametrize("name", CURVES)
def test_every_order_and_mode(name):
    want = exact(name)
    for modes in (*mode_stacks(2), *PURE_AND_ALTERNATING):
        got = gc.jit(stacked(CURVES[name][0], modes, gc.grad), "numpy")(0.0, np.float64(0))
        same(got, want[len(modes)], str(modes))


def test_compiled():
    def curvatures(t, z):
        return {name: stacked(f, MODES[::-1], gc.grad)(t, z) for name, (f, _) in CURVES.items()}

    for name, got in gc.jit(curvatures)(0.0, np.float64(0)).items():
        same(got, exact(name)[2], name)


@pytest.mark.parametrize("mode", MODES)
def test_infinite_slopes_are_not_hidden(mode):
    same(gc.grad(lambda x: x**x, mode=mode)(0.0), -INF)
    same(gc.grad(gc.power, mode=mode)(0.0, np.array(0.5)), INF)
    assert math.isnan(gc.grad(gc.power, 1, mode=mode)(-2.0, 2.0))


@pytest.mark.parametrize("mode", MODES)
def test_an_infinite_term_takes_the_whole_slope(target, mode):
    rows = np.array([[1, INF, -INF], [INF, 800, 0]])
    same(gc.jit(gc.vmap(gc.grad(S.logsumexp, mode=mode)), target)(rows), np.eye(3)[[1, 0]])


def test_a_weighted_logsumexp_keeps_its_curvature_in_saturation():
    def f(t):
        return S.logsumexp(gc.stack([t, 0 * t - 50, t + 9]), b=np.array([2, 1, 0]))

    for modes in mode_stacks(2)[2:]:
        same(stacked(f, modes, gc.grad)(0.0), math.exp(-50) / 2, atol=0)


def test_a_custom_rule_may_multiply_its_tangent_by_a_length_twice():
    cube = gc.custom_jvp(lambda x: x**3 / 3)
    cube.defjvps(lambda t, y, x: t * abs(x) * abs(x))
    for modes in mode_stacks(2):
        same(stacked(cube, modes, gc.grad)(-3.0), 9.0 if len(modes) == 1 else -6.0)


@pytest.mark.parametrize("mode", MODES)
def test_a_zero_weight_whose_term_overflows_has_an_infinite_slope(mode):
    x, b = np.array([0.0, 800.0]), np.array([2.0, 0.0])
    by_x = gc.grad(lambda x: S.logsumexp(x, b=b), mode=mode)(x)
    by_b = gc.grad(lambda b: S.logsumexp(x, b=b), mode=mode)(b)
    same([by_x, by_b], [[1, 0], [0.5, INF]])


@pytest.mark.parametrize("size", [1e-4, 100])
def test_a_float16_length_has_its_slope_though_its_squares_leave_the_range(size):
    x = (np.array([3, -4]) * size).astype(np.float16)
    slopes = gc.jit(lambda x: [gc.grad(f)(x) for f in (norm, np.std, np.nanstd)], "numpy")(x)
    np.testing.assert_allclose(slopes, [[0.6, -0.8], [0.5, -0.5], [0.5, -0.5]], 2e-3)


@pytest.mark.parametrize("mode", MODES)
def test_a_norm_that_overflows_has_no_finite_slope(mode):
    x = np.array([[3e200, 4e200], [3, 4]])
    same(gc.vmap(gc.grad(norm, mode=mode))(x), [[np.nan, np.nan], [0.6, 0.8]])
