"""A GPU as this process uses it: its primary context, which PyTorch and CuPy share, and its memory.

PyCUDA's destructors need their context to be current: in another thread they leak, and in a forked
child they abort. So a `Device` owns every such object, drops them only while it is current, and is
itself never destroyed.

Our stream is a blocking one: it and the legacy default stream wait for each other. PyTorch reads a
shared array on the default stream whatever stream the array names, and so finds it complete.
"""

import atexit
import ctypes
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc_runtime.cuda import driver
from graphc_runtime.cuda.memory import Pool
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import DeviceError, OutOfMemoryError

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
_PINNED_ALIGNMENT = 256

_devices: dict[int, "Device"] = {}
_opening = threading.Lock()


def open_device(number: int) -> "Device":
    if number not in _devices:
        card = driver.card(number)
        with _opening:
            if number not in _devices:
                _devices[number] = Device(number, card)
    return _devices[number]


class Device:
    """`with device:` makes it current, for one thread at a time, and translates PyCUDA's errors."""

    def __init__(self, number: int, card: Any) -> None:
        self.number, self._card, self.pycuda = number, card, driver.pycuda()
        try:
            self._context = driver.primary_context(number)
        except self.pycuda.Error as error:
            raise self._translated(error, "Check in nvidia-smi that it is free.") from None
        self.pool = Pool(self, card.total_memory())
        self.lock = threading.RLock()
        self._unused: deque[tuple[str, ctypes.c_void_p]] = deque()
        self._copy_streams: list[Any] = []
        self._pinned: Data = np.empty(0, np.uint8)
        self._in_use: deque[tuple[Any, object]] = deque()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        atexit.register(self._shut_out_other_threads)
        with self:
            self._stream = self.pycuda.Stream()
        self.stream: int = self._stream.handle

    def __enter__(self) -> None:
        driver.pycuda()  # refuses a forked child, in which the lock may be held for good
        self.lock.acquire()
        try:
            self._context.push()
        except self.pycuda.Error as error:
            self.lock.release()
            raise self._translated(error, "Restart the process.") from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if (self._in_use or self._unused) and error is None:
                self._tidy()
        except self.pycuda.Error as late:
            error = late
        finally:
            self._context.pop()
            self.lock.release()
        if isinstance(error, self.pycuda.Error):
            raise self._translated(error, driver.AFTER_A_FAULT) from None

    def has_chores(self) -> bool:
        """Whether `with device:` would do more than lock it and make it current."""
        return bool(self._in_use or self._unused) or driver.is_forked()

    def attribute(self, name: str) -> int:
        """One of the driver's figures, such as "MULTIPROCESSOR_COUNT"."""
        value: int = self._card.get_attribute(getattr(self.pycuda.device_attribute, name))
        return value

    def load(self, image: bytes, user: object) -> ctypes.c_void_p:
        """The module of a cubin, which stays loaded as long as `user` lives."""
        from graphc_runtime.toolchain.nvcc import ADVICE_ON_LOADING

        module = driver.handle("cuModuleLoadData", image, advice=ADVICE_ON_LOADING)
        self.destroy_after(user, "cuModuleUnload", module)
        return module

    def destroy_after(self, user: object, destructor: str, handle: ctypes.c_void_p) -> None:
        """Once `user` is gone, and the device is next current."""
        weakref.finalize(user, self._unused.append, (destructor, handle))

    def clear(self, address: int, size: int) -> None:
        if size > 0:
            self.pycuda.memset_d8_async(address, 0, size, self._stream)

    def copy(self, to: int, source: int, size: int) -> None:
        if size > 0:
            self.pycuda.memcpy_dtod_async(to, source, size, self._stream)

    def event(self, flags: int = 0) -> Any:
        """One that happens when the work that is queued now is done."""
        event = self.pycuda.Event(flags)
        event.record(self._stream)
        return event

    def copy_streams(self, count: int) -> list[Any]:
        while len(self._copy_streams) < count:
            self._copy_streams.append(self.pycuda.Stream(_NON_BLOCKING))
        return self._copy_streams[:count]

    def pinned(self, sizes: Sequence[int]) -> list[Data]:
        """Page-locked bytes. Locking is slow, so the next caller is given the same memory."""
        padded = (size + -size % _PINNED_ALIGNMENT for size in sizes)
        *starts, total = itertools.accumulate(padded, initial=0)
        if total > self._pinned.size:
            self._pinned = self.pycuda.pagelocked_empty(total, np.uint8)
        return [self._pinned[x : x + size] for x, size in zip(starts, sizes, strict=True)]

    def keep_until_done(self, owners: object) -> None:
        """Keep another library's arrays alive for the work that is queued now."""
        self._in_use.append((self.event(self.pycuda.event_flags.DISABLE_TIMING), owners))

    def wait(self) -> None:
        """Until the work on every stream of the context is done, other libraries' too."""
        self._context.synchronize()

    def _tidy(self) -> None:
        while self._in_use and self._in_use[0][0].query():
            self._in_use.popleft()
        unused = [self._unused.popleft() for _ in range(len(self._unused))]
        if unused:
            self._stream.synchronize()  # their kernels may still be queued
        # A graph goes before the module whose kernels it holds.
        for destructor, handle in sorted(unused, key=lambda x: x[0] == "cuModuleUnload"):
            driver.call(destructor, handle)

    def _translated(self, error: BaseException, advice: str) -> Exception:
        if isinstance(error, self.pycuda.MemoryError):
            return OutOfMemoryError(f"cuda:{self.number}: {error}. {driver.WHEN_FULL}")
        return DeviceError(f"cuda:{self.number}: {error}. {advice}")

    def _shut_out_other_threads(self) -> None:
        """PyCUDA aborts the process if a daemon thread is ended while its context is current."""
        if not driver.is_forked():
            self.lock.acquire()
