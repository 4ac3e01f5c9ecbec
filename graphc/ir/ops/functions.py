"""The table of elementary functions: the meaning, derivative and C spelling of each.

A rule takes `(t, y, *operands)`: an operand's tangent, the result, and the operands. It follows
the mathematics, never the stabilised formula, and never forms `1 - y` from a saturated `y`.
"""

import math
from typing import Any

import numpy as np

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import (
    ADD,
    DIVIDE,
    MULTIPLY,
    SUBTRACT,
    Differentiable,
    Rule,
    divide,
    plus,
    scale,
    times,
    unchanged,
)
from graphc.ir.ops.custom import SURROGATE
from graphc.ir.ops.elementwise import (
    EQUAL,
    FUNCTION_COST,
    LESS,
    LESS_EQUAL,
    NOT,
    SELECT,
    UNLESS,
    Elementwise,
    equals,
    keep,
)
from graphc.ir.ops.leaves import full_like, zeros_like
from graphc_runtime.dtypes import FLOAT64, Data

LN2, LN10 = math.log(2), math.log(10)


def _one_minus_square(x: Node) -> Node:
    # The product is accurate near 1, but its slope would cancel near 0.
    value = MULTIPLY(plus(x, 1), SUBTRACT(full_like(x, 1), x))
    return SURROGATE(value, times(-1, MULTIPLY(x, x)))


def _norm_slope(t: Node, y: Node, x: Node) -> Node:
    """NaN where the squares have overflowed, since dividing by infinity would give a false 0."""
    known = SURROGATE(ADD(y, SUBTRACT(y, y)), y)
    return times(0.5, divide(keep(NOT(equals(y, 0)), t), known))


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


def _if_square(x: Node) -> Node | None:
    is_square = x.op is MULTIPLY and x.operands[0] is x.operands[1] and x.dtype.kind == "f"
    return x if is_square else None


def function(name: str, *rules: Rule, meaning: Any = None, **facts: Any) -> Differentiable:
    """A row of the table. By default it means NumPy's function of the same name."""
    facts.setdefault("cost", FUNCTION_COST)
    return Differentiable(name, meaning or getattr(np, name), *rules, **facts)


def _saturating(name: str, *rules: Rule, **facts: Any) -> Differentiable:
    return function(name, *rules, saturating=True, **facts)


def _stepwise(name: str, arity: int = 1, **facts: Any) -> Elementwise:
    return Elementwise(name, getattr(np, name), arity, **facts)


# fmt: off
LEFT_SHIFT = _stepwise("left_shift", 2, kinds="i", unsigned="wraps")
RIGHT_SHIFT = _stepwise("right_shift", 2, kinds="i")
SIGN = _stepwise("sign", kinds="if", cost=3)
FLOOR = _stepwise("floor")
CEIL = _stepwise("ceil")
TRUNC = _stepwise("trunc")
RINT = _stepwise("rint")
FLOOR_DIVIDE = _stepwise("floor_divide", 2, kinds="if", singular=True, cost=4 * FUNCTION_COST)
REMAINDER = function(
    "remainder", unchanged, lambda t, y, a, b: times(-1, scale(t, FLOOR_DIVIDE(a, b))),
    kinds="if", singular=True, cost=4 * FUNCTION_COST)
FMOD = function(
    "fmod", unchanged, lambda t, y, a, b: scale(t, RINT(DIVIDE(SUBTRACT(y, a), b))),
    kinds="if", singular=True, cost=4 * FUNCTION_COST)

ABSOLUTE = function(
    "absolute", lambda t, y, x: scale(t, SIGN(x)),
    kinds="if", cost=1, identity=_if_square, is_norm=True, piecewise_linear=True)
FINITE_PART = Differentiable("finite_part", lambda x: np.where(np.isinf(x), 0, x), unchanged)
COPYSIGN: Differentiable = Differentiable(
    "copysign", np.copysign, lambda t, y, a, b: scale(t, MULTIPLY(SIGN(a), SIGN(y))), None,
    is_norm=True)
MAXIMUM = function(
    "maximum",
    lambda t, y, a, b: _if_chosen(t, LESS(a, b), a, b),
    lambda t, y, a, b: _if_chosen(t, LESS(b, a), b, a),
    kinds="if", unsigned="compares", cost=3, piecewise_linear=True, prefers=1)
MINIMUM = function(
    "minimum",
    lambda t, y, a, b: _if_chosen(t, LESS(b, a), a, b),
    lambda t, y, a, b: _if_chosen(t, LESS(a, b), b, a),
    kinds="if", unsigned="compares", cost=3, piecewise_linear=True, prefers=-1)
RELU = function(
    "relu", lambda t, y, x: keep(UNLESS(LESS_EQUAL(y, zeros_like(y))), t),
    meaning=lambda x: np.maximum(x, 0), spelling="select_{v}({0} <= 0, splat_{v}(0), {0})",
    kinds="if", cost=2, piecewise_linear=True, prefers=1)

SQRT = function("sqrt", lambda t, y, x: times(0.5, divide(t, y)), singular=True, cost=8)
# The last step of a Euclidean norm: its slope at zero is 0.
NORM_ROOT: Differentiable = function(
    "norm_root", _norm_slope,
    meaning=np.sqrt, spelling="sqrt_{v}({0})", singular=True, cost=8, is_norm=True)
CBRT = function("cbrt", lambda t, y, x: times(1 / 3, divide(divide(t, y), y)), singular=True)

EXP = _saturating("exp", lambda t, y, x: scale(t, y), grows=True)
EXP2 = _saturating("exp2", lambda t, y, x: times(LN2, scale(t, y)), grows=True)
EXPM1 = _saturating("expm1", lambda t, y, x: scale(t, EXP(x)), grows=True)
LOG = function("log", lambda t, y, x: divide(t, x), singular=True)
LOG2 = function("log2", lambda t, y, x: times(1 / LN2, divide(t, x)), singular=True)
LOG10 = function("log10", lambda t, y, x: times(1 / LN10, divide(t, x)), singular=True)
LOG1P = function("log1p", lambda t, y, x: divide(t, plus(x, 1)), singular=True)

SIN: Differentiable = function("sin", lambda t, y, x: scale(t, COS(x)), bounded=True)
COS: Differentiable = function("cos", lambda t, y, x: times(-1, scale(t, SIN(x))), bounded=True)
TAN = function("tan", lambda t, y, x: scale(t, plus(MULTIPLY(y, y), 1)), singular=True)
ARCSIN = function("arcsin", lambda t, y, x: divide(t, SQRT(_one_minus_square(x))), singular=True)
ARCCOS = function(
    "arccos", lambda t, y, x: times(-1, divide(t, SQRT(_one_minus_square(x)))), singular=True)

SINH: Differentiable = function("sinh", lambda t, y, x: scale(t, COSH(x)), grows=True)
COSH: Differentiable = function("cosh", lambda t, y, x: scale(t, SINH(x)), grows=True)
TANH: Differentiable = _saturating(
    "tanh", lambda t, y, x: scale(t, SECH_SQUARED(x)), bounded=True)
SECH_SQUARED: Differentiable = _saturating(
    "sech_squared", lambda t, y, x: times(-2, scale(scale(t, y), TANH(x))),
    meaning=_sech_squared, bounded=True)
ARCTANH = function("arctanh", lambda t, y, x: divide(t, _one_minus_square(x)), singular=True)

# cosigmoid(x) is sigmoid(-x). As functions of the same x, these four share one exponential in C.
SIGMOID: Differentiable = _saturating(
    "sigmoid", lambda t, y, x: scale(t, MULTIPLY(y, COSIGMOID(x))), meaning=_sigmoid, bounded=True)
COSIGMOID: Differentiable = _saturating(
    "cosigmoid", lambda t, y, x: times(-1, scale(t, MULTIPLY(y, SIGMOID(x)))),
    meaning=lambda x: _sigmoid(-x), bounded=True)
SOFTPLUS = _saturating("softplus", lambda t, y, x: scale(t, SIGMOID(x)), meaning=_softplus)
LOG_SIGMOID = _saturating(
    "log_sigmoid", lambda t, y, x: scale(t, COSIGMOID(x)), meaning=lambda x: -_softplus(-x))
# fmt: on
