"""Several devices, little memory, what is missing, forks and exit: each in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.cuda

ROOT = Path(__file__).parents[2]
PREAMBLE = """
import os, sys, threading
import numpy as np, pytest, graphc as gc
from numpy.testing import assert_allclose, assert_array_equal

v = gc.input("v", ("n",))
double = gc.compile([v], 2 * v, "cuda")
"""


def run(script, **environment):
    """A clean exit prints nothing: PyCUDA warns of what it cannot clean up."""
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)]
    child = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert (child.returncode, child.stderr) == (0, ""), child.stderr


@pytest.fixture
def simulated(simulator_variables):
    """Runs a script on the simulator, even where there is a GPU, with these of its settings."""

    def run_simulated(script, **settings):
        settings = {f"GPU_SIMULATOR_{name.upper()}": str(x) for name, x in settings.items()}
        run(script, **simulator_variables | settings | {"GRAPHC_CUDA_POOL": "1"})

    return run_simulated


def test_the_choice_of_device(simulated):
    script = """
        x = np.arange(5.0)
        first, second = gc.to_device(x), gc.to_device(x, 1)
        class Foreign:
            __cuda_array_interface__ = second.__cuda_array_interface__
        for argument, number in [(first, 0), (second, 1), (Foreign(), 1), (first, 0)]:
            assert double(argument).device == number
            assert_array_equal(double(argument), 2 * x)

        pinned = gc.compile([v], 2 * v, "cuda:1")
        assert_array_equal(pinned(x), 2 * x)
        with pytest.raises(gc.ArgumentError, match="v: it is on cuda:0, but the target is cuda:1"):
            pinned(first)
        with pytest.raises(gc.ArgumentError, match="b: it is on cuda:1, but a is on cuda:0"):
            gc.jit(lambda a, b: a + b, "cuda")(first, second)
        with pytest.raises(gc.DeviceError, match="no device 2; the driver sees 2"):
            gc.compile([v], v, "cuda:2")(x)
    """
    simulated(script, devices=2)


def test_a_batch_larger_than_the_device(simulated):
    script = """
        x, w = gc.input("x", ("n", 3)), gc.input("w", (3,))
        y = gc.sum(x * w, 1)
        f = gc.compile([x, w], [y, gc.sum(y**2), gc.adjoint(gc.sum(y**2), w)], "cuda")
        rows = np.random.default_rng(0).integers(-9, 9, (50_001, 3)).astype(float)
        weights = np.array([1.0, 2.0, 3.0])
        exact = rows @ weights  # small integers, so the order of a sum does not matter
        for arguments in [(rows, weights), (rows, gc.to_device(weights))]:
            expected = [exact, exact @ exact, 2 * exact @ rows]
            for result, value in zip(f(*arguments), expected, strict=True):
                assert_array_equal(result, value)
            del result

        big = np.arange(200_000.0)
        assert_array_equal(double(big), 2 * big)
        with pytest.raises(gc.OutOfMemoryError, match="argument v: .*1,048,576.*smaller batch"):
            gc.compile([v], gc.sum(v[::-1] * v), "cuda")(big)
        with pytest.raises(MemoryError, match="to_device"):
            gc.to_device(big)
        assert_array_equal(double(gc.to_device(big[:50_000])), 2 * big[:50_000])
    """
    simulated(script, memory=1 << 20)


@pytest.mark.slow
def test_a_batch_that_is_too_large_for_a_library(simulated):
    script = """
        os.environ["GRAPHC_CUDA_LIBRARIES"] = "1"
        x = np.random.default_rng(0).integers(-3, 3, (9000, 128)).astype(np.float32)
        rows = gc.input("rows", ("n", 128), np.float32)
        f = gc.compile([rows], rows.T @ rows, "cuda")
        assert "With cublas" in f.explain(full=True)
        assert_array_equal(f(x), x.T @ x)
    """
    simulated(script, memory=4 << 20, races=0)


def test_the_pool_reuses_memory_and_gives_it_back(simulated):
    script = """
        def address(array):
            return array.address
        x = gc.to_device(np.ones(1000))
        assert len({address(double(x)) for _ in range(5)}) == 1
        for n in [20_000, 110_000, 30_000, 120_000]:  # no two of which fit together
            gc.to_device(np.ones(n))
    """
    simulated(script, memory=1 << 20)


def test_without_the_pool_memory_is_exact():
    script = """
        from graphc_runtime.cuda.device import open_device
        y, device = double(gc.to_device(np.ones(5))), open_device(0)
        with device:
            assert device.pycuda.mem_get_address_range(y._block.address)[1] == 40
    """
    run(script, GRAPHC_CUDA_POOL="0")


def test_no_device(simulated):
    script = """
        with pytest.raises(gc.DeviceError, match="no device.*nvidia-smi"):
            double([1.0])
        assert "Built for sm_90" in double.explain()
    """
    simulated(script, devices=0)


def test_no_driver():
    script = """
        from graphc_runtime.cuda import driver
        driver._LIBRARY = "no-such-libcuda.so"
        with pytest.raises(gc.DeviceError, match="no NVIDIA driver.*install"):
            double([1.0])
    """
    run(script)


def test_no_pycuda():
    script = """
        sys.modules["pycuda"] = None
        with pytest.raises(gc.DeviceError, match="cannot import PyCUDA.*pip install"):
            double([1.0])
    """
    run(script)


def test_no_nvcc_and_then_one():
    script = """
        with pytest.raises(gc.CompilerError, match="'no-such-nvcc'.*CUDA toolkit"):
            double([1.0])
        del os.environ["NVCC"]
        assert double([1.0]) == 2
    """
    run(script, NVCC="no-such-nvcc")


@pytest.mark.parametrize("has_compiler", [True, False])
def test_captured_values_are_followed_with_or_without_a_c_compiler(has_compiler):
    script = f"""
        from graphc_runtime.toolchain.code import bridge_address
        k, x = 2.0, gc.to_device(np.ones(2))
        f = gc.jit(lambda x: k * x, "cuda")
        for k in (2.0, 2.0, 2.0, 5.0, 2.0):
            assert_array_equal(f(x), [k, k])
        assert bool(bridge_address("graphc_unchanged")) == {has_compiler}
    """
    run(script, **({} if has_compiler else {"CC": "no-such-cc"}))


def test_a_forked_child_gets_an_error_and_its_parent_goes_on():
    script = """
        x = double(gc.to_device(np.ones(2)))
        if not os.fork():
            for use in [lambda: double([1.0]), x.get, lambda: gc.to_device(1.0)]:
                with pytest.raises(gc.DeviceError, match="forked.*'spawn'"):
                    use()
            del x, double
            sys.exit()
        assert os.wait()[1] == 0
        assert_array_equal(double(x), [4, 4])
    """
    run(script, PYTHONWARNINGS="ignore::DeprecationWarning")


def test_exit_with_a_thread_that_is_still_calling():
    script = """
        started, kept = threading.Event(), []
        def work():
            kept.append(double(gc.to_device(np.ones(2))))
            while True:
                double(np.ones(1000))
                started.set()
        threading.Thread(target=work, daemon=True).start()
        assert started.wait(200)
    """
    run(script)


def test_a_fault_says_to_restart(simulated):
    script = """
        class Overstated:
            array = gc.to_device(np.ones(2))
            __cuda_array_interface__ = array.__cuda_array_interface__ | {"shape": (1000,)}
        with pytest.raises(gc.DeviceError, match="restart"):
            double(Overstated()).get()
    """
    simulated(script)


def test_the_benchmark_checks_a_workload():
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--check", "tiny_hessian"]
    child = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert child.returncode == 0 and "agrees" in child.stdout, child.stdout + child.stderr


def test_ctrl_c_stops_a_loop_of_launches():
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        f = gc.compile([v], gc.while_loop(lambda x: x.max() > 1, lambda x: x / 2, v), "cuda")
        assert_array_equal(f([6.0, 2.0]), [0.75, 0.25])
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            f([np.inf, 2.0])
        assert_array_equal(f([6.0, 2.0]), [0.75, 0.25])
    """
    run(script)


def test_an_impossible_result(simulated):
    script = """
        f = gc.compile([v], v[:, None, None, None] * gc.ones((v.shape[0],) * 4), "cuda")
        for n in [2**12, 2**16]:
            for x in [np.ones(n), gc.to_device(np.ones(n))]:
                with pytest.raises(gc.OutOfMemoryError, match="result"):
                    f(x)
        assert_array_equal(f(np.ones(2)), np.ones((2,) * 4))
    """
    simulated(script)
