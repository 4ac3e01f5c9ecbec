"""What the three libraries share: being loaded, typed calls, and a handle for each device."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from graphc_runtime import nvidia
from graphc_runtime.cuda import driver
from graphc_runtime.cuda.device import Device
from graphc_runtime.errors import DeviceError, OutOfMemoryError

SWITCH = "GRAPHC_CUDA_LIBRARIES"
INSTEAD = f"With {SWITCH}=0, graphc uses its own kernels."
SIDE_FOR_EACH = 32  # matrix of a batch. The libraries take one at a time, and our kernels all.
LETTERS = {"float32": "S", "float64": "D"}  # by which the BLAS and LAPACK name them
_TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "q": ctypes.c_int64,
    "b": ctypes.c_byte,
}


class Declined(Exception):
    """The library cannot take this work, or graphc's own kernels would do it better."""


class Routine(NamedTuple):
    """`queue(stream, addresses, work)` queues the call, with its device current. `work` is the
    address of `work_bytes` bytes, aligned to 256, that are free again for the next command."""

    work_bytes: int
    queue: Callable[[int, list[int], int], None]


NO_WORK = Routine(0, lambda stream, addresses, work: None)


class Library:
    """`signatures` has a letter of `_TYPES` for each parameter of each function. In a function's
    name, `?` stands for the letter of a dtype."""

    def __init__(
        self, title: str, signatures: dict[str, str], lag: int, no_memory: int, may_round: bool
    ) -> None:
        """Its major version is `lag` less than that of its CUDA, and its status is `no_memory` when
        the device is full. `may_round` says that NVIDIA_TF32_OVERRIDE reaches it."""
        self.title, self.name, self.signatures = title, title.lower(), signatures
        self._lag, self._no_memory, self._may_round = lag, no_memory, may_round
        self._function = functools.cache(self._bound)
        self._handles: dict[int, ctypes.c_void_p] = {}

    def obstacle(self) -> str | None:
        """Why it is not to be used, with the remedy; None if it is."""
        if os.environ.get(SWITCH) == "0":
            return f"{SWITCH} is 0."
        if self._may_round and os.environ.get("NVIDIA_TF32_OVERRIDE", "0") not in ("", "0"):
            return "NVIDIA_TF32_OVERRIDE could make it round float32. Unset that."
        try:
            driver.pycuda()
        except DeviceError:
            return "There is no device."
        if nvidia.library_path(self.name) is None:
            return f"It is not installed. Install {nvidia.EXTRAS}."
        version = ctypes.c_int()
        self.call(f"{self.name}GetProperty", 0, ctypes.byref(version))  # MAJOR_VERSION
        own, newest = version.value + self._lag, driver.integer("cuDriverGetVersion") // 1000
        if not driver.OLDEST_CUDA <= own <= newest:
            return (
                f"It is of CUDA {own}, and must be of {driver.OLDEST_CUDA} or later, but no later "
                f"than the driver's {newest}. Install {nvidia.EXTRAS}."
            )
        return None

    def call(self, name: str, *arguments: Any, dtype: str = "float64") -> None:
        function = self._function(name, dtype)
        if (status := function(*arguments)) == self._no_memory:
            raise OutOfMemoryError(
                f"cuda: {function.__name__} finds no room on the GPU. "
                "Use a smaller batch, or drop other device arrays."
            )
        if status:
            raise DeviceError(f"cuda: {function.__name__} failed with status {status}. {INSTEAD}")

    def handle(self, device: Device, create: str) -> ctypes.c_void_p:
        """Made once, since that is slow. Only the thread that has the device current uses it."""
        if device.number not in self._handles:
            self.call(create, ctypes.byref(made := ctypes.c_void_p()))
            self._handles[device.number] = made
        return self._handles[device.number]

    def _bound(self, name: str, dtype: str) -> Any:
        """Only when it is needed, since a library that is too old lacks some."""
        function = ctypes.CDLL(nvidia.library_path(self.name))[name.replace("?", LETTERS[dtype])]
        function.argtypes = [_TYPES[x] for x in self.signatures[name]]
        return function
