"""Dropping the results and operands of bodies that nothing needs, and finishing those bodies."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node

Finish = Callable[[Sequence[Node]], list[Node]]


class _Needed(NamedTuple):
    """The part of a body that some of its results need, on fresh variables."""

    variables: list[Node]
    positions: list[int]
    outputs: list[Node]  # finished; of a switch, those of each branch in turn
    used: set[Node]


@ir.as_a_pass("simplifying")
def prune_bodies(outputs: list[Node], finish: Finish | None = None) -> list[Node]:
    order, needed = ir.topological(outputs), set(outputs)
    wanted: dict[Node, set[int]] = defaultdict(set)
    parts: dict[Node, _Needed] = {}
    # Nested derivatives hold one body many times over.
    known = ir.side_table("finished parts" if finish else "needed parts")
    finish = finish or (lambda inner: prune_bodies(list(inner)))
    for node in (node for node in reversed(order) if node in needed):
        if node.op is ir.RESULT:
            wanted[node.operands[0]].add(node.params.position)
        if node.op.body(node):
            key = node.params, frozenset(wanted[node])
            part = parts[node] = known[key] = known.get(key) or _needed(node, wanted[node], finish)
            pairs = zip(node.operands, part.variables, strict=True)
            needed.update(operand for operand, variable in pairs if variable in part.used)
        else:
            needed.update(node.operands)
    new: dict[Node, Node] = {}
    for node in (node for node in order if parts and node in needed):
        operands = [new.get(operand, operand) for operand in node.operands]
        if node in parts:
            found = _PRUNED[node.op](node, operands, parts[node])
            by_position = dict(zip(parts[node].positions, found, strict=True))
            new[node] = ir.PACK(*(by_position.get(i, found[0]) for i in range(len(node.members))))
        else:
            new[node] = ir.rebuild(node, operands)
    return [new.get(output, output) for output in outputs]


def _needed(node: Node, wanted: set[int], finish: Finish) -> _Needed:
    variables, every = node.params.body.opened()
    if node.op is ir.CALL:
        finished = finish([every[position] for position in sorted(wanted)])
        outputs = ir.outlined_like(node, finished, variables, is_finished=True)
        used = set(ir.topological(outputs))
        return _Needed(variables, sorted(wanted), outputs, used)
    if node.op is ir.SWITCH:
        branches = node.params.body.split(every)
        outputs = [y for each in branches for y in finish([each[i] for i in sorted(wanted)])]
        return _Needed(variables, sorted(wanted), outputs, {variables[0], *ir.topological(outputs)})
    carries, positions = variables[: node.params.body.carries], list[int]()
    while more := (wanted | ({0} if node.params.spec.predicated else set())).difference(positions):
        positions = sorted({*positions, *more})
        outputs = finish([every[position] for position in positions])
        used = set(ir.topological(outputs))
        wanted = {position for position, carry in enumerate(carries) if carry in used}
    used |= {carries[i] for i in positions if i < len(carries)}
    return _Needed(variables, positions, outputs, used)


def _pruned_call(node: Node, operands: list[Node], part: _Needed) -> list[Node]:
    values = dict(zip(part.variables, operands, strict=True))
    return [ir.inherit_origin(y, node) for y in ir.substitute(part.outputs, values)]


def _pruned_switch(node: Node, operands: list[Node], part: _Needed) -> list[Node]:
    bind = {x: value for x, value in zip(part.variables, operands, strict=True) if x in part.used}
    branches = node.params.body.split(part.outputs)
    found = ir.switch(operands[0], branches, bind, part.used - {*bind}, is_finished=True)
    return [ir.inherit_origin(y, node) for y in found]


def _pruned_loop(node: Node, operands: list[Node], part: _Needed) -> list[Node]:
    given = node.params.body.split(list(zip(part.variables, operands, strict=True)))
    carries, xs, constants = ({x: value for x, value in each if x in part.used} for each in given)
    stand_ins = {x: ir.variable_like(x, "constant") for x in constants}

    def step(states: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        values = dict(zip((*carries, *xs), (*states, *slices), strict=True)) | stand_ins
        results = ir.substitute(part.outputs, values)
        return results[: len(carries)], results[len(carries) :]

    bind = {stand_ins[x]: value for x, value in constants.items()}
    operands_by_role = list(carries.values()), list(xs.values())
    last, ys = ir.loop(node.params.spec, step, *operands_by_role, bind, is_finished=True)
    return [*last, *ys]


_PRUNED: dict[ir.Primitive, Callable[[Node, list[Node], _Needed], list[Node]]] = {
    ir.LOOP: _pruned_loop,
    ir.CALL: _pruned_call,
    ir.SWITCH: _pruned_switch,
}
