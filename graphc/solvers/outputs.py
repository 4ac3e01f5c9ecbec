"""From the steps of a differential equation to its outputs: at the times asked, and at an event.

The equation is stepped between frozen times. A derivative in a time then comes from the Taylor
series of the solution there, which the equation itself gives, so it is as accurate as the solution.
A *shift* is a zero that has a time's derivatives.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from graphc import ir
from graphc.api.control import fori_loop
from graphc.api.mapping import vmap
from graphc.api.transforms import jvp, stop_gradient
from graphc.solvers.methods import interpolated
from graphc.solvers.stepping import Equation, Piece, Progress, Watch
from graphc.tracing import Array


def outputs(equation: Equation, last: Progress, times: Any, shifts: Any, order: int) -> Any:
    """The solution at each time, and the time at which it ended. `shifts` is None if the times
    have no derivative."""
    end, y, shift = last.t, last.points[0].y, 0 * last.t if shifts is None else shifts[-1]
    beyond = None
    if last.watch:  # derivatives come from just before the event, and values from just after it
        pairs = zip(_located(equation, last.watch), (end, y) * 2, strict=True)
        end, y, *beyond = (np.where(last.has_crossed, *pair) for pair in pairs)
        shift = np.where(last.has_crossed, _event_shift(equation, end, y, order), shift)
        shifts = np.where(last.has_crossed & (times >= end), shift, 0 if shifts is None else shifts)
    rows = np.minimum(np.searchsorted(last.pieces.ends[:, 1], times), times.size - 1)
    ys = vmap(_on_piece)(Piece(*(x[rows] for x in last.pieces)), times)
    ys = vmap(lambda t, inside: np.where(t < end, inside, y))(times, ys)
    if order and shifts is not None:
        ys = vmap(partial(shifted, equation, order=order))(np.minimum(times, end), ys, shifts)
    if beyond:
        later = vmap(lambda t, inside: np.where(t <= end, inside, beyond[1]))(times, ys)
        return _valued(later, ys), _valued(beyond[0], end + shift)
    return ys, end + shift


def _valued(value: Any, like: Any) -> Any:
    """The value, with the derivatives of the other."""
    return Array(ir.SURROGATE(value._node, like._node))


def _on_piece(piece: Piece, t: Any) -> Any:
    share = (t - piece.ends[0]) / (piece.ends[1] - piece.ends[0])
    return interpolated(piece.curve, share.astype(piece.curve.dtype))


def _located(equation: Equation, watch: Watch) -> list[Any]:
    """By bisection, the time and the state just before the event loses its sign, and just after."""
    frozen = stop_gradient(piece := watch.last)

    def halve(_: Any, ends: Any) -> Any:
        middle = ends[0] + (ends[1] - ends[0]) / 2
        is_before = (
            np.sign(equation.frozen().level(middle, _on_piece(frozen, middle))) == watch.side
        )
        return np.where(is_before, middle, ends[0]), np.where(is_before, ends[1], middle)

    ends = fori_loop(0, np.finfo(piece.ends.dtype).nmant + 8, halve, tuple(frozen.ends))
    return [x for t in ends for x in (t, _on_piece(piece, t))]


def _event_shift(equation: Equation, t: Any, y: Any, order: int) -> Any:
    """The shift of the event's time. Each chord step gets one more order right."""

    def value(shift: Any) -> Any:
        return equation.level(t + shift, shifted(equation, t, y, shift, order))

    shift = np.zeros_like(t)
    start, slope = stop_gradient(jvp(value, (shift,), (np.ones_like(t),)))
    for _ in range(order):
        shift = shift - (value(shift) - start) / slope
    return shift


def shifted(equation: Equation, t: Any, y: Any, shift: Any, order: int) -> Any:
    """`y`, with the derivatives of the solution through it at `t + shift`."""

    def derivative(t: Any, y: Any, k: int) -> Any:
        slope = equation.rate(t, y, equation.parameters)
        if k == 1:
            return slope
        return jvp(partial(derivative, k=k - 1), (t, y), (np.ones_like(t), slope))[1]

    step = shift.astype(y.dtype)
    terms = (step**k / math.factorial(k) * derivative(t, y, k) for k in range(1, order + 1))
    return _valued(y, sum(terms, y))  # an infinite slope times the shift would be NaN
