"""Averages, variances, correlations and histograms, made from the reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir, simplify
from graphc.functions import elementwise, reductions
from graphc.functions.creation import asarray, linspace, ones_like
from graphc.functions.decorators import from_operations, operation, plain
from graphc.functions.elementwise import maximum, sqrt
from graphc.functions.manipulation import atleast_2d
from graphc.functions.searching import count_nonzero, searchsorted
from graphc.functions.shapes import (
    broadcast_to,
    concatenate,
    moveaxis,
    ndim,
    result_type,
    size,
)
from graphc.ir import Node
from graphc.tracing.array import Array
from graphc.tracing.operands import is_known, to_axes, to_int, to_node, to_shape
from graphc_runtime.dtypes import FLOAT64, INT64
from graphc_runtime.errors import DTypeError, RangeError, ShapeError, TracingError

__all__ = ["average", "bincount", "corrcoef", "cov", "digitize", "histogram", "ptp", "std", "var"]


# fmt: off
@from_operations
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0,
        keepdims: bool = False, where: Any = True, correction: Any = None) -> Any:
    """The variance along the axes. The divisor is the count less `ddof`."""
    x = asarray(a, dtype)
    gaps = x - reductions.mean(x, axis, keepdims=True, where=where)
    squares = gaps.real**2 + gaps.imag**2 if gaps.dtype.kind == "c" else gaps**2
    total = reductions.sum(squares, axis, keepdims=keepdims, where=where)
    count = size(x, axis)
    if where is not True:
        count = count_nonzero(broadcast_to(where, x.shape), axis, keepdims=keepdims)
    freedom = maximum(count - (ddof if correction is None else correction), 0)
    return total / freedom.astype(total.dtype)


@from_operations
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0,
        keepdims: bool = False, where: Any = True, correction: Any = None) -> Any:
    """The standard deviation along the axes."""
    ddof = ddof if correction is None else correction
    return root_of(var, a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where)
# fmt: on


def root_of(variance: Callable[..., Array], a: Any, *args: Any, **options: Any) -> Array:
    """The root of a variance of `a`, as a length."""
    return Array(
        ir.euclidean_norm(lambda x: variance(Array(x), *args, **options)._node, to_node(a, "std"))
    )


@from_operations
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    """The weighted mean along the axes."""
    x = asarray(a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    w, axes = asarray(weights), to_axes(axis, x.ndim, "average")
    if w.shape != x.shape:
        if w.shape != tuple(x.shape[place] for place in axes):
            raise ShapeError(f"average: the weights {w!r} do not fit the axes {axes} of {x!r}.")
        w = moveaxis(w[(..., *[None] * (x.ndim - w.ndim))], range(w.ndim), axes)
    w = w.astype(np.result_type(x.dtype, w.dtype, *[FLOAT64] * (x.dtype.kind not in "fc")))
    return (x * w).sum(axes, keepdims=keepdims) / w.sum(axes, keepdims=keepdims)


@from_operations
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    """The covariance matrix of variables, which are rows unless `rowvar` is false."""
    parts = [asarray(part) for part in (m, y) if part is not None]
    rows = [atleast_2d(part if rowvar else part.T) for part in parts]
    x = concatenate(rows, dtype=result_type(*parts, FLOAT64))
    x, lost = x - x.mean(1, keepdims=True), int(not bias) if ddof is None else ddof
    return (x @ x.T.conj() / maximum(x.shape[1] - lost, 0)).squeeze()


@from_operations
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    """The correlation matrix of variables, which are rows unless `rowvar` is false."""
    c = cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spreads = sqrt(c.diagonal().real)
    c = c / spreads[:, None] / spreads
    return elementwise.where(abs(c) > 1, elementwise.sign(c), c)  # `clip` would halve a slope at 1


@from_operations
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The largest entry less the smallest."""
    return asarray(a).max(axis, keepdims=keepdims) - asarray(a).min(axis, keepdims=keepdims)


@from_operations
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """The number of the bin that holds each element, for edges that rise or fall."""
    edges, side = asarray(bins), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    if edges.shape == (0,):
        return rising
    falling = edges.shape[0] - searchsorted(edges[::-1], x, side)
    return elementwise.where(edges[0] > edges[-1], falling, rising)


@plain
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Any, Any]:
    """The count or the weight in each bin, and the edges. `bins` is a number or rising edges."""
    x = asarray(a).ravel()
    edges = asarray(bins) if ndim(bins) else _even_edges(x, bins, range)
    count = edges.shape[0] - 1
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    places = elementwise.clip(searchsorted(edges, x, "right") - 1, 0, count - 1)
    shares = ones_like(x, INT64) if weights is None else asarray(weights).ravel()
    totals = bincount(places, elementwise.where(is_inside, shares, 0), count).astype(shares.dtype)
    if density:
        totals = totals / (edges[1:] - edges[:-1]).astype(FLOAT64) / totals.sum()
    return totals, edges


def _even_edges(x: Any, count: Any, ends: Any) -> Any:
    if to_int(count, "histogram") < 1:
        raise RangeError(f"histogram: expected at least one bin, got {count}.")
    if ends is None:
        ends = (0, 1) if x.shape == (0,) else (x.min(), x.max())
    margin = asarray(ends[0] == ends[1], result_type(x, 1.0)) / 2
    return linspace(ends[0] - margin, ends[1] + margin, count + 1)


@operation
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Node:
    """How often each integer occurs, or its total weight. Traced ones must be below `minlength`."""
    bins, (length,) = to_node(x, "bincount"), to_shape((minlength,), "bincount")
    values = (
        ones_like(Array(bins), INT64)._node
        if weights is None
        else to_node(weights, "bincount", FLOAT64)
    )
    if bins.dtype.kind in "fc":
        raise DTypeError(f"bincount: expected integers, got {bins.type}.")
    if bins.ndim != 1 or values.shape != bins.shape:
        raise ShapeError(
            f"bincount: expected vectors of one length, got {bins.type} and {values.type}."
        )
    if isinstance(length, int) and is_known(bins):
        (known,) = simplify.compute([bins])
        if known.min(initial=0) < 0:
            raise RangeError(f"bincount: expected no negative entry, got {known.min()}.")
        length = max(length, int(known.astype(INT64).max(initial=-1)) + 1)
    elif length == 0:
        raise TracingError(
            f"bincount: the length of the result depends on the values of {bins.type}; "
            "give the number of bins as `minlength`."
        )
    places = ir.check_index(ir.cast(bins, INT64), length, "bincount")
    return ir.scatter_add(values, [places], 0, (length,))
