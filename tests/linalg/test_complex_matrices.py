"""Linear algebra on complex matrices: values against NumPy and SciPy, and derivatives to order 3
against a polynomial through those values."""

import numpy as np
import pytest
import scipy.linalg
from numpy.polynomial import Chebyshev

import graphc as gc
from checks import same, sample

SHAPES = {"a": (5, 5), "t": (5, 3), "b": (5,), "c": (5, 2)}
DATA = {key: sample(shape, complex, seed) for seed, (key, shape) in enumerate(SHAPES.items())}


def projectors(vectors):
    """What does not depend on their phases."""
    return vectors[:, None] * vectors.conj()


def products(u, s, vh):
    return u[:, None, : len(s)] * vh[: len(s)].T * s


def on_eigenvalues(h, f):
    values, vectors = np.linalg.eigh(h)
    return vectors * f(values) @ vectors.conj().T


# fmt: off
# `la` is NumPy's linalg or graphc's, and `sla` SciPy's or graphc's.
CASES = [
    "la.solve(a, b)", "la.solve(a.real, c)", "la.inv(a)", "la.det(a)", "la.det(a[: 3, : 3])",
    "la.slogdet(a)[0]", "la.slogdet(a)[1]", "la.matrix_power(a, -2)", "la.cholesky(h)",
    "la.cholesky(h, upper=True)", "la.eigvalsh(a)", "projectors(la.eigh(a)[1])",
    "projectors(la.eigh(a, 'U')[1])", "la.qr(t)[0]", "la.qr(t.T)[1]", "la.qr(a, 'r')",
    "la.svdvals(t)", "products(*la.svd(t))", "products(*la.svd(t.T, False))",
    "products(*la.svd(a))", "la.svd(a, hermitian=True)[1]", "la.pinv(t)", "la.pinv(t.T)",
    "la.lstsq(t, b)[0]", "la.lstsq(t, c)[1]", "la.lstsq(t.real, b)[0]", "la.norm(b)",
    "la.norm(b, 3)", "la.norm(a)", "la.norm(a, 1)", "la.norm(t, 2)", "la.norm(t, 'nuc')",
    "la.cond(t)", "la.cond(a, 'fro')", "sla.expm(a/3)", "sla.sqrtm(h)", "sla.logm(h)",
    "sla.polar(t)[0]", "sla.polar(a)[1]", "sla.polar(t.T, 'left')[1]", "sla.solve_triangular(a, b)",
    "sla.solve_triangular(a, c, 1, True)", "sla.solve_triangular(a, b, 'C', unit_diagonal=True)",
    "sla.cho_solve(sla.cho_factor(h), b)", "sla.cho_solve(sla.cho_factor(h, True), c)",
    "sla.lu_factor(a)[0]", "sla.lu_solve(sla.lu_factor(a), b)",
    "sla.lu_solve(sla.lu_factor(a), b, 2)", "sla.toeplitz(b)",
    "sla.solve_banded((1, 1), a[: 3], b)", "sla.block_diag(a, t)",
    "of(h, lambda w: np.exp(1j*w/9))", "of(h.real, lambda w: np.exp(1j*w/9))",
    "np.polyfit(b, c, 2)",
]
# fmt: on
QUICK = ["la.solve(a, b)", "la.slogdet(a)[0]"]


def call(text, is_ours, data):
    names = {"la": np.linalg, "sla": scipy.linalg, "of": on_eigenvalues}
    if is_ours:
        names = {"la": gc.linalg, "sla": gc.linalg, "of": gc.linalg.matrix_function}
    h = data["a"] @ data["a"].conj().T + np.eye(5)
    return eval(text, globals() | names | data | {"h": h})


def test_values():
    for text in CASES:
        same(call(text, True, DATA), call(text, False, DATA), text, atol=1e-11)


@pytest.mark.slow
def test_batches_in_single_precision(target):
    batch = {key: np.stack([x, x[::-1]]).astype("c8") for key, x in DATA.items()}
    results = gc.jit(gc.vmap(lambda data: [call(x, True, data) for x in CASES]), target)(batch)
    for text, got in zip(CASES, results, strict=True):
        want = call(text, False, {key: x[1] for key, x in batch.items()})
        np.testing.assert_allclose(got[1], want, atol=2e-4 * abs(want).max(), err_msg=text)


@pytest.mark.parametrize(
    "text", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_derivatives(text):
    def along(t, is_ours):
        data = {key: x + t * sample(x.shape, complex, 7) for key, x in DATA.items()}
        result = call(text, is_ours, data)
        return np.sum(result * sample(result.shape, complex, 9)).real

    curve = Chebyshev.interpolate(np.vectorize(lambda t: along(t, False)), 9, [-0.004, 0.004])
    t = gc.input("t")
    series = [along(t, True)]
    for mode in ("reverse", "forward", "reverse"):
        series.append(gc.adjoint(series[-1], t, mode=mode))
    for order, got in enumerate(gc.compile([t], series, "numpy")(0.0)):
        same(got, curve.deriv(order)(0.0), rtol=1e-6, atol=1e-12 * 1000**order)


def test_repeated_eigenvalues_and_lost_ranks():
    unitary = np.linalg.qr(DATA["a"])[0]
    for h in (np.eye(5, dtype=complex), unitary * [1, 1, 1, 0, 0] @ unitary.conj().T):
        values, vectors = gc.linalg.eigh(h)
        same(vectors * values @ vectors.conj().T, h)
        same(vectors.conj().T @ vectors, np.eye(5, dtype=complex))
        u, s, vh = gc.linalg.svd(h[:, :4])
        same(u[:, :4] * s @ vh, h[:, :4])
        same(u.conj().T @ u, np.eye(5, dtype=complex))
        assert gc.linalg.matrix_rank(h) == round(h.trace().real)


def test_an_eigenvector_has_the_slope_of_its_own_phase():
    def vectors(t):
        return gc.linalg.eigh(np.diag([1.0, 2, 4, 7, 9]) + t * DATA["a"])[1]

    for t in (0.0, 0.3):
        slope = (vectors(t + 1e-6) - vectors(t - 1e-6)) / 2e-6
        same(gc.jacobian(vectors)(t), slope, atol=1e-7)
