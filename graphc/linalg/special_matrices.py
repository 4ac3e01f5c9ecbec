"""Matrices that are laid out from a few vectors or blocks. Leading axes are a batch."""

from typing import Any

from graphc.functions import creation, manipulation, shapes
from graphc.functions.decorators import from_operations
from graphc.tracing import Array
from graphc.tracing.registry import FUNCTIONS


@from_operations
def block_diag(*arrs: Any) -> Any:
    """The matrices along a diagonal, with zeros elsewhere. A vector counts as one row."""
    given = arrs or (creation.zeros(0),)
    blocks = _in_one_batch([manipulation.atleast_2d(creation.asarray(x)) for x in given], 2)
    total, before, rows = sum(x.shape[-1] for x in blocks), 0, []
    for x in blocks:
        margins = before, total - before - x.shape[-1]
        rows.append(manipulation.pad(x, [(0, 0)] * (x.ndim - 1) + [margins]))
        before += x.shape[-1]
    return shapes.concatenate(rows, -2)


@from_operations
def toeplitz(c: Any, r: Any = None) -> Any:
    """Constant along each diagonal, with the first column `c` and the first row `r`, whose first
    entry is not read. By default `r` is the conjugate of `c`."""
    column, row = _vectors(c, creation.asarray(c).conj() if r is None else r)
    line = shapes.concatenate([column[..., ::-1], row[..., 1:]], -1)
    return _shifted(line, column.shape[-1], row.shape[-1])[..., ::-1, :]


@from_operations
def hankel(c: Any, r: Any = None) -> Any:
    """Constant along each antidiagonal, with the first column `c` and the last row `r`, whose first
    entry is not read. By default `r` is zero."""
    column, row = _vectors(c, creation.zeros_like(creation.asarray(c)) if r is None else r)
    line = shapes.concatenate([column, row[..., 1:]], -1)
    return _shifted(line, column.shape[-1], row.shape[-1])


@from_operations
def circulant(c: Any) -> Any:
    """Its first column is `c`, and each other is the one before, rolled by one place."""
    (column,) = _vectors(c)
    return toeplitz(column, manipulation.roll(column[..., ::-1], 1, -1))


def _vectors(*given: Any) -> list[Array]:
    return _in_one_batch([manipulation.atleast_1d(creation.asarray(x)) for x in given], 1)


def _in_one_batch(arrays: list[Any], block_axes: int) -> list[Array]:
    batch = shapes.broadcast_shapes(*(x.shape[:-block_axes] for x in arrays))
    return [shapes.broadcast_to(x, batch + x.shape[-block_axes:]) for x in arrays]


def _shifted(line: Any, rows: Any, columns: Any) -> Any:
    """Row i is the line from its i-th entry on."""
    if 0 in (rows, columns):
        return creation.zeros((*line.shape[:-1], rows, columns), line.dtype)
    return FUNCTIONS["lib.stride_tricks.sliding_window_view"](line, columns, -1)
