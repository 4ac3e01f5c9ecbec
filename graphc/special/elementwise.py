"""The special functions that work element by element. SciPy's ufuncs find them by name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.decorators import operation, plain
from graphc.functions.elementwise import log_sigmoid, scipy_ufunc, sigmoid
from graphc.ir import Node
from graphc.special import bessel, error_functions, gamma_functions as gammas, incomplete, relative
from graphc.special.gamma_functions import in_float64
from graphc.special.operands import wide_floats
from graphc.tracing.operands import broadcast_together, to_node
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import ArgumentError, RangeError

HIGHEST_ORDER = gammas.LAST_FACTORIAL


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


def _kl_div(x: Node, y: Node) -> Node:
    entropy = _rel_entr(x, y)
    is_outside = ir.OR(ir.LESS_EQUAL(y, ir.zeros_like(y)), ir.LESS(x, ir.zeros_like(x)))
    return ir.ADD(
        entropy,
        ir.keep(ir.NOT(ir.AND(is_outside, ir.equals(entropy, math.inf))), ir.SUBTRACT(y, x)),
    )


def _huber(delta: Node, r: Node) -> Node:
    size = ir.ABSOLUTE(r)
    outer = ir.MULTIPLY(delta, ir.SUBTRACT(size, ir.times(0.5, delta)))
    loss = ir.SELECT(ir.LESS_EQUAL(size, delta), ir.times(0.5, ir.MULTIPLY(r, r)), outer)
    return ir.SELECT(ir.LESS(delta, ir.zeros_like(r)), ir.full_like(r, math.inf), loss)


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
kl_div = scipy_ufunc(np.hypot, _kl_div, "kl_div")
huber = scipy_ufunc(np.hypot, _huber, "huber")
exprel = scipy_ufunc(np.exp, relative.EXPREL, "exprel")
boxcox = scipy_ufunc(np.hypot, relative.BOXCOX, "boxcox")

erfcx = scipy_ufunc(np.exp, error_functions.ERFCX, "erfcx")
erfinv = scipy_ufunc(np.exp, error_functions.ERFINV, "erfinv")
erfcinv = scipy_ufunc(np.exp, error_functions.ERFCINV, "erfcinv")
ndtri = scipy_ufunc(np.exp, error_functions.NDTRI, "ndtri")

gamma = scipy_ufunc(np.exp, in_float64(gammas.gamma), "gamma")
gammasgn = scipy_ufunc(np.exp, gammas.gammasgn, "gammasgn")
beta = scipy_ufunc(np.hypot, in_float64(gammas.beta), "beta")
betaln = scipy_ufunc(np.hypot, in_float64(gammas.betaln), "betaln")
binom = scipy_ufunc(np.hypot, in_float64(gammas.binom), "binom")
poch = scipy_ufunc(np.hypot, in_float64(gammas.poch), "poch")
gammainc = scipy_ufunc(np.hypot, incomplete.GAMMAINC, "gammainc")
gammaincc = scipy_ufunc(np.hypot, incomplete.GAMMAINCC, "gammaincc")

i0 = scipy_ufunc(np.exp, bessel.I0, "i0")
i1 = scipy_ufunc(np.exp, bessel.I1, "i1")
i0e = scipy_ufunc(np.exp, bessel.i0e, "i0e")
i1e = scipy_ufunc(np.exp, bessel.i1e, "i1e")
j0 = scipy_ufunc(np.exp, bessel.J0, "j0")
j1 = scipy_ufunc(np.exp, bessel.J1, "j1")


@operation
def betainc(a: Any, b: Any, x: Any) -> Node:
    """The regularised incomplete beta function: the distribution function of `Beta(a, b)`."""
    return incomplete.BETAINC(*wide_floats([a, b, x], "betainc"))


@operation
def betaincc(a: Any, b: Any, x: Any) -> Node:
    """`1 - betainc(a, b, x)`, accurate also where that is small."""
    return incomplete.BETAINCC(*wide_floats([a, b, x], "betaincc"))


@operation
def multigammaln(a: Any, d: Any) -> Node:
    """The logarithm of the gamma function in `d` dimensions. It is NaN unless `a > (d - 1) / 2`."""
    known = ir.known_data(to_node(d, "multigammaln"))
    if known is None or known.ndim or known != np.floor(known) or not 0 < known < math.inf:
        raise ArgumentError(
            "multigammaln: expected a constant positive integer as the dimension; use a Python "
            "int, or list the argument in `static_argnums`."
        )
    return gammas.multigammaln(wide_floats([a], "multigammaln")[0], int(known))


@operation
def _factorial(n: Any) -> Node:
    return gammas.factorial(to_node(n, "factorial", FLOAT64))


@operation
def _comb(n: Any, k: Any) -> Node:
    return in_float64(gammas.comb)(*wide_floats([n, k], "comb"))


@operation
def _multisets(n: Any, k: Any) -> Node:
    return in_float64(gammas.multisets)(*wide_floats([n, k], "comb"))


def _integers(name: str, *values: Any) -> list[int]:
    if not all(isinstance(x, int | np.integer) for x in values):
        raise ArgumentError(f"{name}: exact=True is only for single Python integers; leave it out.")
    return list(map(int, values))


@plain
def factorial(n: Any, exact: bool = False) -> Any:
    """`gamma(n + 1)` as a float64, correctly rounded for a whole `n`, and 0 for a negative one."""
    if not exact:
        return _factorial(n)
    (n,) = _integers("factorial", n)
    return math.factorial(n) if n >= 0 else 0


@plain
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    """The number of ways to choose `k` of `N` things: `binom(N, k)`, or 0 unless `0 <= k <= N`."""
    if not exact:
        return _multisets(N, k) if repetition else _comb(N, k)
    N, k = _integers("comb", N, k)
    N += k - 1 if repetition and k else 0
    return math.comb(N, k) if 0 <= k <= N else 0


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
