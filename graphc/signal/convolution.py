"""Convolution and correlation in any dimension.

Each mode is a range of the full convolution along each axis. Directly, that range is a contraction
of the smaller operand with windows of the larger. By Fourier transforms it is a product of spectra.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import fft, ir
from graphc.functions import convolution as vectors
from graphc.functions.decorators import from_operations
from graphc.functions.manipulation import flip, pad
from graphc.functions.mathematical import conj
from graphc.tracing import Array
from graphc.tracing.array import user_size
from graphc.tracing.operands import common_size, promote_arrays, to_axes
from graphc_runtime.dtypes import BOOL, FLOAT64, INT32
from graphc_runtime.errors import OptionError, ShapeError
from graphc_runtime.sizes import Size, estimate

FOURIER_COST = 32  # of an element in one stage of the transforms, in direct products; set high
BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}


class Range(NamedTuple):
    """The part of the full convolution that is wanted along one axis."""

    start: Size
    length: Size


Ranges = dict[int, Range]  # for the axes that are convolved; the others broadcast


def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """The convolution of arrays with as many axes. The mode "same" keeps the first's shape."""
    return _convolve(in1, in2, mode, method, "convolve")


def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """The convolution with the second array reversed and conjugated."""
    return _convolve(in1, in2, mode, method, "correlate")


def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    """The convolution along some axes, by Fourier transforms. The other axes broadcast."""
    return _fftconvolve(in1, in2, mode, axes)


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    """The convolution of matrices. `boundary` extends the first: "fill", "wrap" or "symm"."""
    return _convolve2d(in1, in2, mode, boundary, fillvalue, "convolve2d")


def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    """`convolve2d` with the second matrix reversed and conjugated."""
    return _convolve2d(in1, in2, mode, boundary, fillvalue, "correlate2d")


@from_operations
def _convolve(in1: Any, in2: Any, mode: str, method: str, name: str) -> Any:
    if method not in ("auto", "direct", "fft"):
        raise OptionError(f"{name}: expected the method 'auto', 'direct' or 'fft', got {method!r}.")
    a, b = _operands(in1, in2, name)
    ranges = _ranges(a, b, mode, range(a.ndim), name)
    if a.dtype.kind in "fc" and (method == "fft" or (method == "auto" and _is_long(a, b, ranges))):
        return _by_spectra(a, b, ranges).astype(a.dtype)
    if a.ndim == 1 and mode != "valid":  # as in SciPy, an infinite factor meets no padding
        return _cut(vectors.convolve(a, b), ranges)
    return _direct(a, b, ranges)


@from_operations
def _fftconvolve(in1: Any, in2: Any, mode: str, axes: Any) -> Any:
    name = "fftconvolve"
    a, b = _operands(in1, in2, name)
    a, b = (x if x.dtype.kind in "fc" else x.astype(FLOAT64) for x in (a, b))
    ranges = _ranges(a, b, mode, to_axes(axes, a.ndim, name), name)
    result = _by_spectra(a, b, ranges)
    if mode == "same":  # also along the axes that broadcast
        sizes = enumerate(zip(result._shape, a._shape, strict=True))
        result = _cut(result, {axis: Range((n - m) // 2, m) for axis, (n, m) in sizes})
    return result


@from_operations
def _convolve2d(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, name: str) -> Any:
    a, b = _operands(in1, in2, name)
    if a.ndim != 2:
        raise ShapeError(f"{name}: expected two matrices, got {a!r} and {b!r}.")
    if boundary not in BOUNDARIES:
        raise OptionError(
            f"{name}: expected the boundary 'fill', 'wrap' or 'symm', got {boundary!r}."
        )
    ranges = _ranges(a, b, mode, range(2), name)
    if mode == "same" and name == "correlate2d":  # whose middle, of an even size, is the later one
        ranges = {axis: Range(b._shape[axis] // 2, a._shape[axis]) for axis in ranges}
    is_zero = BOUNDARIES[boundary] == "constant" and np.isscalar(fillvalue)
    if mode == "valid" or (is_zero and not isinstance(fillvalue, Array) and fillvalue == 0):
        return _direct(a, b, ranges)
    widths = [list(map(user_size, _margins(a, b, axis, own))) for axis, own in ranges.items()]
    extended = pad(a, widths, BOUNDARIES[boundary], constant_values=fillvalue)
    return _direct(extended, b, _ranges(extended, b, "valid", range(2), name))


def _operands(in1: Any, in2: Any, name: str) -> tuple[Array, Array]:
    """In one dtype, and with the second ready to be convolved with."""
    a, b = map(Array, promote_arrays([in1, in2], name))
    if a.ndim != b.ndim or 0 in (*a._shape, *b._shape):
        raise ShapeError(
            f"{name}: expected arrays with as many axes, and not empty, got {a!r} and {b!r}."
        )
    if name.startswith("correlate"):
        b = flip(conj(b) if b.dtype.kind == "c" else b)
    return a, b


def _ranges(a: Array, b: Array, mode: str, axes: Sequence[int], name: str) -> Ranges:
    """A named size is taken to be the larger."""
    if mode not in ("full", "same", "valid"):
        raise OptionError(f"{name}: expected the mode 'full', 'same' or 'valid', got {mode!r}.")
    pairs = dict(enumerate(zip(a._shape, b._shape, strict=True)))
    if any(common_size(*pair) is None for axis, pair in pairs.items() if axis not in axes):
        raise ShapeError(f"{name}: cannot broadcast the other axes of {a!r} and {b!r}.")
    # Along an axis of one element, SciPy's transforms broadcast rather than convolve.
    pairs = {k: pairs[k] for k in sorted(axes) if name != "fftconvolve" or 1 not in pairs[k]}
    if mode == "full":
        return {axis: Range(0, n + m - 1) for axis, (n, m) in pairs.items()}
    if mode == "same":
        return {axis: Range((m - 1) // 2, n) for axis, (n, m) in pairs.items()}
    if any(estimate(n) < estimate(m) for n, m in pairs.values()):
        pairs = {axis: (m, n) for axis, (n, m) in pairs.items()}
    if any(estimate(n) < estimate(m) for n, m in pairs.values()):
        raise ShapeError(
            f"{name}: in the mode 'valid', one array must be at least as large as the other along "
            f"every axis, got {a!r} and {b!r}."
        )
    return {axis: Range(m - 1, n - m + 1) for axis, (n, m) in pairs.items()}


def _margins(x: Array, kernel: Array, axis: int, own: Range) -> tuple[Size, Size]:
    """How far the kernel reaches beyond each end of x. Where that is negative, it stops short."""
    return kernel._shape[axis] - 1 - own.start, own.start + own.length - x._shape[axis]


def _count(x: Array) -> int:
    return math.prod(map(estimate, x._shape))


def _is_long(a: Array, b: Array, ranges: Ranges) -> bool:
    """Whether transforms are sure to be much quicker. They are less exact, and spread a NaN."""
    if not all(isinstance(n, int) for n in (*a._shape, *b._shape)):
        return False
    wanted = math.prod(estimate(own.length) for own in ranges.values())
    full = math.prod(estimate(a._shape[axis] + b._shape[axis] - 1) for axis in ranges)
    return wanted * min(_count(a), _count(b)) > FOURIER_COST * full * full.bit_length()


def _by_spectra(a: Array, b: Array, ranges: Ranges) -> Any:
    if not ranges:
        return a * b
    axes = list(ranges)
    lengths = [user_size(_quick_length(a._shape[axis] + b._shape[axis] - 1)) for axis in axes]
    forward, inverse = (fft.fftn, fft.ifftn) if a.dtype.kind == "c" else (fft.rfftn, fft.irfftn)
    product = forward(a, lengths, axes) * forward(b, lengths, axes)
    return _cut(inverse(product, lengths, axes), ranges)


def _quick_length(least: Size) -> Size:
    """The next that is a power of two times 1, 3 or 5."""
    if not isinstance(least, int):
        return least
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5))


def _direct(a: Array, b: Array, ranges: Ranges) -> Any:
    if a.dtype == BOOL:
        return _direct(a.astype(INT32), b.astype(INT32), ranges) > 0
    x, kernel = (a, b) if _count(a) >= _count(b) else (b, a)
    patches, labels = x._node, range(2 * x.ndim)
    for axis, own in reversed(ranges.items()):
        taps = kernel._shape[axis]
        patches = _extended(patches, axis, _margins(x, kernel, axis, own), taps)
        patches = ir.windows(patches, axis, taps)
    return Array(ir.contract(patches, labels, flip(kernel)._node, labels[1::2], labels[::2]))


def _extended(x: ir.Node, axis: int, margins: tuple[Size, Size], taps: Size) -> ir.Node:
    """With zeros on both sides, or without so many elements for a negative margin."""
    # A named margin may have either sign, but is never more than the kernel can reach.
    start, end = (max(n, 0) if isinstance(n, int) else taps - 1 for n in margins)
    padded = ir.pad(x, axis, start, start + x.shape[axis] + end)
    return ir.slice_axis(padded, axis, start - margins[0], sum(margins, x.shape[axis]))


def _cut(x: Any, ranges: Ranges) -> Any:
    node = x._node
    for axis, (start, length) in ranges.items():
        node = ir.slice_axis(node, axis, start, length)
    return Array(node)
