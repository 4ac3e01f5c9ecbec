"""Tests of values and dtypes, and comparisons of whole arrays."""

import math
from typing import Any

import numpy as np

from graphc.functions.creation import asarray
from graphc.functions.decorators import from_operations, plain
from graphc.functions.elementwise import isfinite, isnan
from graphc.tracing.array import Array
from graphc.tracing.operands import holds_array, promote

# fmt: off
__all__ = [
    "allclose", "array_equal", "isclose", "iscomplex", "iscomplexobj", "isneginf", "isposinf",
    "isreal", "isrealobj",
]
# fmt: on


@plain
def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return asarray(x).dtype.kind == "c" if holds_array(x) else bool(np.iscomplexobj(x))


@plain
def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


@from_operations
def iscomplex(x: Any) -> Any:
    """Whether each element has an imaginary part."""
    return asarray(x).imag != 0


@from_operations
def isreal(x: Any) -> Any:
    """Whether each element has no imaginary part."""
    return asarray(x).imag == 0


@from_operations
def isposinf(x: Any) -> Any:
    """Whether each element is infinite and positive."""
    return asarray(x) == math.inf


@from_operations
def isneginf(x: Any) -> Any:
    """Whether each element is infinite and negative."""
    return asarray(x) == -math.inf


@from_operations
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` at each element."""
    a, b, _ = map(Array, promote([a, b, 1.0], "isclose"))
    is_close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return is_close | (isnan(a) & isnan(b)) if equal_nan else is_close


@from_operations
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


@plain
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """Whether two arrays have one shape and equal elements."""
    a, b = asarray(a1), asarray(a2)
    if a.shape != b.shape:
        return asarray(False)[()]
    return ((a == b) | (isnan(a) & isnan(b) if equal_nan else False)).all()
