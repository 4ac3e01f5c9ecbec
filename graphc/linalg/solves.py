"""Linear systems. `b` is one vector if it has one axis, and else holds a system in each column."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.linalg.operands import common_batch, floating, linalg_operation, right_sides, square
from graphc.tracing.operands import expand
from graphc_runtime.errors import OptionError

_TRANSPOSES: dict[Hashable, bool] = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}


def is_transposed(trans: Any, name: str) -> bool:
    if not isinstance(trans, Hashable) or trans not in _TRANSPOSES:
        raise OptionError(f"{name}: expected trans 0, 1, 'N' or 'T', got {trans!r}.")
    return _TRANSPOSES[trans]


def for_trans(matrix: Any, trans: Any, name: str) -> Node:
    """The matrix, conjugated if `trans` asks for the adjoint."""
    return ir.conjugate(square(matrix, name)) if trans in (2, "C") else square(matrix, name)


def solved(matrix: Any, right_side: Any, name: str, solver: Callable[[Node, Node], Node]) -> Node:
    a, b = square(matrix, name), floating(right_side, name)
    rows, batch = right_sides(a, b, name), common_batch(a, b, name)
    dtype = np.promote_types(a.dtype, b.dtype)
    x = solver(*(expand(ir.cast(y, dtype), batch + y.shape[-2:], name) for y in (a, rows)))
    return ir.pick(x, len(batch), 0) if b.ndim == 1 else ir.swap_last(x)


@linalg_operation
def solve(a: Any, b: Any) -> Node:
    """The x for which `a @ x` is `b`. Solves with one matrix share its factorisation."""
    return solved(a, b, "solve", ir.SOLVE)


@linalg_operation
def inv(a: Any) -> Node:
    """The inverse."""
    matrix = square(a, "inv")
    return ir.swap_last(ir.SOLVE(matrix, ir.identity_like(matrix)))


# fmt: off
@linalg_operation
def solve_triangular(a: Any, b: Any, trans: Any = 0, lower: bool = False,
                     unit_diagonal: bool = False, overwrite_b: bool = False,
                     check_finite: bool = True) -> Node:
    """`solve` with one triangle of `a`, or its transpose. The last two options change nothing."""
    how = ir.Triangle(is_transposed(trans, "solve_triangular"), bool(lower), bool(unit_diagonal))
    a = for_trans(a, trans, "solve_triangular")
    return solved(a, b, "solve_triangular", lambda a, rows: ir.triangular(a, rows, how))


@linalg_operation
def cho_solve(c_and_lower: tuple[Any, bool], b: Any,
              overwrite_b: bool = False, check_finite: bool = True) -> Node:
    """`solve`, given the matrix's Cholesky factor and whether that is the lower one."""
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise OptionError("cho_solve: expected a pair, as in `cho_solve((factor, True), b)`.")
    factor, lower = c_and_lower[0], bool(c_and_lower[1])

    def solver(a: Node, rows: Node) -> Node:
        first, second = (a, ir.conjugate(a)) if lower else (ir.conjugate(a), a)
        half = ir.triangular(first, rows, ir.Triangle(not lower, lower))
        return ir.triangular(second, half, ir.Triangle(lower, lower))

    return solved(factor, b, "cho_solve", solver)
# fmt: on
