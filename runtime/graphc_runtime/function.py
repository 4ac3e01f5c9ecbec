"""`Function`: a program behind its signature, which is what `load` gives and `Compiled` extends."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

import numpy as np

from graphc_runtime.errors import ArgumentError, TracingError
from graphc_runtime.fast_path import MISS, FastPath, always_miss
from graphc_runtime.files import replacing
from graphc_runtime.overlaps import require_apart
from graphc_runtime.signature import Signature, as_result

if TYPE_CHECKING:
    from graphc_runtime.programs import Program

_TOLD_APART = (
    float,
    int,
    complex,
    np.generic,
    np.ndarray,
)  # leaves whose own type a fast path is given
MOST_FAST_PATHS = 64  # for as many sets of named sizes


class Runner(Protocol):
    """What computes a function's results on one target."""

    @property
    def source(self) -> str: ...

    @property
    def kernels(self) -> int: ...

    def bind(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, int]]: ...

    def run(self, arrays: list[Any], sizes: dict[str, int]) -> list[Any]: ...

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath: ...

    def workspace_bytes(self, sizes: dict[str, int]) -> int: ...

    def to_save(self) -> "Program":
        """The program that a file holds, built as far as this machine can."""


@runtime_checkable
class Launcher(Protocol):
    """A runner whose kernels the host launches on a device."""

    def launches(self) -> int | None: ...


class Stats(dict[str, int]):
    """Figures of a compiled function, by key or by attribute."""

    def __getattr__(self, name: str) -> int:
        if name not in self:
            raise AttributeError(f"stats: expected one of {', '.join(self)}, got {name!r}.")
        return self[name]


class Function:
    """A compiled function. Call it with one array, or tree of them, for each of its inputs."""

    _written: tuple[int, ...] = ()  # the leaves that its Python function wrote to

    def __init__(self, signature: Signature, target: Runner, nodes: int) -> None:
        self._signature, self._target, self._nodes = signature, target, nodes
        self._sizes = dict.fromkeys(signature.size_sources, 0)
        self._fast_paths: dict[object, FastPath] = {}
        self._fast_path: FastPath = always_miss

    def __call__(self, *arguments: Any) -> Any:
        result = self._fast_path(arguments)
        return self._call(arguments) if result is MISS else result

    def __repr__(self) -> str:
        arguments = ", ".join(f"{slot.name}: {slot.type}" for slot in self._signature.arguments)
        return f"Compiled({arguments}) -> {', '.join(s.type for s in self._signature.results)}"

    def __reduce__(self) -> Any:
        return _unpickle, (b"".join(self._encoded(quote_source=True)),)

    def __deepcopy__(self, memo: Any = None) -> Self:
        """The code and the constants never change, so a copy shares them."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _fast_paths={})
        return duplicate

    __copy__ = __deepcopy__

    @property
    def source(self) -> str:
        """The generated code."""
        return self._target.source

    @property
    def stats(self) -> Stats:
        """`nodes`, `kernels`, and `workspace_bytes` at the named sizes of the latest call. On a GPU
        also `launches` in that call, which is known before one unless sizes or values decide it."""
        target, workspace = self._target, max(0, self._target.workspace_bytes(self._sizes))
        stats = Stats(nodes=self._nodes, kernels=target.kernels, workspace_bytes=workspace)
        if isinstance(target, Launcher) and (launches := target.launches()) is not None:
            stats["launches"] = launches
        return stats

    def save(self, path: str | os.PathLike[str], *, quote_source: bool = False) -> None:
        """Write one file for `graphc_runtime.load`. If that fails, an older file stays as it is.

        With `quote_source`, it holds the text of those lines of yours that an error can name.
        """
        _check_path(path, "save")
        parts = self._encoded(quote_source)
        with replacing(path) as file:
            file.writelines(parts)

    def _encoded(self, quote_source: bool) -> list[bytes | memoryview]:
        from graphc_runtime import saved

        program = self._target.to_save()
        return saved.encode(self._signature, program, self._nodes, self._written, quote_source)

    def _call(self, arguments: Sequence[Any]) -> Any:
        """The slow path, which checks and converts; it also prepares the fast one."""
        leaves = self._signature.leaves(arguments)
        try:
            arrays, sizes = self._target.bind(leaves)
        except TracingError:
            raise TracingError(
                "call: a compiled or loaded function needs values, so it cannot be traced. "
                "Transform the Python function, or `gc.jit` of it, and compile afterwards."
            ) from None
        results = self._target.run(arrays, sizes)
        self._sizes = sizes
        kinds = [type(x) if isinstance(x, _TOLD_APART) else np.ndarray for x in leaves]
        key = (*kinds, *sizes.values())
        if key not in self._fast_paths and len(self._fast_paths) >= MOST_FAST_PATHS:
            self._fast_paths = {}
        fast_path = self._fast_paths.get(key) or self._target.fast_path(kinds, sizes)
        self._fast_path = self._fast_paths[key] = fast_path
        return self._signature.result_tree.build(map(as_result, results))


class _NoAliasFunction(Function):
    """One that was traced on the assumption that what it writes to overlaps nothing."""

    def __call__(self, *arguments: Any) -> Any:
        result, signature = super().__call__(*arguments), self._signature
        names = [slot.name for slot in signature.arguments]
        require_apart(self._written, signature.leaves(arguments), names)
        return result


def _restored(signature: Signature, target: Runner, nodes: int, written: Sequence[int]) -> Function:
    function = (_NoAliasFunction if written else Function)(signature, target, nodes)
    function._written = tuple(written)
    return function


def load(path: str | os.PathLike[str]) -> Function:
    """The function that `save` wrote. This runs the file's code, so load only what you trust."""
    from graphc_runtime import saved

    _check_path(path, "load")
    with open(path, "rb") as file:
        signature, program, nodes, written = saved.decode(file, f"load: {os.fspath(path)}")
    program.load()
    return _restored(signature, program, nodes, written)


def _unpickle(contents: bytes) -> Function:
    import io

    from graphc_runtime import saved

    return _restored(*saved.decode(io.BytesIO(contents), "pickle: the function"))


def _check_path(path: Any, name: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{name}: expected a file's path, got {type(path).__name__}.")
