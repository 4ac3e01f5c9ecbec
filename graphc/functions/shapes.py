"""The functions that rearrange and join arrays, and those that ask about their types."""

from typing import Any

import numpy as np

from graphc import derive, ir
from graphc.functions.creation import asarray
from graphc.functions.decorators import operation, plain, shared, view
from graphc.ir import Node
from graphc.tracing.array import Array, user_size
from graphc.tracing.operands import (
    common_shape,
    expand,
    flat,
    move_axes,
    promote_arrays,
    stacked,
    to_axes,
    to_axis,
    to_int,
    to_node,
    to_shape,
    to_sizes,
)
from graphc.tracing.registry import FUNCTIONS
from graphc.tracing.tracer import is_weak
from graphc_runtime.dtypes import BOOL, DType, to_dtype
from graphc_runtime.errors import ArgumentError, AxisError, ShapeError, UnsupportedError
from graphc_runtime.sizes import Size, is_never_negative, product

# fmt: off
__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "concatenate", "diagonal",
    "expand_dims", "hstack", "matrix_transpose", "moveaxis", "ndim", "ravel", "reshape",
    "result_type", "shape", "size", "squeeze", "stack", "swapaxes", "transpose", "vstack",
]
# fmt: on


@shared
def reshape(a: Any, /, shape: Any, order: str = "C") -> Node:
    """The same elements in another shape, in which one size may be -1."""
    return _reshape(to_node(a, "reshape"), shape, order, "reshape")


@shared
def ravel(a: Any, order: str = "C") -> Node:
    """The elements along one axis."""
    return _reshape(to_node(a, "ravel"), -1, order, "ravel")


def _reshape(x: Node, shape: Any, order: str, name: str) -> Node:
    if order not in ("C", "F"):
        raise UnsupportedError(f"{name}: expected the order 'C' or 'F', got {order!r}.")
    asked, total = to_sizes(shape, name), product(x.shape)
    known = product(size for size in asked if size != -1)
    sizes = tuple(total // known if size == -1 and known != 0 else size for size in asked)
    excess = total - product(sizes)
    is_wrong = excess != 0 and (is_never_negative(excess) or is_never_negative(-excess))
    if is_wrong or asked.count(-1) > 1 or any(isinstance(s, int) and s < 0 for s in sizes):
        raise ShapeError(f"{name}: cannot give {x.type} the shape {asked}.")
    return ir.reshape(x, sizes) if order == "C" else _reverse(ir.reshape(_reverse(x), sizes[::-1]))


def _reverse(x: Node) -> Node:
    return ir.transpose(x, reversed(range(x.ndim)))


@view
def transpose(a: Any, axes: Any = None) -> Node:
    """The axes in another order; by default, reversed."""
    x = to_node(a, "transpose")
    if axes is None:
        return _reverse(x)
    order = to_axes(axes, x.ndim, "transpose")
    if len(order) != x.ndim:
        raise AxisError(f"transpose: expected {x.ndim} axes for {x.type}, got {axes}.")
    return ir.transpose(x, order)


@view
def swapaxes(a: Any, axis1: int, axis2: int) -> Node:
    """Two axes exchanged."""
    return _swap(to_node(a, "swapaxes"), axis1, axis2, "swapaxes")


@view
def matrix_transpose(x: Any, /) -> Node:
    """The last two axes exchanged."""
    return _swap(to_node(x, "matrix_transpose"), -2, -1, "matrix_transpose")


def _swap(x: Node, first: int, second: int, name: str) -> Node:
    first, second = to_axis(first, x.ndim, name), to_axis(second, x.ndim, name)
    return ir.transpose(x, ({first: second, second: first}.get(a, a) for a in range(x.ndim)))


@view
def moveaxis(a: Any, source: Any, destination: Any) -> Node:
    """Some axes moved to new places, with the others in their old order."""
    x = to_node(a, "moveaxis")
    old, new = to_axes(source, x.ndim, "moveaxis"), to_axes(destination, x.ndim, "moveaxis")
    if len(old) != len(new):
        raise AxisError(f"moveaxis: cannot move {len(old)} axes to {len(new)} places.")
    return move_axes(x, old, new)


@view
def squeeze(a: Any, axis: Any = None) -> Node:
    """Without axes of size one. A named axis always stays."""
    x = to_node(a, "squeeze")
    ones = [position for position, size in enumerate(x.shape) if size == 1]
    axes = ones if axis is None else to_axes(axis, x.ndim, "squeeze")
    if not set(axes) <= set(ones):
        raise ShapeError(f"squeeze: axis {axis} of {x.type} does not have size 1.")
    return ir.reshape(x, tuple(x.shape[kept] for kept in ir.other_axes(x.ndim, axes)))


@view
def expand_dims(a: Any, axis: Any) -> Node:
    """With new axes of size one."""
    x = to_node(a, "expand_dims")
    total = x.ndim + (len(axis) if isinstance(axis, list | tuple) else 1)
    axes, sizes = to_axes([None] if axis is None else axis, total, "expand_dims"), iter(x.shape)
    return ir.reshape(x, tuple(1 if new in axes else next(sizes) for new in range(total)))


@shared
def broadcast_to(array: Any, shape: Any) -> Node:
    """The array repeated to a shape."""
    return expand(to_node(array, "broadcast_to"), to_shape(shape, "broadcast_to"), "broadcast_to")


@shared
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    """A diagonal of two axes, as the last axis."""
    return diagonal_of(to_node(a, "diagonal"), offset, axis1, axis2, "diagonal")


def diagonal_of(x: Node, offset: int, first: int, second: int, name: str) -> Node:
    axes, offset = to_axes((first, second), x.ndim, name), to_int(offset, name)
    row, column = max(-offset, 0), max(offset, 0)
    rows, columns = (x.shape[axis] for axis in axes)
    spare = (rows - row) - (columns - column)
    if not isinstance(spare, int):
        raise ShapeError(f"{name}: cannot tell which of {rows} and {columns} is less in {x.type}.")
    length: Size = rows - row - max(spare, 0)
    length = max(length, 0) if isinstance(length, int) else length
    return derive.diagonal(x, (axes[0], axes[1]), (row, column), length)


def _parts(arrays: Any, dtype: Any, name: str) -> list[Node]:
    if not isinstance(arrays, list | tuple | np.ndarray | Array):
        raise ArgumentError(f"{name}: expected a list of arrays, got {type(arrays).__name__}.")
    if not len(arrays):
        raise ShapeError(f"{name}: expected at least one array.")
    return promote_arrays(list(arrays), name, None if dtype is None else to_dtype(dtype, name))


def _join(parts: list[Node], axis: int, name: str) -> Node:
    first, axis = parts[0], to_axis(axis, parts[0].ndim, name)
    for part in parts:
        if (
            part.ndim != first.ndim
            or ir.with_size(part.shape, axis, first.shape[axis]) != first.shape
        ):
            raise ShapeError(f"{name}: cannot join {first.type} and {part.type} along axis {axis}.")
    return ir.concatenate(parts, axis)


def _at_least(parts: list[Node], count: int) -> list[Node]:
    return [ir.reshape(x, (1,) * (count - x.ndim) + x.shape) for x in parts]


@operation
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Node:
    """Arrays joined along an axis that they have."""
    parts = _parts(arrays, dtype, "concatenate")
    return _join(list(map(flat, parts)) if axis is None else parts, axis or 0, "concatenate")


concat = concatenate


@operation
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Node:
    """Arrays of one shape joined along a new axis."""
    return stacked(_parts(arrays, dtype, "stack"), axis, "stack")


@operation
def vstack(tup: Any, *, dtype: Any = None) -> Node:
    """Arrays joined as rows."""
    return _join(_at_least(_parts(tup, dtype, "vstack"), 2), 0, "vstack")


@operation
def hstack(tup: Any, *, dtype: Any = None) -> Node:
    """Arrays joined as columns, or vectors end to end."""
    parts = _at_least(_parts(tup, dtype, "hstack"), 1)
    return _join(parts, min(parts[0].ndim - 1, 1), "hstack")


def shape(a: Any) -> tuple[Any, ...]:
    """The size of each axis."""
    return a.shape if isinstance(a, np.ndarray) else Array(to_node(a, "shape")).shape


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Any = None) -> Any:
    """The number of elements, in all or along axes."""
    sizes = shape(a)
    return product(sizes[position] for position in to_axes(axis, len(sizes), "size"))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that the arguments promote to."""

    def stand_in(x: Any) -> Any:
        return (x.dtype.type(0).item() if is_weak(x) else x.dtype) if isinstance(x, Array) else x

    return to_dtype(np.result_type(*map(stand_in, arrays_and_dtypes)), "result_type")


FUNCTIONS.update(shape=shape, ndim=ndim, size=size, result_type=result_type)


@plain
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    """The shape that the shapes broadcast to."""
    nodes = [ir.full(0, BOOL, to_shape(shape, "broadcast_shapes")) for shape in args]
    return tuple(map(user_size, common_shape(nodes, "broadcast_shapes")))


@plain
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    """The arrays, repeated to one shape."""
    arrays, name = list(map(asarray, args)), "broadcast_arrays"
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(
        x if to_shape(x.shape, name) == to_shape(shape, name) else broadcast_to(x, shape)
        for x in arrays
    )
