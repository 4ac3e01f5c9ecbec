"""Sums of exponentials: `logsumexp`, `softmax` and `log_softmax`.

Each row is shifted by its largest entry. Where that entry outweighs all the others together, the
shift moves with it, so that its own term is the constant 1 and no derivative forms `1 - p` from a
saturated `p`. Elsewhere the shift is a constant, or that entry's slope would be 1 minus the rest.
"""

import math
from typing import Any

from graphc import ir
from graphc.functions.decorators import operation
from graphc.ir import Axes, Node
from graphc.special.operands import floats
from graphc.tracing.operands import to_axes
from graphc_runtime.errors import ShapeError

LEADING_SHARE = 0.625  # of a weighted sum: over a half, so that rounding cannot give two leaders


class _Terms:
    """The terms of the sums of `exp(x)` along some axes."""

    def __init__(self, x: Node, axes: Axes) -> None:
        self._shape, self._kept = x.shape, ir.other_axes(x.ndim, axes)
        largest = ir.MAX(x, axes)
        self.is_impossible = ir.EQUAL(largest, ir.full_like(largest, -math.inf))
        shift, one = ir.keep(ir.NOT(self.is_impossible), largest), ir.full_like(largest, 1)
        is_top = ir.EQUAL(x, self.spread(shift))
        # The largest terms are counted, since their exponent would be NaN if they were infinite.
        # These exponentials and those below are the same nodes once the surrogate is dropped.
        lesser = ir.SUM(ir.keep(ir.NOT(is_top), ir.EXP(ir.SUBTRACT(x, self.spread(shift)))), axes)
        excess = ir.ADD(ir.SUBTRACT(ir.SUM(ir.cast(is_top, x.dtype), axes), one), lesser)
        has_leader = ir.AND(ir.NOT(self.is_impossible), ir.LESS(excess, one))
        self.is_leader = ir.AND(is_top, self.spread(has_leader))
        self.shift = ir.SURROGATE(shift, ir.SUM(ir.keep(self.is_leader, x), axes))
        self.exponents = ir.SUBTRACT(x, self.spread(self.shift))
        others = ir.SUM(ir.keep(ir.NOT(self.is_leader), ir.EXP(self.exponents)), axes)
        self.excess = ir.SURROGATE(excess, others)  # the sum, less 1

    def spread(self, of_rows: Node) -> Node:
        return ir.broadcast(of_rows, self._shape, self._kept)


def _finite_or_zero(x: Node) -> Node:
    return ir.keep(ir.LESS(ir.ABSOLUTE(x), ir.full_like(x, math.inf)), x)


def _rows(x: Any, axis: Any, name: str) -> _Terms:
    (node,) = floats([x], name)
    axes = to_axes(axis, node.ndim, name)
    if 0 in [node.shape[axis] for axis in axes]:
        raise ShapeError(f"{name}: the normalised axes of {node.type} must not be empty.")
    return _Terms(node, axes)


@operation
def softmax(x: Any, axis: Any = None) -> Node:
    """`exp(x)` over its sum along the axes, or over the sum of everything."""
    terms = _rows(x, axis, "softmax")
    one = ir.full_like(terms.exponents, 1)
    total, powers = ir.ADD(terms.spread(terms.excess), one), ir.EXP(terms.exponents)
    return ir.DIVIDE(ir.SURROGATE(powers, ir.SELECT(terms.is_leader, one, powers)), total)


@operation
def log_softmax(x: Any, axis: Any = None) -> Node:
    """The logarithm of `softmax`, accurate also where that is close to 0 or 1."""
    terms = _rows(x, axis, "log_softmax")
    exponents = ir.SURROGATE(terms.exponents, ir.keep(ir.NOT(terms.is_leader), terms.exponents))
    return ir.SUBTRACT(exponents, terms.spread(ir.LOG1P(terms.excess)))


def _plain(x: Node, axes: Axes) -> tuple[Node, Node]:
    terms = _Terms(x, axes)
    value = ir.ADD(terms.shift, ir.LOG1P(terms.excess))
    sign = ir.SIGN(ir.ADD(terms.excess, ir.full_like(value, 1)))
    return ir.SELECT(terms.is_impossible, ir.full_like(value, -math.inf), value), sign


def _weighted(x: Node, weights: Node, axes: Axes) -> tuple[Node, Node]:
    is_absent, nothing = ir.EQUAL(weights, ir.zeros_like(x)), ir.full_like(x, -math.inf)
    largest = ir.MAX(ir.SELECT(is_absent, nothing, x), axes)

    def spread(of_rows: Node) -> Node:
        return ir.broadcast(of_rows, x.shape, ir.other_axes(x.ndim, axes))

    shift = _finite_or_zero(largest)
    terms = ir.EXP(ir.SUBTRACT(x, spread(shift)))
    # A term without weight still has a slope in that weight, so it stays unless it would be NaN.
    is_kept = ir.OR(ir.NOT(is_absent), ir.LESS(terms, ir.full_like(x, math.inf)))
    sizes = ir.ABSOLUTE(ir.MULTIPLY(weights, ir.keep(is_kept, terms)))
    is_leader = ir.LESS(ir.times(LEADING_SHARE, spread(ir.SUM(sizes, axes))), sizes)
    shift = ir.SURROGATE(shift, ir.SUM(ir.keep(is_leader, x), axes))
    terms = ir.EXP(ir.SUBTRACT(x, spread(shift)))
    terms = ir.SURROGATE(terms, ir.keep(ir.NOT(is_leader), terms))
    total = ir.SUM(ir.MULTIPLY(weights, ir.keep(is_kept, terms)), axes)
    # One that overflows, though its exponent is finite, has an infinite slope in its weight.
    infinite = ir.full_like(x, math.inf)
    steep = ir.keep(ir.AND(ir.NOT(is_kept), ir.LESS(x, infinite)), ir.MULTIPLY(weights, infinite))
    total = ir.SURROGATE(total, ir.ADD(total, ir.SUM(steep, axes)))
    value, impossible = ir.ADD(shift, ir.LOG(ir.ABSOLUTE(total))), ir.full_like(total, -math.inf)
    return ir.SELECT(ir.EQUAL(largest, impossible), impossible, value), ir.SIGN(total)


def _signed(a: Any, axis: Any, b: Any, keepdims: bool) -> list[Node]:
    """The logarithm of the sum's magnitude, and the sum's sign."""
    x, *weights = floats([a] if b is None else [a, b], "logsumexp")
    axes = to_axes(axis, x.ndim, "logsumexp")
    kept = ir.other_axes(x.ndim, axes)
    sizes = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    shape = tuple(sizes if keepdims else [sizes[axis] for axis in kept])
    if 0 in [x.shape[axis] for axis in axes]:
        return [ir.full(value, x.dtype, shape) for value in (-math.inf, 0)]
    parts = _weighted(x, weights[0], axes) if weights else _plain(x, axes)
    return [ir.reshape(part, shape) for part in parts]


def _real(a: Any, axis: Any, b: Any = None, keepdims: bool = False) -> Node:
    value, sign = _signed(a, axis, b, keepdims)
    # By a product: a select would give a negative sum the derivative zero.
    is_negative = ir.LESS(sign, ir.zeros_like(sign))
    factor = ir.SELECT(is_negative, ir.full_like(sign, math.nan), ir.full_like(sign, 1))
    return value if b is None else ir.MULTIPLY(value, factor)


_real_logsumexp = operation(_real, "_logsumexp")
_signed_logsumexp = operation(lambda *arguments: ir.stack(_signed(*arguments), 0), "_signed")


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` without overflow. A row of `-inf` adds nothing to a derivative.

    With `return_sign`, the logarithm of the sum's magnitude and then the sum's sign.
    """
    if return_sign:
        return tuple(_signed_logsumexp(a, axis, b, keepdims))
    return _real_logsumexp(a, axis, b, keepdims)
