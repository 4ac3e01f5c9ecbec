"""A picture of the graph, coloured by kernel, which Graphviz lays out.

It has a box for each operation if that is readable, else for each of the user's lines in each
kernel, else for each kernel, else for each run of kernels.
"""

import functools
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.loops.program import Space
from graphc.report.formatting import amount, counted, shortened, some
from graphc.report.kernels import KernelSummary
from graphc.report.lines import Line, Lines
from graphc.report.subject import Subject
from graphc.report.work import name_of
from graphc.schedule.views import root
from graphc_runtime.sizes import Size

MOST_ARROWS, MOST_ENDS, RUNS = 56, 6, 12
DOT_SECONDS = 10
REMEDY = "Install Graphviz: `apt install graphviz`, or `brew install graphviz`."
# For each kernel in turn: its ink, and its paper.
COLOURS = [
    *[("#2563b0", "#e3eefb"), ("#b45309", "#fdf0dc"), ("#15803d", "#e2f5e7")],
    *[("#9333a8", "#f5e6f9"), ("#be2a3f", "#fce7ea"), ("#0f7a82", "#dff4f4")],
    *[("#756a12", "#f5f2d6"), ("#4f46c5", "#e9e8fc")],
]
_GREY = "#57606a"

Arrow = tuple[str, str]


class Picture(NamedTuple):
    svg: str  # empty if there is none
    note: str


class _Item(NamedTuple):
    """An operation. It takes and gives values, which are nodes or the names of arrays."""

    kernel: int | None
    name: str
    type: str
    line: Line | None
    takes: list[Hashable]
    gives: Hashable
    arithmetic: Size = 0


class _Flow(NamedTuple):
    items: list[_Item]
    sources: dict[Hashable, tuple[str, str]]  # the name and type of each value that is given
    results: list[tuple[Hashable, str, str]]


class _Detail(NamedTuple):
    unit: str
    most: int  # boxes that stay readable
    box: Callable[[int, _Item], Hashable]
    label: Callable[[list[_Item]], list[str]]
    is_within_kernels: bool


def picture(subject: Subject, found: list[KernelSummary], lines: Lines) -> Picture:
    text, caption = dot_text(subject, found, lines)
    if not (dot := shutil.which("dot")):
        return Picture("", f"There is no picture, because `dot` is not on PATH. {REMEDY}")
    try:
        done = subprocess.run(
            [dot, "-Tsvg"],
            input=text.encode(),
            capture_output=True,
            timeout=DOT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Picture("", f"There is no picture, because `dot` took more than {DOT_SECONDS} s.")
    except OSError as error:
        return Picture("", f"There is no picture, because `dot` cannot be run: {error.strerror}.")
    start = done.stdout.find(b"<svg")
    if done.returncode or start < 0:
        said = shortened(done.stderr.decode(errors="replace").strip(), 200)
        return Picture("", f"There is no picture, because `dot` failed: {said}")
    svg = done.stdout[start:].decode(errors="replace")
    svg = re.sub(r"<title>[^<]*</title>|<!--.*?-->", "", svg)  # they hold only the boxes' numbers
    # It may shrink to fit, but only while it can be read.
    return Picture(re.sub(r'<svg width="(\d+)pt"', r'\g<0> style="min-width: \1px"', svg), caption)


def dot_text(subject: Subject, found: list[KernelSummary], lines: Lines) -> tuple[str, str]:
    """The finest drawing that stays readable, and its caption."""
    flow = _kernel_flow(subject, found, lines) if subject.program else _node_flow(subject, lines)
    for detail in _details(len(found), len(flow.items)):
        boxes = [detail.box(position, item) for position, item in enumerate(flow.items)]
        if len(set(boxes)) <= detail.most:
            break
    statements, arrows = _drawing(flow, boxes, detail)
    caption = f"A box for each {detail.unit}."
    if len(arrows) > MOST_ARROWS:
        arrows = _transitive_reduction(arrows)
        caption += " An arrow is left out where a longer path implies it."
    style = 'fontname="Helvetica" fontsize=10'
    settings = [
        f"graph [{style} bgcolor=transparent nodesep=0.18 ranksep=0.26 labeljust=l pad=0.1]",
        f'node [{style} shape=box style="rounded,filled" fillcolor=white]',
        'node [height=0.3 margin="0.1,0.05"]',
        'edge [color="#8c959f" arrowsize=0.6]',
    ]
    return "\n".join(["digraph {", *settings, *statements, *map(" -> ".join, arrows), "}"]), caption


def _kernel_flow(subject: Subject, found: list[KernelSummary], lines: Lines) -> _Flow:
    """Stored values go by their arrays' names, which a loop's body shares with what is outside."""
    assert subject.program is not None
    items, sources = [], {}
    for summary in found:
        region, value = summary.region, functools.partial(_value, summary)
        for node, name, operands, count in summary.operations:
            if node in region.stored or not isinstance(node.op, ir.Layout):
                takes = list(map(value, operands))
                about = summary.number, name, node.type, lines.near(node)
                items.append(_Item(*about, takes, value(node), count))
        for read in (root(x.node) for comp in region.comps for x in comp.reads):
            is_constant = read.op is ir.CONSTANT
            sources[value(read)] = (
                "constant" if is_constant else region.buffers.name(read),
                read.type,
            )
    arrays = [x for x in subject.program.arrays if x.space is Space.RESULT]
    pairs = zip(arrays, subject.signature.results, strict=True)
    return _Flow(items, sources, [(x.name, x.name, slot.type) for x, slot in pairs])


def _value(summary: KernelSummary, node: Node) -> Hashable:
    stored = summary.region.stored
    while node not in stored and isinstance(node.op, ir.Layout):
        node = node.operands[0]  # a view costs nothing, so it gets no box
    return summary.region.buffers.name(root(node)) if node in stored else (summary.number, node)


def _node_flow(subject: Subject, lines: Lines) -> _Flow:
    items = [
        _Item(None, name_of(x), "" if x.members else x.type, lines.near(x), [*x.operands], x)
        for x in ir.topological(subject.outputs)
        if x.operands and ir.uniform_value(x) is None
    ]
    arguments = zip(subject.inputs, subject.signature.arguments, strict=True)
    results = zip(subject.outputs, subject.signature.results, strict=True)
    sources: dict[Hashable, tuple[str, str]] = {x: (slot.name, slot.type) for x, slot in arguments}
    return _Flow(items, sources, [(x, slot.name, slot.type) for x, slot in results])


def _details(kernels: int, items: int) -> Iterator[_Detail]:
    """From the finest to the coarsest."""
    yield _Detail("operation", 40, lambda n, x: n, lambda xs: [xs[0].name, xs[0].type], True)
    unit = f"line of yours{' in each kernel' * bool(kernels)}"
    yield _Detail(unit, 16, lambda n, x: (x.kernel, x.line), _line_label, True)
    if not kernels:
        yield _Detail("run of operations", RUNS, lambda n, x: n * RUNS // items, _summary, False)
        return
    yield _Detail("kernel", 32, lambda n, x: x.kernel, _kernels_label, False)
    run = -(-kernels // RUNS)
    yield _Detail(
        "run of kernels", RUNS, lambda n, x: (x.kernel or 0) // run, _kernels_label, False
    )


def _line_label(items: list[_Item]) -> list[str]:
    line = items[0].line
    place = [f"{line}, in {line.function}", shortened(line.text, 36)] if line else []
    return [*place, *_summary(items)]


def _kernels_label(items: list[_Item]) -> list[str]:
    first, last = items[0].kernel, items[-1].kernel
    title = f"Kernel {first}" if first == last else f"Kernels {first} to {last}"
    total: Size = sum(item.arithmetic for item in items)
    return [f"{title}: {amount(total)} operations" if total != 0 else title, *_summary(items)]


def _summary(items: list[_Item]) -> list[str]:
    counts = Counter(item.name for item in items).most_common()
    parts = [
        name if count == 1 else f"{name} \N{MULTIPLICATION SIGN}{count:,}" for name, count in counts
    ]
    return [", ".join(parts[:2]), some(parts[2:], 2)]


def _drawing(flow: _Flow, boxes: list[Hashable], detail: _Detail) -> tuple[list[str], list[Arrow]]:
    """The statements of the boxes, and the arrows between them."""
    ids = {box: f"box{number}" for number, box in enumerate(dict.fromkeys(boxes))}
    members: dict[str, list[_Item]] = defaultdict(list)
    makers: dict[Hashable, dict[str, None]] = defaultdict(dict)
    for box, item in zip(boxes, flow.items, strict=True):
        members[ids[box]].append(item)
        makers[item.gives][ids[box]] = None
    given = [(value, *about) for value, about in flow.sources.items() if value not in makers]
    statements = _boxes(members, detail)
    arrows: dict[Arrow, None] = {}
    for side, ends in ("in", given), ("out", flow.results):
        for number, (label, values) in enumerate(_ends(ends)):
            end = f"{side}{number}"
            look = f'color="#d0d7de" fillcolor="#f6f8fa" fontcolor="{_GREY}" style=filled'
            statements.append(f"{end} [label={_quoted(label)} {look}]")
            for value in values:
                if side == "in":
                    makers[value][end] = None
                else:
                    arrows |= {(maker, end): None for maker in makers[value]}
    for box, items in members.items():
        taken = (maker for item in items for x in item.takes for maker in makers.get(x, ()))
        arrows |= {(maker, box): None for maker in taken if maker != box}
    return statements, list(arrows)


def _transitive_reduction(arrows: list[Arrow]) -> list[Arrow]:
    """Fewer arrows, along which each box still reaches all that it did."""
    heads: dict[str, set[str]] = defaultdict(set)
    for tail, head in arrows:
        heads[tail].add(head)
    for tail, head in arrows:
        heads[tail].remove(head)
        reached, pending = {tail}, [tail]
        while pending and head not in reached:
            new = heads[pending.pop()] - reached
            reached |= new
            pending += new
        if head not in reached:
            heads[tail].add(head)
    return [(tail, head) for tail, head in arrows if head in heads[tail]]


def _boxes(members: dict[str, list[_Item]], detail: _Detail) -> list[str]:
    by_kernel: dict[int | None, list[str]] = defaultdict(list)
    for box, items in members.items():
        by_kernel[items[0].kernel].append(f"{box} [label={_quoted(detail.label(items))}]")
    statements = []
    for kernel, boxes in by_kernel.items():
        ink, paper = COLOURS[(kernel or 0) % len(COLOURS)]
        link = "" if kernel is None else f'href="#kernel-{kernel}" tooltip="Kernel {kernel}"'
        if detail.is_within_kernels and kernel is not None:
            look = f'style="rounded,filled" color="{paper}" fillcolor="{paper}" fontcolor="{ink}"'
            opening = f'subgraph cluster{kernel} {{ graph [label="Kernel {kernel}" {look} {link}]'
            statements += [opening, f'node [color="{ink}" {link}]', *boxes, "}"]
        else:
            statements += [f'{{ node [color="{ink}" fillcolor="{paper}" {link}]', *boxes, "}"]
    return statements


def _ends(ends: list[tuple[Hashable, str, str]]) -> list[tuple[list[str], list[Hashable]]]:
    """The label and the values of each box of inputs or results. Many go by their trees' names."""
    groups: dict[Hashable, list[tuple[Hashable, str, str]]] = defaultdict(list)
    stems = [re.sub(r"(?<=.)([\[.].*|_\d+$)", "", name, flags=re.DOTALL) for _, name, _ in ends]
    kept = list(dict.fromkeys(stems))[:MOST_ENDS]
    for position, (end, stem) in enumerate(zip(ends, stems, strict=True)):
        name = stem if stem in kept else "others"
        groups[position if len(ends) <= MOST_ENDS else name].append(end)
    return [
        (
            [shortened(group[0][1], 32), group[0][2]]
            if len(group) == 1
            else [shortened(str(key), 32), counted(len(group), "array")],
            [value for value, _, _ in group],
        )
        for key, group in groups.items()
    ]


def _quoted(lines: list[str]) -> str:
    """A label in which neither DOT's escapes nor HTML's entities mean anything."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    texts = (shortened(ir.printable(line), 60).translate(escapes) for line in lines if line)
    return '"' + "\\n".join(texts) + '"'
