"""A built program with its constants, ready to be called on NumPy arrays."""

import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc_runtime import native, openblas
from graphc_runtime.dtypes import Data, type_text
from graphc_runtime.errors import OutOfMemoryError
from graphc_runtime.fast_path import MISS, FastPath, make_fast_path
from graphc_runtime.signature import (
    CheckSite,
    History,
    Signature,
    Slot,
    index_error,
    workspace_error,
)
from graphc_runtime.sizes import Size, resolve

MISMATCH, NO_MEMORY, INTERRUPTED = -1, -2, -3
_HEADER_BYTES = object.__basicsize__
# Where a tuple's items start: its size, less what the garbage collector and the items add.
_ITEMS_OFFSET = (None,).__sizeof__() - tuple.__itemsize__


@dataclass(frozen=True)
class Needs:
    """The workspace of a program: `shared` bytes, and for each kernel some for each thread."""

    shared: Size
    per_thread: tuple[Size, ...]
    uses_blas: bool
    has_loops: bool
    histories: tuple[History, ...] = ()

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        private = max((resolve(size, sizes) for size in self.per_thread), default=0)
        return resolve(self.shared, sizes) + private * native.call_threads()


@dataclass(eq=False)
class Executable:
    signature: Signature
    bridge: native.Library
    library: native.Library
    constants: Sequence[Data]
    check_sites: Sequence[CheckSite]
    needs: Needs

    def __post_init__(self) -> None:
        self._call = self.bridge.function("graphc_call", "int", "intptr_t, intptr_t")
        if self.needs.has_loops:
            native.watch_signals(self.bridge)
        self._most_threads = native.MOST_THREADS
        if not openblas.has_gate(self.bridge):
            self._do_without_gate()
        elif self.needs.uses_blas:
            openblas.load().use_gate_of(self.bridge)

    def _do_without_gate(self) -> None:
        # With or without the BLAS, since all programs of one pool must ask for the same number.
        self._most_threads = min(native.thread_count(), openblas.USUAL_MOST_THREADS)
        if self.needs.uses_blas:
            self._call = openblas.in_turns(self._call, self._most_threads)

    def run(self, arrays: list[Data], sizes: dict[str, int]) -> list[Data]:
        """The results for arguments that the signature has bound."""
        results = list(map(allocate, self.signature.results, self._result_shapes(sizes)))
        slots = self.signature.arguments
        # A dtype that was unpickled, or has metadata, is equal to ours but not the same object.
        views = (
            x if x.dtype is s.dtype else x.view(s.dtype) for x, s in zip(arrays, slots, strict=True)
        )
        every, plan = (*views, *results), self._plan(sizes)
        status = self._call(_address(plan[0]), id(every))
        if status and self._failed(sizes, status) is MISS:
            raise RuntimeError("graphc does not know how this Python or NumPy lays out its arrays.")
        return results

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        """A function of a tuple of arguments that are laid out and sized as these were."""
        plan = self._plan(sizes)
        scope = {"run": self._call, "plan": _address(plan[0])}
        scope |= {"failed": functools.partial(self._failed, sizes), "keep_alive": plan}
        shapes = self._result_shapes(sizes)
        _keep_pages_of(8 * sum(map(math.prod, shapes)))
        return make_fast_path(self.signature, leaf_types, shapes, scope)

    def _result_shapes(self, sizes: dict[str, int]) -> list[tuple[int, ...]]:
        return [tuple(resolve(s, sizes) for s in slot.shape) for slot in self.signature.results]

    def _plan(self, sizes: dict[str, int]) -> list[Data]:
        """The words of the bridge's `Plan`, and then the arrays that they point to.

        A saved function brings its own bridge, which reads these too. So only append to them.
        """
        signature, workspace = self.signature, self.needs.workspace_bytes(sizes)
        if workspace > sys.maxsize // 2:
            raise self._no_room(sizes)
        expected = [
            word
            for slot in signature.arguments
            for word in (id(slot.dtype), len(slot.shape), *(resolve(s, sizes) for s in slot.shape))
        ]
        tables = [
            np.array([sizes[name] for name in signature.size_sources], np.int64),
            np.array([_address(constant) for constant in self.constants], np.intp),
            np.array(expected, np.intp),
        ]
        blas = _address(openblas.load().table) if self.needs.uses_blas else 0
        threads = min(native.call_threads(), self._most_threads)
        words = [
            *(self._entry, _HEADER_BYTES, _ITEMS_OFFSET, id(np.ndarray)),
            *(threads, workspace, self.needs.has_loops, blas),
            *(len(signature.arguments), len(signature.results), len(self.constants)),
            *map(_address, tables),
        ]
        return [np.array(words, np.intp), *tables]

    @functools.cached_property
    def _entry(self) -> int:
        return self.library.address("graphc_run")

    def _failed(self, sizes: dict[str, int], status: int) -> Any:
        if status == MISMATCH:
            return MISS
        if status == INTERRUPTED:
            native.raise_interruption(self.bridge)
        if status == NO_MEMORY:
            raise self._no_room(sizes)
        failure = self.bridge.function("graphc_failure", "const int64_t *", "void")()
        raise index_error(failure[0], failure[1], self.check_sites[status - 1])

    def _no_room(self, sizes: dict[str, int]) -> OutOfMemoryError:
        total = self.needs.workspace_bytes(sizes)
        message = f"call: cannot allocate a workspace of {total:,} bytes."
        return workspace_error(message, total, self.needs.histories, sizes)


def _keep_pages_of(size: int) -> None:
    """Spare each call the page faults of fresh results.

    glibc returns freed memory to the system once there is twice as much as the largest block that
    it has seen freed, up to 32 MiB. Several results can pass that; one block of their size cannot.
    """
    np.empty(min(size, 31 << 20), np.uint8)


def allocate(slot: Slot, shape: tuple[int, ...]) -> Data:
    try:
        return np.empty(shape, slot.dtype)
    except (MemoryError, ValueError):  # NumPy's word for more than can be addressed
        kind = type_text(slot.dtype, shape)
        raise OutOfMemoryError(f"{slot.name}: cannot allocate {kind}.") from None


def _address(array: Data) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
