"""One call of a CUDA program: placing its arrays on the device, and walking its launches.

Arrays that are `streamed` stay on the host, and pass through the device a chunk of rows at a time.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphc_runtime.cuda import libraries
from graphc_runtime.cuda.arguments import Borrowed
from graphc_runtime.cuda.array import DeviceArray, download, upload
from graphc_runtime.cuda.kernels import Kernels, SizedLaunch, SizedPlan
from graphc_runtime.cuda.memory import Block
from graphc_runtime.cuda.plan import Choose, Invoke, Item, LibraryCall, Pointer, Repeat
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OutOfMemoryError
from graphc_runtime.signature import History, workspace_error
from graphc_runtime.sizes import Size

_ALIGNMENT = 16  # of the widest access
_ROW_MULTIPLE = 64  # so that each chunk is aligned as row 0 is
_MOST_CHUNK_BYTES = 1 << 30
_FAILURE_WORDS = 3


class Operand(NamedTuple):
    """An argument or a result."""

    array: Data | DeviceArray | Borrowed
    name: str
    is_result: bool


class Call:
    """The device must be current throughout. Making one allocates, and queues nothing."""

    def __init__(
        self,
        kernels: Kernels,
        sized_plan: SizedPlan,
        operands: Sequence[Operand],
        sizes: list[int],
        streamed: frozenset[int],
        has_checks: bool,
    ) -> None:
        self._device, self._launches, self._operands = kernels.device, sized_plan.launches, operands
        self._sized_plan, self._sizes, self._streamed = sized_plan, sizes, streamed
        self._counters, self._resolve = [0] * sized_plan.plan.depth, sized_plan.resolve
        take = self._device.pool.take
        self._workspace = self._take_workspace()
        self._failure = take(8 * _FAILURE_WORDS * has_checks, "call")
        self._copies: dict[int, Block] = {}  # of the arrays that cannot be used where they are
        self._addresses = [self._place(position, x) for position, x in enumerate(operands)]
        self._addresses += [block.address for block in kernels.constants]
        self._addresses += [0] * sized_plan.plan.pointers

    def run(self) -> list[int] | None:
        """Queue the program, and fill the results on the host. Gives a failed check's words."""
        self._clear(self._failure.address, 8 * _FAILURE_WORDS if self._failure.address else 0)
        for position, block in self._copies.items():
            self._copy_in(self._operands[position], block.address)
        self._run_all(self._sized_plan.plan.order, 0)
        if failure := self._failed_check():
            return failure
        for position, block in self._copies.items():
            self._copy_out(self._operands[position], block.address)
        return None

    def _take_workspace(self) -> Block:
        total = self._sized_plan.workspace_bytes
        try:
            return self._device.pool.take(total, "call: workspace")
        except OutOfMemoryError as error:
            known = [History(self._resolve(x), line) for x, line in self._sized_plan.plan.histories]
            raise workspace_error(error.message, total, known, {}) from None

    def _failed_check(self) -> list[int] | None:
        if not self._failure.address:
            return None
        failure = np.empty(_FAILURE_WORDS, np.int64)
        download(self._device, failure, self._failure.address)
        return list(map(int, failure)) if failure[0] else None

    def _place(self, position: int, operand: Operand) -> int:
        array = operand.array
        if isinstance(array, DeviceArray):
            return array._block.address
        if isinstance(array, Borrowed) and array.address % _ALIGNMENT == 0:
            return array.address
        if position in self._streamed:
            return 0
        size = math.prod(array.shape) * array.dtype.itemsize
        self._copies[position] = self._device.pool.take(size, operand.name)
        return self._copies[position].address

    def _copy_in(self, operand: Operand, address: int) -> None:
        array = operand.array
        if isinstance(array, Borrowed) and address:
            size = math.prod(array.shape) * array.dtype.itemsize
            self._device.pycuda.memcpy_dtod(address, array.address, size)
        elif isinstance(array, np.ndarray) and not operand.is_result:
            upload(self._device, address, array)

    def _copy_out(self, operand: Operand, address: int) -> None:
        if operand.is_result and isinstance(operand.array, np.ndarray):
            download(self._device, operand.array, address)

    def _clear(self, address: int, size: int) -> None:
        if size > 0:
            self._device.pycuda.memset_d8(address, 0, size)

    def _run_all(self, order: Sequence[Item], depth: int, step: int = 0) -> None:
        for item in order:
            if isinstance(item, int):
                self._run_launch(self._launches[item])
            elif isinstance(item, Invoke):
                for position, pointer in enumerate(item.pointers, item.first):
                    self._addresses[position] = self._address(pointer, step)
                self._run_all(self._sized_plan.plan.functions[item.function], depth)
            elif isinstance(item, LibraryCall):
                self._call_library(item, step)
            elif isinstance(item, Choose):
                index = np.empty(1, np.int64)
                download(self._device, index, self._address(item.number, step))
                self._run_all(item.cases[index[0]], depth, step)
            else:
                self._repeat(item, depth)

    def _call_library(self, call: LibraryCall, step: int) -> None:
        prepared = libraries.prepare(self._device, call, list(map(self._resolve, call.numbers)))
        work = self._device.pool.take(prepared.work_bytes, call.routine)
        addresses = [self._address(pointer, step) for pointer in call.pointers]
        prepared.queue(self._device.stream, addresses, work.address)
        self._device.keep_until_done(prepared)

    def _repeat(self, loop: Repeat, depth: int) -> None:
        for step in itertools.count() if loop.length is None else range(self._resolve(loop.length)):
            if loop.flags is not None and not self._any_flag(loop.flags, loop.flag_count, step):
                break
            if loop.length is None and step % 16 == 15 and self._failed_check():
                break  # its values mean nothing, so it might never end
            self._counters[depth] = step
            self._run_all(loop.body, depth + 1, step)

    def _start(self, array: int | None) -> int:
        return self._workspace.address if array is None else self._addresses[array]

    def _address(self, pointer: Pointer, step: int) -> int:
        offset, per_step, per_slot = map(self._resolve, pointer[1:])
        return self._start(pointer.array) + offset + step * per_step + step % 2 * per_slot

    def _any_flag(self, start: Size, count: Size, iteration: int) -> bool:
        flags = np.empty(self._resolve(count), np.bool_)
        offset = self._resolve(start) + iteration % 2 * flags.size
        download(self._device, flags, self._workspace.address + offset)
        return bool(flags.any())

    def _run_launch(self, sized: SizedLaunch) -> None:
        for array, offset, size in sized.clears:
            self._clear(self._start(array) + offset, size)
        if self._streamed.isdisjoint(sized.launch.arrays):
            self._launch(sized, 0, sized.rows)
        else:
            self._launch_in_chunks(sized)
        if sized.launch.join and sized.join_blocks > 0:
            threads, words = sized.launch.join.threads, self._words(sized, 0, sized.rows)
            sized.join.prepared_call((sized.join_blocks, 1), (threads, 1, 1), *words)

    def _launch(self, sized: SizedLaunch, first: int, end: int) -> None:
        launch, words = sized.launch, self._words(sized, first, end)
        sized.kernel.prepared_call(
            (sized.blocks, 1), (launch.threads, 1, 1), *words, shared_size=launch.shared_bytes
        )

    def _words(self, sized: SizedLaunch, first: int, end: int) -> list[int]:
        memory = self._workspace.address, self._failure.address
        launch = first, end, sized.blocks, int(first > 0)
        return [*self._addresses, *self._sizes, *memory, *launch, *self._counters]

    def _launch_in_chunks(self, sized: SizedLaunch) -> None:
        pool = self._device.pool
        operands = {x: self._operands[x] for x in self._streamed & sized.launch.arrays}
        widths = {position: _row_bytes(operand) for position, operand in operands.items()}
        budget = min(_MOST_CHUNK_BYTES, pool.free_bytes() // 2)
        count = max(1, budget // max(1, sum(widths.values())) // _ROW_MULTIPLE) * _ROW_MULTIPLE
        count = max(1, min(count, sized.rows))
        chunks = {x: pool.take(count * widths[x], operands[x].name) for x in operands}
        for first in range(0, max(1, sized.rows), count):
            end = min(first + count, sized.rows)
            parts = [(_rows(operands[x], first, end), chunks[x].address) for x in operands]
            for position, chunk in chunks.items():
                self._addresses[position] = chunk.address - first * widths[position]
            for part, address in parts:
                self._copy_in(part, address)
            self._launch(sized, first, end)
            for part, address in parts:
                self._copy_out(part, address)


def _row_bytes(operand: Operand) -> int:
    return math.prod(operand.array.shape[1:]) * operand.array.dtype.itemsize


def _rows(operand: Operand, first: int, end: int) -> Operand:
    assert isinstance(operand.array, np.ndarray)
    return operand._replace(array=operand.array[first:end])
