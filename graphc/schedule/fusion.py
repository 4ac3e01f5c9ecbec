"""Which computations share a kernel, and which of those share a loop nest.

Each computation takes one axis of its domain as its rows. Computations that pass values row by row
form a region, found from structure alone, and a region becomes one kernel. Inside it, computations
of the same domain that pass values element by element share a nest. Both groupings are one
algorithm: an edge that cannot be fused puts its reader a level later, and computations of one level
and one key go together.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.schedule.computations import Computation
from graphc.schedule.views import Element, each, root
from graphc.simplify.union_find import UnionFind
from graphc_runtime.sizes import Shape, estimate

FEWEST_ROWS = 16
KERNEL_COST = 5000  # C compilers take more than linear time in the length of a function


class Edge(NamedTuple):
    """If it has an `old` element, nothing passes along it: the reader overwrites that at `read`."""

    writer: Computation
    reader: Computation
    read: Element
    old: Element | None = None

    @property
    def written(self) -> Element:
        return self.old or self.writer.target


def find_edges(comps: list[Computation]) -> list[Edge]:
    """Every read of what a computation writes, in the order of the readers."""
    writers: dict[Node, list[Computation]] = defaultdict(list)
    edges = []
    for comp in comps:
        edges += [Edge(w, comp, read) for read in comp.reads for w in writers[root(read.node)]]
        edges += [Edge(other, comp, new, old) for other, old, new in comp.after]
        for node in comp.written:
            writers[node].append(comp)
    return edges


def choose_rows(comps: list[Computation], edges: list[Edge]) -> None:
    """Give each computation the axis, among its own, that the most work has in common."""
    classes = UnionFind()
    for edge in edges:
        writer, reader, read, _ = edge
        written = {
            (edge.written.spans(axis, writer.domain), writer.domain[axis]): axis
            for axis in _row_candidates(writer)
        }
        for axis in _row_candidates(reader):
            place = read.spans(axis, reader.domain), reader.domain[axis]
            if place[0] is not None and place in written:
                classes.join((writer, written[place]), (reader, axis))
    # A stencil over several axes passes little by rows of either, so its tiles had best be dense.
    grids = {comp.domain for comp in comps if _shifted_axes(comp) > {len(comp.domain) - 1}}
    members: dict[Hashable, list[tuple[Computation, int]]] = defaultdict(list)
    for comp in comps:
        comp.row, axes = None, _row_candidates(comp)
        is_grid = len(axes) > 1 and _is_near(comp.domain, grids)
        for axis in axes:
            if not (is_grid and axis == len(comp.domain) - 1):
                members[classes.find((comp, axis))].append((comp, axis))
    # The class with the most work goes first. That work then no longer counts for any other.
    queue = [(-_score(each), number, each) for number, each in enumerate(members.values())]
    heapq.heapify(queue)
    while queue:
        _, number, each = heapq.heappop(queue)
        left = [(comp, axis) for comp, axis in each if comp.row is None]
        if len(left) < len(each):
            heapq.heappush(queue, (-_score(left), number, left))
        else:
            for comp, axis in reversed(left):
                comp.row = axis


def _score(members: list[tuple[Computation, int]]) -> float:
    return sum(estimate(comp.work) * _merit(comp, axis) for comp, axis in members)


def _merit(comp: Computation, axis: int) -> float:
    """Length counts until there is enough to share out. Leading axes make contiguous tiles, and a
    short last one is better left to the lanes."""
    length = estimate(comp.domain[axis])
    ends = (x.at[-1].axes for x in (comp.target, *comp.reads) if len(x.at) > 2)
    is_for_lanes = length < 4 * FEWEST_ROWS and any(axis in own for own in ends)
    return math.sqrt(min(length, 256)) * (0.15 if is_for_lanes else 0.6 if axis else 1)


def _shifted_axes(comp: Computation) -> set[int]:
    return {axis for read in comp.reads for x in read.at if x.offset != 0 for axis in x.axes}


def _is_near(domain: Shape, grids: set[Shape]) -> bool:
    """Whether it is one of the grids, but for a border."""
    return any(
        len(grid) == len(domain)
        and all(abs(estimate(a - b)) <= FEWEST_ROWS for a, b in zip(grid, domain, strict=True))
        for grid in grids
    )


def _row_candidates(comp: Computation) -> list[int]:
    op = comp.node.op
    free = op.independent_axes(comp.node) if isinstance(op, ir.Routine) else range(len(comp.domain))
    adds_in_place = comp.kind is Kind.UPDATE and comp.node.params.adds
    return [
        axis
        for axis, size in enumerate(comp.domain)
        if axis in free
        and not (adds_in_place and axis in comp.summed_axes)
        and (not isinstance(size, int) or size >= FEWEST_ROWS)
        and not (comp.kind is Kind.RECURRENCE and axis == comp.node.params.axis)
    ]


def stays_in_row(edge: Edge) -> bool:
    """Whether each row of the reader needs only the same row of the writer."""
    writer, reader, read, _ = edge
    if writer.row is None or reader.row is None:
        return writer.row is reader.row
    place = edge.written.spans(writer.row, writer.domain)
    is_same_length = writer.domain[writer.row] == reader.domain[reader.row]
    return is_same_length and place is not None and place == read.spans(reader.row, reader.domain)


def stays_in_register(edge: Edge) -> bool:
    """Whether each point of the reader needs only the same point of the writer."""
    writer, reader, read, old = edge
    if old:  # each point overwrites only what it has itself read
        is_own = old.at == read.at == each(reader.node).at and old.node.shape == reader.domain
        is_alike = (writer.kind, writer.domain, writer.row) == (Kind.MAP, reader.domain, reader.row)
        return is_own and is_alike and reader.kind is Kind.MAP
    return (
        writer.kind is Kind.MAP
        and reader.kind not in (Kind.PRODUCT, Kind.RECURRENCE, Kind.ROUTINE)
        and not any(root(read.node) is root(original) for _, original in reader.changes)
        and (writer.domain, writer.row, writer.halo) == (reader.domain, reader.row, reader.halo)
        and read[:2] == writer.target[:2]
        and read.at == each(writer.node).at
    )


def kernels(
    comps: list[Computation], edges: list[Edge], outputs: set[Node], isolated: set[Computation]
) -> list[list[Computation]]:
    """The computations of each kernel. Those that are isolated get a kernel to themselves."""
    fused = {e for e in edges if stays_in_row(e) and isolated.isdisjoint((e.writer, e.reader))}
    # A region starts once the last of its weights is ready, or else it would be cut in two.
    regions = UnionFind()
    for edge in fused:
        regions.join(edge.writer, edge.reader)
    start: dict[Hashable, int] = defaultdict(int)
    for comp, level in _earliest(comps, edges, fused, {}).items():
        start[regions.find(comp)] = max(start[regions.find(comp)], level)
    floors = {comp: start[regions.find(comp)] for comp in comps if comp.row is not None}
    levels = _earliest(comps, edges, fused, floors)
    _postpone(levels, edges, fused, {comp for comp in comps if comp.node in outputs})
    for comp, level in levels.items():
        comp.level = level

    def key(comp: Computation) -> Hashable:
        return comp if comp in isolated else None if comp.row is None else comp.domain[comp.row]

    return list(_grouped(levels, key, KERNEL_COST))


def stages(
    comps: list[Computation], edges: list[Edge], live_out: set[Node], nest_cost: int
) -> list[list[Computation]]:
    """The computations of each stage of one kernel, whose inner edges are given."""
    fused = set(filter(stays_in_register, edges))
    levels = _earliest(comps, edges, fused, {})
    # A costly function stays beside its argument, where its relatives share its exponential.
    fixed = {comp for comp in comps if comp.node in live_out or _is_costly(comp.node)}
    _postpone(levels, edges, fused, fixed)

    def key(comp: Computation) -> Hashable:
        if comp.kind in (Kind.RECURRENCE, Kind.ROUTINE):
            return comp
        return Kind.PRODUCT if comp.kind is Kind.PRODUCT else (comp.domain, comp.row, comp.halo)

    groups = [part for group in _grouped(levels, key, nest_cost) for part in _by_width(group)]
    if not any(comp.kind is Kind.PRODUCT for comp in comps):
        return groups
    # Values go through scratch here anyway, and a processor overlaps short loops' turns best. So
    # costly functions, with what leads up to them, get a nest of their own.
    early = {comp for comp in comps if _is_costly(comp.node)}
    for edge in reversed(edges):
        if edge.reader in early and levels[edge.writer] == levels[edge.reader]:
            early.add(edge.writer)
    pairs = (
        [[s for s in group if s in early], [s for s in group if s not in early]] for group in groups
    )
    return [half for pair in pairs for half in pair if half]


def _by_width(comps: list[Computation]) -> list[list[Computation]]:
    """A nest with a 64-bit value has half the lanes. So the narrow work that comes before any such
    value gets a nest of its own, if that repays passing its results through scratch."""
    narrow: dict[Node, Computation] = {}
    wide: dict[Node, Computation] = {}
    for comp in comps:
        is_narrow = comp.lane_bits_along(len(comp.domain) - 1) == 32 and comp.kind is Kind.MAP
        follows = comp.after or any(root(read.node) in wide for read in comp.reads)
        (narrow if is_narrow and not follows else wide)[comp.node] = comp
    rest = [comp for comp in comps if comp.node not in narrow]
    passed = {root(read.node) for comp in rest for read in comp.reads if root(read.node) in narrow}
    pays = sum(comp.cost for comp in narrow.values()) > costs.NEST + 4 * len(passed)
    is_mixed = any(comp.lane_bits == 64 for comp in rest)
    return [list(narrow.values()), rest] if pays and is_mixed else [comps]


def _is_costly(node: Node) -> bool:
    return isinstance(node.op, ir.Elementwise) and node.op.cost >= ir.FUNCTION_COST


def _earliest(
    comps: list[Computation], edges: list[Edge], fused: set[Edge], floors: dict[Computation, int]
) -> dict[Computation, int]:
    levels = {comp: floors.get(comp, 0) for comp in comps}
    for edge in edges:
        levels[edge.reader] = max(levels[edge.reader], levels[edge.writer] + (edge not in fused))
    return levels


def _postpone(
    levels: dict[Computation, int], edges: list[Edge], fused: set[Edge], fixed: set[Computation]
) -> None:
    """Move each elementwise computation that need not be stored down to its first reader."""
    readers: dict[Computation, list[Edge]] = defaultdict(list)
    for edge in edges:
        readers[edge.writer].append(edge)
    for comp in reversed(levels):
        is_free = comp.kind is Kind.MAP and comp not in fixed
        if is_free and readers[comp] and fused.issuperset(readers[comp]):
            levels[comp] = min(levels[edge.reader] for edge in readers[comp])


def _grouped(
    levels: dict[Computation, int], key: Callable[[Computation], Hashable], limit: int
) -> Iterator[list[Computation]]:
    groups: dict[Hashable, list[Computation]] = defaultdict(list)
    for comp in sorted(levels, key=levels.__getitem__):
        groups[levels[comp], key(comp)].append(comp)
    for group in groups.values():
        start = total = 0
        for end, comp in enumerate(group):
            if total > limit:
                yield group[start:end]
                start, total = end, 0
            total += min(comp.cost, 4) if not _is_costly(comp.node) else 12
        yield group[start:]
