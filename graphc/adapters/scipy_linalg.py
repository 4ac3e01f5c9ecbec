"""The functions of `scipy.linalg` that mean something else than their namesakes in NumPy."""

from typing import Any

import numpy as np

import graphc as gc
from graphc import ir, linalg
from graphc.linalg.reflections import adjoint
from graphc_runtime.errors import OptionError, UnsupportedError

__all__ = [
    "cholesky",
    "eigh",
    "eigvalsh",
    "inv",
    "logm",
    "lstsq",
    "pinv",
    "qr",
    "solve",
    "solve_discrete_lyapunov",
    "solve_toeplitz",
    "sqrtm",
]


def cholesky(a: Any, lower: bool = False) -> Any:
    return linalg.cholesky(a, upper=not lower)


def _structured(a: Any, assume_a: str | None, lower: bool) -> Any:
    """The matrix that SciPy takes `a` for, from the entries that it reads."""
    a = gc.asarray(a)
    half, strict = (gc.tril(a), gc.tril(a, -1)) if lower else (gc.triu(a), gc.triu(a, 1))
    match assume_a:
        case None | "gen" | "general" | "banded":
            return a
        case "sym" | "symmetric":
            return half + strict.mT
        case "her" | "hermitian" | "pos" | "positive definite":
            return strict + adjoint(strict) + gc.tril(gc.triu(a)).real
        case "diagonal":
            return gc.tril(gc.triu(a))
        case "tridiagonal":
            return gc.tril(gc.triu(a, -1), 1)
        case "upper triangular":
            return gc.triu(a)
        case "lower triangular":
            return gc.tril(a)
    raise OptionError(f"scipy.linalg: {assume_a!r} is not a structure that `assume_a` can name.")


def solve(
    a: Any, b: Any, lower: bool = False, assume_a: str | None = None, transposed: bool = False
) -> Any:
    a = _structured(a, assume_a, lower)
    a = a.mT if transposed else a
    if assume_a in ("pos", "positive definite"):
        return linalg.cho_solve((linalg.cholesky(a), True), b)
    return linalg.solve(a, b)


def solve_toeplitz(c_or_cr: Any, b: Any) -> Any:
    """By a dense factorisation, which also serves where a leading minor is singular."""
    sides = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    return linalg.solve(linalg.toeplitz(*sides), b)


def solve_discrete_lyapunov(a: Any, q: Any) -> Any:
    """As one system in all the entries. SciPy does that too, up to this size."""
    a, q = gc.asarray(a), gc.asarray(q)
    if len(a) >= 10:
        raise UnsupportedError(
            f"scipy.linalg.solve_discrete_lyapunov: expected fewer than 10 rows, got {a!r}; "
            "use `gc.solvers.gmres`."
        )
    system = gc.eye(a.size, dtype=a.dtype) - gc.kron(a, a.conj())
    return linalg.solve(system, q.ravel()).reshape(q.shape)


def inv(a: Any, assume_a: str | None = None, lower: bool = False) -> Any:
    return linalg.inv(_structured(a, assume_a, lower))


def eigh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
) -> Any:
    """With `b = L @ L.T`, the problem is that of `inv(L) @ a @ inv(L).T`."""
    first, last = (0, np.shape(a)[-1] - 1) if subset_by_index is None else subset_by_index
    if subset_by_index is not None and not 0 <= first <= last < np.shape(a)[-1]:
        raise OptionError(f"scipy.linalg.eigh: {subset_by_index} is no range of eigenvalues.")
    kept, triangle = slice(first, last + 1), "L" if lower else "U"
    if b is not None:
        factor = linalg.cholesky(_structured(b, "her", lower))
        half = linalg.solve_triangular(factor, _structured(a, "her", lower), lower=True)
        a = linalg.solve_triangular(factor, adjoint(half), lower=True)
    if eigvals_only:
        return linalg.eigvalsh(a, triangle)[..., kept]
    values, vectors = linalg.eigh(a, triangle)
    if b is not None:
        vectors = linalg.solve_triangular(adjoint(factor), vectors)
    return values[..., kept], vectors[..., kept]


def eigvalsh(a: Any, b: Any = None, lower: bool = True, subset_by_index: Any = None) -> Any:
    return eigh(a, b, lower, True, subset_by_index)


def _epsilon(*arrays: Any) -> float:
    return float(np.finfo(gc.result_type(*map(gc.asarray, arrays), 1.0)).eps)


def lstsq(a: Any, b: Any, cond: Any = None) -> Any:
    x, residues, rank, singular = linalg.lstsq(a, b, _epsilon(a, b) if cond is None else cond)
    return x, residues[0] if x.ndim == 1 and residues.size else residues, rank, singular


def pinv(a: Any, rtol: Any = None) -> Any:
    return linalg.pinv(a, rtol=max(np.shape(a)[-2:]) * _epsilon(a) if rtol is None else rtol)


def qr(a: Any, mode: str = "full") -> Any:
    if mode not in ("full", "economic", "r"):
        raise UnsupportedError(
            f"scipy.linalg.qr: expected 'full', 'economic' or 'r', got {mode!r}."
        )
    q, r = linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def _where_defined(name: str, a: Any) -> Any:
    """graphc's is NaN for a matrix that SciPy's may serve, so here that is an error of the call."""
    a = gc.asarray(a)
    result = getattr(linalg, name)(a)
    is_refused = gc.isnan(result).any() & gc.isfinite(a).all()
    problem = f"scipy.linalg.{name}: graphc has it only for symmetric, semidefinite matrices"
    one = ir.fail_if(is_refused._node, gc.ones((), int)._node, problem)
    return result * gc.Array(one, weak=True)


def sqrtm(a: Any) -> Any:
    return _where_defined("sqrtm", a)


def logm(a: Any) -> Any:
    return _where_defined("logm", a)
