"""The shape of the benchmarks' CUDA programs, at their full size. These need nvcc, but no GPU."""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

import pytest

import graphc as gc
from graphc.loops import program
from graphc_runtime.toolchain import nvcc

PATH = Path(__file__).parents[2] / "benchmarks" / "workloads.py"


def compiled(name):
    spec = importlib.util.spec_from_file_location("workloads", PATH)
    workloads = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(workloads)
    args, spellings = workloads.WORKLOADS[name](SimpleNamespace(**vars(gc.nn) | vars(gc)))
    return gc.jit(spellings["plain"], target="cuda").compile(*args)


@pytest.mark.parametrize(
    ("name", "most"), [("broadcast_grad", 2), ("element_hessians", 1), ("burgers", 4)]
)
def test_launches(name, most):
    assert compiled(name).stats.kernels <= most


@pytest.mark.cuda
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_a_broadcast_reads_its_data_once_in_wide_accesses_and_does_not_spill(architecture):
    f = compiled("broadcast_grad")
    (kernel,) = f._target.program.kernels
    (stage,) = kernel.stages
    every = [access for each in program.statements(stage.body) for access in program.accesses(each)]
    assert [(access.stride, stage.width) for access in every if access.buffer.name == "x"] == [
        (1, 4)
    ]
    usage = nvcc.build(f.source, architecture).usage.values()
    assert [(each.spill_store_bytes, each.stack_bytes) for each in usage] == [(0, 0)] * 2


def test_indices_are_wide_only_where_sizes_need_it():
    def source(size):
        return gc.jit(gc.sin, target="cuda").compile(gc.input("x", size)).source

    assert "typedef int Index" in source(10**6)
    assert all("typedef long long Index" in source(size) for size in (2**31, "n"))
