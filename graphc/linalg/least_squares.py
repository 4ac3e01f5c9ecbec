"""What depends on a matrix's rank: least squares, the pseudo-inverse, and the rank itself.

They compute in float64, as NumPy's do, whose default cutoffs lie below float32's rounding errors.
"""

from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.linalg.decompositions import as_tall, singular_values
from graphc.linalg.embedding import as_pairs, by_embedding, embedded, every_other, from_pairs
from graphc.linalg.operands import (
    common_batch,
    dispatched,
    floating,
    linalg_operation,
    matrices,
    right_sides,
)
from graphc.tracing import Array
from graphc.tracing.operands import expand, to_node
from graphc_runtime.dtypes import FLOAT64, INT32, INT64, DType
from graphc_runtime.errors import OptionError

PINV_CUTOFF = 1e-15
SAFE_EXPONENT = 340  # a third of float64's range


@linalg_operation
def _lstsq(a: Any, b: Any, rcond: Any) -> Node:
    matrix, sides = matrices(a, "lstsq"), floating(b, "lstsq")
    rows, batch = right_sides(matrix, sides, "lstsq"), common_batch(matrix, sides, "lstsq")
    dtype = np.promote_types(matrix.dtype, sides.dtype)
    if dtype.kind == "c":
        return _complex_lstsq(ir.cast(matrix, dtype), rows, sides.ndim == 1, rcond)
    matrix, rows = (
        expand(ir.cast(x, FLOAT64), batch + x.shape[-2:], "lstsq") for x in (matrix, rows)
    )
    factor = _safe_factor(matrix)
    tall, was_wide = as_tall(_times(factor, matrix), "lstsq")
    cutoff = _cutoff(rcond, tall, FLOAT64, "lstsq")
    if rcond is not None:  # as in LAPACK's gelsd
        zero, one, rounding = (ir.full_like(cutoff, x) for x in (0, 1, 2.0**-53))
        cutoff = ir.SELECT(ir.AND(ir.LESS(zero, cutoff), ir.LESS(cutoff, one)), cutoff, rounding)

    x = _times(factor, ir.PSEUDO_SOLVE(tall, cutoff, rows, transposed=was_wide))
    values = ir.results(ir.SVD(tall))[1]
    rank = _count_above(ir.rank_threshold(values, cutoff), values)
    if was_wide or matrix.shape[-2] == matrix.shape[-1]:
        residuals = ir.full(0, dtype, (*batch, 0))
    else:
        residuals = ir.cast(_residuals(matrix, rows, x, rank), dtype)
    x = ir.pick(x, len(batch), 0) if sides.ndim == 1 else ir.swap_last(x)
    values = ir.DIVIDE(values, ir.repeat_along(factor, values.shape, -1))
    return ir.PACK(ir.cast(x, dtype), residuals, ir.cast(rank, INT32), ir.cast(values, dtype))


def _complex_lstsq(a: Node, rows: Node, is_vector: bool, rcond: Any) -> Node:
    """The embedding has each singular value twice."""
    sides = ir.swap_last(as_pairs(ir.cast(rows, a.dtype)))
    found = _lstsq(Array(embedded(a)), Array(sides), rcond)
    x, residuals, rank, values = (to_node(y, "lstsq") for y in found)
    x = from_pairs(ir.swap_last(x))
    x = ir.pick(x, x.ndim - 2, 0) if is_vector else ir.swap_last(x)
    return ir.PACK(x, residuals, ir.FLOOR_DIVIDE(rank, ir.full_like(rank, 2)), every_other(values))


@dispatched
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """The shortest x that minimises the norm of `a @ x - b`, the sums of squared residuals, the
    rank and the singular values. If a tall `a` lacks full rank the sums are NaN, not empty."""
    return _lstsq(a, b, rcond)


@linalg_operation
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = PINV_CUTOFF) -> Node:
    """The pseudo-inverse, without singular values up to `rcond` or `rtol` times the largest."""
    if rcond is not None and rtol is not PINV_CUTOFF:
        raise OptionError("pinv: expected `rcond` or `rtol`, got both.")
    given, was_wide = as_tall(a, "pinv", hermitian)
    cutoff = _cutoff(rtol if rcond is None else rcond, given, given.dtype, "pinv")

    def inverted(real: Node) -> Node:
        tall = ir.cast(real, FLOAT64)
        factor = _safe_factor(tall)
        return ir.cast(_times(factor, ir.pseudo_inverse(_times(factor, tall), cutoff)), real.dtype)

    inverse = by_embedding(inverted, given)
    return ir.swap_last(inverse) if was_wide else inverse


@linalg_operation
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Node:
    """How many singular values exceed `tol`, or `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise OptionError("matrix_rank: expected `tol` or `rtol`, got both.")
    a = floating(A, "matrix_rank")
    if a.ndim < 2:
        return ir.cast(ir.ANY(ir.NOT_EQUAL(a, ir.zeros_like(a)), range(a.ndim)), INT64)
    tall, _ = as_tall(a, "matrix_rank", hermitian)
    values = singular_values(ir.cast(tall, np.promote_types(tall.dtype, FLOAT64)), "matrix_rank")
    cutoff = _cutoff(rtol if tol is None else tol, tall, tall.dtype, "matrix_rank")
    if tol is None:
        return _count_above(ir.rank_threshold(values, cutoff), values)
    return _count_above(ir.repeat_along(cutoff, values.shape, -1), values)


def _cutoff(given: Any, tall: Node, dtype: DType, name: str) -> Node:
    """One for each matrix. None is a rounding error of the dtype for each row."""
    if given is None:
        rows = ir.cast(ir.size_value(tall.shape[-2]), FLOAT64)
        given = ir.MULTIPLY(rows, ir.full_like(rows, np.finfo(dtype).eps))
    return expand(to_node(given, name, FLOAT64), tall.shape[:-2], name)


def _count_above(threshold: Node, values: Node) -> Node:
    return ir.SUM(ir.cast(ir.LESS(threshold, values), INT64), [values.ndim - 1])


def _residuals(a: Node, rows: Node, x: Node, rank: Node) -> Node:
    """NaN wherever NumPy's are empty."""
    misfit = ir.SUBTRACT(rows, ir.matrix_product(a, "ij", x, "kj", "ki"))
    m, n = (ir.broadcast(ir.size_value(size), rank.shape, ()) for size in a.shape[-2:])
    exist = ir.AND(ir.EQUAL(rank, n), ir.LESS(n, m))
    factor = ir.SELECT(exist, *(ir.full(c, a.dtype, rank.shape) for c in (1, np.nan)))
    return _times(factor, ir.SUM(ir.MULTIPLY(misfit, misfit), [misfit.ndim - 1]))


def _safe_factor(a: Node) -> Node:
    """For each matrix a power of two, usually 1, that keeps the square of its inverse in range.
    Derivatives hold that square."""
    size = ir.SUM(ir.ABSOLUTE(a), [a.ndim - 2, a.ndim - 1])
    zero, safe, low, high = (ir.full_like(size, x) for x in (0, SAFE_EXPONENT, -1000, 1000))
    exponent = ir.MINIMUM(ir.MAXIMUM(ir.FLOOR(ir.LOG2(size)), low), high)
    is_extreme = ir.AND(ir.LESS(zero, size), ir.LESS(safe, ir.ABSOLUTE(exponent)))
    return ir.EXP2(ir.keep(is_extreme, ir.NEGATIVE(exponent)))


def _times(factor: Node, x: Node) -> Node:
    return ir.MULTIPLY(ir.broadcast(factor, x.shape, range(factor.ndim)), x)
