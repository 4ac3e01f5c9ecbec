"""From what users pass to what `ir` takes: nodes of one dtype and one shape, sizes, and axes.

Each function's `name` is the operation that its errors speak of.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Axes, Node
from graphc.tracing.tracer import SizeTracer, Tracer, is_weak
from graphc_runtime.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    DType,
    as_data,
    as_number,
    is_integer,
    type_text,
)
from graphc_runtime.errors import (
    ArgumentError,
    AxisError,
    RangeError,
    ShapeError,
    TracingError,
)
from graphc_runtime.sizes import Shape, Size, named, product
from graphc_runtime.trees import Labelled

# Set while a graph is built only to be evaluated at once, so its data need no copy and no hash.
IS_EAGER: ContextVar[bool] = ContextVar("is_eager", default=False)

_NUMBERS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}


def holds_array(value: Any) -> bool:
    """Whether the value is an Array, or nested lists that hold one."""
    if isinstance(value, list | tuple):
        return any(map(holds_array, value))
    return isinstance(value._array if isinstance(value, Labelled) else value, Tracer)


def to_node(value: Any, name: str, dtype: DType | None = None) -> Node:
    """The node of an Array, NumPy data, a Python number or nested lists of these."""
    if isinstance(value, Tracer):
        node = value._node
        if value._weak and dtype and is_integer(dtype) and node.dtype == INT64 != dtype:
            node = _fitting(node, dtype, name)
    elif isinstance(value, Node):
        node = value
    elif isinstance(value, Labelled):
        node = to_node(value._array, name)
    elif type(value) in _NUMBERS:
        return _number(value, dtype or _NUMBERS[type(value)], name)
    elif holds_array(value):
        node = stacked([to_node(entry, name, dtype) for entry in value], 0, name)
    else:
        if dtype and is_integer(dtype) and isinstance(value, list | tuple):
            data = as_number(value, dtype, name, RangeError)  # arrays would wrap around
        else:
            data = as_data(value, name)
        if IS_EAGER.get() and data.size > ir.FOLD_LIMIT:
            node = ir.variable(name, data.dtype, data.shape, data)
        else:
            node = ir.constant(data)
    return node if dtype is None or dtype == node.dtype else ir.cast(node, dtype)


def _number(value: Any, dtype: DType, name: str) -> Node:
    return _cached_number(value, (value == 0 or type(value) is complex) and str(value), dtype, name)


@functools.lru_cache(maxsize=64, typed=True)
def _cached_number(value: Any, sign_of_zero: object, dtype: DType, name: str) -> Node:
    return ir.constant(as_number(value, dtype, name, RangeError))


def _fitting(number: Node, dtype: DType, name: str) -> Node:
    """A Python integer, which must fit the dtype that it meets, as it must in NumPy."""
    limits = np.iinfo(dtype)
    low, high = (ir.full_like(number, min(end, 2**63 - 1)) for end in (limits.min, limits.max))
    is_outside = ir.OR(ir.LESS(number, low), ir.LESS(high, number))
    return ir.fail_if(is_outside, number, f"{name}: the Python number does not fit {dtype}")


def lift(value: Any, name: str) -> Any:
    """A Python number or an Array, which may be weak, as it is; anything else as a node."""
    return value if isinstance(value, Tracer) or type(value) in _NUMBERS else to_node(value, name)


def promotion_types(operands: Sequence[Any]) -> tuple[Any, ...]:
    """What NumPy promotes lifted operands by: dtypes, and Python's types for the weak."""
    return _promotion_types(*[(_NUMBERS.get(type(x)) or x.dtype, is_weak(x)) for x in operands])


@functools.lru_cache(maxsize=1024)
def _promotion_types(*operands: tuple[DType, bool]) -> tuple[Any, ...]:
    if all(weak for _, weak in operands):
        return tuple(dtype for dtype, _ in operands)
    kinds = {"b": BOOL, "i": int, "f": float, "c": complex}
    return tuple(kinds[dtype.kind] if weak else dtype for dtype, weak in operands)


def promote(values: Sequence[Any], name: str) -> list[Node]:
    """The values as nodes of their common dtype."""
    operands = [lift(value, name) for value in values]
    kinds = (kind() if isinstance(kind, type) else kind for kind in promotion_types(operands))
    dtype = np.result_type(*kinds)
    return [to_node(x, name, dtype) for x in operands]


def promote_arrays(values: Sequence[Any], name: str, dtype: DType | None = None) -> list[Node]:
    """As `promote`, for the functions in which NumPy first makes arrays of Python numbers."""
    nodes = [to_node(value, name) for value in values]
    dtype = dtype or functools.reduce(np.promote_types, {node.dtype for node in nodes})
    return [to_node(node, name, dtype) for node in nodes]


def stacked(values: Sequence[Any], axis: int, name: str, dtype: DType | None = None) -> Node:
    parts = promote_arrays(values, name, dtype)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(f"{name}: expected one shape, got {parts[0].type} and {part.type}.")
    return ir.stack(parts, to_axis(axis, parts[0].ndim + 1, name))


def common_size(a: Size, b: Size) -> Size | None:
    """The size that two broadcast to, if they do."""
    return b if a == 1 else a if b == 1 or a == b else None


def common_shape(operands: Sequence[Any], name: str) -> Shape:
    """The shape that lifted operands broadcast to."""
    nodes = [to_node(x, name) for x in operands if type(x) not in _NUMBERS]
    shape = max((node.shape for node in nodes), key=len, default=())
    for node in (node for node in nodes if node.shape != shape):
        for axis, size in enumerate(node.shape, len(shape) - node.ndim):
            common = common_size(shape[axis], size)
            if common is None:
                types = " with ".join(x.type for x in nodes)
                raise ShapeError(f"{name}: cannot broadcast {types}: {shape[axis]} is not {size}.")
            shape = ir.with_size(shape, axis, common)
    return shape


def broadcast_together(nodes: Sequence[Node], name: str) -> list[Node]:
    shapes = {node.shape for node in nodes if node.shape}
    shape = shapes.pop() if len(shapes) == 1 else common_shape(nodes, name)
    return [expand(node, shape, name) for node in nodes]


def expand(x: Node, shape: Shape, name: str) -> Node:
    """`x` broadcast to `shape` by NumPy's rule."""
    if x.shape == shape:
        return x
    if not x.shape:
        return ir.broadcast(x, shape, ())
    axes = list(enumerate(x.shape, len(shape) - x.ndim))
    if x.ndim > len(shape) or any(size not in (1, shape[axis]) for axis, size in axes):
        raise ShapeError(f"{name}: cannot broadcast {x.type} to {type_text(x.dtype, shape)}.")
    kept = [axis for axis, size in axes if size == shape[axis]]
    if len(kept) < x.ndim:
        x = ir.reshape(x, tuple(shape[axis] for axis in kept))
    return ir.broadcast(x, shape, kept)


def flat(x: Node) -> Node:
    return ir.reshape(x, (product(x.shape),))


def move_axes(x: Node, old: Iterable[int], new: Iterable[int]) -> Node:
    moved = dict(zip(new, old, strict=True))
    others = iter(ir.other_axes(x.ndim, moved.values()))
    return ir.transpose(x, [moved[a] if a in moved else next(others) for a in range(x.ndim)])


def to_int(value: Any, name: str) -> int:
    if isinstance(value, Tracer):
        raise TracingError(
            f"{name}: shapes and axes cannot depend on the value of {value!r}; "
            "use a Python int, or list the argument in `static_argnums`."
        )
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name}: expected an integer, got {value!r}.") from None


def to_size(value: Any, name: str) -> Size:
    """An integer, a named size or its name. It may be negative."""
    if isinstance(value, SizeTracer):
        return value._size
    return named(value) if isinstance(value, str) else to_int(value, name)


def to_sizes(values: Any, name: str) -> Shape:
    return tuple(to_size(value, name) for value in _several(values))


def to_shape(values: Any, name: str) -> Shape:
    shape = to_sizes(values, name)
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise ShapeError(f"{name}: sizes cannot be negative, got {shape}.")
    return shape


def to_axis(value: Any, ndim: int, name: str) -> int:
    axis = to_int(value, name)
    if not -ndim <= axis < ndim:
        raise AxisError(f"{name}: axis {axis} is out of range for an array of {ndim} axes.")
    return axis % ndim


def to_axes(values: Any, ndim: int, name: str) -> Axes:
    """Distinct, non-negative axes from one or several; None is all."""
    if values is None:
        return tuple(range(ndim))
    axes = tuple(to_axis(value, ndim, name) for value in _several(values))
    if len(set(axes)) < len(axes):
        raise AxisError(f"{name}: an axis is repeated in {values}.")
    return axes


def _several(values: Any) -> Any:
    is_several = isinstance(values, list | tuple | range) or (
        isinstance(values, np.ndarray) and values.ndim
    )
    return values if is_several else (values,)


def is_known(x: Node) -> bool:
    """Whether `simplify.compute` gives the node's value while the graph is built."""
    return ir.is_computable([x], set(ir.topological([x])) if IS_EAGER.get() else None)
