"""Whether a solver has stopped at a minimum, and the few steps that get there from near one.

SciPy's tests compare the gradient or the last decrease with fixed numbers. They pass at a stall, at
a saddle, and anywhere on a loss that is small or has a large offset. So this takes Newton's steps
for as long as they help, and then calls a point a minimum if both of these hold:

- It is stationary: Newton's step is negligible beside each parameter, or the gradient is no larger
  than its rounding error, or the gradients on the sides of a kink balance.
- The loss does not fall along any direction in which the Hessian fails to curve upwards, and has
  not merely flattened out.

Neither changes if the loss is scaled or shifted.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from graphc.optim.curvature import MOST_FOR_MATRIX, Curvature, Newton
from graphc_runtime.dtypes import Data

MOST_STEPS = 100
LEAST_PRODUCTS = 2000  # with the Hessian; a solver that worked for longer is granted more
SECOND_OPINION = 30  # steps
MOST_HALVINGS = 128
MOST_AXES = 16  # parameters that are tried one by one
_STILL_FALLS = "the loss still falls"


class Point(NamedTuple):
    x: Data
    loss: float  # infinite, if it or the gradient is not finite
    gradient: Data


class Loss(NamedTuple):
    """All that is asked of a problem. `at` rounds to the parameters' dtype, and clips to bounds."""

    at: Callable[[Data], Point]
    product: Callable[[Data, Data], Data]  # of the Hessian at a point with a vector
    lower: Data
    upper: Data
    limits: np.finfo  # of the coarsest dtype


class Search:
    """Goes on from where a solver stopped, after `evaluations` on its way from `start`."""

    def __init__(self, loss: Loss, start: Data, end: Data, evaluations: int) -> None:
        self.point, self._loss, self._start = loss.at(end), loss, loss.at(start)
        self._precision = float(loss.limits.eps)
        # Ordinary numbers fill the range of float16, so its ends are no sign of anything.
        self._range = np.finfo(np.promote_types(loss.limits.dtype, np.float32))
        self._negligible = math.sqrt(self._precision)
        self._products_left = max(LEAST_PRODUCTS, 2 * evaluations)
        self._random = np.random.default_rng(0)
        self._start_sizes = np.where(start == 0, 1.0, abs(start))
        self._noise, self.is_singular = 0.0, False  # of the loss and its Hessian at `point`
        self._was_stationary = False  # twice in a row, slopes alone justify no further step

    def run(self, steps: int | None, after_step: Callable[[Point], None]) -> str | None:
        """Take at most so many steps. Give the reason why the last point is no minimum, or None."""
        steps = MOST_STEPS if steps is None else min(steps, MOST_STEPS)
        while True:
            if abs(self.point.x).max() > self._precision * self._range.max:
                return "the parameters grow without bound"
            is_last = steps <= 0 or self._products_left <= 0
            following, reason = self._examine(is_last)
            if following is None:
                return reason
            if is_last:
                return _STILL_FALLS
            self.point, steps = following, steps - 1
            after_step(following)

    def is_overturned_by(self, finer: "Search") -> bool:
        """Whether a search from the same point, in a wider dtype, leaves it for a lower one.
        float32 cannot tell a valley of minima from one that descends gently."""
        before = finer.point.loss
        goes_on = finer.run(SECOND_OPINION, lambda point: None) == _STILL_FALLS
        has_left = not self._is_within(finer.point.x - self.point.x, self._negligible)
        return has_left and before - finer.point.loss > (0 if goes_on else self._noise)

    def _examine(self, is_last: bool) -> tuple[Point | None, str | None]:
        """A lower point. If there is none: the reason why this one is no minimum, or None."""
        newton, curvature, free = self._newton(self._rounding_errors())
        if not (curvature.is_whole or newton.is_solved):  # as for a network that is far from done
            self._products_left -= LEAST_PRODUCTS // 10
        is_stationary = newton.is_solved and self._is_within(newton.step, self._negligible)
        by_slopes, self._was_stationary = (
            not (is_stationary and self._was_stationary),
            is_stationary,
        )
        lower = None
        if not (is_last or self._is_within(newton.step, 4 * self._precision)):
            lower = self._along(newton.step, by_slopes)
        downhill = [lower, self._probe(newton.falling, by_slopes=True)]
        if lower := min(filter(None, downhill), key=self._gain, default=None):
            return lower, None
        if not is_stationary:
            lower, is_stationary = self._at_a_kink(free)
        elif unseen := curvature.unseen(free):
            lower = self._probe(unseen.falling, by_slopes=True) or self._probe(unseen.flat)
        lower = lower or self._probe([*newton.flat, newton.step, *self._blind_directions(free)])
        self.is_singular = bool(newton.flat) or not curvature.is_whole
        if lower or not is_stationary:
            return lower, "the gradient does not vanish"
        return None, "the loss has only flattened out" if self._is_on_plateau(free) else None

    @property
    def _sizes(self) -> Data:
        """Of the parameters. For one that tends to 0, only its start tells what is small."""
        sizes: Data = abs(self.point.x) + self._negligible * self._start_sizes
        return sizes

    def _is_within(self, step: Data, fraction: float) -> bool:
        return bool((abs(step) <= fraction * self._sizes).all())

    def _rounding_errors(self) -> Data:
        """How the gradient changes if the parameters round otherwise. It notes the loss's too."""
        x, loss, gradient = self.point
        nudges = self._precision * x * self._random.uniform(-4, 4, (4, len(x)))
        near = [p for p in map(self._loss.at, x + nudges) if math.isfinite(p.loss)] or [self.point]
        self._noise = 4 * max(self._precision * abs(loss), *(abs(p.loss - loss) for p in near))
        errors: Data = np.array([p.gradient - gradient for p in near])
        # A jump across a kink is no rounding error. Unlike one, it is not larger further away.
        further = self._loss.at(x + nudges[0] / self._negligible).gradient - gradient
        return errors if abs(errors).max() <= abs(further).max() / 10 else np.zeros_like(errors)

    def _held(self, step: Data) -> Data:
        """The parameters that the gradient pushes against a bound that this step reaches."""
        x, gradient = self.point.x + step, self.point.gradient
        held: Data = (gradient > 0) & (x <= self._loss.lower)
        held |= (gradient < 0) & (x >= self._loss.upper)
        return held

    def _newton(self, errors: Data) -> tuple[Newton, Curvature, Data]:
        """With the parameters that it leaves free. The others' step is to their bound."""
        x, _, gradient = self.point
        budget = max(self._products_left, LEAST_PRODUCTS // 4)
        curvature = Curvature(self._product, len(x), self._precision, budget)
        held = self._held(0 * x)
        newton = curvature.newton(gradient, errors, ~held)
        while (more := self._held(newton.step) & ~held).any():
            held = held | more
            newton = curvature.newton(gradient, errors, ~held)
        bounds = np.where(gradient > 0, self._loss.lower, self._loss.upper)
        return newton._replace(step=np.where(held, bounds - x, newton.step)), curvature, ~held

    def _product(self, vector: Data) -> Data:
        """Where the Hessian is not finite, nothing is known of the curvature."""
        self._products_left -= 1
        product = self._loss.product(self.point.x, vector)
        return product if np.isfinite(product).all() else np.zeros_like(product)

    def _change(self, trial: Point, by_slopes: bool = False) -> float:
        """Of the loss, or 0 if rounding hides it. The slopes can tell what an offset hides."""
        change, moved = trial.loss - self.point.loss, trial.x - self.point.x
        growth = (abs(moved) / (abs(self.point.x) + self._start_sizes)).max(initial=1.0)
        if not abs(change) <= growth * self._noise:  # larger parameters round more coarsely
            return change
        return float((trial.gradient + self.point.gradient) @ moved) / 2 if by_slopes else 0.0

    def _gain(self, trial: Point) -> float:
        return self._change(trial, by_slopes=True)

    def _along(self, step: Data, by_slopes: bool) -> Point | None:
        """A lower point on this step. At a flat minimum, such as that of x**4, it is further."""
        best, least = None, 0.0
        for length in (1, 2, 3):
            trial = self._loss.at(self.point.x + length * step)
            if not (change := self._change(trial, by_slopes)) < least:
                break
            best, least = trial, change
            if abs(trial.gradient @ step) < 1e-3 * abs(self.point.gradient @ step):
                break
        for _ in range(MOST_HALVINGS // 2):
            if best or self._is_within(step, 64 * self._precision):
                break
            step = step / 4
            trial = self._loss.at(self.point.x + step)
            best = trial if self._change(trial, by_slopes) < 0 else None
        return best

    def _blind_directions(self, free: Data) -> list[Data]:
        """For a kink or an inflection, which no derivative shows. Parameters that never moved may
        have started on one, so they come first."""
        x = self.point.x
        order = np.argsort(x != self._start.x, kind="stable")
        anywhere = self._random.normal(size=len(x)) * self._sizes * free
        return [anywhere, *(_axis(len(x), i) for i in order[free[order]][:MOST_AXES])]

    def _probe(self, directions: Iterable[Data], by_slopes: bool = False) -> Point | None:
        """A lower point along one of the directions, either way."""
        ways = (sign * x for x in directions if x.any() for sign in (1, -1))
        return next(filter(None, (self._outwards(way, by_slopes) for way in ways)), None)

    def _outwards(self, direction: Data, by_slopes: bool = False) -> Point | None:
        """Ever longer steps until the loss rises; the lowest point, if it fell before that."""
        step, lowest, least = self._smallest(direction), None, 0.0
        for _ in range(3 * self._loss.limits.nmant // 4):  # to 1 / precision times the sizes
            trial = self._loss.at(self.point.x + step)
            change, step = self._change(trial, by_slopes), 4 * step
            if change > least or (lowest and change == least):
                break
            if change < least:
                lowest, least = trial, change
        return lowest

    def _smallest(self, direction: Data) -> Data:
        """The longest step in this direction that is negligible."""
        step: Data = direction / abs(direction).max()
        return step * self._negligible / float(abs(step / self._sizes).max())

    def _at_a_kink(self, free: Data) -> tuple[Point | None, bool]:
        """Gradient sampling (Burke, Lewis and Overton): a lower point, and else whether the
        gradients close by have a weighted mean of zero."""
        from scipy.optimize import nnls

        gradients = [self.point.gradient * free]
        for _ in range(2 * min(int(free.sum()), MOST_FOR_MATRIX // 4) + 8):
            scales = np.max(np.abs(gradients), axis=0)
            scales[scales == 0] = np.inf
            rows = np.array(gradients).T / scales[:, None]
            weights = nnls(np.vstack([np.ones(len(gradients)), rows]), _axis(len(rows) + 1, 0))[0]
            mean = rows @ weights / weights.sum()
            if abs(mean).max() <= self._negligible:
                return None, True
            step = self._smallest(-mean * (scales.min() / scales))
            trial = self._loss.at(self.point.x + step)
            if not math.isfinite(trial.loss):
                break
            if self._change(trial) < 0:
                return self._outwards(step), False
            gradients.append(trial.gradient * free)
        return None, False

    def _is_on_plateau(self, free: Data) -> bool:
        """Whether some slopes are zero all around only because they underflow, as that of
        `exp(-x)` does. Towards the start they then creep back, whereas a hinge's come at once."""
        x, start = self.point.x, self._start
        faint = self._precision**3 * abs(start.gradient) + self._range.tiny / self._precision
        step = self._random.normal(size=len(x)) * (abs(x) + self._start_sizes) / 100
        around = [self.point, *map(self._loss.at, (x + step, x - step))]
        dead = free & np.all([abs(p.gradient) <= faint for p in around], axis=0)
        if any(p.gradient[dead].any() for p in around):
            return True
        if not start.gradient[dead].any():
            return bool(dead.all() and not self.point.loss < start.loss)
        inside, outside = self.point, start
        for _ in range(MOST_HALVINGS):
            middle = self._loss.at(inside.x / 2 + outside.x / 2)
            if np.array_equal(middle.x, inside.x) or np.array_equal(middle.x, outside.x):
                break
            inside, outside = (inside, middle) if middle.gradient[dead].any() else (middle, outside)
        return bool((abs(outside.gradient) <= faint)[dead].all())


def _axis(size: int, position: int) -> Data:
    return np.eye(1, size, position).ravel()
