"""`scipy.spatial.distance`, for the metrics that are norms or angles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import graphc as gc
from graphc.linalg import vector_norm
from graphc_runtime.errors import ShapeError, UnsupportedError

__all__ = ["cdist", "cityblock", "cosine", "euclidean", "pdist", "sqeuclidean", "squareform"]


def _cosine(u: Any, v: Any) -> Any:
    return 1 - gc.sum(u * v, -1) / (vector_norm(u, axis=-1) * vector_norm(v, axis=-1))


def _minkowski(u: Any, v: Any, p: Any = 2) -> Any:
    return vector_norm(u - v, axis=-1, ord=p)


_METRICS: dict[str, Callable[..., Any]] = {
    "euclidean": lambda u, v: vector_norm(u - v, axis=-1),
    "sqeuclidean": lambda u, v: gc.sum((u - v) ** 2, -1),
    "cityblock": lambda u, v: gc.sum(abs(u - v), -1),
    "chebyshev": lambda u, v: gc.max(abs(u - v), -1),
    "minkowski": _minkowski,
    "cosine": _cosine,
}


def _points(x: Any, ndim: int, name: str) -> Any:
    x = gc.asarray(x, float)
    if x.ndim != ndim:
        raise ShapeError(f"{name}: expected an array with {ndim} axes, got {x!r}.")
    return x


def _between(u: Any, v: Any, metric: Any, p: Any, name: str) -> Any:
    if metric not in _METRICS or u.shape[-1] != v.shape[-1]:
        error = ShapeError if metric in _METRICS else UnsupportedError
        raise error(
            f"{name}: expected points of one dimension and one of {', '.join(_METRICS)}, "
            f"got {u!r}, {v!r} and {metric!r}."
        )
    return _METRICS[metric](u, v, *([] if p is None else [p]))


def cdist(a: Any, b: Any, metric: Any = "euclidean", p: Any = None) -> Any:
    return _between(_points(a, 2, "cdist")[:, None], _points(b, 2, "cdist"), metric, p, "cdist")


def pdist(x: Any, metric: Any = "euclidean", p: Any = None) -> Any:
    x = _points(x, 2, "pdist")
    rows, columns = np.triu_indices(len(x), 1)
    return _between(x[rows], x[columns], metric, p, "pdist")


def squareform(x: Any) -> Any:
    x = gc.asarray(x)
    if x.ndim == 2 and x.shape[0] == x.shape[1]:
        return x[np.triu_indices(len(x), 1)]
    count = math.isqrt(2 * len(x)) + 1
    if x.ndim != 1 or count * (count - 1) != 2 * len(x):
        raise ShapeError(f"squareform: expected a square matrix or its upper triangle, got {x!r}.")
    places = np.zeros((count, count), int)
    places[np.triu_indices(count, 1)] = np.arange(1, len(x) + 1)
    return gc.pad(x, (1, 0))[places + places.T]


def _of_vectors(name: str) -> Callable[[Any, Any], Any]:
    return lambda u, v: _between(_points(u, 1, name), _points(v, 1, name), name, None, name)


euclidean, sqeuclidean = _of_vectors("euclidean"), _of_vectors("sqeuclidean")
cityblock, cosine = _of_vectors("cityblock"), _of_vectors("cosine")
