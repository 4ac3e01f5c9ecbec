"""Dropping a select that an outer one with the same mask makes redundant.

The cotangent of `min(f(x), axis)` is `select(winners, c, 0)`, where `c` has one value for each row.
What is made from it is masked by `winners` again. Without the inner select, `c` is read directly,
and no array over all the candidates is filled on the way.
"""

from graphc import ir
from graphc.ir import Node

DEEPEST = 5  # operations between the two


def without_inner_select(node: Node) -> Node | None:
    if node.op is not ir.SELECT or node.dtype.kind != "f":
        return None
    mask, value, other = node.operands
    inner = _where_true(value, mask, DEEPEST)
    return None if inner is value else ir.SELECT(mask, inner, other)


def _where_true(x: Node, mask: Node, depth: int) -> Node:
    """What equals `x` wherever the mask is true. Only a select of a broadcast is dropped: any other
    has an operand of full size, which would then have to be kept as well."""
    if x.op is ir.SELECT and x.operands[0] is mask and x.operands[1].op is ir.BROADCAST:
        return x.operands[1]
    if not depth or x.dtype.kind != "f":
        return x
    if x.op is ir.BROADCAST and mask.op is ir.BROADCAST and x.params == mask.params:
        mask = mask.operands[0]
    elif not isinstance(x.op, ir.Elementwise) or x.op.cost >= ir.FUNCTION_COST:
        return x
    operands = [_where_true(operand, mask, depth - 1) for operand in x.operands]
    return x if operands == list(x.operands) else ir.rebuild(x, operands)
