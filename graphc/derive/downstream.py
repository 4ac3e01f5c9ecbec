"""What later operations make of each value, where that decides which tangent the value needs."""

from collections.abc import Collection, Sequence, Set
from typing import NamedTuple

from graphc import ir
from graphc.derive.norms import bent_nodes, calls_across_norms, has_norm, is_new_norm, with_series
from graphc.derive.profiles import Tangents
from graphc.derive.saturation import can_grow, saturated_nodes
from graphc.ir import Node


class Downstream(NamedTuple):
    saturated: Set[Node] = frozenset()  # see `saturation`
    bent: Set[Node] = frozenset()  # see `norms`
    bending: Set[Node] = frozenset()
    is_transposed: bool = False  # whether the tangents will only be transposed
    # Whether masks go through loops and switches beside their tangents. If those are transposed,
    # the selects and pads that made the masks discard the same anyway.
    carries_masks: bool = True

    def moved(self, old: Sequence[Node], new: Sequence[Node]) -> "Downstream":
        pairs = list(zip(old, new, strict=True))
        saturated, bent, bending = ({y for x, y in pairs if x in nodes} for nodes in self[:3])
        return Downstream(saturated, bent, bending, *self[3:])

    def of_body(self, node: Node, outputs: Sequence[Node]) -> "Downstream":
        """What it says of a node, said of the outputs of that node's body."""
        pairs = zip(ir.results(node), outputs, strict=True)
        saturated = {y for result, y in pairs if result in self.saturated}
        bent = set(outputs if node in self.bent else ())
        return Downstream(saturated, bent, frozenset(), *self[3:])

    def key(self, node: Node) -> tuple[bool, ...]:
        """All that `of_body` depends on."""
        saturated = (result in self.saturated for result in ir.results(node))
        return node in self.bent, *self[3:], *saturated


NOTHING = Downstream()
UNMASKED = Downstream(carries_masks=False)


def downstream_of(
    order: Sequence[Node],
    outputs: Sequence[Node],
    later: Downstream = NOTHING,
    carries: Sequence[Node] = (),
) -> Downstream:
    """For the nodes in `order`, from what `later` says of the outputs."""
    saturated = saturated_nodes(order, later.saturated)
    return Downstream(saturated, *bent_nodes(order, outputs, later.bent, carries), *later[3:])


def for_forward_mode(
    outputs: Sequence[Node], variables: Collection[Node], later: Downstream, tangents: Tangents
) -> tuple[Sequence[Node], list[Node], Downstream]:
    """The outputs as forward mode is to take them, the nodes that it visits, and what follows
    each."""
    order = ir.dependents(outputs, variables)
    if calls := calls_across_norms(order):
        new = ir.inline(outputs, {call.params.body for call in calls})
        return for_forward_mode(new, variables, later.moved(outputs, new), tangents)
    downstream = downstream_of(order, outputs, later)
    if not any(map(is_new_norm, order)):
        return outputs, order, downstream
    new = with_series(order, outputs, variables, later.bent, downstream.bending, tangents)
    order = ir.dependents(new, variables)
    return new, order, downstream_of(order, new, later.moved(outputs, new))


def can_part_at(ends: Sequence[Node], outputs: Sequence[Node], x: Node) -> bool:
    """Whether the graph from `x` to `ends`, and that after them, can each be derived alone."""
    after = downstream_of(ir.dependents(outputs, [x]), outputs)
    rest = ir.with_bodies(ir.dependents(outputs, ends))
    bent, saturated = ([y for y in ends if y in nodes] for nodes in (after.bent, after.saturated))
    return not (
        any(map(has_norm, ir.dependents(bent, [x])))
        or any(y.op is ir.NORM_ROOT and is_new_norm(y) for y in rest)
        or any(map(can_grow, ir.dependents(saturated, [x])))
    )


def downstream_of_body(
    loop: Node, variables: Sequence[Node], outputs: Sequence[Node], around: Downstream
) -> Downstream:
    """For the outputs of a loop's body, which later steps read, and then what follows the loop."""
    order, carries = ir.dependents(outputs, variables), variables[: loop.params.body.carries]
    later = around.of_body(loop, outputs)
    while True:
        found = downstream_of(order, outputs, later, carries)
        pairs = list(zip(carries, outputs, strict=False))
        more = [{y for x, y in pairs if x in nodes} for nodes in found[:2]]
        if more[0] <= later.saturated and more[1] <= later.bent:
            return later
        later = later._replace(saturated=more[0] | later.saturated, bent=more[1] | later.bent)
