"""Primitives that have their first operand's value, and carry a fact about it."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphc import ir
from graphc.ir.node import Node, Params, Primitive, Type, shifted
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size


class Hint(Primitive):
    linear = True

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return operands[0].dtype, operands[0].shape

    def simplify(self, node: Node) -> Node | None:
        return node.operands[0] if ir.uniform_value(node.operands[0]) is not None else None

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return values[0]

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return ir.zeros_like(node.operands[position]) if position else cotangent

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands[:1]

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return masks[0]


class Symmetric(Hint):
    """Transposing it by `params` changes nothing."""

    def simplify(self, node: Node) -> Node | None:
        is_trivial = list(node.params) == sorted(node.params) or node.operands[0].op is ir.BROADCAST
        return node.operands[0] if is_trivial else None

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, (0, *shifted(node.params)))


class WithTrace(Hint):
    """The second operand is a cheaper way to its trace over the two axes in `params`."""

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, shifted(node.params))


class WithMask(Hint):
    """The second operand is its liveness mask, which is computed only if something reads it."""

    def simplify(self, node: Node) -> Node | None:
        is_trivial = ir.uniform_value(node.operands[1]) or ir.is_zero(node.operands[0])
        return node.operands[0] if is_trivial else None

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands)

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return node.operands[1]


SYMMETRIC = Symmetric("symmetric")
WITH_TRACE = WithTrace("with_trace")
WITH_MASK = WithMask("with_mask")
