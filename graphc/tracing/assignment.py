"""Writing by NumPy's indexing rules: `x[key] = value`, `np.add.at`, and `x.at[key]`.

What is overwritten is dropped by a slice or a select, so it adds nothing to a derivative.
"""

import math
from typing import Any

import numpy as np

from graphc import ir, simplify
from graphc.ir import Node
from graphc.tracing.indexing import Key, gather, locate, view_at
from graphc.tracing.operands import expand, flat, move_axes, to_node
from graphc.tracing.selection import Selection
from graphc.tracing.storage import IndexedStorage
from graphc.tracing.tracer import Tracer, is_weak
from graphc_runtime.dtypes import BOOL, INT32, INT64
from graphc_runtime.errors import DTypeError, ShapeError, TracingError
from graphc_runtime.sizes import Shape, Size, product

RADIX = 32  # the weights 2 ** (32 * digit) fit a float64, and so do sums of 2 ** 31 of them


def assign(array: Tracer, key: Any, value: Any, adds: bool = False) -> None:
    """Store `value` at `key`, or add it there once for each time that an index occurs."""
    name = "add.at" if adds else "assignment"
    if is_weak(array):
        raise TracingError(f"{name}: {array!r} stands for a Python number, which has no entries.")
    found = locate(array._shape, array.dtype, key, takes_traced_mask=True)
    if adds and not np.can_cast(to_node(value, name).dtype, array.dtype, "same_kind"):
        raise DTypeError(f"{name}: cannot add {to_node(value, name).type} to {array!r}.")
    values = to_node(value, name, array.dtype)
    is_view = isinstance(value, Tracer) and isinstance(value._storage, IndexedStorage)
    if is_view and not adds and not found.mask and values is _read(array, found):
        return  # the second half of `x[k] += v`, whose first has written through the view
    write = _write_masked if found.mask else _write_indexed if found.arrays else _write_whole
    array._write(found.selection, lambda old: write(old, found, values, adds), name)


def _read(array: Tracer, key: Key) -> Node:
    node = view_at(Tracer, array, key)._node
    return gather(node, key) if key.arrays else node


def write_at(view: Tracer, key: Key, values: Node) -> None:
    """Store values in the view that a key selects, at the key's arrays."""
    whole = Selection.whole(view._shape)
    view._write(whole, lambda old: _write_indexed(old, key, values, False), "assignment")


def _fitted(values: Node, shape: Shape) -> Node:
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = ir.reshape(values, values.shape[1:])
    return expand(values, shape, "assignment")


def _sum(a: Node, b: Node) -> Node:
    return ir.OR(a, b) if a.dtype == BOOL else ir.ADD(a, b)


def _write_whole(old: Node, key: Key, values: Node, adds: bool) -> Node:
    values = _fitted(values, old.shape)
    return _sum(old, values) if adds else values


def _write_masked(old: Node, key: Key, values: Node, adds: bool) -> Node:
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
    return ir.SELECT(
        ir.broadcast(mask, old.shape, axes), _sum(old, values) if adds else values, old
    )


def _write_indexed(old: Node, key: Key, values: Node, adds: bool) -> Node:
    indices, count = list(key.arrays.values()), len(key.arrays)
    old = move_axes(old, key.arrays, range(count))
    picks, rest, first = indices[0].shape, old.shape[count:], key.first_axis
    values = _fitted(values, (*rest[:first], *picks, *rest[first:]))
    values = move_axes(values, range(first, first + len(picks)), range(len(picks)))
    new = _added(old, indices, values) if adds else _replaced(old, indices, values)
    return move_axes(new, range(count), key.arrays)


def _added(old: Node, indices: list[Node], values: Node) -> Node:
    values = ir.cast(values, INT32) if old.dtype == BOOL else values
    total = ir.cast(ir.scatter_add(values, indices, 0, old.shape), old.dtype)
    return total if ir.is_zero(old) else _sum(old, total)


def _replaced(old: Node, indices: list[Node], values: Node) -> Node:
    """Each element looks up the value that it gets, so no two writes meet."""
    count, picks = len(indices), indices[0].ndim
    indexed, rest = old.shape[:count], old.shape[count:]
    if all(ir.is_repeated(values, axis) or values.shape[axis] == 1 for axis in range(picks)):
        owners = ir.scatter_add(ir.full(1, INT64, indices[0].shape), indices, 0, indexed)
        for _ in range(picks):
            values = _one_copy(values)
        new = expand(values, old.shape, "assignment")
    else:
        owners = _last_writers(list(map(flat, indices)), indexed)
        rows = ir.reshape(values, (product(indices[0].shape), *rest))
        new = ir.gather(ir.concatenate([ir.full(0, old.dtype, (1, *rest)), rows], 0), [owners])
    is_written = ir.LESS(ir.zeros_like(owners), owners)
    return ir.SELECT(ir.broadcast(is_written, old.shape, range(count)), new, old)


def _one_copy(x: Node) -> Node:
    return ir.reshape(x, x.shape[1:]) if x.shape[0] == 1 else ir.restrict(x, range(1, x.ndim))


def _last_writers(indices: list[Node], shape: Shape) -> Node:
    """For each element, the place from 1 of the last index that names it, or 0."""
    (length,) = indices[0].shape
    places = ir.iota(length)
    if ir.is_computable([*indices, ir.full(0, INT64, shape)]):
        owners = np.zeros(shape, INT64)  # type: ignore[type-var]
        owners[tuple(simplify.compute(indices))] = np.arange(
            1, len(simplify.compute([places])[0]) + 1
        )
        return ir.constant(owners)
    numbers = ir.ADD(places, ir.full_like(places, 1))
    return ir.scatter_add(ir.keep(_is_last(indices, shape, length), numbers), indices, 0, shape)


def _is_last(indices: list[Node], shape: Shape, length: Size) -> Node:
    """Whether no later index is the same, found with sums alone.

    Rivals for an element compare their places digit by digit. Each adds a weight that outweighs
    any number of lower digits, and stays in if the total shows no higher one.
    """
    places, is_in = ir.iota(length), ir.full(True, BOOL, (length,))
    weights = ir.constant(2.0 ** (RADIX * np.arange(RADIX)))
    digits = math.ceil(math.log(length + 1 if isinstance(length, int) else 2**31, RADIX))
    for power in reversed(range(digits)):
        leading = ir.FLOOR_DIVIDE(places, ir.full_like(places, RADIX**power))
        own = ir.gather(weights, [ir.AND(leading, ir.full_like(places, RADIX - 1))])
        total = ir.gather(ir.scatter_add(ir.keep(is_in, own), indices, 0, shape), indices)
        is_in = ir.AND(is_in, ir.LESS(total, ir.MULTIPLY(own, ir.full_like(own, 2.0**RADIX))))
    return is_in
