"""The factorisations of complex matrices that their embedding does not give.

That has each eigenvalue and singular value twice, and loses the determinant's phase. These rules
give what the real primitives do: vectors in rows, for each matrix of a batch.
"""

import functools
from collections.abc import Callable
from typing import Any

from graphc import ir
from graphc.api.control import scan
from graphc.api.custom_rules import custom_jvp
from graphc.api.mapping import vmap
from graphc.functions import elementwise as xp
from graphc.functions.creation import arange
from graphc.functions.shapes import concatenate
from graphc.ir import Node
from graphc.ir.ops.determinants import LARGEST_POLYNOMIAL
from graphc.ir.ops.lu import LU, lu_parts
from graphc.ir.ops.orientation import orientation, times_rows
from graphc.linalg import reflections
from graphc.linalg.embedding import hermitian_from_lower
from graphc.linalg.solves import inv
from graphc.tracing import Array, tracing


def _for_each(f: Callable[[Any], Any], a: Node) -> list[Node]:
    """The results of a function of one matrix."""
    batched = functools.reduce(lambda g, _: vmap(g), a.shape[:-2], f)
    with tracing():
        return [y._node for y in batched(Array(a))]


def _eigh(a: Node, is_oriented: bool) -> Node:
    values, vectors = _for_each(reflections.hermitian_eigh, hermitian_from_lower(a))
    rows = ir.swap_last(vectors)
    return ir.PACK(times_rows(rows, orientation(rows)), values)


def _svd(a: Node, has_vectors: bool, is_oriented: bool) -> Node:
    u, values, v = _for_each(reflections.tall_svd, a)
    left, right = ir.swap_last(u), ir.conjugate(ir.swap_last(v))
    turns = orientation(right)
    return ir.PACK(times_rows(left, ir.conjugate(turns)), values, times_rows(right, turns))


def _qr(a: Node, mode: str, is_wide: bool) -> Node:
    def factorised(a: Any) -> tuple[Any, Any]:
        if is_wide:
            q, r = reflections.tall_qr(a[:, : a.shape[0]])
            return q.T, concatenate([r, reflections.adjoint(q) @ a[:, a.shape[0] :]], 1)
        q, r = reflections.tall_qr(a)
        return concatenate([q, reflections.complement(a)], 1).T if mode == "complete" else q.T, r

    return ir.PACK(*_for_each(factorised, a))


def _eliminated(a: Any) -> tuple[Any, Any, Any]:
    """As `Lu.evaluate`. LAPACK measures a pivot by the sum of its parts' sizes."""
    places = arange(a.shape[0])

    def step(state: Any, k: Any) -> tuple[Any, None]:
        a, order, sign = state
        pivot = xp.where(places >= k, abs(a[k].real) + abs(a[k].imag), -1).argmax()
        moved = xp.where(places == k, pivot, xp.where(places == pivot, k, places))
        a = a[:, moved]
        row, is_later = a[k] / xp.where(a[k, k] == 0, 1, a[k, k]), places > k
        rest = xp.where(is_later[:, None], a - a[:, k, None] * row, row)
        a = xp.where((places >= k)[:, None] & is_later, rest, a)
        return (a, order[moved], xp.where(pivot == k, sign, -sign)), None

    factors: tuple[Any, Any, Any] = scan(step, (a, places, a.real.dtype.type(1)), places)[0]
    return factors


@custom_jvp
def _direction_and_logarithm(a: Any) -> tuple[Any, Any]:
    factors, _, sign = map(Array, lu_parts(a._node))
    return sign * xp.sign(factors.diagonal()).prod(), xp.log(abs(factors.diagonal())).sum()


@_direction_and_logarithm.defjvp
def _change_of_determinant(primals: Any, tangents: Any) -> Any:
    sign, logarithm = _direction_and_logarithm(*primals)
    rate = (inv(*primals).T * tangents[0]).sum()
    return (sign, logarithm), (1j * sign * rate.imag, rate.real)


def log_determinant(a: Node) -> list[Node]:
    """The determinant's direction, and the logarithm of its size."""
    return _for_each(_direction_and_logarithm, a)


def determinant(a: Node) -> Node:
    """A small one has the derivatives of its polynomial, which hold where it is singular too."""
    sign, logarithm = log_determinant(a)
    value, n = ir.MULTIPLY(sign, ir.cast(ir.EXP(logarithm), a.dtype)), a.shape[-1]
    is_small = isinstance(n, int) and n <= LARGEST_POLYNOMIAL
    return ir.SURROGATE(value, ir.minor(a, range(n), range(n))) if is_small else value  # type: ignore[arg-type]


ir.COMPLEX_RULES |= {
    ir.EIGH: _eigh,
    ir.SVD: _svd,
    ir.QR: _qr,
    LU: lambda a: ir.PACK(*_for_each(_eliminated, a)),
}
