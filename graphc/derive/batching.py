"""Batching: the graph that does the same work for every entry of a new first axis."""

from collections.abc import Mapping, Sequence

from graphc import ir
from graphc.derive.loops import loop_batch
from graphc.ir import Node
from graphc_runtime.sizes import Size


def batch(outputs: Sequence[Node], values: Mapping[Node, Node], size: Size) -> list[Node]:
    """The outputs, stacked, for each variable set to each entry of its value's first axis."""
    batched = dict(values)

    def stacked(node: Node) -> Node:
        # A shared operand is broadcast, and simplification takes the broadcast out again.
        return batched.get(node) or ir.broadcast(node, (size, *node.shape), range(1, node.ndim + 1))

    for node in ir.dependents(outputs, values):
        rule = loop_batch if node.op is ir.LOOP else node.op.batch
        result = rule(node, [stacked(operand) for operand in node.operands], size)
        batched[node] = ir.inherit_origin(result, node)
    return [stacked(output) for output in outputs]
