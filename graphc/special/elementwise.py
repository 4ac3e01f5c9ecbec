"""The special functions that work element by element. SciPy's ufuncs find them by name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.arrays.elementwise import log_sigmoid, sigmoid, ufunc
from graphc.arrays.library import operation
from graphc.arrays.operands import broadcast_together, to_node
from graphc.ir import Node
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import ArgumentError, RangeError

HIGHEST_ORDER = 170  # the last whose factorial is finite


def _logit(p: Node) -> Node:
    # Around a half the two logarithms would cancel, and 2 p - 1 is exact.
    centred = ir.SUBTRACT(ir.ADD(p, p), ir.full_like(p, 1))
    middle = ir.MULTIPLY(ir.ARCTANH(centred), ir.full_like(p, 2))
    outer = ir.SUBTRACT(ir.LOG(p), ir.LOG1P(ir.NEGATIVE(p)))
    return ir.SELECT(ir.LESS(ir.ABSOLUTE(centred), ir.full_like(p, 0.5)), middle, outer)


def _times_logarithm(x: Node, y: Node, logarithm: Callable[[Node], Node], pole: float) -> Node:
    # Only a logarithm that is not finite is replaced, so that at x = 0 the slope is still log(y).
    is_infinite = ir.EQUAL(y, ir.full_like(y, math.inf))
    is_singular = ir.OR(ir.LESS_EQUAL(y, ir.full_like(y, pole)), is_infinite)
    is_replaced = ir.AND(ir.EQUAL(x, ir.zeros_like(x)), is_singular)
    return ir.MULTIPLY(x, logarithm(ir.SELECT(is_replaced, ir.full_like(y, pole + 1), y)))


def _xlogy(x: Node, y: Node) -> Node:
    return _times_logarithm(x, y, ir.LOG, 0)


def _rel_entr(x: Node, y: Node) -> Node:
    zero = ir.zeros_like(x)
    is_outside = ir.OR(ir.LESS(x, zero), ir.LESS(y, zero))
    is_number = ir.AND(ir.EQUAL(x, x), ir.EQUAL(y, y))
    ratio = ir.DIVIDE(x, y)
    # The logarithm of the ratio is the more accurate, unless that has left the range of the type.
    is_moderate = ir.LESS(ir.ABSOLUTE(ir.LOG(ratio)), ir.full_like(x, 80))
    logarithm = ir.SELECT(is_moderate, ir.LOG(ratio), ir.SUBTRACT(ir.LOG(x), ir.LOG(y)))
    inside = ir.keep(ir.NOT(ir.AND(ir.EQUAL(x, zero), is_number)), ir.MULTIPLY(x, logarithm))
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


def _betaln(a: Node, b: Node) -> Node:
    return ir.SUBTRACT(ir.ADD(ir.GAMMALN(a), ir.GAMMALN(b)), ir.GAMMALN(ir.ADD(a, b)))


def _entr(x: Node) -> Node:
    zero = ir.zeros_like(x)
    return ir.SELECT(ir.LESS(x, zero), ir.full_like(x, -math.inf), ir.SUBTRACT(zero, _xlogy(x, x)))


expit, log_expit = sigmoid, log_sigmoid
logit = ufunc(np.exp, _logit, "logit")
erf = ufunc(np.exp, ir.ERF, "erf")
erfc = ufunc(np.exp, ir.ERFC, "erfc")
ndtr = ufunc(np.exp, ir.NDTR, "ndtr")
log_ndtr = ufunc(np.exp, ir.LOG_NDTR, "log_ndtr")
gammaln = ufunc(np.exp, ir.GAMMALN, "gammaln")
digamma = psi = ufunc(np.exp, lambda x: ir.POLYGAMMA(x, k=0), "digamma", "psi")
xlogy = ufunc(np.hypot, _xlogy, "xlogy")
xlog1py = ufunc(np.hypot, lambda x, y: _times_logarithm(x, y, ir.LOG1P, -1), "xlog1py")
entr = ufunc(np.exp, _entr, "entr")
rel_entr = ufunc(np.hypot, _rel_entr, "rel_entr")
gamma = ufunc(np.exp, _in_float64(_gamma), "gamma")
betaln = ufunc(np.hypot, _in_float64(_betaln), "betaln")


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
