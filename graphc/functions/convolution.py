"""Convolution and cross-correlation of vectors."""

import functools
import operator
from typing import Any

from graphc import ir
from graphc.functions.creation import arange
from graphc.functions.decorators import from_operations
from graphc.functions.elementwise import clip
from graphc.functions.manipulation import atleast_1d
from graphc.functions.shapes import concatenate
from graphc.tracing.array import Array
from graphc.tracing.operands import promote_arrays
from graphc_runtime.errors import OptionError, ShapeError
from graphc_runtime.sizes import estimate

__all__ = ["convolve", "correlate"]


SHORT_KERNEL = 16  # up to this length a convolution is a sum of shifted copies


@from_operations
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """The convolution of two vectors. A named length is taken to be the longer."""
    return _convolution(a, v, mode, "convolve")


@from_operations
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
