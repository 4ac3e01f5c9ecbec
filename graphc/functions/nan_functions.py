"""The reductions that take NaN for a missing entry, which then adds nothing to a derivative."""

import math
from typing import Any

from graphc.functions import reductions
from graphc.functions.creation import asarray
from graphc.functions.decorators import from_operations
from graphc.functions.elementwise import isnan, where
from graphc.functions.searching import argmax, argmin
from graphc.functions.statistics import root_of, var

# fmt: off
__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]
# fmt: on


def _filled(a: Any, value: float) -> Any:
    x = asarray(a)
    return where(isnan(x), value, x) if x.dtype.kind in "fc" else x


def _extremum(reduce: Any, worst: float, a: Any, axis: Any, keepdims: bool) -> Any:
    best = reduce(_filled(a, worst), axis, keepdims=keepdims)
    if best.dtype.kind not in "fc":
        return best
    return where(isnan(a).all(axis, keepdims=keepdims), math.nan, best)


@from_operations
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The sum of the entries that are not NaN."""
    return _filled(a, 0).sum(axis, dtype, keepdims=keepdims)


@from_operations
def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The product of the entries that are not NaN."""
    return _filled(a, 1).prod(axis, dtype, keepdims=keepdims)


@from_operations
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running sum, with 0 for NaN."""
    return _filled(a, 0).cumsum(axis, dtype)


@from_operations
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running product, with 1 for NaN."""
    return _filled(a, 1).cumprod(axis, dtype)


@from_operations
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The mean of the entries that are not NaN."""
    return reductions.mean(a, axis, dtype, keepdims=keepdims, where=~isnan(a))


@from_operations
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    """The variance of the entries that are not NaN."""
    present = ~isnan(a)
    spread = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
    return where(present.sum(axis, keepdims=keepdims) > ddof, spread, math.nan)


@from_operations
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    """The standard deviation of the entries that are not NaN."""
    return root_of(nanvar, a, axis, dtype, ddof=ddof, keepdims=keepdims)


@from_operations
def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The largest entry that is not NaN, or NaN if there is none."""
    return _extremum(reductions.max, -math.inf, a, axis, keepdims)


@from_operations
def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The smallest entry that is not NaN, or NaN if there is none."""
    return _extremum(reductions.min, math.inf, a, axis, keepdims)


@from_operations
def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The index of the first largest entry that is not NaN, or 0 if there is none."""
    return argmax(_filled(a, -math.inf), axis, keepdims=keepdims)


@from_operations
def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The index of the first smallest entry that is not NaN, or 0 if there is none."""
    return argmin(_filled(a, math.inf), axis, keepdims=keepdims)
