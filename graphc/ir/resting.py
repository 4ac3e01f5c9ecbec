"""The primitives of terms that count only where a length is zero, and only from the second order.

`derive/lengths.py` emits them. A term with a resting factor leaves the graph when it is finished,
so a first derivative pays nothing for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.elementwise import Elementwise
from graphc.ir.node import Node
from graphc_runtime.dtypes import Data


class Unknown(Elementwise):
    """The product of two operands and a number that is not known: NaN, unless a tangent is zero.

    Both are tangents, or if `params[0]` says so the first is a cotangent. Its zeros do not count,
    since the missing term does not vanish with it.
    """

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (a, b), (for_a, for_b) = node.operands, tangents
        first = for_a and _masked_like(for_a, self.apply([for_a, b], node.params))
        second = for_b and _masked_like(for_b, self.apply([a, for_b], node.params))
        return ir.add_terms([first, second])

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        other = node.operands[1 - position]
        if node.params[0]:  # the cotangent of a cotangent is a tangent
            return _masked_like(cotangent, self.apply([other, cotangent], (position == 1,)))
        return _masked_like(cotangent, self.apply([cotangent, other], (True,)))


def _unknown(a: Data, b: Data, is_cotangent: bool) -> Any:
    return np.where((b != 0) & ((a != 0) | is_cotangent), np.nan, 0)


# Its operand, where that is known to be zero.
AT_REST = Elementwise("at_rest", np.zeros_like, lambda t, *_: t, spelling="splat_{v}(0)", cost=0)
UNKNOWN = Unknown("unknown", _unknown, None, None)


def unknown(a: Node, b: Node) -> Node:
    return UNKNOWN.apply([a, b], (False,))


def _masked_like(derivative: Node, value: Node) -> Node:
    mask = ir.live(derivative)
    return ir.keep(mask, value) if mask else value


def drop_resting(outputs: Sequence[Node]) -> Sequence[Node]:
    """The same values without these primitives."""
    order = ir.topological(outputs)
    if not any(node.op is AT_REST or node.op is UNKNOWN for node in order):
        return outputs
    resting: set[Node] = set()
    new: dict[Node, Node] = {}
    for node in order:
        if node.op is AT_REST or _vanishes(node, resting):
            resting.add(node)
            new[node] = ir.zeros_like(node)
        elif node.op is UNKNOWN:
            new[node] = ir.inherit_origin(_written_out(node, *map(new.get, node.operands)), node)
        else:
            new[node] = ir.rebuild(node, [new[x] for x in node.operands])
    return [new[node] for node in outputs]


def _vanishes(node: Node, resting: set[Node]) -> bool:
    if resting.isdisjoint(node.operands):
        return False
    if node.op in (ir.MULTIPLY, ir.CONTRACTION, UNKNOWN):
        return True
    if node.op is ir.SURROGATE:
        return node.operands[0] in resting
    terms = (x for x in node.operands if x.dtype.kind == "f")
    return node.op.linear and all(x in resting or ir.is_zero(x) for x in terms)


def _written_out(node: Node, a: Any, b: Any) -> Node:
    is_zero = ir.equals(b, 0) if node.params[0] else ir.OR(ir.equals(a, 0), ir.equals(b, 0))
    return ir.SELECT(is_zero, ir.zeros_like(a), ir.full_like(a, np.nan))
