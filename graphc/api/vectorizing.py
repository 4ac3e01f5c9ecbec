"""NumPy's loops over a Python function, `vectorize` and `apply_along_axis`, made from `vmap`."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.api.mapping import vmap
from graphc.api.staging import Function, wraps
from graphc.functions.creation import asarray
from graphc.functions.decorators import from_operations, operation
from graphc.functions.shapes import moveaxis
from graphc.ir import Node
from graphc.tracing import Array, tracing
from graphc.tracing.conditions import collecting
from graphc.tracing.operands import common_shape, holds_array, to_axis
from graphc_runtime.dtypes import BOOL, to_dtype
from graphc_runtime.errors import ArgumentError, OptionError, ShapeError, UnsupportedError
from graphc_runtime.sizes import Shape, Size

__all__ = ["apply_along_axis", "vectorize"]

Core = tuple[str, ...]  # the names of the last axes of an argument or a result

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = f"{_CORE}(?:,{_CORE})*->{_CORE}(?:,{_CORE})*"


@functools.partial(from_operations, gives="array")
def apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """`func1d` of each row along an axis. The axes of its result take the place of that axis."""
    wraps(func1d, "apply_along_axis")
    x = asarray(arr)
    axis, rank = to_axis(axis, x.ndim, "apply_along_axis"), x.ndim - 1

    def of_rows(row: Any) -> Any:
        own = row.copy()
        y = asarray(func1d(own, *args, **kwargs))
        if own._node is not row._node:
            raise UnsupportedError("apply_along_axis: func1d writes to its row; use a `.copy()`.")
        return y

    for _ in range(rank):
        of_rows = vmap(of_rows)
    y = of_rows(moveaxis(x, axis, -1))
    return moveaxis(y, range(rank, y.ndim), range(axis, axis + y.ndim - rank))


def vectorize(
    pyfunc: Function | None = None,
    otypes: Any = None,
    doc: str | None = None,
    excluded: Any = None,
    cache: bool = False,
    signature: str | None = None,
) -> Function:
    """The function that broadcasts its arguments, and applies `pyfunc` to each element or, with a
    signature such as `"(m,n),(n)->(m)"`, to each block. `pyfunc` is traced once."""
    if pyfunc is None:
        return lambda f: vectorize(f, otypes, doc, excluded, cache, signature)
    cores, left_out = None if signature is None else _parse(signature), set(excluded or ())
    dtypes = None if otypes is None else [to_dtype(np.dtype(x), "vectorize") for x in otypes]

    @wraps(pyfunc, "vectorize")
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        keys = [key for key in given if key not in left_out]

        def f(*values: Any) -> Any:
            now = given | dict(zip(keys, values, strict=True))
            return pyfunc(*(now[k] for k in range(len(args))), **{key: now[key] for key in kwargs})

        results = _vectorize(f, [given[key] for key in keys], cores, dtypes, [*given.values()])
        return results if len(results) > 1 else results[0]

    vectorized.__doc__ = doc or vectorized.__doc__
    return vectorized


def _parse(signature: str) -> list[list[Core]]:
    """The cores of the arguments, and those of the results."""
    text = re.sub(r"\s", "", str(signature))
    if not re.fullmatch(_SIGNATURE, text):
        raise OptionError(f"vectorize: expected a signature like '(n),()->(n)', got {signature!r}.")
    return [
        [tuple(re.findall(r"\w+", core)) for core in re.findall(_CORE, side)]
        for side in text.split("->")
    ]


def _build(f: Function, values: list[Any], cores: Any, dtypes: Any, _: Any) -> Node:
    """The last has all arguments, so that an Array among the excluded makes the result one."""
    inner, outer = cores or ([()] * len(values), None)
    if len(inner) != len(values):
        raise ArgumentError(f"vectorize: expected {len(inner)} arguments, got {len(values)}.")
    sizes: dict[str, Size] = {}

    def of_one(*blocks: Any) -> tuple[Any, ...]:
        result = f(*blocks)
        results = result if isinstance(result, tuple) else (result,)
        if {len(each) for each in (outer, dtypes) if each} - {len(results)}:
            raise ArgumentError(
                f"vectorize: got {len(results)} results, not as many as in signature or otypes."
            )
        arrays = tuple(map(asarray, results, dtypes or [None] * len(results)))
        for y, core in zip(arrays, outer or [()] * len(arrays), strict=True):
            if _loop_shape(y._node, core, sizes):
                raise ShapeError(
                    f"vectorize: expected a result with {len(core)} axes, got {y!r}; "
                    "name its axes in the signature."
                )
        return arrays

    with tracing(), collecting():
        values = list(map(_argument, values, inner))
        shapes = [
            _loop_shape(x._node, core, sizes) if isinstance(x, Array) else ()
            for x, core in zip(values, inner, strict=True)
        ]
        return ir.PACK(*(y._node for y in _broadcasting(of_one, values, shapes)))


_vectorize = operation(_build, "_vectorize", gives="array")


def _argument(value: Any, core: Core) -> Any:
    """An Array, unless it is a constant without axes, which Python's `if` can then read."""
    if core or holds_array(value) or np.ndim(value):
        return asarray(value)
    return np.asarray(value)[()] if isinstance(value, int | float | complex) else value


def _loop_shape(x: Node, core: Core, sizes: dict[str, Size]) -> Shape:
    """The axes before the core. Each name in a core must keep one size, which `sizes` records."""
    rank = x.ndim - len(core)
    if rank < 0:
        raise ShapeError(f"vectorize: expected at least the axes {core}, got {x.type}.")
    for name, size in zip(core, x.shape[rank:], strict=True):
        if sizes.setdefault(name, size) != size:
            raise ShapeError(
                f"vectorize: the axis {name} is {sizes[name]}, but {size} in {x.type}."
            )
    return x.shape[:rank]


def _broadcasting(f: Function, values: Sequence[Any], shapes: Sequence[Shape]) -> Any:
    """`f` mapped over the leading `shapes`. What an argument shares along an axis is not repeated,
    so work on it alone is done once."""
    whole = common_shape([ir.full(False, BOOL, shape) for shape in shapes], "vectorize")
    if not whole:
        return f(*values)
    has_axis = [len(shape) == len(whole) for shape in shapes]
    mapped = {k: x for k, x in enumerate(values) if has_axis[k] and shapes[k][0] == whole[0]}
    shared = [x[0] if has_axis[k] and k not in mapped else x for k, x in enumerate(values)]
    rest = [shape[has:] for shape, has in zip(shapes, has_axis, strict=True)]

    def of_slices(slices: dict[int, Any]) -> Any:
        return _broadcasting(f, [slices.get(k, x) for k, x in enumerate(shared)], rest)

    return vmap(of_slices)(mapped)
