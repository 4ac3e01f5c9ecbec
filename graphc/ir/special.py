"""The table of special functions, in the form of `functions`. SciPy gives their NumPy meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.ir.closed_forms import BELL_WIDTH, bell_integral, clamp
from graphc.ir.custom import SURROGATE
from graphc.ir.elementwise import SELECT, Elementwise, Rule, combine, times
from graphc.ir.functions import ADD, CALL, LESS, MULTIPLY, POSITIVE, SUBTRACT
from graphc.ir.leaves import full_like
from graphc.ir.liveness import scale
from graphc.ir.node import Node
from graphc_runtime.dtypes import FLOAT64, Data

# Left of this, the normal distribution is described by a continued fraction of so many terms.
LEFT_TAIL, FRACTION_TERMS = -3.0, 72


class Family(Elementwise):
    """Functions numbered by the integer in `params`. The rule takes that after the operand."""

    def __call__(self, *operands: Node, k: int = 1) -> Node:
        return self.apply(operands, (k,))

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (t,), (rule,) = tangents, self.rules
        return t and rule and rule(t, node, *node.operands, *node.params)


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


def _special(name: str, rule: Rule) -> Elementwise:
    return Elementwise(name, _scipy(name), rule, cost=2 * CALL, levels_off=True)


# fmt: off
ERF = _special("erf", bell_integral("erf", 2 / math.sqrt(math.pi), 1).rule())
ERFC = _special("erfc", bell_integral("erfc", -2 / math.sqrt(math.pi), 1).rule())
NDTR = _special("ndtr", bell_integral("ndtr", 1 / math.sqrt(2 * math.pi), 0.5).rule())
LOG_NDTR = _special("log_ndtr", lambda t, y, x: scale(t, NORMAL_HAZARD(x)))
# The normal density over the distribution function.
NORMAL_HAZARD: Elementwise = Elementwise(
    "normal_hazard", _normal_hazard, _by_hazard, domain=(-6.0, 2.0), cost=2 * CALL,
    levels_off=True)
# k / (-x + (k + 1) / (-x + ...)), for x in the left tail only.
TAIL_FRACTION: Family = Family(
    "tail_fraction", _tail_fraction, lambda t, y, x, k: scale(t, _fraction_slope(x, k)),
    spelling="tail_fraction_{v}({0}, {k})", domain=(-6.0, LEFT_TAIL), cost=4 * CALL)

GAMMALN = Elementwise(
    "gammaln", _gammaln, lambda t, y, x: scale(t, POLYGAMMA(x, k=0)),
    domain=POSITIVE, cost=2 * CALL)
POLYGAMMA: Family = Family(
    "polygamma", _scipy("polygamma"), lambda t, y, x, k: scale(t, POLYGAMMA(x, k=k + 1)),
    spelling="polygamma_{v}({0}, {k})", domain=POSITIVE, cost=4 * CALL)
# fmt: on
