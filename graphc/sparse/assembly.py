"""A sparse matrix from its contributions, each of which is added into a slot that is chosen now."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphc import ir
from graphc.functions.sparse_products import product
from graphc.ir import Node
from graphc.sparse.compression import Pool, offsets
from graphc.sparse.links import size_of
from graphc_runtime.dtypes import Data, DType
from graphc_runtime.patterns import Pattern


class Contributions(NamedTuple):
    rows: Data
    columns: Data
    places: Data  # in the pool
    weights: Data

    def where(self, condition: Data) -> "Contributions":
        return Contributions(*(x[condition] for x in self))


def joined(parts: list[Contributions]) -> Contributions:
    nothing = Contributions(*[np.zeros(0, np.int64)] * 4)
    return Contributions(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class Matrix(NamedTuple):
    pattern: Pattern
    data: Node


def assembled(
    given: Contributions, pool: Pool, shape: tuple[int, int], dtype: DType, is_half: bool = False
) -> Matrix:
    """If it `is_half`, they are those of the lower triangle, and the upper one is its mirror."""
    width = max(1, shape[1])
    keys, slots = np.unique(given.rows * width + given.columns, return_inverse=True)
    sums = sparse.csr_array((given.weights, (slots, given.places)), (len(keys), pool.size))
    (rows, columns), order = np.divmod(keys, width), None
    if is_half:
        below = np.flatnonzero(rows != columns)
        keys = np.concatenate([keys, columns[below] * width + rows[below]])
        sorting = np.argsort(keys, kind="stable")
        order = np.concatenate([np.arange(len(rows)), below])[sorting]
        rows, columns = np.divmod(keys[sorting], width)
    pattern = Pattern(shape, np.searchsorted(rows, np.arange(shape[0] + 1)), columns)
    if not len(keys):
        return Matrix(pattern, ir.full(0, dtype, (0,)))
    parts = [ir.reshape(ir.cast(x, dtype), (size_of(x),)) for x in pool.parts]
    in_turn = _in_turn(sums if order is None else sums[order], parts)
    return Matrix(pattern, in_turn or product(sums, parts, order))


def _in_turn(sums: sparse.csr_array, parts: list[Node]) -> Node | None:
    """If the entries are just those of each piece in turn, they are stored so, with no indices."""
    length, count = size_of(parts[0]), sums.shape[0]
    if (
        sums.nnz != count
        or count % length
        or count > 256 * length
        or not np.diff(sums.indptr).all()
    ):
        return None
    places, weights = sums.indices.reshape(length, -1), sums.data.reshape(length, -1)
    sources = dict(zip(offsets(parts).tolist(), parts, strict=False))
    own = [sources.get(start) for start in places[0].tolist()]
    is_regular = (places == places[0] + np.arange(length)[:, None]).all() and (
        weights == weights[0]
    ).all()
    if not is_regular or not all(x and size_of(x) == length for x in own):
        return None
    columns = [ir.times(float(w), x) for w, x in zip(weights[0], own, strict=True) if x]
    return ir.reshape(ir.stack(columns, 1), (count,))
