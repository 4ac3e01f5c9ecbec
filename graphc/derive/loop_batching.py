"""The batch of a loop. Instances may stop at different steps, so a step does nothing for one that
has stopped."""

from collections.abc import Callable

from graphc import ir
from graphc.derive.loop_tangents import spread
from graphc.ir import Node
from graphc.simplify.predication import stopped
from graphc_runtime.sizes import Size


def loop_batch(
    node: Node, operands: list[Node], size: Size, batch: Callable[..., list[Node]]
) -> Node:
    body, spec = node.params
    variables, outputs = body.opened()

    def batched(positions: list[int]) -> list[Node]:
        return batch(outputs, {variables[i]: stand_ins[i] for i in positions}, size)

    def reached(positions: list[int]) -> list[bool]:
        return [not ir.is_repeated(y, 0) for y in batched(positions)]

    stand_ins = [ir.variable("batch", x.dtype, (size, *x.shape)) for x in variables]
    varying = [i for i, x in enumerate(operands) if not ir.is_repeated(x, 0)]
    varying = spread(body, varying, reached)
    # A mask that all instances shared would need a kernel of its own at every step.
    masks = [i for i in range(spec.predicated, body.carries) if variables[i].dtype.kind == "b"]
    if masks and any(i < body.carries for i in varying):
        wider = spread(body, sorted({*varying, *masks}), reached)
        # But a flag that steers values, as a checkpoint's predicate does, would take them along.
        varying = wider if set(wider) <= {*varying, *masks} else varying
    if spec.predicated and (0 in varying or variables[0].shape):
        varying = sorted({*varying, *range(body.carries)})
        if not variables[0].shape:
            outputs = stopped(node, variables[: body.carries], outputs)
    values = [
        x if i in varying else ir.restrict(x, range(1, x.ndim)) for i, x in enumerate(operands)
    ]
    inputs = [stand_ins[i] if i in varying else x for i, x in enumerate(variables)]
    results = batched(varying)
    is_batched = [
        i in varying if i < body.carries else not ir.is_repeated(y, 0)
        for i, y in enumerate(results)
    ]
    results = [
        y if b else ir.restrict(y, range(1, y.ndim))
        for y, b in zip(results, is_batched, strict=True)
    ]
    initial, xs, constants = body.split(values)
    xs = [ir.move_axis(x, 0, 1) if i in varying else x for i, x in enumerate(xs, body.carries)]

    def step(states: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        found = ir.substitute(results, dict(zip(inputs, (*states, *slices), strict=False)))
        return found[: body.carries], found[body.carries :]

    def in_front(position: int, y: Node) -> Node:
        if not is_batched[position]:
            return ir.broadcast(y, (size, *y.shape), range(1, y.ndim + 1))
        return y if position < body.carries else ir.move_axis(y, 1, 0)

    bind = dict(zip(body.split(inputs)[2], constants, strict=True))
    last, ys = ir.loop(spec, step, initial, xs, bind)
    return ir.PACK(*(in_front(*pair) for pair in enumerate((*last, *ys))))
