"""`least_squares`: SciPy's trust-region solver on a tree, with a compiled Jacobian."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import sparse
from graphc.api.jit import jit
from graphc.api.transforms import jacobian
from graphc.optim.runs import Result, Run, Status, as_tuple, checked_loss
from graphc.optim.vectors import as_constants, bounds_of, checked_steps, start_of, tree_from
from graphc_runtime.dtypes import FLOAT64, Data
from graphc_runtime.errors import LimitError, UnsupportedError
from graphc_runtime.raveling import ravel_tree

NAME = "least_squares"
MOST_DENSE, SPARSE = 100, 0.1  # parameters; and the share of its entries that a sparse Jacobian has


def least_squares(
    residuals: Callable[..., Any],
    params: Any,
    args: Any = (),
    *,
    steps: int | None = None,
    lower: Any = None,
    upper: Any = None,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
    callback: Callable[[int, Any, float], Any] | None = None,
    progress: bool | None = None,
    target: str = "c",
) -> Result:
    """The parameters at which half the sum of the squares of `residuals(params, *args)` is least.

    The residuals may be a tree. The other arguments are as for `minimize`, and `options` go to
    `scipy.optimize.least_squares`. The Jacobian is sparse if it is large and mostly zeros.
    """
    import scipy.optimize
    from threadpoolctl import threadpool_limits

    checked_loss(residuals, callback, NAME), checked_steps(steps, NAME)
    start, tree, args = start_of(params, NAME), tree_from(params), as_tuple(args)
    bounds = bounds_of(lower, upper, params, NAME)
    precision = float(np.finfo(ravel_tree(params)[0].dtype).eps)
    start, tol = np.clip(start, *bounds), tol or precision**0.75
    status: Status | None = None

    def flat(x: Any) -> Any:
        return ravel_tree(residuals(tree(x), *as_constants(args)))[0].astype(FLOAT64)

    def after_step(intermediate_result: Any) -> None:  # SciPy goes by this parameter's name
        nonlocal status
        run.best = float(intermediate_result.cost), intermediate_result.x.copy()
        run.step(run.best[0])
        if callback and callback(len(run.history) - 1, tree(run.best[1]), run.best[0]):
            status = "stopped"
        elif len(run.history) == steps:
            status = "finished"
        if status:
            raise StopIteration

    with Run(NAME, start, steps, progress) as run:
        values = run.timed(jit(flat, target=target).compile, start, kind="compiling")
        slopes, is_sparse = run.timed(_jacobian, flat, start, target, kind="compiling")
        first, found = values(start), None
        defaults = {"x_scale": "jac", "ftol": tol, "xtol": tol, "gtol": None}
        defaults |= {"tr_options": {"atol": tol, "btol": tol}} if is_sparse else {}
        try:
            _finite(first)
            with threadpool_limits(1, "blas"):  # its idle threads spin, and would starve ours
                found = scipy.optimize.least_squares(
                    lambda x: run.timed(values, x),
                    start,
                    lambda x: _finite(run.timed(slopes, x)),
                    bounds,
                    callback=after_step,
                    **defaults | (options or {}),
                )
            run.best = float(found.cost), found.x
            status, message = _outcome(found, first, status, max(tol, precision))
        except KeyboardInterrupt:
            status, message = "interrupted", "interrupted by Ctrl-C."
        except FloatingPointError:
            status = "nan"
            message = f"a residual or its slope is not finite at step {len(run.history)}."
        return run.result(tree(run.best[1]), run.best[0], found, status, message)


def _jacobian(f: Any, x: Data, target: str) -> tuple[Any, bool]:
    with contextlib.suppress(LimitError, UnsupportedError):  # then there is no sparse one
        if len(x) > MOST_DENSE:
            compiled = jit(sparse.jacobian(f), target=target).compile(x)
            if (matrix := compiled(x)).nnz <= SPARSE * np.prod(matrix.shape):
                return compiled, True
            return lambda x: compiled(x).toarray(), False
    return jit(jacobian(f), target=target).compile(x), False


def _finite(values: Any) -> Any:
    if not np.isfinite(values if isinstance(values, np.ndarray) else values.data).all():
        raise FloatingPointError
    return values


def _outcome(found: Any, first: Data, status: Status | None, tol: float) -> tuple[Status, str]:
    """SciPy also stops where it stalls. At a minimum the residual is at right angles to each free
    column of the Jacobian, but for what rounding leaves of it."""
    if status or found.status == 0:
        what = (
            "the callback stopped it" if status == "stopped" else "the limit on steps was reached"
        )
        return status or "finished", f"{what}."
    lengths = np.sqrt((found.jac * found.jac).sum(axis=0))
    rounding = tol * (np.linalg.norm(lengths * found.x) + np.linalg.norm(first))
    allowed = 100 * tol**0.5 * np.linalg.norm(found.fun) + rounding
    is_held = found.active_mask * found.grad < 0
    if np.all(is_held | (abs(found.grad) <= allowed * lengths)):
        return "converged", "the gradient vanishes."
    return "failed", f"the loss still falls. The solver ended with: {found.message}"
