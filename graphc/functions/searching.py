"""Searching and counting, made from the reductions."""

from typing import Any

import numpy as np

from graphc import ir
from graphc.functions import elementwise, reductions
from graphc.functions.creation import arange, asarray, zeros_like
from graphc.functions.decorators import from_operations
from graphc.functions.elementwise import isnan, maximum, minimum
from graphc.functions.shapes import concatenate, expand_dims
from graphc.functions.sorting import sort
from graphc.tracing.array import Array
from graphc.tracing.operands import holds_array, to_axis
from graphc_runtime.dtypes import INT64
from graphc_runtime.errors import OptionError, ShapeError

__all__ = ["argmax", "argmin", "count_nonzero", "isin", "searchsorted"]


SHORT_TABLE = 16  # up to this length, comparing with every entry beats a binary search
NAMED_STEPS = 32  # of a search in a table of a named size
SEARCH_STEP, SORT_STEP = 8, 40  # what a step of each costs, in comparisons of one pair


@from_operations
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """How many entries along the axes are not zero."""
    return asarray(a, bool).sum(axis, keepdims=keepdims)


def _place_of(extremum: Any, a: Any, axis: Any, keepdims: bool, name: str) -> Any:
    x = asarray(a)
    if axis is None:
        place = _place_of(extremum, x.ravel(), 0, False, name)
        return place[(None,) * x.ndim] if keepdims else place
    axis = to_axis(axis, x.ndim, name)
    if x.shape[axis] == 0:
        raise ShapeError(f"{name}: axis {axis} of {x!r} must not be empty.")
    places = expand_dims(arange(x.shape[axis]), ir.other_axes(x.ndim, [axis]))
    is_best = (x == extremum(x, axis, keepdims=True)) | isnan(x)
    return elementwise.where(is_best, places, x.shape[axis]).min(axis, keepdims=keepdims)


@from_operations
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The index of the first largest entry, or of the first NaN."""
    return _place_of(reductions.max, a, axis, keepdims, "argmax")


@from_operations
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The index of the first smallest entry, or of the first NaN."""
    return _place_of(reductions.min, a, axis, keepdims, "argmin")


@from_operations
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """Where each of `v` would go in a sorted vector."""
    if side not in ("left", "right"):
        raise OptionError(f"searchsorted: expected the side 'left' or 'right', got {side!r}.")
    table, v = asarray(a) if sorter is None else asarray(a)[sorter], asarray(v)
    if table.ndim != 1:
        raise ShapeError(f"searchsorted: expected a vector to search, got {table!r}.")

    def precedes(entry: Any, value: Any) -> Any:  # NaN sorts last
        if side == "right":
            return (entry <= value) | isnan(value)
        return ~(entry >= value) & ~isnan(entry)

    (length,) = table.shape
    if isinstance(length, int) and length <= SHORT_TABLE:
        return precedes(table, v[..., None]).sum(-1)
    is_named = isinstance(length, Array)
    table = concatenate([table, zeros_like(table, shape=1)]) if is_named else table  # never empty
    count = zeros_like(v, INT64)
    for bit in reversed(range(NAMED_STEPS if is_named else length.bit_length())):
        trial = count + 2**bit
        entry = _entries(table, maximum(minimum(trial, length) - 1, 0))
        count = elementwise.where((trial <= length) & precedes(entry, v), trial, count)
    return count


@from_operations
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """Whether each element is among the others. `assume_unique` and `kind` change nothing."""
    if kind not in (None, "sort", "table"):
        raise OptionError(f"isin: expected the kind None, 'sort' or 'table', got {kind!r}.")
    x, table = asarray(element), asarray(test_elements).ravel()
    is_known = not holds_array(test_elements)
    if not _pays_to_search(x.size, table.size, 0 if is_known else SORT_STEP):
        found = _by_pairs(x, table)
    elif isinstance(table.size, int):
        found = _by_search(x, asarray(np.sort(test_elements, None)) if is_known else sort(table))
    else:  # each call chooses
        is_long = asarray(table.size > SEARCH_STEP * NAMED_STEPS, INT64)._node
        with ir.recording() as made:
            ways = [_by_pairs(x, table)._node], [_by_search(x, sort(table))._node]
        found = Array(ir.switch(is_long, ways, made=made)[0])
    return ~found if invert else found


def _by_pairs(x: Any, table: Any) -> Any:
    return (x[..., None] == table).any(-1)


def _by_search(x: Any, table: Any) -> Any:
    place, padded = searchsorted(table, x), concatenate([table, zeros_like(table, shape=1)])
    return (_entries(padded, place) == x) & (place < table.size)


def _entries(table: Any, places: Any) -> Any:
    return Array(ir.gather(table._node, [places._node]))


def _pays_to_search(elements: Any, entries: Any, sort_step: int) -> bool:
    """Whether to sort and search costs less than to compare all pairs. A named size is large."""
    n, m = (x if isinstance(x, int) else 2**20 for x in (elements, entries))
    return n * m > (SEARCH_STEP * n + sort_step * m) * m.bit_length()
