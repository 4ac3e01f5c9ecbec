"""The C target: lowering, printing, building and loading, in that order.

The back end is imported where it is used, since a warm start needs none of it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

import graphc_templates
from graphc.api.target_protocol import Timer
from graphc.api.warm_start import remembered
from graphc.ir import Node
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import CompilerError
from graphc_runtime.executable import Needs
from graphc_runtime.programs import CProgram
from graphc_runtime.signature import CheckSite, Signature
from graphc_runtime.toolchain import processor
from graphc_runtime.toolchain.code import Code

if TYPE_CHECKING:
    from graphc.loops import program
    from graphc.schedule.machines import Cpu


class CTarget:
    """One library, built by the system's compiler, and one native call."""

    def __init__(
        self,
        inputs: list[Node],
        outputs: list[Node],
        signature: Signature,
        flushes: bool = False,
        options: Cpu | None = None,
        is_loaded: bool = True,
    ) -> None:
        self.inputs, self.outputs, self._signature = inputs, outputs, signature
        self._program: program.Program | None = None
        self._flushes = flushes
        self._options, self._cache_bytes = options, processor.cache_bytes()
        bridge = Code(_bridge_source(), is_bridge=True)
        # On a first use, the bridge is built while we lower.
        with bridge.loading() if is_loaded else contextlib.nullcontext():
            settings = "c", flushes, self._cache_bytes, repr(options)
            found = remembered(self._lowered, inputs, outputs, signature, settings)
            self.source, constants, sites, needs, self.kernels = found
            parts = signature, constants, sites, needs, self.kernels
            built = CProgram(*parts, Code(self.source), bridge)
            if is_loaded:
                built.load()
        self.bind, self.run, self.fast_path = built.bind, built.run, built.fast_path
        self.workspace_bytes, self.to_save = built.workspace_bytes, built.to_save

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_program": None}  # only a report needs it again

    @property
    def program(self) -> program.Program:
        from graphc.schedule.lowering import lower
        from graphc.schedule.machines import Cpu

        if self._program is None:
            machine = self._options or Cpu(self._cache_bytes)
            self._program = lower(self.inputs, self.outputs, self._signature, machine)
        return self._program

    def _lowered(self) -> tuple[str, Sequence[Data], Sequence[CheckSite], Needs, int]:
        from graphc.codegen import c_source

        loops = self.program
        source = c_source(loops, self._flushes)
        return source, loops.constants, loops.check_sites, loops.needs, len(loops.kernels)

    def device(self) -> None:
        return None

    def timer(self) -> Timer:
        return self._timer(self._flushes)

    def flushed_timer(self) -> Callable[[], Timer] | None:
        return None if self._flushes else functools.partial(self._timer, True)

    def _timer(self, flushes: bool) -> Timer:
        """It runs a second library, so that ordinary calls read no clock."""
        from graphc.codegen import c_source

        loops = replace(self.program, is_timed=True)
        table = np.zeros((len(loops.kernels), 4))
        parts = [*loops.constants, table], loops.check_sites, loops.needs, len(table)
        codes = Code(c_source(loops, flushes)), Code(_bridge_source(), is_bridge=True)
        built = CProgram(self._signature, *parts, *codes)

        def timed(arrays: list[Data], sizes: dict[str, int]) -> Data:
            table[:] = 0
            built.run(arrays, sizes)
            return table.copy()

        return timed


def load_bridge() -> None:
    """For its witnesses alone. They only save time, so the machine need not have a compiler."""
    bridge = Code(_bridge_source(), is_bridge=True)
    with contextlib.suppress(CompilerError), bridge.loading() as wait:
        wait()


@functools.cache
def _bridge_source() -> str:
    """The library that all programs share."""
    text = "\n".join(map(graphc_templates.read, ["threads.c", "signals.c", "bridge.c"]))
    return graphc_templates.support_code(text) + text
