"""The Gauss rule for the tails of log-concave densities."""

import functools
import math
from typing import NamedTuple

import numpy as np

from graphc_runtime.dtypes import Data

SHARED_ORDERS = 3  # derivatives up to this order use the points of the value
# How far the points are drawn towards the start of a tail. This needs the fewest of them.
CROWDING = 2.0


class Rule(NamedTuple):
    """Points and weights on [0, 1], for a tail that has fallen by `exp(-depth)` at 1."""

    points: Data
    weights: Data
    depth: float


def _gauss_legendre(count: int) -> tuple[Data, Data]:
    """On [0, 1]. It works with angles, since NumPy's rule loses two digits near the ends."""
    halves = np.array([math.comb(2 * k, k) / 4**k for k in range(count + 1)])
    amplitudes, rates = halves * halves[::-1], count - 2 * np.arange(count + 1)
    angles = np.pi * (np.arange(count) + 0.75) / (count + 0.5)
    for _ in range(6):  # Newton's method, on the Fourier series of Legendre's polynomial
        phases = np.outer(angles, rates)
        slopes = -(np.sin(phases) * rates * amplitudes).sum(1)
        angles = angles - (np.cos(phases) * amplitudes).sum(1) / slopes
    return np.sin(angles / 2) ** 2, 1 / slopes**2


@functools.cache
def tail_rule(is_single: bool, order: int) -> Rule:
    """For a float32 or a float64 result, and for moments up to an order."""
    extra = max(order - SHARED_ORDERS, 0)
    count, depth = (16, 26) if is_single else (32, 41)
    points, weights = _gauss_legendre(count + 4 * extra)
    growth, whole = CROWDING * points, math.expm1(CROWDING)
    weights = weights * CROWDING * np.exp(growth) / whole
    return Rule(np.expm1(growth) / whole, weights, depth + 3 * extra)
