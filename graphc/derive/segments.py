"""Going forward and back through a segment of a loop: some steps whose numbers are known only when
it runs. Both ways are predicated loops, whose second carry is the number of the step."""

from collections.abc import Sequence
from typing import NamedTuple

from graphc import ir
from graphc.derive.transposed_steps import Pair, Transposition
from graphc.ir import LoopSpec, Node
from graphc_runtime.dtypes import BOOL, INT64
from graphc_runtime.sizes import Size, product


class Span(NamedTuple):
    first: Node
    end: Node
    spec: LoopSpec  # whose length is the most steps that there can be
    last: Node | None = None  # in a scan that runs backward, the slice of the xs that step 0 takes


def count_steps(parts: Transposition, spec: LoopSpec) -> tuple[Node, list[Node], list[Node]]:
    """The most that any instance of a predicated loop takes, its last states, and its history if
    it has a length. This loop is fused with the one that gives the value."""

    def step(carries: list[Node], _: list[Node]) -> Pair:
        *states, count = carries
        following, kept = parts.forward_step(states, [])
        taken = ir.cast(states[0], INT64) if count.ndim else ir.full_like(count, 1)
        return [*following, ir.ADD(count, taken)], [] if spec.length is None else kept

    zero = ir.full(0, INT64, parts.initial[0].shape)
    (*after, counts), history = ir.loop(spec, step, [*parts.initial, zero], [], parts.bind)
    if counts.ndim:
        size = product(counts.shape)
        counts = ir.MAX(ir.pad(ir.reshape(counts, (size,)), 0, 0, size + 1), [0])
    return counts, after, history


def taped(
    parts: Transposition, spec: LoopSpec, length: Size
) -> tuple[Node, list[Node], list[Node]]:
    """`count_steps` for a loop with no length. Its history is whole if it ends within `length`."""

    def step(carries: list[Node], _: list[Node]) -> Pair:
        states, (count, *tapes) = _cut(carries, len(parts.initial))
        following, kept = parts.forward_step(states, [])
        tapes = [with_row(tape, count, y) for tape, y in zip(tapes, kept, strict=True)]
        return [*following, ir.plus(count, 1), *tapes], []

    initial = [*parts.initial, ir.constant(0, INT64)]
    initial += [unset_rows(length, x) for x in parts.residuals.kept]
    after, (count, *tapes) = _cut(
        ir.loop(spec, step, initial, [], parts.bind)[0], len(parts.initial)
    )
    return count, after, tapes


def taped_scan(parts: Transposition, spec: LoopSpec, rows: Size) -> Pair:
    """The last states of a scan, and its history on tapes. It is whole if they have enough rows.
    This loop is fused with the one that gives the value."""

    def step(carries: list[Node], slices: list[Node]) -> Pair:
        states, tapes = _cut(carries, len(parts.initial))
        following, kept = parts.forward_step(states, slices[1:])
        tapes = [with_row(tape, slices[0], y) for tape, y in zip(tapes, kept, strict=True)]
        return [*following, *tapes], []

    initial = [*parts.initial, *(unset_rows(rows, x) for x in parts.residuals.kept)]
    last, _ = ir.loop(spec, step, initial, [ir.iota(spec.length or 0), *parts.xs], parts.bind)
    return _cut(last, len(parts.initial))


def undo_taped_scan(
    parts: Transposition, spec: LoopSpec, after: list[Node], tapes: list[Node]
) -> Pair:
    """The totals before its first step, and the ys of the way back."""

    def step(carries: list[Node], slices: list[Node]) -> Pair:
        return parts.backward_step(carries, [*(row(x, slices[0]) for x in tapes), *slices[1:]])

    start = [*parts.totals, *parts.recovered(after)]
    xs = [ir.iota(spec.length or 0), *parts.xs, *parts.seeds]
    last, ys = ir.loop(spec._replace(reverse=not spec.reverse), step, start, xs, parts.bind)
    return last[: len(parts.totals)], ys


def record(parts: Transposition, states: Sequence[Node], span: Span) -> Pair:
    """The states after the span, and its history."""

    def step(carries: list[Node], _: list[Node]) -> Pair:
        number, *now = carries[1:]
        following, kept = parts.forward_step(now, [_slice(x, number, span) for x in parts.xs])
        later = ir.plus(number, 1)
        return [ir.LESS(later, span.end), later, *following], kept

    initial = [ir.LESS(span.first, span.end), span.first, *states]
    last, history = ir.loop(span.spec, step, initial, [], parts.bind)
    return last[2:], history


def undo(
    parts: Transposition,
    after: Sequence[Node],
    history: Sequence[Node],
    span: Span,
    totals: Sequence[Node],
    stacks: Sequence[Node],
) -> Pair:
    """The totals before the span, and the stacks with its ys written in."""
    own = [*totals, *parts.recovered(after)]

    def step(carries: list[Node], _: list[Node]) -> Pair:
        number, (now, filled) = ir.plus(carries[1], -1), _cut(carries[2:], len(own))
        rows = [_usable(row(x, ir.SUBTRACT(number, span.first)), span) for x in history]
        rows += [_slice(x, number, span) for x in (*parts.xs, *parts.seeds)]
        before, ys = parts.backward_step(now, rows)
        filled = [with_row(x, _place(number, span), y) for x, y in zip(filled, ys, strict=True)]
        return [ir.LESS(span.first, number), number, *before, *filled], []

    initial = [ir.LESS(span.first, span.end), span.end, *own, *stacks]
    last, filled = _cut(ir.loop(span.spec, step, initial, [], parts.bind)[0][2:], len(own))
    return last[: len(totals)], filled


def unset_rows(count: Size, like: Node) -> Node:
    return ir.broadcast(ir.UNSET(dtype=like.dtype), (count, *like.shape), ())


def row(stack: Node, index: Node) -> Node:
    return ir.gather(stack, [_inside(index, stack)])


def with_row(stack: Node, index: Node, values: Node) -> Node:
    active = ir.full(True, BOOL, ())
    return ir.Patch(values, active, (_inside(index, stack),), ir.Place(indexed=(0,))).on(stack)


def _inside(index: Node, stack: Node) -> Node:
    """An instance of a batch goes on computing after it has stopped, with any index."""
    return ir.MAXIMUM(ir.MINIMUM(index, ir.size_value(stack.shape[0] - 1)), ir.zeros_like(index))


def _usable(residual: Node, span: Span) -> Node:
    """Such an instance may have no history, and an integer from it may be used as an index."""
    has_steps = ir.broadcast(ir.LESS(span.first, span.end), residual.shape, ())
    return ir.keep(has_steps, residual) if residual.dtype.kind == "i" else residual


def _place(number: Node, span: Span) -> Node:
    return ir.SUBTRACT(span.last, number) if span.last else number


def _slice(stack: Node, number: Node, span: Span) -> Node:
    return row(ir.pad(stack, 0, 0, never_empty(stack.shape[0])), _place(number, span))


def never_empty(length: Size) -> Size:
    """An axis that is indexed must not be empty, even by a loop that takes no step."""
    return length if isinstance(length, int) else length + 1


def _cut(items: list[Node], count: int) -> Pair:
    return items[:count], items[count:]
