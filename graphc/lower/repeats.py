"""Loops as repeated kernels.

Each carry gets two slots, which steps read and write in turn, so that nothing is copied. The body
then is an ordinary graph: it takes rows of whole arrays, and writes rows of others, at places that
depend on a counter. If it comes to one kernel whose rows do not meet, each tile takes all its steps
by itself: an instance stays in one lane, or one GPU thread, from start to end.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Axes, Node
from graphc.lower.program import counter, slot
from graphc.lower.steps import ROW, Step, root
from graphc_runtime.sizes import Size, estimate


def with_slots(outputs: Sequence[Node]) -> list[Node]:
    """The same values, from loops whose carries have their two slots on a first axis."""
    return ir.rewrite(outputs, lambda node: _slotted(node) if node.op is ir.LOOP else None)


def _slotted(node: Node) -> Node:
    body, course = node.params
    orders = [_storage_order(x) for x in node.operands[: body.carries]]
    firsts = list(map(ir.transpose, node.operands, orders))
    seconds = [ir.full_like(firsts[0], True), *firsts[1:]] if course.guarded else firsts
    slots = [ir.stack(pair, 0) for pair in zip(firsts, seconds, strict=True)]
    loop = ir.SLOTTED_LOOP.apply([*slots, *node.operands[body.carries :]], node.params)
    results = [ir.RESULT.apply([loop], (position,)) for position in range(len(body.outputs))]
    last = (course.length or 0) - 2 * ((course.length or 0) // 2)
    for position, both in enumerate(results[: body.carries]):
        results[position] = _restored(ir.pick(both, 0, last), orders[position])
        if course.guarded:  # a slot whose guard is false is final; the second starts as true
            flags = ir.RESULT.apply([loop], (0,))
            goes_on = _restored(ir.pick(flags, 0, 1 - last), orders[0])
            other = _restored(ir.pick(both, 0, 1 - last), orders[position])
            goes_on = ir.broadcast(goes_on, other.shape, range(goes_on.ndim))
            results[position] = ir.SELECT(goes_on, results[position], other)
    return ir.PACK.apply(results)


class Turn(NamedTuple):
    """One step of a loop, as a graph."""

    inputs: list[Node]  # a variable for each operand of the loop, whole
    values: list[Node]  # of each result
    places: list[tuple[Size, Size]]  # for each, its index on a first axis, and that axis's size


def turn(loop: Node, depth: int) -> Turn:
    body, course = loop.params
    inputs = [ir.variable("operand", x.dtype, x.shape) for x in loop.operands]
    slots, arrays, whole = body.split(inputs)
    orders = [_storage_order(x) for x in body.parameters[: body.carries]]
    row = course.length - 1 - counter(depth) if course.reverse else counter(depth)
    carries = [_restored(ir.pick(x, 0, slot(depth)), o) for x, o in zip(slots, orders, strict=True)]
    values = body.at([*carries, *(ir.pick(array, 0, row) for array in arrays), *whole])
    values[: body.carries] = map(ir.transpose, values, orders)
    places = [(1 - slot(depth), 2)] * body.carries
    return Turn(inputs, values, places + [(row, course.length)] * (len(values) - body.carries))


def as_rows(values: Sequence[Node], places: Sequence[tuple[Size, Size]]) -> list[Node]:
    """Nodes that write each value to its place. They are not interned, so each is its own."""
    return [Node(ROW, (value,), place) for value, place in zip(values, places, strict=True)]


def tiles_are_independent(steps: list[Step], carries: list[tuple[Node, Node]]) -> bool:
    """Whether a tile of this kernel needs only its own rows of the carries, each given as the node
    that is read and the node that is written."""
    if steps[0].row is None:
        return True
    number = {node: position for position, pair in enumerate(carries) for node in pair}
    places: dict[int, set[Size | None]] = {}
    for step in steps:
        if step.row is None or step.row in step.summed_axes:
            return False
        for element in (x for x in (step.target, *step.reads) if root(x.node) in number):
            place = element.spans(step.row, step.domain)
            places.setdefault(number[root(element.node)], set()).add(place)
    return all(len(found) == 1 and None not in found for found in places.values())


def _storage_order(x: Node) -> Axes:
    """A batch of small states is kept with the batch last, where lanes find it contiguous."""
    sizes = list(map(estimate, x.shape))
    if not sizes or sorted(sizes)[-2:][0] > 16 or max(sizes) <= 16:
        return tuple(range(x.ndim))
    longest = sizes.index(max(sizes))
    return (*ir.other_axes(x.ndim, [longest]), longest)


def _restored(x: Node, order: Axes) -> Node:
    return ir.transpose(x, map(order.index, range(x.ndim)))
