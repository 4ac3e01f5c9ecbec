"""One step of a loop, as an ordinary graph.

It reads parts of whole arrays, and writes parts of others, at places that depend on a counter. If
it comes to one kernel whose rows do not meet, each tile takes all its steps by itself: an instance
stays in one lane, or one GPU thread, from start to end.
"""

from graphc import ir
from graphc.ir import Node
from graphc.loops.program import counter, slot
from graphc.schedule.computations import PLACE, Computation, root
from graphc.simplify import prepare
from graphc.simplify.double_buffering import restored, storage_order
from graphc_runtime.sizes import Size


def prepared_body(loop: Node, depth: int) -> tuple[list[Node], list[Node]]:
    """A variable for each operand of the loop, and a node that writes part of each result."""
    body, spec = loop.params
    inputs = [ir.variable_like(x, "operand") for x in loop.operands]
    slots, xs, constants = body.split(inputs)
    orders = [storage_order(x) for x in body.parameters[: body.carries]]
    index = spec.length - 1 - counter(depth) if spec.reverse else counter(depth)
    carries = [restored(ir.pick(x, 0, slot(depth)), o) for x, o in zip(slots, orders, strict=True)]
    values = body.at([*carries, *(ir.pick(x, 0, index) for x in xs), *constants])
    values[: body.carries] = map(ir.transpose, values, orders)
    places = [PLACE.Params(1 - slot(depth), 2)] * body.carries
    places += [PLACE.Params(index, spec.length)] * (len(values) - body.carries)
    pairs = zip(prepare(values, is_loop_body=True), places, strict=True)
    return inputs, [Node(PLACE, (value,), place) for value, place in pairs]  # each its own


def tiles_are_independent(comps: list[Computation], carries: list[tuple[Node, Node]]) -> bool:
    """Whether a tile of this kernel needs only its own rows of the carries, each given as the node
    that is read and the node that is written."""
    if comps[0].row is None:
        return True
    number = {node: position for position, pair in enumerate(carries) for node in pair}
    places: dict[int, set[Size | None]] = {}
    for comp in comps:
        if comp.row is None or comp.row in comp.summed_axes:
            return False
        for element in (x for x in (comp.target, *comp.reads) if root(x.node) in number):
            place = element.spans(comp.row, comp.domain)
            places.setdefault(number[root(element.node)], set()).add(place)
    return all(len(found) == 1 and None not in found for found in places.values())
