"""What a function takes from outside its arguments.

A `CaptureAnalysis` takes the paths that `bytecode` finds, such as `self.config["rate"]`, follows
them through the live objects, and does the same for each function that it meets. Each step gives a
`Fact`, which is true while that step leads to the same value. A fact too many costs a trace, so the
analysis errs on that side.

It cannot see state that is kept outside Python's objects and arrays, such as a clock or a file.
"""

import array
import collections
import contextvars
import functools
import gc
import inspect
import keyword
import operator
import pickle
import random
import threading
import types
import weakref
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np

from graphc import ir
from graphc.api import memory
from graphc.api.bytecode import (
    COUNTED,
    ENTRIES,
    EVERY,
    IF_ANY,
    WRITERS,
    Read,
    Steps,
    reads,
    stores,
    uses,
)
from graphc.api.facts import NEVER, Fact, array_fact
from graphc.api.packages import imported, source_of
from graphc.api.witnesses import is_heap_type
from graphc.interception.mechanism import restored
from graphc.interception.reach import ABSENT
from graphc.tracing import Array
from graphc_runtime import records
from graphc_runtime.dtypes import Data
from graphc_runtime.exactness import attributes, exactly
from graphc_runtime.function import Function

_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_INERT = (np.generic, np.dtype, np.ufunc, type(np.sum), ir.Node, ir.Primitive, Function)
_CONTAINERS = (dict, list, set, collections.deque, types.MappingProxyType)
_CACHE = type(functools.cache(id))
_STORED = (types.MemberDescriptorType, type(ir.LoopSpec.length))  # slots, and a namedtuple's fields
_PARTS = ("__code__", "__defaults__", "__kwdefaults__")  # of a function
_REFLECTION = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "methodcaller"}
_NOT_CALLED = {  # on an object that is already there, for a value
    *("__init__", "__new__", "__post_init__", "__init_subclass__", "__del__", "__repr__"),
    *("__getstate__", "__setstate__", "__reduce__", "__hash__", "__setattr__", "__delattr__"),
}
_HOLDERS: tuple[type, ...] = (
    *(tuple, frozenset, slice, functools.partial, types.MethodType, types.MethodWrapperType),
    *(type({}.keys()), type({}.values()), type({}.items()), property),
)
_MOST_INSTALLED = 50  # functions of other installed packages are read, the nearest first


class CaptureAnalysis:
    """The facts about all that a function may read.

    A value at the end of a path *escapes*: code may do anything with it. Then all its entries
    count, and each attribute that any code takes of an object that it does not name.
    """

    def __init__(self, f: Any, values: Iterable[Any], kinds: Iterable[type]) -> None:
        self.facts: dict[object, Fact] = {}
        self.arrays: list[Data] = []
        self._package = str(getattr(f, "__module__", "")).partition(".")[0]
        self.generators: list[tuple[Any, bytes]] = []  # of random numbers, with their states
        self._installed = 0
        self._stored: set[object] = set()
        self._used: set[object] = set()
        self._seen: dict[object, Any] = {}
        self._found: dict[object, Any] = {}  # by fact: a value, or a container's items and values
        self._loose: dict[str, set[Steps]] = collections.defaultdict(set)
        self._owners: dict[str, list[Any]] = collections.defaultdict(list)
        self._pending = collections.deque[tuple[Any, Steps]]((x, ()) for x in values)
        is_object = isinstance(vars(type(f)).get("__call__"), types.FunctionType)
        self._pending.append((f, ("__call__",) if is_object else ()))
        for kind in kinds:
            self._expose(kind, _NOT_CALLED)
        while self._pending:
            try:
                self._follow(*self._pending.popleft())
            except Exception:  # an object that will not be looked at: trace at each call
                self.facts[None] = NEVER

    def is_advanced(self, key: Any) -> bool:
        """Whether a failed fact is about an array, a number in use, or a container that shrank."""
        if isinstance(key, tuple):
            kind = type(self._found.get(key))
            return key[-1] in self._used and issubclass(kind, int | float | np.number)
        holder = self._seen.get((key, ()))
        if isinstance(holder, _CONTAINERS):
            return len(holder) < len(self._found[key][0])
        return isinstance(holder, np.ndarray)

    def is_replaced(self, key: Any) -> bool:
        """Whether what was there has given way, or a sequence is longer. A cache only fills."""
        if isinstance(holder := self._seen.get((key, ())), list | collections.deque):
            return True
        if isinstance(holder, _CONTAINERS):
            pairs = zip(self._found[key], _entries(holder), strict=True)
            return any(any(map(operator.is_not, *pair)) for pair in pairs)
        return self._found.get(key, ABSENT) is not ABSENT

    def may_change(self, key: Any) -> bool:
        """Whether the code that was read seems to write what this fact is about."""
        if isinstance(key, tuple):
            return key[-1] in self._stored
        return ENTRIES in self._stored and isinstance(self._seen[key, ()], _CONTAINERS)

    def _follow(self, value: Any, steps: Steps) -> None:
        if type(value) in weakref.ProxyTypes:
            value = value.__init__.__self__
        steps = () if steps == (COUNTED,) else steps
        key = id(value), steps
        if type(value) in _ATOMS or value is ABSENT or key in self._seen:
            return
        self._seen[key] = value  # which keeps its id from being used again
        if not steps:
            self._escape(value)
        elif steps[0] == IF_ANY:
            self._attribute(value, str(steps[1]), ())
        elif isinstance(steps[0], tuple):
            self._entry(value, steps[0][0], steps[1:])
        elif steps[0] == EVERY or steps[0] == "__dict__":
            self._every_attribute(value)
            self._any_object(steps[1:])
        else:
            self._attribute(value, steps[0], steps[1:])

    def _note(self, place: str, holder: Any, key: Any, value: Any, rest: Steps = ()) -> None:
        """`place`, an expression in the holder and the key, gives the value."""
        if rest == (COUNTED,) and type(value) in _ATOMS:
            return
        value = restored(value)  # another thread may be tracing
        text, values = f"{place} is {{2}}", [holder, key, value]
        if callable(value) or value is ABSENT or type(value) in (np.ndarray, tuple):
            text = f"({text} or restored({place}) is {{2}})"
        if type(value) in _ATOMS or issubclass(type(value), np.number):
            text, values = f"({text} or exactly({place}) == {{3}})", [*values, exactly(value)]
        label = id(holder), "__dict__" in place, key
        is_stored = "__dict__" in place or _is_stored(holder, key, value)
        self.facts[label], self._found[label] = Fact(text, *values, is_stored=is_stored), value
        self._pending.append((value, rest))

    def _any_object(self, steps: Steps) -> None:
        """Take the steps from each object that escapes, now or later."""
        while steps and isinstance(steps[0], tuple):  # what escapes has all its entries followed
            steps = steps[1:]
        if steps and isinstance(name := steps[0], str) and steps not in self._loose[name]:
            self._loose[name].add(steps)
            self._pending += ((owner, steps) for owner in self._owners[name])

    def _give_up(self, value: Any, rest: Steps) -> None:
        self._pending.append((value, ()))
        self._any_object(rest)

    def _entry(self, holder: Any, key: Any, rest: Steps) -> None:
        kind = type(holder)
        if kind is dict and restored(holder.get(key, ABSENT)) is ABSENT:
            self._note("{0}.get({1}, ABSENT)", holder, key, ABSENT)
        elif kind is dict or (kind is list and type(key) is int and abs(key) < len(holder)):
            self._note("{0}[{1}]", holder, key, holder[key], rest)
        elif not (
            isinstance(holder, dict) and rest == (COUNTED,) and type(holder.get(key, 0)) is int
        ):
            self._give_up(holder, rest)

    def _attribute(self, holder: Any, name: str, rest: Steps) -> None:
        kind = type(holder)
        if kind is types.ModuleType and name in vars(holder):
            return self._entry(vars(holder), name, rest)
        if kind is np.ndarray and name in ("shape", "ndim", "size", "dtype"):
            self.facts[id(holder), "type"] = Fact(*memory.same_type(holder))
            return None
        is_class = issubclass(kind, type)
        classes = (*holder.__mro__, *kind.__mro__) if is_class else kind.__mro__
        definitions = [vars(base)[name] for base in classes if name in vars(base)]
        found = definitions[0] if definitions else ABSENT
        is_own = not is_class and name in attributes(holder)
        self._pending += ((x, rest) for x in definitions[0 if is_own else 1 :])  # for `super()`
        if is_own and isinstance(found, property):  # which may keep a value under its own name
            self._entry(vars(holder), name, ())
        if isinstance(found, _STORED) or (is_own and not hasattr(type(found), "__set__")):
            self._plain(holder, name, rest)
        elif found is ABSENT:
            self._absent(holder, name, rest)
        elif not hasattr(type(found), "__get__") or name == "__class__":
            self._plain(holder, name, rest)
        elif isinstance(found, types.WrapperDescriptorType | types.MethodDescriptorType):
            if name == "__next__":
                self.facts[None] = NEVER  # only a trace can take the next item
            elif name != "__setattr__" and not (name in WRITERS and kind in _CONTAINERS):
                self._give_up(holder, rest)
        else:
            self._descriptor(holder, name, found, rest)

    def _plain(self, holder: Any, name: str, rest: Steps) -> None:
        value = getattr(holder, name, ABSENT)
        place = "getattr({0}, {1}, ABSENT)" if value is ABSENT else _attribute_text(name)
        self._note(place, holder, name, value, rest)

    def _absent(self, holder: Any, name: str, rest: Steps) -> None:
        """`__getattr__` may give it, and a module may load it only then."""
        if type(holder).__dictoffset__:
            own = vars(holder).get(name, ABSENT)
            self._note("{0}.__dict__.get({1}, ABSENT)", holder, name, own)
        if type(holder) is types.ModuleType:
            self._pending.append((vars(holder).get("__getattr__"), ()))
        if type(holder) is threading.local:
            self._plain(holder, name, rest)
        self._give_up(holder, (name, *rest))

    def _descriptor(self, holder: Any, name: str, found: Any, rest: Steps) -> None:
        """A method, or an attribute whose code this must not run."""
        if isinstance(found, types.FunctionType | classmethod | staticmethod):
            method = getattr(holder, name)
            is_stored = type(getattr(found, "__func__", found)) is types.FunctionType
            text = _attribute_text(name) + " == {2}"
            self.facts[id(holder), name] = Fact(text, holder, name, method, is_stored=is_stored)
            self._pending.append((method, rest))
            return
        owner = holder if isinstance(holder, type) else type(holder)
        for base in owner.__mro__:
            if is_heap_type(base) and vars(base).get(name) is found:
                self._note("{0}.__dict__[{1}]", base, name, found)
        if isinstance(found, property) and found.fget:
            self._give_up(types.MethodType(found.fget, holder), rest)
        else:
            self._absent(holder, name, rest)

    def _escape(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, np.void):  # a view of one element
            self._pending.append((value.base, ()))
        if kind is np.ufunc and "(vectorized)" in value.__name__:  # from `np.frompyfunc`
            self._pending += ((x, ()) for x in gc.get_referents(value) if callable(x))
        is_symbolic = str(kind.__module__).startswith("sympy") and issubclass(kind, Hashable)
        if issubclass(kind, _INERT) or is_symbolic:
            return
        if kind is types.FunctionType:
            self._function(value)
        elif kind is types.MethodType and type(value.__func__) is types.FunctionType:
            self._function(value.__func__, value.__self__)
        elif issubclass(kind, Array):
            version = value._storage.version
            self.facts[id(value)] = Fact("{0}._storage.version == {1}", value, version)
            return
        elif issubclass(kind, np.ndarray):
            self.arrays.append(value)
            self.facts[id(value)] = array_fact(value)
            self._pending += ((x, ()) for x in (value.flat if value.dtype.kind == "O" else ()))
        elif issubclass(kind, _CONTAINERS):
            self._contents(value)
        elif issubclass(kind, bytearray | array.array | memoryview):
            self.facts[id(value)] = Fact("bytes({0}) == {1}", value, bytes(value))
        elif hasattr(kind, "__dlpack__") and hasattr(kind, "__iadd__"):  # a tensor that can change
            self.facts[id(value)] = Fact("{1}({0}) == {2}", value, _snapshot, _snapshot(value))
        elif kind is contextvars.ContextVar:
            self._note("{0}.get({1})", value, ABSENT, value.get(ABSENT))
        elif kind is types.BuiltinMethodType:
            is_function = isinstance(value.__self__, types.ModuleType)
            self._pending.append((None if is_function else value.__self__, ()))
        elif kind in (weakref.ref, weakref.WeakMethod):
            self._pending.append((value(), ()))
        elif kind is functools.cached_property:
            self._pending.append((value.func, ()))
            return
        elif kind is random.Random or str(kind.__module__).startswith("numpy.random"):
            self.generators.append((value, pickle.dumps(value)))
            return
        elif kind is _CACHE:
            self._cache(value)
            return
        else:
            self._opaque(value)
        if kind is not types.MethodType and (kind.__dictoffset__ or is_heap_type(kind)):
            self._expose(value, () if isinstance(value, type) else _NOT_CALLED)

    def _cache(self, cached: Any) -> None:
        """Its function and its results. More results change nothing, but clearing them may."""
        misses = cached.cache_info().misses
        self.facts[id(cached)] = Fact("{0}.cache_info().misses >= {1}", cached, misses)
        for held in gc.get_referents(cached):
            self._pending += ((x, ()) for x in (held.values() if type(held) is dict else [held]))

    def _opaque(self, value: Any) -> None:
        """Follow what the garbage collector knows that it holds."""
        kind = type(value)
        is_installed = self._source(kind.__module__) == "installed"
        if is_installed or issubclass(kind, _HOLDERS):
            own = vars(value) if kind.__dictoffset__ else None
            held = gc.get_referents(value)
            hidden = [x for x in held if x is not kind and x is not own]
            self._pending += ((x, ()) for x in hidden)
            if is_installed and hidden:
                self.facts[id(value)] = Fact("are_same(referents({0}), {1})", value, held)

    def _contents(self, holder: Any) -> None:
        items, values = self._found[id(holder)] = _entries(holder)
        test = memory.same_entries(holder, items, values)
        self.facts[id(holder)] = Fact(*test, is_stored=type(holder) in (dict, list))
        factory = holder.default_factory if type(holder) is collections.defaultdict else None
        self._pending += ((x, ()) for x in (*items, *values, factory) if type(x) not in _ATOMS)

    def _expose(self, value: Any, skipped: Collection[str]) -> None:
        """Let the loose steps start from an object or a class, and call its special methods."""
        kind = type(value)
        if hasattr(kind, "_read_in_a_trace"):
            self._pending += ((value, (name,)) for name in kind._read_in_a_trace)
            return
        owner = value if isinstance(value, type) else kind
        classes = [x for x in owner.__mro__ if self._source(x.__module__) == "user"]
        members = {name: x for base in classes for name, x in vars(base).items()}
        own = {} if isinstance(value, type) else attributes(value)
        for name in {*members, *own, EVERY, IF_ANY, "__dict__", *["__class__"] * bool(classes)}:
            self._owners[name].append(value)
            self._pending += ((value, steps) for steps in self._loose.get(name, ()))
        is_record = records.fields(owner) is not None
        for name, member in members.items():
            is_special = _is_special(name) and isinstance(member, types.FunctionType)
            if is_special and name not in skipped and not (is_record and name == "__eq__"):
                self._pending.append((value, (name,)))
        if is_record or self._is_read_unseen(kind):
            self._pending += ((value, (name,)) for name in own)

    def _is_read_unseen(self, kind: type) -> bool:
        """Whether a library's methods may compute with an instance's attributes."""
        if kind in (types.FunctionType, types.ModuleType):
            return False
        sources = {self._source(base.__module__) for base in kind.__mro__}
        is_plain = issubclass(kind, Collection) or kind.__module__ in ("functools", "contextlib")
        return is_plain or bool(sources & {"trusted", "installed"})

    def _every_attribute(self, value: Any) -> None:
        is_module = isinstance(value, types.ModuleType)
        if is_module and self._source(value.__name__) != "user":
            return
        owner = value if isinstance(value, type) else type(value)
        classes = (x for x in owner.__mro__ if self._source(x.__module__) == "user")
        names = {*attributes(value), *(name for base in classes for name in vars(base))}
        self._pending += ((value, (name,)) for name in names if not _is_special(name))
        if type(value).__dictoffset__:
            test = "len(vars({0})) == {1}", value, len(vars(value))
            self.facts[id(value), EVERY] = Fact(*test, is_stored=True)

    def _function(self, f: types.FunctionType, instance: Any = ABSENT) -> None:
        code, scope = f.__code__, f.__globals__
        cells = dict(zip(code.co_freevars, f.__closure__ or (), strict=True))
        if not self._is_readable(f):
            held = [*map(_in_cell, cells.values()), f.__defaults__, instance]
            self._pending += ((x, ()) for x in held)
            return
        for name in _PARTS:
            if getattr(f, name):
                self._plain(f, name, ())
        first = code.co_varnames[:1] if code.co_argcount and instance is not ABSENT else ()
        if not first or "super" in code.co_names:
            self._pending.append((instance, ()))
        self._stored |= stores(code)
        is_users = self._source(scope.get("__name__")) == "user"
        self._used |= uses(code) if is_users else set()
        for root, name, steps in reads(code, frozenset((*cells, *first))):
            if root == "known" and name in first:
                self._pending.append((instance, steps))
            elif root == "known" and (value := _in_cell(cells[name])) is not ABSENT:
                self._note("{0}.cell_contents", cells[name], name, value, steps)
            elif root == "global":
                self._entry(scope, name, steps)
            elif not root and (is_users or steps[0] != IF_ANY):
                self._any_object(steps)
            if is_users:
                self._reflection(Read(root, name, steps), scope)

    def _reflection(self, read: Read, scope: dict[str, Any]) -> None:
        """What is reached by a name that is not in the path."""
        names = read.name, *read.steps
        if not _REFLECTION.isdisjoint(names):
            self._any_object((EVERY,))
        if not {"type", "replace"}.isdisjoint(names):
            self._any_object(("__class__",))
        if read.root == "import":
            self._pending += ((x, ()) for x in imported(read.name, scope.get("__package__") or ""))
        if read.root == "global" and read.name in ("globals", "eval", "exec"):
            self._any_object((EVERY,))
            own = (name for name, x in list(scope.items()) if not self._is_a_librarys(x))
            self._pending += ((scope, ((name,),)) for name in own if not name.startswith("_"))

    def _is_a_librarys(self, value: Any) -> bool:
        if isinstance(value, types.ModuleType):
            return self._source(value.__name__) != "user"
        is_code = isinstance(value, type | types.FunctionType | types.MethodType)
        return is_code and self._source(value.__module__) in ("standard", "installed")

    def _is_readable(self, f: types.FunctionType) -> bool:
        source = self._source(f.__globals__.get("__name__"))
        if source == "installed" and "." not in f.__qualname__.rpartition("<locals>.")[2]:
            self._installed += 1
            return self._installed <= _MOST_INSTALLED
        return source == "user"

    def _source(self, module: object) -> str:
        """Whose a module is. The function's own package is the user's, wherever it lies."""
        package = str(module).partition(".")[0]
        source = source_of(package)
        return "user" if source == "installed" and package == self._package else source


def _attribute_text(name: str) -> str:
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return f"{{0}}.{name}" if is_plain else "getattr({0}, {1})"


def _is_stored(holder: Any, key: Any, value: Any) -> bool:
    if type(holder) in (dict, list, types.CellType):
        return True
    if key == "__class__":
        return value is type(holder)
    is_code = type(holder) is types.FunctionType and key in _PARTS
    return is_code or (type(key) is str and inspect.getattr_static(holder, key, ABSENT) is value)


def _entries(holder: Any) -> tuple[list[Any], list[Any]]:
    if isinstance(holder, dict | types.MappingProxyType):
        return list(holder.keys()), list(holder.values())  # a subclass may not iterate over keys
    return list(holder), []


def _snapshot(tensor: Any) -> object:
    """It raises for one that NumPy cannot read, whose readers are then traced at each call."""
    data = np.from_dlpack(tensor)
    return data.dtype, data.shape, data.tobytes()


def _in_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _is_special(name: object) -> bool:
    return str(name).startswith("__") and str(name).endswith("__")
