"""The primitives that work along axes: reductions, and the recurrence behind running products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.elementwise import Elementwise
from graphc.ir.functions import ADD, MAXIMUM, MINIMUM, MULTIPLY, OR
from graphc.ir.node import Node, Params, Primitive, Type, other_axes, shifted
from graphc_runtime.dtypes import BOOL, FLOAT32, Data, DType
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Size, product


class Reduction(Primitive):
    """Joins the elements along the axes in `params` by `join`, starting from `start(dtype)`."""

    def __init__(self, name: str, join: Elementwise, start: Callable[[DType], Any]) -> None:
        super().__init__(name)
        self.join, self.start = join, start

    def __call__(self, x: Node, axes: Iterable[int]) -> Node:
        return self.apply((x,), tuple(sorted(axes)))

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        (x,) = operands
        assert self.join.takes(x.dtype)
        return x.dtype, tuple(x.shape[axis] for axis in other_axes(x.ndim, params))

    def simplify(self, node: Node) -> Node | None:
        (x,), axes = node.operands, node.params
        kept = other_axes(x.ndim, axes)
        if all(x.shape[axis] == 1 for axis in axes):
            return ir.reshape(x, node.shape)
        if self is ANY and len(axes) == 1 and axes[0] in ir.identity_axes(x):
            return ir.full_like(node, True)
        if x.op is self:
            inner = other_axes(x.operands[0].ndim, x.params)
            return self(x.operands[0], (*x.params, *(inner[axis] for axis in axes)))
        if x.op is ir.TRANSPOSE:
            order = [x.params[axis] for axis in kept]
            reduced = self(x.operands[0], (x.params[axis] for axis in axes))
            return ir.transpose(reduced, map(sorted(order).index, order))
        if self is ANY and x.op is ir.AND:
            return _any_of_conjunction(node)
        return self._of_broadcast(node) if x.op is ir.BROADCAST else None

    def _of_broadcast(self, node: Node) -> Node | None:
        """Reduce one copy only, where the number of copies can be accounted for."""
        (x,), axes = node.operands, node.params
        varying, kept = x.params[1], other_axes(x.ndim, axes)
        repeats = product(x.shape[axis] for axis in axes if axis not in varying)
        is_known = isinstance(repeats, int) and repeats > 0 and self is not PRODUCT
        needed = varying if is_known or self is ANY else sorted({*varying, *axes})
        if len(needed) == x.ndim:
            return None
        core = self(ir.restrict(x, needed), (needed.index(a) for a in axes if a in needed))
        if self is SUM and is_known:
            core = MULTIPLY(core, ir.full_like(core, repeats))
        if self is ANY and not is_known:
            some = ir.LESS(ir.size_value(0), ir.size_value(repeats))
            core = ir.AND(core, ir.broadcast(some, core.shape, ()))
        return ir.broadcast(core, node.shape, (kept.index(a) for a in needed if a in kept))

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        # NumPy sums pairwise only along a contiguous axis.
        rows = np.moveaxis(values[0], node.params, range(node.ndim, values[0].ndim))
        length = math.prod(rows.shape[node.ndim :])
        rows = np.ascontiguousarray(rows).reshape(*rows.shape[: node.ndim], length)
        join: Any = self.join.meaning
        return join.reduce(rows, axis=-1, dtype=node.dtype, initial=self.start(node.dtype))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, shifted(node.params))


class Sum(Reduction):
    linear = True

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return _spread(cotangent, node)

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return masks[0] and ANY(masks[0], node.params)


class Extremum(Reduction):
    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (x,), (t,) = node.operands, tangents
        assert t is not None
        # Ties share equally. A NaN is the extremum of its row, so it is chosen too.
        chosen = OR(ir.EQUAL(x, _spread(node, node)), ir.NOT_EQUAL(x, x))
        count = SUM(ir.cast(chosen, x.dtype), node.params)
        return ir.divide(SUM(ir.keep(chosen, t), node.params), count)

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        (x,) = node.operands
        need = f"{self.name}: the reduced axes of {x.type} must not be empty"
        return [Assumption(x.shape[axis] - 1, need, node.origin) for axis in node.params]


class Product(Reduction):
    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        # Each factor's slope is the product of those before it and those after it: no division.
        (x,), (t,) = node.operands, tangents
        assert t is not None
        order = (*other_axes(x.ndim, node.params), *node.params)
        shape = (*node.shape, product(x.shape[axis] for axis in node.params))
        x, t = (ir.reshape(ir.transpose(value, order), shape) for value in (x, t))
        before, after = (
            recurrence(x, ir.zeros_like(x), node.ndim, 1, backward) for backward in (False, True)
        )
        return SUM(ir.scale(t, MULTIPLY(before, after)), [node.ndim])


class Recurrence(Primitive):
    """`y[0] = first`, `y[i + 1] = a[i] * y[i] + b[i]` along an axis, or the same from its far end.

    Its tangent and its transpose are recurrences again.
    """

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        a, b = operands
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        return a.dtype, a.shape

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        axis, first, backward = node.params
        result = np.full(values[0].shape, first, node.dtype)
        a, b, y = (np.moveaxis(x, axis, 0)[:: -1 if backward else 1] for x in (*values, result))
        if not first and ir.uniform_value(node.operands[0]) == 1:
            np.cumsum(b[:-1], axis=0, out=y[1:])
            return result
        for i in range(len(y) - 1):
            y[i + 1] = a[i] * y[i] + b[i]
        return result

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (axis, _, backward), (for_a, for_b) = node.params, tangents
        forcing = ir.add_terms([for_a and ir.scale(for_a, node), for_b])
        return forcing and _propagate(node.operands[0], forcing, axis, backward)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        axis, _, backward = node.params
        return _propagate(node.operands[0], cotangent, axis, not backward)

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, (node.params[0] + 1, *node.params[1:]))

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return () if node.params[1] else node.operands[1:]

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        axis, _, backward = node.params
        return reached_along(masks[0], axis, backward) if masks and masks[0] else None


def _propagate(a: Node, derivative: Node, axis: int, backward: bool) -> Node:
    """The recurrence that a derivative drives. No factor meets the zeros before it arrives."""
    if ir.uniform_value(a) is None:
        mask = ir.live(derivative) or ir.full(True, BOOL, a.shape)
        a = ir.keep(reached_along(mask, axis, backward), a)
    return recurrence(a, derivative, axis, 0, backward)


def reached_along(mask: Node, axis: int, backward: bool) -> Node:
    """Where the mask holds at some earlier place along the axis."""
    axes = sorted({axis, *ir.varying_axes([mask])})
    hits = ir.cast(ir.restrict(mask, axes), FLOAT32)
    count = recurrence(ir.full_like(hits, 1), hits, axes.index(axis), 0, backward)
    return ir.broadcast(ir.LESS(ir.zeros_like(count), count), mask.shape, axes)


def _lowest(dtype: DType) -> Any:
    return -np.inf if dtype.kind == "f" else np.iinfo(dtype).min


def _highest(dtype: DType) -> Any:
    return np.inf if dtype.kind == "f" else np.iinfo(dtype).max


SUM = Sum("sum", ADD, lambda dtype: 0)
PRODUCT = Product("prod", MULTIPLY, lambda dtype: 1)
MAX = Extremum("max", MAXIMUM, _lowest)
MIN = Extremum("min", MINIMUM, _highest)
ANY = Reduction("any", OR, lambda dtype: False)
RECURRENCE = Recurrence("recurrence")


def recurrence(a: Node, b: Node, axis: int, first: int, backward: bool) -> Node:
    return RECURRENCE.apply((a, b), (axis, first, backward))


def _any_of_conjunction(node: Node) -> Node | None:
    """Take out the conditions that do not vary along the axes, so that masks stay in factors."""
    (x,), axes, factors = node.operands, node.params, []
    while x.op is ir.AND:
        is_fixed = [set(axes).isdisjoint(ir.varying_axes([operand])) for operand in x.operands]
        if not any(is_fixed):
            break
        fixed, x = x.operands if is_fixed[0] else x.operands[::-1]
        factors.append(ir.restrict(fixed, other_axes(x.ndim, axes)))
    return functools.reduce(ir.AND, factors[::-1], ANY(x, axes)) if factors else None


def _spread(x: Node, reduction: Node) -> Node:
    """`x`, repeated along the axes that `reduction` removed."""
    whole = reduction.operands[0]
    return ir.broadcast(x, whole.shape, other_axes(whole.ndim, reduction.params))
