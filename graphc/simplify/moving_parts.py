"""One operation for many like ones, whose slices move and grow from step to step.

A start that moves becomes an index from a table. An axis whose length changes is padded to the
longest, and what lies in the padding is selected away before a sum or a write. So
`L[i, :i] @ x[:i]` becomes a masked product of whole rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL, INT64, Data
from graphc_runtime.sizes import Shape, Size

MOST_PADDED = 5  # times the elements that the steps really have

Column = Sequence[Node]  # a node for each step
Lengths = tuple[Size, ...]  # one for each step
Parts = dict[int, ir.Window | Node]  # of some axes, a fixed window or the indices


class Irregular(Exception):
    """No loop can hold both the step before and the step at each of these boundaries."""

    def __init__(self, boundaries: Sequence[int] | None = None) -> None:
        self.boundaries = boundaries  # None for all


class _Pick(NamedTuple):
    base: Node
    parts: Parts


class MovingParts:
    """`table` gives the node that holds, in each step, that step's row of some data. `at_end` has
    the lengths of the axes that are padded in front, since slices of them end at a fixed place.
    More are added as they are found, and the step must then be built again."""

    def __init__(self, table: Callable[[Data], Node], at_end: set[Lengths]) -> None:
        self._table, self._at_end = table, at_end
        self._picks: dict[Node, _Pick] = {}

    def constant(self, column: Column) -> Node:
        shape: Any = _padded(column)
        data = np.zeros((len(column), *shape), column[0].dtype)
        ends = [lengths in self._at_end for lengths in _lengths(column)]
        for step, x in enumerate(column):
            own = zip(x.params.data.shape, ends, strict=True)
            place = tuple(slice(-n, None) if end else slice(n) for n, end in own)
            data[step, ...][place] = x.params.data
        return self._table(data)

    def operation(
        self, column: Column, sources: Sequence[Column], operands: list[Node], params: Any
    ) -> Node:
        """What the column's nodes come to, if the columns of their operands, the `sources`, have
        come to `operands`."""
        node, op, shape = column[0], column[0].op, _padded(column)
        if op is ir.SLICE:
            return self._sliced(column, *operands)
        if isinstance(op, ir.Update) and not params.indexed:
            return self._updated(column, *operands)
        if op is ir.BROADCAST:
            return ir.broadcast(operands[0], shape, params.to_axes)
        if not (moving := changes(list(zip(*map(_shapes, (column, *sources)), strict=True)))):
            return op.apply(operands, params)
        if op is ir.RESHAPE and all(map(ir.only_adds_or_drops_ones, column)):
            return ir.reshape(operands[0], shape)
        if isinstance(op, ir.Reduction) or (op is ir.CONTRACTION and not params.factors):
            filler = op.start(node.dtype) if isinstance(op, ir.Reduction) else 0
            pairs = zip(sources, operands, strict=True)
            operands = [self._selected(own, x, ir.full_like(x, filler)) for own, x in pairs]
        elif not (isinstance(op, ir.Elementwise) or op is ir.TRANSPOSE) or op.may_fail(node):
            raise Irregular(moving)
        return op.apply(operands, params)

    def _selected(self, column: Column, x: Node, other: Node) -> Node:
        """`x`, but `other` in the padding."""
        for axis, lengths in enumerate(_lengths(column)):
            if changes(lengths):
                x = ir.SELECT(ir.broadcast(self._inside(lengths), x.shape, [axis]), x, other)
        return x

    def _inside(self, lengths: Any) -> Node:
        """Where an axis of these lengths is not padding."""
        places, size = ir.iota(longest := max(lengths)), np.array(lengths, INT64)
        if lengths in self._at_end:
            return ir.LESS(ir.broadcast(self._table(longest - size - 1), (longest,), ()), places)
        return ir.LESS(places, ir.broadcast(self._table(size), (longest,), ()))

    def _part(self, windows: Sequence[ir.Window], size: Size) -> ir.Window | Node:
        """The padded window, if that stands still; or else its indices in each step."""
        axis, _, _, step = windows[0]
        if not changes(windows):
            return windows[0]
        if not all(isinstance(n, int) for x in windows for n in (x.start, x.length, size)):
            raise Irregular(changes(windows))
        starts, lengths = np.array([(x.start, x.length) for x in windows], INT64).T
        longest, key = int(lengths.max()), tuple(lengths.tolist())
        if np.ptp(lengths) and not np.ptp(starts + step * lengths):
            self._at_end.add(key)
        starts = starts - step * (longest - lengths) * (key in self._at_end)
        if not np.ptp(starts):
            return ir.Window(axis, int(starts[0]), longest, step)
        if longest == 1:
            return self._table(starts)
        offsets = ir.MULTIPLY(ir.iota(longest), ir.full(step, INT64, (longest,)))
        indices = ir.ADD(ir.broadcast(self._table(starts), (longest,), ()), offsets)
        if not np.ptp(lengths):
            return indices
        last = ir.full_like(indices, size - 1)
        return ir.MINIMUM(ir.MAXIMUM(indices, ir.zeros_like(indices)), last)

    def _sliced(self, column: Column, x: Node) -> Node:
        axis, windows = column[0].params.axis, [y.params for y in column]
        if (sizes := tuple(y.operands[0].shape[axis] for y in column)) in self._at_end:
            pairs = zip(windows, sizes, strict=True)
            windows = [each._replace(start=each.start + x.shape[axis] - n) for each, n in pairs]
        part = self._part(windows, x.shape[axis])
        # Slices of several axes are one read, or else each step would copy a row for an entry.
        base, parts = self._picks.get(x, _Pick(x, {}))
        base, parts = (x, {axis: part}) if axis in parts else (base, parts | {axis: part})
        result = _read(base, parts)
        self._picks[result] = _Pick(base, parts)
        return result

    def _updated(self, column: Column, x: Node, values: Node, active: Node) -> Node:
        place, written = column[0].params, [y.operands[1] for y in column]
        is_padded = changes(_shapes(written))
        if active.ndim or changes(_shapes(column)):
            raise Irregular
        parts: Parts = {}
        clipped: dict[int, Node] = {}  # indices repeat in the padding, so those must not count
        for windows in zip(*(y.params.windows for y in column), strict=True):
            parts[windows[0].axis] = part = self._part(windows, x.shape[windows[0].axis])
            if isinstance(part, Node) and changes(own := tuple(each.length for each in windows)):
                clipped[windows[0].axis] = self._inside(own)
        if is_padded:
            unchanged = ir.full_like(values, -0.0) if place.adds else _read(x, parts)
            values = self._selected(written, values, unchanged)
        patch, order, shape = _patch(x, parts)
        values = ir.reshape(ir.transpose(values, order), shape)
        patch = patch.writing(values, place.adds)
        counts = ir.broadcast(active, patch.active.shape, ())
        for axis, inside in clipped.items():
            counts = ir.AND(
                counts, ir.broadcast(inside, counts.shape, [_long_axes(parts).index(axis)])
            )
        patch = patch._replace(active=counts)
        if patch.indices or is_padded:
            return patch.on(x)
        return column[0].op.apply((x, values, active), patch.place)


def changes(items: Sequence[Any]) -> list[int]:
    """The steps that differ from the one before."""
    return [k for k in range(1, len(items)) if items[k] != items[k - 1]]


def _shapes(column: Column) -> list[Shape]:
    return [x.shape for x in column]


def _lengths(column: Column) -> list[Lengths]:
    return list(zip(*(x.shape for x in column), strict=True))


def _padded(column: Column) -> Shape:
    if not (found := changes(_shapes(column))):
        return column[0].shape
    moving: Any = [lengths for lengths in _lengths(column) if changes(lengths)]
    if not all(isinstance(n, int) and n > 0 for lengths in moving for n in lengths):
        raise Irregular(found)
    if math.prod(map(max, moving)) > MOST_PADDED * np.prod(moving, 0, float).mean():
        raise Irregular(found)
    return tuple(max(each) if each in moving else each[0] for each in _lengths(column))  # type: ignore[type-var]


def _shape(x: Node, parts: Parts) -> Shape:
    """Of the part, which keeps every axis."""
    sizes = dict(enumerate(x.shape))
    for axis, part in parts.items():
        sizes[axis] = ir.element_count(part) if isinstance(part, Node) else part.length
    return tuple(sizes.values())


def _long_axes(parts: Parts) -> list[int]:
    """Those that have several indices."""
    return sorted(axis for axis, part in parts.items() if isinstance(part, Node) and part.ndim)


def _patch(x: Node, parts: Parts) -> tuple[ir.Patch, list[int], Shape]:
    """One that names the parts; the order in which it has the axes; and the shape of its values."""
    indices = {axis: part for axis, part in sorted(parts.items()) if isinstance(part, Node)}
    windows = tuple(sorted(part for part in parts.values() if not isinstance(part, Node)))
    long, sizes = _long_axes(parts), _shape(x, parts)
    picks = tuple(sizes[axis] for axis in long)
    each = (ir.broadcast(i, picks, [long.index(a)] if i.ndim else ()) for a, i in indices.items())
    place = ir.Place(tuple(indices), windows)
    rest = place.rest(x.ndim)
    patch = ir.Patch(x, ir.full(True, BOOL, picks), tuple(each), place)
    return patch, [*indices, *rest], (*picks, *(sizes[axis] for axis in rest))


def _read(x: Node, parts: Parts) -> Node:
    (patch, order, _), sizes = _patch(x, parts), _shape(x, parts)
    part = ir.reshape(patch.read(x), tuple(sizes[axis] for axis in order))
    return ir.transpose(part, map(order.index, range(x.ndim)))
