"""Rematerialisation: a later kernel computes an array again, a tile at a time, if that costs less
than passing it through memory. An array over all pairs, or all edges, then never exists whole.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.schedule.computations import Computation
from graphc.schedule.fusion import Edge, find_edges
from graphc.schedule.views import Element, root
from graphc_runtime.sizes import estimate, product

SMALLEST = 64 << 10  # bytes; less stays in cache
MOST_COPIES = 100  # that one array may bring into a kernel

Groups = list[list[Computation]]
Copies = dict[Node, Computation]  # operands first


def rematerialise(
    groups: Groups,
    edges: list[Edge],
    isolated: Container[Computation],
    pinned: set[Node],
    changed: Container[Node],
) -> tuple[Groups, list[Edge]]:
    """`pinned` arrays must be stored whole, and `changed` ones do not keep their values."""
    plan = _Plan(groups, edges, isolated, pinned, changed)
    for node in list(plan.writers):
        if node in plan.passed and node not in pinned:
            plan.consider(node)
    if not any(plan.copies):
        return groups, edges
    groups = [kept for number in range(len(groups)) if (kept := plan.group(number))]
    numbers = {comp: number for number, comps in enumerate(groups) for comp in comps}
    return groups, [
        edge
        for edge in find_edges(list(numbers))
        if numbers[edge.writer] == numbers[edge.reader]
        or edge.old
        or plan.is_read_whole(root(edge.read.node))
    ]


class _Plan:
    def __init__(
        self,
        groups: Groups,
        edges: list[Edge],
        isolated: Container[Computation],
        pinned: set[Node],
        changed: Container[Node],
    ) -> None:
        self.groups, self.isolated, self.changed, self.pinned = groups, isolated, changed, pinned
        self.numbers = {comp: number for number, comps in enumerate(groups) for comp in comps}
        self.writers = {y: comp for comp in self.numbers for y in comp.written}
        self.copies: list[Copies] = [{} for _ in groups]
        # For each array that passes between kernels, who reads it in each of the later ones.
        self.passed: dict[Node, dict[int, list[tuple[Computation, Element]]]] = {}
        for writer, reader, read, old in edges:
            if self.numbers[writer] != self.numbers[reader] and not old:
                uses = self.passed.setdefault(root(read.node), defaultdict(list))
                uses[self.numbers[reader]].append((reader, read))
        self.footprint = ir.byte_count(self.passed)

    def is_read_whole(self, node: Node) -> bool:
        return node in self.passed or node in self.pinned or node not in self.writers

    def consider(self, node: Node) -> None:
        added: dict[int, Copies] = defaultdict(dict)
        uses, size = self.passed[node], ir.byte_count([node])
        if size < SMALLEST or not all(
            self._copy(read, reader, number, added[number])
            for number, reads in uses.items()
            for reader, read in reads
        ):
            return
        time = sum(self._time(copies, number) for number, copies in added.items())
        code = sum(comp.cost for copies in added.values() for comp in copies.values())
        options = {
            "store it": (
                False,
                costs.Estimate((2 + len(uses)) * costs.passing(size, self.footprint)),
            ),
            "compute it again": (True, costs.Estimate(time, code)),
        }
        if costs.cheapest(f"The {node.op.name} of {node.type}, which later kernels read", options):
            del self.passed[node]
            for number, copies in added.items():
                self.copies[number] |= copies

    def _copy(self, read: Element, reader: Computation, number: int, added: Copies) -> bool:
        """Add what it takes to compute an element in the reader's kernel, if that can be done."""
        node, row = read.node, reader.row
        if row is None or reader in self.isolated or read.spans(row, reader.domain) is None:
            return False
        comp = self.writers.get(node)
        if (
            not comp
            or comp.kind not in (Kind.MAP, Kind.REDUCE)
            or node.op.may_fail(node)
            or len(added) > MOST_COPIES
        ):
            return False
        (own_row,) = comp.target.at[read.at.index(ir.along(row))].axes
        if known := self.copies[number].get(node) or added.get(node):
            return known.row == own_row
        copy = replace(comp, row=own_row, level=self.groups[number][0].level)
        for source in comp.reads:
            array = root(source.node)
            if array in self.changed or not (
                self.is_read_whole(array) or self._copy(source, copy, number, added)
            ):
                return False
        added[node] = copy
        return True

    def _time(self, copies: Copies, number: int) -> float:
        """For their operations, and for the arrays that the kernel would not otherwise read."""
        before = (*self.groups[number], *self.copies[number].values())
        read = {root(x.node) for comp in copies.values() for x in comp.reads} - copies.keys()
        read -= {root(x.node) for comp in before for x in comp.reads}
        sizes = (ir.byte_count([x]) for x in read if x in self.passed)
        return sum(map(_operations, copies.values())) + sum(
            costs.passing(x, self.footprint) for x in sizes
        )

    def group(self, number: int) -> list[Computation]:
        """With its copies, and without what now only other kernels need."""
        kept, needed = [], set[Node]()
        for comp in reversed([*self.copies[number].values(), *self.groups[number]]):
            if any(y in needed or self.is_read_whole(y) for y in comp.written):
                kept.append(comp)
                needed.update(root(read.node) for read in comp.reads)
        return kept[::-1]


def _operations(comp: Computation) -> float:
    vectors = estimate(product(comp.domain)) * comp.lane_bits / 8 / costs.VECTOR_BYTES
    return vectors * (comp.cost + sum(len(comp.domain) - 1 in read.axes for read in comp.reads))
