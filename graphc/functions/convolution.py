"""Convolution and cross-correlation of vectors."""

from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.decorators import from_operations
from graphc.functions.manipulation import atleast_1d
from graphc.functions.shapes import concatenate
from graphc.tracing.array import Array
from graphc.tracing.operands import promote_arrays
from graphc_runtime.errors import OptionError, ShapeError
from graphc_runtime.sizes import estimate

__all__ = ["convolve", "correlate"]


@from_operations
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """The convolution of two vectors. A named length is taken to be the longer."""
    return _convolution(a, v, mode, "convolve")


@from_operations
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """The cross-correlation of two vectors. A named length is taken to be the longer."""
    a, v = atleast_1d(a, v)
    v = Array(ir.conjugate(v._node))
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
    # A contraction over padded windows would let an infinite factor meet a zero.
    products, (n, m) = signal[:, None] * kernel, (signal._shape[0], kernel._shape[0])
    is_flags = products.dtype == bool
    terms = products.astype(np.int32) if is_flags else products
    total = Array(ir.OVERLAP_ADD.apply([terms._node], ir.Sliding(0, n + m - 1, n, m)))
    return (total > 0 if is_flags else total)[start : start + length]
