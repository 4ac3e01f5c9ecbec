"""Functions of a matrix, called by name or spelled with `eigh` and `svd`, where values repeat.

The expected derivatives are mpmath's differences, taken with a hundred digits along a line.
"""

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg

import graphc as gc
from checks import same, sample
from graphc import ir, simplify

GAPS = [0, 1e-15, 1e-12, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.4]
STACKS = [("reverse", "forward", "reverse"), ("forward", "reverse", "forward")]


def turn(n, seed=0):
    return np.linalg.qr(sample((n, n), seed=seed))[0]


def symmetric(x):
    return (x + np.swapaxes(x, -1, -2)) / 2


def with_eigenvalues(values):
    return symmetric(turn(len(values)) * values @ turn(len(values)).T)


def with_singular_values(values, shape):
    left, right = (turn(n, seed)[:, : len(values)] for seed, n in enumerate(shape))
    return left * values @ right.T


def spectra(gaps=GAPS):
    """Three that are close, and two that are close beside another."""
    return [np.array([1, 1 + gap, last]) for gap in gaps for last in (1 + 2.5 * gap, 2)]


class Exact:
    """NumPy's decompositions, on arrays of mpmath's numbers."""

    @staticmethod
    def eigh(a):
        values, vectors = (np.array(x.tolist()) for x in mp.eigsy(mp.matrix(a.tolist())))
        return values[:, 0], vectors

    @staticmethod
    def svd(a, full_matrices):
        u, s, vh = (np.array(x.tolist()) for x in mp.svd_r(mp.matrix(a.tolist())))
        return u, s[:, 0], vh

    eigvalsh = staticmethod(lambda a: Exact.eigh(a)[0])
    svdvals = staticmethod(lambda a: Exact.svd(a, False)[1])


def lifted(name):
    """NumPy's function, or mpmath's for its numbers."""

    def f(x):
        is_exact = isinstance(x, mp.mpf) or (isinstance(x, np.ndarray) and x.dtype == object)
        return np.frompyfunc(getattr(mp, name), 1, 1)(x) if is_exact else getattr(np, name)(x)

    return f


exp, log, sqrt, sin, cos = map(lifted, ["exp", "log", "sqrt", "sin", "cos"])


def score(y):
    return np.sum(y * sample(np.shape(y), seed=9))


def exact_derivatives(f, a, direction):
    """Of orders 0 to 3."""
    with mp.workdps(100):
        step = mp.mpf(10) ** -20
        a, direction = (np.frompyfunc(mp.mpf, 1, 1)(x) for x in (a, direction))
        y = [score(f(Exact, a + direction * (k * step))) for k in range(4)]
        return np.array([float(np.diff(y, k)[0] / step**k) for k in range(4)])


def derivatives(f, modes, target="numpy"):
    """The function of a batch of matrices and one direction that gives those."""

    def stack(a, direction):
        functions = [lambda t: score(f(gc.linalg, a + t * direction))]
        for mode in modes:
            functions.append(gc.grad(functions[-1], mode=mode))
        return gc.stack([g(a.dtype.type(0)) for g in functions])

    return gc.jit(gc.vmap(stack, (0, None)), target=target)


def check(f, matrices, reference=None, stacks=STACKS[:1], target="numpy", tolerance=2e-10):
    direction = sample(matrices[0].shape, seed=4) / 2
    direction = symmetric(direction) if np.array_equal(matrices[0], matrices[0].T) else direction
    want = np.array([exact_derivatives(reference or f, a, direction) for a in matrices])
    for modes in stacks:
        got = derivatives(f, modes, target)(np.array(matrices), direction)
        same(got, want[:, : len(modes) + 1], rtol=tolerance, atol=tolerance)


def spelled(g):
    def f(la, a):
        w, v = la.eigh(a)
        return (v * g(w)) @ v.T

    return f


def but_slow(cases, *quick):
    return [pytest.param(x, marks=[pytest.mark.slow] * (x not in quick)) for x in cases]


NAMED = {
    "sqrtm": (lambda la, a: la.sqrtm(a), spelled(sqrt)),
    "logm": (lambda la, a: la.logm(a), spelled(log)),
    "matrix_function": (
        lambda la, a: la.matrix_function(a, lambda x: sin(a[0, 1] + 3 * x)),
        lambda la, a: spelled(lambda w: sin(3 * w + a[0, 1]))(la, a),
    ),
}


@pytest.mark.parametrize("name", but_slow(NAMED, "matrix_function"))
def test_named_functions_at_every_gap(name):
    f, reference = NAMED[name]
    check(f, list(map(with_eigenvalues, spectra())), reference, STACKS)


B = sample((3,), seed=7)
POWERS, MODULI = np.array([1.3, 5.0, -2.0]), np.array([0.6, 0.01, -0.1])

OF_EIGENPAIRS = {
    "scaled columns": lambda w, v: (v * log(w)) @ v.T,
    "scaled rows": lambda w, v: v @ (exp(w)[:, None] * v.T),
    "quotient": lambda w, v: -2 * v / sqrt(w) @ v.T,
    "diag": lambda w, v: v @ np.diag(sqrt(w)) @ v.T,
    "diag on the right": lambda w, v: v @ (np.diag(w**3) @ v.T),
    "identity": lambda w, v: v @ (np.eye(3) * w**-2) @ v.T,
    "einsum": lambda w, v: np.einsum("ij,j,kj->ik", v, sin(w), v),
    "outer products": lambda w, v: np.sum(log(w) * v[:, None] * v[None], -1),
    "halves": lambda w, v: (v * sqrt(w)) @ (v * exp(w)).T,
    "descending": lambda w, v: (v[:, ::-1] * log(w[::-1])) @ v[:, ::-1].T,
    "diagonal": lambda w, v: v**2 @ log(w),
    "applied": lambda w, v: v @ (cos(w) * (v.T @ B) + sin(w) * (B[::-1] @ v)),
    "likelihood": lambda w, v: np.sum(log(w) + (v.T @ B) ** 2 / w),
    "normalised": lambda w, v: (v * (exp(w) / np.sum(exp(w)))) @ v.T,
    "clipped": lambda w, v: (v * np.maximum(w, 1.5) ** 2) @ v.T,
    "projector": lambda w, v: (v * (w > 1.5)) @ v.T,
}
OF_VALUES = {
    "sum": lambda w: np.sum(w * log(w)),
    "mean": lambda w: np.mean(w**-3),
    "dot": lambda w: w @ exp(w),
    "prod": lambda w: np.prod(w),
    "prod of a function": lambda w: np.prod(exp(-20 * w)) * 1e30,
    "prod at a root": lambda w: np.prod(log(w)),
    "deviatoric": lambda w: np.sum((log(w) - np.mean(log(w))) ** 2) + np.sum(log(w)) ** 2,
    "isochoric": lambda w: np.sum((w / np.prod(w) ** (1 / 3)) ** 1.5),
    "ogden": lambda w: np.sum(MODULI * (w[:, None] ** POWERS - 1)),
    "ogden by a product": lambda w: np.sum(w[:, None] ** POWERS @ MODULI),
    "Python's sum": lambda w: sum(log(w) ** 2),
    "written out": lambda w: sum(x**3 + (x / (w[0] * w[1] * w[2])) ** 1.5 for x in w) - 3,
    "abs": lambda w: np.sum(cos(abs(w - 1))),
}
OF_TRIPLES = {
    "rotation": lambda u, s, vh: u @ vh,
    "scaled": lambda u, s, vh: (u * log(s)) @ vh,
    "diag": lambda u, s, vh: u @ np.diag(s**2) @ vh,
    "right": lambda u, s, vh: (vh.T * exp(s)) @ vh,
    "left": lambda u, s, vh: (u * s) @ u.T,
    "inverse": lambda u, s, vh: vh.T @ (u / s).T,
}
FEW_GAPS = [0, 1e-8, 0.1]


@pytest.mark.parametrize("name", but_slow(OF_EIGENPAIRS, "diag", "likelihood"))
def test_forms_of_eigh(name):
    matrices = [np.eye(3), *map(with_eigenvalues, spectra(FEW_GAPS))]
    check(lambda la, a: OF_EIGENPAIRS[name](*la.eigh(a)), matrices)


@pytest.mark.parametrize("name", but_slow(OF_VALUES, "deviatoric", "Python's sum"))
def test_forms_of_eigvalsh(name):
    matrices = [np.eye(3), *map(with_eigenvalues, spectra(FEW_GAPS))]
    check(lambda la, a: OF_VALUES[name](la.eigvalsh(a)), matrices)


@pytest.mark.parametrize("shape", but_slow([(3, 3), (4, 3), (3, 4)], (4, 3)))
@pytest.mark.parametrize("name", but_slow(OF_TRIPLES, "scaled"))
def test_forms_of_svd(name, shape):
    matrices = [with_singular_values(s, shape) for s in spectra(FEW_GAPS)]
    check(lambda la, a: OF_TRIPLES[name](*la.svd(a, full_matrices=False)), matrices)


@pytest.mark.parametrize("shape", but_slow([(3, 3), (3, 4)], (3, 3)))
@pytest.mark.parametrize("name", but_slow(OF_VALUES, "sum"))
def test_forms_of_svdvals(name, shape):
    matrices = [with_singular_values(s, shape) for s in spectra(FEW_GAPS)]
    check(lambda la, a: OF_VALUES[name](la.svdvals(a)), matrices)


IDENTITY, CHANGE = np.eye(3), symmetric(sample((3, 3), seed=1))
TRACES = [np.trace(np.linalg.matrix_power(CHANGE, k)) for k in range(6)]


def at_zero(f, order, mode="auto"):
    for _ in range(order):
        f = gc.grad(f, mode=mode)
    return f(0.0)


@pytest.mark.slow
def test_polar_factors_at_every_gap():
    def exact(la, a):
        u, s, vh = la.svd(a, False)
        return u @ vh + (vh.T * s) @ vh

    matrices = [with_singular_values(s, (3, 3)) for s in spectra()]
    check(lambda la, a: sum(la.polar(a)), matrices, exact, STACKS, tolerance=1e-12)


@pytest.mark.slow
def test_compiled_to_third_order(target):
    matrices = list(map(with_eigenvalues, spectra()))
    check(spelled(log), matrices, target=target)


@pytest.mark.parametrize(
    "target", ["c", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.slow])]
)
@pytest.mark.parametrize("dtype", but_slow([np.float32, np.float64], np.float64))
def test_the_stiffness_of_a_batch_of_elements_at_rest(target, dtype):
    """Hencky's energy is that of linear elasticity there."""

    def energy(f):
        w, v = np.linalg.eigh(f.mT @ f)
        return np.sum((v * np.log(w)[..., None, :] @ v.mT) * (f.mT @ f - np.eye(3, dtype=dtype)))

    def stiffness(f, e):
        return gc.jvp(gc.grad(energy), (f,), (e,))[1]

    f = np.array([IDENTITY, turn(3), turn(3, 1)], dtype)
    e = sample(f.shape, seed=2).astype(dtype)
    got = gc.jit(stiffness, target=target)(f, e)
    same(got, 8 * f @ symmetric(f.mT @ e), atol=300 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_a_large_matrix_with_many_clusters():
    """The logarithm of a block bidiagonal matrix holds the series of that of its diagonal block."""
    n = 60
    a = with_eigenvalues(np.repeat(np.linspace(1, 3, n // 3), 3) + 1e-9 * sample((n,)))
    e = sample((n, n)) / 10
    whole = scipy.linalg.logm(np.kron(np.eye(4), a) + np.kron(np.eye(4, k=1), e))
    want = [
        score(block) * k for block, k in zip(np.hsplit(whole[:n], 4), [1, 1, 2, 6], strict=True)
    ]
    for modes in STACKS:  # the direction is not symmetric
        same(derivatives(NAMED["logm"][0], modes)(a[None], e)[0], np.array(want), rtol=1e-10)


def test_a_direction_that_is_not_symmetric():
    e = sample((3, 3))
    got = at_zero(lambda t: score(gc.linalg.logm(IDENTITY + t * e)), 3, "reverse")
    same(got, 2 * score(e @ e @ e))


def test_no_order_takes_more_than_matrices():
    a = gc.input("a", (50, 50))
    third = gc.taylor(gc.linalg.logm, a, gc.input("e", (50, 50)), 3)[3]
    assert max(x.ndim for x in ir.topological(simplify.finish([third._node]))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "scale", "tolerance"),
    [(np.float64, 1e-20, 2e-10), (np.float64, 1e20, 2e-10), (np.float32, 1, 1e-4)],
)
def test_near_and_far_have_no_scale(dtype, scale, tolerance):
    matrices = np.array([*map(with_eigenvalues, spectra())])
    want = np.array([exact_derivatives(spelled(log), a, CHANGE) for a in matrices])
    got = derivatives(NAMED["logm"][0], STACKS[0])(
        *((x * scale).astype(dtype) for x in (matrices, CHANGE))
    )
    np.testing.assert_allclose(got[:, 1:], want[:, 1:], tolerance, tolerance)


@pytest.mark.slow
def test_a_function_that_loses_its_own_digits():
    check(spelled(lambda w: sqrt(1 + w) - 1), [with_eigenvalues(s - 1) for s in spectra()])


@pytest.mark.slow
def test_a_kink_between_close_eigenvalues():
    """And one function whose far branch happens to meet the near one's series."""
    check(spelled(abs), [np.diag([-1e-3, 1e-3, 1e-3]), np.diag([-0.01, 1e-3, 1])], tolerance=1e-9)
    check(spelled(lambda w: (w > 1) * (w - 2)), [np.diag([0.0, 0, 2])])


def test_the_fifth_derivative_at_the_identity():
    same(at_zero(lambda t: np.trace(gc.linalg.logm(IDENTITY + t * CHANGE)), 5), 24 * TRACES[5])


def test_a_function_that_closes_over_an_array():
    def f(c, t):
        cubic = gc.linalg.matrix_function(IDENTITY + t * CHANGE, lambda x: c @ x ** np.arange(4.0))
        return np.trace(cubic)

    want = np.array([0, 0, 2, 6]) * TRACES[2]
    same(gc.grad(gc.grad(gc.grad(f, 1), 1), 0)(np.ones(4), 0.0), want)
    same(gc.jacobian(gc.jacobian(gc.grad(f), 1), 1)(np.ones(4), 0.0), want)


@pytest.mark.slow
def test_loops_around_a_form_and_inside_a_function():
    def roots(t):
        step = lambda a, _: (spelled(sqrt)(gc.linalg, a), None)  # noqa: E731
        return np.trace(gc.scan(step, IDENTITY + t * CHANGE, length=3)[0])

    def fourth_power(t):
        power = lambda x: gc.fori_loop(0, 3, lambda _, y: y * x, x)  # noqa: E731
        return np.trace(gc.linalg.matrix_function(IDENTITY + t * CHANGE, power))

    same(at_zero(roots, 2, "reverse"), -7 / 64 * TRACES[2])
    same(at_zero(fourth_power, 2, "reverse"), 12 * TRACES[2])


def test_one_sum_over_a_batch_and_its_eigenvalues():
    """Forward mode follows each row to where the rows meet, which is inside the form."""

    def slope(t):
        values = lambda t: np.linalg.eigvalsh(IDENTITY + t[:, None, None] * CHANGE)  # noqa: E731
        return np.sum(gc.grad(lambda t: np.sum(np.log(values(t))))(t))

    same(gc.grad(slope)(np.zeros(2)), np.full(2, -TRACES[2]))


def test_a_smooth_function_of_a_strain_s_norm_at_rest():
    def f(t):
        return np.cos(np.linalg.norm(np.log(np.linalg.eigvalsh(IDENTITY + t * CHANGE))))

    same(at_zero(f, 2), -TRACES[2])


UNLIKE = {
    "a weight for each": lambda w, v: (v * (w * B)) @ v.T,
    "reversed values": lambda w, v: (v * w[::-1]) @ v.T,
    "two of three": lambda w, v: w[0] ** 2 + w[1] ** 2,
    "mixed powers": lambda w, v: w[0] ** 2 + w[1] ** 2 + w[2] ** 3,
    "four vectors": lambda w, v: (v**2 * w) @ (v**2).T,
    "scaled entries": lambda w, v: (v * w[:, None]) @ v.T,
    "running sums": lambda w, v: np.sum(np.cumsum(w) ** 2),
    "pairs": lambda w, v: np.sum(sin(w[:, None] * w)),
    "rows": lambda w, v: (v.T * w) @ v * (v.T @ IDENTITY[0])[:, None] * (v.T @ IDENTITY[0]),
}


@pytest.mark.parametrize("name", but_slow(UNLIKE, "reversed values", "mixed powers"))
def test_forms_that_only_look_alike_keep_their_own_derivatives(name):
    check(lambda la, a: UNLIKE[name](*la.eigh(a)), [with_eigenvalues(np.array([1, 1.5, 2.5]))])


def test_what_is_not_symmetric_is_nan_and_leaves_its_batch_alone():
    a = np.array([4 * IDENTITY, 4 * IDENTITY + 1e-6 * np.tri(3), -IDENTITY])
    for f in (gc.linalg.sqrtm, gc.linalg.logm, lambda a: gc.linalg.matrix_function(a, np.sqrt)):
        assert np.isfinite(f(a)[0]).all() and np.isnan(f(a)[1:]).all()
    slope = gc.grad(lambda a: np.sum(gc.linalg.sqrtm(a)[:2] * CHANGE))(a)
    same(slope[0], CHANGE / 4)
    assert np.isnan(slope[1]).all() and not slope[2].any()


def test_the_shorter_vectors_of_centred_data():
    """It lacks one rank, so one of its longer vectors has no derivative."""

    def gram(x):
        u, s, _ = np.linalg.svd(x, full_matrices=False)
        return np.sum((u * s**2) @ u.T * CHANGE)

    x = sample((3, 5)) - sample((3, 5)).mean(0)
    for mode in ("forward", "reverse"):
        same(gc.grad(gram, mode=mode)(x), 2 * CHANGE @ x, atol=1e-13)


def test_the_root_of_a_singular_covariance():
    x = sample((6, 2))
    root = gc.linalg.sqrtm(x @ x.T)
    same(root @ root, x @ x.T, atol=1e-13)


def test_bad_functions():
    with pytest.raises(gc.ShapeError, match="one number for one number"):
        gc.linalg.matrix_function(IDENTITY, lambda x: x * B)
    with pytest.raises(gc.GraphcError, match="matrix_function"):
        gc.linalg.matrix_function(np.exp, IDENTITY)
