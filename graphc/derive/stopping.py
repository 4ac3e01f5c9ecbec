"""What guarded loops need beyond the others: a way back when the steps are not known beforehand,
and steps that do nothing for an instance that has stopped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphc import ir
from graphc.derive.masks import Part
from graphc.ir import Course, Node
from graphc_runtime.dtypes import INT64
from graphc_runtime.sizes import product

if TYPE_CHECKING:
    from graphc.derive.loops import Transposition

# Steps whose carries are kept at a time. Each such stretch is reached by running from the start.
STRETCH = 256
WHILE = Course(None, guarded=True)

Pair = tuple[Sequence[Node], Sequence[Node]]


def backward_while_guarded(
    parts: Transposition, course: Course, start: list[Node], stacked: dict[int, Node]
) -> list[Node]:
    """The cotangents and totals that `parts.retreat` leaves once it has undone every step."""
    guard = parts.initial[0]
    if course.is_branch and not guard.shape:
        seeds = {position: ir.pick(stack, 0, 0) for position, stack in stacked.items()}

        def undo(carries: list[Node], _: list[Node]) -> Pair:
            return [carries[0], *parts.retreat(carries[1:], seeds, parts.initial)[0]], []

        return parts.loop_back(course, undo, Part([guard], start))[0][1:]
    steps = _count_steps(parts, course)
    if course.length is not None:
        return _undo_stretch(parts, parts.initial, steps, course, start, stacked)

    def undo_last_stretch(carries: list[Node], _: list[Node]) -> Pair:
        end, totals = carries[1], carries[2:]
        first = ir.MAXIMUM(_plus(end, -STRETCH), ir.zeros_like(end))
        states, _ = _run(parts, parts.initial, first, WHILE)
        count, bounded = ir.SUBTRACT(end, first), Course(STRETCH, guarded=True)
        return [
            _is_positive(first),
            first,
            *_undo_stretch(parts, states, count, bounded, totals, {}),
        ], []

    carries = Part([_is_positive(steps), steps], start)
    return parts.loop_back(WHILE._replace(undoes=STRETCH), undo_last_stretch, carries)[0][2:]


def _count_steps(parts: Transposition, course: Course) -> Node:
    """The most that any instance takes."""

    def step(carries: list[Node], _: list[Node]) -> Pair:
        return [*parts.advance(carries[:-1]), ir.ADD(carries[-1], ir.cast(carries[0], INT64))], []

    zero = ir.full(0, INT64, parts.initial[0].shape)
    counts = parts.loop(course, step, [*parts.initial, zero])[0][-1]
    count = product(counts.shape)
    return (
        ir.MAX(ir.pad(ir.reshape(counts, (count,)), 0, 0, count + 1), [0])
        if counts.shape
        else counts
    )


def _run(
    parts: Transposition, states: list[Node], count: Node, course: Course
) -> tuple[list[Node], list[Node]]:
    """The carries after `count` steps; and before each, if the course has room for them."""

    def step(carries: list[Node], _: list[Node]) -> Pair:
        left, now = _plus(carries[1], -1), carries[2:]
        return [_is_positive(left), left, *parts.advance(now)], now if course.length else []

    last, history = parts.loop(course, step, [_is_positive(count), count, *states])
    return last[2:], history


def _undo_stretch(
    parts: Transposition,
    states: list[Node],
    count: Node,
    course: Course,
    totals: list[Node],
    stacked: dict[int, Node],
) -> list[Node]:
    _, history = _run(parts, states, count, course)

    def step(carries: list[Node], _: list[Node]) -> Pair:
        position = _plus(carries[1], -1)

        def row(stack: Node) -> Node:
            return ir.gather(stack, [ir.check_index(position, stack.shape[0])])

        seeds = {place: row(stack) for place, stack in stacked.items()}
        before, _ = parts.retreat(carries[2:], seeds, list(map(row, history)))
        return [_is_positive(position), position, *before], []

    carries = Part([_is_positive(count), count], totals)
    return parts.loop_back(WHILE._replace(undoes=1), step, carries)[0][2:]


def stopped_where(guard: Node, carries: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """A body that keeps its carries while the scalar `guard` is false."""
    quiet = _silenced(outputs, guard)
    pairs = zip(quiet, carries, strict=False)
    return [*(ir.SELECT(_like(guard, old), new, old) for new, old in pairs), *quiet[len(carries) :]]


def _silenced(outputs: Sequence[Node], guard: Node) -> list[Node]:
    """The same values where the guard holds; elsewhere no check fails and no loop goes on."""

    def rule(node: Node) -> Node | None:
        if node.op is ir.INDEX_CHECK:
            return node.op.apply([ir.keep(_like(guard, node), node.operands[0])], node.params)
        return _silenced_loop(node, guard) if node.op is ir.LOOP else None

    return ir.rewrite(outputs, rule)


def _silenced_loop(node: Node, guard: Node) -> Node:
    body, course = node.params
    initial, arrays, whole = body.split(node.operands)
    if course.guarded:
        initial[0] = ir.AND(initial[0], _like(guard, initial[0]))
    bind = {ir.variable("whole", x.dtype, x.shape): x for x in whole}

    def step(carries: list[Node], rows: list[Node]) -> Pair:
        results = _silenced(body.at([*carries, *rows, *bind]), guard)
        return results[: body.carries], results[body.carries :]

    last, stacks = ir.loop(course, step, initial, arrays, bind)
    return ir.PACK.apply([*last, *stacks])


def _like(guard: Node, x: Node) -> Node:
    return ir.broadcast(guard, x.shape, ())


def _plus(x: Node, number: int) -> Node:
    return ir.ADD(x, ir.full_like(x, number))


def _is_positive(x: Node) -> Node:
    return ir.LESS(ir.zeros_like(x), x)
