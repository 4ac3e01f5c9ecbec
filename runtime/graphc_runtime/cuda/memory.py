"""A pool of device memory, since the driver takes longer to allocate than most kernels to run.

All our work is on one stream. So a block may be handed out again while kernels that use it are
still queued: whatever its next holder queues comes after them. That is not so for a block that was
lent to another library, which is handed out only after a wait for the whole device.
"""

import functools
import os
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from graphc_runtime.cuda import driver
from graphc_runtime.errors import OutOfMemoryError

# Of one size. So much that was lent may lie unused, for the waits to be rare.
_MOST_RETURNED, _MOST_RETURNED_BYTES = 32, 128 << 20

_Allocation: TypeAlias = tuple[int, Any]  # an address, and PyCUDA's object for it


class Block:
    """Device memory, aligned to 256 bytes. Dropping it calls no driver, so any thread may."""

    __slots__ = ("_allocation", "_home", "address")

    def __init__(self, allocation: _Allocation, home: list[_Allocation]) -> None:
        self._allocation, self._home, self.address = allocation, home, allocation[0]

    def lend(self) -> None:
        """Say that another library may use it, on a stream that ours does not wait for."""
        if isinstance(self._home, _Shelf):
            self._home = self._home.returned

    def __del__(self) -> None:
        self._home.append(self._allocation)


class _Shelf(list[_Allocation]):
    """The idle allocations of one size, and apart from them, those that were lent."""

    def __init__(self) -> None:
        self.returned: list[_Allocation] = []


NOTHING = Block((0, None), [])


class Pool:
    """The memory of one device, whose lock must be held for every method."""

    def __init__(self, device: AbstractContextManager[None], total_bytes: int) -> None:
        self._device, self.total_bytes = device, total_bytes
        self._idle: defaultdict[int, _Shelf] = defaultdict(_Shelf)
        # A memory checker sees an overrun only if each array is a fresh allocation of its own size.
        self._reuses = os.environ.get("GRAPHC_CUDA_POOL") != "0"

    def take(self, size: int, name: str) -> Block:
        """At least `size` bytes. Errors speak of `name`."""
        if size <= 0:
            return NOTHING
        if not self._reuses:
            with self._device:
                self._release()
                return Block(self._allocate(size, name), self._idle[0])
        if home := self._idle[size := _rounded(size)]:
            return Block(home.pop(), home)
        with self._device:
            if len(home.returned) > min(_MOST_RETURNED, _MOST_RETURNED_BYTES // size):
                self._take_back(home)
            return Block(home.pop() if home else self._allocate(size, name), home)

    def free_bytes(self) -> int:
        """How much the device has left, once the pool has given back all it can."""
        with self._device:
            self._release()
            free: int = driver.pycuda().mem_get_info()[0]
        return free

    def _allocate(self, size: int, name: str) -> _Allocation:
        pycuda = driver.pycuda()
        idle = sum(each * (len(home) + len(home.returned)) for each, home in self._idle.items())
        if idle > self.total_bytes // 4:
            self._release()  # other libraries share the device
        for _ in range(2 if size <= self.total_bytes else 0):
            try:
                memory = pycuda.mem_alloc(size)  # which collects garbage before it gives up
                return int(memory), memory
            except pycuda.MemoryError:
                self._release()
        raise OutOfMemoryError(
            f"{name}: cannot allocate {size:,} bytes on the GPU, which has {self.free_bytes():,} "
            f"free of {self.total_bytes:,}. {driver.WHEN_FULL}"
        )

    def _take_back(self, home: _Shelf) -> None:
        """Wait for the other libraries. Another thread may return more meanwhile, which stays."""
        if count := len(home.returned):
            driver.pycuda().Context.synchronize()
            home.extend(home.returned.pop(0) for _ in range(count))

    def _release(self) -> None:
        for home in self._idle.values():
            self._take_back(home)
            while home:
                home.pop()[1].free()


@functools.lru_cache(maxsize=4096)
def _rounded(size: int) -> int:
    """Similar sizes share a shelf, and waste under a sixteenth."""
    step = max(512, 1 << size.bit_length() >> 5)
    return -(-size // step) * step
