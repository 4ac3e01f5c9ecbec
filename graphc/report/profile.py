"""`Compiled.profile`: the measured time of each kernel, and the table that it prints as."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ir
from graphc.report.formatting import counted, quantity, shortened
from graphc.report.kernels import KernelSummary, summaries
from graphc.report.lines import Line, Lines
from graphc.report.subject import Subject
from graphc.report.work import name_of
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import resolve

MOST_ROWS = 30


class KernelTime(NamedTuple):
    """One kernel in one call. `operations` and `bytes` are None where they were not counted."""

    number: int
    seconds: float
    runs: int
    operations: int | None
    bytes: int | None
    computes: str
    line: str  # of the user's lines in it, the one with the most arithmetic


class Profile:
    """`kernels` holds a `KernelTime` for each kernel, and `seconds` their total."""

    def __init__(self, kernels: Sequence[KernelTime], calls: int) -> None:
        self.kernels, self.calls = tuple(kernels), calls
        self.seconds = sum(kernel.seconds for kernel in kernels)

    def __repr__(self) -> str:
        shown = sorted(sorted(self.kernels, key=lambda kernel: -kernel.seconds)[:MOST_ROWS])
        header = ["kernel", "time", "share", "runs", "operations", "bytes", "line", "computes"]
        rows = [header, *map(self._row, shown)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map("{:{}{}}".format, row, ">>>>>><<", widths)).rstrip() for row in rows]
        if hidden := len(self.kernels) - len(shown):
            rest = quantity(self.seconds - sum(kernel.seconds for kernel in shown), "s")
            lines.append(f"and {counted(hidden, 'faster kernel')}, which take {rest}")
        total = f"{quantity(self.seconds, 's')} in {counted(len(self.kernels), 'kernel')}"
        return "\n".join([*lines, f"{total}; each is the median of {counted(self.calls, 'call')}"])

    def _row(self, kernel: KernelTime) -> list[str]:
        def rate(count: int | None, unit: str) -> str:
            return quantity(count / kernel.seconds, unit) if count and kernel.seconds else "-"

        return [
            *(str(kernel.number), quantity(kernel.seconds, "s")),
            *(f"{kernel.seconds / (self.seconds or 1):.0%}", f"{kernel.runs:,}"),
            *(rate(kernel.operations, "/s"), rate(kernel.bytes, "B/s")),
            *(kernel.line, shortened(kernel.computes, 32)),
        ]


def profile(
    subject: Subject, sizes: dict[str, int], timed_call: Callable[[], Data], calls: int
) -> Profile:
    """`timed_call` gives a row for each kernel, which starts with its seconds and its runs."""
    timed_call()  # the first pays for loading, and for pages that are new
    table = np.median([timed_call() for _ in range(calls)], axis=0)
    return Profile(list(_times(subject, sizes, table)), calls)


def _times(subject: Subject, sizes: dict[str, int], table: Data) -> Iterator[KernelTime]:
    lines, seconds, runs = Lines(subject), table[:, 0].tolist(), table[:, 1].astype(int).tolist()
    if subject.program is None:
        for number, node in enumerate(x for x in ir.topological(subject.outputs) if x.operands):
            what = "loop" if node.op is ir.LOOP else ir.printable(f"{name_of(node)}: {node.type}")
            yield KernelTime(number, seconds[number], 1, None, None, what, _text(lines.of(node)))
    for summary in summaries(subject, lines):
        number, line = summary.number, _text(next(iter(summary.lines), None))
        counts = _counts(summary, runs[number], sizes)
        yield KernelTime(number, seconds[number], runs[number], *counts, summary.description, line)


def _counts(
    summary: KernelSummary, runs: int, sizes: dict[str, int]
) -> tuple[int | None, int | None]:
    """A loop inside a kernel keeps its carries in cache, and may stop at any step."""
    operations, repeat = runs * resolve(summary.arithmetic, sizes), summary.kernel.repeat
    if repeat is None:
        return operations or None, runs * resolve(summary.read + summary.written, sizes)
    if repeat.flags or repeat.length is None:
        return None, None
    return operations * resolve(repeat.length, sizes), None


def _text(line: Line | None) -> str:
    return str(line or "")
