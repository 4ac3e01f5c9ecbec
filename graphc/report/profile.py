"""`Compiled.profile`: the measured time of each kernel, and the table that it prints as."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.loops.program import Kernel, Repeat, items
from graphc.report.formatting import counted, quantity, shortened
from graphc.report.kernels import KernelSummary, summaries
from graphc.report.lines import Line, Lines
from graphc.report.subject import Subject
from graphc.report.work import name_of
from graphc_runtime import native
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import GraphcError
from graphc_runtime.sizes import resolve

MOST_ROWS = 30
NOTABLE_SLOWDOWN, LEAST_NOTABLE_SECONDS = 1.25, 1e-6  # less may be noise
TimedCall = Callable[[list[Any], dict[str, int]], Data]


class KernelTime(NamedTuple):
    """One kernel in one call. `operations` and `bytes` are None where they were not counted."""

    number: int
    seconds: float
    runs: int
    operations: int | None
    bytes: int | None
    computes: str
    line: str  # of the user's lines in it, the one with the most arithmetic


class Subnormals(NamedTuple):
    """The kernels that read a subnormal number or underflowed, and all kernels' time if flushed."""

    kernels: tuple[int, ...]
    flushed_seconds: float | None  # None if flushing might change what the program does


class Profile:
    """`kernels` holds a `KernelTime` for each kernel, and `seconds` their total.

    `subnormals` is None unless the processor met subnormal numbers that could have been flushed.
    """

    def __init__(
        self, kernels: Sequence[KernelTime], calls: int, subnormals: Subnormals | None = None
    ) -> None:
        self.kernels, self.calls, self.subnormals = tuple(kernels), calls, subnormals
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
        lines.append(f"{total}; each is the median of {counted(self.calls, 'call')}")
        return "\n".join([*lines, *self._advice()])

    def _advice(self) -> Iterator[str]:
        if self.subnormals is None:
            return
        numbers, seconds = self.subnormals
        where = shortened(f"kernel{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}", 32)
        if seconds is None:
            yield f"Subnormal numbers occur in {where}; flush_subnormals=True may be faster."
        elif self.seconds > NOTABLE_SLOWDOWN * seconds + LEAST_NOTABLE_SECONDS:
            flushed = quantity(seconds, "s")
            yield f"Subnormal numbers slow {where}: with flush_subnormals=True, it is {flushed}."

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
    subject: Subject,
    timer: TimedCall,
    flushed_timer: Callable[[], TimedCall] | None,
    arrays: list[Any],
    sizes: dict[str, int],
    calls: int,
) -> Profile:
    """A timer gives a row for each kernel: its seconds, its runs, and those that met subnormals."""

    def medians(timed: TimedCall) -> Data:
        timed(arrays, sizes)  # the first pays for loading, and for pages that are new
        table: Data = np.median([timed(arrays, sizes) for _ in range(calls)], axis=0)
        return table

    times, subnormals = list(_times(subject, sizes, medians(timer))), None
    if flushed_timer:
        with native.without_pool():  # only the calling thread's flags are read
            numbers = tuple(np.flatnonzero(timer(arrays, sizes)[:, 2]).tolist())
        if numbers:
            subnormals = Subnormals(numbers, None)
        if numbers and not _may_never_end(subject):
            with contextlib.suppress(GraphcError):  # an index may depend on a subnormal
                subnormals = Subnormals(numbers, float(medians(flushed_timer())[:, 0].sum()))
    return Profile(times, calls, subnormals)


def _may_never_end(subject: Subject) -> bool:
    """Doubling a subnormal until it reaches 1 would not, once it is flushed."""
    assert subject.program
    every = (x.repeat if isinstance(x, Kernel) else x for x in items(subject.program.order))
    return any(isinstance(x, Repeat) and x.length is None for x in every)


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
    if repeat.flags or repeat.length is None or summary.kernel.parts:
        return None, None
    return operations * resolve(repeat.length, sizes), None


def _text(line: Line | None) -> str:
    return str(line or "")
