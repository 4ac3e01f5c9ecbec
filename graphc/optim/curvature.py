"""What the Hessian says about a point: Newton's step, and where the loss does not curve upwards.

Few parameters get the whole matrix, scaled to a unit diagonal so that their units do not matter.
Many get conjugate gradients, for as long as a budget of products lasts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphc_runtime.dtypes import Data

MOST_FOR_MATRIX = 200  # parameters
MOST_FLAT = 4  # directions that are reported
RESIDUAL = 1e-4  # of the gradient, which conjugate gradients may leave unexplained
MARGIN = 8  # a slope counts if it is so many times its rounding error


class Newton(NamedTuple):
    step: Data  # downhill, along the directions that have a slope and a curvature
    is_solved: bool  # whether no other direction has a slope
    flat: list[Data]  # directions whose curvature may be zero
    falling: list[Data]  # one whose curvature is plainly negative, if there is one


class Curvature:
    """The Hessian at one point, from its products. `precision` is their relative error."""

    def __init__(self, product: Callable[[Data], Data], size: int, precision: float, budget: int):
        self._product, self._precision, self._budget = product, precision, budget
        self._matrix, self.is_whole = None, size <= MOST_FOR_MATRIX
        if self.is_whole:
            matrix = np.stack([product(column) for column in np.eye(size)])
            self._matrix = matrix / 2 + matrix.T / 2

    def newton(self, gradient: Data, errors: Data, free: Data) -> Newton:
        """For the parameters that are `free`. Each row of `errors` is a rounding error that the
        gradient might have."""
        if self._matrix is not None and free.any():
            matrix = self._matrix[np.ix_(free, free)]
            return self._by_matrix(matrix, gradient[free], errors[:, free], free)
        gradient, noise = gradient * free, MARGIN * abs(errors).max(axis=0)
        size = _norm(gradient) or 1.0
        newton = self._solve(-gradient / size, free, noise / size)
        return newton._replace(step=size * newton.step)

    def unseen(self, free: Data) -> Newton | None:
        """The directions that `newton` may have missed, since the gradient has no part in them.
        That is so on the ridge that leads to a saddle."""
        if self._matrix is not None or not free.any():
            return None
        start = np.random.default_rng(0).normal(size=len(free)) * free
        return self._solve(start / _norm(start), free, 0 * start)

    def _by_matrix(self, matrix: Data, gradient: Data, errors: Data, free: Data) -> Newton:
        diagonal = np.maximum(abs(np.diag(matrix)), self._precision**2 * abs(matrix).max(axis=0))
        scales = np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max() or 1.0))
        values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
        directions = np.zeros((len(free), len(values)))
        directions[free] = vectors / scales[:, None]
        slopes = gradient @ directions[free]
        noise = abs(errors @ directions[free]).max(axis=0)
        leak = self._precision * abs(gradient / scales) @ abs(vectors)
        slopes[abs(slopes) <= MARGIN * (noise + leak)] = 0
        largest = abs(values).max()
        curved = abs(values) > MARGIN * self._precision * largest
        is_falling = values[0] < -math.sqrt(self._precision) * largest
        flat = [directions[:, ~curved] @ -slopes[~curved], *directions.T[~curved | (values < 0)]]
        return Newton(
            step=directions[:, curved] @ (-slopes[curved] / abs(values[curved])),
            is_solved=not slopes[~curved].any(),
            flat=[x for x in flat if x.any()][:MOST_FLAT],
            falling=[directions[:, 0]] if is_falling else [],
        )

    def _solve(self, right: Data, free: Data, noise: Data) -> Newton:
        """Conjugate gradients, for a unit vector. They end where they find no upward curve.

        They need not explain the `noise`, which lies outside a singular Hessian's range.
        """
        step, residual, direction = np.zeros_like(right), right, right
        enough = RESIDUAL * _norm(right[abs(right) > noise])
        for _ in range(self._budget):
            if _norm(residual[abs(residual) > noise]) <= enough:
                return Newton(step, True, [], [])
            square = residual @ residual
            image = self._product(direction) * free
            if not (curvature := direction @ image) > 0:
                is_plain = curvature < -math.sqrt(self._precision) * _norm(direction) * _norm(image)
                return Newton(step, False, [direction], [direction] if is_plain else [])
            step = step + square / curvature * direction
            residual = residual - square / curvature * image
            direction = residual + residual @ residual / square * direction
        return Newton(step, False, [], [])


def _norm(x: Data) -> float:
    """Without squares that underflow."""
    largest = float(abs(x).max(initial=0))
    return largest and largest * float(np.linalg.norm(x / largest))
