"""`polyfit`, which is at the top of graphc as it is of NumPy, but is made from `lstsq`."""

from typing import Any

import numpy as np

from graphc.functions.creation import asarray
from graphc.functions.decorators import plain
from graphc.functions.elementwise import sqrt
from graphc.functions.matrices import vander
from graphc.linalg.decompositions import qr
from graphc.linalg.least_squares import lstsq
from graphc.linalg.solves import inv
from graphc.tracing.operands import to_int, to_node
from graphc_runtime.errors import RangeError, ShapeError

__all__ = ["polyfit"]


@plain
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    """The coefficients, highest power first, of the polynomial with the least squared residuals,
    each multiplied by `w`. `full` adds what `lstsq` gives and `rcond`; `cov` a covariance."""
    order = to_int(deg, "polyfit") + 1
    if order < 1:
        raise RangeError(f"polyfit: expected a degree of 0 or more, got {deg}.")
    x, y = asarray(x) + 0.0, asarray(y) + 0.0
    _check_shapes(x, y, w)
    rcond = x.shape[0] * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    powers = vander(x, order).astype(np.promote_types(x.dtype, int))
    if w is not None:
        powers, y = powers * asarray(w)[:, None], (y.T * asarray(w)).T
    lengths = sqrt(
        (powers * powers.conj()).real.sum(0)
    )  # columns of one length make a better condition
    scaled, residuals, rank, singular_values = lstsq(powers / lengths, y, rcond)
    coefficients = (scaled.T / lengths).T
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if not cov:
        return coefficients
    root = inv(qr(powers / lengths, mode="r")) / lengths[:, None]
    variance = 1.0 if cov == "unscaled" else residuals / _spare_points(x, order)
    return coefficients, (root @ root.T.conj())[(..., *[None] * (y.ndim - 1))] * variance


def _check_shapes(x: Any, y: Any, w: Any) -> None:
    points, values, *weights = nodes = [to_node(a, "polyfit") for a in (x, y, w) if a is not None]
    is_fitting = values.shape[:1] == points.shape and all(a.shape == points.shape for a in weights)
    if points.ndim != 1 or points.shape == (0,) or values.ndim > 2 or not is_fitting:
        raise ShapeError(
            "polyfit: expected a vector x that is not empty, with an entry or a row of y and a "
            f"weight for each point, got {' and '.join(node.type for node in nodes)}."
        )


def _spare_points(x: Any, order: int) -> Any:
    spare = x.shape[0] - order
    if isinstance(spare, int) and spare <= 0:
        raise ShapeError(f"polyfit: a scaled covariance needs more than {order} points.")
    return spare
