"""Draws of integers, booleans, and the entries of an array."""

from typing import Any

import numpy as np

from graphc import ir
from graphc.api.mapping import vmap
from graphc.functions.elementwise import where
from graphc.random.arguments import dtype_of, real, shape_of
from graphc.random.continuous import open_unit, unit
from graphc.random.streams import Block, as_key, draw, sampler, words
from graphc.tracing.array import Array
from graphc.tracing.operands import expand, to_axis, to_node, to_shape
from graphc_runtime.dtypes import INT64, UINT64, DType, carrier, is_integer
from graphc_runtime.errors import DTypeError, RangeError, ShapeError
from graphc_runtime.sizes import Shape, Size, product


@sampler
def bits(key: Any, shape: Any = (), dtype: Any = None) -> Any:
    """Uniform bits, in an unsigned dtype."""
    key, dtype = as_key(key, "bits"), dtype_of(dtype, "u", "bits")
    return words(key, shape_of(shape, "bits"), carrier(dtype).itemsize).astype(dtype)


@sampler
def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Any:
    """True with the probability `p`."""
    key, p = as_key(key, "bernoulli"), real(p, "bernoulli")
    return unit(key, shape_of(shape, "bernoulli", p)) < p


@sampler
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None) -> Any:
    """Uniform integers in [minval, maxval). No probability is off by more than 2**-128."""
    key, dtype = as_key(key, "randint"), dtype_of(dtype, "iu", "randint")
    first, last = _end(minval, 0, dtype), _end(maxval, 1, dtype)
    first = _require(first <= last, first, "randint: `maxval` must be above `minval`")
    start = first.astype(UINT64)
    offsets = _up_to(key, shape_of(shape, "randint", first), last.astype(UINT64) - start)
    return (start + offsets).astype(dtype)


@sampler
def categorical(
    key: Any, logits: Any, axis: int = -1, shape: Any = None, replace: bool = True
) -> Any:
    """Indices along `axis`, with the probabilities `softmax(logits, axis)`.

    `shape` ends in the other axes of `logits`. Along any before those, draws are repeated.
    """
    name = "categorical"
    key, logits = as_key(key, name), real(logits, name)
    logits = np.moveaxis(logits, to_axis(axis, logits.ndim, name), -1)
    top = logits.max(-1)
    shape = shape_of(shape, name, top)
    if replace:
        weights = where(logits == top[..., None], 1.0, np.exp(logits - top[..., None]))
        drawn = _weighted(key, weights, shape)
    else:
        drawn = _without_replacement(key, logits, shape, name)
    return _require(top > -np.inf, drawn, f"{name}: the logits have a NaN, or are all -inf")


@sampler
def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Any:
    """`x` shuffled along an axis, or `arange(x)` for an integer.

    With `independent`, each line along that axis has an order of its own.
    """
    key, (x, axis) = as_key(key, "permutation"), _population(x, axis, "permutation")
    if independent:
        return np.take_along_axis(x, np.argsort(words(key, x._shape, 8), axis), axis)
    return _take(x, np.argsort(words(key, (x._shape[axis],), 8)), axis)


@sampler
def choice(
    key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0
) -> Any:
    """Entries of `a` along an axis, or of `arange(a)`, in proportion to the weights `p`."""
    name = "choice"
    key, (a, axis), shape = as_key(key, name), _population(a, axis, name), to_shape(shape, name)
    count = a._shape[axis]
    if p is None and replace:
        last = Array(ir.size_value(count - 1))
        drawn = _up_to(key, shape, last.astype(UINT64)).astype(INT64)
        return _take(a, _require(last >= 0, drawn, f"{name}: there is nothing to draw"), axis)
    if p is None:
        return _take(a, _first(np.argsort(words(key, (count,), 8)), shape, name), axis)
    p = real(p, name)
    if p._shape != (count,):
        raise ShapeError(f"{name}: expected a weight for each of {count}, got {p._node.type}.")
    drawn = (
        _weighted(key, p, shape) if replace else _without_replacement(key, np.log(p), shape, name)
    )
    are_weights = (p >= 0).all() & (p.sum() > 0) & (p.sum() < np.inf)
    problem = f"{name}: `p` must be finite, not negative, and not all zero"
    return _take(a, _require(are_weights, drawn, problem), axis)


def _require(holds: Any, integers: Any, problem: str) -> Any:
    """The integers, or an error of the call. They have no NaN to stand for a bad parameter."""
    integers, holds = np.broadcast_arrays(integers, holds)
    return Array(ir.fail_if((~holds)._node, integers._node, problem))


def _end(bound: Any, excess: int, dtype: DType) -> Any:
    """A bound of `randint` less `excess`, which must fit the dtype."""
    limits, problem = np.iinfo(dtype), f"randint: the range must lie within that of {dtype}"
    lowest, highest = limits.min + excess, limits.max + excess
    if type(bound) is int:
        if not lowest <= bound <= highest:
            raise RangeError(f"{problem}, got the bound {bound}.")
        return Array(ir.constant(bound - excess, dtype))
    bound = Array(to_node(bound, "randint"))
    if not is_integer(bound.dtype):
        raise DTypeError(f"randint: the bounds must be integers, got {bound._node.type}.")
    own = np.iinfo(bound.dtype)
    fits = (bound >= max(lowest, own.min)) & (bound <= min(highest, own.max))
    return _require(fits, bound, problem).astype(dtype) - excess


def _up_to(key: Any, shape: Shape, last: Any) -> Any:
    """Uniform from 0 to `last`: a block is a fraction of 128 bits, and is scaled by the count."""
    count = last + 1

    def value(block: Block, _: Any) -> Any:
        middle = block.high * count
        carries = middle + _high_product(block.low, count) < middle
        return where(count == 0, block.high, _high_product(block.high, count) + carries)

    return draw(key, shape, 1, value)


def _high_product(a: Any, b: Any) -> Any:
    """The 64 bits that the product of two uint64 loses."""
    low = 2**32 - 1
    first = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    second = (a & low) * (b >> 32) + (first & low)
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)


def _weighted(key: Any, weights: Any, shape: Shape) -> Any:
    """Indices along the last axis of the weights, by a search in their running totals."""
    totals: Any = np.cumsum(weights, -1)
    marks = unit(key, shape) * totals[..., -1]
    batch = totals._shape[:-1]
    if not batch:
        return np.searchsorted(totals[:-1], marks, "right")
    if product(batch) == product(shape):  # each row is searched once, so it may as well be read
        return (totals[..., :-1] <= marks[..., None]).sum(-1)
    totals = Array(expand(totals._node, (*shape[-len(batch) :], totals._shape[-1]), "categorical"))

    def search(row: Any, marks: Any) -> Any:
        return np.searchsorted(row[:-1], marks, "right")

    for _ in batch:
        search = vmap(search, (-2, -1), -1)
    return search(totals, marks)


def _without_replacement(key: Any, logits: Any, shape: Shape, name: str) -> Any:
    """Sorted by their sum with Gumbel noise, the logits are in the order of such draws."""
    repeats = len(shape) - logits.ndim + 1
    noise = -np.log(-np.log(open_unit(key, (*shape[repeats:], logits._shape[-1]))))
    order = np.moveaxis(np.argsort(-(logits + noise)), -1, 0)
    are_enough = (logits > -np.inf).sum(-1) >= Array(ir.size_value(product(shape[:repeats])))
    problem = f"{name}: too few entries have a chance to be drawn without replacement"
    return _require(are_enough, _first(order, shape[:repeats], name), problem)


def _first(order: Any, shape: Shape, name: str) -> Any:
    """The first rows of an array, laid out in this shape."""
    wanted, count = product(shape), order._shape[0]
    if isinstance(wanted, int) and isinstance(count, int) and wanted > count:
        raise ShapeError(f"{name}: cannot draw {wanted} of {count} without replacement.")
    rows = ir.slice_axis(order._node, 0, 0, wanted)
    return Array(ir.reshape(rows, (*shape, *order._shape[1:])))


def _population(x: Any, axis: int, name: str) -> tuple[Any, int]:
    """An array and one of its axes. An integer stands for the numbers below it."""
    if isinstance(x, str) or not to_node(x, name).ndim:
        count: Size = to_shape(x, name)[0]
        return Array(ir.iota(count)), to_axis(axis, 1, name)
    node = to_node(x, name)
    return Array(node), to_axis(axis, node.ndim, name)


def _take(x: Any, indices: Any, axis: int) -> Any:
    if x._node.op is ir.IOTA:  # which need not be made, however long it is
        return Array(ir.check_index(indices._node, x._shape[0]))
    return np.take(x, indices, axis)
