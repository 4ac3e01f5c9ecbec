"""The products and rearrangements that NumPy and the Array API also list under `linalg`."""

import functools
from typing import Any

from graphc.functions import creation, matrices, products, shapes
from graphc.ir import Node
from graphc.linalg.operands import dispatched, linalg_operation
from graphc.linalg.solves import inv
from graphc.tracing.array import Array
from graphc.tracing.context import tracing
from graphc.tracing.operands import to_int, to_node
from graphc_runtime.errors import ShapeError

TYPICAL_SIZE = 1000  # what a named size counts as when an order of products is chosen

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


@linalg_operation
def multi_dot(arrays: Any) -> Node:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    factors = [Array(to_node(x, "multi_dot")) for x in arrays]
    ranks = [x.ndim for x in factors]
    if len(ranks) < 2 or set(ranks) - {1, 2} or 1 in ranks[1:-1]:
        raise ShapeError(f"multi_dot: expected two or more matrices, got {ranks} axes.")
    ends = [x.shape[axis] if x.ndim == 2 else 1 for x, axis in ((factors[0], 0), (factors[-1], 1))]
    edges = [ends[0], *(x.shape[0] for x in factors[1:]), ends[1]]
    sizes = [size if isinstance(size, int) else TYPICAL_SIZE for size in edges]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of the product of these factors, and where its last step splits them."""
        area = sizes[start] * sizes[stop]
        costs = (
            (cheapest(start, i)[0] + cheapest(i, stop)[0] + area * sizes[i], i)
            for i in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Any:
        _, i = cheapest(start, stop)
        return factors[i] if i == start else matmul(product(start, i), product(i, stop))

    return to_node(product(0, len(factors)), "multi_dot")
