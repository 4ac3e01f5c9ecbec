"""Roots, fixed points and minima. Each is a root of some function, and is differentiated as one."""

from functools import partial
from typing import Any

import numpy as np

from graphc.api.control import while_loop
from graphc.api.implicit import implicit_root
from graphc.api.staging import Function, scalar, wraps
from graphc.api.transforms import grad
from graphc.solvers.linearisations import linearisation
from graphc.solvers.newton import Limits, Point, is_lower, is_nearer, newton
from graphc.solvers.outcomes import Failure, Policy, count, require_choice, tolerance
from graphc.solvers.states import State, epsilon, largest, length, nonzero, solver
from graphc.tracing import Array

# The most unknowns for which a matrix is formed, the Krylov methods, and the share of the dtype's
# digits that `rtol` asks for. Newton's last step doubles those. A minimum needs the matrix's
# eigenvalues, and a contraction makes GMRES converge fast.
_DEFAULTS = {
    "root": (1000, ("gmres", "cg"), 1 / 2),
    "argmin": (100, ("cg",), 1 / 2),
    "fixed_point": (30, ("gmres", "cg"), 2 / 3),
}


# fmt: off
@solver
def root(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
         max_steps: int = 200, linear_solver: str = "auto", preconditioner: Function | None = None,
         on_failure: str = "raise") -> Any:
    """An x for which `f(x, *args)` is zero, by Newton's method with a line search from `x0`.

    It stops after a step that moves each entry by at most `atol + rtol * abs(x)`. `linear_solver`
    is "dense", or "gmres" or "cg", which form no matrix and may have a `preconditioner(r)`.
    """
    problem = _Problem(Policy("root", on_failure), f, x0, args, linear_solver, preconditioner)
    linear, limits = problem.linear, problem.limits(rtol, atol, max_steps)

    def solve(f: Function, x: Any) -> Any:
        def at(x: Any) -> Point:
            return Point(x, residual := f(x), length(residual))

        def direction(x: Any, residual: Any) -> tuple[Any, Any]:
            step, is_sound = linear.newton_step(f, x, residual)
            return step, is_sound | (largest(residual) == 0)  # a root, whatever its Jacobian

        return newton(at, direction, is_nearer, x, limits)

    return problem.solved(problem.on_arrays, solve)


@solver
def argmin(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
           max_steps: int = 1000, linear_solver: str = "auto",
           preconditioner: Function | None = None, on_failure: str = "raise") -> Any:
    """An x at which the smooth function `f(x, *args)` has a local minimum, by Newton's method from
    `x0`. The options are `root`'s, but for "gmres"."""
    problem = _Problem(Policy("argmin", on_failure), f, x0, args, linear_solver, preconditioner)
    linear, limits = problem.linear, problem.limits(rtol, atol, max_steps)

    def value(x: Any) -> Any:
        return Array(scalar(f(problem.state.tree(x), *args), "argmin: f")).astype(x.dtype)

    def solve(gradient: Function, x: Any) -> Any:
        def at(x: Any) -> Point:
            return Point(x, gradient(x), value(x))

        direction, words = partial(linear.descent, gradient), ("gradient", "Hessian")
        x, failures = newton(at, direction, is_lower, x, limits, words)
        is_saddle = np.logical_not(linear.is_minimum(gradient, x))
        message = "it has stopped at a saddle or a maximum, where f is {}. Try another start"
        return x, [*failures, Failure(is_saddle, value(x), message)]

    return problem.solved(grad(value), solve)


@solver
def fixed_point(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
                max_steps: int = 100_000, linear_solver: str = "auto",
                preconditioner: Function | None = None, on_failure: str = "raise") -> Any:
    """The x for which `f(x, *args)` is x, by applying `f` again and again from `x0`.

    It stops when the error that its rate of convergence implies is at most `atol + rtol * abs(x)`,
    for the largest entry. Only derivatives use `linear_solver` and `preconditioner`.
    """
    policy = Policy("fixed_point", on_failure)
    problem = _Problem(policy, f, x0, args, linear_solver, preconditioner)
    following, limits = problem.on_arrays, problem.limits(rtol, atol, max_steps)
    return problem.solved(lambda x: x - following(x), lambda _, x: _iterated(following, x, limits))


class _Problem:
    """The arguments that the three have in common, checked, and made to work on one array."""

    def __init__(self, policy: Policy, f: Function, x0: Any, args: Any, linear_solver: str,
                 preconditioner: Function | None) -> None:
        self.name = name = policy.name
        wraps(f, name)
        self.policy, self.state = policy, State(f"{name}: x0", x0, lambda x: f(x, *args))
        self.on_arrays = self.state.on_arrays(lambda x: f(x, *args), f"{name}: f")
        rough = preconditioner and self.state.on_arrays(preconditioner, f"{name}: preconditioner")
        most_dense, methods, self._digits = _DEFAULTS[name]
        is_small = isinstance(size := self.state.start.size, int) and size <= most_dense
        require_choice(name, "linear_solver", linear_solver, "auto", "dense", *methods)
        if linear_solver == "auto":
            linear_solver = "dense" if is_small and not rough else methods[0]
        self.linear = linearisation(policy, linear_solver, rough)

    def limits(self, rtol: Any, atol: Any, max_steps: Any) -> Limits:
        name, x = self.name, self.state.start
        rtol = tolerance(f"{name}: rtol", rtol, epsilon(x) ** self._digits, x)
        atol = tolerance(f"{name}: atol", atol, 8 * epsilon(x), x)
        steps = count(f"{name}: max_steps", max_steps, 1000)
        return Limits(np.maximum(rtol, 4 * epsilon(x)), atol, steps)

    def solved(self, residual: Function, solve: Function) -> Any:
        """`solve(residual, x0)` gives a root, and the ways in which it may have failed."""

        def checked(residual: Function, x: Any) -> Any:
            x, failures = solve(residual, x)
            return x * self.policy.verdict(x, *failures)

        start, inverse = self.state.start, self.linear.tangent_solve
        return self.state.tree(implicit_root(self.name, residual, start, checked, inverse))
# fmt: on


def _iterated(f: Function, x: Any, limits: Limits) -> tuple[Any, list[Failure]]:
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
    message = "no convergence: the last step moved x by {}. If f does not contract, use `root`"
    return x, [Failure(~is_found, change, message)]
