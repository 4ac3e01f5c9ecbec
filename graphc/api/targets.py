"""The targets: each turns a finished graph into something that runs on bound arguments."""

import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OptionError, OutOfMemoryError
from graphc_runtime.function import Runner
from graphc_runtime.shortcuts import Shortcut, always_miss
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import product, resolve

if TYPE_CHECKING:
    from graphc_runtime.programs import Program


class Target(Runner, Protocol):
    def explain(self) -> str: ...


class NumPyTarget:
    """One NumPy call for each node."""

    def __init__(self, inputs: list[Node], outputs: list[Node], signature: Signature) -> None:
        self.inputs, self.outputs, self.bind = inputs, outputs, signature.bind
        self._signature = signature
        self.source = ir.listing(outputs)
        self.kernels = sum(bool(node.operands) for node in ir.topological(outputs))

    def run(self, arrays: list[Data], sizes: dict[str, int]) -> list[Data]:
        try:
            return ir.evaluate(self.outputs, dict(zip(self.inputs, arrays, strict=True)), sizes)
        except ValueError:  # NumPy's word for more than can be addressed, among other things
            for node in ir.topological(self.outputs):
                if resolve(product(node.shape), sizes) * node.dtype.itemsize > sys.maxsize:
                    raise OutOfMemoryError(f"call: cannot allocate {node.type}.") from None
            raise

    def shortcut(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> Shortcut:
        return always_miss

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        return 0

    def to_save(self) -> "Program":
        """The runtime knows no graphs, so a file holds the same function as C."""
        from graphc.api.c_target import CTarget

        return CTarget(self.inputs, self.outputs, self._signature, is_loaded=False).to_save()

    def explain(self) -> str:
        from graphc.report.explain import explain_graph

        return explain_graph(self.outputs)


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
