"""Draws that are the quantile of one uniform number, for laws whose quantile has no formula.

Rejection would be quicker, but its draw jumps as a parameter moves. A quantile is smooth, so its
derivatives are those of the very function that is computed.
"""

from typing import Any

import numpy as np

from graphc import ir, special
from graphc.api.control import fori_loop
from graphc.api.custom_rules import custom_jvp
from graphc.api.transforms import jvp
from graphc.functions.elementwise import where
from graphc.random.arguments import dtype_of, real, shape_of
from graphc.random.continuous import nan_unless, open_unit
from graphc.random.streams import as_key, sampler
from graphc.tracing.array import Array
from graphc_runtime.errors import ShapeError

HALLEY_STEPS = 3  # which reach rounding error from any start that `_gamma_start` gives
LOG_TINY = -37  # below this, the distribution function is a pure power, to rounding
HUGE_SHAPE = 1e11  # above this, Wilson and Hilferty's formula is exact, to rounding
FAR_TAIL = -30  # a little further, the normal distribution function underflows


@sampler
def gamma(key: Any, a: Any, shape: Any = None, dtype: Any = None) -> Any:
    """Gamma with the shape `a` and scale 1. It is NaN unless `a` is positive and finite."""
    return np.exp(_log_gammas(key, a, shape, "gamma")).astype(dtype_of(dtype, "f", "gamma"))


@sampler
def loggamma(key: Any, a: Any, shape: Any = None, dtype: Any = None) -> Any:
    """The logarithm of `gamma`, which for a small `a` would underflow."""
    return _log_gammas(key, a, shape, "loggamma").astype(dtype_of(dtype, "f", "loggamma"))


@sampler
def beta(key: Any, a: Any, b: Any, shape: Any = None, dtype: Any = None) -> Any:
    """Beta, with the mean `a / (a + b)`."""
    key, a, b = as_key(key, "beta"), real(a, "beta"), real(b, "beta")
    u = open_unit(key, (2, *shape_of(shape, "beta", a, b)))
    logs = _log_gamma_quantile(np.stack(np.broadcast_arrays(a, b, u[0])[:2]), u)
    return special.expit(logs[0] - logs[1]).astype(dtype_of(dtype, "f", "beta"))


@sampler
def dirichlet(key: Any, alpha: Any, shape: Any = None, dtype: Any = None) -> Any:
    """Vectors that sum to 1, of the shape `(*shape, n)`, with a mean in proportion to `alpha`."""
    name = "dirichlet"
    key, alpha = as_key(key, name), real(alpha, name)
    if not alpha.ndim:
        raise ShapeError(f"{name}: expected a vector `alpha`, got {alpha._node.type}.")
    u = open_unit(key, (*shape_of(shape, name, alpha.sum(-1)), alpha._shape[-1]))
    return special.softmax(_log_gamma_quantile(alpha, u), -1).astype(dtype_of(dtype, "f", name))


@sampler
def truncated_normal(key: Any, lower: Any, upper: Any, shape: Any = None, dtype: Any = None) -> Any:
    """Standard normal between two bounds, however far out. It is NaN unless `lower < upper`."""
    name = "truncated_normal"
    key, lower, upper = as_key(key, name), real(lower, name), real(upper, name)
    u = open_unit(key, shape_of(shape, name, lower, upper))
    is_mirrored = lower > -upper  # since small probabilities are the accurate ones
    a, b = where(is_mirrored, -upper, lower), where(is_mirrored, -lower, upper)
    x = _left_quantile(a, b, where(is_mirrored, 1 - u, u))
    x = where(is_mirrored, -x, x)
    within = Array(ir.SURROGATE(np.clip(x, lower, upper)._node, x._node))  # against rounding
    return nan_unless(lower < upper, within).astype(dtype_of(dtype, "f", name))


def _left_quantile(a: Any, b: Any, u: Any) -> Any:
    """That of the normal between `a` and `b`, for `a + b <= 0`."""
    near = special.ndtri((1 - u) * special.ndtr(a) + u * special.ndtr(b))
    top = special.log_ndtr(b)
    bottom = special.log_ndtr(np.maximum(a, b - 10))  # as good as -inf, with a finite slope
    log_p = top + np.log(u + (1 - u) * np.exp(bottom - top))
    return where(b < FAR_TAIL, special.ndtri_exp(log_p), near)


def _log_gammas(key: Any, a: Any, shape: Any, name: str) -> Any:
    key, a = as_key(key, name), real(a, name)
    return _log_gamma_quantile(a, open_unit(key, shape_of(shape, name, a)))


def _log_gamma_quantile(a: Any, u: Any) -> Any:
    small, large = _log_power_quantile(a, u), np.log(_wilson_hilferty(a, u))
    is_small, is_large = small < LOG_TINY, a > HUGE_SHAPE
    between = np.log(_gamma_quantile(where(is_small | is_large, 1.0, a), u))
    log_x = where(is_large, large, where(is_small, small, between))
    return nan_unless((a > 0) & (a < np.inf), log_x)


def _log_power_quantile(a: Any, u: Any) -> Any:
    """If the density were only its power of x. The true quantile is never smaller."""
    return (np.log(u) + special.gammaln(a + 1)) / a


def _wilson_hilferty(a: Any, u: Any) -> Any:
    """The cube root of a gamma variable is nearly normal."""
    return a * (1 - 1 / (9 * a) + special.ndtri(u) / (3 * np.sqrt(a))) ** 3


def _gamma_start(a: Any, u: Any) -> Any:
    depth = np.maximum(-np.log1p(-u) - special.gammaln(a), 0)
    in_tail = depth - (1 - a) * np.log1p(depth)
    guess = where(a < 1, in_tail, _wilson_hilferty(a, u))
    return np.maximum(guess, np.exp(_log_power_quantile(a, u)))


@custom_jvp
def _gamma_quantile(a: Any, u: Any) -> Any:
    """By Halley's method, on the logarithms of x and of the smaller tail."""
    is_upper = u > 0.5

    def step(_: Any, x: Any) -> Any:
        lower, density = jvp(lambda x: special.gammainc(a, x), (x,), (np.ones_like(x),))
        tail = where(is_upper, special.gammaincc(a, x), lower)
        slope = where(is_upper, -x, x) * density / tail
        newton = np.log(tail / np.minimum(u, 1 - u)) / slope
        return x * np.exp(-newton / (1 - newton * (a - x - slope) / 2))

    return fori_loop(0, HALLEY_STEPS, step, _gamma_start(a, u))


@_gamma_quantile.defjvp
def _gamma_tangent(primals: Any, tangents: Any) -> Any:
    """The draw moves so that the distribution function stays at `u`."""
    (a, u), (change, _) = primals, tangents
    x = _gamma_quantile(a, u)
    _, in_a = jvp(lambda a: special.gammainc(a, x), (a,), (np.ones_like(a),))
    _, density = jvp(lambda x: special.gammainc(a, x), (x,), (np.ones_like(x),))
    return x, -in_a / density * change
