"""The arithmetic in which closed forms are written.

A closed form is expanded after all derivatives have been taken, so its formula may choose between
approximations freely. A `Real` gives nodes the operators for that, with products that may fuse.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.special.fits import Fit
from graphc_runtime.dtypes import FLOAT32, FLOAT64, DType


class Real:
    """A node with operators. One with fewer axes is repeated along the other's last."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __add__(self, other: Number) -> Real:
        return apply(lambda a, b: ir.combine([(1.0, a), (1.0, b)]), self, other)

    def __sub__(self, other: Number) -> Real:
        return apply(lambda a, b: ir.combine([(1.0, a), (-1.0, b)]), self, other)

    def __rsub__(self, other: Number) -> Real:
        return -self + other

    def __neg__(self) -> Real:
        return Real(ir.times(-1.0, self.node))

    def __mul__(self, other: Number) -> Real:
        return apply(ir.MULTIPLY, self, other)

    def __truediv__(self, other: Number) -> Real:
        return apply(ir.DIVIDE, self, other)

    def __rtruediv__(self, other: Number) -> Real:
        return apply(ir.DIVIDE, other, self)

    def __pow__(self, k: int) -> Real:
        return self ** (k - 1) * self if k else self.full(1)

    def __abs__(self) -> Real:
        return apply(ir.ABSOLUTE, self)

    def __lt__(self, other: Number) -> Real:
        return apply(ir.LESS, self, other)

    def __gt__(self, other: Number) -> Real:
        return apply(ir.LESS, other, self)

    def __and__(self, other: Real) -> Real:
        return apply(ir.AND, self, other)

    def __or__(self, other: Real) -> Real:
        return apply(ir.OR, self, other)

    def __invert__(self) -> Real:
        return apply(ir.NOT, self)

    __radd__, __rmul__ = __add__, __mul__

    def equals(self, other: Number) -> Real:
        return apply(ir.EQUAL, self, other)

    def full(self, number: float) -> Real:
        return Real(ir.full_like(self.node, number))

    def astype(self, dtype: DType) -> Real:
        return Real(ir.cast(self.node, dtype))

    @property
    def is_single(self) -> bool:
        return self.node.dtype == FLOAT32


Number = Real | float


def _aligned(values: Sequence[Number]) -> list[Node]:
    nodes = [x.node for x in values if isinstance(x, Real)]
    shape = max((x.shape for x in nodes), key=len)
    dtype = next((x.dtype for x in nodes if x.dtype.kind == "f"), FLOAT64)
    given = (x.node if isinstance(x, Real) else ir.constant(x, dtype) for x in values)
    return [ir.broadcast(x, shape, range(x.ndim)) for x in given]


def apply(op: Callable[..., Node], *values: Number) -> Real:
    return Real(op(*_aligned(values)))


def _lifted(op: Callable[..., Node]) -> Callable[..., Real]:
    return functools.partial(apply, op)


exp, expm1, log, log1p = map(_lifted, (ir.EXP, ir.EXPM1, ir.LOG, ir.LOG1P))
sqrt, sin, cos, where = map(_lifted, (ir.SQRT, ir.SIN, ir.COS, ir.SELECT))
minimum, maximum, copysign = map(_lifted, (ir.MINIMUM, ir.MAXIMUM, ir.COPYSIGN))


def total(terms: Sequence[Real]) -> Real:
    return functools.reduce(Real.__add__, terms)


def polynomial(coefficients: Sequence[float], x: Real) -> Real:
    """By Horner's rule. The lowest power comes first."""
    result = x.full(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def fitted(fit: Fit, t: Real) -> Real:
    top, bottom = fit[not t.is_single]
    return polynomial(top, t) / polynomial(bottom, t)


def table(values: Any, like: Real) -> Real:
    """The values along a new last axis, for each element of `like`."""
    row = ir.constant(np.asarray(values), like.node.dtype)
    return Real(ir.broadcast(row, (*like.node.shape, *row.shape), [like.node.ndim]))


def summed(terms: Real, is_needed: Real) -> Real:
    """Over the axis of a table. A kernel skips the vectors in which no lane needs the sum."""
    return Real(ir.SUM(where(is_needed, terms, 0).node, [terms.node.ndim - 1]))


def exp_remainder(x: Real) -> Real:
    """`exp(x) - 1 - x`."""
    series = polynomial([1 / math.factorial(k) for k in range(2, 12)], x)
    return where(abs(x) < 0.125, x * x * series, expm1(x) - x)


def log_remainder(x: Real) -> Real:
    """`log1p(x) - x`, for `|x| <= 1/2`."""
    z = x / (2 + x)
    return z * (z * z * polynomial([2 / k for k in range(3, 35, 2)], z * z) - x)


class ClosedForm(ir.Derivatives):
    """A function whose `formula(orders, *operands)` is on `Real`s, and may give a wider dtype."""

    def __init__(self, name: str, formula: Callable[..., Real], saturating: bool = False) -> None:
        def on_nodes(orders: ir.Orders, *operands: Node) -> Node:
            return formula(orders, *map(Real, operands)).astype(operands[0].dtype).node

        super().__init__(name, on_nodes, saturating=saturating)


class Approximated(ClosedForm):
    """One whose formula has no case that holds everywhere, so that it cannot be written out."""

    is_piecewise = True
