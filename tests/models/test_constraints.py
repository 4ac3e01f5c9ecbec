"""`minimize` with constraints, and `least_squares`."""

import sys

import numpy as np
import pytest

import graphc as gc
from checks import same
from graphc.optim import Constraint, least_squares, minimize

METHODS = ["trust-constr", pytest.param("ipopt", marks=pytest.mark.ipopt)]


@pytest.fixture(params=METHODS)
def solve(request):
    if request.param == "ipopt":
        pytest.importorskip("cyipopt")
    return lambda *args, **options: minimize(*args, method=request.param, target="numpy", **options)


def test_hock_and_schittkowski_71(solve):
    both = [Constraint(np.prod, 25, None), Constraint(lambda x: x @ x, 40, 40)]
    start, options = np.array([1.0, 5, 5, 1]), {"constraints": both, "lower": 1, "upper": 5}
    fit = solve(lambda x: x[0] * x[3] * x[:3].sum() + x[2], start, **options)
    assert fit.status == "converged"
    same(fit.params, [1, 4.7429994, 3.8211503, 1.3794082], rtol=1e-6)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_trees_and_arguments(solve, scale):
    def loss(p, total):
        return scale * (np.sum(p["u"] ** 2) + p["v"] ** 2)

    on_plane = Constraint(lambda p, total: {"sum": p["u"].sum() + p["v"] - total}, 0, {"sum": 0})
    fit = solve(loss, {"u": np.array([5.0, 0]), "v": 1.0}, (6.0,), constraints=[on_plane])
    assert fit.status == "converged"
    same(gc.ravel_tree(fit.params)[0], [2.0, 2, 2], rtol=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_other_statuses(solve):
    def status(g, **options):
        return solve(
            np.sum, np.array([0.5, 2]), constraints=[Constraint(g, 0, 0)], **options
        ).status

    assert status(lambda x: x @ x + 1) == "infeasible"
    assert status(lambda x: np.log(-x[0])) == "nan"
    assert status(lambda x: x @ x - 1, steps=1) == "finished"
    assert status(lambda x: x @ x - 1, callback=lambda *_: True) == "stopped"


@pytest.mark.filterwarnings("ignore")
def test_a_large_term_hides_no_other(solve):
    def loss(x):
        return 1e6 * x[0] + 100 * (x[2] - x[1] ** 2) ** 2 + (1 - x[1]) ** 2

    fit = solve(loss, np.array([0, -1.2, 1], "f"), constraints=[Constraint(lambda x: x[0], 0, 0)])
    assert fit.status == "failed" or abs(fit.params[1] - 1) < 0.02
    apart = [Constraint(np.sum, None, 0.98), Constraint(np.sum, 1.02, None)]
    assert solve(np.sum, np.ones(1, "f"), constraints=apart).status == "infeasible"


@pytest.mark.filterwarnings("ignore")
def test_awkward_problems(solve):
    simplex = {"constraints": [Constraint(np.sum, None, 1)], "lower": 0}
    same(solve(lambda x: -np.sqrt(x).sum(), np.zeros(2), **simplex).params, [0.5, 0.5], rtol=1e-5)
    idle = [Constraint(lambda x: 1.0, 0, 2)]
    assert solve(lambda x: x @ x, np.ones(2), constraints=idle).status == "converged"
    line = [Constraint(np.diff, 0, 0)]
    assert solve(lambda x: -x[0], np.ones(2), constraints=line).status == "failed"


def test_a_missing_ipopt_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cyipopt", None)
    with pytest.raises(gc.OptionError, match="coinor-libipopt-dev"):
        minimize(np.sum, np.ones(2), method="ipopt")


@pytest.mark.parametrize(("size", "is_sparse"), [(5, False), (300, True)])
def test_least_squares_of_a_chain(size, is_sparse):
    want = np.linspace(1, 2, size)

    def misses(x, seen):
        return {"cubes": x**3 - seen**3, "steps": np.diff(x) - np.diff(seen)}

    fit = least_squares(misses, np.ones(size), (want,), target="numpy")
    assert fit.status == "converged" and hasattr(fit.state, "nnz") == is_sparse
    same(fit.params, want, rtol=1e-8)


@pytest.mark.parametrize("weight", [None, 1.0], ids=["banded", "with a dense row"])
def test_least_squares_of_a_badly_conditioned_grid(weight):
    want = np.sin(np.linspace(0, np.pi, 2002))[1:-1]

    def equations(u):
        return np.append(
            np.diff(np.pad(u, 1), 2) * 4e6 + np.exp(u), weight * u.sum() if weight else 0
        )

    fit = least_squares(lambda u: equations(u) - equations(want), 0 * want, target="numpy")
    assert fit.status == "converged" and fit.steps < 40
    same(fit.params, want, rtol=1e-7)


@pytest.mark.parametrize(
    ("misses", "start", "want"),
    [
        (lambda p: p - 1e6, [1e-15], [1e6]),
        (lambda p: p**2 + 1, [1.5], [0.0]),
        (lambda p: p.sum() - 2, [1.0, 1], [1.0, 1]),
        (lambda p: np.append(np.exp(p) - 3, 1e9), [0.0], [np.log(3)]),
        (lambda p: [p[0] - 1e12, 10 * (p[2] - p[1] ** 2), 1 - p[1]], [1e12, -1.2, 1], [1e12, 1, 1]),
    ],
)
def test_least_squares_of_any_scale(misses, start, want):
    fit = least_squares(misses, np.array(start), target="numpy")
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.params, want, 1e-8, 1e-7)


def test_least_squares_on_a_plateau():
    assert least_squares(lambda p: np.exp(-p) + 1, 0.0, target="numpy").status == "failed"


def test_least_squares_at_a_bound():
    fit = least_squares(lambda x: x - np.array([1.0, 3]), np.zeros(2), upper=2, target="numpy")
    assert fit.status == "converged"
    same(fit.params, [1.0, 2.0], rtol=1e-6), same(fit.loss, 0.5, rtol=1e-6)


def test_a_saddle_is_not_a_solution(solve):
    def loss(x):
        return (x[0] - 1) ** 2 - x[1] ** 2 + x[1] ** 4 - x[2] ** 2

    held = [Constraint(lambda x: x[2], 0.5, 0.5)]  # so the fall along x[2] does not count
    fit = solve(loss, np.array([0.0, 0.0, 1.0]), constraints=held)
    assert fit.status == "failed" and "saddle" in fit.message
    fit = solve(loss, np.array([0.0, 0.4, 1.0]), constraints=held)
    assert fit.status == "converged"
    same(abs(fit.params), [1, 0.5**0.5, 0.5], rtol=1e-6)
