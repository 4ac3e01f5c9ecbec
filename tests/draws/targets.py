"""For tests whose programs take too long to build for each target at every run."""

import pytest

_CUDA = pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.slow])

cuda_if_slow = pytest.mark.parametrize("target", ["numpy", "c", _CUDA])
compiled_if_slow = pytest.mark.parametrize(
    "target", ["numpy", pytest.param("c", marks=pytest.mark.slow), _CUDA]
)
