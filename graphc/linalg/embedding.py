"""The real embedding of a complex matrix, which has a block `[[x, -y], [y, x]]` for each `x + iy`.

It has the same products, inverse, Cholesky factor and functions. So those are the real ones, with
all their derivatives, at twice the operations.
"""

from collections.abc import Callable

from graphc import ir
from graphc.ir import Node
from graphc.ir.ops.matrices import main_diagonal, on_diagonal, triangle
from graphc.ir.ops.polar import POLAR
from graphc.ir.ops.triangular import TRIANGULAR


def embedded(a: Node) -> Node:
    (x, y), (m, n) = ir.parts(a), a.shape[-2:]
    rows = [ir.stack(pair, a.ndim) for pair in ([x, ir.NEGATIVE(y)], [y, x])]
    return ir.reshape(ir.stack(rows, a.ndim - 1), (*a.shape[:-2], 2 * m, 2 * n))


def by_embedding(f: Callable[[Node], Node], a: Node) -> Node:
    """`f(a)`, for a function of real matrices that commutes with the embedding."""
    return _unembedded(f(embedded(a))) if a.dtype.kind == "c" else f(a)


def _unembedded(a: Node) -> Node:
    return ir.swap_last(from_pairs(ir.swap_last(every_other(a))))


def every_other(rows: Node, start: int = 0) -> Node:
    return ir.slice_axis(rows, rows.ndim - 1, start, rows.shape[-1] // 2, 2)


def as_pairs(rows: Node) -> Node:
    """The real vectors on which an embedding acts."""
    return ir.reshape(ir.stack(ir.parts(rows), rows.ndim), (*rows.shape[:-1], 2 * rows.shape[-1]))


def from_pairs(rows: Node) -> Node:
    return ir.COMPLEX(every_other(rows), every_other(rows, 1))


def hermitian_from_lower(a: Node) -> Node:
    """The Hermitian matrix that has this lower triangle, less the diagonal's imaginary part."""
    if a.dtype.kind != "c":
        return ir.from_lower(a)
    below = ir.keep(triangle(a.shape, lower=True, strict=True), a.operands[1])
    return ir.COMPLEX(ir.from_lower(a.operands[0]), ir.SUBTRACT(below, ir.swap_last(below)))


def _solve(a: Node, rows: Node, transposed: bool) -> Node:
    return from_pairs(ir.SOLVE(embedded(ir.swap_last(a) if transposed else a), as_pairs(rows)))


def _triangular(a: Node, rows: Node, *options: bool) -> Node:
    """A block on the diagonal is triangular only if it is real, so each equation is scaled."""
    how = ir.Triangle(*options)
    assert how.inverts and not how.part
    a, lower = ir.swap_last(a) if how.transposed else a, how.lower != how.transposed
    off = ir.keep(ir.NOT(on_diagonal(a.shape)), ir.keep(triangle(a.shape, lower), a))
    if not how.unit:
        pivots = main_diagonal(a)
        off = ir.DIVIDE(off, ir.repeat_along(pivots, a.shape, -1))
        rows = ir.DIVIDE(rows, ir.repeat_along(pivots, rows.shape, -2))
    return from_pairs(ir.triangular(embedded(off), as_pairs(rows), ir.Triangle(False, lower, True)))


ir.COMPLEX_RULES |= {
    ir.SOLVE: _solve,
    TRIANGULAR: _triangular,
    ir.CHOLESKY: lambda a: by_embedding(ir.CHOLESKY, hermitian_from_lower(a)),
    POLAR: lambda a: ir.PACK(*map(_unembedded, ir.results(POLAR(embedded(a))))),
}
