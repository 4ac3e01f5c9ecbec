"""`hypot` and the inverse functions whose derivatives are polynomials in a direction, over a power
of the radius. They are `closed_forms`, since repeating the first-order rule would overflow."""

import math
from collections import defaultdict

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import ADD, DIVIDE, MULTIPLY, SUBTRACT, Differentiable, combine, times
from graphc.ir.ops.closed_forms import Derivatives, Orders
from graphc.ir.ops.elementwise import SELECT, equals
from graphc.ir.ops.functions import ABSOLUTE, SIGN, SQRT, function
from graphc.ir.ops.leaves import full_like
from graphc.ir.ops.powers import integer_power


def over_power(x: Node, divisor: Node, count: int) -> Node:
    """One division at a time, so that nothing leaves the range before the result does."""
    for _ in range(count):
        x = DIVIDE(x, divisor)
    return x


def _of_direction(
    start: tuple[int, int, int], orders: Orders, a: Node, b: Node, r: Node, sign: int = 1
) -> Node:
    """A derivative of `s**p * c**q / r**m`, where `start` is (p, q, m), `s = a / r`, `c = b / r`
    and `r**2 = a**2 + sign * b**2`. It is a polynomial in s and c over a power of r."""
    terms, depth = {start[:2]: 1.0}, start[2]
    for place in (place for place, order in enumerate(orders) for _ in range(order)):
        following: dict[tuple[int, int], float] = defaultdict(float)
        for (p, q), weight in terms.items():
            if place == 0:
                following[p - 1, q + 2] += sign * p * weight
                following[p + 1, q] -= (q + depth) * weight
            else:
                following[p + 2, q - 1] += q * weight
                following[p, q + 1] -= sign * (p + depth) * weight
        terms, depth = {key: weight for key, weight in following.items() if weight}, depth + 1
    s, c = (SELECT(equals(ABSOLUTE(x), math.inf), SIGN(x), DIVIDE(x, r)) for x in (a, b))
    products = [
        (weight, MULTIPLY(integer_power(s, p), integer_power(c, q)))
        for (p, q), weight in terms.items()
    ]
    return over_power(combine(products), r, depth)


def _hypot(orders: Orders, a: Node, b: Node) -> Node:
    r = HYPOT(a, b)
    return _of_direction((0, 0, -1), orders, a, b, SELECT(equals(r, 0), full_like(r, 1), r))


def _arctan2(orders: Orders, a: Node, b: Node) -> Node:
    (i, j), r = orders, HYPOT(a, b)
    if i:
        return _of_direction((0, 1, 1), (i - 1, j), a, b, r)
    return times(-1, _of_direction((1, 0, 1), (0, j - 1), a, b, r))


def _arctan(orders: Orders, x: Node) -> Node:
    one = full_like(x, 1)
    if orders == (1,):
        return DIVIDE(one, ADD(MULTIPLY(x, x), one))
    return _arctan2((orders[0], 0), x, one)


def _arcsinh(orders: Orders, x: Node) -> Node:
    one = full_like(x, 1)
    return _of_direction((0, 0, 1), (orders[0] - 1,), x, one, HYPOT(x, one))


def _arccosh(orders: Orders, x: Node) -> Node:
    one = full_like(x, 1)
    r = MULTIPLY(SQRT(SUBTRACT(x, one)), SQRT(ADD(x, one)))
    return _of_direction((0, 0, 1), (orders[0] - 1,), x, one, r, -1)


OF_HYPOT = Derivatives("hypot", _hypot)
OF_ARCTAN2 = Derivatives("arctan2", _arctan2, saturating=True)

HYPOT: Differentiable = function("hypot", OF_HYPOT.rule(0), OF_HYPOT.rule(1), is_norm=True)
ARCTAN = function("arctan", Derivatives("arctan", _arctan, saturating=True).rule(), saturating=True)
ARCTAN2 = function("arctan2", OF_ARCTAN2.rule(0), OF_ARCTAN2.rule(1), saturating=True)
ARCSINH = function("arcsinh", Derivatives("arcsinh", _arcsinh).rule())
ARCCOSH = function("arccosh", Derivatives("arccosh", _arccosh).rule(), singular=True)
