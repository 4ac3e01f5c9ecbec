"""A launch whose rows are on the host, and pass through the device a chunk at a time.

Each chunk takes the next of three lanes: a stream, device memory, and pinned memory, which the
device can copy while the host goes on. So one chunk goes up, and another comes down, while the
kernel runs on a third. The kernels stay on the device's own stream, where a sum carries over.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc_runtime.cuda import driver
from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.launches import Command, Kernel, Layout, Progress
from graphc_runtime.cuda.memory import Block
from graphc_runtime.dtypes import Data, DType
from graphc_runtime.errors import OutOfMemoryError

LANES = 3
CHUNK_BYTES = 16 << 20  # unless it takes more rows to fill the device
MOST_PINNED_BYTES = 128 << 20  # for each lane; a larger chunk is copied from where it lies
_ROW_MULTIPLE = 64  # so that each chunk is aligned as row 0 is


class Rows(NamedTuple):
    """An array that stays on the host."""

    position: int
    name: str
    dtype: DType
    shape: tuple[int, ...]
    is_result: bool

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def chunk_rows(arrays: Sequence[Rows], rows_to_fill: int) -> int:
    """How many rows a chunk has, if the device has room."""
    width = _width(arrays)
    return _rounded(min(max(CHUNK_BYTES // width, rows_to_fill), MOST_PINNED_BYTES // width))


def overlap_pays(arrays: Sequence[Rows], rows: int, rows_to_fill: int) -> bool:
    count = chunk_rows(arrays, rows_to_fill)
    fills = rows_to_fill < count + _ROW_MULTIPLE
    return fills and LANES * count <= rows and count * _width(arrays) <= MOST_PINNED_BYTES


class Chunked(Command):
    """`kernel` takes its rows from the words."""

    def __init__(
        self,
        device: Device,
        layout: Layout,
        kernel: Kernel,
        arrays: list[Rows],
        rows: int,
        fill: int,
    ) -> None:
        self._device, self._layout, self._kernel = device, layout, kernel
        self._arrays, self._rows = arrays, rows
        self._count = max(1, min(rows, chunk_rows(arrays, fill)))

    def queue(self, progress: Progress) -> None:
        words, layout, stream = progress.words, self._layout, self._device.stream
        count, lanes = self._lanes()
        try:
            for first, lane in zip(range(0, max(1, self._rows), count), itertools.cycle(lanes)):
                end = min(first + count, self._rows)
                lane.finish()
                lane.upload([progress.arrays[x.position][first:end] for x in self._arrays])
                for array, block in zip(self._arrays, lane.blocks, strict=True):
                    words[array.position] = block.address - first * array.width
                words[layout.first_row], words[layout.end_row] = first, end
                words[layout.resumes] = int(first > 0)
                driver.order(lane.stream.handle, stream)
                self._kernel.queue(progress)
                driver.order(stream, lane.stream.handle)
                lane.download()
        finally:  # nothing may still be copied to memory that is handed on
            for lane in lanes:
                lane.finish()

    def _lanes(self) -> tuple[int, list["_Lane"]]:
        try:
            return self._count, self._take(self._count)
        except OutOfMemoryError:
            pass  # the handler would hold the memory that this took
        room = self._device.pool.free_bytes() // 2 // _width(self._arrays)
        count = min(self._count, _rounded(room // LANES))
        return count, self._take(count, LANES if room >= LANES * count else 1)

    def _take(self, count: int, lanes: int = LANES) -> list["_Lane"]:
        device, sizes = self._device, [count * array.width for array in self._arrays]
        is_pinned = sum(sizes) <= MOST_PINNED_BYTES
        pinned = device.pinned(sizes * lanes) if is_pinned else []
        taken = []
        for number, stream in enumerate(device.copy_streams(lanes if is_pinned else 1)):
            blocks = list(map(device.pool.take, sizes, (x.name for x in self._arrays)))
            driver.order(device.stream, stream.handle)  # whoever held those may still be queued
            own = pinned[number * len(sizes) : (number + 1) * len(sizes)]
            taken.append(_Lane(stream, self._arrays, blocks, own))
        return taken


class _Lane:
    def __init__(
        self, stream: Any, arrays: list[Rows], blocks: list[Block], pinned: list[Data]
    ) -> None:
        self.stream, self.blocks, self._arrays, self._pinned = stream, blocks, arrays, pinned
        self._results: list[tuple[Data, Data, Block]] = []  # the user's bytes, and where they land
        self._arriving: list[tuple[Data, Data, Block]] = []

    def upload(self, parts: list[Data]) -> None:
        self._results = []
        for number, (array, block) in enumerate(zip(self._arrays, self.blocks, strict=True)):
            part = parts[number].reshape(-1).view("u1")
            staged = self._pinned[number][: part.size] if self._pinned else part
            if part.size and array.is_result:
                self._results.append((part, staged, block))
            elif part.size:
                if staged is not part:
                    staged[:] = part
                driver.pycuda().memcpy_htod_async(block.address, staged, self.stream)

    def download(self) -> None:
        for _, staged, block in self._results:
            driver.pycuda().memcpy_dtoh_async(staged, block.address, self.stream)
        self._arriving = self._results

    def finish(self) -> None:
        self.stream.synchronize()
        for part, staged, _ in self._arriving:
            if staged is not part:
                part[:] = staged
        self._arriving = []


def _width(arrays: Sequence[Rows]) -> int:
    return max(1, sum(array.width for array in arrays))


def _rounded(rows: int) -> int:
    return max(1, rows // _ROW_MULTIPLE) * _ROW_MULTIPLE
