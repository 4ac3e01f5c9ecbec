"""What depends on which C compiler builds the program."""

import importlib.util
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


def test_the_error_for_no_compiler_names_the_extra(run_python):
    script = """
        import sys
        sys.modules["ziglang"] = None
        try:
            gc.jit(np.sin)(1.0)
        except gc.CompilerError as error:
            print(error)
    """
    assert "extra `cc`, which is `pip install ziglang`" in run_python(script, PATH="", CC="")


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the extra `cc`")
def test_zig_builds_where_there_is_no_other_compiler(run_python, tmp_path):
    script = """
        import os, graphc_runtime

        def f(x, a, i):
            halved = gc.while_loop(lambda s: s > 1, lambda s: s / 2, x[i] + 11)
            return gc.grad(lambda x: np.sum(np.sin(x)))(x), np.linalg.solve(a, a @ a), halved

        x, a = np.linspace(0, 1, 10**6 + 1), np.eye(200) + np.tri(200) / 200
        gc.jit(f).compile(x, a, -1).save(os.environ["SAVED"])
        os.environ["CC"] = "no-such-cc"
        results = graphc_runtime.load(os.environ["SAVED"])(x, a, -1)
        for got, expected in zip(results, [np.cos(x), a, 0.75], strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-12)
    """
    run_python(script, PATH="", CC="", SAVED=str(tmp_path / "f.gc"))
