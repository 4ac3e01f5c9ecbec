"""Linear algebra on batches of matrices, with NumPy's and SciPy's signatures.

Where those raise for a singular or indefinite matrix, that matrix's result here is NaN.
"""

from graphc.linalg.factorisations import cholesky, det, eigh, eigvalsh, slogdet
from graphc.linalg.norms import matrix_norm, norm, vector_norm
from graphc.linalg.solves import cho_solve, inv, solve, solve_triangular

__all__ = [
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "matrix_norm",
    "norm",
    "slogdet",
    "solve",
    "solve_triangular",
    "vector_norm",
]
