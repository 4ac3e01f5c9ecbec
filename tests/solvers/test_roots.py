"""root, fixed_point and argmin."""

import mpmath as mp
import numpy as np
import pytest
from scipy import optimize

import graphc as gc
import graphc_runtime
from checks import check_derivatives, same, sample
from graphc.solvers import argmin, cg, fixed_point, root
from published_problems import MINIMA, SYSTEMS
from standalone import STRICT, build_standalone

KEPLER = {
    "root": lambda e, **options: root(lambda x, e: x - e * np.sin(x) - 1, e, e, **options),
    "fixed_point": lambda e, **options: fixed_point(lambda x: 1 + e * np.sin(x), e, **options),
    "argmin": lambda e, **options: argmin(lambda x: x * x / 2 + e * np.cos(x) - x, e, **options),
}


def anomaly(t, e):
    return mp.findroot(lambda x: x - (e + t) * mp.sin(x) - 1, 1.2)


@pytest.mark.parametrize("name", KEPLER)
@pytest.mark.parametrize(("linear_solver", "order"), [("dense", 3), ("cg", 2)])
def test_keplers_equation(name, linear_solver, order):
    def f(t, e):
        return KEPLER[name](e + t, rtol=1e-13, linear_solver=linear_solver)

    check_derivatives("numpy", f, anomaly, np.array([0.3, 0.6]), order)


def test_all_three_in_float32(target):
    e = np.array([0.3, 0.6], "f")
    both = gc.vmap(lambda e: [gc.value_and_grad(f)(e) for f in KEPLER.values()])
    want = np.array([list(mp.diffs(lambda t, p=p: anomaly(t, p), 0, 1)) for p in e.tolist()], "f")
    for got in gc.jit(both, target=target)(e):
        same(np.stack(got, 1), want, rtol=1e-4)


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("linear_solver", ["dense", "gmres"])
def test_published_system(name, linear_solver):
    f, start, published = SYSTEMS[name]
    x = root(f, np.array(start), linear_solver=linear_solver)
    want = (
        optimize.root(f, x + 1e-3, tol=1e-12).x if published is None else np.array(published, float)
    )
    assert np.abs(f(x)).max() < 1e-13
    same(x, want, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", MINIMA)
@pytest.mark.parametrize("linear_solver", ["dense", "cg"])
def test_published_minimum(name, linear_solver):
    f, start, published = MINIMA[name]
    same(argmin(f, np.array(start), linear_solver=linear_solver), np.array(published, float))


def test_start_at_the_root_or_a_tiny_root():
    same(gc.hessian(lambda a: root(lambda x: x * x - a, 2.0))(4.0), -1 / 32)
    same(root(lambda x: x * x - 1e-18, 1.0), 1e-9, rtol=1e-9, atol=0)
    same(root(lambda x: x + 0.1 + 0.2 - 0.3, 0.0), 0.0, atol=1e-15)


def test_tree_through_a_preconditioned_matrix_free_solve():
    load, diagonal = sample(30), np.geomspace(1, 1e6, 30)

    def f(x, k):
        return {"u": diagonal * x["u"] + x["u"] ** 3 - x["c"] * load, "c": x["c"] - k}

    def total(k):
        def rough(r):
            return {"u": r["u"] / diagonal, "c": r["c"]}

        x = root(f, {"u": np.zeros(30), "c": 0.0}, k, preconditioner=rough)
        return x["u"].sum(), x["u"]

    slope, u = gc.grad(total, has_aux=True, mode="reverse")(2.0)
    same(diagonal * u + u**3, 2 * load)
    same(slope, np.sum(load / (diagonal + 3 * u**2)), rtol=1e-9)


def test_slow_contraction_meets_its_tolerance():
    same(fixed_point(lambda x: 0.99 * x + 0.01, 0.0, rtol=1e-4), 1.0, rtol=1.1e-4, atol=0)


def test_nested_and_in_a_loop():
    """The inner solves give y = sqrt(x) and z = y / 2, so the minimum is at x = 4 a**2."""

    def outer(a):
        def misfit(x):
            y = root(lambda y: y * y - x, 1.0)
            return (cg(lambda u: 2 * u, y) - a) ** 2

        return argmin(misfit, 1.0)

    def f(t, a):
        return gc.fori_loop(0, 2, lambda _, a: outer(a), a + t)

    check_derivatives("numpy", f, lambda t, a: 64 * (a + t) ** 4, np.array([0.45]), 2)


def test_no_minimum_is_mistaken_for_one():
    def well(x):
        return (x[0] ** 2 - 1) ** 2 + x[1] ** 2

    same(abs(argmin(well, np.zeros(2))), [1.0, 0.0])
    with pytest.raises(gc.ConvergenceError, match="saddle"):
        argmin(well, np.zeros(2), linear_solver="cg")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: root(lambda x: x * x + 1, 0.7), "root: no step makes progress.*length is 1"),
        (lambda: root(lambda x: x * x - 2, 0.0), "root: the Jacobian is singular.*length is 2"),
        (lambda: root(lambda x: np.sqrt(x) + 1, 0.0), "root: "),
        (lambda: root(lambda x: np.cbrt(x * x) + 1, 1e-40), "root: "),
        (lambda: root(np.exp, 0.0, max_steps=20), "no convergence in 20 steps"),
        (lambda: root(np.log, -1.0), "length is nan"),
        (lambda: argmin(lambda x: x, 0.0, max_steps=20), "argmin: no convergence"),
        (lambda: fixed_point(lambda x: 1 - x, 0.0, max_steps=9), "moved x by 1"),
        (lambda: fixed_point(lambda x: x * x, 2.0), "fixed_point: no convergence"),
        (lambda: gc.grad(lambda a: root(lambda x: x**3 - a, 0.0))(0.0), "has no derivative"),
    ],
)
def test_failure(call, message):
    with pytest.raises(gc.ConvergenceError, match=message):
        call()


def square_roots(a, **options):
    return gc.vmap(gc.vmap(lambda a: root(lambda x: x * x - a, 0.7, **options)))(a)


SQUARES = np.array([[1.0, 4, 9], [16, 25, -3]])


def test_error_names_the_instance_and_the_line(target, tmp_path):
    compiled = gc.jit(lambda a: square_roots(a), target=target).compile(SQUARES)
    message = r"root: in instance \(1, 2\), .* length is 3\..*\n.*test_roots.py.*in <lambda>"
    with pytest.raises(gc.ConvergenceError, match=message):
        compiled(SQUARES)
    same(compiled(abs(SQUARES)), abs(SQUARES) ** 0.5)
    if target != "numpy":
        compiled.save(tmp_path / "roots.gc")
        with pytest.raises(gc.ConvergenceError, match=message):
            graphc_runtime.load(tmp_path / "roots.gc")(SQUARES)


def test_exported_status(tmp_path):
    compiled = gc.jit(lambda a, i: square_roots(a)[i]).compile(SQUARES, 0)
    run = build_standalone(compiled, tmp_path, ["cc", *STRICT])
    same(run(abs(SQUARES), 1)[0], [4, 5, 3**0.5])
    with pytest.raises(AssertionError, match="a solver has not found"):
        run(SQUARES, 1)
    with pytest.raises(AssertionError, match="out of range"):
        run(abs(SQUARES), 2)


def test_failed_instance_is_nan_and_may_be_discarded():
    def total(a, scale):
        x = square_roots(a * scale, on_failure="nan")
        return np.sum(np.where(np.isnan(x), 0, x))

    with np.errstate(invalid="ignore"):
        want = SQUARES**0.5
    same(square_roots(SQUARES, on_failure="nan"), want)
    same(gc.grad(lambda a: square_roots(a, on_failure="nan").sum())(SQUARES), 0.5 / want)
    slopes = gc.grad(total, (0, 1), mode="reverse")(SQUARES, 1.0)
    same(slopes[0], np.nan_to_num(0.5 / want)), same(slopes[1], np.nansum(want) / 2)


def test_branch_that_is_not_taken_cannot_fail():
    f = gc.vmap(lambda a: gc.cond(a > 0, lambda: root(lambda x: x * x - a, 1.0), lambda: a))
    a = np.array([4.0, -1.0, 0.0])
    same(gc.jit(gc.hessian(lambda a: f(a).sum()))(a), np.diag([-1 / 32, 0, 0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_failure": "warn"}, "expected 'raise' or 'nan' as on_failure"),
        ({"linear_solver": "lu"}, "as linear_solver"),
        ({"rtol": -1}, "rtol: expected a number of 0 or more"),
        ({"max_steps": 0}, "expected 1 or more"),
        ({"x0": np.ones(2)}, r"root: f: expected float64\[2\], got float64\[\]"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(gc.GraphcError, match=message):
        root(**{"f": np.sum, "x0": 1.0} | options)
