"""`least_squares`: the method of Levenberg and Marquardt, with a compiled Jacobian.

SciPy's solver cannot factorise a sparse Jacobian, and its iterations stall on those of grids.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphc import sparse
from graphc.api.jit import jit
from graphc.api.real_trees import flatten_reals
from graphc.api.transforms import jacobian
from graphc.optim.runs import Result, Run, Status, as_tuple, checked_loss
from graphc.optim.vectors import as_constants, bounds_of, checked_steps, start_of, tree_from
from graphc_runtime.dtypes import FLOAT64, Data
from graphc_runtime.errors import LimitError, UnsupportedError
from graphc_runtime.raveling import ravel_tree

NAME, MOST_STEPS = "least_squares", 10_000
MOST_DENSE, SPARSE = 100, 0.1  # parameters; and the share of its entries that a sparse Jacobian has
FIRST_DAMPING, LEAST_DAMPING = 10.0, 1e-30  # a long first step often ends on a plateau


class Point(NamedTuple):
    x: Data
    residuals: Data
    jacobian: Any
    lengths: Data  # the longest that each of its columns has been

    @property
    def loss(self) -> float:
        return float(self.residuals @ self.residuals / 2)


def least_squares(
    residuals: Callable[..., Any],
    params: Any,
    args: Any = (),
    *,
    steps: int | None = None,
    lower: Any = None,
    upper: Any = None,
    tol: float | None = None,
    callback: Callable[[int, Any, float], Any] | None = None,
    progress: bool | None = None,
    target: str = "c",
) -> Result:
    """The parameters at which half the sum of the squares of `residuals(params, *args)` is least.

    The residuals may be a tree. It stops when a step moves each parameter by at most `tol` of its
    size. The other arguments are as for `minimize`. The result's `state` is the last Jacobian,
    which is sparse if it is large and mostly zeros.
    """
    from threadpoolctl import threadpool_limits

    checked_loss(residuals, callback, NAME), checked_steps(steps, NAME)
    bounds, tree = bounds_of(lower, upper, params, NAME), tree_from(params)
    start = np.clip(start_of(params, NAME), *bounds)
    precision = float(np.finfo(ravel_tree(params)[0].dtype).eps)

    def flat(x: Any) -> Any:
        found = flatten_reals(residuals(tree(x), *as_constants(as_tuple(args))))[0]
        return ravel_tree(found)[0].astype(FLOAT64)

    now: Point

    def outcome() -> tuple[Status, str]:
        nonlocal now
        for now in fit.steps(first):
            run.best = now.loss, now.x
            run.step(now.loss)
            if callback and callback(len(run.history) - 1, tree(now.x), now.loss):
                return "stopped", "the callback stopped it."
            if len(run.history) == (steps or MOST_STEPS):
                return "finished", "the limit on steps was reached."
        return fit.verdict(now, first)

    with Run(NAME, start, steps, progress) as run, threadpool_limits(1, "blas"):
        values = run.timed(jit(flat, target=target).compile, start, kind="compiling")
        slopes = run.timed(_jacobian, flat, start, target, kind="compiling")
        timed = (functools.partial(run.timed, f) for f in (values, slopes))
        fit = _Fit(next(timed), next(timed), bounds, max(tol or precision**0.75, precision))
        now = first = fit.point(start, values(start), 0 * start)
        try:
            status, message = outcome()
        except KeyboardInterrupt:
            status, message = "interrupted", "interrupted by Ctrl-C."
        return run.result(tree(now.x), now.loss, now.jacobian, status, message)


def _jacobian(f: Any, x: Data, target: str) -> Callable[[Data], Any]:
    with contextlib.suppress(LimitError, UnsupportedError):  # then there is no sparse one
        if len(x) > MOST_DENSE:
            compiled = jit(sparse.jacobian(f), target=target).compile(x)
            is_sparse = (matrix := compiled(x)).nnz <= SPARSE * np.prod(matrix.shape)
            return compiled if is_sparse else lambda x: compiled(x).toarray()
    return jit(jacobian(f), target=target).compile(x)


class _Fit(NamedTuple):
    values: Callable[[Data], Data]
    slopes: Callable[[Data], Any]
    bounds: tuple[Data, Data]
    tol: float

    def point(self, x: Data, residuals: Data, lengths: Data) -> Point:
        matrix = self.slopes(x)
        return Point(x, residuals, matrix, np.maximum(lengths, np.sqrt((matrix**2).sum(axis=0))))

    def is_free(self, now: Point) -> Data:
        """For each parameter, whether it may move downhill."""
        is_rising = now.jacobian.T @ now.residuals < 0
        return np.where(is_rising, now.x < self.bounds[1], now.x > self.bounds[0])

    def steps(self, now: Point) -> Iterator[Point]:
        """The damping follows Nielsen's rule. A point that is not finite only raises it."""
        damping, growth = FIRST_DAMPING, 2.0
        least = self.tol**1.25 * np.where(now.x == 0, 1, np.minimum(abs(now.x), 1))
        while _is_finite(now) and np.isfinite(damping):
            free, move = np.flatnonzero(self.is_free(now) & (now.lengths > 0)), 0 * now.x
            scales = 1 / now.lengths[free]
            move[free] = scales * _damped(now.jacobian[:, free] * scales, now.residuals, damping)
            x = np.clip(now.x + move, *self.bounds)
            is_small = bool(np.all(abs(move) <= self.tol * abs(x) + least))
            gain = _gain(now, x, residuals := self.values(x))
            if gain > 0 and _is_finite(new := self.point(x, residuals, now.lengths)):
                yield (now := new)
                if is_small and damping < self.tol:
                    return
                damping *= max(0.1, 1 - (2 * min(gain, 1) - 1) ** 3)
                damping, growth = max(damping, LEAST_DAMPING), 2.0
            elif is_small:
                return
            else:
                damping, growth = damping * growth, 2 * growth

    def verdict(self, now: Point, first: Point) -> tuple[Status, str]:
        """At a minimum the residuals are at right angles to each free column of the Jacobian, but
        for what rounding leaves of them."""
        if not _is_finite(now):
            return "nan", "a residual or its slope is not finite at the start."
        x, residuals, matrix, lengths = now
        rounding = self.tol * (abs(matrix) @ abs(x) + self.tol**0.25 * abs(first.residuals))
        noise = 100 * self.tol**0.5 * abs(residuals) + rounding
        allowed = lengths * np.sqrt((matrix != 0).T @ noise**2)
        if np.any((abs(matrix.T @ residuals) > allowed) & self.is_free(now)):
            return "failed", "no step lowers the loss, though its gradient does not vanish."
        if self._is_flat(now, first):
            return "failed", "a parameter has run off to where it has no effect. Try another start."
        return "converged", "the gradient vanishes."

    def _is_flat(self, now: Point, first: Point) -> bool:
        """Whether the loss fails to rise beyond the parameters whose columns have faded."""
        has_faded = np.sqrt((now.jacobian**2).sum(axis=0)) < self.tol**0.5 * now.lengths
        x = np.clip(now.x + has_faded * (now.x - first.x) / 10, *self.bounds)
        if np.array_equal(x, now.x) or now.loss <= self.tol * first.loss:
            return False
        change = self.values(x) - now.residuals
        return bool(change @ (now.residuals + change / 2) <= 0)


def _is_finite(now: Point) -> bool:
    return bool(np.isfinite(now.loss) and np.isfinite(now.lengths).all())


def _gain(now: Point, x: Data, residuals: Data) -> float:
    """The loss's fall over the predicted one. Residuals that do not change cannot hide it."""
    changes = residuals - now.residuals, now.jacobian @ (x - now.x)
    with np.errstate(all="ignore"):
        actual, predicted = (-change @ (now.residuals + change / 2) for change in changes)
        return float(actual / predicted) if predicted > 0 else 0.0


def _damped(matrix: Any, residuals: Data, damping: float) -> Any:
    """The step for which `|residuals + matrix @ step|² + damping |step|²` is least."""
    from scipy.sparse import block_array, csr_array, eye_array
    from scipy.sparse.linalg import splu

    rows, columns = matrix.shape
    if isinstance(matrix, np.ndarray) or not columns:
        dense = matrix if columns else np.zeros(matrix.shape)
        left, values, right = np.linalg.svd(dense, full_matrices=False)
        return -(residuals @ left * values / (values**2 + damping)) @ right
    matrix, unit = csr_array(matrix), eye_array(columns)
    if np.sum(np.diff(matrix.indptr).astype(float) ** 2) <= 100 * matrix.nnz:
        # Below this damping, rounding could make the normal equations singular.
        normal = (matrix.T @ matrix + max(damping, 1e-15) * unit).tocsc()
        return splu(normal, diag_pivot_thresh=0).solve(-matrix.T @ residuals)
    root = damping**0.5  # a dense row would fill the normal equations
    augmented = block_array(
        [[root * eye_array(rows), matrix], [matrix.T, -root * unit]], format="csc"
    )
    return splu(augmented).solve(np.concatenate([-residuals, np.zeros(columns)]))[rows:]
