"""Draws of real numbers. Each is a smooth function of its parameters and of uniform bits."""

import math
from typing import Any

import numpy as np

from graphc import ir, linalg
from graphc.functions.elementwise import where
from graphc.ir.ops.random import BOX_MULLER
from graphc.random.arguments import dtype_of, real, shape_of
from graphc.random.streams import Block, as_key, draw, sampler, words
from graphc.tracing.array import Array
from graphc_runtime.dtypes import FLOAT64, DType, carrier
from graphc_runtime.errors import OptionError, ShapeError
from graphc_runtime.sizes import Shape


@sampler
def uniform(
    key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Any:
    """Uniform in [minval, maxval). It is NaN where `maxval` is the smaller."""
    key, dtype = as_key(key, "uniform"), dtype_of(dtype, "f", "uniform")
    low, high = real(minval, "uniform", dtype), real(maxval, "uniform", dtype)
    u = unit(key, shape_of(shape, "uniform", low, high), dtype)
    if (ir.uniform_value(low._node), ir.uniform_value(high._node)) == (0, 1):
        return u
    x = nan_unless(low <= high, (1 - u) * low + u * high)  # `high - low` could overflow
    is_rounded_out = (x < low) | (x >= high)
    return Array(ir.SURROGATE(where(is_rounded_out, low, x)._node, x._node))


@sampler
def normal(key: Any, shape: Any = (), dtype: Any = None) -> Any:
    """Standard normal."""
    key, dtype = as_key(key, "normal"), dtype_of(dtype, "f", "normal")
    return _normal(key, shape_of(shape, "normal"), carrier(dtype)).astype(dtype)


@sampler
def exponential(key: Any, shape: Any = (), dtype: Any = None) -> Any:
    """Exponential, with mean 1."""
    key, dtype = as_key(key, "exponential"), dtype_of(dtype, "f", "exponential")
    return -np.log(open_unit(key, shape_of(shape, "exponential"), carrier(dtype))).astype(dtype)


@sampler
def multivariate_normal(
    key: Any, mean: Any, cov: Any, shape: Any = None, dtype: Any = None, method: str = "cholesky"
) -> Any:
    """Normal vectors, of the shape `(*shape, n)`. A singular `cov` needs `method="svd"`."""
    name = "multivariate_normal"
    key, dtype = as_key(key, name), dtype_of(dtype, "f", name)
    mean, cov = real(mean, name, dtype), real(cov, name, dtype)
    if not mean.ndim or cov._shape[-2:] != mean._shape[-1:] * 2:
        raise ShapeError(
            f"{name}: expected a mean of n entries and an n by n covariance, "
            f"got {mean._node.type} and {cov._node.type}."
        )
    shape = shape_of(shape, name, mean.sum(-1), cov.sum((-2, -1)))
    z = _normal(key, (*shape, mean._shape[-1]), carrier(dtype)).astype(dtype)
    return mean + np.einsum("...ij,...j->...i", _square_root(cov, method), z)


def _square_root(cov: Any, method: str) -> Any:
    if method == "cholesky":
        return linalg.cholesky(cov)
    if method not in ("eigh", "svd"):
        raise OptionError(
            f'multivariate_normal: expected the method "cholesky", "eigh" or "svd", got {method!r}.'
        )
    values, vectors = linalg.eigh(cov)
    rounding = cov.shape[-1] * np.finfo(cov.dtype).eps * values[..., -1:]
    sizes = nan_unless(values >= -rounding, np.sqrt(np.abs(values)))
    return vectors * sizes[..., None, :]


def unit(key: Any, shape: Shape, dtype: DType = FLOAT64) -> Any:
    """Uniform in [0, 1), with as many digits as the dtype has."""
    digits = np.finfo(dtype).nmant + 1
    return (_integers(key, shape, digits, carrier(dtype)) * 2.0**-digits).astype(dtype)


def open_unit(key: Any, shape: Shape, dtype: DType = FLOAT64) -> Any:
    """Uniform in (0, 1), and symmetric: `1 - u` is exact."""
    digits = np.finfo(dtype).nmant
    return (_integers(key, shape, digits, dtype) + 0.5) * 2.0**-digits


def nan_unless(is_valid: Any, x: Any) -> Any:
    """By a product, since a `where` would give an invalid parameter the derivative zero."""
    return x if is_valid is True else x * where(is_valid, 1, np.nan).astype(np.result_type(x, 1.0))


def _normal(key: Any, shape: Shape, dtype: DType) -> Any:
    digits = 8 * dtype.itemsize - 1  # more than the dtype holds: small numbers make the tails

    def value(block: Block, slot: Any) -> Any:
        first, second = (_leading(x, digits, dtype) for x in block.pair(slot, dtype.itemsize))
        u, angle = (first + 0.5) * 2.0**-digits, second * (math.tau * 2.0**-digits)
        cosine, sine = (Array(BOX_MULLER(u._node, angle._node, half=half)) for half in range(2))
        return where(slot & 1 == 0, cosine, sine)

    return draw(key, shape, 16 // dtype.itemsize, value)


def _integers(key: Any, shape: Shape, digits: int, dtype: DType) -> Any:
    return words(key, shape, dtype.itemsize, lambda word: _leading(word, digits, dtype))


def _leading(word: Any, digits: int, dtype: DType) -> Any:
    """The leading bits of a word, as a whole number in a floating dtype of the same width."""
    leading = word >> 8 * dtype.itemsize - digits
    return leading.astype(f"i{dtype.itemsize}").astype(dtype)  # signed ones convert faster
