"""Newton's method with a backtracking line search, for roots and for minima."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphc.api.branches import cond
from graphc.api.control import fori_loop, while_loop
from graphc.api.staging import Function
from graphc.solvers.outcomes import Failure
from graphc.solvers.states import dot, epsilon, irregular, largest, length, nonzero

MOST_TRIALS = 40  # of one line search
MOST_IDLE = 3  # small steps that fail to halve the residual, as they do once only rounding is left
SUFFICIENT = 1e-4  # the share of the predicted decrease that a step must achieve
ROUNDING = 16  # errors of rounding, that an entry of x is taken to have
RUNGS = 4  # distances from a stationary point, at which its slope is tried
GOING, FOUND, SINGULAR, STALLED = range(4)


class Limits(NamedTuple):
    rtol: Any
    atol: Any
    max_steps: int

    def at(self, x: Any) -> Any:
        return self.atol + self.rtol * abs(x)


class Iterate(NamedTuple):
    x: Any
    residual: Any
    merit: Any  # what the line search lowers


class Outcome(NamedTuple):
    x: Any
    failures: list[Failure]
    is_multiple: Any = np.False_  # whether it converged as it does where the Jacobian is singular
    step: Any = None  # the last one


class _Search(NamedTuple):
    """The method and its line search are one loop, which can stay in a lane or a GPU thread."""

    base: Iterate
    step: Any
    share: Any  # of the step, to try next
    is_sound: Any = np.False_  # whether the step can be trusted to measure the error
    status: Any = np.int64(GOING)
    steps: Any = np.int64(0)
    trials: Any = np.int64(0)
    idle: Any = np.int64(0)
    slow: Any = np.int64(0)  # steps in a row that have cut the residual only by a few times


def newton(
    at: Callable[[Any], Iterate],
    direction: Function,
    is_better: Function,
    x: Any,
    limits: Limits,
    words: tuple[str, str] = ("residual", "Jacobian"),
) -> Outcome:
    """A whole Newton step is about the error before it, and the error after it is far smaller.
    `direction` gives that step from a point, and whether it is sound."""

    def onward(now: _Search, new: Iterate) -> _Search:
        step, is_sound = direction(new.x, new.residual)
        status = np.where(np.isfinite(largest(step)), GOING, SINGULAR)
        status = np.where(is_sound & (largest(new.residual) == 0), FOUND, status)
        counts = status, now.steps + 1, 0 * now.trials, now.idle, now.slow
        return _Search(new, step, np.ones_like(now.share), is_sound, *counts)

    def advance(now: _Search) -> _Search:
        old, new = now.base, at(now.base.x + now.share * now.step)
        before, after, size = largest(old.residual), largest(new.residual), abs(now.step)
        is_finite = np.isfinite(new.merit) & np.isfinite(after)
        is_whole, falls = is_finite & (now.trials == 0) & (now.steps > 0), after <= before / 2
        allowed = np.where(falls, limits.at(new.x), epsilon(x) ** 0.75 * abs(new.x))
        is_found = is_whole & now.is_sound & np.all(size <= allowed)
        # The rounding of a large equation can hide the progress of a small one.
        is_modest = np.all(size <= abs(old.x) / 10 + limits.atol + _rounding(largest(old.x)))
        is_idle = is_whole & is_modest & ~falls & (largest(size) <= limits.at(largest(old.x)))
        is_taken = is_idle | (is_finite & is_better(old, new, now.step, now.share))
        is_stalled = (now.trials >= MOST_TRIALS) | (is_idle & (now.idle >= MOST_IDLE))
        slow = np.where(is_whole & falls, (now.slow + 1) * (after > before / 10), now.slow)
        reach = 10 * (1 + largest(old.x)) / largest(size)  # a far longer step says little
        now = now._replace(
            base=Iterate(*(np.where(is_found, *pair) for pair in zip(new, old, strict=True))),
            share=np.minimum(now.share / 2, reach),
            status=np.where(is_found, FOUND, np.where(is_stalled, STALLED, GOING)),
            trials=now.trials + 1,
            idle=now.idle + is_idle,
            slow=slow,
        )
        goes_on = (now.steps == 0) | (is_taken & (now.status == GOING))
        return cond(goes_on, lambda: onward(now, new), lambda: now)  # type: ignore[no-any-return]

    zero = np.zeros_like(x)
    start = _Search(Iterate(x, zero, largest(zero)), zero, largest(zero))
    last = while_loop(lambda s: (s.status == GOING) & (s.steps <= limits.max_steps), advance, start)
    is_stalled = last.status == STALLED
    is_stalled &= ~cond(is_stalled, lambda: _is_rounding(at, last, limits), lambda: np.False_)
    failures = _failures(last, is_stalled, limits, *words)
    return Outcome(last.base.x, failures, last.slow >= 3, last.step)


def _rounding(x: Any) -> Any:
    return ROUNDING * epsilon(x) * abs(x)


def _is_rounding(at: Callable[[Any], Iterate], last: _Search, limits: Limits) -> Any:
    """Whether a search has stalled at a solution. Each residual must then be less than it changes
    when x is moved by its rounding, or by the tolerance if Newton's step is within that."""
    (x, residual, _), size = last.base, abs(last.step)
    is_within = last.is_sound & np.all(size <= limits.at(x))
    reach = np.where(is_within, limits.at(x), limits.atol + _rounding(x))

    def widened(k: Any, spread: Any) -> Any:
        return np.fmax(spread, abs(at(x + reach * irregular(x, k)).residual - residual))

    is_near = largest(size) <= limits.at(largest(x))
    return is_near & np.all(abs(residual) <= fori_loop(0, 6, widened, np.zeros_like(x)))


def _failures(
    last: _Search, is_stalled: Any, limits: Limits, what: str, matrix: str
) -> list[Failure]:
    size = length(last.base.residual)
    where = f"where the {what}'s length is {{}}"
    unsolved = "There may be no solution nearby; or a Krylov method needs a preconditioner"
    problems = [
        (~np.isfinite(size), f"the {what} at the start is {{}}"),
        (last.status == GOING, f"no convergence in {limits.max_steps} steps; it ended {where}"),
        (last.status == SINGULAR, f"the {matrix} is singular or not finite, {where}"),
        (is_stalled & last.is_sound, f"no step makes progress, {where}. Try another start"),
        (is_stalled, f"Newton's step cannot be found, {where}. {unsolved}"),
    ]
    return [Failure(has_happened, size, message) for has_happened, message in problems]


def still_falls(gradient: Function, x: Any, directions: list[Any], limits: Limits) -> Any:
    """Whether a function falls ever faster, from a stationary point, along one of these lines. That
    shows a saddle with no curvature, as of `x**3`. Rounding does not grow so with the distance."""
    lines = np.stack([line / nonzero(largest(line)) for line in directions])
    least = ROUNDING * limits.at(largest(x)) + 1000 * limits.atol

    def along(k: Any, has_fallen: Any) -> Any:
        line = lines[k // 2] * (1 - 2 * (k % 2))

        def further(now: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            rungs, distance, slope = now
            new = dot(gradient(x + distance * line), line)
            return np.where(new < 3 * slope, rungs + 1, -1), 4 * distance, new

        start = np.int64(0), least, np.zeros_like(least)
        rungs = while_loop(lambda now: (now[0] >= 0) & (now[0] < RUNGS), further, start)[0]
        return has_fallen | (rungs == RUNGS)

    return fori_loop(0, 2 * len(directions), along, np.False_)


def is_nearer(old: Iterate, new: Iterate, step: Any, share: Any) -> Any:
    """For a root, whose merit is the residual's length."""
    return new.merit < (1 - SUFFICIENT * share) * old.merit


def is_lower(old: Iterate, new: Iterate, step: Any, share: Any) -> Any:
    """Near a minimum rounding hides the fall in f, but not that in its gradient."""
    slack = 8 * epsilon(step) * abs(old.merit)
    falls = new.merit <= old.merit + SUFFICIENT * share * dot(old.residual, step) + slack
    is_short = largest(step) <= epsilon(step) ** 0.25 * (1 + largest(old.x))
    return falls | (is_short & (largest(new.residual) <= largest(old.residual) / 2))
