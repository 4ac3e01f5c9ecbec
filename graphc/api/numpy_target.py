"""The NumPy target, which interprets the graph and needs no compiler."""

import functools
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import ir
from graphc.api.target_protocol import Timer
from graphc.ir import Node
from graphc_runtime.dtypes import Data, as_reals
from graphc_runtime.errors import OutOfMemoryError
from graphc_runtime.fast_path import FastPath, always_miss
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import product, resolve

if TYPE_CHECKING:
    from graphc_runtime.programs import Program


class NumPyTarget:
    """One NumPy call for each node."""

    program = None

    def __init__(
        self, inputs: list[Node], outputs: list[Node], signature: Signature, flushes: bool = False
    ) -> None:
        self.inputs, self.outputs, self.bind = inputs, outputs, signature.bind
        self._signature, self._flushes = signature, flushes
        self.kernels = sum(bool(node.operands) for node in ir.topological(outputs))

    @functools.cached_property
    def source(self) -> str:
        return ir.listing(self.outputs)

    def run(self, arrays: list[Data], sizes: dict[str, int]) -> list[Data]:
        try:
            given = dict(zip(self.inputs, map(as_reals, arrays), strict=True))
            results = ir.evaluate(self.outputs, given, sizes, self._flushes)
        except ValueError:  # NumPy's word for more than can be addressed, among other things
            for node in ir.topological(self.outputs):
                if resolve(product(node.shape), sizes) * node.dtype.itemsize > sys.maxsize:
                    raise OutOfMemoryError(f"call: cannot allocate {node.type}.") from None
            raise
        pairs = zip(results, self._signature.results, strict=True)
        return [x if x.dtype == slot.dtype else x.view(slot.dtype)[..., 0] for x, slot in pairs]

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        return always_miss

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        return 0

    def to_save(self) -> "Program":
        """The runtime knows no graphs, so a file holds the same function as C."""
        from graphc.api.c_target import CTarget

        parts = self.inputs, self.outputs, self._signature, self._flushes
        return CTarget(*parts, is_loaded=False).to_save()

    def device(self) -> None:
        return None

    def flushed_timer(self) -> None:
        return None

    def timer(self) -> Timer:
        run = ir.evaluator_of(self.outputs)

        def timed(arrays: list[Data], sizes: dict[str, int]) -> Data:
            given = dict(zip(self.inputs, map(as_reals, arrays), strict=True))
            with np.errstate(all="ignore"):
                moments = [time.perf_counter()]
                run(given, sizes, lambda: moments.append(time.perf_counter()))
            return np.stack([np.diff(moments), np.ones(self.kernels)], axis=1)

        return timed
