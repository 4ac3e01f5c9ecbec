"""The reductions: sum, product, maximum, minimum and any."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.grids import Grid, tabulated
from graphc.ir.node import Kind, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.arithmetic import ADD, MULTIPLY, divide, joined, scale
from graphc.ir.ops.elementwise import (
    AND,
    EQUAL,
    LESS,
    NOT_EQUAL,
    OR,
    Elementwise,
    cast,
    identity_axes,
    keep,
)
from graphc.ir.ops.functions import MAXIMUM, MINIMUM
from graphc.ir.ops.layout import (
    BROADCAST,
    TRANSPOSE,
    broadcast,
    reshape,
    restrict,
    transpose,
    unbroadcast,
    varying_axes,
)
from graphc.ir.ops.leaves import full_like, size_value, zeros_like
from graphc.ir.ops.recurrence import recurrence
from graphc.ir.types import Axes, Type, other_axes, renumbered, shifted
from graphc_runtime.dtypes import FLOAT64, INT32, INT64, Data, DType
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size, product


class Reduction(Primitive):
    """Joins the elements along some axes by `join`, starting from `start(dtype)`."""

    class Params(NamedTuple):
        axes: Axes

    drops_axes = True
    kind = Kind.REDUCE

    def __init__(self, name: str, join: Elementwise, start: Callable[[DType], Any]) -> None:
        super().__init__(name)
        self.join, self.start, self.unsigned = join, start, join.unsigned

    def __call__(self, x: Node, axes: Iterable[int]) -> Node:  # type: ignore[override]
        return self.apply((x,), self.Params(tuple(sorted(axes))))

    def infer(self, operands: Operands, params: Any) -> Type:
        (x,) = operands
        assert self.join.takes(x.dtype)
        return x.dtype, tuple(x.shape[axis] for axis in other_axes(x.ndim, params.axes))

    def simplify(self, node: Node) -> Node | None:
        (x,), axes = node.operands, node.params.axes
        kept = other_axes(x.ndim, axes)
        if all(x.shape[axis] == 1 for axis in axes):
            return reshape(x, node.shape)
        if self is ANY and len(axes) == 1 and axes[0] in identity_axes(x):
            return full_like(node, True)
        if self is ANY and _has_winner(x, axes):
            return full_like(node, True)
        if x.op is self:
            inner = other_axes(x.operands[0].ndim, x.params.axes)
            return self(x.operands[0], (*x.params.axes, *(inner[axis] for axis in axes)))
        if x.op is TRANSPOSE:
            order = [x.params.axes[axis] for axis in kept]
            reduced = self(x.operands[0], (x.params.axes[axis] for axis in axes))
            return transpose(reduced, map(sorted(order).index, order))
        if self is ANY and x.op is AND:
            return _any_of_conjunction(node)
        return self._of_broadcast(node) if x.op is BROADCAST else None

    def _of_broadcast(self, node: Node) -> Node | None:
        """Reduce one copy only, where the number of copies can be accounted for."""
        (x,), axes = node.operands, node.params.axes
        varying, kept = unbroadcast(x)[1], other_axes(x.ndim, axes)
        repeats = product(x.shape[axis] for axis in axes if axis not in varying)
        is_known = isinstance(repeats, int) and repeats > 0 and self is not PRODUCT
        needed = varying if is_known or self is ANY else sorted({*varying, *axes})
        if len(needed) == x.ndim:
            return None
        core = self(restrict(x, needed), (needed.index(a) for a in axes if a in needed))
        if self is SUM and is_known:
            core = MULTIPLY(core, full_like(core, repeats))
        if self is ANY and not is_known:
            some = LESS(size_value(0), size_value(repeats))
            core = AND(core, broadcast(some, core.shape, ()))
        return broadcast(core, node.shape, (kept.index(a) for a in needed if a in kept))

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        # NumPy sums pairwise only along a contiguous axis.
        rows = np.moveaxis(values[0], node.params.axes, range(node.ndim, values[0].ndim))
        length = math.prod(rows.shape[node.ndim :])
        rows = np.ascontiguousarray(rows).reshape(*rows.shape[: node.ndim], length)
        join: Any = self.join.meaning
        return join.reduce(rows, axis=-1, dtype=node.dtype, initial=self.start(node.dtype))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self(operands[0], shifted(node.params.axes))

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return range(node.operands[0].ndim), other_axes(node.operands[0].ndim, node.params.axes)

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        kept = other_axes(node.operands[0].ndim, node.params.axes)
        return self(operands[0], renumbered(node.params.axes, [kept[axis] for axis in axes]))

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        (x,), reduced = operands, node.params.axes
        gone = [place for place, axis in enumerate(x.axes) if axis in reduced]
        terms = np.moveaxis(x.pieces, gone, range(len(axes), len(x.axes)))[..., None]
        join, rest = self.join, renumbered(reduced, x.axes)
        return tabulated(node.shape, axes, lambda at: self(joined(join, [*terms[at].flat]), rest))

    def empty_value(self, node: Node) -> Any:
        return self.start(node.dtype)

    def legalise(self, node: Node) -> Node | None:
        if self is not ANY:
            return None
        most = MAX(cast(node.operands[0], INT32), node.params.axes)
        return LESS(zeros_like(most), most)


class Sum(Reduction):
    linear = True

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return _spread(cotangent, node)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0] and ANY(masks[0], node.params.axes)


class Extremum(Reduction):
    piecewise_linear = True

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (x,), (t,) = node.operands, tangents
        assert t is not None
        # Ties share equally. Integers count them exactly, with no compensated sum.
        chosen, axes = _winners(node), node.params.axes
        length = product(x.shape[axis] for axis in axes)
        is_short = isinstance(length, int) and length < 2**31
        counter = INT64 if x.dtype == FLOAT64 else INT32 if is_short else x.dtype
        count = cast(SUM(cast(chosen, counter), axes), x.dtype)
        return divide(SUM(keep(chosen, t), axes), count)

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        (x,) = node.operands
        need = f"{self.name}: the reduced axes of {x.type} must not be empty"
        return [Assumption(x.shape[axis] - 1, need) for axis in node.params.axes]


class Product(Reduction):
    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        # Each factor's slope is the product of those before it and those after it: no division.
        (x,), (t,) = node.operands, tangents
        assert t is not None
        order = (*other_axes(x.ndim, node.params.axes), *node.params.axes)
        shape = (*node.shape, product(x.shape[axis] for axis in node.params.axes))
        x, t = (reshape(transpose(value, order), shape) for value in (x, t))
        before, after = (
            recurrence(x, zeros_like(x), node.ndim, 1, backward) for backward in (False, True)
        )
        return SUM(scale(t, MULTIPLY(before, after)), [node.ndim])


def _lowest(dtype: DType) -> Any:
    return -np.inf if dtype.kind in "fc" else np.iinfo(dtype).min


def _highest(dtype: DType) -> Any:
    return np.inf if dtype.kind in "fc" else np.iinfo(dtype).max


SUM = Sum("sum", ADD, lambda dtype: 0)
PRODUCT = Product("prod", MULTIPLY, lambda dtype: 1)
MAX = Extremum("max", MAXIMUM, _lowest)
MIN = Extremum("min", MINIMUM, _highest)
ANY = Reduction("any", OR, lambda dtype: False)


def _any_of_conjunction(node: Node) -> Node | None:
    """Take out the conditions that do not vary along the axes, so that masks stay in factors."""
    (x,), axes, factors = node.operands, node.params.axes, []
    while x.op is AND:
        is_fixed = [set(axes).isdisjoint(varying_axes([operand])) for operand in x.operands]
        if not any(is_fixed):
            break
        fixed, x = x.operands if is_fixed[0] else x.operands[::-1]
        factors.append(restrict(fixed, other_axes(x.ndim, axes)))
    return functools.reduce(AND, factors[::-1], ANY(x, axes)) if factors else None


def _winners(extremum: Node) -> Node:
    """Where its operand attains it. A NaN is the extremum of its row, so it wins too."""
    (x,) = extremum.operands
    return OR(EQUAL(x, _spread(extremum, extremum)), NOT_EQUAL(x, x))


def _has_winner(mask: Node, axes: Axes) -> bool:
    """Whether it marks the winners along these axes, of which each row has one."""
    tests = [x for x in mask.operands if mask.op is OR and x.op is EQUAL]
    sides = (unbroadcast(side)[0] for test in tests for side in test.operands)
    return any(
        isinstance(x.op, Extremum) and x.params.axes == axes and _winners(x) is mask for x in sides
    )


def _spread(x: Node, reduction: Node) -> Node:
    """`x`, repeated along the axes that `reduction` removed."""
    whole = reduction.operands[0]
    return broadcast(x, whole.shape, other_axes(whole.ndim, reduction.params.axes))
