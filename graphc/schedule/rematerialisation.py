"""Rematerialisation: a later kernel computes an array again, a tile at a time, if that costs less
than passing it through memory. An array over all pairs, or all edges, then never exists whole.

A reader that shifts the rows, as a stencil does, gets a copy with a *halo*: the rows round its tile
too. So the stages of a stencil become one kernel, for a little work that neighbouring tiles repeat.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.schedule.computations import Computation, Halo
from graphc.schedule.fusion import Edge, find_edges
from graphc.schedule.views import Element, root
from graphc_runtime.sizes import estimate, product

SMALLEST = 64 << 10  # bytes; less stays in cache
GUARDED = 0.25  # how much longer work with a halo takes, besides its extra rows
MOST_COPIES = 100  # that one array may bring into a kernel

Groups = list[list[Computation]]
Copies = dict[Node, Computation]


@dataclass
class Rematerialisation:
    groups: Groups
    isolated: Container[Computation]
    pinned: set[Node]  # the arrays that must be stored whole
    changed: Container[Node]  # those that do not keep their values
    halo_bytes: int  # that a tile with halos may take

    def __post_init__(self) -> None:
        self.numbers = {comp: number for number, comps in enumerate(self.groups) for comp in comps}
        self.writers = {y: comp for comp in self.numbers for y in comp.written}
        self.places = {node: place for place, node in enumerate(self.writers)}
        self.copies: list[Copies] = [{} for _ in self.groups]
        # For each array that passes between kernels, who reads it in each of the later ones.
        self.passed: dict[Node, dict[int, list[tuple[Computation, Element]]]] = {}
        self.used_at_home: set[Node] = set()

    def run(self, edges: list[Edge]) -> tuple[Groups, list[Edge]]:
        for writer, reader, read, old in edges:
            if self.numbers[writer] == self.numbers[reader]:
                self.used_at_home.add(root(read.node))
            elif not old:
                uses = self.passed.setdefault(root(read.node), defaultdict(list))
                uses[self.numbers[reader]].append((reader, read))
        footprint = ir.byte_count(self.passed)
        for node in self.writers:
            if (
                node in self.passed
                and node not in self.pinned
                and ir.byte_count([node]) >= SMALLEST
            ):
                self._consider(node, footprint)
        if not any(self.copies):
            return self.groups, edges
        groups = [kept for number in range(len(self.groups)) if (kept := self._group(number))]
        numbers = {comp: number for number, comps in enumerate(groups) for comp in comps}
        return groups, [
            x
            for x in find_edges(list(numbers))
            if numbers[x.writer] == numbers[x.reader] or x.old or self._is_whole(root(x.read.node))
        ]

    def _is_whole(self, node: Node) -> bool:
        return node in self.passed or node in self.pinned or node not in self.writers

    def _consider(self, node: Node, footprint: int) -> None:
        added: dict[int, Copies] = defaultdict(dict)
        uses = self.passed[node]
        every = ((number, *use) for number, reads in uses.items() for use in reads)
        if not all(
            self._copy(read, reader, number, added[number]) for number, reader, read in every
        ):
            return
        time = sum(self._time(copies, number, footprint) for number, copies in added.items())
        code = sum(comp.cost for copies in added.values() for comp in copies.values())
        stored = (2 + len(uses)) * costs.passing(ir.byte_count([node]), footprint)
        options = {
            "store it": (False, costs.Estimate(stored + self._spared(node, added))),
            "compute it again": (True, costs.Estimate(time, code)),
        }
        if costs.cheapest(
            f"The {node.op.name} of {node.type}, which later kernels read", node, options
        ):
            del self.passed[node]
            for number, copies in added.items():
                self.copies[number] |= copies

    def _copy(self, read: Element, reader: Computation, number: int, added: Copies) -> bool:
        """Add what it takes to compute an element in the reader's kernel, if that can be done."""
        node, comp = read.node, self.writers.get(read.node)
        places = [place for place, index in enumerate(read.at) if reader.row in index.axes]
        if not comp or reader in self.isolated or len(places) != 1 or len(added) > MOST_COPIES:
            return False
        if comp.kind not in (Kind.MAP, Kind.REDUCE) or node.op.may_fail(node):
            return False
        (row,), index = comp.target.at[places[0]].axes, read.at[places[0]]
        is_aligned = not reader.halo and read.spans(reader.row or 0, reader.domain) is not None
        halo = None if is_aligned else _halo_for(index, reader)
        if known := added.get(node) or self.copies[number].get(node):
            if known.row != row or not (is_aligned or halo):
                return False
            if (halo := _covering(known.halo, halo)) == known.halo:
                return True
        elif not (is_aligned or halo):
            return False
        is_cached = ir.byte_count([node]) < 8 * SMALLEST  # in the threads' own caches
        if halo and (is_cached or node.op is ir.GATHER or 2 * halo.extra > self._tile(comp, row)):
            return False
        copy = _with_halo(replace(comp, row=row, level=self.groups[number][0].level), halo)
        for source in comp.reads:
            array = root(source.node)
            if array in self.changed or not (
                self._is_whole(array) or self._copy(source, copy, number, added)
            ):
                return False
        added[node] = copy
        return True

    def _tile(self, comp: Computation, row: int) -> int:
        """About how many rows a tile with this computation's halo would have."""
        row_bytes = ir.byte_count([comp.node]) // max(1, estimate(comp.domain[row]))
        longest = costs.HALO_ROWS * (8 if row == len(comp.domain) - 1 else 1)
        return min(longest, self.halo_bytes // max(1, 2 * row_bytes)) or -1

    def _time(self, copies: Copies, number: int, footprint: int) -> float:
        """For their operations, and for the arrays that the kernel would not otherwise read."""
        before = (*self.groups[number], *self.copies[number].values())
        read = {root(x.node) for comp in copies.values() for x in comp.reads} - copies.keys()
        read -= {root(x.node) for comp in before for x in comp.reads}
        sizes = (ir.byte_count([x]) for x in read if x in self.passed)
        replaced = (self.copies[number][node] for node in copies if node in self.copies[number])
        operations = sum(map(self._operations, copies.values())) - sum(
            map(self._operations, replaced)
        )
        return operations + sum(costs.passing(size, footprint) for size in sizes)

    def _spared(self, node: Node, added: dict[int, Copies]) -> float:
        """The work that the array's own kernel does only for it."""
        if node in self.used_at_home:
            return 0
        home, copied = (
            self.numbers[self.writers[node]],
            {x for copies in added.values() for x in copies},
        )
        kept = {comp.node for comp in self._group(home, without=node)}
        return sum(self._operations(x) for x in self._group(home) if x.node in copied - kept)

    def _operations(self, comp: Computation) -> float:
        vectors = estimate(product(comp.domain)) * comp.lane_bits / 8 / costs.VECTOR_BYTES
        repeated = GUARDED + comp.halo.extra / self._tile(comp, comp.row or 0) if comp.halo else 0
        loads = sum(len(comp.domain) - 1 in read.axes for read in comp.reads)
        return vectors * (comp.cost + loads) * (1 + repeated)

    def _group(self, number: int, without: Node | None = None) -> list[Computation]:
        """With its copies, and without what now only other kernels need."""
        copies = sorted(self.copies[number].values(), key=lambda comp: self.places[comp.node])
        kept, needed = [], set[Node]()
        for comp in reversed([*copies, *self.groups[number]]):
            is_own = comp in self.numbers and comp.node is not without
            if any(y in needed or (is_own and self._is_whole(y)) for y in comp.written):
                kept.append(comp)
                needed.update(root(read.node) for read in comp.reads)
        return kept[::-1]


def _halo_for(index: ir.Index, reader: Computation) -> Halo | None:
    """The rows that an index reaches, if it goes up by one with each of the reader's."""
    rest = index._replace(terms=tuple(term for term in index.terms if term[0] != reader.row))
    if index.is_computed or index.step(reader.row) != 1:
        return None
    (low, high), own = rest.span(reader.domain), reader.halo or Halo(0, 0, reader.rows)
    is_fixed = isinstance(low, int) and isinstance(high, int) and low <= high
    return (
        Halo(own.start + estimate(low), own.extra + estimate(high - low), own.rows)
        if is_fixed
        else None
    )


def _covering(first: Halo | None, second: Halo | None) -> Halo | None:
    if not (some := first or second):
        return None
    pair = [halo or Halo(0, 0, some.rows) for halo in (first, second)]
    start = min(halo.start for halo in pair)
    return Halo(start, max(halo.start + halo.extra for halo in pair) - start, some.rows)


def _with_halo(comp: Computation, halo: Halo | None) -> Computation:
    """Rows of the halo may lie outside the array. Nothing reads those, and they read nothing."""
    if halo is None or comp.row is None:
        return comp
    guard = ir.along(comp.row), comp.domain[comp.row]
    target, *operands = (
        x._replace(guards=(*x.guards, guard)) for x in (comp.target, *comp.operands)
    )
    return replace(comp, halo=halo, target=target, operands=operands)
