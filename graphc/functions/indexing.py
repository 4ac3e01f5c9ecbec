"""`take`, the functions that make indices, and those that take or put where they work out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.creation import arange, asarray, zeros_like
from graphc.functions.decorators import from_operations, operation, plain
from graphc.functions.elementwise import where
from graphc.functions.shapes import (
    broadcast_arrays,
    expand_dims,
    moveaxis,
    ndim,
    stack,
)
from graphc.ir import Node
from graphc.tracing.array import Array, user_size
from graphc.tracing.context import tracing
from graphc.tracing.indexing import is_mask, is_position, to_entry
from graphc.tracing.operands import (
    common_shape,
    expand,
    flat,
    promote,
    to_axis,
    to_node,
    to_shape,
    to_size,
)
from graphc_runtime.dtypes import BOOL, INT64, is_integer
from graphc_runtime.errors import IndexingError, OptionError, ShapeError, UnsupportedError
from graphc_runtime.sizes import product

# fmt: off
__all__ = [
    "choose", "diag_indices_from", "ix_", "piecewise", "put_along_axis", "select", "take",
    "take_along_axis", "tril_indices_from", "triu_indices_from", "unravel_index",
]
# fmt: on


@operation
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Node:
    """The entries at integer indices along an axis, or in the flattened array."""
    if mode not in ("raise", "wrap", "clip"):
        raise OptionError(f"take: expected the mode 'raise', 'wrap' or 'clip', got {mode!r}.")
    x, entry = to_node(a, "take"), to_entry(indices, False)
    if not is_position(entry):
        raise IndexingError(f"take: expected integers as indices, got {indices!r}.")
    x, axis = (flat(x), 0) if axis is None else (x, to_axis(axis, x.ndim, "take"))
    if mode != "raise":
        places, size = Array(to_node(indices, "take", INT64)), Array(x).shape[axis]
        entry = places % size if mode == "wrap" else places.clip(0, size - 1)
    key = (*[slice(None)] * axis, entry.astype(INT64) if is_mask(entry) else entry)
    taken: Array = Array(x)[key]
    return taken._node


@operation
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Node:
    """For each row along an axis, the entries at that row's own indices."""
    name = "take_along_axis"
    x, places = to_node(arr, name), to_node(indices, name)
    x, axis = (flat(x), 0) if axis is None else (x, to_axis(axis, x.ndim, name))
    if not is_integer(places.dtype):
        raise IndexingError(f"{name}: expected integers as indices, got {places.type}.")
    if places.ndim != x.ndim:
        raise ShapeError(f"{name}: {x.type} and {places.type} must have as many axes.")
    pair = [ir.move_axis(y, axis, x.ndim - 1) for y in (x, ir.check_index(places, x.shape[axis]))]
    rows = common_shape([ir.full(0, BOOL, y.shape[:-1]) for y in pair], name)
    x, places = (expand(y, (*rows, y.shape[-1]), name) for y in pair)
    return ir.move_axis(ir.gather(x, [places], len(rows)), len(rows), axis)


@plain
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    """Write the values into each row along an axis, at that row's own indices."""
    name = "put_along_axis"
    x, places = to_node(arr, name), to_node(indices, name)
    if not is_integer(places.dtype):
        raise IndexingError(f"{name}: expected integers as indices, got {places.type}.")
    if places.ndim != (1 if axis is None else x.ndim):
        raise ShapeError(f"{name}: the indices {places.type} do not fit {x.type} with {axis=}.")
    if axis is None:
        arr.flat[indices] = values
        return
    key = [np.arange(n) if isinstance(n, int) else arange(user_size(n)) for n in x.shape]
    key = [row[(..., *[None] * (x.ndim - 1 - k))] for k, row in enumerate(key)]
    key[to_axis(axis, x.ndim, name)] = indices
    arr[tuple(key)] = values


@plain
def ix_(*args: Any) -> tuple[Any, ...]:
    """Vectors of integers, each along its own axis, so that together they index a block."""
    vectors = list(map(asarray, args))
    for x in vectors:
        if x.ndim != 1 or not is_integer(x.dtype):
            raise IndexingError(f"ix_: expected vectors of integers, got {to_node(x, 'ix_').type}.")
    return tuple(expand_dims(x, ir.other_axes(len(args), [k])) for k, x in enumerate(vectors))


@plain
def diag_indices_from(arr: Any) -> tuple[Any, ...]:
    """The indices of the main diagonal."""
    x = to_node(arr, "diag_indices_from")
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ShapeError(f"diag_indices_from: expected axes of one length, got {x.type}.")
    return (arange(user_size(x.shape[0])),) * x.ndim


def _fixed_matrix(arr: Any, name: str) -> Any:
    x = to_node(arr, name)
    if x.ndim != 2 or not all(isinstance(size, int) for size in x.shape):
        raise ShapeError(f"{name}: expected a matrix of fixed size, got {x.type}; use `gc.tri`.")
    return x.shape


@plain
def tril_indices_from(arr: Any, k: int = 0) -> Any:
    """The indices on and below the k-th diagonal of a matrix of fixed size."""
    rows, columns = _fixed_matrix(arr, "tril_indices_from")
    return np.tril_indices(rows, k, columns)


@plain
def triu_indices_from(arr: Any, k: int = 0) -> Any:
    """The indices on and above the k-th diagonal of a matrix of fixed size."""
    rows, columns = _fixed_matrix(arr, "triu_indices_from")
    return np.triu_indices(rows, k, columns)


@plain
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    """The index along each axis of places in the flattened array. Negative ones count back."""
    sizes = to_shape(shape, "unravel_index")
    places = arange(user_size(product(sizes)))
    places, strides = take(places, indices), (product(sizes[k + 1 :]) for k in range(len(sizes)))
    return tuple(places // user_size(s) % user_size(n) for s, n in zip(strides, sizes, strict=True))


@from_operations
def choose(a: Any, choices: Any) -> Any:
    """At each element, the choice whose number `a` gives."""
    numbers, *options = broadcast_arrays(a, *choices)
    numbers = numbers.astype(int) if numbers.dtype.kind == "b" else numbers
    return take_along_axis(stack(options), numbers[None], 0)[0]


def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Node:
    name = "sliding_window_view"
    widths, rank = to_shape(window_shape, name), ndim(x)
    axes = range(rank) if axis is None else np.atleast_1d(axis)
    if len(axes) != len(widths):
        raise ShapeError(f"{name}: expected {len(axes)} widths, got {widths}.")
    with tracing():
        x = asarray(x)
        for place, width in zip(axes, map(user_size, widths), strict=True):
            place = to_axis(place, rank, name)
            count = x.shape[place] - width + 1
            if isinstance(count, int) and count < 1:
                raise ShapeError(f"{name}: a window of {width} does not fit axis {place} of {x!r}.")
            x = moveaxis(Array(ir.windows(x._node, place, to_size(width, name))), place + 1, -1)
    return to_node(x, name)


operation(_sliding_window_view, "lib.stride_tricks.sliding_window_view", gives="shared")


@from_operations
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """The choice whose condition is the first to hold."""
    if len(condlist) != len(choicelist):
        raise ShapeError(f"select: got {len(condlist)} conditions and {len(choicelist)} choices.")
    *choices, result = promote([*choicelist, default], "select")
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@partial(from_operations, gives="array")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """The function or constant of the last condition that holds. One more is for where none does.
    Each function must work element by element."""
    x = asarray(x)
    is_one = not isinstance(condlist, list | tuple) and ndim(condlist) == 0
    is_one = is_one or (x.ndim > 0 and ndim(condlist[0]) == 0)
    conditions, pieces = [condlist] if is_one else list(condlist), list(funclist)
    if len(pieces) == len(conditions) + 1:
        conditions, pieces = [True, *conditions], [pieces[-1], *pieces[:-1]]
    if len(pieces) != len(conditions):
        count = len(conditions)
        raise ShapeError(f"piecewise: expected {count} or {count + 1} pieces, got {len(pieces)}.")
    result = zeros_like(x)
    for condition, piece in zip(conditions, pieces, strict=True):
        value = _of_each_element(piece, x, args, kw) if callable(piece) else piece
        result = where(condition, asarray(value, x.dtype), result)
        if result._shape != x._shape:
            raise ShapeError(f"piecewise: expected conditions and pieces of the shape of {x!r}.")
    return result


def _of_each_element(piece: Callable[..., Any], x: Array, args: Any, kw: Any) -> Any:
    """NumPy gives a piece only the elements that it is for. Here it gets all, which is the same
    unless it mixes them."""
    elements = ir.variable_like(flat(x._node), "elements")
    y = to_node(piece(Array(elements), *args, **kw), "piecewise")
    order = ir.dependents([y], [elements])
    is_constant = y is not elements and not order and y.shape in ((), (1,), elements.shape)
    if not is_constant and (y.ndim != 1 or y not in ir.row_axes(order, {elements: 0})):
        raise UnsupportedError(
            "piecewise: a function must work element by element, since which elements it gets "
            "depends on values; use `gc.where`, and reductions with `where=`."
        )
    (y,) = ir.substitute([expand(y, elements.shape, "piecewise")], {elements: flat(x._node)})
    return Array(ir.reshape(y, x._shape))
