"""The user's products, selects and `copysign`, where they join `abs(x)` with the side that x is on.

`sign(x) * log1p(abs(x))` is smooth at 0, though both its factors get the slope 0 there. Given the
side, `abs(x)` is x or -x, so such a formula takes the derivatives of one side.
"""

from graphc import ir
from graphc.derive import tangents
from graphc.ir import Node

REACH = 3  # how many other factors a sign may have met before it meets the function of abs(x)


def multiply(a: Node, b: Node) -> Node:
    """`a * b`."""
    value = ir.multiply(a, b)
    for signed, size in ((a, b), (b, a)):
        for sign in (x for x in _factors(signed, REACH) if x.op is ir.SIGN and x.dtype.kind == "f"):
            (x,) = sign.operands
            if _is_function_of(size, ir.ABSOLUTE(x)):
                # Unless the other factor is zero too, there is a jump, which is ignored.
                is_joined = ir.AND(ir.equals(x, 0), ir.equals(size, 0))
                side = ir.SELECT(is_joined, ir.full_like(x, 1), sign)
                product = ir.MULTIPLY(_replaced(signed, sign, side), _on_side(size, x, side))
                return ir.SURROGATE(value, product)
    return value


def copysign(size: Node, x: Node) -> Node:
    """`size` with the sign of `x`."""
    value, length = ir.COPYSIGN(size, x), ir.ABSOLUTE(x)
    if not _is_function_of(size, length):
        return value
    free, side = ir.variable_like(x, "length"), ir.COPYSIGN(ir.full_like(x, 1), x)
    growth = tangents([_replaced(size, length, free)], {free: ir.full_like(x, 1)})
    heading = ir.keep(ir.equals(x, 0), ir.substitute(growth, {free: length})[0])
    own_side = ir.SIGN(ir.SELECT(ir.equals(size, 0), heading, size))
    is_joined = ir.OR(ir.NOT(ir.equals(x, 0)), ir.equals(size, 0))
    smooth = ir.MULTIPLY(ir.MULTIPLY(side, own_side), _on_side(size, x, side))
    return ir.SURROGATE(value, ir.SELECT(is_joined, smooth, value))


def select(condition: Node, yes: Node, no: Node) -> Node:
    """`yes` where the condition holds, else `no`."""
    if condition.op in (ir.LESS, ir.LESS_EQUAL) and condition.operands[0].dtype.kind == "f":
        low, high = condition.operands
        for x, bound, direction in ((high, low, 1), (low, high, -1)):
            if ir.is_zero(bound):
                side = ir.SELECT(condition, ir.full_like(x, direction), ir.full_like(x, -direction))
                yes, no = _on_side(yes, x, side), _on_side(no, x, side)
    return ir.SELECT(condition, yes, no)


def _on_side(y: Node, x: Node, side: Node) -> Node:
    length = ir.ABSOLUTE(x)
    return _replaced(y, length, ir.SURROGATE(length, ir.MULTIPLY(side, x)))


def _replaced(y: Node, old: Node, new: Node) -> Node:
    """`y` with `new` wherever it takes `old` element by element."""
    found = {old: new}
    for node in ir.dependents([y], [old]):
        if isinstance(node.op, ir.Elementwise):
            found[node] = ir.rebuild(node, [found.get(x, x) for x in node.operands])
    return found.get(y, y)


def _is_function_of(y: Node, x: Node) -> bool:
    reached = {x}
    for node in ir.dependents([y], [x]):
        if isinstance(node.op, ir.Elementwise) and not reached.isdisjoint(node.operands):
            reached.add(node)
    return y in reached


def _factors(x: Node, reach: int) -> list[Node]:
    if not reach or x.op not in (ir.MULTIPLY, ir.DIVIDE, ir.NEGATIVE):
        return [x]
    inner = x.operands if x.op is ir.MULTIPLY else x.operands[:1]
    return [factor for y in inner for factor in _factors(y, reach - 1)]
