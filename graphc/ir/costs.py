"""The cost model: what operations, bytes and code cost, and a record of the choices made by it.

Time is counted in operations on one vector. The figures are those of a recent CPU, to within a
factor of about two, which is enough: where two ways cost about the same, either will do.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from graphc.ir.node import Kind, Node
from graphc.ir.ops.arithmetic import COMBINATION, MULTIPLY
from graphc.ir.ops.contraction import label_groups, label_sizes
from graphc.ir.ops.elementwise import Elementwise
from graphc.ir.ops.indexing import GATHER
from graphc.ir.ops.layout import BROADCAST, Layout
from graphc.ir.origins import origin_of
from graphc.ir.passes import side_table
from graphc_runtime.errors import Origin
from graphc_runtime.sizes import Shape, estimate

T = TypeVar("T")

VECTOR_BYTES = 32  # that schedules assume; the C compiler chooses the true width
STRIDED = 6  # an access whose lanes are not neighbours in memory
ACROSS = 8  # joining the lanes of a vector
NEST = 12  # starting a loop nest or calling a template: its operations, and also its statements
RUN_BYTES = 56  # each run of the lanes' loop costs as much again as so many bytes of it
EDGE_BYTES = 192  # and so many more if it has guards, for the slow vectors at their edges
# For data of up to so many bytes, what it costs to read or write a vector of it.
LEVELS = (512 << 10, 1.0), (32 << 20, 2.5), (math.inf, 8.0)
DEAR_BYTES = 64 << 20  # an array of this size is charged double, for the memory that it takes
HALO_ROWS = 32  # in a tile with halos, if they fit
THREADS = 8  # that are taken to share a cache
STATEMENTS = 3000  # so much code must halve the time to be worth compiling


class Estimate(NamedTuple):
    time: float
    statements: int = 0

    @property
    def price(self) -> float:
        """C compilers take more than linear time in the length of a function."""
        return self.time * (1 + (self.statements / STATEMENTS) ** 2)


class Decision(NamedTuple):
    subject: str
    origin: Origin | None
    options: list[tuple[str, Estimate]]  # the chosen one first


def cheapest(subject: str, node: Node, options: Mapping[str, tuple[T, Estimate]]) -> T:
    """Of some named options, the first at the lowest price. `explain` will give the reasons, and
    the node's line."""
    ranked = sorted(options, key=lambda name: options[name][1].price)
    if len(ranked) > 1:
        decisions = side_table("decisions")
        decisions[len(decisions)] = Decision(
            subject, origin_of(node), [(x, options[x][1]) for x in ranked]
        )
    return options[ranked[0]][0]


def decisions() -> list[Decision]:
    """Those of the running pass."""
    return list(side_table("decisions").values())


def moving(count: float, footprint: float) -> float:
    """To read or write so many bytes, out of a set of that size which is gone through in turn."""
    return count / VECTOR_BYTES * next(cost for size, cost in LEVELS if footprint <= size)


def in_scratch(count: int, tile_bytes: int) -> float:
    """`moving`, for one thread's tile. Beyond its own cache, all threads' tiles share the next."""
    return moving(count, tile_bytes if tile_bytes <= LEVELS[0][0] else THREADS * tile_bytes)


def passing(size: int, footprint: int) -> float:
    """To read an array that an earlier kernel wrote, among others of this total size. To write it
    costs twice that."""
    return moving(size, footprint) * (1 + size / DEAR_BYTES)


def in_lanes(operations: float, length: int, lanes: int, across: int = 0) -> float:
    """For each element of a loop over vectors, after which so many results are joined."""
    vectors = math.ceil(max(1, length) / lanes)
    return ((operations + 2) * (vectors + 0.25) + ACROSS * across) / max(1, length)


def of_nodes(nodes: Iterable[Node]) -> Estimate:
    """Of part of a graph, taken to be tiled so that it stays in cache."""
    each = list(map(_of_node, nodes))
    return Estimate(sum(x.time for x in each), sum(x.statements for x in each))


def _of_node(node: Node) -> Estimate:
    op, own = node.op, _vectors(node.shape, node)
    if not node.operands or node.members or op.kind is Kind.RESULT:
        return Estimate(0)
    if isinstance(op, Elementwise):
        count = max(1, len(node.operands) - 1)
        fused = sum(x.op is MULTIPLY for x in node.operands) if op is COMBINATION else 0
        return Estimate(own * op.cost * max(0, count - fused), min(op.cost, NEST) * count)
    if op.kind is Kind.UPDATE:  # in place, as a rule
        return Estimate(2 * _vectors(node.operands[1].shape, node) + NEST, NEST)
    given = sum(_vectors(x.shape, x) for x in node.operands)
    if op is BROADCAST:  # its readers are in another nest than its operand
        (x,) = node.operands
        while x.op.is_view(x):
            (x,) = x.operands
        return Estimate(given + own + NEST if x.operands and x.ndim and 1 not in node.shape else 0)
    if op.kind is Kind.COPY:
        return Estimate(2 * given, len(node.operands))
    if isinstance(op, Layout):
        return Estimate(2 * own * len(op.guarded_axes(node)))
    if op.kind is Kind.PRODUCT:
        return Estimate(2 * own + given + _of_terms(node), NEST)
    if op is GATHER or op.kind is Kind.SCATTER:
        picked = node if op is GATHER else node.operands[0]
        row = picked.shape[node.operands[1].ndim :]
        is_wide = sum(map(estimate, row[-1:])) * picked.dtype.itemsize >= VECTOR_BYTES
        runs = _vectors(picked.shape, picked) if is_wide else math.prod(map(estimate, picked.shape))
        return Estimate(2 * runs + NEST, NEST)
    return Estimate(2 * (given + own) + NEST, NEST)


def _of_terms(contraction: Node) -> float:
    """A template keeps its sums in registers, but fills them badly if a side is very short."""
    (batch, *groups), sizes = label_groups(contraction), label_sizes(contraction)
    terms = _vectors(tuple(sizes.values()), contraction)
    if batch or not (groups[0] and groups[1]):
        return 3 * terms + NEST
    shortest = min(math.prod(estimate(sizes[label]) for label in group) for group in groups)
    return terms * (1 + 2 / max(1, shortest)) + 3 * NEST


def _vectors(shape: Shape, node: Node) -> float:
    """How many it takes to go through a shape, with lanes along its longest axis."""
    *others, longest = sorted(map(estimate, shape)) or [1]
    return math.prod(others) * math.ceil(longest * max(4, node.dtype.itemsize) / VECTOR_BYTES)
