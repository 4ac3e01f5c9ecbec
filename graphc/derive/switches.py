"""The rules of switches. Each runs on every branch, and gives a switch on the same index."""

from collections.abc import Mapping, Sequence

from graphc import ir
from graphc.derive.calls import Transform, derived
from graphc.derive.downstream import Downstream
from graphc.derive.residuals import small_reads
from graphc.derive.transposing import Transposing
from graphc.ir import Node
from graphc.simplify.predication import as_selects
from graphc_runtime.sizes import Size


def switch_tangent(
    node: Node, given: ir.MaybeNodes, around: Downstream, tangents: Transform
) -> Node:
    body = node.params.body

    def rule(_: list[Node], inputs: list[Node], directions: ir.MaybeNodes) -> list[Node]:
        moving = {x: t for x, t in zip(inputs, directions, strict=True) if t}
        branches = body.split(body.at(inputs))
        slopes = [tangents(each, moving, around.of_body(node, each)) for each in branches]
        if not around.carries_masks:
            return _switch(inputs[0], slopes)
        # To a transpose, every result of a switch with a linear operand counts as linear.
        masks = _switch(inputs[0], [list(map(ir.whole_mask, each)) for each in slopes])
        return list(map(ir.WITH_MASK, _switch(inputs[0], slopes), masks))

    return ir.PACK(*derived(("tangent", body, around.key(node)), rule, node.operands, given))


def switch_transpose(
    node: Node, cotangents: Mapping[int, Node], linear: list[int], around: Transposing
) -> dict[int, Node]:
    body = node.params.body
    positions = list({node.operands[i]: i for i in linear}.values())  # one for each distinct node
    totals = {i: total for i in positions if (total := around.so_far(node.operands[i]))}

    def rule(variables: list[Node], inputs: list[Node], seeds: ir.MaybeNodes) -> list[Node]:
        sources, branches = [inputs[i] for i in positions], []
        for outputs in body.split(body.at(inputs)):
            ends = [*(outputs[i] for i in cotangents), *(inputs[i] for i in totals)]
            shares = around.transpose(ends, seeds, sources)
            branches.append([*shares, *map(ir.whole_mask, shares)])
        values = [x for x in dict.fromkeys(inputs) if x not in sources]
        others = [x for x in variables if x not in values]
        both = _reading_first(inputs[0], branches, values, others)
        return list(map(ir.WITH_MASK, both[: len(sources)], both[len(sources) :]))

    key = "transpose", body, around.key, tuple(cotangents), tuple(positions), tuple(totals)
    shares = derived(key, rule, node.operands, [*cotangents.values(), *totals.values()])
    return dict(zip(positions, shares, strict=True))


def _reading_first(
    index: Node, branches: list[list[Node]], values: list[Node], others: list[Node]
) -> list[Node]:
    """A switch, after another that reads the little that it needs of large values. A loop around
    them then keeps that little, not those values."""
    reads = [(k, x) for k, own in enumerate(branches) for x in small_reads(own, values, others)]
    slots = [[x if j == k else ir.zeros_like(x) for j, x in reads] for k in range(len(branches))]
    stand_ins = [ir.variable_like(x, "residual") for _, x in reads]
    for k, own in enumerate(branches):
        pairs = zip(reads, stand_ins, strict=True)
        branches[k] = ir.substitute(own, {x: new for (j, x), new in pairs if j == k})
    residuals = dict(zip(stand_ins, _switch(index, slots), strict=True))
    return ir.substitute(_switch(index, branches), residuals)


def switch_batch(node: Node, operands: list[Node], size: Size, batch: Transform) -> Node:
    body, (variables, outputs) = node.params.body, node.params.body.opened()
    varying = {x: y for x, y in zip(variables, operands, strict=True) if not ir.is_repeated(y, 0)}
    stand_ins = {x: ir.variable_like(y, "batch") for x, y in varying.items()}
    bind = {
        stand_ins.get(x, x): y if x in varying else ir.restrict(y, range(1, y.ndim))
        for x, y in zip(variables, operands, strict=True)
    }
    if variables[0] in varying:  # each branch is likely to be some instance's
        batched = batch(as_selects(node, variables), stand_ins, size)
        return ir.PACK(*ir.substitute(batched, bind))
    branches = body.split(batch(outputs, stand_ins, size))
    is_same = [all(ir.is_repeated(y, 0) for y in each) for each in zip(*branches, strict=True)]
    branches = [
        [
            ir.restrict(y, range(1, y.ndim)) if same else y
            for y, same in zip(own, is_same, strict=True)
        ]
        for own in branches
    ]
    found = ir.switch(bind[variables[0]], branches, bind)
    return ir.PACK(
        *(
            ir.broadcast(y, (size, *y.shape), range(1, y.ndim + 1)) if same else y
            for y, same in zip(found, is_same, strict=True)
        )
    )


def _switch(index: Node, branches: Sequence[Sequence[Node]]) -> list[Node]:
    """One that holds all the work of branches that read only variables."""
    every = ir.topological([y for each in branches for y in each])
    return ir.switch(index, branches, {x: x for x in every if x.op is ir.VARIABLE})
