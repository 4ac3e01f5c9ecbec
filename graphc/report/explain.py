"""The text of `Compiled.explain`: the graph, the derived graph, regions, loops and source."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from graphc import ir
from graphc.ir import costs
from graphc.loops import program
from graphc.report import compile_cost
from graphc.report.formatting import amount, counted, shortened, some
from graphc.report.kernels import KernelSummary, facts, is_tiled, summaries
from graphc.report.lines import Line, Lines
from graphc.report.patterns import sparse_results
from graphc.report.subject import Device, Subject
from graphc_runtime.sizes import estimate, names, resolve

PROGRAM_MARK = "/* ---- The program ---- */"
NO_KERNELS = "The 'numpy' target generates no code: it makes one NumPy call for each operation."
WIDTH, SOURCE_LINES, EXAMPLE_SIZE = 100, 40, 1000
# How much of each part is shown, unless all is asked for.
MOST = {
    "listing": 24,
    "kernels": 8,
    "lines": 8,
    "stages": 9,
    "loops": 40,
    "decisions": 6,
    "code": 5,
}


def explain(
    subject: Subject, device: Device | None, seconds: Mapping[str, float], full: bool
) -> str:
    most: Mapping[str, int | None] = dict.fromkeys(MOST) if full else MOST
    lines = Lines(subject)
    sections = {title: text.splitlines() for title, text in graphs(subject, lines, most["listing"])}
    if sparse := [ir.printable(text) for text, _ in sparse_results(subject.signature)]:
        sections["Sparse results"] = [x for text in sparse for x in textwrap.wrap(text, WIDTH - 2)]
    if subject.program is None:
        sections["Regions, loops and source"] = [NO_KERNELS]
    else:
        found = summaries(subject, lines)
        texts = _regions(subject, found, facts(subject, found, device), most)
        notes = [textwrap.fill(ir.printable(device.note), WIDTH)] if device else []
        sections[f"Regions: {overview(subject)}"] = "\n\n".join([*texts, *notes]).splitlines()
        if reasons := list(_decisions(subject.program.decisions, most["decisions"])):
            sections["What the cost model chose, by its estimates of vector operations"] = reasons
        outline = list(_order(subject.program.order, subject.program.kernels, most["stages"]))
        sections["Loops"] = ir.elided(list(map(ir.printable, outline)), most["loops"])
        helpers, own = (part.strip().splitlines() for part in split_source(subject.source))
        title = f"Source: {counted(len(own), 'line')}, after {len(helpers):,} of helpers"
        sections[title] = own if full else _excerpt(own)
        sections["Compiling"] = [
            *textwrap.wrap(compile_cost.times(seconds), WIDTH - 2),
            *compile_cost.largest_lines(found, lines, most["code"], WIDTH - 2),
        ]
    parts = (
        f"{number}. {title}\n\n" + textwrap.indent("\n".join(body), "  ")
        for number, (title, body) in enumerate(sections.items(), 1)
    )
    opening = textwrap.fill(f"{heading(subject)}, for {subject.target!r}", WIDTH)
    return "\n\n".join([opening, *parts])


def heading(subject: Subject) -> str:
    """The arguments and the results. A large tree is given by its number of arrays."""
    signature, parts = subject.signature, []
    slots = iter(signature.arguments)
    for name, structure in signature.trees:
        own = list(itertools.islice(slots, len(structure.paths(name))))
        is_small = len(own) <= 2
        parts += (
            [f"{x.name}: {x.type}" for x in own] if is_small else [f"{name}: {len(own)} arrays"]
        )
    results = [slot.type for slot in signature.results]
    listed = ", ".join(results) if 0 < len(results) <= 4 else f"{len(results)} arrays"
    return ir.printable(f"({some(parts, 8)}) -> {listed}")


def overview(subject: Subject) -> str:
    assert subject.program is not None
    size = subject.program.temporary_bytes  # padding makes its formula unreadable
    sizes = dict.fromkeys(sorted(names(size)), EXAMPLE_SIZE)
    example = ir.printable(f" at {' = '.join(sizes)} = {EXAMPLE_SIZE:,}") if sizes else ""
    kernels = counted(len(subject.program.kernels), "kernel")
    return f"{kernels}, {amount(resolve(size, sizes), 'B')} of temporary arrays{example}"


def graphs(subject: Subject, lines: Lines, most: int | None) -> Iterator[tuple[str, str]]:
    """The title and the listing of the graph, and of the derived graph."""
    for title, outputs in ("Graph", subject.written), ("Derived graph", subject.outputs):
        count = sum(bool(node.operands) for node in ir.with_bodies(ir.topological(outputs)))
        is_repeat = title != "Graph" and _read_alike(outputs, subject.written)
        text = "The same." if is_repeat else ir.listing(outputs, most, lines.note)
        yield f"{title}: {counted(count, 'operation')}", text


def _read_alike(first: Sequence[ir.Node], second: Sequence[ir.Node]) -> bool:
    """Finishing a graph may reorder what a loop captures, which no listing shows."""
    if len(ir.topological(first)) != len(ir.topological(second)):
        return False
    return list(first) == list(second) or ir.listing(first) == ir.listing(second)


def split_source(source: str) -> tuple[str, str]:
    """The helpers, and the program that follows them."""
    helpers, _, own = source.partition(f"\n{PROGRAM_MARK}\n")
    return helpers, own


def _excerpt(source: list[str]) -> list[str]:
    """From the first kernel on, which follows the routines that it calls."""
    starts = (number for number, line in enumerate(source) if line.startswith("/* Computes"))
    start = next(starts, 0) if len(source) > SOURCE_LINES else 0
    gap = [f"... {counted(start, 'line')} ..."] if start else []
    return [*gap, *ir.elided(source[start:], SOURCE_LINES)]


def _regions(
    subject: Subject,
    found: list[KernelSummary],
    tables: list[dict[str, str]],
    most: Mapping[str, int | None],
) -> Iterator[str]:
    """Of many kernels, those that do the most; each run of the others gets one line."""
    ranked = sorted(found, key=lambda x: -estimate(x.arithmetic + x.read + x.written))
    chosen = {summary.number for summary in ranked[: most["kernels"]]}
    for is_chosen, group in itertools.groupby(found, lambda summary: summary.number in chosen):
        run = list(group)
        if is_chosen or len(run) == 1:
            yield from (_kernel(x, tables[x.number], most["lines"]) for x in run)
        else:
            total = amount(sum(x.arithmetic for x in run))
            title = f"Kernels {run[0].number} to {run[-1].number}"
            yield f"{title}: {total} operations in all; explain(full=True) shows each"


def _kernel(summary: KernelSummary, table: dict[str, str], most_lines: int | None) -> str:
    shown = sorted(summary.lines[:most_lines])
    width = max((len(str(line)) for line in shown), default=0)
    rows = [shortened(f"{line!s:{width}}  {line.text}".rstrip(), WIDTH - 22) for line in shown]
    if hidden := len(summary.lines) - len(shown):
        rows.append(f"and {hidden:,} more, with less work")
    cells = {"lines": rows} | {key: textwrap.wrap(x, WIDTH - 22) for key, x in table.items()}
    labelled = (
        f"  {'' if position else label:17} {text}"
        for label, texts in cells.items()
        for position, text in enumerate(texts)
    )
    title = shortened(f"Kernel {summary.number}: {summary.description}", WIDTH - 2)
    return "\n".join([title, *labelled])


def _decisions(decisions: list[costs.Decision], most: int | None) -> Iterator[str]:
    """Those that saved the most come first, and those that saved next to nothing are left out."""

    def text(name: str, found: costs.Estimate) -> str:
        code = f", {counted(found.statements, 'statement')}" if found.statements else ""
        return f"{name} ({amount(round(found.time))}{code})"

    real = (x for x in decisions if x.options[1][1].price - x.options[0][1].price > costs.NEST)
    ranked = sorted(real, key=lambda x: x.options[0][1].price - x.options[1][1].price)
    for subject, origin, (chosen, *others) in ranked[:most]:
        subject += f" ({Line(origin.file, origin.line, '')})" if origin else ""
        line = f"{subject}: {text(*chosen)}, not {' or '.join(itertools.starmap(text, others))}"
        yield from textwrap.wrap(ir.printable(line), WIDTH - 2, subsequent_indent="  ")
    if hidden := len(ranked) - len(ranked[:most]):
        yield f"and {hidden:,} more"


def _order(
    order: Sequence[program.Item],
    kernels: list[program.Kernel],
    most: int | None,
) -> Iterator[str]:
    """What runs inside what."""
    calls = Counter(x.function for x in order if isinstance(x, program.Invocation))
    for item in order:
        if isinstance(item, program.Invocation):
            if count := calls.pop(item.function, 0):
                title = f"In each of {counted(count, 'call')} of {item.function.name}, from here on"
                yield from _nested(title, list(_order(item.function.body, kernels, most)))
            continue
        if isinstance(item, program.Choice):
            for number, case in enumerate(item.cases):
                yield from _nested(f"In case {number}", list(_order(case, kernels, most)))
            continue
        if isinstance(item, program.Repeat):
            yield from _nested(_repeat(item), list(_order(item.body, kernels, most)))
            continue
        if isinstance(item, program.Delegate):
            yield from _nested(f"With {item.library}", list(_order(item.commands, kernels, most)))
            yield from _nested("Without it", list(_order(item.otherwise, kernels, most)))
            continue
        if isinstance(item, program.LibraryCall):
            yield f"Call its {item.routine}"
            continue
        body = list(_order(item.parts, kernels, most)) if item.parts else _stages(item, most)
        length = min(item.tile, item.rows) if isinstance(item.rows, int) else item.tile
        tiles = f", for each tile of {counted(length, 'row')}" if is_tiled(item) else ""
        title = f"Kernel {kernels.index(item)}" if item in kernels else "A part"
        yield from _nested(title + tiles, body)
        if item.joins:
            yield f"Join the tasks' partial results for {counted(len(item.joins), 'array')}"


def _stages(kernel: program.Kernel, most: int | None) -> list[str]:
    runs = itertools.groupby(stage.description for stage in kernel.stages)
    counts = [(text, len(list(same))) for text, same in runs]
    body = ir.elided([text + f" ({n} stages)" * (n > 1) for text, n in counts], most)
    return _nested(_repeat(kernel.repeat), body) if kernel.repeat else body


def _repeat(repeat: program.Repeat) -> str:
    if repeat.length is None:
        return "While the condition holds"
    return f"For {'up to ' * bool(repeat.flags)}{counted(repeat.length, 'step')}"


def _nested(title: str, body: list[str]) -> list[str]:
    return [f"{title}:", *(f"    {line}" for line in body)]
