"""One step of a loop, as an ordinary graph.

It reads parts of whole arrays, and writes parts of others, at places that depend on a counter. If
it comes to one kernel whose rows do not meet, each tile takes all its steps by itself: an instance
stays in one lane, or one GPU thread, from start to end.
"""

from collections.abc import Mapping

from graphc import ir
from graphc.ir import Node
from graphc.loops.program import counter, slot
from graphc.schedule.computations import PLACE, Computation
from graphc.schedule.in_place import kept_outputs
from graphc.schedule.views import root
from graphc.simplify import prepare
from graphc.simplify.double_buffering import restored, slotted, storage_order
from graphc_runtime.sizes import Size, estimate, product

SMALL_STEP = 2048  # elements in each computation


def prepared_body(loop: Node, depth: int, small_product: int) -> tuple[list[Node], list[Node]]:
    """A variable for each operand of the loop, and a node that writes each result, or part."""
    body, spec = loop.params
    inputs = [ir.variable_like(x, "operand") for x in loop.operands]
    carries, xs, constants = body.split(inputs)
    orders = {i: storage_order(body.parameters[i]) for i in slotted(loop)}
    for position, order in orders.items():
        carries[position] = restored(ir.pick(carries[position], 0, slot(depth)), order)
    index = spec.length - 1 - counter(depth) if spec.reverse else counter(depth)
    values = body.at([*carries, *(ir.pick(x, 0, index) for x in xs), *constants])
    for position, order in orders.items():
        values[position] = ir.transpose(values[position], order)
    places = dict.fromkeys(orders, PLACE.Params(1 - slot(depth), 2))
    places |= dict.fromkeys(range(body.carries, len(values)), PLACE.Params(index, spec.length))
    values = prepare(values, True, small_product)
    kept = iter(kept_outputs({inputs[i]: y for i, y in enumerate(values) if i not in places}))
    return inputs, [
        Node(PLACE, (y,), places[i]) if i in places else next(kept)  # each its own
        for i, y in enumerate(values)
    ]


def is_small(comps: list[Computation], isolated: set[Computation]) -> bool:
    """Whether a step would gain less from tiles and threads than it loses between its kernels."""
    return all(estimate(product(comp.domain)) <= SMALL_STEP for comp in set(comps) - isolated)


def runs_in_one_kernel(
    groups: list[list[Computation]], homes: Mapping[Node, Node], predicate: Node | None
) -> bool:
    """Whether each tile can take all its steps, and tell by itself when to stop."""
    comps, *others = groups
    can_stop = predicate is None or comps[0].row is None or predicate.ndim == 1
    return not others and can_stop and _tiles_are_independent(comps, homes)


def _tiles_are_independent(comps: list[Computation], homes: Mapping[Node, Node]) -> bool:
    """Whether a tile of this kernel needs only its own rows of the arrays that steps overwrite.
    Those that have one home are one array."""
    if comps[0].row is None:
        return True
    places: dict[Node, set[Size | None]] = {}
    for comp in comps:
        if comp.row is None or comp.halo or comp.row in comp.summed_axes:
            return False
        for element in (x for x in (comp.target, *comp.reads) if root(x.node) in homes):
            place = element.spans(comp.row, comp.domain)
            places.setdefault(homes[root(element.node)], set()).add(place)
    return all(len(found) == 1 and None not in found for found in places.values())
