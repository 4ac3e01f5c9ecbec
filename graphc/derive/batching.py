"""Batching: the graph that does the same work for every entry of a new first axis."""

from collections.abc import Callable, Mapping, Sequence

from graphc import ir
from graphc.derive.calls import call_batch
from graphc.derive.loop_batching import loop_batch
from graphc.derive.switches import switch_batch
from graphc.ir import Node
from graphc_runtime.sizes import Size

# The rule of a primitive with a body is this pass on that body, so it is given `batch`.
_RULES: dict[ir.Primitive, Callable[..., Node]] = {
    ir.LOOP: loop_batch,
    ir.CALL: call_batch,
    ir.SWITCH: switch_batch,
}


@ir.as_a_pass("deriving")
def batch(outputs: Sequence[Node], values: Mapping[Node, Node], size: Size) -> list[Node]:
    """The outputs, stacked, for each variable set to each entry of its value's first axis."""
    batched = dict(values)

    def stacked(node: Node) -> Node:
        # A shared operand is broadcast, and simplification takes the broadcast out again.
        return batched.get(node) or ir.broadcast(node, (size, *node.shape), range(1, node.ndim + 1))

    for node in ir.dependents(outputs, values):
        given, rule = (node, list(map(stacked, node.operands)), size), _RULES.get(node.op)
        result = rule(*given, batch) if rule else node.op.batch(*given)
        batched[node] = ir.inherit_origin(result, node)
    found = list(map(stacked, outputs))
    if ir.is_checking():
        ir.check_graph(found, "after batching")
    return found
