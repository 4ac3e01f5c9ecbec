"""Reading by NumPy's indexing rules: integers and slices become slices, and arrays one gather.

Bounds on a named axis cannot be clamped while the graph is built. They are taken to lie inside
it, and `ir` records that as an assumption to check at each call.
"""

from typing import Any

import numpy as np

from graphc import ir
from graphc.arrays.array import FUNCTIONS, Array, NamedSize
from graphc.arrays.library import as_view, operation
from graphc.arrays.operands import broadcast_together, holds_array, to_axis, to_node, to_size
from graphc.arrays.shapes import flat, move_axes
from graphc.ir import Node
from graphc_runtime import sizes
from graphc_runtime.dtypes import BOOL, INT64, Data
from graphc_runtime.errors import IndexingError, OptionError, ShapeError, TracingError
from graphc_runtime.signature import index_error
from graphc_runtime.sizes import Polynomial, Size

__all__ = ["take"]


def index(array: Any, key: Any) -> Array:
    """`array[key]`."""
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    result = Array(_read(to_node(array, "index"), entries))
    is_copy = any(_is_mask(entry) or getattr(entry, "ndim", 0) for entry in entries)
    return result if is_copy or not result.ndim else as_view(result, array)


FUNCTIONS["index"] = index


@operation
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Node:
    """The entries at integer indices along an axis, or in the flattened array."""
    if mode != "raise":
        raise OptionError(f"take: expected the mode 'raise', got {mode!r}; use `%` or `gc.clip`.")
    x, entry = to_node(a, "take"), _entry(indices)
    if not _is_position(entry):
        raise IndexingError(f"take: expected integers as indices, got {indices!r}.")
    x, axis = (flat(x), 0) if axis is None else (x, to_axis(axis, x.ndim, "take"))
    return _read(x, [*[slice(None)] * axis, entry.astype(INT64) if _is_mask(entry) else entry])


class Indexable(np.ndarray[Any, Any]):
    """NumPy data that also takes Arrays as indices, which NumPy has no protocol for."""

    def __getitem__(self, key: Any) -> Any:
        data = np.asarray(self)
        return index(data, key) if holds_array(key) else super().__getitem__(key)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Indexable)


def _entry(entry: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice, a size, NumPy data or an integer node."""
    if not _is_position(entry):
        return entry
    if isinstance(entry, NamedSize | int | np.integer) and not isinstance(entry, bool):
        return to_size(entry, "index")
    if holds_array(entry):
        return _traced_entry(to_node(entry, "index"))
    try:
        data = np.asarray(entry)
    except ValueError:
        raise IndexingError("index: the lists in an index must have equal lengths.") from None
    if data.dtype == BOOL:
        return data
    if data.dtype.kind not in "iu" and (data.size or isinstance(entry, np.ndarray)):
        raise _wrong_kind(f"{data.dtype} values" if data.ndim else repr(entry))
    return data.astype(INT64) if data.ndim else int(data)


def _traced_entry(node: Node) -> Any:
    if node.dtype.kind == "f":
        raise _wrong_kind(node.type)
    if node.dtype != BOOL:
        return node
    if not ir.is_computable([node]):
        raise TracingError(
            f"index: the shape that the mask {node.type} selects depends on its values; "
            "use `gc.where(mask, x, 0)`, or a NumPy mask."
        )
    return ir.compute([node])[0]


def _wrong_kind(got: str) -> IndexingError:
    return IndexingError(
        f"index: expected integers, slices, None, ... or integer or boolean arrays, got {got}."
    )


def _is_position(entry: Any) -> bool:
    return not (entry is None or entry is ... or isinstance(entry, slice))


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == BOOL


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _read(x: Node, entries: list[Any]) -> Node:
    spare = x.ndim - sum(map(_axes_taken, entries))
    if spare < 0:
        raise IndexingError(f"index: {x.ndim - spare} indices are too many for {x.type}.")
    if sum(entry is ... for entry in entries) > 1:
        raise IndexingError("index: only one `...` is allowed.")
    axis, arrays = 0, {}
    for entry in entries:
        if entry is None or (_is_mask(entry) and not entry.ndim):
            x = ir.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
            entry = slice(None) if entry is None else entry[None]
        if entry is ...:
            axis += spare
        elif isinstance(entry, slice):
            x, axis = _slice(x, axis, entry), axis + 1
        elif isinstance(entry, int | Polynomial):
            x = _pick(x, axis, entry)
        else:
            for indices in _positions(entry, x, axis) if _is_mask(entry) else [entry]:
                arrays[axis] = _checked(indices, x.shape[axis])
                axis += 1
    return _gather(x, arrays, _are_adjacent(entries)) if arrays else x


def _are_adjacent(entries: list[Any]) -> bool:
    """Whether the arrays' axes stay in place. Beside an array, an integer counts as one."""
    places = [place for place, entry in enumerate(entries) if _is_position(entry)]
    return places[-1] - places[0] < len(places)


def _gather(x: Node, arrays: dict[int, Node], stays_in_place: bool) -> Node:
    try:
        indices = broadcast_together(list(arrays.values()), "index")
    except ShapeError as error:
        raise IndexingError(error.message) from None
    picked = ir.gather(move_axes(x, arrays, range(len(arrays))), indices)
    first, count = min(arrays) if stays_in_place else 0, indices[0].ndim
    return move_axes(picked, range(count), range(first, first + count))


def _positions(mask: Data, x: Node, axis: int) -> tuple[Data, ...]:
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexingError(
            f"index: a mask of shape {mask.shape} does not fit {x.type} at axis {axis}."
        )
    return mask.nonzero()


def _checked(indices: Node | Data, size: Size) -> Node:
    """Indices that are in range and not negative. Known ones are checked now."""
    if isinstance(indices, Node) or not isinstance(size, int):
        return ir.check_index(to_node(indices, "index"), size)
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise index_error(int(outside[0]), size, None)
    if indices.shape == (size,) and (indices == np.arange(size)).all():
        return ir.iota(size)  # which a gather recognises, as in x[arange(n), labels]
    return to_node(np.where(indices < 0, indices + size, indices), "index")


def _from_start(position: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative whenever its names are large."""
    large = dict.fromkeys(sizes.names(position), 2**40)
    is_negative = sizes.resolve(position, large) < 0 and not sizes.names(position) - sizes.names(
        size
    )
    is_negative |= position != 0 and sizes.is_never_negative(-position)
    return position + size if is_negative else position


def _pick(x: Node, axis: int, position: Size) -> Node:
    size = x.shape[axis]
    if isinstance(position, int) and isinstance(size, int) and not -size <= position < size:
        raise index_error(position, size, None)
    return ir.pick(x, axis, _from_start(position, size))


def _slice(x: Node, axis: int, window: slice) -> Node:
    size = x.shape[axis]
    start, stop, step = map(_bound, (window.start, window.stop, window.step))
    step = 1 if step is None else step
    if step == 0 or not isinstance(step, int):
        raise ShapeError(f"slice: the step must be a fixed number other than 0, got {step}.")

    def place(bound: Size | None, default: Size) -> Size:
        if isinstance(bound, int) and isinstance(size, int):
            return slice(bound, None, step).indices(size)[0]
        return default if bound is None else _from_start(bound, size)

    first, last = (0, size) if step > 0 else (size - 1, -1)
    start, stop = place(start, first), place(stop, last)
    length = ((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step)
    if isinstance(length, int) and length <= 0:
        start, length = 0, 0
    return ir.slice_axis(x, axis, start, length, step)


def _bound(value: Any) -> Size | None:
    if isinstance(value, Array) and not isinstance(value, NamedSize):
        raise TracingError(
            f"slice: a bound cannot depend on the value of {value!r}; index with "
            "`start + gc.arange(length)`, or list the argument in `static_argnums`."
        )
    return None if value is None else to_size(value, "slice")
