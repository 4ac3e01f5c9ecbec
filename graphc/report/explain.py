"""The text of `Compiled.explain`: the graph, then each kernel and its stages."""

from collections.abc import Mapping, Sequence

from graphc import ir
from graphc.lower.program import Program
from graphc_runtime.cuda.plan import Launch, Plan
from graphc_runtime.toolchain.nvcc import Usage


def explain_graph(outputs: Sequence[ir.Node]) -> str:
    return f"Graph\n{_indented(ir.listing(outputs).splitlines())}"


def explain_program(program: Program) -> str:
    sections = []
    for number, kernel in enumerate(program.kernels):
        tiling = (
            "runs once" if kernel.rows is None else f"{kernel.rows} rows, in tiles of {kernel.tile}"
        )
        facts = f"{tiling}; {kernel.scratch_bytes} bytes of scratch for each thread"
        stages = [f"- {stage.description}" for stage in kernel.stages]
        sections.append(f"Kernel {number}: {kernel.description}\n{_indented([facts, *stages])}")
    return "\n\n".join([*sections, f"Between kernels: {program.temporary_bytes} bytes"])


def explain_launches(plan: Plan, usage: Mapping[str, Usage]) -> str:
    """A CUDA program's kernels, with what nvcc says of those that are in `usage`."""
    sections = []
    for launch in plan.launches:
        facts = [*_launch_facts(launch), *_resources(usage.get(launch.name), launch.shared_bytes)]
        sections.append(f"Kernel {launch.name}: {launch.description}\n{_indented(facts)}")
        if join := launch.join:
            facts = [f"launch: {join.blocks} blocks of {join.threads} threads"]
            facts += _resources(usage.get(join.name), 0)
            title = f"Kernel {join.name}: joins the partial results of {launch.name}"
            sections.append(f"{title}\n{_indented(facts)}")
    return "\n\n".join([*sections, f"Between kernels: {plan.temporary_bytes} bytes"])


def _launch_facts(launch: Launch) -> list[str]:
    rows = "" if launch.rows is None else f", over {launch.rows} rows"
    return [
        f"launch: up to {launch.blocks} blocks of {launch.threads} threads{rows}",
        f"bytes moved: {launch.bytes_moved}",
        f"workspace: {launch.bytes_per_block} bytes for each block",
    ]


def _resources(usage: Usage | None, dynamic_bytes: int) -> list[str]:
    if usage is None:
        return [f"shared memory: {dynamic_bytes} bytes, and any that is static"]
    return [
        f"shared memory: {dynamic_bytes + usage.shared_bytes} bytes",
        f"registers: {usage.registers} for each thread, and {usage.stack_bytes} bytes of stack",
        f"spills: {usage.spill_store_bytes} bytes stored, {usage.spill_load_bytes} bytes loaded",
    ]


def _indented(lines: list[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)
