"""Trials: versions of an array that a step makes by small updates, and may then drop.

A choice between two, such as `where(accept, trial, x)`, becomes more updates of one. What reads a
dropped version is then served by `forwarding.py` or `rerooting.py`. This is done before derivatives
are taken, so that they too have a single line of updates, which costs what it touches.
"""

import functools
from collections.abc import Collection, Sequence

from graphc import ir
from graphc.ir import Node, Patch
from graphc.simplify.forwarding import forward_stores
from graphc.simplify.rerooting import reroot_versions


def without_trials(outputs: Sequence[Node], made: Collection[Node]) -> list[Node]:
    """For a step or a branch that is being traced. `made` must go on recording its nodes."""
    found = list(outputs)
    if not any(node.op is ir.UPDATE for node in made):
        return found

    def own() -> list[Node]:
        return [x for x in ir.topological(found, since=first) if x in made]

    first = min(node.serial for node in made)
    found = ir.rewrite_in_order(own(), found, lambda _, x, __: _rule(x))
    found = forward_stores(found, own())
    return reroot_versions(found, own())


def _rule(node: Node) -> Node | None:
    if node.op is ir.SWITCH:
        return _with_one_version(node)
    if node.op is not ir.SELECT or (condition := ir.unbroadcast(node.operands[0])[0]).ndim:
        return None
    return _either(condition, *node.operands[1:])


def _either(condition: Node, yes: Node, no: Node) -> Node | None:
    """The updates of one version are undone unless it is chosen, and the other's are made only if
    it is."""
    first, second = _versions(yes), _versions(no)
    if first[-1] is not second[-1]:
        return None
    x = next(x for x in first if x in second)
    sides = [(first[: first.index(x)], condition), (second[: second.index(x)], ir.NOT(condition))]
    undoable = [side for side in sides if side[0] and all(map(ir.is_undoable, side[0]))]
    for updates, is_chosen in undoable[:1]:
        sides.remove((updates, is_chosen))
        x = updates[0]
        for update in updates:
            x = _only_if(ir.NOT(is_chosen), ir.undoing(update)).on(x)
    for updates, is_chosen in sides:
        for update in reversed(updates):
            x = _only_if(is_chosen, Patch.of(update)).on(x)
    return x


def _versions(x: Node) -> list[Node]:
    """`x`, and each array from which small updates have made it."""
    found = [x]
    while x.op is ir.UPDATE and Patch.of(x).is_small_in(x.shape):
        found.append(x := x.operands[0])
    return found


def _only_if(condition: Node, patch: Patch) -> Patch:
    holds = ir.broadcast(condition, patch.active.shape, ())
    return patch._replace(active=ir.AND(patch.active, holds))


def _with_one_version(switch: Node) -> Node | None:
    """A switch that takes several versions, of which no branch needs two, is given the due one."""
    body, index = switch.params.body, switch.operands[0]
    variables, outputs = body.opened()
    needs = [set(ir.topological(each)) for each in body.split(outputs)]
    users = {x: {k for k, nodes in enumerate(needs) if x in nodes} for x in variables}
    bind: dict[Node, Node] = {}
    merged: dict[Node, Node] = {}
    for x, value in zip(variables, switch.operands, strict=True):
        rivals = (y for y in bind if users[x] and users[y] and users[x].isdisjoint(users[y]))
        for rival in rivals if ir.is_long(x) else ():
            is_due = functools.reduce(ir.OR, (ir.equals(index, k) for k in sorted(users[x])))
            if version := _either(is_due, value, bind[rival]):
                bind[rival], merged[x] = version, rival
                users[rival] |= users[x]
                break
        else:
            bind[x] = value
    if not merged:
        return None
    outputs = ir.substitute(outputs, merged)
    inside = set(ir.topological(outputs)).difference(bind)
    return ir.PACK(*ir.switch(index, body.split(outputs), bind, inside))
