"""How a nonlinear solver deals with its Jacobian: as a matrix, or through products alone."""

from functools import partial
from typing import Any

import numpy as np

from graphc.api.staging import Function
from graphc.api.transforms import jacobian, jvp
from graphc.functions.creation import eye
from graphc.linalg import eigh, solve
from graphc.solvers.krylov import Krylov, Method, conjugate_gradients, minimal_residuals, usual_rtol
from graphc.solvers.outcomes import Failure, Policy
from graphc.solvers.states import epsilon, irregular, largest, length, nonzero


def matrix_of(f: Function, x: Any) -> Any:
    return jacobian(lambda v: f(v.reshape(x.shape)).ravel(), mode="forward")(x.ravel())


class Dense:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def newton_step(self, f: Function, x: Any, residual: Any) -> tuple[Any, Any]:
        """The step, and whether it can be trusted to measure the error."""
        matrix = matrix_of(f, x)
        return -solve(matrix, residual.ravel()).reshape(x.shape), np.isfinite(largest(matrix))

    def descent(self, f: Function, x: Any, gradient: Any) -> tuple[Any, Any]:
        """Newton's step for the Hessian with its eigenvalues made positive, and whether they were.
        The variables are first scaled to bring its rows to one size."""
        hessian = matrix_of(f, x)
        scales = nonzero(np.max(abs(hessian), 1, initial=0)) ** -0.5
        values, vectors = eigh(scales[:, None] * hessian * scales)
        floor = nonzero(8 * epsilon(x) * largest(values))
        shares = (scales * gradient.ravel()) @ vectors
        is_concave = values < -(epsilon(x) ** 0.5) * largest(values)
        # At a saddle or a maximum the gradient shows no way down, but the curvature does.
        shares = np.where(is_concave, shares + np.copysign(epsilon(x) ** 0.5, shares), shares)
        step = -scales * (vectors @ (shares / np.maximum(abs(values), floor)))
        return step.reshape(x.shape), ~np.any(is_concave) & np.isfinite(largest(hessian))

    def curvature(self, f: Function, x: Any) -> tuple[Any, Any]:
        """Whether the Hessian is convex, which `descent` has seen to; and a direction in which it
        is flat, if it has any."""
        hessian = matrix_of(f, x)
        shift = nonzero(8 * epsilon(x) * largest(hessian)) * eye(x.size, dtype=x.dtype)
        return np.True_, solve(hessian + shift, irregular(x).ravel()).reshape(x.shape)

    def tangent_solve(self, g: Function, b: Any) -> Any:
        """A solve for an irregular right side shows how much the matrix's rows cancel."""
        matrix = matrix_of(g, np.zeros_like(b))
        rows = np.max(abs(matrix), 1, initial=0)
        growth = largest(abs(matrix) @ abs(solve(matrix, rows * irregular(rows))) / rows)
        failure = Failure(
            ~(growth < 0.1 / epsilon(b)),
            np.where(growth == growth, growth, np.inf),
            "the solution has no derivative: the Jacobian there is singular or not finite, with a "
            "condition number of about {}",
        )
        return solve(matrix, b.ravel()).reshape(b.shape) * self._policy.verdict(b, failure)


class MatrixFree:
    def __init__(self, krylov: Krylov) -> None:
        self._krylov = krylov

    def _attempt(self, krylov: Krylov, f: Function, x: Any, b: Any) -> Any:
        """A looser solve could miss a soft direction, and its short step pass for convergence."""
        return krylov.attempt(lambda u: jvp(f, (x,), (u,))[1], b, epsilon(x) ** 0.5)

    def newton_step(self, f: Function, x: Any, residual: Any) -> tuple[Any, Any]:
        step, _, is_good, _ = self._attempt(self._krylov, f, x, -residual)
        return step, is_good

    def _while_convex(self, f: Function, x: Any, b: Any) -> Any:
        krylov = self._krylov._replace(method=partial(conjugate_gradients, convex=True))
        return self._attempt(krylov, f, x, b)

    def descent(self, f: Function, x: Any, gradient: Any) -> tuple[Any, Any]:
        """Newton's step, cut short where the Hessian is not convex (Dembo and Steihaug 1983)."""
        step, _, is_good, _ = self._while_convex(f, x, -gradient)
        downhill = -gradient * (1 + length(x)) / nonzero(length(gradient))
        return np.where(largest(step) > 0, step, downhill), is_good

    def curvature(self, f: Function, x: Any) -> tuple[Any, Any]:
        """The right side is in the Hessian's range, so the solve leaves out what is flat."""
        found = self._while_convex(f, x, jvp(f, (x,), (irregular(x),))[1])
        return found.is_convex, irregular(x) - found.x

    def tangent_solve(self, g: Function, b: Any) -> Any:
        return self._krylov.linear_solve(g, b, usual_rtol(b))


def linearisation(policy: Policy, choice: str, rough: Function | None) -> Dense | MatrixFree:
    methods: dict[str, Method] = {"cg": conjugate_gradients, "gmres": minimal_residuals}
    return (
        MatrixFree(Krylov(policy, methods[choice], rough)) if choice in methods else Dense(policy)
    )
