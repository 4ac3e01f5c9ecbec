"""The targets: each turns a finished graph into something that runs on bound arguments."""

from collections.abc import Callable, Sequence
from typing import Protocol

import graphc_templates
from graphc import ir
from graphc.codegen.source import c_source
from graphc.ir import Node
from graphc.lower import program
from graphc.lower.pipeline import Options, lower
from graphc.report.explain import explain_graph, explain_program
from graphc.toolchain import processor
from graphc.toolchain.compiler import Build
from graphc_runtime import native
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OptionError
from graphc_runtime.executable import Executable, Needs
from graphc_runtime.shortcuts import Shortcut, always_miss
from graphc_runtime.signature import Signature


class Target(Protocol):
    source: str
    kernels: int

    def run(self, arrays: list[Data], sizes: dict[str, int]) -> list[Data]: ...

    def shortcut(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> Shortcut: ...

    def workspace_bytes(self, sizes: dict[str, int]) -> int: ...

    def explain(self) -> str: ...


class NumPyTarget:
    """One NumPy call for each node."""

    def __init__(self, inputs: list[Node], outputs: list[Node], signature: Signature) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.source = ir.listing(outputs)
        self.kernels = sum(bool(node.operands) for node in ir.topological(outputs))

    def run(self, arrays: list[Data], sizes: dict[str, int]) -> list[Data]:
        return ir.evaluate(self.outputs, dict(zip(self.inputs, arrays, strict=True)), sizes)

    def shortcut(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> Shortcut:
        return always_miss

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        return 0

    def explain(self) -> str:
        return explain_graph(self.outputs)


class CTarget:
    def __init__(
        self,
        inputs: list[Node],
        outputs: list[Node],
        signature: Signature,
        options: Options | None = None,
    ) -> None:
        bridge = _start_bridge()  # on a first use, it is built while we lower
        self.outputs = outputs
        self.program = lower(
            inputs, outputs, signature, options or Options(processor.cache_bytes())
        )
        self.source, self.kernels = c_source(self.program), len(self.program.kernels)
        build = Build(self.source)
        needs = _needs(self.program)
        if needs.uses_blas:
            native.blas()
        constants, sites = self.program.constants, self.program.check_sites
        executable = Executable(signature, bridge(), build.library(), constants, sites, needs)
        self.run, self.shortcut = executable.run, executable.shortcut
        self.workspace_bytes = needs.workspace_bytes

    def explain(self) -> str:
        return f"{explain_graph(self.outputs)}\n\n{explain_program(self.program)}"


TARGETS: dict[str, Callable[[list[Node], list[Node], Signature], Target]] = {
    "c": CTarget,
    "numpy": NumPyTarget,
}

_bridge: list[native.Library] = []


def find_target(name: str) -> Callable[[list[Node], list[Node], Signature], Target]:
    if not isinstance(name, str) or name not in TARGETS:
        raise OptionError(f"target: expected {' or '.join(map(repr, TARGETS))}, got {name!r}.")
    return TARGETS[name]


def _start_bridge() -> Callable[[], native.Library]:
    """Start building the library that all programs share; the result waits for it."""
    if _bridge:
        return lambda: _bridge[0]
    text = graphc_templates.read("threads.c") + "\n" + graphc_templates.read("bridge.c")
    build = Build(graphc_templates.support_code(text) + text, stays=True)

    def finish() -> native.Library:
        _bridge.append(build.library())
        return _bridge[0]

    return finish


def _needs(loops: program.Program) -> Needs:
    every = (s for k in loops.kernels for stage in k.stages for s in program.statements(stage.body))
    return Needs(
        loops.temporary_bytes,
        tuple(k.scratch_bytes + k.partial_bytes * k.tasks_per_thread for k in loops.kernels),
        any(isinstance(each, program.Call) and each.routine == "blas_product" for each in every),
    )
