"""The text of `Compiled.explain`: the graph, then each kernel and its stages."""

from collections.abc import Sequence

from graphc import ir
from graphc.lower.program import Program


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


def _indented(lines: list[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)
