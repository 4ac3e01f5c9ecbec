"""Built code in this process: the bridge that calls it, and its threads."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from graphc_runtime.errors import CompilerError, OptionError
from graphc_runtime.quota import quotas

MOST_THREADS = 256
# In the order of the fields of `Python`, in signals.c.
_PYTHON_NAMES = [
    "GILState_Ensure",
    "GILState_Release",
    "Err_CheckSignals",
    "Err_Fetch",
    "Err_Restore",
]


_IS_ALONE = ContextVar("is_alone", default=False)


@functools.cache
def _ffi() -> Any:
    # As cffi's generated modules do. `cffi.FFI` imports a C parser, which takes most of a `load`.
    import _cffi_backend

    return _cffi_backend.FFI()


@functools.cache
def _loader() -> ctypes.CDLL:
    """The system's own functions, since neither cffi nor ctypes gives back all that it loads."""
    loader, pointer, text = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_char_p
    loader.dlopen.argtypes, loader.dlopen.restype = [text, ctypes.c_int], pointer
    loader.dlsym.argtypes, loader.dlsym.restype = [pointer, text], pointer
    loader.dlclose.argtypes, loader.dlerror.restype = [pointer], text
    return loader


class Library:
    """A shared library, which is unloaded with this object unless it `stays`."""

    def __init__(self, path: str, stays: bool = False) -> None:
        self._handle = _loader().dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)
        if not self._handle:
            raise OSError(os.fsdecode(_loader().dlerror() or b"it cannot be loaded"))
        if not stays:  # but not at exit, when a daemon thread may still be running it
            weakref.finalize(self, _loader().dlclose, self._handle).atexit = False

    def function(self, name: str, result: str, parameters: str) -> Any:
        """A function with these C types, whose calls release the GIL."""
        return _ffi().cast(f"{result} (*)({parameters})", self.address(name))

    def has(self, name: str) -> bool:
        return bool(_loader().dlsym(self._handle, name.encode()))

    def address(self, name: str) -> int:
        address: int | None = _loader().dlsym(self._handle, name.encode())
        if not address:
            raise CompilerError(f"a built library lacks the function {name}; check CC's flags.")
        return address


@functools.cache
def watch_signals(bridge: Library) -> None:
    """Give the bridge what it needs to run Python's signal handlers during a loop."""
    functions = (getattr(ctypes.pythonapi, f"Py{name}") for name in _PYTHON_NAMES)
    addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
    watch = bridge.function("graphc_watch", "void", "const intptr_t *, uintptr_t")
    watch(addresses, threading.main_thread().ident)


def raise_interruption(bridge: Library) -> None:
    """Raise what a signal handler raised during the call that has just stopped."""
    # Unlike cffi, this kind of call keeps the GIL and looks for an exception afterwards.
    ctypes.PYFUNCTYPE(None)(bridge.address("graphc_raise"))()


@functools.cache
def thread_count() -> int:
    """GRAPHC_NUM_THREADS, else the most that this process should use. It is read once."""
    text = os.environ.get("GRAPHC_NUM_THREADS", "").strip()
    if not text:
        return min(_thread_limits())
    if not text.isdecimal() or not 1 <= int(text) <= MOST_THREADS:
        raise OptionError(f"GRAPHC_NUM_THREADS: expected 1 to {MOST_THREADS}, got {text!r}.")
    return int(text)


def _thread_limits() -> Iterator[int]:
    available = getattr(os, "sched_getaffinity", None)
    yield from (MOST_THREADS, len(available(0)) if available else os.cpu_count() or 1, *quotas())
    # A number for each level of nesting. Like OpenMP, we pass over a value that makes no sense.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        yield int(outermost)


def call_threads() -> int:
    """The threads of a call that is prepared now. The pool can serve no third number."""
    return 1 if _IS_ALONE.get() else thread_count()


@contextlib.contextmanager
def without_pool() -> Iterator[None]:
    """Meanwhile, what this thread runs on the slow path gets no other thread."""
    token = _IS_ALONE.set(True)
    try:
        yield
    finally:
        _IS_ALONE.reset(token)


@contextlib.contextmanager
def flushing() -> Iterator[None]:
    """What built code prints meanwhile appears in order with what Python prints."""
    if sys.stdout:
        sys.stdout.flush()
    try:
        yield
    finally:
        _loader().fflush(None)  # CUDA's driver leaves a kernel's lines in C's buffer
