"""The functions that flip, split, repeat, pad and edit arrays. NumPy's views are views here."""

import itertools
from typing import Any

import numpy as np

from graphc import ir, simplify
from graphc.functions import shapes
from graphc.functions.creation import arange, array, asarray, full
from graphc.functions.decorators import from_operations, plain
from graphc.functions.indexing import take
from graphc.functions.shapes import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    concatenate,
    expand_dims,
    moveaxis,
)
from graphc.tracing.array import Array, user_size
from graphc.tracing.operands import (
    is_known,
    to_axes,
    to_axis,
    to_int,
    to_node,
    to_shape,
)
from graphc.tracing.registry import FUNCTIONS
from graphc_runtime.errors import IndexingError, OptionError, ShapeError, TracingError

# fmt: off
__all__ = [
    "append", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "block", "column_stack",
    "delete", "dsplit", "dstack", "flip", "fliplr", "flipud", "hsplit", "insert", "meshgrid", "pad",
    "permute_dims", "repeat", "roll", "rot90", "split", "tile", "unstack", "vsplit",
]
# fmt: on

permute_dims = FUNCTIONS["permute_dims"] = shapes.transpose


def along(x: Any, axis: int, *bounds: Any) -> Any:
    """A slice of one axis."""
    return x[(*[slice(None)] * axis, slice(*bounds))]


@plain
def flip(m: Any, axis: Any = None) -> Any:
    """The entries in reverse order along the axes, or along all."""
    x = asarray(m)
    axes = to_axes(axis, x.ndim, "flip")
    return x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]


@plain
def flipud(m: Any) -> Any:
    """The rows in reverse order."""
    return flip(m, 0)


@plain
def fliplr(m: Any) -> Any:
    """The columns in reverse order."""
    return flip(m, 1)


@plain
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """The array turned by k right angles, from the first of two axes towards the second."""
    x = asarray(m)
    first, second = to_axes(axes, x.ndim, "rot90")
    for _ in range(k % 4):
        x = flip(x, second).swapaxes(first, second)
    return x


def _with_axes(arrays: Any, *keys: Any) -> Any:
    results = tuple(x[keys[x.ndim]] if x.ndim < len(keys) else x for x in map(asarray, arrays))
    return results[0] if len(results) == 1 else results


@plain
def atleast_1d(*arys: Any) -> Any:
    """Each array with at least one axis."""
    return _with_axes(arys, None)


@plain
def atleast_2d(*arys: Any) -> Any:
    """Each array with at least two axes."""
    return _with_axes(arys, (None, None), None)


@plain
def atleast_3d(*arys: Any) -> Any:
    """Each array with at least three axes."""
    return _with_axes(arys, (None, None, None), (None, ..., None), (..., None))


@plain
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """The parts between indices, or a number of nearly equal parts."""
    x, cuts = asarray(ary), indices_or_sections
    axis = to_axis(axis, x.ndim, "split")
    if not isinstance(cuts, list | tuple) and not np.ndim(cuts):
        count, size = _sections(cuts), x.shape[axis]
        lengths = [(size + count - 1 - part) // count for part in range(count - 1)]
        cuts = itertools.accumulate(lengths)
    return [along(x, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]


def _sections(count: Any) -> int:
    (count,) = to_shape((count,), "split")
    if not isinstance(count, int) or not count:
        raise ShapeError(f"split: expected a fixed, positive number of parts, got {count}.")
    return count


@plain
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """The parts between indices, or a number of equal parts."""
    x, cuts = asarray(ary), indices_or_sections
    if isinstance(cuts, list | tuple) or np.ndim(cuts):
        return array_split(x, cuts, axis)
    axis, count = to_axis(axis, x.ndim, "split"), _sections(cuts)
    size = x.shape[axis]
    if isinstance(size, int) and size % count:
        raise ShapeError(f"split: {size} entries do not make {count} equal parts.")
    length = size // count
    if not isinstance(size, int):  # the reshape has each call check that the parts are equal
        x = x.reshape(ir.with_size(x.shape, axis, length * count))
    return [along(x, axis, part * length, (part + 1) * length) for part in range(count)]


@plain
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """As `split`, between columns."""
    return split(ary, indices_or_sections, min(shapes.ndim(ary) - 1, 1))


@plain
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """As `split`, between rows."""
    return split(ary, indices_or_sections, 0)


@plain
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """As `split`, along the third axis."""
    return split(ary, indices_or_sections, 2)


@plain
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """The subarrays along an axis."""
    return tuple(moveaxis(x, axis, 0))


@plain
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    """The coordinates of every point of a grid."""
    if indexing not in ("xy", "ij"):
        raise OptionError(f"meshgrid: expected the indexing 'xy' or 'ij', got {indexing!r}.")
    axes = list(range(len(xi)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    pairs = zip(xi, axes, strict=True)
    lines = [expand_dims(shapes.ravel(x), ir.other_axes(len(xi), [axis])) for x, axis in pairs]
    return tuple(map(array, lines if sparse else broadcast_arrays(*lines)))


@from_operations
def column_stack(tup: Any) -> Any:
    """Vectors and matrices joined as columns."""
    return concatenate([x if shapes.ndim(x) > 1 else atleast_2d(x).T for x in tup], 1)


@from_operations
def dstack(tup: Any) -> Any:
    """Arrays joined along the third axis."""
    return concatenate(list(map(atleast_3d, tup)), 2)


@from_operations
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """Two arrays joined along an axis, or flattened and joined."""
    return concatenate([arr, values], axis)


@from_operations
def block(arrays: Any) -> Any:
    """An array assembled from nested lists of blocks."""

    def depth(x: Any) -> int:
        return 1 + max(map(depth, x), default=0) if isinstance(x, list) else 0

    def most_axes(x: Any) -> int:
        return max(map(most_axes, x), default=0) if isinstance(x, list) else shapes.ndim(x)

    def joined(x: Any, levels: int) -> Any:
        if isinstance(x, list) != (levels > 0):
            raise ShapeError("block: the lists must all be nested to the same depth.")
        if not levels:
            return array(x, ndmin=ndim)
        return concatenate([joined(part, levels - 1) for part in x], -levels)

    ndim = max(depth(arrays), most_axes(arrays))
    return joined(arrays, depth(arrays))


@from_operations
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """The entries moved along axes, around the ends. A shift may be an Array."""
    x = asarray(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    shifts, axes = (list(y) if shapes.ndim(y) else [y] for y in (shift, axis))
    (count,) = broadcast_shapes(len(shifts), len(axes))
    for step, place in zip((shifts * count)[:count], axes * count, strict=False):
        place = to_axis(place, x.ndim, "roll")
        size = x.shape[place]
        if isinstance(step, Array) or isinstance(size, Array):
            x = take(x, (arange(size) - step) % size, place)
        elif size:
            x = concatenate(split(x, [-step % size], place)[::-1], place)
    return x


def _repeated(x: Any, axis: int, count: Any, is_entrywise: bool) -> Any:
    (count,) = map(user_size, to_shape((count,), "repeat" if is_entrywise else "tile"))
    wider = expand_dims(x, axis + is_entrywise)
    copies = broadcast_to(wider, ir.with_size(wider.shape, axis + is_entrywise, count))
    return copies.reshape(ir.with_size(x.shape, axis, x.shape[axis] * count))


@from_operations
def tile(A: Any, reps: Any) -> Any:
    """The whole array repeated along each axis."""
    counts = to_shape(reps, "tile")
    x = array(A, ndmin=len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(x, axis, user_size(count), is_entrywise=False)
    return x


@from_operations
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Each entry repeated. The counts must be known while the graph is built."""
    x = shapes.ravel(a) if axis is None else asarray(a)
    axis = to_axis(axis or 0, x.ndim, "repeat")
    counts = to_node(repeats, "repeat")
    if counts.op is ir.SIZE:
        return _repeated(x, axis, repeats, is_entrywise=True)
    if not is_known(counts):
        raise TracingError(
            f"repeat: the shape of the result depends on the values of {counts.type}; "
            "pass the counts as NumPy data, or index with `gc.take`."
        )
    (known,) = simplify.compute([counts])
    if known.size == 1:
        return _repeated(x, axis, known.item(), is_entrywise=True)
    if known.shape != (x.shape[axis],):
        raise ShapeError(f"repeat: expected 1 or {x.shape[axis]} counts, got {counts.type}.")
    return take(x, np.arange(len(known)).repeat(to_shape(known, "repeat")), axis)  # type: ignore[arg-type]


@from_operations
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    """The array with borders, in the mode constant, edge, reflect, symmetric or wrap."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise OptionError(
            f"pad: expected the mode constant, edge, reflect, symmetric or wrap, got {mode!r}."
        )
    x = asarray(array)
    values = broadcast_to(asarray(constant_values, x.dtype), (x.ndim, 2))
    for axis, widths in enumerate(_pairs(pad_width, x.ndim)):
        before, after = map(user_size, to_shape(widths, "pad"))
        size = x.shape[axis]
        if mode == "constant":
            sides = zip((before, after), values[axis], strict=True)
            first, last = (full(ir.with_size(x.shape, axis, n), value) for n, value in sides)
        elif isinstance(size, int) and max(before, after) >= size:  # it goes round more than once
            x = take(x, np.pad(np.arange(size), (before, after), mode), axis)
            continue
        else:
            first, last = _border(x, axis, before, mode), _border(flip(x, axis), axis, after, mode)
            last = flip(last, axis)
        x = concatenate([first, x, last], axis)
    return x


def _pairs(widths: Any, count: int) -> list[list[Any]]:
    """A width before and after each axis. They may be named sizes, so NumPy cannot do this."""

    def spread(value: Any, length: int) -> list[Any]:
        items = list(value) if shapes.ndim(value) else [value]
        if len(items) not in (1, length):
            raise ShapeError(f"pad: the widths {widths} do not fit {count} axes.")
        return items * length if len(items) == 1 else items

    rows = spread(widths if shapes.ndim(widths) > 1 else [widths], count)
    return [spread(row, 2) for row in rows]


def _border(x: Any, axis: int, width: Any, mode: str) -> Any:
    """What comes before the start of an axis."""
    if width == 0:
        return along(x, axis, 0)
    if mode == "edge":
        return broadcast_to(along(x, axis, 1), ir.with_size(x.shape, axis, width))
    if mode == "wrap":
        return along(x, axis, -width, None)
    skipped = int(mode == "reflect")
    return flip(along(x, axis, skipped, skipped + width), axis)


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
            simplify.compute([node])[0] if node and isinstance(obj, Array) else obj,
            *values,
        )
    except (IndexError, ValueError) as error:
        raise IndexingError(f"{name}: {error}.") from None


@from_operations
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """Without the entries at some indices. A single index may be an Array."""
    x, axis = _with_axis(arr, axis, "delete")
    size = x.shape[axis]
    if isinstance(obj, slice) or shapes.ndim(obj):
        return take(x, _edited(np.delete, size, obj), axis)
    places = arange(size - 1)
    return take(x, places + (places >= arange(size)[obj]), axis)


@from_operations
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """With values before the entries at some fixed indices."""
    x, axis = _with_axis(arr, axis, "insert")
    new, size = array(values, x.dtype, ndmin=x.ndim), x.shape[axis]
    if isinstance(obj, slice) or shapes.ndim(obj):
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
