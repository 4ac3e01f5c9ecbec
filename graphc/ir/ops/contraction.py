"""The one primitive behind matmul, einsum and their derivatives: a sum of products.

In a contraction of derivatives, a structural zero stays zero whatever it meets. A condition of its
mask that varies only along axes of the other operand, or of the result, becomes a select there,
which leaves an ordinary product. For any other, the operand is marked `MASKED`: its zeros' terms
are left out. A CPU runs the ordinary product for that, and forms again whatever comes out as NaN.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.grids import Grid, tabulated
from graphc.ir.node import Kind, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.arithmetic import ADD, MULTIPLY, add_terms, combine, joined, split_weight, times
from graphc.ir.ops.conditions import conditions_of, free_projection, projection
from graphc.ir.ops.elementwise import AND, NOT_EQUAL, UNLESS, keep
from graphc.ir.ops.layout import BROADCAST, TRANSPOSE, align, broadcast, restrict, transpose
from graphc.ir.ops.leaves import CONSTANT, full, is_zero, known_data, zeros_like
from graphc.ir.ops.masks import mask_of
from graphc.ir.ops.reductions import SUM
from graphc.ir.types import Axes, Type, without
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Shape, Size, estimate, product, resolve


class Factor(Enum):
    """What an operand of a derived contraction is."""

    VALUE, DERIVATIVE, MASKED = range(3)


class Subscripts(NamedTuple):
    """A label for each axis, as in einsum. Each stands in at least two places, and once in each."""

    left: Axes
    right: Axes
    result: Axes
    factors: tuple[Factor, ...] = ()  # given if a derivative rule made it; a zero then drops a term

    @property
    def operand_labels(self) -> tuple[Axes, Axes]:
        return self.left, self.right


class Contraction(Primitive):
    Params = Subscripts
    bilinear = drops_axes = True
    kind = Kind.PRODUCT
    unsigned = "wraps"
    strided_operands = 2

    def apply(self, operands: Operands, params: Any) -> Node:
        (a, b), (left, right, result, factors) = operands, params
        if b.sort_key < a.sort_key:
            a, left, b, right, factors = b, right, a, left, factors[::-1]
        numbers = {label: n for n, label in enumerate(dict.fromkeys([*result, *left, *right]))}
        labels = (tuple(numbers[label] for label in group) for group in (left, right, result))
        return super().apply((a, b), self.Params._make((*labels, factors)))

    def infer(self, operands: Operands, params: Any) -> Type:
        a, b = operands
        sizes = dict(zip(params.left, a.shape, strict=True))
        for label, size in zip(params.right, b.shape, strict=True):
            assert sizes.setdefault(label, size) == size and a.dtype == b.dtype
        return a.dtype, tuple(sizes[label] for label in params.result)

    def simplify(self, node: Node) -> Node | None:
        operands, labels = list(node.operands), list(node.params.operand_labels)
        result, factors = node.params.result, node.params.factors
        if factors and any(map(is_zero, operands)):
            return zeros_like(node)
        if factors and _would_fold_to_nan(node):
            a, b = aligned_operands(node)
            both = AND(*(NOT_EQUAL(x, zeros_like(x)) for x in (a, b)))
            return SUM(keep(both, MULTIPLY(a, b)), range(node.ndim, a.ndim))
        if set(labels[0]) | set(labels[1]) == set(result) and not factors:
            return MULTIPLY(*aligned_operands(node))
        for side, x in enumerate(operands):
            if x.op is TRANSPOSE:
                operands[side] = x.operands[0]
                labels[side] = [labels[side][x.params.axes.index(axis)] for axis in range(x.ndim)]
            elif x.op is BROADCAST:
                summed = (axis for axis, label in enumerate(labels[side]) if label not in result)
                axes = sorted({*x.params.to_axes, *summed})
                operands[side] = restrict(x, axes)
                labels[side] = [labels[side][axis] for axis in axes]
        if tuple(operands) == node.operands:
            return None
        kept = [axis for axis, label in enumerate(result) if label in (*labels[0], *labels[1])]
        a, b = operands
        core = contract(a, labels[0], b, labels[1], [result[axis] for axis in kept], factors)
        return broadcast(core, node.shape, kept)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        extent = {label: resolve(size, sizes) for label, size in label_sizes(node).items()}
        batch, rows, columns, summed = label_groups(node)

        def grouped(side: int, *groups: Axes) -> Data:
            own = node.params.operand_labels[side]
            order = [own.index(label) for group in groups for label in group]
            shape = [math.prod(extent[label] for label in group) for group in groups]
            return values[side].transpose(order).reshape(shape)

        a, b = grouped(0, batch, rows, summed), grouped(1, batch, summed, columns)
        matrices = _product(a, b, masked_sides(node))
        order = (*batch, *rows, *columns)
        result = matrices.reshape([extent[label] for label in order])
        return result.transpose([order.index(label) for label in node.params.result])

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        *labels, result = self.axis_labels(node)
        shares = (t and _with_other(node, i, t, labels[i], result) for i, t in enumerate(tangents))
        return add_terms(shares)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        *labels, result = self.axis_labels(node)
        return _with_other(node, position, cotangent, result, labels[position])

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        left, right, result = ((-1, *labels) for labels in self.axis_labels(node))
        return contract(operands[0], left, operands[1], right, result, node.params.factors)

    def mask_sources(self, node: Node) -> Operands:
        return node.operands if node.params.factors else ()

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        """What `contract_derivative` leaves of it. It costs a pass, but only if it is read."""
        result = node.params.result
        conditions = [
            (core, labels)
            for mask, own in zip(masks, node.params.operand_labels, strict=False)
            for core, labels in conditions_of(mask, own)
            if core.op not in (CONSTANT, UNLESS) and not set(labels) <= set(result)
        ]
        return projection(conditions, result, node.shape)

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return *node.params.operand_labels, node.params.result

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        lost = {node.params.result[axis] for axis in axes}
        left, right, result = ([x for x in own if x not in lost] for own in self.axis_labels(node))
        return contract(operands[0], left, operands[1], right, result, node.params.factors)

    def apply_masks(self, node: Node) -> Node | None:
        """Only in a finished graph: before batching, it would mask a weight for each row."""
        if not node.params.factors:
            return None
        operands, factors = list(node.operands), list(node.params.factors)
        *labels, result = self.axis_labels(node)
        for side, x in enumerate(node.operands):
            own, other, mask = labels[side], labels[1 - side], mask_of(x)
            if needed := free_projection(mask, own, other, operands[1 - side].shape):
                operands[1 - side] = keep(needed, operands[1 - side])
            if factors[side] is Factor.DERIVATIVE and any(
                core.op is not UNLESS and not (set(axes) <= set(other) or set(axes) <= set(result))
                for core, axes in conditions_of(mask, own)
            ):
                factors[side] = Factor.MASKED
        return self.apply(operands, node.params._replace(factors=tuple(factors)))

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        every = list(zip(self.axis_labels(node), (*(x.axes for x in operands), axes), strict=True))
        *unrolled, kept = ([labels[axis] for axis in some] for labels, some in every)
        left, right, result = (without(labels, some) for labels, some in every)
        summed = [label for label in unrolled[0] if label not in kept]
        sizes: dict[Any, Any] = label_sizes(node)
        factors, zero = node.params.factors, full(0, node.dtype, without(node.shape, axes))

        @functools.cache
        def term(a: Node, b: Node) -> Node:
            if factors and (is_zero(a) or is_zero(b)):
                return zero
            # A basis's mask folds away with its axis. One that was only a hint is no longer seen.
            sides = masked_sides(node)
            is_masked = any(mask_of((a, b)[i]) or not mask_of(node.operands[i]) for i in sides)
            return contract(a, left, b, right, result, factors if is_masked else ())

        def piece(at: Axes) -> Node:
            terms, nulls = [], []
            for inner in itertools.product(*(range(sizes[label]) for label in summed)):
                index = dict(zip((*kept, *summed), (*at, *inner), strict=True))
                places = (tuple(index[label] for label in labels) for labels in unrolled)
                pair = [x.pieces[p] for x, p in zip(operands, places, strict=True)]
                is_null = any(map(is_zero, pair))
                terms.append(zero if is_null else term(*pair))
                nulls.append(term(*pair) if is_null else zero)
            terms += _shared_sums(nulls)
            is_real = node.dtype.kind == "f"
            return combine([(1.0, x) for x in terms]) if is_real else joined(ADD, terms)

        return tabulated(node.shape, axes, piece)

    def legalise(self, node: Node) -> Node | None:
        """Keep a true matrix product, with a row or column axis last; all else is a fused sum."""
        batch, rows, columns, summed = label_groups(node)
        order, is_product = (*batch, *rows, *columns), rows and columns and summed
        if not is_product or node.dtype.kind != "f":
            return _as_sum(node)
        if node.params.result[-1] not in batch:
            return None
        reordered = self.apply(node.operands, node.params._replace(result=order))
        return transpose(reordered, map(order.index, node.params.result))


CONTRACTION = Contraction("contract")


def contract(
    a: Node, left: Labels, b: Node, right: Labels, result: Labels, factors: Sequence[Factor] = ()
) -> Node:
    """Sum `a * b` over the labels that `result` lacks."""
    return CONTRACTION.apply((a, b), (left, right, result, tuple(factors)))


def contract_derivative(
    t: Node, own: Labels, x: Node, other: Labels, result: Labels, kind: Factor = Factor.VALUE
) -> Node:
    """Contract the derivative `t` with `x`. A result that only structural zeros reach is zero."""
    weight, t = split_weight(t)
    value = contract(t, own, x, other, result, (Factor.DERIVATIVE, kind))
    for factor, labels in [(t, own)] if kind is Factor.VALUE else [(t, own), (x, other)]:
        if reached := free_projection(mask_of(factor), labels, result, value.shape):
            value = keep(reached, value)
    return times(weight, value)


def fused_if_small(node: Node, most: int) -> Node | None:
    """A batch of products of up to so many terms each, as a sum that fuses."""
    if node.op is not CONTRACTION:
        return None
    (batch, *others), sizes = label_groups(node), label_sizes(node)
    terms = estimate(product(sizes[label] for group in others for label in group))
    return _as_sum(node) if batch and terms <= most else None


def masked_sides(node: Node) -> list[int]:
    """The positions of the operands whose zeros must not meet NaN or infinity."""
    return [side for side, kind in enumerate(node.params.factors) if kind is Factor.MASKED]


def label_groups(node: Node) -> tuple[Axes, Axes, Axes, Axes]:
    """A contraction's labels: in both operands and the result, in only the first operand, in only
    the second, and summed over."""
    left, right, result, _ = node.params
    return (
        tuple(label for label in result if label in left and label in right),
        tuple(label for label in result if label not in right),
        tuple(label for label in result if label not in left),
        tuple(label for label in left if label not in result),
    )


def label_sizes(node: Node) -> dict[int, Size]:
    """The size of each label of a contraction, the result's labels first."""
    a, b = node.operands
    sizes = dict(zip(node.params.left + node.params.right, a.shape + b.shape, strict=True))
    return {label: sizes[label] for label in sorted(sizes)}


def aligned_operands(node: Node, order: Sequence[int] | None = None) -> list[Node]:
    """Both operands of a contraction, broadcast to all its labels in `order`."""
    sizes = label_sizes(node)
    order = list(sizes) if order is None else order
    shape = tuple(sizes[label] for label in order)
    pairs = zip(node.operands, node.params.operand_labels, strict=True)
    return [align(x, labels, order, shape) for x, labels in pairs]


def _with_other(node: Node, side: int, derivative: Node, own: Labels, result: Labels) -> Node:
    """A derivative contracted with the operand that is not at `side`."""
    other, kinds = 1 - side, node.params.factors or (Factor.VALUE,) * 2
    x, labels = node.operands[other], node.params.operand_labels[other]
    return contract_derivative(derivative, own, x, labels, result, kinds[other])


def _product(a: Data, b: Data, masked: list[int]) -> Data:
    """Of two stacks of matrices, without the terms in which a masked operand is zero."""
    matrices: Data = a @ b
    spoilt = np.isnan(matrices).any(axis=2) if masked else np.zeros((0, 0))
    for matrix, row in np.argwhere(spoilt):
        factors = a[matrix, row, :, None], b[matrix]
        is_live = functools.reduce(np.logical_and, (factors[side] != 0 for side in masked))
        matrices[matrix, row] = np.where(is_live, factors[0] * factors[1], 0).sum(axis=0)
    return matrices


def _shared_sums(terms: list[Node]) -> list[Node]:
    """A few nodes that add up to terms with a zero factor, which count only if the other is not
    finite. They are sums over aligned runs, so all entries of a result use the same ones."""
    if len(terms) > 1:
        parts = [*_shared_sums(terms[: len(terms) // 2]), *_shared_sums(terms[len(terms) // 2 :])]
        return parts if any(map(is_zero, terms)) else [ADD(*parts)]
    return [x for x in terms if not is_zero(x)]


def _would_fold_to_nan(node: Node) -> bool:
    """Folding comes before masks are applied, and would let NaN through a structural zero."""
    known = [data for data in map(known_data, node.operands) if data is not None]
    return len(known) == 2 and not all(np.isfinite(data).all() for data in known)


def _as_sum(node: Node) -> Node:
    """The loops follow the axes of the larger operand, so that it is read in order and can fuse."""
    result = node.params.result
    larger = max((0, 1), key=lambda side: estimate(product(node.operands[side].shape)))
    order = list(result)
    own = node.params.operand_labels[larger]
    if set(own) >= set(result):
        order = list(own)
    order += [label for label in own if label not in order]
    factors = aligned_operands(node, order)
    terms = MULTIPLY(*factors)
    for side in masked_sides(node):
        terms = keep(NOT_EQUAL(factors[side], zeros_like(terms)), terms)
    total = SUM(terms, (axis for axis, label in enumerate(order) if label not in result))
    kept = [label for label in order if label in result]
    return transpose(total, map(kept.index, result))
