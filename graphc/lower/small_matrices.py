"""Factorisations and solves of small fixed matrices, as arithmetic on their entries.

Pivots are selects, so the result fuses like any other arithmetic, with a matrix in each lane.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from graphc import ir
from graphc.ir import Node

Rows = list[list[Node]]

# The sweeps after which Jacobi's rotations have converged, for each size that they suit.
SWEEPS = {1: 0, 2: 1, 3: 5}


def expand_small_matrices(outputs: Sequence[Node]) -> Sequence[Node]:
    if not any(isinstance(node.op, ir.Routine) for node in ir.topological(outputs)):
        return outputs
    return ir.rewrite(outputs, _rule)


def _rule(node: Node) -> Node | None:
    if not isinstance(node.op, ir.Routine) or not ir.is_small_matrix(node):
        return None
    if node.op is ir.TRIANGULAR:
        return _triangular(node)
    if node.op not in _FACTORISATIONS or (node.op is ir.EIGH and node.shape[-1] not in SWEEPS):
        return None
    rows, axis = _FACTORISATIONS[node.op](_entries(node.operands[0])), node.ndim - 2
    return ir.stack([ir.stack(row, axis) for row in rows], axis)


def _cholesky(a: Rows) -> Rows:
    factor = [[ir.zeros_like(x) for x in row] for row in a]
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = _less_products(a[i][j], zip(row[:j], factor[j], strict=False))
            row[j] = ir.SQRT(rest) if i == j else ir.DIVIDE(rest, factor[j][j])
    last = factor[-1][-1]  # any earlier failure reaches it
    return _nan_unless(ir.LESS(ir.zeros_like(last), last), factor)


def _lu(a: Rows) -> Rows:
    n, one = len(a), ir.full_like(a[0][0], 1)
    columns = [[*(row[j] for row in a), ir.full_like(one, j)] for j in range(n)]
    signs = [one] * n
    for k in range(n):
        for j in range(k + 1, n):
            is_larger = ir.LESS(ir.ABSOLUTE(columns[k][k]), ir.ABSOLUTE(columns[j][k]))
            columns[k], columns[j] = _swapped(is_larger, columns[k], columns[j])
            signs[k] = ir.SELECT(is_larger, ir.NEGATIVE(signs[k]), signs[k])
        divisor = ir.SELECT(_is_zero(columns[k][k]), one, columns[k][k])
        for column in columns[k + 1 :]:
            column[k] = ir.DIVIDE(column[k], divisor)
            for i in range(k + 1, n):
                column[i] = _less_products(column[i], [(column[k], columns[k][i])])
    return [*map(list, zip(*columns, strict=True)), signs]


def _eigh(given: Rows) -> Rows:
    n = len(given)
    a = [[given[max(i, j)][min(i, j)] for j in range(n)] for i in range(n)]
    is_finite = functools.reduce(ir.AND, (_is_zero(ir.SUBTRACT(x, x)) for row in a for x in row))
    vectors = [[ir.full_like(a[0][0], i == j) for j in range(n)] for i in range(n)]
    pairs = list(itertools.combinations(range(n), 2))
    for p, q in pairs * SWEEPS[n]:
        _rotate(a, vectors, p, q)
    rows = [[*vector, a[i][i]] for i, vector in enumerate(vectors)]
    for p, q in pairs:
        rows[p], rows[q] = _swapped(ir.LESS(rows[q][n], rows[p][n]), rows[p], rows[q])
    return _nan_unless(is_finite, [*(row[:n] for row in rows), [row[n] for row in rows]])


def _rotate(a: Rows, vectors: Rows, p: int, q: int) -> None:
    """The Jacobi rotation that makes `a[p][q]` zero."""
    entry, one = a[p][q], ir.full_like(a[p][q], 1)

    def secant(x: Node) -> Node:
        return ir.SQRT(ir.ADD(ir.MULTIPLY(x, x), one))

    ratio = ir.DIVIDE(ir.SUBTRACT(a[q][q], a[p][p]), ir.ADD(entry, entry))
    slope = ir.DIVIDE(one, ir.ADD(ratio, ir.COPYSIGN(secant(ratio), ratio)))
    slope = ir.SELECT(_is_zero(entry), entry, slope)
    cosine = ir.DIVIDE(one, secant(slope))
    sine, shift = ir.MULTIPLY(slope, cosine), ir.MULTIPLY(slope, entry)

    def turned(x: Node, y: Node) -> tuple[Node, Node]:
        first = ir.SUBTRACT(ir.MULTIPLY(cosine, x), ir.MULTIPLY(sine, y))
        return first, ir.ADD(ir.MULTIPLY(sine, x), ir.MULTIPLY(cosine, y))

    for i in range(len(a)):
        vectors[p][i], vectors[q][i] = turned(vectors[p][i], vectors[q][i])
        if i not in (p, q):
            a[p][i], a[q][i] = a[i][p], a[i][q] = turned(a[p][i], a[q][i])
    a[p][p], a[q][q] = ir.SUBTRACT(a[p][p], shift), ir.ADD(a[q][q], shift)
    a[p][q] = a[q][p] = ir.zeros_like(entry)


def _triangular(node: Node) -> Node:
    how, (matrix, vectors) = ir.Triangle(*node.params), node.operands
    x = _along(ir.only_part(vectors, how.part), node.ndim - 1)
    rows = _entries(ir.swap_last(matrix) if how.transposed else matrix)
    a = [[ir.repeat_along(entry, x[0].shape, -1) for entry in row] for row in rows]
    diagonal = [ir.full_like(x[0], 1) if how.unit else row[i] for i, row in enumerate(a)]
    is_regular = ir.NOT(functools.reduce(ir.OR, map(_is_zero, diagonal)))
    (divisors,) = _nan_unless(is_regular, [diagonal])
    order = list(range(len(a)))[:: 1 if how.lower != how.transposed else -1]
    y = list(x)
    for count, i in enumerate(order):
        if how.inverts:
            rest = _less_products(x[i], ((a[i][j], y[j]) for j in order[:count]))
            y[i] = ir.DIVIDE(rest, divisors[i])
        else:
            terms = (ir.MULTIPLY(a[i][j], x[j]) for j in order[:count])
            y[i] = functools.reduce(ir.ADD, terms, ir.MULTIPLY(diagonal[i], x[i]))
    return ir.only_part(ir.stack(y, node.ndim - 1), how.part)


_FACTORISATIONS = {ir.CHOLESKY: _cholesky, ir.LU: _lu, ir.EIGH: _eigh}


def _along(x: Node, axis: int) -> list[Node]:
    size = x.shape[axis]
    assert isinstance(size, int)
    return [ir.pick(x, axis, i) for i in range(size)]


def _entries(a: Node) -> Rows:
    return [_along(row, a.ndim - 2) for row in _along(a, a.ndim - 2)]


def _less_products(x: Node, pairs: Iterable[tuple[Node, Node]]) -> Node:
    return functools.reduce(ir.SUBTRACT, itertools.starmap(ir.MULTIPLY, pairs), x)


def _is_zero(x: Node) -> Node:
    return ir.EQUAL(x, ir.zeros_like(x))


def _swapped(condition: Node, first: list[Node], second: list[Node]) -> Rows:
    return [
        [ir.SELECT(condition, y, x) for x, y in zip(own, other, strict=True)]
        for own, other in ((first, second), (second, first))
    ]


def _nan_unless(condition: Node, rows: Rows) -> Rows:
    return [[ir.SELECT(condition, x, ir.full_like(x, np.nan)) for x in row] for row in rows]
