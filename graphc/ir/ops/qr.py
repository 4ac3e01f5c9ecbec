"""The QR factorisation, by Householder's reflections, with LAPACK's signs.

A column of Q, and the same row of R, have derivatives if the matrix's columns up to that one are
independent. The last column of a square Q is fixed by the others, and so asks nothing of its own.
The derivatives of the rest are NaN.
"""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, combine, scale
from graphc.ir.ops.blockwise import InLanes, Routine
from graphc.ir.ops.eigh import LOST_DIGITS
from graphc.ir.ops.elementwise import AND, EQUAL, LESS, LESS_EQUAL, NOT, OR, SELECT, equals, keep
from graphc.ir.ops.functions import ABSOLUTE, COPYSIGN, MAXIMUM, SQRT
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import full, full_like, iota, size_value, zeros_like
from graphc.ir.ops.lu import SOLVE
from graphc.ir.ops.matrices import (
    identity_like,
    main_diagonal,
    matrix_product,
    on_diagonal,
    repeat_along,
    swap_last,
    times_matrix,
    triangle,
)
from graphc.ir.ops.reductions import ANY, SUM
from graphc.ir.ops.scalarised import (
    SMALL_MATRIX,
    Entries,
    entries_of,
    less_products,
    matrix_of,
    nan_unless,
)
from graphc.ir.ops.slicing import concatenate, slice_axis
from graphc.ir.ops.triangular import TRIANGULAR, Triangle
from graphc.ir.ops.tuples import PACK, results
from graphc.ir.types import ArrayType, TupleType, Type
from graphc_runtime.dtypes import Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Size, product

Reflection = tuple[list[Node], Node]  # the v and the weight of 1 - weight v v'


class Qr(Routine):
    """As many columns of Q as NumPy's `mode` asks for, each in a row, and then the reduced R."""

    class Params(NamedTuple):
        mode: Literal["r", "reduced", "complete"] = "reduced"
        is_wide: bool = False  # which the sizes do not tell if they are named

    symbols = ("geqrf", "orgqr")
    in_lanes = InLanes(3, alone=28, together=144)

    def infer(self, operands: Operands, params: Any) -> Type:
        (a,) = operands
        batch, (m, n) = a.shape[:-2], a.shape[-2:]
        k = m if params.is_wide else n
        count = {"r": 0, "reduced": k, "complete": m}[params.mode]
        assert a.dtype.kind == "f"
        return TupleType(((a.dtype, (*batch, count, m)), (a.dtype, (*batch, k, n))), batch)

    def assumptions(self, node: Node) -> list[Assumption]:
        m, n = node.operands[0].shape[-2:]
        return [longer_side(node, *((n, m) if node.params.is_wide else (m, n)))]

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        is_finite = np.isfinite(values[0]).all((-2, -1), keepdims=True)
        a, mode = np.where(is_finite, values[0], 0), node.params.mode
        found: Any = np.linalg.qr(a, mode)
        q, r = (a[..., :0], found) if mode == "r" else found
        return tuple(np.where(is_finite, x, np.nan) for x in (q.mT, r[..., : a.shape[-1], :]))

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (a,), (t,), mode, axis = node.operands, tangents, node.params.mode, node.ndim
        assert t is not None
        whole = self(a, is_wide=node.params.is_wide) if mode == "r" else node
        basis, r = results(whole)
        m, k = a.shape[-2], r.shape[-2]
        q = slice_axis(basis, axis, 0, k)
        for_q, for_r = _changes(q, r, t)
        if mode == "complete" and m != k:
            others = slice_axis(basis, axis, k, m - k)
            for_q = concatenate([for_q, _change_of_others(others, q, for_q)], axis)
        return PACK(zeros_like(results(node)[0]) if mode == "r" else for_q, for_r)

    def arguments(self, node: Node) -> dict[str, Size]:
        (m, n), count = node.operands[0].shape[-2:], node.members[0][1][-2]
        return {"m": m, "n": n, "count": count, "work_count": 64 * (n + count) + 1}

    def scratch(self, node: Node) -> dict[str, ArrayType]:
        dtype, (m, n) = node.operands[0].dtype, node.operands[0].shape[-2:]
        work = self.arguments(node)["work_count"]
        return {"columns": (dtype, (n, m)), "weights": (dtype, (n,)), "work": (dtype, (work,))}

    def lane_work(self, node: Node) -> Size:
        m, n, count, _ = self.arguments(node).values()
        return (n + count) * m + n

    def operations(self, node: Node) -> Size:
        (m, n), count, k = node.operands[0].shape[-2:], *(x[1][-2] for x in node.members)
        each = sum(
            12 * m * c * k - 6 * (m + c) * k * k + 4 * k * k * k for c in (n, count) if c != 0
        )
        return product(node.shape) * each // 3

    def scalarise(self, node: Node) -> Node | None:
        (a,), (basis, _) = node.operands, results(node)
        if not all(size in range(1, SMALL_MATRIX + 1) for size in a.shape[-2:]):
            return None
        columns = entries_of(swap_last(a))
        is_finite, reflections = all_finite(columns), triangularise(columns)
        r = [list(row) for row in zip(*columns, strict=True)][: len(columns)]
        q = nan_unless(is_finite, basis_of(reflections, entries_of(identity_like(basis))))
        return PACK(matrix_of(q) if q else zeros_like(basis), matrix_of(nan_unless(is_finite, r)))


QR = Qr("qr")


def longer_side(node: Node, longer: Size, shorter: Size) -> Assumption:
    need = f"{node.op.name}: the matrix's side {longer} was taken to be no shorter than {shorter}"
    return Assumption(longer - shorter, need)


def is_negligible(x: Node, size: Node) -> Node:
    """Whether most digits of `x` are the rounding errors of something of this size."""
    least = float(np.finfo(x.dtype).eps) ** LOST_DIGITS
    return LESS_EQUAL(ABSOLUTE(x), MULTIPLY(size, full_like(size, least)))


def nan_in_rows(derivative: Node, is_undefined: Node) -> Node:
    """Rows that are discarded stay zero."""
    factors = SELECT(
        is_undefined, *(full(x, derivative.dtype, is_undefined.shape) for x in (np.nan, 1))
    )
    return scale(derivative, repeat_along(factors, derivative.shape, -1))


def _changes(q: Node, r: Node, change: Node) -> tuple[Node, Node]:
    """Those of the reduced factors. Q' dQ is skew, and below its diagonal equals Q' dA inv(R)."""
    (k, m), axis = q.shape[-2:], q.ndim - 1
    corner = slice_axis(r, axis, 0, k)
    sizes = SUM(ABSOLUTE(corner), [axis - 1])
    is_dependent = is_negligible(main_diagonal(corner), sizes)
    # A pivot that is lost gives way to one that does no harm to the columns before it.
    harmless = repeat_along(SELECT(equals(sizes, 0), full_like(sizes, 1), sizes), corner.shape, -2)
    is_lost = repeat_along(is_dependent, corner.shape, -2)
    corner = SELECT(AND(on_diagonal(corner.shape), is_lost), harmless, corner)

    how = Triangle(transposed=True, lower=False)
    divided = TRIANGULAR.of_derivative(corner, slice_axis(change, axis, 0, k), params=how)
    inside = times_matrix(divided, "pj", q, "ip", "ij")
    below = keep(triangle(inside.shape, lower=True, strict=True), inside)
    spin = combine([(1.0, below), (-1.0, swap_last(below))])
    turn = spin if m == k else combine([(1.0, spin), (-1.0, inside)])
    for_q = times_matrix(turn, "ij", q, "ip", "jp")
    for_q = for_q if m == k else combine([(1.0, for_q), (1.0, swap_last(divided))])
    moved = times_matrix(change, "pj", q, "ip", "ij")
    for_r = combine([(1.0, moved), (-1.0, times_matrix(spin, "il", r, "lj", "ij"))])

    matters = LESS(iota(k), broadcast(size_value(m - 1), (k,), ()))
    is_lost = AND(is_lost, broadcast(matters, corner.shape, [axis]))
    is_undefined = ANY(AND(is_lost, triangle(corner.shape, lower=True)), [axis])
    for_q, for_r = (nan_in_rows(x, is_undefined) for x in (for_q, for_r))
    return for_q, keep(triangle(r.shape, lower=False), for_r)


def _change_of_others(others: Node, q: Node, for_q: Node) -> Node:
    """A single one follows from being orthogonal to the reduced Q. Several follow from Q - 1 having
    no more rank than there are reflections: each of its later columns is a mix of the first ones.
    If a reflection was skipped, the mix is open, and they jump."""
    (k, m), axis = q.shape[-2:], q.ndim - 1
    single = times_matrix(times_matrix(for_q, "jp", others, "ip", "ij"), "ij", q, "jp", "ip")
    first = SUBTRACT(q, identity_like(q))
    (corner, rest), (for_corner, for_rest) = (
        (slice_axis(x, axis, 0, k), slice_axis(x, axis, k, m - k)) for x in (first, for_q)
    )
    inverse = SOLVE(corner, identity_like(corner))
    size = SUM(ABSOLUTE(inverse), [axis - 1, axis])
    is_open = OR(is_negligible(full_like(size, 1), size), NOT(EQUAL(size, size)))
    inverse = keep(broadcast(NOT(is_open), inverse.shape, range(size.ndim)), inverse)
    mix = matrix_product(rest, "li", inverse, "lj", "ij")
    forcing = [(1.0, swap_last(for_rest)), (-1.0, times_matrix(for_corner, "lj", mix, "ij", "il"))]
    for_mix = times_matrix(combine(forcing), "il", inverse, "lj", "ij")
    moved = times_matrix(for_q, "jp", mix, "ij", "ip")
    several = combine([(1.0, moved), (1.0, times_matrix(for_mix, "ij", first, "jp", "ip"))])
    several = nan_in_rows(several, repeat_along(is_open, others.shape[:-1], -1))
    is_single = broadcast(equals(size_value(m - k), 1), others.shape, ())
    return SELECT(is_single, combine([(-1.0, single)]), several)


# For small fixed matrices, on lists of entries.


def all_finite(entries: Entries) -> Node:
    return functools.reduce(AND, (equals(SUBTRACT(x, x), 0) for row in entries for x in row))


def dot(first: list[Node], second: list[Node]) -> Node:
    return functools.reduce(ADD, map(MULTIPLY, first, second))


def rescaled(entries: list[Node]) -> tuple[list[Node], Node]:
    """Entries of about 1 at most, whose squares are safe, and the factor that undoes that."""
    least = full_like(entries[0], np.finfo(entries[0].dtype).tiny)
    largest = functools.reduce(MAXIMUM, map(ABSOLUTE, entries), least)
    inverse = DIVIDE(full_like(largest, 1), largest)
    return [MULTIPLY(x, inverse) for x in entries], largest


def triangularise(columns: Entries) -> list[Reflection]:
    """Turns the columns into those of R. Each reflection is a row shorter than the last."""
    reflections = []
    for k, column in enumerate(columns[: len(columns[0]) - 1]):
        (head, *tail), size = rescaled(column[k:])
        is_done = functools.reduce(AND, (equals(x, 0) for x in column[k + 1 :]))
        length = NEGATIVE(COPYSIGN(SQRT(dot([head, *tail], [head, *tail])), head))
        weight = DIVIDE(full_like(head, 1), MULTIPLY(length, SUBTRACT(length, head)))
        reflections.append(([SUBTRACT(head, length), *tail], keep(NOT(is_done), weight)))
        column[k:] = [SELECT(is_done, column[k], MULTIPLY(length, size)), *map(zeros_like, tail)]
        for later in columns[k + 1 :]:
            later[k:] = _reflected(later[k:], reflections[k])
    return reflections


def basis_of(reflections: list[Reflection], identity: Entries) -> Entries:
    """The first columns of the reflections' product, given those of the identity."""
    for j, column in enumerate(identity):
        for k, reflection in reversed(list(enumerate(reflections[: j + 1]))):
            column[k:] = _reflected(column[k:], reflection)
    return identity


def _reflected(x: list[Node], reflection: Reflection) -> list[Node]:
    v, weight = reflection
    factor = MULTIPLY(weight, dot(v, x))
    return [less_products(entry, [(factor, part)]) for entry, part in zip(x, v, strict=True)]
