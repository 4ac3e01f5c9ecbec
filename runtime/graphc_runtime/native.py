"""Built code in this process: the bridge that calls it, its threads, and the BLAS."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from graphc_runtime.dtypes import Data
from graphc_runtime.errors import CompilerError, OptionError

MOST_THREADS = 256
# In the order of the table that `Call.blas` points to. Saved functions rely on it: only append.
_BLAS_NAMES = [
    *(f"scipy_cblas_{kind}{name}64_" for name in ("gemm", "trsm", "trmm") for kind in "sd"),
    *(f"scipy_{kind}{name}_64_" for name in ("potrf", "getrf", "syevd") for kind in "sd"),
]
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
    """GRAPHC_NUM_THREADS, else the processors that this process may use. It is read once."""
    text = os.environ.get("GRAPHC_NUM_THREADS", "").strip()
    if not text:
        available = getattr(os, "sched_getaffinity", None)
        return min(MOST_THREADS, len(available(0)) if available else os.cpu_count() or 1)
    if not text.isdecimal() or not 1 <= int(text) <= MOST_THREADS:
        raise OptionError(f"GRAPHC_NUM_THREADS: expected 1 to {MOST_THREADS}, got {text!r}.")
    return int(text)


def call_threads() -> int:
    """The threads of a call that is prepared now. The pool can serve no third number."""
    return 1 if _IS_ALONE.get() else thread_count()


@contextlib.contextmanager
def without_pool() -> Iterator[None]:
    """Meanwhile, what this thread runs in the general way gets no other thread."""
    token = _IS_ALONE.set(True)
    try:
        yield
    finally:
        _IS_ALONE.reset(token)


@functools.cache
def blas() -> Data:
    """The addresses of the routines that programs call, in a copy of OpenBLAS that is ours alone.

    It runs on one thread, inside our tasks, so that two pools never compete.
    """
    # Found, not imported: importing it would offer its symbols to every later library.
    spec = importlib.util.find_spec("scipy_openblas64")
    folders = (spec and spec.submodule_search_locations) or []
    paths = [path for folder in folders for path in Path(folder).glob("lib/libscipy_openblas*")]
    if not paths:
        raise CompilerError("large matrices need a BLAS: pip install scipy-openblas64.")
    with _environment("OPENBLAS_NUM_THREADS", "1"):  # or it starts a pool as it loads
        library = Library(str(paths[0]), stays=True)
    library.function("scipy_openblas_set_num_threads64_", "void", "int")(1)
    return np.array(list(map(library.address, _BLAS_NAMES)), np.intp)


@contextlib.contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before
