"""The LU factorisation, and the solve that is made from it."""

from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.arithmetic import DIVIDE, NEGATIVE
from graphc.ir.ops.blockwise import Composite, InLanes, Routine
from graphc.ir.ops.elementwise import AND, LESS, NOT, SELECT, cast, equals
from graphc.ir.ops.functions import ABSOLUTE
from graphc.ir.ops.indexing import reorder, scatter_add
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import full, full_like, iota
from graphc.ir.ops.matrices import repeat_along, swap_last
from graphc.ir.ops.scalarised import entries_of, is_small_matrix, less_products, matrix_of, swapped
from graphc.ir.ops.slicing import pick, stack
from graphc.ir.ops.triangular import OnVectors, Triangle, triangular
from graphc.ir.ops.tuples import PACK, results
from graphc.ir.types import ArrayType, TupleType, Type
from graphc_runtime.dtypes import INT32, INT64, Data
from graphc_runtime.sizes import Size, product


class Lu(Routine):
    """`a[:, order] = L @ U`, where U has a unit diagonal: what LAPACK makes of rows in C's order.

    The results are L and U in one matrix, `order`, and its sign. They have no derivative: the
    composites that are made from them have their own rules.
    """

    symbols = ("getrf",)
    in_lanes = InLanes(1, alone=16, together=112)

    def infer(self, operands: Operands, params: Any) -> Type:
        (a,), batch = operands, operands[0].shape[:-2]
        assert a.dtype.kind == "f" and a.shape[-2] == a.shape[-1]
        index = INT64 if a.dtype.itemsize == 8 else INT32  # so that it fits the same lanes
        return TupleType(((a.dtype, a.shape), (index, a.shape[:-1]), (a.dtype, batch)), batch)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        a, n = values[0].copy(), values[0].shape[-1]
        order = np.broadcast_to(np.arange(n), (*a.shape[:-2], 1, n)).copy()
        sign = np.ones(a.shape[:-2])
        for k in range(n):
            pivot = k + np.abs(a[..., k : k + 1, k:]).argmax(-1, keepdims=True)
            for columns in (a, order):
                chosen = np.take_along_axis(columns, pivot, -1)
                np.put_along_axis(columns, pivot, columns[..., k : k + 1].copy(), -1)
                columns[..., k : k + 1] = chosen
            sign *= np.where(pivot[..., 0, 0] == k, 1, -1)
            row, divisor = a[..., k : k + 1, k + 1 :], a[..., k : k + 1, k : k + 1]
            row /= np.where(divisor == 0, 1, divisor)
            a[..., k + 1 :, k + 1 :] -= a[..., k + 1 :, k : k + 1] * row
        return a, order[..., 0, :], sign

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        return None

    def scratch(self, node: Node) -> dict[str, ArrayType]:
        return {"pivots": (INT64, node.operands[0].shape[-1:])}

    def operations(self, node: Node) -> Size:
        return 2 * product(node.operands[0].shape) * node.operands[0].shape[-1] // 3

    def scalarise(self, node: Node) -> Node | None:
        if not is_small_matrix(node.operands[0]):
            return None
        a, (_, (index, _), _) = entries_of(node.operands[0]), node.members
        n, one = len(a), full_like(a[0][0], 1)
        columns = [[*(row[j] for row in a), full(j, index, node.shape)] for j in range(n)]
        sign = one
        for k in range(n):
            for j, is_pivot in enumerate(_pivots([column[k] for column in columns[k:]]), k + 1):
                columns[k], columns[j] = swapped(is_pivot, columns[k], columns[j])
                sign = SELECT(is_pivot, NEGATIVE(sign), sign)
            divisor = SELECT(equals(columns[k][k], 0), one, columns[k][k])
            for column in columns[k + 1 :]:
                column[k] = DIVIDE(column[k], divisor)
                for i in range(k + 1, n):
                    column[i] = less_products(column[i], [(column[k], columns[k][i])])
        *factors, order = map(list, zip(*columns, strict=True))
        return PACK(matrix_of(factors), stack(order, node.ndim), sign)


class Solve(OnVectors, Composite):
    """With any square matrix. All solves with one matrix expand to the same node for its LU."""

    class Params(NamedTuple):
        transposed: bool = False

    def expand(self, node: Node) -> Node | None:
        factors, order, _ = lu_parts(node.operands[0])
        return lu_solve(factors, order, node.operands[1], node.params.transposed)


LU = Lu("lu")
SOLVE = Solve("solve")


def lu_parts(a: Node) -> list[Node]:
    """The two factors of the transpose in one matrix, the order of `a`'s rows, and that order's
    sign. Pivots are thus NumPy's, which do not depend on the scale of each unknown."""
    return results(LU(swap_last(a)))


def lu_solve(factors: Node, order: Node, vectors: Node, transposed: bool) -> Node:
    """With what `lu_parts` gives."""
    lower, upper = Triangle(not transposed), Triangle(not transposed, lower=False, unit=True)
    if not transposed:
        vectors = permuted(vectors, order, undo=False)
        return triangular(factors, triangular(factors, vectors, upper), lower)
    vectors = triangular(factors, triangular(factors, vectors, lower), upper)
    return permuted(vectors, order, undo=True)


def _pivots(entries: list[Node]) -> list[Node]:
    """For each entry but the first, whether it is the earliest of the largest, as in LAPACK."""
    largest, found = ABSOLUTE(entries[0]), list[Node]()
    for size in map(ABSOLUTE, entries[1:]):
        leads = LESS(largest, size)
        largest, found = SELECT(leads, size, largest), [*(AND(x, NOT(leads)) for x in found), leads]
    return found


def permuted(vectors: Node, order: Node, undo: bool) -> Node:
    """`vectors[..., order]`, or the vectors that this would make the given ones of."""
    last, n = vectors.ndim - 1, vectors.shape[-1]
    if not is_small_matrix(vectors):
        if undo:
            numbers = broadcast(cast(iota(n), order.dtype), order.shape, [order.ndim - 1])
            order = scatter_add(numbers, [order], order.ndim - 1, order.shape)
        return reorder(vectors, repeat_along(order, vectors.shape, -2))
    assert isinstance(n, int)
    order = repeat_along(order, vectors.shape, -2)
    entries, places = ([pick(x, last, i) for i in range(n)] for x in (vectors, order))
    picked = [entries[0]] * n
    for i in range(n):  # by selects, which stay in lanes
        for j in range(1, n):
            place, wanted = (places[j], i) if undo else (places[i], j)
            is_chosen = equals(place, wanted)
            picked[i] = SELECT(is_chosen, entries[j], picked[i])
    return stack(picked, last)
