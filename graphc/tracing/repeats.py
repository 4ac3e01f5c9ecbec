"""Indices that repeat in one write. As in NumPy, the last value stays, and the update is told which
those are: no two of its stores then meet, on a GPU either, and the others get no derivative."""

import math

import numpy as np

from graphc import ir, simplify
from graphc.ir import Node, Patch
from graphc.tracing.operands import flat
from graphc_runtime.dtypes import BOOL, INT64, Data
from graphc_runtime.sizes import Shape, estimate, is_never_negative, product

RADIX = 32  # the weights 2 ** (32 * digit) fit a float64, and so do sums of 2 ** 31 of them


def are_distinct(patch: Patch, shape: Shape) -> bool:
    """Whether that is known now: the indices are constants, or `start + arange(length)`."""
    if (known := _known_last(patch, shape)) is not None:
        return bool(known.all())
    counted = {axis for axis, size in enumerate(patch.active.shape) if size == 1}
    for index, axis in zip(patch.indices, patch.place.indexed, strict=True):
        core, axes = ir.unbroadcast(index)
        if core.ndim == 1 and is_never_negative(shape[axis] - core.shape[0]) and _counts(core):
            counted.update(axes)
    return len(counted) == patch.active.ndim


def _counts(index: Node) -> bool:
    if index.op is ir.INDEX_CHECK:
        (index,) = index.operands
    varying = [x for x in index.operands if ir.unbroadcast(x)[1]]
    if index.op is ir.ADD and len(varying) == 1 and index.dtype == INT64:
        (index,) = varying
    is_range = index.op is ir.CONSTANT and (np.diff(index.params.data) == 1).all()
    return bool(is_range) or index.op is ir.IOTA


def last_occurrences(patch: Patch, shape: Shape) -> Node:
    """Where an index is active, and no later one that is active is the same."""
    if (known := _known_last(patch, shape)) is not None:
        return ir.AND(patch.active, ir.constant(known))
    keys, active = _keys(patch, shape), flat(patch.active)
    count, size = estimate(keys.shape[0]), product(shape[axis] for axis in patch.place.indexed)
    if count <= ir.FEW_PICKS:
        return patch.last_occurrences()
    if estimate(size) <= RADIX * count:
        return ir.reshape(_by_sums(keys, active, (size,)), patch.active.shape)
    keys = ir.SELECT(active, keys, ir.full_like(keys, -1))
    return ir.reshape(ir.AND(active, _by_sorting(keys)), patch.active.shape)


def _keys(patch: Patch, shape: Shape) -> Node:
    """One number for each element that is named."""
    keys, *others = (ir.cast(flat(index), INT64) for index in patch.indices)
    for index, axis in zip(others, patch.place.indexed[1:], strict=True):
        size = ir.broadcast(ir.size_value(shape[axis]), keys.shape, ())
        keys = ir.ADD(ir.MULTIPLY(keys, size), index)
    return keys


def _known_last(patch: Patch, shape: Shape) -> Data | None:
    given = [_keys(patch, shape), flat(patch.active)]
    if not ir.is_computable(given):
        return None
    keys, active = simplify.compute(given)
    _, places = np.unique(np.where(active, keys, -1)[::-1], return_index=True)
    is_last = ~active
    is_last[-1 - places] = True
    return is_last.reshape([estimate(size) for size in patch.active.shape])


def _by_sorting(keys: Node) -> Node:
    order, places = ir.ARGSORT(keys), ir.iota(keys.shape[0])
    last = ir.broadcast(ir.size_value(keys.shape[0] - 1), keys.shape, ())
    ordered = ir.gather(keys, [order])
    following = ir.gather(ordered, [ir.MINIMUM(ir.plus(places, 1), last)])
    is_last = ir.OR(ir.NOT_EQUAL(ordered, following), ir.EQUAL(places, last))
    everywhere = ir.full(True, BOOL, keys.shape)
    return Patch(is_last, everywhere, (order,), ir.Place((0,))).on(everywhere)


def _by_sums(keys: Node, is_in: Node, shape: Shape) -> Node:
    """Rivals for an element compare their places digit by digit. Each adds a weight that outweighs
    any number of lower digits, and stays in if the total shows no higher one."""
    (length,) = keys.shape
    places, weights = ir.iota(length), ir.constant(2.0 ** (RADIX * np.arange(RADIX)))
    digits = math.ceil(math.log(length + 1 if isinstance(length, int) else 2**31, RADIX))
    for power in reversed(range(digits)):
        leading = ir.FLOOR_DIVIDE(places, ir.full_like(places, RADIX**power))
        own = ir.gather(weights, [ir.AND(leading, ir.full_like(places, RADIX - 1))])
        total = ir.gather(ir.scatter_add(ir.keep(is_in, own), [keys], 0, shape), [keys])
        is_in = ir.AND(is_in, ir.LESS(total, ir.MULTIPLY(own, ir.full_like(own, 2.0**RADIX))))
    return is_in
