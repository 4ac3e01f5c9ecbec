"""Sorting against NumPy's stable sort."""

import numpy as np

import graphc as gc
from checks import MODES, same, sample, stacked


def test_any_axis_dtype_and_size(target):
    def sorts(x):
        integers = np.where(x == x, x, 0).astype(np.int32)
        return [
            *(np.argsort(x, axis, stable=True) for axis in (0, 1, None)),
            *(np.sort(x.astype(np.float32), 0), np.argsort(integers, stable=True), np.sort(x > 0)),
        ]

    x = gc.input("x", ("m", "n"))
    compiled = gc.compile([x], sorts(x), target=target)
    for shape in [(3, 0), (1, 1), (5, 37), (2, 300)]:
        data = np.round(3 * sample(shape))  # ties, and zeros of both signs
        data[data == 2], data[data == -2] = np.nan, -0.0
        for got, want in zip(compiled(data), sorts(data), strict=True):
            same(got, want)


def test_descending_keeps_ties_in_order():
    same(gc.argsort(np.array([1, 3, -(2**63), 3]), descending=True), [1, 3, 0, 2])


def test_derivatives_follow_the_entries():
    x, weights = sample(5), np.arange(5.0)
    want = np.zeros((5, 5, 5))
    want[(np.argsort(x),) * 3] = 6 * weights
    for mode in MODES:
        same(stacked(lambda x: np.sort(x) ** 3 @ weights, [mode] * 3)(x), want)
