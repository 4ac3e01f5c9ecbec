"""What was discarded stays zero: products of derivatives that cannot turn it into NaN.

`where(x > 0, sqrt(x), 0)` has a zero cotangent at negative x, where the slope of `sqrt` is NaN.
A derivative's liveness mask says which of its zeros came from a select, a pad or a scatter. It is
read off the derivative's own structure and is None, "all live", in graphs that have no such
operation, so they pay nothing.
"""

from __future__ import annotations

from graphc import ir
from graphc.ir.node import Node


def live(derivative: Node) -> Node | None:
    """Where `derivative` was not discarded; None if that is everywhere."""
    pending = [derivative]
    while derivative.mask is None:
        node = pending[-1]
        sources = node.op.mask_sources(node)
        unknown = [source for source in sources if source.mask is None]
        if unknown:
            pending += unknown
            continue
        mask = node.op.live(node, [source.mask[0] for source in sources if source.mask])
        node.mask = (None if mask is None or ir.uniform_value(mask) else mask,)
        pending.pop()
    return derivative.mask[0]


def scale(derivative: Node, factor: Node) -> Node:
    """The derivative times `factor`."""
    weight, derivative = ir.split_weight(derivative)
    factor_weight, factor = ir.split_weight(factor)
    mask = live(derivative)
    if mask is None:
        return ir.times(weight * factor_weight, ir.MULTIPLY(derivative, factor))
    if derivative.op is ir.SELECT and ir.is_zero(derivative.operands[2]):
        derivative = derivative.operands[1]  # the select below does its work
    return ir.times(weight * factor_weight, ir.keep(mask, ir.MULTIPLY(derivative, factor)))


def divide(derivative: Node, divisor: Node) -> Node:
    """By the reciprocal, which all directions and all orders then share."""
    return scale(derivative, ir.DIVIDE(ir.full_like(divisor, 1), divisor))
