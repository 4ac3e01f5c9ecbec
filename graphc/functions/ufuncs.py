"""The methods of NumPy's ufuncs, such as `reduce` and `at`, and calls with `out=` or `where=`."""

from functools import partial
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.creation import arange, asarray
from graphc.functions.decorators import writable
from graphc.functions.elementwise import maximum, negative, where
from graphc.functions.indexing import take
from graphc.functions.shapes import broadcast_to
from graphc.ir import Node
from graphc.tracing import Array
from graphc.tracing.assignment import add, assign
from graphc.tracing.at import ufunc_join
from graphc.tracing.operands import to_axis, to_node
from graphc.tracing.registry import FUNCTIONS, find
from graphc_runtime.errors import ArgumentError

_METHODS = "__call__", "reduce", "reduceat", "accumulate", "outer", "at"
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logical_or": "any", "logical_and": "all", "logaddexp": "_logsumexp"}
_ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod"}
_IDEMPOTENT = {"maximum", "minimum", "fmax", "fmin"}


def _apply(method: str, ufunc: np.ufunc, /, *inputs: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__
    if method == "at":
        return _at(ufunc, *inputs)
    out = kwargs.pop("out", (None,))[0]
    mask = kwargs.pop("where", True) if method == "__call__" else True
    if out is not None:
        out, result = writable(out, name), _apply(method, ufunc, *inputs, **kwargs)
        result = broadcast_to(result, out.shape) if method == "__call__" else result
        return out._store(name, result if mask is True else where(mask, result, out))
    if mask is not True:
        raise ArgumentError(f"{name}: `where=` needs `out=`, for the elements that it leaves.")
    if method == "accumulate" and name in _IDEMPOTENT:
        return _cumulative_extremum(name, *inputs, **kwargs)
    if method == "accumulate" and name in _ACCUMULATIONS:
        return find(_ACCUMULATIONS[name])(*inputs, **{"axis": 0, **kwargs})
    if method == "accumulate" and name in ("logaddexp", "logaddexp2"):
        return _cumulative_logarithm(name, *inputs, **kwargs)
    if method == "reduce" and name in _REDUCTIONS:
        return find(_REDUCTIONS[name])(*inputs, **{"axis": 0, **kwargs})
    if method == "outer":
        a, b = inputs
        return find(name)(asarray(a)[(..., *[None] * np.ndim(b))], b, **kwargs)
    return find(name if method == "__call__" else f"{name}.{method}")(*inputs, **kwargs)


def _at(ufunc: np.ufunc, array: Any, key: Any, values: Any = None) -> None:
    name = ufunc.__name__
    target, join = writable(array, f"{name}.at"), ufunc_join(name, Array)
    if ufunc.nin != 2:
        find(f"{name}.at")  # which says that there is none
    if name in ("add", "subtract"):
        join, values = add, values if name == "add" else negative(values)
    assign(target, key, values, join, f"{name}.at")


def _cumulative_extremum(name: str, array: Any, axis: int = 0) -> Any:
    """Each pass doubles how far back an entry has looked. Meeting one twice does no harm."""
    x = asarray(array)
    length = x.shape[to_axis(axis, x.ndim, f"{name}.accumulate")]
    for bit in range((length - 1).bit_length() if isinstance(length, int) else 32):
        x = find(name)(x, take(x, maximum(arange(length) - 2**bit, 0), axis))
    return x


def _cumulative_logarithm(name: str, array: Any, axis: int = 0) -> Any:
    """Step by step, since no one shift keeps every partial sum of exponentials in range."""
    x = to_node(asarray(array) * 1.0, name)
    rows = ir.move_axis(x, axis := to_axis(axis, x.ndim, f"{name}.accumulate"), 0)

    def step(totals: list[Node], row: list[Node]) -> tuple[list[Node], list[Node]]:
        total = find(name)(*map(Array, (*totals, *row)))._node
        return [total], [total]

    start = ir.full(-np.inf, x.dtype, rows.shape[1:])
    (sums,) = ir.loop(ir.LoopSpec(rows.shape[0]), step, [start], [rows])[1]
    return Array(ir.move_axis(sums, 0, axis))


FUNCTIONS.update({f"ufunc.{method}": partial(_apply, method) for method in _METHODS})
