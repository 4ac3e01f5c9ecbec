"""The rules of calls: a tangent, a transpose and a batch of one are calls again.

Each rule runs once for a body, and for which of its operands it is given. A derived call computes
again what it needs of the original one, so reverse mode stores only what passes between calls.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence

from graphc import ir
from graphc.derive.downstream import Downstream
from graphc.derive.transposing import Transposing
from graphc.ir import Node
from graphc_runtime.sizes import Size

Transform = Callable[..., list[Node]]


def call_tangent(node: Node, given: ir.MaybeNodes, around: Downstream, tangents: Transform) -> Node:
    body = node.params.body

    def rule(variables: list[Node], inputs: list[Node], directions: ir.MaybeNodes) -> list[Node]:
        outputs = body.at(inputs)
        moving = {x: t for x, t in zip(inputs, directions, strict=True) if t}
        slopes = tangents(outputs, moving, around.of_body(node, outputs))
        # To a transpose, every result of a call with a linear operand counts as linear.
        masks = ir.outlined_like(node, list(map(ir.whole_mask, slopes)), variables, "_masks")
        return list(map(ir.WITH_MASK, ir.outlined_like(node, slopes, variables, "_tangent"), masks))

    return ir.PACK(*derived(("tangent", node.params, around.key(node)), rule, node.operands, given))


def call_transpose(
    node: Node, cotangents: Mapping[int, Node], linear: list[int], around: Transposing
) -> dict[int, Node]:
    body = node.params.body
    positions = list({node.operands[i]: i for i in linear}.values())  # one for each distinct node

    def rule(variables: list[Node], inputs: list[Node], seeds: ir.MaybeNodes) -> list[Node]:
        outputs = body.at(inputs)
        shares = around.transpose(
            [outputs[i] for i in cotangents], seeds, [inputs[i] for i in positions]
        )
        both = ir.outlined_like(node, [*shares, *map(ir.whole_mask, shares)], variables, "_adjoint")
        return list(map(ir.WITH_MASK, both[: len(shares)], both[len(shares) :]))

    key = "transpose", node.params, around.key, tuple(cotangents), tuple(positions)
    shares = derived(key, rule, node.operands, list(cotangents.values()))
    return dict(zip(positions, shares, strict=True))


def call_batch(node: Node, operands: list[Node], size: Size, batch: Transform) -> Node:
    body = node.params.body
    varies = tuple(not ir.is_repeated(x, 0) for x in operands)
    values = [ir.restrict(x, range(1, x.ndim)) if ir.is_repeated(x, 0) else x for x in operands]

    def rule(variables: list[Node], inputs: list[Node], _: ir.MaybeNodes) -> list[Node]:
        own, outputs = body.opened()
        triples = list(zip(own, inputs, varies, strict=True))
        outputs = ir.substitute(outputs, {x: value for x, value, v in triples if not v})
        batched = batch(outputs, {x: value for x, value, v in triples if v}, size)
        return ir.outlined_like(node, batched, variables)

    return ir.PACK(*derived(("batch", node.params, varies, size), rule, values, []))


def derived(
    key: Hashable, rule: Transform, operands: Sequence[Node], derivatives: ir.MaybeNodes
) -> list[Node]:
    """What `rule` gives for these operands and derivatives. It runs on variables, one for each
    distinct node, so that like terms are still collected. Masks go in beside their derivatives."""
    masks = [t and ir.mask_of(t) for t in derivatives]
    given = [*operands, *derivatives, *masks]
    numbers = {x: i for i, x in enumerate(dict.fromkeys(filter(None, given)))}
    known, key = ir.side_table("derived bodies"), (key, *(x and numbers[x] for x in given))
    if key not in known:
        new = {x: ir.variable_like(x) for x in numbers}
        pairs = zip(derivatives, masks, strict=True)
        inner = [t and (ir.WITH_MASK(new[t], new[mask]) if mask else new[t]) for t, mask in pairs]
        known[key] = list(new.values()), rule(list(new.values()), [new[x] for x in operands], inner)
    variables, outputs = known[key]
    return ir.substitute(outputs, dict(zip(variables, numbers, strict=True)))
