"""Double buffering: each carry of a loop gets two slots, which steps read and write in turn, so
that nothing is copied."""

from graphc import ir
from graphc.ir import Axes, Node
from graphc_runtime.sizes import estimate


def double_buffer(node: Node) -> Node | None:
    if node.op is not ir.LOOP:
        return None
    body, spec = node.params
    orders = [storage_order(x) for x in node.operands[: body.carries]]
    firsts = list(map(ir.transpose, node.operands, orders))
    seconds = [ir.full_like(firsts[0], True), *firsts[1:]] if spec.predicated else firsts
    slots = [ir.stack(pair, 0) for pair in zip(firsts, seconds, strict=True)]
    loop = ir.BUFFERED_LOOP.apply([*slots, *node.operands[body.carries :]], node.params)
    results = ir.results(loop)
    last = (spec.length or 0) - 2 * ((spec.length or 0) // 2)
    for position, both in enumerate(results[: body.carries]):
        results[position] = restored(ir.pick(both, 0, last), orders[position])
        if spec.predicated:  # a slot whose predicate is false is final; the second starts as true
            flags = ir.RESULT(loop, position=0)
            goes_on = restored(ir.pick(flags, 0, 1 - last), orders[0])
            other = restored(ir.pick(both, 0, 1 - last), orders[position])
            goes_on = ir.broadcast(goes_on, other.shape, range(goes_on.ndim))
            results[position] = ir.SELECT(goes_on, results[position], other)
    return ir.PACK(*results)


def storage_order(x: Node) -> Axes:
    """A batch of small states is kept with the batch last, where lanes find it contiguous."""
    sizes = list(map(estimate, x.shape))
    if not sizes or sorted(sizes)[-2:][0] > 16 or max(sizes) <= 16:
        return tuple(range(x.ndim))
    longest = sizes.index(max(sizes))
    return (*ir.other_axes(x.ndim, [longest]), longest)


def restored(x: Node, order: Axes) -> Node:
    return ir.transpose(x, map(order.index, range(x.ndim)))
