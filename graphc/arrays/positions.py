"""The functions that make indices, and those that are a `take` at indices they work out."""

from typing import Any

import numpy as np

from graphc import ir
from graphc.arrays.arranging import along, broadcast_arrays
from graphc.arrays.array import INTERNALS, Array
from graphc.arrays.creation import arange, array, asarray
from graphc.arrays.indexing import take, take_along_axis
from graphc.arrays.library import composite, operation, plain
from graphc.arrays.named_sizes import user_size
from graphc.arrays.operands import is_known, to_axis, to_int, to_node, to_shape
from graphc.arrays.shapes import broadcast_to, concatenate, expand_dims, moveaxis, ndim, stack
from graphc.arrays.tracing import tracing
from graphc.ir import Node
from graphc_runtime.dtypes import is_integer
from graphc_runtime.errors import IndexingError, ShapeError, TracingError
from graphc_runtime.sizes import product

# fmt: off
__all__ = [
    "choose", "delete", "diag_indices_from", "insert", "ix_", "tril_indices_from",
    "triu_indices_from", "unravel_index",
]
# fmt: on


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


class Flat:
    """`x.flat`, which indexes an array as if it had one axis."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __iter__(self) -> Any:
        return iter(self.array.flatten())

    def __getitem__(self, key: Any) -> Any:
        return self.array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[...] = self.array.flatten().at[key].set(value).reshape(self.array.shape)


INTERNALS["flat"] = Flat


@composite
def choose(a: Any, choices: Any) -> Any:
    """At each element, the choice whose number `a` gives."""
    numbers, *options = broadcast_arrays(a, *choices)
    numbers = numbers.astype(int) if numbers.dtype.kind == "b" else numbers
    return take_along_axis(stack(options), numbers[None], 0)[0]


def _with_axis(arr: Any, axis: Any, name: str) -> tuple[Any, int]:
    x = asarray(arr)
    return (x.ravel(), 0) if axis is None else (x, to_axis(axis, x.ndim, name))


def _edited(edit: Any, size: Any, obj: Any, *values: Any) -> Any:
    """What NumPy's `delete` or `insert` makes of the indices of an axis."""
    name, node = edit.__name__, None if isinstance(obj, slice) else to_node(obj, edit.__name__)
    if not isinstance(size, int) or (node and not is_known(node)):
        raise TracingError(
            f"{name}: several indices must be NumPy data, on an axis of fixed size; "
            "use slices and `gc.concatenate`."
        )
    try:
        return edit(
            np.arange(size),
            ir.compute([node])[0] if node and isinstance(obj, Array) else obj,
            *values,
        )
    except (IndexError, ValueError) as error:
        raise IndexingError(f"{name}: {error}.") from None


@composite
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """Without the entries at some indices. A single index may be an Array."""
    x, axis = _with_axis(arr, axis, "delete")
    size = x.shape[axis]
    if isinstance(obj, slice) or ndim(obj):
        return take(x, _edited(np.delete, size, obj), axis)
    places = arange(size - 1)
    return take(x, places + (places >= arange(size)[obj]), axis)


@composite
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """With values before the entries at some fixed indices."""
    x, axis = _with_axis(arr, axis, "insert")
    new, size = array(values, x.dtype, ndmin=x.ndim), x.shape[axis]
    if isinstance(obj, slice) or ndim(obj):
        count = len(_edited(np.insert, size, obj, 0)) - size
        count = new.shape[axis] if count == 1 else count  # one index takes any number of values
        new = broadcast_to(new, ir.with_size(x.shape, axis, count))
        order = _edited(np.insert, size, obj, size + np.arange(count))
        return take(concatenate([x, new], axis), order, axis)
    if isinstance(size, int) and not -size <= to_int(obj, "insert") <= size:
        raise IndexingError(f"insert: {obj} is out of range for an axis of size {size}.")
    new = moveaxis(new, 0, axis)
    new = broadcast_to(new, ir.with_size(x.shape, axis, new.shape[axis]))
    return concatenate([along(x, axis, obj), new, along(x, axis, obj, None)], axis)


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
            x = moveaxis(take(x, arange(count)[:, None] + arange(width), place), place + 1, -1)
    return to_node(x, name)


operation(_sliding_window_view, "lib.stride_tricks.sliding_window_view", gives="shared")
