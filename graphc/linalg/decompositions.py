"""The QR and singular value decompositions, of matrices of any shape."""

from typing import Any, NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.ir.ops.orientation import orientation, times_rows
from graphc.linalg.embedding import hermitian_from_lower
from graphc.linalg.operands import dispatched, factors, linalg_operation, matrices, square
from graphc_runtime.errors import OptionError
from graphc_runtime.sizes import is_never_negative


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


@linalg_operation
def _qr(a: Any, mode: Any) -> Node:
    if not isinstance(mode, str) or mode not in ("reduced", "complete", "r"):
        raise OptionError(f"qr: expected mode 'reduced', 'complete' or 'r', got {mode!r}.")
    matrix = matrices(a, "qr")
    wide = _is_wide(matrix)
    basis, r = factors(ir.QR, matrix, mode=mode, is_wide=wide)
    if mode == "complete" and not wide:
        r = ir.pad(r, r.ndim - 2, 0, matrix.shape[-2])
    return r if mode == "r" else ir.PACK(ir.swap_last(basis), r)


@dispatched
def qr(a: Any, mode: str = "reduced") -> Any:
    """Q, with orthonormal columns, and the upper triangular R. The mode `"complete"` makes Q
    square, and `"r"` gives R alone."""
    return _qr(a, mode) if mode == "r" else QRResult(*_qr(a, mode))


@linalg_operation
def _svd(a: Any, full_matrices: bool, hermitian: bool) -> Node:
    tall, was_wide = as_tall(a, "svd", hermitian)
    left, values, right = factors(ir.SVD, tall, is_oriented=True)
    axis, (m, n) = tall.ndim - 2, tall.shape[-2:]
    parts = [left]
    if full_matrices and m != n:  # apart, so that they cost nothing unless they are used
        basis, _ = factors(ir.QR, ir.swap_last(left), mode="complete")
        extra = ir.slice_axis(basis, axis, n, m - n)
        parts.append(times_rows(extra, orientation(extra)))
    if was_wide:
        return ir.PACK(ir.swap_last(right), values, ir.concatenate(parts, axis))
    return ir.PACK(ir.concatenate(list(map(ir.swap_last, parts)), axis + 1), values, right)


@linalg_operation
def _svdvals(a: Any, name: str, hermitian: bool = False) -> Node:
    return singular_values(a, name, hermitian)


@dispatched
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """U, the descending singular values S, and Vh. In the shorter vector of each pair, or the right
    one of a square, the first large entry is positive. With `hermitian`, only the lower triangle
    is read."""
    if not compute_uv:
        return _svdvals(a, "svd", hermitian)
    return SVDResult(*_svd(a, full_matrices, hermitian))


@dispatched
def svdvals(x: Any, /) -> Any:
    """The singular values, descending."""
    return _svdvals(x, "svdvals")


def singular_values(a: Any, name: str, hermitian: bool = False) -> Node:
    return factors(ir.SVD, as_tall(a, name, hermitian)[0], has_vectors=False)[1]


def as_tall(a: Any, name: str, hermitian: bool = False) -> tuple[Node, bool]:
    """The matrices, transposed if they are wide, and whether they were."""
    matrix = hermitian_from_lower(square(a, name)) if hermitian else matrices(a, name)
    return (ir.swap_last(matrix), True) if _is_wide(matrix) else (matrix, False)


def _is_wide(a: Node) -> bool:
    """Where named sizes leave it open, a fixed side is taken to be the shorter, and failing that
    the matrix is taken to be tall. Each call checks this."""
    m, n = a.shape[-2:]
    return not is_never_negative(m - n) and (is_never_negative(n - m) or isinstance(m, int))
