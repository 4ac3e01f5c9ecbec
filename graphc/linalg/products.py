"""The products and rearrangements that NumPy and the Array API also list under `linalg`."""

import functools
from typing import Any

from graphc.arrays import creation, matrices, products, shapes
from graphc.arrays.array import Array
from graphc.arrays.operands import to_int, to_node
from graphc.arrays.tracing import tracing
from graphc.ir import Node
from graphc.linalg.operands import dispatched, linalg_operation
from graphc.linalg.solves import inv
from graphc_runtime.errors import ShapeError

cross = dispatched(matrices.cross)
matmul = dispatched(products.matmul)
matrix_transpose = dispatched(shapes.matrix_transpose)
outer = dispatched(products.outer)
tensordot = dispatched(matrices.tensordot)
vecdot = dispatched(matrices.vecdot)


@dispatched
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """A diagonal of the last two axes."""
    return shapes.diagonal(x, offset, -2, -1)


@dispatched
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of a diagonal of the last two axes."""
    return creation.asarray(x).trace(offset, -2, -1, dtype)


@linalg_operation
def matrix_power(a: Any, n: int) -> Node:
    """An integer power of square matrices, by repeated squaring."""
    x, n = Array(to_node(a, "matrix_power")), to_int(n, "matrix_power")
    if x.ndim < 2 or x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"matrix_power: expected square matrices, got {x!r}.")
    if n == 0:
        with tracing():
            ones = shapes.broadcast_to(creation.eye(x.shape[-1], dtype=x.dtype), x.shape)
        return to_node(ones, "matrix_power")
    squares = [x if n > 0 else inv(x)]
    while len(squares) < n.bit_length():
        squares.append(squares[-1] @ squares[-1])
    factors = [square for bit, square in enumerate(squares) if abs(n) >> bit & 1]
    return to_node(functools.reduce(matmul, factors), "matrix_power")
