"""Refusing random numbers that a trace would freeze.

Code that is traced once and run many times may draw only from a generator that it has seeded. The
global generators are checked at each draw, since other threads use them too. Any other is checked
by its state, when the code returns.
"""

import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc.interception.reach import Search
from graphc.tracing.buffers import on_data
from graphc.tracing.operands import holds_array
from graphc.tracing.registry import find
from graphc.tracing.unsupported import Untraceable
from graphc_runtime.errors import Origin, TracingError, user_line

_SEEDERS = {"seed", "set_state", "setstate", "set_bit_generator"}
_SAMPLERS = ("scipy.stats", "scipy.sparse._construct")
_READERS = {"get_state", "getstate", "get_bit_generator"}


@dataclass
class _Generator:
    value: Any
    name: str
    line: Origin | None = None


@dataclass
class _Repeated:
    """A function that is being traced for many runs."""

    transform: str
    states: list[tuple[_Generator, bytes]]  # of the generators that it must leave alone
    seeded: set[str] = field(default_factory=set)  # the modules whose global generator it has set
    made: list[tuple[_Generator, bytes]] = field(default_factory=list)  # with a seed
    shared: tuple[_Generator, bytes] | None = None  # NumPy's global one, once a library has it


class Draws:
    """The generators of one trace."""

    def __init__(self) -> None:
        self._generators: dict[int, _Generator] = {}
        self._open: list[_Repeated] = []

    def enter(self, transform: str) -> None:
        states = [(x, pickle.dumps(x.value)) for x in self._generators.values()]
        self._open.append(_Repeated(transform, states))

    def leave(self, roots: Iterable[Any]) -> TracingError | None:
        """A generator that the function has made outlives the call if the `roots` now reach it."""
        function = self._open.pop()
        kept = {id(x) for _, x in Search(roots, {}, set())} if function.made else set()
        watched = function.states + [x for x in function.made if id(x[0].value) in kept]
        if function.shared and "numpy.random" not in function.seeded:
            watched.append(function.shared)
        for generator, state in watched:
            if pickle.dumps(generator.value) != state:
                return _frozen(function.transform, generator.name, generator.line)
        return None

    def add(
        self, value: Any, name: str, line: Origin | None = None, is_seeded: bool = False
    ) -> None:
        """Note the value if it is a generator. `is_seeded` says that the running code did that."""
        is_own = is_generator_class(type(value)) and not _is_global(value)
        if is_own and id(value) not in self._generators:
            generator = self._generators[id(value)] = _Generator(value, name, line)
            for function in self._open:
                among = function.made if is_seeded else function.states
                among.append((generator, pickle.dumps(value)))

    def for_library(self, module: str, name: str, value: Any) -> Any:
        """What a library gets from `numpy.random`. The solvers' random starts are not draws."""
        if name == "default_rng" and module.startswith(_SAMPLERS):
            return functools.partial(self._make_for, module, value)
        if name == "mtrand" and self._open and not self._open[-1].shared:
            shared = _Generator(value._rand, "the global generator", user_line())
            self._open[-1].shared = shared, pickle.dumps(shared.value)
        return value

    def _make_for(self, module: str, make: Any, seed: Any = None) -> Any:
        generator = make(seed)
        if seed is None:
            self.add(generator, f"an unseeded generator of {module}", user_line())
        return generator

    def call(self, spelling: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Of a function or a class of `numpy.random` or `random`."""
        module, _, name = spelling.rpartition(".")
        has_seed = any(x is not None for x in (*args, *kwargs.values()))
        if isinstance(function, type) or name == "default_rng":
            result = _with_buffers(function, args, kwargs)
            described = f"a {spelling}" if has_seed else f"an unseeded {spelling}()"
            self.add(result, described, user_line(), has_seed)
            return result
        if name in _SEEDERS and self._open:
            seeded = self._open[-1].seeded
            seeded.add(module) if has_seed else seeded.discard(module)
        elif name not in _SEEDERS | _READERS:
            self.require_seeded(module, spelling)
        return _draw(function, *args, **kwargs) if module != "random" else function(*args, **kwargs)

    def sample(self, spelling: str, generator: Any) -> None:
        """Before a distribution of SciPy's draws from this generator or seed."""
        if _is_global(generator):
            self.require_seeded("numpy.random", spelling)
        self.add(generator, f"the generator of {spelling}", user_line())

    def require_seeded(self, module: str, spelling: str) -> None:
        if self._open and module not in self._open[-1].seeded:
            raise _frozen(self._open[-1].transform, f"the global generator, by {spelling},")


def _with_buffers(make: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """NumPy's generators are compiled, so only a subclass can give Buffers and take Arrays."""
    made, numpys = make(*args, **kwargs), sys.modules.get("numpy.random")
    if numpys is None or any(made is x for x in (*args, *kwargs.values())):
        return made
    kind: Any = type(made)
    if kind is numpys.Generator:
        return _drawing_buffers(kind)(made.bit_generator)
    return _drawing_buffers(kind)(*args, **kwargs) if kind is numpys.RandomState else made


@functools.cache
def _drawing_buffers(kind: Any) -> Any:
    def method(name: str) -> Any:
        return lambda self, *args, **kwargs: _draw(
            getattr(kind, name).__get__(self), *args, **kwargs
        )

    names = [name for name, x in vars(kind).items() if name[0] != "_" and callable(x)]
    members = {"__module__": kind.__module__, "__slots__": ()}
    return type(kind.__name__, (kind,), members | {name: method(name) for name in names})


def _draw(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An Array may move or stretch a draw, which takes the same numbers from the stream."""
    if not holds_array([args, *kwargs.values()]):
        return on_data(method, args, kwargs)
    if method.__name__ not in _MOVED:
        raise Untraceable(
            f"numpy.random.{method.__name__}: its parameters cannot be Arrays; use `gc.random`."
        )
    return _MOVED[method.__name__](method, *args, **kwargs)


def _normal(draw: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    size = np.broadcast_shapes(np.shape(loc), np.shape(scale)) if size is None else size
    loc, scale = (find("asarray")(x, float) for x in (loc, scale))
    return loc + np.where(scale < 0, np.nan, 1.0) * scale * draw(size=size)


def _uniform(draw: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = (find("asarray")(x, float) for x in (low, high))
    return low + (high - low) * draw(size=(high - low).shape if size is None else size)


_MOVED: dict[str, Callable[..., Any]] = {"normal": _normal, "uniform": _uniform}


def is_generator_class(kind: type) -> bool:
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)  # which has no state
    numpys = sys.modules.get("numpy.random")
    if numpys is None or not str(kind.__module__).startswith("numpy.random"):
        return False
    kinds = numpys.Generator, numpys.RandomState, numpys.BitGenerator, numpys.SeedSequence
    return issubclass(kind, kinds)


def _is_global(generator: Any) -> bool:
    numpys = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    return generator is numpys or generator is vars(random)["_inst"]


def _frozen(transform: str, source: str, line: Origin | None = None) -> TracingError:
    return TracingError(
        f"{transform}: the function is traced once, so what it draws from {source} would be the "
        "same in every run; pass a key and draw with `gc.random`, or pass the numbers in.",
        line,
    )
