"""The functions of `math` and `cmath`, and a few built-in ones, on Arrays without axes."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import graphc as gc
from graphc import ir, special
from graphc.interception.stand_ins import StandIn
from graphc.tracing import Array, NamedSize, is_weak, to_node
from graphc.tracing.array import Cell
from graphc.tracing.buffers import Buffer, Promoted
from graphc.tracing.operands import holds_array
from graphc_runtime.dtypes import COMPLEX128, FLOAT64, DType
from graphc_runtime.errors import DTypeError, NotScalarError

Function = Callable[..., Any]

_OF_BOTH = "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log10 sin sinh sqrt"
_OF_REALS = "atan2 cbrt copysign degrees exp2 expm1 fabs fmod log1p log2 pow radians"
_CMATH: dict[str, Function] = {x: getattr(np, x) for x in (*_OF_BOTH.split(), "tan", "tanh")}
_CMATH["log"] = lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base)
_MATH = _CMATH | {name: getattr(np, name) for name in _OF_REALS.split()}
_MATH |= {"erf": special.erf, "erfc": special.erfc}
_MATH |= {"gamma": special.gamma, "lgamma": special.gammaln}
_MATH["hypot"] = lambda first, *others: functools.reduce(np.hypot, others, abs(first))
_MATH |= {"floor": lambda x: round(np.floor(x)), "ceil": lambda x: round(np.ceil(x))}
_CMATH["phase"] = np.angle


def adapter(spelling: str, original: Any) -> Function | None:
    module, _, name = spelling.partition(".")
    if module == "builtins":
        return functools.partial(_BUILTINS[name], original)
    table, dtype = (_MATH, FLOAT64) if module == "math" else (_CMATH, COMPLEX128)
    if name not in table:
        return None
    return lambda *args: table[name](*(_number(x, dtype, spelling) for x in args)).item()


def _number(value: Any, dtype: DType, name: str) -> Array:
    x = to_node(value, name)
    if x.shape or (x.dtype.kind == "c" and dtype.kind != "c"):
        error = NotScalarError if x.shape else DTypeError
        raise error(f"{name}: expected one {dtype} number, got {x.type}; use NumPy's functions.")
    return Array(ir.cast(x, dtype))


def _convert(kind: Any, *args: Any, **options: Any) -> Any:
    """`float`, `int` or `complex`, which give an Array that stands for a Python number."""
    if options or not any(isinstance(x, Array) for x in args):
        return kind(*args, **options)
    if kind is complex:
        real, imag = (_number(x, COMPLEX128, "complex") for x in (*args, 0)[:2])
        parts = (real.real - imag.imag)._node, (real.imag + imag.real)._node
        return Array(ir.COMPLEX(*parts), weak=True)
    (x,) = args
    if kind is int and x.dtype.kind in "biu" and not x.ndim:
        return x if isinstance(x, NamedSize) else x.astype(int).item()
    number = _number(x, FLOAT64, kind.__name__)
    return number.item() if kind is float else round(gc.trunc(number))


def _extremum(original: Any, *args: Any, **options: Any) -> Any:
    """`max` or `min`. Python keeps the first of equals, and so a NaN only if that comes first."""
    if not args or options.get("key"):
        return original(*args, **options)
    values = list(args[0]) if len(args) == 1 else args
    is_traced = any(isinstance(x, Array) for x in values)
    if not is_traced or any(map(np.ndim, values)):
        return original(values, **options)
    beats = operator.gt if original is max else operator.lt

    def better(best: Any, x: Any) -> Any:
        if not holds_array([best, x]):
            return original(best, x)
        return Array(gc.where(beats(x, best), x, best)._node, is_weak(best) and is_weak(x))

    return functools.reduce(better, values)


def _isinstance(original: Any, value: Any, kinds: Any) -> bool:
    """An Array is also of the class of what it stands for."""
    if type(value) is StandIn:
        value = value.__wrapped__
    if not original(value, Array) or original(value, kinds):
        return bool(original(value, kinds))
    number = value.dtype.type(0)
    is_array = value.__class__ in (Array, Cell)
    return bool(
        original(
            np.array(number) if is_array else number.item() if is_weak(value) else number, kinds
        )
    )


def _type(original: Any, *args: Any, **options: Any) -> Any:
    kind = original(*args, **options)
    return np.ndarray if kind in (Array, Cell, Buffer, Promoted) else kind


_BUILTINS: dict[str, Function] = {"max": _extremum, "min": _extremum, "isinstance": _isinstance}
_BUILTINS |= dict.fromkeys(["float", "int", "complex"], _convert) | {"type": _type}
