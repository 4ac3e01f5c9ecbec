"""The two modes. Forward applies each primitive's tangent rule; reverse does that for unknown
directions, then transposes the linear graph that results (Radul et al. 2023).

Zeros stay symbolic until the end.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from graphc import ir
from graphc.derive.infinities import levelled_tangent
from graphc.derive.loops import loop_tangent, loop_transpose
from graphc.derive.sequels import NOTHING, Sequel, prepared
from graphc.ir import Node


def tangents(
    outputs: Sequence[Node], directions: Mapping[Node, Node], later: Sequel = NOTHING
) -> list[Node]:
    """How the outputs change as each variable moves along its direction.

    If the outputs are only part of a function, `later` says what the rest makes of them.
    """
    outputs, order, sequel = prepared(outputs, directions, later)
    known: dict[Node, Node | None] = dict(directions)
    for node in order:
        given = [known.get(operand) for operand in node.operands]
        # An empty array discards all that went into it.
        if node.dtype.kind == "f" and any(given) and 0 not in node.shape:
            tangent = _tangent(node, given, sequel)
            if tangent and not ir.is_zero(tangent):
                known[node] = ir.derived_from(tangent, node)
    return [known.get(output) or ir.zeros_like(output) for output in outputs]


def _tangent(node: Node, given: list[Node | None], sequel: Sequel) -> Node | None:
    if node.op is ir.LOOP:
        return loop_tangent(node, given, sequel)
    return (levelled_tangent if node in sequel.levelled else node.op.tangent)(node, given)


@ir.collector_paused()
def adjoints(
    outputs: Sequence[Node], seeds: Sequence[Node], variables: Sequence[Node]
) -> list[Node]:
    """The gradient, in each variable, of the sum of the outputs weighted by their seeds."""
    order = ir.dependents(outputs, variables)
    if any(node.op is ir.COMBINATION for node in order):
        ir.check_size(ir.REVERSE_GROWTH * len(order))  # refuse it before building it
    directions = {x: ir.variable("direction", x.dtype, x.shape) for x in variables}
    return transpose(tangents(outputs, directions), seeds, [directions[x] for x in variables])


def transpose(
    outputs: Sequence[Node], seeds: Sequence[Node], sources: Sequence[Node]
) -> list[Node]:
    """The cotangent of each source, of which the outputs are linear functions."""
    order = ir.dependents(outputs, sources)
    linear = {*order, *sources}
    shares: dict[Node, list[Node]] = defaultdict(list)
    for_loops: dict[Node, dict[int, Node]] = defaultdict(dict)  # a loop's results go back together
    for output, seed in zip(outputs, seeds, strict=True):
        shares[output].append(seed)
    for node in reversed(order):
        cotangent = ir.add_terms(shares.pop(node, []))
        found: Mapping[int, Node] = {}
        if node in for_loops:
            found = loop_transpose(node, for_loops.pop(node), linear)
        elif cotangent is None or ir.is_zero(cotangent):
            continue
        elif node.op is ir.RESULT:
            for_loops[node.operands[0]][node.params[0]] = cotangent
        else:
            found = _shares(node, cotangent, linear)
        for place, share in found.items():
            shares[node.operands[place]].append(ir.inherit_origin(share, node))
    return [ir.add_terms(shares[x]) or ir.zeros_like(x) for x in sources]


def _shares(node: Node, cotangent: Node, linear: Collection[Node]) -> Mapping[int, Node]:
    places = [place for place, operand in enumerate(node.operands) if operand in linear]
    if node.op is ir.CUSTOM_RULE:
        rule: ir.TangentRule = node.params[0]
        return rule.transposed(node, cotangent, places)
    return {place: node.op.transpose(node, cotangent, place) for place in places}
