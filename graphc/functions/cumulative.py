"""Cumulative sums and products."""

from typing import Any

from graphc import ir
from graphc.functions.decorators import operation
from graphc.ir import Node
from graphc.tracing.operands import flat, to_axis, to_node
from graphc_runtime.dtypes import BOOL, FLOAT16, INT64, UINT64, to_dtype
from graphc_runtime.errors import ShapeError

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def _cumulative(a: Any, axis: Any, dtype: Any, name: str, include_initial: bool = False) -> Node:
    x, is_product = to_node(a, name), name.endswith("prod")
    if axis is None and x.ndim > 1 and name.startswith("cumulative"):
        raise ShapeError(f"{name}: expected an axis for {x.type}.")
    x = flat(x) if axis is None or not x.ndim else x
    axis = to_axis(axis or 0, x.ndim, name)
    dtype = (
        {"f": x.dtype, "c": x.dtype, "u": UINT64}.get(x.dtype.kind, INT64)
        if dtype is None
        else to_dtype(dtype, name)
    )
    x = ir.cast(ir.cast(x, dtype), INT64 if dtype == BOOL else dtype)
    # A recurrence stops short of each element. Adding -0.0 keeps the sign of a zero product.
    if dtype == FLOAT16:
        result = _rounded_at_each_step(ir.MULTIPLY if is_product else ir.ADD, x, axis)
    elif is_product:
        result = ir.MULTIPLY(ir.recurrence(x, ir.NEGATIVE(ir.zeros_like(x)), axis, 1, False), x)
    else:
        result = ir.ADD(ir.recurrence(ir.full_like(x, 1), x, axis, 0, False), x)
    if include_initial:
        initial = ir.full(is_product, x.dtype, ir.with_size(x.shape, axis, 1))
        result = ir.concatenate([initial, result], axis)
    return ir.cast(result, dtype)


def _rounded_at_each_step(join: ir.Elementwise, x: Node, axis: int) -> Node:
    """A recurrence would keep its running value in a wider carrier."""
    rows = ir.move_axis(x, axis, 0)
    start = ir.full(1 if join is ir.MULTIPLY else -0.0, x.dtype, rows.shape[1:])

    def step(carries: list[Node], row: list[Node]) -> tuple[list[Node], list[Node]]:
        return [join(*carries, *row)], [join(*carries, *row)]

    return ir.move_axis(ir.loop(ir.LoopSpec(rows.shape[0]), step, [start], [rows])[1][0], 0, axis)


@operation
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Node:
    """The running sum along an axis, or of the flattened array."""
    return _cumulative(a, axis, dtype, "cumsum")


@operation
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Node:
    """The running product. Its derivatives are right where factors are zero."""
    return _cumulative(a, axis, dtype, "cumprod")


@operation
def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Node:
    """The running sum, which may start with 0."""
    return _cumulative(x, axis, dtype, "cumulative_sum", include_initial)


@operation
def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Node:
    """The running product, which may start with 1."""
    return _cumulative(x, axis, dtype, "cumulative_prod", include_initial)
