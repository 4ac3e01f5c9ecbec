"""What takes the place of a function, a class or a method of NumPy's or SciPy's in a trace.

A *stand-in* calls graphc's function if an Array is among its arguments. Otherwise it calls the
original, and makes Buffers of the results. `mechanism` puts them in the user's way.
"""

import builtins
import copyreg
import functools
import importlib
import operator
import sys
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphc.interception.draws import Draws
from graphc.interception.lookups import users_lookup
from graphc.interception.refusals import naming_the_callee
from graphc.tracing.buffers import array_of, meets_array, on_data

RANDOM = ("numpy.random", "random")
_UFUNC = np.ufunc
_UFUNC_METHODS = ("reduce", "accumulate", "outer", "at")
SPELLINGS: dict[int, tuple[Any, list[str]]] = {}  # by id: a library's function, and its names
TRACE: ContextVar[Any] = ContextVar("interception", default=None)  # this thread's outermost


class StandIn:
    """A function that a trace calls in another way. In all else but identity it is the original."""

    _read_in_a_trace = ("__wrapped__",)

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self.__doc__, self._call = original, original.__doc__, call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._call if TRACE.get() else self.__wrapped__)(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        """For `np.r_` and its kin."""
        return _of(self.__wrapped__.__getitem__, SPELLINGS[id(self.__wrapped__)][1])(key)

    def __getattr__(self, name: str) -> Any:
        value = getattr(original := self.__wrapped__, name)
        is_method = name in _UFUNC_METHODS and type(original) is _UFUNC
        return _of(value, [f"numpy.{original.__name__}.{name}"]) if is_method else value

    def __eq__(self, other: object) -> bool:
        return other is self or bool(other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)


_STAND_INS: dict[int, StandIn] = {}


def stand_in(value: Any) -> Any:
    """For a library's function, a partial of one, or a distribution's method; else the value."""
    if id(value) in SPELLINGS:
        if id(value) not in _STAND_INS:
            _STAND_INS[id(value)] = _of(*SPELLINGS[id(value)])
        return _STAND_INS[id(value)]
    if type(value) is functools.partial and (function := stand_in(value.func)) is not value.func:
        return StandIn(value, functools.partial(function, *value.args, **value.keywords))
    if type(value) is types.MethodType and type(value.__self__).__getattribute__ is _lookup:
        return StandIn(value, functools.partial(_call_distribution, value))
    return value


def _of(original: Any, spellings: list[str]) -> StandIn:
    own = [x for x in spellings if x.endswith(f".{getattr(original, '__name__', '')}")]
    spellings = [*own, *spellings]
    if spellings[0].startswith(RANDOM):
        return StandIn(original, functools.partial(_draw, original, spellings[0]))
    return StandIn(original, functools.partial(_call, original, spellings))


class _Class(type):
    """Of the stand-ins for classes, such as `float`, which also serve as types and dtypes."""

    original: type
    function: StandIn

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return cls.function(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.original)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, cls.original)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.original

    def __hash__(cls) -> int:
        return hash(cls.original)


copyreg.pickle(_Class, lambda kind: (operator.getitem, ((kind.original,), 0)))


@functools.cache
def of_builtin(name: str, _: Any) -> Any:
    original = getattr(builtins, name)
    function = _of(original, [f"builtins.{name}"])
    return of_class(original, function) if isinstance(original, type) else function


@functools.cache
def of_class(original: type, function: StandIn) -> type:
    members = {"original": original, "function": function, "__module__": original.__module__}
    members |= dict.fromkeys(["dtype", "__numpy_dtype__"], np.dtype(original))
    return _Class(original.__name__, (original,), members)


def _call(original: Any, spellings: list[str], /, *args: Any, **kwargs: Any) -> Any:
    spelling = spellings[0]
    if not (spelling.startswith("builtins.") or meets_array(args, kwargs)):
        return on_data(_adapters().on_data(spelling, original), args, kwargs)
    if adapter := _adapters().on_arrays(spellings, original):
        return adapter(*map(array_of, args), **kwargs)
    with naming_the_callee(spelling):  # it may be written with functions that take Arrays
        return original(*map(array_of, args), **kwargs)


def _draw(original: Any, spelling: str, /, *args: Any, **kwargs: Any) -> Any:
    return _draws().call(spelling, original, args, kwargs)


def _draws() -> Draws:
    return trace.draws if (trace := TRACE.get()) else Draws()


@functools.cache
def _adapters() -> Any:
    """They are written with all of graphc, which lies above this."""
    return importlib.import_module("graphc.adapters")


# Classes.


def _lookup(distribution: Any, name: str) -> Any:
    value = object.__getattribute__(distribution, name)
    if type(value) is types.MethodType and name[0] != "_" and TRACE.get():
        return value if users_lookup(sys._getframe(1), name) is None else stand_in(value)
    return value


def _call_distribution(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    table = importlib.import_module("graphc.adapters.distributions")
    distribution, name = method.__self__, method.__name__
    if meets_array(args, kwargs):
        return table.method(distribution, name)(*args, **kwargs)
    if name == "rvs":
        spelling = f"scipy.stats.{table.name_of(distribution)}.rvs"
        _draws().sample(spelling, table.generator(distribution, args, kwargs))
    return on_data(method, args, kwargs)


def _freezing(original: Any) -> Any:
    return lambda self, /, *args, **kwargs: stand_in(original.__get__(self))(*args, **kwargs)


def _adapted(spelling: str, original: Any) -> Any:
    function = _of(original, [spelling])
    return lambda *args, **kwargs: function(*args, **kwargs)


vectorizing = functools.partial(_adapted, "numpy.vectorize.__call__")
_multiplying = functools.partial(_adapted, "scipy.sparse.matmul")
_ONE, _MANY = "scipy.stats._distn_infrastructure", "scipy.stats._multivariate"
SCIPYS_METHODS: list[tuple[str, str, str, Callable[[Any], Any]]] = [
    (_ONE, "rv_generic", "__getattribute__", lambda _: _lookup),
    (_ONE, "rv_frozen", "__getattribute__", lambda _: _lookup),
    (_MANY, "multi_rv_generic", "__getattribute__", lambda _: _lookup),
    (_MANY, "multi_rv_frozen", "__getattribute__", lambda _: _lookup),
    (_ONE, "rv_generic", "__call__", _freezing),
    (_MANY, "multivariate_normal_gen", "__call__", _freezing),
    (_MANY, "dirichlet_gen", "__call__", _freezing),
    (_MANY, "multinomial_gen", "__call__", _freezing),
    ("scipy.sparse._base", "_spbase", "__matmul__", _multiplying),
]
