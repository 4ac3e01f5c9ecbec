"""The symmetric eigenproblem.

Each pair's derivatives are written with that pair and its reduced resolvent alone. Those of the
other vectors never enter, so a simple eigenvalue is smooth at every order though others repeat.
The resolvent of one that repeats is NaN.
"""

import functools
import itertools
from typing import Any, ClassVar, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.arithmetic import (
    ADD,
    DIVIDE,
    MULTIPLY,
    SUBTRACT,
    combine,
    scale,
    times,
)
from graphc.ir.ops.blockwise import Composite, InLanes, Routine, or_nan
from graphc.ir.ops.elementwise import AND, LESS, NOT, SELECT, equals, keep
from graphc.ir.ops.functions import ABSOLUTE, COPYSIGN, SQRT
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import full_like, known_data, zeros_like
from graphc.ir.ops.matrices import (
    from_lower,
    matrix_product,
    on_diagonal,
    repeat_along,
    times_matrix,
)
from graphc.ir.ops.orientation import largest_in_rows, orientation, times_rows
from graphc.ir.ops.scalarised import Entries, entries_of, matrix_of, nan_unless, swapped
from graphc.ir.ops.slicing import stack
from graphc.ir.ops.tuples import PACK, results
from graphc.ir.types import ArrayType, TupleType, Type
from graphc_runtime.dtypes import INT64, Data
from graphc_runtime.sizes import Size

# A gap is known only to a rounding error of the largest eigenvalue. One that has lost this share of
# its digits counts as none, since dividing by it would give a finite number that means nothing.
LOST_DIGITS = 0.75
# The sweeps after which Jacobi's rotations have converged, for each size that they suit.
SWEEPS = {1: 0, 2: 1, 3: 5}


class Spectral(Routine):
    """Its vectors have the signs that the template gave them, unless it `is_oriented`."""

    def oriented(self, parts: list[Node]) -> list[Node]:
        """The same results, with the signs of `orientation`."""
        raise self._lacks("oriented")

    def simplify(self, node: Node) -> Node | None:
        is_known = known_data(node.operands[0]) is not None
        return (self.expand(node) if is_known else None) or super().simplify(node)

    def expand(self, node: Node) -> Node | None:
        return (
            PACK(*self.oriented(results(self(*node.operands)))) if node.params.is_oriented else None
        )


class Eigh(Spectral):
    """From the lower triangle: an eigenvector in each row, and the ascending eigenvalues."""

    class Params(NamedTuple):
        is_oriented: bool = False

    symbols = ("syevd",)
    in_lanes = InLanes(8, alone=28, together=176)
    optional_results: ClassVar = {0: "has_vectors"}

    def infer(self, operands: Operands, params: Any) -> Type:
        (a,) = operands
        assert a.dtype.kind == "f" and a.shape[-2] == a.shape[-1]
        return TupleType(((a.dtype, a.shape), (a.dtype, a.shape[:-1])), a.shape[:-2])

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        is_finite: Any = np.isfinite(np.tril(values[0])).all((-2, -1), keepdims=True)
        a = np.where(is_finite, values[0], 0)
        eigenvalues, vectors = or_nan(np.linalg.eigh, a, a.shape[:-1], a.shape)
        eigenvalues = np.where(is_finite[..., 0], eigenvalues, np.nan)
        return np.where(is_finite, vectors.mT, np.nan), eigenvalues

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        return tangents[0] and PACK(*_changes(node, tangents[0]))

    def oriented(self, parts: list[Node]) -> list[Node]:
        vectors, eigenvalues = parts
        return [times_rows(vectors, orientation(vectors)), eigenvalues]

    def scratch(self, node: Node) -> dict[str, ArrayType]:
        dtype, n = node.operands[0].dtype, node.operands[0].shape[-1]  # as LAPACK's syevd asks
        return {"numbers": (dtype, (2 * n * n + 6 * n + 1,)), "indices": (INT64, (5 * n + 3,))}

    def lane_work(self, node: Node) -> Size:
        n = node.operands[0].shape[-1]
        return 2 * n * (n + 2)

    def arguments(self, node: Node) -> dict[str, Size]:
        return {"n": node.operands[0].shape[-1], "has_vectors": 1}

    def scalarise(self, node: Node) -> Node | None:
        if node.operands[0].shape[-1] not in SWEEPS:
            return None
        *vectors, eigenvalues = _by_rotations(entries_of(node.operands[0]))
        return PACK(matrix_of(vectors), stack(eigenvalues, node.ndim))


class Resolvent(Composite):
    """Row i of the second operand, times the pseudo-inverse of the i-th eigenvalue less the matrix.

    It is linear in the rows, and its own transpose.
    """

    is_rowwise = True

    def infer(self, operands: Operands, params: Any) -> Type:
        a, rows = operands
        assert a.type == rows.type and a.shape[-2] == a.shape[-1]
        return rows.dtype, rows.shape

    def expand(self, node: Node) -> Node | None:
        a, rows = node.operands
        vectors, eigenvalues = results(EIGH(a))
        mixing = matrix_product(rows, "iq", vectors, "jq", "ij")
        return matrix_product(
            MULTIPLY(mixing, inverse_gaps(eigenvalues)), "ij", vectors, "jp", "ip"
        )

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.of_derivative(node.operands[0], cotangent)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        # The result y is fixed by (value - A) y = x - v (v . x) and v . y = 0.
        (a, rows), (for_a, for_rows) = node.operands, tangents
        if for_a is None:
            return for_rows and self.of_derivative(a, for_rows)
        (vectors, _), (for_vectors, for_values) = results(EIGH(a)), _changes(EIGH(a), for_a)

        def spread(x: Node) -> Node:
            return repeat_along(x, a.shape, -1)

        forcing = [
            (1.0, times_matrix(from_lower(for_a), "pq", node, "ip", "iq")),
            (-1.0, scale(spread(for_values), node)),
            (-1.0, scale(for_vectors, spread(matrix_product(vectors, "iq", rows, "iq", "i")))),
        ]
        forcing += [(1.0, for_rows)] if for_rows else []
        across = self.of_derivative(a, combine(forcing))
        along = scale(spread(times_matrix(for_vectors, "iq", node, "iq", "i")), vectors)
        return combine([(1.0, across), (-1.0, along)])


EIGH = Eigh("eigh")
RESOLVENT = Resolvent("resolvent")


def inverse_gaps(eigenvalues: Node) -> Node:
    """1 over each eigenvalue less each other one, and 0 on the diagonal."""
    shape, batch = (*eigenvalues.shape, eigenvalues.shape[-1]), range(eigenvalues.ndim - 1)
    gaps = SUBTRACT(*(repeat_along(eigenvalues, shape, axis) for axis in (-1, -2)))
    largest = largest_in_rows(ABSOLUTE(eigenvalues))
    least = times(float(np.finfo(gaps.dtype).eps) ** LOST_DIGITS, largest)
    is_apart = LESS(broadcast(least, shape, batch), ABSOLUTE(gaps))
    gaps = SELECT(is_apart, gaps, full_like(gaps, np.nan))
    return keep(NOT(on_diagonal(shape)), DIVIDE(full_like(gaps, 1), gaps))


def _changes(eigh: Node, change: Node) -> tuple[Node, Node]:
    """Those of the eigenvectors and of the eigenvalues, for a change in the lower triangle."""
    (a,), (vectors, _) = eigh.operands, results(eigh)
    pushed = times_matrix(from_lower(change), "pq", vectors, "ip", "iq")
    return RESOLVENT.of_derivative(a, pushed), times_matrix(pushed, "iq", vectors, "iq", "i")


def _by_rotations(given: Entries) -> Entries:
    """The eigenvectors, and then the eigenvalues."""
    n = len(given)
    a = [[given[max(i, j)][min(i, j)] for j in range(n)] for i in range(n)]
    is_finite = functools.reduce(AND, (equals(SUBTRACT(x, x), 0) for row in a for x in row))
    vectors = [[full_like(a[0][0], i == j) for j in range(n)] for i in range(n)]
    pairs = list(itertools.combinations(range(n), 2))
    for p, q in pairs * SWEEPS[n]:
        _rotate(a, vectors, p, q)
    rows = [[*vector, a[i][i]] for i, vector in enumerate(vectors)]
    for p, q in pairs:
        rows[p], rows[q] = swapped(LESS(rows[q][n], rows[p][n]), rows[p], rows[q])
    return nan_unless(is_finite, [*(row[:n] for row in rows), [row[n] for row in rows]])


def _rotate(a: Entries, vectors: Entries, p: int, q: int) -> None:
    """The Jacobi rotation that makes `a[p][q]` zero."""
    entry, one = a[p][q], full_like(a[p][q], 1)

    def secant(x: Node) -> Node:
        return SQRT(ADD(MULTIPLY(x, x), one))

    ratio = DIVIDE(SUBTRACT(a[q][q], a[p][p]), ADD(entry, entry))
    slope = DIVIDE(one, ADD(ratio, COPYSIGN(secant(ratio), ratio)))
    slope = SELECT(equals(entry, 0), entry, slope)
    cosine = DIVIDE(one, secant(slope))
    sine, shift = MULTIPLY(slope, cosine), MULTIPLY(slope, entry)

    def turned(x: Node, y: Node) -> tuple[Node, Node]:
        first = SUBTRACT(MULTIPLY(cosine, x), MULTIPLY(sine, y))
        return first, ADD(MULTIPLY(sine, x), MULTIPLY(cosine, y))

    for i in range(len(a)):
        vectors[p][i], vectors[q][i] = turned(vectors[p][i], vectors[q][i])
        if i not in (p, q):
            a[p][i], a[q][i] = a[i][p], a[i][q] = turned(a[p][i], a[q][i])
    a[p][p], a[q][q] = SUBTRACT(a[p][p], shift), ADD(a[q][q], shift)
    a[p][q] = a[q][p] = zeros_like(entry)
