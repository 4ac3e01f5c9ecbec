"""The dtypes, and how other data becomes an array of one of them."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphc_runtime.errors import DTypeError, GraphcError

DType: TypeAlias = np.dtype[Any]
Data: TypeAlias = NDArray[Any]

FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
BOOL: DType = np.dtype(np.bool_)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

# Kernels compute in five dtypes. Each other one is carried in one of those.
CARRIERS: dict[DType, DType] = {
    **dict.fromkeys(map(np.dtype, ("int8", "int16", "uint8", "uint16", "uint32")), INT32),
    UINT64: INT64,
    FLOAT16: FLOAT32,
}
DTYPES = (BOOL, INT32, INT64, FLOAT32, FLOAT64, *CARRIERS, COMPLEX64, COMPLEX128)

_BY_CODE = {(dtype.kind, dtype.itemsize): dtype for dtype in DTYPES}

# By an attribute that gives them away: what has arithmetic of its own, and the way to plain data.
_NOT_PLAIN = {
    "filled": "would lose its mask; pass its .filled() values",
    "getA": "would lose its `*`, which is a matrix product; pass np.asarray of it, and use `@`",
    "iloc": "would lose the labels by which it aligns; pass its .to_numpy()",
    "sel": "would lose the labels by which it aligns; pass its .to_numpy()",
    "isna": "would lose its missing values; pass its .to_numpy()",
    "unit": "would lose its unit; pass its plain values",
    "units": "would lose its unit; pass its plain values",
    "toarray": "is sparse; close over it and use `@`, or pass its .toarray()",
}


def carrier(dtype: DType) -> DType:
    return CARRIERS.get(dtype, dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc"


def real_dtype(dtype: DType) -> DType:
    """That of the parts of a complex number, and any other as it is."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, COMPLEX64)


def as_reals(data: Data) -> Data:
    """Complex data with its two parts along a last axis, and any other as it is."""
    return data[..., None].view(real_dtype(data.dtype)) if data.dtype.kind == "c" else data


def to_dtype(dtype: Any, name: str) -> DType:
    """The one of `DTYPES` that `dtype` means. Errors speak of `name`."""
    try:
        given = np.dtype(dtype)
    except (TypeError, ValueError):
        raise DTypeError(f"{name}: {dtype!r} is not a dtype.") from None
    if (given.kind, given.itemsize) not in _BY_CODE:
        raise DTypeError(
            f"{name}: expected bool, or numbers of up to 64 bits in each part, got {given}."
        )
    return _BY_CODE[given.kind, given.itemsize]


def as_data(value: Any, name: str) -> Data:
    """`value` as a NumPy array in one of `DTYPES`, copied only if it must be."""
    if type(value) is not np.ndarray:
        require_plain(value, name)
    if type(value) is int:
        return as_number(value, INT64, name, DTypeError)
    try:
        data = np.asarray(value)
    except ValueError as error:
        raise DTypeError(f"{name}: cannot be read as an array: {error}") from None
    if data.dtype.kind in "OUS" and not isinstance(value, np.ndarray):
        raise DTypeError(f"{name}: expected an array or a number, got {type(value).__name__}.")
    return data.astype(to_dtype(data.dtype, name), copy=False)


def as_number(value: Any, dtype: DType, name: str, error: type[GraphcError]) -> Data:
    """Python numbers in a dtype that they must fit, or else `error` is raised."""
    try:
        with np.errstate(over="ignore"):
            return np.array(value, dtype)
    except TypeError:
        raise DTypeError(f"{name}: {value!r} cannot be read as {dtype}.") from None
    except (OverflowError, ValueError) as cause:
        if isinstance(value, int | float):
            raise error(f"{name}: the Python number {value} does not fit {dtype}.") from None
        kind = error if isinstance(cause, OverflowError) else DTypeError
        raise kind(f"{name}: cannot be read as an array of {dtype}: {cause}") from None


def is_sparse(value: Any) -> bool:
    """Whether it is a sparse matrix of SciPy's, which is slow to import."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def require_plain(value: Any, name: str) -> None:
    """Refuse what NumPy would turn into an array that means something else."""
    for attribute, why in _NOT_PLAIN.items():
        if hasattr(type(value), attribute):
            raise DTypeError(f"{name}: a {type(value).__name__} {why}.")
    if (
        isinstance(value, np.ndarray)
        and type(value).__array_ufunc__ is not np.ndarray.__array_ufunc__
    ):
        kind = type(value).__name__
        raise DTypeError(f"{name}: a {kind} would lose its own arithmetic; pass np.asarray of it.")


def type_text(dtype: DType, shape: Sequence[object]) -> str:
    """A type as errors and listings show it: `float32[n,3]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"
