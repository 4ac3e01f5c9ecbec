"""Which small axes to unroll.

Axes that operations tie to one another form a family, which is unrolled whole or not at all.
Unrolling may pay where an axis is too short to fill a vector, or where the graph picks it apart:
slices and the zeros of a basis then cost nothing. Families that meet in a node form a region, and
the cost model weighs each region by itself, unrolled against rolled.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphc import ir
from graphc.ir import Axes, Node, costs
from graphc.simplify.union_find import UnionFind
from graphc.simplify.unroll import unroll
from graphc_runtime.dtypes import BOOL, Data
from graphc_runtime.sizes import estimate

SHORT = 4  # a shorter axis is always tried; one of this size, if the graph has a longer one
LONGEST = 32  # that is tried if the graph picks it apart
ATTEMPT = 30_000  # the nodes that a trial may build before they fold: this bounds our own time

Axis = tuple[Node, int]


@dataclass
class _Region:
    nodes: list[Node] = field(default_factory=list)
    limits: list[int] = field(default_factory=list)  # on its families' sizes; the last is on trial
    tried: dict[str, tuple[int, costs.Estimate]] = field(default_factory=dict)

    def accepts(self, unrolled: list[Node]) -> bool:
        """Whether the trial has beaten staying rolled. If not, the next limit is due."""
        found, limit = costs.of_nodes(unrolled), self.limits[-1]
        self.tried[f"unroll axes of up to {limit}"] = limit, found
        if found.price >= self.tried["stay rolled"][1].price:
            self.limits.pop()
        return self.limits[-1] == limit


class _Overdrawn(Exception):
    """The region whose trial has made too much code to win."""


class _Allowance:
    def __init__(self, regions: list[_Region]) -> None:
        on_trial = [region for region in regions if region.limits[-1] > 1]
        self._regions = {node: region for region in on_trial for node in region.nodes}
        self._left = {id(x): 2 * costs.STATEMENTS + 2 * len(x.nodes) for x in on_trial}

    def spend(self, node: Node, count: int) -> None:
        if region := self._regions.get(node):
            self._left[id(region)] -= count
            if self._left[id(region)] < 0:
                raise _Overdrawn(region)


def unroll_small_axes(outputs: Sequence[Node], is_loop_body: bool) -> list[Node]:
    """The same values, with those families unrolled for which it pays, and no axes of size one."""
    order = ir.topological(outputs)
    sizes = _family_sizes(order, is_loop_body)
    # Pieces of these would only be put together again, and the whole array copied at every step.
    changed = ir.changed_arrays(order)
    whole = ir.views_of(order, changed).keys() - ir.read_directly(order, outputs) if changed else ()
    regions = _regions(order, sizes)

    def axes_of(node: Node, limit: int) -> Axes:
        lengths = () if node.members or node in whole else enumerate(node.shape)
        return tuple(a for a, n in lengths if n == 1 or sizes.get((node, a), math.inf) <= limit)

    for region in regions:
        time, statements = costs.of_nodes(region.nodes)
        region.tried["stay rolled"] = 1, costs.Estimate(time + costs.NEST, statements)
        # What a step hands on does not fold away.
        carried = [x for x in set(outputs).intersection(region.nodes) if is_loop_body]
        while (limit := region.limits[-1]) > 1:
            own = {x: axes_of(x, limit) for y in region.nodes for x in (y, *y.operands)}
            if (
                _pieces(region.nodes, own) <= ATTEMPT
                and 3 * _pieces(carried, own) <= costs.STATEMENTS
            ):
                break
            region.limits.pop()
    while True:
        limits = {node: region.limits[-1] for region in regions for node in region.nodes}
        axes = {x: axes_of(x, limits.get(x, 1)) for x in order}
        try:
            unrolled, sources = unroll(order, outputs, axes, _Allowance(regions).spend)
        except _Overdrawn as error:
            error.args[0].limits.pop()
            continue
        made = defaultdict(list)
        for node in ir.topological(unrolled) if regions else ():
            made[sources.get(node, node)].append(node)
        on_trial = (region for region in regions if region.limits[-1] > 1)
        if all([x.accepts([new for old in x.nodes for new in made[old]]) for x in on_trial]):  # noqa: C419
            break
    for region in regions:
        largest = max(region.nodes, key=ir.element_count)
        costs.cheapest(f"Short axes around {largest.type}", largest, region.tried)
    return unrolled


def _regions(order: list[Node], sizes: dict[Axis, int]) -> list[_Region]:
    """Each has the nodes that have an axis of its families, and those that read them."""
    own = {node for node, _ in sizes}
    joined, regions = UnionFind(), defaultdict[Hashable, _Region](_Region)
    touched = [node for node in order if node in own or not own.isdisjoint(node.operands)]
    for node in touched:
        for x in own.intersection(node.operands):
            joined.join(x, node)
    for node in touched:
        regions[joined.find(node)].nodes.append(node)
    for region in regions.values():
        region.limits = sorted(
            {1, *(sizes.get((x, a), 1) for x in region.nodes for a in range(x.ndim))}
        )
    return list(regions.values())


def _family_sizes(order: list[Node], is_loop_body: bool) -> dict[Axis, int]:
    """For each axis that is worth unrolling, the size of the longest in its family."""
    sizes = {
        (node, axis): size
        for node in order
        for axis, size in enumerate(node.shape)
        if isinstance(size, int) and 1 < size <= LONGEST
    }
    # With no longer axis to run along, lanes are best left one that fills a vector. In a loop that
    # holds even for the axis of a basis, whose zeros the carries soon fill in.
    computed = (node for node in order if node.operands and not isinstance(node.op, ir.Layout))
    has_longer = any(estimate(size) > SHORT for node in computed for size in node.shape)
    families, picked = UnionFind(), []
    for node in order if sizes else ():
        for tie in _ties(node):
            members = [axis for axis in tie if axis in sizes]
            for member in members[1:]:
                families.join(members[0], member)
        is_basis_in_lanes = is_loop_body and not has_longer and not node.operands
        picked += [] if is_basis_in_lanes else _picked_apart(node)
    longest: dict[Hashable, int] = {}
    for axis, size in sizes.items():
        longest[families.find(axis)] = max(size, longest.get(families.find(axis), 0))
    worthwhile = {family for family, size in longest.items() if size < SHORT + has_longer}
    worthwhile.update(map(families.find, picked))
    # A routine would only have the pieces put together again.
    routines = (node for node in order if node.op.kind is ir.Kind.ROUTINE)
    blocks = (x for node in routines for x in (*node.operands, *ir.results(node)))
    worthwhile -= {families.find((x, axis)) for x in blocks for axis in range(x.ndim)}
    worthwhile -= set(map(families.find, (*_grid_axes(order), *_convolved_axes(order))))
    return {x: longest[families.find(x)] for x in sizes if families.find(x) in worthwhile}


def _ties(node: Node) -> Iterator[list[Axis]]:
    """Sets of axes, of the node and its operands, that are unrolled together."""
    ties: dict[Hashable, list[Axis]] = {}
    for member, labels in zip((*node.operands, node), node.op.axis_labels(node), strict=True):
        for axis, label in enumerate(labels):
            ties.setdefault(label, []).append((member, axis))
    return iter(ties.values())


def _picked_apart(node: Node) -> list[Axis]:
    if isinstance(node.op, ir.Layout) and isinstance(node.op, ir.AlongAxis):
        return [(x, node.params.axis) for x in (node, *node.operands)]
    if node.op is ir.CONTRACTION:
        sparse = (x for x in node.operands if x.op is ir.CONSTANT and _is_sparse(x.params.data))
        return [(x, axis) for x in sparse for axis in range(x.ndim)]
    is_mask = node.op is ir.IOTA or (node.op is ir.CONSTANT and node.dtype == BOOL)
    return [(node, axis) for axis in range(node.ndim)] if is_mask else []


def _is_sparse(data: Data) -> bool:
    return bool(2 * np.count_nonzero(data) < data.size)


def _grid_axes(order: list[Node]) -> list[Axis]:
    """If the graph is a stencil over several axes, those. Each row would get a nest of its own."""
    shifted = []
    for node in order:
        if node.op in (ir.SLICE, ir.PAD) and node.params.step == 1:
            axis = node.params.axis
            part, whole = sorted(estimate(x.shape[axis]) for x in (node, *node.operands))
            shifted += [(node, axis)] * (part > 2 * SHORT and whole - part <= SHORT)
    return shifted if len({axis - node.ndim for node, axis in shifted}) > 1 else []


def _convolved_axes(order: list[Node]) -> list[Axis]:
    """Those of windows that a product or an overlap-add takes whole."""
    takers = (node for node in order if node.op is ir.CONTRACTION or node.op is ir.OVERLAP_ADD)
    patches = (
        x for y in takers for x in y.operands if ir.OVERLAP_ADD is y.op or x.op is ir.WINDOWS
    )
    return [(x, axis) for x in patches for axis in range(x.ndim)]


def _pieces(order: list[Node], axes: dict[Node, Axes]) -> int:
    """How many nodes unrolling would build."""
    total = 0
    for node in order:
        if node.op.kind is ir.Kind.PRODUCT:
            labelled = zip(node.operands, node.op.axis_labels(node), strict=False)
            sizes = list(
                {labels[a]: x.shape[a] for x, labels in labelled for a in axes[x]}.values()
            )
        else:
            sizes = [node.shape[axis] for axis in axes[node]]
        total += math.prod(size for size in sizes if isinstance(size, int))
    return total
