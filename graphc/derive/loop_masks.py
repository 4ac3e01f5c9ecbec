"""Loops of derivatives in which what was discarded stays discarded.

A structural-zero mask is read off a derivative's structure, which carries and ys hide. So each
mask goes through the loop as a boolean beside its derivative, and is put back on the other side.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import LoopSpec, Node
from graphc_runtime.dtypes import BOOL

Results = tuple[list[Node], list[Node]]


class Inputs(NamedTuple):
    """The carries of a loop, or its xs."""

    values: Sequence[Node] = ()
    derivatives: Sequence[Node] = ()


def derivative_loop(
    original: Node,
    spec: LoopSpec,
    step: ir.Step,
    carries: Inputs,
    xs: Inputs,
    bind: Mapping[Node, Node],
    is_forward: bool = False,
) -> Results:
    """`ir.loop`, for a step that differentiates the original loop and stacks only derivatives."""
    initial, given = [*carries.values, *carries.derivatives], [*xs.values, *xs.derivatives]
    states = [ir.variable_like(x, "carry") for x in initial]
    slices = [ir.variable("slice", x.dtype, x.shape[1:]) for x in given]
    starts = dict(zip((*states, *slices), (*initial, *given), strict=True))
    moving, sliced = states[len(carries.values) :], slices[len(xs.values) :]
    flags: dict[Node, Node] = {}

    def masked(variables: list[Node]) -> list[Node]:
        return [ir.WITH_MASK(x, flags[x]) if x in flags else x for x in variables]

    more = [x for x in (*moving, *sliced) if ir.mask_of(starts[x])]
    while True:
        flags |= {x: ir.variable("mask", BOOL, x.shape) for x in more}
        following, stacked = step(masked(states), masked(slices))
        ends = dict(zip(states, following, strict=True))
        if not (more := [x for x in moving if x not in flags and ir.mask_of(ends[x])]):
            break
    starts |= {flag: ir.whole_mask(starts[x]) for x, flag in flags.items()}
    ends |= {flags[x]: ir.whole_mask(ends[x]) for x in moving if x in flags}
    stack_masks = {y: mask for y in stacked if (mask := ir.mask_of(y))}

    def run(left_out: Sequence[Node], results: list[Node]) -> tuple[dict[Node, Node], ...]:
        own = [x for x in ends if x not in left_out]
        taken = [x for x in starts if x not in ends and x not in left_out]

        def kept_step(now: list[Node], row: list[Node]) -> Results:
            values = dict(zip((*own, *taken), (*now, *row), strict=True))
            found = ir.substitute([*(ends[x] for x in own), *results], values)
            return found[: len(own)], found[len(own) :]

        first, sources = [starts[x] for x in own], [starts[x] for x in taken]
        last, ys = ir.loop(spec, kept_step, first, sources, bind)
        return dict(zip(own, last, strict=True)), dict(zip(results, ys, strict=True))

    if is_forward and not any(x.op.is_singular(x) for x in ir.with_bodies([original])):
        # The slopes of this scan are finite wherever its values are. Its tangents need no selects,
        # so its masks matter only to what comes after it.
        ended, stacked_up = ir.loop(spec, step, initial, given, bind)
        last = dict(zip(states, ended, strict=True))
        ys = dict(zip(stacked, stacked_up, strict=True))
    else:
        last, ys = last_masks, masks = run([], [*stacked, *stack_masks.values()])
    if is_forward:  # to a transpose, every result of a loop with a linear operand counts as linear
        last_masks, masks = run([*moving, *sliced], list(stack_masks.values()))
    surely_steps = isinstance(spec.length, int) and spec.length > 0 and not spec.predicated
    for x in moving:
        if x in flags and (ir.mask_of(ends[x]) or not surely_steps):
            last[x] = ir.WITH_MASK(last[x], last_masks[flags[x]])
    ys |= {y: ir.WITH_MASK(ys[y], masks[mask]) for y, mask in stack_masks.items()}
    return [last[x] for x in states], [ys[y] for y in stacked]
