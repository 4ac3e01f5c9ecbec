"""Pieces that the rules of linear algebra are written with. Matrices are the last two axes."""

from __future__ import annotations

from graphc import ir
from graphc.ir.node import Node
from graphc_runtime.sizes import Shape

# Matrices up to this size become elementwise arithmetic, with one matrix in each lane.
SMALL_MATRIX = 6


def swap_last(x: Node) -> Node:
    return ir.move_axis(x, x.ndim - 1, x.ndim - 2)


def triangle(shape: Shape, lower: bool, strict: bool = False) -> Node:
    """True in one triangle of each matrix."""
    row, column = _positions(shape)
    compare = ir.LESS if strict else ir.LESS_EQUAL
    return compare(column, row) if lower else compare(row, column)


def on_diagonal(shape: Shape) -> Node:
    return ir.EQUAL(*_positions(shape))


def identity_like(a: Node) -> Node:
    return ir.cast(on_diagonal(a.shape), a.dtype)


def main_diagonal(a: Node) -> Node:
    n, batch = a.shape[-1], a.shape[:-2]
    if isinstance(n, int):  # a slice's step must be fixed
        return ir.slice_axis(ir.reshape(a, (*batch, n * n)), len(batch), 0, n, n + 1)
    return ir.gather(a, [ir.broadcast(ir.iota(n), a.shape[:-1], [len(batch)])] * 2, len(batch))


def from_lower(a: Node) -> Node:
    """The symmetric matrix that has this lower triangle."""
    return ir.SELECT(triangle(a.shape, lower=True), a, swap_last(a))


def times_matrix(derivative: Node, own: str, x: Node, other: str, result: str) -> Node:
    """A contraction of a derivative, in which letters label the axes that follow the batch."""
    batch = range(derivative.ndim - len(own))
    return ir.contract_derivative(
        derivative, [*batch, *own], x, [*batch, *other], [*batch, *result]
    )


def is_small_matrix(a: Node) -> bool:
    return isinstance(a.shape[-1], int) and 0 < a.shape[-1] <= SMALL_MATRIX


def _positions(shape: Shape) -> tuple[Node, Node]:
    row, column = (ir.broadcast(ir.iota(shape[a]), shape, [len(shape) + a]) for a in (-2, -1))
    return row, column
