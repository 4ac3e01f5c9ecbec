"""What an Array and its views share, and how it takes many small writes without copying.

A write at fixed indices builds no array. It cuts the contents into a patchwork of nodes, which
later reads and writes see through. The pieces are concatenated when many are needed at once. In a
loop that would copy the array at every step, so there a small write is an `update`, as one at a
traced index always is.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from graphc import ir
from graphc.ir import Node
from graphc.tracing.context import DEPTH, IN_LOOP
from graphc.tracing.selection import Box, Selection
from graphc_runtime.errors import UnsupportedError, user_line

# A read or a write that meets more patches than this joins them for good. So a loop that reads
# all it has written so far adds a few nodes at each step, not one for each earlier step.
MOST_PATCHES = 8


class Patchwork(NamedTuple):
    """Parts side by side along an axis. Those that are patchworks are so along other axes."""

    axis: int
    edges: tuple[int, ...]
    parts: tuple[Contents, ...]


Contents: TypeAlias = Node | Patchwork
Change = Callable[[Node], Node | ir.Patch]  # of some elements: their new values, or a patch of them


class Storage:
    """The elements that an Array owns. `version` counts the writes to them."""

    __slots__ = ("contents", "depth", "dtype", "may_alias", "shape", "version")

    def __init__(self, node: Node) -> None:
        self.contents: Contents = node
        self.dtype, self.shape, self.depth, self.version = node.dtype, node.shape, DEPTH.get(), 0
        # After `reshape` and its kin: whose memory NumPy might share, and its version then.
        self.may_alias: tuple[Storage, int] | None = None

    def copy(self) -> Storage:
        self.require_current()
        copy = Storage(ir.full(0, self.dtype, self.shape))
        copy.contents = self.contents
        return copy

    def require_current(self) -> None:
        if self.may_alias and self.may_alias[0].version != self.may_alias[1]:
            raise UnsupportedError(
                "view: this Array came from `reshape`, `diagonal` or their kin, and its base "
                "was updated since; take it after the update, or `.copy()` it before."
            )

    def read(self, selection: Selection) -> Node:
        box, inner = selection.boxed(self.shape)
        patches = _crop(self.contents, box)
        block = _join(patches)
        if _count(patches) > MOST_PATCHES:
            self.contents = _patch(self.contents, box, block)
        return inner.read(block)

    def update(self, selection: Selection, change: Change, name: str) -> None:
        """Replace the selected elements by a function of them."""
        if self.may_alias:
            raise UnsupportedError(
                f"{name}: cannot write through `reshape`, `diagonal` or their kin, which may "
                "or may not share memory; write to the base, or to a `.copy()`."
            )
        if self.depth < DEPTH.get():
            raise UnsupportedError(
                f"{name}: cannot write to an Array that is captured from outside the function; "
                "pass it as an argument or a carry, or use `x.at[i].set(value)`."
            )
        box, inner = selection.boxed(self.shape)
        block = _join(_crop(self.contents, box))
        old = inner.read(block)
        new = change(old)
        if patch := self._as_patch(selection, old, new):
            patch = patch._replace(values=self._noted(patch.values))
            self.contents = ir.set_origin(patch.on(_join(self.contents)), user_line())
        else:
            block = inner.written(block, self._noted(_applied(new, old)))
            self.contents = _patch(self.contents, box, ir.set_origin(block, user_line()))
        self.version += 1

    def _noted(self, values: Node) -> Node:
        """What is stored for values that are written."""
        return values

    def _as_patch(self, selection: Selection, old: Node, new: Node | ir.Patch) -> ir.Patch | None:
        """The write as an update of the whole storage, if it is to be one."""
        if isinstance(new, ir.Patch):
            return selection.lifted(new, self.shape)
        x = self.contents
        if not (IN_LOOP.get() and isinstance(x, Node)) or ir.uniform_value(x) is not None:
            return None
        adds = new.op is ir.ADD and old in new.operands
        values = new.operands[new.operands[0] is old] if adds else new
        patch = selection.lifted(ir.Patch.whole(values, adds), self.shape)
        fits = patch and patch.is_small_in(self.shape) and len(ir.lineage(x)) <= MOST_PATCHES
        return patch if fits else None


class IndexedStorage(Storage):
    """Elements of another storage that an index known only at run time picks, as in `x[k]`.

    It holds nothing: each read and each write goes to the owner, so it is a live view.
    """

    __slots__ = ("_get", "_owner", "_set")

    def __init__(
        self, owner: Storage, get: Callable[[], Node], set: Callable[[Node], None]
    ) -> None:
        self._owner, self._get, self._set = owner, get, set
        self.dtype, self.shape, self.may_alias = owner.dtype, get().shape, owner.may_alias

    contents: Any = property(lambda self: self._get())
    version: Any = property(lambda self: self._owner.version)

    def update(self, selection: Selection, change: Change, name: str) -> None:
        whole = self._get()
        old = selection.read(whole)
        self._set(selection.written(whole, _applied(change(old), old)))


def _applied(new: Node | ir.Patch, old: Node) -> Node:
    return new.on(old) if isinstance(new, ir.Patch) else new


def _count(contents: Contents) -> int:
    return 1 if isinstance(contents, Node) else sum(map(_count, contents.parts))


def _join(contents: Contents) -> Node:
    if isinstance(contents, Node):
        return contents
    return ir.concatenate(list(map(_join, contents.parts)), contents.axis)


def _crop(contents: Contents, box: Box) -> Contents:
    if isinstance(contents, Node):
        for axis, (start, stop) in sorted(box.items()):
            contents = ir.slice_axis(contents, axis, start, stop - start)
        return contents
    if not box:
        return contents
    axis, edges, parts = contents
    start, stop = box.get(axis, (0, edges[-1]))
    places = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
    cuts = (start, *edges[places.start + 1 : places.stop], stop)
    kept = tuple(
        _crop(parts[place], box | {axis: (low - edges[place], high - edges[place])})
        for place, low, high in zip(places, cuts, cuts[1:], strict=False)
    )
    return kept[0] if len(kept) == 1 else Patchwork(axis, tuple(x - start for x in cuts), kept)


def _cut(patchwork: Patchwork, position: int) -> Patchwork:
    """The same contents, with an edge at this position."""
    axis, edges, parts = patchwork
    place = bisect_left(edges, position)
    if edges[place] == position:
        return patchwork
    spans = (edges[place - 1], position), (position, edges[place])
    halves = tuple(_crop(patchwork, {axis: span}) for span in spans)
    edges = (*edges[:place], position, *edges[place:])
    return Patchwork(axis, edges, parts[: place - 1] + halves + parts[place:])


def _patch(contents: Contents, box: Box, block: Node) -> Contents:
    """The contents with `block` in the box."""
    if not box:
        return block
    if isinstance(contents, Node):
        size: Any = contents.shape[min(box)]
        contents = Patchwork(min(box), (0, size), (contents,))
    start, stop = box.get(contents.axis, (0, contents.edges[-1]))
    axis, edges, parts = contents = _cut(_cut(contents, start), stop)
    first, last = bisect_left(edges, start), bisect_left(edges, stop)
    rest = {other: span for other, span in box.items() if other != axis}
    if not rest or last - first > MOST_PATCHES:
        merged = _patch(_join(_crop(contents, {axis: (start, stop)})), rest, block)
        edges, new = edges[: first + 1] + edges[last:], [merged]
    else:
        spans = ((edges[k] - start, edges[k + 1] - start) for k in range(first, last))
        pieces = (_join(_crop(block, {axis: span})) for span in spans)
        new = [_patch(old, rest, x) for old, x in zip(parts[first:last], pieces, strict=True)]
    parts = (*parts[:first], *new, *parts[last:])
    return parts[0] if len(parts) == 1 else Patchwork(axis, edges, parts)
