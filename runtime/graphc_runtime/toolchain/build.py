"""One run of a compiler, through the cache.

An entry holds what was built, what the compiler said, and the length of that.
"""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

from graphc_runtime import progress
from graphc_runtime.errors import CompilerError
from graphc_runtime.toolchain import cache

# In the words of the C library, and of Zig.
_NO_ROOM = re.compile("No space left on device|quota exceeded|NoSpaceLeft|DiskQuota", re.IGNORECASE)
_SOURCE_ERROR = re.compile(
    r"program\d*\.cu?[:(][\d:)]+ error"
)  # a missing header is a "fatal error"
_BAD_SOURCE = (
    "It rejected the generated source: graphc or one of its templates is at fault, unless the "
    "compiler is too old."
)
_SPARE_BYTES, _SPARE_FILES = 16 << 20, 32  # about what a compiler needs for its own files
_ELF = b"\x7fELF\x02\x01"  # of 64 bits, little-endian
_ELF_TABLES = struct.Struct("<32x2Q6x4H")
_FAST_MATH = re.compile(
    r"-Ofast|-f(fast-math|finite-math-only|unsafe-math-optimizations|(associative|reciprocal)-math"
    r"|no-signed-zeros|fp-model=(fast|aggressive))|--?use_fast_math"
)


Command: TypeAlias = tuple[str, ...]
Process: TypeAlias = "subprocess.Popen[bytes]"


class Recipe(NamedTuple):
    """`command` makes the file `product` from the file `source`, in its working folder."""

    command: Command
    source: str
    product: str
    identity: str  # changes when the same command would build something else
    advice: str
    runs: str = ""  # the compiler, if the command's first word only starts it

    @property
    def compiler(self) -> str:
        return self.runs or self.command[0]


class Built(NamedTuple):
    contents: bytes
    messages: str


class CachedBuild:
    """A file on its way. The compiler starts at once, so that other work can overlap it.

    Leaving its `with` block stops a compiler that nobody waited for, and removes `folder`, which is
    this build's own.
    """

    def __init__(self, source: str, recipe: Recipe) -> None:
        self.recipe = recipe
        key = "\0".join([source, *recipe.command, recipe.identity]).encode(errors="surrogatepass")
        name = hashlib.sha256(key).hexdigest()[:32] + Path(recipe.product).suffix
        self._room = cache.limit()
        with contextlib.ExitStack() as cleanup:
            self.folder = cleanup.enter_context(cache.workplace())
            self.entry = self.folder.parent / name
            self._built = _unpacked(cache.read(self.entry))
            if self._built is None:
                self._runs = [
                    cleanup.enter_context(self._running(command))
                    for command in self._prepare(source)
                ]
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait(self) -> Built:
        if self._built is None:
            with progress.compiling(f"running {os.path.basename(self.recipe.compiler)}"):
                self._built = self._finish()
            cache.write(self.entry, _packed(self._built), self.folder, self._room)
        return self._built

    def _prepare(self, source: str) -> list[Command]:
        """Write what the compiler reads, and give the commands that are to run side by side."""
        cache.put(self.folder / self.recipe.source, source.encode())
        return [self.recipe.command]

    def _running(self, command: Command) -> "contextlib.AbstractContextManager[Process]":
        return _running(command, self.folder, self.recipe.advice)

    def _messages_of(self, run: "Process") -> str:
        """Wait for a command, which must succeed."""
        assert run.stdout
        messages = run.stdout.read().decode(errors="replace")
        if status := run.wait():
            raise CompilerError(f"{self._failure(status, messages)}\n{messages[:2000]}")
        return messages

    def _complete(self) -> str:
        """Wait until the product is made, and give what the compiler said."""
        return "".join(map(self._messages_of, self._runs))

    def _finish(self) -> Built:
        messages, product = self._complete(), self.folder / self.recipe.product
        if not product.exists():
            raise CompilerError(f"{self._failure(0, messages)}\n{messages[:2000]}")
        contents = product.read_bytes()
        if _is_cut_short(contents):  # as nvcc leaves it, without a word, when the disk fills
            raise CompilerError(self._lack_of_room("wrote only a part of its output"))
        return Built(contents, messages)

    def _failure(self, status: int, messages: str) -> str:
        compiler = self.recipe.compiler
        if not self.folder.exists():
            return f"{compiler} failed, since its folder was removed from the cache."
        if _NO_ROOM.search(messages) or _is_nearly_full(self.folder):
            return self._lack_of_room(f"failed with status {status}")
        advice = _BAD_SOURCE if _SOURCE_ERROR.search(messages) else self.recipe.advice
        return f"{compiler} failed with status {status}. {advice}"

    def _lack_of_room(self, what: str) -> str:
        return (
            f"{self.recipe.compiler} {what}. No space left, it seems: the disk that holds "
            f"{self.folder.parent} is full, or your quota is. {cache.MAKE_ROOM}"
        )


def find_compiler(
    variable: str, setting: str, usual: Sequence[str], advice: str
) -> tuple[list[str], str]:
    """The command that an environment variable gives, or else the first usual one that exists.

    Also text that changes when its program does.
    """
    try:
        name, *extra = shlex.split(setting) or [next(filter(shutil.which, usual), usual[0])]
    except ValueError as error:
        raise CompilerError(f"{variable}: cannot read {setting!r}: {error}.") from None
    refuse_fast_math(variable, extra)
    path = shutil.which(name)
    if path is None:
        raise CompilerError(f"compile: there is no compiler called {name!r}. {advice}")
    real = os.path.realpath(path)
    status = os.stat(real)
    return [os.path.abspath(path), *extra], f"{real} {status.st_size} {status.st_mtime_ns}"


def refuse_fast_math(variable: str, flags: Sequence[str]) -> None:
    """Such flags would silently undo compensated sums, range reductions and tests for NaN."""
    if flag := next(filter(_FAST_MATH.fullmatch, flags), None):
        raise CompilerError(
            f"{variable}: expected flags that keep IEEE arithmetic, got {flag}. Remove it."
        )


def output_of(command: Sequence[str], advice: str) -> str:
    """What a quick command prints."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise _cannot_run(command, error, advice) from None
    return (done.stdout + done.stderr).decode(errors="replace")


@contextlib.contextmanager
def _running(command: Command, folder: Path, advice: str) -> Iterator["Process"]:
    """A compiler, which is killed on leaving, with all the programs that it has started."""
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            # A killed compiler cannot remove its own files, and zig keeps a copy of each.
            env=os.environ | {"TMPDIR": ".", "ZIG_LOCAL_CACHE_DIR": ".", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # a file could not tell of a full disk
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    except OSError as error:
        raise _cannot_run(command, error, advice) from None
    with process:
        try:
            yield process
        finally:
            if process.returncode is None:  # until it is waited for, no other group has its number
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _is_nearly_full(folder: Path) -> bool:
    """Some compilers die without a word, after giving back what they had written."""
    disk = os.statvfs(folder)  # one that has no limit on bytes or on files gives a total of 0
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _SPARE_BYTES
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail < _SPARE_FILES)


def _is_cut_short(product: bytes) -> bool:
    """An ELF file ends with its tables of segments and sections, which its header locates."""
    if not product.startswith(_ELF) or len(product) < _ELF_TABLES.size:
        return _ELF.startswith(product[: len(_ELF)])
    segments, sections, size, count, section_size, section_count = _ELF_TABLES.unpack_from(product)
    end: int = max(segments + size * count, sections + section_size * section_count)
    return len(product) < end


def _cannot_run(command: Sequence[str], error: OSError, advice: str) -> CompilerError:
    return CompilerError(f"cannot run {command[0]}: {error.strerror}. {advice}")


def _packed(built: Built) -> bytes:
    messages = built.messages.encode()
    return built.contents + messages + len(messages).to_bytes(8)


def _unpacked(entry: bytes | None) -> Built | None:
    if entry is None:
        return None
    end = len(entry) - 8 - int.from_bytes(entry[-8:])
    return Built(entry[:end], entry[end:-8].decode())
