"""A copy of OpenBLAS that is ours alone, and the limit on how many threads are in it at once.

It runs on one thread, inside our tasks, so that two pools never compete. It has buffers for only so
many callers. A bridge has a gate that holds back the rest, and the first one serves all programs,
until one comes that knows more routines.
"""

import contextlib
import ctypes
import functools
import importlib.util
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from graphc_runtime.errors import CompilerError
from graphc_runtime.native import Library

USUAL_MOST_THREADS = 64
# In the order of the table that `Call.blas` points to, and of the gate in threads.c. Saved
# functions rely on it: only append.
_NAMES = [
    *(f"scipy_cblas_{kind}{name}64_" for name in ("gemm", "trsm", "trmm") for kind in "sd"),
    *(f"scipy_{kind}{name}_64_" for name in ("potrf", "getrf", "syevd") for kind in "sd"),
    *(f"scipy_{kind}{name}_64_" for name in ("geqrf", "orgqr", "gesdd") for kind in "sd"),
]
_FIRST_TABLE_LENGTH = 12
_GATE, _EXTEND_GATE = "graphc_gate", "graphc_extend_gate"

_turns: dict[int, threading.Semaphore] = {}
# Built code keeps the address of the table, so a process must never make two.
_loading = threading.Lock()
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


class OpenBlas:
    """`table` holds the addresses of the routines that programs call."""

    def __init__(self, library: Library) -> None:
        library.function("scipy_openblas_set_num_threads64_", "void", "int")(1)
        configuration = library.address("scipy_openblas_get_config64_")
        describe = ctypes.CFUNCTYPE(ctypes.c_char_p)(configuration)
        built_for = re.search(rb"MAX_THREADS=([0-9]+)", describe())
        self.most_threads = int(built_for[1]) if built_for else USUAL_MOST_THREADS
        self.routines = np.array(list(map(library.address, _NAMES)), np.intp)
        self.table = self.routines.copy()
        self._gated = 0  # how many entries of the table

    def use_gate_of(self, bridge: Library) -> None:
        arguments = self.table.ctypes.data, self.routines.ctypes.data, self.most_threads
        with _loading:
            if bridge.has(_EXTEND_GATE):
                extend = bridge.function(_EXTEND_GATE, "int", "intptr_t, intptr_t, int, int, int")
                self._gated = extend(*arguments, len(self.table), self._gated)
            elif not self._gated:
                bridge.function(_GATE, "void", "intptr_t, intptr_t, int")(*arguments)
                self._gated = _FIRST_TABLE_LENGTH


def load() -> OpenBlas:
    with _loading:
        return _load()


def has_gate(bridge: Library) -> bool:
    """That of an early file has none, and there may be no compiler to build one."""
    return bridge.has(_GATE)


def needs_longer_table(source: str) -> bool:
    """Whether a program calls a routine that the first table lacked."""
    return any(f"FROM_BLAS(call, {name}," in source for name in ("GEQRF", "GESDD"))


def in_turns(call: Callable[[int, int], int], threads: int) -> Callable[[int, int], int]:
    """For want of a gate: whole calls wait, as if all their threads were always in the BLAS."""
    count = max(1, load().most_threads // threads)

    def call_in_turn(plan: int, arrays: int) -> int:
        # By process, since a forked child must not wait for its parent's calls.
        with _turns.setdefault(os.getpid(), threading.Semaphore(count)):
            return call(plan, arrays)

    return call_in_turn


@functools.cache
def _load() -> OpenBlas:
    # Found, not imported: importing it would offer its symbols to every later library.
    spec = importlib.util.find_spec("scipy_openblas64")
    folders = (spec and spec.submodule_search_locations) or []
    paths = [path for folder in folders for path in Path(folder).glob("lib/libscipy_openblas*")]
    if not paths:
        raise CompilerError("large matrices need a BLAS: pip install scipy-openblas64.")
    with _environment("OPENBLAS_NUM_THREADS", "1"):  # or it starts a pool as it loads
        return OpenBlas(Library(str(paths[0]), stays=True))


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
