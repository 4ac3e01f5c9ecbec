"""Sizes: integer polynomials in names, with floor division.

A size that holds no name is always a plain int, so fixed shapes are ordinary tuples. Equal
polynomials have one form, which makes `==` decide whether two axes agree at every call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias


class Quotient(NamedTuple):
    """A floor division that does not come out exactly."""

    numerator: Size
    denominator: Size


Factor: TypeAlias = str | Quotient
Monomial: TypeAlias = tuple[Factor, ...]


class Polynomial:
    """A sum of products of names and quotients. Build one with `named` and arithmetic."""

    __slots__ = ("_hash", "_text", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._text = ""  # kept, since factors are sorted by theirs

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[dict[Monomial, int]]]:
        return Polynomial, (self.terms,)  # the hash of a string differs between processes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __repr__(self) -> str:
        self._text = self._text or spell(self, str, "({2} // {3})")
        return self._text

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int) and not other:
            return self
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return Polynomial({key: c * other for key, c in self.terms.items()}) if other else 0
        return _collect(
            (tuple(sorted(left + right, key=str)) if right else left, a * b)
            for left, a in self.terms.items()
            for right, b in _terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def named(name: str) -> Polynomial:
    """The size called `name`."""
    return Polynomial({(name,): 1})


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def names(size: Size) -> set[str]:
    """The names that a size depends on."""
    found: set[str] = set()
    for monomial in () if isinstance(size, int) else size.terms:
        for factor in monomial:
            found |= {factor} if isinstance(factor, str) else names(factor[0]) | names(factor[1])
    return found


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """Replace the names that `values` has. Division by zero gives zero, as in NumPy."""
    if isinstance(size, int):
        return size

    def value(factor: Factor) -> Size:
        if isinstance(factor, str):
            return values[factor] if factor in values else named(factor)
        return _divide(substitute(factor[0], values), substitute(factor[1], values))

    return sum(product(map(value, monomial)) * c for monomial, c in size.terms.items())


def resolve(size: Size, values: Mapping[str, int]) -> int:
    """The value of a size in one call."""
    result = substitute(size, values)
    assert isinstance(result, int), f"{result} has no value"
    return result


def estimate(size: Size) -> int:
    """A size's likely magnitude, for choices that affect only speed: a name is taken as large."""
    return size if isinstance(size, int) else abs(resolve(size, dict.fromkeys(names(size), 10_000)))


def is_never_negative(size: Size) -> bool:
    """True if that is plain from the signs of the terms."""
    return all(
        c > 0 and all(isinstance(f, str) or all(map(is_never_negative, f)) for f in monomial)
        for monomial, c in _terms(size).items()
    )


def needs_no_check(size: Size) -> bool:
    """As `is_never_negative`, but it tries each remainder of a name that is divided."""
    quotients = {f for monomial in _terms(size) for f in monomial if not isinstance(f, str)}
    period = math.lcm(*(x if isinstance(x, int) else 0 for _, x in quotients))
    if len(names(size)) != 1 or not 1 < period <= 64:
        return is_never_negative(size)
    (name,) = names(size)
    cases = ({name: named(name) * period + remainder} for remainder in range(period))
    return all(is_never_negative(substitute(size, case)) for case in cases)


def magnitude(size: Size) -> Size:
    """A polynomial with no sign or division, that is at least as large as any part of `size`."""

    def bound(size: Size) -> Size:  # a quotient is no larger than its numerator
        return sum(
            abs(c) * product(named(x) if isinstance(x, str) else bound(x[0]) for x in monomial)
            for monomial, c in _terms(size).items()
        )

    quotients = {x for monomial in _terms(size) for x in monomial if not isinstance(x, str)}
    return bound(size) + sum(magnitude(part) for x in quotients for part in x)


def named_divisors(size: Size) -> list[Size]:
    """The divisors in a size that may be zero in some call."""
    quotients = (x for monomial in _terms(size) for x in monomial if not isinstance(x, str))
    return [
        divisor
        for a, b in quotients
        for divisor in (*named_divisors(a), *named_divisors(b), b)
        if not isinstance(divisor, int)
    ]


def coefficient(size: Size, name: str) -> Size:
    """How much a size that is linear in `name` grows with it."""
    return _collect(
        (tuple(factor for factor in monomial if factor != name), c)
        for monomial, c in _terms(size).items()
        if name in monomial
    )


def spell(size: Size, name: Callable[[str], str], quotient: str) -> str:
    """A size as an expression, given the spelling of names and the format of a division.

    That is given its two parts, and then both again as an operator needs them: in brackets, unless
    they are one name or number.
    """
    if isinstance(size, int):
        return str(size)

    def factor_text(factor: Factor) -> str:
        if isinstance(factor, str):
            return name(factor)
        parts = [spell(part, name, quotient) for part in factor]
        return quotient.format(
            *parts, *(x if x.isalnum() or x.isidentifier() else f"({x})" for x in parts)
        )

    text = ""
    for monomial, c in sorted(_terms(size).items(), key=_reading_order):
        factors = [factor_text(factor) for factor in monomial]
        term = " * ".join(factors if abs(c) == 1 and factors else [str(abs(c)), *factors])
        text += f" - {term}" if c < 0 else f" + {term}"
    return "-" + text[3:] if text.startswith(" -") else text[3:] or "0"


def _reading_order(term: tuple[Monomial, int]) -> tuple[bool, bool, int, int, str]:
    monomial, c = term
    return not monomial, c < 0, -len(monomial), -abs(c), str(monomial)


def _terms(size: Size) -> dict[Monomial, int]:
    if isinstance(size, Polynomial):
        return size.terms
    return {(): size} if size else {}


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, c in terms:
        total[monomial] = total.get(monomial, 0) + c
    total = {monomial: c for monomial, c in total.items() if c}
    return Polynomial(total) if any(total) else total.get((), 0)


def _divide(numerator: Size, denominator: Size) -> Size:
    if denominator == 0:
        return 0
    if isinstance(denominator, int):
        return _divide_by_number(numerator, denominator)
    quotient = _exact_quotient(numerator, denominator)
    return Polynomial({(Quotient(numerator, denominator),): 1}) if quotient is None else quotient


def _divide_by_number(numerator: Size, denominator: int) -> Size:
    if denominator < 0:
        return _divide_by_number(-numerator, -denominator)
    terms = _terms(numerator).items()
    whole = _collect((monomial, c // denominator) for monomial, c in terms)
    rest = _collect((monomial, c % denominator) for monomial, c in terms)
    if isinstance(rest, int):
        return whole
    common = math.gcd(denominator, *rest.terms.values())
    reduced = _collect((monomial, c // common) for monomial, c in rest.terms.items())
    return whole + Polynomial({(Quotient(reduced, denominator // common),): 1})


def _exact_quotient(numerator: Size, denominator: Polynomial) -> Size | None:
    """Long division; None if it leaves a remainder."""

    def leading(size: Size) -> tuple[Monomial, int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), [*map(str, term[0])]))

    divisor, scale = leading(denominator)
    quotient: Size = 0
    while numerator != 0:
        monomial, c = leading(numerator)
        if c % scale or any(monomial.count(f) < divisor.count(f) for f in divisor):
            return None
        factors = list(monomial)
        for factor in divisor:
            factors.remove(factor)
        step = _collect([(tuple(factors), c // scale)])
        quotient, numerator = quotient + step, numerator - denominator * step
    return quotient
