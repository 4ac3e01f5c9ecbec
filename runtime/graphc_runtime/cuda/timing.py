"""Timing a launch by events, on the device's own clock."""

from typing import Any

from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.launches import Command, Progress
from graphc_runtime.dtypes import Data

_MOST_PENDING = 1024  # pairs of events, which a long loop would otherwise pile up


class Stopwatch:
    """Adds to each launch's row of `table` its seconds, with those of its join, and its runs."""

    def __init__(self, device: Device, table: Data) -> None:
        self._device, self._table = device, table
        self._pending: list[tuple[int, Any, Any]] = []

    def time(self, number: int, command: Command, progress: Progress) -> None:
        start = self._device.event()
        command.queue(progress)
        self._pending.append((number, start, self._device.event()))
        if len(self._pending) == _MOST_PENDING:
            self.collect()

    def collect(self) -> None:
        for number, start, end in self._pending:
            end.synchronize()
            self._table[number, :2] += end.time_since(start) / 1000, 1
        self._pending.clear()


class Timed(Command):
    """It is not straight, so it is in no graph, and in no step that does nothing."""

    def __init__(self, stopwatch: Stopwatch, number: int, command: Command) -> None:
        self._stopwatch, self._number, self._command = stopwatch, number, command

    def queue(self, progress: Progress) -> None:
        self._stopwatch.time(self._number, self._command, progress)
