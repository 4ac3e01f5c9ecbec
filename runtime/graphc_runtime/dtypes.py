"""The five dtypes, and how other NumPy data enters them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphc_runtime.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Data: TypeAlias = NDArray[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)
DTYPES = (BOOL, INT32, INT64, FLOAT32, FLOAT64)

_WIDENED = {"b1": BOOL, "f2": FLOAT32, "f4": FLOAT32, "f8": FLOAT64, "u4": INT64, "i8": INT64}
_WIDENED |= dict.fromkeys(["i1", "i2", "i4", "u1", "u2"], INT32)


def widen(dtype: Any, name: str) -> DType:
    """The one of the five that holds every value of `dtype`. Errors speak of `name`."""
    try:
        given = np.dtype(dtype)
    except (TypeError, ValueError):
        raise DTypeError(f"{name}: {dtype!r} is not a dtype.") from None
    wide = _WIDENED.get(f"{given.kind}{given.itemsize}")
    if given.kind == "c":
        raise DTypeError(
            f"{name}: graphc has no complex numbers, got {given}; "
            "keep the real and the imaginary part as two arrays."
        )
    if wide is None:
        raise DTypeError(
            f"{name}: expected float32, float64, int32, int64, bool or a narrower type, "
            f"got {given}."
        )
    return wide


def as_data(value: Any, name: str) -> Data:
    """`value` as a NumPy array in one of the five dtypes, copied only if it must be."""
    if type(value) is not np.ndarray and hasattr(value, "_mask"):
        raise DTypeError(f"{name}: a masked array would lose its mask; pass its .filled() values.")
    try:
        data = np.asarray(value)
    except ValueError as error:
        raise DTypeError(f"{name}: cannot be read as an array: {error}") from None
    if data.dtype.kind in "OUS" and not isinstance(value, np.ndarray):
        raise DTypeError(f"{name}: expected an array or a number, got {type(value).__name__}.")
    return data.astype(widen(data.dtype, name), copy=False)


def type_text(dtype: DType, shape: Sequence[object]) -> str:
    """A type as errors and listings show it: `float32[n,3]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"
