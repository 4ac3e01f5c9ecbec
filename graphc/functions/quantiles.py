"""Medians and quantiles, read from sorted rows. Their derivatives go to the entries they read."""

import math
from typing import Any

from graphc import simplify
from graphc.functions.creation import asarray, full
from graphc.functions.decorators import from_operations
from graphc.functions.elementwise import clip, floor, isnan, where
from graphc.functions.indexing import take_along_axis
from graphc.functions.shapes import concatenate, moveaxis, result_type, size
from graphc.functions.sorting import sort
from graphc.tracing.operands import is_known, to_axes, to_node
from graphc.tracing.tracer import is_weak
from graphc_runtime.errors import DTypeError, OptionError, RangeError

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


def _sorted_rows(a: Any, axis: Any, keepdims: bool, name: str) -> tuple[Any, Any]:
    """Floats sorted along a last axis, which is never empty, and how many were reduced to it."""
    x = asarray(a)
    x, axes = x if x.dtype.kind in "fc" else x.astype(float), to_axes(axis, x.ndim, name)
    kept = [1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes]
    length = size(x, axes)
    rows = sort(moveaxis(x, axes, range(-len(axes), 0)).reshape([*kept, length]))
    if isinstance(length, int) and length:
        return rows, length
    return concatenate([rows, full([*kept, 1], math.nan, x.dtype)], -1), length


def _neighbours(a: Any, fractions: Any, axis: Any, keepdims: bool, name: str) -> Any:
    """The entries on each side of each fraction of a row, and how far between them it lies."""
    rows, length = _sorted_rows(a, axis, keepdims, name)
    count = (~isnan(rows)).sum(-1, keepdims=True)
    place = (count - 1) * fractions
    low = clip(floor(place).astype(int), 0, clip(count - 1, 0))
    high = clip(low + 1, 0, clip(count - 1, 0))
    is_defined = (fractions >= 0) & (fractions <= 1) & (name.startswith("nan") | (count == length))
    below, above = (where(is_defined, take_along_axis(rows, k), math.nan) for k in (low, high))
    return below, above, place - low


def _median(a: Any, axis: Any, keepdims: bool, name: str) -> Any:
    below, above, part = _neighbours(a, 0.5, axis, keepdims, name)
    return where(part == 0, below, (below + above) / 2)[..., 0]


def _quantile(a: Any, q: Any, axis: Any, method: str, keepdims: bool, name: str) -> Any:
    if method != "linear":
        raise OptionError(f"{name}: expected the method 'linear', got {method!r}; use `gc.sort`.")
    whole, levels = 100 if name.endswith("percentile") else 1, to_node(q, name)
    if is_known(levels):
        (known,) = simplify.compute([levels])
        if not ((known >= 0) & (known <= whole)).all():
            raise RangeError(f"{name}: expected q from 0 to {whole}, got {known}.")
    if asarray(a).dtype.kind == "c":
        raise DTypeError(f"{name}: is not defined for complex numbers.")
    fractions = asarray(levels, float)
    below, above, part = _neighbours(a, fractions.ravel() / whole, axis, keepdims, name)
    gap, part = above - below, part.astype(result_type(below, q if is_weak(q) else levels.dtype))
    values = where(part < 0.5, below + gap * part, above - gap * (1 - part))  # exact at each end
    return moveaxis(values, -1, 0).reshape(fractions.shape + values.shape[:-1])


@from_operations
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The middle entry along the axes, or the mean of the middle two."""
    return _median(a, axis, keepdims, "median")


@from_operations
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The median of the entries that are not NaN."""
    return _median(a, axis, keepdims, "nanmedian")


# fmt: off
@from_operations
def quantile(a: Any, q: Any, axis: Any = None, *,
             method: str = "linear", keepdims: bool = False) -> Any:
    """The quantiles, by linear interpolation. A traced `q` outside 0 to 1 gives NaN."""
    return _quantile(a, q, axis, method, keepdims, "quantile")


@from_operations
def nanquantile(a: Any, q: Any, axis: Any = None, *,
                method: str = "linear", keepdims: bool = False) -> Any:
    """The quantiles of the entries that are not NaN."""
    return _quantile(a, q, axis, method, keepdims, "nanquantile")


@from_operations
def percentile(a: Any, q: Any, axis: Any = None, *,
               method: str = "linear", keepdims: bool = False) -> Any:
    """The quantiles at `q / 100`."""
    return _quantile(a, q, axis, method, keepdims, "percentile")


@from_operations
def nanpercentile(a: Any, q: Any, axis: Any = None, *,
                  method: str = "linear", keepdims: bool = False) -> Any:
    """The percentiles of the entries that are not NaN."""
    return _quantile(a, q, axis, method, keepdims, "nanpercentile")
# fmt: on
