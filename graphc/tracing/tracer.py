"""`Tracer`, the state of an Array: a storage, the part of it in view, and that part's node.

Promotion, indexing and assignment need no more than this, so they lie between it and `Array`.
"""

from __future__ import annotations

from typing import Any, Self

from graphc import ir
from graphc.ir import Node
from graphc.tracing.conditions import assume
from graphc.tracing.context import count_node
from graphc.tracing.selection import Selection
from graphc.tracing.storage import Change, Storage
from graphc_runtime.dtypes import DType, type_text
from graphc_runtime.errors import user_line
from graphc_runtime.sizes import Polynomial, Shape


class Tracer:
    """An Array without its operators. Each one that reaches a user is an `Array`."""

    __slots__ = ("_latest", "_primal", "_selection", "_storage", "_weak")

    _storage: Storage
    _selection: Selection | None  # a view's part of the storage
    _latest: tuple[int, Node] | None  # its node, at a version of the storage
    _weak: bool
    _primal: Any  # set only on a derivative: see `api.primals`

    @classmethod
    def _over(cls, storage: Storage, selection: Selection | None) -> Self:
        array = cls.__new__(cls)
        array._storage, array._selection, array._latest = storage, selection, None
        array._weak = False
        return array

    @property
    def _node(self) -> Node:
        storage = self._storage
        storage.require_current()
        if self._latest is None or self._latest[0] != storage.version:
            node = storage.read(self._selection or Selection.whole(storage.shape))
            self._latest = storage.version, located(node)
        return self._latest[1]

    @classmethod
    def _view_of(cls, base: Tracer, selection: Selection, node: Node | None = None) -> Self:
        """A live view, whose value may be known. One of a patchwork is not read until needed."""
        view = cls._over(base._storage, base._within_storage(selection))
        if node is None and isinstance(base._storage.contents, Node):
            node = selection.read(base._node)
            if ir.origin_of(node):  # another graph's line may have made it, with what it assumes
                for part in ir.dependents([node], [base._node]):
                    ir.note_repeat(part, user_line())
        view._latest = (base._storage.version, located(node)) if node else None
        return view

    def _write(self, selection: Selection, change: Change, name: str) -> None:
        self._storage.update(self._within_storage(selection), change, name)

    def _within_storage(self, selection: Selection) -> Selection:
        return self._selection.then(selection) if self._selection else selection

    @property
    def _shape(self) -> Shape:
        return (self._selection or self._storage).shape

    @property
    def dtype(self) -> DType:
        return self._storage.dtype

    def _measured(self) -> Shape:
        """The shape, which the caller may go on to use without the elements."""
        if self._selection:
            assume(self._selection.assumptions(self._storage.shape))
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def __repr__(self) -> str:
        return f"Array({type_text(self.dtype, self._shape)})"


class SizeTracer(Tracer):
    """One that stands for a named size, and so may serve in a shape or as a slice's bound."""

    __slots__ = ("_size",)

    _size: Polynomial


def is_weak(value: Any) -> bool:
    """Whether the value is, or stands for, a Python number, which takes its partner's width."""
    return value._weak if isinstance(value, Tracer) else type(value) in (bool, int, float, complex)


def located(node: Node) -> Node:
    """The node, with the user's current line if it is new."""
    if ir.origin_of(node) is None and node.operands:
        count_node(node)
        ir.set_origin(node, user_line())
    return node
