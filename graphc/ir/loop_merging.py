"""Running only once what several loops compute.

The derivative of a loop carries the loop's own values again: beside their tangents, or to stack
them for the way back. Interning cannot see that, because the bodies differ. Here a loop whose
carries all have twins in another loop becomes a guest of that host, and adds only its stacks.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from graphc import ir
from graphc.ir.loops import LOOP, PACK
from graphc.ir.node import Node

Twins = dict[Node, list[int]]  # for each loop, a number for each carry, which its twins share


def merge_loops(outputs: Sequence[Node]) -> list[Node]:
    """The same values, from as few loops as twins allow."""
    order = ir.topological(outputs)
    if sum(node.op is LOOP for node in order) < 2:
        return list(outputs)
    # Loops that come after equally many others cannot depend on one another.
    depths: dict[Node, int] = {}
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in order:
        depths[node] = max((depths[x] for x in node.operands), default=0) + (node.op is LOOP)
        is_repeating = node.op is LOOP and not node.params[1].is_branch
        groups[(depths[node], node.params[1]) if is_repeating else node].append(node)
    new: dict[Node, Node] = {}
    for group in sorted(groups.values(), key=lambda x: (depths[x[0]], x[0].op is not LOOP)):
        rebuilt = [ir.rebuild(node, [new[x] for x in node.operands]) for node in group]
        merged = _merged(list(dict.fromkeys(rebuilt))) if len(group) > 1 else {}
        new.update(zip(group, (merged.get(node, node) for node in rebuilt), strict=True))
    return [new[output] for output in outputs]


def _merged(loops: list[Node]) -> dict[Node, Node]:
    """What stands for each host and guest among loops that run alike."""
    stand_ins = _StandIns()
    twins = _twins(loops, stand_ins)
    parties: dict[Node, list[Node]] = {}
    for loop in sorted(loops, key=lambda each: -len(set(twins[each]))):
        hosts = (host for host in parties if _can_host(twins[host], twins[loop], loop))
        parties.setdefault(next(hosts, loop), []).append(loop)
    merged: dict[Node, Node] = {}
    for party in parties.values():
        if len(party) > 1:
            merged.update(zip(party, _joined(party, twins, stand_ins), strict=True))
    return merged


def _can_host(host: list[int], guest: list[int], loop: Node) -> bool:
    stops_alike = not loop.params[1].guarded or host[0] == guest[0]
    return bool(guest) and stops_alike and set(guest) <= set(host)


class _StandIns:
    """Variables for the parameters of bodies: the same one wherever the value is the same."""

    def __init__(self) -> None:
        self._variables: dict[Hashable, Node] = {}

    def of(self, key: Hashable, like: Node) -> Node:
        if key not in self._variables:
            self._variables[key] = ir.variable("parameter", like.dtype, like.shape)
        return self._variables[key]

    def arrays(self, loop: Node) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """For the arrays that give rows, and for those taken whole."""
        body = loop.params[0]
        _, sliced, whole = body.split(list(zip(loop.operands, body.parameters, strict=True)))
        return {x: self.of(("row", x), p) for x, p in sliced}, {x: self.of(x, p) for x, p in whole}

    def outputs(self, loop: Node, carries: Sequence[Node]) -> list[Node]:
        body = loop.params[0]
        _, sliced, whole = body.split(loop.operands)
        rows, fixed = self.arrays(loop)
        outputs: list[Node] = body.at([*carries, *map(rows.get, sliced), *map(fixed.get, whole)])
        return outputs


def _twins(loops: list[Node], stand_ins: _StandIns) -> Twins:
    """Carries that start alike are taken for twins, until a step tells some of them apart."""
    marks: dict[Node, Sequence[Hashable]] = {x: x.operands[: x.params[0].carries] for x in loops}
    count = -1
    while True:
        numbers: dict[Hashable, int] = {}
        twins = {x: [numbers.setdefault(mark, len(numbers)) for mark in marks[x]] for x in loops}
        if len(numbers) == count:
            return twins
        count = len(numbers)
        for loop, own in twins.items():
            carries = [
                stand_ins.of((count, n), x) for n, x in zip(own, loop.operands, strict=False)
            ]
            marks[loop] = list(zip(own, stand_ins.outputs(loop, carries), strict=False))


def _joined(party: list[Node], twins: Twins, stand_ins: _StandIns) -> list[Node]:
    """The results of each loop, from one with the carries of the first and the stacks of all."""
    host = party[0]
    places = {loop: [twins[host].index(number) for number in twins[loop]] for loop in party}
    places[host] = list(range(len(twins[host])))
    sliced = {x: row for loop in party for x, row in stand_ins.arrays(loop)[0].items()}
    bind = {own: x for loop in party for x, own in stand_ins.arrays(loop)[1].items()}
    stacked: dict[Node, int] = {}
    stack_places: dict[Node, list[int]] = {}

    def step(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        given, results = dict(zip(sliced.values(), rows, strict=True)), {}
        for loop, own in places.items():
            outputs = stand_ins.outputs(loop, [carries[place] for place in own])
            results[loop] = ir.substitute(outputs, given)
            ys = results[loop][len(own) :]
            stack_places[loop] = [stacked.setdefault(y, len(stacked)) for y in ys]
        return results[host][: len(carries)], list(stacked)

    initial = host.operands[: len(twins[host])]
    last, stacks = ir.loop(host.params[1], step, initial, list(sliced), bind, is_finished=True)
    ir.inherit_origin(last[0], min(party, key=lambda loop: loop.serial))
    return [
        PACK.apply([*(last[i] for i in places[loop]), *(stacks[i] for i in stack_places[loop])])
        for loop in party
    ]
