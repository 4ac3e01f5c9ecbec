"""Roots, fixed points and minima. Each is a root of some function, and is differentiated as one."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphc.api.control import while_loop
from graphc.api.implicit import implicit_root
from graphc.api.staging import Function, scalar, wraps
from graphc.api.transforms import grad
from graphc.solvers.linearisations import linearisation
from graphc.solvers.newton import Iterate, Limits, Outcome, is_lower, is_nearer, newton, still_falls
from graphc.solvers.outcomes import Failure, Policy, count, require_choice, tolerance
from graphc.solvers.states import State, epsilon, largest, length, nonzero, solver
from graphc.tracing import Array
from graphc_runtime.errors import OptionError

# The most unknowns for which a matrix is formed, the Krylov methods, the share of the dtype's
# digits that `rtol` asks for, and `max_steps`. Newton's last step doubles those digits. A minimum
# needs the matrix's eigenvalues, and a contraction makes GMRES converge fast.
_DEFAULTS = {
    "root": (1000, ("gmres", "cg"), 1 / 2, 200),
    "argmin": (100, ("cg",), 1 / 2, 1000),
    "fixed_point": (30, ("gmres", "cg"), 2 / 3, 100_000),
}


# fmt: off
@solver
def root(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
         max_steps: int | None = None, linear_solver: str = "auto",
         preconditioner: Function | None = None, on_failure: str = "raise") -> Any:
    """An x for which `f(x, *args)` is zero, by Newton's method with a line search from `x0`.

    It stops after a step that moves each entry by at most `atol + rtol * abs(x)`. `linear_solver`
    is "dense", or "gmres" or "cg", which form no matrix and may have a `preconditioner(r)`.
    """
    problem = _Problem(Policy("root", on_failure), f, x0, args, linear_solver, preconditioner)
    linear, limits = problem.linear, problem.limits(rtol, atol, max_steps)

    def solve(f: Function, x: Any) -> Any:
        def at(x: Any) -> Iterate:
            return Iterate(x, residual := f(x), length(residual))

        def direction(x: Any, residual: Any) -> tuple[Any, Any]:
            step, is_sound = linear.newton_step(f, x, residual)
            return step, is_sound | (largest(residual) == 0)  # a root, whatever its Jacobian

        return newton(at, direction, is_nearer, x, limits)

    return problem.solved(problem.on_arrays, solve)


@solver
def argmin(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
           max_steps: int | None = None, linear_solver: str = "auto",
           preconditioner: Function | None = None, on_failure: str = "raise") -> Any:
    """An x at which the smooth function `f(x, *args)` has a local minimum, by Newton's method from
    `x0`. The options are `root`'s, but for "gmres"."""
    problem = _Problem(Policy("argmin", on_failure), f, x0, args, linear_solver, preconditioner)
    linear, limits = problem.linear, problem.limits(rtol, atol, max_steps)

    def value(x: Any) -> Any:
        return Array(scalar(f(problem.state.tree(x), *args), "argmin: f")).astype(x.dtype)

    def solve(gradient: Function, x: Any) -> Any:
        def at(x: Any) -> Iterate:
            return Iterate(x, gradient(x), value(x))

        direction, words = partial(linear.descent, gradient), ("gradient", "Hessian")
        x, failures, is_multiple, step = newton(at, direction, is_lower, x, limits, words)
        is_convex, flat = linear.curvature(gradient, x)
        is_saddle = still_falls(gradient, x, [flat, step], limits) | ~is_convex
        message = "it has stopped at a saddle or a maximum, where f is {}. Try another start"
        return Outcome(x, [*failures, Failure(is_saddle, value(x), message)], is_multiple)

    return problem.solved(grad(value), solve)


@solver
def fixed_point(f: Function, x0: Any, *args: Any, rtol: Any = None, atol: Any = None,
                max_steps: int | None = None, linear_solver: str = "auto",
                preconditioner: Function | None = None, on_failure: str = "raise") -> Any:
    """The x for which `f(x, *args)` is x, by applying `f` again and again from `x0`.

    It stops when the error that its rate of convergence implies is at most `atol + rtol * abs(x)`.
    Only derivatives use `linear_solver` and `preconditioner`.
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
        most_dense, methods, self._digits, self._steps = _DEFAULTS[name]
        is_small = isinstance(size := self.state.start.size, int) and size <= most_dense
        require_choice(name, "linear_solver", linear_solver, "auto", "dense", *methods)
        if rough and linear_solver == "dense":
            raise OptionError(f"{name}: linear_solver='dense' takes no preconditioner.")
        if linear_solver == "auto":
            linear_solver = "dense" if is_small and not rough else methods[0]
        self.linear = linearisation(policy, linear_solver, rough)

    def limits(self, rtol: Any, atol: Any, max_steps: Any) -> Limits:
        name, x = self.name, self.state.start
        rtol = tolerance(f"{name}: rtol", rtol, epsilon(x) ** self._digits, x)
        atol = tolerance(f"{name}: atol", atol, 8 * epsilon(x), x)
        steps = count(f"{name}: max_steps", max_steps, self._steps)
        return Limits(np.maximum(rtol, 4 * epsilon(x)), atol, steps)

    def solved(self, residual: Function, solve: Function) -> Any:
        """`solve(residual, x0)` gives an Outcome."""
        policy, start = self.policy, self.state.start

        def checked(residual: Function, x: Any) -> Any:
            x, failures, is_multiple, _ = solve(residual, x)
            return x * policy.verdict(x, *failures), is_multiple

        def validity(is_multiple: Any) -> Any:
            message = "the solution has no derivative: the Jacobian there is singular"
            return policy.verdict(start, Failure(is_multiple, 0.0, message))

        inverse = self.linear.tangent_solve
        x, _ = implicit_root(self.name, residual, start, checked, inverse, True, validity)
        return self.state.tree(x)
# fmt: on


class _Contraction(NamedTuple):
    x: Any
    change: Any  # of each entry, in the last step
    steps: Any = np.int64(0)
    is_found: Any = np.False_


def _iterated(f: Function, x: Any, limits: Limits) -> Outcome:
    """If each change is `rate` times the last, the error is the change over `1 - rate`."""

    def step(now: _Contraction) -> _Contraction:
        change = abs((new := f(now.x)) - now.x)
        margin = np.where(change < now.change, 1 - change / nonzero(now.change), 0)
        goal = np.maximum(margin, 1e-3 * (now.steps > 0)).astype(x.dtype) * limits.at(new)
        is_rounding = largest(change) <= 256 * epsilon(x) * largest(new)
        is_rounding &= (largest(change) >= largest(now.change)) & (now.steps > 0)
        is_found = (np.all(change <= goal) | is_rounding) & np.isfinite(largest(change))
        return _Contraction(new, change, now.steps + 1, is_found)

    def goes_on(now: _Contraction) -> Any:
        return ~now.is_found & (now.steps < limits.max_steps) & np.isfinite(largest(now.change))

    last = while_loop(goes_on, step, _Contraction(x, np.zeros_like(x)))
    message = "no convergence: the last step moved x by {}. If f does not contract, use `root`"
    return Outcome(last.x, [Failure(~last.is_found, largest(last.change), message)])
