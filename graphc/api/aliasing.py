"""Whether two arguments, traced or not, may share an element."""

import sys
from typing import Any

from graphc.tracing import Array
from graphc.tracing.selection import NEW, Span
from graphc.tracing.storage import IndexedStorage, Storage
from graphc_runtime.overlaps import overlap


def may_overlap(a: Any, b: Any) -> bool:
    if isinstance(a, Array) or isinstance(b, Array):
        return isinstance(a, Array) and isinstance(b, Array) and _views_meet(a, b)
    return overlap(a, b)


def owner_of(array: Array) -> Storage:
    storage = array._storage
    while isinstance(storage, IndexedStorage) or storage.may_alias:
        storage = storage.may_alias[0] if storage.may_alias else storage._owner  # type: ignore[attr-defined]
    return storage


def _views_meet(a: Array, b: Array) -> bool:
    if a._storage is not b._storage or not (a._selection and b._selection):
        return owner_of(a) is owner_of(b)
    views = a._selection, b._selection
    spans = (sorted(x for x in (*view.spans, *view.picks) if x.axis != NEW) for view in views)
    return all(_ranges_meet(_indices(x), _indices(y)) for x, y in zip(*spans, strict=True))


def _indices(span: Span) -> range:
    """Rising, and all that it may have if that depends on a named size."""
    _, start, length, step = span
    if isinstance(start, int) and isinstance(length, int):
        return range(start, start + length * step, step)[:: 1 if step > 0 else -1]
    return range(start, sys.maxsize, step) if isinstance(start, int) and step > 0 else range(2**62)


def _ranges_meet(a: range, b: range) -> bool:
    rest = a[max(0, -((a.start - b.start) // a.step)) :]
    return any(index in b for index in rest[: b.step])
