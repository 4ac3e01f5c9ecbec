"""Which temporary arrays are stored with their last two axes exchanged.

Lanes run best along the axis that is contiguous. In `[edges, 16, 9]` the last fills vectors badly,
and the one before it well. Arrays that end alike are read together, so they are decided together.
"""

from collections import defaultdict
from collections.abc import Container, Sequence

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.schedule.computations import Computation
from graphc.schedule.views import Element, root
from graphc_runtime.sizes import Shape, estimate, product

_BY_STRIDES = Kind.MAP, Kind.COPY, Kind.REDUCE, Kind.SCATTER, Kind.PRODUCT, Kind.RECURRENCE


def exchanged_arrays(
    comps: list[Computation], outputs: Sequence[Node], changed: Container[Node]
) -> set[Node]:
    uses: dict[Shape, list[tuple[Element, Computation]]] = defaultdict(list)
    for comp in comps:
        for x in (comp.target, *comp.reads):
            if x.node.ndim > 2 and not x.node.members and _fills_better(x.node):
                uses[x.node.shape[-2:]].append((x, comp))
    if not uses:
        return set()
    # A body may compute again, into the same buffer, what depends on no variable.
    variables = [x for x in ir.topological(outputs) if x.op is ir.VARIABLE]
    free = {comp.node for comp in comps}.intersection(ir.dependents(outputs, variables))
    free = {x for x in free.difference(outputs, *map(_needs_order, comps)) if x not in changed}
    chosen: set[Node] = set()
    for (before, last), each in uses.items():
        if any(comp.row in index.axes for x, comp in each for index in x.at[-2:]):
            continue  # the layout of the tile sees to those
        options = {
            "as written": (False, costs.Estimate(sum(_time(x, comp, -1) for x, comp in each))),
            "exchanged": (
                True,
                costs.Estimate(sum(_time(x, comp, -2, x.node not in free) for x, comp in each)),
            ),
        }
        if costs.cheapest(
            f"The last axes of arrays that end in [{before},{last}]", each[0][0].node, options
        ):
            chosen.update(x.node for x, _ in each if x.node in free)
    return chosen


def _needs_order(comp: Computation) -> list[Node]:
    """The arrays that a computation does not take by strides alone."""
    if comp.kind not in _BY_STRIDES:
        return [*comp.written, *(root(x.node) for x in comp.reads)]
    reshaped = [root(x.node) for x in comp.reads if root(x.node) is not x.node]
    # A product's result must be contiguous along an axis that only one operand has.
    is_batch = comp.kind is Kind.PRODUCT and all(
        comp.node.ndim - 2 in x.axes for x in comp.operands
    )
    return reshaped + [comp.node] * is_batch


def _in_lanes(node: Node, axis: int) -> float:
    lanes = costs.VECTOR_BYTES // max(4, node.dtype.itemsize)
    return costs.in_lanes(1, estimate(node.shape[axis]), lanes)


def _fills_better(node: Node) -> bool:
    """By enough to be worth weighing."""
    return 1.4 * _in_lanes(node, -2) < _in_lanes(node, -1)


def _time(element: Element, comp: Computation, axis: int, is_strided: bool = False) -> float:
    points = estimate(product(element.node.shape if comp.kind is Kind.PRODUCT else comp.domain))
    return points * _in_lanes(element.node, axis) * (costs.STRIDED if is_strided else 1)
