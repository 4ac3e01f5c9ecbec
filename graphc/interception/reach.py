"""The variables that a function may read, found without running it.

It follows closures, defaults, containers, and each global, attribute or key whose name is in some
code that it has met. It may miss one, which then keeps NumPy's or SciPy's own meaning.
"""

import collections
import dis
import functools
import itertools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphc.tracing.array import Array

ABSENT: Any = object()
BUILTINS = {"max", "min", "isinstance", "float", "int", "complex", "type"}  # globals may hide them
MOST_OBJECTS = 4000  # in one search, the nearest first
MOST_ENTRIES = 256  # of one container

# Their code expects NumPy itself. Any other package is taken to be the user's.
_LIBRARIES = frozenset(
    {*sys.stdlib_module_names, "graphc", "graphc_runtime", "graphc_templates", "numpy", "scipy"}
    | {"opt_einsum", "sympy", "mpmath", "pandas", "xarray", "matplotlib", "dask", "distributed"}
    | {"jax", "jaxlib", "torch", "tensorflow", "numba", "cupy", "pycuda", "pytest", "_pytest"}
)
_METHODS = (types.MethodType, types.BuiltinMethodType, staticmethod, classmethod)
_LEAVES = (type(None), int, float, complex, str, bytes, np.ndarray, np.generic, Array)


@functools.cache
def is_users(module: object) -> bool:
    """Whether the module of this name is the user's. One of theirs may bear a standard name."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:
        return not _is_standard(sys.modules.get(package))
    return package not in _LIBRARIES


def _is_standard(module: Any) -> bool:
    folder = str(functools.__file__).removesuffix("functools.py")
    return module is not None and (getattr(module, "__file__", None) or folder).startswith(folder)


class Variable(NamedTuple):
    """An entry of a dict or a list, or an attribute of anything else."""

    holder: Any
    key: Any
    name: str = ""  # unless it is an entry of a container

    @property
    def is_entry(self) -> bool:
        return not self.name

    def get(self) -> Any:
        holder, key, _ = self
        try:
            if type(holder) in (dict, list):
                return holder[key]
            return vars(holder)[key] if isinstance(holder, type) else getattr(holder, key)
        except (LookupError, ValueError):
            return ABSENT

    def replace(self, old: Any, new: Any) -> None:
        """If it still is `old`: the traced code, or another thread, may have set it."""
        holder, key, _ = self
        if self.get() is not old:
            return
        if type(holder) not in (dict, list):
            delattr(holder, key) if new is ABSENT else setattr(holder, key, new)
        elif new is ABSENT:
            del holder[key]
        else:
            holder[key] = new

    def restore(self, new: Any, old: Any) -> None:
        """The code may have moved an entry within its container, as by sorting that."""
        keys = [self.key]
        if type(self.holder) in (dict, list) and self.is_entry and self.get() is not new:
            keys = list(self.holder if type(self.holder) is dict else range(len(self.holder)))
        for key in keys:
            self._replace(key=key).replace(new, old)


class Search:
    """Iterating gives each variable with its value, or None with a value that cannot be set.

    It passes over the functions in `known`, and adds to them those that it meets.
    """

    def __init__(self, roots: Iterable[Any], known: dict[int, Any], names: set[str]) -> None:
        self._known, self._names = known, names
        self.compared: set[str] = set()  # the names in operands of `is`
        self.called: set[str] = set()  # the globals that are called
        self.meets_scipy = False
        self._seen: dict[int, Any] = {}
        self._spaces: list[tuple[Any, Mapping[Any, Any]]] = []
        self._pending = collections.deque[tuple[Variable | None, Any]]((None, x) for x in roots)

    def __iter__(self) -> Iterator[tuple[Variable | None, Any]]:
        while self._pending and len(self._seen) < MOST_OBJECTS:
            variable, value = self._pending.popleft()
            yield variable, value
            is_new = id(value) not in self._seen and id(value) not in self._known
            if is_new and not issubclass(type(value), _LEAVES):
                self._seen[id(value)] = value
                self._enter(value)

    def _add(self, holder: Any, key: Any, name: str | None = None) -> None:
        variable = Variable(holder, key, key if name is None else name)
        self._pending.append((variable, variable.get()))

    def _follow(self, values: Iterable[Any]) -> None:
        self._pending += ((None, x) for x in itertools.islice(values, MOST_ENTRIES))

    def _enter(self, value: Any) -> None:
        kind = type(value)
        named = [value.__name__] if issubclass(kind, types.ModuleType) else _modules_of(kind)
        self.meets_scipy |= any(name.startswith("scipy") for name in named)
        if kind is types.FunctionType:
            self._function(value)
        elif kind in _METHODS:
            self._follow(getattr(value, name, None) for name in ("__func__", "__self__"))
        elif kind is property:
            self._follow([value.fget])
        elif kind is functools.partial:
            self._follow([value.func, value.args, value.keywords])
        elif kind in (dict, list):
            self._container(value)
        elif issubclass(kind, types.ModuleType):
            self._space(vars(value), vars(value) if is_users(value.__name__) else {})
        elif issubclass(kind, type):
            self._class(value)
        else:
            self._instance(value)

    def _function(self, f: types.FunctionType) -> None:
        cells = zip(f.__closure__ or (), f.__code__.co_freevars, strict=True)
        if not is_users(f.__globals__.get("__name__")):
            return self._follow(Variable(cell, "cell_contents", name).get() for cell, name in cells)
        self._known[id(f)] = f
        for cell, name in cells:
            self._add(cell, "cell_contents", name)
        self._add(f, "__defaults__", "")
        self.compared |= _compared_in(f.__code__)
        self._follow([f.__kwdefaults__])
        for name in f.__globals__.keys() & (_names_in(f.__code__) - BUILTINS):
            self._add(f.__globals__, name)
        self.called |= _globals_called_in(f.__code__)
        for name in _globals_called_in(f.__code__) & BUILTINS:
            if _needs_stand_in(name, f):
                self._add(f.__globals__, name)
        new = _names_in(f.__code__) - self._names
        self._names |= new
        for holder, entries in self._spaces if new else ():
            for name in new & entries.keys():
                self._add(holder, name)

    def _container(self, container: Any) -> None:
        keys = container if type(container) is dict else range(len(container))
        for key in list(itertools.islice(keys, MOST_ENTRIES)):
            self._add(container, key, "")

    def _space(self, holder: Any, entries: Mapping[Any, Any]) -> None:
        self._spaces.append((holder, entries))
        for name in entries.keys() & self._names:
            self._add(holder, name)

    def _class(self, kind: type) -> None:
        if is_users(kind.__module__):
            self._space(kind, vars(kind))
            self._follow(
                x for name, x in list(vars(kind).items()) if name[:2] == "__" and callable(x)
            )
            self._follow(kind.__bases__)

    def _instance(self, value: Any) -> None:
        kind = type(value)
        own = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
        if is_users(kind.__module__) or kind is types.SimpleNamespace:
            self._space(own, own)
            slots = (x for x in vars(kind).values() if type(x) is types.MemberDescriptorType)
            self._follow([kind, *(getattr(value, slot.__name__, None) for slot in slots)])
        self._follow(own.get(name) for name in ("__wrapped__", "func", "pyfunc"))
        if issubclass(kind, tuple | dict):
            self._follow(list(dict.values(value)) if issubclass(kind, dict) else value)


def _modules_of(kind: type) -> list[str]:
    return [str(base.__module__) for base in kind.__mro__]


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> frozenset[str]:
    inner = (_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return frozenset(code.co_names).union(*inner)


@functools.lru_cache(maxsize=4096)
def _compared_in(code: types.CodeType) -> frozenset[str]:
    """But for tests against a constant, such as None."""
    found = set[str]().union(*(_compared_in(x) for x in code.co_consts if type(x) is type(code)))
    if dis.opmap["IS_OP"] not in code.co_code[::2]:
        return frozenset(found)
    program = list(dis.get_instructions(code))
    for before, test in itertools.pairwise(program):
        if test.opname == "IS_OP" and before.opname != "LOAD_CONST":
            start, end = _extent(test)
            inside = (x for x in program if start <= _extent(x)[0] and _extent(x)[1] <= end)
            found |= {str(x.argval) for x in inside if x.opname.startswith("LOAD")}
    return frozenset(found)


def _extent(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (x or 0 for x in instruction.positions or [0] * 4)
    return (line, column), (end_line, end_column)


@functools.lru_cache(maxsize=4096)
def _globals_called_in(code: types.CodeType) -> frozenset[str]:
    """The lowest bit of a load's argument says that a call follows."""
    inner = (_globals_called_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    program = dis.get_instructions(code)
    called = {x.argval for x in program if x.opname == "LOAD_GLOBAL" and (x.arg or 0) & 1}
    return frozenset(called).union(*inner)


def _needs_stand_in(builtin: str, f: types.FunctionType) -> bool:
    if builtin == "type":  # as in `type(x) is np.ndarray`
        return "ndarray" in _names_in(f.__code__) and "Array" not in _names_in(f.__code__)
    return builtin not in _compared_in(f.__code__) and not _is_compared(builtin, f.__globals__)


def _is_compared(name: str, module: dict[str, Any]) -> bool:
    """Whether any of its functions has the likes of `type(x) is float`, which a stand-in fails."""
    if name in ("max", "min", "isinstance"):
        return False
    values = list(module.values())
    values += [x for kind in values if issubclass(type(kind), type) for x in vars(kind).values()]
    functions = (getattr(x, "__func__", x) if type(x) in _METHODS else x for x in values)
    own = (f for f in functions if type(f) is types.FunctionType and f.__globals__ is module)
    return any(name in _compared_in(f.__code__) for f in own)
