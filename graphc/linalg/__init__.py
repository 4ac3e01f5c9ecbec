"""Linear algebra on batches of matrices, with NumPy's and SciPy's signatures.

Where those raise for a singular or indefinite matrix, that matrix's result here is NaN.
"""

from graphc.linalg.banded import solve_banded
from graphc.linalg.decompositions import qr, svd, svdvals
from graphc.linalg.exponential import expm
from graphc.linalg.factorisations import cho_factor, cholesky, det, eigh, eigvalsh, slogdet
from graphc.linalg.least_squares import lstsq, matrix_rank, pinv
from graphc.linalg.lu import lu_factor, lu_solve
from graphc.linalg.matrix_functions import logm, matrix_function, sqrtm
from graphc.linalg.norms import cond, matrix_norm, norm, vector_norm
from graphc.linalg.polar_factors import polar
from graphc.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from graphc.linalg.solves import cho_solve, inv, solve, solve_triangular
from graphc.linalg.special_matrices import block_diag, circulant, hankel, toeplitz

# fmt: off
__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "circulant", "cond", "cross", "det",
    "diagonal", "eigh", "eigvalsh", "expm", "hankel", "inv", "logm", "lstsq", "lu_factor",
    "lu_solve", "matmul", "matrix_function", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "polar", "qr", "slogdet", "solve",
    "solve_banded", "solve_triangular", "sqrtm", "svd", "svdvals", "tensordot", "toeplitz", "trace",
    "vecdot", "vector_norm",
]
# fmt: on
