"""The two solvers that take constraints: SciPy's trust-constr, and IPOPT through cyipopt."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from graphc.optim.constraints import Constrained, Errors
from graphc.optim.runs import Result, Run, Status
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OptionError

MOST_STEPS, DIVERGED = 3000, 1e20  # as in IPOPT
AfterStep = Callable[[Data, float], bool]  # of the point and its loss; whether to stop


class _Unbounded(Exception):
    pass


class Ending(NamedTuple):
    x: Data
    prices: Data
    errors: Errors
    status: Status | None  # None if the solver has stopped of its own accord
    reason: str
    state: Any


def solved(
    problem: Constrained,
    method: str,
    run: Run,
    steps: int | None,
    tol: float | None,
    options: dict[str, Any],
    callback: Callable[[int, Any, float], Any] | None,
) -> Result:
    """The loss may rise on the way to the constraints, so the last point counts as the best."""
    from threadpoolctl import threadpool_limits

    def after_step(x: Data, loss: float) -> bool:
        run.best = float(loss), x.copy()
        run.step(float(loss))
        return bool(callback and callback(len(run.history) - 1, problem.tree(x), float(loss)))

    tol, first = tol or problem.precision**0.5, problem.at(problem.start)
    run.best, state = (float(first.loss), problem.start), None
    status: Status = "nan"
    message = "the loss, a constraint or a derivative is not finite at the start."
    try:
        if first.are_finite:
            solver = ipopt if method == "ipopt" else trust_constr
            with threadpool_limits(1, "blas"):  # its idle threads spin, and would starve ours
                x, prices, errors, ended, reason, state = solver(
                    problem, steps or MOST_STEPS, tol, options, after_step
                )
            run.best, reason = (float(problem.at(x).loss), x), f"The solver ended with: {reason}"
            status, message = problem.verdict(x, prices, errors, tol, reason)
            is_settled = status == "converged" or (status == "infeasible" and not steps)
            if ended and not (is_settled and ended == "finished"):
                status, message = ended, reason
    except _Unbounded:
        status, message = "failed", "the solver found no step; the loss may have no minimum."
    except KeyboardInterrupt:
        status, message = "interrupted", "interrupted by Ctrl-C."
    return run.result(problem.tree(run.best[1]), run.best[0], state, status, message)


def trust_constr(
    problem: Constrained, steps: int, tol: float, options: dict[str, Any], after_step: AfterStep
) -> Ending:
    """Its own test passes while its barrier still holds the point back, so ours ends it."""
    from scipy import optimize
    from scipy.sparse import csr_array

    count, scale, is_stopped = len(problem.limits[0]), problem.scale, False
    is_bounded = bool(np.isfinite(problem.bounds).any())

    def hessian(x: Data, multipliers: Data) -> Any:
        """Of the whole Lagrangian. SciPy only adds the loss's part to the constraints'."""
        return scale * problem.curvature(x, multipliers / scale)

    def prices(state: Any) -> Any:
        return state.v[0] / scale if count else np.zeros(0)

    def errors(state: Any) -> Errors:
        bound_prices = state.v[-1] / scale if is_bounded else 0 * state.x
        return problem.errors(state.x, prices(state), bound_prices)

    def callback(intermediate_result: Any) -> bool:  # SciPy goes by this parameter's name
        nonlocal is_stopped
        is_stopped = after_step(intermediate_result.x, intermediate_result.fun / scale)
        if abs(intermediate_result.x).max() > DIVERGED:
            raise _Unbounded
        return is_stopped or max(errors(intermediate_result)) <= tol

    def loss(x: Data) -> tuple[float, Data]:
        now = problem.at(x)
        return (scale * now.loss, scale * now.gradient) if now.are_finite else (np.inf, 0 * x)

    constraint = optimize.NonlinearConstraint(
        lambda x: np.nan_to_num(problem.at(x).constraints, posinf=0, neginf=0),
        *problem.limits,
        jac=lambda x: problem.at(x).jacobian,
        hess=hessian,
    )
    found = optimize.minimize(
        loss,
        problem.start,
        method="trust-constr",
        jac=True,
        hess=lambda x: csr_array((len(x),) * 2) if count else hessian(x, np.zeros(0)),
        bounds=optimize.Bounds(*problem.bounds) if is_bounded else None,
        constraints=[constraint] if count else [],
        callback=callback,
        options={
            "maxiter": steps,
            "gtol": 0,
            "xtol": tol / 1e4,
            "barrier_tol": tol / 100,
            **options,
        },
    )
    status: Status | None = "stopped" if is_stopped else "finished" if found.status == 0 else None
    return Ending(found.x, prices(found), errors(found), status, found.message, found)


def ipopt(
    problem: Constrained, steps: int, tol: float, options: dict[str, Any], after_step: AfterStep
) -> Ending:
    cyipopt, latest = import_cyipopt(), problem.start

    def checked(name: str) -> Callable[[Data], Any]:
        """IPOPT shortens a step that leads to this error."""

        def value(x: Data) -> Any:
            nonlocal latest
            found = getattr(problem.at(x), name)
            latest = x.copy() if name == "gradient" else latest  # asked only at accepted points
            if not np.isfinite(found := found.data if name == "jacobian" else found).all():
                raise cyipopt.CyIpoptEvaluationError
            return found

        return value

    calls = SimpleNamespace(
        objective=checked("loss"),
        **{name: checked(name) for name in ("gradient", "constraints", "jacobian")},
        jacobianstructure=lambda: problem.at(problem.start).jacobian.tocoo().coords,
        intermediate=lambda _, step, loss, *more: not after_step(latest, loss),
    )
    if len(problem.limits[0]) and not problem.at(problem.start).jacobian.nnz:  # which it refuses
        calls.jacobianstructure, calls.jacobian = lambda: ([0], [0]), lambda x: np.zeros(1)
    # It would otherwise relax each bound a little, and then move the solution back inside.
    defaults = {"bound_relax_factor": 0.0, "print_level": 0, "sb": "yes"}
    defaults |= {"max_iter": steps, "tol": tol}
    if hessian := problem.hessian:
        rows, columns = hessian(problem.start, 1.0, np.zeros_like(problem.limits[0])).tocoo().coords
        lower = np.flatnonzero(rows >= columns)
        calls.hessianstructure = lambda: (rows[lower], columns[lower])
        calls.hessian = lambda x, prices, weight: hessian(x, weight, prices).data[lower]
    else:
        defaults["hessian_approximation"] = "limited-memory"
    counts = len(problem.start), len(problem.limits[0])
    solver = cyipopt.Problem(*counts, calls, *problem.bounds, *problem.limits)
    for name, value in (defaults | {"obj_scaling_factor": problem.scale} | options).items():
        try:
            solver.add_option(name, value)
        except TypeError:
            raise OptionError(f"minimize: IPOPT has no option {name} = {value!r}.") from None
    x, found = solver.solve(problem.start)
    # It leaves out the variables that their bounds fix, which may then have any price.
    values, is_fixed = problem.at(x), problem.bounds[0] == problem.bounds[1]
    pull = values.gradient + values.jacobian.T @ found["mult_g"]
    bound_prices = np.where(is_fixed, -pull, found["mult_x_U"] - found["mult_x_L"])
    statuses: dict[int, Status] = {-1: "finished", -4: "finished", 5: "stopped", -13: "nan"}
    statuses |= {4: "failed", -10: "failed"}  # it diverges; there are more equations than unknowns
    errors, reason = problem.errors(x, found["mult_g"], bound_prices), found["status_msg"].decode()
    return Ending(x, found["mult_g"], errors, statuses.get(found["status"]), reason, found)


def import_cyipopt() -> Any:
    try:
        import cyipopt
    except ImportError as error:
        raise OptionError(
            f"minimize: method='ipopt' needs cyipopt and IPOPT ({error}). Install the library, as "
            "with `apt install coinor-libipopt-dev liblapack-dev pkg-config` or `brew install "
            "ipopt`, and then `pip install cyipopt`; or both, as conda-forge's `cyipopt`."
        ) from None
    return cyipopt
