"""The one primitive behind matmul, einsum and their derivatives: a sum of products."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.node import Axes, Node, Params, Primitive, Type, shifted
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size, resolve

Labels = Sequence[Hashable]


class Contraction(Primitive):
    """`params` labels the axes of the two operands and of the result, as einsum does.

    Each label stands in at least two of the three, and once at most in each. If a derivative
    rule made the node, a last parameter has the `Factor` that each operand is, and a factor known
    to be zero drops its term.
    """

    def apply(self, operands: Sequence[Node], params: Params = ()) -> Node:
        (a, b), (left, right, result, kinds) = operands, params
        if b.rank < a.rank:
            a, left, b, right, kinds = b, right, a, left, kinds[::-1]
        numbers = {label: n for n, label in enumerate(dict.fromkeys([*result, *left, *right]))}
        labels = (tuple(numbers[label] for label in group) for group in (left, right, result))
        return super().apply((a, b), (*labels, kinds))

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        a, b = operands
        sizes = dict(zip(params[0], a.shape, strict=True))
        for label, size in zip(params[1], b.shape, strict=True):
            assert sizes.setdefault(label, size) == size and a.dtype == b.dtype
        return a.dtype, tuple(sizes[label] for label in params[2])

    def simplify(self, node: Node) -> Node | None:
        operands, labels = list(node.operands), list(node.params[:2])
        result, kinds = node.params[2:]
        if kinds and any(map(ir.is_zero, operands)):
            return ir.zeros_like(node)
        if kinds and _would_fold_to_nan(node):
            a, b = aligned_operands(node)
            both = ir.AND(*(ir.NOT_EQUAL(x, ir.zeros_like(x)) for x in (a, b)))
            return ir.SUM(ir.keep(both, ir.MULTIPLY(a, b)), range(node.ndim, a.ndim))
        if set(labels[0]) | set(labels[1]) == set(result) and not kinds:
            return ir.MULTIPLY(*aligned_operands(node))
        for side, x in enumerate(operands):
            if x.op is ir.TRANSPOSE:
                operands[side] = x.operands[0]
                labels[side] = [labels[side][x.params.index(axis)] for axis in range(x.ndim)]
            elif x.op is ir.BROADCAST:
                summed = (axis for axis, label in enumerate(labels[side]) if label not in result)
                axes = sorted({*x.params[1], *summed})
                operands[side] = ir.restrict(x, axes)
                labels[side] = [labels[side][axis] for axis in axes]
        if tuple(operands) == node.operands:
            return None
        kept = [axis for axis, label in enumerate(result) if label in (*labels[0], *labels[1])]
        a, b = operands
        core = contract(a, labels[0], b, labels[1], [result[axis] for axis in kept], kinds)
        return ir.broadcast(core, node.shape, kept)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        extent = {label: resolve(size, sizes) for label, size in label_sizes(node).items()}
        batch, rows, columns, summed = label_groups(node)

        def grouped(side: int, *groups: Axes) -> Data:
            order = [node.params[side].index(label) for group in groups for label in group]
            shape = [math.prod(extent[label] for label in group) for group in groups]
            return values[side].transpose(order).reshape(shape)

        a, b = grouped(0, batch, rows, summed), grouped(1, batch, summed, columns)
        matrices = _product(a, b, ir.masked_sides(node))
        order = (*batch, *rows, *columns)
        result = matrices.reshape([extent[label] for label in order])
        return result.transpose([order.index(label) for label in node.params[2]])

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        labels = node.params
        return ir.add_terms(
            t and _with_other(node, side, t, labels[side], labels[2])
            for side, t in enumerate(tangents)
        )

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return _with_other(node, position, cotangent, node.params[2], node.params[position])

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands if node.params[3] else ()

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return ir.reached_by_live_terms(node, masks)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        left, right, result = ((0, *shifted(labels)) for labels in node.params[:3])
        return contract(operands[0], left, operands[1], right, result, node.params[3])


CONTRACTION = Contraction("contract")


def contract(
    a: Node, left: Labels, b: Node, right: Labels, result: Labels, kinds: Params = ()
) -> Node:
    """Sum `a * b` over the labels that `result` lacks."""
    return CONTRACTION.apply((a, b), (left, right, result, kinds))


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
    sizes = dict(zip(node.params[0] + node.params[1], a.shape + b.shape, strict=True))
    return {label: sizes[label] for label in sorted(sizes)}


def aligned_operands(node: Node, order: Sequence[int] | None = None) -> list[Node]:
    """Both operands of a contraction, broadcast to all its labels in `order`."""
    sizes = label_sizes(node)
    order = list(sizes) if order is None else order
    shape = tuple(sizes[label] for label in order)
    return [align(x, node.params[side], order, shape) for side, x in enumerate(node.operands)]


def align(x: Node, labels: Labels, order: Labels, shape: tuple[Size, ...]) -> Node:
    """`x`, whose axes bear `labels`, transposed and broadcast to bear those of `order`."""
    places = [order.index(label) for label in labels]
    ordered = ir.transpose(x, sorted(range(x.ndim), key=places.__getitem__))
    return ir.broadcast(ordered, shape, sorted(places))


def _with_other(node: Node, side: int, derivative: Node, own: Labels, result: Labels) -> Node:
    """A derivative contracted with the operand that is not at `side`."""
    other, kinds = 1 - side, node.params[3] or (ir.Factor.VALUE,) * 2
    x, labels = node.operands[other], node.params[other]
    return ir.contract_derivative(derivative, own, x, labels, result, kinds[other])


def _product(a: Data, b: Data, masked: list[int]) -> Data:
    """Of two stacks of matrices, without the terms in which a masked operand is zero."""
    matrices: Data = a @ b
    spoilt = np.isnan(matrices).any(axis=2) if masked else np.zeros((0, 0))
    for matrix, row in np.argwhere(spoilt):
        factors = a[matrix, row, :, None], b[matrix]
        is_live = functools.reduce(np.logical_and, (factors[side] != 0 for side in masked))
        matrices[matrix, row] = np.where(is_live, factors[0] * factors[1], 0).sum(axis=0)
    return matrices


def _would_fold_to_nan(node: Node) -> bool:
    """Folding comes before `guard_contraction`, and would let NaN through a discarded factor."""
    known = [data for data in map(ir.known_data, node.operands) if data is not None]
    return len(known) == 2 and not all(np.isfinite(data).all() for data in known)
