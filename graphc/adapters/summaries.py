"""The descriptive statistics of `scipy.stats`."""

from typing import Any

import graphc as gc
from graphc import special

__all__ = ["entropy", "gmean", "kurtosis", "sem", "skew", "zscore"]


def zscore(a: Any, axis: Any = 0, ddof: int = 0) -> Any:
    a = gc.asarray(a)
    return (a - a.mean(axis, keepdims=True)) / a.std(axis, ddof=ddof, keepdims=True)


def skew(a: Any, axis: Any = 0) -> Any:
    return gc.mean(zscore(a, axis) ** 3, axis)


def kurtosis(a: Any, axis: Any = 0, fisher: bool = True) -> Any:
    return gc.mean(zscore(a, axis) ** 4, axis) - 3 * fisher


def sem(a: Any, axis: Any = 0, ddof: int = 1) -> Any:
    deviation = gc.std(a, axis, ddof=ddof)
    return deviation / (gc.size(a) / deviation.size) ** 0.5


def gmean(a: Any, axis: Any = 0, weights: Any = None) -> Any:
    return gc.exp(gc.average(gc.log(a), axis, weights))


def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    given = gc.broadcast_arrays(*map(gc.asarray, [pk] if qk is None else [pk, qk]))
    shares = [x / x.sum(axis, keepdims=True) for x in given]
    total = gc.sum((special.entr if qk is None else special.rel_entr)(*shares), axis)
    return total if base is None else total / gc.log(base).astype(total.dtype)
