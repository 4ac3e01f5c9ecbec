"""Factorisations and determinants."""

from typing import Any, NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.linalg import complex_matrices
from graphc.linalg.operands import dispatched, factors, linalg_operation, square
from graphc_runtime.errors import OptionError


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
    (lower,) = factors(ir.CHOLESKY, ir.swap_last(matrix) if upper else matrix)
    return ir.swap_last(lower) if upper else lower


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """The pair that `cho_solve` takes. The last two options change nothing."""
    return cholesky(a, upper=not lower), lower


@linalg_operation
def det(a: Any) -> Node:
    """The determinant. Its derivatives of every order are right at singular matrices too."""
    matrix = square(a, "det")
    if matrix.dtype.kind != "c":
        return ir.determinant(matrix)
    return complex_matrices.determinant(matrix)


@linalg_operation
def _slogdet(a: Any) -> Node:
    matrix = square(a, "slogdet")
    if matrix.dtype.kind == "c":
        return ir.PACK(*complex_matrices.log_determinant(matrix))
    return ir.PACK(ir.determinant_sign(matrix), ir.determinant(matrix, is_logarithm=True))


@dispatched
def slogdet(a: Any) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude: 0 and -inf if it is singular."""
    return SlogdetResult(*_slogdet(a))


@linalg_operation
def _eigh(a: Any, triangle: str, name: str) -> Node:
    if triangle not in ("L", "U", "l", "u"):
        raise OptionError(f"{name}: expected UPLO 'L' or 'U', got {triangle!r}.")
    matrix = square(a, name)
    lower = matrix if triangle.upper() == "L" else ir.conjugate(ir.swap_last(matrix))
    vectors, values = factors(ir.EIGH, lower, is_oriented=True)
    return ir.PACK(values, ir.swap_last(vectors))


@dispatched
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The eigenvalues, ascending, and the eigenvectors, in columns, from one triangle of a
    symmetric matrix. The first of each vector's large entries is positive."""
    return EighResult(*_eigh(a, UPLO, "eigh"))


@dispatched
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    """The eigenvalues, ascending, from one triangle of a symmetric matrix."""
    return _eigh(a, UPLO, "eigvalsh")[0]
