"""How the axes of a node relate to those of its operands."""

from collections.abc import Hashable, Sequence

from graphc import ir
from graphc.ir.node import Node
from graphc_runtime.sizes import product


def axis_labels(node: Node) -> Sequence[Sequence[Hashable]]:
    """A label for each axis of each operand and of the node; related axes have the same one."""
    op, params, own = node.op, node.params, range(node.ndim)
    if op is ir.BROADCAST:
        return params[1], own
    if op is ir.TRANSPOSE:
        return own, params
    if op is ir.CONTRACTION:
        return params[:3]
    if isinstance(op, ir.Reduction):
        return range(node.operands[0].ndim), ir.other_axes(node.operands[0].ndim, params)
    if op is ir.RESHAPE:
        before, after = (
            [(product(x.shape[:axis]), size) for axis, size in enumerate(x.shape)]
            for x in (node.operands[0], node)
        )
        common = set(before) & set(after)
        return [[key if key in common else "regrouped" for key in keys] for keys in (before, after)]
    if op is ir.GATHER or op is ir.SCATTER_ADD:
        indices, shared = node.operands[1:], params[0]
        picked = range((node if op is ir.GATHER else node.operands[0]).ndim)
        whole = [*picked[:shared], *range(-len(indices), 0), *picked[indices[0].ndim :]]
        first, last = (whole, picked) if op is ir.GATHER else (picked, whole)
        return first, *[picked[: indices[0].ndim]] * len(indices), last
    if isinstance(op, ir.Blockwise):
        return op.labels(node)
    if op is ir.CUSTOM_RULE:
        shared = range(params[2])
        return [[*shared, *["regrouped"] * (x.ndim - params[2])] for x in (*node.operands, node)]
    if op is ir.WITH_TRACE:
        return own, ir.other_axes(node.ndim, params), own
    if isinstance(op, ir.Elementwise | ir.Layout) or op in (
        ir.RECURRENCE,
        ir.SYMMETRIC,
        ir.WITH_MASK,
    ):
        return [own] * (len(node.operands) + 1)
    every = enumerate((*node.operands, node))  # of any other primitive, nothing is assumed
    return [[(position, axis) for axis in range(x.ndim)] for position, x in every]


def passing_axes(node: Node, axis: int) -> list[int | None] | None:
    """If each index along `axis` is computed from that index alone, the matching axis of each
    operand, or None for an operand that lacks it. Otherwise None."""
    *given, own = axis_labels(node)
    is_moved = (
        node.op in (ir.SLICE, ir.PAD, ir.CONCATENATE, ir.RECURRENCE) and axis == node.params[0]
    )
    if (
        is_moved
        or own[axis] == "regrouped"
        or (node.op is ir.SCATTER_ADD and own[axis] not in given[0])
    ):
        return None
    return [labels.index(own[axis]) if own[axis] in labels else None for labels in given]


def is_repeated(node: Node, axis: int) -> bool:
    """Whether the node is plainly the same at every index along an axis."""
    return axis not in ir.unbroadcast(node)[1]


def identity_axes(mask: Node) -> tuple[int, ...]:
    """If a mask is true exactly where two of its indices are equal, those two axes."""
    core, axes = ir.unbroadcast(mask)
    if core.op is not ir.EQUAL or core.ndim != 2 or core.shape[0] != core.shape[1]:
        return ()
    sides = [ir.unbroadcast(x) for x in core.operands]
    return axes if all(x.op is ir.IOTA for x, _ in sides) and sides[0][1] != sides[1][1] else ()
