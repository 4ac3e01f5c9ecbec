"""The functions of one argument that are series and fits, with their derivatives, against mpmath.

Values must be within 8 rounding errors, and derivatives within 256. For a function with zeros, or
one that exponentiates a square, that includes the rounding of the argument.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
import special_references as exact
from checks import MODES, same

S, INF = gc.special, math.inf


class Entry(NamedTuple):
    """`room(x)` is a distance over which the function is smooth and changes moderately."""

    exact: Callable
    room: Callable
    points: list
    reach: float = 0  # the largest argument whose rounding excuses an error


def one(x):
    return 1


def size(x):
    return max(x, 1)


# On both sides of each place where a formula gives way to another.
LINE = [-30.5, -2.2, 1e-30, 1e-5, 0.4, 1.9, 2.1, 2.2, 2.99, 3.01, 4.1, 7.9, 8.1, 23.9, 24.1, 80.5]
PROBABILITIES = [1e-300, 1e-70, 1e-30, 1e-9, 0.003, 0.2, 0.49, 0.5, 0.5 + 1e-12, 0.9, 1 - 1e-7]
# fmt: off
ENTRIES = {
    "erfcx": Entry(exact.erfcx, size, [-25.5, -8.5, 0, *LINE[1:], 1e4, 1e30, 1e60], reach=30),
    "exprel": Entry(lambda x: mp.hyp1f1(1, 2, x), lambda x: max(-x, 1), [-1e30, 0, *LINE, 700]),
    "ndtri": Entry(lambda p: -mp.sqrt(2) * exact.erfcinv(2 * p), lambda p: min(p, 1 - p),
                   PROBABILITIES),
    "erfcinv": Entry(exact.erfcinv, lambda y: min(y, 2 - y), [2 * p for p in PROBABILITIES]),
    "erfinv": Entry(mp.erfinv, lambda y: 1 - abs(y), [-0.99, 0, 1e-30, 1e-5, 0.3, 0.8, 1 - 1e-15]),
    "j0": Entry(functools.partial(mp.besselj, 0), one, [0, *LINE, 1e4, 1e15], reach=1),
    "j1": Entry(functools.partial(mp.besselj, 1), one, [0, *LINE, 1e4, 1e15], reach=1),
    "i0": Entry(functools.partial(mp.besseli, 0), one, [0, *LINE, 712]),
    "i1": Entry(functools.partial(mp.besseli, 1), one, [0, *LINE, 712]),
    "i0e": Entry(functools.partial(exact.scaled_bessel, 0), abs, [*LINE, 1e4, 1e30]),
    "i1e": Entry(functools.partial(exact.scaled_bessel, 1), abs, [*LINE, 1e4, 1e30], reach=1),
}
# fmt: on


@functools.cache
def exact_derivative(name, x, order):
    entry = ENTRIES[name]
    # A derivative that vanishes at 0 is small beside the values whose differences give it.
    lost = max(-math.log10(abs(x) or 1), 0) * (entry.room(x) >= 1 or (entry.room is abs) * order)
    with mp.workdps(25 + int(lost + math.log10(max(abs(x) / entry.room(x), 1)))):
        x = mp.mpf(x)
        found = exact.partial(entry.exact, [x], [order], [entry.room(x)])
        return float(found if x else mp.chop(found, 1e-20))


def derivatives(f, order, mode):
    def at_point(x):
        found = [f]
        for _ in range(order):
            found.append(gc.grad(found[-1], mode=mode))
        return [each(x) for each in found]

    return gc.vmap(at_point)


def points_of(name, dtype):
    points = np.array(ENTRIES[name].points, float)
    limits = np.finfo(dtype)
    points = points[(points == 0) | (float(limits.tiny) < abs(points))]
    points = points[abs(points) < float(limits.max)]
    return np.array([x for x in points.astype(dtype) if ENTRIES[name].room(x)])


def check(name, points, results):
    limits = np.finfo(points.dtype)
    orders = range(len(results) + 1)
    want = np.array([[exact_derivative(name, x, k) for x in points.tolist()] for k in orders])
    with np.errstate(all="ignore"):
        reach = np.minimum(abs(points), ENTRIES[name].reach)
        room = abs(want[:-1]) + np.nan_to_num(abs(want[1:]) * reach)
        ulps = abs(np.array(results, float) - want[:-1]) / (room * limits.eps + limits.tiny)
    is_judged = np.logical_and.accumulate(room < float(limits.max) / 2)
    ulps = np.where(is_judged, ulps, 0)
    assert is_judged[-1].sum() > 3 and np.array(results).dtype == points.dtype
    assert (ulps[0] <= 8).all() and (ulps <= 256).all(), f"{name}, {points.dtype}:\n{ulps.round()}"


@pytest.mark.parametrize("name", exact.APPROXIMATIONS)
def test_whole_range(name):
    points = points_of(name, np.float64)
    check(name, points, derivatives(getattr(S, name), 3, "reverse")(points))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_range_on_every_target(target, dtype):
    points = {name: np.resize(points_of(name, dtype), 35) for name in ENTRIES}

    def everything(points):
        return {k: derivatives(getattr(S, k), 4, "forward")(x) for k, x in points.items()}

    for name, results in gc.jit(everything, target)(points).items():
        check(name, points[name], results)


def test_the_sweep_catches_a_slope_that_cancels():
    x = points_of("i0e", np.float64)
    with pytest.raises(AssertionError, match="i0e, float64"):
        check("i0e", x, [S.i0e(x), S.i1e(x) - np.sign(x) * S.i0e(x)])


@pytest.mark.parametrize("mode", MODES)
def test_the_scaled_bessel_functions_unscale_smoothly_at_zero(mode):
    def at_zero(f):
        return np.ravel(derivatives(f, 3, mode)(np.zeros(1)))

    same(at_zero(lambda x: np.log(S.i0e(x)) + abs(x)), [0, 0, 0.5, 0])
    same(at_zero(S.i1e)[:2], [0, 0.5])


def test_limits():
    for f, x, value in [(S.erfcx, INF, 0), (S.exprel, -INF, 0), (S.i0e, INF, 0), (S.i1e, -INF, 0)]:
        same(np.ravel(derivatives(f, 3, "reverse")(np.array([x]))), [value, 0.0, 0, 0])
    slopes = derivatives(S.ndtri, 1, "forward")(np.array([0, 1, 1.5]))
    same(slopes, [[-INF, INF, np.nan], [INF, INF, np.nan]])


def test_numpys_i0():
    x = np.array([-9.5, 0, 2])
    same(gc.jit(np.i0, "numpy")(x), np.i0(x))
