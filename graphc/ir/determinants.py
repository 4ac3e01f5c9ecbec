"""The determinant and its derivatives, which exist at singular matrices too."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from graphc import ir
from graphc.ir.blockwise import Composite
from graphc.ir.node import Node, Params, Type

# Up to this size, higher derivatives come from the polynomial, which needs no pivots. Its minors of
# 2 by 2 are as accurate as a factorisation's, but larger ones cancel more with each row.
LARGEST_POLYNOMIAL = 4


class Determinant(Composite):
    """If `params[0]` says so, the logarithm of its magnitude."""

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return operands[0].dtype, operands[0].shape[:-2]

    def expand(self, node: Node) -> Node:
        factors, _, sign = ir.lu_parts(node.operands[0])
        pivots = ir.main_diagonal(factors)
        if node.params[0]:
            return ir.SUM(ir.LOG(ir.ABSOLUTE(pivots)), [node.ndim])
        return ir.MULTIPLY(sign, _product_in_range(pivots))

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (a,), (t,) = node.operands, tangents
        slopes = ir.solve(a, ir.identity_like(a)) if node.params[0] else COFACTORS(a)
        if a.shape[-1] == LARGEST_POLYNOMIAL and not node.params[0]:
            slopes = ir.SURROGATE(slopes, _polynomial_cofactors(a))
        return t and ir.SUM(ir.scale(t, slopes), [node.ndim, node.ndim + 1])


class Cofactors(Composite):
    """The determinant's gradient at the first operand, differentiated along each of the others.

    Derivatives are symmetric in their directions, so a transpose only replaces one of those.
    """

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return operands[0].dtype, operands[0].shape

    def expand(self, node: Node) -> Node:
        return _cofactors_along(node.operands[0], node.operands[1:])

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        return ir.add_terms(t and self.transpose(node, t, i) for i, t in enumerate(tangents))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        others = [x for i, x in enumerate(node.operands) if i == 0 or i != position]
        return ir.unless_discarded(cotangent, self(*others, cotangent), self.free_axes(node))


DETERMINANT = Determinant("determinant")
COFACTORS = Cofactors("cofactors")


def determinant(a: Node, is_logarithm: bool = False) -> Node:
    n, value = a.shape[-1], DETERMINANT.apply((a,), (is_logarithm,))
    if is_logarithm or not isinstance(n, int) or n >= LARGEST_POLYNOMIAL:
        return value
    polynomial = minor(a, range(n), range(n))
    return polynomial if n < 2 else ir.SURROGATE(value, polynomial)


def determinant_sign(a: Node) -> Node:
    factors, _, sign = ir.lu_parts(a)
    return ir.MULTIPLY(sign, ir.PRODUCT(ir.SIGN(ir.main_diagonal(factors)), [sign.ndim]))


def minor(a: Node, rows: Sequence[int], columns: Sequence[int]) -> Node:
    """The determinant of these rows and columns as a polynomial, by expansion along each row."""

    @functools.cache
    def of_first_rows(kept: tuple[int, ...]) -> Node:
        row = ir.pick(a, a.ndim - 2, rows[len(kept) - 1])
        terms = [ir.pick(row, a.ndim - 2, column) for column in kept]
        if len(kept) > 1:
            minors = (of_first_rows(kept[:i] + kept[i + 1 :]) for i in range(len(kept)))
            terms = list(map(ir.MULTIPLY, terms, minors))
        return functools.reduce(lambda total, term: ir.SUBTRACT(term, total), terms)

    return of_first_rows(tuple(columns)) if columns else ir.full(1, a.dtype, a.shape[:-2])


def _product_in_range(pivots: Node) -> Node:
    """The product of each row, which leaves the range of its type only if the result does."""
    axis = pivots.ndim - 1
    if pivots.shape[axis] in (0, 1, 2):
        return ir.PRODUCT(pivots, [axis])
    if pivots.shape[axis] == 3:  # the first is joined by the factor that brings it nearer to 1
        a, b, c = (ir.pick(pivots, axis, i) for i in range(3))
        is_small = ir.LESS(ir.ABSOLUTE(a), ir.full_like(a, 1))
        takes_b = ir.XOR(is_small, ir.LESS(ir.ABSOLUTE(b), ir.ABSOLUTE(c)))
        return ir.MULTIPLY(ir.MULTIPLY(a, ir.SELECT(takes_b, b, c)), ir.SELECT(takes_b, c, b))
    logarithms = ir.LOG(ir.ABSOLUTE(pivots))
    reach, most = ir.SUM(ir.ABSOLUTE(logarithms), [axis]), -np.log(np.finfo(pivots.dtype).tiny)
    wide = ir.MULTIPLY(ir.PRODUCT(ir.SIGN(pivots), [axis]), ir.EXP(ir.SUM(logarithms, [axis])))
    return ir.SELECT(ir.LESS(reach, ir.full_like(reach, most)), ir.PRODUCT(pivots, [axis]), wide)


def _polynomial_cofactors(a: Node) -> Node:
    others = [ir.other_axes(LARGEST_POLYNOMIAL, [i]) for i in range(LARGEST_POLYNOMIAL)]
    entries = [
        [ir.times((-1) ** (i + j), minor(a, rows, columns)) for j, columns in enumerate(others)]
        for i, rows in enumerate(others)
    ]
    return ir.stack([ir.stack(row, a.ndim - 2) for row in entries], a.ndim - 2)


def _cofactors_along(a: Node, directions: Sequence[Node]) -> Node:
    """A determinant is linear in each row, so its derivative is a sum over the rows, each replaced
    in turn by the direction's. Every direction therefore multiplies the work by n."""
    if not directions:
        return _cofactors(a)
    shape = (*a.shape, a.shape[-1])
    is_replaced = ir.repeat_along(ir.on_diagonal(a.shape), shape, -1)
    matrix, first, *rest = (ir.repeat_along(x, shape, -3) for x in (a, *directions))
    rest = [ir.keep(ir.NOT(is_replaced), x) for x in rest]
    terms = _cofactors_along(ir.SELECT(is_replaced, first, matrix), rest)
    return ir.SUM(ir.keep(ir.NOT(is_replaced), terms), [a.ndim - 2])


def _cofactors(a: Node) -> Node:
    """The determinant times the inverse's transpose. From one factorisation their errors cancel,
    however small a pivot is, so one that is zero can be made as small as a rounding error."""
    factors, order, sign = ir.lu_parts(a)
    scales, pivots = ir.SUM(ir.ABSOLUTE(a), [a.ndim - 2]), ir.main_diagonal(factors)
    is_empty = ir.EQUAL(scales, ir.zeros_like(scales))
    rounding = ir.MULTIPLY(scales, ir.full_like(scales, np.finfo(a.dtype).eps / 8))
    least = ir.SELECT(is_empty, ir.full_like(scales, 1), rounding)
    pivots = ir.SELECT(ir.EQUAL(pivots, ir.zeros_like(pivots)), least, pivots)
    factors = ir.SELECT(ir.on_diagonal(a.shape), ir.repeat_along(pivots, a.shape, -1), factors)
    volume = ir.MULTIPLY(sign, _product_in_range(pivots))
    inverse = ir.lu_solve(factors, order, ir.identity_like(a), transposed=False)
    result = ir.MULTIPLY(ir.broadcast(volume, a.shape, range(sign.ndim)), inverse)
    # A column of zeros has no scale; but it leaves its own cofactors alone, and zeroes all others.
    own = ir.cast(is_empty, a.dtype)
    is_only = ir.EQUAL(own, ir.repeat_along(ir.SUM(own, [sign.ndim]), own.shape, -1))
    return ir.keep(ir.repeat_along(is_only, a.shape, -2), result)
