"""cg and gmres."""

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import check_derivatives, same, sample
from graphc.solvers import cg, gmres

N = 24
LAPLACIAN = 2 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)
DRIFT = LAPLACIAN + 0.8 * (np.eye(N) - np.eye(N, k=-1))
B = sample(N)
both = pytest.mark.parametrize(("solve", "matrix"), [(cg, LAPLACIAN), (gmres, DRIFT)])


@both
def test_batch_and_its_gradient(target, solve, matrix):
    shifts = np.array([0.0, 0.3, 5.0])

    def total(shifts):
        x = gc.vmap(lambda s: solve(lambda u: matrix @ u + s * u, B, rtol=1e-13))(shifts)
        return x.sum(), x

    slopes, x = gc.jit(gc.grad(total, has_aux=True, mode="reverse"), target=target)(shifts)
    inverses = np.linalg.inv(matrix + shifts[:, None, None] * np.eye(N))
    same(x, inverses @ B, rtol=1e-10)
    same(slopes, -(inverses @ inverses @ B).sum(1), rtol=1e-10)


@both
def test_third_order(solve, matrix):
    a, b = matrix[:3, :3], B[:3]

    def exact(t, p):
        return mp.lu_solve(mp.matrix(a) + (t + p) * mp.eye(3), mp.matrix(b))[0] ** 2

    def f(t, p):
        return solve(lambda u: a @ u + (t + p) * u, b, rtol=1e-14)[0] ** 2

    check_derivatives("numpy", f, exact, np.array([0.5]), 3)


@both
@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_float32_tree_at_any_scale(solve, matrix, scale):
    def matvec(x):
        y = matrix.astype("f") @ np.concatenate([x["a"].ravel(), x["b"]]) + 0
        return {"a": y[:20].reshape(4, 5), "b": y[20:]}

    b = (scale * B).astype("f")
    x = solve(lambda x: matvec(x), {"a": b[:20].reshape(4, 5), "b": b[20:]}, rtol=1e-6)
    want = np.linalg.solve(matrix, b).astype("f")
    same(np.concatenate([x["a"].ravel(), x["b"]]), want, rtol=1e-3, atol=1e-4 * scale)


@both
def test_exact_preconditioner_takes_one_step_each_way(solve, matrix):
    inverse = np.linalg.inv(matrix)

    def f(b):
        return solve(lambda u: matrix @ u, b, preconditioner=lambda r: inverse @ r, max_steps=1) @ B

    value, gradient = gc.value_and_grad(f)(B**2)
    same(value, B @ inverse @ B**2), same(gradient, B @ inverse)


@both
def test_first_guess_and_atol_do_not_reach_derivatives(solve, matrix):
    x = np.linalg.solve(matrix, B)
    same(solve(lambda u: matrix @ u, B, x, max_steps=1), x)
    tiny = 1e-9 * B**2
    slope = gc.jvp(lambda b: solve(lambda u: matrix @ u, b, x, atol=1e-3), (B,), (tiny,))[1]
    same(slope, np.linalg.solve(matrix, tiny), rtol=1e-8, atol=0)


def test_cg_on_an_operator_that_is_not_quite_symmetric():
    matrix = LAPLACIAN + 4 * np.eye(N) + 0.1 * np.eye(N, k=1)
    gradient = gc.grad(lambda b: cg(lambda u: matrix @ u, b)[3])(B)
    same(gradient, np.linalg.inv(matrix)[3], atol=1e-10)


def test_restarts_with_a_named_size():
    b = gc.input("b", "n")
    x = gmres(
        lambda u: 2.8 * u - 1.8 * np.pad(u, (1, 0))[:-1] - np.pad(u, (0, 1))[1:], b, restart=5
    )
    solve = gc.compile([b], x)
    for n in (N, 3):
        same(solve(B[:n]), np.linalg.solve(DRIFT[:n, :n], B[:n]), rtol=1e-8)


@both
def test_failure(solve, matrix):
    name = solve.__name__
    with pytest.raises(
        gc.ConvergenceError, match=f"{name}: no convergence: the relative residual is"
    ):
        solve(lambda u: matrix @ u, B, max_steps=3)

    def singular(d, **options):
        return solve(lambda u: d * u, B[:2], **options)

    rows = np.array([[1.0, 2.0], [1.0, 0.0]])
    with pytest.raises(gc.ConvergenceError, match="in instance 1"):
        gc.vmap(singular)(rows)
    same(gc.vmap(lambda d: singular(d, on_failure="nan"))(rows), [B[:2] / rows[0], [np.nan] * 2])


def test_memory_does_not_follow_the_steps():
    def workspace(max_steps):
        def f(d):
            return cg(lambda u: d * u - np.roll(u, 1) - np.roll(u, -1), d, max_steps=max_steps)

        compiled = gc.jit(gc.grad(lambda d: np.sum(f(d) ** 2))).compile(np.full(5000, 3.0))
        return compiled.stats.workspace_bytes

    assert workspace(10) == workspace(10**6) < 20 * 8 * 5000
