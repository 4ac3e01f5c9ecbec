"""The table of special functions, in the form of `functions`. SciPy gives their NumPy meaning."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import (
    ADD,
    MULTIPLY,
    SUBTRACT,
    Differentiable,
    Rule,
    combine,
    scale,
    times,
)
from graphc.ir.ops.closed_forms import Derivatives, Orders
from graphc.ir.ops.custom import SURROGATE
from graphc.ir.ops.elementwise import FUNCTION_COST, LESS, SELECT
from graphc.ir.ops.functions import EXP, MAXIMUM, MINIMUM, function
from graphc.ir.ops.leaves import full_like
from graphc.ir.ops.powers import Numbered
from graphc_runtime.dtypes import FLOAT64, Data

BELL_WIDTH = 40  # beyond this, a normal density is zero in every dtype
# Left of this, the normal distribution is described by a continued fraction of so many terms.
LEFT_TAIL, FRACTION_TERMS = -3.0, 72


def clamp(x: Node, limit: float) -> Node:
    return MINIMUM(MAXIMUM(x, full_like(x, -limit)), full_like(x, limit))


def _polynomial(coefficients: Sequence[float], x: Node) -> Node:
    """Highest power first."""
    result = full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = MULTIPLY(result, x)
        result = ADD(result, full_like(x, coefficient)) if coefficient else result
    return result


def _bell_integral(name: str, height: float, rate: float) -> Rule:
    """The rule of a function whose slope is `height * exp(-rate * x**2)`."""

    def formula(orders: Orders, x: Node) -> Node:
        hermite, following = [0.0], [1.0]  # coefficients, the highest power first
        for n in range(orders[0] - 1):
            pairs = zip([*following, 0.0], [0.0, 0.0, *hermite], strict=False)
            hermite, following = following, [-2 * rate * (a + n * b) for a, b in pairs]
        bell = EXP(times(-rate, MULTIPLY(x, x)))
        return times(height, MULTIPLY(_polynomial(following, clamp(x, BELL_WIDTH)), bell))

    return Derivatives(name, formula, saturating=True).rule()


def _scipy(name: str) -> Callable[..., Any]:
    def meaning(x: Data, *params: int) -> Any:
        from scipy import special  # slow to import, and most programs never need it

        return getattr(special, name)(*params, x.astype(FLOAT64))

    return meaning


def _gammaln(x: Data) -> Any:
    size = np.abs(x.astype(FLOAT64))  # SciPy overflows at the subnormals
    return np.where(size < 1e-300, -np.log(size), _scipy("gammaln")(x))


def _normal_hazard(x: Data) -> Any:
    x = x.astype(FLOAT64)
    left = math.sqrt(2 / math.pi) / _scipy("erfcx")(-x / math.sqrt(2))
    left = np.where(x < -(2.0**30), -x, left)  # which cannot overflow
    return np.where(x < 0, left, np.exp(-x * x / 2) / math.sqrt(2 * math.pi) / _scipy("ndtr")(x))


def _tail_fraction(x: Data, k: int) -> Any:
    distance, fraction = -np.minimum(x.astype(FLOAT64), LEFT_TAIL), np.zeros(x.shape)
    for numerator in range(k + FRACTION_TERMS, k - 1, -1):
        fraction = numerator / (distance + fraction)
    return fraction


def _fraction_slope(x: Node, k: int) -> Node:
    fraction = TAIL_FRACTION(x, k=k)
    return MULTIPLY(fraction, SUBTRACT(TAIL_FRACTION(x, k=k + 1), fraction))


def _by_hazard(t: Node, y: Node, x: Node) -> Node:
    # The slope is -y (x + y). On the left that sum cancels, and is the first continued fraction.
    left = combine([(1, _fraction_slope(x, 1)), (-1, full_like(x, 1))])
    right = times(-1, MULTIPLY(y, ADD(SURROGATE(clamp(x, BELL_WIDTH), x), y)))
    return scale(t, SELECT(LESS(x, full_like(x, LEFT_TAIL)), left, right))


def _special(name: str, rule: Rule, **facts: Any) -> Differentiable:
    facts.setdefault("meaning", _scipy(name))
    return function(name, rule, cost=2 * FUNCTION_COST, **facts)


# fmt: off
ERF = _special(
    "erf", _bell_integral("erf", 2 / math.sqrt(math.pi), 1), saturating=True, bounded=True)
ERFC = _special("erfc", _bell_integral("erfc", -2 / math.sqrt(math.pi), 1), saturating=True)
NDTR = _special(
    "ndtr", _bell_integral("ndtr", 1 / math.sqrt(2 * math.pi), 0.5), saturating=True, bounded=True)
LOG_NDTR = _special("log_ndtr", lambda t, y, x: scale(t, NORMAL_HAZARD(x)), saturating=True)
# The normal density over the distribution function.
NORMAL_HAZARD: Differentiable = _special(
    "normal_hazard", _by_hazard, meaning=_normal_hazard, saturating=True, singular=True)
# k / (-x + (k + 1) / (-x + ...)), for x in the left tail only.
TAIL_FRACTION: Numbered = Numbered(
    "tail_fraction", _tail_fraction, lambda t, y, x, k: scale(t, _fraction_slope(x, k)),
    spelling="tail_fraction_{v}({0}, {k})", singular=True, cost=4 * FUNCTION_COST)

GAMMALN = _special(
    "gammaln", lambda t, y, x: scale(t, POLYGAMMA(x, k=0)), meaning=_gammaln, singular=True)
POLYGAMMA: Numbered = Numbered(
    "polygamma", _scipy("polygamma"), lambda t, y, x, k: scale(t, POLYGAMMA(x, k=k + 1)),
    spelling="polygamma_{v}({0}, {k})", singular=True, cost=4 * FUNCTION_COST)
# fmt: on
