"""Writes to arguments that are on a device."""

import numpy as np
import pytest

import graphc as gc

pytestmark = pytest.mark.cuda


def test_an_array_on_a_device_is_not_updated_in_place():
    def kernel(x):
        x += 1

    f, x = gc.jit(kernel, "cuda"), np.zeros(3)
    f(x)
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(gc.ArgumentError, match="NumPy array to update in place"):
        f(gc.to_device(x))


def test_arrays_on_a_device_that_overlap():
    def scaled_sum(x, y):
        x *= 3
        return x + y

    f, x, y = gc.jit(scaled_sum, "cuda"), gc.to_device(np.ones(3)), gc.to_device(np.ones(3))
    assert np.asarray(f(x, y)).tolist() == [4, 4, 4]
    with pytest.raises(gc.ArgumentError, match="overlaps"):
        f(x, x)
