"""Store forwarding: an updated array of which only a few elements are ever read is not made.

Such an array is a trial that is measured and then dropped. Its original lives on, so making it
would take a copy.
"""

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL, INT64


def forward_stores(outputs: list[Node], order: list[Node] | None = None) -> list[Node]:
    """In the whole graph, or among the nodes in `order`."""
    order = ir.topological(outputs) if order is None else order
    trials = _trials(order, outputs) if any(node.op is ir.UPDATE for node in order) else ()

    def rule(old: Node, _: Node, current: ir.Current) -> Node | None:
        if old.op is not ir.GATHER or old.operands[0] not in trials:
            return None
        (x, *indices), updates = old.operands, []
        while x in trials:
            updates.append(x)
            x = x.operands[0]
        indices = list(map(current, indices))
        picked = ir.gather(current(x), indices, old.params.shared)
        for update in reversed(updates):
            picked = _after(picked, indices, update.params.adds, *map(current, update.operands[1:]))
        return picked

    return ir.rewrite_in_order(order, outputs, rule) if trials else outputs


def _trials(order: list[Node], outputs: list[Node]) -> set[Node]:
    """The updates of one entry that only gathers of a few entries read, or other such updates."""
    needed, trials = set(outputs), set()
    for node in reversed(order):
        if node.op is ir.UPDATE and node not in needed and _axes(node) is not None:
            trials.add(node)
        is_few = node.op is ir.GATHER and (
            ir.SPARSE * ir.element_count(node) <= ir.element_count(node.operands[0])
        )
        passes = (is_few or node in trials) and _axes(node) == _axes(node.operands[0])
        needed.update(node.operands[passes:])
    return trials


def _axes(node: Node) -> tuple[int, int] | None:
    """How many are shared and how many indexed, for a gather, or an update that is like one."""
    if node.op is ir.GATHER:
        return node.params.shared, len(node.operands) - 1
    if node.op is not ir.UPDATE or node.params.windows:
        return None
    indexed, _, shared, _ = node.params
    is_plain = indexed == tuple(range(shared, shared + len(indexed)))
    return (shared, len(indexed)) if is_plain and node.operands[2].ndim == shared else None


def _after(picked: Node, indices: list[Node], adds: bool, *operands: Node) -> Node:
    """What the gather finds after one more update."""
    (values, active, *places), shape = operands, indices[0].shape
    is_hit = ir.broadcast(active, shape, range(active.ndim))
    for index, place in zip(indices, places, strict=True):
        place = ir.broadcast(ir.cast(place, INT64), shape, range(active.ndim))
        is_hit = ir.AND(is_hit, ir.EQUAL(ir.cast(index, INT64), place))
    axes = *range(active.ndim), *range(len(shape), picked.ndim)
    values = ir.broadcast(values, picked.shape, axes)
    if adds:
        values = (ir.OR if picked.dtype == BOOL else ir.ADD)(picked, values)
    return ir.SELECT(ir.broadcast(is_hit, picked.shape, range(len(shape))), values, picked)
