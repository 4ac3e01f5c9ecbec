"""The primitive that overwrites part of an array, or adds to that part.

It gives a new array, as every primitive does. Lowering lets that have its operand's memory where
nothing needs the old values (`schedule/in_place.py`), so that it costs only what it touches.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import Kind, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.arithmetic import ADD, COMBINATION, MULTIPLY, terms_of, times
from graphc.ir.ops.elementwise import AND, EQUAL, LESS, NOT, OR, SELECT, cast, keep
from graphc.ir.ops.indexing import GATHER, SCATTER_ADD, gather, scatter_add
from graphc.ir.ops.layout import TRANSPOSE, broadcast, only_adds_or_drops_ones, reshape, transpose
from graphc.ir.ops.leaves import (
    full,
    full_like,
    iota,
    is_zero,
    size_value,
    uniform_value,
    zeros_like,
)
from graphc.ir.ops.reductions import ANY
from graphc.ir.ops.reuse import element_count, lineage, read_directly, views_of
from graphc.ir.ops.slicing import PAD, SLICE, Window, pad
from graphc.ir.types import Axes, Type, other_axes, shifted
from graphc_runtime.dtypes import BOOL, CARRIERS, INT64, Data, carrier
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Polynomial, Shape, Size, estimate, product, resolve

SPARSE = 8  # a part is small if the whole has so many times its elements
FEW_PICKS = 16  # indices, each of which can be compared with every other
LONGEST_DENSE = 32  # fixed parts of axes no longer than this are left to unrolling


class Place(NamedTuple):
    """A part of an array. Each index has the shape `shared + picks`, as a gather's does, and the
    part has `shared + picks + rest`, where the rest are the axes that no index picks along."""

    indexed: Axes = ()  # one for each index
    windows: tuple[Window, ...] = ()  # of some of the rest
    shared: int = 0
    adds: bool = False

    def rest(self, ndim: int) -> Axes:
        return other_axes(ndim, [*range(self.shared), *self.indexed])

    @property
    def cut(self) -> Axes:
        """The axes of which it has only some elements."""
        return (*self.indexed, *(window.axis for window in self.windows))


class Patch(NamedTuple):
    """What an update does to an array. `active` has the indices' shape, and says which of them
    count. Unless it adds, those must differ from one another."""

    values: Node
    active: Node
    indices: tuple[Node, ...] = ()
    place: Place = Place()

    @classmethod
    def whole(cls, values: Node, adds: bool = False) -> Patch:
        return cls(values, full(True, BOOL, ()), (), Place(adds=adds))

    @classmethod
    def of(cls, update: Node) -> Patch:
        _, values, active, *indices = update.operands
        return cls(values, active, tuple(indices), update.params)

    @property
    def picks(self) -> Size:
        return product(self.active.shape[self.place.shared :])

    @property
    def is_single(self) -> bool:
        """Whether it names no element twice."""
        return self.picks == 1

    @property
    def each_active(self) -> Node:
        """`active`, for each of the values."""
        return broadcast(self.active, self.values.shape, range(self.active.ndim))

    def is_small_in(self, shape: Shape) -> bool:
        sizes = [estimate(shape[axis]) for axis in self.place.cut]
        is_long = bool(self.indices) or max(sizes, default=0) > LONGEST_DENSE
        return is_long and SPARSE * estimate(product(self.values.shape)) <= estimate(product(shape))

    def on(self, x: Node) -> Node:
        return UPDATE.apply((x, self.values, self.active, *self.indices), self.place)

    def read(self, x: Node) -> Node:
        """The elements of `x` that it names."""
        indexed, windows, shared, _ = self.place
        for window in windows:
            x = SLICE.apply((x,), window)
        x = transpose(x, (*range(shared), *indexed, *self.place.rest(x.ndim)))
        return gather(x, self.indices, shared) if indexed else x

    def spread(self, shape: Shape) -> Node:
        """Zeros of this shape, to which its values are added."""
        indexed, windows, shared, _ = self.place
        order = (*range(shared), *indexed, *self.place.rest(len(shape)))
        x, rest = keep(self.each_active, self.values), self.values.shape[self.active.ndim :]
        if indexed:
            front = (shape[axis] for axis in order[: shared + len(indexed)])
            x = scatter_add(x, self.indices, shared, (*front, *rest))
        x = transpose(x, map(order.index, range(len(shape))))
        for axis, start, _, step in windows:
            x = pad(x, axis, start, shape[axis], step)
        return x

    def undoing(self, x: Node) -> Patch:
        """The patch that writes back what this one finds in `x`."""
        found = self.writing(self.read(x))
        return (
            found._replace(active=self.last_occurrences())
            if self.place.adds and self.picks != 1
            else found
        )

    def last_occurrences(self) -> Node:
        """Where an index is active, and no later one that is active is the same. This
        compares every pair."""
        front = self.active.shape[: self.place.shared]
        square, axis = (*front, self.picks, self.picks), len(front)

        def along(x: Node, side: int) -> Node:
            return broadcast(reshape(x, square[:-1]), square, (*range(axis), axis + side))

        order = (broadcast(iota(self.picks), square, [axis + side]) for side in (0, 1))
        is_rival = AND(LESS(*order), along(self.active, 1))
        for index in self.indices:
            is_rival = AND(is_rival, EQUAL(along(index, 0), along(index, 1)))
        return AND(self.active, NOT(reshape(ANY(is_rival, [axis + 1]), self.active.shape)))

    def writing(self, values: Node, adds: bool = False) -> Patch:
        return self._replace(values=values, place=self.place._replace(adds=adds))

    def moved(self, axes: Sequence[int], ndim: int) -> Patch:
        """For an array in which each axis of this one stands at `axes`. Its others have size 1."""
        indexed, windows, shared, adds = self.place
        moved = sorted(window._replace(axis=axes[window.axis]) for window in windows)
        place = Place(tuple(axes[axis] for axis in indexed), tuple(moved), shared, adds)
        front, rest = self.active.ndim, [axes[axis] for axis in self.place.rest(len(axes))]
        sizes = dict(zip(rest, self.values.shape[front:], strict=True))
        values = transpose(
            self.values, (*range(front), *(front + rest.index(axis) for axis in sorted(rest)))
        )
        shape = (*self.active.shape, *(sizes.get(axis, 1) for axis in place.rest(ndim)))
        return self._replace(values=reshape(values, shape), place=place)

    def within(self, window: Window) -> Patch:
        """For an array of which this one is that window."""
        (axis, start, _, step), indexed = window, self.place.indexed
        if axis in indexed:
            indices, position = list(self.indices), indexed.index(axis)
            index = cast(indices[position], INT64)
            first = broadcast(size_value(start), index.shape, ())
            index = MULTIPLY(index, full_like(index, step))
            indices[position] = index if start == 0 else ADD(first, index)
            return self._replace(indices=tuple(indices))
        windows = {each.axis: each for each in self.place.windows}
        if inner := windows.get(axis):
            window = Window(axis, start + inner.start * step, inner.length, inner.step * step)
        every = tuple(sorted((windows | {axis: window}).values()))
        return self._replace(place=self.place._replace(windows=every))


class Update(Primitive):
    Params = Place
    linear = moves_elements = True
    kind = Kind.UPDATE

    def infer(self, operands: Operands, params: Any) -> Type:
        x, values, active, *indices = operands
        lengths = {window.axis: window.length for window in params.windows}
        rest = (lengths.get(axis, x.shape[axis]) for axis in params.rest(x.ndim))
        assert (values.dtype, values.shape) == (x.dtype, (*active.shape, *rest)), (operands, params)
        assert [index.shape for index in indices] == [active.shape] * len(params.indexed)
        assert active.dtype == BOOL and active.shape[: params.shared] == x.shape[: params.shared]
        return x.dtype, x.shape

    def simplify(self, node: Node) -> Node | None:
        x, patch = node.operands[0], Patch.of(node)
        old, new = uniform_value(x), uniform_value(patch.values)
        is_same = old is not None and new is not None and old.tobytes() == new.tobytes()
        if is_zero(patch.active) or (is_same and not (node.params.adds and new)):
            return x
        if patch.values.op is ADD and patch.is_single and not node.params.adds:
            # `x[i] += v` discards nothing, so its derivatives need no mask.
            (a, b), part = patch.values.operands, patch.read(x)
            if part in (a, b) and x.dtype not in CARRIERS:
                return patch.writing(b if a is part else a, adds=True).on(x)
        return None

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        x, new, active, *indices = values
        indexed, windows, shared, adds = node.params
        view = result = np.array(x)
        for axis, start, length, step in windows:
            first, count = resolve(start, sizes), resolve(length, sizes)
            view = view[(*[slice(None)] * axis, slice(first, None, step))]
            view = view[(*[slice(None)] * axis, slice(count))]
        view = view.transpose(*range(shared), *indexed, *node.params.rest(x.ndim))[None]
        fronts = np.zeros(active.shape, int), *np.indices(active.shape)[:shared], *indices
        key = tuple(index[active] for index in fronts)
        if adds:
            np.add.at(view, key, new[active])
        else:
            view[key] = new[active]
        return result

    def named_sizes(self, node: Node) -> list[Polynomial]:
        sizes = (*node.shape, *(size for window in node.params.windows for size in window))
        return [size for size in sizes if isinstance(size, Polynomial)]

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        """Those of reading the same part."""
        x = node.operands[0]
        part, found = Patch.of(node).read(x), list[Assumption]()
        while part is not x and (part.op in (GATHER, SLICE, TRANSPOSE)):
            found += part.op.assumptions(part)
            part = part.operands[0]
        return found

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        is_passed = node.params.adds and is_zero(tangents[1] or zeros_like(node))
        return tangents[0] if is_passed else super().tangent(node, tangents)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        patch = Patch.of(node)
        if position:
            return keep(patch.each_active, patch.read(cotangent))
        erased = patch.writing(zeros_like(patch.values))
        return cotangent if node.params.adds else erased.on(cotangent)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        patch, (old, new) = Patch.of(node), masks
        if not old and (node.params.adds or not new):
            return None
        new = new or full(True, BOOL, patch.values.shape)
        return patch.writing(new, node.params.adds).on(old or full(True, BOOL, node.shape))

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        indexed, windows, shared, adds = node.params
        windows = tuple(window._replace(axis=window.axis + 1) for window in windows)
        return self.apply(operands, Place(shifted(indexed), windows, shared + 1, adds))

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        place, active = node.params, node.operands[2]
        old, new, part = (
            [(role, axis) if axis in place.cut else axis for axis in range(node.ndim)]
            for role in ("old", "new", "part")
        )
        picks = [axis if axis < place.shared else ("pick", axis) for axis in range(active.ndim)]
        values = [*picks, *(part[axis] for axis in place.rest(node.ndim))]
        return old, values, *[picks] * (len(node.operands) - 2), new

    def reuses(self, node: Node) -> dict[int, int]:
        return {0: 0}

    def legalise(self, node: Node) -> Node | None:
        """Kernels add only in their own dtypes, and only a scatter that overwrites is masked."""
        x, patch = node.operands[0], Patch.of(node)
        everywhere = patch._replace(active=full_like(patch.active, True))
        if 0 in patch.values.shape:
            return x
        if node.params.adds and (x.dtype in CARRIERS or (x.dtype == BOOL and patch.is_single)):
            return _added_narrowly(x, patch)
        # For one element, to write back the old one costs less than a branch may.
        is_row = patch.indices and element_count(patch.values) > element_count(patch.active)
        is_masked = not node.params.adds and (is_row or not patch.is_single)
        if patch.active is everywhere.active or is_masked:
            indices = tuple(cast(index, INT64) for index in patch.indices)
            return patch._replace(indices=indices).on(x)
        unchanged = full_like(patch.values, -0.0) if node.params.adds else patch.read(x)
        return everywhere._replace(values=SELECT(patch.each_active, patch.values, unchanged)).on(x)


class Write(Update):
    """An update of a fixed box, which the end of its trace rolls up or cuts into patches."""

    def simplify(self, node: Node) -> Node | None:
        return None

    def expand(self, node: Node) -> Node | None:
        return Patch.of(node).on(node.operands[0])


UPDATE = Update("update")
WRITE = Write("write")


def _added_narrowly(x: Node, patch: Patch) -> Node:
    """Booleans, whose sum is `or`, and the dtypes that are held in wider ones."""
    wide = x.dtype if x.dtype == BOOL else carrier(x.dtype)
    values = cast(patch.values, wide)
    if not patch.is_single:
        return cast(patch.writing(values, adds=True).on(cast(x, wide)), x.dtype)
    total = (OR if x.dtype == BOOL else ADD)(cast(patch.read(x), wide), values)
    return patch.writing(cast(total, x.dtype)).on(x)


def small_parts(
    order: Sequence[Node], outputs: Sequence[Node], arrays: Container[Node]
) -> set[Node]:
    """The small views of some arrays that are read whole. They are copied out of an array that is
    changed in place, and then do not stand in the way."""
    views, read = views_of(order, arrays).items(), read_directly(order, outputs)
    return {x for x, y in views if x in read and SPARSE * element_count(x) <= element_count(y)}


def patches_of(term: Node) -> list[Patch] | None:
    """If an array is zeros but for a few small parts, those, as patches that add."""
    found = _patches(term)
    return found if all(patch.is_small_in(term.shape) for patch in found) else None


def _patches(x: Node, depth: int = 12) -> list[Patch]:
    whole = [Patch.whole(x, adds=True)]
    if x.op is SCATTER_ADD:
        (values, *indices), shared = x.operands, x.params.shared
        place = Place(tuple(range(shared, shared + len(indices))), (), shared, adds=True)
        return [Patch(values, full(True, BOOL, indices[0].shape), tuple(indices), place)]
    if not depth:
        return whole
    if x.op is COMBINATION:
        terms = [(w, patch) for w, term in terms_of(x) for patch in _patches(term, depth - 1)]
        found = [patch._replace(values=times(w, patch.values)) for w, patch in terms]
        return found if all(patch.place.cut for patch in found) else whole
    if x.op is not PAD and x.op is not TRANSPOSE and not only_adds_or_drops_ones(x):
        return whole
    inner, (operand,) = _patches(x.operands[0], depth - 1), x.operands
    shared = max(patch.place.shared for patch in inner)
    if x.op is PAD:
        window = x.params._replace(length=operand.shape[x.params.axis])
        inner = inner if window.axis >= shared else [Patch.whole(operand, adds=True)]
        return [patch.within(window) for patch in inner]
    axes = _new_places(x)
    if len(axes) < operand.ndim or axes[:shared] != list(range(shared)):
        return whole
    return [patch.moved(axes, x.ndim) for patch in inner]


def _new_places(view: Node) -> list[int]:
    """Where each axis of the operand stands, if the view keeps them all."""
    if view.op is TRANSPOSE:
        return list(map(view.params.axes.index, range(view.ndim)))
    return list(getattr(view.params, "to_axes", ()))


def undoable_updates(x: Node, y: Node) -> list[Node] | None:
    """If `y` is `x` after updates that `undoing` serves for, those, the last first."""
    chain = lineage(y)
    updates = [node for node in takewhile(lambda z: z is not x, chain) if not node.op.transparent]
    is_plain = x in chain and all(node.op is UPDATE and is_undoable(node) for node in updates)
    return updates if is_plain else None


def is_undoable(update: Node) -> bool:
    """Whether it is small, and any indices that repeat can be found cheaply."""
    patch = Patch.of(update)
    return patch.is_small_in(update.shape) and (
        not patch.place.adds or estimate(patch.picks) <= FEW_PICKS
    )


def undoing(update: Node) -> Patch:
    """The patch that writes back what an update found."""
    return Patch.of(update).undoing(update.operands[0])
