"""Linear algebra on batches of matrices, with NumPy's and SciPy's signatures.

Where those raise for a singular or indefinite matrix, that matrix's result here is NaN.
"""

from graphc.linalg.decompositions import qr, svd, svdvals
from graphc.linalg.exponential import expm
from graphc.linalg.factorisations import cho_factor, cholesky, det, eigh, eigvalsh, slogdet
from graphc.linalg.least_squares import lstsq, matrix_rank, pinv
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

# fmt: off
__all__ = [
    "cho_factor", "cho_solve", "cholesky", "cond", "cross", "det", "diagonal", "eigh", "eigvalsh",
    "expm", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "polar", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]
# fmt: on
