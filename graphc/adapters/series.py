"""The values of `numpy.polynomial`'s series, by the three-term recurrence of each basis."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import graphc as gc

# The polynomial of degree k + 1, from x, k and those of degrees k and k - 1.
_RECURRENCES: dict[str, Callable[..., Any]] = {
    "polynomial.poly": lambda x, k, p, before: x * p,
    "chebyshev.cheb": lambda x, k, p, before: (2 if k else 1) * x * p - before,
    "legendre.leg": lambda x, k, p, before: ((2 * k + 1) * x * p - k * before) / (k + 1),
    "laguerre.lag": lambda x, k, p, before: ((2 * k + 1 - x) * p - k * before) / (k + 1),
    "hermite.herm": lambda x, k, p, before: 2 * (x * p - k * before),
    "hermite_e.herme": lambda x, k, p, before: x * p - k * before,
}


def _basis(step: Callable[..., Any], x: Any, count: int) -> Iterator[Any]:
    p, before = gc.ones_like(x * 1.0), 0.0
    for k in range(count):
        yield p
        p, before = step(x, k, p, before), p


def _value(step: Callable[..., Any], x: Any, c: Any, tensor: bool = True) -> Any:
    x, c = gc.asarray(x), gc.array(c, ndmin=1)
    c = c[(..., *[None] * x.ndim)] if tensor else c
    return sum(weight * p for weight, p in zip(c, _basis(step, x, len(c)), strict=True))


def _vandermonde(step: Callable[..., Any], x: Any, deg: int) -> Any:
    return gc.stack(list(_basis(step, gc.array(x, ndmin=1), deg + 1)), -1)


FUNCTIONS = {
    f"polynomial.{stem}{ending}": functools.partial(function, step)
    for stem, step in _RECURRENCES.items()
    for ending, function in (("val", _value), ("vander", _vandermonde))
}
