"""A matrix, or its inverse, applied to vectors.

The vectors are the rows of the second operand, so each is contiguous and tasks can share them out.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.ir.blockwise import Blockwise, Composite, Routine
from graphc.ir.node import Node, Params, Type
from graphc_runtime.dtypes import INT64, Data
from graphc_runtime.sizes import product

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
    """Linear in the vectors. The first parameter says whether the matrix is transposed."""

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        a, b = operands
        assert a.dtype == b.dtype and a.shape == (*b.shape[:-2], b.shape[-1], b.shape[-1])
        return b.dtype, b.shape

    def free_axes(self, node: Node) -> int:
        return node.ndim - 1

    def simplify(self, node: Node) -> Node | None:
        """Vectors that meet copies of one matrix go through it together."""
        (a, b), count = node.operands, self.batch_axes(node)
        own = [axis for axis in ir.varying_axes([a]) if axis < count]
        simpler = super().simplify(node)
        if simpler or len(own) == count or self.free_axes(node) == count:
            return simpler
        order = (*own, *ir.other_axes(b.ndim, own))
        b = ir.transpose(b, order)
        vectors = ir.reshape(
            b, (*b.shape[: len(own)], product(b.shape[len(own) : -1]), b.shape[-1])
        )
        x = self.apply([ir.restrict(a, [*own, count, count + 1]), vectors], node.params)
        return ir.transpose(ir.reshape(x, b.shape), map(order.index, range(b.ndim)))

    def of_derivative(self, a: Node, derivative: Node, params: Params) -> Node:
        """The operation on vectors that are a derivative. Discarded ones stay zero."""
        weight, derivative = ir.split_weight(derivative)
        operands = (a, derivative)
        value = self.apply(operands, tuple(params))
        like = Node(self, operands, tuple(params))  # `value` may have been simplified
        return ir.times(weight, ir.unless_discarded(derivative, value, self.free_axes(like)))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        transposed, *rest = node.params
        return self.of_derivative(node.operands[0], cotangent, (not transposed, *rest))

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        for_a, for_b = tangents
        forcing = ir.add_terms([for_a and ir.times(-1, _applied(for_a, node, node.params)), for_b])
        return forcing and self.of_derivative(node.operands[0], forcing, node.params)


class Triangular(OnVectors, Routine):
    """`params` are those of a `Triangle`. A solve with a zero on the diagonal is all NaN."""

    def free_axes(self, node: Node) -> int:
        return node.ndim - (2 if Triangle(*node.params).part else 1)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        how, (a, b) = Triangle(*node.params), values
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
        how, axis, mask = Triangle(*node.params), node.ndim - 1, ir.live(cotangent)
        share = super().transpose(node, cotangent, position)
        if how.part or mask is None or ir.is_repeated(mask, axis):
            return share
        is_needed = ir.OR(mask, ir.reached_along(mask, axis, how.lower != how.transposed))
        return ir.keep(is_needed, share)

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        how, (a, b), (for_a, for_b) = Triangle(*node.params), node.operands, tangents
        for_a = for_a and ir.keep(ir.triangle(a.shape, how.lower, strict=how.unit), for_a)
        if how.inverts and not how.part:
            return super().tangent(node, [for_a, for_b])
        if for_a:
            whole, b = how._replace(part=WHOLE), only_part(b, how.part)
            change = _applied(for_a, triangular(a, b, whole) if how.inverts else b, how)
            change = ir.times(-1, self.of_derivative(a, change, whole)) if how.inverts else change
            for_a = only_part(change, how.part)
        return ir.add_terms([for_a, for_b and self.of_derivative(a, for_b, how)])


class Solve(OnVectors, Composite):
    """With any square matrix. All solves with one matrix expand to the same node for its LU."""

    def expand(self, node: Node) -> Node:
        factors, order, _ = ir.lu_parts(node.operands[0])
        return lu_solve(factors, order, node.operands[1], *node.params)


TRIANGULAR = Triangular("triangular")
SOLVE = Solve("solve")


def triangular(a: Node, vectors: Node, how: Triangle) -> Node:
    return TRIANGULAR.apply((a, vectors), tuple(how))


def solve(a: Node, vectors: Node) -> Node:
    return SOLVE.apply((a, vectors), (False,))


def lu_solve(factors: Node, order: Node, vectors: Node, transposed: bool) -> Node:
    """With what `lu_parts` gives."""
    lower, upper = Triangle(not transposed), Triangle(not transposed, lower=False, unit=True)
    if not transposed:
        vectors = _permuted(vectors, order, undo=False)
        return triangular(factors, triangular(factors, vectors, upper), lower)
    vectors = triangular(factors, triangular(factors, vectors, lower), upper)
    return _permuted(vectors, order, undo=True)


def only_part(x: Node, part: int) -> Node:
    return ir.keep(ir.triangle(x.shape, lower=part == BELOW), x) if part else x


def _applied(change: Node, vectors: Node, params: Params) -> Node:
    """The change in a matrix, applied to each vector."""
    return ir.times_matrix(change, "ji" if params[0] else "ij", vectors, "kj", "ki")


def _permuted(vectors: Node, order: Node, undo: bool) -> Node:
    """`vectors[..., order]`, or the vectors that this would make the given ones of."""
    last, n = vectors.ndim - 1, vectors.shape[-1]
    if not ir.is_small_matrix(vectors):
        order = ir.ARGSORT(order) if undo else ir.cast(order, INT64)
        return ir.reorder(vectors, ir.repeat_along(order, vectors.shape, -2))
    assert isinstance(n, int)
    order = ir.repeat_along(order, vectors.shape, -2)
    entries, places = ([ir.pick(x, last, i) for i in range(n)] for x in (vectors, order))
    results = [entries[0]] * n
    for i in range(n):  # by selects, which stay in lanes
        for j in range(1, n):
            place, wanted = (places[j], i) if undo else (places[i], j)
            is_chosen = ir.EQUAL(place, ir.full_like(place, wanted))
            results[i] = ir.SELECT(is_chosen, entries[j], results[i])
    return ir.stack(results, last)
