"""Partial derivatives along constant directions, which commute unless a user's rule is involved.

Each remembers what it was taken of. A further derivative starts again from there if that keeps
the variables in order, so u_xt and u_tx are the same nodes.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ir
from graphc.derive.forward import tangents
from graphc.ir import Node
from graphc_runtime.sizes import estimate


class Derivation(NamedTuple):
    base: Node
    steps: tuple[tuple[Node, Node], ...]  # each variable with its direction, in order


# What each node is a derivative of. A later transform reads it, so it lasts as long as the node.
_partials: weakref.WeakKeyDictionary[Node, Derivation] = weakref.WeakKeyDictionary()
# When a fresh variable's turn comes in a mixed derivative. By default, the oldest goes first.
_turns: weakref.WeakKeyDictionary[Node, int] = weakref.WeakKeyDictionary()


def units(x: Node, rows: int | None = None) -> list[Node]:
    """The directions that pick one entry of `x`; or of each row, if the rows' axis is given."""
    axes = ir.other_axes(x.ndim, [] if rows is None else [rows])
    shape = [estimate(x.shape[axis]) for axis in axes]
    identity = np.eye(np.prod(shape, dtype=int), dtype=x.dtype)
    return [ir.broadcast(ir.constant(unit.reshape(shape)), x.shape, axes) for unit in identity]


def partials(outputs: Sequence[Node], x: Node, direction: Node) -> list[Node]:
    """The tangents of the outputs along a constant direction of `x`."""
    step = (x, direction)
    known = [_partials.get(y) or Derivation(y, ()) for y in outputs]
    if not ir.derivatives_commute([*outputs, *(base for base, _ in known)], [x]):
        return tangents(outputs, {x: direction})
    in_order = [y for y, (_, steps) in zip(outputs, known, strict=True) if _follows(step, steps)]
    found = dict(zip(in_order, tangents(in_order, {x: direction}), strict=True))
    for y, (base, steps) in zip(outputs, known, strict=True):
        steps = tuple(sorted((*steps, step), key=_turn))
        if y not in found:
            found[y] = base
            for variable, along in steps:
                (found[y],) = tangents([found[y]], {variable: along})
        _remember(found[y], Derivation(base, steps))
    return [found[y] for y in outputs]


def stands_for(fresh: Node, value: Node) -> Node:
    """Note that a fresh variable will be replaced by `value`, which is returned."""
    if value.op is ir.VARIABLE:
        _turns[fresh] = _turns.get(value, value.serial)
    return value


def substitute(outputs: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """`ir.substitute`, with what partial derivatives remember kept wherever it stays true."""
    known = {x: _partials[x] for x in ir.dependents(outputs, values) if x in _partials}
    bases = [base for base, _ in known.values()]
    new = ir.substitute([*outputs, *known, *bases], values)
    # A derivative in x is one in the variable that replaces x, unless that enters another way too.
    others = set(ir.topological([*bases, *(x for x in values.values() if x.op is not ir.VARIABLE)]))
    replacements = list(values.values())
    spoilt = {x for x in replacements if x in others or replacements.count(x) > 1}
    inside = set(ir.topological(replacements))
    for old, node, base in zip(known, new[len(outputs) :], new[-len(bases) :], strict=False):
        steps = tuple((values.get(x, x), along) for x, along in known[old].steps)
        if all(
            x.op is ir.VARIABLE and (x not in spoilt if before in values else x not in inside)
            for (x, _), (before, _) in zip(steps, known[old].steps, strict=True)
        ):
            _remember(node, Derivation(base, steps))
    return new[: len(outputs)]


def _turn(step: tuple[Node, Node]) -> tuple[int, tuple[int, int]]:
    return _turns.get(step[0], step[0].serial), step[1].sort_key


def _follows(step: tuple[Node, Node], steps: Sequence[tuple[Node, Node]]) -> bool:
    return not steps or _turn(steps[-1]) <= _turn(step)


def _remember(node: Node, derivation: Derivation) -> None:
    # A node that is simpler than what it is a derivative of would only be made longer by that.
    if node.depth >= derivation.base.depth and node is not derivation.base:
        _partials.setdefault(node, derivation)
