"""Diagonals and triangles, and the products that are made from `einsum` and broadcasting."""

from functools import partial
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.creation import arange, array, asarray, eye, zeros_like
from graphc.functions.cumulative import cumulative_prod
from graphc.functions.decorators import from_operations, operation, plain
from graphc.functions.elementwise import where
from graphc.functions.products import Labels, Term, sum_of_products
from graphc.functions.shapes import broadcast_to, diagonal, moveaxis, ravel, stack
from graphc.ir import Node
from graphc.tracing.array import Array
from graphc.tracing.operands import to_axes, to_int, to_node
from graphc_runtime.errors import ShapeError

# fmt: off
__all__ = [
    "cross", "diag", "diagflat", "fill_diagonal", "inner", "kron", "tensordot", "tri", "tril",
    "triu", "vander", "vdot", "vecdot",
]
# fmt: on


@plain
def diag(v: Any, k: int = 0) -> Any:
    """The k-th diagonal of a matrix, or the matrix that has a vector there."""
    x = asarray(v)
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: expected a vector or a matrix, got {to_node(x, 'diag').type}.")
    return diagonal(x, k) if x.ndim == 2 else diagflat(x, k)


@from_operations
def diagflat(v: Any, k: int = 0) -> Any:
    """The matrix that has the flattened array on its k-th diagonal."""
    x, k = ravel(v)._node, to_int(k, "diag")
    row = Array(ir.pad(x, 0, max(k, 0), x.shape[0] + abs(k)))
    return where(eye(row.shape[0], k=k, dtype=bool), row, zeros_like(row))


@plain
def fill_diagonal(a: Any, val: Any) -> None:
    """Write to the diagonal of a matrix, in place."""
    if a.ndim != 2:
        raise ShapeError(f"fill_diagonal: expected a matrix, got {a.ndim} axes.")
    places = arange(diagonal(a).shape[0])
    a[places, places] = val


@partial(from_operations, gives="array")
def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = float) -> Any:
    """A matrix with ones on and below its k-th diagonal."""
    return (arange(N if M is None else M) <= arange(N)[:, None] + k).astype(dtype)


def _lower_part(x: Any, k: int, name: str) -> Any:
    if not x.ndim:
        raise ShapeError(f"{name}: expected a matrix, got {x!r}.")
    return tri(x.shape[-min(x.ndim, 2)], x.shape[-1], k, bool)


@from_operations
def tril(m: Any, k: int = 0) -> Any:
    """The matrices with zeros above their k-th diagonal."""
    x = asarray(m)
    return where(_lower_part(x, k, "tril"), x, zeros_like(x))


@from_operations
def triu(m: Any, k: int = 0) -> Any:
    """The matrices with zeros below their k-th diagonal."""
    x = asarray(m)
    return where(_lower_part(x, k - 1, "triu"), zeros_like(x), x)


@from_operations
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    """The first N powers of a vector's entries, as columns."""
    x = asarray(x)
    if x.ndim != 1:
        raise ShapeError(f"vander: expected a vector, got {x!r}.")
    x, count = x.astype(np.promote_types(x.dtype, int)), x.shape[0] if N is None else N
    factors = broadcast_to(x[:, None], (x.shape[0], count))
    powers = cumulative_prod(factors, axis=1, include_initial=True)[:, :-1]
    return powers if increasing else powers[:, ::-1]


@operation
def tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    """The sum of products over pairs of axes, or over the last of `a` and the first of `b`."""
    return _paired(to_node(a, "tensordot"), to_node(b, "tensordot"), axes, "tensordot")


def _paired(x: Node, y: Node, axes: Any, name: str) -> Node:
    if not isinstance(axes, list | tuple):
        count = to_int(axes, name)
        axes = range(-count, 0), range(count)
    first, second = to_axes(axes[0], x.ndim, name), to_axes(axes[1], y.ndim, name)
    if [x.shape[axis] for axis in first] != [y.shape[axis] for axis in second]:
        raise ShapeError(
            f"{name}: cannot contract axes {first} of {x.type} with {second} of {y.type}."
        )
    partners = dict(zip(second, first, strict=True))
    left: Labels = list(range(x.ndim))
    right: Labels = [partners.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    result = [label for label in left + right if label not in first]
    return sum_of_products([Term(x, left), Term(y, right)], result, name)


@operation
def inner(a: Any, b: Any, /) -> Node:
    """The sum of products over the last axes."""
    x, y = to_node(a, "inner"), to_node(b, "inner")
    return _paired(x, y, (-1, -1) if x.ndim and y.ndim else 0, "inner")


@from_operations
def vdot(a: Any, b: Any, /) -> Any:
    """The sum of products of the flattened arrays, of which the first is conjugated."""
    return _paired(ir.conjugate(ravel(a)._node), ravel(b)._node, 1, "vdot")


@from_operations
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The dot products of vectors along an axis, of which the first are conjugated."""
    a, b = Array(ir.conjugate(moveaxis(x1, axis, -1)._node)), moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: the vectors of {a!r} and {b!r} differ in length.")
    return (a[..., None, :] @ b[..., None])[..., 0, 0]


@from_operations
def kron(a: Any, b: Any) -> Any:
    """The Kronecker product."""
    ndim = max(asarray(a).ndim, asarray(b).ndim)
    x, y = array(a, ndmin=ndim), array(b, ndmin=ndim)
    blocks = x[(slice(None), None) * ndim] * y[(None, slice(None)) * ndim]
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@from_operations
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """The cross product of vectors of three entries; for vectors of two, its last entry."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if (x.shape[0], y.shape[0]) not in ((2, 2), (3, 3)):
        raise ShapeError(
            f"cross: expected 3 entries in each vector, got {x.shape[0]} and {y.shape[0]}."
        )

    def minor(i: int, j: int) -> Any:
        return x[i] * y[j] - x[j] * y[i]

    return minor(0, 1) if len(x) == 2 else stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)
