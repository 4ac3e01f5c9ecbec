"""Factorisations and determinants."""

import functools
from typing import Any, NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.linalg.operands import dispatched, linalg_operation, square
from graphc_runtime.errors import OptionError

LARGEST_POLYNOMIAL = 4  # up to this size a determinant is written out, which needs no pivots


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@linalg_operation
def cholesky(a: Any, /, *, upper: bool = False) -> Node:
    """The lower or the upper factor, for which only the same triangle of `a` is read."""
    matrix = square(a, "cholesky")
    return ir.swap_last(ir.CHOLESKY(ir.swap_last(matrix))) if upper else ir.CHOLESKY(matrix)


@linalg_operation
def det(a: Any) -> Node:
    """The determinant. Its derivatives of every order are right at singular matrices too."""
    matrix = square(a, "det")
    n = matrix.shape[-1]
    if isinstance(n, int) and 0 < n <= LARGEST_POLYNOMIAL:
        return _minor(matrix, tuple(range(n)))
    return ir.determinant(matrix)


def _minor(a: Node, columns: tuple[int, ...]) -> Node:
    """Of these columns and as many of the first rows, by expansion along the last of those."""
    row = ir.pick(a, a.ndim - 2, len(columns) - 1)
    terms = [ir.pick(row, a.ndim - 2, column) for column in columns]
    if len(columns) > 1:
        minors = (_minor(a, columns[:i] + columns[i + 1 :]) for i in range(len(columns)))
        terms = list(map(ir.MULTIPLY, terms, minors))
    return functools.reduce(lambda total, term: ir.SUBTRACT(term, total), terms)


@linalg_operation
def _slogdet(a: Any) -> Node:
    matrix = square(a, "slogdet")
    return ir.stack([ir.determinant_sign(matrix), ir.determinant(matrix, is_logarithm=True)], 0)


@dispatched
def slogdet(a: Any) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude: 0 and -inf if it is singular."""
    both = _slogdet(a)
    return SlogdetResult(both[0].copy(), both[1].copy())


@linalg_operation
def _eigh(a: Any, triangle: str, name: str) -> Node:
    if triangle not in ("L", "U", "l", "u"):
        raise OptionError(f"{name}: expected UPLO 'L' or 'U', got {triangle!r}.")
    matrix = square(a, name)
    return ir.EIGH(matrix if triangle.upper() == "L" else ir.swap_last(matrix))


@dispatched
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The eigenvalues, ascending, and the eigenvectors, in columns, from one triangle of a
    symmetric matrix. Each vector's sign is arbitrary."""
    packed = _eigh(a, UPLO, "eigh")
    return EighResult(packed[..., -1, :].copy(), packed[..., :-1, :].mT.copy())


@dispatched
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    """The eigenvalues, ascending, from one triangle of a symmetric matrix."""
    return _eigh(a, UPLO, "eigvalsh")[..., -1, :].copy()
