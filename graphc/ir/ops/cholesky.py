"""The Cholesky factorisation."""

from typing import Any

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.arithmetic import DIVIDE, scale
from graphc.ir.ops.blockwise import InLanes, Routine, or_nan
from graphc.ir.ops.elementwise import AND, LESS, SELECT, UNLESS
from graphc.ir.ops.functions import SQRT
from graphc.ir.ops.hints import WITH_MASK
from graphc.ir.ops.leaves import full_like, zeros_like
from graphc.ir.ops.masks import mask_of
from graphc.ir.ops.matrices import from_lower, on_diagonal, swap_last, triangle
from graphc.ir.ops.scalarised import (
    Entries,
    entries_of,
    is_small_matrix,
    less_products,
    matrix_of,
    nan_unless,
)
from graphc.ir.ops.triangular import ABOVE, BELOW, TRIANGULAR, Triangle
from graphc.ir.types import Type
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size, product


class Cholesky(Routine):
    """The lower factor, from the lower triangle. All NaN unless the matrix is positive definite."""

    symbols = ("potrf",)
    in_lanes = InLanes(0.5, alone=18, together=112)

    def infer(self, operands: Operands, params: Any) -> Type:
        (a,) = operands
        assert a.dtype.kind == "f" and a.shape[-2] == a.shape[-1]
        return a.dtype, a.shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        (factor,) = or_nan(lambda a: [np.linalg.cholesky(a)], values[0], values[0].shape)
        is_definite = np.asarray((np.diagonal(factor, 0, -2, -1) > 0).all(-1))
        return np.where(is_definite[..., None, None], factor, np.nan)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        # L times the lower triangle, with its diagonal halved, of inv(L) dA inv(L).T (Murray 2016).
        # Two of the three steps need only a triangle, and so a third of the work.
        (t,) = tangents
        assert t is not None
        solve = Triangle(lower=True)
        half = TRIANGULAR.of_derivative(node, from_lower(t), params=solve)
        both = TRIANGULAR.of_derivative(node, swap_last(half), params=solve._replace(part=BELOW))
        weights = SELECT(on_diagonal(node.shape), *(full_like(t, w) for w in (0.5, 1)))
        columns = swap_last(scale(both, weights))
        multiply = solve._replace(inverts=False, part=ABOVE)
        change = swap_last(TRIANGULAR.of_derivative(node, columns, params=multiply))
        # The zeros above the diagonal are constants, but products need not pay to know it.
        mask = UNLESS(triangle(node.shape, lower=False, strict=True))
        return WITH_MASK(change, AND(mask, mask_of(change) or mask))

    def operations(self, node: Node) -> Size:
        return product(node.shape) * node.shape[-1] // 3

    def scalarise(self, node: Node) -> Node | None:
        return matrix_of(_on_entries(entries_of(*node.operands))) if is_small_matrix(node) else None


CHOLESKY = Cholesky("cholesky")


def _on_entries(a: Entries) -> Entries:
    factor = [[zeros_like(x) for x in row] for row in a]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = less_products(a[i][j], zip(row[:j], factor[j], strict=False))
            row[j] = SQRT(rest) if i == j else DIVIDE(rest, factor[j][j])
    last = factor[-1][-1]  # any earlier failure reaches it
    return nan_unless(LESS(zeros_like(last), last), factor)
