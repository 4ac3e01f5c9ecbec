"""One run of a compiler, through the cache.

An entry holds what was built, what the compiler said, the length of that, and a checksum, since
loading a damaged entry could crash the process. Loaders ignore what follows a library.
"""

import contextlib
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from graphc.toolchain import cache
from graphc_runtime.errors import CompilerError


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

    Leaving its `with` block stops a compiler that nobody waited for, and removes its files.
    """

    def __init__(self, source: str, recipe: Recipe) -> None:
        self.recipe = recipe
        key = "\0".join([source, *recipe.command, recipe.identity])
        name = hashlib.sha256(key.encode()).hexdigest()[:32] + Path(recipe.product).suffix
        self.path = cache.folder() / name
        self._cleanup = contextlib.ExitStack()
        self._built = _read_entry(self.path)
        if self._built is None:
            self._start(source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait(self) -> Built:
        """What was built, which is then at `path` too."""
        if self._built is None:
            with self._cleanup:
                self._built = self._finish()
        return self._built

    def _start(self, source: str) -> None:
        with contextlib.ExitStack() as cleanup:
            folder = tempfile.TemporaryDirectory(
                prefix="building-", dir=self.path.parent, ignore_cleanup_errors=True
            )
            self._folder = Path(cleanup.enter_context(folder))
            (self._folder / self.recipe.source).write_text(source, encoding="utf-8")
            process = launch(self.recipe.command, self.recipe.advice, self._folder)
            self._process = cleanup.enter_context(process)
            cleanup.callback(self._process.kill)
            self._cleanup = cleanup.pop_all()

    def _finish(self) -> Built:
        messages, status = self._process.communicate()[0], self._process.returncode
        product = self._folder / self.recipe.product
        if status or not product.exists():
            raise CompilerError(
                f"{self.recipe.command[0]} failed with status {status}. {self.recipe.advice}\n"
                + messages[:2000]
            )
        built = Built(product.read_bytes(), messages)
        product.write_bytes(_entry(built))
        product.replace(self.path)
        return built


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


def launch(
    command: Sequence[str], advice: str, folder: Path | None = None
) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise CompilerError(f"cannot run {command[0]}: {error.strerror}. {advice}") from None


def _entry(built: Built) -> bytes:
    messages = built.messages.encode()
    body = built.contents + messages + len(messages).to_bytes(8)
    return body + hashlib.sha256(body).digest()


def _read_entry(path: Path) -> Built | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    body, checksum = entry[:-32], entry[-32:]
    if hashlib.sha256(body).digest() != checksum:
        return None
    end = len(body) - 8 - int.from_bytes(body[-8:])
    return Built(body[:end], body[end:-8].decode())
