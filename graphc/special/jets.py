"""Functions of a few parameters, held as all their partial derivatives at one point.

A derivative is built only when it is asked for, and from the same nodes whoever asks.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

from graphc.ir import Orders
from graphc.special import formulas
from graphc.special.formulas import Real, total, where


class Jet:
    """`jet(i, j)` is the derivative of order `i` in the first parameter and `j` in the second."""

    def __init__(self, derivative: Callable[..., Real]) -> None:
        self._derivative = functools.cache(derivative)

    def __call__(self, *orders: int) -> Real:
        return self._derivative(*orders)

    def __add__(self, other: Jet) -> Jet:
        return Jet(lambda *orders: self(*orders) + other(*orders))

    def __mul__(self, other: Jet) -> Jet:
        return Jet(lambda *orders: total(list(_leibniz(self, other, orders))))

    def scaled(self, factor: formulas.Number) -> Jet:
        return Jet(lambda *orders: self(*orders) * factor)


def _leibniz(f: Callable[..., Real], g: Callable[..., Real], orders: Orders) -> Iterator[Real]:
    """The terms of a product's derivative. Only the last has the highest derivative of `f`."""
    for taken in itertools.product(*(range(n + 1) for n in orders)):
        product = f(*taken) * g(*(n - k for n, k in zip(orders, taken, strict=True)))
        yield product * math.prod(map(math.comb, orders, taken))


def _split(orders: Orders) -> tuple[Orders, Callable[[Jet], Callable[..., Real]]]:
    """The orders with one derivative fewer, and the means to take that one."""
    place = next(i for i, n in enumerate(orders) if n)

    def moved(given: Orders, step: int) -> Orders:
        return tuple(n + step * (i == place) for i, n in enumerate(given))

    return moved(orders, -1), lambda jet: lambda *given: jet(*moved(given, 1))


def linear(value: Real, *slopes: formulas.Number) -> Jet:
    def derivative(*orders: int) -> Real:
        if not any(orders):
            return value
        return value.full(0) + (slopes[orders.index(1)] if sum(orders) == 1 else 0)

    return Jet(derivative)


def falling(x: Jet, count: int) -> Jet:
    """`x (x - 1) ...`, with `count` factors."""

    def less(k: int) -> Jet:
        return Jet(lambda *orders: x(*orders) - (0 if any(orders) else k))

    one = Jet(lambda *orders: x(*orders).full(not any(orders)))
    return functools.reduce(Jet.__mul__, map(less, range(count)), *([] if count else [one]))


def term(factor: Jet, power: Jet, orders: Orders) -> Real:
    """A derivative of their product. A power of zero that has the factor 0 is left out, as it is
    from the derivatives of a polynomial."""
    product = (factor * power)(*orders)
    return product if any(orders) else where(factor(*orders).equals(0), 0, product)


def exp(exponent: Jet) -> Jet:
    """Where its value is zero, so are its derivatives, though the exponent's may be infinite."""

    def derivative(*orders: int) -> Real:
        value = formulas.exp(exponent(*(0 for _ in orders)))
        if not any(orders):
            return value
        rest, slope = _split(orders)
        return where(value.equals(0), 0, total(list(_leibniz(slope(exponent), result, rest))))

    result = Jet(derivative)
    return result


def log1p(x: Jet) -> Jet:
    def derivative(*orders: int) -> Real:
        value = x(*(0 for _ in orders))
        if not any(orders):
            return formulas.log1p(value)
        # (1 + x) times the result's slope is the slope of x.
        rest, slope = _split(orders)
        known = itertools.islice(
            _leibniz(slope(result), x, rest), math.prod(n + 1 for n in rest) - 1
        )
        return total([x(*orders), *(-each for each in known)]) / (1 + value)

    result = Jet(derivative)
    return result
