"""The LU factorisation in SciPy's form: both factors in one matrix, and the rows' exchanges."""

from typing import Any

import numpy as np

from graphc import ir
from graphc.api.control import scan
from graphc.api.custom_rules import custom_jvp
from graphc.functions import creation, elementwise as xp, matrices, shapes
from graphc.ir import Node
from graphc.ir.ops import lu as primitives
from graphc.ir.ops.scalarised import is_small_matrix
from graphc.linalg.operands import linalg_operation, square
from graphc.linalg.solves import for_trans, is_transposed, solve_triangular, solved
from graphc.tracing import Array, tracing
from graphc.tracing.operands import expand, to_node
from graphc_runtime.dtypes import FLOAT32, INT32, INT64
from graphc_runtime.errors import DTypeError, OptionError, ShapeError


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    """The pair that `lu_solve` takes: U with L below its diagonal, and for each row in turn the row
    with which it was exchanged. The last two options change nothing."""
    lu, piv = _lu_factor(a)
    return lu, piv


@linalg_operation
def _lu_factor(a: Any) -> Node:
    given = square(a, "lu_factor")
    matrix = ir.cast(given, np.promote_types(given.dtype, FLOAT32))
    with tracing():
        lu, piv = _factors(Array(matrix)), _exchanges(_order(matrix))
    return ir.PACK(ir.cast(to_node(lu, "lu_factor"), given.dtype), ir.cast(piv, INT32))


# fmt: off
@linalg_operation
def lu_solve(lu_and_piv: tuple[Any, Any], b: Any, trans: Any = 0,
             overwrite_b: bool = False, check_finite: bool = True) -> Node:
    """`solve` with the matrix that `lu_factor` was given, or with its transpose."""
    if not isinstance(lu_and_piv, tuple | list) or len(lu_and_piv) != 2:
        raise OptionError("lu_solve: expected a pair, as in `lu_solve(lu_factor(a), b)`.")
    lu, piv = square(lu_and_piv[0], "lu_solve"), to_node(lu_and_piv[1], "lu_solve")
    if piv.dtype.kind not in "iu":
        raise DTypeError(f"lu_solve: expected integers as piv, got {piv.type}.")
    if piv.shape != lu.shape[:-1]:
        raise ShapeError(f"lu_solve: expected a piv for each row of {lu.type}, got {piv.type}.")
    transposed = is_transposed(trans, "lu_solve")
    with tracing():
        order = _after_exchanges(ir.check_index(piv, piv.shape[-1], "lu_solve"))

    def solver(a: Node, rows: Node) -> Node:
        each = expand(order, a.shape[:-1], "lu_solve")
        return primitives.lu_solve(ir.swap_last(a), each, rows, transposed)

    return solved(for_trans(lu, trans, "lu_solve"), b, "lu_solve", solver)
# fmt: on


@custom_jvp
def _factors(a: Any) -> Any:
    return Array(ir.swap_last(primitives.lu_parts(to_node(a, "lu_factor"))[0]))


@_factors.defjvp
def _change_of_factors(primals: Any, tangents: Any) -> Any:
    """L^-1 P dA U^-1 is L^-1 dL below its diagonal, and dU U^-1 elsewhere."""
    a, change, lu = to_node(primals[0], "lu_factor"), tangents[0], _factors(*primals)
    order, upper = _order(a), matrices.triu(lu)
    identity = Array(ir.identity_like(a))
    moved = Array(primitives.permuted(to_node(change.mT, "lu_factor"), order, undo=False)).mT
    left = solve_triangular(lu, moved, lower=True, unit_diagonal=True)
    # dL does not need the last pivot, which may be zero.
    is_last = creation.arange(lu.shape[-1]) == lu.shape[-1] - 1
    both = solve_triangular(xp.where(is_last, identity, upper), left.mT, trans=1).mT
    below, lower = matrices.tril(both, -1), matrices.tril(lu, -1) + identity
    return lu, lower @ below + matrices.triu(left - below @ upper)


def _order(a: Node) -> Node:
    return ir.cast(primitives.lu_parts(a)[1], INT64)


def _exchanges(order: Node) -> Node:
    """Step k fetches the row that is to come k-th from wherever earlier steps have left it."""
    numbers = Array(ir.iota(order.shape[-1]))

    def step(places: Any, k: Any) -> tuple[Any, None]:
        return xp.where((places == k) & (numbers > k), places[..., k, None], places), None

    return to_node(scan(step, Array(order), numbers, unroll=is_small_matrix(order))[0], "lu_factor")


def _after_exchanges(piv: Node) -> Node:
    """The row that ends in each place, found by undoing the exchanges."""
    numbers, partners = Array(ir.iota(piv.shape[-1])), Array(ir.cast(piv, INT64))

    def step(rows: Any, k: Any) -> tuple[Any, None]:
        other = partners[..., k, None]
        return xp.where(rows == k, other, xp.where(rows == other, k, rows)), None

    start = shapes.broadcast_to(numbers, partners.shape)
    rows, _ = scan(step, start, numbers, reverse=True, unroll=is_small_matrix(piv))
    return to_node(rows, "lu_solve")
