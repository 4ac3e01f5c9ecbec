"""The namespace of the Python Array API standard, as `Array.__array_namespace__` gives it.

Its functions are graphc's own, with two differences. They give an Array even for NumPy data, so
that a caller never holds arrays of two libraries. And `reshape` and the broadcasts give copies,
which the standard allows, so that their results can be written to.
"""

import copy as _copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import graphc
from graphc.tracing import Array, to_node
from graphc.tracing.registry import FUNCTIONS
from graphc.tracing.unsupported import unsupported
from graphc_runtime.dtypes import COMPLEX128, DTYPES, FLOAT64, INT64
from graphc_runtime.errors import OptionError, UnsupportedError

__array_api_version__ = "2024.12"

_FROM_NUMPY = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}
_COPYING = {"reshape", "broadcast_to", "broadcast_arrays"}


class _Missing(UnsupportedError, AttributeError):
    """So that `hasattr` can ask for an optional function."""


def __getattr__(name: str) -> Any:
    if name in _FROM_NUMPY:
        return np.dtype(name)
    if name.startswith("_") or not hasattr(graphc, name):
        raise _Missing(unsupported(name, FUNCTIONS).message)
    value = getattr(graphc, name)
    globals()[name] = _standard(value, name) if inspect.isfunction(value) else value
    return globals()[name]


def _standard(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def as_arrays(result: Any) -> Any:
        if type(result) in (tuple, list):
            return type(result)(map(as_arrays, result))
        if isinstance(result, np.ndarray | np.generic):
            return Array(to_node(result, name))
        return _copy.copy(result) if name in _COPYING else result

    @functools.wraps(function)
    def standard(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device not in (None, Array.device):
            raise OptionError(f"{name}: an Array has no device; choose a `target` to compile for.")
        if name == "reshape":
            kwargs.pop("copy", None)
        return as_arrays(function(*args, **kwargs))

    return standard


def _asarray(obj: Any, /, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return graphc.array(obj, dtype) if copy else graphc.asarray(obj, dtype)


def _expand_dims(x: Any, /, axis: Any = 0) -> Any:
    return graphc.expand_dims(x, axis)


def _from_dlpack(x: Any, /, *, copy: bool | None = None) -> Any:
    return _asarray(x if isinstance(x, Array) else np.from_dlpack(x), copy=copy)


asarray = _standard(_asarray, "asarray")
expand_dims = _standard(_expand_dims, "expand_dims")
from_dlpack = _standard(_from_dlpack, "from_dlpack")


def _dtype_of(value: Any) -> Any:
    return value.dtype if isinstance(value, Array | np.ndarray) else value


def finfo(type: Any, /) -> Any:
    return np.finfo(_dtype_of(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_dtype_of(type))


def can_cast(from_: Any, to: Any, /) -> Any:
    return np.can_cast(_dtype_of(from_), to)


isdtype = np.isdtype


class __array_namespace_info__:
    """What the standard lets a caller ask about a library."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> str:
        return Array.device

    def devices(self) -> list[str]:
        return [Array.device]

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        return {
            "real floating": FLOAT64,
            "complex floating": COMPLEX128,
            "integral": INT64,
            "indexing": INT64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        return {dtype.name: dtype for dtype in DTYPES if kind is None or isdtype(dtype, kind)}
