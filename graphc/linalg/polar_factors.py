"""The polar decomposition.

Its factors are smooth where singular values repeat, as at a rotation, though the singular vectors
are not. So its derivatives come from a Lyapunov equation, which divides by sums and not by gaps.
"""

import functools
from typing import Any

import numpy as np

from graphc import ir
from graphc.api.custom_rules import custom_jvp
from graphc.functions import elementwise as xp
from graphc.ir import Node
from graphc.ir.ops.eigh import LOST_DIGITS
from graphc.linalg.decompositions import as_tall, svd
from graphc.linalg.factorisations import eigh
from graphc.linalg.operands import linalg_operation, matrices
from graphc.tracing import Array, tracing
from graphc.tracing.operands import to_node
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
    tall, was_wide = as_tall(a, "polar")
    with tracing():
        matrix, u = Array(matrices(a, "polar")), _orthonormal(Array(tall))
        u = u.mT if was_wide else u
        p = _symmetric(u.mT @ matrix if side == "right" else matrix @ u.mT)
        return ir.PACK(to_node(u, "polar"), to_node(p, "polar"))


@custom_jvp
def _orthonormal(a: Any) -> Any:
    u, _, vh = svd(a, full_matrices=False)
    return u @ vh


@_orthonormal.defjvp
def _change_of_orthonormal(primals: Any, tangents: Any) -> Any:
    (a,), (change,), u = primals, tangents, _orthonormal(*primals)
    p, inside = _symmetric(u.mT @ a), u.mT @ change
    for_u = u @ _lyapunov(True, p, inside - inside.mT)
    if a.shape != p.shape:
        for_u += (change - u @ inside) @ _lyapunov(False, p, 2 * _identity(p))
    return u, for_u


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _lyapunov(is_skew: bool, p: Any, x: Any) -> Any:
    """The y for which `p y + y p = x`. It is skew if `x` is, and then `p` may lack one rank."""
    values, vectors = eigh(p)
    sums = values[..., None] + values[..., None, :]
    least = np.finfo(p.dtype).eps ** LOST_DIGITS * abs(sums).max((-2, -1), keepdims=True, initial=0)
    inverses = xp.where(sums > least, 1 / sums, np.nan)
    inverses = xp.where(_identity(p) > 0, 0, inverses) if is_skew else inverses
    return vectors @ (vectors.mT @ x @ vectors * inverses) @ vectors.mT


@_lyapunov.defjvp
def _change_of_lyapunov(is_skew: bool, primals: Any, tangents: Any) -> Any:
    (p, _), (for_p, for_x), y = primals, tangents, _lyapunov(is_skew, *primals)
    return y, _lyapunov(is_skew, p, for_x - for_p @ y - y @ for_p)


def _symmetric(x: Any) -> Any:
    return 0.5 * x + 0.5 * x.mT


def _identity(a: Array) -> Array:
    return Array(ir.identity_like(to_node(a, "polar")))
