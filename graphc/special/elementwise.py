"""The special functions that work element by element. SciPy's ufuncs find them by name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.decorators import operation
from graphc.functions.elementwise import log_sigmoid, scipy_ufunc, sigmoid
from graphc.ir import Node
from graphc.tracing.operands import broadcast_together, to_node
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import ArgumentError, RangeError

HIGHEST_ORDER = 170  # the last whose factorial is finite
SHORT_STEP = 0.01  # as a part of the argument; over this, three points integrate to about 1e-13
GAUSS_RULE = [(5 / 18, 0.5 - math.sqrt(0.15)), (8 / 18, 0.5), (5 / 18, 0.5 + math.sqrt(0.15))]


def _logit(p: Node) -> Node:
    # Around a half the two logarithms would cancel, and 2 p - 1 is exact.
    centred = ir.SUBTRACT(ir.ADD(p, p), ir.full_like(p, 1))
    middle = ir.MULTIPLY(ir.ARCTANH(centred), ir.full_like(p, 2))
    outer = ir.SUBTRACT(ir.LOG(p), ir.LOG1P(ir.NEGATIVE(p)))
    return ir.SELECT(ir.LESS(ir.ABSOLUTE(centred), ir.full_like(p, 0.5)), middle, outer)


def _logarithm_slope(x: Node, y: Node, order: int) -> Node:
    """`x` times a derivative of `log` at `y`."""
    return ir.times(-((-1) ** order) * math.factorial(order - 1), ir.over_power(x, y, order))


def _times_logarithm(name: str, logarithm: Callable[[Node], Node], pole: float) -> ir.Derivatives:
    def formula(orders: ir.Orders, x: Node, y: Node) -> Node:
        # Only a logarithm that is not finite is replaced, so that at x = 0 the slope is log(y).
        is_singular = ir.OR(ir.LESS_EQUAL(y, ir.full_like(y, pole)), ir.equals(y, math.inf))
        is_replaced = ir.AND(ir.equals(x, 0), is_singular)
        factor = ir.full_like(x, 1) if orders[0] else x
        if not orders[1]:
            safe = ir.SELECT(is_replaced, ir.full_like(y, pole + 1), y)
            return ir.MULTIPLY(factor, logarithm(safe))
        distance = ir.SUBTRACT(y, ir.full_like(y, pole))
        return ir.keep(ir.NOT(is_replaced), _logarithm_slope(factor, distance, orders[1]))

    return ir.Derivatives(name, formula, lambda orders: orders[0] > 1)


def _times_own_logarithm(orders: ir.Orders, x: Node) -> Node:
    (order,), one = orders, ir.full_like(x, 1)
    if order == 0:
        return _XLOGY(x, x)
    slope = ir.ADD(ir.LOG(x), one) if order == 1 else _logarithm_slope(one, x, order - 1)
    return ir.keep(ir.NOT(ir.equals(x, 0)), slope)


def _xlogy(x: Node, y: Node) -> Node:
    return _XLOGX(x) if x is y else _XLOGY(x, y)


def _times_log_ratio(orders: ir.Orders, x: Node, y: Node) -> Node:
    (i, j), one = orders, ir.full_like(x, 1)
    if j:
        return ir.times(-1, _logarithm_slope(one if i else x, y, j))
    if i > 1:
        return _logarithm_slope(one, x, i - 1)
    # The logarithm of the ratio is the more accurate, unless that has left the range of the type.
    direct = ir.LOG(ir.DIVIDE(x, y))
    is_moderate = ir.LESS(ir.ABSOLUTE(direct), ir.full_like(x, 80))
    logarithm = ir.SELECT(is_moderate, direct, ir.SUBTRACT(ir.LOG(x), ir.LOG(y)))
    return ir.ADD(logarithm, one) if i else ir.MULTIPLY(x, logarithm)


def _rel_entr(x: Node, y: Node) -> Node:
    zero = ir.zeros_like(x)
    is_outside = ir.OR(ir.LESS(x, zero), ir.LESS(y, zero))
    is_number = ir.AND(ir.EQUAL(x, x), ir.EQUAL(y, y))
    inside = ir.keep(ir.NOT(ir.AND(ir.EQUAL(x, zero), is_number)), _XLOG_RATIO(x, y))
    return ir.SELECT(ir.AND(is_outside, is_number), ir.full_like(x, math.inf), inside)


def _gamma_sign(x: Node) -> Node:
    one, whole = ir.full_like(x, 1), ir.FLOOR(x)
    is_odd = ir.EQUAL(ir.REMAINDER(whole, ir.full_like(x, 2)), one)
    left = ir.SELECT(is_odd, ir.full_like(x, -1), one)
    left = ir.SELECT(ir.EQUAL(x, whole), ir.full_like(x, math.nan), left)
    sign = ir.SELECT(ir.LESS(x, ir.zeros_like(x)), left, ir.COPYSIGN(one, x))
    return ir.SURROGATE(sign, ir.zeros_like(x))


def _in_float64(rule: Callable[..., Node]) -> Callable[..., Node]:
    """For formulas that subtract or exponentiate large logarithms, and so lose digits."""
    return lambda *xs: ir.cast(rule(*(ir.cast(x, FLOAT64) for x in xs)), xs[0].dtype)


def _gamma(x: Node) -> Node:
    return ir.MULTIPLY(_gamma_sign(x), ir.EXP(ir.GAMMALN(x)))


def _gammaln_slope(x: Node, order: int) -> Node:
    return ir.POLYGAMMA(x, k=order - 1) if order else ir.GAMMALN(x)


def _rise(x: Node, step: Node, order: int) -> Node:
    """How a derivative of `gammaln` changes over a step. Over a short one the difference would
    cancel, so the next derivative is integrated, by Gauss's rule."""
    samples = [
        (weight, _gammaln_slope(ir.ADD(x, ir.times(place, step)), order + 1))
        for weight, place in GAUSS_RULE
    ]
    is_short = ir.LESS(ir.ABSOLUTE(step), ir.times(SHORT_STEP, x))
    difference = ir.SUBTRACT(_gammaln_slope(ir.ADD(x, step), order), _gammaln_slope(x, order))
    return ir.SELECT(is_short, ir.MULTIPLY(step, ir.combine(samples)), difference)


def _betaln(orders: ir.Orders, a: Node, b: Node) -> Node:
    i, j = orders
    if i and j:
        return ir.NEGATIVE(_gammaln_slope(ir.ADD(a, b), i + j))
    if i or j:
        return ir.NEGATIVE(_rise(a, b, i) if i else _rise(b, a, j))
    smaller = ir.MINIMUM(a, b)
    return ir.SUBTRACT(ir.GAMMALN(smaller), _rise(ir.MAXIMUM(a, b), smaller, 0))


def _entr(x: Node) -> Node:
    zero = ir.zeros_like(x)
    return ir.SELECT(ir.LESS(x, zero), ir.full_like(x, -math.inf), ir.SUBTRACT(zero, _xlogy(x, x)))


_XLOGY = _times_logarithm("xlogy", ir.LOG, 0)
_XLOGX = ir.Derivatives("xlogy", _times_own_logarithm)
_XLOG_RATIO = ir.Derivatives(
    "rel_entr", _times_log_ratio, lambda orders: orders[0] > 1 and orders[1] > 0
)

expit, log_expit = sigmoid, log_sigmoid
logit = scipy_ufunc(np.exp, _logit, "logit")
erf = scipy_ufunc(np.exp, ir.ERF, "erf")
erfc = scipy_ufunc(np.exp, ir.ERFC, "erfc")
ndtr = scipy_ufunc(np.exp, ir.NDTR, "ndtr")
log_ndtr = scipy_ufunc(np.exp, ir.LOG_NDTR, "log_ndtr")
gammaln = scipy_ufunc(np.exp, ir.GAMMALN, "gammaln")
digamma = psi = scipy_ufunc(np.exp, lambda x: ir.POLYGAMMA(x, k=0), "digamma", "psi")
xlogy = scipy_ufunc(np.hypot, _xlogy, "xlogy")
xlog1py = scipy_ufunc(np.hypot, _times_logarithm("xlog1py", ir.LOG1P, -1), "xlog1py")
entr = scipy_ufunc(np.exp, _entr, "entr")
rel_entr = scipy_ufunc(np.hypot, _rel_entr, "rel_entr")
gamma = scipy_ufunc(np.exp, _in_float64(_gamma), "gamma")
betaln = scipy_ufunc(np.hypot, _in_float64(ir.Derivatives("betaln", _betaln)), "betaln")


@operation
def polygamma(n: Any, x: Any) -> Node:
    """The `n`-th derivative of `digamma`, for integers `n` that are known when it is traced."""
    orders, x = to_node(n, "polygamma"), to_node(x, "polygamma")
    known = ir.known_data(ir.unbroadcast(orders)[0])
    if known is None or (known != np.floor(known)).any():
        raise ArgumentError(
            "polygamma: expected constant integers as the order; use a Python int, "
            "or list the argument in `static_argnums`."
        )
    if ((known < 0) | (known > HIGHEST_ORDER)).any():
        raise RangeError(f"polygamma: expected an order from 0 to {HIGHEST_ORDER}, got {known}.")
    x = x if x.dtype.kind == "f" else ir.cast(x, FLOAT64)
    orders, x = broadcast_together([ir.cast(orders, x.dtype), x], "polygamma")
    first, *others = map(int, np.unique(known))
    result = ir.POLYGAMMA(x, k=first)
    for k in others:
        result = ir.SELECT(ir.EQUAL(orders, ir.full_like(x, k)), ir.POLYGAMMA(x, k=k), result)
    return result
