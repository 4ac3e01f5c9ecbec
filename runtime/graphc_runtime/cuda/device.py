"""A GPU as this process uses it: its primary context, which PyTorch and CuPy share, and its memory.

PyCUDA's destructors need their context to be current: in another thread they leak, and in a forked
child they abort. So a `Device` owns every such object, drops them only while it is current, and is
itself never destroyed.
"""

import atexit
import ctypes
import threading
import weakref
from collections import deque
from typing import Any

from graphc_runtime.cuda import driver
from graphc_runtime.cuda.memory import Pool
from graphc_runtime.errors import DeviceError, OutOfMemoryError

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
            self._context = card.retain_primary_context()
        except self.pycuda.Error as error:
            raise self._translated(error, "Check in nvidia-smi that it is free.") from None
        self.pool = Pool(card.total_memory())
        self._lock = threading.RLock()
        self._modules: dict[int, Any] = {}
        self._unused_modules: list[int] = []
        self._in_use: deque[tuple[Any, object]] = deque()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        atexit.register(self._shut_out_other_threads)
        with self:
            self._stream = self.pycuda.Stream()
        self.stream: int = self._stream.handle

    def __enter__(self) -> None:
        driver.pycuda()  # refuses a forked child, in which the lock may be held for good
        self._lock.acquire()
        try:
            self._context.push()
        except self.pycuda.Error as error:
            self._lock.release()
            raise self._translated(error, "Restart the process.") from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self._tidy()
        except self.pycuda.Error as late:
            error = late
        finally:
            self._context.pop()
            self._lock.release()
        if isinstance(error, self.pycuda.Error):
            advice = "If a kernel has faulted, CUDA cannot be used until the process restarts."
            raise self._translated(error, advice) from None

    def attribute(self, name: str) -> int:
        """One of the driver's figures, such as "MULTIPROCESSOR_COUNT"."""
        value: int = self._card.get_attribute(getattr(self.pycuda.device_attribute, name))
        return value

    def load(self, image: bytes, names: list[str], user: object) -> dict[str, Any]:
        """The kernels of these names in a cubin, which stays loaded as long as `user` lives."""
        try:
            module = self.pycuda.module_from_buffer(image)
        except self.pycuda.Error as error:
            raise self._translated(error, "nvcc may be newer than the driver allows.") from None
        self._modules[id(module)] = module
        weakref.finalize(user, self._unused_modules.append, id(module))
        return {name: module.get_function(name) for name in names}

    def keep_until_done(self, owners: object) -> None:
        """Keep another library's arrays alive for the work that is queued now."""
        event = self.pycuda.Event(self.pycuda.event_flags.DISABLE_TIMING)
        self._in_use.append((event, owners))
        event.record()

    def wait(self) -> None:
        """Until the work on every stream of the context is done, other libraries' too."""
        self._context.synchronize()

    def _tidy(self) -> None:
        while self._in_use and self._in_use[0][0].query():
            self._in_use.popleft()
        if self._unused_modules:
            self.wait()  # their kernels may still be queued
        while self._unused_modules:
            del self._modules[self._unused_modules.pop()]

    def _translated(self, error: BaseException, advice: str) -> Exception:
        if isinstance(error, self.pycuda.MemoryError):
            advice = "Use a smaller batch, or drop other device arrays."
            return OutOfMemoryError(f"cuda:{self.number}: {error}. {advice}")
        return DeviceError(f"cuda:{self.number}: {error}. {advice}")

    def _shut_out_other_threads(self) -> None:
        """PyCUDA aborts the process if a daemon thread is ended while its context is current."""
        if not driver.is_forked():
            self._lock.acquire()
