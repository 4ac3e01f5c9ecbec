"""Linear algebra on batches of matrices, with NumPy's and SciPy's signatures.

Where those raise for a singular or indefinite matrix, that matrix's result here is NaN.
"""

from graphc.linalg.factorisations import cholesky, det, eigh, eigvalsh, slogdet
from graphc.linalg.norms import matrix_norm, norm, vector_norm
from graphc.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    matrix_transpose,
    outer,
    tensordot,
    trace,
    vecdot,
)
from graphc.linalg.solves import cho_solve, inv, solve, solve_triangular

__all__ = [
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "norm",
    "outer",
    "slogdet",
    "solve",
    "solve_triangular",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
