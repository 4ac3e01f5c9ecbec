"""The special functions that are a few lines of the others."""

import functools
import math
from typing import Any

import numpy as np

from graphc.functions.creation import asarray
from graphc.functions.decorators import from_operations
from graphc.functions.elementwise import exp, expm1, isinf, log, sqrt, where
from graphc.special.elementwise import erfcx, log_ndtr, ndtri

SMALLEST_LOG = -80.0  # of a probability that does not underflow in any dtype
NEWTON_STEPS = 3  # from an asymptotic start that has four digits
FADDEEVA_TERMS = 40


@from_operations
def ndtri_exp(y: Any) -> Any:
    """The inverse of `log_ndtr`, also where the probability underflows."""
    y = asarray(y) + 0.0
    far = -sqrt(-2 * y - log(-4 * math.pi * y))
    for _ in range(NEWTON_STEPS):
        far = far - (log_ndtr(far) - y) * erfcx(-far / math.sqrt(2)) * math.sqrt(math.pi / 2)
    near = where(y < -1, ndtri(exp(y)), -ndtri(-expm1(y)))
    return where((y < SMALLEST_LOG) & ~isinf(y), far, near)


@from_operations
def wofz(z: Any) -> Any:
    """Faddeeva's `exp(-z**2) * erfc(-1j * z)`. Errors are small beside its size, not each part."""
    given = asarray(z)
    z = given.astype(complex)
    is_below, (reach, coefficients) = z.imag < 0, _weideman_series()
    turned = 1j * where(is_below, -z, z)
    inverse = 1 / (reach - turned)
    ratio = 2 * reach * inverse - 1
    series = functools.reduce(lambda total, c: total * ratio + c, coefficients)
    above = where(isinf(z), 0, (2 * series * inverse + 1 / math.sqrt(math.pi)) * inverse)
    result = where(is_below, 2 * exp(-z * z) - above, above)
    return result.astype(np.complex64) if given.real.dtype == np.float32 else result


@functools.cache
def _weideman_series() -> tuple[float, list[float]]:
    """The scale and the coefficients, highest first, of Weideman's rational series (1994)."""
    reach, count = math.sqrt(FADDEEVA_TERMS / math.sqrt(2)), 2 * FADDEEVA_TERMS
    angles = np.arange(1 - count, count) * math.pi / count
    t = reach * np.tan(angles / 2)
    waves = np.cos(np.arange(FADDEEVA_TERMS, 0, -1)[:, None] * angles)
    return reach, (waves @ (np.exp(-t * t) * (reach**2 + t * t)) / (2 * count)).tolist()
