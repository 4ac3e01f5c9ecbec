"""Every public function of `gc.linalg` against NumPy's or SciPy's: values, dtypes and derivatives.

The expected derivatives are those of a polynomial that is fitted to the reference along a line.
"""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg

import graphc as gc
from checks import same, sample, stacked

REFERENCE = SimpleNamespace(**(vars(scipy.linalg) | vars(np.linalg)))
REFERENCE.matrix_function = lambda a, f: scipy.linalg.funm(a, f).real
REFERENCE.logm = lambda a: scipy.linalg.logm(a.astype(float)).astype(a.dtype)

# `a` is any regular matrix, `s` is definite in each triangle, and `b` has three columns.
CASES = {
    "block_diag": lambda la, a, s, b: la.block_diag(b, a[0], b[:2, :2]),
    "cho_factor": lambda la, a, s, b: np.triu(la.cho_factor(s)[0]),
    "cho_solve": lambda la, a, s, b: la.cho_solve((s, True), b) + 2 * la.cho_solve((s, False), b),
    "cholesky": lambda la, a, s, b: la.cholesky(s),
    "circulant": lambda la, a, s, b: la.circulant(a[0]),
    "cond": lambda la, a, s, b: la.cond(a),
    "cross": lambda la, a, s, b: la.cross(b[0], b[1]),
    "det": lambda la, a, s, b: la.det(a),
    "diagonal": lambda la, a, s, b: la.diagonal(a),
    "eigh": lambda la, a, s, b: la.eigh(s)[1] * la.eigh(s)[1][0] * la.eigh(s)[0],
    "eigvalsh": lambda la, a, s, b: la.eigvalsh(s, "U"),
    "expm": lambda la, a, s, b: la.expm(a - a.T - s),
    "hankel": lambda la, a, s, b: la.hankel(a[0], b[0]),
    "inv": lambda la, a, s, b: la.inv(a),
    "logm": lambda la, a, s, b: la.logm(s + s.T),
    "lstsq": lambda la, a, s, b: la.lstsq(a[:, :3], b)[0] + la.lstsq(a[:, :3], b)[1],
    "lu_factor": lambda la, a, s, b: la.lu_factor(np.roll(s + np.diag(4 * b[:, 0]), 1, 0))[0],
    "lu_solve": lambda la, a, s, b: (
        la.lu_solve(la.lu_factor(a), b) + la.lu_solve(la.lu_factor(a), b, 1)
    ),
    "matmul": lambda la, a, s, b: la.matmul(a, b),
    "matrix_function": lambda la, a, s, b: la.matrix_function(s + s.T, np.sin),
    "matrix_norm": lambda la, a, s, b: la.matrix_norm(a, ord="nuc"),
    "matrix_power": lambda la, a, s, b: la.matrix_power(a, -2),
    "matrix_rank": lambda la, a, s, b: la.matrix_rank(a) * b,
    "matrix_transpose": lambda la, a, s, b: la.matrix_transpose(a),
    "multi_dot": lambda la, a, s, b: la.multi_dot([b.T, a, b[:, 0]]),
    "norm": lambda la, a, s, b: la.norm(b) + la.norm(b, 2),
    "outer": lambda la, a, s, b: la.outer(b[0], b[:, 0]),
    "pinv": lambda la, a, s, b: la.pinv(a[:, :3]),
    "polar": lambda la, a, s, b: la.polar(a[:3], "left")[1],
    "qr": lambda la, a, s, b: la.qr(a[:, :3])[0] * la.qr(a[:, :3])[1][:, 2],
    "slogdet": lambda la, a, s, b: la.slogdet(a)[0] * la.slogdet(a)[1],
    "solve": lambda la, a, s, b: la.solve(a, b),
    "solve_banded": lambda la, a, s, b: la.solve_banded(
        (1, 1), b.T * np.array([[1], [4], [-1]], b.dtype), a
    ),
    "solve_triangular": lambda la, a, s, b: (
        la.solve_triangular(s, b) + 2 * la.solve_triangular(s, b, np.int64(1), True, True)
    ),
    "sqrtm": lambda la, a, s, b: la.sqrtm(s + s.T),
    "svd": lambda la, a, s, b: la.svd(a)[0] @ la.svd(a)[2],
    "svdvals": lambda la, a, s, b: la.svdvals(a),
    "tensordot": lambda la, a, s, b: la.tensordot(a, s),
    "toeplitz": lambda la, a, s, b: la.toeplitz(a[0], b[0]),
    "trace": lambda la, a, s, b: la.trace(a),
    "vecdot": lambda la, a, s, b: la.vecdot(b, b[::-1]),
    "vector_norm": lambda la, a, s, b: la.vector_norm(b, axis=1, ord=3),
}


LONG = ["logm", "lu_factor", "lu_solve", "matrix_function", "solve_banded", "sqrtm"]  # to derive


def test_every_public_function_has_a_case():
    assert set(CASES) == set(gc.linalg.__all__)


def lines(n):
    """For each operand, a point and a direction. No two singular values or eigenvalues meet."""
    turns = [np.linalg.qr(sample((n, n), seed=seed))[0] for seed in range(3)]
    spread = np.linspace(0.5, 2, n)
    a, s = turns[0] * spread @ turns[1], turns[2] * spread @ turns[2].T + np.tri(n) / 50
    points = [a, s, 1 + sample((n, 3), seed=4) / 4]
    return [np.stack([x, sample(x.shape, seed=5 + i) / n]) for i, x in enumerate(points)]


def score(name, la, operands, t):
    result = CASES[name](la, *(x[0] + t * x[1] for x in operands))
    return np.sum(result * sample(result.shape, seed=9))


@functools.cache
def expected_derivatives(name, n):
    curve = np.vectorize(functools.partial(score, name, REFERENCE, lines(n)))
    points = 0.05 * np.polynomial.chebyshev.chebpts1(60)  # so many average out the rounding
    fit = np.polynomial.Chebyshev.fit(points, curve(points), 12)
    return np.array([fit.deriv(order)(0) for order in range(4)])


def series(f, modes):
    functions = [f]
    for mode in modes:
        functions.append(gc.grad(functions[-1], mode=mode))
    return lambda t, *rest: gc.stack([g(t, *rest) for g in functions])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_values_and_dtypes(name, dtype):
    operands = [x[0].astype(dtype) for x in lines(4)]
    tolerance = 200 * np.finfo(dtype).eps
    got, want = (CASES[name](la, *operands) for la in (gc.linalg, REFERENCE))
    same(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in LONG)) for x in CASES]
)
def test_derivatives_to_third_order(name, mode):
    got = series(functools.partial(score, name, gc.linalg, lines(4)), [mode, mode, "forward"])(0.0)
    same(got, expected_derivatives(name, 4), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("target", "first", "are_long"),
    [
        ("c", "reverse", False),
        pytest.param("c", "reverse", True, marks=pytest.mark.slow),
        pytest.param("cuda", "forward", False, marks=[pytest.mark.cuda, pytest.mark.slow]),
        pytest.param("cuda", "forward", True, marks=[pytest.mark.cuda, pytest.mark.slow]),
    ],
)
def test_compiled_derivatives_to_third_order(target, first, are_long):
    """Of the sum of the cases, so that one program serves. The test above tells them apart."""
    n = 7  # the smallest that goes to a template
    names = [name for name in CASES if (name in LONG) == are_long]

    def total(t, operands):
        return sum(score(name, gc.linalg, operands, np.expm1(t)) for name in names)

    # Along this curve the third derivative holds the lower ones, and costs less to build than all.
    want = sum(expected_derivatives(name, n) for name in names) @ [0, 1, 3, 1]
    program = gc.jit(stacked(total, [first, "forward", "forward"], gc.grad), target=target)
    same(program(0.0, lines(n)), want, rtol=1e-7, atol=1e-7)


def test_named_sizes():
    inputs = [gc.input("a", ("n", "n")), gc.input("s", ("n", "n")), gc.input("b", ("n", 3))]
    results = {name: case(gc.linalg, *inputs) for name, case in CASES.items()}
    operands = [x[0] for x in lines(5)]
    for name, got in gc.compile(inputs, results, target="numpy")(*operands).items():
        same(got, CASES[name](REFERENCE, *operands), name)
