"""A call of a CUDA program that times each kernel by events, on the device's own clock."""

from typing import Any

from graphc_runtime.cuda.call import Call
from graphc_runtime.cuda.kernels import SizedLaunch
from graphc_runtime.dtypes import Data

_MOST_PENDING = 1024  # pairs of events, which a long loop would otherwise pile up


class TimedCall(Call):
    """Adds to each launch's row of `table` its seconds, with those of its join, and its runs."""

    def __init__(self, table: Data, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._table = table
        self._numbers = {sized.launch.name: number for number, sized in enumerate(self._launches)}
        self._pending: list[tuple[int, Any, Any]] = []

    def run(self) -> list[int] | None:
        failure = super().run()
        self._collect()
        return failure

    def _run_launch(self, sized: SizedLaunch) -> None:
        start, end = self._device.pycuda.Event(), self._device.pycuda.Event()
        start.record()
        super()._run_launch(sized)
        end.record()
        self._pending.append((self._numbers[sized.launch.name], start, end))
        if len(self._pending) == _MOST_PENDING:
            self._collect()

    def _collect(self) -> None:
        for number, start, end in self._pending:
            end.synchronize()
            self._table[number, :2] += end.time_since(start) / 1000, 1
        self._pending.clear()
