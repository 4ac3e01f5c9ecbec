"""The targets: each turns a finished graph into something that runs on bound arguments."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import graphc_templates
from graphc import ir
from graphc.codegen.c import c_source
from graphc.ir import Node
from graphc.lower import program
from graphc.lower.machines import Cpu
from graphc.lower.pipeline import lower
from graphc.report.explain import explain_graph, explain_program
from graphc.toolchain import processor
from graphc.toolchain.compiler import Build
from graphc_runtime import native
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OptionError, OutOfMemoryError
from graphc_runtime.executable import Executable, Needs
from graphc_runtime.shortcuts import Shortcut, always_miss
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import product, resolve

BLAS_ROUTINES = ("blas_product", "cholesky", "lu", "eigh", "triangular")


class Target(Protocol):
    source: str
    kernels: int

    def bind(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, int]]: ...

    def run(self, arrays: list[Any], sizes: dict[str, int]) -> list[Any]: ...

    def shortcut(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> Shortcut: ...

    def workspace_bytes(self, sizes: dict[str, int]) -> int: ...

    def explain(self) -> str: ...


class NumPyTarget:
    """One NumPy call for each node."""

    def __init__(self, inputs: list[Node], outputs: list[Node], signature: Signature) -> None:
        self.inputs, self.outputs, self.bind = inputs, outputs, signature.bind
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

    def explain(self) -> str:
        return explain_graph(self.outputs)


class CTarget:
    """One library, built by the system's compiler, and one native call."""

    def __init__(
        self,
        inputs: list[Node],
        outputs: list[Node],
        signature: Signature,
        options: Cpu | None = None,
    ) -> None:
        self.outputs = outputs
        options = options or Cpu(processor.cache_bytes())
        with _bridge() as bridge:  # on a first use, it is built while we lower
            self.program = lower(inputs, outputs, signature, options)
            self.source, self.kernels = c_source(self.program), len(self.program.kernels)
            needs = _needs(self.program)
            with Build(self.source) as build:
                if needs.uses_blas:
                    native.blas()  # loaded while the compiler runs
                libraries = bridge(), build.library()
        constants, sites = self.program.constants, self.program.check_sites
        executable = Executable(signature, *libraries, constants, sites, needs)
        self.bind, self.run, self.shortcut = signature.bind, executable.run, executable.shortcut
        self.workspace_bytes = needs.workspace_bytes

    def explain(self) -> str:
        return f"{explain_graph(self.outputs)}\n\n{explain_program(self.program)}"


TARGETS: dict[str, Callable[[list[Node], list[Node], Signature], Target]] = {
    "c": CTarget,
    "numpy": NumPyTarget,
}

_shared: dict[str, native.Library] = {}  # one bridge, and so one pool of threads, in a process


def find_target(name: str) -> Callable[[list[Node], list[Node], Signature], Target]:
    if isinstance(name, str) and name in TARGETS:
        return TARGETS[name]
    cuda = isinstance(name, str) and re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if not cuda:
        raise OptionError(
            f"target: expected 'c', 'numpy', 'cuda' or a device such as 'cuda:1', got {name!r}."
        )
    from graphc.api.cuda_target import CudaTarget  # only those who use it wait for its import

    return functools.partial(CudaTarget, device=int(cuda[1]) if cuda[1] else None)


@contextlib.contextmanager
def _bridge() -> Iterator[Callable[[], native.Library]]:
    """Start building the library that all programs share, and give a function that waits for it."""
    if _shared:
        yield lambda: _shared["bridge"]
        return
    text = graphc_templates.read("threads.c") + "\n" + graphc_templates.read("bridge.c")
    with Build(graphc_templates.support_code(text) + text, stays=True) as build:
        yield lambda: _shared.setdefault("bridge", build.library())


def _needs(loops: program.Program) -> Needs:
    stages = (stage for kernel in loops.kernels for stage in kernel.all_stages)
    every = (each for stage in stages for each in program.statements(stage.body))
    return Needs(
        loops.temporary_bytes,
        tuple(k.scratch_bytes + k.partial_bytes * k.tasks_per_thread for k in loops.kernels),
        any(isinstance(each, program.Call) and each.routine in BLAS_ROUTINES for each in every),
    )
