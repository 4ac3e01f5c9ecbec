"""Outlining: the calls of a jitted function that made equal graphs become calls of one body.

Each call is traced in place, as any Python function is, so its effects, its errors and the views
that it returns are Python's own. The trace notes only when each began and ended. What the calls
have in common, such as a factorisation, stays outside them and is computed once.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.simplify.repetition import in_traced_order

FEWEST_CALLS = 32  # fewer compile quickly, and do better to fuse with what is around them
COMMON = 16  # what so many calls read is no longer their own


class TracedCall(NamedTuple):
    depth: int  # how many traces enclose it
    name: str
    start: int  # the serials of the nodes that it made
    stop: int


class _Cut(NamedTuple):
    """What one call made, and the nodes at which that is cut from the rest."""

    inside: list[Node]
    operands: list[Node]
    results: list[Node]


@ir.as_a_pass("simplifying")
def outline(
    outputs: Sequence[Node], calls: Iterable[TracedCall], originals: Mapping[int, int]
) -> list[Node]:
    """`originals` has, by serial, the serial that a node had before it was rebuilt."""
    functions = defaultdict(list)
    for call in sorted(calls):  # outer ones first
        functions[call.depth, call.name].append(call)
    repeated = [each for each in functions.values() if len(each) >= FEWEST_CALLS]
    if not repeated:
        return list(outputs)
    graph = _Graph(outputs, min(each[0].start for each in repeated), originals)
    for each in repeated:
        graph.share(each)
    outlined = graph.rebuilt(outputs)
    ir.check_pass("outlining", outputs, outlined)
    return outlined


class _Graph:
    """The nodes in the order in which they were traced. Broadcasts, which cost nothing, are left
    out, and are built again for each reader."""

    def __init__(self, outputs: Sequence[Node], since: int, originals: Mapping[int, int]) -> None:
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        self._times = in_traced_order(outputs, since, originals)
        self._factors = masked_factors(list(self._times))
        self._order = [node for node in self._times if node.op is not ir.BROADCAST]
        for node in self._order:
            for x in _sources(node):
                self._readers[x].append(node)
        self._outputs = {ir.unbroadcast(y)[0] for y in outputs}
        self._inside: set[Node] = set()
        self._calls: dict[Node, tuple[_Cut, ir.Body, str]] = {}  # by the last node of each

    def share(self, calls: Sequence[TracedCall]) -> None:
        """Choose among the calls of one function."""
        parts = [part for part in map(self._made_by, calls) if self._inside.isdisjoint(part)]
        reads = Counter(x for part in parts for x in {x for y in part for x in _sources(y)})
        common = {x for x, count in reads.items() if count >= COMMON}
        cuts = defaultdict(list)
        for cut in filter(self._is_clean, (self._cut(part, common) for part in parts)):
            cuts[_body(cut)].append(cut)
        for body, equal in cuts.items():
            for cut in equal if len(equal) >= FEWEST_CALLS else ():
                self._inside.update(cut.inside)
                self._calls[cut.inside[-1]] = cut, body, calls[0].name

    def rebuilt(self, outputs: Sequence[Node]) -> list[Node]:
        new: dict[Node, Node] = {}
        for node in self._order:
            if node in self._calls:
                cut, body, name = self._calls[node]
                call = ir.CALL(*(new.get(x, x) for x in cut.operands), body=body, name=name)
                new |= zip(cut.results, ir.results(ir.inherit_origin(call, node)), strict=True)
            elif node not in self._inside:
                new[node] = ir.rebuild(node, _replaced(node.operands, new))
        return _replaced(outputs, new)

    def _time(self, node: Node) -> tuple[int, int]:
        return self._times.get(node, node.serial), node.serial

    def _made_by(self, call: TracedCall) -> list[Node]:
        ends = (bisect.bisect(self._order, (t, -1), key=self._time) for t in call[2:])
        return self._order[slice(*ends)]

    def _cut(self, part: list[Node], common: Set[Node]) -> _Cut:
        outside = {x for x in part if x in common or not x.operands}
        for node in reversed(part):
            if node in outside:
                outside.update(_sources(node))
        for node in part:  # each call may take another row of a common array
            if node.op.is_view(node) and all(x in common or x in outside for x in _sources(node)):
                outside.add(node)
        inside = dict.fromkeys(x for x in part if x not in outside)
        read = dict.fromkeys(x for y in inside for x in _sources(y) if x not in inside)
        leaves = [x for x in read if not x.operands and x.op is not ir.VARIABLE]
        others = sorted(read.keys() - leaves, key=lambda x: (x not in common, self._time(x)))
        results = [
            x
            for x in inside
            if x in self._outputs or not all(y in inside for y in self._readers[x])
        ]
        # A factor that is known to be zero ends a derivative, which an operand would not.
        own = [x for x in leaves if x not in common and not ir.is_zero(x)]
        return _Cut(list(inside), [*others, *own], results)

    def _is_clean(self, cut: _Cut) -> bool:
        """Whether it parts no tuple from its results, and no derivative from its mask."""
        ends = *cut.operands, *cut.results
        return bool(cut.results) and not any(x.members or x in self._factors for x in ends)


def masked_factors(order: Sequence[Node]) -> set[Node]:
    """The derivatives whose masks a contraction will read. They would not pass into a body."""
    factors: set[Node] = set()
    for node in reversed(order):
        if node in factors or node.op is ir.CONTRACTION:
            factors.update(_mask_sources(node))
    return {x for x in factors if ir.mask_of(x)}


def _body(cut: _Cut) -> ir.Body:
    # `Body.of` would walk back through all the earlier calls.
    parameters = ir.parameters_for(cut.operands)
    new = dict(zip(cut.operands, parameters, strict=True))
    for node in cut.inside:
        new[node] = ir.rebuild(node, _replaced(node.operands, new))
    origins = {new[x]: origin for x in cut.inside if (origin := ir.origin_of(x))}
    return ir.Body(parameters, tuple(new[x] for x in cut.results), origins)


def _sources(node: Node) -> list[Node]:
    return [ir.unbroadcast(x)[0] for x in node.operands]


def _mask_sources(node: Node) -> Sequence[Node]:
    if node.op is not ir.CONTRACTION:
        return node.op.mask_sources(node)
    pairs = zip(node.operands, node.params.factors, strict=False)
    return [x for x, factor in pairs if factor is not ir.Factor.VALUE]


def _replaced(nodes: Iterable[Node], new: Mapping[Node, Node]) -> list[Node]:
    return [
        ir.rebuild(x, _replaced(x.operands, new)) if x.op is ir.BROADCAST else new.get(x, x)
        for x in nodes
    ]
