"""Roots, fixed points and minima. Each is a root of some function, and is differentiated as one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphc.api.control import while_loop
from graphc.api.implicit import implicit_root
from graphc.api.staging import Function, scalar
from graphc.api.transforms import grad
from graphc.solvers.linearisations import linearisation
from graphc.solvers.outcomes import Failure, Policy, count, tolerance
from graphc.solvers.states import State, dot, epsilon, largest, length, nonzero, solver
from graphc.tracing import Array

# Up to so many unknowns, a matrix is formed by default. Newton's method needs one at each step, a
# minimum needs its eigenvalues, and a contraction makes GMRES converge fast.
DENSE_ROOT, DENSE_MINIMUM, DENSE_FIXED_POINT = 1000, 100, 30
MOST_TRIALS = 40  # of one line search
SUFFICIENT = 1e-4  # the share of the predicted decrease that a step must achieve


class _Limits(NamedTuple):
    rtol: Any
    atol: Any
    max_steps: int


class _Point(NamedTuple):
    x: Any
    residual: Any
    merit: Any  # what the line search lowers


# fmt: off
@solver
def root(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
         max_steps: int = 200, linear_solver: str = "auto", preconditioner: Function | None = None,
         on_failure: str = "raise") -> Any:
    """An x for which `f(x, *args)` is zero, by Newton's method with a line search from `x0`.

    It stops after a step that moves each entry by at most `atol + rtol * abs(x)`. `linear_solver`
    is "dense", or "gmres" or "cg", which form no matrix and may have a `preconditioner(r)`.
    """
    policy, state = Policy("root", on_failure), State("root: x0", x0, lambda x: f(x, *args))
    rough = preconditioner and state.on_arrays(preconditioner, "root: preconditioner")
    linear = linearisation(policy, linear_solver, state.start, rough, DENSE_ROOT, "gmres")
    limits = _limits("root", state.start, rtol, atol, max_steps, 1 / 2)

    def solve(f: Function, x: Any) -> Any:
        def at(x: Any) -> _Point:
            return _Point(x, residual := f(x), length(residual))

        def is_better(old: _Point, new: _Point, step: Any, share: Any) -> Any:
            return new.merit < (1 - SUFFICIENT * share) * old.merit

        x, failures = _newton(at, lambda *point: linear.newton_step(f, *point), is_better, x, limits)
        return x * policy.verdict(x, *failures)

    residual = state.on_arrays(lambda x: f(x, *args), "root: f")
    return state.tree(implicit_root("root", residual, state.start, solve, linear.tangent_solve))


@solver
def argmin(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
           max_steps: int = 1000, linear_solver: str = "auto",
           preconditioner: Function | None = None, on_failure: str = "raise") -> Any:
    """An x at which the smooth function `f(x, *args)` has a local minimum, by Newton's method from
    `x0`. The options are `root`'s, but for "gmres"."""
    policy, state = Policy("argmin", on_failure), State("argmin: x0", x0, lambda x: f(x, *args))
    rough = preconditioner and state.on_arrays(preconditioner, "argmin: preconditioner")
    linear = linearisation(policy, linear_solver, state.start, rough, DENSE_MINIMUM, "cg")
    limits = _limits("argmin", state.start, rtol, atol, max_steps, 1 / 2)

    def value(x: Any) -> Any:
        return Array(scalar(f(state.tree(x), *args), "argmin: f"))

    def solve(gradient: Function, x: Any) -> Any:
        x, failures = _newton(
            lambda x: _Point(x, gradient(x), value(x)),
            lambda *point: linear.descent(gradient, *point),
            _is_lower, x, limits, "gradient",
        )
        is_saddle = np.logical_not(linear.is_minimum(gradient, x)) & np.isfinite(largest(x))
        saddle = Failure(is_saddle, value(x), "it has stopped at a saddle or a maximum, where f is {}. Start elsewhere")
        return x * policy.verdict(x, *failures, saddle)

    return state.tree(implicit_root("argmin", grad(value), state.start, solve, linear.tangent_solve))


@solver
def fixed_point(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
                max_steps: int = 100_000, linear_solver: str = "auto",
                preconditioner: Function | None = None, on_failure: str = "raise") -> Any:
    """The x for which `f(x, *args)` is x, by applying `f` again and again from `x0`.

    It stops when the error that its rate of convergence implies is at most `atol + rtol * abs(x)`,
    for the largest entry. Only derivatives use `linear_solver` and `preconditioner`.
    """
    name = "fixed_point"
    policy, state = Policy(name, on_failure), State(f"{name}: x0", x0, lambda x: f(x, *args))
    rough = preconditioner and state.on_arrays(preconditioner, f"{name}: preconditioner")
    linear = linearisation(policy, linear_solver, state.start, rough, DENSE_FIXED_POINT, "gmres")
    limits = _limits(name, state.start, rtol, atol, max_steps, 2 / 3)
    following = state.on_arrays(lambda x: f(x, *args), f"{name}: f")

    def solve(_: Function, x: Any) -> Any:
        x, failure = _iterated(following, x, limits)
        return x * policy.verdict(x, failure)

    found = implicit_root(name, lambda x: x - following(x), state.start, solve, linear.tangent_solve)
    return state.tree(found)
# fmt: on


def _limits(name: str, x: Any, rtol: Any, atol: Any, max_steps: Any, digits: float) -> _Limits:
    """By default `rtol` asks for this share of the dtype's digits."""
    rtol = tolerance(f"{name}: rtol", rtol, epsilon(x) ** digits, x)
    atol = tolerance(f"{name}: atol", atol, 8 * epsilon(x), x)
    return _Limits(
        np.maximum(rtol, 4 * epsilon(x)), atol, count(f"{name}: max_steps", max_steps, 200)
    )


def _newton(
    at: Callable[[Any], _Point],
    direction: Function,
    is_better: Function,
    x: Any,
    limits: _Limits,
    what: str = "residual",
) -> tuple[Any, list[Failure]]:
    """A whole Newton step is about the error before it, and the error after it is far smaller."""
    going, found, singular, stalled = range(4)

    def iterate(state: Any) -> Any:
        steps, _, old = state
        step, is_sound = direction(old.x, old.residual)
        is_exact = (largest(old.residual) == 0) & (is_sound | (what == "residual"))
        step = np.where(is_exact, 0, step)
        is_near = is_sound & (largest(step) <= limits.atol + limits.rtol * largest(old.x))
        is_taken, share, new = _line_search(at, is_better, old, step, is_near | is_exact)
        is_found = is_exact | (is_near & (share == 1) & _has_settled(old, new, step, limits))
        trouble = np.where(np.isfinite(largest(step)), stalled, singular)
        status = np.where(is_taken, np.where(is_found, found, going), trouble)
        return (
            steps + 1,
            status,
            _Point(*(np.where(is_taken, *x) for x in zip(new, old, strict=True))),
        )

    start = 0, going, at(x)
    _, status, last = while_loop(
        lambda s: (s[1] == going) & (s[0] < limits.max_steps), iterate, start
    )
    size, where = length(last.residual), f"where the {what}'s length is {{}}"
    matrix = "Jacobian" if what == "residual" else "Hessian"
    return last.x, [
        Failure(
            status == going, size, f"no convergence in {limits.max_steps} steps; it ended {where}"
        ),
        Failure(status == singular, size, f"the {matrix} is singular or not finite, {where}"),
        Failure(status == stalled, size, f"no step makes progress, {where}. Try another start"),
    ]


def _has_settled(old: _Point, new: _Point, step: Any, limits: _Limits) -> Any:
    """After a step that is small beside the largest entry of x. If the residual no longer falls,
    rounding is all that is left of it, unless the step was small only because the slope is steep."""
    rest = largest(new.residual)
    is_small = np.all(abs(step) <= limits.atol + limits.rtol * abs(new.x))
    is_rounding = (largest(step) <= limits.rtol * largest(new.x)) | (rest <= limits.atol)
    return np.where(rest <= largest(old.residual) / 2, is_small, is_rounding)


def _line_search(at: Function, is_better: Function, old: _Point, step: Any, is_safe: Any) -> Any:
    """Whether some share of the step will do, that share, and the point that it leads to."""
    reach = 10 * (1 + largest(old.x)) / largest(step)  # a far longer step says little

    def trial(state: Any) -> Any:
        trials, _, share, _ = state
        share = np.where(trials == 0, 1, np.minimum(share / 2, reach))
        new = at(old.x + share * step)
        is_finite = np.isfinite(new.merit) & np.isfinite(largest(new.residual))
        return trials + 1, is_finite & (is_safe | is_better(old, new, step, share)), share, new

    start = 0, False, np.ones_like(reach), old
    return while_loop(lambda s: np.logical_not(s[1]) & (s[0] < MOST_TRIALS), trial, start)[1:]


def _is_lower(old: _Point, new: _Point, step: Any, share: Any) -> Any:
    """Near a minimum rounding hides the fall in f, but not that in its gradient."""
    slack = 8 * epsilon(step) * abs(old.merit)
    falls = new.merit <= old.merit + SUFFICIENT * share * dot(old.residual, step) + slack
    is_short = largest(step) <= epsilon(step) ** 0.25 * (1 + largest(old.x))
    return falls | (is_short & (largest(new.residual) <= largest(old.residual) / 2))


def _iterated(f: Function, x: Any, limits: _Limits) -> tuple[Any, Failure]:
    """If each change is `rate` times the last, the error is the change over `1 - rate`."""

    def step(state: Any) -> Any:
        steps, _, before, x = state
        change, size = largest((new := f(x)) - x), largest(new)
        margin = np.clip(1 - change / nonzero(before), 1e-3, 1) * (steps > 0)
        goal = np.maximum(margin * (limits.atol + limits.rtol * size), 8 * epsilon(x) * size)
        return steps + 1, (change <= goal) & np.isfinite(change), change, new

    def goes_on(state: Any) -> Any:
        return np.logical_not(state[1]) & (state[0] < limits.max_steps) & np.isfinite(state[2])

    _, is_found, change, x = while_loop(goes_on, step, (0, False, 0.0, x))
    advice = "If f does not contract, solve `f(x) - x = 0` with `root`"
    return x, Failure(~is_found, change, f"no convergence: the last step moved x by {{}}. {advice}")
