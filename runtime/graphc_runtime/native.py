"""Built code in this process: the bridge that calls it, its threads, and the BLAS."""

import contextlib
import functools
import importlib.util
import os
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


@functools.cache
def ffi() -> Any:
    import cffi  # not at the top: it takes as long to import as all of graphc

    interface = cffi.FFI()
    interface.cdef(
        """
        int graphc_call(intptr_t plan, intptr_t tuple);
        const int64_t *graphc_failure(void);
        int graphc_run(void *call);
        void scipy_openblas_set_num_threads64_(int);
        """
        + "".join(f"void {name}(void);" for name in _BLAS_NAMES)
    )
    return interface


class Library:
    """A shared library, which is unloaded with this object unless it `stays`."""

    def __init__(self, path: str, stays: bool = False) -> None:
        flags = os.RTLD_NOW | os.RTLD_LOCAL | (os.RTLD_NODELETE if stays else 0)
        self.functions = ffi().dlopen(path, flags)
        if not stays:  # nor at exit, when a daemon thread may still be running it
            weakref.finalize(self, ffi().dlclose, self.functions).atexit = False

    def address(self, name: str) -> int:
        return int(ffi().cast("intptr_t", getattr(self.functions, name)))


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
