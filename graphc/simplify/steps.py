"""A loop that does what a periodic run of nodes does.

The nodes at one place in each period form a column, and so do their operands. A column of operands
is one node for all steps, or another column of the same step or of an earlier one, or numbers for a
table, or views of such columns. Anything else is stacked, or is `Irregular`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.simplify import repetition
from graphc.simplify.inlining import CACHED_BYTES
from graphc.simplify.moving_parts import Column, Irregular, Lengths, MovingParts, changes
from graphc.simplify.repetition import NodeSequence, Run, is_picking, token
from graphc.simplify.rotation import period, rotation
from graphc_runtime.dtypes import BOOL, INT64, Data

LONGEST_DELAY = 4  # steps, for which a value may be carried


class Step:
    """One step of a run, on variables. `whole` has the nodes that cannot pass into or out of it."""

    def __init__(self, sequence: NodeSequence, run: Run, whole: Set[Node]) -> None:
        self.sequence, self.run, self._whole = sequence, run, whole
        at_end, known = set[Lengths](), -1
        while len(at_end) > known:
            known = len(at_end)
            self._build(MovingParts(self._table, at_end))

    def _build(self, parts: MovingParts) -> None:
        self._parts = parts
        self.saving = self.sequence.saving(self.run)
        self.stacked_bytes = 0  # that each call will copy
        self.values: list[Node] = []  # for each place in the period
        # By the place, from the step's start, of the node that each holds: so these are negative.
        self._carries: dict[int, Node] = {}
        self._initial: dict[int, Node] = {}
        self._xs: dict[Node, Node] = {}  # the variable for a row of each
        self._found: dict[tuple[Node, ...], Node] = {}
        for place in range(self.run.period):
            self.values.append(self._operation(self.column(place)))

    def column(self, place: int) -> Column:
        start, period, _ = self.run
        return self.sequence.nodes[start + place : self.run.stop : period]

    def _operation(self, column: Column) -> Node:
        if any(x.op.prints for x in ir.with_bodies(column[:1])):
            raise Irregular  # a loop would print in another order
        operands, each_params = zip(*map(self.sequence.arranged, column), strict=True)
        if column[0].op is ir.CONTRACTION and (found := changes(each_params)):
            raise Irregular(found)
        sources = list(zip(*operands, strict=True))
        own = list(map(self._operand, sources))
        result = self._parts.operation(column, sources, own, each_params[0])
        return ir.inherit_origin(result, column[len(column) // 2])

    def _operand(self, column: tuple[Node, ...]) -> Node:
        if column not in self._found:
            self._found[column] = self._unified(column)
        return self._found[column]

    def _unified(self, column: tuple[Node, ...]) -> Node:
        sequence, (start, period, steps) = self.sequence, self.run
        usual = column[steps // 2]
        if usual is column[-1] is column[0] and not changes(column):
            self._require_earlier(column)
            return usual
        if usual.op is not ir.BROADCAST and sequence.index.get(usual, -1) >= start:
            return self._own(column, sequence.index[usual] - start - steps // 2 * period)
        if is_picking(usual) or usual.op is ir.CONSTANT:
            if unlike := changes(list(map(token, column))):
                raise Irregular(unlike)
            return self._operation(column) if usual.operands else self._parts.constant(column)
        self._require_earlier(column)
        if 2 * len(found := changes(column)) < steps:  # it stays the same for long stretches
            raise Irregular(found)
        if found := changes([x.type for x in column]):
            raise Irregular(found)
        if usual.members or not self._whole.isdisjoint(column):
            raise Irregular
        self.saving -= steps * repetition.COPY_WORK
        self.stacked_bytes += ir.byte_count(column)
        return self._row_of(ir.inherit_origin(ir.stack(column, 0), usual))

    def _require_earlier(self, column: Column) -> None:
        """What a loop is given must not depend on it."""
        start, period, _ = self.run
        latest = (self.sequence.ready.get(x, -1) for x in column)
        if late := {(place - start) // period + 1 for place in latest if place >= start}:
            raise Irregular(sorted(late))

    def _own(self, column: Column, place: int) -> Node:
        """The nodes at this place from each step's start, in that step or before it."""
        index, (start, period, _) = self.sequence.index, self.run
        places = range(place, place + len(column) * period, period)
        pairs = enumerate(zip(column, places, strict=True))
        if wrong := [k for k, (x, at) in pairs if at >= 0 and index.get(x) != start + at]:
            raise Irregular([*wrong, *(k + 1 for k in wrong)])
        if place >= 0:
            return self.values[place]
        if place < -LONGEST_DELAY * period:
            raise Irregular
        first = self.passed(place % period)
        for step, at in enumerate(range(place, 0, period)):
            x = column[step]
            is_given = x.type == first.type and self.sequence.ready.get(x, -1) < start
            if not is_given or self._initial.setdefault(at, x) is not x:
                raise Irregular([step + 1])
            self._carries.setdefault(at, ir.variable_like(x, "carry"))
        return self._carries[place]

    def passed(self, place: int) -> Node:
        """The first node of a column that is to leave its step."""
        column = self.column(place)
        if column[0].members or not self._whole.isdisjoint(column):
            raise Irregular
        if found := changes([x.shape for x in column]):
            raise Irregular(found)
        return column[0]

    def fuses_unrolled(self) -> bool:
        """Whether it works element by element on large arrays, or on numbers, of which `vmap` may
        make such arrays. Unrolled, a tile then takes all the steps, and so does its gradient."""
        carries = list(self._carries.values())
        arrays = (
            x for x in self.sequence.nodes[self.run.start : self.run.part(0, 1).stop] if x.ndim
        )
        if not all(isinstance(x.op, ir.Elementwise) for x in arrays):
            return False
        is_named = not all(isinstance(size, int) for x in carries for size in x.shape)
        is_large = is_named or ir.byte_count(carries) > CACHED_BYTES
        return is_large or all(isinstance(x.op, ir.Elementwise) and not x.ndim for x in self.values)

    def _table(self, data: Data) -> Node:
        return self._row_of(ir.constant(data))

    def _row_of(self, x: Node) -> Node:
        if ir.is_repeated(x, 0):
            return ir.restrict(x, range(1, x.ndim))
        return self._xs.setdefault(x, ir.variable("slice", x.dtype, x.shape[1:]))

    def rolled(
        self, wanted: Iterable[Node], tidy: Callable[[list[Node], int], list[Node]], since: int
    ) -> dict[Node, Node]:
        """What stands for each of the run's nodes that is wanted outside it. `tidy` is given the
        step's results, which were made from the serial `since` on."""
        start, length, steps = self.run
        kept: dict[Node, int] = {}
        collected: dict[int, dict[int, Node]] = defaultdict(dict)
        for node in wanted:
            step, place = divmod(at := self.sequence.index[node] - start, length)
            if at - length * steps in self._carries:
                kept[node] = at - length * steps
            else:
                collected[place][step] = node
        if any(list(each) == [steps - 1] for each in collected.values()):
            raise Irregular([steps - 1])  # sooner done again than handed on by every step
        carries = list(self._carries.values())
        following = [self._carries.get(at + length) or self.values[at] for at in self._carries]
        initial, ys = [self._initial[at] for at in self._carries], []
        is_stacked = {
            place: 2 * len(each) >= steps or not ir.is_long(self.values[place])
            for place, each in collected.items()
        }
        for place, each in collected.items():
            self.passed(place)
            if is_stacked[place]:
                ys.append(self.values[place])
            else:
                state = self._collecting(self.values[place], list(each))
                for own, x in zip((initial, carries, following), state, strict=True):
                    own.append(x)
        outputs = tidy([*following, *ys], since)
        last, stacks = _loop(steps, carries, self._xs, outputs, initial)
        found = {node: last[list(self._carries).index(at)] for node, at in kept.items()}
        others, stacked = iter(last[len(self._carries) :]), iter(stacks)
        for place, each in collected.items():
            whole = next(stacked if is_stacked[place] else others)
            rows = each.items() if is_stacked[place] else enumerate(each.values())
            found |= {node: ir.pick(whole, 0, row) for row, node in rows}
        return found

    def _collecting(self, value: Node, steps: list[int]) -> tuple[Node, Node, Node]:
        """The first value, the variable and the next value of a carry with a row for each of these
        steps, and one for all others to overwrite."""
        rows = np.full(self.run.steps, len(steps), INT64)
        rows[steps] = range(len(steps))
        zeros = ir.full(0, value.dtype, (len(steps) + 1, *value.shape))
        patch = ir.Patch(value, ir.full(True, BOOL, ()), (self._table(rows),), ir.Place((0,)))
        return zeros, (carry := ir.variable_like(zeros, "carry")), patch.on(carry)


def _loop(
    steps: int, carries: list[Node], xs: dict[Node, Node], outputs: list[Node], initial: list[Node]
) -> tuple[list[Node], list[Node]]:
    def step(now: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        values = dict(zip((*carries, *xs.values()), (*now, *rows), strict=True))
        found = ir.substitute(outputs, values)
        return found[: len(now)], found[len(now) :]

    if (count := period(rotation(carries, outputs[: len(carries)]))) > 1:
        return ir.unrolled_loop(ir.LoopSpec(steps), step, initial, list(xs), count)
    return ir.loop(ir.LoopSpec(steps), step, initial, list(xs))
