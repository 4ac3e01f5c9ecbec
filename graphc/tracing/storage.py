"""What an Array and its views share, and how it takes many small writes without copying.

A write at fixed indices builds no array, but cuts the contents into a patchwork. In a loop that
would copy the array at every step, so there a small write is an `update`, as one at a traced index
always is. The writes of a Python loop that moves through an array stay single nodes until the trace
ends, since their patchwork would hide that they repeat.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from graphc import ir
from graphc.ir import Node
from graphc.simplify import patchwork
from graphc.simplify.patchwork import MOST_PATCHES, Box, Contents, cropped, joined, patched
from graphc.tracing.context import DEPTH, IN_LOOP
from graphc.tracing.selection import Selection
from graphc_runtime.errors import UnsupportedError, user_line
from graphc_runtime.sizes import estimate, product

MOVING = 4  # places, at which one line has written to an array

Change = Callable[[Node], Node | ir.Patch]  # of some elements: their new values, or a patch of them


class Storage:
    """The elements that an Array owns. `version` counts the writes to them."""

    __slots__ = ("contents", "depth", "dtype", "may_alias", "places", "shape", "version")

    def __init__(self, node: Node) -> None:
        self.contents: Contents = node
        self.dtype, self.shape, self.depth, self.version = node.dtype, node.shape, DEPTH.get(), 0
        # After `reshape` and its kin: whose memory NumPy might share, and its version then.
        self.may_alias: tuple[Storage, int] | None = None
        # The boxes that each line has written to; None once some line has been seen to move.
        self.places: dict[object, set[object]] | None = None if node.op is ir.WRITE else {}

    def copy(self) -> Storage:
        self.require_current()
        copy = Storage(ir.full(0, self.dtype, self.shape))
        copy.contents, copy.places = self.contents, self.places
        return copy

    def require_current(self) -> None:
        if self.may_alias and self.may_alias[0].version != self.may_alias[1]:
            raise UnsupportedError(
                "view: this Array came from `reshape`, `diagonal` or their kin, and its base "
                "was updated since; take it after the update, or `.copy()` it before."
            )

    def read(self, selection: Selection) -> Node:
        box, inner = selection.boxed(self.shape)
        block, contents = patchwork.read(before := self.contents, box)
        if contents is not before:
            self.contents = contents
        return inner.read(block)

    def update(self, selection: Selection, change: Change, name: str) -> None:
        """Replace the selected elements by a function of them."""
        if self.may_alias and self._is_left_alone():
            self.require_current()
            self.may_alias = None
        if self.may_alias:
            raise UnsupportedError(
                f"{name}: cannot write through `reshape`, `diagonal` or their kin, which may "
                "or may not share memory; write to the base, or to a `.copy()`."
            )
        self._update(selection, change, name)

    def _update(self, selection: Selection, change: Change, name: str) -> None:
        if self.depth < DEPTH.get():
            raise UnsupportedError(
                f"{name}: cannot write to an Array that is captured from outside the function; "
                "pass it as an argument or a carry, or use `x.at[i].set(value)`."
            )
        box, inner = selection.boxed(self.shape)
        block = joined(cropped(self.contents, box))
        old = inner.read(block)
        new = change(old)
        if patch := self._as_patch(selection, old, new):
            patch = patch._replace(values=self._noted(patch.values))
            self.contents = ir.set_origin(patch.on(joined(self.contents)), user_line())
        else:
            block = inner.written(block, self._noted(_applied(new, old)))
            self._put(box, ir.set_origin(block, user_line()))
        self.version += 1

    def _is_left_alone(self) -> bool:
        """Whether nothing else refers to what it may alias, as in `(2 * x).reshape(3, 3)`."""
        assert self.may_alias
        is_plain = type(self.may_alias[0]) in (Storage, RowMajor)  # and so no view itself
        return is_plain and sys.getrefcount(self.may_alias) == 2 == sys.getrefcount(
            self.may_alias[0]
        )

    def _put(self, box: Box, block: Node) -> None:
        line = user_line()
        if (
            self.places is not None
            and self.depth
            and estimate(product(self.shape)) > ir.FEW_ELEMENTS
        ):
            own = self.places.setdefault(line, set())
            own.add(tuple(sorted(box.items())))
            self.places = None if len(own) >= MOVING else self.places
        if self.places is None:
            new = patchwork.written(joined(self.contents), box, block)
            self.contents = ir.set_origin(new, line)
        else:
            self.contents = patched(self.contents, box, block)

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
        if self.places is None:
            return None
        adds = new.op is ir.ADD and old in new.operands
        values = new.operands[new.operands[0] is old] if adds else new
        patch = selection.lifted(ir.Patch.whole(values, adds), self.shape)
        fits = patch and patch.is_small_in(self.shape) and len(ir.lineage(x)) <= MOST_PATCHES
        return patch if fits else None


class RowMajor(Storage):
    """One that NumPy is known to lay out by rows, so that its `reshape` is certain to be a view."""

    __slots__ = ()


class Reshaped(Storage):
    """Another's elements in a new shape, where NumPy is certain to give a view. It follows them."""

    __slots__ = ("_get", "_set")
    may_alias: tuple[Storage, int]

    def __init__(
        self, owner: Storage, get: Callable[[], Node], set: Callable[[Node], None]
    ) -> None:
        super().__init__(get())
        self._get, self._set, self.may_alias = get, set, (owner, owner.version)

    def require_current(self) -> None:
        owner, seen = self.may_alias
        if owner.version != seen:
            self.contents, self.may_alias = self._get(), (owner, owner.version)
            self.version += 1

    def update(self, selection: Selection, change: Change, name: str) -> None:
        self.require_current()
        self._update(selection, change, name)
        self._set(joined(self.contents))


class IndexedStorage(Storage):
    """Elements of another storage that no selection describes: `x[k]`, for an index known only at
    run time, or `z.real`.

    It holds nothing: each read and each write goes to the owner, so it is a live view.
    """

    __slots__ = ("_get", "_owner", "_set")

    def __init__(
        self, owner: Storage, get: Callable[[], Node], set: Callable[[Node], None]
    ) -> None:
        self._owner, self._get, self._set = owner, get, set
        self.dtype, self.shape, self.may_alias = get().dtype, get().shape, owner.may_alias

    contents: Any = property(lambda self: self._get())
    version: Any = property(lambda self: self._owner.version)

    def update(self, selection: Selection, change: Change, name: str) -> None:
        whole = self._get()
        old = selection.read(whole)
        self._set(selection.written(whole, _applied(change(old), old)))


def _applied(new: Node | ir.Patch, old: Node) -> Node:
    return new.on(old) if isinstance(new, ir.Patch) else new
