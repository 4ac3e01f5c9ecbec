"""The singular value decomposition of a matrix that has no more columns than rows.

As in `eigh`, the derivatives of each triple (u, s, v) are written with that triple and its reduced
resolvent alone. So a simple singular value is smooth at every order though others repeat or vanish.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.arithmetic import (
    ADD,
    DIVIDE,
    MULTIPLY,
    NEGATIVE,
    SUBTRACT,
    combine,
    scale,
    times,
)
from graphc.ir.ops.blockwise import Composite, InLanes, or_nan
from graphc.ir.ops.eigh import Spectral, inverse_gaps
from graphc.ir.ops.elementwise import LESS, NOT, SELECT, keep
from graphc.ir.ops.functions import COPYSIGN, SQRT
from graphc.ir.ops.leaves import full_like, zeros_like
from graphc.ir.ops.matrices import (
    identity_like,
    matrix_product,
    on_diagonal,
    repeat_along,
    swap_last,
    times_matrix,
)
from graphc.ir.ops.orientation import orientation, times_rows
from graphc.ir.ops.qr import (
    all_finite,
    basis_of,
    dot,
    is_negligible,
    longer_side,
    nan_in_rows,
    rescaled,
    triangularise,
)
from graphc.ir.ops.scalarised import (
    SMALL_MATRIX,
    Entries,
    entries_of,
    matrix_of,
    nan_unless,
    swapped,
)
from graphc.ir.ops.slicing import concatenate, pad, pick, slice_axis
from graphc.ir.ops.tuples import PACK, results
from graphc.ir.types import ArrayType, TupleType, Type
from graphc_runtime.dtypes import INT64, Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Size

# The sweeps after which Hestenes's rotations have converged, for each number of columns they suit.
SWEEPS = {1: 0, 2: 1, 3: 5}


class Svd(Spectral):
    """A left vector in each row, the descending values, and a right vector in each row."""

    class Params(NamedTuple):
        has_vectors: bool = True  # or else their matrices have no rows
        is_oriented: bool = False

    symbols = ("gesdd",)
    in_lanes = InLanes(12, alone=16, together=176)

    def infer(self, operands: Operands, params: Any) -> Type:
        (a,) = operands
        batch, (m, n) = a.shape[:-2], a.shape[-2:]
        count = n if params.has_vectors else 0
        assert a.dtype.kind == "f"
        return TupleType(tuple((a.dtype, batch + x) for x in [(count, m), (n,), (count, n)]), batch)

    def assumptions(self, node: Node) -> list[Assumption]:
        return [longer_side(node, *node.operands[0].shape[-2:])]

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        def factorise(a: Data) -> Any:
            if node.params.has_vectors:
                return np.linalg.svd(a, full_matrices=False)
            return a[..., :0], np.linalg.svdvals(a), a[..., :0, :]

        is_finite: Any = np.isfinite(values[0]).all((-2, -1), keepdims=True)
        *batch, m, n = values[0].shape
        count = n * node.params.has_vectors
        shapes = (*batch, m, count), (*batch, n), (*batch, count, n)
        u, s, right = or_nan(factorise, np.where(is_finite, values[0], 0), *shapes)
        left, right = (np.where(is_finite, x, np.nan) for x in (u.mT, right))
        return left, np.where(is_finite[..., 0], s, np.nan), right

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        assert tangents[0] is not None
        whole = node if node.params.has_vectors else self(*node.operands)
        for_left, for_values, for_right = _changes(whole, tangents[0])
        if not node.params.has_vectors:
            for_left, _, for_right = map(zeros_like, results(node))
        return PACK(for_left, for_values, for_right)

    def oriented(self, parts: list[Node]) -> list[Node]:
        left, values, right = parts
        signs = orientation(right)
        return [times_rows(left, signs), values, times_rows(right, signs)]

    def arguments(self, node: Node) -> dict[str, Size]:
        (m, n), count = node.operands[0].shape[-2:], node.members[0][1][-2]
        work = 4 * count * n + 200 * n + m  # what LAPACK's gesdd asks, and room for its blocks
        return {"m": m, "n": n, "count": count, "work_count": work}

    def scratch(self, node: Node) -> dict[str, ArrayType]:
        dtype, (m, n, count, work) = node.operands[0].dtype, self.arguments(node).values()
        numbers = {"columns": (dtype, (n, m)), "work": (dtype, (count * n + work,))}
        return {**numbers, "indices": (INT64, (8 * n,))}

    def lane_work(self, node: Node) -> Size:
        m, n, count, _ = self.arguments(node).values()
        return (n + count) * (m + n) + 5 * n

    def scalarise(self, node: Node) -> Node | None:
        (a,), (left, _, right) = node.operands, results(node)
        if a.shape[-2] not in range(1, SMALL_MATRIX + 1) or a.shape[-1] not in SWEEPS:
            return None
        columns = entries_of(swap_last(a))
        parts = _by_rotations(columns, entries_of(identity_like(swap_last(a))))
        u, s, v = (matrix_of(nan_unless(all_finite(columns), part)) for part in parts)
        u, v = (u, v) if node.params.has_vectors else map(zeros_like, (left, right))
        return PACK(u, pick(s, node.ndim, 0), v)


class SingularResolvent(Composite):
    """Row i of the second operand is a pair (p, q) of a left and a right vector. That of the result
    is the pair (x, y), orthogonal to the i-th u and v, for which

        s x - A y = p - u (u . p)    and    s y - A' x = q - v (v . q).

    It is linear in the rows, and its own transpose. A row is NaN if its s repeats. If its s
    vanishes, x lacks the infinite part that lies outside the left vectors.
    """

    is_rowwise = True

    def infer(self, operands: Operands, params: Any) -> Type:
        a, rows = operands
        assert rows.shape == (*a.shape[:-2], a.shape[-1], a.shape[-2] + a.shape[-1])
        return rows.dtype, rows.shape

    def expand(self, node: Node) -> Node | None:
        a, rows = node.operands
        (left, values, right), (p, q) = results(SVD(a)), _halves(rows)
        on_left = matrix_product(p, "ip", left, "jp", "ij")
        on_right = matrix_product(q, "iq", right, "jq", "ij")
        sums = ADD(*(repeat_along(values, right.shape, axis) for axis in (-1, -2)))
        alike = times(0.5, MULTIPLY(ADD(on_left, on_right), inverse_gaps(values)))
        opposed = times(0.5, DIVIDE(SUBTRACT(on_left, on_right), sums))
        opposed = keep(NOT(on_diagonal(sums.shape)), opposed)
        x = matrix_product(ADD(alike, opposed), "ij", left, "jp", "ip")
        y = matrix_product(SUBTRACT(alike, opposed), "ij", right, "jq", "iq")
        if p.shape != q.shape:
            outside = SUBTRACT(p, matrix_product(on_left, "ij", left, "jp", "ip"))
            inverses = keep(NOT(_vanishes(values)), DIVIDE(full_like(values, 1), values))
            x = ADD(x, MULTIPLY(outside, repeat_along(inverses, p.shape, -1)))
        return concatenate([x, y], a.ndim - 1)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.of_derivative(node.operands[0], cotangent)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (a, rows), (for_a, for_rows), axis = node.operands, tangents, node.ndim - 1
        if for_a is None:
            return for_rows and self.of_derivative(a, for_rows)
        (left, _, right), (for_left, for_values, for_right) = (
            results(SVD(a)),
            _changes(SVD(a), for_a),
        )
        sides = (left, right), (for_left, for_right), _halves(rows), _halves(node)
        overlaps, along = [], []
        for vectors, for_vectors, given, found in zip(*sides, strict=True):
            overlap = matrix_product(vectors, "ip", given, "ip", "i")
            overlaps.append(scale(for_vectors, repeat_along(overlap, given.shape, -1)))
            drift = times_matrix(for_vectors, "ip", found, "ip", "i")
            along.append(scale(repeat_along(drift, given.shape, -1), vectors))
        forcing = [
            (1.0, concatenate(_pushed(for_a, *_halves(node)), axis)),
            (-1.0, scale(repeat_along(for_values, node.shape, -1), node)),
            (-1.0, concatenate(overlaps, axis)),
        ]
        forcing += [(1.0, for_rows)] if for_rows else []
        across = self.of_derivative(a, combine(forcing))
        return combine([(1.0, across), (-1.0, concatenate(along, axis))])


SVD = Svd("svd")
SINGULAR_RESOLVENT = SingularResolvent("singular_resolvent")


def largest_value(values: Node) -> Node:
    """In place of each of the singular values."""
    axis = values.ndim - 1
    padded = pad(values, axis, 0, values.shape[axis] + 1)  # never empty
    return repeat_along(pick(padded, axis, 0), values.shape, -1)


def _vanishes(values: Node) -> Node:
    return is_negligible(values, largest_value(values))


def _halves(pairs: Node) -> tuple[Node, Node]:
    axis, (n, length) = pairs.ndim - 1, pairs.shape[-2:]
    return slice_axis(pairs, axis, 0, length - n), slice_axis(pairs, axis, length - n, n)


def _pushed(change: Node, left: Node, right: Node) -> list[Node]:
    """The change times each right vector, and its transpose times each left one."""
    return [
        times_matrix(change, "pq", right, "iq", "ip"),
        times_matrix(change, "pq", left, "ip", "iq"),
    ]


def _changes(svd: Node, change: Node) -> tuple[Node, Node, Node]:
    (a,), (left, values, right) = svd.operands, results(svd)
    pushed = _pushed(change, left, right)
    both = SINGULAR_RESOLVENT.of_derivative(a, concatenate(pushed, a.ndim - 1))
    for_left, for_right = _halves(both)
    if left.shape != right.shape:  # the left vector of a zero could point anywhere outside them
        for_left = nan_in_rows(for_left, _vanishes(values))
    return for_left, times_matrix(pushed[1], "iq", right, "iq", "i"), for_right


def _by_rotations(columns: Entries, identity: Entries) -> tuple[Entries, Entries, Entries]:
    """The left vectors, a row of the values, and the right vectors, as the plain template finds
    them. `identity` has the shape of `columns`."""
    n, m = len(columns), len(columns[0])
    flat, size = rescaled([x for column in columns for x in column])
    rows = [[*flat[j * m : (j + 1) * m], *identity[j][:n]] for j in range(n)]
    pairs = list(itertools.combinations(range(n), 2))
    for p, q in pairs * SWEEPS[n]:
        rows[p], rows[q] = _orthogonalised(rows[p], rows[q], m)
    for row in rows:
        row[:m], own_size = rescaled(row[:m])
        row.append(MULTIPLY(SQRT(dot(row[:m], row[:m])), own_size))
    for p, q in pairs:
        rows[p], rows[q] = swapped(LESS(rows[p][-1], rows[q][-1]), rows[p], rows[q])
    r = [row[:m] for row in rows]
    left = basis_of(triangularise(r), identity)
    is_flipped = [LESS(r[j][j], zeros_like(size)) for j in range(n)]
    left = [[SELECT(is_flipped[j], NEGATIVE(x), x) for x in left[j]] for j in range(n)]
    return left, [[MULTIPLY(row[-1], size) for row in rows]], [row[m:-1] for row in rows]


def _orthogonalised(x: list[Node], y: list[Node], m: int) -> Entries:
    """Both, after the rotation that makes their first m entries orthogonal."""
    one, least = (full_like(x[0], c) for c in (1, np.finfo(x[0].dtype).eps ** 4))
    overlap, excess = times(2, dot(x[:m], y[:m])), SUBTRACT(dot(x[:m], x[:m]), dot(y[:m], y[:m]))
    radius = ADD(SQRT(dot([overlap, excess], [overlap, excess])), least)
    slope = DIVIDE(overlap, ADD(excess, COPYSIGN(radius, excess)))
    cosine = DIVIDE(one, SQRT(ADD(MULTIPLY(slope, slope), one)))
    sine = MULTIPLY(slope, cosine)
    turns = [cosine, sine], [NEGATIVE(sine), cosine]
    return [[dot(turn, list(pair)) for pair in zip(x, y, strict=True)] for turn in turns]
