"""Writing by NumPy's indexing rules: `x[key] = value`, `np.add.at`, and `x.at[key]`.

What is overwritten adds nothing to a derivative.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node, Patch
from graphc.tracing.indexing import Key, Mode, gather, locate, view_at
from graphc.tracing.operands import expand, flat, move_axes, to_node
from graphc.tracing.repeats import are_distinct, last_occurrences
from graphc.tracing.selection import Selection
from graphc.tracing.storage import IndexedStorage
from graphc.tracing.tracer import Tracer, is_weak
from graphc_runtime.dtypes import BOOL, INT32
from graphc_runtime.errors import DTypeError, ShapeError, TracingError
from graphc_runtime.sizes import Shape, product

Join = Callable[[Node, Node], Node]  # an element's new value, from its old one and that given


def overwrite(old: Node, new: Node) -> Node:
    return new


def add(a: Node, b: Node) -> Node:
    return ir.OR(a, b) if a.dtype == BOOL else ir.ADD(a, b)


def assign(
    array: Tracer,
    key: Any,
    value: Any,
    join: Join = overwrite,
    name: str = "assignment",
    mode: Mode = "raise",
) -> None:
    """Join `value` to the elements at `key`, once for each time that an index occurs."""
    if is_weak(array):
        raise TracingError(f"{name}: {array!r} stands for a Python number, which has no entries.")
    found = locate(array._shape, array.dtype, key, takes_traced_mask=True, mode=mode)
    given = to_node(value, name) if join is not overwrite else None
    is_integer = given and is_weak(value) and given.dtype.kind == "i" and array.dtype.kind == "u"
    if given and not (is_integer or np.can_cast(given.dtype, array.dtype, "same_kind")):
        raise DTypeError(f"{name}: cannot combine {given.type} with {array!r}, and keep its dtype.")
    values = to_node(value, name, array.dtype)
    is_view = isinstance(value, Tracer) and isinstance(value._storage, IndexedStorage)
    if is_view and join is overwrite and not found.mask and values is _read(array, found):
        return  # the second half of `x[k] += v`, whose first has written through the view
    write = _write_masked if found.mask else _write_indexed if found.arrays else _write_whole
    array._write(found.selection, lambda old: write(old, found, values, join), name)


def _read(array: Tracer, key: Key) -> Node:
    node = view_at(Tracer, array, key)._node
    return gather(node, key) if key.arrays else node


def write_at(view: Tracer, key: Key, values: Node) -> None:
    """Store values in the view that a key selects, at the key's arrays."""
    whole = Selection.whole(view._shape)
    view._write(whole, lambda old: _write_indexed(old, key, values, overwrite), "assignment")


def _fitted(values: Node, shape: Shape) -> Node:
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = ir.reshape(values, values.shape[1:])
    return expand(values, shape, "assignment")


def _write_whole(old: Node, key: Key, values: Node, join: Join) -> Node:
    return join(old, _fitted(values, old.shape))


def _write_masked(old: Node, key: Key, values: Node, join: Join) -> Node:
    """How many elements the mask selects is not known, so all must get the same value."""
    assert key.mask
    axis, mask = key.mask
    axes = range(axis, axis + mask.ndim)
    others = ir.other_axes(old.ndim, axes)
    rest = tuple(old.shape[other] for other in others)
    place = axis if key.stays_in_place else 0
    try:
        values = ir.reshape(_fitted(values, (*rest[:place], 1, *rest[place:])), rest)
    except ShapeError:
        raise TracingError(
            f"assignment: how many of {values.type} the mask {mask.type} takes depends on its "
            "values; assign a scalar, or use `gc.where(mask, new, x)`."
        ) from None
    values = ir.broadcast(values, old.shape, others)
    return ir.SELECT(ir.broadcast(mask, old.shape, axes), join(old, values), old)


def _write_indexed(old: Node, key: Key, values: Node, join: Join) -> Node | Patch:
    place, picks, first = ir.Place(tuple(key.arrays)), key.inside.shape, key.first_axis
    rest = tuple(old.shape[axis] for axis in place.rest(old.ndim))
    values = _fitted(values, (*rest[:first], *picks, *rest[first:]))
    values = move_axes(values, range(first, first + len(picks)), range(len(picks)))
    patch = Patch(values, key.inside, tuple(key.arrays.values()), place)
    if 0 in values.shape:
        return old
    if join is add:
        return _added(old, patch.writing(values, adds=True))
    if patch.is_single or are_distinct(patch, old.shape):
        patch = patch.writing(join(patch.read(old), values))
        is_small = not picks and not ir.is_long(old)
        return _selected(old, patch) if is_small else patch
    if join is not overwrite:
        return _one_by_one(old, patch, join)
    return patch._replace(active=last_occurrences(patch, old.shape))


def _added(old: Node, patch: Patch) -> Node | Patch:
    if patch.is_small_in(old.shape) and ir.is_long(old) and not ir.is_zero(old):
        return patch
    counted = patch.writing(ir.cast(patch.values, INT32)) if old.dtype == BOOL else patch
    total = ir.cast(counted.spread(old.shape), old.dtype)
    return total if ir.is_zero(old) else add(old, total)


def _selected(old: Node, patch: Patch) -> Node:
    is_written = ir.broadcast(patch.active, old.shape, ())
    for axis, index in zip(patch.place.indexed, patch.indices, strict=True):
        places = ir.cast(ir.iota(old.shape[axis]), index.dtype)
        is_there = ir.EQUAL(places, ir.broadcast(index, places.shape, ()))
        is_written = ir.AND(is_written, ir.broadcast(is_there, old.shape, [axis]))
    return ir.SELECT(
        is_written, ir.broadcast(patch.values, old.shape, patch.place.rest(old.ndim)), old
    )


def _one_by_one(old: Node, patch: Patch, join: Join) -> Node:
    """A loop over the indices, each step of which updates the array in place."""
    count, rest = product(patch.active.shape), patch.values.shape[patch.active.ndim :]
    xs = [ir.reshape(patch.values, (count, *rest)), *map(flat, (patch.active, *patch.indices))]

    def step(carries: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        (x,), (values, active, *indices) = carries, slices
        one = Patch(values, active, tuple(indices), patch.place)
        return [one.writing(join(one.read(x), values)).on(x)], []

    return ir.loop(ir.LoopSpec(count), step, [old], xs)[0][0]
