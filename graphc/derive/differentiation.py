"""The two modes. Forward applies each primitive's tangent rule; reverse does that for unknown
directions, then transposes the linear graph that results (Radul et al. 2023).

Zeros stay symbolic until the end.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from graphc import ir
from graphc.ir import Node


def tangents(outputs: Sequence[Node], directions: Mapping[Node, Node]) -> list[Node]:
    """How the outputs change as each variable moves along its direction."""
    known: dict[Node, Node | None] = dict(directions)
    for node in ir.dependents(outputs, directions):
        given = [known.get(operand) for operand in node.operands]
        # An empty array discards all that went into it.
        if node.dtype.kind == "f" and any(given) and 0 not in node.shape:
            tangent = node.op.tangent(node, given)
            if tangent and not ir.is_zero(tangent):
                known[node] = ir.inherit_origin(tangent, node)
    return [known.get(output) or ir.zeros_like(output) for output in outputs]


def adjoints(
    outputs: Sequence[Node], seeds: Sequence[Node], variables: Sequence[Node]
) -> list[Node]:
    """The gradient, in each variable, of the sum of the outputs weighted by their seeds."""
    directions = {x: ir.variable("direction", x.dtype, x.shape) for x in variables}
    linear_outputs = tangents(outputs, directions)
    order = ir.dependents(linear_outputs, directions.values())
    linear = {*order, *directions.values()}

    shares: dict[Node, list[Node]] = defaultdict(list)
    for output, seed in zip(linear_outputs, seeds, strict=True):
        shares[output].append(seed)
    for node in reversed(order):
        cotangent = ir.add_terms(shares.pop(node, []))
        if cotangent is None or ir.is_zero(cotangent):
            continue
        for position, operand in enumerate(node.operands):
            if operand in linear:
                share = node.op.transpose(node, cotangent, position)
                shares[operand].append(ir.inherit_origin(share, node))
    return [ir.add_terms(shares[directions[x]]) or ir.zeros_like(x) for x in variables]
