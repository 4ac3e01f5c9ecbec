"""The gamma function, and the products and quotients of its values."""

import math
from collections.abc import Callable

from graphc import ir
from graphc.ir import Node
from graphc.special.formulas import ClosedForm, Real, maximum, minimum
from graphc.special.stirling import log_gamma, rise
from graphc_runtime.dtypes import FLOAT64, INT64

LAST_FACTORIAL = 170  # that is finite


def in_float64(rule: Callable[..., Node]) -> Callable[..., Node]:
    """For formulas that subtract or exponentiate large logarithms, and so lose digits."""
    return lambda *xs: ir.cast(rule(*(ir.cast(x, FLOAT64) for x in xs)), xs[0].dtype)


def _is_whole(x: Node) -> Node:
    return ir.equals(ir.SUBTRACT(x, ir.FLOOR(x)), 0)


def _is_negative(x: Node) -> Node:
    return ir.LESS(x, ir.zeros_like(x))


def _is_pole(x: Node) -> Node:
    return ir.AND(_is_whole(x), ir.LESS_EQUAL(x, ir.zeros_like(x)))


def _parity(whole: Node) -> Node:
    """`(-1) ** whole`."""
    half = ir.times(0.5, whole)
    return ir.SELECT(ir.EQUAL(half, ir.FLOOR(half)), ir.full_like(half, 1), ir.full_like(half, -1))


def _replaced(y: Node, condition: Node, value: Node | float) -> Node:
    """`y` with another value where the condition holds, and with its own derivatives."""
    value = value if isinstance(value, Node) else ir.full_like(y, value)
    return ir.SURROGATE(ir.SELECT(condition, value, y), y)


def gammasgn(x: Node) -> Node:
    whole = ir.FLOOR(x)
    left = ir.SELECT(ir.EQUAL(x, whole), ir.full_like(x, math.nan), _parity(whole))
    right = ir.SELECT(ir.EQUAL(x, x), ir.COPYSIGN(ir.full_like(x, 1), x), x)
    return ir.SURROGATE(ir.SELECT(_is_negative(x), left, right), ir.zeros_like(x))


def gamma(x: Node) -> Node:
    return ir.MULTIPLY(gammasgn(x), ir.EXP(ir.GAMMALN(x)))


def factorial(n: Node) -> Node:
    """Those of whole numbers come from a table, so they are correctly rounded."""
    table = ir.constant([float(math.factorial(k)) for k in range(LAST_FACTORIAL + 1)])
    is_listed = ir.AND(_is_whole(n), ir.LESS_EQUAL(ir.ABSOLUTE(n), ir.full_like(n, LAST_FACTORIAL)))
    listed = ir.gather(table, [ir.cast(ir.keep(is_listed, ir.ABSOLUTE(n)), INT64)])
    smooth = ir.EXP(ir.GAMMALN(ir.plus(n, 1)))
    return ir.keep(ir.NOT(_is_negative(n)), _replaced(smooth, is_listed, listed))


def _betaln(orders: ir.Orders, a: Real, b: Real) -> Real:
    i, j = orders
    if i and j:
        return -log_gamma(a + b, i + j)
    if i or j:
        return -(rise(a, b, i) if i else rise(b, a, j))
    smaller = minimum(a, b)
    return log_gamma(smaller) - rise(maximum(a, b), smaller, 0)


def _log_poch(orders: ir.Orders, z: Real, m: Real) -> Real:
    return log_gamma(z + m, sum(orders)) if orders[1] else rise(z, m, orders[0])


betaln = ClosedForm("betaln", _betaln)
_LOG_POCH = ClosedForm("poch", _log_poch)


def _signed_beta(a: Node, b: Node, power: float = 1) -> Node:
    sign = ir.MULTIPLY(ir.MULTIPLY(gammasgn(a), gammasgn(b)), gammasgn(ir.ADD(a, b)))
    return ir.MULTIPLY(sign, ir.EXP(ir.times(power, betaln(a, b))))


def beta(a: Node, b: Node) -> Node:
    """Where a pole of the numerator meets one of the denominator, the value is a reflection's."""
    low, high, both = ir.MINIMUM(a, b), ir.MAXIMUM(a, b), ir.ADD(a, b)
    is_reflected = ir.AND(_is_pole(low), ir.AND(_is_pole(both), ir.LESS(ir.zeros_like(a), high)))
    reflected = ir.EXP(betaln(ir.plus(ir.NEGATIVE(both), 1), high))
    is_endless = ir.AND(ir.equals(high, math.inf), ir.LESS(ir.zeros_like(a), low))
    value = _replaced(_signed_beta(a, b), ir.OR(_is_pole(both), is_endless), 0)
    value = _replaced(value, ir.OR(_is_pole(a), _is_pole(b)), math.inf)
    return _replaced(value, is_reflected, ir.MULTIPLY(_parity(high), reflected))


def binom(n: Node, k: Node) -> Node:
    rest, size = ir.plus(ir.SUBTRACT(n, k), 1), ir.plus(n, 1)
    value = ir.DIVIDE(_signed_beta(rest, ir.plus(k, 1), -1), size)
    value = _replaced(value, ir.AND(_is_whole(n), _is_whole(k)), ir.RINT(value))
    value = _replaced(value, ir.OR(_is_pole(rest), _is_pole(ir.plus(k, 1))), 0)
    return _replaced(value, ir.OR(_is_pole(size), ir.NOT_EQUAL(n, n)), math.nan)


def comb(n: Node, k: Node) -> Node:
    return ir.keep(ir.AND(ir.LESS_EQUAL(ir.zeros_like(k), k), ir.LESS_EQUAL(k, n)), binom(n, k))


def multisets(n: Node, k: Node) -> Node:
    """There is one way to choose nothing, even from nothing."""
    is_nothing = ir.AND(ir.equals(n, 0), ir.equals(k, 0))
    return _replaced(binom(ir.ADD(n, ir.plus(k, -1)), k), is_nothing, 1)


def poch(z: Node, m: Node) -> Node:
    """Its zero at `z = 0` is taken out as a factor. Between two poles it is reflected."""
    end, one = ir.ADD(z, m), ir.full_like(z, 1)
    is_small = ir.AND(ir.LESS(ir.ABSOLUTE(z), ir.full_like(z, 0.5)), ir.LESS(ir.ABSOLUTE(z), m))
    moved = ir.keep(is_small, one)
    quotient = ir.SELECT(
        is_small, ir.SUBTRACT(ir.GAMMALN(end), ir.GAMMALN(ir.ADD(z, one))), _LOG_POCH(z, m)
    )
    sign = ir.MULTIPLY(gammasgn(ir.ADD(z, moved)), gammasgn(end))
    value = ir.MULTIPLY(ir.MULTIPLY(sign, ir.SELECT(is_small, z, one)), ir.EXP(quotient))
    reflected = ir.MULTIPLY(_parity(m), ir.EXP(_LOG_POCH(ir.SUBTRACT(one, end), m)))
    at_pole = ir.SELECT(_is_pole(z), reflected, ir.full_like(z, math.inf))
    value = _replaced(_replaced(value, _is_pole(z), 0), _is_pole(end), at_pole)
    is_integer = ir.AND(ir.AND(_is_whole(z), _is_whole(m)), ir.NOT(_is_negative(m)))
    return _replaced(_replaced(value, is_integer, ir.RINT(value)), ir.equals(m, 0), 1)


def multigammaln(a: Node, d: int) -> Node:
    """NaN where SciPy's raises."""
    halves = ir.broadcast(ir.constant([j / 2 for j in range(d)], a.dtype), (*a.shape, d), [a.ndim])
    terms = ir.GAMMALN(ir.SUBTRACT(ir.broadcast(a, halves.shape, range(a.ndim)), halves))
    value = ir.plus(ir.SUM(terms, [a.ndim]), d * (d - 1) / 4 * math.log(math.pi))
    # By a product: a select would give the derivative zero outside the domain.
    is_inside = ir.LESS(ir.full_like(a, (d - 1) / 2), a)
    return ir.MULTIPLY(value, ir.SELECT(is_inside, ir.full_like(a, 1), ir.full_like(a, math.nan)))
