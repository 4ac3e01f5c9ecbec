"""`minimize`: SciPy's solvers on a tree of parameters, with compiled exact derivatives."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.api.higher_order import hvp
from graphc.api.jit import jit
from graphc.api.real_trees import flatten_reals
from graphc.api.transforms import hessian, value_and_grad
from graphc.optim.constraints import Constrained, Constraint, checked_constraints
from graphc.optim.interior_points import import_cyipopt, solved
from graphc.optim.minima import Loss, Point, Search
from graphc.optim.runs import Result, Run, Status, as_tuple, checked_loss
from graphc.optim.vectors import bounds_of, checked_steps, start_of, tree_from
from graphc_runtime.dtypes import FLOAT64, Data, DType
from graphc_runtime.errors import ConvergenceError, GraphcError, OptionError
from graphc_runtime.layouts import as_array
from graphc_runtime.raveling import ravel_tree

# For each method, the argument by which it takes second derivatives.
METHODS = {
    **dict.fromkeys(["L-BFGS-B", "BFGS", "SSBFGS", "CG"]),
    **dict.fromkeys(["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"], "hessp"),
    **dict.fromkeys(["trust-exact", "dogleg"], "hess"),
}
MOST_BAD_TRIALS = 50  # in a row; each at least halves the step


class _NotFinite(Exception):
    """The solver cannot get away from a loss or a derivative that is not finite."""


def minimize(
    loss: Callable[..., Any],
    params: Any,
    args: Any = (),
    method: str | None = None,
    *,
    constraints: Sequence[Constraint] = (),
    steps: int | None = None,
    lower: Any = None,
    upper: Any = None,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
    callback: Callable[[int, Any, float], Any] | None = None,
    progress: bool | None = None,
    target: str = "c",
) -> Result:
    """The parameters of the least `loss(params, *args)` that the method finds in at most `steps`.

    The bounds `lower` and `upper` are each a number, None, or a tree like `params`. `tol` and
    `options` go to SciPy. `callback(step, params, loss)` may return True to stop, as Ctrl-C does.
    Where the method stops, Newton's steps go on, and the status is "converged" only at a minimum.

    The method is "L-BFGS-B" by default. With `constraints` it is "trust-constr", or may be "ipopt".
    """
    import scipy.optimize
    from threadpoolctl import threadpool_limits

    from graphc.optim.self_scaled import self_scaled_bfgs

    # A loss from `chunks.sum_rows` says what it sums, and how to sum that function's derivatives.
    loss, build = getattr(loss, "_sum_of", (loss, functools.partial(jit, target=target)))
    constraints, loss = checked_constraints(constraints), checked_loss(loss, callback, "minimize")
    method, is_bounded = _method(method, bool(constraints)), lower is not None or upper is not None
    start, steps = start_of(params, "minimize"), checked_steps(steps, "minimize")
    limits = bounds_of(lower, upper, params, "minimize")
    if constraints or method == "ipopt":
        if getattr(build, "func", None) is not jit:
            raise OptionError("minimize: a loss from `sum_rows` takes no constraints, nor IPOPT.")
        with Run("minimize", start, steps, progress) as run:
            whole = Constrained(loss, params, as_tuple(args), constraints, limits, target, run)
            return solved(whole, method, run, steps, tol, options or {}, callback)
    if is_bounded and method not in ("L-BFGS-B", "trust-constr"):
        raise OptionError(f"minimize: {method} takes no bounds; use L-BFGS-B or trust-constr.")
    bounds = scipy.optimize.Bounds(*limits) if is_bounded else None
    options = {**_step_options(steps, method), **(options or {})}
    with Run("minimize", start, steps, progress) as run:
        problem = _Problem(loss, params, as_tuple(args), bounds, build, run, callback)
        second = {name: getattr(problem, name) for name in [METHODS[method]] if name}
        found = None
        try:
            with threadpool_limits(1, "blas"):  # its idle threads spin, and would starve ours
                found = scipy.optimize.minimize(
                    problem.value_and_gradient,
                    run.best[1],
                    jac=True,
                    method=self_scaled_bfgs if method == "SSBFGS" else method,
                    bounds=bounds,
                    tol=tol,
                    options=options,
                    callback=problem.after_step,
                    **second,
                )
                if method == "trust-constr":  # its trial points may lie outside the bounds
                    run.best = float(found.fun), found.x
                status, message = problem.outcome(found, options)
        except KeyboardInterrupt:
            status, message = "interrupted", "interrupted by Ctrl-C."
        except _NotFinite as error:
            status, message = "nan", str(error)
        value, flat = run.best
        return run.result(problem.tree(flat), value, found, status, message)


class _Problem:
    """The loss as the functions of a float64 vector that SciPy calls."""

    def __init__(
        self,
        loss: Any,
        params: Any,
        args: tuple[Any, ...],
        bounds: Any,
        build: Any,
        run: Run,
        callback: Any,
    ) -> None:
        leaves, structure = flatten_reals(params)
        flat, self.tree = ravel_tree(leaves)[0], tree_from(params)
        self._args, self._run, self._callback = args, run, callback
        self._start, self._dtype = run.best[1], flat.dtype
        self._leaf_dtypes = {as_array(leaf, "params").dtype for leaf in leaves}
        self._lower: Any = bounds.lb if bounds else -np.inf
        self._upper: Any = bounds.ub if bounds else np.inf

        self._build, self._functions = build, dict[object, Any]()
        wide = tree_from(structure.build(np.asarray(x, FLOAT64) for x in leaves))
        tree = self.tree  # a function that held `self` would be traced again whenever that changed
        self._of_vector = {
            FLOAT64: lambda x, *args: loss(wide(x), *args),
            flat.dtype: lambda x, *args: loss(tree(x), *args),
        }
        self._bad_trials, self._worst, self._is_stopped = 0, -math.inf, False
        self._complaint = ""

    def _call(self, transform: Any, *vectors: Data, dtype: DType | None = None) -> Any:
        key, kind = (transform, self._dtype if dtype is None else dtype), "evaluating"
        if key not in self._functions:
            self._functions[key] = self._build(transform(self._of_vector[key[1]]))
            kind = "compiling"
        return self._run.timed(self._functions[key], *vectors, *self._args, kind=kind)

    def value_and_gradient(self, x: Data) -> tuple[float, Data]:
        value, gradient = self._call(value_and_grad, x)
        if math.isfinite(value := float(value)) and np.isfinite(gradient).all():
            self._bad_trials, self._worst = 0, max(value, self._worst)
            self._run.offer(value, x.copy())
            return value, gradient
        self._bad_trials += 1
        what = "its gradient is not finite" if math.isfinite(value) else f"the loss is {value}"
        self._complaint = f"{what} at step {len(self._run.history)}."
        if math.isnan(self._run.best[0]) or self._bad_trials > MOST_BAD_TRIALS:
            raise _NotFinite(self._complaint)
        # SciPy's line searches give up on NaN, but step back from a value that is merely worse.
        return self._worst + abs(self._worst) + 1, np.zeros_like(x)

    def hessp(self, x: Data, direction: Data) -> Data:
        return self._finite(self._call(hvp, x, np.asarray(direction, x.dtype)))

    def hess(self, x: Data) -> Data:
        matrix = self._call(hessian, x)
        return np.eye(len(x)) if self._bad_trials else self._finite(matrix)

    def _finite(self, values: Data) -> Data:
        if not np.isfinite(values).all():
            raise _NotFinite(f"the Hessian is not finite at step {len(self._run.history)}.")
        return values

    def after_step(self, intermediate_result: Any) -> None:  # SciPy goes by this parameter's name
        self._record(intermediate_result.x, float(intermediate_result.fun))

    def _record(self, x: Data, value: float) -> None:
        number = len(self._run.history)
        self._run.step(value)
        if self._callback and self._callback(number, self.tree(x), value):
            self._is_stopped = True
            raise StopIteration

    def outcome(self, found: Any, options: dict[str, Any]) -> tuple[Status, str]:
        """How the run ends. SciPy's own word counts for nothing: see `minima`."""
        found.setdefault("nit", 0)  # as when the bounds fix every parameter
        reason: str | None = str(found.message)
        if not self._is_stopped and (found.success or _steps_left(found, self._run, options) != 0):
            with contextlib.suppress(StopIteration), np.errstate(all="ignore"):
                reason = self._go_on(found, options)
        if self._is_stopped:
            return "stopped", f"the callback stopped it at step {len(self._run.history) - 1}."
        if reason is None:
            return "converged", "the gradient vanishes, and the loss falls in no direction."
        if self._bad_trials:
            return "nan", self._complaint
        if _steps_left(found, self._run, options) == 0:
            return "finished", "the limit on steps was reached."
        return "failed", f"not a minimum: {reason}. The solver ended with: {found.message}"

    def _go_on(self, found: Any, options: dict[str, Any]) -> str | None:
        """From the solver's best point to a minimum; or else the reason why there is none."""

        def after_step(point: Point) -> None:
            self._run.best = point.loss, point.x
            self._record(point.x, point.loss)

        work = found.get("nfev", found.nit)
        search = Search(self._loss(self._dtype), self._start, self._run.best[1], work)
        if not math.isfinite(search.point.loss):
            return "the loss or its gradient is not finite"
        self._run.best = search.point.loss, search.point.x
        reason = search.run(_steps_left(found, self._run, options), after_step)
        if reason is None and search.is_singular and self._dtype != FLOAT64:
            with contextlib.suppress(GraphcError):  # the loss may take no other dtype
                finer = Search(self._loss(FLOAT64), self._start, search.point.x, work)
                if search.is_overturned_by(finer):
                    return "the loss still falls, by slopes that only float64 shows"
        return reason

    def _loss(self, dtype: DType) -> Loss:
        def at(x: Data) -> Point:
            x = np.clip(x.astype(dtype).astype(FLOAT64), self._lower, self._upper)
            value, gradient = self._call(value_and_grad, x, dtype=dtype)
            is_finite = all(np.isfinite(each).all() for each in (value, x, gradient))
            return Point(x, float(value) if is_finite else math.inf, gradient)

        def product(x: Data, v: Data) -> Any:
            try:
                return self._call(hvp, x, v, dtype=dtype)
            except ConvergenceError:  # a solver in the loss may refuse only its second derivative
                h = np.finfo(dtype).eps ** (1 / 3) * (abs(x).max() or 1) / (abs(v).max() or 1)
                return (at(x + h * v).gradient - at(x - h * v).gradient) / (2 * h)

        value = self._call(value_and_grad, self._start, dtype=dtype)[0]
        dtypes = [value.dtype, *(self._leaf_dtypes if dtype == self._dtype else ())]
        limits = np.finfo(min(dtypes, key=lambda each: each.itemsize))
        return Loss(at, product, self._lower, self._upper, limits)


def _steps_left(found: Any, run: Run, options: dict[str, Any]) -> int | None:
    """Of those that the user allowed."""
    if found.get("nfev", 0) >= (options.get("maxfun") or math.inf):
        return 0
    steps = options.get("maxiter")
    return None if steps is None else max(0, int(steps) - max(found.nit, len(run.history)))


def _method(name: Any, has_constraints: bool) -> str:
    methods = ["trust-constr", "ipopt"] if has_constraints else [*METHODS, "ipopt"]
    for method in methods:
        if name is None or str(name).lower() == method.lower():
            if method == "ipopt":
                import_cyipopt()  # before any time is spent
            return method
    raise OptionError(f"minimize: expected one of {', '.join(methods)} as method, got {name!r}.")


def _step_options(steps: int | None, method: str) -> dict[str, Any]:
    if steps is None:
        return {}
    # L-BFGS-B also has a limit on evaluations, which would end a long run early.
    return {"maxiter": steps, **({"maxfun": 100 * steps} if method == "L-BFGS-B" else {})}
