"""For tests whose programs take too long to build for CUDA at every run."""

import pytest

cuda_if_slow = pytest.mark.parametrize(
    "target", ["numpy", "c", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.slow])]
)
