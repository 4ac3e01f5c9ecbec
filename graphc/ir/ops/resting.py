"""The primitives of terms that count only where a norm is zero, and only from the second order.

`derive/norms.py` emits them. A term with a resting factor leaves the graph when it is finished, so
a first derivative pays nothing for it.
"""

from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node
from graphc.ir.ops.arithmetic import Differentiable, add_terms, unchanged
from graphc.ir.ops.elementwise import OR, SELECT, Elementwise, equals, keep
from graphc.ir.ops.leaves import full_like, zeros_like
from graphc.ir.ops.masks import mask_of
from graphc_runtime.dtypes import Data


class Unknown(Elementwise):
    """The product of two tangents and a number that is not known: NaN, unless a tangent is zero."""

    class Params(NamedTuple):
        # The first operand is a cotangent. Then only a zero in the second makes the product zero.
        is_cotangent: bool = False

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (a, b), (for_a, for_b) = node.operands, tangents
        first = for_a and _masked_like(for_a, self.apply([for_a, b], node.params))
        second = for_b and _masked_like(for_b, self.apply([a, for_b], node.params))
        return add_terms([first, second])

    def differentiable_operands(self, node: Node) -> list[Node]:
        return list(node.operands)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        other = node.operands[1 - position]
        if node.params.is_cotangent:  # the cotangent of a cotangent is a tangent
            return _masked_like(cotangent, self(other, cotangent, is_cotangent=position == 1))
        return _masked_like(cotangent, self(cotangent, other, is_cotangent=True))

    def expand(self, node: Node) -> Node | None:
        a, b = node.operands
        is_still = equals(b, 0) if node.params.is_cotangent else OR(equals(a, 0), equals(b, 0))
        return SELECT(is_still, zeros_like(a), full_like(a, np.nan))


def _unknown(a: Data, b: Data, is_cotangent: bool) -> Any:
    return np.where((b != 0) & ((a != 0) | is_cotangent), np.nan, 0)


# Its operand, where that is known to be zero.
AT_REST = Differentiable(
    "at_rest", np.zeros_like, unchanged, spelling="splat_{v}(0)", cost=0, piecewise_linear=True
)
UNKNOWN = Unknown("unknown", _unknown, 2, bilinear=True)


def _masked_like(derivative: Node, value: Node) -> Node:
    mask = mask_of(derivative)
    return keep(mask, value) if mask else value
