"""Arithmetic on narrow and unsigned dtypes, as arithmetic on their carriers.

Memory, views and selects keep the narrow dtype. Any other operation is done in the carrier and cast
back, which wraps or rounds as NumPy does. uint32 and uint64 are carried as the signed integers with
the same bits, so what depends on their sign is rewritten too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL, CARRIERS, INT64, UINT32, UINT64, Data, DType, carrier
from graphc_runtime.errors import UnsupportedError

_UNSIGNED = (UINT32, UINT64)


class _OnUnsigned(ir.Elementwise):
    """Its operands are signed, and it reads their bits as unsigned."""

    is_listed = False

    def evaluate(self, node: Node, values: list[Data], sizes: Any) -> Any:
        return self.meaning(*(x.astype(f"u{x.itemsize}") for x in values)).astype(node.dtype)


_SHIFT = _OnUnsigned("unsigned_shift", np.right_shift, 2, kinds="i")
_QUOTIENT = _OnUnsigned("unsigned_divide", np.floor_divide, 2, kinds="i", cost=4 * ir.FUNCTION_COST)


def in_carrier(node: Node) -> Node | None:
    if not any(x.dtype in CARRIERS for x in (node, *node.operands)):
        return None
    if node.op is ir.CAST:
        (x,) = node.operands
        return _converted(x, node.dtype) if _is_unsigned_conversion(x.dtype, node.dtype) else None
    if not node.operands or node.op.moves_elements or node.op.body(node):
        return None
    operands = [_in_order(ir.cast(x, carrier(x.dtype)), x, node.op) for x in node.operands]
    if node.op.unsigned or not any(x.dtype in _UNSIGNED for x in node.operands):
        value = node.op.apply(operands, node.params)
    elif rule := _UNSIGNED_RULES.get(node.op):
        value = rule(*operands)
    else:
        raise UnsupportedError(
            f"{node.op.name}: cannot be compiled for uint32 or uint64, since its primitive does "
            "not set `unsigned`. Cast to a signed or floating dtype.",
            ir.origin_of(node),
        )
    pairs = zip(ir.results(value), ir.results(node), strict=True)
    return ir.in_place_of(node, [ir.cast(_in_order(y, x, node.op), x.dtype) for y, x in pairs])


def _in_order(carried: Node, like: Node, op: ir.Primitive) -> Node:
    """To or from the form in which `op` takes the carrier of such a node."""
    return _reordered(carried) if op.unsigned == "compares" and like.dtype in _UNSIGNED else carried


def _is_unsigned_conversion(source: DType, target: DType) -> bool:
    """Whether the same cast between the carriers would give other bits."""
    is_widened = target.kind == "f" or target.itemsize > source.itemsize
    return (source in _UNSIGNED and is_widened) or (target in _UNSIGNED and source.kind == "f")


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


_UNSIGNED_RULES: dict[ir.Primitive, Callable[..., Node]] = {
    **dict.fromkeys([ir.ABSOLUTE, ir.RELU], lambda x: x),
    **dict.fromkeys([ir.REMAINDER, ir.FMOD], _remainder),
    ir.SIGN: lambda x: ir.cast(ir.cast(x, BOOL), x.dtype),
    ir.FLOOR_DIVIDE: _QUOTIENT,
    ir.RIGHT_SHIFT: _SHIFT,
}
