"""The C target: lowering, printing, building and loading, in that order."""

import contextlib
from collections.abc import Callable, Iterator

import graphc_templates
from graphc.codegen.c import c_source
from graphc.ir import Node
from graphc.lower import program
from graphc.lower.machines import Cpu
from graphc.lower.pipeline import lower
from graphc.report.explain import explain_graph, explain_program
from graphc_runtime import native
from graphc_runtime.executable import Executable, Needs
from graphc_runtime.signature import Signature
from graphc_runtime.toolchain import processor
from graphc_runtime.toolchain.compiler import Build

BLAS_ROUTINES = ("blas_product", "cholesky", "lu", "eigh", "triangular")

_shared: dict[str, native.Library] = {}  # one bridge, and so one pool of threads, in a process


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


@contextlib.contextmanager
def _bridge() -> Iterator[Callable[[], native.Library]]:
    """Start building the library that all programs share, and give a function that waits for it."""
    if _shared:
        yield lambda: _shared["bridge"]
        return
    text = "\n".join(map(graphc_templates.read, ["threads.c", "signals.c", "bridge.c"]))
    with Build(graphc_templates.support_code(text) + text, stays=True) as build:
        yield lambda: _shared.setdefault("bridge", build.library())


def _needs(loops: program.Program) -> Needs:
    stages = (stage for kernel in loops.kernels for stage in kernel.all_stages)
    every = (each for stage in stages for each in program.statements(stage.body))
    return Needs(
        loops.temporary_bytes,
        tuple(k.scratch_bytes + k.partial_bytes * k.tasks_per_thread for k in loops.kernels),
        any(isinstance(each, program.Call) and each.routine in BLAS_ROUTINES for each in every),
        any(map(_is_loop, loops.order)),
    )


def _is_loop(item: program.Kernel | program.Repeat) -> bool:
    """Whether it can take more than one step, as a branch by itself cannot."""
    repeat = item if isinstance(item, program.Repeat) else item.repeat
    return repeat is not None and (repeat.length != 1 or any(map(_is_loop, repeat.body)))
