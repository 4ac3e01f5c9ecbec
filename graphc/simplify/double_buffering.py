"""Double buffering: a carry of a loop gets two slots, which steps read and write in turn, so that
nothing is copied. A carry that steps only update, or add to, keeps its one array."""

from collections import Counter

from graphc import ir
from graphc.ir import Axes, Node
from graphc_runtime.sizes import estimate


def double_buffer(node: Node) -> Node | None:
    if node.op is not ir.LOOP:
        return None
    spec, operands = node.params.spec, list(node.operands)
    orders = {i: storage_order(operands[i]) for i in slotted(node)}
    for position, order in orders.items():
        first = ir.transpose(operands[position], order)
        second = ir.full_like(first, True) if spec.predicated and not position else first
        operands[position] = ir.stack([first, second], 0)
    loop = ir.BUFFERED_LOOP.apply(operands, node.params)
    results = ir.results(loop)
    last = (spec.length or 0) - 2 * ((spec.length or 0) // 2)
    for position, order in orders.items():
        both = results[position]
        results[position] = restored(ir.pick(both, 0, last), order)
        if spec.predicated:  # a slot whose predicate is false is final; the second starts as true
            flags = ir.RESULT(loop, position=0)
            goes_on = restored(ir.pick(flags, 0, 1 - last), orders[0])
            other = restored(ir.pick(both, 0, 1 - last), order)
            goes_on = ir.broadcast(goes_on, other.shape, range(goes_on.ndim))
            results[position] = ir.SELECT(goes_on, results[position], other)
    return ir.PACK(*results)


def slotted(loop: Node) -> list[int]:
    """The positions of the carries that have two slots."""
    body, spec = loop.params
    readers = Counter(
        [*body.outputs, *(x for y in ir.topological(body.outputs) for x in y.operands)]
    )

    def only_accumulates(x: Node, y: Node) -> bool:
        is_wide = ir.is_long(x) and min(map(estimate, x.shape)) > 16  # so it is never unrolled
        return is_wide and readers[x] == 1 and x in y.operands and isinstance(y.op, ir.Elementwise)

    pairs = enumerate(zip(body.parameters[: body.carries], body.outputs, strict=False))
    single = {i for i, pair in pairs if i in body.changed or only_accumulates(*pair)}
    return [i for i in range(body.carries) if i not in single or (spec.predicated and not i)]


def storage_order(x: Node) -> Axes:
    """A batch of small states is kept with the batch last, where lanes find it contiguous."""
    sizes = list(map(estimate, x.shape))
    if not sizes or sorted(sizes)[-2:][0] > 16 or max(sizes) <= 16:
        return tuple(range(x.ndim))
    longest = sizes.index(max(sizes))
    return (*ir.other_axes(x.ndim, [longest]), longest)


def restored(x: Node, order: Axes) -> Node:
    return ir.transpose(x, map(order.index, range(x.ndim)))
