"""Reverse mode: forward mode for unknown directions, and then the transpose of the linear graph
that results (Radul et al. 2023)."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from graphc import ir
from graphc.derive.calls import call_transpose
from graphc.derive.forward import tangents
from graphc.derive.loop_adjoints import loop_transpose
from graphc.ir import Node

Shares = dict[int, Node]  # the cotangent of each linear operand, by position
# The rule of a primitive with a body is this pass on that body, so it is given `transpose`.
_RULES: dict[object, Callable[..., Shares]] = {ir.LOOP: loop_transpose, ir.CALL: call_transpose}


@ir.as_a_pass()
def adjoints(
    outputs: Sequence[Node], seeds: Sequence[Node], variables: Sequence[Node]
) -> list[Node]:
    """The gradient, in each variable, of the sum of the outputs weighted by their seeds."""
    order = ir.dependents(outputs, variables)
    if any(map(ir.is_derivative, order)):
        ir.check_size(ir.REVERSE_GROWTH * len(order))  # refuse it before building it
    directions = {x: ir.variable_like(x, "direction") for x in variables}
    return transpose(tangents(outputs, directions), seeds, [directions[x] for x in variables])


@ir.as_a_pass()
def transpose(
    outputs: Sequence[Node], seeds: Sequence[Node], sources: Sequence[Node]
) -> list[Node]:
    """The cotangent of each source, of which the outputs are linear functions."""
    order = ir.dependents(outputs, sources)
    linear = {*order, *sources}
    shares: dict[Node, list[Node]] = defaultdict(list)
    members: dict[Node, dict[int, Node]] = defaultdict(dict)  # those of a tuple go back together
    for output, seed in zip(outputs, seeds, strict=True):
        shares[output].append(seed)
    for node in reversed(order):
        cotangent = ir.add_terms(shares.pop(node, []))
        if node in members:
            zeros = (ir.full(0, dtype, shape) for dtype, shape in node.members)
            cotangent = ir.PACK(*(members[node].get(i, zero) for i, zero in enumerate(zeros)))
        if cotangent is None or ir.is_zero(cotangent):
            continue
        if node.op is ir.RESULT:
            members[node.operands[0]][node.params.position] = cotangent
            continue
        positions = [i for i, operand in enumerate(node.operands) if operand in linear]
        for position, share in _shares(node, cotangent, positions).items():
            shares[node.operands[position]].append(ir.inherit_origin(share, node))
    found = [ir.add_terms(shares[x]) or ir.zeros_like(x) for x in sources]
    ir.check_pass("transposition", sources, found)
    return found


def _shares(node: Node, cotangent: Node, positions: list[int]) -> Shares:
    if node.op is ir.BROADCAST:  # not in its record, since `reductions.py` imports `layout.py`
        return {0: ir.SUM(cotangent, ir.other_axes(node.ndim, node.params.to_axes))}
    if rule := _RULES.get(node.op):
        given = {i: y for i, y in enumerate(ir.results(cotangent)) if not ir.is_zero(y)}
        return rule(node, given, positions, transpose)
    return node.op.cotangents(node, cotangent, positions)
