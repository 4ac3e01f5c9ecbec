"""Sparse Jacobians and Hessians: their values, the tightness of their patterns, and refusals."""

import numpy as np
import pytest
import scipy.sparse as sp

import graphc as gc
from checks import same

N = 48
RNG = np.random.default_rng(0)
X, EDGES = RNG.uniform(0.5, 1.5, N), RNG.integers(0, N, (90, 2))
BANDED = np.triu(np.tril(RNG.normal(size=(N, N)), 1), -2)


def stepped(f, x):
    """The Jacobian by NumPy and a complex step, which is exact to rounding, and in its zeros."""
    return np.stack([np.ravel(f(x + 1e-30j * unit)).imag * 1e30 for unit in np.eye(len(x))], 1)


def forces(x):
    pull, total = np.sin(x[EDGES[:, 0]]) * x[EDGES[:, 1]], np.zeros_like(x)
    np.add.at(total, EDGES[:, 0], pull)
    return total


def with_walls(x):
    u = x.reshape(6, 8)
    r = u**3
    r[1:-1, 1:-1] += u[2:, 1:-1] * u[:-2, 1:-1] - u[1:-1, 2:]
    r[0] = u[0] - 1
    return r


def diffused(x):
    def step(_, u):
        return u + 0.1 * np.sin(np.roll(u, 1))

    return gc.fori_loop(0, 3, step, x) if isinstance(x, gc.Array) else step(0, step(1, step(2, x)))


def overwritten(x):
    """Most of what it computes is not used."""
    v, places = np.sin(x).reshape(4, -1).sum(1), np.arange(100) % 4
    v[places] *= v[places] / 3
    return v


def beside_constants(x):
    rows = np.concatenate([np.ones((N, 1)), x[:, None]], 1)[np.arange(40)]
    return np.sin(np.sum(rows**2, 1))


JACOBIANS = {
    "overwritten": overwritten,
    "beside constants": beside_constants,
    "stencil": lambda x: np.roll(x, 1) * np.exp(x) - np.roll(x, -2),
    "walls": with_walls,
    "scatter": forces,
    "after a scatter": lambda x: np.exp(forces(x)) * np.roll(x, 1),
    "zeros of a matrix": lambda x: np.sin(BANDED @ x**2),
    "zeros of a factor": lambda x: np.sin(np.arange(N) % 2 * x + np.roll(x, 1)),
    "sparse matrix": lambda x: np.sin(sp.coo_array(BANDED) @ x) + x**2 @ sp.csc_matrix(BANDED),
    "dense row and column": lambda x: np.concatenate([x[0] * np.sin(x[1:]), np.sum(x**3)[None]]),
    "zeros of a condition": lambda x: np.where(np.arange(N) < 4, x, 0) * np.roll(x, 1),
    "last of many": lambda x: np.cumprod(x)[-1],
    "running sums": lambda x: np.cumsum(x.reshape(8, 6) ** 2, axis=1) ** 2,
    "loop": diffused,
}


@pytest.mark.parametrize("name", JACOBIANS)
def test_jacobian_has_just_the_entries_that_it_needs(name):
    got, want = gc.sparse.jacobian(JACOBIANS[name])(X), stepped(JACOBIANS[name], X)
    same(got.toarray(), want)
    assert isinstance(got, sp.csr_array) and got.nnz == np.count_nonzero(want)
    assert np.array_equal(got.indices, sp.csr_array(want).indices)


def springs(x):
    """Elements, a stencil and one variable that touches all."""
    return np.sum(np.cos(x[EDGES[:, 0]] + x[EDGES[:, 1]])) + x[-1] * np.sum(np.diff(x) ** 3)


def springs_hessian(x):
    ends, steps = np.eye(N)[EDGES].sum(1), np.diff(np.eye(N), axis=0)
    mixed = np.outer(np.eye(N)[-1], 3 * np.diff(x) ** 2 @ steps)
    bending = 6 * x[-1] * steps.T * np.diff(x) @ steps
    return bending + mixed + mixed.T - ends.T * np.cos(ends @ x) @ ends


def test_hessian_and_jacobian(target):
    both = gc.jit(lambda x: (gc.sparse.hessian(springs)(x), gc.sparse.jacobian(forces)(x)), target)
    for x in X, X[::-1] + 1:
        hessian, jacobian = both(x)
        same(hessian.toarray(), springs_hessian(x)), same(jacobian.toarray(), stepped(forces, x))
        assert hessian.nnz == np.count_nonzero(springs_hessian(x))
        hessian.indices[:] = 0  # which the next result does not share


def test_hessian_of_pieces_that_hold_constants():
    def energy(x):
        return np.sum(np.sum(np.concatenate([x, np.ones(N)]).reshape(2, N)[:, ::-1], 0) ** 3)

    same(gc.sparse.hessian(energy)(X).toarray(), np.diag(6 * (X + 1)))


def test_both_sides_of_a_where():
    f = gc.sparse.jacobian(lambda x: np.where(x > 1, x**2, np.roll(x, 1)))
    want = np.where((X > 1)[:, None], np.diag(2 * X), np.roll(np.eye(N), 1, 0))
    same(f(X).toarray(), want)
    assert f(X).nnz == f(0 * X).nnz == 2 * N


def test_an_infinite_slope_stays_in_its_entry():
    x = np.arange(40.0)
    with np.errstate(divide="ignore"):
        want = np.diag(0.5 / np.sqrt(x)) + np.roll(np.eye(40), 1, 0)
    same(gc.sparse.jacobian(lambda x: np.sqrt(x) + np.roll(x, 1))(x).toarray(), want)


def test_trees_and_several_arguments():
    f = gc.sparse.jacobian(lambda p, k, s: {"b": p["u"] * k, "a": s * p["v"]}, (0, 1))
    got = f({"u": np.array([2, 3], "f"), "v": np.float32(4)}, np.float32(5), np.float32(0))
    same(got.toarray(), np.array([[5, 0, 0, 2], [0, 5, 0, 3], [0, 0, 0, 0]], "f"))
    assert got.nnz == 5 and gc.sparse.hessian(np.sum)(X).nnz == 0


def test_entries_can_be_batched_and_differentiated():
    v, xs, matrix = np.cos(np.arange(N)), np.stack([X, X + 1]), gc.sparse.hessian(springs)
    for got, x in zip(gc.vmap(matrix)(xs), xs, strict=True):
        same(got.toarray(), springs_hessian(x))
    same(gc.vmap(lambda x: matrix(x).toarray())(xs), np.stack(list(map(springs_hessian, xs))))
    want = stepped(lambda x: v @ springs_hessian(x) @ v, X)[0]
    same(gc.grad(lambda x: v @ matrix(x) @ v)(X), want)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.dok_matrix, sp.lil_array])
def test_a_changed_capture_changes_the_result(kind):
    order, matrix = np.arange(N), kind(BANDED)
    f = gc.jit(gc.sparse.jacobian(lambda x: matrix @ x[order] ** 2), "numpy")
    for _ in range(2):
        same(f(X).toarray(), matrix @ (2 * X * np.eye(N))[order])
        order[:] = order[::-1].copy()
        same(f(X).toarray(), matrix @ (2 * X * np.eye(N))[order])
        matrix[3, 3] *= 2


@pytest.mark.parametrize(
    ("f", "error", "fix"),
    [
        (lambda x, i: x[i] ** 2, gc.UnsupportedError, "close over"),
        (lambda x, i: x * np.sum(x), gc.LimitError, "gc.hvp"),
        (lambda x, i: x - np.mean(x), gc.LimitError, "gc.hvp"),
    ],
)
def test_refusal_gives_the_fix(f, error, fix):
    with pytest.raises(error, match=fix):
        gc.jit(gc.sparse.jacobian(f))(np.ones(100_000), np.arange(3))


def test_a_dense_row_after_dense_steps():
    x = np.sin(np.arange(20_000))
    got = gc.sparse.jacobian(lambda x: [np.var(x), x**2])(x)
    same(got.data, np.concatenate([2 * (x - x.mean()) / len(x), 2 * x]))


def test_a_dense_step_with_few_variables():
    def end(k):
        return gc.fori_loop(0, 2, lambda _, u: u * np.mean(u), k * np.ones(10_000))

    same(gc.sparse.jacobian(end)(2.0).toarray(), np.full((10_000, 1), 32.0))


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_matrix, sp.dia_array])
def test_constant_matrix_from_either_side(kind):
    a, x = BANDED[:30] * (np.arange(30) != 7)[:, None], RNG.normal(size=(N, 3))
    same(gc.jit(lambda x: kind(a) @ x, "numpy")(x), a @ x)
    same(gc.grad(lambda x: np.sum(np.sin(x.T @ kind(a.T))))(x), a.T @ np.cos(a @ x))
