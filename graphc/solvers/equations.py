"""`odeint`: initial value problems, with their outputs, events, and derivatives in time.

The equation is stepped between frozen times. A derivative in a time then comes from the Taylor
series of the solution there, which the equation itself gives, so it is as accurate as the solution.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import ir
from graphc.api import writes
from graphc.api.control import fori_loop
from graphc.api.mapping import vmap
from graphc.api.staging import Function, scalar, wraps
from graphc.api.transforms import jvp, stop_gradient
from graphc.derive.adaptive_calls import Adaptive, Purpose
from graphc.derive.linear_calls import closed_over
from graphc.functions.creation import asarray
from graphc.ir import Node
from graphc.solvers.methods import METHODS, interpolated
from graphc.solvers.outcomes import Failure, Policy, count, require_choice, tolerance
from graphc.solvers.states import State, epsilon, solver
from graphc.solvers.stepping import Control, Equation, Piece, Probing, Progress, Watch, is_stuck, stepped
from graphc.tracing import Array, tracing
from graphc_runtime.dtypes import FLOAT32, FLOAT64
from graphc_runtime.errors import Origin, ShapeError, on_behalf_of, user_line
from graphc_runtime.trees import flatten, tree_map

OWN_OPERANDS = 5  # y0, the times, rtol, atol and the longest step; what f closes over follows


# fmt: off
@solver
def odeint(f: Function, y0: Any, times: Any, *args: Any, method: str = "explicit",
           rtol: Any = 1e-6, atol: Any = 1e-9, max_steps: int = 1_000_000,
           longest_step: Any = None, event: Function | None = None,
           on_failure: str = "raise") -> Any:
    """The solution of `dy/dt = f(t, y, *args)` from `y0` at `times[0]`, at each of the times.

    The times all rise or all fall. `method` is "explicit" or "stiff". Each step's error is held to
    `atol + rtol * abs(y)`, and so is that of any derivative; `atol` may be a tree like `y0`.

    With an `event`, it ends when `event(t, y, *args)` changes sign, and gives `(ys, end_time)`. The
    solution stays as it was then for all later times.
    """
    # fmt: on
    wraps(f, "odeint"), wraps(event or f, "odeint")
    require_choice("odeint", "method", method, *METHODS)
    times = _times(times)
    state = State("odeint: y0", y0, lambda y: f(Array(ir.variable("t", FLOAT64, ()), weak=True), y, *args))
    y = state.start
    times = times.astype(np.promote_types(times.dtype, y.dtype))
    own = [ir.variable("t", times.dtype, ()), ir.variable_like(y._node, "y")]

    def traced(g: Function) -> Any:
        return writes.call("odeint", lambda t, y: g(t, state.tree(y), *args), list(map(Array, own)))

    outputs = [state.array(traced(f), "odeint: f")._node]
    outputs += [scalar(traced(event), "odeint: event")] if event else []
    bodies, fixed = closed_over(*((own, [x]) for x in outputs))
    limits = (
        np.maximum(tolerance("odeint: rtol", rtol, 1e-6, y), 4 * epsilon(y)),
        _absolute_tolerance(atol, state),
        tolerance("odeint: longest_step", longest_step, np.inf, times),
    )
    steps, policy = count("odeint: max_steps", max_steps, 1_000_000), Policy("odeint", on_failure)
    rule = _Integration("odeint", tuple(bodies), method, steps, policy, user_line())
    like = [ir.variable("ys", y.dtype, (*times._node.shape, *y._node.shape)), own[0]]
    found = ir.ruled_call(rule, [*(x._node for x in (y, times, *limits)), *fixed], like)
    ys, end = (Array(ir.set_origin(x, rule.line)) for x in found)
    return (state.tree(ys, 1), end) if event else state.tree(ys, 1)


def _times(given: Any) -> Any:
    times = asarray(given)
    if times.ndim != 1 or times._node.shape[0] == 0:
        raise ShapeError(f"odeint: expected a vector of one or more times, got {times._node.type}.")
    return times.astype(np.promote_types(times.dtype, FLOAT32) if times.dtype.kind == "f" else FLOAT64)


def _absolute_tolerance(atol: Any, state: State) -> Any:
    if flatten(atol)[1].kind is None and not np.shape(atol):
        return tolerance("odeint: atol", atol, 1e-9, state.start)
    like = state.tree(state.start)
    whole = tree_map(lambda x, own: np.broadcast_to(abs(asarray(own)), x.shape), like, atol)
    return stop_gradient(state.array(whole, "odeint: atol"))


@dataclass(frozen=True, repr=False)
class _Integration(Adaptive):
    bodies: tuple[ir.Body, ...]  # f, and the event if there is one
    method: str
    max_steps: int
    policy: Policy
    line: Origin | None

    def suited(self, operands: Sequence[Node], purpose: Purpose) -> list[Node]:
        with tracing(), on_behalf_of(self.line):
            return [x._node for x in self._solved(list(map(Array, operands)), purpose)]

    def _solved(self, operands: list[Any], purpose: Purpose) -> tuple[Any, Any]:
        (y, given, *limits), parameters = operands[:OWN_OPERANDS], operands[OWN_OPERANDS:]
        order, times_move = purpose.order, 1 in purpose.moving
        sense = np.where(given[-1] < given[0], -1, 1).astype(given.dtype)
        equation, times = self._forward_in_time(sense, parameters), sense * given
        frozen = stop_gradient(times) if times_move else times
        is_ordered = np.isfinite(frozen) & (frozen >= np.concatenate([frozen[:1], frozen[:-1]]))
        shifts = times - frozen if times_move else None
        if times_move:
            y = _shifted(equation, frozen[0], y, -shifts[0], order)
        moving = sorted(i - OWN_OPERANDS for i in purpose.moving if i >= OWN_OPERANDS)
        probing = Probing(order, times_move or 0 in purpose.moving, moving)
        control = Control(METHODS[self.method], *limits, self.max_steps)
        last = stepped(equation, y, np.where(np.all(is_ordered), frozen, 0), control, probing)
        ys, end = _outputs(equation, last, frozen, shifts, order)
        disorder = given[np.argmin(is_ordered)]
        verdict = self.policy.verdict(ys, *self._failures(last, frozen, sense, is_ordered, disorder))
        return ys * verdict, sense * end * verdict

    def _forward_in_time(self, sense: Any, parameters: list[Any]) -> Equation:
        def at(body: ir.Body, t: Any, y: Any, own: list[Any]) -> Any:
            return Array(body.at([x._node for x in (sense * t, y, *own)])[0])

        def rate(t: Any, y: Any, own: list[Any]) -> Any:
            return sense.astype(y.dtype) * at(self.bodies[0], t, y, own)

        event = (lambda *args: at(self.bodies[1], *args)) if self.bodies[1:] else None
        return Equation(rate, event, parameters)

    def _failures(
        self, last: Progress, times: Any, sense: Any, is_ordered: Any, disorder: Any
    ) -> list[Failure]:
        is_short, t = (last.t < times[-1]) & ~last.has_crossed, sense * last.t
        advice = "If the equation is stiff, pass method='stiff'; or raise" * (self.method != "stiff")
        return [
            Failure(~np.all(is_ordered), disorder, "expected finite times that all rise or all fall, but {} is out of order"),
            Failure(np.isnan(last.watch.side if last.watch else 0 * t), t, "the event is NaN at t = {}"),
            Failure(is_short & is_stuck(last), t, "the step underflows at t = {}. The solution or its derivative may be singular there, or f not finite"),
            Failure(is_short, t, f"{self.max_steps} steps have reached only t = {{}}. {advice or 'Raise'} max_steps"),
        ]


def _outputs(equation: Equation, last: Progress, times: Any, shifts: Any, order: int) -> Any:
    """The solution at each time, and the time at which it ended. `shifts` are zero, with the times'
    derivatives, or None if they have none."""
    end, y, shift = last.t, last.points[0].y, 0 * last.t if shifts is None else shifts[-1]
    if last.watch:
        at_event, y_at_event = _located(equation, last.watch)
        end, y = (np.where(last.has_crossed, *x) for x in ((at_event, end), (y_at_event, y)))
        shift = np.where(last.has_crossed, _event_shift(equation, end, y, order), shift)
        shifts = np.where(last.has_crossed & (times >= end), shift, 0 if shifts is None else shifts)
    rows = np.minimum(np.searchsorted(last.pieces.ends[:, 1], times), times.size - 1)
    ys = vmap(_on_piece)(Piece(*(x[rows] for x in last.pieces)), times)
    ys = vmap(lambda t, inside: np.where(t < end, inside, y))(times, ys)
    if order and shifts is not None:
        ys = vmap(lambda *x: _shifted(equation, *x, order))(np.minimum(times, end), ys, shifts)
    return ys, end + shift


def _on_piece(piece: Piece, t: Any) -> Any:
    share = (t - piece.ends[0]) / (piece.ends[1] - piece.ends[0])
    return interpolated(piece.curve, share.astype(piece.curve.dtype))


def _located(equation: Equation, watch: Watch) -> tuple[Any, Any]:
    """The last time before the event loses its sign, by bisection, and the state then. A solution
    that is turned round there thus starts again on the same side."""
    frozen, parameters = stop_gradient((piece := watch.last, equation.parameters))

    def side(t: Any) -> Any:
        assert equation.event
        return np.sign(equation.event(t, _on_piece(frozen, t), parameters))

    def halve(_: Any, ends: Any) -> Any:
        middle = ends[0] + (ends[1] - ends[0]) / 2
        is_before = side(middle) == watch.side
        return np.where(is_before, middle, ends[0]), np.where(is_before, ends[1], middle)

    t = fori_loop(0, np.finfo(piece.ends.dtype).nmant + 8, halve, tuple(frozen.ends))[0]
    return t, _on_piece(piece, t)


def _event_shift(equation: Equation, t: Any, y: Any, order: int) -> Any:
    """Zero, with the derivatives of the event's time. Each chord step gets one more order right."""

    def value(shift: Any) -> Any:
        assert equation.event
        return equation.event(t + shift, _shifted(equation, t, y, shift, order), equation.parameters)

    shift = np.zeros_like(t)
    start, slope = stop_gradient(jvp(value, (shift,), (np.ones_like(t),)))
    for _ in range(order):
        shift = shift - (value(shift) - start) / slope
    return shift


def _shifted(equation: Equation, t: Any, y: Any, shift: Any, order: int) -> Any:
    """`y`, with the derivatives of the solution through it at `t + shift`. The shift is zero."""

    def derivative(t: Any, y: Any, k: int) -> Any:
        slope = equation.rate(t, y, equation.parameters)
        if k == 1:
            return slope
        return jvp(lambda *x: derivative(*x, k - 1), (t, y), (np.ones_like(t), slope))[1]

    terms = (shift.astype(y.dtype) ** k / math.factorial(k) * derivative(t, y, k) for k in range(1, order + 1))
    return Array(ir.SURROGATE(y._node, sum(terms, y)._node))
