"""Which steps share a kernel, and which of those share a loop nest.

Each step takes one axis of its domain as its rows. Steps that pass values row by row form a region,
found from structure alone, and a region becomes one kernel. Inside it, steps of the same domain
that pass values element by element share a nest. Both groupings are one algorithm: an edge that
cannot be fused puts its reader a level later, and steps of one level and one key go together.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.lower.groups import Groups
from graphc.lower.steps import Kind, Step, root
from graphc.lower.views import Element, each
from graphc_runtime.sizes import estimate

FEWEST_ROWS = 16
KERNEL_COST = 5000  # C compilers take more than linear time in the length of a function


class Edge(NamedTuple):
    writer: Step
    reader: Step
    read: Element


def find_edges(steps: list[Step]) -> list[Edge]:
    """Every read of what a step writes, in the order of the readers."""
    writers: dict[Node, list[Step]] = defaultdict(list)
    edges = []
    for step in steps:
        edges += [Edge(w, step, read) for read in step.reads for w in writers[root(read.node)]]
        writers[step.node].append(step)
    return edges


def choose_rows(steps: list[Step], edges: list[Edge]) -> None:
    """Give each step the axis, among its own, that the most work has in common."""
    classes = Groups()
    for writer, reader, read in edges:
        written = {
            (writer.target.spans(axis, writer.domain), writer.domain[axis]): axis
            for axis in _row_candidates(writer)
        }
        for axis in _row_candidates(reader):
            place = read.spans(axis, reader.domain), reader.domain[axis]
            if place[0] is not None and place in written:
                classes.join((writer, written[place]), (reader, axis))
    scores: dict[Hashable, float] = defaultdict(float)
    for step in steps:
        for axis in _row_candidates(step):
            # Length counts until there is enough to share out. Leading axes make contiguous tiles.
            length = math.sqrt(min(estimate(step.domain[axis]), 256))
            scores[classes.find((step, axis))] += (
                estimate(step.work) * length * (0.6 if axis else 1)
            )
    for step in steps:
        ranked = {axis: scores[classes.find((step, axis))] for axis in _row_candidates(step)}
        step.row = max(ranked, key=ranked.__getitem__, default=None)


def _row_candidates(step: Step) -> list[int]:
    return [
        axis
        for axis, size in enumerate(step.domain)
        if (not isinstance(size, int) or size >= FEWEST_ROWS)
        and not (step.kind is Kind.RECURRENCE and axis == step.node.params[0])
    ]


def stays_in_row(edge: Edge) -> bool:
    """Whether each row of the reader needs only the same row of the writer."""
    writer, reader, read = edge
    if writer.row is None or reader.row is None:
        return writer.row is reader.row
    place = writer.target.spans(writer.row, writer.domain)
    is_same_length = writer.domain[writer.row] == reader.domain[reader.row]
    return is_same_length and place is not None and place == read.spans(reader.row, reader.domain)


def stays_in_register(edge: Edge) -> bool:
    """Whether each point of the reader needs only the same point of the writer."""
    writer, reader, read = edge
    return (
        writer.kind is Kind.MAP
        and reader.kind not in (Kind.PRODUCT, Kind.RECURRENCE)
        and (writer.domain, writer.row) == (reader.domain, reader.row)
        and read[:2] == writer.target[:2]
        and read.at == each(writer.node).at
    )


def kernels(
    steps: list[Step], edges: list[Edge], outputs: set[Node], alone: set[Step]
) -> list[list[Step]]:
    """The steps of each kernel. Those that are alone get a kernel to themselves."""
    fused = {e for e in edges if stays_in_row(e) and alone.isdisjoint((e.writer, e.reader))}
    # A region starts once the last of its weights is ready, or else it would be cut in two.
    regions = Groups()
    for edge in fused:
        regions.join(edge.writer, edge.reader)
    start: dict[Hashable, int] = defaultdict(int)
    for step, level in _earliest(steps, edges, fused, {}).items():
        start[regions.find(step)] = max(start[regions.find(step)], level)
    floors = {step: start[regions.find(step)] for step in steps if step.row is not None}
    levels = _earliest(steps, edges, fused, floors)
    _postpone(levels, edges, fused, {step for step in steps if step.node in outputs})
    for step, level in levels.items():
        step.level = level

    def key(step: Step) -> Hashable:
        return step if step in alone else None if step.row is None else step.domain[step.row]

    return list(_grouped(levels, key, KERNEL_COST))


def stages(
    steps: list[Step], edges: list[Edge], leaving: set[Node], nest_cost: int
) -> list[list[Step]]:
    """The steps of each stage of one kernel, whose inner edges are given."""
    fused = set(filter(stays_in_register, edges))
    levels = _earliest(steps, edges, fused, {})
    # A costly function stays beside its argument, where its relatives share its exponential.
    fixed = {step for step in steps if step.node in leaving or _is_costly(step.node)}
    _postpone(levels, edges, fused, fixed)

    def key(step: Step) -> Hashable:
        if step.kind is Kind.RECURRENCE:
            return step
        return Kind.PRODUCT if step.kind is Kind.PRODUCT else (step.domain, step.row)

    groups = list(_grouped(levels, key, nest_cost))
    if not any(step.kind is Kind.PRODUCT for step in steps):
        return groups
    # Values go through scratch here anyway, and a processor overlaps short loops' turns best. So
    # costly functions, with what leads up to them, get a nest of their own.
    early = {step for step in steps if _is_costly(step.node)}
    for edge in reversed(edges):
        if edge.reader in early and levels[edge.writer] == levels[edge.reader]:
            early.add(edge.writer)
    pairs = (
        [[s for s in group if s in early], [s for s in group if s not in early]] for group in groups
    )
    return [half for pair in pairs for half in pair if half]


def _is_costly(node: Node) -> bool:
    return isinstance(node.op, ir.Elementwise) and node.op.cost >= ir.CALL


def _earliest(
    steps: list[Step], edges: list[Edge], fused: set[Edge], floors: dict[Step, int]
) -> dict[Step, int]:
    levels = {step: floors.get(step, 0) for step in steps}
    for edge in edges:
        levels[edge.reader] = max(levels[edge.reader], levels[edge.writer] + (edge not in fused))
    return levels


def _postpone(
    levels: dict[Step, int], edges: list[Edge], fused: set[Edge], fixed: set[Step]
) -> None:
    """Move each elementwise step that need not be stored down to its first reader."""
    readers: dict[Step, list[Edge]] = defaultdict(list)
    for edge in edges:
        readers[edge.writer].append(edge)
    for step in reversed(levels):
        is_free = step.kind is Kind.MAP and step not in fixed
        if is_free and readers[step] and fused.issuperset(readers[step]):
            levels[step] = min(levels[edge.reader] for edge in readers[step])


def _grouped(
    levels: dict[Step, int], key: Callable[[Step], Hashable], limit: int
) -> Iterator[list[Step]]:
    groups: dict[Hashable, list[Step]] = defaultdict(list)
    for step in sorted(levels, key=levels.__getitem__):
        groups[levels[step], key(step)].append(step)
    for group in groups.values():
        start = total = 0
        for end, step in enumerate(group):
            if total > limit:
                yield group[start:end]
                start, total = end, 0
            total += min(step.cost, 4) if not _is_costly(step.node) else 12
        yield group[start:]
