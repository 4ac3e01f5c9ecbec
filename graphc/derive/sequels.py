"""What later steps make of each value, where that decides which tangent the value needs."""

from collections.abc import Collection, Sequence, Set
from typing import NamedTuple

from graphc import ir
from graphc.derive.infinities import can_grow, levelled_nodes
from graphc.derive.lengths import bent_nodes, has_length, is_new_length, with_series
from graphc.ir import Node


class Sequel(NamedTuple):
    levelled: Set[Node] = frozenset()  # see `infinities`
    bent: Set[Node] = frozenset()  # see `lengths`
    bending: Set[Node] = frozenset()


NOTHING = Sequel()


def sequel_of(
    order: Sequence[Node],
    outputs: Sequence[Node],
    later: Sequel = NOTHING,
    carries: Sequence[Node] = (),
) -> Sequel:
    """For the nodes in `order`, from what `later` says of the outputs."""
    levelled = levelled_nodes(order, later.levelled)
    return Sequel(levelled, *bent_nodes(order, outputs, later.bent, carries))


def prepared(
    outputs: Sequence[Node], variables: Collection[Node], later: Sequel
) -> tuple[Sequence[Node], list[Node], Sequel]:
    """The outputs as forward mode is to take them, the nodes that it visits, and their sequel."""
    order = ir.dependents(outputs, variables)
    sequel = sequel_of(order, outputs, later)
    if not any(map(is_new_length, order)):
        return outputs, order, sequel
    new = with_series(order, outputs, variables, later.bent, sequel.bending)
    pairs, order = list(zip(outputs, new, strict=True)), ir.dependents(new, variables)
    later = Sequel(*({y for old, y in pairs if old in nodes} for nodes in later))
    return new, order, sequel_of(order, new, later)


def can_part_at(ends: Sequence[Node], outputs: Sequence[Node], x: Node) -> bool:
    """Whether the graph from `x` to `ends`, and that after them, can each be derived alone."""
    sequel = sequel_of(ir.dependents(outputs, [x]), outputs)
    bent, levelled = ([y for y in ends if y in nodes] for nodes in (sequel.bent, sequel.levelled))
    return not (
        any(map(has_length, ir.dependents(bent, [x])))
        or any(y.op is ir.NORM_ROOT and is_new_length(y) for y in ir.dependents(outputs, ends))
        or any(map(can_grow, ir.dependents(levelled, [x])))
    )


def sequel_of_body(
    loop: Node, variables: Sequence[Node], outputs: Sequence[Node], around: Sequel
) -> Sequel:
    """For the outputs of a loop's body, which later steps read, and then what follows the loop."""
    order, carries = ir.dependents(outputs, variables), variables[: loop.params[0].carries]
    later = Sequel(*(set(outputs if loop in nodes else ()) for nodes in around[:2]))
    while True:
        found = sequel_of(order, outputs, later, carries)
        pairs = list(zip(carries, outputs, strict=False))
        more = [{y for x, y in pairs if x in nodes} for nodes in found[:2]]
        if more[0] <= later.levelled and more[1] <= later.bent:
            return later
        later = Sequel(more[0] | later.levelled, more[1] | later.bent)
