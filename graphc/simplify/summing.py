"""A derivative's contraction that is only summed: the sum goes first, on the operand that has its
axes. The adjoint of a shift before a matrix product is then a product with one vector."""

from collections import Counter

from graphc import ir
from graphc.ir import Axes, Node


def sum_before_contracting(outputs: list[Node]) -> list[Node]:
    order = ir.topological(outputs)
    uses = Counter([*outputs, *(operand for node in order for operand in node.operands)])

    def summed(x: Node, axes: Axes, current: ir.Current, depth: int = 3) -> Node | None:
        """It sees through a few factors that are the same all along the axes."""
        if uses[x] > 1 or not depth:
            return None
        if x.op is ir.CONTRACTION and x.params.factors:
            return _of_sums(x, list(map(current, x.operands)), axes)
        is_scaled = x.op is ir.MULTIPLY or (x.op is ir.COMBINATION and len(x.operands) == 1)
        varying = [y for y in x.operands if not all(ir.is_repeated(y, axis) for axis in axes)]
        if not is_scaled or len(varying) != 1:
            return None
        inner, kept = summed(varying[0], axes, current, depth - 1), ir.other_axes(x.ndim, axes)
        factors = (inner if y is varying[0] else ir.restrict(current(y), kept) for y in x.operands)
        return inner and x.op.apply([y for y in factors if y], x.params)

    def rule(node: Node, _: Node, current: ir.Current) -> Node | None:
        return summed(node.operands[0], node.params.axes, current) if node.op is ir.SUM else None

    return ir.rewrite_in_order(order, outputs, rule)


def _of_sums(contraction: Node, operands: list[Node], axes: Axes) -> Node | None:
    *labels, result, factors = contraction.params
    lost = {result[axis] for axis in axes} & (set(labels[0]) ^ set(labels[1]))
    if not lost:
        return None
    pairs = zip(operands, labels, strict=True)
    a, b = (ir.SUM(x, (own.index(i) for i in lost if i in own)) for x, own in pairs)
    left, right, kept = ([i for i in own if i not in lost] for own in (*labels, result))
    rest = (kept.index(result[axis]) for axis in axes if result[axis] in kept)
    return ir.SUM(ir.contract(a, left, b, right, kept, factors), rest)
