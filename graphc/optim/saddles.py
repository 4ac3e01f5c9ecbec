"""Whether a Lagrangian curves downward along the constraints that hold a point."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc_runtime.dtypes import Data

MOST_VECTORS = 60  # of the Krylov space that is searched


def least_curvature(product: Callable[[Data], Data], normals: Any) -> tuple[float, Data]:
    """The least `d @ product(d)` that Lanczos's method finds, and its `d`: a direction whose
    largest entry is 1, at right angles to the rows of the sparse matrix `normals`."""
    project, size = _projection(normals), normals.shape[1]
    basis, images = np.zeros((2, min(size, MOST_VECTORS), size))
    vector, count = np.random.default_rng(0).normal(size=size), 0
    while count < len(basis):
        length = np.linalg.norm(vector)
        for _ in range(2):  # the second round removes the rounding of the first
            vector = project(vector - (basis[:count] @ vector) @ basis[:count])
        if not np.linalg.norm(vector) > 1e-8 * length:
            break
        basis[count] = vector / np.linalg.norm(vector)
        vector = images[count] = product(basis[count])
        count += 1
    matrix = basis[:count] @ images[:count].T
    if not count or not np.isfinite(matrix).all():
        return 0.0, np.zeros(size)
    values, vectors = np.linalg.eigh(matrix)
    direction = vectors[:, 0] @ basis[:count]
    largest = abs(direction).max()
    return float(values[0] / largest**2), direction / largest


def _projection(normals: Any) -> Callable[[Data], Data]:
    """Onto their null space. The small diagonal lets them depend on each other."""
    from scipy import sparse
    from scipy.sparse.linalg import norm, splu

    count, size = normals.shape
    if not count:
        return lambda x: x
    lengths = norm(normals, axis=1)
    rows = sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ normals
    blocks = [[sparse.eye_array(size), rows.T], [rows, -1e-14 * sparse.eye_array(count)]]
    factors = splu(sparse.block_array(blocks, format="csc"))
    return lambda x: factors.solve(np.concatenate([x, np.zeros(count)]))[:size]
