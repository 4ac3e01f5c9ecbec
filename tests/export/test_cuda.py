"""Exported CUDA: nvcc builds it cleanly, and its host code runs the kernels on the simulator."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import graphc as gc
from checks import same, sample
from gpu_simulator.toolkit import find_toolkit
from graphc.codegen import launch_plans
from graphc.codegen.cuda import cuda_source
from graphc.schedule.lowering import lower
from graphc.schedule.machines import GPU
from graphc.simplify import inlining
from shared_bodies import shared
from standalone import exchange, require

pytestmark = pytest.mark.cuda

STRICT = ["-std=c++17", "-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Werror"]


def simulated(compiled, folder, variables):
    """A function that runs the exported host code, linked with a double of CUDA's runtime."""
    toolkit, target = find_toolkit(), compiled._target
    program = lower(target.inputs, target.outputs, compiled._signature, GPU)  # without libraries
    compiled.export(folder, "program")
    kernels = cuda_source(program, is_exported=True)
    (folder / "kernels.cu").write_text(
        kernels.replace("static __global__", 'extern "C" __global__')
    )
    for number, data in enumerate(program.constants):
        (folder / f"graphc_constant_{number}").write_bytes(data.tobytes())
    arrays = [f"arrays[{i}]" for i in range(len(program.arrays) - len(program.constants))]
    sizes = [f"sizes[{i}]" for i in range(len(program.size_names))]
    settings = {"SIZES": sizes, "PARAMETERS": arrays + sizes}
    simulator = Path(variables["GPU_SIMULATOR"])
    commands = [
        [toolkit.nvcc, *STRICT, "-arch=compute_90", "-c", "program.cu"],
        [simulator / "bin/nvcc", "--cubin", "-arch=sm_90", "-w", "kernels.cu", "-o", "image"],
        [
            *("g++", "-std=c++17", "-I.", f"-I{toolkit.headers}", "-o", "main", "program.o"),
            *(Path(__file__).with_name("cuda_runtime_double.cpp"), simulator / "lib/libcuda.so.1"),
            *(f"-D{name}={', '.join(items)}" for name, items in settings.items()),
        ],
    ]
    for command in commands:
        subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)
    command = ["env", "-C", folder, "./main"]
    return lambda *arguments: exchange(compiled._signature, arguments, command, variables)


def test_the_host_code_runs_every_kind_of_launch(tmp_path, simulator_variables, monkeypatch):
    monkeypatch.setattr(inlining, "FEW_NODES", 0)
    monkeypatch.setattr(launch_plans, "MOST_PARAMETERS", 2)
    weights = sample((5, 40))
    x, picks = gc.input("x", ("n", 5)), gc.input("picks", "k", np.int32)
    loss = gc.sum(gc.tanh(x @ weights)) + gc.sum(x[picks])
    halved = gc.while_loop(lambda v: gc.sum(v * v) > 1, lambda v: v / 2, x)
    centre = shared(lambda v, k: v - gc.mean(v) / k)
    centred, _ = gc.scan(lambda v, k: (centre(centre(v, k), k), None), x, np.arange(2.0, 5.0))
    compiled = gc.compile([x, picks], [loss, gc.adjoint(loss, x), halved, centred], "cuda")
    assert compiled._target.plan.functions and "graphc_table" in compiled.source
    run = simulated(compiled, tmp_path, simulator_variables)

    x, picks = sample((700, 5)), np.array([3, -1, 3], np.int32)
    slope = np.cosh(x @ weights) ** -2 @ weights.T
    np.add.at(slope, picks, 1)
    halvings = np.ceil(np.log2(np.linalg.norm(x)))
    loss = np.tanh(x @ weights).sum() + x[picks].sum()
    expected = loss, slope, x / 2**halvings, x - x.mean() * 15 / 16
    for got, want in zip(run(x, picks), expected, strict=True):
        same(got, want)
    assert run(x[:0], picks[:0])[0] == 0
    with pytest.raises(AssertionError, match="an index or an integer is out of range"):
        run(x, picks + 697)


def test_cmake_links_two_exports_into_a_c_program(tmp_path):
    (cmake,) = require("cmake")
    x = gc.input("x", "n")
    for name, result in {"first": gc.sum(x), "second": gc.sin(x)}.items():
        gc.compile([x], result, "cuda").export(tmp_path / "exports", name)
    (tmp_path / "main.c").write_text(
        '#include "first.h"\n#include "second.h"\n'
        "int main(void) {\n"
        "    double *odd = (double *)8;\n"
        "    return first(0, 0, -1, 0, 0, 0) != FIRST_BAD_SIZE\n"
        "        || first(0, 0, 1000000, 0, 0, 0) != FIRST_SMALL_WORKSPACE\n"
        "        || second(odd + 1, odd + 3, 3, 0, 0, 0) != SECOND_OVERLAP\n"
        "        || second(odd, 0, 1, 0, 0, 0) != SECOND_MISALIGNED;\n"
        "}\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user C CXX)\nadd_subdirectory(exports)\n"
        "add_executable(main main.c)\ntarget_link_libraries(main graphc::first graphc::second)\n"
    )
    configure = [cmake, "-B", "build", f"-DCMAKE_CUDA_COMPILER={find_toolkit().nvcc}"]
    for command in (configure, [cmake, "--build", "build"], ["build/main"]):
        subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.slow
def test_routines_that_take_several_launches(tmp_path, simulator_variables):
    def routines(x, a):
        rows = np.cumsum(x), np.cumprod(x), np.sort(x), np.abs(np.fft.rfft(x))
        solved = np.linalg.cholesky(a), np.linalg.inv(a), *np.linalg.qr(a)
        return *rows, *solved, np.linalg.eigvalsh(a), np.abs(np.linalg.svd(a)[0])

    inputs = [gc.input("x", "m"), gc.input("a", ("n", "n"))]
    run = simulated(gc.compile(inputs, routines(*inputs), "cuda"), tmp_path, simulator_variables)
    x, a = 1 + sample(2100) / 50, sample((5, 5)) @ sample((5, 5)).T + np.eye(5)
    for got, want in zip(run(x, a), routines(x, a), strict=True):
        same(got, want, atol=1e-11)
