"""Banded systems, by elimination with partial pivoting in a window that slides down the band."""

import functools
from typing import Any

import numpy as np

from graphc import ir
from graphc.api.control import scan
from graphc.api.implicit import custom_linear_solve
from graphc.api.mapping import vmap
from graphc.functions import creation, elementwise as xp, manipulation, searching, shapes
from graphc.ir import Node
from graphc.linalg.operands import common_batch, floating, linalg_operation, matrices
from graphc.tracing import Array, tracing
from graphc.tracing.operands import expand, to_int, to_node
from graphc_runtime.dtypes import FLOAT32
from graphc_runtime.errors import OptionError, ShapeError


@linalg_operation
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Node:
    """`solve` with a matrix that has `l` diagonals below its main one and `u` above, and whose
    entry (i, j) is `ab[u + i - j, j]`. The last three options change nothing."""
    name = "solve_banded"
    if not isinstance(l_and_u, tuple | list | np.ndarray) or len(l_and_u) != 2:
        raise OptionError(f"{name}: expected a pair of counts (l, u), got {l_and_u!r}.")
    below, above = (to_int(count, name) for count in l_and_u)
    band, sides = matrices(ab, name), floating(b, name)
    if min(below, above) < 0 or band.shape[-2] != below + above + 1:
        raise ShapeError(
            f"{name}: expected l + u + 1 diagonals for {(below, above)}, got {band.type}."
        )
    if not sides.ndim or sides.shape[-min(2, sides.ndim)] != band.shape[-1]:
        raise ShapeError(
            f"{name}: {band.type} needs a right side of {band.shape[-1]} rows, got {sides.type}."
        )
    columns = ir.stack([sides], 1) if sides.ndim == 1 else sides
    batch, dtype = common_batch(band, columns, name), np.promote_types(band.dtype, sides.dtype)
    wide = np.promote_types(dtype, FLOAT32)
    batched: Any = functools.partial(_solve, below, above)
    for _ in batch:
        batched = vmap(batched)
    with tracing():
        operands = (
            Array(expand(ir.cast(x, wide), batch + x.shape[-2:], name)) for x in (band, columns)
        )
        x = ir.cast(to_node(batched(*operands), name), dtype)
    return ir.pick(x, x.ndim - 1, 0) if sides.ndim == 1 else x


def _solve(below: int, above: int, band: Any, columns: Any) -> Any:
    """A derivative is another banded solve, so none is taken through the elimination."""
    n, width = band.shape[1], below + above + 1
    # Row i of the matrix from column i - below on, and row i of its transpose from i - above on.
    padded = manipulation.pad(band, ((0, 0), (below, above)))
    rows = shapes.stack([padded[width - 1 - d, d : d + n] for d in range(width)], 1)
    places = creation.arange(n)[:, None] + creation.arange(width) - above
    transposed = xp.where((places >= 0) & (places < n), band.T, 0)

    def product(x: Any) -> Any:
        padded = manipulation.pad(x, ((below, above), (0, 0)))
        return sum(rows[:, d, None] * padded[d : d + n] for d in range(width))

    return custom_linear_solve(
        product,
        columns,
        lambda _, b: _substituted(*_eliminated(rows, b, below)),
        lambda _, b: _substituted(*_eliminated(transposed, b, above)),
    )


def _eliminated(rows: Any, b: Any, below: int) -> tuple[Any, Any]:
    """The rows of an upper triangular system, each from its diagonal on, and its right side.

    The window holds the rows that may be the next pivot. It starts above the matrix, on an
    identity, so that every step takes in one row."""
    width, numbers = rows.shape[1], creation.arange(below + 1)[:, None]

    def step(window: Any, row: Any) -> tuple[Any, Any]:
        candidates = shapes.concatenate([window, row[None]])
        is_pivot = numbers == searching.argmax(abs(candidates[:, 0]))
        pivot = xp.where(is_pivot, candidates, 0).sum(0)
        others = xp.where(is_pivot[1:], candidates[0], candidates[1:])
        others = others - others[:, :1] / pivot[0] * pivot
        entering = creation.zeros_like(others[:, :1])
        return shapes.concatenate([others[:, 1:width], entering, others[:, width:]], 1), pivot

    augmented = manipulation.pad(shapes.concatenate([rows, b], 1), ((0, below), (0, 0)))
    start = creation.eye(below, augmented.shape[1], dtype=rows.dtype)
    upper = scan(step, start, augmented)[1][below:]
    return upper[:, :width], upper[:, width:]


def _substituted(upper: Any, b: Any) -> Any:
    def step(later: Any, equation: Any) -> tuple[Any, Any]:
        row, side = equation
        x = (side - (row[1:, None] * later).sum(0)) / row[0]
        return shapes.concatenate([x[None], later])[:-1], x

    start = creation.zeros((upper.shape[1] - 1, b.shape[1]), b.dtype)
    x = scan(step, start, (upper, b), reverse=True)[1]
    return xp.where((upper[:, 0] == 0).any(), np.nan, x)
