"""The Bessel functions of orders 0 and 1, and their derivatives.

Near zero each derivative is its power series. Further out it is a combination of the two functions,
which are fitted. For the scaled functions that combination cancels, so they use an integral and
the asymptotic series.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from graphc import ir
from graphc.functions import sides
from graphc.ir import Node
from graphc.special import fits
from graphc.special.formulas import (
    Approximated,
    Real,
    cos,
    exp,
    fitted,
    polynomial,
    sin,
    sqrt,
    summed,
    table,
    where,
)
from graphc_runtime.dtypes import FLOAT64

# Where the fits start, and where the asymptotic series reaches full precision.
J_FITTED, I_FITTED, ASYMPTOTIC = 3, 8, 24
ASYMPTOTIC_TERMS = 30


def _series(nu: int, sign: int, order: int, x: Real, reach: float) -> Real:
    """A derivative of I, or of J if `sign` is -1, for `|x| <= reach`."""
    first = max(order - nu + 1, 0) // 2
    coefficients: list[float] = []
    for k in range(first, first + 200):
        power = 2 * k + nu
        bottom = 2**power * math.factorial(k) * math.factorial(k + nu)
        coefficients.append(sign**k * math.perm(power, order) / bottom)
        term = abs(coefficients[-1] / coefficients[0]) * reach ** (2 * (k - first))
        if term < (1e-8 if x.is_single else 1e-17):
            break
    return polynomial(coefficients, x * x) * x ** (2 * first + nu - order)


def _combination(nu: int, sign: int, order: int, x: Real, base: Callable[[int], Real]) -> Real:
    """A derivative from the two functions, by `f0' = sign f1` and `f1' = f0 - f1 / x`."""
    if not order:
        return base(nu)
    factors = np.zeros((2, order + 1))  # of f0 and f1, as polynomials in 1 / x
    factors[nu, 0] = 1
    for _ in range(order):
        slopes = -factors * (np.arange(order + 1) + np.array([[0], [1]]))
        factors = np.roll(slopes, 1, axis=1) + np.array([factors[1], sign * factors[0]])
    terms = [
        polynomial(row.tolist(), 1 / x) * base(k) for k, row in enumerate(factors) if row.any()
    ]
    return functools.reduce(Real.__add__, terms)


def _with_parity(power: int, x: Real, right: Real) -> Real:
    return where(x < 0, -right, right) if power % 2 else right


def _far_j(x: Real, nu: int) -> Real:
    inverse = 1 / x
    pair = (fits.P1, fits.Q1) if nu else (fits.P0, fits.Q0)
    p, q = (fitted(fit, J_FITTED**2 * inverse * inverse) for fit in pair)
    # The phase is x less an odd multiple of pi / 4, which could not be subtracted exactly.
    plus, minus = sin(x) + cos(x), sin(x) - cos(x)
    wave = p * minus + q * inverse * plus if nu else p * plus - q * inverse * minus
    return wave / sqrt(x) * (1 / math.sqrt(math.pi))


def _j(nu: int, orders: ir.Orders, x: Real) -> Real:
    (order,), size = orders, abs(x)
    reach = max(J_FITTED, order)  # the combination cancels below the order
    far = _combination(nu, -1, order, size, functools.partial(_far_j, size))
    return where(size < reach, _series(nu, -1, order, x, reach), _with_parity(nu + order, x, far))


def _far_scaled_i(x: Real, nu: int) -> Real:
    return fitted(fits.I1 if nu else fits.I0, 2 * I_FITTED / x - 1) / sqrt(x)


def _i(nu: int, orders: ir.Orders, x: Real) -> Real:
    (order,), size = orders, abs(x)
    reach, half = max(I_FITTED, order), exp(0.5 * size)  # the whole would overflow too soon
    far = half * _combination(nu, 1, order, size, functools.partial(_far_scaled_i, size)) * half
    return where(size < reach, _series(nu, 1, order, x, reach), _with_parity(nu + order, x, far))


def _scaled_value(x: Real, nu: int) -> Real:
    return where(x < I_FITTED, _series(nu, 1, 0, x, I_FITTED) * exp(-x), _far_scaled_i(x, nu))


def _asymptotic(nu: int, order: int, x: Real) -> Real:
    coefficients, term = [], 1.0
    for k in range(ASYMPTOTIC_TERMS):
        coefficients.append(term * math.prod(-k - 0.5 - j for j in range(order)))
        term *= ((2 * k + 1) ** 2 - 4 * nu) / (8 * (k + 1))
    return polynomial(coefficients, 1 / x) * (1 / x) ** order / sqrt(x) / math.sqrt(2 * math.pi)


def _scaled_i(nu: int, orders: ir.Orders, x: Real) -> Real:
    """For `x >= 0`."""
    (order,) = orders
    if not order:
        return _scaled_value(x, nu)
    x, reach = x.astype(FLOAT64), ASYMPTOTIC + 2 * max(order - 2, 0)
    if order == 1:
        first, second = _scaled_value(x, 0), _scaled_value(x, 1)
        ratio = where(x < 1e-20, 0.5, second / x)
        near = first - second - ratio if nu else second - first
    else:  # it is the mean of cos(nu t) exp(x (cos t - 1)) over a period
        count = 24 + 2 * order
        angles = np.pi * (np.arange(count) + 0.5) / count
        rates = -2 * np.sin(angles / 2) ** 2
        weights = table(np.cos(nu * angles) * rates**order / count, x)
        near = summed(weights * exp(x * table(rates, x)), x < reach)
    return where(x < reach, near, _asymptotic(nu, order, x))


def _closed_forms(name: str, formula: Callable[..., Real], **facts: bool) -> list[Approximated]:
    return [Approximated(name.format(nu), functools.partial(formula, nu), **facts) for nu in (0, 1)]


J0, J1 = _closed_forms("j{}", _j)
I0, I1 = _closed_forms("i{}", _i)
_RIGHT_I0E, _RIGHT_I1E = _closed_forms("i{}e", _scaled_i, saturating=True)


def i0e(x: Node) -> Node:
    """As a function of `abs(x)`, whose kink then cancels in `log(i0e(x)) + abs(x)`."""
    return _RIGHT_I0E(ir.ABSOLUTE(x))


def i1e(x: Node) -> Node:
    size = _RIGHT_I1E(ir.ABSOLUTE(x))
    return sides.select(ir.LESS(x, ir.zeros_like(x)), ir.NEGATIVE(size), size)
