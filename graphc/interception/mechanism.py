"""While a function is traced, the names by which it reaches NumPy and SciPy give *stand-ins*.

Four kinds of change put them in the user's way:

- A library's module gets another class, whose attribute lookup gives them. Its contents stay.
- A few classes, such as SciPy's distributions, get such a lookup too, or another method.
- The variables in `reach` of the function are set to stand-ins, and to Buffers on their arrays.
- `__import__` does the same for what is imported meanwhile.

Each change is undone when the last trace that needs it ends. Until then it acts only in the thread
that is tracing, and only for the user's code: a library's own lookups find the originals.
"""

import builtins
import functools
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.interception.draws import Draws, is_generator_class
from graphc.interception.lookups import users_lookup
from graphc.interception.reach import ABSENT, BUILTINS, Search, Variable, is_users
from graphc.interception.refusals import keeping_refusals, naming_the_callee
from graphc.interception.stand_ins import (
    RANDOM,
    SCIPYS_METHODS,
    SPELLINGS,
    TRACE,
    StandIn,
    of_builtin,
    of_class,
    stand_in,
    vectorizing,
)
from graphc.tracing.buffers import Buffer, buffered
from graphc.tracing.context import tracing

_SCIPY = "special linalg stats signal fft fftpack integrate ndimage spatial.distance"
_SERIES = "polynomial chebyshev legendre laguerre hermite hermite_e"
_MODULES = ["numpy", "numpy.linalg", "numpy.fft", "math", "cmath", "scipy", *RANDOM]
_MODULES += [f"scipy.{name}" for name in _SCIPY.split()]
_MODULES += [f"numpy.polynomial.{name}" for name in _SERIES.split()]
_REPEATING = {"jit", "vmap", "scan", "while_loop", "fori_loop", "odeint"}  # run a trace many times


@contextmanager
def intercepting(transform: str, *roots: Any) -> Iterator[Callable[[Iterable[Any]], None]]:
    """As `tracing`, around a call of the user's code, whose functions are among the `roots`.

    It gives a function that takes more roots.
    """
    outer, is_repeated = TRACE.get(), transform in _REPEATING
    is_repeated &= transform != "jit" or outer is None  # inside a trace, each call is traced
    trace = outer or _Interception()
    token = TRACE.set(trace)
    if is_repeated:
        trace.draws.enter(transform)
    try:
        with keeping_refusals(), naming_the_callee(), tracing():
            if outer is None:
                trace.watch_libraries()
            trace.rebind(roots)
            yield trace.rebind
    finally:
        TRACE.reset(token)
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
        self.change(Variable(np.vectorize, "__call__"), vectorizing)
        for module_name, class_name, name, replace in SCIPYS_METHODS if self._meets_scipy else ():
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
                    self.change(variable, functools.partial(of_builtin, variable.key))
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
            is_known = id(value) in SPELLINGS and type(value) is type
            is_wanted = is_known and (is_generator_class(value) or issubclass(value, np.number))
            return of_class(value, stand_in(value)) if is_wanted else value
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
        if (id(value) not in SPELLINGS and name != "mtrand") or (trace := TRACE.get()) is None:
            return value
        is_called = users_lookup(frame := sys._getframe(1), name)
        if is_called is None and _module_attribute(self, "__name__") == "numpy.random":
            return trace.draws.for_library(str(frame.f_globals.get("__name__")), name, value)
        # A class or a ufunc that is not being called may be wanted as itself: `dtype=np.float64`.
        is_itself = not is_called and (isinstance(value, type | _UFUNC) or id(value) in trace.kept)
        return value if is_called is None or is_itself else stand_in(value)


_module_attribute, _UFUNC = types.ModuleType.__getattribute__, np.ufunc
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
            SPELLINGS.setdefault(id(value), (value, []))[1].append(f"{prefix}.{name}")


def _importer(original: Callable[..., Any]) -> Callable[..., Any]:
    """A module that is imported during a trace runs as it would outside of one."""

    def import_(name: str, *args: Any, **kwargs: Any) -> Any:
        if (trace := TRACE.get()) is None:
            return original(name, *args, **kwargs)
        count, token = len(sys.modules), TRACE.set(None)
        try:
            module = original(name, *args, **kwargs)
        finally:
            TRACE.reset(token)
        if len(sys.modules) != count:
            trace.watch_libraries()
        if name.startswith("scipy") and is_users(sys._getframe(1).f_globals.get("__name__")):
            trace.meet_scipy()
        elif is_users(getattr(module, "__name__", None)):
            trace.rebind([module])
        return module

    return import_
