"""The shape of the benchmarks' CUDA programs, at their full size. These need nvcc, but no GPU."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import graphc as gc
from graphc.loops import program
from graphc_runtime.toolchain import nvcc

with mock.patch.object(sys, "path", sys.path.copy()):
    tool = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "tools/count_schedules.py"))
compiled = tool.compiled

MOST_LAUNCHES = {"broadcast_grad": 2, "element_hessians": 1, "burgers": 4, "ode_batch": 12}
SMALL = {"tiny_hessian", "adam_step", "ode_hessian"}


@pytest.mark.parametrize("name", [*tool.gpu.SIZES, *tool.OPERATIONS])
def test_counts_from_plans(name):
    counts = tool.plan_counts(compiled(name))
    assert counts.fewest_blocks is None if name in SMALL else counts.fewest_blocks >= 132
    assert counts.strided_stores == 0
    assert counts.spilled_scratch == 0 or name.startswith("fft")
    assert name not in MOST_LAUNCHES or counts.launches <= MOST_LAUNCHES[name]


def test_the_counts_see_strided_stores_and_few_blocks(monkeypatch):
    monkeypatch.setattr("graphc.schedule.machines.gpu.store_in_strips", lambda kernel: None)
    monkeypatch.setattr("graphc.schedule.machines.gpu.Gpu.has_phases", False)
    assert tool.plan_counts(compiled("element_hessians")).strided_stores == 144
    assert tool.plan_counts(compiled("sort")).fewest_blocks == 1


@pytest.mark.cuda
def test_a_broadcast_has_no_barrier_in_its_loop_over_rows():
    f = compiled("broadcast_grad")
    (stage,) = f._target.program.kernels[0].stages
    assert stage.group == 32  # so a sum along a row needs only shuffles
    assert tool.code_counts(f).barriers_in_loops == 0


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
