"""C source with the binary that was built from it, which travels to other machines.

The binary is loaded where the processor has the features that it needs. Elsewhere the source is
built again.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphc_runtime.errors import CompilerError
from graphc_runtime.native import Library
from graphc_runtime.toolchain import cache, processor


class Binary(NamedTuple):
    contents: bytes
    needs: tuple[str, ...]  # in the words of `processor.features`


class _Loaded(NamedTuple):
    library: Library
    binary: Callable[[], Binary]  # asking a compiler what it needs takes time


# By their source. So there is one pool of threads in a process, unless files bring other bridges.
_bridges: dict[str, _Loaded] = {}


class Code:
    """The source of a program; or of a bridge, which stays loaded and is shared."""

    def __init__(self, source: str, binary: Binary | None = None, is_bridge: bool = False) -> None:
        self.source, self._given, self._is_bridge = source, binary, is_bridge
        self._loaded: _Loaded | None = None
        self._under_way: dict[int, Callable[[], Library]] = {}  # by the thread that started it

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self.source, self.binary(), self._is_bridge)

    def binary(self) -> Binary | None:
        """The one that is loaded, or else the one that it came with."""
        return self._loaded.binary() if self._loaded else self._given

    @contextlib.contextmanager
    def loading(self) -> Iterator[Callable[[], Library]]:
        """Start the compiler if it is needed, and give a function that waits for the library."""
        thread = threading.get_ident()
        if thread in self._under_way:
            yield self._under_way[thread]
            return
        with contextlib.ExitStack() as cleanup:
            loaded = self._loaded or _bridges.get(self.source)
            wait: Callable[[], _Loaded] = (lambda: loaded) if loaded else self._start(cleanup)
            self._under_way[thread] = lambda: self._keep(wait())
            cleanup.callback(self._under_way.pop, thread)
            yield self._under_way[thread]

    def _start(self, cleanup: contextlib.ExitStack) -> Callable[[], _Loaded]:
        obstacle = ""
        if self._given:
            try:
                loaded = _load(self._given, self._is_bridge)
                return lambda: loaded
            except OSError as error:
                obstacle = f"load: the function must be built again, since {error}.\n"
        from graphc_runtime.toolchain import compiler  # a file that fits is spared its imports

        try:
            build = cleanup.enter_context(compiler.Build(self.source, self._is_bridge))
        except CompilerError as error:
            raise CompilerError(obstacle + error.message) from None

        def wait() -> _Loaded:
            contents, recipe = build.wait().contents, build.recipe
            return _Loaded(build.library(), lambda: Binary(contents, compiler.needs(recipe)))

        return wait

    def _keep(self, loaded: _Loaded) -> Library:
        self._loaded = _bridges.setdefault(self.source, loaded) if self._is_bridge else loaded
        return self._loaded.library


def bridge_address(name: str) -> int | None:
    """Of a function in some bridge that is already loaded."""
    libraries = [x.library for x in list(_bridges.values())]
    return next((x.address(name) for x in libraries if x.has(name)), None)


def _load(binary: Binary, stays: bool) -> _Loaded:
    """An OSError says why it cannot be, such as a C library that is too old."""
    if lacking := sorted(set(binary.needs) - processor.features()):
        raise OSError(f"its binary needs {', '.join(lacking)}, which this machine lacks")
    with cache.workplace() as folder:
        return _Loaded(cache.load(folder / "program.so", binary.contents, stays), lambda: binary)
