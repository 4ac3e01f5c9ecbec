"""Powers, and the user's products.

The square of a norm is smooth, although the norm has a kink at zero. So its derivatives need no
root, and hold also where several norms were stacked or nested, which `derive/norms.py` does not
follow.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import (
    DIVIDE,
    MULTIPLY,
    NEGATIVE,
    SUBTRACT,
    Differentiable,
    combine,
    plus,
    scale,
    times,
)
from graphc.ir.ops.closed_forms import Derivatives, Orders
from graphc.ir.ops.custom import SURROGATE
from graphc.ir.ops.elementwise import (
    AND,
    CAST,
    EQUAL,
    FUNCTION_COST,
    NOT,
    OR,
    SELECT,
    Elementwise,
    cast,
    equals,
    keep,
)
from graphc.ir.ops.functions import COPYSIGN, LOG, NORM_ROOT, SQRT
from graphc.ir.ops.leaves import full_like, is_zero, uniform_value, zeros_like
from graphc_runtime.dtypes import FLOAT16, FLOAT32, Data

REACH = 4  # how many scalings and changes of layout may lie between a norm and its square


class Numbered(Differentiable):
    """A family of functions. The rule takes a function's number after the operand."""

    class Params(NamedTuple):
        k: int = 1


class IntegerPower(Numbered):
    def is_singular(self, node: Node) -> bool:
        return bool(node.params.k < 0)


class Power(Differentiable):
    def saturates(self, node: Node) -> bool:
        return uniform_value(node.operands[1]) is None  # in its exponent


def integer_power(x: Node, k: int) -> Node:
    if 0 <= k <= 4:  # so few products stay within 4 ULP
        half = integer_power(x, k // 2) if k else full_like(x, 1)
        return MULTIPLY(multiply(half, half), x) if k % 2 else multiply(half, half)
    if k == -1:
        return DIVIDE(full_like(x, 1), x)
    value = INTEGER_POWER(x, k=k) if abs(k) <= 64 else POWER(x, full_like(x, k))
    if k > 0 and k % 2 == 0 and (square := multiply(x, x)).op is SURROGATE:
        return SURROGATE(value, integer_power(square, k // 2))  # an even power of a norm
    return value


def power(x: Node, exponent: Node) -> Node:
    """`x ** exponent`, by multiplications or a square root where the exponent allows."""
    k = uniform_value(exponent)
    if k is not None and float(k).is_integer() and (x.dtype.kind == "f" or 0 <= k <= 4):
        return integer_power(x, int(k))
    return SQRT(x) if k == 0.5 else POWER(x, exponent)


def _in_numpy(x: Data, exponent: Data) -> Any:
    if x.dtype.kind == "f":
        return np.power(x, exponent)
    # A negative exponent fails a check. Read as unsigned, it lets uint64 be carried in int64.
    return np.power(*(y.astype(f"u{x.itemsize}") for y in (x, exponent))).astype(x.dtype)


def _power_by_base(t: Node, y: Node, x: Node, exponent: Node) -> Node | None:
    if uniform_value(exponent) is None:
        return OF_POWER.rule(0)(t, y, x, exponent)
    return scale(t, MULTIPLY(exponent, power(x, plus(exponent, -1))))


def _derivative(orders: Orders, x: Node, y: Node) -> Node:
    """`x**(y - i)` times a polynomial in `log(x)`. A factor that is zero beats an infinite one."""
    (i, j), zero = orders, zeros_like(x)
    coefficients = [full_like(x, 1), *[zero] * j]  # the Taylor series of y (y - 1) ... (y - i + 1)
    for step in range(i):
        factor = SUBTRACT(y, full_like(y, step)) if step else y
        coefficients = [
            combine([(1, zero if is_zero(own) else MULTIPLY(own, factor)), (1, lower)])
            for own, lower in zip(coefficients, [zero, *coefficients], strict=False)
        ]
    # 0**y jumps at y = 0, and is given the slope of both its sides.
    logarithm = LOG(x if i or x is y else SELECT(equals(x, 0), full_like(x, 1), x))
    total = coefficients[0]
    for k, coefficient in enumerate(coefficients[1:], 1):
        raised = MULTIPLY(total, logarithm)
        raised = keep(NOT(equals(total, 0)), raised) if i else raised
        total = combine([(1, raised), (math.perm(j, k), coefficient)])
    size = POWER(x, SUBTRACT(y, full_like(y, i)) if i else y)
    vanishes = OR(equals(total, 0), AND(equals(size, 0), EQUAL(total, total)))
    return keep(NOT(vanishes), MULTIPLY(total, size))


# fmt: off
OF_POWER = Derivatives("power", _derivative, saturating=True)
POWER: Differentiable = Power(
    "power", _in_numpy, _power_by_base, OF_POWER.rule(1),
    kinds="if", unsigned="wraps", singular=True, cost=4 * FUNCTION_COST, grows=True)
INTEGER_POWER: Differentiable = IntegerPower(
    "integer_power", lambda x, k: np.power(x, x.dtype.type(k)),
    lambda t, y, x, k: times(k, scale(t, integer_power(x, k - 1))),
    spelling="integer_power_{v}({0}, {k})", cost=FUNCTION_COST, grows=True)
# fmt: on


def euclidean_norm(square: Callable[[Node], Node], x: Node) -> Node:
    """The root of `square(x)`. The squares of everyday float16 numbers leave their range, which
    would give the slope 0, so the derivatives are those in float32."""
    value = NORM_ROOT(square(x))
    if value.dtype != FLOAT16:
        return value
    return SURROGATE(value, cast(NORM_ROOT(square(cast(x, FLOAT32))), FLOAT16))


def multiply(a: Node, b: Node) -> Node:
    """`a * b`. If that squares a norm, it has the derivatives of a formula without the root."""
    smooth = _smooth_product(a, b, REACH) or _smooth_product(b, a, REACH)
    return SURROGATE(MULTIPLY(a, b), smooth) if smooth else MULTIPLY(a, b)


def _smooth_product(a: Node, b: Node, reach: int) -> Node | None:
    """`a * b` without a root, if `a` is a multiple of `b`, and that is one of a norm."""
    if a is b:
        return _smooth_square(a, REACH)
    for factor, other in _factors(a) if reach else ():
        if smooth := _smooth_product(factor, b, reach - 1):
            return a.op(smooth, *other)
    return None


def _smooth_square(x: Node, reach: int) -> Node | None:
    if x.dtype.kind != "f" or not reach:
        return None
    if x.op is NORM_ROOT:
        return x.operands[0]
    if isinstance(x.op, Elementwise) and x.op.is_norm and x.op is not COPYSIGN:
        return combine([(1, _smooth_square(y, reach - 1) or MULTIPLY(y, y)) for y in x.operands])
    if x.op.moves_elements or x.op is CAST:
        return _moved_squares(x, reach - 1)
    for factor, other in _factors(x):
        if inner := _smooth_square(factor, reach - 1):
            return x.op(x.op(inner, *other), *other)
    return None


def _moved_squares(x: Node, reach: int) -> Node | None:
    """`x` only moves or chooses its floating operands' elements, as it can their squares."""
    squares = [_smooth_square(y, reach) for y in x.operands]
    if not any(squares):
        return None
    pairs = zip(squares, x.operands, strict=True)
    operands = [square or (MULTIPLY(y, y) if y.dtype.kind == "f" else y) for square, y in pairs]
    return x.op.apply(operands, x.params)


def _factors(x: Node) -> list[tuple[Node, tuple[Node, ...]]]:
    """Each operand of which `x` is a multiple, with the other operands."""
    if x.op is MULTIPLY:
        return [(x.operands[0], x.operands[1:]), (x.operands[1], x.operands[:1])]
    return [(x.operands[0], x.operands[1:])] if x.op in (DIVIDE, NEGATIVE) else []
