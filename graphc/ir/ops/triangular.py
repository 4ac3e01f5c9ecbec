"""A triangular matrix, or its inverse, applied to vectors.

The vectors are the rows of the second operand, so each is contiguous and tasks can share them out.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.arithmetic import ADD, DIVIDE, MULTIPLY, add_terms, times
from graphc.ir.ops.blockwise import Blockwise, InLanes, Routine
from graphc.ir.ops.elementwise import NOT, OR, equals, keep
from graphc.ir.ops.layout import is_repeated, reshape, restrict, transpose, varying_axes
from graphc.ir.ops.leaves import full_like
from graphc.ir.ops.masks import mask_of
from graphc.ir.ops.matrices import repeat_along, swap_last, times_matrix, triangle
from graphc.ir.ops.recurrence import reached_along
from graphc.ir.ops.scalarised import (
    entries_of,
    is_small_matrix,
    less_products,
    nan_unless,
    unstacked,
)
from graphc.ir.ops.slicing import stack
from graphc.ir.types import Type, other_axes
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size, product

BELOW, WHOLE, ABOVE = -1, 0, 1


class Triangle(NamedTuple):
    """How a triangular matrix is applied. The other triangle is never read."""

    transposed: bool = False
    lower: bool = True
    unit: bool = False  # the diagonal is taken to be ones
    inverts: bool = True
    # Unless WHOLE, the vectors form a square, and they and the result are zero outside this part.
    part: int = WHOLE


class OnVectors(Blockwise):
    """Linear in the vectors. `params.transposed` says which way the matrix is applied."""

    def infer(self, operands: Operands, params: Any) -> Type:
        a, b = operands
        assert a.dtype == b.dtype and a.shape == (*b.shape[:-2], b.shape[-1], b.shape[-1])
        return b.dtype, b.shape

    def free_axes(self, node: Node) -> int:
        return node.ndim - 1

    def simplify(self, node: Node) -> Node | None:
        """Vectors that meet copies of one matrix go through it together."""
        (a, b), count = node.operands, self.batch_axes(node)
        own = [axis for axis in varying_axes([a]) if axis < count]
        simpler = super().simplify(node)
        if simpler or len(own) == count or self.free_axes(node) == count:
            return simpler
        order = (*own, *other_axes(b.ndim, own))
        b = transpose(b, order)
        vectors = reshape(b, (*b.shape[: len(own)], product(b.shape[len(own) : -1]), b.shape[-1]))
        x = self.apply([restrict(a, [*own, count, count + 1]), vectors], node.params)
        return transpose(reshape(x, b.shape), map(order.index, range(b.ndim)))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        params = node.params._replace(transposed=not node.params.transposed)
        return self.of_derivative(node.operands[0], cotangent, params=params)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        for_a, for_b = tangents
        forcing = add_terms([for_a and times(-1, _applied(for_a, node, node.params)), for_b])
        return forcing and self.of_derivative(node.operands[0], forcing, params=node.params)


class Triangular(OnVectors, Routine):
    """A solve with a zero on the diagonal is all NaN."""

    Params = Triangle
    symbols = ("trsm", "trmm")
    shares_vectors = True
    in_lanes = InLanes(1, alone=48, together=48)

    def free_axes(self, node: Node) -> int:
        return node.ndim - (2 if node.params.part else 1)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        how, (a, b) = node.params, values
        cut: Any = {BELOW: np.tril, WHOLE: np.array, ABOVE: np.triu}[how.part]
        a, x, n = np.tril(a) if how.lower else np.triu(a), cut(b), b.shape[-1]
        if how.unit:
            a[..., range(n), range(n)] = 1
        a = a.swapaxes(-1, -2) if how.transposed else a
        if not how.inverts:
            return cut(x @ a.swapaxes(-1, -2))
        is_forward = how.lower != how.transposed
        for i in range(n) if is_forward else reversed(range(n)):
            known = slice(i) if is_forward else slice(i + 1, n)
            x[..., i] -= (x[..., known] @ a[..., i, known, None])[..., 0]
            x[..., i] /= a[..., i, i, None]
        is_singular = (np.diagonal(a, 0, -2, -1) == 0).any(-1)
        return cut(np.where(is_singular[..., None, None], np.nan, x))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        """Unknowns that come after all those in use were discarded, and so was their right side."""
        how, axis, mask = node.params, node.ndim - 1, mask_of(cotangent)
        share = super().transpose(node, cotangent, position)
        if how.part or mask is None or is_repeated(mask, axis):
            return share
        is_needed = OR(mask, reached_along(mask, axis, how.lower != how.transposed))
        return keep(is_needed, share)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        how, (a, b), (for_a, for_b) = node.params, node.operands, tangents
        for_a = for_a and keep(triangle(a.shape, how.lower, strict=how.unit), for_a)
        if how.inverts and not how.part:
            return super().tangent(node, [for_a, for_b])
        if for_a:
            whole, b = how._replace(part=WHOLE), only_part(b, how.part)
            change = _applied(for_a, triangular(a, b, whole) if how.inverts else b, how)
            if how.inverts:
                change = times(-1, self.of_derivative(a, change, params=whole))
            for_a = only_part(change, how.part)
        return add_terms([for_a, for_b and self.of_derivative(a, for_b, params=how)])

    def arguments(self, node: Node) -> dict[str, Size]:
        return {"n": node.shape[-1], "first": 0, "count": node.shape[-2]} | super().arguments(node)

    def operations(self, node: Node) -> Size:
        return 0 if node.params.part else product(node.shape) * node.shape[-1]

    def scalarise(self, node: Node) -> Node | None:
        return _on_entries(node) if is_small_matrix(node) else None


TRIANGULAR = Triangular("triangular")


def triangular(a: Node, vectors: Node, how: Triangle) -> Node:
    return TRIANGULAR.apply((a, vectors), how)


def only_part(x: Node, part: int) -> Node:
    return keep(triangle(x.shape, lower=part == BELOW), x) if part else x


def _applied(change: Node, vectors: Node, params: Any) -> Node:
    """The change in a matrix, applied to each vector."""
    return times_matrix(change, "ji" if params.transposed else "ij", vectors, "kj", "ki")


def _on_entries(node: Node) -> Node:
    how, (matrix, vectors) = node.params, node.operands
    x = unstacked(only_part(vectors, how.part), node.ndim - 1)
    rows = entries_of(swap_last(matrix) if how.transposed else matrix)
    a = [[repeat_along(entry, x[0].shape, -1) for entry in row] for row in rows]
    diagonal = [full_like(x[0], 1) if how.unit else row[i] for i, row in enumerate(a)]
    is_regular = NOT(functools.reduce(OR, (equals(entry, 0) for entry in diagonal)))
    (divisors,) = nan_unless(is_regular, [diagonal])
    order = list(range(len(a)))[:: 1 if how.lower != how.transposed else -1]
    y = list(x)
    for count, i in enumerate(order):
        if how.inverts:
            rest = less_products(x[i], ((a[i][j], y[j]) for j in order[:count]))
            y[i] = DIVIDE(rest, divisors[i])
        else:
            terms = (MULTIPLY(a[i][j], x[j]) for j in order[:count])
            y[i] = functools.reduce(ADD, terms, MULTIPLY(diagonal[i], x[i]))
    return only_part(stack(y, node.ndim - 1), how.part)
