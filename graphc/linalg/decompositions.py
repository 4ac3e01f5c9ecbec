"""The QR and singular value decompositions, of matrices of any shape."""

from typing import Any, NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.linalg.operands import dispatched, linalg_operation, matrices
from graphc_runtime.errors import OptionError
from graphc_runtime.sizes import is_never_negative


class QRResult(NamedTuple):
    Q: Any
    R: Any


@linalg_operation
def _qr(a: Any, mode: Any) -> Node:
    if not isinstance(mode, str) or mode not in ("reduced", "complete", "r"):
        raise OptionError(f"qr: expected mode 'reduced', 'complete' or 'r', got {mode!r}.")
    matrix = matrices(a, "qr")
    wide = _is_wide(matrix)
    basis, r = ir.results(ir.QR(matrix, mode=mode, is_wide=wide))
    if mode == "complete" and not wide:
        r = ir.pad(r, r.ndim - 2, 0, matrix.shape[-2])
    return r if mode == "r" else ir.PACK(ir.swap_last(basis), r)


@dispatched
def qr(a: Any, mode: str = "reduced") -> Any:
    """Q, with orthonormal columns, and the upper triangular R. The mode `"complete"` makes Q
    square, and `"r"` gives R alone."""
    return _qr(a, mode) if mode == "r" else QRResult(*_qr(a, mode))


def _is_wide(a: Node) -> bool:
    """Where named sizes leave it open, a fixed side is taken to be the shorter, and failing that
    the matrix is taken to be tall. Each call checks this."""
    m, n = a.shape[-2:]
    return not is_never_negative(m - n) and (is_never_negative(n - m) or isinstance(m, int))
