"""The CUDA target. Making one needs nothing of CUDA: it is built when a device first runs it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.api.target_protocol import Timer
from graphc.api.warm_start import remembered
from graphc.codegen.cuda import cuda_source
from graphc.codegen.launch_plans import launch_plan
from graphc.ir import Node
from graphc.loops.program import Program
from graphc.report.subject import Device
from graphc.schedule.libraries import Libraries
from graphc.schedule.lowering import lower
from graphc.schedule.machines import GPU
from graphc_runtime.cuda.plan import Plan
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import CompilerError
from graphc_runtime.programs import CudaProgram
from graphc_runtime.signature import CheckSite, Signature
from graphc_runtime.toolchain import nvcc


class CudaTarget:
    """One cubin, built by nvcc, and a list of launches."""

    def __init__(
        self,
        inputs: list[Node],
        outputs: list[Node],
        signature: Signature,
        flushes: bool = False,
        device: int | None = None,
        allow_tf32: bool = False,
    ) -> None:
        self.inputs, self.outputs, self._signature = inputs, outputs, signature
        self._program: Program | None = None
        self._libraries = Libraries(allow_tf32)
        lowered = functools.partial(self._lowered, flushes)
        found = remembered(lowered, inputs, outputs, signature, ("cuda", flushes, allow_tf32))
        self.source, self.plan, constants, sites = found
        parts = signature, constants, sites
        self._built = built = CudaProgram(*parts, self.plan, self.source, device)
        self.bind, self.run, self.fast_path = built.bind, built.run, built.fast_path
        self.workspace_bytes, self.to_save = built.workspace_bytes, built.to_save
        self.kernels, self.launches = built.kernels, built.launches

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_program": None}  # only a report needs it again

    @property
    def program(self) -> Program:
        if self._program is None:
            self._program = lower(self.inputs, self.outputs, self._signature, GPU, self._libraries)
        return self._program

    def _lowered(self, flushes: bool) -> tuple[str, Plan, Sequence[Data], Sequence[CheckSite]]:
        loops = self.program
        source = cuda_source(loops, flushes=flushes)
        return source, launch_plan(loops), loops.constants, loops.check_sites

    def timer(self) -> Timer:
        def timed(arrays: list[Any], sizes: dict[str, int]) -> Data:
            table = np.zeros((len(self.plan.launches), 2))
            self._built.load().run(arrays, sizes, table)
            return table[: len(self.program.kernels)]

        return timed

    def flushed_timer(self) -> None:
        return None

    def device(self) -> Device:
        architecture = self._built.architecture()
        try:
            usage, note = nvcc.build(self.source, architecture).usage, f"Built for {architecture}."
        except CompilerError as error:
            usage, note = {}, f"Registers and spills are not known without nvcc: {error.message}"
        return Device(usage, note, architecture)
