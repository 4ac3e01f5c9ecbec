"""What has SciPy's own layout: pivots, bands and special matrices. Also the signs of vectors."""

import numpy as np
import pytest
import scipy.linalg

import graphc as gc
from checks import same, sample
from graphc import ir, simplify

CUDA = pytest.param("cuda", marks=[pytest.mark.slow, pytest.mark.cuda])
SLOW_UNLESS_NUMPY = ["numpy", pytest.param("c", marks=pytest.mark.slow), CUDA]


def with_ties(n):
    """Matrices whose pivots have rivals of the very same size, and some others."""
    rng = np.random.default_rng(n)
    ties = rng.choice([1.0, -1, 2, -2], (40, n, 1)) * np.tri(n)
    shuffled = np.array([a[rng.permutation(n)] for a in ties])
    return np.concatenate([shuffled, sample((8, n, n))])


def check_lu(target, n):
    def both(a, b):
        factors = gc.linalg.lu_factor(a)
        return factors, gc.linalg.lu_solve(factors, b), gc.linalg.lu_solve(factors, b, trans=1)

    a, b = with_ties(n), sample((n, 2))
    (lu, piv), x, y = gc.jit(both, target=target)(a, b)
    want = [scipy.linalg.lu_factor(each) for each in a]
    same(piv, np.array([each[1] for each in want]))
    same(lu, np.array([each[0] for each in want]), atol=1e-12)
    np.testing.assert_allclose([a @ x - b, a.mT @ y - b], 0, atol=1e-10)


@pytest.mark.parametrize("target", ["numpy", "c", CUDA])
def test_small_factors_and_pivots_are_scipy_s(target):
    check_lu(target, 4)


@pytest.mark.parametrize("target", SLOW_UNLESS_NUMPY)
@pytest.mark.parametrize("n", [1, 9])
def test_other_factors_and_pivots_are_scipy_s(target, n):
    check_lu(target, n)


@pytest.mark.slow
def test_factors_and_pivots_from_lapack():
    check_lu("c", 130)


def test_the_factors_of_a_singular_matrix_have_derivatives():
    """Of [[a, b], [c, d]], the last entry of U is d - b c / a."""
    slope = gc.grad(lambda a: gc.linalg.lu_factor(a)[0][1, 1])(np.array([[2.0, 4], [1, 2]]))
    same(slope, np.array([[1, -0.5], [-2, 1]]))


def test_bad_pivots():
    with pytest.raises(gc.IndexingError):
        gc.linalg.lu_solve((np.eye(2), [0, 2]), np.ones(2))
    with pytest.raises(gc.DTypeError, match="integers"):
        gc.linalg.lu_solve((np.eye(2), np.zeros(2)), np.ones(2))
    with pytest.raises(gc.ShapeError, match="a piv for each row"):
        gc.linalg.lu_solve((np.eye(2), [0]), np.ones(2))


def dense(band, above):
    n = band.shape[1]
    return sum(np.eye(n, k=above - d) * np.nan_to_num(row) for d, row in enumerate(band))


@pytest.mark.parametrize("target", SLOW_UNLESS_NUMPY)
@pytest.mark.parametrize(("below", "above", "n"), [(2, 1, 8), (0, 2, 2), (3, 0, 5), (0, 0, 1)])
def test_banded_solves_and_their_gradients(target, below, above, n):
    """The first pivot is zero if there is a choice, and the unused corners hold NaN."""
    band, b, c = (sample(shape) for shape in [(below + above + 1, n), (n,), (n, 1)])
    band[above, 0] *= not (below and above)
    rows = np.arange(n) + np.arange(-above, below + 1)[:, None]
    is_used = (rows >= 0) & (rows < n)
    band[~is_used] = np.nan

    def f(band, b):
        x = gc.linalg.solve_banded((below, above), band, b)
        return x @ c[:, 0], x

    (for_band, for_b), x = gc.jit(gc.grad(f, (0, 1), has_aux=True), target=target)(band, b)
    a = dense(band, above)
    want, adjoint = np.linalg.solve(a, b), np.linalg.solve(a.T, c[:, 0])
    same(x, want, rtol=1e-9)
    same(for_b, adjoint, rtol=1e-9)
    same(for_band, np.where(is_used, -adjoint[rows % n] * want, 0), rtol=1e-9)


def test_a_batch_of_bands_with_one_that_is_singular():
    band, b = sample((2, 3, 5)).astype(np.float32), sample((5, 2)).astype(np.float32)
    band[1, :, 2] = 0
    x = gc.linalg.solve_banded((1, 1), band, b)
    same(x[0], scipy.linalg.solve_banded((1, 1), band[0], b), rtol=1e-4)
    assert np.isnan(x[1]).all()


@pytest.mark.slow
def test_a_band_takes_memory_in_proportion_to_its_length():
    band, b = sample((3, 200_000)) + np.array([[0], [6], [0]]), sample((200_000,))
    f = gc.jit(gc.grad(lambda b, band: np.sum(gc.linalg.solve_banded((1, 1), band, b) ** 2) / 2))
    transposed = np.array([np.roll(band[2], 1), band[1], np.roll(band[0], -1)])
    x = scipy.linalg.solve_banded((1, 1), band, b)
    same(f(b, band), scipy.linalg.solve_banded((1, 1), transposed, x), atol=1e-12)


def test_bad_bands():
    for counts, band, b in [((1, 1), (2, 4), 4), ((-1, 2), (2, 4), 4), ((1, 0), (2, 4), 3)]:
        with pytest.raises(gc.ShapeError, match="solve_banded"):
            gc.linalg.solve_banded(counts, np.ones(band), np.ones(b))
    with pytest.raises(gc.OptionError, match="a pair"):
        gc.linalg.solve_banded(1, np.ones((3, 4)), np.ones(4))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("block_diag", []),
        ("block_diag", [np.ones((2, 3, 3)), 2, [], [3, 4]]),
        ("block_diag", [np.eye(2, dtype=np.int32), np.ones((0, 2), np.int32)]),
        ("toeplitz", [[1, 2, 3]]),
        ("toeplitz", [1.5]),
        ("toeplitz", [sample((2, 3)), [7, 8]]),
        ("toeplitz", [[], [1.0, 2]]),
        ("hankel", [[1, 2, 3]]),
        ("hankel", [[1, 2], [5, 6, 7.5]]),
        ("circulant", [sample((2, 4))]),
    ],
)
def test_special_matrices(name, arguments):
    same(getattr(gc.linalg, name)(*arguments), getattr(scipy.linalg, name)(*arguments))


def chain(n):
    """Masses on springs, whose modes have entries that are equal, opposite or zero, and the
    modes. The first entry of each is positive."""
    places = np.arange(1, n + 1)
    modes = np.sin(np.outer(places, places) * np.pi / (n + 1)) * np.sqrt(2 / (n + 1))
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1), modes


def oriented(columns):
    first = np.argmax(abs(columns) > np.pi / 4 * abs(columns).max(0), 0)
    return columns * np.sign(columns[first, range(len(first))])


def check_signs(target, n, dtype):
    a, modes = chain(n)
    batch = a + np.finfo(dtype).eps * sample((9, n, n))

    def vectors(a):
        u, _, vh = np.linalg.svd(-a)
        return np.linalg.eigh(a)[1], -u[..., ::-1], vh.mT[..., ::-1]

    for found in gc.jit(vectors, target=target)(batch.astype(dtype)):
        assert abs(found - oriented(modes)).max() < 1e-3


@pytest.mark.parametrize("target", ["numpy", "c", CUDA])
def test_signs_of_small_vectors(target):
    check_signs(target, 3, np.float64)


@pytest.mark.parametrize("target", SLOW_UNLESS_NUMPY)
@pytest.mark.parametrize(("n", "dtype"), [(2, np.float32), (7, np.float32), (7, np.float64)])
def test_signs_of_other_vectors(target, n, dtype):
    check_signs(target, n, dtype)


@pytest.mark.slow
def test_signs_from_lapack():
    a, (matrix, modes) = gc.input("a", ("n", "n")), chain(20)
    for found in gc.compile([a], [np.linalg.eigh(a)[1], np.linalg.svd(a)[0][:, ::-1]])(matrix):
        same(found, oriented(modes), atol=1e-12)


def test_signs_of_constants_of_null_vectors_and_of_derivatives():
    a, modes = chain(3)
    same(gc.jit(lambda: gc.linalg.eigh(a)[1], target="numpy")(), oriented(modes))
    u, _, vh = gc.linalg.svd(sample((2, 3)))
    same(u, oriented(u))
    same(vh[2:].T, oriented(vh[2:].T))
    for f in (lambda a: gc.linalg.eigh(a)[1], lambda a: gc.linalg.svd(a)[0]):
        e = sample((3, 3))
        same(gc.jvp(f, (a,), (e,))[1], (f(a + 1e-6 * e) - f(a - 1e-6 * e)) / 2e-6, atol=1e-8)


def test_eigenvalues_alone_need_no_vectors():
    a = gc.input("a", (5, 5))
    finished = ir.topological(simplify.finish([np.linalg.eigh(a)[0]._node]))
    assert [x.op.name for x in finished] == ["variable", "eigh", "result"]
