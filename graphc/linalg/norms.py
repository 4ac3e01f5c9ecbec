"""Norms of vectors and matrices."""

import math
from typing import Any

from graphc import ir
from graphc.arrays.operands import to_axes
from graphc.ir import Axes, Node
from graphc.linalg.operands import floating, linalg_operation
from graphc_runtime.errors import OptionError, ShapeError, UnsupportedError


@linalg_operation
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    """A vector norm along one axis, or a matrix norm along two.

    The Euclidean norm has slope 0 at zero, and its square is smooth there.
    """
    a = floating(x, "norm")
    axes = to_axes(axis, a.ndim, "norm")
    if len(axes) == 1 or (axis is None and ord is None):
        return _kept(_of_vectors(a, 2 if ord is None else ord, axes), a, axes, keepdims)
    if len(axes) != 2:
        raise ShapeError(f"norm: expected one axis or two, got {len(axes)} of {a.type}.")
    return _kept(_of_matrices(a, "fro" if ord is None else ord, axes), a, axes, keepdims)


@linalg_operation
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Node:
    """The norm of the entries along any axes, taken as one vector."""
    a = floating(x, "vector_norm")
    axes = to_axes(axis, a.ndim, "vector_norm")
    return _kept(_of_vectors(a, ord, axes), a, axes, keepdims)


@linalg_operation
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Node:
    """The norm of the matrices in the last two axes."""
    a = floating(x, "matrix_norm")
    axes = to_axes((-2, -1), a.ndim, "matrix_norm")
    return _kept(_of_matrices(a, ord, axes), a, axes, keepdims)


def _kept(result: Node, a: Node, axes: Axes, keepdims: bool) -> Node:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(a.shape))
    return ir.reshape(result, shape) if keepdims else result


def _of_vectors(a: Node, order: Any, axes: Axes) -> Node:
    if isinstance(order, str):
        raise OptionError(f"norm: expected a number as a vector norm's order, got {order!r}.")
    if order == 2:
        return ir.NORM_ROOT(ir.SUM(ir.MULTIPLY(a, a), axes))
    if order == 0:
        return ir.SUM(ir.cast(ir.NOT_EQUAL(a, ir.zeros_like(a)), a.dtype), axes)
    if math.isinf(order):
        return _extremum(ir.ABSOLUTE(a), order, axes)
    total = ir.SUM(ir.power(ir.ABSOLUTE(a), ir.full_like(a, order)), axes)
    return ir.power(total, ir.full_like(total, 1 / order))


def _of_matrices(a: Node, order: Any, axes: Axes) -> Node:
    if order in ("fro", "f"):
        return _of_vectors(a, 2, axes)
    a = ir.transpose(a, (*ir.other_axes(a.ndim, axes), *axes))
    batch = range(a.ndim - 2)
    if order in (1, -1, math.inf, -math.inf):
        sums = ir.SUM(ir.ABSOLUTE(a), [len(batch) + math.isinf(order)])
        return _extremum(sums, order, (len(batch),))
    if order == 2:
        gram = ir.contract(a, [*batch, *"ki"], a, [*batch, *"kj"], [*batch, *"ij"])
        eigenvalues = ir.pick(ir.EIGH(gram), len(batch), gram.shape[-1])
        return ir.SQRT(_extremum(eigenvalues, order, (len(batch),)))
    if order in (-2, "nuc"):
        raise UnsupportedError(f"norm: order {order!r} needs an SVD; use `eigvalsh(a.T @ a)`.")
    raise OptionError(f"norm: {order!r} is not the order of a matrix norm.")


def _extremum(x: Node, order: float, axes: Axes) -> Node:
    if any(x.shape[axis] == 0 for axis in axes):
        if order < 0:
            raise ShapeError(f"norm: order {order} needs entries, got {x.type}.")
        return ir.SUM(x, axes)
    return (ir.MAX if order > 0 else ir.MIN)(x, axes)
