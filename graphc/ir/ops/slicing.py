"""The primitives that move elements along one axis: slice, pad and concatenate."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.grids import Grid
from graphc.ir.node import Kind, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops import leaves
from graphc.ir.ops.layout import BROADCAST, Layout, broadcast, reshape, restrict, varying_axes
from graphc.ir.types import Axes, Index, Type, other_axes, renumbered, with_size
from graphc_runtime.dtypes import BOOL, Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size, is_never_negative, needs_no_check, resolve


class AlongAxis(Primitive):
    """It works along `params.axis`. All other axes pass through it."""

    drops_axes = True

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params._replace(axis=node.params.axis + 1))

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return [range(node.ndim)] * (len(node.operands) + 1)

    def moves_along(self, node: Node, axis: int) -> bool:
        return bool(axis == node.params.axis)

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        (axis,) = renumbered([node.params.axis], axes)
        return self.apply(operands, node.params._replace(axis=axis))

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        axis, is_fixed = node.params.axis, all(isinstance(x, int) for x in node.params)
        if not (is_fixed and axis in axes and all(axis in x.axes for x in operands)):
            return None
        first = (np.moveaxis(x.pieces, axes.index(axis), 0) for x in operands)
        return Grid(np.moveaxis(self.on_pieces(node, *first), 0, axes.index(axis)), axes)

    def on_pieces(self, node: Node, *operands: Data) -> Data:
        """What it comes to on arrays of nodes that have its axis first."""
        raise NotImplementedError


class Window(NamedTuple):
    """Elements along `axis`, from `start`, `step` apart. `length` is the result's along it."""

    axis: int
    start: Size
    length: Size
    step: int = 1


class Slice(AlongAxis, Layout):
    Params = Window

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, with_size(operands[0].shape, params.axis, params.length)

    def simplify(self, node: Node) -> Node | None:
        (x,), (axis, start, length, step) = node.operands, node.params
        if (start, length, step) == (0, x.shape[axis], 1):
            return x
        if x.op is PAD and x.params == (axis, start, x.shape[axis], step):
            return x.operands[0] if x.operands[0].shape == node.shape else None
        if x.op is SLICE and x.params.axis == axis and _always_fits(node) and _always_fits(x):
            _, first, _, stride = x.params
            return slice_axis(x.operands[0], axis, first + start * stride, length, step * stride)
        if x.op is CONCATENATE and x.params.axis == axis and step == 1:
            for part, offset in zip(x.operands, offsets(x), strict=True):
                if (offset, part.shape[axis]) == (start, length):
                    return part
        if x.op is BROADCAST and axis not in x.params.to_axes and _always_fits(node):
            return broadcast(x.operands[0], node.shape, x.params.to_axes)
        return _under_broadcast(node)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return values[0][_numpy_index(node, node, sizes)]

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, start, _, step = node.params
        return pad(cotangent, axis, start, node.operands[0].shape[axis], step)

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        return _window_fits(node, node, node.operands[0])

    def on_pieces(self, node: Node, *operands: Data) -> Data:
        _, start, length, step = node.params
        return np.asarray(operands[0][start + step * np.arange(length)])

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        return _moved(at, node.params.axis, node.params.start, node.params.step)


class Pad(AlongAxis, Layout):
    """Zeros that hold the operand where the slice with the same start and step would read."""

    Params = Window
    infer = Slice.infer

    def simplify(self, node: Node) -> Node | None:
        (x,), (axis, start, total, step) = node.operands, node.params
        if (start, total, step) == (0, x.shape[axis], 1):
            return x
        return leaves.zeros_like(node) if leaves.is_zero(x) else _under_broadcast(node)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        result = np.zeros([resolve(size, sizes) for size in node.shape], node.dtype)
        result[_numpy_index(node, node.operands[0], sizes)] = values[0]
        return result

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, start, _, step = node.params
        return slice_axis(cotangent, axis, start, node.operands[0].shape[axis], step)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        pairs = zip(masks, node.operands, strict=True)
        return node.op.apply([m or leaves.full(True, BOOL, x.shape) for m, x in pairs], node.params)

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        return _window_fits(node, node.operands[0], node)

    def on_pieces(self, node: Node, *operands: Data) -> Data:
        (x,), (_, start, length, step) = operands, node.params
        padded = np.full((length, *x.shape[1:]), leaves.zeros_like(x.item(0)))
        padded[start + step * np.arange(len(x))] = x
        return padded

    def is_view(self, node: Node) -> bool:
        return bool(node.params.step == 1)

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        return _moved(at, node.params.axis, -node.params.start, 1)

    def guarded_axes(self, node: Node) -> Axes:
        return (node.params.axis,)


class Concatenate(AlongAxis, Layout):
    class Params(NamedTuple):
        axis: int

    kind = Kind.COPY

    def infer(self, operands: Operands, params: Any) -> Type:
        axis, first = params.axis, operands[0]
        assert len({(x.dtype, with_size(x.shape, axis, 0)) for x in operands}) == 1
        return first.dtype, with_size(first.shape, axis, sum(x.shape[axis] for x in operands))

    def simplify(self, node: Node) -> Node | None:
        parts = [x for x in node.operands if x.shape[node.params.axis] != 0] or [node.operands[0]]
        if len(parts) == 1:
            return parts[0]
        if len(parts) < len(node.operands):
            return self.apply(parts, node.params)
        if (
            all(x is parts[0] for x in parts)
            and (value := leaves.uniform_value(parts[0])) is not None
        ):
            return leaves.full_like(node, value)
        return _under_broadcast(node)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return np.concatenate(values, node.params.axis)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, start = node.params.axis, offsets(node)[position]
        return slice_axis(cotangent, axis, start, node.operands[position].shape[axis])

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return PAD.mask(node, masks) if any(masks) else None

    def on_pieces(self, node: Node, *operands: Data) -> Data:
        return np.concatenate(operands)

    def is_view(self, node: Node) -> bool:
        return False


SLICE = Slice("slice")
PAD = Pad("pad")
CONCATENATE = Concatenate("concatenate")


def slice_axis(x: Node, axis: int, start: Size, length: Size, step: int = 1) -> Node:
    if start == 0 and step == 1 and length == x.shape[axis]:  # the commonest slice by far
        return x
    return SLICE.apply((x,), Window(axis, start, length, 1 if length == 1 else step))


def pick(x: Node, axis: int, index: Size) -> Node:
    """The subarray at one index of an axis."""
    return reshape(slice_axis(x, axis, index, 1), x.shape[:axis] + x.shape[axis + 1 :])


def pad(x: Node, axis: int, start: Size, total: Size, step: int = 1) -> Node:
    is_whole = start == 0 and step == 1 and total == x.shape[axis]
    return x if is_whole else PAD.apply((x,), Window(axis, start, total, step))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    return CONCATENATE(*parts, axis=axis)


def stack(parts: Sequence[Node], axis: int) -> Node:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenate([broadcast(x, shape, other_axes(len(shape), [axis])) for x in parts], axis)


def offsets(node: Node) -> list[Size]:
    """Where each operand of a concatenation starts."""
    starts: list[Size] = [0]
    for part in node.operands[:-1]:
        starts.append(starts[-1] + part.shape[node.params.axis])
    return starts


def _under_broadcast(node: Node) -> Node | None:
    """Do an operation on one axis before the broadcast along other axes."""
    axis = node.params.axis
    axes = sorted({axis, *varying_axes(node.operands)})
    if len(axes) == node.ndim:
        return None
    operands = [restrict(x, axes) for x in node.operands]
    core = node.op.apply(operands, node.params._replace(axis=axes.index(axis)))
    return broadcast(core, node.shape, axes)


def _numpy_index(node: Node, part: Node, sizes: Sizes) -> tuple[slice, ...]:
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
    # Scaled by the length, since an empty window fits anywhere.
    rooms = [room * length for room in (low, total - 1 - high) if not is_never_negative(room)]
    if not rooms:
        return []
    need = f"slice: {length} elements from index {start} must lie in axis {axis} of {whole.type}"
    if length == 1:
        need = f"index: {start} must lie in axis {axis} of {whole.type}"
    return [Assumption(x, need, is_index=length == 1) for x in rooms if not needs_no_check(x)]


def _always_fits(node: Node) -> bool:
    """Otherwise, dropping this slice would drop a check that some call could fail."""
    return all(is_never_negative(need.size) for need in node.op.assumptions(node))


def _moved(at: tuple[Index, ...], axis: int, start: Size, step: int) -> tuple[Index, ...]:
    return (*at[:axis], at[axis].moved(step, start), *at[axis + 1 :])
