"""The table of elementwise functions: meaning, derivative, C spelling and test domain of each.

A rule takes `(t, y, *operands)`: an operand's tangent, the result, and the operands. It follows
the mathematics, never the stabilised formula, and never forms `1 - y` from a saturated `y`.
Where repeating one would lose accuracy, it starts a series of `closed_forms`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import closed_forms as forms
from graphc.ir.elementwise import SELECT, Elementwise, Rule, keep, times
from graphc.ir.leaves import full_like, uniform_value, zeros_like
from graphc.ir.liveness import divide, scale
from graphc.ir.node import Node
from graphc_runtime.dtypes import BOOL, FLOAT64, Data

LN2, LN10 = math.log(2), math.log(10)
POSITIVE, UNIT = (0.2, 3.0), (-0.8, 0.8)
CALL = 25  # the cost of a typical inline function


class Multiplication(Elementwise):
    """Linear in either operand while the other is held."""

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return scale(cotangent, node.operands[1 - position])

    def mask_sources(self, node: Node) -> Sequence[Node]:
        # A sum of copies of a derivative is simplified to a multiple of it.
        a, b = node.operands
        return [x for x, other in ((a, b), (b, a)) if np.isfinite(uniform_value(other) or np.nan)]

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return masks[0] if masks else None


class IntegerPower(Elementwise):
    """`x ** k` for the small integer k in `params`."""

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (x,), (k,), (t,) = node.operands, node.params, tangents
        return t and times(k, scale(t, integer_power(x, k - 1)))


def integer_power(x: Node, k: int) -> Node:
    if 0 <= k <= 4:  # so few products stay within 4 ULP
        half = integer_power(x, k // 2) if k else full_like(x, 1)
        return MULTIPLY(ir.multiply(half, half), x) if k % 2 else ir.multiply(half, half)
    if k == -1:
        return DIVIDE(full_like(x, 1), x)
    value = INTEGER_POWER.apply((x,), (k,)) if abs(k) <= 64 else POWER(x, full_like(x, k))
    if k > 0 and k % 2 == 0 and (square := ir.multiply(x, x)).op is ir.SURROGATE:
        return ir.SURROGATE(value, integer_power(square, k // 2))  # an even power of a length
    return value


def power(x: Node, exponent: Node) -> Node:
    """`x ** exponent`, by multiplications or a square root where the exponent allows."""
    k = uniform_value(exponent)
    if k is not None and float(k).is_integer() and (x.dtype.kind == "f" or 0 <= k <= 4):
        return integer_power(x, int(k))
    return SQRT(x) if k == 0.5 else POWER(x, exponent)


def _plus(x: Node, number: float) -> Node:
    return ADD(x, full_like(x, number))


def _one_minus_square(x: Node) -> Node:
    # The product is accurate near 1, but its slope would cancel near 0.
    value = MULTIPLY(_plus(x, 1), SUBTRACT(full_like(x, 1), x))
    return ir.SURROGATE(value, times(-1, MULTIPLY(x, x)))


def _norm_slope(t: Node, y: Node, x: Node) -> Node:
    """NaN where the squares have overflowed, since dividing by infinity would give a false 0."""
    known = ir.SURROGATE(ir.ADD(y, ir.SUBTRACT(y, y)), y)
    return times(0.5, divide(keep(NOT(forms.equals(y, 0)), t), known))


def _power_by_base(t: Node, y: Node, x: Node, exponent: Node) -> Node | None:
    if uniform_value(exponent) is None:
        return forms.OF_POWER.rule(0)(t, y, x, exponent)
    return scale(t, MULTIPLY(exponent, power(x, _plus(exponent, -1))))


def _if_chosen(t: Node, beats: Node, x: Node, other: Node) -> Node:
    share = SELECT(EQUAL(x, other), full_like(x, 0.5), full_like(x, 1))
    return keep(UNLESS(beats), scale(t, share))


def _sigmoid(x: Data) -> Any:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _softplus(x: Data) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _sech_squared(x: Data) -> Any:
    half = np.exp(-np.abs(x.astype(FLOAT64)))
    return np.square(2 * half / (1 + half * half))


def _power(x: Data, exponent: Data) -> Any:
    if x.dtype.kind == "f":
        return np.power(x, exponent)
    # A negative exponent fails a check. Read as unsigned, it lets uint64 be carried in int64.
    return np.power(*(y.astype(f"u{x.itemsize}") for y in (x, exponent))).astype(x.dtype)


def _unit_times(a: Node, b: Node) -> Node | None:
    return b if uniform_value(a) == 1 else a if uniform_value(b) == 1 else None


def _if_square(x: Node) -> Node | None:
    is_square = x.op is MULTIPLY and x.operands[0] is x.operands[1] and x.dtype.kind == "f"
    return x if is_square else None


def _undoes(name: str) -> Callable[[Node], Node | None]:
    return lambda x: x.operands[0] if x.op.name == name else None


def _absorbing(absorbs: bool) -> Callable[[Node, Node], Node | None]:
    """The identities of `or`, which True absorbs, or of `and`, which False does."""

    def identity(a: Node, b: Node) -> Node | None:
        for x, other in ((a, b), (b, a)):
            if x.dtype == BOOL and uniform_value(x) is not None:
                return x if uniform_value(x) == absorbs else other
            if x.op is NOT and x.dtype == BOOL and x.operands[0] is other:
                return full_like(x, absorbs)
        if absorbs and a.op is AND and b.op is AND and a is not b:
            # Factored, a condition that all of a sum's terms share stays plain to see.
            for shared in (x for x in a.operands if x in b.operands):
                left, right = (x.operands[x.operands[0] is shared] for x in (a, b))
                if left.op is not AND:
                    return AND(shared, OR(left, right))
        return a if a is b else None

    return identity


def _smooth(name: str, *rules: Rule, meaning: Any = None, **facts: Any) -> Elementwise:
    facts.setdefault("cost", CALL)
    return Elementwise(name, meaning or getattr(np, name), *rules, **facts)


def _levelling(name: str, *rules: Rule, **facts: Any) -> Elementwise:
    return _smooth(name, *rules, levels_off=True, **facts)


def _stepwise(name: str, arity: int = 1, **facts: Any) -> Elementwise:
    return Elementwise(name, getattr(np, name), *[None] * arity, **facts)


def _comparison(name: str, symbol: str, commutes: bool = False) -> Elementwise:
    spelling = f"{{0}} {symbol} {{1}}"
    return _stepwise(name, 2, spelling=spelling, kinds="if", result=BOOL, commutes=commutes)


def _bitwise(name: str, symbol: str, **facts: Any) -> Elementwise:
    return _stepwise(name, 2, spelling=f"{{0}} {symbol} {{1}}", kinds="bi", commutes=True, **facts)


def _same(t: Node, *_: Node) -> Node:
    return t


def _opposite(t: Node, *_: Node) -> Node:
    return times(-1, t)


# fmt: off
ADD: Elementwise = Elementwise(
    "add", np.add, _same, _same, spelling="{0} + {1}", kinds="if", commutes=True)
SUBTRACT: Elementwise = Elementwise(
    "subtract", np.subtract, _same, _opposite, spelling="{0} - {1}", kinds="if")
NEGATIVE: Elementwise = Elementwise(
    "negative", np.negative, _opposite, spelling="-{0}", kinds="if", identity=_undoes("negative"))
MULTIPLY: Elementwise = Multiplication(
    "multiply", np.multiply, lambda t, y, a, b: scale(t, b), lambda t, y, a, b: scale(t, a),
    spelling="{0} * {1}", kinds="if", commutes=True, identity=_unit_times)
DIVIDE: Elementwise = Elementwise(
    "divide", np.divide,
    lambda t, y, a, b: divide(t, b), lambda t, y, a, b: times(-1, divide(scale(t, y), b)),
    spelling="{0} / {1}", domain=POSITIVE, cost=8,
    identity=lambda a, b: a if uniform_value(b) == 1 else None)
STOP_GRADIENT = Elementwise("stop_gradient", lambda x: x, None, spelling="{0}", kinds="bif", cost=0)

LESS = _comparison("less", "<")
LESS_EQUAL = _comparison("less_equal", "<=")
EQUAL = _comparison("equal", "==", commutes=True)
NOT_EQUAL = _comparison("not_equal", "!=", commutes=True)
AND = _bitwise("bitwise_and", "&", identity=_absorbing(False))
OR = _bitwise("bitwise_or", "|", identity=_absorbing(True))
XOR = _bitwise("bitwise_xor", "^")
LEFT_SHIFT = _stepwise("left_shift", 2, kinds="i")
RIGHT_SHIFT = _stepwise("right_shift", 2, kinds="i")
NOT = _stepwise("invert", spelling="~{0}", kinds="bi", identity=_undoes("invert"))
# `not`, for the far side of a kink. Matrix products do not pay to follow such a mask.
UNLESS = Elementwise("unless", np.invert, None, spelling="~{0}", kinds="b")

SIGN = _stepwise("sign", kinds="if", cost=3)
FLOOR = _stepwise("floor")
CEIL = _stepwise("ceil")
TRUNC = _stepwise("trunc")
RINT = _stepwise("rint")
FLOOR_DIVIDE = _stepwise("floor_divide", 2, kinds="if", domain=POSITIVE, cost=4 * CALL)
REMAINDER = _smooth(
    "remainder", _same, lambda t, y, a, b: times(-1, scale(t, FLOOR_DIVIDE(a, b))),
    kinds="if", domain=POSITIVE, cost=4 * CALL)
FMOD = _smooth(
    "fmod", _same, lambda t, y, a, b: scale(t, RINT(DIVIDE(SUBTRACT(y, a), b))),
    kinds="if", domain=POSITIVE, cost=4 * CALL)

ABSOLUTE = _smooth(
    "absolute", lambda t, y, x: scale(t, SIGN(x)), kinds="if", cost=1, identity=_if_square)
FINITE_PART = Elementwise("finite_part", lambda x: np.where(np.isinf(x), 0, x), _same)
COPYSIGN: Elementwise = Elementwise(
    "copysign", np.copysign, lambda t, y, a, b: scale(t, MULTIPLY(SIGN(a), SIGN(y))), None)
MAXIMUM = _smooth(
    "maximum",
    lambda t, y, a, b: _if_chosen(t, LESS(a, b), a, b),
    lambda t, y, a, b: _if_chosen(t, LESS(b, a), b, a), kinds="if", cost=3)
MINIMUM = _smooth(
    "minimum",
    lambda t, y, a, b: _if_chosen(t, LESS(b, a), a, b),
    lambda t, y, a, b: _if_chosen(t, LESS(a, b), b, a), kinds="if", cost=3)
RELU = _smooth(
    "relu", lambda t, y, x: keep(UNLESS(LESS_EQUAL(y, zeros_like(y))), t),
    meaning=lambda x: np.maximum(x, 0), spelling="select_{v}({0} <= 0, splat_{v}(0), {0})",
    kinds="if", cost=2)

SQRT = _smooth("sqrt", lambda t, y, x: times(0.5, divide(t, y)), domain=POSITIVE, cost=8)
# The last step of a Euclidean norm: a length, whose slope at zero is 0.
NORM_ROOT: Elementwise = _smooth(
    "norm_root", _norm_slope,
    meaning=np.sqrt, spelling="sqrt_{v}({0})", domain=POSITIVE, cost=8)
CBRT = _smooth("cbrt", lambda t, y, x: times(1 / 3, divide(divide(t, y), y)), domain=POSITIVE)
POWER: Elementwise = _smooth(
    "power", _power_by_base, forms.OF_POWER.rule(1),
    meaning=_power, kinds="if", domain=POSITIVE, cost=4 * CALL)
INTEGER_POWER = IntegerPower(
    "integer_power", lambda x, k: np.power(x, x.dtype.type(k)), None,
    spelling="integer_power_{v}({0}, {k})", domain=POSITIVE, cost=CALL)
HYPOT = _smooth("hypot", forms.OF_HYPOT.rule(0), forms.OF_HYPOT.rule(1))

EXP = _levelling("exp", lambda t, y, x: scale(t, y))
EXP2 = _levelling("exp2", lambda t, y, x: times(LN2, scale(t, y)))
EXPM1 = _levelling("expm1", lambda t, y, x: scale(t, EXP(x)))
LOG = _smooth("log", lambda t, y, x: divide(t, x), domain=POSITIVE)
LOG2 = _smooth("log2", lambda t, y, x: times(1 / LN2, divide(t, x)), domain=POSITIVE)
LOG10 = _smooth("log10", lambda t, y, x: times(1 / LN10, divide(t, x)), domain=POSITIVE)
LOG1P = _smooth("log1p", lambda t, y, x: divide(t, _plus(x, 1)), domain=UNIT)

SIN: Elementwise = _smooth("sin", lambda t, y, x: scale(t, COS(x)))
COS: Elementwise = _smooth("cos", lambda t, y, x: times(-1, scale(t, SIN(x))))
TAN = _smooth("tan", lambda t, y, x: scale(t, _plus(MULTIPLY(y, y), 1)), domain=UNIT)
ARCSIN = _smooth("arcsin", lambda t, y, x: divide(t, SQRT(_one_minus_square(x))), domain=UNIT)
ARCCOS = _smooth(
    "arccos", lambda t, y, x: times(-1, divide(t, SQRT(_one_minus_square(x)))), domain=UNIT)
ARCTAN = _levelling("arctan", forms.OF_ARCTAN.rule())
ARCTAN2 = _levelling("arctan2", forms.OF_ARCTAN2.rule(0), forms.OF_ARCTAN2.rule(1))

SINH: Elementwise = _smooth("sinh", lambda t, y, x: scale(t, COSH(x)))
COSH: Elementwise = _smooth("cosh", lambda t, y, x: scale(t, SINH(x)))
TANH: Elementwise = _levelling("tanh", lambda t, y, x: scale(t, SECH_SQUARED(x)))
SECH_SQUARED: Elementwise = _levelling(
    "sech_squared", lambda t, y, x: times(-2, scale(scale(t, y), TANH(x))), meaning=_sech_squared)
ARCSINH = _smooth("arcsinh", forms.OF_ARCSINH.rule())
ARCCOSH = _smooth("arccosh", forms.OF_ARCCOSH.rule(), domain=(1.2, 3.0))
ARCTANH = _smooth("arctanh", lambda t, y, x: divide(t, _one_minus_square(x)), domain=UNIT)

# cosigmoid(x) is sigmoid(-x). As functions of the same x, these four share one exponential in C.
SIGMOID: Elementwise = _levelling(
    "sigmoid", lambda t, y, x: scale(t, MULTIPLY(y, COSIGMOID(x))), meaning=_sigmoid)
COSIGMOID: Elementwise = _levelling(
    "cosigmoid", lambda t, y, x: times(-1, scale(t, MULTIPLY(y, SIGMOID(x)))),
    meaning=lambda x: _sigmoid(-x))
SOFTPLUS = _levelling("softplus", lambda t, y, x: scale(t, SIGMOID(x)), meaning=_softplus)
LOG_SIGMOID = _levelling(
    "log_sigmoid", lambda t, y, x: scale(t, COSIGMOID(x)), meaning=lambda x: -_softplus(-x))
# fmt: on
