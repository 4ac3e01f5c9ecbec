"""Polynomials, interpolation and convolution."""

import functools
import operator
from typing import Any

from graphc import ir
from graphc.arrays.arranging import atleast_1d
from graphc.arrays.array import Array
from graphc.arrays.creation import arange, asarray, linspace, zeros_like
from graphc.arrays.elementwise import clip, isnan, where
from graphc.arrays.library import composite
from graphc.arrays.operands import promote_arrays
from graphc.arrays.shapes import concatenate
from graphc.arrays.summaries import searchsorted
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import OptionError, ShapeError
from graphc_runtime.sizes import estimate

# fmt: off
__all__ = [
    "convolve", "correlate", "geomspace", "interp", "logspace", "polyder", "polyint", "polyval",
]
# fmt: on

SHORT_KERNEL = 16  # up to this length a convolution is a sum of shifted copies


@composite
def polyval(p: Any, x: Any) -> Any:
    """The polynomial with coefficients `p`, highest power first, by Horner's rule."""
    p, x = asarray(p), asarray(x)
    result = zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


@composite
def polyder(p: Any, m: int = 1) -> Any:
    """The coefficients of a polynomial's m-th derivative."""
    p = asarray(p)
    for _ in range(m):
        p = p[:-1] * arange(p.shape[0] - 1, 0, -1)
    return p


@composite
def polyint(p: Any, m: int = 1) -> Any:
    """The coefficients of a polynomial's m-th integral from 0."""
    p = asarray(p)
    for _ in range(m):
        p = concatenate([p / arange(p.shape[0], 0, -1), [0]])
    return p


@composite
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    """`num` values in a constant ratio. The ends must have one sign."""
    first, last = asarray(start, FLOAT64), asarray(stop, FLOAT64)
    parts = linspace(zeros_like(last / first), 1, num, endpoint)
    return where(parts == 1, last, first * (last / first) ** parts)


@composite
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    """Powers of `base` with evenly spaced exponents."""
    return base ** linspace(start, stop, num, endpoint)


@composite
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """The broken line through points with increasing `xp`. A knot has the slope to its right."""
    x, xp, fp = (asarray(value, FLOAT64) for value in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.shape == (0,):
        raise ShapeError(f"interp: expected two vectors of one length, got {xp!r} and {fp!r}.")
    if period is not None:
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        xp, fp = xp[xp.argsort()], fp[xp.argsort()]
        xp = concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    last = xp.shape[0] - 1
    low = clip(searchsorted(xp, x, "right") - 1, 0, last)
    high = clip(low + 1, 0, last)
    line = (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low]) + fp[low]
    # A knot keeps its value beside an infinite neighbour, and so does a level, infinite stretch.
    is_level = isnan(line) & ~isnan(x) & ((x == xp[low]) | (fp[low] == fp[high]))
    inside = where(is_level, fp[low], line)
    inside = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, inside)


@composite
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """The convolution of two vectors. A named length is taken to be the longer."""
    return _convolution(a, v, mode, "convolve")


@composite
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """The cross-correlation of two vectors. A named length is taken to be the longer."""
    a, v = atleast_1d(a, v)
    if _length(a) < _length(v):  # which decides the middle in the mode "same"
        return _convolution(v, a[::-1], mode, "correlate")[::-1]
    return _convolution(a, v[::-1], mode, "correlate")


def _length(x: Array) -> int:
    return estimate(x._shape[0])


def _convolution(a: Any, v: Any, mode: str, name: str) -> Any:
    if mode not in ("full", "same", "valid"):
        raise OptionError(f"{name}: expected the mode 'full', 'same' or 'valid', got {mode!r}.")
    a, v = map(Array, promote_arrays(atleast_1d(a, v), name))
    if a.ndim != 1 or v.ndim != 1 or (0,) in (a.shape, v.shape):
        raise ShapeError(f"{name}: expected two vectors that are not empty, got {a!r} and {v!r}.")
    signal, kernel = sorted((a, v), key=_length, reverse=True)
    (n,), (m,) = signal.shape, kernel.shape
    if mode != "full" and not isinstance(n - m, int):
        signal = concatenate([signal[:m], signal[m:]])  # so that each call checks the order
    ends = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    start, length = ends[mode]
    # Products are padded or masked, never factors: an infinite one must not meet a zero.
    if isinstance(m, int) and m <= SHORT_KERNEL:
        total = signal._shape[0] + m - 1
        terms = (Array(ir.pad((signal * kernel[j])._node, 0, j, total)) for j in range(m))
        return functools.reduce(operator.add, (term[start : start + length] for term in terms))
    places = arange(length)[:, None] + start - arange(m)
    products = signal[clip(places, 0, n - 1)] * kernel
    return products.sum(1, dtype=signal.dtype, where=(places >= 0) & (places < n))
