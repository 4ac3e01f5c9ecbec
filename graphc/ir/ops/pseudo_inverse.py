"""The pseudo-inverse of a matrix that has no more columns than rows, applied to vectors.

Singular values up to `rcond` times the largest are dropped. The result is smooth wherever none
crosses that cutoff, though they repeat. So its derivatives do not go through those of the singular
vectors. They follow Golub and Pereyra (1973), after `Truncation` has allowed for dropped values
that are not zero.
"""

from typing import Any, NamedTuple

from graphc.ir.node import MaybeNodes, Node, Operands
from graphc.ir.ops.arithmetic import ADD, DIVIDE, MULTIPLY, SUBTRACT, add_terms, times
from graphc.ir.ops.blockwise import Composite
from graphc.ir.ops.elementwise import LESS, LESS_EQUAL, NOT, cast, keep
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import full_like, size_value
from graphc.ir.ops.matrices import (
    matrix_product,
    on_diagonal,
    repeat_along,
    swap_last,
    times_matrix,
)
from graphc.ir.ops.reductions import SUM
from graphc.ir.ops.svd import SVD, largest_value
from graphc.ir.ops.tuples import results
from graphc.ir.types import Type
from graphc_runtime.dtypes import INT64
from graphc_runtime.sizes import Size


class PseudoSolve(Composite):
    """The operands are the matrix, an `rcond` for each matrix, and a vector in each row."""

    class Params(NamedTuple):
        transposed: bool = False

    is_rowwise = True

    def infer(self, operands: Operands, params: Any) -> Type:
        a, rcond, rows = operands
        given, found = a.shape[-2:][:: -1 if params.transposed else 1]
        assert a.dtype == rcond.dtype == rows.dtype and rows.shape[-1] == given
        assert a.shape[:-2] == rcond.shape == rows.shape[:-2]
        return a.dtype, (*rows.shape[:-1], found)

    def expand(self, node: Node) -> Node | None:
        a, rcond, rows = node.operands
        left, values, right = results(SVD(a))
        first, second = (right, left) if node.params.transposed else (left, right)
        parts = matrix_product(rows, "kp", first, "ip", "ki")
        parts = MULTIPLY(parts, repeat_along(_inverses(values, rcond), parts.shape, -2))
        return matrix_product(parts, "ki", second, "iq", "kq")

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        a, rcond, _ = node.operands
        return self.of_derivative(
            a, rcond, cotangent, params=self.Params(not node.params.transposed)
        )

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        # With X the pseudo-inverse, r = b - A x and z = dA' X' x:
        # dx = X (db - dA x + X' dA' r - A z) + z.
        (a, rcond, b), (for_a, _, for_b) = node.operands, tangents
        transposed = node.params.transposed
        if for_a is None:
            return for_b and self.of_derivative(a, rcond, for_b, params=node.params)
        change, axes = truncated_change(a, rcond, for_a), "ji" if transposed else "ij"
        residual = SUBTRACT(b, matrix_product(a, axes, node, "kj", "ki"))
        residual = _unless_spanned(a, rcond, b.shape[-1], residual)
        tilt = times_matrix(change, axes, residual, "ki", "kj")
        z = times_matrix(change, axes, self(a, rcond, node, transposed=not transposed), "ki", "kj")
        z = _unless_spanned(a, rcond, node.shape[-1], z)
        forcing = add_terms(
            [
                for_b,
                times(-1, times_matrix(change, axes, node, "kj", "ki")),
                self.of_derivative(a, rcond, tilt, params=self.Params(not transposed)),
                times(-1, times_matrix(z, "kj", a, axes, "ki")),
            ]
        )
        assert forcing is not None
        return add_terms([self.of_derivative(a, rcond, forcing, params=node.params), z])


class Truncation(Composite):
    """The change in a matrix's kept part, as far as the pseudo-inverse sees it.

    The operands are the matrix, `rcond`, the pseudo-inverse's transpose Y, the dropped part D, and
    a change E in the whole matrix. The result is the W for which

        W = E + Y W' D + D W' Y.

    It is linear in E, and its own transpose. Derivatives go through that equation, while the value
    comes from the first two operands, since singular vectors take it apart into pairs of entries.
    """

    def infer(self, operands: Operands, params: Any) -> Type:
        assert len({x.type for x in (operands[0], *operands[2:])}) == 1
        return operands[0].dtype, operands[0].shape

    def expand(self, node: Node) -> Node | None:
        a, rcond, *_, change = node.operands
        left, values, right = results(SVD(a))
        ratios = MULTIPLY(
            repeat_along(_inverses(values, rcond), right.shape, -1),
            repeat_along(keep(_is_dropped(values, rcond), values), right.shape, -2),
        )
        ratios = ADD(ratios, swap_last(ratios))
        inside = matrix_product(change, "pq", left, "ip", "iq")
        inside = matrix_product(inside, "iq", right, "jq", "ij")
        gains = DIVIDE(ratios, SUBTRACT(full_like(ratios, 1), MULTIPLY(ratios, ratios)))
        extra = MULTIPLY(gains, ADD(swap_last(inside), MULTIPLY(ratios, inside)))
        extra = matrix_product(extra, "ij", right, "jq", "iq")
        return ADD(change, matrix_product(extra, "iq", left, "ip", "pq"))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.of_derivative(*node.operands[:-1], cotangent)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (*_, inverse, dropped, _), (*_, for_inverse, for_dropped, for_change) = (
            node.operands,
            tangents,
        )
        terms = [for_change]
        for t, other in [(for_inverse, dropped), (for_dropped, inverse)]:
            if t is not None:
                after = matrix_product(node, "pi", other, "pq", "iq")
                before = times_matrix(t, "pq", node, "pi", "iq")
                terms.append(times_matrix(t, "pi", after, "iq", "pq"))
                terms.append(times_matrix(before, "iq", other, "pi", "pq"))
        forcing = add_terms(terms)
        return forcing and self.of_derivative(*node.operands[:-1], forcing)


PSEUDO_SOLVE = PseudoSolve("pseudo_solve")
TRUNCATION = Truncation("truncation")


def pseudo_inverse(a: Node, rcond: Node) -> Node:
    identity = cast(on_diagonal((*rcond.shape, a.shape[-1], a.shape[-1])), a.dtype)
    return PSEUDO_SOLVE(a, rcond, identity, transposed=True)


def rank_threshold(values: Node, rcond: Node) -> Node:
    """What each singular value must exceed to be kept."""
    return MULTIPLY(largest_value(values), repeat_along(rcond, values.shape, -1))


def _is_dropped(values: Node, rcond: Node) -> Node:
    """NaN is not, so that it reaches the result."""
    return LESS_EQUAL(values, rank_threshold(values, rcond))


def _inverses(values: Node, rcond: Node) -> Node:
    return keep(NOT(_is_dropped(values, rcond)), DIVIDE(full_like(values, 1), values))


def _unless_spanned(a: Node, rcond: Node, rank: Size, x: Node) -> Node:
    """For a term that cancels if the matrix has this rank. What rounding left of it would be
    magnified by a power of the condition number."""
    kept = SUM(cast(NOT(_is_dropped(results(SVD(a))[1], rcond)), INT64), [rcond.ndim])
    is_less = LESS(kept, broadcast(size_value(rank), kept.shape, ()))
    return keep(broadcast(is_less, x.shape, range(rcond.ndim)), x)


def truncated_change(a: Node, rcond: Node, change: Node) -> Node:
    """`Truncation` of a change in the matrix."""
    kept = matrix_product(a, "pi", PSEUDO_SOLVE(a, rcond, swap_last(a)), "qi", "pq")
    dropped = _unless_spanned(a, rcond, a.shape[-1], SUBTRACT(a, kept))
    fixed = a, rcond, swap_last(pseudo_inverse(a, rcond)), dropped
    return TRUNCATION.of_derivative(*fixed, change)
