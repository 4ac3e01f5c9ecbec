"""NumPy's functions that its protocols do not hand to an Array: makers, and those given lists."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import graphc as gc
from graphc.adapters import numpy_extras, series
from graphc.tracing.array import Cell
from graphc.tracing.buffers import array_of
from graphc.tracing.operands import holds_array
from graphc.tracing.registry import find, has
from graphc_runtime.errors import TracingError, UnsupportedError
from graphc_runtime.trees import Labelled

Function = Callable[..., Any]


def adapter(spelling: str, original: Any) -> Function | None:
    name = spelling.removeprefix("numpy.")
    if name in _ADAPTERS:
        return _ADAPTERS[name]
    if isinstance(original, type):
        is_number = issubclass(original, np.number | np.bool_)
        return (lambda x: gc.array(x, original)[()]) if is_number else None
    if isinstance(original, np.ufunc) or isinstance(getattr(original, "__self__", 0), np.ufunc):
        return functools.partial(of_ufunc, original)
    if has(name) or name.startswith("fft."):
        return functools.partial(_of_function, original, find(name, spelling))
    return None


def of_ufunc(original: Any, *args: Any, **kwargs: Any) -> Any:
    """With each list of Arrays as one Array, NumPy dispatches it. A key of `at` stays a key."""
    if original.__name__ == "at":
        return find("ufunc.at")(original.__self__, *args)
    return original(*map(_stacked, args), **kwargs)


def _stacked(value: Any) -> Any:
    return gc.array(value) if isinstance(value, list | tuple) and holds_array(value) else value


def _of_function(original: Any, own: Function, *args: Any, **kwargs: Any) -> Any:
    """A Components has its own protocol, by which it keeps its names."""
    if original.__name__.endswith("_like"):  # the compiler lays arrays out
        kwargs = {key: x for key, x in kwargs.items() if key not in ("order", "subok")}
    is_labelled = isinstance(original, type(np.sum)) and any(isinstance(x, Labelled) for x in args)
    return (original if is_labelled else own)(*args, **kwargs)


def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = None, subok: bool = False,
    ndmin: int = 0,
) -> Any:  # fmt: skip
    if copy or ndmin > np.ndim(object := _stacked(array_of(object))):
        x = gc.array(object, dtype, ndmin=ndmin)
    else:
        x = gc.asarray(object, dtype)
    return x if x.ndim or (x is object and type(x) is Cell) else Cell(x._node, is_array=True)


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy)


def _contiguous(a: Any, dtype: Any = None) -> Any:
    """NumPy may copy a view, so a write to the result may or may not reach its base."""
    x = _array(a, dtype, copy=None, ndmin=1)
    return x.reshape(x.shape) if x._selection else x


def _joined(is_columns: bool, key: Any) -> Any:
    """`np.r_[key]` or `np.c_[key]`. A Python number takes the dtype of the arrays."""
    entries = key if isinstance(key, tuple) else (key,)
    if any(isinstance(x, str) for x in entries):
        raise UnsupportedError("r_, c_: graphc takes no string here; use `gc.concatenate`.")
    parts = [np.r_[x] if isinstance(x, slice) else _stacked(x) for x in entries]
    parts = [np.asarray(x) if isinstance(x, list | tuple | range) else x for x in parts]
    dtype = gc.result_type(*parts)
    arrays = [gc.array(x, dtype, ndmin=1) for x in parts]
    if is_columns:
        return gc.concatenate([x[:, None] if x.ndim == 1 else x for x in arrays], -1)
    return gc.concatenate(arrays)


def _vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    options = {name: getattr(self, name) for name in ("otypes", "excluded", "signature")}
    return gc.vectorize(self.pyfunc, **options)(*args, **kwargs)


def _or_traced(own: Function, original: Function, *args: Any, **kwargs: Any) -> Any:
    """For one that calls the user's function on data, which may then give Arrays."""
    try:
        return original(*args, **kwargs)
    except (TracingError, ValueError) as error:
        if not isinstance(error.__cause__ or error, TracingError):
            raise
    return own(*args, **kwargs)


def _fromiter(original: Function, iter: Any, dtype: Any, count: int = -1) -> Any:
    values = list(itertools.islice(iter, None if count < 0 else count))
    if holds_array(values) and len(values) >= count:
        return gc.array(values, dtype)
    return original(values, dtype, count)


def _empty(original: Function, *args: Any, **kwargs: Any) -> Any:
    """What it holds may become a constant of the graph, which must be the same each time."""
    data = original(*args, **kwargs)
    if type(data) is np.ndarray and data.dtype.kind in "biufc":
        data.fill(0)
    return data


_ADAPTERS: dict[str, Function] = {
    **{name: getattr(numpy_extras, name) for name in numpy_extras.__all__},
    **series.FUNCTIONS,
    "array": _array,
    "empty": gc.zeros,
    "r_": functools.partial(_joined, False),
    "c_": functools.partial(_joined, True),
    "fromiter": functools.partial(_fromiter, np.fromiter),
    "vectorize.__call__": _vectorized,
    **dict.fromkeys(["asarray", "asanyarray", "asarray_chkfinite"], _asarray),
    **dict.fromkeys(["ascontiguousarray", "asfortranarray"], _contiguous),
}

# Each takes the original first.
ON_DATA: dict[str, Function] = {
    "numpy.empty": _empty,
    "numpy.empty_like": _empty,
    "numpy.fromiter": _fromiter,
    "numpy.vectorize.__call__": functools.partial(_or_traced, _vectorized),
    "numpy.apply_along_axis": functools.partial(
        _or_traced, lambda *args, **kwargs: find("apply_along_axis")(*args, **kwargs)
    ),
    "numpy.piecewise": functools.partial(
        _or_traced, lambda *args, **kwargs: find("piecewise")(*args, **kwargs)
    ),
}
