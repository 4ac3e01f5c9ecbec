"""Which axes pass through a node, as its primitive's labels tell."""

from collections.abc import Mapping, Sequence

from graphc.ir.node import MIXED, Node


def passing_axes(node: Node, axis: int) -> list[int | None] | None:
    """If each index along `axis` is computed from that index alone, the matching axis of each
    operand, or None for an operand that lacks it. Otherwise None."""
    *given, own = node.op.axis_labels(node)
    if own[axis] == MIXED or node.op.moves_along(node, axis):
        return None
    return [labels.index(own[axis]) if own[axis] in labels else None for labels in given]


def row_axes(order: Sequence[Node], sources: Mapping[Node, int]) -> dict[Node, int]:
    """The sources, each with its axis of rows, and those of their dependents in `order` in which
    a row depends on that row of the sources alone."""
    dependent, found = {*sources, *order}, dict(sources)
    for node in order:
        given = [(i, y) for i, y in enumerate(node.operands) if y in dependent]
        for axis in range(node.ndim) if all(y in found for _, y in given) else ():
            passing = passing_axes(node, axis)
            if passing and all(passing[i] == found[y] for i, y in given):
                found[node] = axis
    return found
