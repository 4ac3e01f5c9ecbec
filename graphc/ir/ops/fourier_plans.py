"""Any Fourier transform from short ones, in O(n log n).

Long transforms, and those that are too few to fill the lanes, take four steps (Bailey 1990): the
axis becomes a matrix, whose columns are transformed, twiddled, and then transformed along its rows.
A length with a large prime factor, or a named one, becomes a convolution (Bluestein 1970).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, combine, times
from graphc.ir.ops.elementwise import EQUAL, LESS_EQUAL, NOT, OR, SELECT, cast, equals, keep
from graphc.ir.ops.functions import COS, LEFT_SHIFT, REMAINDER, RINT, SIN, SQRT
from graphc.ir.ops.layout import broadcast, move_axis, reshape
from graphc.ir.ops.leaves import constant, full, full_like, iota, size_value, zeros_like
from graphc.ir.ops.reductions import MAX
from graphc.ir.ops.short_fourier import LEADING_FFT, SHORT, Transform
from graphc.ir.ops.slicing import concatenate, pad, slice_axis, stack
from graphc.ir.ops.tuples import results
from graphc.ir.types import other_axes, with_size
from graphc_runtime.dtypes import FLOAT64, Data, DType
from graphc_runtime.sizes import Shape, Size, estimate, product

LARGEST_RADIX = 97  # as in `fourier.h`. Beyond it a convolution takes less time
LONGEST = 2048  # complex entries, of which a template's share still fits a core's own cache
SHORTEST_SPLIT = 128  # below this, idle lanes cost less than four steps do
LARGEST_TABLE = 1 << 16  # of twiddle factors. More are products from two smaller tables
FULL_BATCH = 16  # transforms along one axis, that fill the lanes by themselves

Parts = list[Node]
Params = Transform.Params


def planned(name: str, parts: Parts, params: Params) -> Parts:
    """The results of the transform of this name."""
    axis, n, x = params.axis, params.n, parts[0]
    if not isinstance(n, int) or _without_factors(n, range(2, LARGEST_RADIX + 1)) > 1:
        return _by_convolution(name, parts, params)
    count = max((estimate(x.shape[a]) for a in other_axes(x.ndim, [axis])), default=1)
    outer, inner = product(x.shape[:axis]), product(x.shape[axis + 1 :])
    if count < min(FULL_BATCH, max(estimate(outer), estimate(inner))):
        merged = [reshape(x, (outer, x.shape[axis], inner)) for x in parts]
        found = planned(name, merged, params._replace(axis=1))
        return [reshape(y, with_size(x.shape, axis, y.shape[1])) for y in found]
    is_packed = name != "fft" and n % 2 == 0
    is_idle = count * x.dtype.itemsize <= 16 and n >= SHORTEST_SPLIT << is_packed
    if (is_idle or n > LONGEST << is_packed) and (height := _height(n, is_packed)) > 1:
        return _IN_FOUR_STEPS[name](parts, params, height)
    table = roots_of_unity(np.arange(n), n)
    roots = constant(np.stack([table.real, table.imag], -1), x.dtype)
    return results(SHORT[name].apply([*parts, roots], params))


def roots_of_unity(k: Data, n: int) -> Data:
    """exp(-2 pi i k / n). Quarter turns are taken off exactly, so that the angle is small."""
    quarters = (8 * k + n) // (2 * n)
    rest = np.exp(-0.5j * np.pi * ((4 * k - quarters * n) / n))
    return np.asarray(rest * np.array([1, -1j, -1, 1j])[quarters % 4])


def between_ends(like: Node, params: Params) -> Node:
    """True for the entries of a half spectrum that are not their own mirror images."""
    k = iota(like.shape[params.axis])
    is_middle = EQUAL(MULTIPLY(k, full_like(k, 2)), broadcast(size_value(params.n), k.shape, ()))
    return broadcast(NOT(OR(equals(k, 0), is_middle)), like.shape, [params.axis])


def _without_factors(n: int, factors: Sequence[int]) -> int:
    for factor in factors:
        while n % factor == 0:
            n //= factor
    return n


def _height(n: int, is_packed: bool = False) -> int:
    """Of the squarest matrix of n complex entries, or of n / 2 pairs of real ones."""
    n >>= is_packed
    return next(k for k in range(math.isqrt(n), 0, -1) if n % k == 0) << is_packed


def _complex_steps(parts: Parts, params: Params, height: int) -> Parts:
    axis, n, shape = params.axis, estimate(params.n), parts[0].shape
    columns = planned("fft", _as_matrix(parts, axis, height), params._replace(n=height))
    rows = _transposed(_twiddled(columns, axis, n), axis)
    return [reshape(y, shape) for y in planned("fft", rows, params._replace(n=n // height))]


def _real_steps(parts: Parts, params: Params, height: int) -> Parts:
    """The columns are real, so half of the rows do. The others are their mirror images."""
    axis, n = params.axis, estimate(params.n)
    plain, width = params._replace(doubled=False), n // height
    columns = planned("rfft", _as_matrix(parts, axis, height), plain._replace(n=height))
    found = planned("fft", _transposed(_twiddled(columns, axis, n), axis), plain._replace(n=width))
    needed, mirrored, spectrum = (width + 1) // 2, (height - 1) // 2, []
    for y, image in zip(found, _conjugate(found), strict=True):
        image = slice_axis(image, axis, width - 1, needed, -1)
        image = slice_axis(image, axis + 1, mirrored, mirrored, -1)
        rows = concatenate([slice_axis(y, axis, 0, needed), image], axis + 1)
        entries = reshape(rows, with_size(parts[0].shape, axis, needed * height))
        if width % 2 == 0:  # the last entry starts a row of its own
            last = slice_axis(slice_axis(y, axis, needed, 1), axis + 1, 0, 1)
            entries = concatenate([entries, reshape(last, with_size(entries.shape, axis, 1))], axis)
        spectrum.append(slice_axis(entries, axis, 0, n // 2 + 1))
    return _weighted(spectrum, params, 1 + params.doubled)


def _hermitian_steps(parts: Parts, params: Params, height: int) -> Parts:
    """The real steps backward. An inverse transform is a forward one with the parts exchanged."""
    axis, n = params.axis, estimate(params.n)
    half, mirrored = _weighted(parts, params, 1 if params.doubled else 0.5), (n - 1) // 2
    images = (slice_axis(x, axis, mirrored, mirrored, -1) for x in _conjugate(half))
    whole = [concatenate(pair, axis) for pair in zip(half, images, strict=True)]
    matrix = _as_matrix(whole, axis, n // height)
    rows = [slice_axis(x, axis + 1, 0, height // 2 + 1) for x in matrix]
    found = planned("fft", rows[::-1], params._replace(n=n // height, doubled=False))
    columns = _transposed(_twiddled(found, axis, n), axis)[::-1]
    (data,) = planned("irfft", columns, params._replace(n=height, doubled=True))
    return [reshape(data, with_size(parts[0].shape, axis, n))]


_IN_FOUR_STEPS = {"fft": _complex_steps, "rfft": _real_steps, "irfft": _hermitian_steps}


def _twiddled(parts: Parts, axis: int, n: int) -> Parts:
    """Entry (j, k) of each matrix times exp(-2 pi i j k / n)."""
    shape, dtype = parts[0].shape, parts[0].dtype
    height, width = map(estimate, shape[axis : axis + 2])
    rows, columns = np.arange(height)[:, None], np.arange(width)
    if height * width <= LARGEST_TABLE or (coarse := _height(height)) == 1:
        table = _constants(roots_of_unity(rows * columns, n), dtype)
        return _product(parts, table, [axis, axis + 1])
    parts, fine = _as_matrix(parts, axis, coarse), height // coarse
    for own, numbers in ((axis, rows[::fine]), (axis + 1, rows[:fine])):
        table = _constants(roots_of_unity(numbers * columns, n), dtype)
        parts = _product(parts, table, [own, axis + 2])
    return [reshape(x, shape) for x in parts]


def _by_convolution(name: str, parts: Parts, params: Params) -> Parts:
    axis, n = params.axis, params.n
    convolved = _fixed_convolution if isinstance(n, int) else _named_convolution
    if name == "fft":
        return convolved(parts, params)
    if name == "rfft":
        whole = convolved([*parts, zeros_like(parts[0])], params)
        half = [slice_axis(y, axis, 0, n // 2 + 1) for y in whole]
        return _weighted(half, params, 1 + params.doubled)
    half = _conjugate(_weighted(parts, params, 1 + params.doubled))
    return convolved([pad(x, axis, 0, n) for x in half], params)[:1]


def _fixed_convolution(parts: Parts, params: Params) -> Parts:
    """As 2 j k = j**2 + k**2 - (k - j)**2, a transform is a convolution between two chirps."""
    axis, n, dtype = params.axis, estimate(params.n), parts[0].dtype
    length = _smooth_length(2 * n - 1)
    chirp = roots_of_unity(np.arange(n) ** 2 % (2 * n), 2 * n)
    taps = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    response = np.fft.fft(taps) / (length * n ** (params.norm / 2))
    factors, long = _constants(chirp, dtype), Params(axis, length)
    zeros = full(0, dtype, with_size(parts[0].shape, axis, length - n))
    spectrum = planned(
        "fft", [concatenate([x, zeros], axis) for x in _product(parts, factors, [axis])], long
    )
    found = planned("fft", _product(spectrum, _constants(response, dtype), [axis])[::-1], long)
    return _product([slice_axis(y, axis, 0, n) for y in found[::-1]], factors, [axis])


def _smooth_length(least: int) -> int:
    """The first from there on that is a power of two, from 16, times a few small odd factors."""
    odd = (a * b for a in (1, 3, 9) for b in (1, 5, 25))
    return min(k << max(4, ((least - 1) // k).bit_length()) for k in odd)


def _named_convolution(parts: Parts, params: Params) -> Parts:
    """The same, with tables that each call computes. The convolution's length is a power of two."""
    axis, n, dtype = params.axis, params.n, parts[0].dtype
    padded = _PaddedTransform(2 * n, dtype)
    scale = DIVIDE(full_like(padded.length, 1), padded.length)
    if params.norm:
        entries = cast(size_value(n), FLOAT64)
        scale = DIVIDE(scale, entries if params.norm == 2 else SQRT(entries))

    def chirp(k: Node) -> Parts:
        period = broadcast(size_value(2 * n), k.shape, ())
        return _computed_roots(REMAINDER(MULTIPLY(k, k), period), size_value(2 * n), dtype)

    lags = iota(2 * n - 1)
    taps = _conjugate(chirp(SUBTRACT(lags, broadcast(size_value(n - 1), lags.shape, ()))))
    taps = [MULTIPLY(x, broadcast(cast(scale, dtype), x.shape, ())) for x in taps]
    spectrum = padded.forward(_product(parts, chirp(iota(n)), [axis]), axis)
    found = padded.backward(_product(spectrum, padded.forward(taps, 0), [axis, axis + 1]), axis)
    return _product([slice_axis(y, axis, n - 1, n) for y in found], chirp(iota(n)), [axis])


class _PaddedTransform:
    """Of some power of two from `least` on, which no size can express. So the matrix of its four
    steps has room for twice as many rows, and only the leading ones count. The spectrum stays a
    matrix, since a convolution does not mind the order of its entries."""

    def __init__(self, least: Size, dtype: DType) -> None:
        self._height = (2 * least + FULL_BATCH - 1) // FULL_BATCH
        powers = LEFT_SHIFT(full_like(iota(62), 1), iota(62))
        fits = LESS_EQUAL(powers, broadcast(size_value(self._height), powers.shape, ()))
        rows = MAX(keep(fits, powers), [0])
        self.length = times(FULL_BATCH, cast(rows, FLOAT64))
        self._roots = stack(_computed_roots(iota(self._height), rows, dtype), 1)
        shape = self._height, FULL_BATCH
        j, k = (broadcast(iota(size), shape, [axis]) for axis, size in enumerate(shape))
        self._twiddles = _computed_roots(MULTIPLY(j, k), self.length, dtype)

    def forward(self, parts: Parts, axis: int) -> Parts:
        padded = [pad(x, axis, 0, self._height * FULL_BATCH) for x in parts]
        columns = self._columns(_as_matrix(padded, axis, self._height), axis)
        return self._rows(_product(columns, self._twiddles, [axis, axis + 1]), axis)

    def backward(self, parts: Parts, axis: int) -> Parts:
        rows, shape = self._rows(parts[::-1], axis), parts[0].shape
        found = self._columns(_product(rows, self._twiddles, [axis, axis + 1]), axis)
        flat = *shape[:axis], self._height * FULL_BATCH, *shape[axis + 2 :]
        return [reshape(y, flat) for y in found[::-1]]

    def _columns(self, parts: Parts, axis: int) -> Parts:
        return results(LEADING_FFT(*parts, self._roots, axis=axis, n=self._height))

    def _rows(self, parts: Parts, axis: int) -> Parts:
        return planned("fft", parts, Params(axis + 1, FULL_BATCH))


def _computed_roots(k: Node, n: Node, dtype: DType) -> Parts:
    """exp(-2 pi i k / n)."""
    turns = DIVIDE(cast(k, FLOAT64), broadcast(cast(n, FLOAT64), k.shape, ()))
    angle = times(2 * np.pi, SUBTRACT(RINT(turns), turns))
    return [cast(function(angle), dtype) for function in (COS, SIN)]


def _weighted(half: Parts, params: Params, weight: float) -> Parts:
    """A half spectrum with real ends, and the entries between them times a weight."""
    (re, im), inside = half, between_ends(half[0], params)
    return [SELECT(inside, times(weight, re), re), keep(inside, times(weight, im))]


def _as_matrix(parts: Parts, axis: int, height: Size) -> Parts:
    shape: Shape = parts[0].shape
    sides = height, shape[axis] // height
    return [reshape(x, (*shape[:axis], *sides, *shape[axis + 1 :])) for x in parts]


def _transposed(parts: Parts, axis: int) -> Parts:
    return [move_axis(x, axis, axis + 1) for x in parts]


def _conjugate(parts: Parts) -> Parts:
    return [parts[0], NEGATIVE(parts[1])]


def _constants(table: Any, dtype: DType) -> Parts:
    return [constant(table.real, dtype), constant(table.imag, dtype)]


def _product(parts: Parts, factors: Parts, axes: Sequence[int]) -> Parts:
    """With complex factors that have only these axes."""
    (a, b), (c, d) = parts, (broadcast(x, parts[0].shape, axes) for x in factors)
    re = combine([(1.0, MULTIPLY(a, c)), (-1.0, MULTIPLY(b, d))])
    return [re, combine([(1.0, MULTIPLY(a, d)), (1.0, MULTIPLY(b, c))])]
