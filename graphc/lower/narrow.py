"""Arithmetic on narrow and unsigned dtypes, as arithmetic on their carriers.

Memory, views and selects keep the narrow dtype. Any other operation is done in the carrier and cast
back, which wraps or rounds as NumPy does. uint32 and uint64 are carried as the signed integers with
the same bits, so what depends on their sign is rewritten too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL, CARRIERS, INT64, UINT32, UINT64, Data, DType, carrier

_UNSIGNED = (UINT32, UINT64)
_MOVING = (ir.SELECT, ir.GATHER, ir.RESULT, ir.SLOTTED_LOOP, ir.SYMMETRIC)


class _OnUnsigned(ir.Elementwise):
    """Its operands are signed, and it reads their bits as unsigned."""

    is_listed = False

    def evaluate(self, node: Node, values: list[Data], sizes: Any) -> Any:
        return self.meaning(*(x.astype(f"u{x.itemsize}") for x in values)).astype(node.dtype)


_SHIFT = _OnUnsigned("unsigned_shift", np.right_shift, None, None, kinds="i")
_QUOTIENT = _OnUnsigned("unsigned_divide", np.floor_divide, None, None, kinds="i", cost=4 * ir.CALL)


def compute_in_carriers(outputs: Sequence[Node]) -> list[Node]:
    """Simplification can hide a node from a pass, under a broadcast, so there may be several."""
    outputs = list(outputs)
    while any(map(_needs_carrier, ir.topological(outputs))):
        outputs = ir.rewrite(outputs, lambda x: _in_carrier(x) if _needs_carrier(x) else None)
    return outputs


def _needs_carrier(node: Node) -> bool:
    if not any(x.dtype in CARRIERS for x in (node, *node.operands)):
        return False
    if node.op is ir.CAST:
        return _is_unsigned_conversion(node.operands[0].dtype, node.dtype)
    return bool(node.operands) and not isinstance(node.op, ir.Layout) and node.op not in _MOVING


def _is_unsigned_conversion(source: DType, target: DType) -> bool:
    """Whether the same cast between the carriers would give other bits."""
    is_widened = target.kind == "f" or target.itemsize > source.itemsize
    return (source in _UNSIGNED and is_widened) or (target in _UNSIGNED and source.kind == "f")


def _in_carrier(node: Node) -> Node:
    if node.op is ir.CAST:
        return _converted(node.operands[0], node.dtype)
    operands = [ir.cast(x, carrier(x.dtype)) for x in node.operands]
    if node.operands[0].dtype not in _UNSIGNED:
        return ir.cast(node.op.apply(operands, node.params), node.dtype)
    if node.op in _ORDERED:
        result = node.op.apply(list(map(_reordered, operands)), node.params)
        is_value = result.dtype != BOOL and node.op is not ir.ARGSORT
        return ir.cast(_reordered(result) if is_value else result, node.dtype)
    rule = _UNSIGNED_RULES.get(node.op)
    return ir.cast(rule(*operands) if rule else node.op.apply(operands, node.params), node.dtype)


def _reordered(x: Node) -> Node:
    """With the top bit flipped, unsigned numbers are in the order of signed ones."""
    return ir.XOR(x, ir.full_like(x, np.iinfo(x.dtype).min))


def _has_top_bit(x: Node) -> Node:
    return ir.LESS(x, ir.zeros_like(x))


def _remainder(a: Node, b: Node) -> Node:
    return ir.keep(ir.cast(b, BOOL), ir.SUBTRACT(a, ir.MULTIPLY(_QUOTIENT(a, b), b)))


def _converted(x: Node, dtype: DType) -> Node:
    if x.dtype == UINT32:
        bits = ir.cast(ir.cast(x, carrier(UINT32)), INT64)
        return ir.cast(ir.AND(bits, ir.full_like(bits, 2**32 - 1)), dtype)
    if x.dtype == UINT64:  # halved, with its last bit kept so that it rounds the same way
        bits = ir.cast(x, INT64)
        one, wide = ir.full_like(bits, 1), carrier(dtype)
        half = ir.cast(ir.OR(_SHIFT(bits, one), ir.AND(bits, one)), wide)
        return ir.cast(
            ir.SELECT(_has_top_bit(bits), ir.ADD(half, half), ir.cast(bits, wide)), dtype
        )
    x = ir.cast(x, carrier(x.dtype))
    top = ir.full_like(x, 2.0**63)
    large = _reordered(ir.cast(ir.SUBTRACT(x, top), INT64))
    return ir.cast(ir.SELECT(ir.LESS(x, top), ir.cast(x, INT64), large), dtype)


_ORDERED = (ir.LESS, ir.LESS_EQUAL, ir.MAXIMUM, ir.MINIMUM, ir.MAX, ir.MIN, ir.ARGSORT)
_UNSIGNED_RULES: dict[ir.Primitive, Callable[..., Node]] = {
    **dict.fromkeys([ir.ABSOLUTE, ir.RELU], lambda x: x),
    **dict.fromkeys([ir.REMAINDER, ir.FMOD], _remainder),
    ir.SIGN: lambda x: ir.cast(ir.cast(x, BOOL), x.dtype),
    ir.FLOOR_DIVIDE: _QUOTIENT,
    ir.RIGHT_SHIFT: _SHIFT,
}
