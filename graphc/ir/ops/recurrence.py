"""The linear recurrence, behind running sums and products."""

from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import Kind, MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.arithmetic import ADD, MULTIPLY, add_terms, joined, scale
from graphc.ir.ops.elementwise import LESS, cast, keep
from graphc.ir.ops.layout import broadcast, restrict, varying_axes
from graphc.ir.ops.leaves import full_like, uniform_value, zeros_like
from graphc.ir.ops.masks import whole_mask
from graphc.ir.ops.slicing import AlongAxis
from graphc.ir.types import Type
from graphc_runtime.dtypes import FLOAT32, Data


class Recurrence(AlongAxis):
    """`y[0] = first`, `y[i + 1] = a[i] * y[i] + b[i]` along an axis, or the same from its far end.

    Its tangent and its transpose are recurrences again.
    """

    class Params(NamedTuple):
        axis: int
        first: int
        backward: bool = False

    kind = Kind.RECURRENCE
    unsigned = "wraps"

    def infer(self, operands: Operands, params: Any) -> Type:
        a, b = operands
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        return a.dtype, a.shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        axis, first, backward = node.params
        result = np.full(values[0].shape, first, node.dtype)
        a, b, y = (np.moveaxis(x, axis, 0)[:: -1 if backward else 1] for x in (*values, result))
        if not first and uniform_value(node.operands[0]) == 1:
            np.cumsum(b[:-1], axis=0, out=y[1:])
            return result
        for i in range(len(y) - 1):
            y[i + 1] = a[i] * y[i] + b[i]
        return result

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (axis, _, backward), (for_a, for_b) = node.params, tangents
        forcing = add_terms([for_a and scale(for_a, node), for_b])
        return forcing and _propagate(node.operands[0], forcing, axis, backward)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, _, backward = node.params
        return _propagate(node.operands[0], cotangent, axis, not backward)

    def mask_sources(self, node: Node) -> Operands:
        return () if node.params.first else node.operands[1:]

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        axis, _, backward = node.params
        return reached_along(masks[0], axis, backward) if masks and masks[0] else None

    def on_pieces(self, node: Node, *operands: Data) -> Data:
        (a, b), (_, first, backward) = operands, node.params
        y = np.full(a.shape, full_like(a.item(0), first))
        # A running product is no derivative: its zeros must meet infinities as NumPy's do.
        product = scale if node.dtype.kind == "f" and not first else MULTIPLY
        for i in range(len(a) - 1, 0, -1) if backward else range(len(a) - 1):
            for at in np.ndindex(a.shape[1:]):
                terms = product(y[i, *at], a[i, *at]), b[i, *at]
                y[i - 1 if backward else i + 1, *at] = joined(ADD, terms)
        return y


RECURRENCE = Recurrence("recurrence")


def recurrence(a: Node, b: Node, axis: int, first: int, backward: bool) -> Node:
    return RECURRENCE(a, b, axis=axis, first=first, backward=backward)


def _propagate(a: Node, derivative: Node, axis: int, backward: bool) -> Node:
    """The recurrence that a derivative drives. No factor meets the zeros before it arrives."""
    if uniform_value(a) is None:
        a = keep(reached_along(whole_mask(derivative), axis, backward), a)
    return recurrence(a, derivative, axis, 0, backward)


def reached_along(mask: Node, axis: int, backward: bool) -> Node:
    """Where the mask holds at some earlier place along the axis."""
    axes = sorted({axis, *varying_axes([mask])})
    hits = cast(restrict(mask, axes), FLOAT32)
    count = recurrence(full_like(hits, 1), hits, axes.index(axis), 0, backward)
    return broadcast(LESS(zeros_like(count), count), mask.shape, axes)
