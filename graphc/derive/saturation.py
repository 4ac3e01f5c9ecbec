"""Slopes on the way to a function that saturates at an infinite argument.

In `ndtr((inf - mu) / sigma)` the argument's slope in sigma is infinite and the function's is 0, so
the chain rule gives NaN. But an infinity that is scaled stays as it is, so its slope is taken as 0.
That is a number, not a discarded element: at a pole, as in `exp(log(0))`, the infinite slope of
the pole still meets it and gives NaN. Only the elementwise steps before such a function pay.
"""

import math
from collections.abc import Collection, Sequence

from graphc import ir
from graphc.ir import Node

_POWERS = ir.INTEGER_POWER, ir.POWER


def saturated_nodes(order: Sequence[Node], later: Collection[Node]) -> set[Node]:
    """The nodes that reach, element by element, such a function or a node in `later`."""
    saturated, divisors = set(later), set[Node]()
    for node in reversed(order):
        if node in divisors:  # only where it plainly grows, or every quotient would pay
            source = node.operands[0] if node.op is ir.RESULT else node
            if any(_grows(x) or _is_square(x) for x in ir.with_bodies([source])):
                saturated.add(node)
            elif _passes_elements(node):
                divisors.update(node.operands)
        if _saturates(node) or (node in saturated and _passes_elements(node)):
            saturated.update(node.operands)
        elif _divides(node):
            divisors.add(node.operands[node.op is ir.DIVIDE])
        elif node.op.body(node) and any(map(_divides, ir.with_bodies([node]))):
            divisors.update(node.operands)
    return saturated


def can_grow(node: Node) -> bool:
    """Whether `saturated_tangent` differs from the node's own rule."""
    return node.op in (ir.MULTIPLY, ir.DIVIDE) or _grows(node) or bool(node.op.body(node))


def saturated_tangent(node: Node, tangents: list[Node | None]) -> Node | None:
    """The tangent of one of those nodes."""
    if node.op is ir.MULTIPLY:
        pairs = zip(tangents, node.operands[::-1], strict=True)
        return ir.add_terms(t and ir.scale(t, _finite(other)) for t, other in pairs)
    if node.op is ir.DIVIDE:
        rules = zip(ir.DIVIDE.rules, tangents, strict=True)
        return ir.add_terms(
            t and rule and rule(t, _finite(node), *node.operands) for rule, t in rules
        )
    if _grows(node):
        return ir.add_terms(t and _growth(node, i, t) for i, t in enumerate(tangents))
    return node.op.tangent(node, tangents)


def _growth(node: Node, position: int, tangent: Node) -> Node | None:
    units = [ir.full_like(x, 1) if i == position else None for i, x in enumerate(node.operands)]
    slope, has_arrived = node.op.tangent(node, units), _is_infinite(node)
    if node.op in _POWERS:
        has_arrived = ir.AND(has_arrived, ir.NOT(ir.equals(node.operands[0], 0)))
    return slope and ir.scale(tangent, ir.keep(ir.UNLESS(has_arrived), slope))


def _finite(factor: Node) -> Node:
    """0 where it is infinite. Its tangent is the factor's own, which is finite and has no mask."""
    core = ir.unbroadcast(factor)[0]
    is_known = core.op is ir.CONSTANT and bool((abs(core.params.data) < math.inf).all())
    if is_known or (isinstance(core.op, ir.Elementwise) and core.op.bounded):
        return factor
    return ir.SURROGATE(ir.FINITE_PART(factor), factor)


def _is_infinite(x: Node) -> Node:
    return ir.equals(ir.ABSOLUTE(x), math.inf)


def _grows(node: Node) -> bool:
    return isinstance(node.op, ir.Elementwise) and node.op.grows


def _saturates(node: Node) -> bool:
    return any(x.op.saturates(x) for x in ir.with_bodies([node]))


def _is_square(node: Node) -> bool:
    return node.op is ir.MULTIPLY and len(set(node.operands)) == 1


def _divides(node: Node) -> bool:
    if node.op is ir.DIVIDE:
        return True
    if node.op is ir.POWER:
        return bool((ir.uniform_value(node.operands[1]) or 0) < 0)
    return node.op is ir.INTEGER_POWER and node.params.k < 0


def _passes_elements(node: Node) -> bool:
    kinds = ir.Elementwise, ir.Extremum, ir.WithBody
    return node.has_floats and (node.op.moves_elements or isinstance(node.op, kinds))
