"""Primitives that work element by element, and those among them that every rule is built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.node import Node, Params, Primitive, Type
from graphc_runtime.dtypes import BOOL, FLOAT32, Data, DType
from graphc_runtime.sizes import Size

# Gives an operand's share of the result's tangent, from (its tangent, the result, *the operands).
Rule = Callable[..., Node | None]

# The masks of more pads than this are summed, which lowering turns into one concatenation. In a
# chain of `or`, each element would test the bounds of every pad.
LONGEST_UNION = 32
EVERYWHERE = (-2.0, 2.0)  # the test domain of a function that is defined on the whole line


class Elementwise(Primitive):
    """One row of the function table.

    `spelling` is C, with `{0}`, `{1}` for operands and `{v}` for their vector type; by default a
    call of the template with the primitive's name. `kinds` are the dtype kinds it takes, `domain`
    an interval on which it is smooth, for tests, and `cost` a rough count of instructions. A
    function `levels_off` if its slope tends to 0 at an infinity where its value stays finite.
    """

    def __init__(
        self,
        name: str,
        meaning: Callable[..., Any],
        *rules: Rule | None,
        spelling: str | None = None,
        kinds: str = "f",
        domain: tuple[float, float] = EVERYWHERE,
        cost: int = 1,
        commutes: bool = False,
        result: DType | None = None,
        identity: Callable[..., Node | None] | None = None,
        levels_off: bool = False,
    ) -> None:
        super().__init__(name)
        self.meaning, self.rules, self.arity = meaning, rules, len(rules)
        arguments = ", ".join(f"{{{position}}}" for position in range(self.arity))
        self.spelling = spelling or f"{name}_{{v}}({arguments})"
        self.kinds, self.domain, self.cost = kinds, domain, cost
        self.commutes, self.result, self.identity = commutes, result, identity
        self.levels_off = levels_off

    def __call__(self, *operands: Node) -> Node:
        return self.apply(operands)

    def takes(self, dtype: DType) -> bool:
        return dtype.kind in self.kinds or (dtype.kind == "u" and "i" in self.kinds)

    def apply(self, operands: Sequence[Node], params: Params = ()) -> Node:
        if self.commutes and operands[1].rank < operands[0].rank:
            operands = operands[::-1]
        return super().apply(operands, params)

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        first = operands[0]
        assert self.takes(first.dtype), (self, operands)
        for other in operands[1:]:
            assert other.dtype == first.dtype and other.shape == first.shape, (self, operands)
        return self.result or first.dtype, first.shape

    def simplify(self, node: Node) -> Node | None:
        same = self.identity(*node.operands) if self.identity else None
        for x in node.operands:
            if same is not None or x.op is not ir.BROADCAST:
                return same
        axes = ir.varying_axes(node.operands)
        if len(axes) == node.ndim:
            return None
        core = self.apply([ir.restrict(x, axes) for x in node.operands], node.params)
        return ir.broadcast(core, node.shape, axes)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return self.meaning(*values, *node.params)

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        return add_terms(
            rule(tangent, node, *node.operands)
            for rule, tangent in zip(self.rules, tangents, strict=True)
            if rule and tangent
        )

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params)


class Cast(Elementwise):
    linear = True

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return params[0], operands[0].shape

    def simplify(self, node: Node) -> Node | None:
        return node.operands[0] if node.dtype == node.operands[0].dtype else super().simplify(node)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return cast(cotangent, node.operands[0].dtype)

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands if node.operands[0].dtype.kind == "f" else ()

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return masks[0] if masks else None


class Select(Elementwise):
    linear = True

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        assert operands[0].dtype == BOOL and operands[0].shape == operands[1].shape
        return super().infer(operands[1:], params)

    def simplify(self, node: Node) -> Node | None:
        condition, yes, no = node.operands
        known = ir.uniform_value(condition)
        if known is not None or yes is no:
            return yes if known else no
        if condition.op is ir.NOT:
            return SELECT(condition.operands[0], no, yes)
        if yes.op is SELECT and yes.operands[0] is condition:
            return SELECT(condition, yes.operands[1], no)
        if no.op is SELECT and no.operands[0] is condition:
            return SELECT(condition, yes, no.operands[2])
        return super().simplify(node)

    tangent = Primitive.tangent

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        condition = node.operands[0]
        return keep(condition if position == 1 else ir.NOT(condition), cotangent)

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands[1:]

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        condition, (yes, no) = node.operands[0], masks
        if yes is no:
            return yes
        otherwise = ir.NOT(condition)
        return ir.OR(
            ir.AND(condition, yes) if yes else condition, ir.AND(otherwise, no) if no else otherwise
        )


class Combination(Elementwise):
    """A sum of operands with the numbers in `params` as weights, as derivative rules emit it.

    Unlike the user's sums it may be reordered, so like terms are collected. That turns the 2^k
    terms of a product's k-th derivative into Leibniz's k + 1.
    """

    linear = True

    def apply(self, operands: Sequence[Node], params: Params = ()) -> Node:
        weights: dict[Node, float] = {}
        for weight, operand in zip(params, operands, strict=True):
            inner, term = split_weight(operand)
            weights[term] = weights.get(term, 0.0) + weight * inner
        terms = [term for term, weight in weights.items() if weight and not ir.is_zero(term)]
        if not terms:
            return ir.zeros_like(operands[0])
        if len(terms) == 1 and weights[terms[0]] == 1:
            return terms[0]
        terms.sort(key=lambda term: term.rank)
        return super().apply(terms, tuple(weights[term] for term in terms))

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        terms = (x if w == 1 else w * x for w, x in zip(node.params, values, strict=True))
        return sum(terms, next(terms))

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        terms: list[tuple[float, Node]] = []
        for weight, operand, tangent in zip(node.params, node.operands, tangents, strict=True):
            # Only the product rule's terms are spliced in: splicing every sum would lose sharing.
            if tangent and operand.op is ir.MULTIPLY and tangent.op is COMBINATION:
                pairs = zip(tangent.params, tangent.operands, strict=True)
                terms += [(weight * inner, term) for inner, term in pairs]
            elif tangent:
                terms.append((weight, tangent))
        return combine(terms)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return times(node.params[position], cotangent)

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        if all(masks) and sum(x.op is ir.PAD for x in node.operands) > LONGEST_UNION:
            count = combine([(1.0, _as_count(mask)) for mask in masks if mask])
            return ir.LESS(ir.zeros_like(count), count)
        union = masks[0]
        for mask in masks[1:]:
            union = union and mask and ir.OR(union, mask)
        return union


CAST = Cast("cast", lambda x, dtype: x.astype(dtype), lambda t, y, x: cast(t, y.dtype), kinds="bif")
SELECT = Select("select", np.where, None, None, None, kinds="bif")
COMBINATION = Combination("combination", sum)


def cast(x: Node, dtype: DType) -> Node:
    return CAST.apply((x,), (dtype,))


def _as_count(mask: Node) -> Node:
    """A mask as zeros and ones, with its pads still outermost."""
    pads = []
    while mask.op is ir.PAD:
        pads.append(mask.params)
        (mask,) = mask.operands
    count = cast(mask, FLOAT32)
    for params in reversed(pads):
        count = ir.PAD.apply([count], params)
    return count


def keep(condition: Node, x: Node) -> Node:
    """`x` where the condition holds; elsewhere it is discarded."""
    return SELECT(condition, x, ir.zeros_like(x))


def combine(terms: Sequence[tuple[float, Node]]) -> Node:
    return COMBINATION.apply([term for _, term in terms], tuple(weight for weight, _ in terms))


def times(weight: float, x: Node) -> Node:
    return combine([(weight, x)])


def add_terms(terms: Iterable[Node | None]) -> Node | None:
    """The sum of derivatives, any of which may be None for zero."""
    present = [(1.0, term) for term in terms if term]
    return combine(present) if present else None


def split_weight(x: Node) -> tuple[float, Node]:
    """`x` as a number times a node."""
    if x.op is COMBINATION and len(x.operands) == 1:
        return x.params[0], x.operands[0]
    return 1.0, x
