"""Dropping the carries, stacks and operands of loops that no result needs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphc import ir
from graphc.ir.loops import LOOP, PACK, RESULT, Body, loop
from graphc.ir.node import Node


def prune_loops(outputs: Sequence[Node], known: dict[object, Any]) -> list[Node]:
    """The same values from loops that carry, stack and take only what is needed, and whose bodies
    are finished."""
    order, needed = ir.topological(outputs), set(outputs)
    wanted: dict[Node, set[int]] = defaultdict(set)
    kept: dict[Node, tuple[Body, list[Node], list[int], set[Node]]] = {}
    for node in reversed(order):
        if node.op is RESULT and node in needed:
            wanted[node.operands[0]].add(node.params[0])
        if node.op is LOOP and node in needed:
            key = (node.params, frozenset(wanted[node]))
            known[key] = known.get(key) or _needed_part(node, wanted[node], known)
            body, _, _, used = kept[node] = known[key]
            pairs = zip(node.operands, body.parameters, strict=True)
            needed.update(operand for operand, parameter in pairs if parameter in used)
        elif node in needed:
            needed.update(node.operands)
    if not kept:
        return list(outputs)
    new: dict[Node, Node] = {}
    for node in (node for node in order if node in needed):
        operands = [new.get(operand, operand) for operand in node.operands]
        new[node] = (
            _pruned(node, operands, *kept[node]) if node in kept else ir.rebuild(node, operands)
        )
    return [new[output] for output in outputs]


def _needed_part(
    node: Node, wanted: set[int], known: dict[object, Any]
) -> tuple[Body, list[Node], list[int], set[Node]]:
    """A loop's body on fresh variables, its finished outputs, the positions of the needed ones,
    and its used parameters."""
    body, course = node.params
    fresh = tuple(ir.variable("parameter", x.dtype, x.shape) for x in body.parameters)
    body = replace(body, parameters=fresh, outputs=tuple(body.at(fresh)))
    positions: list[int] = []
    while more := (wanted | ({0} if course.guarded else set())).difference(positions):
        positions = sorted({*positions, *more})
        outputs = ir.finish([body.outputs[position] for position in positions], known)
        used = set(ir.topological(outputs))
        wanted = {position for position in range(body.carries) if body.parameters[position] in used}
    used |= {body.parameters[i] for i in positions if i < body.carries}
    return body, outputs, positions, used


def _pruned(
    node: Node,
    operands: list[Node],
    body: Body,
    outputs: list[Node],
    positions: list[int],
    used: set[Node],
) -> Node:
    course = node.params[1]
    given = body.split(list(zip(body.parameters, operands, strict=True)))
    carries, arrays, whole = ({x: value for x, value in part if x in used} for part in given)

    stand_ins = {x: ir.variable("whole", x.dtype, x.shape) for x in whole}

    def step(states: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        values = dict(zip((*carries, *arrays), (*states, *rows), strict=True)) | stand_ins
        results = ir.substitute(outputs, values)
        return results[: len(carries)], results[len(carries) :]

    bind = {stand_ins[x]: value for x, value in whole.items()}
    initial, sliced = list(carries.values()), list(arrays.values())
    last, stacks = loop(course, step, initial, sliced, bind, is_finished=True)
    found = dict(zip(positions, (*last, *stacks), strict=True))
    return PACK.apply([found.get(i, found[positions[0]]) for i in range(len(body.outputs))])
