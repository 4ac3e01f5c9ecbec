"""Sorting. It is always stable, and NaN goes last."""

from typing import Any

from graphc import ir
from graphc.functions.decorators import creation
from graphc.ir import Node
from graphc.tracing.operands import to_axis, to_node
from graphc_runtime.dtypes import BOOL, INT32
from graphc_runtime.sizes import product

__all__ = ["argpartition", "argsort", "partition", "sort"]


def _rows(a: Any, axis: Any, name: str) -> tuple[Node, int]:
    """`a` with the axis last, and where that was."""
    x = to_node(a, name)
    if axis is None:
        return ir.reshape(x, (product(x.shape),)), 0
    axis = to_axis(axis, x.ndim, name)
    return ir.move_axis(x, axis, x.ndim - 1), axis


def _order(rows: Node, descending: bool) -> Node:
    keys = ir.cast(rows, INT32) if rows.dtype == BOOL else rows
    if descending:  # the lowest integer has no negative
        keys = ir.NEGATIVE(keys) if keys.dtype.kind in "fc" else ir.NOT(keys)
    return ir.ARGSORT(keys)


# fmt: off
@creation
def argsort(a: Any, axis: Any = -1, kind: Any = None, *,
            stable: Any = None, descending: bool = False) -> Node:
    """The indices that sort along an axis, or the flattened array for None."""
    rows, axis = _rows(a, axis, "argsort")
    return ir.move_axis(_order(rows, descending), rows.ndim - 1, axis)


@creation
def sort(a: Any, axis: Any = -1, kind: Any = None, *,
         stable: Any = None, descending: bool = False) -> Node:
    """A sorted copy. Each entry's derivative goes with it."""
    rows, axis = _rows(a, axis, "sort")
    return ir.move_axis(ir.reorder(rows, _order(rows, descending)), rows.ndim - 1, axis)
# fmt: on


@creation
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Node:
    """As `argsort`, since a sorted row is partitioned at every place."""
    return to_node(argsort(a, axis), "argpartition")


@creation
def partition(a: Any, kth: Any, axis: Any = -1) -> Node:
    """As `sort`, since a sorted row is partitioned at every place."""
    return to_node(sort(a, axis), "partition")
