"""Tuples: picking one result of a primitive that has several, and standing in for them all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc.ir.node import Kind, Labels, Node, Operands, Primitive, Sizes
from graphc.ir.types import TupleType, Type
from graphc_runtime.sizes import Size


class Pack(Primitive):
    """What a rule gives in place of a tuple. It vanishes as its members are picked."""

    folds = False

    def apply(self, operands: Operands, params: Any) -> Node:
        assert all(operands), "pack: None has no type; give `zeros_like` of that result"
        return super().apply(operands, params)

    def infer(self, operands: Operands, params: Any) -> Type:
        return TupleType(tuple((x.dtype, x.shape) for x in operands))


class Result(Primitive):
    class Params(NamedTuple):
        position: int

    linear = moves_elements = True
    kind = Kind.RESULT

    def apply(self, operands: Operands, params: Any) -> Node:
        (x,) = operands
        return x.operands[params.position] if x.op is PACK else super().apply(operands, params)

    def infer(self, operands: Operands, params: Any) -> Type:
        position: int = params.position
        return operands[0].members[position]

    def evaluate(self, node: Node, values: list[Any], sizes: Sizes) -> Any:
        return values[0][node.params.position]

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params)

    def rule_name(self, node: Node) -> str:
        return node.operands[0].op.name

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return range(node.operands[0].ndim), range(node.ndim)

    def moves_along(self, node: Node, axis: int) -> bool:
        return axis >= node.operands[0].ndim


PACK = Pack("pack")
RESULT = Result("result")


def results(node: Node) -> list[Node]:
    """Each array of a tuple. An array is its own one result."""
    return [RESULT(node, position=i) for i in range(len(node.members))] or [node]


def in_place_of(node: Node, arrays: Sequence[Node]) -> Node:
    """What stands for the node, given what stands for each of its `results`."""
    return PACK(*arrays) if node.members else arrays[0]
