"""The polar factors `a = u p` of a matrix that has no more columns than rows.

They are smooth where singular values repeat, as at a rotation, though the singular vectors are
not. So their derivatives come from a Lyapunov equation, which divides by sums and not by gaps.
"""

from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands
from graphc.ir.ops.arithmetic import ADD, DIVIDE, MULTIPLY, combine, times
from graphc.ir.ops.blockwise import Composite
from graphc.ir.ops.elementwise import NOT, SELECT, keep
from graphc.ir.ops.layout import TRANSPOSE
from graphc.ir.ops.leaves import full_like
from graphc.ir.ops.matrices import (
    identity_like,
    matrix_product,
    on_diagonal,
    repeat_along,
    swap_last,
    times_matrix,
)
from graphc.ir.ops.qr import is_negligible
from graphc.ir.ops.svd import SVD, largest_value
from graphc.ir.ops.tuples import PACK, results
from graphc.ir.types import TupleType, Type


class Polar(Composite):
    """u, whose columns are orthonormal, and p, whose eigenvalues are the singular values."""

    def infer(self, operands: Operands, params: Any) -> Type:
        (a,) = operands
        batch, n = a.shape[:-2], a.shape[-1]
        return TupleType(((a.dtype, a.shape), (a.dtype, (*batch, n, n))), batch)

    def expand(self, node: Node) -> Node | None:
        (a,) = node.operands
        left, _, right = results(SVD(a))
        u = matrix_product(left, "ip", right, "iq", "pq")
        return PACK(u, symmetric_part(matrix_product(u, "ki", a, "kj", "ij")))

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        return tangents[0] and PACK(*_changes(node.operands[0], tangents[0]))


class Lyapunov(Composite):
    """The y for which `p y + y p` is the second operand, where p is the first one's factor.

    It is linear in the second operand, and its own transpose.
    """

    class Params(NamedTuple):
        is_skew: bool = False  # if the second operand is, so is y, and p may lack one rank

    def infer(self, operands: Operands, params: Any) -> Type:
        a, x = operands
        assert x.shape == (*a.shape[:-2], a.shape[-1], a.shape[-1])
        return x.dtype, x.shape

    def expand(self, node: Node) -> Node | None:
        a, x = node.operands
        _, values, right = results(SVD(a))
        sums = ADD(*(repeat_along(values, x.shape, axis) for axis in (-1, -2)))
        vanishes = is_negligible(sums, repeat_along(times(2, largest_value(values)), x.shape, -1))
        inverses = SELECT(vanishes, full_like(x, np.nan), DIVIDE(full_like(x, 1), sums))
        if node.params.is_skew:
            inverses = keep(NOT(on_diagonal(x.shape)), inverses)
        return out_of_basis(right, MULTIPLY(in_basis(right, x), inverses))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.of_derivative(node.operands[0], cotangent, params=node.params)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        a, (for_a, for_x) = node.operands[0], tangents
        forcing = [(1.0, for_x)] if for_x else []
        if for_a:
            _, for_p = _changes(a, for_a)
            forcing += [
                (-1.0, times_matrix(for_p, "ik", node, "kj", "ij")),
                (-1.0, times_matrix(for_p, "kj", node, "ik", "ij")),
            ]
        return self.of_derivative(a, combine(forcing), params=node.params)


POLAR = Polar("polar")
LYAPUNOV = Lyapunov("lyapunov")


def symmetric_part(x: Node) -> Node:
    return combine([(0.5, x), (0.5, swap_last(x))])


def in_basis(rows: Node, x: Node) -> Node:
    """The matrix x in the basis of these orthonormal rows. Its transpose shares the work."""
    if x.op is TRANSPOSE and swap_last(x) is x.operands[0]:
        return swap_last(in_basis(rows, x.operands[0]))
    return matrix_product(matrix_product(rows, "ip", x, "pq", "iq"), "iq", rows, "jq", "ij")


def out_of_basis(rows: Node, x: Node) -> Node:
    return in_basis(swap_last(rows), x)


def _changes(a: Node, change: Node) -> tuple[Node, Node]:
    """That of p needs no inverse, so it is finite where a tall matrix lacks one rank."""
    u, p = results(POLAR(a))
    inside = times_matrix(change, "kj", u, "ki", "ij")
    skew = combine([(1, inside), (-1, swap_last(inside))])
    spin = LYAPUNOV.of_derivative(a, skew, params=LYAPUNOV.Params(is_skew=True))
    for_u = times_matrix(spin, "kj", u, "ik", "ij")
    for_p = symmetric_part(combine([(1, inside), (-1, times_matrix(spin, "ik", p, "kj", "ij"))]))
    if a.shape == p.shape:
        return for_u, for_p
    outside = combine([(1, change), (-1, times_matrix(inside, "kj", u, "ik", "ij"))])
    half_inverse = LYAPUNOV(a, identity_like(inside))
    return combine([(1, for_u), (2, times_matrix(outside, "ik", half_inverse, "kj", "ij"))]), for_p
