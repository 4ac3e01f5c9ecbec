"""Loops of derivatives in which what was discarded stays discarded.

A liveness mask is read off a derivative's structure, which a carry or a stack hides. So each mask
goes through the loop as a boolean beside its derivative, and is put back on the other side.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Course, Node
from graphc_runtime.dtypes import BOOL

Results = tuple[list[Node], list[Node]]


class Part(NamedTuple):
    """The carries of a loop, or the arrays that give it rows."""

    values: Sequence[Node] = ()
    derivatives: Sequence[Node] = ()


def _is_smooth(loop: Node) -> bool:
    """Whether it is a scan whose slopes are finite wherever its values are."""
    nodes = ir.with_bodies([loop])
    return not any(x.params[1].guarded if x.op is ir.LOOP else _is_singular(x) for x in nodes)


def _is_singular(node: Node) -> bool:
    """Whether finite operands can give it a slope that is not finite, other than by overflow."""
    if node.op is ir.DIVIDE:
        return ir.uniform_value(node.operands[1]) is None
    if node.op is ir.INTEGER_POWER:
        return bool(node.params[0] < 0)
    if isinstance(node.op, ir.Elementwise):
        return node.dtype.kind == "f" and node.op.domain != ir.EVERYWHERE
    return isinstance(node.op, ir.Blockwise) or node.op is ir.CUSTOM_RULE


def derivative_loop(
    original: Node,
    course: Course,
    step: ir.Step,
    carries: Part,
    arrays: Part,
    bind: Mapping[Node, Node],
    is_forward: bool = False,
) -> Results:
    """`ir.loop`, for a step that differentiates the original loop and stacks only derivatives."""
    initial, given = [*carries.values, *carries.derivatives], [*arrays.values, *arrays.derivatives]
    states = [ir.variable("carry", x.dtype, x.shape) for x in initial]
    rows = [ir.variable("row", x.dtype, x.shape[1:]) for x in given]
    starts = dict(zip((*states, *rows), (*initial, *given), strict=True))
    moving, sliced = states[len(carries.values) :], rows[len(arrays.values) :]
    flags: dict[Node, Node] = {}

    def masked(variables: list[Node]) -> list[Node]:
        return [_with_mask(flags[x], x) if x in flags else x for x in variables]

    more = [x for x in (*moving, *sliced) if ir.live(starts[x])]
    while True:
        flags |= {x: ir.variable("live", BOOL, x.shape) for x in more}
        following, stacked = step(masked(states), masked(rows))
        ends = dict(zip(states, following, strict=True))
        if not (more := [x for x in moving if x not in flags and ir.live(ends[x])]):
            break
    starts |= {flag: _mask(starts[x]) for x, flag in flags.items()}
    ends |= {flags[x]: _mask(ends[x]) for x in moving if x in flags}
    stack_masks = {y: mask for y in stacked if (mask := ir.live(y))}

    def run(left_out: Sequence[Node], results: list[Node]) -> tuple[dict[Node, Node], ...]:
        own = [x for x in ends if x not in left_out]
        taken = [x for x in starts if x not in ends and x not in left_out]

        def advance(now: list[Node], row: list[Node]) -> Results:
            values = dict(zip((*own, *taken), (*now, *row), strict=True))
            found = ir.substitute([*(ends[x] for x in own), *results], values)
            return found[: len(own)], found[len(own) :]

        last, stacks = ir.loop(
            course, advance, [starts[x] for x in own], [starts[x] for x in taken], bind
        )
        return dict(zip(own, last, strict=True)), dict(zip(results, stacks, strict=True))

    if is_forward and _is_smooth(original):
        # Its tangents need no selects, so its masks matter only to what comes after it.
        ended, stacked_up = ir.loop(course, step, initial, given, bind)
        last = dict(zip(states, ended, strict=True))
        stacks = dict(zip(stacked, stacked_up, strict=True))
    else:
        last, stacks = last_masks, masks = run([], [*stacked, *stack_masks.values()])
    if is_forward:  # to a transpose, every result of a loop with a linear operand counts as linear
        last_masks, masks = run([*moving, *sliced], list(stack_masks.values()))
    surely_steps = isinstance(course.length, int) and course.length > 0 and not course.guarded
    for x in moving:
        if x in flags and (ir.live(ends[x]) or not surely_steps):
            last[x] = _with_mask(last_masks[flags[x]], last[x])
    stacks |= {y: _with_mask(masks[mask], stacks[y]) for y, mask in stack_masks.items()}
    return [last[x] for x in states], [stacks[y] for y in stacked]


def _with_mask(condition: Node, x: Node) -> Node:
    return ir.WITH_MASK.apply([x, condition])


def _mask(derivative: Node) -> Node:
    return ir.live(derivative) or ir.full(True, BOOL, derivative.shape)
