"""The primitives that move elements without computing: broadcast, transpose, reshape, slice, pad
and concatenate.

Simplification keeps a broadcast outermost, so that nothing is computed once for each copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.node import Axes, Node, Params, Primitive, Type, other_axes, shifted, with_size
from graphc_runtime.dtypes import BOOL, Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size, is_never_negative, needs_no_check, product, resolve


class Layout(Primitive):
    """A linear primitive that moves liveness masks as it moves values."""

    linear = True

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        if not any(masks) and self is not PAD:
            return None
        pairs = zip(masks, node.operands, strict=True)
        return self.apply([mask or ir.full(True, BOOL, x.shape) for mask, x in pairs], node.params)


class Broadcast(Layout):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        (x,), (shape, axes) = operands, params
        assert x.shape == tuple(shape[axis] for axis in axes) and list(axes) == sorted(axes)
        return x.dtype, shape

    def simplify(self, node: Node) -> Node | None:
        (x,), (shape, axes) = node.operands, node.params
        if x.op is BROADCAST:
            return broadcast(x.operands[0], shape, [axes[axis] for axis in x.params[1]])
        return x if x.ndim == node.ndim else None

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        expanded = np.expand_dims(values[0], other_axes(node.ndim, node.params[1]))
        return np.broadcast_to(expanded, [resolve(size, sizes) for size in node.shape])

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return ir.SUM(cotangent, other_axes(node.ndim, node.params[1]))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return broadcast(operands[0], (size, *node.shape), (0, *shifted(node.params[1])))


class Transpose(Layout):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        assert sorted(params) == list(range(operands[0].ndim))
        return operands[0].dtype, tuple(operands[0].shape[axis] for axis in params)

    def simplify(self, node: Node) -> Node | None:
        (x,), order = node.operands, node.params
        if list(order) == sorted(order):
            return x
        if x.op is TRANSPOSE:
            return transpose(x.operands[0], [x.params[axis] for axis in order])
        if x.op is BROADCAST:
            core, axes = unbroadcast(x)
            core = transpose(core, [axes.index(axis) for axis in order if axis in axes])
            return broadcast(core, node.shape, sorted(order.index(axis) for axis in axes))
        return None

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return values[0].transpose(node.params)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return transpose(cotangent, [node.params.index(axis) for axis in range(node.ndim)])

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return transpose(operands[0], (0, *shifted(node.params)))


class Reshape(Layout):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return operands[0].dtype, params

    def simplify(self, node: Node) -> Node | None:
        (x,), shape = node.operands, node.shape
        if x.shape == shape:
            return x
        if product(x.shape) != product(shape):
            return None  # it stays, to have its assumption checked
        if x.op is RESHAPE and product(x.operands[0].shape) == product(shape):
            return reshape(x.operands[0], shape)
        core, axes = unbroadcast(x)
        if not axes:
            return broadcast(core, shape, ())
        before, after = _long_axes(x.shape), _long_axes(shape)
        if [x.shape[axis] for axis in before] != [shape[axis] for axis in after]:
            return None
        # Only axes of size one come and go: drop the old ones, and add the new by broadcasting.
        kept = [new for old, new in zip(before, after, strict=True) if old in axes]
        if len(kept) == node.ndim and core is x:
            return None
        return broadcast(reshape(core, tuple(shape[axis] for axis in kept)), shape, kept)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return values[0].reshape([resolve(size, sizes) for size in node.shape])

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return reshape(cotangent, node.operands[0].shape)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return reshape(operands[0], (size, *node.shape))

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        excess = product(node.operands[0].shape) - product(node.shape)
        need = f"reshape: {node.operands[0].type} must have as many elements as {node.type}"
        return [Assumption(size, need, node.origin) for size in (excess, -excess)]


class Slice(Layout):
    """`length` elements along `axis`, from `start`, `step` apart."""

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        axis, _, length, _ = params
        return operands[0].dtype, with_size(operands[0].shape, axis, length)

    def simplify(self, node: Node) -> Node | None:
        (x,), (axis, start, length, step) = node.operands, node.params
        if (start, length, step) == (0, x.shape[axis], 1):
            return x
        if x.op is PAD and x.params == (axis, start, x.shape[axis], step):
            return x.operands[0] if x.operands[0].shape == node.shape else None
        if x.op is SLICE and x.params[0] == axis and not _may_fail(node) and not _may_fail(x):
            _, first, _, stride = x.params
            return slice_axis(x.operands[0], axis, first + start * stride, length, step * stride)
        if x.op is CONCATENATE and x.params[0] == axis and step == 1:
            for part, offset in zip(x.operands, offsets(x), strict=True):
                if (offset, part.shape[axis]) == (start, length):
                    return part
        if x.op is BROADCAST and axis not in x.params[1] and not _may_fail(node):
            return broadcast(x.operands[0], node.shape, x.params[1])
        return _under_broadcast(node)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return values[0][_window(node, node, sizes)]

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, start, _, step = node.params
        return pad(cotangent, axis, start, node.operands[0].shape[axis], step)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, (node.params[0] + 1, *node.params[1:]))

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        return _window_fits(node, node, node.operands[0])


class Pad(Layout):
    """Zeros, `total` long along `axis`, that hold the operand where the same slice would read."""

    infer = Slice.infer
    batch = Slice.batch

    def simplify(self, node: Node) -> Node | None:
        (x,), (axis, start, total, step) = node.operands, node.params
        if (start, total, step) == (0, x.shape[axis], 1):
            return x
        return ir.zeros_like(node) if ir.is_zero(x) else _under_broadcast(node)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        result = np.zeros([resolve(size, sizes) for size in node.shape], node.dtype)
        result[_window(node, node.operands[0], sizes)] = values[0]
        return result

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, start, _, step = node.params
        return slice_axis(cotangent, axis, start, node.operands[0].shape[axis], step)

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        return _window_fits(node, node.operands[0], node)


class Concatenate(Layout):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        (axis,), first = params, operands[0]
        assert len({(x.dtype, with_size(x.shape, axis, 0)) for x in operands}) == 1
        return first.dtype, with_size(first.shape, axis, sum(x.shape[axis] for x in operands))

    def simplify(self, node: Node) -> Node | None:
        parts = [x for x in node.operands if x.shape[node.params[0]] != 0] or [node.operands[0]]
        if len(parts) == 1:
            return parts[0]
        if len(parts) < len(node.operands):
            return self.apply(parts, node.params)
        if all(x is parts[0] for x in parts) and ir.uniform_value(parts[0]) is not None:
            return ir.full_like(node, ir.uniform_value(parts[0]))
        return _under_broadcast(node)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return np.concatenate(values, node.params[0])

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        (axis,) = node.params
        length = node.operands[position].shape[axis]
        return slice_axis(cotangent, axis, offsets(node)[position], length)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, shifted(node.params))


BROADCAST = Broadcast("broadcast")
TRANSPOSE = Transpose("transpose")
RESHAPE = Reshape("reshape")
SLICE = Slice("slice")
PAD = Pad("pad")
CONCATENATE = Concatenate("concatenate")


def broadcast(x: Node, shape: Shape, axes: Iterable[int]) -> Node:
    """`x` repeated to `shape`, in which its own axes stand at `axes`, in order."""
    return x if x.shape == shape else BROADCAST.apply((x,), (shape, tuple(axes)))


def unbroadcast(x: Node) -> tuple[Node, Axes]:
    """What `x` repeats, and the axes along which it may vary."""
    return (x.operands[0], x.params[1]) if x.op is BROADCAST else (x, tuple(range(x.ndim)))


def restrict(x: Node, axes: Sequence[int]) -> Node:
    """`x` with only `axes`, which must include all along which it varies."""
    core, varying = unbroadcast(x)
    return broadcast(core, tuple(x.shape[axis] for axis in axes), map(axes.index, varying))


def varying_axes(nodes: Iterable[Node]) -> Axes:
    return tuple(sorted({axis for node in nodes for axis in unbroadcast(node)[1]}))


def transpose(x: Node, order: Iterable[int]) -> Node:
    return TRANSPOSE.apply((x,), tuple(order))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = list(other_axes(x.ndim, [source]))
    order.insert(destination, source)
    return transpose(x, order)


def reshape(x: Node, shape: Shape) -> Node:
    return RESHAPE.apply((x,), shape)


def slice_axis(x: Node, axis: int, start: Size, length: Size, step: int = 1) -> Node:
    return SLICE.apply((x,), (axis, start, length, 1 if length == 1 else step))


def pick(x: Node, axis: int, index: Size) -> Node:
    """The subarray at one index of an axis."""
    return reshape(slice_axis(x, axis, index, 1), x.shape[:axis] + x.shape[axis + 1 :])


def pad(x: Node, axis: int, start: Size, total: Size, step: int = 1) -> Node:
    return PAD.apply((x,), (axis, start, total, step))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    return CONCATENATE.apply(parts, (axis,))


def stack(parts: Sequence[Node], axis: int) -> Node:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenate([broadcast(x, shape, other_axes(len(shape), [axis])) for x in parts], axis)


def offsets(node: Node) -> list[Size]:
    """Where each operand of a concatenation starts."""
    starts: list[Size] = [0]
    for part in node.operands[:-1]:
        starts.append(starts[-1] + part.shape[node.params[0]])
    return starts


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _under_broadcast(node: Node) -> Node | None:
    """Do an operation on one axis before the broadcast along other axes."""
    axis = node.params[0]
    axes = sorted({axis, *varying_axes(node.operands)})
    if len(axes) == node.ndim:
        return None
    operands = [restrict(x, axes) for x in node.operands]
    core = node.op.apply(operands, (axes.index(axis), *node.params[1:]))
    return broadcast(core, node.shape, axes)


def _window(node: Node, part: Node, sizes: Mapping[str, int]) -> tuple[slice, ...]:
    axis, start, _, step = node.params
    start, length = resolve(start, sizes), resolve(part.shape[axis], sizes)
    stop = start + length * step
    window = slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)
    return (*[slice(None)] * axis, window)


def _window_fits(node: Node, part: Node, whole: Node) -> list[Assumption]:
    axis, start, _, step = node.params
    length, total = part.shape[axis], whole.shape[axis]
    ends = (start, start + (length - 1) * step)
    low, high = ends if step > 0 else ends[::-1]
    need = f"slice: {length} elements from index {start} must lie in axis {axis} of {whole.type}"
    if length == 1:
        need = f"index: {start} must lie in axis {axis} of {whole.type}"
    # Scaled by the length, since an empty window fits anywhere.
    rooms = [room * length for room in (low, total - 1 - high) if not is_never_negative(room)]
    return [Assumption(x, need, node.origin, length == 1) for x in rooms if not needs_no_check(x)]


def _may_fail(node: Node) -> bool:
    """Whether dropping this slice would drop a check that some call could fail."""
    return not all(is_never_negative(need.size) for need in node.op.assumptions(node))
