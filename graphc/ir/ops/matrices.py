"""Pieces that the rules of linear algebra are written with. Matrices are the last two axes."""

from collections.abc import Sequence

from graphc.ir.node import Node
from graphc.ir.ops.contraction import contract, contract_derivative
from graphc.ir.ops.elementwise import EQUAL, LESS, LESS_EQUAL, SELECT, cast
from graphc.ir.ops.indexing import gather
from graphc.ir.ops.layout import broadcast, move_axis, reshape
from graphc.ir.ops.leaves import iota
from graphc.ir.ops.slicing import slice_axis
from graphc.ir.types import other_axes
from graphc_runtime.sizes import Shape, Size


def swap_last(x: Node) -> Node:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def triangle(shape: Shape, lower: bool, strict: bool = False) -> Node:
    """True in one triangle of each matrix."""
    row, column = _positions(shape)
    compare = LESS if strict else LESS_EQUAL
    return compare(column, row) if lower else compare(row, column)


def on_diagonal(shape: Shape) -> Node:
    return EQUAL(*_positions(shape))


def identity_like(a: Node) -> Node:
    return cast(on_diagonal(a.shape), a.dtype)


def main_diagonal(a: Node) -> Node:
    n, batch = a.shape[-1], a.shape[:-2]
    if isinstance(n, int):  # a slice's step must be fixed
        return slice_axis(reshape(a, (*batch, n * n)), len(batch), 0, n, n + 1)
    return gather(a, [broadcast(iota(n), a.shape[:-1], [len(batch)])] * 2, len(batch))


def from_lower(a: Node) -> Node:
    """The symmetric matrix that has this lower triangle."""
    return SELECT(triangle(a.shape, lower=True), a, swap_last(a))


def repeat_along(x: Node, shape: Sequence[Size], axis: int) -> Node:
    """`x` broadcast to `shape`, of which it lacks one axis, counted from the end."""
    return broadcast(x, tuple(shape), other_axes(len(shape), [len(shape) + axis]))


def matrix_product(x: Node, own: str, y: Node, other: str, result: str) -> Node:
    """A contraction of batches, in which letters label the last axes. `x` has two such."""
    batch = range(x.ndim - 2)
    return contract(x, [*batch, *own], y, [*batch, *other], [*batch, *result])


def times_matrix(derivative: Node, own: str, x: Node, other: str, result: str) -> Node:
    """A contraction of a derivative, in which letters label the axes that follow the batch."""
    batch = range(derivative.ndim - len(own))
    return contract_derivative(derivative, [*batch, *own], x, [*batch, *other], [*batch, *result])


def _positions(shape: Shape) -> tuple[Node, Node]:
    row, column = (broadcast(iota(shape[a]), shape, [len(shape) + a]) for a in (-2, -1))
    return row, column
