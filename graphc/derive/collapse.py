"""A sum over directions, moved up through the linear operations that derivative rules emit."""

from collections.abc import Sequence

from graphc import ir
from graphc.derive.diagonals import diagonal
from graphc.derive.pushing import Recipe, is_rebuildable, solve, without_axis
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
        if node.op is ir.BROADCAST:
            shape = tuple(node.shape[other] for other in rest)
            return ir.broadcast(
                sums[0], shape, (rest.index(a) for a in node.params[1] if a != axis)
            )
        if node.op is ir.CONTRACTION:
            labels = ([x for x in group if x != node.params[2][axis]] for group in node.params[:3])
            operands = [new.get(position, x) for position, x in enumerate(node.operands)]
            return node.op.apply(operands, (*labels, node.params[3]))
        operands = [new.get(i) or ir.restrict(x, rest) for i, x in enumerate(node.operands)]
        return without_axis(node, axis, operands, node.shape)

    return Recipe([(node.operands[i], passing[i]) for i in summed], build)


def _summed_operands(node: Node, varying: list[int]) -> Sequence[int]:
    """The operands to which the sum moves, in which the node is linear; none if it must stop."""
    if node.op is ir.MULTIPLY or node.op is ir.CONTRACTION:
        return varying if len(varying) == 1 else ()
    if node.op is ir.SELECT:
        return () if 0 in varying else (1, 2)
    is_linear = node.op.linear and all(x.dtype.kind == "f" for x in node.operands)
    is_known = node.op is ir.BROADCAST or is_rebuildable(node)
    return range(len(node.operands)) if is_linear and is_known else ()
