"""The rules of `scipy.integrate` that take samples."""

from typing import Any

import graphc as gc
from graphc import trapezoid
from graphc_runtime.errors import OptionError, ShapeError

__all__ = ["cumulative_trapezoid", "simpson", "trapezoid"]


def _samples(y: Any, x: Any, dx: Any, axis: int, name: str) -> tuple[Any, Any]:
    """The values and the widths between them, along the last axis."""
    y = gc.moveaxis(gc.asarray(y), axis, -1)
    if x is None:
        return y, dx * gc.ones(y.shape[-1] - 1, gc.result_type(y, 1.0))
    x = gc.asarray(x)
    x = x if x.ndim == 1 else gc.moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ShapeError(f"{name}: expected a point for each sample, got {x!r} for {y!r}.")
    return y, gc.diff(x)


def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial not in (None, 0):
        raise OptionError(f"cumulative_trapezoid: expected None or 0 as initial, got {initial!r}.")
    y, widths = _samples(y, x, dx, axis, "cumulative_trapezoid")
    areas = widths * (y[..., 1:] + y[..., :-1]) / 2
    sums = gc.cumulative_sum(areas, axis=-1, include_initial=initial is not None)
    return gc.moveaxis(sums, -1, axis)


def simpson(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """A parabola for each pair of intervals. One left over takes that through the last three."""
    y, widths = _samples(y, x, dx, axis, "simpson")
    count = len(gc.moveaxis(y, -1, 0))
    if count < 3:
        return gc.sum(widths * (y[..., 1:] + y[..., :-1]) / 2, -1)
    end = (count - 1) // 2 * 2
    a, b = widths[..., 0:end:2], widths[..., 1:end:2]
    left, middle, right = (y[..., k : end + k : 2] for k in range(3))
    weighted = (2 - b / a) * left + (a + b) ** 2 / (a * b) * middle + (2 - a / b) * right
    total = gc.sum((a + b) / 6 * weighted, -1)
    if count % 2:
        return total
    a, b = widths[..., -2], widths[..., -1]
    ends = ((2 * b + 3 * a) * y[..., -1] - b * b / a * y[..., -3]) / (a + b)
    return total + b / 6 * (ends + (b / a + 3) * y[..., -2])
