"""Newton's method with a backtracking line search, for roots and for minima."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphc.api.branches import cond
from graphc.api.control import while_loop
from graphc.api.staging import Function
from graphc.solvers.outcomes import Failure
from graphc.solvers.states import dot, epsilon, largest, length

MOST_TRIALS = 40  # of one line search
SUFFICIENT = 1e-4  # the share of the predicted decrease that a step must achieve
GOING, FOUND, SINGULAR, STALLED = range(4)


class Limits(NamedTuple):
    rtol: Any
    atol: Any
    max_steps: int


class Point(NamedTuple):
    x: Any
    residual: Any
    merit: Any  # what the line search lowers


class _Search(NamedTuple):
    """The method and its line search are one loop, which can stay in a lane or a GPU thread."""

    status: Any
    steps: Any
    base: Point
    step: Any
    is_near: Any  # whether the step is sound, and small beside the largest entry of x
    share: Any  # of the step, to try next
    trials: Any


def newton(
    at: Callable[[Any], Point],
    direction: Function,
    is_better: Function,
    x: Any,
    limits: Limits,
    words: tuple[str, str] = ("residual", "Jacobian"),
) -> tuple[Any, list[Failure]]:
    """A whole Newton step is about the error before it, and the error after it is far smaller.
    `direction` gives that step from a point, and whether it can be trusted so."""

    def onward(now: _Search, new: Point) -> _Search:
        step, is_sound = direction(new.x, new.residual)
        is_near = is_sound & (largest(step) <= limits.atol + limits.rtol * largest(new.x))
        status = np.where(np.isfinite(largest(step)), GOING, SINGULAR)
        status = np.where(is_sound & (largest(new.residual) == 0), FOUND, status)
        return _Search(
            status, now.steps + 1, new, step, is_near, np.ones_like(now.share), 0 * now.trials
        )

    def iterate(now: _Search) -> _Search:
        old, new = now.base, at(now.base.x + now.share * now.step)
        is_finite = np.isfinite(new.merit) & np.isfinite(largest(new.residual))
        is_taken = (now.steps == 0) | (
            is_finite & (now.is_near | is_better(old, new, now.step, now.share))
        )
        is_found = (
            is_taken & now.is_near & (now.trials == 0) & _has_settled(old, new, now.step, limits)
        )
        reach = 10 * (1 + largest(old.x)) / largest(now.step)  # a far longer step says little
        staying = now._replace(
            status=np.where(is_found, FOUND, np.where(now.trials < MOST_TRIALS, GOING, STALLED)),
            base=Point(*(np.where(is_found, *pair) for pair in zip(new, old, strict=True))),
            share=np.minimum(now.share / 2, reach),
            trials=now.trials + 1,
        )
        return cond(is_taken & ~is_found, lambda: onward(now, new), lambda: staying)  # type: ignore

    zero, count = np.zeros_like(x), np.int64(0)
    start = _Search(
        count + GOING, count, Point(x, zero, largest(zero)), zero, np.False_, largest(zero), count
    )
    last = while_loop(lambda s: (s.status == GOING) & (s.steps <= limits.max_steps), iterate, start)
    size, where = length(last.base.residual), f"where the {words[0]}'s length is {{}}"
    problems = {
        GOING: f"no convergence in {limits.max_steps} steps; it ended {where}",
        SINGULAR: f"the {words[1]} is singular or not finite, {where}",
        STALLED: f"no step makes progress, {where}. Try another start",
    }
    return last.base.x, [Failure(last.status == k, size, text) for k, text in problems.items()]


def _has_settled(old: Point, new: Point, step: Any, limits: Limits) -> Any:
    """After a step that is small beside the largest entry of x. If the residual no longer falls,
    only rounding is left of it, unless the step was small because the slope is steep."""
    rest = largest(new.residual)
    is_small = np.all(abs(step) <= limits.atol + limits.rtol * abs(new.x))
    is_rounding = (largest(step) <= limits.rtol * largest(new.x)) | (rest <= limits.atol)
    return np.where(rest <= largest(old.residual) / 2, is_small, is_rounding)


def is_nearer(old: Point, new: Point, step: Any, share: Any) -> Any:
    """For a root, whose merit is the residual's length."""
    return new.merit < (1 - SUFFICIENT * share) * old.merit


def is_lower(old: Point, new: Point, step: Any, share: Any) -> Any:
    """Near a minimum rounding hides the fall in f, but not that in its gradient."""
    slack = 8 * epsilon(step) * abs(old.merit)
    falls = new.merit <= old.merit + SUFFICIENT * share * dot(old.residual, step) + slack
    is_short = largest(step) <= epsilon(step) ** 0.25 * (1 + largest(old.x))
    return falls | (is_short & (largest(new.residual) <= largest(old.residual) / 2))
