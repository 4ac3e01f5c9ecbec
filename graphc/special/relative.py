"""`exprel` and `boxcox`: quotients that are smooth where they are 0 / 0."""

import math

from graphc import ir
from graphc.special import jets
from graphc.special.formulas import ClosedForm, Real, exp, expm1, log, polynomial, where


def _exprel(orders: ir.Orders, x: Real) -> Real:
    """A derivative is the integral of `t**order exp(x t)` over [0, 1]."""
    (order,), value = orders, expm1(x) / x
    if not order:
        return where(x.equals(0), 1, where(x.equals(math.inf), x, value))
    for k in range(1, order + 1):
        value = (exp(x) - k * value) / x
    # The recurrence cancels below the order. This series has no large terms there.
    terms = [1 / math.perm(order + k + 1, k + 1) for k in range(24 + 2 * order)]
    return where(abs(x) < order + 1, exp(x) * polynomial(terms, -x), value)


def _boxcox(orders: ir.Orders, x: Real, power: Real) -> Real:
    (i, j), log_x = orders, log(x)
    if i:
        exponent = where(power.equals(i), 0, (power - i) * log_x)
        lowered = jets.exp(jets.linear(exponent, log_x))
        factor = jets.falling(jets.linear(power - 1, 1), i - 1)
        return jets.term(factor, lowered, (j,))
    if j:
        return log_x ** (j + 1) * _exprel((j,), power * log_x)
    return where(abs(power) < 1e-19, log_x, expm1(power * log_x) / power)


EXPREL = ClosedForm("exprel", _exprel, saturating=True)
BOXCOX = ClosedForm("boxcox", _boxcox)
