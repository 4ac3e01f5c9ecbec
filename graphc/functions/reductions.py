"""The functions that reduce along axes."""

from typing import Any

from graphc import ir
from graphc.functions.decorators import operation
from graphc.functions.shapes import diagonal_of
from graphc.ir import Node
from graphc.tracing.operands import expand, to_axes, to_node
from graphc_runtime.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    to_dtype,
)
from graphc_runtime.errors import ArgumentError, ShapeError
from graphc_runtime.sizes import product

__all__ = ["all", "amax", "amin", "any", "max", "mean", "min", "prod", "sum", "trace"]


def _reduce(
    rule: ir.Reduction, x: Node, axis: Any, keepdims: bool, initial: Any = None, where: Any = True
) -> Node:
    name, dtype = rule.name, x.dtype
    axes = to_axes(axis, x.ndim, name)
    if dtype == BOOL and rule is not ir.ANY:
        x = ir.cast(x, INT64 if rule is ir.SUM else INT32)
    if where is not True:
        x = ir.SELECT(_mask(where, x, name), x, ir.full_like(x, rule.start(x.dtype)))
    if initial is not None and isinstance(rule, ir.Extremum):
        # The initial value leads each row, which is then never empty.
        for position in axes:
            lead = expand(to_node(initial, name, x.dtype), ir.with_size(x.shape, position, 1), name)
            x = ir.concatenate([lead, x], position)
    result = rule(x, axes)
    if initial is not None and not (axes and isinstance(rule, ir.Extremum)):
        result = rule.join(result, expand(to_node(initial, name, x.dtype), result.shape, name))
    if keepdims:
        shape = tuple(1 if position in axes else size for position, size in enumerate(x.shape))
        result = ir.reshape(result, shape)
    return to_node(result, name, dtype)


def _mask(where: Any, x: Node, name: str) -> Node:
    return expand(to_node(where, name, BOOL), x.shape, name)


def _accumulated(a: Any, dtype: Any, for_integers: DType, name: str) -> Node:
    """`a` in the dtype that NumPy accumulates it in."""
    x = to_node(a, name)
    if dtype is None:
        dtype = x.dtype if x.dtype.kind in "fc" else for_integers
        dtype = UINT64 if x.dtype.kind == "u" and dtype == INT64 else dtype
    return ir.cast(x, to_dtype(dtype, name))


def _extremum(
    rule: ir.Reduction, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any
) -> Node:
    x = to_node(a, rule.name)
    if initial is None and where is not True:
        raise ArgumentError(f"{rule.name}: `where=` needs `initial=`, for rows that it empties.")
    if initial is None and 0 in [x.shape[a] for a in to_axes(axis, x.ndim, rule.name)]:
        raise ShapeError(f"{rule.name}: the reduced axes of {x.type} must not be empty.")
    return _reduce(rule, x, axis, keepdims, initial, where)


# fmt: off
@operation
def sum(a: Any, axis: Any = None, dtype: Any = None, *,
        keepdims: bool = False, initial: Any = None, where: Any = True) -> Node:
    """The sum along the axes, or of everything."""
    return _reduce(ir.SUM, _accumulated(a, dtype, INT64, "sum"), axis, keepdims, initial, where)


@operation
def prod(a: Any, axis: Any = None, dtype: Any = None, *,
         keepdims: bool = False, initial: Any = None, where: Any = True) -> Node:
    """The product along the axes. Its derivatives are right where factors are zero."""
    x = _accumulated(a, dtype, INT64, "prod")
    return _reduce(ir.PRODUCT, x, axis, keepdims, initial, where)


@operation
def mean(a: Any, axis: Any = None, dtype: Any = None, *,
         keepdims: bool = False, where: Any = True) -> Node:
    """The mean along the axes, or of everything."""
    x = _accumulated(a, dtype, FLOAT64, "mean")
    if where is True:
        count = ir.size_value(product(x.shape[a] for a in to_axes(axis, x.ndim, "mean")))
    else:
        count = _reduce(ir.SUM, ir.cast(_mask(where, x, "mean"), INT64), axis, keepdims)
    terms = ir.cast(x, FLOAT32) if x.dtype == FLOAT16 else x
    total = _accumulated(_reduce(ir.SUM, terms, axis, keepdims, None, where), None, FLOAT64, "mean")
    quotient = ir.DIVIDE(total, expand(ir.cast(count, total.dtype), total.shape, "mean"))
    return ir.cast(quotient, x.dtype)


def _max(a: Any, axis: Any = None, *,
         keepdims: bool = False, initial: Any = None, where: Any = True) -> Node:
    """The largest entry along the axes. Ties share its derivative equally."""
    return _extremum(ir.MAX, a, axis, keepdims, initial, where)


def _min(a: Any, axis: Any = None, *,
         keepdims: bool = False, initial: Any = None, where: Any = True) -> Node:
    """The smallest entry along the axes. Ties share its derivative equally."""
    return _extremum(ir.MIN, a, axis, keepdims, initial, where)
# fmt: on


max = amax = operation(_max, "max", "amax")
min = amin = operation(_min, "min", "amin")


@operation
def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Node:
    """Whether some entry along the axes is not zero."""
    return _reduce(ir.ANY, to_node(a, "any", BOOL), axis, keepdims, None, where)


@operation
def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Node:
    """Whether no entry along the axes is zero."""
    return ir.NOT(_reduce(ir.ANY, ir.NOT(to_node(a, "all", BOOL)), axis, keepdims, None, where))


@operation
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Node:
    """The sum of a diagonal."""
    x = to_node(a, "trace")
    entries = diagonal_of(x, offset, axis1, axis2, "trace")
    if x.op is ir.WITH_TRACE and offset == 0 and dtype is None:
        axes = to_axes((axis1, axis2), x.ndim, "trace")
        if set(axes) == set(x.params.axes):
            return x.operands[1]
    return _reduce(ir.SUM, _accumulated(entries, dtype, INT64, "trace"), -1, False)
