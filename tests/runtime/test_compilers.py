"""What depends on which C compiler builds the program."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import graphc as gc


def test_no_kernel_is_optimised_away():
    """GCC 12 deletes a call of one of these kernels if it is allowed to look inside."""

    def f(x):
        return np.outer(x[0, :2] + 2.0, x).reshape(-1, 2)

    x = np.random.default_rng(0).random((20, 4)) < 0.6
    np.testing.assert_array_equal(gc.jit(f)(x), f(x))


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang_builds_the_bridge_and_a_threaded_program():
    program = (
        "import numpy as np, graphc as gc\n"
        "x = np.linspace(0, 1, 10**6)\n"
        "np.testing.assert_allclose(gc.jit(lambda x: np.sum(np.sin(x)))(x), np.sum(np.sin(x)))"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"CC": "clang"}, check=True)
