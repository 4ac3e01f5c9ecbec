"""The functions that make and convert arrays. An `order` is ignored: the compiler lays them out."""

from functools import partial
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.decorators import creation, from_operations, operation, plain
from graphc.functions.elementwise import where
from graphc.ir import Node
from graphc.tracing.array import Array
from graphc.tracing.operands import (
    broadcast_together,
    expand,
    promote,
    to_axis,
    to_int,
    to_node,
    to_shape,
    to_size,
)
from graphc.tracing.registry import FUNCTIONS
from graphc.tracing.tracer import is_weak
from graphc_runtime.dtypes import FLOAT64, INT64, DType, as_data, is_integer, to_dtype
from graphc_runtime.errors import RangeError
from graphc_runtime.sizes import Shape

# fmt: off
__all__ = [
    "arange", "array", "asarray", "astype", "copy", "empty", "empty_like", "eye", "full",
    "full_like", "geomspace", "identity", "linspace", "logspace", "ones", "ones_like", "zeros",
    "zeros_like",
]
# fmt: on


def _dtype(dtype: Any, name: str) -> DType | None:
    return None if dtype is None else to_dtype(dtype, name)


@creation
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: int = 0
) -> Node:
    """A new array from an array, a number or nested lists of these."""
    if isinstance(object, np.matrix) or hasattr(type(object), "to_numpy"):
        object = np.asarray(object)  # as the caller asks, though nothing else takes them
    x = to_node(object, "array", _dtype(dtype, "array"))
    return ir.reshape(x, (1,) * (ndmin - x.ndim) + x.shape)


def asarray(a: Any, dtype: Any = None) -> Any:
    """As `array`, but an Array of the right dtype is returned itself."""
    if a.__class__ is Array and not is_weak(a) and (_dtype(dtype, "asarray") or a.dtype) == a.dtype:
        return a
    return array(a, dtype)


def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    """The values in another dtype."""
    result = (array if copy else asarray)(x, to_dtype(dtype, "astype"))
    return result[()] if np.isscalar(x) else result


def copy(a: Any, order: str = "K") -> Any:
    """An array that later updates of `a` do not touch."""
    return a.__copy__() if a.__class__ is Array and not is_weak(a) else array(a)


FUNCTIONS.update(asarray=asarray, astype=astype, copy=copy)


def _full(shape: Shape, value: Any, dtype: Any, name: str) -> Node:
    return expand(to_node(value, name, _dtype(dtype, name)), shape, name)


def _full_like(a: Any, value: Any, dtype: Any, shape: Any, name: str) -> Node:
    like = to_node(a, name)
    if isinstance(a, Array):
        a._measured()
    shape = like.shape if shape is None else to_shape(shape, name)
    return _full(shape, value, like.dtype if dtype is None else dtype, name)


@creation
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Node:
    """An array filled with a value."""
    return _full(to_shape(shape, "full"), fill_value, dtype, "full")


@creation
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Node:
    """An array of zeros."""
    return _full(to_shape(shape, "zeros"), 0.0, dtype, "zeros")


@creation
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Node:
    """An array of ones."""
    return _full(to_shape(shape, "ones"), 1.0, dtype, "ones")


@creation
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    """An array of the type of `a`, filled with a value."""
    return _full_like(a, fill_value, dtype, shape, "full_like")


@creation
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    """Zeros of the type of `a`."""
    return _full_like(a, 0, dtype, shape, "zeros_like")


@creation
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    """Ones of the type of `a`."""
    return _full_like(a, 1, dtype, shape, "ones_like")


empty = zeros
empty_like = FUNCTIONS["empty_like"] = zeros_like


@creation
def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Node:
    """A matrix with ones on its k-th diagonal."""
    return _eye(to_shape((N, N if M is None else M), "eye"), to_int(k, "eye"), dtype, "eye")


@creation
def identity(n: Any, dtype: Any = None) -> Node:
    """The identity matrix."""
    return _eye(to_shape((n, n), "identity"), 0, dtype, "identity")


def _eye(shape: Shape, offset: int, dtype: Any, name: str) -> Node:
    rows = ir.broadcast(_progression(offset, 1, shape[0]), shape, [0])
    return ir.cast(
        ir.EQUAL(rows, ir.broadcast(ir.iota(shape[1]), shape, [1])), to_dtype(dtype, name)
    )


def _progression(start: Any, step: int, length: Any) -> Node:
    steps = ir.MULTIPLY(ir.iota(length), ir.full(step, INT64, (length,)))
    return steps if start == 0 else ir.ADD(steps, ir.broadcast(ir.size_value(start), (length,), ()))


@creation
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Node:
    """Evenly spaced values below `stop`. The ends may be named sizes."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not isinstance(step, Array) and step == 0:
        raise RangeError("arange: the step must not be 0.")
    ends = (start, stop)
    is_known = not any(isinstance(x, Array | str) for x in (*ends, step))
    if is_known and not all(type(x) is int for x in (*ends, step)):
        if not np.isfinite(as_data([*ends, step], "arange")).all():
            raise RangeError(f"arange: expected finite numbers, got {start}, {stop} and {step}.")
        return to_node(np.arange(start, stop, step, dtype=_dtype(dtype, "arange")), "arange")
    is_float = any(isinstance(x, float) for x in ends)  # as in `arange(0.0, n)`
    whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in ends)
    (first, last), step = (to_size(x, "arange") for x in whole), to_int(step, "arange")
    length = ((last - first if step > 0 else first - last) + abs(step) - 1) // abs(step)
    values = _progression(first, step, max(length, 0) if isinstance(length, int) else length)
    return ir.cast(values, _dtype(dtype, "arange") or (FLOAT64 if is_float else INT64))


# fmt: off
@plain
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True,
             retstep: bool = False, dtype: Any = None, axis: int = 0) -> Any:
    """`num` evenly spaced values along a new axis. The ends may be Arrays."""
    values = _linspace(start, stop, num, endpoint, dtype, axis)
    return (values, _spacing(start, stop, num, endpoint)) if retstep else values
# fmt: on


@operation
def _spacing(start: Any, stop: Any, num: Any, endpoint: bool) -> Node:
    first, last, _ = map(Array, promote([start, stop, 0.0], "linspace"))
    gaps = ir.cast(ir.size_value(to_size(num, "linspace") - bool(endpoint)), first.dtype)
    gaps = ir.SELECT(ir.LESS(ir.zeros_like(gaps), gaps), gaps, ir.full_like(gaps, np.nan))
    return to_node((last - first) / Array(gaps), "linspace")


@creation
def _linspace(start: Any, stop: Any, num: Any, endpoint: bool, dtype: Any, axis: int) -> Node:
    (count,) = to_shape((num,), "linspace")
    first, last, _ = broadcast_together(promote([start, stop, 0.0], "linspace"), "linspace")
    shape = (count, *first.shape)
    first, last = (expand(end, shape, "linspace") for end in (first, last))
    places = ir.broadcast(ir.iota(count), shape, [0])
    gaps = ir.MAXIMUM(ir.size_value(count - 1 if endpoint else count), ir.size_value(1))
    gaps = ir.broadcast(gaps, shape, ())
    step = ir.DIVIDE(ir.SUBTRACT(last, first), ir.cast(gaps, first.dtype))
    values = ir.ADD(ir.MULTIPLY(ir.cast(places, first.dtype), step), first)
    values = ir.SELECT(ir.EQUAL(places, gaps), last, values)
    values = ir.move_axis(values, 0, to_axis(axis, values.ndim, "linspace"))
    wanted = _dtype(dtype, "linspace") or values.dtype
    return ir.cast(ir.FLOOR(values) if is_integer(wanted) else values, wanted)


@partial(from_operations, gives="array")
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    """`num` values in a constant ratio. The ends must have one sign."""
    first, last, _ = map(Array, promote([start, stop, np.float64(0)], "geomspace"))
    parts = linspace(zeros_like(last / first, FLOAT64), 1, num, endpoint)
    return where(parts == 1, last, first * (last / first) ** parts)


@partial(from_operations, gives="array")
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    """Powers of `base` with evenly spaced exponents."""
    return base ** linspace(start, stop, num, endpoint)
