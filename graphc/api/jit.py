"""`jit`: a function that is traced and compiled once for each set of argument types."""

import copy
import functools
import inspect
import os
import threading
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.api.compilation import Compiled, Mutating, Traced
from graphc.api.effects import Completion, Effects
from graphc.api.guards import Guard, trace_with_guard
from graphc.api.primals import primal_of
from graphc.api.reuse import MOST_FORMS, Build, Builds
from graphc.api.staging import Function, Tree, to_tree, wraps
from graphc.api.targets import Options
from graphc.api.writes import Functionalization
from graphc.interception.stand_ins import stand_in
from graphc.tracing import Array, is_weak, to_node
from graphc.tracing.conditions import collecting, declare
from graphc.tracing.context import DEPTH, current_trace
from graphc_runtime import progress
from graphc_runtime.cuda.arguments import on_device
from graphc_runtime.dtypes import Data, as_data, is_sparse, to_dtype
from graphc_runtime.errors import ArgumentError, DTypeError
from graphc_runtime.exactness import exactly
from graphc_runtime.fast_path import MISS, FastPath, always_miss
from graphc_runtime.signature import Slot
from graphc_runtime.trees import Static, Structure, flatten

__all__ = ["jit"]

Place = int | str  # of an argument: its position, or its keyword
_trace_depth = DEPTH.get

# So that going back to an earlier state of what it captures needs no trace, a function keeps some.
MOST_VERSIONS = 4
LARGEST_KEPT = 16 << 20  # bytes that only an earlier version holds


def jit(
    f: Function,
    target: str = "c",
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    *,
    find_nan: bool = False,
    flush_subnormals: bool = False,
    allow_tf32: bool = False,
) -> "Jitted":
    """`f`, compiled when it is first called with each set of shapes and dtypes.

    It follows changes to the variables, attributes and arrays that it captures. If it makes a
    write to a NumPy argument that its result does not show, it updates its arguments in place.

    Static arguments reach `f` as they are, and each new value of one compiles it again.
    With `find_nan`, a call whose result holds a NaN raises a NaNError that says where it was made.
    With `flush_subnormals`, its arithmetic may take subnormal numbers as zero, which can be faster.
    With `allow_tf32`, large float32 products on a GPU may round their factors to 11 bits.
    Called inside another trace, it is part of that function, whose target and options apply.
    """
    options = Options(target, find_nan, flush_subnormals, allow_tf32).checked()
    numbers = [static_argnums] if isinstance(static_argnums, int) else static_argnums
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
    jitted = Jitted(f, options, [*numbers, *names])
    wraps(f, "jit")(jitted)
    return jitted


class _Version(NamedTuple):
    """A trace, which stands for the function while its guard holds."""

    guard: Guard
    build: Build
    hidden: tuple[Data, ...]  # captured values that the compiled function takes as arguments
    complete: Completion | None  # if it writes to its arguments

    @classmethod
    def of(cls, guard: Guard, build: Build, hidden: tuple[Data, ...]) -> "_Version":
        compiled, complete = build.compiled, None
        if isinstance(compiled, Mutating):
            complete = compiled._effects.completion(compiled._signature, guard.arrays)
        return cls(guard, build, hidden, complete)

    def fast_path(self) -> FastPath:
        """For arguments like those of the latest call."""
        run, hidden, complete = self.build.compiled._fast_path, self.hidden, self.complete
        if complete is None:
            return (lambda args: run(args + hidden)) if hidden else run

        def mutating(args: tuple[Any, ...]) -> Any:
            result = run(args := args + hidden)
            return result if result is MISS else complete(args, result)

        return mutating

    def call(self, *args: Any) -> Any:
        result = Compiled.__call__(self.build.compiled, *(args := args + self.hidden))
        return self.complete(args, result) if self.complete else result

    def computes_as(self, other: "_Version") -> bool:
        is_same = self.build.compiled is other.build.compiled
        return is_same and all(map(np.array_equal, self.hidden, other.hidden))

    def bytes_beside(self, other: "_Version") -> int:
        shared = set(map(id, other.guard.arrays))
        return sum(x.nbytes for x in (*self.hidden, *self.guard.arrays) if id(x) not in shared)


class Jitted:
    """What `jit` gives. A call first tries the fast path of the latest one."""

    _read_in_a_trace = ("_f",)

    def __init__(self, f: Function, options: Options, static: Sequence[Place]) -> None:
        self._f, self._options = f, options
        parameters = _parameters(f)
        self._parameters = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._static = {alias for place in static for alias in _aliases(place, parameters)}
        self._start()

    def _start(self) -> None:
        self._builds = Builds(self._options)
        self._versions: dict[object, list[_Version]] = {}
        # One for each process: a fork copies a lock, but not the thread that would release it.
        self._locks: dict[int, threading.RLock] = {}
        self._latest: tuple[Callable[[], bool], FastPath] = (bool, always_miss)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or _trace_depth()):
            holds, fast_path = self._latest
            if holds() and (result := fast_path(args)) is not MISS:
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
        """With all that it has compiled, which serves only where a new trace has the same graph."""
        from graphc.api.pickling import can_pickle

        builds = [build for build in self._all_builds() if can_pickle(build.form)]
        return ({} if by_name else self._settings()) | {"_builds": builds}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_f" in state:  # or else it was found by its name, and is in use
            vars(self).update(state)
            self._start()
        self._builds.add(state.get("_builds", ()))

    def __copy__(self) -> "Jitted":
        duplicate = object.__new__(Jitted)
        duplicate.__setstate__(self._settings() | {"_builds": self._all_builds()})
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        """If it wraps a method or another object, the copy traces a copy of that."""
        duplicate = memo[id(self)] = copy.copy(self)
        f = copy.deepcopy(self._f, memo)
        vars(duplicate).update(_f=f, __wrapped__=f)
        return duplicate

    def _settings(self) -> dict[str, Any]:
        left_out = ("_builds", "_versions", "_locks", "_latest")
        return {name: x for name, x in vars(self).items() if name not in left_out}

    def _all_builds(self) -> list[Build]:
        in_use = [x.build for versions in list(self._versions.values()) for x in versions]
        return list({id(x.compiled): x for x in (*self._builds.all(), *in_use)}.values())

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The function for arguments like these, which it then takes without the static ones.

        An example is a tree of arrays and, where sizes are to be named, of `gc.input`s. What the
        function captures is copied, so later changes to it do not show.
        """
        with ir.using_origins(ir.Origins()), progress.compiling("tracing"):
            with collecting() as conditions:
                traced = self._trace(args, kwargs)
            for node in traced.inputs:
                declare(node, conditions)
            return traced.compiled(self._options)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        arguments, sources, places = [], {}, dict[int, int]()
        for place in self._dynamic(given, len(args)):
            name = self._name(place)
            leaves, structure = flatten(given[place])
            nodes = list(map(_variable, leaves, structure.paths(name)))
            arrays = list(map(Array, nodes, map(is_weak, leaves)))
            for array, leaf in zip(arrays, leaves, strict=True):
                places[id(array)] = len(places)
                if isinstance(leaf, np.ndarray) and not leaf.ndim:
                    sources[id(array)] = np.empty(())  # examples may overlap; calls are checked
            given[place] = structure.build(arrays)
            arguments.append((name, Tree(list(map(ir.interleaved, nodes)), structure)))
        pure = self._functionalized(given, len(args), sources, is_outermost=True)
        result, updates = pure.settled()
        result = (*(new for _, new in updates), result) if updates else result
        written, stored = pure.written(), [old for old, _ in updates]
        effects = Effects(*(tuple(places[id(x)] for x in each) for each in (written, stored)))
        results = to_tree(pure.outlined(result), "jit: result", keeps_complex=True)
        return Traced(arguments, results, primal_of(result), effects)

    def _functionalized(
        self, given: dict[Place, Any], count: int, sources: dict[int, Any], is_outermost: bool
    ) -> Functionalization:
        places = self._dynamic(given, count)
        static = given | dict.fromkeys(places)

        def on_dynamic(*values: Any) -> Any:
            every: dict[Any, Any] = static | dict(zip(places, values, strict=True))
            return stand_in(self._f)(*[every.pop(position) for position in range(count)], **every)

        values, names = [given[x] for x in places], list(map(self._name, places))
        return Functionalization("jit", on_dynamic, values, names, sources, is_outermost)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
        static = dict(given)
        dynamic = {place: static.pop(place) for place in self._dynamic(given, len(args))}
        leaves, structure = flatten(dynamic)
        if _trace_depth() or any(isinstance(leaf, Array) for leaf in leaves):
            start = ir.next_serial()
            pure = self._functionalized(given, len(args), {}, is_outermost=False)
            result, updates = pure.settled()
            pure.store(updates)
            current_trace().note_call(getattr(self._f, "__name__", "function"), start)
            return result
        form = structure.exact(), *self._leaf_types(leaves, structure)
        version = self._current(key := (form, *map(self._value, static.items())))
        if version is None:
            with (
                self._locks.setdefault(os.getpid(), threading.RLock()),
                ir.using_origins(ir.Origins()),
                progress.compiling("tracing"),
            ):
                trace = functools.partial(self._trace, args, kwargs)
                version = self._current(key) or self._new_version(key, trace, static, structure)
        result = version.call(*dynamic.values())
        if not (static or kwargs):
            self._latest = version.guard.holds, version.fast_path()
        return result

    def _current(self, key: object) -> _Version | None:
        for version in self._versions.get(key, ()):
            if version.guard.holds():
                return version
        return None

    def _new_version(
        self,
        key: tuple[object, ...],
        trace: Callable[[], Traced],
        static: dict[Place, Any],
        structure: Structure,
    ) -> _Version:
        f, values = self._f, dict(static)
        if type(f) is types.FunctionType and values.get(0) is not None:
            f = types.MethodType(f, values.pop(0))  # which shows just what it reads of `self`
        containers = list(structure.containers())
        others = [*values.values(), *(x for tree in containers for x in (tree.factory, *tree.keys))]
        others += [*structure.statics(), *map(_static_fields, containers)]
        kinds = {tree.kind for tree in containers if tree.kind}
        earlier = self._versions.get(key, [])
        # Two equal traces show that its own state does not matter only if nobody reset that state.
        goes_on = bool(earlier) and earlier[0].guard.lenient()
        traced, guard = trace_with_guard(trace, f, others, kinds)
        self._versions.pop(key, None)
        version = _Version.of(guard, *self._builds.find(traced, is_retrace=bool(earlier)))
        if self._options.target.startswith("cuda"):  # a guard in Python takes as long as a launch
            from graphc.api.c_target import load_bridge

            load_bridge()
        if goes_on and version.computes_as(earlier[0]):
            guard.holds = guard.lenient
        kept = [x for x in earlier if x.bytes_beside(version) <= LARGEST_KEPT]
        self._versions[key] = [version, *kept][:MOST_VERSIONS]
        # The trace may have changed a static argument, as by filling a cache.
        self._versions.setdefault((key[0], *map(self._value, static.items())), [version])
        while len(self._versions) > MOST_FORMS:
            del self._versions[next(iter(self._versions))]
        return version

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
            (a.dtype, a.shape) if a.shape or isinstance(x, np.ndarray) else (type(x), a.dtype)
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
        return item[0], exactly(item[1])


def _static_fields(tree: Structure) -> Any:
    """Something of which code reads the same static attributes as of the container."""
    pairs = zip(tree.keys, tree.children, strict=False)
    fields = {name: x.keys[0].value for name, x in pairs if x.kind is Static and type(name) is str}
    return types.SimpleNamespace(**fields) if fields else None


def _data(leaf: Any, path: str) -> Any:
    """Something with the leaf's dtype and shape. An array on a GPU stays there."""
    name = f"argument {path}"
    if (array := on_device(leaf, name)) is not None:
        return Slot(name, to_dtype(array.dtype, name), array.shape)
    try:
        return as_data(leaf, name)
    except DTypeError as error:
        if isinstance(leaf, np.ndarray | np.generic | int | complex) or is_sparse(leaf):
            raise
        advice = "List it in `static_argnums` to pass it as it is."
        raise DTypeError(f"{error.message} {advice}") from None


def _variable(example: Any, path: str) -> ir.Node:
    like = to_node(example, path) if isinstance(example, Array) else _data(example, path)
    return ir.argument(path, like.dtype, like.shape)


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
