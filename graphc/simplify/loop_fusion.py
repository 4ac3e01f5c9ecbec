"""Loop fusion: running only once what several loops compute.

The derivative of a loop carries the loop's own values again: beside their tangents, or to stack
them for the way back. Interning cannot see that, because the bodies differ. Two carries are
*congruent* if they are equal at every step. A loop whose carries all have congruent ones in another
loop is fused into that one, and adds only its ys. So is one that updates the same array, which
both could not do in place, and a `while_loop` with a congruent condition, since that takes most of
its work to compute. Switches on one index are joined likewise.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from graphc import ir
from graphc.ir import Node
from graphc.simplify.finishing import merge_checks
from graphc.simplify.pruning import prune_bodies

Classes = dict[Node, list[int]]  # for each loop, a number for each carry; congruent ones share it


_CONTROL = ir.LOOP, ir.SWITCH


def fuse_loops(outputs: Sequence[Node]) -> list[Node]:
    """The same values, from as few loops as congruent carries allow."""
    order = ir.topological(outputs)
    if sum(node.op in _CONTROL for node in order) < 2:
        return list(outputs)
    # Loops that come after equally many others cannot depend on one another.
    depths: dict[Node, int] = {}
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in order:
        depths[node] = max((depths[x] for x in node.operands), default=0) + (node.op in _CONTROL)
        if node.op is ir.SWITCH:
            groups[depths[node], node.operands[0], node.params.body.count].append(node)
        else:
            groups[(depths[node], node.params.spec) if node.op is ir.LOOP else node].append(node)
    new: dict[Node, Node] = {}
    for group in sorted(groups.values(), key=lambda x: (depths[x[0]], x[0].op not in _CONTROL)):
        rebuilt = [ir.rebuild(node, [new[x] for x in node.operands]) for node in group]
        alike = [node for node in dict.fromkeys(rebuilt) if node.op is group[0].op]
        join = _fused if group[0].op is ir.LOOP else _joined_switches
        fused = join(alike) if len(alike) > 1 else {}
        new.update(zip(group, (fused.get(node, node) for node in rebuilt), strict=True))
    return [new[output] for output in outputs]


def _fused(loops: list[Node]) -> dict[Node, Node]:
    """What stands for each of the loops that are fused, among some that run alike."""
    stand_ins = _StandIns()
    classes = _congruence(loops, stand_ins)
    groups: dict[Node, list[Node]] = {}
    for loop in sorted(loops, key=lambda each: -len(set(classes[each]))):
        leaders = (x for x in groups if _takes_in(classes[x], classes[loop], loop))
        groups.setdefault(next(leaders, loop), []).append(loop)
    fused: dict[Node, Node] = {}
    for group in groups.values():
        if len(group) > 1:
            fused.update(zip(group, _joined(group, classes, stand_ins), strict=True))
    return fused


def _joined_switches(switches: list[Node]) -> dict[Node, Node]:
    stand_ins = _StandIns()
    variables = {x: stand_ins.of(x, x) for node in switches for x in node.operands}
    branches: list[list[Node]] = [[] for _ in range(switches[0].params.body.count)]
    for node in switches:
        body = node.params.body
        own = body.split(body.at([variables[x] for x in node.operands]))
        for branch, outputs in zip(branches, own, strict=True):
            branch += outputs
    columns = list(zip(*(fuse_loops(merge_checks(each)) for each in branches), strict=True))
    distinct = list(dict.fromkeys(columns))
    branches = list(map(list, zip(*distinct, strict=True)))
    inside = ir.topological([y for each in branches for y in each])
    bind = {variable: x for x, variable in variables.items()}
    joined = ir.switch(switches[0].operands[0], branches, bind, inside, is_finished=True)
    found = (ir.inherit_origin(joined[distinct.index(each)], switches[0]) for each in columns)
    return {node: ir.PACK(*(next(found) for _ in node.members)) for node in switches}


def _takes_in(leader: list[int], other: list[int], loop: Node) -> bool:
    stops_alike = not loop.params.spec.predicated or leader[0] == other[0]
    shares_array = any(other[i] in leader for i in loop.params.body.changed)
    is_needed = loop.params.spec.length is None or shares_array or set(other) <= set(leader)
    return bool(other) and stops_alike and is_needed


class _StandIns:
    """Variables for the parameters of bodies: the same one wherever the value is the same."""

    def __init__(self) -> None:
        self._variables: dict[Hashable, Node] = {}

    def of(self, key: Hashable, like: Node) -> Node:
        if key not in self._variables:
            # With a name of its own, it has one place among the operands of a commutative node.
            self._variables[key] = ir.variable_like(like, f"parameter{len(self._variables)}")
        return self._variables[key]

    def inputs(self, loop: Node) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """For the slices of its xs, and for its constants."""
        body = loop.params.body
        _, xs, constants = body.split(list(zip(loop.operands, body.parameters, strict=True)))
        slices = {x: self.of(("slice", x), p) for x, p in xs}
        return slices, {x: self.of(x, p) for x, p in constants}

    def outputs(self, loop: Node, carries: Sequence[Node]) -> list[Node]:
        body = loop.params.body
        _, xs, constants = body.split(loop.operands)
        slices, fixed = self.inputs(loop)
        outputs: list[Node] = body.at([*carries, *map(slices.get, xs), *map(fixed.get, constants)])
        return outputs


def _congruence(loops: list[Node], stand_ins: _StandIns) -> Classes:
    """Carries that start alike are taken for congruent, until a step tells some of them apart."""
    marks: dict[Node, Sequence[Hashable]] = {x: x.operands[: x.params.body.carries] for x in loops}
    count = -1
    while True:
        numbers: dict[Hashable, int] = {}
        classes = {x: [numbers.setdefault(mark, len(numbers)) for mark in marks[x]] for x in loops}
        if len(numbers) == count:
            return classes
        count = len(numbers)
        following = []
        for loop, own in classes.items():
            carries = [
                stand_ins.of((count, n), x) for n, x in zip(own, loop.operands, strict=False)
            ]
            outputs = stand_ins.outputs(loop, carries)[: len(own)]
            # An inner loop or a switch may give more in one body than in another.
            has_inner = any(node.op in _CONTROL for node in loop.params.body.nodes)
            following += [prune_bodies([y])[0] for y in outputs] if has_inner else outputs
        merged = iter(merge_checks(following))  # each body has kept checks of its own
        marks = {loop: [(number, next(merged)) for number in own] for loop, own in classes.items()}


def _joined(group: list[Node], classes: Classes, stand_ins: _StandIns) -> list[Node]:
    """The results of each loop, from one with the carries of the first, any that it lacks, and the
    ys of all."""
    leader, numbers = group[0], list(classes[group[0]])
    sources = [(leader, i) for i in range(len(numbers))]
    for loop in group:
        more = {number: i for i, number in enumerate(classes[loop]) if number not in numbers}
        numbers += more
        sources += [(loop, i) for i in more.values()]
    places = {loop: list(map(numbers.index, classes[loop])) for loop in group}
    places[leader] = list(range(len(classes[leader])))
    xs = {x: own for loop in group for x, own in stand_ins.inputs(loop)[0].items()}
    bind = {own: x for loop in group for x, own in stand_ins.inputs(loop)[1].items()}
    stacked: dict[Node, int] = {}
    y_places: dict[Node, list[int]] = {}

    def step(carries: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        given, results = dict(zip(xs.values(), slices, strict=True)), {}
        for loop, own in places.items():
            outputs = stand_ins.outputs(loop, [carries[place] for place in own])
            results[loop] = ir.substitute(outputs, given)
            ys = results[loop][len(own) :]
            y_places[loop] = [stacked.setdefault(y, len(stacked)) for y in ys]
        merged = fuse_loops(merge_checks([*(results[x][i] for x, i in sources), *stacked]))
        return merged[: len(carries)], merged[len(carries) :]

    initial = [loop.operands[i] for loop, i in sources]
    last, ys = ir.loop(leader.params.spec, step, initial, list(xs), bind, is_finished=True)
    ir.inherit_origin(last[0], min(group, key=lambda loop: loop.serial))
    return [
        ir.PACK(*(last[i] for i in places[loop]), *(ys[i] for i in y_places[loop]))
        for loop in group
    ]
