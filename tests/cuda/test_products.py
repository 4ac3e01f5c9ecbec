"""Matrix products on a GPU, large ones and those inside tiles: their values at awkward sizes, and
what their plans and machine code come to."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
from graphc.schedule.stages import large_products

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
SLOW = pytest.mark.slow


@pytest.fixture(autouse=True)
def without_cublas(monkeypatch):
    monkeypatch.setenv("GRAPHC_CUDA_LIBRARIES", "0")


def normal(*shape, dtype=np.float32):
    return RNG.normal(size=shape).astype(dtype)


def check(f, *args, like=None):
    """Against NumPy in higher precision, within a few roundings of the terms' magnitudes."""
    compiled = gc.jit(f, target="cuda").compile(*(like or args))
    exact = f(*(x.astype(np.longdouble if x.dtype == float else float) for x in args))
    bounds = f(*map(abs, args))
    for got, want, bound in zip(compiled(*args), exact, bounds, strict=True):
        assert got.shape == want.shape
        assert np.all(abs(got - want) <= 8 * np.finfo(got.dtype).eps * bound)
    return compiled


def workload(name, **sizes):
    build = runpy.run_path(ROOT / "benchmarks" / "workloads.py")["WORKLOADS"][name]
    args, spellings = build(SimpleNamespace(**vars(gc.nn) | vars(gc)), **sizes)
    return gc.jit(spellings["plain"], target="cuda").compile(*args)


def machine_code(compiled):
    """Of the kernels that have products."""
    kernels = runpy.run_path(ROOT / "tools" / "sass.py")["kernels"](compiled.source)
    return [kernel for kernel in kernels.values() if kernel.products]


@pytest.mark.cuda
def test_a_large_product_has_eight_multiply_adds_for_each_load():
    a, b = (gc.input(x, (4001, 1003), dtype) for x, dtype in [("a", np.float32), ("b", float)])
    kernels = machine_code(gc.compile([a, b], [a @ a.T, b.T @ b], target="cuda"))
    assert len(kernels) == 2
    for kernel in kernels:
        (loop,) = kernel.products
        assert loop.multiply_adds_per_load >= 8 and set(loop.shared_load_bytes) == {16}
        assert kernel.total.local_loads == kernel.total.local_stores == 0


@pytest.mark.cuda
@pytest.mark.parametrize(
    "name",
    [
        "burgers",
        *(pytest.param(x, marks=SLOW) for x in ["kdv", "laplacian", "sixth_derivative"]),
        *(pytest.param(x, marks=SLOW) for x in ["score_matching", "gradient_in_loss"]),
    ],
)
def test_a_network_has_two_multiply_adds_for_each_load_and_spills_nothing(name):
    f = workload(name)
    assert all(kernel.spill_bytes == 0 for kernel in f._target.program.kernels)
    network = max(machine_code(f), key=lambda kernel: kernel.total.instructions)
    assert min(loop.multiply_adds_per_load for loop in network.products) >= 2
    assert network.total.local_loads == network.total.local_stores == 0


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((784, 8192), (8192, 512)),
        ((512, 256), (256, 512)),
        ((256, 784), (784, 512)),
        ((128, 20_000), (20_000, 128)),
        ((3, 5, 130, 300), (3, 1, 300, 130)),
        ((128, 1 << 20), (1 << 20, 128)),
        ((64, 1000), (1000, 1000)),
        ((100, 100_000), (100_000, 100)),
        ((1000, 1000), (1000, 20)),
        ((200, 100, 100), (200, 100, 100)),
    ],
)
def test_a_large_product_has_a_block_for_each_multiprocessor(a, b):
    a, b = gc.input("a", a, np.float32), gc.input("b", b, np.float32)
    kernel, *_ = gc.compile([a, b], a @ b, target="cuda")._target.program.kernels
    assert kernel.tasks >= 132


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=SLOW)])
def test_large_products_of_batches_slices_and_transposes(dtype):
    def f(a, b):
        return a[:, 1:, 1:] @ b[1:, 3:], a[1, :131].T @ b[:131]

    check(f, normal(2, 132, 134, dtype=dtype), normal(134, 133, dtype=dtype))


@SLOW
@pytest.mark.cuda
def test_large_products_with_named_sides():
    like = gc.input("a", ("batch", "m", "k")), gc.input("b", ("batch", "n", "k"))
    f = gc.compile(like, like[0] @ np.swapaxes(like[1], 1, 2), target="cuda")
    sizes = [(2, 3, 5, 7), (1, 129, 2, 65), (140, 1, 300, 2), (2, 3, 0, 4), (0, 3, 3, 3)]
    for batch, m, k, n in [*sizes, (2, 0, 3, 3)]:
        a, b = RNG.normal(size=(batch, m, k)), RNG.normal(size=(batch, n, k))
        assert_allclose(f(a, b), a @ np.swapaxes(b, 1, 2), atol=1e-12)


@SLOW
@pytest.mark.cuda
def test_a_large_product_with_two_sums_and_two_batch_axes():
    def f(a, b, c, d):
        return np.einsum("imk,kin->mn", a, b), c @ d

    shapes = (17, 128, 129), (129, 17, 130), (2, 3, 128, 128), (2, 1, 128, 129)
    check(f, *(normal(*shape) for shape in shapes))


@SLOW
@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_sum_of_equal_terms_in_one_block_stays_accurate(dtype, monkeypatch):
    """The worst case, since the errors of a running sum all lean one way."""
    monkeypatch.setattr(large_products, "MULTIPROCESSORS", 1)
    a, b = gc.input("a", ("m", "k"), dtype), gc.input("b", ("k", "n"), dtype)
    f = gc.compile([a, b], a @ b, target="cuda")
    got = f(np.full((1, 4096), 0.1, dtype), np.ones((4096, 1), dtype))
    assert_allclose(got, float(dtype(0.1)) * 4096, rtol=16 * np.finfo(dtype).eps)


@SLOW
@pytest.mark.cuda
def test_a_large_product_whose_blocks_share_out_a_named_sum():
    like = gc.input("a", ("n", 129), np.float32), gc.input("b", ("n", 130), np.float32)
    for rows in (0, 5, 333):
        check(lambda a, b: [a.T @ b], normal(rows, 129), normal(rows, 130), like=like)


@pytest.mark.parametrize("rows", ["n", 1 << 21])
def test_operands_that_may_be_huge_can_come_in_chunks(rows):
    x = gc.input("x", (rows, 128), np.float32)
    f = gc.compile([x], x.T @ x, target="cuda")
    assert 0 in f._target.plan.streamable


@SLOW
@pytest.mark.cuda
@pytest.mark.parametrize("width", [20, 130])
def test_discarded_terms_stay_out_of_a_product(width):
    x, w, keep = normal(150, width), normal(width, width), RNG.random((150, width)) < 0.5
    x[7], keep[7] = np.nan, False
    gradient = gc.grad(lambda w, x, keep: np.sum(np.where(keep, x @ w, 0)))
    got = gc.jit(gradient, target="cuda")(w, x, keep)
    assert_allclose(got, np.nan_to_num(x).T @ keep, atol=1e-4)


@SLOW
@pytest.mark.cuda
@pytest.mark.parametrize("rows", [140, 300, 600])
def test_products_in_tiles_of_few_rows(rows):
    def f(x, v, w):
        h = x @ v
        return h @ w, h.T @ h

    compiled = check(f, normal(rows, 3001), normal(3001, 27), normal(27, 21))
    assert min(x.tile for x in compiled._target.program.kernels if x.rows == rows) <= 4


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "widths"),
    [
        (np.float32, (21, 19, 18)),
        pytest.param(np.float64, (21, 19, 18), marks=SLOW),
        pytest.param(np.float32, (20, 20, 20), marks=SLOW),
        pytest.param(np.float32, (70, 66, 64), marks=SLOW),
        pytest.param(np.float64, (64, 300, 35), marks=SLOW),
    ],
)
def test_products_in_tiles_at_any_row_count(dtype, widths):
    def f(x, v, w):
        h = x @ v[1:, 1:]
        y = h @ w.T
        return y, (y @ w).T @ (h * h), y.T @ y, h[:, 1:] @ w[:, 1:].T

    first, second, third = widths
    v, w = normal(first + 1, second + 1, dtype=dtype), normal(third, second, dtype=dtype)
    for rows in (1, 14, 32, 75):
        like = gc.input("x", ("n", first), dtype), v, w
        x = normal(rows, first, dtype=dtype)
        gram = check(f, x, v, w, like=like)(x, v, w)[2]
        assert_array_equal(gram, gram.T)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "rows"),
    [
        (np.float32, 45),
        pytest.param(np.float32, "n", marks=SLOW),
        pytest.param(float, "n", marks=SLOW),
    ],
)
def test_a_narrow_network_with_its_rows_last(dtype, rows):
    def f(x, v, w):
        h = np.sin(x[:, None] + v[0]) @ v
        y = (h * h) @ w
        return (y @ w.T).T @ y, (y * y).T @ (y * y)

    x, v, w = normal(45, dtype=dtype), normal(18, 18, dtype=dtype), normal(18, 19, dtype=dtype)
    compiled = gc.jit(f, target="cuda").compile(gc.input("x", (rows,), dtype), v, w)
    assert any(kernel.rows_last for kernel in compiled._target.program.kernels)
    for got, want in zip(compiled(x, v, w), f(x.astype(float), v, w), strict=True):
        assert_allclose(got, want, atol=30 * np.finfo(dtype).eps * abs(want).max())
    assert_array_equal(got, got.T)


CHUNKED = """
import numpy as np, graphc as gc
rng = np.random.default_rng(0)
x, w = rng.normal(size=(9000, 20)), rng.normal(size=(20, 19))
f = lambda x, w: np.tanh(x @ w).T @ x
np.testing.assert_allclose(gc.jit(f, target="cuda")(x, w), f(x, w), atol=1e-9)
"""


@SLOW
@pytest.mark.cuda
def test_each_chunk_of_a_batch_larger_than_the_device_has_its_weights(simulator_variables):
    variables = os.environ | simulator_variables | {"GPU_SIMULATOR_MEMORY": str(1 << 20)}
    subprocess.run([sys.executable, "-c", CHUNKED], env=variables, check=True)
