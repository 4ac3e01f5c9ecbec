"""Built code in this process: the bridge that calls it, its threads, and the BLAS."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphc_runtime.dtypes import Data
from graphc_runtime.errors import CompilerError, OptionError

MOST_THREADS = 256
# In the order of the table that `Call.blas` points to.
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


@functools.cache
def ffi() -> Any:
    import cffi  # not at the top: it takes as long to import as all of graphc

    interface = cffi.FFI()
    interface.cdef(
        """
        int graphc_call(intptr_t plan, intptr_t tuple);
        const int64_t *graphc_failure(void);
        void graphc_watch(const intptr_t *python, uintptr_t main_thread);
        void *dlopen(const char *path, int flags);
        void *dlsym(void *library, const char *name);
        int dlclose(void *library);
        const char *dlerror(void);
        void scipy_openblas_set_num_threads64_(int);
        """
    )
    return interface


@functools.cache
def _loader() -> Any:
    """The system's own functions: cffi's `dlopen` keeps some memory for good at each use."""
    loader = ffi().dlopen(None)
    loader.dlerror()  # looking it up after a failure would clear the message
    return loader


class Library:
    """A shared library, which is unloaded with this object unless it `stays`."""

    def __init__(self, path: str, stays: bool = False) -> None:
        self._handle = _loader().dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)
        if not self._handle:
            raise OSError(os.fsdecode(ffi().string(_loader().dlerror())))
        if stays:
            self.functions = ffi().dlopen(self._handle)
        else:  # but not at exit, when a daemon thread may still be running it
            weakref.finalize(self, _loader().dlclose, self._handle).atexit = False

    def address(self, name: str) -> int:
        address = int(ffi().cast("intptr_t", _loader().dlsym(self._handle, name.encode())))
        if not address:
            raise CompilerError(f"a built library lacks the function {name}; check CC's flags.")
        return address


@functools.cache
def watch_signals(bridge: Library) -> None:
    """Give the bridge what it needs to run Python's signal handlers during a loop."""
    functions = (getattr(ctypes.pythonapi, f"Py{name}") for name in _PYTHON_NAMES)
    addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
    bridge.functions.graphc_watch(addresses, threading.main_thread().ident)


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
    library.functions.scipy_openblas_set_num_threads64_(1)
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
