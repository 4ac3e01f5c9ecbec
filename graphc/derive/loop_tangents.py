"""The tangent of a loop: a loop that carries tangents beside values, and so stores nothing."""

from collections.abc import Callable

from graphc import ir
from graphc.derive.downstream import Downstream, downstream_of_body
from graphc.derive.loop_masks import Inputs, MaskedStep
from graphc.ir import LoopBody, Node


def loop_tangent(
    node: Node, directions: ir.MaybeNodes, around: Downstream, tangents: Callable[..., list[Node]]
) -> Node:
    body, spec = node.params
    ir.check_nesting(
        body.depth + (not spec.over_segments)
    )  # now, since each level multiplies the work
    variables, outputs = body.opened()
    later = downstream_of_body(node, variables, outputs, around)

    def reached(positions: list[int]) -> list[bool]:
        unknown = {variables[i]: ir.variable_like(variables[i], "direction") for i in positions}
        return [not ir.is_zero(slope) for slope in tangents(outputs, unknown)]

    moving = spread(body, [i for i, t in enumerate(directions) if t], reached)
    carries, xs, _ = (list(filter(moving.__contains__, part)) for part in positions_by_role(body))
    given = [t or ir.zeros_like(x) for t, x in zip(directions, node.operands, strict=True)]
    initial, sliced, constants = body.split(node.operands)

    def step(states: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        own = dict(zip((*carries, *xs), (*states[body.carries :], *slices[body.xs :]), strict=True))
        slopes = tangents(outputs, {variables[i]: own.get(i, given[i]) for i in moving}, later)
        values = (*states[: body.carries], *slices[: body.xs])
        results = [*outputs[: body.carries], *(slopes[i] for i in carries), *slopes[body.carries :]]
        results = ir.substitute(results, dict(zip(variables, values, strict=False)))
        return results[: len(states)], results[len(states) :]

    groups = Inputs(initial, [given[i] for i in carries]), Inputs(sliced, [given[i] for i in xs])
    bind = dict(zip(body.split(variables)[2], constants, strict=True))
    if not around.carries_masks:
        last, ys = ir.loop(spec, step, groups[0].every, groups[1].every, bind)
    else:
        last, ys = _with_masks(node, step, *groups, bind)
    found = dict(zip(carries, last[body.carries :], strict=True))
    return ir.PACK(*(found.get(i) or ir.zeros_like(x) for i, x in enumerate(initial)), *ys)


def _with_masks(
    original: Node, step: ir.Step, carries: Inputs, xs: Inputs, bind: dict[Node, Node]
) -> tuple[list[Node], list[Node]]:
    spec = original.params.spec
    masked = MaskedStep(
        step, carries, xs, bind, original.operands[0].ndim if spec.predicated else 0
    )
    if any(x.op.is_singular(x) for x in ir.with_bodies([original])):
        values, stacks = masked.run(spec, [], masked.stacked[: masked.derivative_ys])
    else:
        # The slopes of this loop are finite wherever its values are. Its tangents need no selects,
        # so its masks matter only to what comes after it.
        ended, stacks = ir.loop(spec, step, carries.every, xs.every, bind)
        values = dict(zip(masked.states, ended, strict=True))
    # To a transpose, every result of a loop with a linear operand counts as linear.
    flags, masks = masked.run(spec, masked.derivatives, masked.stacked[len(stacks) :])
    return masked.with_masks(spec, values | flags, [*stacks, *masks])


def positions_by_role(body: LoopBody) -> tuple[list[int], list[int], list[int]]:
    return body.split(range(len(body.parameters)))


def spread(
    body: LoopBody, marked: list[int], reached: Callable[[list[int]], list[bool]]
) -> list[int]:
    """The marked parameters, and every carry that some number of steps passes their mark on to."""
    while True:
        carries = [i for i, is_reached in enumerate(reached(marked)[: body.carries]) if is_reached]
        if set(carries) <= set(marked):
            return marked
        marked = sorted({*marked, *carries})
