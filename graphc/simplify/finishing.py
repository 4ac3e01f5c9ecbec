"""Passes that finish a graph: they open ruled calls, drop resting terms and merge index checks."""

from collections.abc import Hashable, Sequence
from typing import Any

from graphc import ir
from graphc.ir import Node
from graphc.simplify.inlining import Inlining, inline_calls


def open_calls(outputs: list[Node], inlining: Inlining) -> list[Node]:
    """Each ruled call becomes its values, and other calls are inlined if that pays. Either kind may
    hold the other."""

    def opened(x: Node) -> Node | None:
        return ir.PACK(*x.params.rule.values(x, purposes)) if x.op is ir.RULED_CALL else None

    purposes: dict[Any, Any] = {}
    while True:
        outputs = inline_calls(outputs, inlining)
        if not (calls := [x for x in ir.topological(outputs) if x.op is ir.RULED_CALL]):
            return outputs
        for call in calls:
            call.params.rule.note(purposes)
        outputs = ir.rewrite(outputs, opened)


def drop_resting(outputs: list[Node]) -> list[Node]:
    """The same values without the terms that have a resting factor."""
    order = ir.topological(outputs)
    if not any(node.op is ir.AT_REST for node in order):
        return outputs
    resting: set[Node] = set()
    for node in order:
        if node.op is ir.AT_REST or _vanishes(node, resting):
            resting.add(node)
    return ir.substitute(outputs, {node: ir.zeros_like(node) for node in resting})


def _vanishes(node: Node, resting: set[Node]) -> bool:
    if resting.isdisjoint(node.operands):
        return False
    if node.op.bilinear:
        return True
    if node.op is ir.SURROGATE:
        return node.operands[0] in resting
    terms = (x for x in node.operands if x.dtype.kind == "f")
    return node.op.linear and all(x in resting or ir.is_zero(x) for x in terms)


def merge_checks(outputs: Sequence[Node]) -> list[Node]:
    """Where several lines make the same check, keep only the oldest."""
    order = ir.topological(outputs)
    if sum(node.op is ir.INDEX_CHECK for node in order) < 2:
        return list(outputs)
    kept: dict[Hashable, Node] = {}

    def oldest(_: Node, check: Node, __: ir.Current) -> Node | None:
        if check.op is not ir.INDEX_CHECK:
            return None
        size, site = check.params
        return kept.setdefault((check.operands, size, site._replace(origin=None)), check)

    return ir.rewrite_in_order(sorted(order, key=lambda node: node.serial), outputs, oldest)
