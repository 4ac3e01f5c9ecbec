"""The loop that takes a differential equation from its first time to its last, by adaptive steps.

Times and step lengths have no derivative, so this loop's derivative is the same method applied to
the equation's own. For that to be accurate the steps must suit it too. So the loop also carries
*probes*: the solution's derivatives along one fixed, irregular direction of all that is being
differentiated. Each must meet the tolerance.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.api.control import while_loop
from graphc.api.staging import Function
from graphc.api.transforms import grad, jvp, stop_gradient
from graphc.functions.creation import asarray
from graphc.functions.shapes import broadcast_to
from graphc.solvers.jumps import Sample, Suspect, Switches, chosen
from graphc.solvers.methods import Point, Step, Stepper
from graphc.solvers.states import epsilon, irregular, largest, length
from graphc.tracing import Array

SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.9, 0.2, 10.0  # of a step's length over the last one's
HALVING = (2 * SAFETY) ** 10  # the error for which a step is tried again at half its length


class Equation(NamedTuple):
    rate: Function  # of the time, the state and the parameters
    event: Function | None  # likewise
    parameters: list[Any]

    def level(self, t: Any, y: Any) -> Any:
        assert self.event
        return self.event(t, y, self.parameters)

    def frozen(self) -> "Equation":
        return self._replace(parameters=stop_gradient(self.parameters))


class Control(NamedTuple):
    method: Stepper
    rtol: Any
    atol: Any
    longest: Any
    max_steps: int


class Probing(NamedTuple):
    order: int
    moves_start: bool
    moving: Sequence[int]  # of the parameters
    is_derived: bool  # though it may have no probes


class Piece(NamedTuple):
    """The solution during one step, or during each of several."""

    ends: Any  # its first and last time
    curve: Any  # stacked


class Watch(NamedTuple):
    side: Any  # the sign of the event's function, until it is lost; 0 while that has been zero
    has_crossed: Any
    last: Piece


class Progress(NamedTuple):
    steps: Any
    t: Any
    h: Any  # the length to try next
    points: list[Point]  # the solution, and then the probes
    pieces: Piece  # one for each time: see `_recorded`
    row: Any
    watch: Watch | None  # if there is an event
    sides: Any = None  # of the switches, if any may move: see `jumps`
    suspect: Suspect | None = None
    jump_time: Any = None  # at the end: NaN, unless the rate has jumped at a moment that moves

    @property
    def has_crossed(self) -> Any:
        return self.watch.has_crossed if self.watch else np.False_

    @property
    def is_stuck(self) -> Any:
        """Whether the next step is too short to change the time by more than its rounding."""
        least = float(np.finfo(self.t.dtype).tiny) * 2**24
        return ~(self.h > 4 * epsilon(self.t) * abs(self.t) + least)


def stepped(equation: Equation, y: Any, times: Any, control: Control, probing: Probing) -> Progress:
    """The times do not decrease."""
    (rate, event, parameters), first, final = equation, times[0], times[-1]
    frozen = equation.frozen()
    directions = {i: _direction(frozen.parameters[i], i + 1) for i in probing.moving}
    with_probes = _with_probes(parameters, directions)
    watched = max(probing.order, 1)  # of the points, those whose rates must not jump
    switches = _switches(frozen, directions, first, [y] * watched, control, probing)

    def advance(now: Progress) -> Progress:
        end = np.minimum(now.t + now.h, final)

        def step(point: Point, parameters: list[Any]) -> Step:
            return control.method(lambda t, y: rate(t, y, parameters), now.t, end - now.t, point)

        trials = with_probes(step, now.points)
        error = _error(stop_gradient(trials), control)
        if now.watch:
            ends = stop_gradient((now.points[0], trials[0].end))
            dips = _may_dip(frozen, now.watch.side, (now.t, end), ends)
            is_long = end - now.t > epsilon(end) ** 0.5 * (final - first)  # or it only touches zero
            error = np.maximum(error, np.where(dips & is_long, HALVING, 0))
        is_good, piece = error <= 1, Piece(np.stack([now.t, end]), np.stack(trials[0].curve))
        factor = np.where(error == error, SAFETY * np.exp2(-0.1 * np.log2(error)), 0).clip(
            LEAST_FACTOR, MOST_FACTOR
        )
        new = now._replace(
            steps=now.steps + 1,
            t=np.where(is_good, end, now.t),
            h=np.minimum((end - now.t) * factor, control.longest),
            points=[chosen(is_good, x.end, old) for x, old in zip(trials, now.points, strict=True)],
        )
        if not isinstance(times.size, int) or times.size > 2:  # the last time is a step's end
            new = _recorded(new, piece, is_good, times)
        if now.watch:
            level = frozen.level(new.t, stop_gradient(new.points[0].y))
            new = new._replace(watch=_watched(now.watch, level, is_good, piece))
        if switches and now.suspect:  # a start on a switch's surface, or an event on it, is fine
            start, end = (_sample(x, watched) for x in (now, new))
            end = end._replace(sides=switches.at(end.t, end.jets).sides)
            counts = is_good & (now.t > first) & ~new.has_crossed
            suspect = switches.worse(now.suspect, start, end, counts)
            new = new._replace(sides=end.sides, suspect=suspect)
        return new

    def goes_on(now: Progress) -> Any:
        has_room = (now.steps < control.max_steps) & ~now.is_stuck
        return (now.t < final) & has_room & ~now.has_crossed

    zero = np.zeros_like(y)
    starts = [
        y,
        _direction(stop_gradient(y), 0) if probing.moves_start else zero,
        *[zero] * probing.order,
    ]
    points = with_probes(
        lambda y, own: Point(y, quarantined(rate(first, y, own))), starts[: probing.order + 1]
    )
    h = _first_length(stop_gradient(points[0]), first, final, control)
    still = Piece(np.stack([first - 1 - abs(first), first]), np.stack([y, y, zero, zero, zero]))
    watch = (
        Watch(_first_side(frozen, first, stop_gradient(points[0]), control.atol), np.False_, still)
        if event
        else None
    )
    start = Progress(np.int64(0), first, h, points, _rows(still, times), np.int64(1), watch)
    if switches:
        blank = _sample(start._replace(sides=np.zeros(2)), watched)
        start = start._replace(sides=blank.sides, suspect=Suspect(y.dtype.type(0), blank, blank))
    last: Progress = while_loop(goes_on, advance, start)
    if switches:
        suspect = stop_gradient(last.suspect)
        has_jumped = switches.has_jumped(suspect, stop_gradient(last.t - first))
        last = last._replace(jump_time=np.where(has_jumped, suspect.end.t, np.nan))
    return last


def _switches(
    frozen: Equation,
    directions: dict[int, Any],
    t: Any,
    jets: list[Any],
    control: Control,
    probing: Probing,
) -> Switches | None:
    """None unless a derivative is taken, and the rate has a switch that it may move."""

    def rates(t: Any, jets: list[Any], moving: dict[int, Any]) -> list[Any]:
        own = [moving.get(i, x) for i, x in enumerate(frozen.parameters)]
        return _jets(lambda y, own: frozen.rate(t, y, own), jets, own, directions)

    def tolerance(y: Any) -> Any:
        return np.maximum(control.atol + control.rtol * abs(y), float(np.finfo(y.dtype).tiny))

    if not probing.is_derived:
        return None
    switches = Switches(rates, t, jets, {i: frozen.parameters[i] for i in directions}, tolerance)
    return switches if switches.may_move else None


def _sample(now: Progress, count: int) -> Sample:
    jets, rates = map(np.stack, zip(*stop_gradient(now.points[:count]), strict=True))
    return Sample(stop_gradient(now.t), jets, rates, now.sides)


def quarantined(x: Any, witness: Any = None) -> Any:
    """`x` if it is finite, or the witness is; else NaN, through which no derivative passes. An
    instance that fails at once then leaves alone the gradient of what it shares with others."""
    return np.where(np.isfinite(largest(x if witness is None else witness)), x, np.nan)


def _direction(x: Any, seed: int) -> Any:
    """A term that a zero or tiny factor switches off is switched on in the probes."""
    return irregular(x, seed) * np.where(np.isfinite(x), np.maximum(abs(x), 1), 1)


def _with_probes(parameters: list[Any], directions: dict[int, Any]) -> Callable[..., list[Any]]:
    """Gives `f(x, parameters)` and its derivatives along the probes' direction, from those of x."""

    def apply(f: Function, xs: list[Any]) -> list[Any]:
        frozen, own = stop_gradient((xs, parameters))
        probes = _jets(f, frozen, own, directions)[1:] if xs[1:] else []
        return [f(xs[0], parameters), *probes]

    return apply


def _jets(f: Function, xs: list[Any], own: list[Any], directions: dict[int, Any]) -> list[Any]:
    def lower(xs: list[Any], moving: dict[int, Any]) -> list[Any]:
        return _jets(f, xs, [moving.get(i, x) for i, x in enumerate(own)], directions)

    if len(xs) == 1:
        return [f(xs[0], own)]
    values, slopes = jvp(lower, (xs[:-1], {i: own[i] for i in directions}), (xs[1:], directions))
    return [*values, slopes[-1]]


def _error(trials: list[Step], control: Control) -> Any:
    """The square of the worst estimate over its tolerance. A probe that is NaN has no say: the
    derivative is then NaN too, but the solution need not be."""
    size = np.maximum(abs(trials[0].curve[0]), abs(trials[0].end.y))
    worst = np.where(np.isfinite(largest(trials[0].end.slope) + largest(size)), 0, np.nan).astype(
        size.dtype
    )
    for order, trial in enumerate(trials):
        own = np.maximum(abs(trial.curve[0]), abs(trial.end.y))
        scale = control.atol + control.rtol * own + (epsilon(size) * size if order else 0)
        for error in trial.errors:
            square = _mean_square(error, scale)
            worst = np.maximum(worst, np.where(square == square, square, 0) if order else square)
    return worst


def _mean_square(x: Any, scale: Any) -> Any:
    ratio = x / np.maximum(scale, float(np.finfo(x.dtype).tiny))
    return np.sum(ratio * ratio) / np.maximum(x.size, 1).astype(x.dtype)


def _first_length(start: Point, first: Any, final: Any, control: Control) -> Any:
    """What the tolerance would allow if the solution were an exponential."""
    scale, span = control.atol + control.rtol * abs(start.y), final - first
    size, speed = np.sqrt(_mean_square(start.y, scale)), length(start.slope) / length(start.y)
    guess = np.where((size > 1) & (speed > 0), 3 * size**-0.2 / speed, 1e-6 * span)
    guess = np.maximum(
        np.minimum(guess, 0.1 * span), 64 * epsilon(first) * abs(first) + 1e-24 * span
    )
    return np.minimum(guess, control.longest)


def _first_side(equation: Equation, t: Any, start: Point, atol: Any) -> Any:
    """A solution that starts on the event's surface, as it does after an earlier event, is on the
    side to which it moves."""
    level, (in_t, in_y) = equation.level(t, start.y), grad(equation.level, (0, 1))(t, start.y)
    rise = in_t + np.sum(in_y * start.slope)
    width = np.sum(abs(in_y) * (atol + 16 * epsilon(in_y) * abs(start.y)))
    is_on = (level == 0) | (abs(level) <= width + 16 * epsilon(t) * abs(t * rise)) & (abs(rise) > 0)
    return np.sign(np.where(is_on & np.isfinite(rise), rise, level))


def _may_dip(equation: Equation, side: Any, times: Sequence[Any], ends: Sequence[Point]) -> Any:
    """Whether the event may change its sign and change it back within a step: it turns there, and
    its tangents at the two ends meet beyond zero."""
    (a, falls), (b, rises) = (
        jvp(lambda t, y: side * equation.level(t, y), (t, x.y), (np.ones_like(t), x.slope))
        for t, x in zip(times, ends, strict=True)
    )
    return (b > 0) & (falls < 0) & (rises > 0) & (b / rises - a / falls < times[1] - times[0])


def _watched(watch: Watch, level: Any, is_good: Any, piece: Piece) -> Watch:
    """NaN counts as a change of sign, since it may lie beyond one."""
    side = np.sign(level)
    has_crossed = is_good & (side != watch.side) & ((watch.side != 0) | np.isnan(side))
    return Watch(np.where(watch.side == 0, side, watch.side), has_crossed, piece)


def _rows(still: Piece, times: Any) -> Piece:
    """The first is for the first time. The others end after all times, until they are written."""
    unwritten = Piece(np.array([0, np.inf], times.dtype), np.zeros((), still.curve.dtype))
    rows = (broadcast_to(x, (times.size, *y.shape)) for x, y in zip(unwritten, still, strict=True))
    return _with_row(Piece(*rows), asarray(0), still, asarray(True))


def _with_row(pieces: Piece, row: Any, piece: Piece, is_due: Any) -> Piece:
    """It is changed in place, however few the rows."""
    place, pairs = ir.Place(indexed=(0,)), zip(pieces, piece, strict=True)
    return Piece(
        *(
            Array(ir.Patch(x._node, is_due._node, (row._node,), place).on(rows._node))
            for rows, x in pairs
        )
    )


def _recorded(now: Progress, piece: Piece, is_good: Any, times: Any) -> Progress:
    """A step is kept if it has reached the time with the number of the next row. That number may
    lag behind, since a step can pass many times, but then the steps after it are kept too. So every
    step that passes a time is kept, with no search."""
    row = np.minimum(now.row, times.size - 1)
    is_due = (
        is_good & (now.row == row) & (Array(ir.gather(times._node, [row._node])) <= piece.ends[1])
    )
    return now._replace(pieces=_with_row(now.pieces, row, piece, is_due), row=now.row + is_due)
