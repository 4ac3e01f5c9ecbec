"""The polar decomposition."""

from typing import Any

from graphc import ir
from graphc.ir import Node
from graphc.ir.ops.polar import POLAR, symmetric_part
from graphc.linalg.decompositions import as_tall
from graphc.linalg.embedding import by_embedding
from graphc.linalg.operands import factors, linalg_operation, matrices
from graphc_runtime.errors import OptionError


def polar(a: Any, side: str = "right") -> tuple[Any, Any]:
    """The nearest `u` with orthonormal columns or rows, and the semidefinite `p` for which `a` is
    `u @ p`, or `p @ u` if `side` is `"left"`. Both are smooth though singular values repeat."""
    u, p = _polar(a, side)
    return u, p


@linalg_operation
def _polar(a: Any, side: Any) -> Node:
    if not isinstance(side, str) or side not in ("right", "left"):
        raise OptionError(f"polar: expected side 'right' or 'left', got {side!r}.")
    matrix, (tall, was_wide) = matrices(a, "polar"), as_tall(a, "polar")
    u, p = factors(POLAR, tall)
    u = ir.swap_last(u) if was_wide else u
    if was_wide == (side == "left"):
        return ir.PACK(u, ir.conjugate(p) if was_wide else p)
    for_u, for_a = ("ki", "kj") if side == "right" else ("ik", "jk")
    p = ir.matrix_product(ir.conjugate(u), for_u, matrix, for_a, "ij")
    return ir.PACK(u, by_embedding(symmetric_part, p if side == "right" else ir.conjugate(p)))
