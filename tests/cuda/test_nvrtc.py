"""Building with the real NVRTC. These need neither nvcc nor a GPU, and run nothing."""

import importlib.util
import re
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import graphc as gc
import graphc_templates
from graphc_runtime import nvidia
from graphc_runtime.toolchain import nvcc

pytestmark = pytest.mark.skipif(not nvidia.library_path("nvrtc"), reason="needs NVRTC")

ARITHMETIC = """extern "C" __global__ void __launch_bounds__(1024) k(float *x) {
    __shared__ float kept[100];
    kept[threadIdx.x] = x[0] * x[1] + x[2];
    __syncthreads();
    float local[50];
    for (int i = 0; i < x[4]; i++) local[i] = kept[i];
    x[3] = local[(int)x[5]];
}
"""


@pytest.fixture(autouse=True)
def nvrtc_alone(monkeypatch):
    monkeypatch.setenv("NVCC", "nvrtc")


def machine_code(source, folder):
    from cuda.pathfinder import find_nvidia_binary_utility

    (folder / "k.cubin").write_bytes(nvcc.build(source, "sm_90").image)
    command = [find_nvidia_binary_utility("nvdisasm"), folder / "k.cubin"]
    return subprocess.check_output(command, text=True)


def assert_builds(f):
    kernels = set(re.findall(r"__global__ .*\n(\w+)\(", f.source))
    usage = nvcc.build(f.source, "sm_90").usage
    assert kernels and set(usage) == kernels and all(x.registers for x in usage.values())


def test_it_is_chosen_only_without_nvcc(monkeypatch, tmp_path):
    monkeypatch.delenv("NVCC")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "libnvrtc" in nvcc.compiler().path
    (tmp_path / "nvcc").write_text("#!/bin/sh\n")
    (tmp_path / "nvcc").chmod(0o755)
    assert nvcc.compiler().path == str(tmp_path / "nvcc")
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    with pytest.raises(gc.CompilerError, match="no-such-nvcc"):
        nvcc.compiler()


def test_the_error_without_either(monkeypatch):
    monkeypatch.setattr(nvidia, "library_path", lambda name: None)
    with pytest.raises(gc.CompilerError, match=r"neither nvcc nor NVRTC.*cuda13"):
        nvcc.build(ARITHMETIC, "sm_90")


def test_a_cubin_and_its_figures_come_from_the_cache_too(monkeypatch):
    first = nvcc.build(ARITHMETIC, "sm_80")
    assert first.image[:4] == b"\x7fELF" and struct.unpack_from("<H", first.image, 18) == (190,)
    usage = first.usage["k"]
    assert usage.registers > 0 and usage.shared_bytes == 400 and usage.stack_bytes >= 200
    monkeypatch.delattr(subprocess, "Popen")
    assert nvcc.build(ARITHMETIC, "sm_80") == first


def test_nothing_is_fused_and_subnormals_are_flushed_only_on_request(tmp_path):
    plain = machine_code(ARITHMETIC, tmp_path)
    assert "FMUL " in plain and "FFMA" not in plain and "FADD.FTZ" not in plain
    assert "FADD.FTZ" in machine_code(f"\n{nvcc.ASKS_TO_FLUSH}\n{ARITHMETIC}", tmp_path)


def test_failures_say_what_is_wrong():
    with pytest.raises(gc.CompilerError, match=r"(?s)libnvrtc.*rejected.*undeclared_name"):
        nvcc.build("__global__ void k() { undeclared_name(); }", "sm_90")
    with pytest.raises(gc.CompilerError, match=r"(?s)cuda12.*gpu-architecture"):
        nvcc.build(ARITHMETIC, "sm_20")


def test_every_template_needs_only_the_headers_that_it_is_given():
    names = " ".join(sorted(graphc_templates.defined_names("cuda")))
    x = gc.input("x", ("n",))  # in a loop of several kernels, whose `Call` has every field
    y = gc.while_loop(lambda y: y.sum() < 9, lambda y: y[::-1] + y.max(), x)
    source = gc.compile([x], y, "cuda").source
    declarations = source[source.index("struct Call") : source.index("Index;") + len("Index;")]
    nvcc.build(f"{declarations}\n{graphc_templates.support_code(names, 'cuda')}", "sm_90")


def elementwise(x):
    unary = [np.sin, np.tan, np.exp, np.log1p, np.cbrt, np.arctanh, np.rint, np.isfinite, np.sign]
    special = [gc.special.erf, gc.special.gammaln, gc.special.digamma, gc.special.ndtri]
    whole = x.astype(np.int64)
    return (
        [f(x) for f in unary + special],
        [x**3, x**x, np.hypot(x, 2), np.where(x > 0, np.inf, np.nan), x.astype(np.float16)],
        [whole // 3, whole**whole, whole << 2, whole.astype(np.uint8), np.min(whole), np.max(x)],
        gc.random.normal(gc.random.key(whole[0, 0]), (4,)),
        gc.debug_print("x", x),
    )


def routines(x):
    a, linalg = x.T @ x, gc.linalg
    return (
        [linalg.cholesky(a), linalg.solve(a, x.T), linalg.eigh(a), linalg.qr(x), linalg.svd(a)],
        [np.sort(x, axis=0), np.cumsum(x, axis=0), gc.fft.irfft(gc.fft.rfft(x) ** 2)],
        [gc.grad(lambda x: x[x[:, 0].astype(np.int32)].sum())(x)],
        gc.while_loop(lambda y: y.sum() < 9, lambda y: 2 * y + 1, x),
    )


@pytest.mark.parametrize(
    ("f", "shape", "dtype"),
    [
        (elementwise, (4, 4), np.float32),
        pytest.param(elementwise, ("n", 40), np.float64, marks=pytest.mark.slow),
        pytest.param(routines, (60, 48), np.float32, marks=pytest.mark.slow),
        pytest.param(routines, (1000, 512), np.float64, marks=pytest.mark.slow),
    ],
)
def test_programs_of_every_kind(f, shape, dtype):
    x = gc.input("x", shape, dtype)
    assert_builds(gc.compile([x], f(x), target="cuda"))


@pytest.mark.slow
def test_the_benchmarks():
    path = Path(__file__).parents[2] / "benchmarks" / "workloads.py"
    spec = importlib.util.spec_from_file_location("workloads", path)
    workloads = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(workloads)
    for workload in workloads.WORKLOADS.values():
        args, spellings = workload(SimpleNamespace(**vars(gc.nn) | vars(gc)))
        assert_builds(gc.jit(spellings["plain"], target="cuda").compile(*args))
