"""`jit`: a function that is traced and compiled once for each set of argument types."""

import copy
import inspect
import os
import threading
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.api.compilation import Compiled
from graphc.api.primals import primal_of
from graphc.api.staging import Function, Tree, passed, to_tree, wraps
from graphc.api.targets import find_target
from graphc.arrays import Array, is_weak, to_node, tracing
from graphc.arrays.tracing import DEPTH
from graphc_runtime.cuda.arguments import on_device
from graphc_runtime.dtypes import as_data, widen
from graphc_runtime.errors import ArgumentError, DTypeError
from graphc_runtime.shortcuts import MISS, Shortcut, always_miss
from graphc_runtime.signature import Slot
from graphc_runtime.trees import Structure, flatten

__all__ = ["jit"]

Place = int | str  # of an argument: its position, or its keyword
_trace_depth = DEPTH.get


def jit(
    f: Function,
    target: str = "c",
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    *,
    find_nan: bool = False,
) -> "Jitted":
    """`f`, compiled when it is first called with each set of shapes and dtypes.

    Static arguments reach `f` as they are, and each new value of one compiles it again.
    With `find_nan`, a call whose result holds a NaN raises a NaNError that says where it was made.
    """
    find_target(target)
    numbers = [static_argnums] if isinstance(static_argnums, int) else static_argnums
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
    jitted = Jitted(f, target, [*numbers, *names], find_nan)
    wraps(f, "jit")(jitted)
    return jitted


class Jitted:
    """What `jit` gives. A call first tries the shortcut of the latest one."""

    def __init__(self, f: Function, target: str, static: Sequence[Place], find_nan: bool) -> None:
        self._f, self._target, self._find_nan = f, target, find_nan
        parameters = _parameters(f)
        self._parameters = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._static = {alias for place in static for alias in _aliases(place, parameters)}
        self._compiled: dict[object, Compiled] = {}
        # One for each process: a fork copies a lock, but not the thread that would release it.
        self._locks: dict[int, threading.RLock] = {}
        self._latest: Shortcut = always_miss

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or _trace_depth()):
            result = self._latest(args)
            if result is not MISS:
                return result
        return self._call(args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({self._f!r})"

    def __reduce__(self) -> Any:
        from graphc.api.pickling import reduction

        return reduction(self)

    def _pickled_state(self, by_name: bool) -> dict[str, Any]:
        """With all that it has compiled, unless for a static argument that cannot be pickled."""
        from graphc.api.pickling import can_pickle

        compiled = [(key, x) for key, x in dict(self._compiled).items() if can_pickle(key)]
        own = {} if by_name else vars(self) | {"_locks": {}, "_latest": always_miss}
        return own | {"_compiled": compiled}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """One that was found by its name keeps what it has compiled itself."""
        compiled = dict(state["_compiled"]) | vars(self).get("_compiled", {})
        vars(self).update(state, _compiled=compiled)

    def __copy__(self) -> "Jitted":
        twin = object.__new__(Jitted)
        vars(twin).update(vars(self), _compiled=dict(self._compiled), _locks={})
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        """If it wraps a method or another object, the copy traces a copy of that."""
        twin = memo[id(self)] = copy.copy(self)
        if (f := copy.deepcopy(self._f, memo)) is not self._f:
            vars(twin).update(_f=f, __wrapped__=f, _compiled={}, _latest=always_miss)
        return twin

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The function for arguments like these, which it then takes without the static ones.

        An example is a tree of arrays and, where sizes are to be named, of `gc.input`s.
        """
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        arguments = []
        with tracing():
            for place in self._dynamic(given, len(args)):
                name = self._name(place)
                leaves, structure = flatten(given[place])
                nodes = list(map(_variable, leaves, structure.paths(name)))
                given[place] = structure.build(map(Array, nodes, map(is_weak, leaves)))
                arguments.append((name, Tree(nodes, structure)))
            positional = [given.pop(position) for position in range(len(args))]
            result = self._f(*positional, **given)
            results, primal = to_tree(result, "jit: result"), primal_of(result)
        return Compiled(arguments, results, primal, self._target, self._find_nan)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        dynamic = {place: given.pop(place) for place in self._dynamic(given, len(args))}
        leaves, structure = flatten(dynamic)
        if _trace_depth() or any(isinstance(leaf, Array) for leaf in leaves):
            with tracing():
                return self._f(*map(passed, args), **{k: passed(x) for k, x in kwargs.items()})
        key = (structure, *self._leaf_types(leaves, structure), *map(self._value, given.items()))
        compiled = self._compiled.get(key)
        if compiled is None:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                compiled = self._compiled.get(key) or self.compile(*args, **kwargs)
                self._compiled[key] = compiled
        result = compiled(*dynamic.values())
        if not (given or kwargs):
            self._latest = compiled._shortcut
        return result

    def _dynamic(self, given: dict[Place, Any], count: int) -> list[Place]:
        return [
            place
            for place in given
            if place not in self._static
            and (isinstance(place, str) or place - count not in self._static)
        ]

    def _name(self, place: Place) -> str:
        if isinstance(place, str):
            return place
        return self._parameters[place] if place < len(self._parameters) else f"args[{place}]"

    def _leaf_types(self, leaves: list[Any], structure: Structure) -> list[object]:
        if all(type(leaf) is np.ndarray for leaf in leaves):
            return [(leaf.dtype, leaf.shape) for leaf in leaves]
        trees = zip(structure.keys, structure.children, strict=True)
        paths = [path for place, tree in trees for path in tree.paths(self._name(place))]
        arrays = map(_data, leaves, paths)
        return [
            type(x) if is_weak(x) else (a.dtype, a.shape)
            for x, a in zip(leaves, arrays, strict=True)
        ]

    def _value(self, item: tuple[Place, Any]) -> object:
        try:
            hash(item)
        except TypeError:
            kind = type(item[1]).__name__
            raise ArgumentError(
                f"jit: the static argument {self._name(item[0])} must be hashable, got {kind}."
            ) from None
        return _exactly(item)


def _exactly(value: Any) -> object:
    """A key that tells 1, 1.0 and True apart, and 0.0 from -0.0, as tracing would."""
    if type(value) is tuple:
        return tuple(map(_exactly, value))
    return type(value), repr(value) if isinstance(value, float | np.floating) else value


def _data(leaf: Any, path: str) -> Any:
    """Something with the leaf's dtype and shape. An array on a GPU stays there."""
    name = f"argument {path}"
    if (array := on_device(leaf, name)) is not None:
        return Slot(name, widen(array.dtype, name), array.shape)
    try:
        return as_data(leaf, name)
    except DTypeError as error:
        if isinstance(leaf, np.ndarray | np.generic | int | complex):
            raise
        advice = "List it in `static_argnums` to pass it as it is."
        raise DTypeError(f"{error.message} {advice}") from None


def _variable(example: Any, path: str) -> ir.Node:
    like = to_node(example, path) if isinstance(example, Array) else _data(example, path)
    return ir.variable(path, like.dtype, like.shape)


def _aliases(place: Place, parameters: list[inspect.Parameter]) -> list[Place]:
    """Each way to pass the argument. With `*args`, a negative place counts back from each call."""
    kinds = {p.kind for p in parameters}
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    has_more = inspect.Parameter.VAR_POSITIONAL in kinds
    for position, name in enumerate(positional):
        if place in (position, name) or (place == position - len(positional) and not has_more):
            return [position, name]
    is_keyword = inspect.Parameter.VAR_KEYWORD in kinds or place in [p.name for p in parameters]
    if is_keyword if isinstance(place, str) else has_more:
        return [place]
    raise ArgumentError(f"jit: the function has no argument {place!r} to make static.")


def _parameters(f: Function) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):  # some built-in functions do not say
        return _parameters(lambda *args, **kwargs: None)
