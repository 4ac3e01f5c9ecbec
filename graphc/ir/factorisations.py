"""The factorisations: Cholesky and LU, and what `eigenpairs` shares with them.

A node has one value, so those with several results pack them as the rows of one matrix.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.blockwise import Routine
from graphc.ir.node import Node, Params, Type, with_size
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size


class Factorisation(Routine):
    extra_rows = 0

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        (a,) = operands
        assert a.dtype.kind == "f" and a.shape[-2] == a.shape[-1]
        return a.dtype, with_size(a.shape, a.ndim - 2, a.shape[-1] + self.extra_rows)


class Cholesky(Factorisation):
    """The lower factor, from the lower triangle. All NaN unless the matrix is positive definite."""

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        factor = or_nan(np.linalg.cholesky, values[0], values[0].shape)
        is_definite = np.asarray((np.diagonal(factor, 0, -2, -1) > 0).all(-1))
        return np.where(is_definite[..., None, None], factor, np.nan)

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        # L times the lower triangle, with its diagonal halved, of inv(L) dA inv(L).T (Murray 2016).
        # Two of the three steps need only a triangle, and so a third of the work.
        (t,) = tangents
        assert t is not None
        solve = ir.Triangle(lower=True)
        half = ir.TRIANGULAR.of_derivative(node, ir.from_lower(t), solve)
        both = ir.TRIANGULAR.of_derivative(node, ir.swap_last(half), solve._replace(part=ir.BELOW))
        weights = ir.SELECT(ir.on_diagonal(node.shape), *(ir.full_like(t, w) for w in (0.5, 1)))
        columns = ir.swap_last(ir.scale(both, weights))
        multiply = solve._replace(inverts=False, part=ir.ABOVE)
        change = ir.swap_last(ir.TRIANGULAR.of_derivative(node, columns, multiply))
        # The zeros above the diagonal are constants, but products need not pay to know it.
        mask = ir.UNLESS(ir.triangle(node.shape, lower=False, strict=True))
        return ir.WITH_MASK.apply([change, ir.AND(mask, ir.live(change) or mask)])


class Lu(Factorisation):
    """`a[:, order] = L @ U`, where U has a unit diagonal: what LAPACK makes of rows in C's order.

    L and U share n rows. Then comes `order`, and then a row whose product is the sign of `order`.
    It has no derivative: the composites that are made from it have their own rules.
    """

    extra_rows = 2

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        *batch, n, _ = values[0].shape
        extra = np.broadcast_to(np.array([np.arange(n), np.ones(n)], node.dtype), (*batch, 2, n))
        packed = np.concatenate([values[0], extra], -2)
        for k in range(n):
            pivot = k + np.abs(packed[..., k : k + 1, k:]).argmax(-1, keepdims=True)
            moving = packed[..., : n + 1, :]
            chosen = np.take_along_axis(moving, pivot, -1)
            np.put_along_axis(moving, pivot, moving[..., k : k + 1].copy(), -1)
            moving[..., k : k + 1] = chosen
            packed[..., n + 1, k] = np.where(pivot[..., 0, 0] == k, 1, -1)
            row, divisor = packed[..., k : k + 1, k + 1 :], chosen[..., k : k + 1, :]
            row /= np.where(divisor == 0, 1, divisor)
            packed[..., k + 1 : n, k + 1 :] -= chosen[..., k + 1 : n, :] * row
        return packed

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        return None

    def scratch(self, n: Size) -> tuple[Size, Size]:
        return 0, n


CHOLESKY = Cholesky("cholesky")
LU = Lu("lu")


def lu_parts(a: Node) -> tuple[Node, Node, Node]:
    """The two factors of the transpose in one matrix, the order of `a`'s rows, and that order's
    sign. Pivots are thus NumPy's, which do not depend on the scale of each unknown."""
    packed, axis, n = LU(ir.swap_last(a)), a.ndim - 2, a.shape[-1]
    sign = ir.PRODUCT(ir.pick(packed, axis, n + 1), [axis])
    return ir.slice_axis(packed, axis, 0, n), ir.pick(packed, axis, n), sign


def or_nan(factorise: Callable[[Data], Data], a: Data, shape: tuple[int, ...]) -> Data:
    """The result for each matrix, with NaN for those that NumPy refuses."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return factorise(a)
    result = np.full(shape, np.nan, a.dtype)
    for at in np.ndindex(a.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            result[at] = factorise(a[at])
    return result
