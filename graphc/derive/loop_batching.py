"""The batch of a loop. Instances may stop at different steps, so a step does nothing for one that
has stopped."""

from collections.abc import Callable, Sequence

from graphc import ir
from graphc.derive.loop_tangents import spread
from graphc.ir import Node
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
    if masks and not spec.is_branch and any(i < body.carries for i in varying):
        varying = spread(body, sorted({*varying, *masks}), reached)
    if spec.predicated and (0 in varying or variables[0].shape):
        varying = sorted({*varying, *range(body.carries)})
        if not variables[0].shape:
            outputs = _stopped_where(variables[0], variables[: body.carries], outputs)
    values = [
        x if i in varying else ir.restrict(x, range(1, x.ndim)) for i, x in enumerate(operands)
    ]
    inputs = [stand_ins[i] if i in varying else x for i, x in enumerate(variables)]
    results = batched(varying)
    if spec.is_branch and 0 in varying and len(outputs) == body.carries:
        # Some instance is likely to take it, and inline it fuses with what is around it.
        return ir.PACK(*ir.substitute(results, dict(zip(inputs, values, strict=True))))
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


def _stopped_where(predicate: Node, carries: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """A body that keeps its carries while the scalar `predicate` is false."""
    quiet = _silenced(outputs, predicate)
    pairs = zip(quiet, carries, strict=False)
    kept = [ir.SELECT(_like(predicate, old), new, old) for new, old in pairs]
    return kept + quiet[len(carries) :]


def _silenced(outputs: Sequence[Node], predicate: Node) -> list[Node]:
    """The same values where the predicate holds; elsewhere no check fails and no loop goes on."""

    def rule(node: Node) -> Node | None:
        if node.op is ir.INDEX_CHECK:
            return node.op.apply([ir.keep(_like(predicate, node), node.operands[0])], node.params)
        if node.op is ir.CALL:
            return _silenced_call(node, predicate)
        return _silenced_loop(node, predicate) if node.op is ir.LOOP else None

    return ir.rewrite(outputs, rule)


def _silenced_call(node: Node, predicate: Node) -> Node:
    variables, outputs = node.params.body.opened()
    quiet = ir.outlined(node.params.name, _silenced(outputs, predicate), variables)
    return ir.PACK(*ir.substitute(quiet, dict(zip(variables, node.operands, strict=True))))


def _silenced_loop(node: Node, predicate: Node) -> Node:
    body, spec = node.params
    initial, xs, constants = body.split(node.operands)
    if spec.predicated:
        initial[0] = ir.AND(initial[0], _like(predicate, initial[0]))
    bind = {ir.variable_like(x, "constants"): x for x in constants}

    def step(carries: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        results = _silenced(body.at([*carries, *slices, *bind]), predicate)
        return results[: body.carries], results[body.carries :]

    last, ys = ir.loop(spec, step, initial, xs, bind)
    return ir.PACK(*last, *ys)


def _like(predicate: Node, x: Node) -> Node:
    return ir.broadcast(predicate, x.shape, ())
