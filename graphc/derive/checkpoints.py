"""Reverse mode through a loop whose history is too long to keep, or of a length that is not known.

Its steps are cut into segments, and only one segment's residuals exist at a time. That segment is
computed from a *checkpoint*, a copy of the states at its start. If there are more segments than
room for checkpoints, they are spaced much as Griewank's binomial schedule would space them (1992).
So memory is fixed before a call runs. A step is computed once or twice more for tens of segments,
three times for hundreds, and four for thousands.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from graphc import ir
from graphc.derive.segments import Span, never_empty, record, row, undo, unset_rows, with_row
from graphc.derive.transposed_steps import Pair, Transposition
from graphc.ir import LoopSpec, Node
from graphc_runtime.dtypes import INT64
from graphc_runtime.sizes import Size, estimate, is_never_negative, product

BUDGET = 256 << 20  # bytes of one loop's history
ASKED_BUDGET = 64 << 10  # for a loop under `gc.checkpoint`
# Where the number of steps is not known, and may well be small.
SEGMENT_BYTES, SEGMENT_STEPS, CHECKPOINTS = 16 << 20, 1024, 32
SMALL_TAPE_BYTES = 256 << 10
SLIGHT_STEP = 256  # bytes, of which a million fit in the budget
FEWEST = 8  # steps in a segment, and checkpoints

_instances = ContextVar("instances", default=1)


@contextmanager
def for_instances(count: Size) -> Iterator[None]:
    """What is derived meanwhile will be batched, so its histories are that many times as large."""
    token = _instances.set(_instances.get() * max(1, estimate(count)))
    try:
        yield
    finally:
        _instances.reset(token)


class Segments(NamedTuple):
    length: Size
    checkpoints: Size
    tape: Size = 0  # steps that are kept on the way forward, in case there are no more
    fits: Size = 0  # with named sizes, 1 in the calls in which the whole history may be kept


def choose_segments(parts: Transposition, spec: LoopSpec) -> Segments | None:
    """None if the whole history is to be kept."""
    kept, state = (_bytes(x) * _instances.get() for x in (parts.residuals.kept, parts.initial))
    if spec.length is None:
        found = _for_any_length(kept, state)
        # Each instance of a batch would write its own tape, far from the others'.
        if spec.checkpointed or _instances.get() > 1 or parts.initial[0].ndim:
            return found
        if isinstance(found.length, int) and isinstance(kept, int):
            return found._replace(tape=max(found.length, SMALL_TAPE_BYTES // kept))
        return found._replace(tape=found.length)
    history, budget = spec.length * kept, ASKED_BUDGET if spec.checkpointed else BUDGET
    if spec.predicated or (isinstance(history, int) and history <= budget):
        return None
    if isinstance(spec.length, int) and isinstance(kept, int) and isinstance(state, int):
        length = min(math.isqrt(spec.length * state // kept) + 1, _room_for(kept))
        checkpoints = min(-(-spec.length // length), _room_for(state))
        saves_memory = length * kept + checkpoints * state < spec.length * kept and checkpoints > 1
        return Segments(length, checkpoints) if saves_memory else None
    if spec.checkpointed:
        return _for_any_length(kept, state)
    if not isinstance(history, int) and (parts.is_inner or _is_slight(parts, spec.length)):
        return None
    return _for_any_length(kept, state, fits=1 // (history // (budget + 1) + 1))


def _bytes(nodes: Iterable[Node]) -> Size:
    return sum(product(x.shape) * x.dtype.itemsize for x in nodes) or 1


def _room_for(size: int) -> int:
    return max(FEWEST, BUDGET // 2 // size)


def _for_any_length(kept: Size, state: Size, fits: Size = 0) -> Segments:
    """A segment is at least long enough to repay the copying of its checkpoint."""
    if isinstance(kept, int) and isinstance(state, int) and not fits:
        length = max(min(SEGMENT_STEPS, SEGMENT_BYTES // kept), 4 * FEWEST, 4 * state // kept)
        return Segments(min(length, _room_for(kept)), min(CHECKPOINTS, _room_for(state)))

    def count(most: int, size: Size, room: int) -> Size:
        """About as many as fit the room, by division alone: sizes have no minimum. Each is spelled
        out in the code, so it has to be short."""
        return most // (size // max(1, room // most) + most * fits + 1)

    repaying = 0 if state == kept else 4 * state // (kept + 1)
    steps = count(SEGMENT_STEPS, kept, SEGMENT_BYTES) + 2 * FEWEST + repaying
    return Segments(steps, count(CHECKPOINTS - FEWEST, state, BUDGET // 4) + FEWEST, 0, fits)


def _is_slight(parts: Transposition, length: Size) -> bool:
    """Whether a history of named size is not worth a second way back, with checkpoints. A step
    keeps a few numbers, or all steps keep no more than some copies of the loop's own arrays."""
    kept, arrays = map(_bytes, (parts.residuals.kept, [*parts.initial, *parts.xs, *parts.seeds]))
    is_little = isinstance(kept, int) and kept <= SLIGHT_STEP
    return is_little or is_never_negative(3 * FEWEST * arrays - length * kept)


class _Schedule(NamedTuple):
    """Which segment to compute next. The checkpoints are a stack, with the latest on `top`."""

    goal: Node  # the segment to go back through next
    top: Node
    until: Node  # before this segment the top checkpoint is only on its way, and is not kept
    segments: Node  # that each checkpoint starts

    def after(self, segment: Node) -> tuple["_Schedule", Node]:
        """The next schedule, and the place for the states that the segment ends with.

        If a checkpoint is free for each segment ahead, each gets one. Otherwise the next is put
        3 / (free + 2) of the way to the goal. The binomial schedule that computes segments `r`
        times puts it r / (free + r) of the way, and `r` is about 3 where checkpoints are scarce.

        The stack cannot overflow. With one checkpoint free that share is the whole way, so the last
        one starts the goal, and a goal's end is not kept.
        """
        one, is_due = ir.constant(1, INT64), ir.EQUAL(segment, self.goal)
        is_kept = ir.AND(ir.LESS_EQUAL(self.until, segment), ir.NOT(is_due))
        ahead = ir.SUBTRACT(self.goal, segment)
        free = ir.SUBTRACT(ir.size_value(self.segments.shape[0] - 1), self.top)
        share = ir.FLOOR_DIVIDE(ir.MULTIPLY(ahead, ir.full_like(one, 3)), ir.plus(free, 2))
        stop = ir.ADD(segment, ir.SELECT(ir.LESS(free, ahead), share, one))
        until = ir.keep(ir.NOT(is_due), ir.SELECT(is_kept, stop, self.until))
        place, done = ir.ADD(self.top, ir.cast(is_kept, INT64)), ir.cast(is_due, INT64)
        segments = with_row(self.segments, place, ir.ADD(segment, one))
        return _Schedule(
            ir.SUBTRACT(self.goal, done), ir.SUBTRACT(place, done), until, segments
        ), place


def with_checkpoints(parts: Transposition, spec: LoopSpec, segments: Segments, steps: Node) -> Pair:
    """The totals before the first of so many steps, and the ys of the way back."""
    length, zero = ir.size_value(segments.length), ir.constant(0, INT64)
    inner = LoopSpec(segments.length, predicated=True, numbered=not spec.over_segments)
    last_slice = ir.plus(steps, -1) if spec.reverse else None
    counts = len(_Schedule._fields), len(parts.initial), len(parts.totals)

    def step(carries: list[Node], _: list[Node]) -> Pair:
        own, saved, totals, stacks = _split(carries[1:], counts)
        now = _Schedule(*own)
        segment = row(now.segments, now.top)
        first = ir.MULTIPLY(segment, length)
        span = Span(first, ir.MINIMUM(ir.ADD(first, length), steps), inner, last_slice)
        after, history = record(parts, [row(x, now.top) for x in saved], span)
        due = span._replace(end=ir.SELECT(ir.EQUAL(segment, now.goal), span.end, first))
        totals, stacks = undo(parts, after, history, due, totals, stacks)
        later, place = now.after(segment)
        saved = [with_row(x, place, state) for x, state in zip(saved, after, strict=True)]
        return [ir.LESS_EQUAL(zero, later.goal), *later, *saved, *totals, *stacks], []

    last = ir.FLOOR_DIVIDE(ir.plus(steps, -1), length)
    schedule = _Schedule(last, zero, zero, ir.full(0, INT64, (segments.checkpoints,)))
    saved = [with_row(unset_rows(segments.checkpoints, x), zero, x) for x in parts.initial]
    stacks = [unset_rows(never_empty(spec.length or 0), y) for y in parts.back.stacked]
    initial = [ir.LESS(zero, steps), *schedule, *saved, *parts.totals, *stacks]
    outer = LoopSpec(None, predicated=True, over_segments=True)
    *_, totals, stacks = _split(ir.loop(outer, step, initial)[0][1:], counts)
    return totals, [ir.slice_axis(y, 0, 0, spec.length or 0) for y in stacks]


def _split(items: list[Node], counts: tuple[int, ...]) -> list[list[Node]]:
    """Parts of these lengths, and what is left."""
    starts = [sum(counts[:place]) for place in range(len(counts) + 1)]
    return [items[start:stop] for start, stop in zip(starts, (*starts[1:], None), strict=True)]
