"""Factorisations of one complex matrix, by Householder's reflections.

The reflections are LAPACK's, which leave real entries behind. So an eigenproblem or an SVD is
reduced to a real one. No derivative goes through them: each has a rule.
"""

from typing import Any

import numpy as np

from graphc import ir
from graphc.api.control import scan
from graphc.api.custom_rules import custom_jvp
from graphc.functions import elementwise as xp
from graphc.functions.creation import arange, eye
from graphc.functions.matrices import tril, triu
from graphc.ir.ops.eigh import inverse_gaps
from graphc.linalg.solves import solve_triangular
from graphc.tracing import Array

Reflections = tuple[Any, Any]  # each `tau` and `v` of `I - tau v v'`, stacked


def adjoint(a: Any) -> Any:
    return a.mT.conj()


def _reflection(x: Any, k: Any) -> Reflections:
    """Its adjoint leaves the entries before the k-th, makes that real, and clears the rest."""
    places = arange(x.shape[0])
    head, tail = xp.where(places == k, x, 0).sum(), xp.where(places > k, x, 0)
    size = xp.maximum(abs(tail).max(), abs(head))
    length = size * xp.sqrt((abs(tail / size) ** 2).sum() + abs(head / size) ** 2)
    new, is_done = -xp.copysign(length, head.real), (tail == 0).all() & (head.imag == 0)
    vector = xp.where(places == k, 1, xp.where(is_done, 0, tail / (head - new)))
    return xp.where(is_done, 0, (new - head) / new), vector


def _from_left(a: Any, tau: Any, v: Any) -> Any:
    return a - (tau * v)[:, None] * (v.conj() @ a)


def _cleared_column(a: Any, column: Any, row: Any) -> tuple[Any, Reflections]:
    tau, v = _reflection(a[:, column], row)
    return _from_left(a, tau.conj(), v), (tau, v)


def _product(reflections: Reflections, basis: Any) -> Any:
    """All of them, the first outermost, times some columns."""
    start = basis.astype(reflections[1].dtype)
    return scan(lambda b, each: (_from_left(b, *each), None), start, reflections, reverse=True)[0]


def _triangularised(a: Any) -> tuple[Any, Reflections]:
    return scan(lambda a, k: _cleared_column(a, k, k), a, arange(a.shape[1]))  # type: ignore[no-any-return]


@custom_jvp
def tall_qr(a: Any) -> tuple[Any, Any]:
    r, reflections = _triangularised(a)
    r = r[: a.shape[1]]
    return _product(reflections, eye(*a.shape)), triu(r, 1) + _diagonal(r.real)


@tall_qr.defjvp
def _change_of_qr(primals: Any, tangents: Any) -> Any:
    q, r = tall_qr(*primals)
    moved = solve_triangular(r, tangents[0].T, trans=1).T
    inside = adjoint(q) @ moved
    turn = tril(inside, -1) - adjoint(tril(inside, -1)) + 1j * _diagonal(inside.imag)
    return (q, r), (q @ (turn - inside) + moved, triu((inside - turn) @ r))


@custom_jvp
def complement(a: Any) -> Any:
    """Orthonormal columns, orthogonal to those of a tall matrix. Their derivatives are NaN."""
    return _product(_triangularised(a)[1], eye(a.shape[0])[:, a.shape[1] :])


@complement.defjvp
def _change_of_complement(primals: Any, tangents: Any) -> Any:
    rest = complement(*primals)
    return rest, tangents[0].sum() * (rest * np.nan)


# The rules below keep each vector's phase still, which the values do not. Orienting takes that out.


@custom_jvp
def hermitian_eigh(a: Any) -> tuple[Any, Any]:
    def step(a: Any, k: Any) -> tuple[Any, Reflections]:
        half, (tau, v) = _cleared_column(a, k, k + 1)
        return _from_left(half.T, tau, v.conj()).T, (tau, v)

    band, reflections = scan(step, a, arange(a.shape[0]))
    rows, values = map(Array, ir.results(ir.EIGH(triu(band.real, -1)._node)))
    return values, _product(reflections, rows.T)


@hermitian_eigh.defjvp
def _change_of_eigh(primals: Any, tangents: Any) -> Any:
    values, vectors = hermitian_eigh(*primals)
    pushed = tangents[0] @ vectors
    mixing = (adjoint(vectors) @ pushed) * Array(inverse_gaps(values._node)).T
    return (values, vectors), ((vectors.conj() * pushed).real.sum(0), vectors @ mixing)


@custom_jvp
def tall_svd(a: Any) -> tuple[Any, Any, Any]:
    """The left vectors, the values and the right vectors, all in columns."""

    def step(a: Any, k: Any) -> tuple[Any, Any]:
        half, left = _cleared_column(a, k, k)
        whole, right = _cleared_column(adjoint(half), k, k + 1)
        return adjoint(whole), (left, right)

    n = a.shape[1]
    band, (lefts, rights) = scan(step, a, arange(n))
    u, values, v = map(Array, ir.results(ir.SVD(tril(triu(band[:n].real), 1)._node)))
    return (
        _product(lefts, Array(ir.pad(u.T._node, 0, 0, a._shape[0]))),
        values,
        _product(rights, v.T),
    )


@tall_svd.defjvp
def _change_of_svd(primals: Any, tangents: Any) -> Any:
    u, s, v = tall_svd(*primals)
    pushed = tangents[0] @ v
    p = adjoint(u) @ pushed
    gaps, sums = Array(inverse_gaps(s._node)).T, s + s[:, None]
    alike, opposed = (p + adjoint(p)) * gaps / 2, (p - adjoint(p)) / sums / 2
    for_u = u @ (alike + opposed)
    if u.shape != v.shape:
        for_u = for_u + (pushed - u @ p) / s
    return (u, s, v), (for_u, (u.conj() * pushed).real.sum(0), v @ (alike - opposed))


def _diagonal(a: Any) -> Any:
    return xp.where(eye(a.shape[0], a.shape[1], dtype=bool), a, 0)
