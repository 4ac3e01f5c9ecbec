"""A sum over directions, moved up through the linear operations that derivative rules emit."""

from collections.abc import Sequence

from graphc import ir
from graphc.derive.diagonals import diagonal
from graphc.derive.pushing import Recipe, solve, without_axis
from graphc.ir import Node


def sum_early(derivatives: Sequence[Node], axis: int) -> list[Node]:
    """The sum of each along an axis. This reorders arithmetic, so it is for derivatives only."""
    return solve([(node, axis) for node in derivatives], _recipe)


def _recipe(request: tuple[Node, int]) -> Recipe:
    node, axis = request
    passing = ir.passing_axes(node, axis) if node.operands else None
    if passing is None or node.dtype.kind != "f" or ir.is_repeated(node, axis):
        return Recipe([], lambda: ir.SUM(node, [axis]))
    rest = ir.other_axes(node.ndim, [axis])
    varying = [
        position
        for position, (x, along) in enumerate(zip(node.operands, passing, strict=True))
        if along is not None and not ir.is_repeated(x, along)
    ]
    is_kept = node.op is ir.SELECT and ir.is_zero(node.operands[2])
    if is_kept and axis in (pair := ir.identity_axes(node.operands[0])):
        # One direction picks each entry, so the sum is a diagonal.
        picked = diagonal(node.operands[1], (pair[0], pair[1]), (0, 0), node.shape[axis])
        return Recipe([], lambda: ir.move_axis(picked, len(rest) - 1, rest.index(sum(pair) - axis)))
    summed = _summed_operands(node, varying)
    if not summed:
        return Recipe([], lambda: ir.SUM(node, [axis]))

    def build(*sums: Node) -> Node:
        new = dict(zip(summed, sums, strict=True))
        pairs = enumerate(zip(node.operands, passing, strict=True))
        operands = [new.get(i) or _one_copy(x, along) for i, (x, along) in pairs]
        return without_axis(node, axis, operands, node.shape)

    return Recipe([(node.operands[i], passing[i]) for i in summed], build)


def _one_copy(x: Node, axis: int | None) -> Node:
    return x if axis is None else ir.restrict(x, ir.other_axes(x.ndim, [axis]))


def _summed_operands(node: Node, varying: list[int]) -> Sequence[int]:
    """The operands to which the sum moves, in which the node is linear; none if it must stop."""
    if node.op.bilinear:
        return varying if len(varying) == 1 else ()
    if node.op is ir.SELECT:
        return () if 0 in varying else (1, 2)
    is_linear = node.op.linear and all(x.dtype.kind == "f" for x in node.operands)
    return range(len(node.operands)) if is_linear and node.op.drops_axes else ()
