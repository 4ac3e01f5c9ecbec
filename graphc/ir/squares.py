"""The user's products. The square of a length is smooth, although the length has a kink at zero.

So its derivatives need no root, and hold also where several lengths were stacked or nested, which
`derive/lengths.py` does not follow.
"""

from __future__ import annotations

from collections.abc import Callable

from graphc import ir
from graphc.ir.node import Node
from graphc_runtime.dtypes import FLOAT16, FLOAT32

REACH = 4  # how many scalings and changes of layout may lie between a length and its square


def length(square: Callable[[Node], Node], x: Node) -> Node:
    """The root of `square(x)`. The squares of everyday float16 numbers leave their range, which
    would give the slope 0, so the derivatives are those in float32."""
    value = ir.NORM_ROOT(square(x))
    if value.dtype != FLOAT16:
        return value
    return ir.SURROGATE(value, ir.cast(ir.NORM_ROOT(square(ir.cast(x, FLOAT32))), FLOAT16))


def multiply(a: Node, b: Node) -> Node:
    """`a * b`. If that squares a length, it has the derivatives of a formula without the root."""
    smooth = _smooth_product(a, b, REACH) or _smooth_product(b, a, REACH)
    return ir.SURROGATE(ir.MULTIPLY(a, b), smooth) if smooth else ir.MULTIPLY(a, b)


def _smooth_product(a: Node, b: Node, reach: int) -> Node | None:
    """`a * b` without a root, if `a` is a multiple of `b`, and that is one of a length."""
    if a is b:
        return _smooth_square(a, REACH)
    for factor, other in _factors(a) if reach else ():
        if smooth := _smooth_product(factor, b, reach - 1):
            return a.op.apply([smooth, *other])
    return None


def _smooth_square(x: Node, reach: int) -> Node | None:
    if x.dtype.kind != "f" or not reach:
        return None
    if x.op is ir.NORM_ROOT:
        return x.operands[0]
    if x.op in (ir.ABSOLUTE, ir.HYPOT):
        return ir.combine(
            [(1, _smooth_square(y, reach - 1) or ir.MULTIPLY(y, y)) for y in x.operands]
        )
    if isinstance(x.op, ir.Layout) or x.op in (ir.CAST, ir.GATHER, ir.SELECT):
        return _moved_squares(x, reach - 1)
    for factor, other in _factors(x):
        if inner := _smooth_square(factor, reach - 1):
            return x.op.apply([x.op.apply([inner, *other]), *other])
    return None


def _moved_squares(x: Node, reach: int) -> Node | None:
    """`x` only moves or chooses its floating operands' elements, as it can their squares."""
    squares = [_smooth_square(y, reach) for y in x.operands]
    if not any(squares):
        return None
    pairs = zip(squares, x.operands, strict=True)
    operands = [square or (ir.MULTIPLY(y, y) if y.dtype.kind == "f" else y) for square, y in pairs]
    return x.op.apply(operands, x.params)


def _factors(x: Node) -> list[tuple[Node, tuple[Node, ...]]]:
    """Each operand of which `x` is a multiple, with the other operands."""
    if x.op is ir.MULTIPLY:
        return [(x.operands[0], x.operands[1:]), (x.operands[1], x.operands[:1])]
    return [(x.operands[0], x.operands[1:])] if x.op in (ir.DIVIDE, ir.NEGATIVE) else []
