"""Matrices too large to unroll, which a CPU takes one in each lane."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import graphc as gc
from checks import same, sample
from graphc.functions.decorators import operation
from graphc.ir.ops.lu import LU
from graphc.tracing.operands import to_node
from standalone import STRICT, build_standalone, require

OPTIONS = list(itertools.product([0, 1], [False, True], [False, True]))


def all_same(got, want, **tolerances):
    for number, (x, y) in enumerate(zip(got, want, strict=True)):
        same(x, y, f"result {number}", **tolerances)


def definite(shape):
    a = sample(shape, seed=1)
    return a @ a.mT / shape[-1] + np.eye(shape[-1])


def awkward(n, dtype):
    """A batch that fills no whole number of vectors. The last two matrices are not finite."""
    noise, large = sample((n, n)), 1e200 if dtype == np.float64 else 1e30
    turn, beside = np.linalg.qr(noise)[0], np.eye(n, k=-1)
    spectra = np.ones(n), np.arange(n) // 3, np.logspace(0, -18, n), 1 + np.arange(n) * 1e-7
    graded = np.logspace(0, -30, n)
    batch = [noise, noise * large, noise / large, 0 * noise, np.eye(n), np.ones((n, n))]
    batch += [turn * values @ turn.T for values in spectra]
    batch += [beside, beside.T + np.diag(np.arange(n) % 2), np.diag(graded[::-1])]
    batch += [noise * np.outer(x, x) ** 0.5 for x in (graded, graded[::-1])]
    batch += [np.diag(abs(np.arange(n) - n // 2)) + beside, np.eye(n) + beside * 1e-6, noise**9]
    batch += [np.where(np.eye(n, k=1 - n), x, noise) for x in (np.nan, np.inf)]
    return np.array([noise.T, *batch], dtype)


def factors(a):
    la = np.linalg
    return [*la.eigh(a), *la.qr(a), *la.svd(a), la.eigvalsh(a.mT, "U"), la.svdvals(a)]


def check_factors(a, results):
    assert all(np.isnan(x[-2:]).all() for x in results)
    w, v, q, r, u, s, vh, only_w, only_s = (x[:-2].astype(float) for x in results)
    n, tolerance, a = a.shape[-1], 50 * np.finfo(a.dtype).eps, a[:-2].astype(float)
    symmetric = np.tril(a) + np.tril(a, -1).mT
    size = np.linalg.svdvals(a).max(1, initial=1e-300)[:, None, None]
    errors = [v * w[:, None] @ v.mT - symmetric, q @ r - a, u * s[:, None] @ vh - a]
    errors += [(x - np.linalg.eigvalsh(a))[:, None] for x in (w, only_w)]
    errors += [(x - np.linalg.svdvals(a))[:, None] for x in (s, only_s)]
    errors += [(r - np.linalg.qr(a, "r"))[:6] * (np.arange(6) < 5)[:, None, None]]
    errors = [x / size[: len(x)] for x in errors] + [x.mT @ x - np.eye(n) for x in (v, q, u, vh)]
    for number, error in enumerate(errors):
        same(error, np.zeros(error.shape), f"error {number}", atol=tolerance)


@pytest.mark.parametrize(("n", "dtype"), [(7, np.float32), (13, np.float64), (22, np.float32)])
def test_awkward_matrices_and_their_neighbours(n, dtype):
    a, f = awkward(n, dtype), gc.jit(factors)
    assert "call->blas" not in f.compile(a).source
    check_factors(a, results := f(a))
    order = np.random.default_rng(0).permutation(len(a))
    for x, moved in zip(results, f(a[order]), strict=True):
        assert x[order].tobytes() == moved.tobytes()


def test_small_values_of_a_diagonal_matrix_keep_their_digits():
    values = np.broadcast_to([1, 1e-5, 1e-20, 1e-100, 1e-200, 1e-300, 0], (4, 7))
    got = gc.jit(lambda a: (gc.linalg.svdvals(a), gc.linalg.eigvalsh(a)))(
        values[:, None] * np.eye(7)
    )
    same(got, (values, values[:, ::-1]), rtol=1e-15, atol=0)


@pytest.mark.parametrize(("n", "dtype"), [(7, np.float64), (11, np.float32)])
def test_pivots_are_those_of_lapack(n, dtype):
    a = sample((35, n, n)).astype(dtype)
    a[:8] = np.eye(n)[np.argsort(a[:8, 0])]
    a[8, :, 0] = (-1) ** np.arange(n)  # the first of equals is taken
    packed, order, sign = gc.jit(operation(lambda a: LU(to_node(a.mT, "lu")), "lu_parts"))(a)
    rows, lower, upper = scipy.linalg.lu(a, p_indices=True)
    assert (order == np.argsort(rows)).all()
    same(packed.mT, np.tril(lower, -1) + upper, atol=200 * np.finfo(dtype).eps)
    same(sign, np.linalg.det(np.eye(n, dtype=dtype)[rows]))


def solves(la, a, s, b):
    return [la.solve(a, b), la.inv(a), *la.slogdet(a), la.cholesky(s)]


def operands(batch, n, count=3):
    a = np.roll(s := definite((*batch, n, n)), 2, -1) + sample(s.shape) / 8
    return a, s, sample((*batch, n, count), seed=2)


def test_a_failure_spoils_only_its_own_matrix():
    a, s, b = operands((19,), 8)
    scales = np.logspace(-200, 200, 19)[:, None, None]
    want = solves(np.linalg, a * scales, s * scales, b)
    a[1, 3], a[18, 0, 5], s[1, 7, 7], s[18, 6, 2] = 0, np.nan, -1, np.nan
    s[2, 0, 1] = np.nan  # which is not read
    for x, value in zip(want, [np.nan, np.nan, 0, -np.inf, np.nan], strict=True):
        x[1], x[18] = value, np.nan
    all_same(gc.jit(lambda *xs: solves(gc.linalg, *xs))(a * scales, s * scales, b), want, rtol=1e-9)


@pytest.mark.parametrize(
    ("batch", "n", "count"), [((), 9, 1), ((), 7, 45), ((3, 18), 10, 2), ((17,), 33, 9)]
)
def test_every_layout_of_a_batch(batch, n, count):
    """Lanes run along nothing, the vectors, an inner axis, and rows too wide to transpose."""
    data = operands(batch, n, count)
    all_same(
        gc.jit(lambda *xs: solves(gc.linalg, *xs))(*data), solves(np.linalg, *data), atol=1e-12
    )


@pytest.mark.parametrize("batch", [1, 21])
def test_every_kind_of_triangular_solve(batch):
    a, b = definite((batch, 9, 9)) + np.tri(9) / 8, sample((batch, 9, 6))
    got = gc.jit(lambda a, b: [gc.linalg.solve_triangular(a, b, *x) for x in OPTIONS])(a, b)
    for x, options in zip(got, OPTIONS, strict=True):
        want = [scipy.linalg.solve_triangular(*pair, *options) for pair in zip(a, b, strict=True)]
        same(x, np.array(want), str(options), atol=1e-13)


def likelihood(s, y):
    factor = gc.linalg.cholesky(s)
    white = gc.linalg.solve_triangular(factor, y, lower=True)
    return gc.sum(white**2) + 2 * gc.sum(gc.log(gc.linalg.diagonal(factor)))


def likelihood_slopes(s, y):
    """In the lower triangle of `s`."""
    x = np.linalg.solve(s, y)
    slopes = np.linalg.inv(s) - x @ x.mT
    return np.tril(slopes) + np.tril(slopes, -1)


@pytest.mark.parametrize("batch", [(), (37,)])
def test_a_gradient_through_a_factorisation(batch):
    _, s, y = operands(batch, 10, 1)
    same(gc.jit(gc.grad(likelihood))(s, y), likelihood_slopes(s, y), atol=1e-12)


@pytest.mark.parametrize("batch", [(), (21,)])
def test_routines_in_a_loop_that_writes_to_their_results(batch):
    def step(la, s):
        factor = la.cholesky(s)
        factor[..., 1, 0] = la.eigvalsh(s)[..., 0]
        return la.inv(factor @ factor.mT) + s / 2

    want = s = definite((*batch, 7, 7))
    for _ in range(3):
        want = step(np.linalg, want)
    got = gc.jit(lambda s: gc.fori_loop(0, 3, lambda _, s: step(gc.linalg, s), s))(s)
    same(got, want, atol=1e-12)


def test_routines_share_a_kernel_with_their_arithmetic():
    def f(a, b):
        return gc.tanh(gc.linalg.solve(gc.exp(a), b)), gc.linalg.eigvalsh(a + 1) ** 2

    a, _, b = operands((100,), 9)
    assert "1 kernel, 0 B of temporary arrays" in gc.jit(f).compile(a, b).explain()


@pytest.mark.parametrize(
    ("shape", "has_lapack"),
    [((12, 12), False), ((40, 40), True), ((8, 40, 40), False), ((4, 150, 150), True)],
)
def test_lapack_takes_over_later_in_a_batch(shape, has_lapack):
    s = definite(shape)
    compiled = gc.jit(lambda s: (gc.linalg.cholesky(s), gc.linalg.eigvalsh(s))).compile(s)
    assert ("FROM_BLAS" in compiled.source) == has_lapack
    all_same(compiled(s), (np.linalg.cholesky(s), np.linalg.eigvalsh(s)), atol=1e-12)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_exported_code_stays_inside_its_arrays(compiler, tmp_path):
    def f(a, s, y):
        return [*factors(a), gc.grad(likelihood)(s, y), gc.linalg.solve(s[0], y[..., 0].T)]

    inputs = gc.input("a", ("k", 7, 7)), gc.input("s", ("b", 7, 7)), gc.input("y", ("b", 7, 1))
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] * (compiler == "gcc")
    build = [*require(compiler), *checks, *STRICT]
    run = build_standalone(gc.compile(inputs, f(*inputs), "numpy"), tmp_path, build)
    a, (_, s, y) = awkward(7, np.float64), operands((19,), 7, 1)
    *results, slopes, x = run(a, s, y)
    check_factors(a, results)
    all_same([slopes, x], [likelihood_slopes(s, y), np.linalg.solve(s[0], y[..., 0].T)], atol=1e-12)


@pytest.mark.parametrize(
    ("f", "n", "is_blocked"),
    [
        (np.matmul, 6, True),
        (lambda a, b: a.mT @ (b + 1), 5, True),
        # Each turn goes on from the maximum that the last one left.
        (lambda a, b: (a[:, None] * b[:, :, None]).max((2, 3)), 10, False),
    ],
)
def test_products_take_several_columns_together(f, n, is_blocked):
    a, b = (np.round(sample((37, n, n), seed=seed) * 8) for seed in (0, 1))
    compiled = gc.jit(f).compile(a, b)
    assert " += 4)" in compiled.source or not is_blocked
    same(compiled(a, b), f(a, b), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_every_width_of_the_last_vector(dtype):
    a = np.round(sample((2, 15, 15)) * 8).astype(dtype)
    b = [np.round(sample((2, 15, n), seed=n) * 8).astype(dtype) for n in (9, 11, 14, 15, 21)]
    all_same(gc.jit(lambda a, b: [a @ x for x in b])(a, b), [a @ x for x in b], rtol=0, atol=0)
