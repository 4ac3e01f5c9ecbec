"""Products with a sparse matrix whose pattern is known, at a cost linear in its entries.

Rows are grouped by about how many entries they have, and a group is a gather and a sum. So no two
threads write to one place, sums have a fixed order, and no index needs a check when it runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.tracing.operands import to_node
from graphc_runtime.dtypes import INT32, INT64, Data, is_sparse, to_dtype
from graphc_runtime.errors import ShapeError, UnsupportedError
from graphc_runtime.patterns import SparseMatrix

_WIDTHS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, *(2**k for k in range(6, 63))])
_MOST_ACROSS = 32  # entries of a row, up to which lanes run across the rows


def sparse_matmul(matrix: Any, other: Any, is_left: bool, entries: Node | None = None) -> Node:
    """`matrix @ other`, or the reverse. `entries` may stand for those of a `csr_array`."""
    from scipy.sparse import csr_array

    if isinstance(other, SparseMatrix) or is_sparse(other):
        raise UnsupportedError("matmul: expected one dense operand; write `a @ (b @ v)`.")
    x, ndim = to_node(other, "matmul"), len(matrix.shape)
    axis, size = (
        (max(0, x.ndim - 2), matrix.shape[-1]) if is_left else (x.ndim - 1, matrix.shape[0])
    )
    if not x.ndim or x.shape[axis] != size:
        types = [f"a sparse {list(matrix.shape)}", x.type][:: 1 if is_left else -1]
        raise ShapeError(f"matmul: cannot contract {types[0]} with {types[1]}.")
    rows = csr_array(matrix.reshape(1, -1) if ndim == 1 else matrix)
    if entries:  # the matrix says where each stands
        rows = csr_array((np.arange(rows.nnz), rows.indices, rows.indptr), rows.shape)
    rows = rows if is_left or ndim == 1 else csr_array(rows.T)
    own = entries.dtype if entries else to_dtype(matrix.dtype, "matmul")
    x = to_node(other, "matmul", np.promote_types(own, x.dtype))
    y = product(rows, [ir.move_axis(x, axis, 0)], entries=entries and ir.cast(entries, x.dtype))
    return ir.pick(y, 0, 0) if ndim == 1 else ir.move_axis(y, 0, axis)


def product(
    matrix: Any, parts: Sequence[Node], order: Data | None = None, entries: Node | None = None
) -> Node:
    """A `csr_array` times the parts, joined along their first axis. `order` picks rows of the
    result. With `entries`, the matrix holds places in those."""
    first, counts = parts[0], np.diff(matrix.indptr)
    widths, rest = _WIDTHS[np.searchsorted(_WIDTHS, counts)], first.shape[1:]
    zero = [ir.full(0, first.dtype, (1, *rest))] if (widths != counts).any() else []
    x, order = (
        ir.concatenate([*parts, *zero], 0),
        np.arange(len(counts)) if order is None else order,
    )
    if (widths == 1).all():
        return _sums(matrix, order, 1, x, entries)
    groups = {int(width): np.flatnonzero(widths == width) for width in np.unique(widths)}
    if len(groups) > 1:  # the rows must be put back anyway, so take them as their reads come
        lead = np.append(matrix.indices, 0)[matrix.indptr[:-1]]
        groups = {w: rows[np.argsort(lead[rows], kind="stable")] for w, rows in groups.items()}
    sums = [_sums(matrix, rows, width, x, entries) for width, rows in groups.items()]
    return taken(ir.concatenate(sums, 0), np.argsort(np.concatenate([*groups.values()]))[order])


def taken(x: Node, places: Data) -> Node:
    """The rows at these places, which are in range."""
    if not places.size:
        return ir.full(0, x.dtype, (*places.shape, *x.shape[1:]))
    first = int(places.flat[0])
    if np.array_equal(places.ravel(), np.arange(first, first + places.size)):
        return ir.reshape(ir.slice_axis(x, 0, first, places.size), (*places.shape, *x.shape[1:]))
    return ir.gather(x, [ir.constant(places, INT32 if places.max() < 2**31 else INT64)])


def _sums(matrix: Any, rows: Data, width: int, x: Node, entries: Node | None) -> Node:
    """A row that is too short is filled with the zero that ends `x`."""
    if not width or not len(rows):
        return ir.full(0, x.dtype, (len(rows), *x.shape[1:]))
    axis = int(width > _MOST_ACROSS)
    steps = np.expand_dims(np.arange(width), 1 - axis)
    starts, stops = (np.expand_dims(matrix.indptr[rows + k], axis) for k in (0, 1))
    is_entry, places = starts + steps < stops, np.minimum(starts + steps, stops - 1)
    terms = taken(x, np.where(is_entry, matrix.indices[places], matrix.shape[1]))
    numbers = matrix.data[places]
    if entries:
        weights = ir.keep(ir.constant(is_entry), taken(entries, numbers))
    else:
        weights = ir.constant(np.where(is_entry, numbers, np.nan_to_num(numbers)), x.dtype)
    weights = ir.broadcast(weights, terms.shape, (0, 1))
    if x.dtype.kind == "b":
        return ir.ANY(ir.AND(weights, terms), [axis])
    return ir.SUM(ir.MULTIPLY(weights, terms), [axis])
