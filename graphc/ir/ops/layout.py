"""The primitives that give elements another shape: broadcast, transpose and reshape.

Simplification keeps a broadcast outermost, so that nothing is computed once for each copy.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.grids import Grid
from graphc.ir.node import MIXED, Kind, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.types import Axes, Index, Type, other_axes, renumbered, shifted, without
from graphc_runtime.dtypes import Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size, product, resolve


class Layout(Primitive):
    """It moves elements by rules that are known when compiling, and masks as it moves values."""

    linear = moves_elements = drops_axes = True
    kind = Kind.MAP

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0] and self.apply([masks[0]], node.params)

    def is_view(self, node: Node) -> bool:
        return True


class Broadcast(Layout):
    """Its transpose is a sum, which `derive/reverse.py` supplies."""

    class Params(NamedTuple):
        shape: Shape
        to_axes: Axes = ()  # where the operand's own axes stand

    folds = False

    def infer(self, operands: Operands, params: Any) -> Type:
        (x,), (shape, axes) = operands, params
        assert x.shape == tuple(shape[axis] for axis in axes) and list(axes) == sorted(axes)
        return x.dtype, shape

    def simplify(self, node: Node) -> Node | None:
        (x,), (shape, axes) = node.operands, node.params
        if x.op is BROADCAST:
            return broadcast(x.operands[0], shape, [axes[axis] for axis in x.params.to_axes])
        return x if x.ndim == node.ndim else None

    def fold_reader(self, node: Node, reader: Node) -> Node | None:
        return node.operands[0].op.fold_reader(node.operands[0], reader)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        expanded = np.expand_dims(values[0], other_axes(node.ndim, node.params.to_axes))
        return np.broadcast_to(expanded, [resolve(size, sizes) for size in node.shape])

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return broadcast(operands[0], (size, *node.shape), (0, *shifted(node.params.to_axes)))

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return node.params.to_axes, range(node.ndim)

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        return broadcast(operands[0], shape, renumbered(node.params.to_axes, axes))

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(at[axis] for axis in node.params.to_axes)


class Transpose(Layout):
    class Params(NamedTuple):
        axes: Axes  # of the operand, in their new order

    def infer(self, operands: Operands, params: Any) -> Type:
        assert sorted(params.axes) == list(range(operands[0].ndim))
        return operands[0].dtype, tuple(operands[0].shape[axis] for axis in params.axes)

    def simplify(self, node: Node) -> Node | None:
        (x,), order = node.operands, node.params.axes
        if list(order) == sorted(order):
            return x
        if x.op is TRANSPOSE:
            return transpose(x.operands[0], [x.params.axes[axis] for axis in order])
        if x.op is BROADCAST:
            core, axes = unbroadcast(x)
            core = transpose(core, [axes.index(axis) for axis in order if axis in axes])
            return broadcast(core, node.shape, sorted(order.index(axis) for axis in axes))
        return None

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return values[0].transpose(node.params.axes)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return transpose(cotangent, map(node.params.axes.index, range(node.ndim)))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return transpose(operands[0], (0, *shifted(node.params.axes)))

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return range(node.ndim), node.params.axes

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        order = node.params.axes
        return transpose(operands[0], renumbered(order, [order[axis] for axis in axes]))

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(at[node.params.axes.index(axis)] for axis in range(node.ndim))


class Reshape(Layout):
    """Unless it is a view, it shares the memory of its operand, which is stored."""

    class Params(NamedTuple):
        shape: Shape

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, params.shape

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

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return values[0].reshape([resolve(size, sizes) for size in node.shape])

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return reshape(cotangent, node.operands[0].shape)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return reshape(operands[0], (size, *node.shape))

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        excess = product(node.operands[0].shape) - product(node.shape)
        need = f"reshape: {node.operands[0].type} must have as many elements as {node.type}"
        return [Assumption(size, need) for size in (excess, -excess)]

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        before, after = _extents(node.operands[0].shape), _extents(node.shape)
        common = set(before) & set(after)
        return [[key if key in common else MIXED for key in keys] for keys in (before, after)]

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        return reshape(operands[0], shape)

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        (x,), sizes = operands, [node.shape[axis] for axis in axes]
        before, after = _extents(node.operands[0].shape), _extents(node.shape)
        is_aligned = without(before, x.axes) == without(after, axes)
        fits = is_aligned and x.pieces.size == product(sizes)
        return Grid(x.pieces.reshape(sizes), axes) if fits else None  # type: ignore[arg-type]

    def is_view(self, node: Node) -> bool:
        return only_adds_or_drops_ones(node)

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        long = (at[axis] for axis in _long_axes(node.shape))
        return tuple(Index() if n == 1 else next(long) for n in node.operands[0].shape)


BROADCAST = Broadcast("broadcast")
TRANSPOSE = Transpose("transpose")
RESHAPE = Reshape("reshape")


def broadcast(x: Node, shape: Shape, axes: Iterable[int]) -> Node:
    """`x` repeated to `shape`, in which its own axes stand at `axes`, in order."""
    return x if x.shape == shape else BROADCAST(x, shape=shape, to_axes=tuple(axes))


def unbroadcast(x: Node) -> tuple[Node, Axes]:
    """What `x` repeats, and the axes along which it may vary."""
    return (x.operands[0], x.params.to_axes) if x.op is BROADCAST else (x, tuple(range(x.ndim)))


def restrict(x: Node, axes: Sequence[int]) -> Node:
    """`x` with only `axes`, which must include all along which it varies."""
    core, varying = unbroadcast(x)
    return broadcast(core, tuple(x.shape[axis] for axis in axes), map(axes.index, varying))


def varying_axes(nodes: Iterable[Node]) -> Axes:
    return tuple(sorted({axis for node in nodes for axis in unbroadcast(node)[1]}))


def transpose(x: Node, order: Iterable[int]) -> Node:
    axes = tuple(order)
    return x if axes == tuple(range(x.ndim)) else TRANSPOSE(x, axes=axes)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = list(other_axes(x.ndim, [source]))
    order.insert(destination, source)
    return transpose(x, order)


def reshape(x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else RESHAPE(x, shape=shape)


def is_repeated(node: Node, axis: int) -> bool:
    """Whether the node is plainly the same at every index along an axis."""
    return axis not in unbroadcast(node)[1]


def align(x: Node, labels: Labels, order: Labels, shape: Shape) -> Node:
    """`x`, whose axes bear `labels`, transposed and broadcast to bear those of `order`."""
    places = [order.index(label) for label in labels]
    ordered = transpose(x, sorted(range(x.ndim), key=places.__getitem__))
    return broadcast(ordered, shape, sorted(places))


def only_adds_or_drops_ones(node: Node) -> bool:
    if node.op is not RESHAPE and node.op is not BROADCAST:
        return False
    before, after = ([size for size in x.shape if size != 1] for x in (node.operands[0], node))
    return before == after


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _extents(shape: Shape) -> list[tuple[Size, Size]]:
    """For each axis, the elements before it and its size, which a reshape that keeps it keeps."""
    return [(product(shape[:axis]), size) for axis, size in enumerate(shape)]
