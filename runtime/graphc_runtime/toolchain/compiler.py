"""Building C with the system's compiler, or else with the one that the extra `cc` brings."""

import functools
import importlib.util
import os
import platform
import re
import shlex
import shutil
import sys

from graphc_runtime.errors import CompilerError
from graphc_runtime.native import Library, thread_count
from graphc_runtime.toolchain import cache, parts, processor
from graphc_runtime.toolchain.build import CachedBuild, Command, Recipe, find_compiler, output_of

# No fast-math. Only the source's own `muladd` fuses a product with a sum, and integers wrap.
FLAGS = (
    *("-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fwrapv"),
    *("-fno-tree-vectorize", "-fPIC", "-shared", "-pipe", "-w"),
    "--param=iv-max-considered-uses=60",  # GCC's search is cubic in a loop's accesses
)
# These passes take a sixth of GCC's time, and find nothing in code that graphc has already
# simplified. Value ranges do pay, and so does `gcse`, which takes constants out of loops.
_IDLE_PASSES = """
    thread-jumps tree-pre code-hoisting rerun-cse-after-loop cse-follow-jumps crossjumping
    tree-tail-merge tree-reassoc tree-bit-ccp tree-loop-distribute-patterns ipa-icf ipa-modref
"""
GCC_FLAGS = (
    *(f"-fno-{name}" for name in _IDLE_PASSES.split()),
    "-ftrack-macro-expansion=0",  # which only serves its messages
    # These searches are quadratic in the values that a long block spills.
    *("--param=lra-max-considered-reload-pseudos=40", "--param=max-cselib-memory-locations=40"),
)
ADVICE = (
    "Install gcc or clang, or set CC to one, or install graphc's extra `cc`, which is "
    "`pip install ziglang`; target='numpy' needs no compiler."
)
MOST_COMPILERS = 16  # each takes about 100 MB
_USUAL = ("cc", "gcc", "clang")


class Build(CachedBuild):
    """A shared library on its way."""

    def __init__(self, source: str, stays: bool = False) -> None:
        self._stays = stays
        super().__init__(source, _recipe(os.environ.get("CC", ""), os.environ.get("PATH", "")))

    def _prepare(self, source: str) -> list[Command]:
        texts = parts.shares(source, min(MOST_COMPILERS, thread_count()))
        if len(texts) == 1:
            return super()._prepare(source)
        names = [f"program{number}.c" for number in range(len(texts))]
        for name, text in zip(names, texts, strict=True):
            cache.put(self.folder / name, text.encode())
        return [(*_flags(self.recipe), "-c", name) for name in names]

    def _complete(self) -> str:
        messages = super()._complete()
        if len(self._runs) == 1:
            return messages
        flags, objects = _flags(self.recipe), (f"program{n}.o" for n in range(len(self._runs)))
        with self._running((*flags, *objects, *self.recipe.command[len(flags) + 1 :])) as linker:
            return messages + self._messages_of(linker)

    def library(self) -> Library:
        """Loaded from a copy, so that nothing done to the cache later can reach the process."""
        contents = self.wait().contents
        try:
            return cache.load(self.folder / self.entry.name, contents, self._stays)
        except OSError as error:
            self.entry.unlink(missing_ok=True)  # or it would fail for good
            compiler = self.recipe.command[0]
            raise CompilerError(f"cannot load what {compiler} built: {error}") from None


@functools.cache
def needs(recipe: Recipe) -> tuple[str, ...]:
    """The features of a machine that can run what this recipe builds."""
    try:
        return processor.needs(
            output_of([*_flags(recipe), "-dM", "-E", "-x", "c", os.devnull], ADVICE)
        )
    except CompilerError:  # it has gone since
        return processor.needs("")


def _flags(recipe: Recipe) -> Command:
    return recipe.command[: recipe.command.index(recipe.source)]


def _is_gcc(path: str) -> bool:
    """Clang refuses the names of GCC's passes. Another name may be a script that runs either."""
    name = os.path.basename(os.path.realpath(path))
    return sys.platform == "linux" and bool(re.fullmatch(r"(.*-)?gcc(-[\d.]+)?", name))


def _zig() -> str:
    """The command of the compiler in the package ziglang, if that is installed."""
    spec = importlib.util.find_spec("ziglang")
    folders = (spec and spec.submodule_search_locations) or []
    path = shutil.which("zig", path=os.pathsep.join(folders))
    return shlex.join([path, "cc", "-g0"]) if path else ""


@functools.cache
def _recipe(setting: str, search_path: str) -> Recipe:
    if not (setting.strip() or any(map(shutil.which, _USUAL))):
        setting = _zig()
    compiler, version = find_compiler("CC", setting, _USUAL, ADVICE)
    is_arm = platform.machine() in ("arm64", "aarch64")
    is_chosen = any(flag.startswith(("-march=", "-mcpu=")) for flag in compiler)
    machine = [] if is_chosen else ["-mcpu=native" if is_arm else "-march=native"]
    level = [] if any(flag.startswith("-O") for flag in compiler) else ["-O2"]
    flags = (*level, *FLAGS, *machine, *(GCC_FLAGS if _is_gcc(compiler[0]) else ()))
    command = (*compiler, *flags, "program.c", "-o", "program.so", "-lm", "-pthread")
    return Recipe(command, "program.c", "program.so", version + processor.identity(), ADVICE)
