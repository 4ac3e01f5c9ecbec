"""Self-scaled BFGS, as a method for `scipy.optimize.minimize`.

Before each BFGS update, the inverse Hessian is scaled up if the last step found less curvature than
it predicted. Urbán, Stefanou and Pons (2024, doi:10.1016/j.jcp.2024.113656) proposed such methods
for physics-informed networks. The matrix is dense: 8 n² bytes, gone through twice in each step.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.blas import dsymv, dsyr2
from scipy.optimize import OptimizeResult, line_search

from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OptionError, OutOfMemoryError


class _InverseHessian:
    """`scale` times a matrix, of which BLAS keeps one triangle."""

    def __init__(self, size: int) -> None:
        try:
            self.matrix, self.scale = np.eye(size, order="F"), 1.0
        except MemoryError:
            need = f"{8e-9 * size**2:.0f} GB for {size} parameters"
            raise OutOfMemoryError(f"minimize: SSBFGS needs {need}; use L-BFGS-B.") from None

    def times(self, vector: Data) -> Data:
        product: Data = dsymv(self.scale, self.matrix, vector)
        return product

    def update(self, step: Data, length: float, before: Data, after: Data) -> Data:
        """Learn from the gradients around a step of `length` times the usual. Give the next one."""
        change, descent = after - before, self.times(after)
        image, curvature = descent + step / length, step @ change
        growth = max(1.0, -length * (step @ before) / curvature)
        weight = (growth * (change @ image) / curvature + 1) / (2 * curvature)
        partner = weight * step - growth / curvature * image
        self.scale *= growth
        if self.scale > 1e50:
            self.matrix *= self.scale
            self.scale = 1.0
        dsyr2(1 / self.scale, step, partner, a=self.matrix, overwrite_a=True)
        following: Data = growth * descent + step * (partner @ after) + partner * (step @ after)
        return -following


def self_scaled_bfgs(
    fun: Callable[[Data], float],
    x0: Data,
    jac: Callable[[Data], Data],
    callback: Callable[[Any], None],
    maxiter: int = 15_000,
    tol: float = 1e-8,
    **others: Any,
) -> Any:
    """It has converged when no entry of the gradient is above `tol`."""
    if unknown := set(others) - {"args", "hess", "hessp", "bounds", "constraints"}:
        raise OptionError(f"minimize: SSBFGS has no option {min(unknown)!r}.")
    x, value, gradient, inverse = x0, fun(x0), jac(x0), _InverseHessian(len(x0))
    direction, count, message = -gradient, 0, "the limit on steps was reached."
    previous: float | None = value + float(np.linalg.norm(gradient)) / 2  # a first step of about 1
    while count < maxiter and np.abs(gradient).max() > tol:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            found = line_search(fun, jac, x, direction, gradient, value, previous, maxiter=50)
        if found[0] is None or found[-1] is None:
            message = "the line search found no lower point; the loss may be at its rounding error."
            break
        step, before, previous = found[0] * direction, gradient, None
        x, count = x + step, count + 1
        value, gradient = fun(x), jac(x)
        direction = inverse.update(step, found[0], before, gradient)
        try:
            callback(OptimizeResult(x=x, fun=value))
        except StopIteration:
            break
    success = np.abs(gradient).max() <= tol
    message = "the gradient is within the tolerance." if success else message
    return OptimizeResult(x=x, fun=value, jac=gradient, nit=count, success=success, message=message)
