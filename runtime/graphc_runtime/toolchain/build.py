"""One run of a compiler, through the cache.

An entry holds what was built, what the compiler said, and the length of that.
"""

import contextlib
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from graphc_runtime.errors import CompilerError
from graphc_runtime.toolchain import cache

_MESSAGES = "messages.txt"


class Recipe(NamedTuple):
    """`command` makes the file `product` from the file `source`, in its working folder."""

    command: tuple[str, ...]
    source: str
    product: str
    identity: str  # changes when the same command would build something else
    advice: str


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
                self.write(recipe.source, source.encode())
                self._run = cleanup.enter_context(_running(recipe, self.folder))
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait(self) -> Built:
        if self._built is None:
            self._built = self._finish()
            cache.write(self.entry, _packed(self._built), self.folder, self._room)
        return self._built

    def write(self, name: str, contents: bytes) -> Path:
        """Put a file in this build's folder."""
        try:
            (self.folder / name).write_bytes(contents)
        except OSError as error:
            raise CompilerError(
                f"compile: cannot write to {self.folder.parent}: {error.strerror}. "
                "Make room there, or set GRAPHC_CACHE_DIR to another folder."
            ) from None
        return self.folder / name

    def _finish(self) -> Built:
        status, product = self._run.wait(), self.folder / self.recipe.product
        log = self.folder / _MESSAGES
        messages = log.read_text("utf-8", "replace") if log.exists() else "Its folder was removed."
        if status or not product.exists():
            raise CompilerError(
                f"{self.recipe.command[0]} failed with status {status}. {self.recipe.advice}\n"
                + messages[:2000]
            )
        return Built(product.read_bytes(), messages)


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
    path = shutil.which(name)
    if path is None:
        raise CompilerError(f"compile: there is no compiler called {name!r}. {advice}")
    real = os.path.realpath(path)
    status = os.stat(real)
    return [os.path.abspath(path), *extra], f"{real} {status.st_size} {status.st_mtime_ns}"


def output_of(command: Sequence[str], advice: str) -> str:
    """What a quick command prints."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise _cannot_run(command, error, advice) from None
    return (done.stdout + done.stderr).decode(errors="replace")


@contextlib.contextmanager
def _running(recipe: Recipe, folder: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """A compiler, which is killed on leaving, with all the programs that it has started."""
    try:
        with open(folder / _MESSAGES, "wb") as messages:
            process = subprocess.Popen(
                recipe.command,
                cwd=folder,
                # A killed compiler cannot remove its own files, and zig keeps a copy of each.
                env=os.environ | {"TMPDIR": ".", "ZIG_LOCAL_CACHE_DIR": "."},
                stdin=subprocess.DEVNULL,
                stdout=messages,
                stderr=messages,
                process_group=0,
            )
    except OSError as error:
        raise _cannot_run(recipe.command, error, recipe.advice) from None
    try:
        yield process
    finally:
        if process.returncode is None:  # until it is waited for, no other group can get its number
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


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
