"""The one primitive behind matmul, einsum and their derivatives: a sum of products."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.node import Axes, Node, Params, Primitive, Type, shifted
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size, resolve

Labels = Sequence[Hashable]

# A mask is split into at most about this many conditions, so that long chains stay linear.
CONDITION_LIMIT = 8


class Contraction(Primitive):
    """`params` labels the axes of the two operands and of the result, as einsum does.

    Each label stands in at least two of the three, and once at most in each. A last parameter
    says that a derivative rule made the node, so a factor known to be zero drops its term.
    """

    def apply(self, operands: Sequence[Node], params: Params = ()) -> Node:
        (a, b), (left, right, result, is_derived) = operands, params
        if b.rank < a.rank:
            a, left, b, right = b, right, a, left
        numbers = {label: n for n, label in enumerate(dict.fromkeys([*result, *left, *right]))}
        labels = (tuple(numbers[label] for label in group) for group in (left, right, result))
        return super().apply((a, b), (*labels, is_derived))

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        a, b = operands
        sizes = dict(zip(params[0], a.shape, strict=True))
        for label, size in zip(params[1], b.shape, strict=True):
            assert sizes.setdefault(label, size) == size and a.dtype == b.dtype
        return a.dtype, tuple(sizes[label] for label in params[2])

    def simplify(self, node: Node) -> Node | None:
        operands, labels = list(node.operands), list(node.params[:2])
        result, is_derived = node.params[2:]
        if is_derived and any(map(ir.is_zero, operands)):
            return ir.zeros_like(node)
        if is_derived and _would_fold_to_nan(node):
            a, b = aligned_operands(node)
            both = ir.AND(*(ir.NOT_EQUAL(x, ir.zeros_like(x)) for x in (a, b)))
            return ir.SUM(ir.keep(both, ir.MULTIPLY(a, b)), range(node.ndim, a.ndim))
        if set(labels[0]) | set(labels[1]) == set(result) and not is_derived:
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
        core = contract(a, labels[0], b, labels[1], [result[axis] for axis in kept], is_derived)
        return ir.broadcast(core, node.shape, kept)

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        extent = {label: resolve(size, sizes) for label, size in label_sizes(node).items()}
        batch, rows, columns, summed = label_groups(node)

        def grouped(side: int, *groups: Axes) -> Data:
            order = [node.params[side].index(label) for group in groups for label in group]
            shape = [math.prod(extent[label] for label in group) for group in groups]
            return values[side].transpose(order).reshape(shape)

        matrices = grouped(0, batch, rows, summed) @ grouped(1, batch, summed, columns)
        order = (*batch, *rows, *columns)
        result = matrices.reshape([extent[label] for label in order])
        return result.transpose([order.index(label) for label in node.params[2]])

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (a, b), (left, right, result, _) = node.operands, node.params
        for_a, for_b = tangents
        return ir.add_terms(
            [
                for_a and contract_derivative(for_a, left, b, right, result),
                for_b and contract_derivative(for_b, right, a, left, result),
            ]
        )

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        labels, other = node.params, 1 - position
        return contract_derivative(
            cotangent, labels[2], node.operands[other], labels[other], labels[position]
        )

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        left, right, result = ((0, *shifted(labels)) for labels in node.params[:3])
        return contract(operands[0], left, operands[1], right, result, node.params[3])


CONTRACTION = Contraction("contract")


def contract(
    a: Node, left: Labels, b: Node, right: Labels, result: Labels, is_derived: bool = False
) -> Node:
    """Sum `a * b` over the labels that `result` lacks."""
    return CONTRACTION.apply((a, b), (left, right, result, is_derived))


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


def guard_contraction(node: Node) -> Node:
    """A derived contraction in which what meets only discarded factors is zero, and so not NaN.

    This waits until the graph is final: done before batching, it would mask a weight for each row.
    """
    (a, b), (left, right, result, _) = node.operands, node.params
    for_a = _project(ir.live(b), right, left, a.shape)
    for_b = _project(ir.live(a), left, right, b.shape)
    a, b = ir.keep(for_a, a) if for_a else a, ir.keep(for_b, b) if for_b else b
    return contract(a, left, b, right, result, is_derived=True)


def _would_fold_to_nan(node: Node) -> bool:
    """Folding comes before `guard_contraction`, and would let NaN through a discarded factor."""
    known = [data for data in map(ir.known_data, node.operands) if data is not None]
    return len(known) == 2 and not all(np.isfinite(data).all() for data in known)


def contract_derivative(t: Node, own: Labels, x: Node, other: Labels, result: Labels) -> Node:
    """Contract the derivative `t` with `x`. A result that only discarded terms reach is zero."""
    weight, t = ir.split_weight(t)
    value = contract(t, own, x, other, result, is_derived=True)
    reached = _project(ir.live(t), own, result, value.shape)
    return ir.times(weight, ir.keep(reached, value) if reached else value)


def _project(mask: Node | None, own: Labels, onto: Labels, shape: tuple[Size, ...]) -> Node | None:
    """Where, among the labels `onto`, the mask may hold somewhere. A condition that would cost a
    pass to project is left out, and None is everywhere."""
    parts = []
    for core, labels in _conditions(mask, own) if mask else ():
        dropped = [axis for axis, label in enumerate(labels) if label not in onto]
        if core.op is ir.CONSTANT or not dropped:
            kept = [label for label in labels if label in onto]
            parts.append(align(ir.ANY(core, dropped), kept, onto, shape))
    return functools.reduce(ir.AND, parts) if parts else None


def _conditions(mask: Node, labels: Labels) -> Iterator[tuple[Node, Labels]]:
    """Conditions that all hold wherever the mask does, each with the labels of its axes."""
    pending = [(mask, labels)]
    for node, own in pending:
        core, axes = ir.unbroadcast(node)
        labels = [own[axis] for axis in axes]
        if core.op is ir.AND and len(pending) < CONDITION_LIMIT:
            pending += [(operand, labels) for operand in core.operands]
        else:
            yield core, labels
