"""Reading by NumPy's indexing rules: integers and slices become slices, and arrays one gather.

Bounds on a named axis cannot be clamped while the graph is built. They are taken to lie inside
it, and `ir` records that as an assumption to check at each call.
"""

import functools
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from graphc import ir, simplify
from graphc.ir import Node
from graphc.tracing.conditions import is_collecting
from graphc.tracing.context import IN_LOOP
from graphc.tracing.operands import (
    broadcast_together,
    expand,
    holds_array,
    move_axes,
    to_node,
    to_size,
)
from graphc.tracing.selection import NEW, Selection, Span
from graphc.tracing.tracer import SizeTracer, Tracer
from graphc_runtime import sizes
from graphc_runtime.dtypes import BOOL, INT64, Data, DType, type_text
from graphc_runtime.errors import IndexingError, ShapeError, TracingError
from graphc_runtime.signature import index_error
from graphc_runtime.sizes import Polynomial, Shape, Size

T = TypeVar("T", bound=Tracer)
Mode = Literal["raise", "clip", "drop"]  # what becomes of an index that is out of range


class Key(NamedTuple):
    """An index, taken apart: a view, and the arrays that then index some of the view's axes."""

    selection: Selection
    arrays: dict[int, Node]  # of one shape, and in range
    stays_in_place: bool  # whether the arrays' axes replace those they index, or go first
    mask: tuple[int, Node] | None  # one that is known only at run time, and its first axis
    inside: Node  # of the arrays' shape: false where an index was out of range, and is dropped

    @property
    def first_axis(self) -> int:
        return min(self.arrays) if self.stays_in_place else 0


def to_entry(entry: Any, takes_traced_mask: bool) -> Any:
    """One part of a key as None, Ellipsis, a slice, a size, NumPy data or an integer node."""
    if not is_position(entry):
        return entry
    if isinstance(entry, SizeTracer | int | np.integer) and not isinstance(entry, bool):
        return to_size(entry, "index")
    if isinstance(entry, Polynomial):
        return entry
    if isinstance(entry, Node) or holds_array(entry):
        return _traced_entry(to_node(entry, "index"), takes_traced_mask)
    try:
        data = np.asarray(entry)
    except ValueError:
        raise IndexingError("index: the lists in an index must have equal lengths.") from None
    if data.dtype == BOOL:
        return data
    if data.dtype.kind not in "iu" and (data.size or isinstance(entry, np.ndarray)):
        raise _wrong_kind(f"{data.dtype} values" if data.ndim else repr(entry))
    return data.astype(INT64) if data.ndim else int(data)


def _traced_entry(node: Node, takes_traced_mask: bool) -> Any:
    if node.dtype.kind in "fc":
        raise _wrong_kind(node.type)
    if node.dtype != BOOL:
        return node
    if ir.is_computable([node]):
        return simplify.compute([node])[0]
    if not takes_traced_mask:
        raise unknown_count(node)
    return node


def unknown_count(mask: Node) -> TracingError:
    return TracingError(
        f"index: the shape that the mask {mask.type} selects depends on its values; "
        "use `gc.where(mask, x, 0)`, or a NumPy mask."
    )


def _wrong_kind(got: str) -> IndexingError:
    return IndexingError(
        f"index: expected integers, slices, None, ... or integer or boolean arrays, got {got}."
    )


def is_position(entry: Any) -> bool:
    return not (entry is None or entry is ... or isinstance(entry, slice))


def is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray | Node) and entry.dtype == BOOL


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if is_mask(entry) else 1


def locate(
    shape: Shape, dtype: DType, key: Any, takes_traced_mask: bool = False, mode: Mode = "raise"
) -> Key:
    """What `key` means for an array of this type."""
    entries = [to_entry(x, takes_traced_mask) for x in (key if isinstance(key, tuple) else (key,))]
    spans: list[Span] = []
    picks: list[Span] = []
    arrays: dict[int, Node] = {}
    masks: list[tuple[int, Node]] = []
    insides = [ir.full(True, BOOL, ())]
    axis = 0
    for entry in _without_ellipsis(entries, shape, dtype):
        if (
            mode != "raise"
            and isinstance(entry, int | Polynomial)
            and _may_miss(entry, shape[axis])
        ):
            entry = ir.size_value(entry)
        if entry is None:
            spans.append(Span(NEW))
        elif isinstance(entry, slice):
            spans.append(_slice(axis, shape[axis], entry))
        elif isinstance(entry, int | Polynomial):
            picks.append(_pick(axis, shape[axis], entry))
        else:
            taken = Selection.whole(shape).spans[axis : axis + _axes_taken(entry)]
            if is_mask(entry) and entry.shape != tuple(span.length for span in taken):
                raise IndexingError(
                    f"index: a mask of shape {entry.shape} does not fit "
                    f"{type_text(dtype, shape)} at axis {axis}."
                )
            if is_mask(entry) and isinstance(entry, Node):
                masks.append((len(spans), entry))
                spans += taken
            else:
                lists = np.atleast_1d(entry).nonzero() if is_mask(entry) else [entry]
                for indices, span in zip(lists, taken or [Span(NEW)], strict=True):
                    if mode == "raise":
                        arrays[len(spans)] = _checked(indices, span.length)
                    else:
                        arrays[len(spans)], inside = _clipped(indices, span.length)
                        insides += [inside] * (mode == "drop")
                    spans.append(span)
        axis += _axes_taken(entry)
    if masks and len(masks) + len(arrays) > 1:
        raise unknown_count(masks[0][1])
    selection, mask = Selection(tuple(spans), tuple(picks)), masks[0] if masks else None
    arrays = _of_one_shape(arrays)
    picked = next((x.shape for x in arrays.values()), ())
    inside = functools.reduce(ir.AND, (expand(x, picked, "index") for x in insides))
    return Key(selection, arrays, _are_adjacent(entries), mask, inside)


def _without_ellipsis(entries: list[Any], shape: Shape, dtype: DType) -> list[Any]:
    taken = sum(map(_axes_taken, entries))
    if taken > len(shape):
        raise IndexingError(f"index: {taken} indices are too many for {type_text(dtype, shape)}.")
    place, *more = [place for place, x in enumerate(entries) if x is ...] or [len(entries)]
    if more:
        raise IndexingError("index: only one `...` is allowed.")
    return [*entries[:place], *[slice(None)] * (len(shape) - taken), *entries[place + 1 :]]


def _of_one_shape(arrays: dict[int, Node]) -> dict[int, Node]:
    try:
        return dict(zip(arrays, broadcast_together(list(arrays.values()), "index"), strict=True))
    except ShapeError as error:
        raise IndexingError(error.message) from None


def _are_adjacent(entries: list[Any]) -> bool:
    """Whether the arrays' axes stay in place. Beside an array, an integer counts as one."""
    places = [place for place, entry in enumerate(entries) if is_position(entry)]
    return not places or places[-1] - places[0] < len(places)


def view_at(kind: type[T], array: Tracer, key: Key) -> T:
    """The view that the key's integers and slices select."""
    view = kind._view_of(array, key.selection)
    if is_collecting():  # what is made from it may be measured too, and then dropped
        view._measured()
    return view


def gather(x: Node, key: Key, filler: Node | None = None) -> Node:
    """What the key's arrays select from the node of that view, with `filler` for those dropped."""
    indices = list(key.arrays.values())
    picked = ir.gather(move_axes(x, key.arrays, range(len(indices))), indices)
    first, count = key.first_axis, indices[0].ndim
    if filler:
        inside = ir.broadcast(key.inside, picked.shape, range(count))
        picked = ir.SELECT(inside, picked, ir.broadcast(filler, picked.shape, ()))
    return move_axes(picked, range(count), range(first, first + count))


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


def _may_miss(position: Size, size: Size) -> bool:
    return not (isinstance(position, int) and isinstance(size, int) and -size <= position < size)


def _clipped(indices: Node | Data, size: Size) -> tuple[Node, Node]:
    """The nearest indices that are in range, and where they were so. Negative ones count back."""
    given = to_node(indices, "index")
    x = ir.cast(given, INT64)
    zero, length = ir.zeros_like(x), ir.broadcast(ir.size_value(size), x.shape, ())
    x = ir.SELECT(ir.LESS(x, zero), length if given.dtype.kind == "u" else ir.ADD(x, length), x)
    clipped = ir.MAXIMUM(ir.MINIMUM(x, ir.plus(length, -1)), zero)
    return clipped, ir.EQUAL(clipped, x)


def _from_start(position: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative whenever its names are large."""
    large = dict.fromkeys(sizes.names(position), 2**40)
    is_negative = sizes.resolve(position, large) < 0 and not sizes.names(position) - sizes.names(
        size
    )
    is_negative |= position != 0 and sizes.is_never_negative(-position)
    return position + size if is_negative else position


def _pick(axis: int, size: Size, position: Size) -> Span:
    if isinstance(position, int) and isinstance(size, int) and not -size <= position < size:
        raise index_error(position, size, None)
    return Span(axis, _from_start(position, size))


def _slice(axis: int, size: Size, window: slice) -> Span:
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
    return Span(axis, start, length, step)


def _bound(value: Any) -> Size | None:
    if isinstance(value, Tracer) and not isinstance(value, SizeTracer):
        static = "" if IN_LOOP.get() else ", or list the argument in `static_argnums`"
        raise TracingError(
            f"slice: a bound cannot depend on the value of {value!r}; in place of `i:i + 3`, "
            f"index with `i + np.arange(3)`{static}."
        )
    return None if value is None else to_size(value, "slice")
