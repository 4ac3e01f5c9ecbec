"""Differences of log-gamma functions, in forms where Stirling's large terms cancel on paper."""

import functools
import math

from graphc import ir
from graphc.special.formulas import Real, apply, log, log1p, log_remainder, polynomial, total, where

# B(2), B(4), ... of Bernoulli. With these, the series has full precision from `LARGE` on.
BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66),
    *(-691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330),
)
LARGE = 8


def log_gamma(x: Real, order: int = 0) -> Real:
    """A derivative of `gammaln`."""
    return apply(functools.partial(ir.POLYGAMMA, k=order - 1) if order else ir.GAMMALN, x)


def _series(order: int) -> list[float]:
    """The coefficients of the powers of `1 / x` in a derivative of Stirling's series."""
    found = [0.0] * (2 * len(BERNOULLI) + order)
    if order:
        found[order] = math.factorial(order - 1) / 2
    if order > 1:
        found[order - 1] = math.factorial(order - 2)
    for j, number in enumerate(BERNOULLI, 1):
        ratio = math.factorial(2 * j + order - 2) / math.factorial(2 * j)
        found[2 * j + order - 1] = number * ratio
    return [(-1) ** order * c for c in found]


def _divided_difference(coefficients: list[float], u: Real, v: Real) -> Real:
    """`(p(u) - p(v)) / (u - v)`, for a polynomial."""
    value, slope = u.full(coefficients[-1]), u.full(0)
    for coefficient in coefficients[-2::-1]:
        value, slope = value * u + coefficient, slope * v + value
    return slope


def short_rise(x: Real, step: Real, order: int) -> Real:
    """How a derivative of `gammaln` changes over a step of between `-x / 2` and `x`."""

    def change(coefficients: list[float], start: Real) -> Real:
        u, v = 1 / start, 1 / (start + step)
        return -(step * u) * v * _divided_difference(coefficients, u, v)

    far = x + LARGE
    terms = [change(_series(order), far)]
    if order == 0:
        growth = x.full(0)  # the product of the (x + j + step) / (x + j), less 1
        for j in range(LARGE):
            growth = growth + step / (x + j) * (growth + 1)
        ratio = log1p(step / far)
        shortfall = where(abs(ratio) < 1e-100, 0, far * ratio - step)  # the ratio may underflow
        terms += [shortfall - 0.5 * ratio, step * log(far + step), -log1p(growth)]
    else:
        power = [0.0] * order + [(-1) ** order * math.factorial(order - 1)]
        terms += [change(power, x + j) for j in reversed(range(LARGE))]
        terms += [log1p(step / far)] if order == 1 else []
    return total(terms)


def rise(x: Real, step: Real, order: int) -> Real:
    """How a derivative of `gammaln` changes over any step."""
    is_short = (x > 0) & (x < math.inf) & ~(step > x) & ~(step < -0.5 * x)
    difference = log_gamma(x + step, order) - log_gamma(x, order)
    return where(is_short, short_rise(x, step, order), difference)


def log_poisson(a: Real, x: Real, gap: Real, order: int = 0, lowered: int = 0) -> Real:
    """A derivative in `a` of the logarithm of `x**(a - lowered) exp(-x) / gamma(a + 1)`.

    `gap` is `x - (a + 1)`, which the caller may know better than `x`.
    """
    size = a + 1
    if order > 1:
        return -log_gamma(size, order)
    excess, is_large = gap / size, size > LARGE
    is_central, remainder = abs(excess) < 0.5, log_remainder(excess)
    log_ratio = where(is_central, excess + remainder, log(x / size))
    log_size, series = log(size), polynomial(_series(order), 1 / size)
    if order:
        return log_ratio - where(is_large, series, log_gamma(size, 1) - log_size)
    power = where(a.equals(lowered), 0, (a - lowered) * log_ratio)
    deviance = where(is_central, a * remainder - excess - lowered * log_ratio, power - gap)
    stirling = 0.5 * (log_size + math.log(2 * math.pi)) + series
    peak = where(is_large, stirling, log_gamma(size) - a * log_size + size)
    return deviance - peak - lowered * log_size
