"""The targets: each turns a finished graph into something that runs on bound arguments."""

import functools
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OptionError, OutOfMemoryError
from graphc_runtime.fast_path import FastPath, always_miss
from graphc_runtime.function import Runner
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import product, resolve

if TYPE_CHECKING:
    from graphc.lower import program as loops
    from graphc.report.subject import Device
    from graphc_runtime.programs import Program

# Runs once on bound arguments. Each kernel's row of the result starts with its seconds and runs.
Timer = Callable[[list[Any], dict[str, int]], Data]


class Target(Runner, Protocol):
    @property
    def program(self) -> "loops.Program | None": ...

    def device(self) -> "Device | None": ...

    def timer(self) -> Timer: ...


class NumPyTarget:
    """One NumPy call for each node."""

    program = None

    def __init__(self, inputs: list[Node], outputs: list[Node], signature: Signature) -> None:
        self.inputs, self.outputs, self.bind = inputs, outputs, signature.bind
        self._signature = signature
        self.kernels = sum(bool(node.operands) for node in ir.topological(outputs))

    @functools.cached_property
    def source(self) -> str:
        return ir.listing(self.outputs)

    def run(self, arrays: list[Data], sizes: dict[str, int]) -> list[Data]:
        try:
            return ir.evaluate(self.outputs, dict(zip(self.inputs, arrays, strict=True)), sizes)
        except ValueError:  # NumPy's word for more than can be addressed, among other things
            for node in ir.topological(self.outputs):
                if resolve(product(node.shape), sizes) * node.dtype.itemsize > sys.maxsize:
                    raise OutOfMemoryError(f"call: cannot allocate {node.type}.") from None
            raise

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        return always_miss

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        return 0

    def to_save(self) -> "Program":
        """The runtime knows no graphs, so a file holds the same function as C."""
        from graphc.api.c_target import CTarget

        return CTarget(self.inputs, self.outputs, self._signature, is_loaded=False).to_save()

    def device(self) -> None:
        return None

    def timer(self) -> Timer:
        run = ir.evaluator_of(self.outputs)

        def timed(arrays: list[Data], sizes: dict[str, int]) -> Data:
            given = dict(zip(self.inputs, arrays, strict=True))
            with np.errstate(all="ignore"):
                moments = [time.perf_counter()]
                run(given, sizes, lambda: moments.append(time.perf_counter()))
            return np.stack([np.diff(moments), np.ones(self.kernels)], axis=1)

        return timed


def find_target(name: str) -> Callable[[list[Node], list[Node], Signature], Target]:
    """The back end is imported here, so that `import graphc` does not wait for it."""
    if isinstance(name, str) and name == "numpy":
        return NumPyTarget
    if isinstance(name, str) and name == "c":
        from graphc.api.c_target import CTarget

        return CTarget
    cuda = isinstance(name, str) and re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if not cuda:
        raise OptionError(
            f"target: expected 'c', 'numpy', 'cuda' or a device such as 'cuda:1', got {name!r}."
        )
    from graphc.api.cuda_target import CudaTarget

    return functools.partial(CudaTarget, device=int(cuda[1]) if cuda[1] else None)
