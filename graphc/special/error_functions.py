"""The scaled error function, and the inverses of the error function and the normal distribution."""

import math

from graphc import ir
from graphc.ir.ops.special import NORMAL_HAZARD
from graphc.special import fits
from graphc.special.formulas import (
    Approximated,
    Real,
    apply,
    copysign,
    exp,
    fitted,
    log,
    log1p,
    minimum,
    polynomial,
    sqrt,
    summed,
    table,
    where,
)
from graphc.special.quadrature import Rule, tail_rule
from graphc_runtime.dtypes import FLOAT64

ROOT_TWO, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _scaled_tail(size: Real) -> Real:
    """`erfcx`, right of zero."""
    far = 1 / ROOT_PI / size  # where the product below could overflow
    return where(size > 1e30, far, ROOT_TWO / ROOT_PI / apply(NORMAL_HAZARD, size * -ROOT_TWO))


def _laplace_integral(order: int, x: Real, is_needed: Real, rule: Rule) -> Real:
    """A derivative of `erfcx`, from its form as an integral of `exp(-t (t + 2 x))`."""
    x = minimum(x, 1e300)
    length = rule.depth / (x + apply(ir.HYPOT, x, math.sqrt(rule.depth)))
    t = length * table(rule.points, x)
    terms = table(rule.weights, x) * exp(-t * (t + 2 * x)) * (-2 * t) ** order
    return summed(terms, is_needed) * length * (2 / ROOT_PI)


def _erfcx(orders: ir.Orders, x: Real) -> Real:
    (order,), is_single = orders, x.is_single
    x = x.astype(FLOAT64)  # since the recurrence cancels, and the square is exponentiated
    tail = _scaled_tail(abs(x))
    value = where(x < 0, 2 * exp(x * x) - tail, tail)
    if not order:
        return value
    before, now = value, 2 * (x * value - 1 / ROOT_PI)
    for k in range(1, order):
        before, now = now, 2 * (x * now + k * before)
    is_unstable = x > 1
    return where(
        is_unstable, _laplace_integral(order, x, is_unstable, tail_rule(is_single, order)), now
    )


def _inverse(order: int, y: Real, tail: Real, depth: Real, stretch: float, rate: float) -> Real:
    """A derivative of `stretch * erfinv(y)`, in a variable with which `y` moves at `rate`.

    `tail` is `1 - |y|` and `depth` is `-log(tail)`, which the caller may know better than `y`.
    """
    size = depth * fitted(fits.ERFCINV, sqrt(depth + 1) - 1)
    size = where(tail.equals(0), math.inf, size)
    root = copysign(size, y)
    if not order:
        return root * stretch
    slope = where(tail.equals(0), math.inf, _scaled_tail(size) / tail * (rate * ROOT_PI / 2))
    factor = [1.0]  # the polynomial in the root that multiplies a power of the slope
    for n in range(1, order):
        lowered = [k * c for k, c in enumerate([*factor, 0.0, 0.0])][1:]
        factor = [d + 2 * n * c for d, c in zip(lowered, [0.0, *factor], strict=True)]
    return polynomial(factor, root) * slope**order * stretch


def _erfinv(orders: ir.Orders, y: Real) -> Real:
    return _inverse(orders[0], y, 1 - abs(y), -log1p(-abs(y)), stretch=1, rate=1)


def _erfcinv(orders: ir.Orders, y: Real) -> Real:
    tail = minimum(y, 2 - y)
    return _inverse(orders[0], 1 - y, tail, -log(tail), stretch=1, rate=-1)


def _ndtri(orders: ir.Orders, p: Real) -> Real:
    tail = 2 * minimum(p, 1 - p)
    return _inverse(orders[0], p - 0.5, tail, -log(tail), stretch=ROOT_TWO, rate=2)


ERFCX = Approximated("erfcx", _erfcx, saturating=True)
ERFINV = Approximated("erfinv", _erfinv)
ERFCINV = Approximated("erfcinv", _erfcinv)
NDTRI = Approximated("ndtri", _ndtri)
