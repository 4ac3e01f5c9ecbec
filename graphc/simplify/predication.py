"""Branches as selects: every branch is computed, and the results of one are kept.

That serves instances of a batch that go different ways, and branches too cheap to be worth a jump.
"""

from collections.abc import Sequence
from itertools import starmap

from graphc import ir
from graphc.ir import Kind, Node

CHEAP = 200  # operations in all the branches, which cost less than leaving a kernel does
_SIMPLE = Kind.MAP, Kind.COPY, Kind.REDUCE, Kind.UPDATE, Kind.PRODUCT


def without_cheap_switch(node: Node) -> Node | None:
    if node.op is not ir.SWITCH or _work(node) > CHEAP:
        return None
    return ir.PACK(*as_selects(node))


def _work(switch: Node) -> float:
    body, total = switch.params.body, 0.0
    for node in ir.topological(body.outputs):
        if node.op is ir.SWITCH:
            total += _work(node)
        elif node.op is ir.RESULT or not node.operands or node.op.is_view(node):
            continue
        elif node.op.kind not in _SIMPLE:
            return float("inf")
        else:
            read = node.operands[node.op in (ir.UPDATE, ir.GATHER) :]
            total += node.op.cost_of(node) * max(map(ir.element_count, read))
    first = body.split(body.outputs)[0]
    selected = (y for position, y in enumerate(first) if not _only_updates(switch, position))
    return total + sum(map(ir.element_count, selected)) * int(body.count - 1)


def as_selects(switch: Node, operands: Sequence[Node] | None = None) -> list[Node]:
    """Its results, for its own operands or for others. An array that the branches only update goes
    through them all, and stays as it is in those that are not taken."""
    body = switch.params.body
    variables, outputs = body.opened()
    passed = {i: variables[place] for i, place in body.changed.items() if _only_updates(switch, i)}
    found: list[Node] = []
    for number, branch in enumerate(body.split(outputs)):
        is_taken = ir.equals(variables[0], number)
        own = silenced(branch, is_taken)
        if found:
            own = ir.substitute(own, {x: found[i] for i, x in passed.items()})
            own = [y if i in passed else _where(is_taken, y, found[i]) for i, y in enumerate(own)]
        found = own
    return ir.substitute(found, dict(zip(variables, operands or switch.operands, strict=True)))


def stopped(loop: Node, carries: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """The body of a predicated loop, made to keep its carries while its predicate is false."""
    quiet = silenced(outputs, carries[0])
    for i, old in enumerate(carries):
        quiet[i] = quiet[i] if _only_updates(loop, i) else _where(carries[0], quiet[i], old)
    return quiet


def _only_updates(node: Node, position: int) -> bool:
    """Whether this result of a loop or a switch differs from an operand only by updates."""
    # A loop's carry may be short in one instance, and still be long in a batch.
    body, place = (
        node.params.body,
        position if node.op is ir.LOOP else node.op.reuses(node).get(position),
    )
    if place is None:
        return False
    for outputs in body.split(body.outputs) if node.op is ir.SWITCH else [body.outputs]:
        *changes, first = ir.lineage(outputs[position])
        inner = ((x.operands[0], x.params.position) for x in changes if x.op is ir.RESULT)
        if first is not body.parameters[place] or not all(starmap(_only_updates, inner)):
            return False
    return True


def _where(predicate: Node, yes: Node, no: Node) -> Node:
    return ir.SELECT(_like(predicate, yes), yes, no)


def silenced(outputs: Sequence[Node], predicate: Node) -> list[Node]:
    """The same values where the predicate holds. Elsewhere no check fails, no loop goes on and no
    update writes. All that the outputs are made of is silenced, so they must start at variables."""

    def rule(node: Node) -> Node | None:
        if node.op is ir.INDEX_CHECK or node.op is ir.CONVERGENCE_CHECK:
            checked, *report = node.operands
            return ir.rebuild(node, [ir.keep(_like(predicate, node), checked), *report])
        if node.op is ir.RULED_CALL:
            return ir.PACK(*node.params.rule.silenced(node, predicate))
        if node.op is ir.CUSTOM_RULE:
            params = node.params._replace(rule=node.params.rule.silenced())
            return node.op.apply([*node.operands, predicate], params)
        if node.op is ir.UPDATE:
            x, values, active, *indices = node.operands
            return ir.rebuild(node, [x, values, ir.AND(active, _like(predicate, active)), *indices])
        if node.op is ir.LOOP:
            return _silenced_loop(node, predicate)
        if not (body := node.op.body(node)):
            return None
        variables, inner = body.opened()
        bind, quiet = dict(zip(variables, node.operands, strict=True)), silenced(inner, predicate)
        if node.op is ir.SWITCH:
            return ir.PACK(*ir.switch(node.operands[0], body.split(quiet), bind))
        return ir.PACK(*ir.substitute(ir.outlined_like(node, quiet, variables), bind))

    return ir.rewrite(outputs, rule)


def _silenced_loop(node: Node, predicate: Node) -> Node:
    body, spec = node.params
    initial, xs, constants = body.split(node.operands)
    if spec.predicated:
        initial[0] = ir.AND(initial[0], _like(predicate, initial[0]))
    bind = {ir.variable_like(x, "constants"): x for x in constants}

    def step(carries: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        results = silenced(body.at([*carries, *slices, *bind]), predicate)
        return results[: body.carries], results[body.carries :]

    last, ys = ir.loop(spec, step, initial, xs, bind)
    return ir.PACK(*last, *ys)


def _like(predicate: Node, x: Node) -> Node:
    return ir.broadcast(predicate, x.shape, ())
