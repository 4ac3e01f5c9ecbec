"""Norms of vectors and matrices."""

import math
import numbers
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Axes, Node
from graphc.linalg.decompositions import singular_values
from graphc.linalg.operands import factors, floating, linalg_operation, matrices, square
from graphc.tracing.operands import holds_array, to_axes
from graphc_runtime.errors import OptionError, ShapeError


@linalg_operation
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    """A vector norm along one axis, or a matrix norm along two.

    A norm has slope 0 at zero, and the square of the Euclidean one is smooth there.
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


@linalg_operation
def cond(x: Any, p: Any = None) -> Node:
    """The condition number in a matrix norm, by default the spectral one."""
    a = matrices(x, "cond")
    axes = (a.ndim - 2, a.ndim - 1)
    if p in (None, 2, -2):
        values, order = singular_values(a, "cond"), p or 2
        ratio = ir.DIVIDE(*(_extremum(values, end, axes[:1]) for end in (order, -order)))
    else:
        inverse = ir.swap_last(ir.SOLVE(square(a, "cond"), ir.identity_like(a)))
        ratio = ir.MULTIPLY(_of_matrices(a, p, axes), _of_matrices(inverse, p, axes))
    is_singular = ir.AND(ir.NOT_EQUAL(ratio, ratio), ir.NOT(ir.ANY(ir.NOT_EQUAL(a, a), axes)))
    return ir.SELECT(is_singular, ir.full_like(ratio, math.inf), ratio)


def _kept(result: Node, a: Node, axes: Axes, keepdims: bool) -> Node:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(a.shape))
    return ir.reshape(result, shape) if keepdims else result


def _of_vectors(a: Node, order: Any, axes: Axes) -> Node:
    if holds_array(order) or not isinstance(order, numbers.Real | np.ndarray):
        raise OptionError(f"norm: expected a constant as a vector norm's order, got {order!r}.")
    return _of_order(a, float(order), axes)


def _of_order(a: Node, order: float, axes: Axes) -> Node:
    if a.dtype.kind == "c" and order == 2:
        return _of_order(ir.stack(a.operands, 0), 2, (0, *(axis + 1 for axis in axes)))
    if a.dtype.kind == "c":
        return _of_order(ir.ABSOLUTE(a), order, axes)
    if order == 2:
        return ir.euclidean_norm(lambda x: ir.SUM(ir.multiply(x, x), axes), a)
    if order == 0:
        return ir.SUM(ir.cast(ir.NOT_EQUAL(a, ir.zeros_like(a)), a.dtype), axes)
    if math.isinf(order):
        return _extremum(ir.ABSOLUTE(a), order, axes)
    total = ir.SUM(ir.power(ir.ABSOLUTE(a), ir.full_like(a, order)), axes)
    if order > 1:  # at zero, the slope is to be 0 as for the others, and not 0 times infinity
        total = ir.keep(ir.NOT_EQUAL(total, ir.zeros_like(total)), total)
    return ir.power(total, ir.full_like(total, 1 / order))


def _of_matrices(a: Node, order: Any, axes: Axes) -> Node:
    if order in ("fro", "f"):
        return _of_vectors(a, 2, axes)
    a = ir.transpose(a, (*ir.other_axes(a.ndim, axes), *axes))
    batch = range(a.ndim - 2)
    if order in (1, -1, math.inf, -math.inf):
        sums = ir.SUM(ir.ABSOLUTE(a), [len(batch) + math.isinf(order)])
        return _extremum(sums, order, (len(batch),))
    if order == 2 and a.dtype.kind != "c":
        return _spectral(a)
    if order in (2, -2, "nuc"):
        values = ir.ABSOLUTE(singular_values(a, "norm"))  # for the slope 0 at zero
        return (
            ir.SUM(values, [len(batch)])
            if order == "nuc"
            else _extremum(values, order, (len(batch),))
        )
    raise OptionError(f"norm: {order!r} is not the order of a matrix norm.")


def _spectral(a: Node) -> Node:
    """From the smaller Gram matrix, which keeps every digit of the largest singular value."""
    batch, (rows, columns) = range(a.ndim - 2), a.shape[-2:]
    if isinstance(rows, int) and not (isinstance(columns, int) and columns <= rows):
        a = ir.swap_last(a)
    largest = _extremum(ir.ABSOLUTE(a), 1, (a.ndim - 2, a.ndim - 1))
    is_zero = ir.EQUAL(largest, ir.zeros_like(largest))
    scale = ir.SURROGATE(
        ir.SELECT(is_zero, ir.full_like(largest, 1), largest), ir.zeros_like(largest)
    )
    a = ir.DIVIDE(a, ir.broadcast(scale, a.shape, batch))  # so that no square overflows
    gram = ir.contract(a, [*batch, *"ki"], a, [*batch, *"kj"], [*batch, *"ij"])
    _, eigenvalues = factors(ir.EIGH, gram)
    return ir.MULTIPLY(scale, ir.NORM_ROOT(_extremum(eigenvalues, 1, (len(batch),))))


def _extremum(x: Node, order: float, axes: Axes) -> Node:
    if any(x.shape[axis] == 0 for axis in axes):
        if order < 0:
            raise ShapeError(f"norm: order {order} needs entries, got {x.type}.")
        return ir.SUM(x, axes)
    return (ir.MAX if order > 0 else ir.MIN)(x, axes)
