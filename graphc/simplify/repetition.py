"""Finding where a trace repeats itself, as it does in a Python loop.

Each node gets a token, which says what it does and at which of the user's lines, but not where it
slices or with which numbers. In the order of tracing, a loop is then a periodic run of tokens.
`rolling.py` tests whether the operands repeat as well.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.ir import Node

FEWEST_STEPS = 8
MOST_PERIODS = 12  # that are tried
# About what compiling takes, in operations on single numbers.
ARRAY_WORK, COPY_WORK, STAGE_WORK = 2, 8, 25
WORTHWHILE = 1500  # less takes under a second, and unrolled it may fuse with what is around it


class Run(NamedTuple):
    """`steps` times `period` nodes of a sequence."""

    start: int
    period: int
    steps: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.steps

    def part(self, first: int, end: int) -> "Run":
        return Run(self.start + first * self.period, self.period, end - first)


def in_traced_order(
    outputs: Sequence[Node], since: int, originals: Mapping[int, int]
) -> dict[Node, int]:
    """The nodes from the serial `since` on, with the serial that each had before it was rebuilt."""
    times: dict[Node, int] = {}
    order = ir.topological(outputs, since)
    needed: dict[Node, int] = {}  # by its first reader
    for node in reversed(order):
        own = originals.get(node.serial, node.serial)
        times[node] = time = min(own, needed.get(node, own))
        for x in node.operands:
            needed[x] = min(time, needed.get(x, time))
    return {x: times[x] for x in sorted(order, key=lambda x: (times[x], x.serial))}


def token(node: Node) -> Hashable:
    """What a node has in common with the one that stands for it in every other step."""
    op, params = node.op, node.params
    if op is ir.SLICE:
        params = params.axis, params.step
    elif isinstance(op, ir.Update) and not params.indexed:
        params = params._replace(windows=tuple((x.axis, x.step) for x in params.windows))
    elif op in (ir.BROADCAST, ir.RESHAPE, ir.CONSTANT):
        params = getattr(params, "to_axes", ())
    elif op is ir.COMBINATION:
        params = tuple(sorted(params.weights))
    elif op is ir.CONTRACTION:
        params = frozenset(params.operand_labels), params.result, frozenset(params.factors)
    return op, params, node.dtype, *[size == 1 for size in node.shape]


def work(node: Node) -> int:
    if isinstance(node.op, ir.Elementwise):
        return ARRAY_WORK if node.ndim else 1
    if node.op is ir.RULED_CALL:  # a solver, which is some loops once it is opened
        return WORTHWHILE
    if body := node.op.body(node):
        return STAGE_WORK + sum(work(x) for x in body.nodes if not x.op.body(x))
    if node.op.kind in (ir.Kind.COPY, ir.Kind.UPDATE):
        return COPY_WORK
    return STAGE_WORK * (node.op.kind not in (ir.Kind.MAP, ir.Kind.RESULT, None))


class NodeSequence:
    """The nodes that may be part of a step. Left out are leaves, broadcasts, what occurs too
    seldom, and views of those: a step finds them through its operands."""

    def __init__(self, order: Sequence[Node], outputs: Sequence[Node]) -> None:
        tokens = {x: _marked(x) for x in order if x.operands and x.op is not ir.BROADCAST}
        counts, numbers = Counter(tokens.values()), dict[Hashable, int]()
        self.order, self.outputs = order, outputs
        self.index: dict[Node, int] = {}
        self.ready: dict[Node, int] = {}  # the latest index that a node depends on
        for node in order:
            is_frequent = node in tokens and counts[tokens[node]] >= FEWEST_STEPS
            if is_frequent and (not is_picking(node) or node.operands[0] in self.index):
                self.ready[node] = self.index[node] = len(self.index)
            else:
                self.ready[node] = max((self.ready.get(x, -1) for x in node.operands), default=-1)
        self.nodes = list(self.index)
        self._tokens = np.array([numbers.setdefault(tokens[x], len(numbers)) for x in self.nodes])
        self._work = np.cumsum([0, *map(work, self.nodes)])
        self._readers = Counter(ir.unbroadcast(x)[0] for y in order for x in y.operands)

    def saving(self, run: Run) -> int:
        """The work of compiling all steps but one."""
        is_long = run.steps >= FEWEST_STEPS
        return int(self._work[run.stop] - self._work[run.start + run.period]) if is_long else 0

    def runs(self) -> list[tuple[Run, int]]:
        """Those worth rolling, the best first; each with how far its start could move on."""
        found = [x for period in self._periods() for x in self._runs(period)]
        return sorted(found, key=lambda pair: -self.saving(pair[0]))

    def _periods(self) -> list[int]:
        """Some phrase of 32 tokens occurs once in a step, as a rule. Operands may take turns, as
        in a swap, so multiples are tried too."""
        phrases = self._tokens.astype(np.uint64)
        for length in (1, 2, 4, 8, 16):
            phrases = phrases[:-length] * np.uint64(1_000_003**2 + 2 * length) + phrases[length:]
        last: dict[int, int] = {}
        gaps: dict[int, Counter[int]] = defaultdict(Counter)
        for place, each in enumerate(phrases.tolist()):
            gaps[place - last.get(each, place)][each] += 1
            last[each] = place
        counts = {gap: max(each.values()) for gap, each in gaps.items() if gap}
        likely = [gap for gap, count in counts.items() if count >= FEWEST_STEPS // 2]
        likely = sorted(likely, key=lambda gap: -gap * counts[gap])[:MOST_PERIODS]
        return sorted({gap * turns for gap in likely for turns in (1, 2, 3, 4)})

    def _runs(self, period: int) -> Iterator[tuple[Run, int]]:
        repeats = self._tokens[:-period] == self._tokens[period:]
        ends = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in ends[ends[:, 1] - ends[:, 0] >= (FEWEST_STEPS - 1) * period].tolist():
            steps, slack = divmod(stop + period - start, period)
            if self.saving(run := Run(start, period, steps)) >= WORTHWHILE:
                yield run, slack

    def arranged(self, node: Node) -> tuple[Sequence[Node], Any]:
        """Its operands and parameters, in an order that the hashes of nodes have no part in."""

        def age(x: Node) -> tuple[bool, int, ir.Axes]:
            x, axes = ir.unbroadcast(x)
            return self._readers[x] < FEWEST_STEPS, self.index.get(x, -1), axes

        if node.op is ir.COMBINATION:
            terms = sorted(ir.terms_of(node), key=lambda term: (term[0], age(term[1])))
            return [x for _, x in terms], node.op.Params(tuple(w for w, _ in terms))
        if node.op is ir.CONTRACTION:
            (a, b), (left, right, result, factors) = node.operands, node.params
            if (right, age(b)) < (left, age(a)):
                return (b, a), node.op.Params(right, left, result, factors[::-1])
        commutes = isinstance(node.op, ir.Elementwise) and node.op.commutes
        return sorted(node.operands, key=age) if commutes else node.operands, node.params


def is_picking(node: Node) -> bool:
    return node.op in (ir.SLICE, ir.RESHAPE, ir.TRANSPOSE, ir.BROADCAST)


def _marked(node: Node) -> Hashable:
    # A factor that is known to be zero ends a derivative, which one from a table would not.
    is_zeroed = node.op is ir.MULTIPLY and any(map(ir.is_zero, node.operands))
    origin = ir.origin_of(node)
    return token(node), len(node.operands), is_zeroed, origin and origin[:2]
