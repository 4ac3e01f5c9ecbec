"""A problem with constraints, as compiled functions of a vector; and whether a point solves it.

The Lagrangian is `weight * loss + prices @ constraints`. A price is positive where an upper bound
holds the solution back, and negative at a lower one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import sparse
from graphc.api.graphs import input as variable
from graphc.api.higher_order import hvp
from graphc.api.jit import jit
from graphc.api.transforms import value_and_grad
from graphc.functions.creation import zeros
from graphc.optim.runs import Run, Status
from graphc.optim.saddles import least_curvature
from graphc.optim.vectors import as_constants, bounds_of, tree_from
from graphc.tracing import tracing
from graphc_runtime.dtypes import FLOAT64, Data
from graphc_runtime.errors import ArgumentError, LimitError
from graphc_runtime.raveling import ravel_tree

SMALL_GRADIENT = 1e-4  # at the start, below which the loss is scaled up: tolerances are absolute
SHIFT = 0.01  # of the tolerance, by which a parameter may be off where the loss is steep
CLOSE = 1e-3  # a relative gap to a bound, or a curvature, that counts as none


class Constraint(NamedTuple):
    """`lower <= g(params, *args) <= upper`. A bound is a number, None, or like the result."""

    g: Callable[..., Any]
    lower: Any
    upper: Any


class Values(NamedTuple):
    loss: Any
    gradient: Any
    constraints: Any
    jacobian: Any

    @property
    def are_finite(self) -> bool:
        return all(np.isfinite(x).all() for x in (*self[:3], self.jacobian.data))


class Errors(NamedTuple):
    """Relative ones, in the conditions of Karush, Kuhn and Tucker."""

    violation: float  # of a constraint or a bound
    imbalance: float  # of the Lagrangian's gradient; or a price times the room that it has left


class Constrained:
    def __init__(
        self,
        loss: Callable[..., Any],
        params: Any,
        args: tuple[Any, ...],
        constraints: Sequence[Constraint],
        bounds: tuple[Data, Data],
        target: str,
        run: Run,
    ) -> None:
        self.tree = tree = tree_from(params)
        self.start, self.bounds, self._run = np.clip(run.best[1], *bounds), bounds, run
        self.precision = float(np.finfo(ravel_tree(params)[0].dtype).eps)

        def parts(x: Any) -> list[Any]:
            return [each.g(tree(x), *as_constants(args)) for each in constraints]

        def objective(x: Any) -> Any:
            return loss(tree(x), *as_constants(args)).astype(FLOAT64)

        def joined(x: Any) -> Any:
            return ravel_tree([zeros(0), parts(x)])[0]

        def lagrangian(x: Any, weight: Any, prices: Any) -> Any:
            return weight * objective(x) + np.sum(prices * joined(x))

        def values(x: Any) -> Values:
            value, gradient = value_and_grad(objective)(x)
            return Values(value, gradient, joined(x), sparse.jacobian(joined)(x))

        self._lagrangian, self._build = lagrangian, functools.partial(jit, target=target)
        self.limits = _limits(constraints, parts, len(self.start))
        self._values = self._compiled(values, self.start)
        self._last: tuple[Data, Values] | None = None
        self._last_hessian: tuple[Data, Any] | None = None
        if not self.at(self.start).are_finite:  # as a root's slope is not, on its bound
            margin = 0.01 * np.minimum(self._sizes(self.start), bounds[1] - bounds[0])
            self.start = np.clip(self.start, bounds[0] + margin, bounds[1] - margin)
        slope, reach = float(abs(self.at(self.start).gradient).max()), self._reach(self.start)
        self.scale = 1 / slope if 0 < slope < SMALL_GRADIENT else 1.0
        self._least_reach = np.where(reach > 0, np.minimum(reach, 1), 1)

    def _compiled(self, f: Any, *examples: Any) -> Callable[..., Any]:
        compiled = self._run.timed(self._build(f).compile, *examples, kind="compiling")
        return functools.partial(self._run.timed, compiled)

    def at(self, x: Data) -> Values:
        """A solver asks for these one by one."""
        if self._last is None or not np.array_equal(self._last[0], x):
            self._last = x.copy(), self._values(x)
        return self._last[1]

    @functools.cached_property
    def hessian(self) -> Callable[[Data, Any, Data], Any] | None:
        """Of the Lagrangian; None if it is too dense for memory."""
        try:
            return self._compiled(sparse.hessian(self._lagrangian), self.start, 1.0, self.limits[0])
        except LimitError:
            return None

    @functools.cached_property
    def hessian_product(self) -> Callable[[Data, Data, Any, Data], Any]:
        return self._compiled(hvp(self._lagrangian), self.start, self.start, 1.0, self.limits[0])

    def curvature(self, x: Data, prices: Data) -> Any:
        """The Lagrangian's Hessian, as a matrix or else an operator. Both a solver and the test of
        its point ask for it."""
        from scipy.sparse.linalg import LinearOperator

        if not self.hessian:
            return LinearOperator(
                (len(x),) * 2,
                lambda v: self.hessian_product(x, v.ravel(), 1.0, prices),
                dtype=float,
            )
        key = np.concatenate([x, prices])
        if self._last_hessian is None or not np.array_equal(self._last_hessian[0], key):
            self._last_hessian = key, self.hessian(x, 1.0, prices)
        return self._last_hessian[1]

    def errors(self, x: Data, prices: Data, bound_prices: Data) -> Errors:
        """Each equation is held to the size of its own terms, so a large one hides no other."""
        _, gradient, _, jacobian = self.at(x)
        values, lower, upper, reach = self._ranges(x)
        sizes, slopes, every = self._sizes(x), abs(jacobian), np.concatenate([prices, bound_prices])
        violation = abs(values - np.clip(values, lower, upper)) / reach
        terms = abs(gradient) + slopes.T @ abs(prices) + abs(bound_prices)
        if self.hessian:
            terms += SHIFT * np.nan_to_num(abs(self.curvature(x, prices)) @ sizes, posinf=0)
        terms = np.maximum(terms, 1 / self.scale)
        residual = abs(gradient + jacobian.T @ prices + bound_prices) / terms
        shares = np.minimum(abs(every) * np.concatenate([slopes @ (1 / terms), 1 / terms]), 1)
        room = np.clip(np.where(every > 0, upper - values, values - lower) / reach, 0, 1)
        imbalance = np.concatenate([residual, shares * room * (lower < upper)])
        return Errors(float(violation.max()), float(imbalance.max()))

    def _is_saddle(self, x: Data, prices: Data) -> bool:
        """Only along the constraints and bounds that are nearly met, each parameter at its size."""
        from scipy.sparse import diags_array, eye_array, vstack

        (values, lower, upper, reach), sizes = self._ranges(x), self._sizes(x)
        is_met = np.minimum(values - lower, upper - values) <= CLOSE * reach
        normals = vstack([self.at(x).jacobian, eye_array(len(x))], "csr")[is_met]
        hessian = self.curvature(x, prices)
        least, direction = least_curvature(
            lambda v: sizes * (hessian @ (sizes * v)), normals @ diags_array(sizes)
        )
        slope = abs(self.at(x).gradient) @ abs(sizes * direction)
        return bool(least < -CLOSE * max(slope, 1 / self.scale))

    def _ranges(self, x: Data) -> tuple[Data, Data, Data, Data]:
        """Of the constraints and then the parameters: values, bounds, and how large they may be."""
        lower, upper = (np.concatenate(pair) for pair in zip(self.limits, self.bounds, strict=True))
        reach = np.concatenate([np.maximum(self._reach(x), self._least_reach), self._sizes(x)])
        return np.concatenate([self.at(x).constraints, x]), lower, upper, reach

    def _sizes(self, x: Data) -> Any:
        """A parameter that is about zero takes that of the others."""
        return np.maximum(abs(x), min(1, max(abs(x).max(), abs(self.start).max()) or 1))

    def _reach(self, x: Data) -> Any:
        """About how large the terms of each constraint are."""
        return abs(self.at(x).constraints) + abs(self.at(x).jacobian) @ self._sizes(x)

    def verdict(
        self, x: Data, prices: Data, errors: Errors, tol: float, reason: str
    ) -> tuple[Status, str]:
        """For a solver that has stopped of its own accord. Its word alone counts for nothing."""
        if not np.isfinite(errors).all():
            return "nan", f"the loss, a constraint or a derivative is not finite. {reason}"
        if errors.violation > min(max(1e-6, tol), 1e-3):
            return (
                "infeasible",
                f"a constraint is missed by {errors.violation:.2g} of its size. {reason}",
            )
        if errors.imbalance > max(1e-6, 10 * tol):
            return "failed", f"the loss may still fall. {reason}"
        if self._is_saddle(x, prices):
            return "failed", f"it has stopped at a saddle; try another start. {reason}"
        return "converged", "the constraints hold, and their prices balance the gradient."


def checked_constraints(constraints: Any) -> list[Constraint]:
    every: Any = [constraints] if isinstance(constraints, Constraint | dict) else list(constraints)
    if not all(isinstance(x, Constraint) and callable(x.g) for x in every):
        raise ArgumentError(
            "minimize: expected a list of `gc.optim.Constraint(g, lower, upper)` as constraints, "
            f"got {constraints!r}."
        )
    return list(every)


def _limits(constraints: Sequence[Constraint], parts: Any, size: int) -> tuple[Data, Data]:
    with tracing():
        results = parts(variable("x", size))
    pairs = [
        bounds_of(each.lower, each.upper, like, f"minimize: constraints[{k}]")
        for k, (each, like) in enumerate(zip(constraints, results, strict=True))
    ]
    lower, upper = (np.concatenate([np.zeros(0), *(x[side] for x in pairs)]) for side in (0, 1))
    return lower, upper
