"""`odeint`: its arguments, and the rule that builds an integration once its purpose is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import ir
from graphc.api import writes
from graphc.api.staging import Function, scalar, wraps
from graphc.api.transforms import stop_gradient
from graphc.derive.adaptive_calls import Adaptive, Purpose
from graphc.derive.linear_calls import closed_over
from graphc.functions.creation import asarray
from graphc.ir import Node
from graphc.solvers.methods import METHODS
from graphc.solvers.outcomes import Failure, Policy, count, require_choice, tolerance
from graphc.solvers.outputs import outputs, shifted
from graphc.solvers.states import State, epsilon, largest, solver
from graphc.solvers.stepping import Control, Equation, Probing, Progress, quarantined, stepped
from graphc.tracing import Array, tracing
from graphc_runtime.dtypes import FLOAT32, FLOAT64
from graphc_runtime.errors import OptionError, Origin, ShapeError, on_behalf_of, user_line
from graphc_runtime.trees import flatten

# The positions of the call's operands. Between the last two stand rtol, atol and the longest step.
START, TIMES, PARAMETERS = 0, 1, 5

_JUMP = (
    "the derivative would leave out how a switch in f moves, at t = {}. f jumps there, or has a "
    "kink and is derived again. End there with `event=` and start again, or hold the switch still "
    "with `gc.stop_gradient`"
)


@solver
def odeint(
    f: Function,
    y0: Any,
    times: Any,
    *args: Any,
    method: str = "explicit",
    rtol: Any = 1e-6,
    atol: Any = 1e-9,
    max_steps: int = 1_000_000,
    longest_step: Any = None,
    event: Function | None = None,
    control_derivatives: bool = True,
    on_failure: str = "raise",
) -> Any:
    """The solution of `dy/dt = f(t, y, *args)` from `y0` at `times[0]`, at each of the times.

    The times all rise or all fall. `method` is "explicit" or "stiff". Each step's error is held to
    `atol + rtol * abs(y)`, where `atol` may be a tree like `y0`. So is that of each derivative that
    is taken, unless `control_derivatives` is off.

    With an `event`, it ends when `event(t, y, *args)` changes sign, and gives `(ys, end_time)`. The
    solution stays as it was then for all later times.
    """
    wraps(f, "odeint"), wraps(event or f, "odeint")
    require_choice("odeint", "method", method, *METHODS)
    any_time = Array(ir.variable("t", FLOAT64, ()), weak=True)
    state = State("odeint: y0", y0, lambda y: f(any_time, y, *args))
    y, times = state.start, _times(times, state)
    own = [ir.variable("t", times.dtype, ()), ir.variable_like(y._node, "y")]

    def traced(g: Function) -> Any:
        return writes.call("odeint", lambda t, y: g(t, state.tree(y), *args), [*map(Array, own)])

    functions = [state.array(traced(f), "odeint: f")._node]
    functions += [scalar(traced(event), "odeint: event")] if event else []
    bodies, parameters = closed_over(*((own, [x]) for x in functions))
    limits = (
        np.maximum(tolerance("odeint: rtol", rtol, 1e-6, y), 4 * epsilon(y)),
        _absolute_tolerance(atol, state),
        tolerance("odeint: longest_step", longest_step, np.inf, times),
    )
    if isinstance(longest_step, int | float) and not longest_step:
        raise OptionError("odeint: expected more than 0 as longest_step.")
    options = method, count("odeint: max_steps", max_steps, 1_000_000), bool(control_derivatives)
    every = ir.variable_like(times._node)
    needs, policy = ir.Body.of([every], [ir.pick(every, 0, 0)]), Policy("odeint", on_failure)
    rule = _Integration("odeint", tuple(bodies), *options, policy, user_line(), needs)
    like = [ir.variable("ys", y.dtype, (*times._node.shape, *y._node.shape)), own[0]]
    found = ir.ruled_call(rule, [*(x._node for x in (y, times, *limits)), *parameters], like)
    ys, end = (Array(ir.set_origin(x, rule.line)) for x in found)
    return (state.tree(ys, 1), end) if event else state.tree(ys, 1)


def _times(given: Any, state: State) -> Any:
    """They are at least as precise as the state."""
    times = asarray(given)
    if times.ndim != 1 or times._node.shape[0] == 0:
        raise ShapeError(f"odeint: expected a vector of one or more times, got {times._node.type}.")
    return times.astype(state.dtype if times.dtype == FLOAT32 else FLOAT64)


def _absolute_tolerance(atol: Any, state: State) -> Any:
    if flatten(atol)[1].kind is None and not np.shape(atol):
        return tolerance("odeint: atol", atol, 1e-9, state.start)
    like, structure = flatten(state.tree(state.start))
    pairs = zip(like, structure.match(atol, "odeint: atol, to match y0"), strict=True)
    whole = structure.build(
        np.broadcast_to(abs(asarray(own)), x.shape) * (1 + 1j if np.iscomplexobj(x) else 1)
        for x, own in pairs
    )
    return stop_gradient(state.array(whole, "odeint: atol"))


def _linked(verdict: Any, moving: list[Any]) -> Any:
    """Zero, with derivatives of every order that read the verdict. What only moves a switch would
    otherwise have a derivative of 0 by its form, which nothing checks."""
    shifts = (np.where(np.isfinite(x), x - stop_gradient(x), 0) for x in moving)
    return (verdict - 1) * np.exp(sum(np.sum(x).astype(verdict.dtype) for x in shifts))


@dataclass(frozen=True, repr=False)
class _Integration(Adaptive):
    bodies: tuple[ir.Body, ...]  # f, and the event if there is one
    method: str
    max_steps: int
    has_probes: bool
    policy: Policy
    line: Origin | None
    needs: ir.Body  # it reads the first time, so a call checks that a named size has one

    def suited(self, operands: Sequence[Node], purpose: Purpose) -> list[Node]:
        with tracing(), on_behalf_of(self.line):
            return [x._node for x in self._solved(list(map(Array, operands)), purpose)]

    def _solved(self, operands: list[Any], purpose: Purpose) -> tuple[Any, Any]:
        (y, given, rtol, atol, longest), parameters = operands[:PARAMETERS], operands[PARAMETERS:]
        sense = np.where(given[-1] < given[0], -1, 1).astype(given.dtype)
        equation, times, shifts = self._forward_in_time(sense, parameters), sense * given, None
        if TIMES in purpose.moving:
            times, shifts = stop_gradient(times), times - stop_gradient(times)
            y = shifted(equation, times[0] + shifts[0], y, -shifts[0], purpose.order)
            y = quarantined(y, equation.rate(times[0], y, parameters))
        is_ordered = np.isfinite(times) & (times >= np.concatenate([times[:1], times[:-1]]))
        disorder = Failure(
            ~np.all(is_ordered),
            given[np.argmin(is_ordered)],
            "expected finite times that all rise or all fall, but {} is out of order",
        )
        times = np.where(disorder.has_happened, 0, times)
        control = Control(METHODS[self.method], rtol, atol, longest, self.max_steps)
        last = stepped(equation, y, times, control, self._probing(purpose))
        ys, end = outputs(equation, last, times, shifts, purpose.order)
        level = equation.level(end, ys[-1]) if equation.event else 0 * end
        failures = [
            disorder,
            Failure(~np.isfinite(largest(y)), sense * times[0], "y0 or f is not finite at t = {}"),
            Failure(np.isnan(level), sense * end, "the event is NaN at t = {}"),
            *self._failures(last, times[-1], sense),
        ]
        verdict = self.policy.verdict(ys, *failures)
        if last.jump_time is not None:
            link = _linked(verdict, [operands[i] for i in sorted(purpose.moving)])
            ys, end = ys + link, end + link
        return ys * verdict, sense * end * verdict

    def _probing(self, purpose: Purpose) -> Probing:
        moving = sorted(i - PARAMETERS for i in purpose.moving if i >= PARAMETERS)
        moves_start = not purpose.moving.isdisjoint((START, TIMES))
        order = purpose.order if self.has_probes else 0
        return Probing(order, moves_start, moving, purpose.order > 0)

    def _forward_in_time(self, sense: Any, parameters: list[Any]) -> Equation:
        def at(body: ir.Body, t: Any, y: Any, own: list[Any]) -> Any:
            return Array(body.at([x._node for x in (sense * t, y, *own)])[0])

        def rate(t: Any, y: Any, own: list[Any]) -> Any:
            return sense.astype(y.dtype) * at(self.bodies[0], t, y, own)

        event = (lambda *args: at(self.bodies[1], *args)) if self.bodies[1:] else None
        return Equation(rate, event, parameters)

    def _failures(self, last: Progress, final: Any, sense: Any) -> list[Failure]:
        is_short, t = (last.t < final) & ~last.has_crossed, sense * last.t
        causes = "The solution or its derivative may be singular there, or f not finite"
        advice = "Raise max_steps" + ", or pass method='stiff'" * (self.method != "stiff")
        failures = [
            Failure(is_short & last.is_stuck, t, f"the step underflows at t = {{}}. {causes}"),
            Failure(is_short, t, f"{self.max_steps} steps have reached only t = {{}}. {advice}"),
        ]
        if last.jump_time is not None:
            failures += [Failure(~np.isnan(last.jump_time), sense * last.jump_time, _JUMP)]
        return failures
