"""While a function is traced, the names by which it reaches NumPy and SciPy give *stand-ins*.

A stand-in calls graphc's function if an Array is among its arguments. Otherwise it calls the
original, and makes Buffers of the results. Four kinds of change put stand-ins in the user's way:

- A library's module gets another class, whose attribute lookup gives them. Its contents stay.
- A few classes, such as SciPy's distributions, get such a lookup too, or another method.
- The variables in `reach` of the function are set to stand-ins, and to Buffers on their arrays.
- `__import__` does the same for what is imported meanwhile.

Each change is undone when the last trace that needs it ends. Until then it acts only in the thread
that is tracing, and only for the user's code: a library's own lookups find the originals.
"""

import builtins
import copyreg
import dis
import functools
import importlib
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.interception.draws import Draws, is_generator_class
from graphc.interception.reach import ABSENT, BUILTINS, Search, Variable, is_users
from graphc.interception.refusals import keeping_refusals, naming_the_callee
from graphc.tracing.buffers import Buffer, array_of, buffered, meets_array, on_data
from graphc.tracing.context import tracing

_RANDOM = ("numpy.random", "random")
_SCIPY = "special linalg stats signal fft fftpack integrate ndimage spatial.distance"
_SERIES = "polynomial chebyshev legendre laguerre hermite hermite_e"
_MODULES = ["numpy", "numpy.linalg", "numpy.fft", "math", "cmath", "scipy", *_RANDOM]
_MODULES += [f"scipy.{name}" for name in _SCIPY.split()]
_MODULES += [f"numpy.polynomial.{name}" for name in _SERIES.split()]
_UFUNC_METHODS = ("reduce", "accumulate", "outer", "at")
_REPEATING = {"jit", "vmap", "scan", "while_loop", "fori_loop", "odeint"}  # run a trace many times

_TRACE: ContextVar["_Interception | None"] = ContextVar("interception", default=None)


@contextmanager
def intercepting(transform: str, *roots: Any) -> Iterator[Callable[[Iterable[Any]], None]]:
    """As `tracing`, around a call of the user's code, whose functions are among the `roots`.

    It gives a function that takes more roots.
    """
    outer, is_repeated = _TRACE.get(), transform in _REPEATING
    is_repeated &= transform != "jit" or outer is None  # inside a trace, each call is traced
    trace = outer or _Interception()
    token = _TRACE.set(trace)
    if is_repeated:
        trace.draws.enter(transform)
    try:
        with keeping_refusals(), naming_the_callee(), tracing():
            if outer is None:
                trace.watch_libraries()
            trace.rebind(roots)
            yield trace.rebind
    finally:
        _TRACE.reset(token)
        if outer is None:
            trace.undo()
        frozen = trace.draws.leave(roots) if is_repeated else None
    if frozen:
        raise frozen


def restored(value: Any) -> Any:
    """What a variable that now holds this value holds when no thread is tracing."""
    return _ORIGINALS.get(id(value), value.__wrapped__ if type(value) is StandIn else value)


# Changes, which the traces of all threads share.


@dataclass
class _Change:
    variable: Variable
    old: Any
    new: Any
    traces: int = 0


_CHANGES: dict[tuple[int, Any], _Change] = {}
_ORIGINALS: dict[int, Any] = {}  # by the id of what has replaced each
_LOCKS: dict[int, threading.RLock] = {}  # by process: a fork copies a lock, but not its holder


def _lock() -> threading.RLock:
    return _LOCKS.get(os.getpid()) or _LOCKS.setdefault(os.getpid(), threading.RLock())


class _Interception:
    """What one outermost trace has changed, and what it knows of random numbers."""

    def __init__(self) -> None:
        self.draws = Draws()
        self.kept: set[int] = set()  # the ids of what must not be replaced
        self._changes: dict[tuple[int, Any], _Change] = {}
        self._meets_scipy = False
        self._functions: dict[int, Any] = {}
        self._names: set[str] = set()
        self._buffers: dict[int, Any] = {}  # by the id of their array, so that aliases stay so

    def change(self, variable: Variable, replace: Callable[[Any], Any]) -> None:
        key = id(variable.holder), variable.key
        if key in self._changes:
            return
        with _lock():
            if (change := _CHANGES.get(key)) is None:
                old = variable.get()
                if (new := replace(old)) is old:
                    return
                change = _CHANGES[key] = _Change(variable, old, new)
                _ORIGINALS[id(new)] = old
            self._changes[key] = change
            change.traces += 1
            variable.replace(change.old, change.new)

    def undo(self) -> None:
        with _lock():
            for key, change in self._changes.items():
                change.traces -= 1
                if not change.traces:
                    change.variable.restore(change.new, change.old)
                    if change.old is not ABSENT:  # a stand-in for a built-in is shared
                        _ORIGINALS.pop(id(change.new), None)
                    del _CHANGES[key]
        for array, buffer in self._buffers.values():
            if type(buffer) is Buffer and buffer.shape != array.shape:  # the code has set it
                array.shape = buffer.shape

    def watch_libraries(self) -> None:
        self.change(Variable(vars(builtins), "__import__"), _importer)
        for module in filter(None, map(sys.modules.get, _MODULES)):
            _index(module)
            self.change(Variable(module, "__class__"), _watched)
        self.change(Variable(np.vectorize, "__call__"), _vectorizing)
        for module_name, class_name, name, replace in _SCIPYS_METHODS if self._meets_scipy else ():
            if kind := getattr(sys.modules.get(module_name), class_name, None):
                self.change(Variable(kind, name), replace)

    def meet_scipy(self) -> None:
        """Its classes have hundreds of subclasses, so changing them takes a millisecond."""
        if not self._meets_scipy:
            self._meets_scipy = True
            self.watch_libraries()

    def rebind(self, roots: Iterable[Any]) -> None:
        with _lock():
            search = Search(roots, self._functions, self._names)
            found = list(search)
            self._keep(search.compared, found)
            if search.meets_scipy:
                self.meet_scipy()
            for variable, value in found:
                name = variable and variable.name
                self.draws.add(value, f"`{name}`" if name else "a captured generator")
                if variable is None or (variable.is_entry and search.compared):
                    continue
                if variable.key in BUILTINS and restored(value) is ABSENT:
                    self.change(variable, functools.partial(_of_builtin, variable.key))
                elif name in search.called or not issubclass(type(value), int | float | type):
                    self.change(variable, self._replacement)

    def _keep(self, compared: set[str], found: list[tuple[Variable | None, Any]]) -> None:
        """What the code tests with `is` must be itself everywhere, as in `if link is np.exp`."""
        for name in compared:
            modules = filter(None, map(sys.modules.get, _MODULES))
            self.kept |= {id(vars(module)[name]) for module in modules if name in vars(module)}
        self.kept |= {id(x) for variable, x in found if variable and variable.name in compared}

    def _replacement(self, value: Any) -> Any:
        if id(value) in self.kept:
            return value
        if issubclass(type(value), type):  # such as `float64`, or a generator's
            is_known = id(value) in _SPELLINGS and type(value) is type
            is_wanted = is_known and (is_generator_class(value) or issubclass(value, np.number))
            return _of_class(value, stand_in(value)) if is_wanted else value
        if type(value) is np.ndarray and value.ndim:
            if id(value) not in self._buffers:
                self._buffers[id(value)] = value, buffered(value)
            return self._buffers[id(value)][1]
        if type(value) is tuple and len(value) <= 64:  # such as a function's defaults
            entries = tuple(map(self._replacement, value))
            return value if all(map(operator.is_, entries, value)) else entries
        if type(value) is staticmethod:
            function = self._replacement(value.__func__)
            return value if function is value.__func__ else function
        return stand_in(value)


# Modules.


class _Watched(types.ModuleType):
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        value = _module_attribute(self, name)
        if type(value) is _Watched:  # `scipy.stats` may have been imported by this very lookup
            _index(value)
        if (id(value) not in _SPELLINGS and name != "mtrand") or (trace := _TRACE.get()) is None:
            return value
        is_called = _users_lookup(frame := sys._getframe(1), name)
        if is_called is None and _module_attribute(self, "__name__") == "numpy.random":
            return trace.draws.for_library(str(frame.f_globals.get("__name__")), name, value)
        # A class or a ufunc that is not being called may be wanted as itself: `dtype=np.float64`.
        is_itself = not is_called and (isinstance(value, type | _UFUNC) or id(value) in trace.kept)
        return value if is_called is None or is_itself else stand_in(value)


_module_attribute, _UFUNC = types.ModuleType.__getattribute__, np.ufunc
_SPELLINGS: dict[int, tuple[Any, list[str]]] = {}  # by id: a library's function, and its names
_INDEXED: dict[str, int] = {}  # how many names each module had


def _watched(kind: type) -> type:
    return _Watched if kind is types.ModuleType else kind


def _index(module: types.ModuleType) -> None:
    entries, prefix = (_module_attribute(module, name) for name in ("__dict__", "__name__"))
    if _INDEXED.get(prefix) == len(entries):
        return
    _INDEXED[prefix] = len(entries)
    for name, value in list(entries.items()):
        is_function = callable(value) and not hasattr(type(value), "random_state")
        if name[0] != "_" and (is_function or name in ("r_", "c_", "mgrid", "ogrid")):
            _SPELLINGS.setdefault(id(value), (value, []))[1].append(f"{prefix}.{name}")


def _users_lookup(frame: types.FrameType, name: str) -> bool | None:
    """Whether the attribute is about to be called, or None if the user's code has not asked for it.

    Compiled code has no frame, so the instruction must show that the lookup is this frame's own.
    """
    if not is_users(frame.f_globals.get("__name__")):
        return None
    wanted, is_called = _lookups(frame.f_code).get(frame.f_lasti, ("", False))
    return is_called if wanted in (name, None) else None


@functools.lru_cache(maxsize=4096)
def _lookups(code: types.CodeType) -> dict[int, tuple[str | None, bool]]:
    """By offset: the name, or None for `getattr`, and whether a call starts where it does."""
    program = [(x, _start(x)) for x in dis.get_instructions(code)]
    calls = {start for x, start in program if "CALL" in x.opname}
    getattrs = {start for x, start in program if (x.opname, x.argval) == ("LOAD_GLOBAL", "getattr")}
    found: dict[int, tuple[str | None, bool]] = {}
    for x, start in program:
        if x.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            is_called = x.opname == "LOAD_METHOD" or start in calls
            found[x.offset] = x.argval, is_called
        elif "CALL" in x.opname and start in getattrs:
            found[x.offset] = None, False
    return found


def _start(instruction: dis.Instruction) -> object:
    place = instruction.positions
    is_known = place and place.col_offset is not None
    return place[::2] if place and is_known else instruction.offset


def _importer(original: Callable[..., Any]) -> Callable[..., Any]:
    """A module that is imported during a trace runs as it would outside of one."""

    def import_(name: str, *args: Any, **kwargs: Any) -> Any:
        if (trace := _TRACE.get()) is None:
            return original(name, *args, **kwargs)
        count, token = len(sys.modules), _TRACE.set(None)
        try:
            module = original(name, *args, **kwargs)
        finally:
            _TRACE.reset(token)
        if len(sys.modules) != count:
            trace.watch_libraries()
        if name.startswith("scipy") and is_users(sys._getframe(1).f_globals.get("__name__")):
            trace.meet_scipy()
        elif is_users(getattr(module, "__name__", None)):
            trace.rebind([module])
        return module

    return import_


# Stand-ins.


class StandIn:
    """A function that a trace calls in another way. In all else but identity it is the original."""

    _read_in_a_trace = ("__wrapped__",)

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self.__doc__, self._call = original, original.__doc__, call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._call if _TRACE.get() else self.__wrapped__)(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        """For `np.r_` and its kin."""
        return _of(self.__wrapped__.__getitem__, _SPELLINGS[id(self.__wrapped__)][1])(key)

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
    if id(value) in _SPELLINGS:
        if id(value) not in _STAND_INS:
            _STAND_INS[id(value)] = _of(*_SPELLINGS[id(value)])
        return _STAND_INS[id(value)]
    if type(value) is functools.partial and (function := stand_in(value.func)) is not value.func:
        return StandIn(value, functools.partial(function, *value.args, **value.keywords))
    if type(value) is types.MethodType and type(value.__self__).__getattribute__ is _lookup:
        return StandIn(value, functools.partial(_call_distribution, value))
    return value


def _of(original: Any, spellings: list[str]) -> StandIn:
    own = [x for x in spellings if x.endswith(f".{getattr(original, '__name__', '')}")]
    spellings = [*own, *spellings]
    if spellings[0].startswith(_RANDOM):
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
def _of_builtin(name: str, _: Any) -> Any:
    original = getattr(builtins, name)
    function = _of(original, [f"builtins.{name}"])
    return _of_class(original, function) if isinstance(original, type) else function


@functools.cache
def _of_class(original: type, function: StandIn) -> type:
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
    return (_TRACE.get() or _Interception()).draws


@functools.cache
def _adapters() -> Any:
    """They are written with all of graphc, which lies above this."""
    return importlib.import_module("graphc.adapters")


# Classes.


def _lookup(distribution: Any, name: str) -> Any:
    value = object.__getattribute__(distribution, name)
    if type(value) is types.MethodType and name[0] != "_" and _TRACE.get():
        return value if _users_lookup(sys._getframe(1), name) is None else stand_in(value)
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


_vectorizing = functools.partial(_adapted, "numpy.vectorize.__call__")
_multiplying = functools.partial(_adapted, "scipy.sparse.matmul")
_ONE, _MANY = "scipy.stats._distn_infrastructure", "scipy.stats._multivariate"
_SCIPYS_METHODS: list[tuple[str, str, str, Callable[[Any], Any]]] = [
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
