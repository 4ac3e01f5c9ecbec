"""`math`'s functions, `max` and `min`, on Arrays without axes."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphc import special
from graphc.functions.creation import asarray
from graphc.functions.elementwise import where
from graphc.tracing import Array, is_weak, to_node
from graphc.tracing.operands import holds_array
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import DTypeError, NotScalarError

_AS_IN_NUMPY = """acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2
    expm1 fabs fmod isfinite isinf isnan log10 log1p log2 pow radians sin sinh sqrt tan tanh"""
_MATH: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _AS_IN_NUMPY.split()}
_MATH |= {"erf": special.erf, "erfc": special.erfc}
_MATH |= {"gamma": special.gamma, "lgamma": special.gammaln}
_MATH["log"] = lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base)
_MATH["hypot"] = lambda first, *others: functools.reduce(np.hypot, others, abs(first))
_MATH |= {"floor": lambda x: round(np.floor(x)), "ceil": lambda x: round(np.ceil(x))}


def adapter(spelling: str, original: Any) -> Callable[..., Any] | None:
    module, _, name = spelling.partition(".")
    if module == "builtins":
        return functools.partial(_extremum, original)
    return functools.partial(_on_floats, spelling, _MATH[name]) if name in _MATH else None


def _on_floats(name: str, function: Callable[..., Any], *args: Any) -> Array:
    """`math` takes each argument as a Python float, and gives a Python number."""
    nodes = [to_node(x, name) for x in args]
    for x in nodes:
        if x.shape or x.dtype.kind == "c":
            error = NotScalarError if x.shape else DTypeError
            raise error(f"{name}: expected a real number, got {x.type}; use NumPy's function.")
    return Array(function(*(Array(to_node(x, name, FLOAT64)) for x in nodes))._node, weak=True)


def _extremum(original: Any, *args: Any, **options: Any) -> Any:
    """Python keeps the first of equals, and so a NaN only if that comes first."""
    values = list(args[0]) if len(args) == 1 else args
    is_traced = holds_array(values) and not any(map(np.ndim, values)) and not options.get("key")
    if not is_traced:
        return original(values, **options)
    beats = operator.gt if original is max else operator.lt

    def better(best: Any, x: Any) -> Any:
        chosen = where(asarray(beats(x, best)), x, best)
        return Array(chosen._node, is_weak(best) and is_weak(x))

    return functools.reduce(better, values)


def _of_iterator(original: Any, *args: Any, **options: Any) -> Any:
    is_iterator = len(args) == 1 and isinstance(args[0], Iterator)
    return _extremum(original, *args, **options) if is_iterator else original(*args, **options)


ON_DATA = dict.fromkeys(["builtins.max", "builtins.min"], _of_iterator)
