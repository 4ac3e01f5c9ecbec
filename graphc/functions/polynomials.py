"""Polynomials, given by their coefficients with the highest power first."""

from typing import Any

from graphc.functions.creation import arange, asarray, zeros_like
from graphc.functions.decorators import from_operations
from graphc.functions.shapes import concatenate

__all__ = ["polyder", "polyint", "polyval"]


@from_operations
def polyval(p: Any, x: Any) -> Any:
    """The polynomial with coefficients `p`, highest power first, by Horner's rule."""
    p, x = asarray(p), asarray(x)
    result = zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


@from_operations
def polyder(p: Any, m: int = 1) -> Any:
    """The coefficients of a polynomial's m-th derivative."""
    p = asarray(p)
    for _ in range(m):
        p = p[:-1] * arange(p.shape[0] - 1, 0, -1)
    return p


@from_operations
def polyint(p: Any, m: int = 1) -> Any:
    """The coefficients of a polynomial's m-th integral from 0."""
    p = asarray(p)
    for _ in range(m):
        p = concatenate([p / arange(p.shape[0], 0, -1), [0]])
    return p
