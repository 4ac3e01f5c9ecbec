"""The shapes of launches, and what a kernel is allowed."""

import dataclasses

import numpy as np
import pytest

import graphc as gc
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
