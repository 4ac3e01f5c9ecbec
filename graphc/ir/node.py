"""Nodes, and the record of facts that each primitive supplies.

Nodes are immutable and interned: building the same operation twice gives the same object, which
is all the common-subexpression elimination that graphc has, and what keeps high derivatives small.
"""

from __future__ import annotations

import itertools
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from graphc import ir
from graphc_runtime.dtypes import Data, DType, type_text
from graphc_runtime.errors import LimitError, Origin
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Shape, Size

Params: TypeAlias = tuple[Any, ...]
Axes: TypeAlias = tuple[int, ...]
Type: TypeAlias = tuple[DType, Shape]

MOST_AXES = 60  # NumPy allows 64, and evaluating a node may take a few more than it has

PRIMITIVES: dict[str, Primitive] = {}
_interned: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
_serials = itertools.count()


_recordings: ContextVar[tuple[set[Node], ...]] = ContextVar("recordings", default=())


@contextmanager
def recording() -> Iterator[set[Node]]:
    """Collect the nodes that are asked for meanwhile, whether or not they already exist."""
    made: set[Node] = set()
    token = _recordings.set((*_recordings.get(), made))
    try:
        yield made
    finally:
        _recordings.reset(token)


class Node:
    """One array value: a primitive applied to other nodes."""

    __slots__ = (
        *("op", "operands", "params", "dtype", "shape"),
        *("rank", "serial", "origin", "mask", "partial", "__weakref__"),
    )

    def __init__(self, op: Primitive, operands: tuple[Node, ...], params: Params) -> None:
        self.op = op
        self.operands = operands
        self.params = params
        self.dtype, self.shape = op.infer(operands, params)
        if len(self.shape) > MOST_AXES:
            raise LimitError(f"{op.name}: expected at most {MOST_AXES} axes, got {self.ndim}.")
        # Depth, then a hash of the structure: orders commutative operands the same way in every
        # process, whatever was built before.
        ranks = [operand.rank for operand in operands]
        code = zlib.crc32(repr(params).encode(errors="replace"), op.code) if params else op.code
        self.rank: tuple[int, int] = (max(ranks)[0] + 1 if ranks else 0, hash((code, *ranks)))
        ir.check_size(self.rank[0])  # so that an endless Python loop is refused as it goes
        self.serial = next(_serials)  # a node cannot depend on one with a larger serial
        self.origin: Origin | None = None  # the user's line that first made it
        self.mask: tuple[Node | None] | None = None  # cache of `liveness.live`
        self.partial: Any = None  # what `derive.partials` knows it to be a derivative of

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.type}>"


class Primitive:
    """All that graphc knows of one operation. Its rules emit only primitives, so they nest.

    Operands arrive with their types already promoted and broadcast: `arrays` does that, and gives
    users their errors, so `infer` only asserts.
    """

    linear = False  # in its floating operands; such a primitive needs `transpose`, not `tangent`

    gives_several = False  # arrays, as a loop does
    is_listed = True  # in `PRIMITIVES`, as all are but those that only lowering makes

    def __init__(self, name: str) -> None:
        self.name = name
        self.code = zlib.crc32(name.encode())
        if self.is_listed:
            PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    def apply(self, operands: Sequence[Node], params: Params = ()) -> Node:
        """The simplest node that has this value."""
        operands = tuple(operands)
        key = (self, params, *[operand.serial for operand in operands])
        node = _interned.get(key)
        if node is None:
            candidate = Node(self, operands, params)
            node = self.simplify(candidate) or ir.fold(candidate)
            if node is None:
                node = _interned[key] = candidate
        for made in _recordings.get():
            made.add(node)
        return node

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        """The dtype and shape of the result."""
        raise NotImplementedError

    def simplify(self, node: Node) -> Node | None:
        """A simpler node with the same value, NaN and signed zeros included."""
        return None

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        """The meaning of the operation, in NumPy."""
        raise NotImplementedError

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        """The result's tangent from the operands', where None is zero. Some operand has one."""
        assert self.linear, f"{self.name} has no tangent rule"
        return self.apply(
            [
                tangent or (ir.zeros_like(operand) if operand.dtype.kind == "f" else operand)
                for operand, tangent in zip(node.operands, tangents, strict=True)
            ],
            node.params,
        )

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        """The cotangent of an operand in which the node is linear."""
        raise NotImplementedError(f"{self.name} is not linear")

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        """The node for operands that all have a new first axis of this size."""
        raise NotImplementedError

    def has_own_rule(self, node: Node) -> bool:
        """Whether its derivative is, or takes in, one that the user chose."""
        return self is ir.STOP_GRADIENT

    def mask_sources(self, node: Node) -> Sequence[Node]:
        """The operands whose liveness masks `live` needs."""
        return ()

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        """Where the result, read as a derivative, was not discarded. None is everywhere."""
        return None

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        """What the node needs of named sizes, beyond that its own are not negative."""
        return ()


def shifted(axes: Iterable[int]) -> Axes:
    """The same axes, after a new first one."""
    return tuple(axis + 1 for axis in axes)


def other_axes(ndim: int, axes: Iterable[int]) -> Axes:
    excluded = set(axes)
    return tuple(axis for axis in range(ndim) if axis not in excluded)


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
