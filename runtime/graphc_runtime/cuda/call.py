"""One call of a CUDA program: placing its arrays on the device, and bringing back its results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc_runtime.cuda.arguments import Borrowed
from graphc_runtime.cuda.array import DeviceArray, download, upload
from graphc_runtime.cuda.commands import STATUS_WORDS, read_words
from graphc_runtime.cuda.launches import Progress, as_word
from graphc_runtime.cuda.memory import Block
from graphc_runtime.cuda.preparation import Prepared
from graphc_runtime.cuda.timing import Stopwatch
from graphc_runtime.errors import OutOfMemoryError
from graphc_runtime.signature import History, workspace_error

_ALIGNMENT = 16  # of the widest access


class Call(Progress):
    """The device must be current throughout. Making one allocates, and queues nothing."""

    __slots__ = ("_commands", "_copies", "_prepared", "_status", "_workspace")

    def __init__(
        self,
        prepared: Prepared,
        arrays: Sequence[Any],
        streamed: frozenset[int],
        stopwatch: Stopwatch | None,
    ) -> None:
        """`arrays` are the arguments and the results. Those that are `streamed` get no copy."""
        self._prepared, self._commands = prepared, prepared.commands(streamed, stopwatch)
        layout = prepared.layout
        super().__init__(words := layout.words.copy(), arrays, prepared.has_run)
        if prepared.workspace_bytes > 0:
            self._workspace = self._take_workspace()
            words[layout.workspace] = self._workspace.address
        if prepared.has_checks or prepared.plan.has_gate:
            self._status = prepared.device.pool.take(8 * STATUS_WORDS, "call")
            words[layout.failure] = self._status.address
            words[layout.admitted] = self._status.address + 8 * (STATUS_WORDS - 1)
        self._copies: dict[int, Block] = {}  # of the arrays that cannot be used where they are
        for position, array in enumerate(arrays):
            if type(array) is DeviceArray:
                words[position] = array._block.address
            elif position not in streamed:
                self._place(position, array)

    def run(self) -> list[int] | None:
        """Queue the program, and fill the results on the host. Gives a failed check's words."""
        prepared, device = self._prepared, self._prepared.device
        if failure := self.words[prepared.layout.failure]:
            device.clear(failure, 8 * STATUS_WORDS)
        for position, block in self._copies.items():
            if isinstance(array := self.arrays[position], Borrowed):
                device.copy(block.address, array.address, _bytes(array))
            elif not prepared.arrays[position].is_result:
                upload(device, block.address, array)
        self._commands.queue(self)
        prepared.has_run = True
        if prepared.has_checks and (status := read_words(device, failure, STATUS_WORDS - 1))[0]:
            return status
        for position, block in self._copies.items():
            if prepared.arrays[position].is_result:
                download(device, self.arrays[position], block.address)
        return None

    def _take_workspace(self) -> Block:
        prepared = self._prepared
        try:
            return prepared.device.pool.take(prepared.workspace_bytes, "call: workspace")
        except OutOfMemoryError as error:
            known = [History(prepared.resolve(x), line) for x, line in prepared.plan.histories]
            raise workspace_error(error.message, prepared.workspace_bytes, known, {}) from None

    def _place(self, position: int, array: Any) -> None:
        prepared = self._prepared
        if isinstance(array, Borrowed) and array.address % _ALIGNMENT == 0:
            self.words[position] = array.address
        elif isinstance(array, np.ndarray) and position in prepared.layout.values:
            self.words[prepared.layout.values[position]] = as_word(array)
        else:
            block = prepared.device.pool.take(_bytes(array), prepared.arrays[position].name)
            self._copies[position], self.words[position] = block, block.address


def _bytes(array: Any) -> int:
    size: int = math.prod(array.shape) * array.dtype.itemsize
    return size
