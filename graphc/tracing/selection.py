"""Which elements of an array a view holds: what integers, slices, None and transposes come to.

Selections compose, so a view of a view refers straight to the array that owns the elements.
"""

from __future__ import annotations

from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.simplify.patchwork import Box
from graphc_runtime.dtypes import BOOL
from graphc_runtime.errors import user_line
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size

NEW = -1  # in place of an axis that the source does not have


class Span(NamedTuple):
    """Evenly spaced indices along one axis of the source."""

    axis: int
    start: Size = 0
    length: Size = 1
    step: int = 1


class Selection(NamedTuple):
    """A span for each axis of the view, and one of a single index for each axis that it drops."""

    spans: tuple[Span, ...]
    picks: tuple[Span, ...] = ()

    @classmethod
    def whole(cls, shape: Shape) -> Selection:
        return cls(tuple(Span(axis, 0, size) for axis, size in enumerate(shape)))

    @property
    def shape(self) -> Shape:
        return tuple(span.length for span in self.spans)

    def then(self, inner: Selection) -> Selection:
        """What `inner` selects of this view, in terms of the source."""

        def placed(span: Span) -> Span:
            outer = Span(NEW) if span.axis == NEW else self.spans[span.axis]
            start = outer.start + span.start * outer.step
            return Span(outer.axis, start, span.length, span.step * outer.step)

        picks = (span for span in map(placed, inner.picks) if span.axis != NEW)
        return Selection(tuple(map(placed, inner.spans)), (*self.picks, *picks))

    def boxed(self, shape: Shape) -> tuple[Box, Selection]:
        """The smallest box of the source that holds the view, and the view within that box."""
        box: Box = {}

        def within(span: Span) -> Span:
            axis, start, length, step = span
            if axis == NEW or not (isinstance(start, int) and isinstance(length, int) and length):
                return span
            low, high = sorted((start, start + (length - 1) * step))
            size = shape[axis]
            if not isinstance(size, int) or not 0 <= low <= high < size or high - low == size - 1:
                return span
            box[axis] = (low, high + 1)
            return span._replace(start=start - low)

        return box, Selection(tuple(map(within, self.spans)), tuple(map(within, self.picks)))

    def assumptions(self, shape: Shape) -> list[Assumption]:
        """What named sizes must satisfy for the view to lie in a source of this shape."""
        spans = (x for x in (*self.spans, *self.picks) if x.axis != NEW)
        named = (x for x in spans if not all(isinstance(n, int) for n in (*x, shape[x.axis])))
        slices = [ir.slice_axis(ir.iota(shape[x.axis]), 0, *x[1:]) for x in named]
        need = "slice: its bounds must lie in the named axis"
        return [
            Assumption(x.size, x.need if x.is_index else need, user_line(), x.is_index)
            for x in ir.assumptions(slices)
        ]

    def read(self, source: Node) -> Node:
        x, axis = source, 0
        for span in self._by_axis():
            if span in self.picks:
                x = ir.pick(x, axis, span.start)
            else:
                x, axis = ir.slice_axis(x, axis, *span[1:]), axis + 1
        kept = {place: span.axis for place, span in enumerate(self.spans) if span.axis != NEW}
        x = ir.transpose(x, map(sorted(kept.values()).index, kept.values()))
        return ir.broadcast(x, self.shape, kept)

    def written(self, source: Node, values: Node) -> Node:
        """The source with `values`, of the view's shape, in place of the view's elements."""
        if 0 in self.shape:
            return source
        core, _ = ir.unbroadcast(values)
        order = sorted(range(values.ndim), key=lambda place: self.spans[place].axis)
        spans = self._by_axis()
        values = ir.reshape(ir.transpose(values, order), tuple(span.length for span in spans))
        mask = ir.full(True, BOOL, values.shape)
        for axis, start, length, step in spans:
            place = axis, start, source.shape[axis], 1 if length == 1 else step
            values, mask = ir.pad(values, *place), ir.pad(mask, *place)
        # A scalar needs no pad, which would also take -0.0 for its own zeros.
        return ir.SELECT(mask, values if core.ndim else ir.broadcast(core, mask.shape, ()), source)

    def lifted(self, patch: ir.Patch, shape: Shape) -> ir.Patch | None:
        """A patch of the view, as one of a source of this shape."""
        if 0 in self.shape or any(span.axis == NEW for span in self.spans):
            return None
        patch = patch.moved([span.axis for span in self.spans], len(shape))
        for axis, start, length, step in self._by_axis():
            if (start, length, step) != (0, shape[axis], 1):
                patch = patch.within(ir.Window(axis, start, length, 1 if length == 1 else step))
        return patch

    def _by_axis(self) -> list[Span]:
        return sorted(span for span in (*self.spans, *self.picks) if span.axis != NEW)
