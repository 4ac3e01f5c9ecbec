"""Forward mode: each primitive's tangent rule in turn. Zeros stay symbolic until the end."""

from collections.abc import Callable, Mapping, Sequence

from graphc import ir
from graphc.derive.basis import over_basis
from graphc.derive.calls import call_tangent
from graphc.derive.downstream import NOTHING, Downstream, downstream_of, for_forward_mode
from graphc.derive.loop_flattening import flatten_nests
from graphc.derive.loop_tangents import loop_tangent
from graphc.derive.saturation import saturated_tangent
from graphc.derive.spectral import decomposition_of, with_matrix_functions
from graphc.derive.switches import switch_tangent
from graphc.ir import Node

# The rule of a primitive with a body is this pass on that body, so it is given `tangents`.
_RULES: dict[ir.Primitive, Callable[..., Node]] = {
    ir.LOOP: loop_tangent,
    ir.CALL: call_tangent,
    ir.SWITCH: switch_tangent,
}


@ir.as_a_pass("deriving")
def tangents(
    outputs: Sequence[Node], directions: Mapping[Node, Node], later: Downstream = NOTHING
) -> list[Node]:
    """How the outputs change as each variable moves along its direction.

    If the outputs are only part of a function, `later` says what the rest makes of them.
    """
    if later.is_transposed:
        flat = flatten_nests(ir.dependents(outputs, directions), outputs)
        outputs, later = flat, later.moved(outputs, flat)
    given = outputs
    outputs, order, downstream = for_forward_mode(given, directions, later, tangents)
    if any(map(decomposition_of, order)):  # after the series of norms, which may have such forms
        outputs = with_matrix_functions(outputs, directions, _jacobian)
        order = ir.dependents(outputs, directions)
        downstream = downstream_of(order, outputs, later.moved(given, outputs))
    known: dict[Node, Node | None] = dict(directions)
    for node in order:
        tangent = tangent_of(node, [known.get(x) for x in node.operands], downstream)
        if tangent and not ir.is_zero(tangent):
            known[node] = ir.derived_from(tangent, node)
    found = [known.get(output) or ir.zeros_like(output) for output in outputs]
    ir.check_pass("forward mode", outputs, found)
    return found


def tangent_of(node: Node, given: ir.MaybeNodes, downstream: Downstream = NOTHING) -> Node | None:
    if not node.has_floats or not any(given) or 0 in node.shape:  # an empty array discards all
        return None
    if rule := _RULES.get(node.op):
        return rule(node, given, downstream, tangents)
    if node.op.linear:
        pairs = zip(given, node.operands, strict=True)
        given = [t or (ir.zeros_like(x) if x.dtype.kind == "f" else None) for t, x in pairs]
    return (saturated_tangent if node in downstream.saturated else node.op.tangent)(node, given)


def _jacobian(y: Node, x: Node) -> Node:
    (block,) = over_basis(x, lambda direction: tangents([y], {x: direction}))
    return ir.transpose(block, (*range(x.ndim, block.ndim), *range(x.ndim)))
