"""Linear systems from products alone: conjugate gradients (Hestenes and Stiefel 1952), and
restarted GMRES (Saad and Schultz 1986)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphc.api.control import fori_loop, while_loop
from graphc.api.implicit import linear_solve, traced
from graphc.api.staging import Function, to_tree
from graphc.derive.linear_calls import transposed
from graphc.functions.creation import arange, eye, zeros
from graphc.linalg import solve_triangular
from graphc.solvers.outcomes import Failure, Policy, count, tolerance
from graphc.solvers.states import State, dot, epsilon, largest, length, nonzero, solver
from graphc_runtime.errors import ArgumentError

RESTART = 50


class Solution(NamedTuple):
    x: Any
    residual: Any  # its length, over that of the right side
    is_good: Any
    is_convex: Any = True  # as far as it has seen


Method = Callable[[Function, Any, Function, Any, Any], Solution]


# fmt: off
@solver
def cg(matvec: Function, b: Any, x0: Any = None, *, rtol: Any = None, atol: Any = 0.0,
       max_steps: int | None = None, preconditioner: Function | None = None,
       on_failure: str = "raise") -> Any:
    """The x for which `matvec(x)` is `b`, for a symmetric, definite operator.

    It stops when the residual's length is at most `rtol` times that of `b`, or `atol`.
    `preconditioner(r)` is a cheap, rough solve.
    """
    options = rtol, atol, max_steps, preconditioner
    return _on_trees(Policy("cg", on_failure), conjugate_gradients, matvec, b, x0, *options)


@solver
def gmres(matvec: Function, b: Any, x0: Any = None, *, rtol: Any = None, atol: Any = 0.0,
          max_steps: int | None = None, preconditioner: Function | None = None,
          restart: int = RESTART, on_failure: str = "raise") -> Any:
    """As `cg`, for any invertible operator. It keeps up to `restart` vectors."""
    method = partial(minimal_residuals, restart=count("gmres: restart", restart, RESTART))
    options = rtol, atol, max_steps, preconditioner
    return _on_trees(Policy("gmres", on_failure), method, matvec, b, x0, *options)


def _on_trees(policy: Policy, method: Method, matvec: Function, b: Any, x0: Any, rtol: Any,
              atol: Any, max_steps: Any, preconditioner: Function | None) -> Any:
    if not callable(matvec):
        raise ArgumentError(f"{policy.name}: expected a function; for a matrix, `lambda x: a @ x`.")
    name, state = policy.name, State(f"{policy.name}: b", b, matvec)
    b = state.start
    rtol = tolerance(f"{name}: rtol", rtol, usual_rtol(b), b)
    atol = tolerance(f"{name}: atol", atol, 0.0, b)
    rough = preconditioner and state.on_arrays(preconditioner, f"{name}: preconditioner")
    krylov = Krylov(policy, method, rough, count(f"{name}: max_steps", max_steps, None))

    def first(matvec: Function, b: Any) -> Any:
        guess, rest = 0 * b, b
        if x0 is not None:
            guess = state.array(x0, f"{name}: x0")
            helps = length(rest := b - matvec(guess)) < length(b)
            guess, rest = np.where(helps, guess, 0), np.where(helps, rest, b)
        goal = np.maximum(rtol * length(b), atol) / nonzero(length(rest))
        return guess + krylov.solved(matvec, rest, goal)

    operator = state.on_arrays(matvec, f"{name}: matvec")
    # A derivative has a scale of its own, so an absolute tolerance means nothing to it.
    for_derivatives = np.where(rtol > 0, rtol, usual_rtol(b))
    return state.tree(krylov.linear_solve(operator, b, for_derivatives, first))
# fmt: on


def usual_rtol(x: Any) -> float:
    return float(epsilon(x) ** (2 / 3))


class Krylov(NamedTuple):
    policy: Policy
    method: Method
    preconditioner: Function | None
    max_steps: Any = None

    def attempt(self, matvec: Function, b: Any, rtol: Any) -> Solution:
        """The right side is scaled, so that its squares neither overflow nor vanish."""
        spare = 100 if self.method is conjugate_gradients else 10_000  # restarts lose ground
        scale, steps = nonzero(largest(b)), self.max_steps or 10 * b.size + spare
        found = self.method(matvec, b / scale, self.preconditioner or (lambda r: r), rtol, steps)
        return found._replace(x=found.x * scale)

    def solved(self, matvec: Function, b: Any, rtol: Any, what: str = "no convergence") -> Any:
        x, residual, is_good, _ = self.attempt(matvec, b, rtol)
        if self.method is conjugate_gradients:  # whose own residual rounding moves off the true one
            residual = np.maximum(residual, length(b - matvec(x)) / nonzero(length(b)))
            is_good &= residual <= np.maximum(2 * rtol, epsilon(b) ** 0.25)
        advice = "The operator may be singular, or need a preconditioner or more steps"
        failure = Failure(~is_good, residual, f"{what}: the relative residual is {{}}. {advice}")
        return x * self.policy.verdict(x, failure)

    def linear_solve(
        self, matvec: Function, b: Any, rtol: Any, first: Function | None = None
    ) -> Any:
        """The solution, with its derivatives. The transposed system has its own operator even for
        conjugate gradients, which may well converge on one that is not quite symmetric."""
        backward = self._replace(preconditioner=self._transposed_preconditioner(b))
        what = "no convergence for a derivative"
        solve, transposed = (partial(x.solved, rtol=rtol, what=what) for x in (self, backward))
        return linear_solve(self.policy.name, matvec, b, solve, transposed, first=first)

    def _transposed_preconditioner(self, like: Any) -> Function | None:
        if not self.preconditioner or self.method is conjugate_gradients:
            return self.preconditioner
        graph = traced(self.policy.name, self.preconditioner, [to_tree(like, "b")])
        return replace(
            graph, outputs=transposed(graph.own, graph.outputs, graph.own) or graph.outputs
        )


class _Descent(NamedTuple):
    x: Any
    residual: Any
    direction: Any
    weight: Any  # the residual's product with itself preconditioned
    square: Any  # and with itself
    steps: Any = np.int64(0)
    is_convex: Any = np.True_


def conjugate_gradients(
    matvec: Function,
    b: Any,
    precondition: Function,
    rtol: Any,
    max_steps: Any,
    convex: bool = False,
) -> Solution:
    """If the operator must be `convex`, it stops before a direction in which that is not."""
    square = dot(b, b)
    goal = rtol * rtol * square

    def step(now: _Descent) -> _Descent:
        curvature = dot(now.direction, image := matvec(now.direction))
        is_convex = curvature > 0 if convex else np.True_
        stride = np.where(is_convex, now.weight / curvature, 0)
        x, r = now.x + stride * now.direction, now.residual - stride * image
        weight = dot(r, z := precondition(r))
        direction = z + weight / now.weight * now.direction
        return _Descent(x, r, direction, weight, dot(r, r), now.steps + 1, is_convex)

    start = _Descent(np.zeros_like(b), b, z := precondition(b), dot(b, z), square)
    last = while_loop(
        lambda s: (s.steps < max_steps) & (s.square > goal) & s.is_convex, step, start
    )
    return Solution(
        last.x, np.sqrt(last.square / nonzero(square)), last.square <= goal, last.is_convex
    )


class _Cycle(NamedTuple):
    x: Any
    residual: Any
    size: Any  # the residual's length
    before: Any  # that of the cycle before
    estimate: Any  # what the recurrence takes it to be
    steps: Any = np.int64(0)


def minimal_residuals(
    matvec: Function,
    b: Any,
    precondition: Function,
    rtol: Any,
    max_steps: Any,
    restart: int = RESTART,
) -> Solution:
    """It is preconditioned on the right, so the residual that it minimises is the true one."""
    size, whole = b.size, np.sqrt(dot(b, b))
    restart, goal = max(1, min(restart, size)) if isinstance(size, int) else restart, rtol * whole

    def operator(v: Any) -> Any:
        return matvec(precondition(v.reshape(b.shape))).ravel()

    def cycle(now: _Cycle) -> _Cycle:
        room, start = np.minimum(restart, max_steps - now.steps), now.residual.ravel() / now.size
        taken, estimate, move = _arnoldi(operator, start, goal / now.size, restart, room)
        x = now.x + precondition((now.size * move).reshape(b.shape))
        r = b - matvec(x)
        return _Cycle(x, r, np.sqrt(dot(r, r)), now.size, now.size * estimate, now.steps + taken)

    def is_done(now: _Cycle) -> Any:
        """Or the recurrence has met the goal, and the true residual can get no nearer to it."""
        is_rounding = (now.size > now.before / 2) & (now.size <= epsilon(b) ** 0.5 * whole)
        return (now.size <= goal) | ((now.estimate <= goal) & is_rounding)

    start = _Cycle(np.zeros_like(b), b, whole, np.inf, whole)
    last = while_loop(
        lambda s: (s.steps < max_steps) & (s.size < s.before) & ~is_done(s), cycle, start
    )
    return Solution(last.x, last.size / nonzero(whole), is_done(last))


def _arnoldi(operator: Function, start: Any, goal: Any, size: int, room: Any) -> Any:
    """For a right side of length 1: the steps taken, the residual's length, and the solution.

    `rotation` is the product of those that make the Hessenberg matrix triangular.
    """

    def step(state: Any) -> Any:
        k, _, basis, columns, rotation = state

        def orthogonalise(j: Any, pair: Any) -> Any:
            share = dot(basis[j], pair[0])
            return pair[0] - share * basis[j], pair[1].at[j].set(share)

        w, column = fori_loop(0, k + 1, orthogonalise, (operator(basis[k]), zeros(size + 1, dtype)))
        column, below = rotation @ column, np.sqrt(dot(w, w))
        pivot = np.hypot(column[k], below)
        cosine, sine, upper, lower = column[k] / pivot, below / pivot, rotation[k], rotation[k + 1]
        upper, lower = cosine * upper + sine * lower, cosine * lower - sine * upper
        basis = basis.at[k + 1].set(w / nonzero(below))
        columns = columns.at[k].set(column[:size].at[k].set(pivot))
        return k + 1, abs(lower[0]), basis, columns, rotation.at[k].set(upper).at[k + 1].set(lower)

    dtype = start.dtype
    basis = zeros((size + 1, start.size), dtype).at[0].set(start)
    state = 0, 1.0, basis, eye(size, dtype=dtype), eye(size + 1, dtype=dtype)
    steps, residual, basis, columns, rotation = while_loop(
        lambda s: (s[0] < room) & (s[1] > goal), step, state
    )
    weights = solve_triangular(columns.T, np.where(arange(size) < steps, rotation[:size, 0], 0))
    return steps, residual, weights @ basis[:size]
