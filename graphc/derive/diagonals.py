"""A diagonal, taken as early as it can be, so that the rest of a Jacobian is never computed."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.derive.pushing import Recipe, solve, without_axis
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import Size


class Diagonal(NamedTuple):
    """The elements at `starts + k` along two axes. The answer has k on the first, and lacks the
    second."""

    node: Node
    axes: tuple[int, int]
    starts: tuple[Size, Size]
    length: Size

    @property
    def shape(self) -> tuple[Size, ...]:
        sizes = ir.with_size(self.node.shape, self.axes[0], self.length)
        return tuple(size for axis, size in enumerate(sizes) if axis != self.axes[1])

    @property
    def axis(self) -> int:
        return self.axes[0] - (self.axes[0] > self.axes[1])


def diagonal(x: Node, axes: tuple[int, int], starts: tuple[Size, Size], length: Size) -> Node:
    """`length` elements from `starts` along two axes, as a new last axis."""
    wanted = Diagonal(x, axes, starts, length)
    return ir.move_axis(solve([wanted], _recipe)[0], wanted.axis, x.ndim - 2)


def _recipe(wanted: Diagonal) -> Recipe:
    node, axes, starts, length = wanted
    if length == 0:
        return Recipe([], lambda: ir.full(0, node.dtype, wanted.shape))
    if isinstance(node.op, ir.Hint):
        return Recipe([wanted._replace(node=node.operands[0])], lambda answer: answer)
    if set(ir.identity_axes(node)) == set(axes) and isinstance(starts[0] - starts[1], int):
        return Recipe([], lambda: ir.full(starts[0] == starts[1], BOOL, wanted.shape))
    if node.op is ir.BROADCAST or node.op is ir.CONTRACTION:
        return _relabelled(wanted)
    if node.op in (ir.SLICE, ir.PAD) and node.params.axis in axes and node.params.step == 1:
        return _shifted(wanted)
    first, second = (node.op.drops_axes and ir.passing_axes(node, axis) for axis in axes)
    if not first or not second or None in (*first, *second):
        return Recipe([], lambda: _picked(wanted))
    needs = [
        Diagonal(x, (a, b), starts, length)
        for x, a, b in zip(node.operands, first, second, strict=True)
        if a is not None and b is not None
    ]
    shape = ir.with_size(node.shape, axes[0], length)
    return Recipe(needs, lambda *operands: without_axis(node, axes[1], operands, shape))


def _relabelled(wanted: Diagonal) -> Recipe:
    """In a broadcast or a contraction, the two axes' labels become one."""
    node, axes, starts, length = wanted
    *given, own = node.op.axis_labels(node)
    kept, merged = (own[axis] for axis in axes)
    needs = {
        position: Diagonal(x, (labels.index(kept), labels.index(merged)), starts, length)
        for position, (x, labels) in enumerate(zip(node.operands, given, strict=True))
        if kept in labels and merged in labels
    }

    def operand(x: Node, labels: Sequence[Hashable]) -> tuple[Node, list[Hashable]]:
        for label, start in zip((kept, merged), starts, strict=True):
            if label in labels:
                x = ir.slice_axis(x, labels.index(label), start, length)
        return x, [kept if label == merged else label for label in labels]

    def build(*answers: Node) -> Node:
        found = dict(zip(needs, answers, strict=True))
        parts = [
            (found[i], [y for y in labels if y != merged]) if i in found else operand(x, labels)
            for i, (x, labels) in enumerate(zip(node.operands, given, strict=True))
        ]
        result = [label for label in own if label != merged]
        if node.op is ir.BROADCAST:
            return ir.align(*parts[0], result, wanted.shape)
        return ir.contract(*parts[0], *parts[1], result, node.params.factors)

    return Recipe(list(needs.values()), build)


def _shifted(wanted: Diagonal) -> Recipe:
    """Through a slice or a pad of one of the two axes, it is another diagonal."""
    node, axes, starts, length = wanted
    (x,), (axis, offset, _, _) = node.operands, node.params
    side = axes.index(axis)
    start = starts[side] + (offset if node.op is ir.SLICE else -offset)
    moved = (start, starts[1]) if side == 0 else (starts[0], start)
    if node.op is ir.SLICE:
        return Recipe([Diagonal(x, axes, moved, length)], lambda answer: answer)
    before, after = -start, start + length - x.shape[axis]
    if not isinstance(before, int) or not isinstance(after, int):
        return Recipe([], lambda: _picked(wanted))
    before, after = max(0, before), max(0, after)
    inside = length - before - after
    if isinstance(inside, int) and inside <= 0:
        return Recipe([], lambda: ir.full(0, node.dtype, wanted.shape))
    need = Diagonal(x, axes, (moved[0] + before, moved[1] + before), inside)
    return Recipe([need], lambda answer: ir.pad(answer, wanted.axis, before, length))


def _picked(wanted: Diagonal) -> Node:
    """The diagonal of an array that has to be computed whole."""
    node, axes, (row, column), length = wanted
    others = ir.other_axes(node.ndim, axes)
    x = ir.transpose(node, (*axes, *others))
    rows, columns = x.shape[:2]
    if isinstance(rows, int) and isinstance(columns, int):  # a slice's step must be fixed
        flat = ir.reshape(ir.transpose(node, (*others, *axes)), (*x.shape[2:], rows * columns))
        picked = ir.slice_axis(flat, len(others), row * columns + column, length, columns + 1)
        return ir.move_axis(picked, len(others), wanted.axis)
    square = ir.slice_axis(ir.slice_axis(x, 0, row, length), 1, column, length)
    return ir.move_axis(ir.gather(square, [ir.iota(length)] * 2), 0, wanted.axis)
