"""Long scans and sorts and large factorisations, which all the blocks of a GPU share."""

import re

import numpy as np
import pytest
import scipy.linalg

import graphc as gc
from checks import same, sample
from graphc.codegen.cuda import launch_plan
from graphc.schedule import phases
from graphc_runtime.sizes import resolve

MULTIPROCESSORS = 132  # of an H100
BOTH = [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)]


def compiled(f, *shapes, dtype=np.float64):
    inputs = [gc.input(f"x{place}", shape, dtype) for place, shape in enumerate(shapes)]
    return gc.compile(inputs, f(*inputs), target="cuda")


def close(got, want, dtype=np.float64, note=""):
    """To within a few hundred roundings of the largest entry."""
    tolerance = 300 * np.finfo(dtype).eps * np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=str(note))


def definite(shape, dtype=np.float64):
    x = sample(shape, dtype)
    return x @ x.mT / max(1, shape[-1]) + np.eye(shape[-1], dtype=dtype)


@pytest.fixture(autouse=True)
def blocks_in_reverse(monkeypatch):
    """So that no piece can count on an earlier one of its own launch."""
    monkeypatch.setenv("GPU_SIMULATOR_ORDER", "reverse")


def solve_lower(a, b):
    return gc.linalg.solve_triangular(a, b, lower=True)


@pytest.mark.parametrize(
    ("f", "shapes", "bulk"),
    [
        (np.cumsum, [(4_000_000,)], "scan"),
        (lambda x: np.cumprod(x, 0), [(10**6, 3)], "scan"),
        (lambda x: np.cumsum(x, 0), [("long", "few")], "scan"),
        (gc.grad(lambda x: np.sum(np.cumprod(x))), [("long",)], "scan"),
        (np.argsort, [(10**6,)], "sort"),
        (np.sort, [("few", "long")], "sort"),
        (np.linalg.cholesky, [(1000, 1000)], "cholesky"),
        (lambda a: np.linalg.cholesky(a + 1), [("few", "side", "side")], "cholesky"),
        (np.linalg.det, [(1000, 1000)], "lu (start|exchange|update)"),
        (solve_lower, [(1000, 1000), (1000, 1000)], "triangular"),
        (solve_lower, [(5000, 5000), (5000,)], "triangular"),
        (solve_lower, [(8, 16, 16), (8, 16, 10**5)], "triangular"),
        (np.linalg.eigh, [(1000, 1000)], "eigh"),
        (np.linalg.qr, [(1000, 1000)], "qr"),
        (np.linalg.qr, [(10**6, 3)], "qr"),
        (np.linalg.svd, [(1000, 1000)], "qr|svd"),
        (np.linalg.cholesky, [(20, 20, 20, 16, 16)], "Cholesky"),
        (np.fft.fft, [(1 << 20,)], "Fft"),
        (np.fft.fft, [("long",)], "leading.fft"),
    ],
)
def test_a_large_routine_fills_a_gpu(f, shapes, bulk):
    program = compiled(f, *shapes)._target.program
    sizes = {"few": 2, "side": 1000, "long": 10**6}
    blocks = [
        resolve(launch.blocks, sizes)
        for kernel, launch in zip(program.kernels, launch_plan(program).launches, strict=True)
        if any(re.match(bulk, stage.description, re.IGNORECASE) for stage in kernel.stages)
    ]
    assert min(blocks) >= MULTIPROCESSORS


@pytest.mark.parametrize("f", [lambda x: np.cumsum(x, -1), np.argsort, np.linalg.cholesky])
def test_a_large_batch_of_small_ones_is_one_kernel(f):
    assert compiled(f, ("batch", 20, 20)).stats.kernels == 1


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (lambda x: np.cumsum(x, 1), ("batch", 5000)),
        (np.argsort, ("batch", "long")),
        (np.linalg.cholesky, ("batch", 200, 200)),
        (np.linalg.cholesky, (5000, 200, 200)),
    ],
)
def test_a_batch_of_large_ones_can_pass_through_the_device_in_chunks(f, shape):
    assert compiled(f, shape)._target.plan.with_libraries(lambda _: False).chunkable() == {0, 1}


@pytest.mark.cuda
def test_scans(monkeypatch):
    monkeypatch.setattr(phases, "MOST_SPANS", 3)  # so that a span has several tiles

    def scans(x, weights, k):
        slopes = gc.grad(lambda x: np.sum(np.cumprod(x, 0) * weights))(x)
        return np.cumsum(weights, 0), np.cumprod(x, 0), np.cumprod(k, 0, np.int32), slopes

    f = compiled(lambda x, w: scans(x, w, (x * 1e9).astype(np.int32) | 1), ("n", "m"), ("n", "m"))
    for shape in [(0, 3), (3, 0), (1, 700), (2048, 1), (4099, 2), (5, 450)]:
        x, weights = 1 + sample(shape) / 50, sample(shape, seed=1)
        sums, products, wrapped, slopes = f(x, weights)
        close(sums, np.cumsum(weights, 0))
        same(products, np.cumprod(x, 0), rtol=1e-12)
        same(wrapped, np.cumprod((x * 1e9).astype(np.int32) | 1, 0, np.int32))
        close(slopes, np.cumsum((np.cumprod(x, 0) * weights)[::-1], 0)[::-1] / x)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", BOTH)
def test_running_products_at_the_ends_of_the_range(dtype):
    big, inf = 2.0 ** (np.finfo(dtype).maxexp * 3 // 4), np.inf
    rows = [
        [1 / big, big, big, 1 / big],  # a part overflows, and the whole does not
        [big, 1 / big, 1 / big, big],
        [big, -big, 1 / big, 1 / big],  # once it has overflowed, it stays infinite
        [1 / big, -1 / big, big, big],
        [big, big, 1 / big, 0],
        [1 / big, 1 / big, big, inf],
        [0, big, big, -1],
        [0, 2, inf, 1],
        [-inf, 1 / big, 1 / big, 1],
        [2, np.nan, 0, 1],
    ]
    x = np.ones((2 * len(rows), 2100), dtype)
    x[::2, [5, 1030, 1031, 2090]], x[1::2, [0, 700, 1400, 2098]] = rows, rows

    def products(x):
        return np.cumprod(x, 1), gc.grad(lambda x: np.sum(np.cumprod(x, 1)[:, -1]))(x)

    values, slopes = compiled(products, x.shape, dtype=dtype)(x)
    with np.errstate(all="ignore"):
        want = np.cumprod(x, 1)
    np.testing.assert_array_equal(values, want)
    np.testing.assert_array_equal(np.signbit(values[want == 0]), np.signbit(want[want == 0]))
    same(slopes[:4], 1 / x[:4])


@pytest.mark.cuda
def test_sorts():
    def orders(x):
        return [np.argsort(keys, stable=True) for keys in (-x, np.isnan(x).astype(np.uint32) - 1)]

    f = compiled(orders, ("m", "n"))
    for shape in [(2, 0), (3, 7), (1, 1025), (2, 2500), (1, 4100)]:
        x = np.round(30 * sample(shape))  # ties, and zeros of both signs
        x[x == 2], x[x == -2] = np.nan, -0.0
        for got, want in zip(f(x), orders(x), strict=True):
            same(got, want)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", BOTH)
def test_cholesky_and_lu(dtype):
    def factors(a, b):
        return np.linalg.cholesky(2 * a), *gc.linalg.lu_factor(b), np.linalg.slogdet(b)[0]

    f = compiled(factors, ("k", "n", "n"), ("k", "n", "n"), dtype=dtype)
    for shape in [(0, 2, 2), (1, 5, 5), (2, 70, 70)]:
        a, b = definite(shape, dtype), sample(shape, dtype)
        unread = np.triu(np.full(shape, np.nan, dtype), 1)
        lower, lu, pivots, sign = f(a + unread, b)
        close(lower, np.linalg.cholesky(2 * a), dtype)
        same(sign, np.linalg.slogdet(b)[0])
        for own, order, matrix in zip(lu, pivots, b, strict=True):
            close(own, scipy.linalg.lu_factor(matrix)[0], dtype)
            np.testing.assert_array_equal(order, scipy.linalg.lu_factor(matrix)[1])
    a[0, 40, 40], b[0, 50] = -1, b[0, 3]
    b[0, :, 60] = 0
    lower, lu, _, sign = f(a, b)
    assert np.isnan(lower[0]).all() and np.isfinite(lower[1]).all()
    assert np.isfinite(lu).all() and sign[0] == 0


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", BOTH)
def test_triangular_solves(dtype):
    options = [
        {"lower": True},
        {"lower": False, "unit_diagonal": True},
        {"lower": True, "trans": 1},
    ]

    def solves(a, b, solve=gc.linalg.solve_triangular):
        return [solve(a, b, **each) for each in options]

    f = compiled(solves, ("n", "n"), ("n", "k"), dtype=dtype)
    for n, k in [(3, 0), (70, 1), (65, 33)]:
        a, b = sample((n, n), dtype) / 9 + 2 * np.eye(n, dtype=dtype), sample((n, k), dtype)
        for got, want in zip(f(a, b), solves(a, b, scipy.linalg.solve_triangular), strict=True):
            close(got, want, dtype)
    a[40, 40] = 0
    assert [np.isnan(x).all() for x in f(a, b)] == [True, False, True]


@pytest.mark.slow
@pytest.mark.cuda
def test_derivatives_of_cholesky_take_parts_of_triangular_products():
    a, t, weights = definite((66, 66)), definite((66, 66))[::-1, ::-1], sample((66, 66))

    def derivatives(a, t):
        def change(t):
            return gc.jvp(np.linalg.cholesky, (a,), (t,))[1]

        return change(t), gc.grad(lambda t: np.sum(change(t) * weights))(t)

    change, slopes = compiled(derivatives, a.shape, a.shape)(a, t)
    factor = np.linalg.cholesky(a)
    inner = np.linalg.solve(factor, np.linalg.solve(factor, t).T)
    want = factor @ (np.tril(inner) - np.diag(np.diag(inner)) / 2)
    close(change, want)
    same(np.sum(slopes * t), np.sum(want * weights))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", BOTH)
def test_qr(dtype, monkeypatch):
    monkeypatch.setattr(phases, "MOST_CHUNKS", 2)  # so that a chunk grows with the column
    f = compiled(lambda a: np.linalg.qr(a), ("k", "m", "n"), dtype=dtype)
    huge = np.finfo(dtype).max ** 0.75
    graded = sample((1, 140, 4), dtype) * np.array([1 / huge, 0, huge, 1], dtype)
    for a in [
        sample((1, 4, 0), dtype),
        sample((2, 9, 9), dtype),
        sample((1, 300, 5), dtype),
        graded,
    ]:
        (q, r), want, sizes = f(a), np.linalg.qr(a), np.abs(a).max(1, keepdims=True)
        close(q, want.Q, dtype)
        close(r / (sizes + (sizes == 0)), want.R / (sizes + (sizes == 0)), dtype)
    a = sample((2, 9, 4), dtype)
    a[0, 8, 3] = np.inf
    assert all(np.isnan(x[0]).all() and np.isfinite(x[1]).all() for x in f(a))


def check_eigh(f, a):
    values, vectors = f(a + np.triu(np.full_like(a, np.nan), 1))
    close(values, np.linalg.eigvalsh(a), a.dtype)
    close(vectors * values[..., None, :] @ vectors.mT, a, a.dtype)
    close(vectors.mT @ vectors, np.broadcast_to(np.eye(a.shape[-1]), a.shape), a.dtype)


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("dtype", BOTH)
def test_eigh(dtype):
    f = compiled(np.linalg.eigh, ("k", "n", "n"), dtype=dtype)
    x = sample((1, 7, 7), dtype)
    for a in [definite((2, 1, 1), dtype), np.concatenate([x + x.mT, 0 * x, 1 + 0 * x])]:
        check_eigh(f, a)
    a[0, 5, 2] = np.inf
    assert all(np.isnan(y[0]).all() and np.isfinite(y[1:]).all() for y in f(a))


def check_svd(f, a):
    u, values, vt = f(a)
    close(values, np.linalg.svdvals(a), a.dtype)
    close(u * values[..., None, :] @ vt, a, a.dtype)
    for product in u.mT @ u, vt @ vt.mT:
        close(product, np.broadcast_to(np.eye(a.shape[-1]), product.shape), a.dtype)


def thin_svd(a):
    return np.linalg.svd(a, full_matrices=False)


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("dtype", BOTH)
def test_svd(dtype):
    f = compiled(thin_svd, ("k", "m", "n"), dtype=dtype)
    x, huge = sample((1, 140, 5), dtype), np.finfo(dtype).max ** 0.75
    for a in [x * huge, x[:, :6] / huge, np.concatenate([x, 0 * x, 1 + 0 * x])[:, :9, :4]]:
        check_svd(f, a)
    a[0, 5, 2] = np.nan
    assert all(np.isnan(y[0]).all() and np.isfinite(y[1:]).all() for y in f(a))


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_decompositions_of_several_squares(dtype, monkeypatch):
    monkeypatch.setenv("GPU_SIMULATOR_MULTIPROCESSORS", "7")
    x = sample((67, 67), dtype)
    low_rank = x[:, :3] @ x[:, :3].T
    check_eigh(compiled(np.linalg.eigh, (2, 67, 67), dtype=dtype), np.stack([x + x.T, low_rank]))
    a = sample((130, 35), dtype) * np.logspace(0, -12, 35, dtype=dtype)
    check_svd(compiled(thin_svd, a.shape, dtype=dtype), a)

    def others(a):
        modes = *np.linalg.qr(a.T), *np.linalg.qr(a, "complete")
        return np.linalg.svdvals(a), np.linalg.qr(a, "r"), *modes

    for got, want in zip(compiled(others, a.shape, dtype=dtype)(a), others(a), strict=True):
        close(got, want, dtype)


@pytest.mark.slow
@pytest.mark.cuda
def test_phases_in_a_loop_and_a_branch():
    def step(x, a):
        solved = np.linalg.solve(a, x[:66])
        return np.sort(np.cumsum(x) / 99) + np.sum(solved)

    def run(x, a, is_taken):
        def repeated(x):
            return gc.fori_loop(0, 2, lambda _, x: step(x, a), x)

        return gc.cond(is_taken, repeated, lambda x: x, x)

    x, a = sample(2100), definite((66, 66))
    close(gc.jit(run, target="cuda")(x, a, np.True_), step(step(x, a), a))


@pytest.mark.cuda
def test_blocks_share_every_axis_of_a_batch():
    a = definite((3, 2, 9, 9))
    close(compiled(np.linalg.cholesky, a.shape)(a), np.linalg.cholesky(a))


@pytest.mark.slow
@pytest.mark.cuda
def test_fourier_transforms_of_named_length():
    f = compiled(lambda x: np.fft.fft(x, axis=1), (2, "n", 3))
    for n in [1, 4, 5, 16, 17, 29, 61, 300]:
        x = sample((2, n, 3))
        close(f(x), np.fft.fft(x, axis=1))


@pytest.mark.slow
@pytest.mark.cuda
def test_many_small_rotations_do_not_lengthen_vectors():
    basis, values = np.linalg.qr(sample((70, 70))).Q, np.repeat([1.0, 0], 35)
    a = (basis * values @ basis.T).astype(np.float32)
    f = gc.jit(lambda a: (np.linalg.eigh(a)[1], np.linalg.svdvals(a)), target="cuda")
    vectors, found = f(a)
    for got, want in (np.linalg.norm(vectors, axis=0), 1), (found, values):
        np.testing.assert_allclose(got, want, rtol=0, atol=20 * np.finfo(np.float32).eps)
