"""Sums, products and quotients: the user's own, and those that derivative rules are written with.

A user's arithmetic rounds as NumPy's does. A `combination` may be reordered, and fused with the
products in it.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.elementwise import LESS, OR, SELECT, Elementwise, cast, inverse_of, keep
from graphc.ir.ops.leaves import full_like, is_zero, uniform_value, zeros_like
from graphc.ir.ops.masks import mask_of
from graphc.ir.ops.slicing import PAD
from graphc_runtime.dtypes import FLOAT32, Data

# Gives an operand's share of the result's tangent, from (its tangent, the result, *the operands,
# *the parameters).
Rule = Callable[..., Node | None]

# The masks of more pads than this are summed, which lowering turns into one concatenation. In a
# chain of `or`, each element would test the bounds of every pad.
LONGEST_UNION = 32


class Differentiable(Elementwise):
    """It has a rule for each operand, or None where its slope is 0."""

    def __init__(self, name: str, meaning: Any, *rules: Rule | None, **facts: Any) -> None:
        super().__init__(name, meaning, len(rules), **facts)
        self.rules = rules

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        pairs = zip(self.rules, tangents, strict=True)
        return add_terms(t and f and f(t, node, *node.operands, *node.params) for f, t in pairs)

    def differentiable_operands(self, node: Node) -> list[Node]:
        return [x for x, rule in zip(node.operands, self.rules, strict=True) if rule]


class WeightedSum(Elementwise):
    class Params(NamedTuple):
        weights: tuple[float, ...]

    linear = True

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        terms = (x if w == 1 else w * x for w, x in zip(node.params.weights, values, strict=True))
        return sum(terms, next(terms))

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        if all(masks) and sum(x.op is PAD for x in node.operands) > LONGEST_UNION:
            count = combine([(1.0, _as_count(mask)) for mask in masks if mask])
            return LESS(zeros_like(count), count)
        union = masks[0]
        for mask in masks[1:]:
            union = union and mask and OR(union, mask)
        return union


class Combination(WeightedSum):
    """The sum that derivative rules emit. Like terms are collected, which turns the 2^k terms of
    a product's k-th derivative into Leibniz's k + 1."""

    def apply(self, operands: Operands, params: Any) -> Node:
        weights: dict[Node, float] = {}
        for weight, operand in zip(params.weights, operands, strict=True):
            inner, term = split_weight(operand)
            weights[term] = weights.get(term, 0.0) + weight * inner
        terms = [term for term, weight in weights.items() if weight and not is_zero(term)]
        if not terms:
            return zeros_like(operands[0])
        if len(terms) == 1 and weights[terms[0]] == 1:
            return terms[0]
        terms.sort(key=lambda term: term.sort_key)
        return super().apply(terms, self.Params(tuple(weights[term] for term in terms)))

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        terms: list[tuple[float, Node]] = []
        for (weight, operand), tangent in zip(terms_of(node), tangents, strict=True):
            # Only the product rule's terms are spliced in: splicing every sum would lose sharing.
            if tangent and operand.op is MULTIPLY and tangent.op is COMBINATION:
                terms += [(weight * inner, term) for inner, term in terms_of(tangent)]
            elif tangent:
                terms.append((weight, tangent))
        return combine(terms)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return times(node.params.weights[position], cotangent)


class OrderedSum(WeightedSum):
    """A short reduction, written out. Its terms are rounded, and are added in the order given."""

    def apply(self, operands: Operands, params: Any) -> Node:
        terms = [x for x in operands if not is_zero(x)] or operands[:1]
        if len(terms) == 1:
            return times(1.0, terms[0])
        return super().apply(terms, self.Params((1.0,) * len(terms)))


class Multiplication(Differentiable):
    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return scale(cotangent, node.operands[1 - position])

    def mask_sources(self, node: Node) -> Operands:
        # A sum of copies of a derivative is simplified to a multiple of it.
        a, b = node.operands
        return [x for x, other in ((a, b), (b, a)) if np.isfinite(uniform_value(other) or np.nan)]

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0] if masks else None


class Division(Differentiable):
    def is_singular(self, node: Node) -> bool:
        return uniform_value(node.operands[1]) is None


class MultiplyAdd(Elementwise):
    """`sign * a * b + c`, rounded once where the processor can."""

    class Params(NamedTuple):
        sign: float


def unchanged(t: Node, *_: Node) -> Node:
    return t


def _opposite(t: Node, *_: Node) -> Node:
    return times(-1, t)


def _unit_times(a: Node, b: Node) -> Node | None:
    return b if uniform_value(a) == 1 else a if uniform_value(b) == 1 else None


# fmt: off
ADD = Differentiable(
    "add", np.add, unchanged, unchanged,
    spelling="{0} + {1}", kinds="if", unsigned="wraps", commutes=True, piecewise_linear=True)
SUBTRACT = Differentiable(
    "subtract", np.subtract, unchanged, _opposite,
    spelling="{0} - {1}", kinds="if", unsigned="wraps", piecewise_linear=True)
NEGATIVE = Differentiable(
    "negative", np.negative, _opposite, identity=inverse_of("negative"),
    spelling="-{0}", kinds="if", unsigned="wraps", piecewise_linear=True)
MULTIPLY: Differentiable = Multiplication(
    "multiply", np.multiply, lambda t, y, a, b: scale(t, b), lambda t, y, a, b: scale(t, a),
    spelling="{0} * {1}", kinds="if", unsigned="wraps", commutes=True, bilinear=True,
    identity=_unit_times)
DIVIDE: Differentiable = Division(
    "divide", np.divide,
    lambda t, y, a, b: divide(t, b), lambda t, y, a, b: times(-1, divide(scale(t, y), b)),
    spelling="{0} / {1}", cost=8, identity=lambda a, b: a if uniform_value(b) == 1 else None)
COMBINATION = Combination("combination", sum)
ORDERED_SUM = OrderedSum("ordered_sum", sum, is_listed=False)
# Of contractions or scatters that share their loops, and add into one array.
ACCUMULATE = WeightedSum("accumulate", sum, is_listed=False)
MULADD = MultiplyAdd("muladd", lambda a, b, c, sign: sign * a * b + c, 3, is_listed=False)
# fmt: on


def plus(x: Node, number: float) -> Node:
    return ADD(x, full_like(x, number))


def combine(terms: Sequence[tuple[float, Node]]) -> Node:
    weights, nodes = zip(*terms, strict=True)
    return COMBINATION.apply(nodes, COMBINATION.Params(weights))


def terms_of(total: Node) -> list[tuple[float, Node]]:
    return list(zip(total.params.weights, total.operands, strict=True))


def times(weight: float, x: Node) -> Node:
    return combine([(weight, x)])


def add_terms(terms: Iterable[Node | None]) -> Node | None:
    """The sum of derivatives, any of which may be None for zero."""
    present = [(1.0, term) for term in terms if term]
    return combine(present) if present else None


def split_weight(x: Node) -> tuple[float, Node]:
    """`x` as a number times a node."""
    if x.op is COMBINATION and len(x.operands) == 1:
        return x.params.weights[0], x.operands[0]
    return 1.0, x


def scale(derivative: Node, factor: Node) -> Node:
    """The derivative times `factor`. Its structural zeros stay zero, even against NaN."""
    weight, derivative = split_weight(derivative)
    factor_weight, factor = split_weight(factor)
    mask = mask_of(derivative)
    if mask is None:
        return times(weight * factor_weight, MULTIPLY(derivative, factor))
    if derivative.op is SELECT and is_zero(derivative.operands[2]):
        derivative = derivative.operands[1]  # the select below does its work
    return times(weight * factor_weight, keep(mask, MULTIPLY(derivative, factor)))


def divide(derivative: Node, divisor: Node) -> Node:
    """By the reciprocal, which all directions and all orders then share."""
    return scale(derivative, DIVIDE(full_like(divisor, 1), divisor))


def joined(join: Elementwise, pieces: Sequence[Node]) -> Node:
    """A reduction, written out."""
    if join is ADD and pieces[0].dtype.kind == "f":
        return ORDERED_SUM(*pieces, weights=())
    return functools.reduce(join, pieces)


def _as_count(mask: Node) -> Node:
    """A mask as zeros and ones, with its pads still outermost."""
    pads = []
    while mask.op is PAD:
        pads.append(mask.params)
        (mask,) = mask.operands
    count = cast(mask, FLOAT32)
    for params in reversed(pads):
        count = PAD.apply([count], params)
    return count
