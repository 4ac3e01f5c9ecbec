"""The shapes of launches, and what a kernel is allowed."""

import dataclasses
import functools

import numpy as np
import pytest

import graphc as gc
from graphc.codegen import launch_plans
from graphc_runtime.cuda.architectures import ARCHITECTURES
from graphc_runtime.cuda.executable import CudaExecutable
from graphc_runtime.cuda.kernels import grid
from graphc_runtime.cuda.plan import Launch, Plan
from graphc_runtime.signature import Signature, Slot
from graphc_runtime.sizes import named
from graphc_runtime.toolchain import nvcc
from graphc_runtime.trees import LEAF

LAUNCH = Launch("last_word", "", 1, 0, named("n"), None, 0, (), None, frozenset({0}), (0,))
SOURCE = """
struct Call { long long *result, others[6]; };
extern "C" __global__ void last_word(Call call) {
    extern __shared__ long long shared[];
    volatile long long *word = shared + 8191;
    *word = 42;
    *call.result = *word;
}
"""


@pytest.mark.parametrize(
    ("useful", "bytes_per_block", "blocks"),
    [(0, 0, 1), (7, 0, 7), (10**9, 0, 400), (10**9, 8, 100), (10**9, 500, 2), (10**9, 5000, 1)],
)
def test_a_grid_fills_the_device_within_a_budget(useful, bytes_per_block, blocks):
    launch = dataclasses.replace(LAUNCH, bytes_per_block=bytes_per_block)
    assert grid(launch, {"n": useful}, resident=100, budget=1000) == blocks


@pytest.mark.cuda
def test_much_shared_memory():
    def run(shared_bytes):
        signature = Signature((), (), LEAF, (Slot("result", np.dtype(np.int64), ()),), ())
        launch = dataclasses.replace(LAUNCH, blocks=1, shared_bytes=shared_bytes)
        plan = Plan((launch,), (0,), 0, 0, frozenset())
        executable = CudaExecutable(signature, plan, [], [], build, None)
        return executable.run([], {})

    def build(architecture):
        return nvcc.build(SOURCE, architecture).image

    assert run(64 << 10) == [42]
    with pytest.raises(gc.DeviceError, match="needs 1,048,576 bytes of shared memory"):
        run(1 << 20)


@pytest.mark.cuda
def test_wide_rows_are_stored_in_strips():
    def rows(x, count):
        return np.stack([x * x + k for k in range(count)], -1)

    def f(x):
        return rows(x, 39), rows(x.astype(np.float32), 70)

    compiled = gc.jit(f, "cuda").compile(gc.input("x", "n"))
    assert "store_strip_f64v(" in compiled.source and "store_strip_f32v(" in compiled.source
    for count in (1, 33, 300):
        x = np.linspace(0, 1, count)
        for got, want in zip(compiled(x), f(x), strict=True):
            np.testing.assert_allclose(got, want, rtol=4 * np.finfo(got.dtype).eps)


@pytest.mark.cuda
def test_sums_down_and_across_with_a_warp_for_each_row():
    def f(*arrays):
        return [(y.sum(tuple(range(y.ndim - 1))), y.sum(-1), y.sum()) for y in map(np.sin, arrays)]

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(270, 100), (261, 70, 12), (45, 13)]]
    arrays[0] = arrays[0].astype(np.float32)
    compiled = gc.jit(f, "cuda").compile(*arrays)
    assert "fold_runs_f32v(" in compiled.source and "_runs_error" in compiled.source
    for got, want in zip(*map(gc.tree_leaves, (compiled(*arrays), f(*arrays))), strict=True):
        np.testing.assert_allclose(got, want, atol=3e-4 if got.dtype == np.float32 else 1e-11)


@pytest.mark.cuda
def test_a_sum_over_pairs_keeps_no_copy_for_each_block():
    def f(x, y):
        pairs = 1 / (1 + (x[:, None] - y) ** 2)
        return pairs.sum(0), pairs.sum(1)

    x, y = np.linspace(0, 9, 2200), np.linspace(1, 5, 2100)
    compiled = gc.jit(f, "cuda").compile(x, y)
    assert compiled.stats.workspace_bytes < 1 << 16
    for got, want in zip(compiled(x, y), f(x, y), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-13)


@pytest.mark.cuda
def test_more_arrays_than_a_kernel_can_have_parameters(monkeypatch):
    monkeypatch.setattr(launch_plans, "MOST_PARAMETERS", 4)  # thousands take minutes to build
    count = 5
    inputs = [gc.input(f"x{i}", ()) for i in range(count)]
    f = gc.compile(inputs, [2 * x for x in inputs], "cuda")
    assert f.stats["launches"] > 2 and "Kernel 0" in f.explain()
    for first in range(2):
        values = np.arange(first, first + count, dtype=float)
        np.testing.assert_array_equal(f(*values), 2 * values)


@pytest.mark.cuda
@pytest.mark.parametrize("like", ["sm_75", pytest.param("sm_90", marks=pytest.mark.slow)])
def test_scratch_overflows_where_shared_memory_is_small(like, monkeypatch):
    def network(weights, x):
        return np.sum(functools.reduce(lambda x, w: np.tanh(x @ w), weights, x))

    for name in ARCHITECTURES:
        monkeypatch.setitem(ARCHITECTURES, name, ARCHITECTURES[like])
    random = np.random.default_rng(0)
    weights, along = random.normal(0, 0.15, (2, 6, 48, 48))
    x = random.normal(size=(20, 48))
    f = gc.jit(gc.grad(network), "cuda").compile(list(weights), x)
    plan = f._target.plan
    assert (plan.fitted("sm_90") == plan) == (like == "sm_90")
    slope = network(weights + 1e-30j * along, x).imag * 1e30
    np.testing.assert_allclose(np.vdot(f(list(weights), x), along), slope, rtol=1e-11)
