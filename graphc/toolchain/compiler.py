"""Building C with the system's compiler, through the cache."""

import contextlib
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from graphc.toolchain import cache, processor
from graphc_runtime.errors import CompilerError
from graphc_runtime.native import Library

# No fast-math. Products may fuse with sums, and integers wrap, as in NumPy.
FLAGS = (
    *("-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fwrapv"),
    *("-O2", "-fno-tree-vectorize", "-fPIC", "-shared", "-pipe", "-w"),
)
ADVICE = "Install gcc or clang, or set CC to one; target='numpy' needs no compiler."


class Build:
    """A library on its way. The compiler starts at once, so that other work can overlap it.

    Leaving its `with` block stops a compiler that nobody waited for, and removes its files.
    """

    def __init__(self, source: str, stays: bool = False) -> None:
        self._source, self._stays = source, stays
        self._command, version = _compiler(os.environ.get("CC", ""), os.environ.get("PATH", ""))
        key = "\0".join([source, *self._command, version, processor.identity()])
        self._path = cache.folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
        self._process: subprocess.Popen[str] | None = None
        self._cleanup = contextlib.ExitStack()
        if not _is_whole(self._path):
            self._start()

    def __enter__(self) -> "Build":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def library(self) -> Library:
        if self._process is not None:
            self._finish(self._process)
        try:
            return Library(str(self._path), self._stays)
        except OSError as error:
            self._path.unlink(missing_ok=True)  # or it would fail for good
            raise CompilerError(f"cannot load what {self._command[0]} built: {error}") from None

    def _start(self) -> None:
        with contextlib.ExitStack() as cleanup:
            folder = tempfile.TemporaryDirectory(
                prefix="building-", dir=self._path.parent, ignore_cleanup_errors=True
            )
            self._built = Path(cleanup.enter_context(folder), "program.so")
            self._built.with_suffix(".c").write_text(self._source, encoding="utf-8")
            self._process = cleanup.enter_context(_launch(self._command, folder.name))
            cleanup.callback(self._process.kill)
            self._cleanup = cleanup.pop_all()

    def _finish(self, process: "subprocess.Popen[str]") -> None:
        with self._cleanup:
            output = process.communicate()[0]
            if process.returncode or not self._built.exists():
                raise CompilerError(
                    f"{self._command[0]} failed with status {process.returncode}. {ADVICE}\n"
                    + output[:2000]
                )
            contents = self._built.read_bytes()
            self._built.write_bytes(contents + hashlib.sha256(contents).digest())
            self._built.replace(self._path)
        self._process = None


def _launch(command: tuple[str, ...], folder: str) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(
            [*command, "program.c", "-o", "program.so", "-lm", "-pthread"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise CompilerError(f"cannot run {command[0]}: {error.strerror}. {ADVICE}") from None


def _is_whole(path: Path) -> bool:
    """An entry ends in its own checksum, since loading a damaged one could crash the process."""
    try:
        contents = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(contents[:-32]).digest() == contents[-32:]


@functools.cache
def _compiler(setting: str, search_path: str) -> tuple[tuple[str, ...], str]:
    """The command with its flags, and text that changes when the compiler does."""
    try:
        name, *extra = shlex.split(setting) or [
            next(filter(shutil.which, ["cc", "gcc", "clang"]), "cc")
        ]
    except ValueError as error:
        raise CompilerError(f"CC: cannot read {setting!r}: {error}.") from None
    path = shutil.which(name)
    if path is None:
        raise CompilerError(f"compile: there is no C compiler called {name!r}. {ADVICE}")
    real = os.path.realpath(path)
    is_arm = platform.machine() in ("arm64", "aarch64")
    is_chosen = any(flag.startswith(("-march=", "-mcpu=")) for flag in extra)
    machine = [] if is_chosen else ["-mcpu=native" if is_arm else "-march=native"]
    status = os.stat(real)
    command = (os.path.abspath(path), *extra, *FLAGS, *machine)
    return command, f"{real} {status.st_size} {status.st_mtime_ns}"
