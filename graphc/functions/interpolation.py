"""Interpolation between samples."""

from typing import Any

from graphc.functions.creation import asarray
from graphc.functions.decorators import from_operations
from graphc.functions.elementwise import clip, isnan, where
from graphc.functions.searching import searchsorted
from graphc.functions.shapes import concatenate, result_type
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import ShapeError

__all__ = ["interp"]


@from_operations
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """The broken line through points with increasing `xp`. A knot has the slope to its right."""
    x, xp, fp = asarray(x, FLOAT64), asarray(xp, FLOAT64), asarray(fp)
    fp = fp.astype(result_type(fp, FLOAT64))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.shape == (0,):
        raise ShapeError(f"interp: expected two vectors of one length, got {xp!r} and {fp!r}.")
    if period is not None:
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        xp, fp = xp[xp.argsort()], fp[xp.argsort()]
        xp = concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    last = xp.shape[0] - 1
    low = clip(searchsorted(xp, x, "right") - 1, 0, last)
    high = clip(low + 1, 0, last)
    line = (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low]) + fp[low]
    # A knot keeps its value beside an infinite neighbour, and so does a level, infinite stretch.
    is_level = isnan(line) & ~isnan(x) & ((x == xp[low]) | (fp[low] == fp[high]))
    inside = where(is_level, fp[low], line)
    inside = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, inside)
