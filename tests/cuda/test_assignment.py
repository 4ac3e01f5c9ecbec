"""Writes by integer arrays need atomic sums of 64-bit integers, which CUDA has only unsigned."""

import numpy as np
import pytest

import graphc as gc
from checks import same, sample

pytestmark = pytest.mark.cuda


def test_repeated_indices():
    def f(y, indices, values):
        y = y.copy()
        y[indices] = values
        counts = np.zeros_like(y, int)
        np.add.at(counts, indices, -1)
        return y, counts

    data = np.ones(50), np.random.default_rng(0).integers(-20, 20, 300), sample(300)
    for got, want in zip(gc.jit(f, target="cuda")(*data), f(*data), strict=True):
        same(got, want)
