"""Skipping the work that a false mask discards.

The cotangent of a minimum is zero but at the winners, and that of a hinge or a cutoff is zero over
most of its domain. Each term of the sums that it leads to is then `select(mask, ..., 0)`. This pass
on a nest's statements puts such sums behind a test of their mask, at the depth where that saves
most. If the mask is made further in, a *probe* first runs just the loops that it depends on.
Nothing that is skipped would have changed a bit, so ties and NaN need no care.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.loops import program
from graphc.loops.program import (
    ROWS,
    Across,
    ActiveLanes,
    AddTo,
    Assign,
    Let,
    Literal,
    Load,
    Local,
    Loop,
    Operation,
    Role,
    Statement,
    own,
)
from graphc.schedule.computations import Computation
from graphc.schedule.stages.context import KernelBuilder
from graphc.schedule.stages.values import Values
from graphc_runtime.dtypes import BOOL, DType
from graphc_runtime.sizes import Size, estimate, names, product, substitute

# In operations on vectors.
TEST, MISPREDICTION, COMPENSATION = 2, 48, 8
LEAST_SAVING = 0.2
MOST_MASKS = 4  # that are tried for one block
_LANES = Role.LANES, Role.EXACT_LANES

Block = list[Statement]


def skipping(
    body: Block, comps: list[Computation], values: Values, builder: KernelBuilder
) -> Block:
    """The statements of the nest of `comps`, with tests where they pay."""
    if not _may_skip(comps, builder):
        return body
    lanes = builder.context.machine.lane_count(max(comp.lane_bits for comp in comps))
    return _Skipper(values.booleans(), values.fresh, lanes, builder.tiles.length).skipping(body)


def skips_turns(comps: list[Computation], axis: int, lane: int, builder: KernelBuilder) -> bool:
    """Whether whole turns of an axis can be skipped, so that its loop had better stay outside."""
    own_nodes = {comp.node for comp in comps}
    read = {x.node for comp in comps for x in comp.reads} - own_nodes
    effects = (x for x in comps if x.kind is not Kind.MAP or x.node in builder.needs_memory)
    masks = {_discarding(comp, read) for comp in effects}
    if len(masks) != 1 or not (mask := masks.pop()) or not _may_skip(comps, builder):
        return False
    first, own_axes = comps[0], ir.varying_axes([mask])
    lanes = builder.context.machine.lane_count(first.lane_bits)
    lengths = [builder.tiles.longest(first, each) for each in range(len(first.domain))]
    count = lengths[lane] if lane in own_axes else 1
    repeats = math.prod(
        n for each, n in enumerate(lengths) if each >= axis and each not in own_axes
    )
    work = sum(comp.cost + len(comp.reads) for comp in comps) * repeats * count / lanes
    expected = _expected(work, TEST * math.ceil(count / lanes), count, density(mask), lanes)
    return axis in own_axes and expected < 2 * work / 3  # since the sums then go through memory


def _may_skip(comps: list[Computation], builder: KernelBuilder) -> bool:
    """A GPU's threads must all reach a sum across them. And reads are moved past writes."""
    is_in_place = any(comp.changes or comp.after or comp.kind is Kind.UPDATE for comp in comps)
    return not (builder.context.machine.has_atomics or is_in_place)


def _discarding(comp: Computation, read: set[Node]) -> Node | None:
    """The mask of a sum's terms, unless they are among those `read` from memory."""
    if comp.node.op is not ir.SUM or (term := comp.operands[0].node) in read:
        return None
    return term.operands[0] if term.op is ir.SELECT and ir.is_zero(term.operands[2]) else None


def _expected(work: float, test: float, count: float, share: float | None, lanes: int) -> float:
    """The cost of a test of `count` elements of a mask, and of the work if any is true."""
    if share is None:  # only where it cannot lose much, whatever the data
        is_safe = count <= lanes and work >= MISPREDICTION + 16 * test
        return test + (work / 2 if is_safe else work)
    chance = min(1, count * share)
    return test + chance * work + min(chance, 1 - chance) * MISPREDICTION


def density(mask: Node, depth: int = 8) -> float | None:
    """About what share of a mask is true, if its structure says."""
    if mask.op in (ir.EQUAL, ir.NOT_EQUAL):
        return _density_of_comparison(mask)
    if not depth or not (mask.op in (ir.AND, ir.OR) or mask.op.is_view(mask)):
        return None
    known = [x for y in mask.operands if (x := density(y, depth - 1)) is not None]
    if mask.op is ir.OR:
        return sum(known) if len(known) == 2 else None
    return min(known, default=None)


def _density_of_comparison(node: Node) -> float | None:
    if node.op is ir.NOT_EQUAL:
        return 0 if node.operands[0] is node.operands[1] else None  # a test for NaN
    for x in (ir.unbroadcast(operand)[0] for operand in node.operands):
        if x.op in (ir.MIN, ir.MAX):
            return 1 / max(1, estimate(product(x.operands[0].shape[a] for a in x.params.axes)))
    return None


class _Choice(NamedTuple):
    cost: float
    body: Block


class _Skipper:
    """`nodes` has what each boolean is an element of."""

    def __init__(
        self, nodes: Mapping[Local, Node], fresh: Callable[[DType], Local], lanes: int, tile: int
    ) -> None:
        self.nodes, self.fresh, self.lanes, self.tile = nodes, fresh, lanes, tile
        self.lets: dict[Local, Let] = {}
        # For each local, the masks that make it zero or false if they are false wherever it looks.
        self.masks: dict[Local, set[Local]] = {}

    def skipping(self, body: Block) -> Block:
        every = list(program.statements(body))
        has_sums = any(isinstance(each, AddTo | Assign) for each in every)
        if not (has_sums and self.nodes) or any(map(program.bounds_of, every)):
            return body
        for each in every:
            if isinstance(each, Let):
                self.lets[each.local] = each
                self.masks[each.local] = self._masks_of(each)
            elif isinstance(each, Assign):
                self.masks[each.local] &= self._idle_under(each)
        return self._best(body, None).body

    def _masks_of(self, let: Let) -> set[Local]:
        local, value, is_mutable = let
        if is_mutable:
            return set(self.nodes) if value == Literal(0) else set()
        if isinstance(value, ActiveLanes):
            return self.masks[value.operand] if value.filler == 0 else set()
        if isinstance(value, Across):
            return self.masks[value.operand]
        own_mask = {local} if local in self.nodes else set()
        return own_mask | (self._through(value) if isinstance(value, Operation) else set())

    def _through(self, operation: Operation) -> set[Local]:
        op, operands, _ = operation
        masks, numbers = [self.masks[x] for x in operands], list(map(self._number, operands))
        if op is ir.AND and operands[0].dtype == BOOL:
            return masks[0] | masks[1]
        if op is ir.SELECT:
            return masks[0] | masks[1] if numbers[2] == 0 else masks[1] & masks[2]
        if op in (ir.ADD, ir.SUBTRACT, ir.NEGATIVE, ir.CAST) or isinstance(op, ir.WeightedSum):
            return set.intersection(*masks)
        if op is ir.MULTIPLY and np.isfinite(numbers).any():
            return masks[0] | masks[1]
        return set()

    def _number(self, local: Local) -> float:
        _, value, is_mutable = self.lets[local]
        return float(value.value) if isinstance(value, Literal) and not is_mutable else np.nan

    def _idle_under(self, effect: Statement) -> set[Local]:
        """The masks whose being false makes it add zero."""
        match effect:
            case AddTo(value=value):
                return self.masks[value]
            case Assign(local, Operation(op, (total, term))) if op is ir.ADD and total == local:
                return self.masks[term]
        return set()

    def _best(self, body: Block, lanes: Loop | None) -> _Choice:
        """`lanes` is the loop over them, if the block is in that."""
        parts = [self._best_inside(each, lanes) for each in body]
        best = _Choice(sum(x.cost for x in parts), [each for x in parts for each in x.body])
        masks = set[Local]().union(*map(self._idle_under, program.statements(body)))
        ranked = sorted(masks, key=lambda x: (density(self.nodes[x]) is None, -x.number))
        tested = (self._tested(body, mask, lanes) for mask in ranked[:MOST_MASKS])
        return min([best, *filter(None, tested)], key=lambda choice: choice.cost)

    def _best_inside(self, statement: Statement, lanes: Loop | None) -> _Choice:
        if not isinstance(statement, Loop):
            return _Choice(self._cost([statement]), [statement])
        cost, body = self._best(statement.body, statement if statement.role in _LANES else lanes)
        return _Choice(self._turns(statement) * cost, [statement._replace(body=body)])

    def _tested(self, body: Block, mask: Local, lanes: Loop | None) -> _Choice | None:
        """The block with what the mask discards behind a test, if that is likely to pay."""
        sources = self._sources(mask)
        kept, idle = self._split(body, mask, sources)
        used = {name for x in sources for size in _sizes(self.lets[x]) for name in names(size)}
        count = float(self.lanes if lanes and names(lanes.variable) & used else 1)
        probe, when = list[Statement](), mask
        loops: Block = [each for each in body if isinstance(each, Loop)]
        if self.lets[mask] in program.statements(loops):
            when = self.fresh(BOOL)
            note = Assign(when, Operation(ir.OR, (when, mask)))
            probe = [Let(when, Literal(False), True), *_probe(loops, sources, used, note)]
            for loop in (x for x in program.statements(probe) if isinstance(x, Loop)):
                count *= self._turns(loop) * (self.lanes if loop.role in _LANES else 1)
        work, test = self._cost(idle), self._cost(probe) + TEST
        expected = _expected(work, test, count, density(self.nodes[mask]), self.lanes)
        if expected > (1 - LEAST_SAVING) * work:
            return None
        branch = Loop(own("once"), 0, (1,), Role.IF_ANY, idle, when=when)
        return _Choice(self._cost(kept) + expected, [*kept, *probe, branch])

    def _sources(self, local: Local) -> set[Local]:
        found, pending = set(), [local]
        while pending:
            if (each := pending.pop()) not in found:
                found.add(each)
                pending += program.locals_read(self.lets[each])
        return found

    def _split(self, body: Block, mask: Local, sources: set[Local]) -> tuple[Block, Block]:
        """The statements that must run in any case, and the others."""
        needed, kept, idle = set(sources), list[Statement](), list[Statement]()
        local = {x.local for x in program.statements(body) if isinstance(x, Let)}

        def must_run(each: Statement) -> bool:
            if isinstance(each, Let):
                # A sum that began outside the block holds more than this mask's terms.
                outer = (x for x in program.locals_read(each) if x not in local)
                is_check = isinstance(each.expression, program.Checked)
                return is_check or any(self.lets[x].is_mutable for x in outer)
            if isinstance(each, AddTo) and each.value not in local:
                return True
            is_read = isinstance(each, Assign) and each.local in needed
            return not isinstance(each, Loop) and (is_read or mask not in self._idle_under(each))

        for statement in reversed(body):
            every = list(program.statements([statement]))
            if (isinstance(statement, Let) and statement.local in needed) or any(
                map(must_run, every)
            ):
                kept.append(statement)
                needed.update(x for each in every for x in program.locals_read(each))
            else:
                idle.append(statement)
        return kept[::-1], idle[::-1]

    def _turns(self, loop: Loop) -> float:
        length = min(self._estimate(stop - loop.start) for stop in loop.stops)
        return -(-length // (self.lanes if loop.role in _LANES else abs(loop.step)))

    def _estimate(self, size: Size) -> int:
        counters = {name: 0 for name in names(size) if isinstance(name, program.OwnName)}
        return estimate(substitute(size, counters | dict.fromkeys(names(ROWS), self.tile)))

    def _cost(self, body: Sequence[Statement]) -> float:
        total = 0.0
        for each in body:
            match each:
                case Loop():
                    total += self._turns(each) * self._cost(each.body)
                case AddTo(access, _, error):
                    total += 2 * (self.lanes if access.shift_varies else 1) + COMPENSATION * bool(
                        error
                    )
                case Let(_, Operation(op)) | Assign(_, Operation(op)):
                    total += op.cost
                case Let(_, Across()):
                    total += costs.ACROSS
                case Let(_, Load(access)):
                    total += self.lanes if access.shift_varies else 1
        return total


def _probe(body: Block, sources: set[Local], used: set[str], note: Assign) -> Iterator[Statement]:
    """The statements that make a mask and `note` it, in those of their loops that change it."""
    for each in body:
        if isinstance(each, Let) and each.local in sources:
            yield each
            if each.local in program.locals_read(note):
                yield note
        elif isinstance(each, Loop) and (inner := list(_probe(each.body, sources, used, note))):
            loops = (x for x in program.statements(inner) if isinstance(x, Loop))
            limits = {name for x in loops for size in (x.start, *x.stops) for name in names(size)}
            is_needed = not names(each.variable).isdisjoint(used | limits)
            yield from [each._replace(body=inner)] if is_needed else inner


def _sizes(let: Let) -> list[Size]:
    if isinstance(let.expression, program.Position):
        return [let.expression.start]
    return [access.offset for access in program.accesses(let)]
