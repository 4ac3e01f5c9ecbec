"""What compiling cost: where the time went, and which of the user's lines made most of the code."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from graphc.loops import likeness
from graphc.report.formatting import shortened
from graphc.report.kernels import KernelSummary
from graphc.report.lines import Line, Lines


def times(seconds: Mapping[str, float]) -> str:
    phases = ", ".join(f"{name} {each:.2f}" for name, each in seconds.items())
    return f"It took {sum(seconds.values()):.2f} s: {phases}."


def largest_lines(
    found: list[KernelSummary], lines: Lines, most: int | None, width: int
) -> Iterator[str]:
    """A kernel's statements are shared equally among its operations."""
    statements: dict[Line | None, float] = defaultdict(float)
    for summary in found:
        count = sum(map(likeness.length, summary.kernel.all_stages))
        for operation in summary.operations:
            line = lines.near(operation.node)
            statements[line and line._replace(function="")] += count / len(summary.operations)
    total = sum(statements.values())
    ranked = sorted(filter(None, statements), key=lambda line: -statements[line])[:most]
    if ranked:
        yield f"Of {total:,.0f} statements, these lines and their derivatives made:"
    for line in ranked:
        yield shortened(f"  {statements[line] / total:4.0%}  {line}  {line.text}".rstrip(), width)
