"""Functions whose partial derivatives of every order are written down, not derived rule by rule.

Repeating a first-order rule can overflow, cancel or multiply zero by infinity where the derivative
itself is harmless. A `closed_form` node only counts how often each operand has been differentiated,
and gives way to a formula for that derivative once the graph is finished. So all modes agree.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from graphc import ir
from graphc.ir.elementwise import SELECT, Elementwise, Rule, add_terms, combine, keep, times
from graphc.ir.leaves import full_like, known_data, zeros_like
from graphc.ir.liveness import scale
from graphc.ir.node import Node

Orders = tuple[int, ...]  # one for each operand

BELL_WIDTH = 40  # beyond this, a normal density is zero in every dtype


class Form:
    """`formula(orders, *operands)` is a derivative; `vanishes(orders)` tells those that are 0."""

    def __init__(
        self,
        name: str,
        formula: Callable[..., Node],
        vanishes: Callable[[Orders], bool] = lambda orders: False,
        levels_off: bool = False,
    ) -> None:
        self.name, self.formula, self.vanishes = name, formula, vanishes
        self.levels_off = levels_off  # as for a row of the function table

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Node) -> Node:
        return CLOSED_FORM.apply(operands, (self, (0,) * len(operands)))

    def share(self, t: Node, operands: Sequence[Node], orders: Orders, place: int) -> Node | None:
        """What the tangent of the operand at `place` adds to that of a derivative."""
        raised = tuple(order + (i == place) for i, order in enumerate(orders))
        if self.vanishes(raised):
            return None
        return scale(t, CLOSED_FORM.apply(operands, (self, raised)))

    def rule(self, place: int = 0) -> Rule:
        """For a row of the function table, which has the value."""
        return lambda t, y, *operands: self.share(t, operands, (0,) * len(operands), place)


class ClosedForm(Elementwise):
    """`params` are a Form and its Orders."""

    def expand(self, node: Node) -> Node:
        form: Form = node.params[0]
        return form.formula(node.params[1], *node.operands)

    def simplify(self, node: Node) -> Node | None:
        is_known = all(known_data(x) is not None for x in node.operands)
        return self.expand(node) if is_known else super().simplify(node)

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        form, orders = node.params
        return add_terms(
            t and form.share(t, node.operands, orders, place) for place, t in enumerate(tangents)
        )


CLOSED_FORM = ClosedForm("closed_form", NotImplementedError, domain=(0.2, 3.0))  # never evaluated


def equals(x: Node, number: float) -> Node:
    return ir.EQUAL(x, full_like(x, number))


def clamp(x: Node, limit: float) -> Node:
    return ir.MINIMUM(ir.MAXIMUM(x, full_like(x, -limit)), full_like(x, limit))


def over_power(x: Node, divisor: Node, count: int) -> Node:
    """One division at a time, so that nothing leaves the range before the result does."""
    for _ in range(count):
        x = ir.DIVIDE(x, divisor)
    return x


def _polynomial(coefficients: Sequence[float], x: Node) -> Node:
    """Highest power first."""
    result = full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = ir.MULTIPLY(result, x)
        result = ir.ADD(result, full_like(x, coefficient)) if coefficient else result
    return result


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
    s, c = (SELECT(equals(ir.ABSOLUTE(x), math.inf), ir.SIGN(x), ir.DIVIDE(x, r)) for x in (a, b))
    products = [
        (weight, ir.MULTIPLY(ir.integer_power(s, p), ir.integer_power(c, q)))
        for (p, q), weight in terms.items()
    ]
    return over_power(combine(products), r, depth)


def _hypot(orders: Orders, a: Node, b: Node) -> Node:
    r = ir.HYPOT(a, b)
    return _of_direction((0, 0, -1), orders, a, b, SELECT(equals(r, 0), full_like(r, 1), r))


def _arctan2(orders: Orders, a: Node, b: Node) -> Node:
    (i, j), r = orders, ir.HYPOT(a, b)
    if i:
        return _of_direction((0, 1, 1), (i - 1, j), a, b, r)
    return times(-1, _of_direction((1, 0, 1), (0, j - 1), a, b, r))


def _arctan(orders: Orders, x: Node) -> Node:
    one = full_like(x, 1)
    if orders == (1,):
        return ir.DIVIDE(one, ir.ADD(ir.MULTIPLY(x, x), one))
    return _arctan2((orders[0], 0), x, one)


def _arcsinh(orders: Orders, x: Node) -> Node:
    one = full_like(x, 1)
    return _of_direction((0, 0, 1), (orders[0] - 1,), x, one, ir.HYPOT(x, one))


def _arccosh(orders: Orders, x: Node) -> Node:
    one = full_like(x, 1)
    r = ir.MULTIPLY(ir.SQRT(ir.SUBTRACT(x, one)), ir.SQRT(ir.ADD(x, one)))
    return _of_direction((0, 0, 1), (orders[0] - 1,), x, one, r, -1)


def _power(orders: Orders, x: Node, y: Node) -> Node:
    """`x**(y - i)` times a polynomial in `log(x)`. A factor that is zero beats an infinite one."""
    (i, j), zero = orders, zeros_like(x)
    coefficients = [full_like(x, 1), *[zero] * j]  # the Taylor series of y (y - 1) ... (y - i + 1)
    for step in range(i):
        factor = ir.SUBTRACT(y, full_like(y, step)) if step else y
        coefficients = [
            combine([(1, zero if ir.is_zero(own) else ir.MULTIPLY(own, factor)), (1, lower)])
            for own, lower in zip(coefficients, [zero, *coefficients], strict=False)
        ]
    # 0**y jumps at y = 0, and is given the slope of both its sides.
    logarithm = ir.LOG(x if i or x is y else SELECT(equals(x, 0), full_like(x, 1), x))
    total = coefficients[0]
    for k, coefficient in enumerate(coefficients[1:], 1):
        raised = ir.MULTIPLY(total, logarithm)
        raised = keep(ir.NOT(equals(total, 0)), raised) if i else raised
        total = combine([(1, raised), (math.perm(j, k), coefficient)])
    size = ir.POWER(x, ir.SUBTRACT(y, full_like(y, i)) if i else y)
    is_zero = ir.OR(equals(total, 0), ir.AND(equals(size, 0), ir.EQUAL(total, total)))
    return keep(ir.NOT(is_zero), ir.MULTIPLY(total, size))


def bell_integral(name: str, height: float, rate: float) -> Form:
    """A function whose slope is `height * exp(-rate * x**2)`."""

    def formula(orders: Orders, x: Node) -> Node:
        hermite, following = [0.0], [1.0]  # coefficients, the highest power first
        for n in range(orders[0] - 1):
            pairs = zip([*following, 0.0], [0.0, 0.0, *hermite], strict=False)
            hermite, following = following, [-2 * rate * (a + n * b) for a, b in pairs]
        bell = ir.EXP(times(-rate, ir.MULTIPLY(x, x)))
        return times(height, ir.MULTIPLY(_polynomial(following, clamp(x, BELL_WIDTH)), bell))

    return Form(name, formula, levels_off=True)


OF_HYPOT: Form = Form("hypot", _hypot)
OF_POWER: Form = Form("power", _power, levels_off=True)
OF_ARCTAN: Form = Form("arctan", _arctan, levels_off=True)
OF_ARCTAN2: Form = Form("arctan2", _arctan2, levels_off=True)
OF_ARCSINH: Form = Form("arcsinh", _arcsinh)
OF_ARCCOSH: Form = Form("arccosh", _arccosh)
