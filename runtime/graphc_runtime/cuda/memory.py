"""A pool of device memory, since the driver takes longer to allocate than most kernels to run.

All our work is on one stream. So a block may be handed out again while kernels that use it are
still queued: whatever its next holder queues comes after them. That is not so for a block that was
lent to another library, which is handed out only after a wait for the whole device.
"""

import os
from collections import defaultdict
from typing import Any

from graphc_runtime.cuda import driver
from graphc_runtime.errors import OutOfMemoryError

# Of one size. So much that was lent may lie unused, for the waits to be rare.
_MOST_RETURNED, _MOST_RETURNED_BYTES = 32, 128 << 20


class Block:
    """Device memory, aligned to 256 bytes. Dropping it calls no driver, so any thread may."""

    __slots__ = ("_allocation", "_home", "address")

    def __init__(self, allocation: Any, home: list[Any]) -> None:
        self._allocation, self._home = allocation, home
        self.address = int(allocation)

    def lend(self) -> None:
        """Say that another library may use it, on a stream that ours does not wait for."""
        if isinstance(self._home, _Shelf):
            self._home = self._home.returned

    def __del__(self) -> None:
        self._home.append(self._allocation)


class _Shelf(list[Any]):
    """The idle allocations of one size, and apart from them, those that were lent."""

    def __init__(self) -> None:
        self.returned: list[Any] = []


NOTHING = Block(0, [])


class Pool:
    """The memory of one device, which must be current for every method."""

    def __init__(self, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self._idle: defaultdict[int, _Shelf] = defaultdict(_Shelf)
        # A memory checker sees an overrun only if each array is a fresh allocation of its own size.
        self._reuses = os.environ.get("GRAPHC_CUDA_POOL") != "0"

    def take(self, size: int, name: str) -> Block:
        """At least `size` bytes. Errors speak of `name`."""
        if size <= 0:
            return NOTHING
        if not self._reuses:
            self._release()
            return Block(self._allocate(size, name), self._idle[0])
        step = max(512, 1 << size.bit_length() >> 5)  # similar sizes share, and waste under 1/16
        size = -(-size // step) * step
        home = self._idle[size]
        if not home and len(home.returned) > min(_MOST_RETURNED, _MOST_RETURNED_BYTES // size):
            self._take_back(home)
        return Block(home.pop() if home else self._allocate(size, name), home)

    def free_bytes(self) -> int:
        """How much the device has left, once the pool has given back all it can."""
        self._release()
        free: int = driver.pycuda().mem_get_info()[0]
        return free

    def _allocate(self, size: int, name: str) -> Any:
        pycuda = driver.pycuda()
        if self._idle_bytes() > self.total_bytes // 4:
            self._release()  # other libraries share the device
        for _ in range(2 if size <= self.total_bytes else 0):
            try:
                return pycuda.mem_alloc(size)  # which collects garbage before it gives up
            except pycuda.MemoryError:
                self._release()
        raise OutOfMemoryError(
            f"{name}: cannot allocate {size:,} bytes on the GPU, which has {self.free_bytes():,} "
            f"free of {self.total_bytes:,}. Use a smaller batch, or drop other device arrays."
        )

    def _idle_bytes(self) -> int:
        return sum(each * (len(home) + len(home.returned)) for each, home in self._idle.items())

    def _take_back(self, home: _Shelf) -> None:
        """Wait for the other libraries. Another thread may return more meanwhile, which stays."""
        if count := len(home.returned):
            driver.pycuda().Context.synchronize()
            home.extend(home.returned.pop(0) for _ in range(count))

    def _release(self) -> None:
        for home in self._idle.values():
            self._take_back(home)
            while home:
                home.pop().free()
