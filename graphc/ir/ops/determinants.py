"""The determinant and its derivatives, which exist at singular matrices too."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands
from graphc.ir.ops.arithmetic import MULTIPLY, SUBTRACT, add_terms, scale, times
from graphc.ir.ops.blockwise import Composite
from graphc.ir.ops.custom import SURROGATE
from graphc.ir.ops.elementwise import EQUAL, LESS, NOT, SELECT, XOR, cast, keep
from graphc.ir.ops.functions import ABSOLUTE, EXP, LOG, SIGN
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import full, full_like, zeros_like
from graphc.ir.ops.lu import SOLVE, lu_parts, lu_solve
from graphc.ir.ops.matrices import identity_like, main_diagonal, on_diagonal, repeat_along
from graphc.ir.ops.reductions import PRODUCT, SUM
from graphc.ir.ops.slicing import pick, stack
from graphc.ir.types import Type, other_axes

# Up to this size, higher derivatives come from the polynomial, which needs no pivots. Its minors of
# 2 by 2 are as accurate as a factorisation's, but larger ones cancel more with each row.
LARGEST_POLYNOMIAL = 4


class Determinant(Composite):
    class Params(NamedTuple):
        is_logarithm: bool = False  # of its magnitude

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, operands[0].shape[:-2]

    def expand(self, node: Node) -> Node | None:
        factors, _, sign = lu_parts(node.operands[0])
        pivots = main_diagonal(factors)
        if node.params.is_logarithm:
            return SUM(LOG(ABSOLUTE(pivots)), [node.ndim])
        return MULTIPLY(sign, _product_in_range(pivots))

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (a,), (t,) = node.operands, tangents
        slopes = SOLVE(a, identity_like(a)) if node.params.is_logarithm else COFACTORS(a)
        if a.shape[-1] == LARGEST_POLYNOMIAL and not node.params.is_logarithm:
            slopes = SURROGATE(slopes, _polynomial_cofactors(a))
        return t and SUM(scale(t, slopes), [node.ndim, node.ndim + 1])


class Cofactors(Composite):
    """The determinant's gradient at the first operand, differentiated along each of the others.

    Derivatives are symmetric in their directions, so a transpose only replaces one of those.
    """

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, operands[0].shape

    def expand(self, node: Node) -> Node | None:
        return _cofactors_along(node.operands[0], node.operands[1:])

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        return add_terms(t and self.transpose(node, t, i) for i, t in enumerate(tangents))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        others = [x for i, x in enumerate(node.operands) if i == 0 or i != position]
        return self.of_derivative(*others, cotangent)


DETERMINANT = Determinant("determinant")
COFACTORS = Cofactors("cofactors")


def determinant(a: Node, is_logarithm: bool = False) -> Node:
    n, value = a.shape[-1], DETERMINANT(a, is_logarithm=is_logarithm)
    if is_logarithm or not isinstance(n, int) or n >= LARGEST_POLYNOMIAL:
        return value
    polynomial = minor(a, range(n), range(n))
    return polynomial if n < 2 else SURROGATE(value, polynomial)


def determinant_sign(a: Node) -> Node:
    factors, _, sign = lu_parts(a)
    return MULTIPLY(sign, PRODUCT(SIGN(main_diagonal(factors)), [sign.ndim]))


def minor(a: Node, rows: Sequence[int], columns: Sequence[int]) -> Node:
    """The determinant of these rows and columns as a polynomial, by expansion along each row."""

    @functools.cache
    def of_first_rows(kept: tuple[int, ...]) -> Node:
        row = pick(a, a.ndim - 2, rows[len(kept) - 1])
        terms = [pick(row, a.ndim - 2, column) for column in kept]
        if len(kept) > 1:
            minors = (of_first_rows(kept[:i] + kept[i + 1 :]) for i in range(len(kept)))
            terms = list(map(MULTIPLY, terms, minors))
        return functools.reduce(lambda total, term: SUBTRACT(term, total), terms)

    return of_first_rows(tuple(columns)) if columns else full(1, a.dtype, a.shape[:-2])


def _product_in_range(pivots: Node) -> Node:
    """The product of each row, which leaves the range of its type only if the result does."""
    axis = pivots.ndim - 1
    if pivots.shape[axis] in (0, 1, 2):
        return PRODUCT(pivots, [axis])
    if pivots.shape[axis] == 3:  # the first is joined by the factor that brings it nearer to 1
        a, b, c = (pick(pivots, axis, i) for i in range(3))
        is_small = LESS(ABSOLUTE(a), full_like(a, 1))
        takes_b = XOR(is_small, LESS(ABSOLUTE(b), ABSOLUTE(c)))
        return MULTIPLY(MULTIPLY(a, SELECT(takes_b, b, c)), SELECT(takes_b, c, b))
    logarithms = LOG(ABSOLUTE(pivots))
    reach, most = SUM(ABSOLUTE(logarithms), [axis]), -np.log(np.finfo(pivots.dtype).tiny)
    wide = MULTIPLY(PRODUCT(SIGN(pivots), [axis]), EXP(SUM(logarithms, [axis])))
    return SELECT(LESS(reach, full_like(reach, most)), PRODUCT(pivots, [axis]), wide)


def _polynomial_cofactors(a: Node) -> Node:
    others = [other_axes(LARGEST_POLYNOMIAL, [i]) for i in range(LARGEST_POLYNOMIAL)]
    entries = [
        [times((-1) ** (i + j), minor(a, rows, columns)) for j, columns in enumerate(others)]
        for i, rows in enumerate(others)
    ]
    return stack([stack(row, a.ndim - 2) for row in entries], a.ndim - 2)


def _cofactors_along(a: Node, directions: Sequence[Node]) -> Node:
    """A determinant is linear in each row, so its derivative is a sum over the rows, each replaced
    in turn by the direction's. Every direction therefore multiplies the work by n."""
    if not directions:
        return _cofactors(a)
    shape = (*a.shape, a.shape[-1])
    is_replaced = repeat_along(on_diagonal(a.shape), shape, -1)
    matrix, first, *rest = (repeat_along(x, shape, -3) for x in (a, *directions))
    rest = [keep(NOT(is_replaced), x) for x in rest]
    terms = _cofactors_along(SELECT(is_replaced, first, matrix), rest)
    return SUM(keep(NOT(is_replaced), terms), [a.ndim - 2])


def _cofactors(a: Node) -> Node:
    """The determinant times the inverse's transpose. From one factorisation their errors cancel,
    however small a pivot is, so one that is zero can be made as small as a rounding error."""
    factors, order, sign = lu_parts(a)
    scales, pivots = SUM(ABSOLUTE(a), [a.ndim - 2]), main_diagonal(factors)
    is_empty = EQUAL(scales, zeros_like(scales))
    rounding = MULTIPLY(scales, full_like(scales, np.finfo(a.dtype).eps / 8))
    least = SELECT(is_empty, full_like(scales, 1), rounding)
    pivots = SELECT(EQUAL(pivots, zeros_like(pivots)), least, pivots)
    factors = SELECT(on_diagonal(a.shape), repeat_along(pivots, a.shape, -1), factors)
    volume = MULTIPLY(sign, _product_in_range(pivots))
    inverse = lu_solve(factors, order, identity_like(a), transposed=False)
    result = MULTIPLY(broadcast(volume, a.shape, range(sign.ndim)), inverse)
    # A column of zeros has no scale; but it leaves its own cofactors alone, and zeroes all others.
    own = cast(is_empty, a.dtype)
    is_only = EQUAL(own, repeat_along(SUM(own, [sign.ndim]), own.shape, -1))
    return keep(repeat_along(is_only, a.shape, -2), result)
