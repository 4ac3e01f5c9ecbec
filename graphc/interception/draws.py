"""Refusing random numbers that a trace would freeze.

Code that is traced once and run many times may draw only from a generator that it has seeded. The
global generators are checked at each draw, since other threads use them too. Any other is checked
by its state, when the code returns.
"""

import pickle
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from graphc_runtime.errors import Origin, TracingError, user_line

_SEEDERS = {"seed", "set_state", "setstate", "set_bit_generator"}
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


class Draws:
    """The generators of one trace."""

    def __init__(self) -> None:
        self._generators: dict[int, _Generator] = {}
        self._open: list[_Repeated] = []

    def enter(self, transform: str) -> None:
        states = [(x, pickle.dumps(x.value)) for x in self._generators.values()]
        self._open.append(_Repeated(transform, states))

    def leave(self) -> TracingError | None:
        function = self._open.pop()
        for generator, state in function.states:
            if pickle.dumps(generator.value) != state:
                return _frozen(function.transform, generator.name, generator.line)
        return None

    def add(
        self, value: Any, name: str, line: Origin | None = None, is_seeded: bool = False
    ) -> None:
        """Note the value if it is a generator. `is_seeded` says that the running code did that."""
        if is_generator(value) and id(value) not in self._generators:
            generator = self._generators[id(value)] = _Generator(value, name, line)
            for function in () if is_seeded else self._open:
                function.states.append((generator, pickle.dumps(value)))

    def call(self, spelling: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Of a function or a class of `numpy.random` or `random`."""
        module, _, name = spelling.rpartition(".")
        has_seed = any(x is not None for x in (*args, *kwargs.values()))
        if isinstance(function, type) or name == "default_rng":
            result = function(*args, **kwargs)
            described = f"a {spelling}" if has_seed else f"an unseeded {spelling}()"
            self.add(result, described, user_line(), has_seed)
            return result
        if name in _SEEDERS and self._open:
            seeded = self._open[-1].seeded
            seeded.add(module) if has_seed else seeded.discard(module)
        elif name not in _SEEDERS | _READERS:
            self.require_seeded(module, spelling)
        return function(*args, **kwargs)

    def sample(self, spelling: str, generator: Any) -> None:
        """Before a distribution of SciPy's draws from this generator or seed."""
        if generator is sys.modules["numpy.random"].mtrand._rand:
            self.require_seeded("numpy.random", spelling)
        self.add(generator, f"the generator of {spelling}", user_line())

    def require_seeded(self, module: str, spelling: str) -> None:
        if self._open and module not in self._open[-1].seeded:
            raise _frozen(self._open[-1].transform, f"the global generator, by {spelling},")


def is_generator(value: Any) -> bool:
    """Whether it is one with a state, other than the global ones."""
    kind, numpys = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom) and value is not vars(random)["_inst"]
    if numpys is None or not str(kind.__module__).startswith("numpy.random"):
        return False
    kinds = numpys.Generator, numpys.RandomState, numpys.BitGenerator, numpys.SeedSequence
    return issubclass(kind, kinds) and value is not numpys.mtrand._rand


def _frozen(transform: str, source: str, line: Origin | None = None) -> TracingError:
    return TracingError(
        f"{transform}: the function is traced once, so what it draws from {source} would be the "
        "same in every run; pass a key and draw with `gc.random`, or pass the numbers in.",
        line,
    )
