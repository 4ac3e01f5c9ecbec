"""Sliding windows along an axis, which are a view, and their transpose, overlap-add.

A convolution is a contraction over windows, and a pool is a reduction over them. Tap `j` of window
`i` lies at `i * stride + j * dilation`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MIXED, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.arithmetic import ADD, COMBINATION, combine, joined, terms_of
from graphc.ir.ops.contraction import CONTRACTION, Factor, contract, label_groups
from graphc.ir.ops.elementwise import LESS, Elementwise, cast
from graphc.ir.ops.layout import Layout, broadcast, reshape, restrict, transpose, unbroadcast
from graphc.ir.ops.leaves import full, is_zero, zeros_like
from graphc.ir.ops.reductions import SUM
from graphc.ir.ops.slicing import pad, slice_axis
from graphc.ir.types import Axes, Index, Type, other_axes, renumbered, without
from graphc_runtime.dtypes import BOOL, INT32, Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size, is_never_negative, resolve


class Sliding(NamedTuple):
    """An axis of `length` elements, which `count` windows of so many `taps` lie in."""

    axis: int
    length: Size
    count: Size  # type: ignore[assignment]
    taps: Size
    stride: int = 1
    dilation: int = 1

    @property
    def reach(self) -> Size:
        """How many elements lie from the first tap of all to the last."""
        return (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1


class _Regrouping(Primitive):
    """It replaces a few neighbouring axes, from `params.axis` on. All others pass through it."""

    Params = Sliding
    linear = drops_axes = True
    unsigned = "wraps"
    replaced = 1  # axes of the operand

    def new_axes(self, params: Any) -> Shape:
        raise NotImplementedError

    def infer(self, operands: Operands, params: Any) -> Type:
        (x,), axis = operands, params.axis
        return x.dtype, (*x.shape[:axis], *self.new_axes(params), *x.shape[axis + self.replaced :])

    def simplify(self, node: Node) -> Node | None:
        """Work on one copy of what is repeated along other axes."""
        (x,), axis = node.operands, node.params.axis
        if is_zero(x):
            return zeros_like(node)
        kept = sorted({*unbroadcast(x)[1], *range(axis, axis + self.replaced)})
        if len(kept) == x.ndim:
            return None
        core = self.apply([restrict(x, kept)], node.params._replace(axis=kept.index(axis)))
        lost = [a + (a > axis) * (node.ndim - x.ndim) for a in other_axes(x.ndim, kept)]
        return broadcast(core, node.shape, other_axes(node.ndim, lost))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params._replace(axis=node.params.axis + 1))

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        how = node.params
        span = (how.taps - 1) * how.dilation + 1
        need = f"window: one that spans {span} must fit an axis of {how.length}, with any padding"
        return [Assumption(how.length - span, need)]

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        (x,), axis = node.operands, node.params.axis
        after = range(axis + self.replaced, x.ndim)
        return [[*range(axis), *[MIXED] * (y.ndim - axis - len(after)), *after] for y in (x, node)]

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        (axis,) = renumbered([node.params.axis], axes)
        return self.apply(operands, node.params._replace(axis=axis))


class Windows(_Regrouping, Layout):
    """The axis becomes two: the windows, and their taps."""

    def new_axes(self, params: Any) -> Shape:
        return params.count, params.taps

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        (x,), (axis, *_, stride, dilation) = values, node.params
        steps = x.strides[axis] * stride, x.strides[axis] * dilation
        shape = [resolve(size, sizes) for size in node.shape]
        strides = (*x.strides[:axis], *steps, *x.strides[axis + 1 :])
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return OVERLAP_ADD.apply([cotangent], node.params)

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        axis, *_, stride, dilation = node.params
        return (
            *at[:axis],
            at[axis].moved(stride).plus(at[axis + 1].moved(dilation)),
            *at[axis + 2 :],
        )


class OverlapAdd(_Regrouping):
    """Each element is the sum of the taps that lie on it."""

    replaced = 2

    def new_axes(self, params: Any) -> Shape:
        return (params.length,)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        axis, length, *_, stride, dilation = node.params
        taps = np.moveaxis(values[0], (axis + 1, axis), (0, 1))
        if len(taps) > taps.shape[1]:
            taps, stride, dilation = taps.swapaxes(0, 1), dilation, stride
        wide = np.float64 if node.dtype.kind == "f" else node.dtype
        total = np.zeros((resolve(length, sizes), *taps.shape[2:]), wide)
        for j, tap in enumerate(taps):
            total[j * dilation :: stride][: len(tap)] += tap
        return np.moveaxis(total, 0, axis)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return WINDOWS.apply([cotangent], node.params)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        how, (x,) = node.params, node.operands
        has_gaps = how.stride > 1 and not (how.dilation == 1 and _fits(how.stride, how.taps))
        has_gaps |= how.stride == 1 and not _fits(how.dilation, how.count)
        if masks[0] is None and not has_gaps and how.reach == how.length:
            return None
        hits = self.apply([cast(masks[0] or full(True, BOOL, x.shape), INT32)], how)
        return LESS(zeros_like(hits), hits)

    def legalise(self, node: Node) -> Node | None:
        """Each element gathers its taps, so that no two threads add to one."""
        (x,), how = node.operands, node.params
        terms = terms_of(x) if x.op is COMBINATION else [(1.0, x)]
        if how.stride == 1 and all(_is_outer_product(y, how.axis) for _, y in terms):
            return combine([(weight, _over_windows(y, how)) for weight, y in terms])
        if how.stride > 1 and how.dilation > 1:
            return _by_phases(x, how)
        if how.stride == 1:
            return SUM(OVERLAPS.apply([x], how), [how.axis + 1])
        total = SUM(OVERLAPS.apply([x], how), [how.axis + 2])
        shape = total.shape
        merged = (*shape[: how.axis], shape[how.axis] * how.stride, *shape[how.axis + 2 :])
        return slice_axis(reshape(total, merged), how.axis, 0, how.length)


class Overlaps(_Regrouping, Layout):
    """For lowering: the taps that lie on each element, or zero where there are fewer.

    The axes q and r give the element `q * stride + r`, and the axis of its taps follows them. For
    a stride of 1 there is no r.
    """

    replaced = 2
    is_listed = False

    def new_axes(self, params: Any) -> Shape:
        most, quotients = (
            (n + params.stride - 1) // params.stride for n in (params.taps, params.length)
        )
        return (quotients, params.stride, most) if params.stride > 1 else (quotients, most)

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        axis, *_, stride, dilation = node.params
        end = axis + 2 + (stride > 1)
        q, *r, behind = at[axis:end]
        tap = behind.moved(stride).plus(*r) if r else behind
        return (*at[:axis], q.plus(behind.moved(-dilation)), tap, *at[end:])

    def guarded_axes(self, node: Node) -> Axes:
        return node.params.axis, node.params.axis + 1


WINDOWS = Windows("windows")
OVERLAP_ADD = OverlapAdd("overlap_add")
OVERLAPS = Overlaps("overlaps")
_COPY = Elementwise("copy", np.asarray, spelling="{0}", is_listed=False)


def windows(x: Node, axis: int, taps: Size, stride: int = 1, dilation: int = 1) -> Node:
    """As many as fit."""
    count = (x.shape[axis] - (taps - 1) * dilation - 1) // stride + 1
    if taps == 1:
        every = slice_axis(x, axis, 0, count, stride)
        return reshape(every, (*x.shape[:axis], count, 1, *x.shape[axis + 1 :]))
    return WINDOWS.apply([x], Sliding(axis, x.shape[axis], count, taps, stride, dilation))


def as_split(reshaped: Node) -> Node | None:
    """A reshape that only splits axes, as windows that do not overlap."""
    (x,) = reshaped.operands
    for axis, size in enumerate(reshaped.shape):
        whole = x.shape[axis] if axis < x.ndim else 0
        if size != whole:
            if not (
                isinstance(whole, int)
                and isinstance(size, int)
                and 1 < size < whole
                and whole % size == 0
            ):
                return None
            x = windows(x, axis, whole // size, whole // size)
    return x if x.shape == reshaped.shape else None


def _by_phases(x: Node, how: Sliding) -> Node:
    """Taps a multiple of the stride apart lie on the same elements, on which their stride is 1."""
    axis, length, count, taps, stride, dilation = how
    common = math.gcd(stride, dilation)
    phases, gap = stride // common, dilation // common
    each = (taps + phases - 1) // phases
    x, inner = (
        pad(x, axis + 1, 0, each * phases),
        Sliding(axis, count + (each - 1) * gap, count, each, 1, gap),
    )
    sums = [
        OVERLAP_ADD.apply([slice_axis(x, axis + 1, j, each, phases)], inner) for j in range(phases)
    ]
    spread = [
        pad(y, axis, j * dilation, length + phases * dilation, stride) for j, y in enumerate(sums)
    ]
    return slice_axis(joined(ADD, spread), axis, 0, length)


def _is_outer_product(x: Node, axis: int) -> bool:
    """Whether it is a contraction with its windows from one operand, and taps from the other."""
    if x.op is not CONTRACTION or x.dtype.kind != "f":
        return False
    _, rows, columns, _ = label_groups(x)
    a, b = x.params.result[axis : axis + 2]
    return (a in rows and b in columns) or (a in columns and b in rows)


def _over_windows(product: Node, how: Sliding) -> Node:
    """The overlap-add of such a product: a convolution with the taps reversed."""
    *labels, result, factors = product.params
    count, tap = result[how.axis : how.axis + 2]
    side = int(tap in labels[0])
    x, weight, own, other = (
        product.operands[side],
        product.operands[1 - side],
        labels[side],
        labels[1 - side],
    )
    axis, border = own.index(count), (how.taps - 1) * how.dilation
    sliding = Sliding(axis, how.length + border, how.length, how.taps, 1, how.dilation)
    patches = WINDOWS.apply([_padded(x, axis, border, how.length + border)], sliding)
    own = (*own[: axis + 1], tap, *own[axis + 1 :])
    # In the order of the windows, so that the product can take its taps and channels as one axis.
    order = sorted(other, key=[*own, *other].index)
    flipped = slice_axis(weight, other.index(tap), how.taps - 1, how.taps, -1)
    weight = _COPY(transpose(flipped, map(other.index, order)))
    # The padding's zeros must not meet an infinite weight.
    kinds = Factor.MASKED, factors[1 - side] if factors else Factor.VALUE
    return contract(patches, own, weight, order, without(result, [how.axis + 1]), kinds)


def _padded(x: Node, axis: int, start: Size, length: Size) -> Node:
    """Beneath any windows along other axes, so that those are not stored."""
    if x.op is WINDOWS and not 0 <= axis - x.params.axis <= 1:
        beneath = _padded(x.operands[0], axis - (axis > x.params.axis), start, length)
        return WINDOWS.apply([beneath], x.params)
    return pad(x, axis, start, length)


def _fits(size: Size, room: Size) -> bool:
    return is_never_negative(room - size)
