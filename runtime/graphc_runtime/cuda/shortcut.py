"""The quickest way through a warm call: one that copies nothing, and waits for nothing.

Its commands are only kernels and graphs, which need nothing of PyCUDA. So the context is made
current by the driver's own calls, in a fraction of the time.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc_runtime.cuda import driver
from graphc_runtime.cuda.array import DeviceArray
from graphc_runtime.cuda.launches import Progress, as_word
from graphc_runtime.cuda.preparation import Prepared


class Shortcut:
    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._device, self._layout = prepared, prepared.device, prepared.layout
        with prepared.device:
            self._commands = prepared.commands(frozenset(), None)
        self.launches = None if prepared.has_checks else self._commands.launches
        self._context = ctypes.c_void_p(driver.primary_context(self._device.number).handle)
        self._popped = ctypes.byref(ctypes.c_void_p())
        self._push = driver.library().cuCtxPushCurrent_v2
        self._pop = driver.library().cuCtxPopCurrent_v2

    def run(self, arguments: Sequence[Any]) -> list[DeviceArray] | None:
        """The results, or None if the call must go the long way."""
        prepared, device, layout = self._prepared, self._device, self._layout
        words, is_on_device = layout.words.copy(), False
        for position, array in enumerate(arguments):
            if type(array) is DeviceArray and array._device is device:
                words[position], is_on_device = array._block.address, True
            elif type(array) is np.ndarray and position in layout.values:
                words[layout.values[position]] = as_word(array)
            else:
                return None
        if self.launches is None or not is_on_device or device.has_chores():
            return None
        results = []
        with device.lock:
            for position, name, dtype, shape, _ in prepared.results:
                results.append(result := DeviceArray(device, dtype, shape, name))
                words[position] = result._block.address
            if prepared.workspace_bytes > 0:
                workspace = device.pool.take(prepared.workspace_bytes, "call: workspace")
                words[layout.workspace] = workspace.address
            if status := self._push(self._context):
                raise driver.failure("cuCtxPushCurrent", status)
            try:
                self._commands.queue(Progress(words, arguments, True))
            finally:
                self._pop(self._popped)
        return results
