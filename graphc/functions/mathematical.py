"""The functions that work element by element and are formulas in the primitives."""

import math
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.creation import asarray, zeros_like
from graphc.functions.decorators import from_operations, plain, possible_alias
from graphc.functions.elementwise import (
    Function,
    arctan2,
    copysign,
    invert,
    isinf,
    isnan,
    maximum,
    minimum,
    rint,
    sign,
    sin,
    softplus,
    trunc,
    ufunc,
    where,
)
from graphc.functions.logic import isneginf, isposinf
from graphc.ir import Node
from graphc.tracing.array import Array
from graphc.tracing.context import tracing
from graphc.tracing.operands import to_int
from graphc.tracing.registry import FUNCTIONS
from graphc.tracing.storage import IndexedStorage
from graphc.tracing.tracer import is_weak
from graphc_runtime.dtypes import FLOAT64

# fmt: off
__all__ = [
    "angle", "around", "bitwise_invert", "conj", "conjugate", "deg2rad", "degrees", "divmod", "fix",
    "float_power", "fmax", "fmin", "heaviside", "imag", "logaddexp", "logaddexp2", "nan_to_num",
    "rad2deg", "radians", "real", "round", "signbit", "sinc",
]
# fmt: on

# Below this angle sinc is its series, since the derivatives of sin(y) / y cancel near 0.
SINC_SERIES_BELOW, SINC_TERMS = 2.0, 15


def _formula(like: np.ufunc, formula: Function, doc: str, *names: str) -> Function:
    """A ufunc whose rule is written on Arrays."""

    def rule(*operands: Node) -> Node:
        with tracing():
            result: Array = formula(*map(Array, operands))
        return result._node

    function = ufunc(like, rule, *names)
    function.__doc__ = doc
    return function


def _log_of_sum(a: Any, b: Any, log_base: float) -> Any:
    """Each side of the select is the whole function, so no derivative sees a kink at a tie."""
    high, low = where(a > b, a, b), where(a > b, b, a)
    gap = where((a == b) & isinf(a), 0, low - high)
    return high + softplus(gap * log_base) / log_base


def _ignoring_nan(choose: Function, a: Any, b: Any) -> Any:
    return where(isnan(b), a, where(isnan(a), b, choose(a, b)))


# fmt: off
logaddexp = _formula(np.logaddexp, lambda a, b: _log_of_sum(a, b, 1), "`log(exp(a) + exp(b))`.")
logaddexp2 = _formula(
    np.logaddexp2, lambda a, b: _log_of_sum(a, b, math.log(2)), "`log2(2**a + 2**b)`.")
deg2rad = radians = _formula(
    np.deg2rad, lambda x: x * (math.pi / 180), "Degrees as radians.", "deg2rad", "radians")
rad2deg = degrees = _formula(
    np.rad2deg, lambda x: x * (180 / math.pi), "Radians as degrees.", "rad2deg", "degrees")
fmax = _formula(
    np.fmax, lambda a, b: _ignoring_nan(maximum, a, b), "The larger, ignoring a NaN.")
fmin = _formula(
    np.fmin, lambda a, b: _ignoring_nan(minimum, a, b), "The smaller, ignoring a NaN.")
heaviside = _formula(
    np.heaviside, lambda x, middle: where(x == 0, middle, (sign(x) + 1) / 2),
    "0 below zero, 1 above, and the second argument at zero.")
signbit = _formula(np.signbit, lambda x: copysign(1, x) < 0, "Whether the sign bit is set.")
float_power = _formula(np.float_power, lambda a, b: a**b, "The power, in float64.")
# fmt: on
conj = conjugate = ufunc(np.conjugate, ir.conjugate, "conjugate", "conj")
bitwise_invert = invert
fix = FUNCTIONS["fix"] = trunc


@plain
def divmod(x1: Any, x2: Any, /) -> tuple[Any, Any]:
    """The floor of the quotient, and the remainder."""
    return FUNCTIONS["floor_divide"](x1, x2), FUNCTIONS["remainder"](x1, x2)


@plain
def real(val: Any) -> Any:
    """The real part, as a view."""
    return _part(val, 0)


@plain
def imag(val: Any) -> Any:
    """The imaginary part, as a view."""
    return _part(val, 1)


def _part(value: Any, which: int) -> Any:
    z = value if isinstance(value, Array) else asarray(value)
    if not isinstance(z, Array):
        return z.imag if which else z.real
    if not z.ndim:
        return Array(ir.parts(z._node)[which], is_weak(z))
    if z.dtype.kind != "c":
        return possible_alias(zeros_like(z), z) if which else z

    def write(new: Node) -> None:
        both = list(ir.parts(z._node))
        both[which] = new
        z[...] = Array(ir.COMPLEX(*both))

    return Array._over(IndexedStorage(z._storage, lambda: ir.parts(z._node)[which], write), None)


@from_operations
def angle(z: Any, deg: bool = False) -> Any:
    """The argument of a complex number, from -pi to pi."""
    z = asarray(z)
    turn = arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return turn * (180 / math.pi) if deg else turn


def _on_each_part(f: Function, z: Array) -> Array:
    return Array(ir.COMPLEX(f(z.real)._node, f(z.imag)._node))


@from_operations
def round(a: Any, decimals: int = 0) -> Any:
    """The nearest number with so many decimals; ties go to the even one."""
    x, decimals = asarray(a), to_int(decimals, "round")
    if x.dtype.kind == "c":
        return _on_each_part(lambda part: round(part, decimals), x)
    if x.dtype.kind != "f":
        return x if decimals >= 0 else round(x.astype(FLOAT64), decimals).astype(x.dtype)
    scale = 10.0 ** abs(decimals)
    return rint(x * scale) / scale if decimals >= 0 else rint(x / scale) * scale


around = FUNCTIONS["around"] = round


@from_operations
def sinc(x: Any) -> Any:
    """`sin(pi x) / (pi x)`, with accurate derivatives at and near 0."""
    angle = math.pi * asarray(x)
    series, square = zeros_like(angle), angle * angle
    for k in reversed(range(SINC_TERMS)):
        series = series * square + (-1) ** k / math.factorial(2 * k + 1)
    return where(abs(angle) < SINC_SERIES_BELOW, series, sin(angle) / angle)


@from_operations
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """With numbers in place of NaN and the infinities."""
    x = result = asarray(x)
    if x.dtype.kind == "c":
        return _on_each_part(
            lambda part: nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf), x
        )
    if x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        result = where(isposinf(x), limits.max if posinf is None else posinf, result)
        result = where(isneginf(x), limits.min if neginf is None else neginf, result)
        result = where(isnan(x), nan, result).astype(x.dtype)
    return result
