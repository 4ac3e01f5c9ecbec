"""Linear algebra against NumPy, SciPy and mpmath, both as arithmetic in lanes and as routines."""

import math
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg

import graphc as gc
from checks import MODES, same, sample, stacked

REFERENCE = SimpleNamespace(
    **vars(np.linalg),
    solve_triangular=scipy.linalg.solve_triangular,
    cho_solve=scipy.linalg.cho_solve,
)
STACKS = [("forward",) * 3, ("reverse",) * 3]


def definite(shape, seed=0):
    a = sample(shape, seed=seed)
    return a @ a.mT / shape[-1] + np.eye(shape[-1])


def results(la, a, s, b):
    """`a` is a batch of any matrices, and `s` of some that are definite in their lower triangle."""
    eigenvalues, vectors = la.eigh(s)
    return [
        *(la.solve(a, b), la.solve(a[0], b), la.solve(a, b[0, :, 0]), la.inv(a), la.det(a)),
        *(*la.slogdet(a), la.cholesky(s), eigenvalues, vectors * vectors[:, :1]),
        la.solve_triangular(s[0].T, b[0], "T", unit_diagonal=True),
        la.cho_solve((s[0], True), b[1]),
    ]


def operands(batch, n, dtype=np.float64):
    a = np.roll(definite((batch, n, n)) + sample((batch, n, n), seed=3) / 4, 1, -1)
    s = np.tril(definite((batch, n, n), 1)) + np.triu(a, 1)
    return [x.astype(dtype) for x in (a, s, sample((batch, n, 2), seed=2))]


def compare(got, want, rtol):
    for number, (x, y) in enumerate(zip(got, want, strict=True)):
        same(x, y, f"result {number}", rtol, rtol)


def test_small_matrices_run_in_lanes(target):
    data = operands(20, 3 if target != "cuda" else 2)  # to build in less time
    compiled = gc.jit(lambda *xs: results(gc.linalg, *xs), target=target).compile(*data)
    compare(compiled(*data), results(REFERENCE, *data), 1e-11)
    assert target == "numpy" or "triangular_f64v" not in compiled.source
    check_failures(compiled, *data[0].shape[:2])


def test_matrices_of_named_sizes(target):
    shapes = [("batch", "n", "n"), ("batch", "n", "n"), ("batch", "n", 2)]
    inputs = [gc.input(name, shape) for name, shape in zip("asb", shapes, strict=True)]
    compiled = gc.compile(inputs, results(gc.linalg, *inputs), target=target)
    for batch, n in [(2, 1), (3, 7), *([(9, 70)] if target != "cuda" else [])]:
        data = operands(batch, n)
        compare(compiled(*data), results(REFERENCE, *data), 1e-9)
    check_failures(compiled, 3, 4)


def check_failures(compiled, batch, n):
    """One bad matrix gives NaN, and leaves its neighbours alone."""
    a, s, b = operands(batch, n)
    a[1, -1], s[1, 1, 1], s[2, -1, 0] = 0, -1, np.nan
    x, _, _, inverse, det, sign, logarithm, factor, eigenvalues, *_ = compiled(a, s, b)
    assert all(np.isnan(y).all() for y in (x[1], inverse[1], factor[1:3], eigenvalues[2]))
    assert (det[1], sign[1], logarithm[1]) == (0, 0, -np.inf)
    assert all(np.isfinite(y[0]).all() for y in (x, inverse, factor, eigenvalues))


def test_float32_through_lapack():
    data = operands(2, 60, np.float32)
    compare(gc.jit(lambda *xs: results(gc.linalg, *xs))(*data), results(REFERENCE, *data), 2e-4)


def test_cholesky_of_float16(cpu_target):
    s = definite((3, 3)).astype(np.float16)
    want = np.linalg.cholesky(s.astype(float)).astype(np.float16)
    same(gc.jit(gc.linalg.cholesky, cpu_target)(s), want, atol=1e-3)


def test_numpy_dispatch_integers_and_empty_matrices():
    def f(a, empty):
        la = np.linalg
        factor = la.cholesky(a, upper=True)
        return [la.det(a), la.inv(a), factor, la.eigvalsh(a, "U"), la.det(empty), la.inv(empty)]

    data = np.array([[4, 1], [7, 3]]), np.zeros((2, 0, 0))
    compare(gc.jit(f)(*data), f(*data), 1e-12)


def test_norms(cpu_target):
    def norms(x):
        la, orders = np.linalg, (None, 1, -1, 2, np.inf, -np.inf)
        return [
            *(la.norm(x, order, 1) for order in (*orders, 0, 3, 0.5)),
            *(la.norm(x, order, (2, 0), True) for order in (*orders, -2, "fro", "nuc")),
            *(la.norm(x), la.vector_norm(x, axis=(0, 1), ord=1), la.matrix_norm(x)),
        ]

    x = sample((2, 5, 2))
    compare(gc.jit(norms, target=cpu_target)(x), norms(x), 1e-12)


def test_the_square_of_a_norm_is_smooth_at_zero():
    same(gc.hessian(lambda x: np.linalg.norm(x) ** 2)(np.zeros(3)), 2 * np.eye(3))
    same(gc.grad(np.linalg.norm)(np.zeros(3)), np.zeros(3))


def test_norms_have_slope_zero_at_zero():
    for shape, order in [(3, 1), (3, 3), (3, np.inf), ((2, 3), 2), ((2, 3), "nuc")]:
        same(gc.grad(np.linalg.norm)(np.zeros(shape), order), np.zeros(shape), str(order))


def test_singular_values_at_any_scale():
    left, right = (np.linalg.qr(sample(shape))[0] for shape in [(6, 3), (3, 3)])
    a = left * [1, 1e-3, 1e-11] @ right
    same(gc.linalg.svdvals(a), [1, 1e-3, 1e-11], atol=1e-15)
    for scale in (1e-200, 1e200):
        same(gc.linalg.norm(a * scale, 2), scale, atol=0)
        same(gc.linalg.norm(a.T * scale, 2), scale, atol=0)
    same(gc.grad(np.linalg.norm)(np.eye(4, 2), "nuc"), np.eye(4, 2))
    for order in (None, -2, 1, "fro"):
        bad = np.array([np.zeros((2, 2)), np.diag([1.0, 0]), [[1, 2], [3, 4]]])
        same(gc.linalg.cond(bad, order), np.linalg.cond(bad, order))


def test_the_determinant_of_a_nearly_singular_covariance():
    u = sample(4)
    want = 1e-18 * (u @ u + 1e-6)
    same(gc.linalg.det(np.outer(u, u) + 1e-6 * np.eye(4)), want, rtol=1e-8, atol=0)


def test_each_exponential_of_a_batch_has_its_own_scale():
    a = sample((4, 4)) * np.array([0, 1e-3, 1, 30])[:, None, None]
    same(gc.linalg.expm(a), scipy.linalg.expm(a), atol=0)
    assert not np.isfinite(gc.linalg.expm(np.full((2, 2), np.inf))).any()
    same(gc.linalg.expm(np.zeros((0, 0))), np.zeros((0, 0)))


def exactly(f, a):
    with mp.workdps(120):
        result = f(mp.matrix(a.tolist()))
        return np.array(result.tolist() if isinstance(result, mp.matrix) else result, float)


@pytest.mark.parametrize(("target", "n"), [("c", 3), ("numpy", 4), ("numpy", 7)])
def test_determinants_and_solves_keep_the_digits_that_numpy_keeps(target, n):
    u, weak, spread = sample(n) + 3, definite((n, n)), np.ones(n)
    weak[0, 0], spread[:3] = 1e-20, [1e200, 1e200, 1e-250]
    # Nearly of rank 1; with a tiny entry in a column of huge scale; with pivots that overflow.
    cases = np.array([np.outer(u, u) + 1e-8 * np.eye(n), weak * 1e30 ** np.eye(n)[0]])
    cases = np.concatenate([cases, [definite((n, n)) * spread]])

    def f(a):
        return (
            np.linalg.det(a),
            np.linalg.slogdet(a)[1],
            np.linalg.inv(a),
            gc.grad(np.linalg.det)(a),
        )

    values, logarithms, inverses, slopes = gc.jit(gc.vmap(f), target)(cases)
    same(values[2], np.linalg.det(cases[2]), atol=0)
    for i, rtol in enumerate([1e-5, 1e-12]):
        det, inverse = exactly(mp.det, cases[i]), exactly(mp.inverse, cases[i])
        got = values[i], logarithms[i], inverses[i], slopes[i]
        for x, want in zip(got, (det, np.log(abs(det)), inverse, det * inverse.T), strict=True):
            same(x, want, rtol=rtol, atol=0)


def test_exponentials_of_badly_scaled_matrices(cpu_target):
    scales = np.array([1, 1e9, 1e-9])
    upper = np.array([[1, 1e17, 3], [0, -1, 1e8], [0, 0, -40]])
    decays = np.array([[-1e12, 0, 0], [1e12, -1e-3, 0], [0, 1e-3, -2]])
    cases = np.array([upper, upper.T, decays, sample((3, 3)) * scales / scales[:, None]])
    want = [exactly(mp.expm, a) for a in cases]
    same(gc.jit(gc.linalg.expm, cpu_target)(cases), want, rtol=1e-12, atol=0)


def test_multi_dot_starts_from_the_vector():
    def f(a, v):
        return np.linalg.multi_dot([a, a.T, a, v]), np.linalg.multi_dot([v, a, a.T])

    a, v = sample((9, 9)), sample(9)
    compiled = gc.jit(f, target="numpy").compile(a, v)
    compare(compiled(a, v), f(a, v), 1e-11)
    products = [line for line in compiled.source.splitlines() if "einsum" in line]
    assert products and not any("[9,9] =" in line for line in products)


def scalars(a, s, b):
    eigenvalues, vectors = gc.linalg.eigh(s)
    factor = gc.linalg.cholesky(s)
    return gc.stack([
        gc.linalg.solve(a, b)[0], gc.linalg.inv(a)[0, 1], gc.linalg.det(a), gc.linalg.slogdet(a)[1],
        factor[-1, 1], gc.linalg.cho_solve((factor, True), b)[0], eigenvalues[0],
        vectors[0, 1] ** 2, gc.linalg.norm(a),
    ])  # fmt: skip


def exact_scalars(a, s, b):
    a, s, b = (mp.matrix(x.tolist()) for x in (a, s, b))
    eigenvalues, vectors = mp.eigsy(s)
    return np.array([
        mp.lu_solve(a, b)[0], (a**-1)[0, 1], mp.det(a), mp.log(abs(mp.det(a))),
        mp.cholesky(s)[s.rows - 1, 1], mp.lu_solve(s, b)[0], eigenvalues[0],
        vectors[0, 1] ** 2, mp.mnorm(a, "f"),
    ])  # fmt: skip


@pytest.mark.parametrize(("target", "n"), [("numpy", 7), ("c", 2)])
def test_derivatives_to_third_order(target, n):
    a, s, b = sample((2, n, n)), definite((2, n, n)), sample((2, n), seed=1)

    def along(f):
        return lambda t: f(*(x[0] + t * x[1] for x in (a, s, b)))

    with mp.workdps(60):
        h = mp.mpf(10) ** -12
        y = [along(exact_scalars)(k * h) for k in range(4)]
        want = [(np.diff(y, k, axis=0)[0] / h**k).astype(float) for k in (1, 2, 3)]
    weights = sample(9, seed=5)

    def derivatives(t):
        f = along(lambda *xs: scalars(*xs) @ weights)
        return [stacked(f, modes[:k], gc.grad)(t) for modes in STACKS for k in (1, 2, 3)]

    compare(gc.jit(derivatives, target=target)(0.0), [x @ weights for x in want] * 2, 1e-7)


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(("target", "n"), [("numpy", 5), ("c", 3)])
def test_a_simple_eigenpair_is_smooth_though_others_repeat(target, n, is_turned):
    """Turned, they are a rounding error apart, which must not cost digits either."""
    turn = np.linalg.qr(sample((n, n)))[0] if is_turned else np.eye(n)
    start, change = turn @ np.diag([1.0] * (n - 1) + [3]) @ turn.T, definite((n, n), seed=2)
    start = (start + start.T) / 2

    def exact(t):
        values, vectors = mp.eigsy(mp.matrix(start) + t * mp.matrix(change))
        return values[n - 1] + vectors[0, n - 1] * vectors[1, n - 1]

    def f(t):
        values, vectors = np.linalg.eigh(start + t * change)
        return values[-1] + vectors[0, -1] * vectors[1, -1]

    with mp.workdps(40):
        want = [float(x) for x in mp.diffs(exact, 0, 3)]
    stacks = [*STACKS, ("reverse", "forward"), ("forward", "reverse")]
    got = gc.jit(lambda t: [stacked(f, modes, gc.grad)(t) for modes in stacks], target=target)(0.0)
    np.testing.assert_allclose(got, [want[len(modes)] for modes in stacks], rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [3, 5])
def test_eigenvalues_that_repeat_up_to_rounding(n, dtype):
    turn, change = np.linalg.qr(sample((n, n)))[0], definite((n, n), seed=2).astype(dtype)
    start = (turn * [1, 1, *range(2, n)] @ turn.T).astype(dtype)

    def squares(values):
        return lambda t: np.sum(values(start + t * change) ** 2)

    def rebuilt(t, weights=1):
        values, vectors = np.linalg.eigh(start + t * change)
        return (vectors * values * np.asarray(weights, dtype) @ vectors.T)[0, 1]

    for mode in MODES:
        same(gc.grad(rebuilt, mode=mode)(dtype(0)), change[0, 1])
        assert np.isnan(gc.grad(lambda t: rebuilt(t, np.arange(n)), mode=mode)(dtype(0)))
        for f in map(squares, (np.linalg.eigvalsh, np.linalg.svdvals)):
            same(gc.grad(f, mode=mode)(dtype(0)), 2 * np.sum(start * change))
            same(stacked(f, ("reverse", mode), gc.grad)(dtype(0)), 2 * np.sum(change**2))


def test_derivatives_through_routines(target):
    """Of log det(s + t d), by two factorisations, and the gradient in a whole matrix."""
    n = 8 if target == "cuda" else 200  # enough for tasks to share out the vectors
    s, d = definite((2, n, n))

    def by_cholesky(s):
        return 2 * np.sum(np.log(np.diagonal(np.linalg.cholesky(s))))

    def derivatives(s, d):
        series = gc.taylor(lambda s: by_cholesky(s) + np.linalg.slogdet(s)[1], s, d, 3)
        return [*series[1:], gc.grad(by_cholesky)(s)]

    step, inverse = np.linalg.solve(s, d), np.linalg.inv(s)
    traces = [np.trace(np.linalg.matrix_power(step, k + 1)) for k in range(3)]
    want = [2 * (-1) ** k * math.factorial(k) * trace for k, trace in enumerate(traces)]
    want.append(np.tril(inverse) + np.tril(inverse, -1))
    compare(gc.jit(derivatives, target=target)(s, d), want, 1e-10)


@pytest.mark.parametrize(("target", "rank"), [("numpy", 4), ("numpy", 5), ("numpy", 6), ("c", 5)])
def test_determinants_of_singular_matrices(target, rank):
    left, right = np.round(sample((2, 7, 7)))
    a = left[:, :rank] @ right[:rank] if rank != 5 else np.diag([0.0, 2, 0, 1, 3, 1, 2])[::-1]

    def derivatives(t):
        def f(t):
            return np.linalg.det(t * np.eye(7) - a)

        return [stacked(f, modes[:k], gc.grad)(t) for modes in STACKS for k in (1, 2, 3)]

    want = [math.factorial(k) * np.round(np.poly(a))[-1 - k] for k in (1, 2, 3)]
    for got, exact in zip(gc.jit(derivatives, target=target)(0.0), want * 2, strict=True):
        same(got, exact, atol=1e-7)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_discarded_failure_adds_nothing(mode):
    def f(scale):
        a = np.eye(2) * scale[:, None, None]
        x = np.linalg.solve(a, np.ones(2)) + np.linalg.cholesky(a)[:, 0]
        return np.sum(np.where(scale[:, None] > 0, x, 0))

    same(gc.grad(f, mode=mode)(np.array([4.0, 0.0, -1.0])), [1 / 4 - 2 / 16, 0, 0])


@pytest.mark.parametrize("n", [2, 8])
def test_solves_in_a_loop(cpu_target, n):
    def last(a, b):
        return gc.scan(lambda x, _: (np.linalg.solve(a, x), None), b, None, length=3)[0][0]

    a, b = definite((n, n))[::-1], sample(n)
    inverses = [np.linalg.matrix_power(a, -k) for k in range(4)]
    want = -sum(np.outer(inverses[k][0], inverses[4 - k] @ b) for k in (1, 2, 3))
    same(gc.jit(gc.grad(last), target=cpu_target)(a, b), want)


def test_solves_share_a_factorisation():
    def f(a, b):
        return np.sum(np.linalg.solve(a, np.linalg.solve(a, b))) + np.linalg.slogdet(a)[1]

    hessians = gc.vmap(gc.hessian(f, argnums=1), (None, 0))
    both = gc.jit(lambda a, b: (gc.grad(f)(a, b[0]), hessians(a, b)), target="numpy")
    assert both.compile(np.eye(9), np.ones((3, 9))).source.count("= lu(") == 1


def test_errors_name_the_function():
    with pytest.raises(gc.ShapeError, match=r"inv: expected square matrices.*float64\[2,3\]"):
        gc.linalg.inv(np.ones((2, 3)))
    with pytest.raises(gc.ShapeError, match=r"solve: .* right side of 2 rows"):
        gc.linalg.solve(np.eye(2), np.ones(3))
    with pytest.raises(gc.ShapeError, match="cannot broadcast the batches"):
        gc.linalg.solve(np.ones((3, 2, 2)), np.ones((4, 2, 1)))
    with pytest.raises(gc.ShapeError, match="multi_dot: expected two or more matrices"):
        gc.linalg.multi_dot([np.eye(2), np.ones(2), np.eye(2)])
    with pytest.raises(gc.OptionError, match="norm: expected a constant"):
        gc.jit(np.linalg.norm)(np.ones(2), 3)
