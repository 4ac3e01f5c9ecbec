"""Differences and integrals of samples."""

import math
from typing import Any

from graphc import ir
from graphc.functions.creation import asarray
from graphc.functions.cumulative import cumulative_sum
from graphc.functions.decorators import from_operations, plain
from graphc.functions.elementwise import where
from graphc.functions.manipulation import along
from graphc.functions.shapes import broadcast_to, concatenate, moveaxis, result_type
from graphc.tracing.array import Array
from graphc.tracing.operands import to_axes, to_axis, to_int
from graphc_runtime.dtypes import BOOL
from graphc_runtime.errors import ArgumentError, OptionError, ShapeError

__all__ = ["diff", "ediff1d", "gradient", "trapezoid", "unwrap"]


@from_operations
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The n-th differences along an axis."""
    x: Array = asarray(a)
    axis, n = to_axis(axis, x.ndim, "diff"), to_int(n, "diff")
    if n < 0:
        raise OptionError(f"diff: the order must not be negative, got {n}.")
    edge = ir.with_size(x.shape, axis, 1)
    parts = [asarray(part) for part in (prepend, x, append) if part is not None]
    x = concatenate([p if p.ndim else broadcast_to(p, edge) for p in parts], axis) if n else x
    for _ in range(n):
        later, earlier = along(x, axis, 1, None), along(x, axis, None, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@from_operations
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """The differences of the flattened array, between other values."""
    x = asarray(ary).ravel()
    parts = (to_begin, x[1:] - x[:-1], to_end)
    return concatenate([part for part in parts if part is not None], None, dtype=x.dtype)


@from_operations
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    """Angles, with whole periods added to remove their jumps."""
    x = asarray(p)
    axis, steps, half = to_axis(axis, x.ndim, "unwrap"), diff(x, axis=axis), period / 2
    least = (steps + half) % period - half
    least = where((least == -half) & (steps > 0), half, least)
    turns = where(abs(steps) < (half if discont is None else discont), 0, least - steps)
    shifts = cumulative_sum(turns, axis=axis, include_initial=True)
    return (x + shifts).astype(result_type(x, period))


@from_operations
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral of samples by the trapezoidal rule."""
    y = asarray(y)
    place = to_axis(axis, y.ndim, "trapezoid")
    if x is not None:
        x = asarray(x)
        dx = diff(x)[(..., *[None] * (y.ndim - place - 1))] if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (along(y, place, 1, None) + along(y, place, None, -1)) / 2.0).sum(axis)


@plain
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Finite differences of samples along each axis. For a function's derivative, see `grad`."""
    if callable(f):
        raise ArgumentError("gradient: expected samples, got a function; use `gc.grad`.")
    f = asarray(f)
    axes = to_axes(axis, f.ndim, "gradient")
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes):
        raise ArgumentError(f"gradient: expected {len(axes)} spacings, got {len(spacings)}.")
    if edge_order not in (1, 2):
        raise OptionError(f"gradient: expected the edge order 1 or 2, got {edge_order!r}.")
    slopes = [_slopes(f, h, a, edge_order) for h, a in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@from_operations
def _slopes(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    f = moveaxis(asarray(f), axis, -1)
    f, length = f if f.dtype.kind in "fc" else f.astype(float), f.shape[-1]
    if isinstance(length, int) and length <= edge_order:
        raise ShapeError(f"gradient: expected over {edge_order} samples, got {length}.")
    if asarray(spacing).ndim:
        if asarray(spacing).shape != (length,):
            raise ShapeError(f"gradient: expected {length} coordinates, got {asarray(spacing)!r}.")
        gaps = diff(spacing)
        chords, spans = diff(f) / gaps, gaps[:-1] + gaps[1:]
        inner = (chords[..., :-1] * gaps[1:] + chords[..., 1:] * gaps[:-1]) / spans
    else:
        chords, inner = diff(f) / spacing, (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return moveaxis(concatenate([first, inner, last], -1, dtype=f.dtype), -1, axis)
