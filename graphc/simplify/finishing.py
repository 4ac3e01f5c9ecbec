"""Small passes that finish a graph: resting terms, the masks of contractions, and index checks."""

from collections.abc import Hashable, Sequence

from graphc import ir
from graphc.ir import Node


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


def masked_contraction(node: Node) -> Node | None:
    """A contraction of derivatives, with its masks applied while the hints still give them.

    This waits until the graph is final: done before batching, it would mask a weight for each row.
    """
    if node.op is not ir.CONTRACTION or not node.params.factors:
        return None
    operands, factors = list(node.operands), list(node.params.factors)
    *labels, result = node.op.axis_labels(node)
    for side, x in enumerate(node.operands):
        own, other, mask = labels[side], labels[1 - side], ir.mask_of(x)
        if needed := ir.free_projection(mask, own, other, operands[1 - side].shape):
            operands[1 - side] = ir.keep(needed, operands[1 - side])
        if factors[side] is ir.Factor.DERIVATIVE and any(
            core.op is not ir.UNLESS and not (set(axes) <= set(other) or set(axes) <= set(result))
            for core, axes in ir.conditions_of(mask, own)
        ):
            factors[side] = ir.Factor.MASKED
    return node.op.apply(operands, node.params._replace(factors=tuple(factors)))


def merge_checks(outputs: Sequence[Node]) -> list[Node]:
    """Where several lines make the same check, keep only the oldest."""
    order = ir.topological(outputs)
    if sum(node.op is ir.INDEX_CHECK for node in order) < 2:
        return list(outputs)
    new: dict[Node, Node] = {}
    kept: dict[Hashable, Node] = {}
    for node in sorted(order, key=lambda node: node.serial):
        check = new[node] = ir.rebuild(node, [new[x] for x in node.operands])
        if check.op is ir.INDEX_CHECK:
            size, site = check.params
            new[node] = kept.setdefault((check.operands, size, site._replace(origin=None)), check)
    return [new[output] for output in outputs]
