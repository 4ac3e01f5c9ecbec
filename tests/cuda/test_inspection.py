"""What can be learnt of a CUDA program without running it."""

import re
import subprocess
import sys

import numpy as np
import pytest

import graphc as gc
from graphc_runtime.cuda.architectures import ARCHITECTURES
from graphc_runtime.toolchain import nvcc


def sum_and_sines():
    signal = gc.input("signal", (100_000,), np.float32)
    return gc.compile([signal], [gc.sum(signal), gc.sin(signal)], "cuda")


def test_source_and_stats_need_nothing_of_cuda(monkeypatch):
    script = """if True:
        import sys, graphc as gc
        x = gc.input("x", ("n",))
        f = gc.compile([x], gc.sum(x), "cuda:5")
        assert "__global__" in f.source and f.stats.workspace_bytes > 0
        print(f.stats.kernels, "pycuda" in sys.modules)
    """
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 False\n"


def test_explain_without_nvcc(monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    text = sum_and_sines().explain()
    assert "400 kB read, 400 kB written" in text
    assert len(re.findall(r"\d+ blocks? of \d+ threads", text)) == 2
    assert not re.search(r"\d registers", text) and "not known without nvcc" in text


@pytest.mark.cuda
def test_explain_with_nvcc():
    text = sum_and_sines().explain()
    for fact in [r"[1-9]\d*\s+registers", r"B\s+of\s+shared\s+memory", r"\s0\s+B\s+spilled"]:
        assert len(re.findall(fact, text)) == 2
    assert re.search(r"occupancy\W+\d+%: a multiprocessor holds \d+ blocks", text)
    assert re.search(r"Built for sm_\d+", text)


@pytest.mark.parametrize(
    ("architecture", "threads", "registers", "shared_bytes", "blocks"),
    [
        ("sm_90", 256, 32, 0, 8),  # 2,048 threads
        ("sm_90", 32, 32, 0, 32),  # 32 blocks
        ("sm_90", 256, 33, 0, 6),  # 40 registers each, so 12 warps in each file of 16,384
        ("sm_90", 256, 32, 113 << 10, 2),  # with 1 KiB each for the driver, just 228 KiB
        ("sm_90", 256, 32, (113 << 10) + 1, 1),
        ("sm_86", 256, 32, 0, 6),  # 1,536 threads
    ],
)
def test_occupancy(architecture, threads, registers, shared_bytes, blocks):
    assert ARCHITECTURES[architecture].resident_blocks(threads, registers, shared_bytes) == blocks


def test_a_kernel_receives_only_its_arrays_and_the_launches_are_known():
    x, y, rate = gc.input("x", ("n",)), gc.input("y", ("m", 3)), gc.input("rate", ())
    f = gc.compile([x, y, rate], {"scaled": x * rate, "sums": gc.sum(y, 0)}, "cuda")
    headers = re.findall(r"(?m)^(?:kernel|join)_\d+\(([^)]*),\s+const __grid_constant__", f.source)
    assert sorted(re.findall(r"(\w+)(?:,|$)", header) for header in headers) == [
        ["result_sums"],
        ["x", "given_rate", "result_scaled"],
        ["y"],
    ]
    assert f.stats["launches"] == 3


@pytest.mark.cuda
def test_each_kernel_gets_its_own_usage():
    source = """
        extern "C" __global__ void plain(float *x) { x[0] = 1; }
        extern "C" __global__ void hungry(float *x, int i) {
            __shared__ float tile[100];
            float local[64];
            for (int k = 0; k < i; k++) local[k] = x[k];
            tile[threadIdx.x] = local[i / 2];
            __syncthreads();
            x[threadIdx.x] = tile[i];
        }
    """
    usage = nvcc.build(source, "sm_80").usage
    assert (usage["plain"].shared_bytes, usage["plain"].stack_bytes) == (0, 0)
    assert (usage["hungry"].shared_bytes, usage["hungry"].stack_bytes) == (400, 256)


def test_the_cache_keeps_the_log_and_tells_architectures_apart(tmp_path, monkeypatch):
    compiler, runs = tmp_path / "nvcc", tmp_path / "runs"
    compiler.write_text(
        f"""#!/bin/sh
        [ "$1" = --version ] && exit
        echo >> "{runs}"
        echo "Compiling entry function 'k' for a GPU: 8 bytes spill stores, Used 7 registers"
        printf image > program.cubin
        """
    )
    compiler.chmod(0o700)
    monkeypatch.setenv("NVCC", str(compiler))
    for architecture in ["sm_80", "sm_90", "sm_80", "sm_90"]:
        assert nvcc.build("source", architecture) == (b"image", {"k": (7, 0, 0, 8, 0)})
    assert runs.read_text() == "\n\n"


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:one", "cuda:0 ", "cuda0"])
def test_a_misspelt_target(name):
    with pytest.raises(gc.OptionError, match="'cuda:1'"):
        gc.jit(abs, name)
