"""Nodes, and the record of facts that each primitive supplies.

Nodes are immutable and interned: building the same operation twice gives the same object, which
is all the common-subexpression elimination that graphc has, and what keeps high derivatives small.
"""

from __future__ import annotations

import itertools
import weakref
import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, Final, Literal, NamedTuple

from graphc.ir.grids import Grid
from graphc.ir.limits import MOST_AXES, check_size
from graphc.ir.types import TUPLE, ArrayType, Axes, Index, TupleType, Type
from graphc_runtime.dtypes import Data, DType, type_text
from graphc_runtime.errors import LimitError
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Polynomial, Shape, Size

Operands = Sequence["Node"]
MaybeNodes = list["Node | None"]  # tangents or masks, one for each operand
Labels = Sequence[Hashable]  # one for each axis
Sizes = Mapping[str, int]  # the value of each named size

MIXED = "mixed"  # the label of an axis along which an element may depend on any other

PRIMITIVES: dict[str, Primitive] = {}
_interned: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
next_serial = itertools.count().__next__
_recordings: ContextVar[tuple[set[Node], ...]] = ContextVar("recordings", default=())
_fingerprint = repr


@contextmanager
def recording() -> Iterator[set[Node]]:
    """Collect the nodes that are built meanwhile, whether or not they already exist."""
    made: set[Node] = set()
    token = _recordings.set((*_recordings.get(), made))
    try:
        yield made
    finally:
        _recordings.reset(token)


class Node:
    """One value, an array or a tuple of them: a primitive applied to other nodes."""

    __slots__ = (
        *("op", "operands", "params", "dtype", "shape", "members"),
        *("sort_key", "serial", "__weakref__"),
    )

    def __init__(self, op: Primitive, operands: tuple[Node, ...], params: Any) -> None:
        self.op: Final = op
        self.operands: Final = operands
        self.params: Final = params
        found: Any = op.infer(operands, params)
        is_tuple = type(found) is TupleType
        self.members: Final[tuple[ArrayType, ...]] = found.members if is_tuple else ()
        self.dtype: Final[DType] = TUPLE if is_tuple else found[0]
        self.shape: Final[Shape] = found[1]
        if len(self.shape) > MOST_AXES:
            raise LimitError(f"{op.name}: expected at most {MOST_AXES} axes, got {self.ndim}.")
        # Depth, then a hash of the structure: orders commutative operands the same way in every
        # process, whatever was built before.
        keys = [operand.sort_key for operand in operands]
        text = _fingerprint(params) if params else ""
        code = zlib.crc32(text.encode(errors="replace"), op.code)
        depth: int = max(keys)[0] + 1 if keys else 0
        self.sort_key: Final[tuple[int, int]] = depth, hash((code, *keys))
        self.serial: Final = next_serial()  # a node cannot depend on one with a larger serial
        check_size(depth)  # so that an endless Python loop is refused as it goes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def depth(self) -> int:
        """The longest chain of operations beneath it."""
        return self.sort_key[0]

    @property
    def has_floats(self) -> bool:
        """Whether it can have a derivative."""
        return self.dtype.kind == "f" or any(dtype.kind == "f" for dtype, _ in self.members)

    @property
    def type(self) -> str:
        texts = itertools.starmap(type_text, self.members)
        return f"({', '.join(texts)})" if self.members else type_text(self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.type}>"


class Kind(Enum):
    """How a node is computed into memory. `schedule/computations.py` has a builder for each."""

    MAP = auto()  # each element by itself, from those that `reads` names
    COPY = auto()  # each operand is written to a part of it
    REDUCE = auto()
    SCATTER = auto()
    UPDATE = auto()  # a copy of the first operand, part of which is then written
    RECURRENCE = auto()
    PRODUCT = auto()
    ROUTINE = auto()  # a template is called on whole rows or matrices
    LOOP = auto()
    SWITCH = auto()
    CALL = auto()
    RESULT = auto()  # the computation of its tuple writes it


class Primitive:
    """All that graphc knows of one operation. Its rules emit only primitives, so they nest.

    Operands arrive with their types already promoted and broadcast: `tracing` does that, and gives
    users their errors, so `infer` only asserts.
    """

    class NoParams(NamedTuple):
        pass

    Params: Any = NoParams  # the record of its parameters

    linear = False  # in its floating operands together; it needs `transpose`, but not `tangent`
    bilinear = False  # in either of two operands while the other is held
    piecewise_linear = False  # it has no curvature, though its tangent rule may not show it
    moves_elements = False  # each element of the result is one of an operand's, or zero
    # Kernels hold uint32 and uint64 as signed. It "wraps" if that gives the same bits, as a sum
    # does, or "compares" if it only orders elements and picks some. If None, they are refused.
    unsigned: Literal["wraps", "compares"] | None = None
    transparent = False  # it has its first operand's value, and leaves a finished graph
    drops_axes = False  # it has `without_axes`
    is_parameter = False  # it has a value only while its body runs
    prints = False  # so tracing never computes it
    folds = True  # to a constant, if its operands are small constants
    kind: Kind | None = None  # None if `expand` or `legalise` always replaces it
    strided_operands = 0  # so many first ones are read as a pointer and strides
    is_pair = False  # it is a complex array, whose `read_by` builds whatever would read it
    is_listed = True  # in `PRIMITIVES`, as all are but those that only lowering makes

    def __init__(self, name: str) -> None:
        self.name, self.code = name, zlib.crc32(name.encode())
        if self.is_listed:
            assert name not in PRIMITIVES, f"two primitives are named {name}"
            PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Node, **params: Any) -> Node:
        return self.apply(operands, self.Params(**params))

    def apply(self, operands: Operands, params: Any) -> Node:
        """The simplest node that has this value."""
        operands = tuple(operands)
        key = (self, params, *[operand.serial for operand in operands])
        node = _interned.get(key)
        if node is None:
            for x in operands:
                if x.op.is_pair:
                    return x.op.read_by(self, operands, params)
            candidate = Node(self, operands, params)
            node = self.simplify(candidate)
            if node is None and operands and self.folds:
                node = operands[0].op.fold_reader(operands[0], candidate)
            if node is not None:
                return node
            node = _interned[key] = candidate
        for made in _recordings.get():
            made.add(node)
        return node

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"the primitive {self.name} has no method `{method}`.")

    # What it means.

    def infer(self, operands: Operands, params: Any) -> Type:
        """The dtype and shape of the result, or a TupleType."""
        raise self._lacks("infer")

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        """The meaning of the operation, in NumPy. For a tuple type, a tuple."""
        raise self._lacks("evaluate")

    def simplify(self, node: Node) -> Node | None:
        """A simpler node with the same value, NaN and signed zeros included."""
        return None

    def fold_reader(self, node: Node, reader: Node) -> Node | None:
        """If the node is a constant, what `reader` folds to."""
        return None

    def read_by(self, op: Primitive, operands: Operands, params: Any) -> Node:
        """If it `is_pair`, what `op` makes of operands among which is such a node."""
        raise self._lacks("read_by")

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        """What the node needs of named sizes, beyond that its own are not negative."""
        return ()

    def named_sizes(self, node: Node) -> list[Polynomial]:
        """Those that the node's shape and parameters hold."""
        params = node.params if isinstance(node.params, tuple) else ()
        return [size for size in (*node.shape, *params) if isinstance(size, Polynomial)]

    def may_fail(self, node: Node) -> bool:
        """Whether computing it can raise an error or never end."""
        return False

    def is_pinned(self, node: Node) -> bool:
        """Whether it stays in the loop in which it was written, though no step changes it."""
        return self.prints

    def body(self, node: Node) -> Any:
        """The Body that it runs, if any. Such a primitive's rules are passes, in `derive`."""
        return None

    # Derivatives and batching.

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        """The result's tangent from the operands', where None is zero. Some operand has one;
        if the primitive is linear, every floating operand has."""
        if not self.linear:
            raise self._lacks("tangent")
        pairs = zip(tangents, node.operands, strict=True)
        return self.apply([t or x for t, x in pairs], node.params)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        """The cotangent of an operand in which the node is linear."""
        raise self._lacks("transpose")

    def cotangents(self, node: Node, cotangent: Node, positions: list[int]) -> dict[int, Node]:
        """`transpose` for each of the linear operands. For a tuple, `cotangent` is one too."""
        return {position: self.transpose(node, cotangent, position) for position in positions}

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        """The node for operands that all have a new first axis of this size."""
        raise self._lacks("batch")

    def differentiable_operands(self, node: Node) -> list[Node]:
        return [x for x in node.operands if x.has_floats]

    def mask_sources(self, node: Node) -> Operands:
        """The operands whose structural-zero masks `mask` needs."""
        return [x for x in node.operands if x.dtype.kind == "f"] if self.linear else ()

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        """Where the result, read as a derivative, is not a structural zero. None is everywhere."""
        return None

    def is_singular(self, node: Node) -> bool:
        """Whether finite operands can give it a slope that is not finite, overflow aside."""
        return False

    def saturates(self, node: Node) -> bool:
        """Whether its slope tends to 0 at an infinity where its value stays finite."""
        return False

    def has_users_rule(self, node: Node) -> bool:
        """Whether the user chose its derivative, which then need not be that of any function."""
        return False

    def rule_name(self, node: Node) -> str:
        """What errors call it when they blame its derivative."""
        return self.name

    # How its axes map.

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        """A label for each axis of each operand and of the node; related axes have the same one."""
        every = enumerate((*node.operands, node))
        return [[(position, axis) for axis in range(x.ndim)] for position, x in every]

    def moves_along(self, node: Node, axis: int) -> bool:
        """Whether an element may come from another index along this axis of the result."""
        return False

    def without_axes(self, node: Node, axes: Axes, operands: Operands, shape: Shape) -> Node:
        """The same operation, with a result of this shape that lacks some passing axes, on operands
        that lack them too."""
        return self.apply(operands, node.params)

    # How it lowers, in the order in which `simplify/pipeline.py` asks.

    def apply_masks(self, node: Node) -> Node | None:
        """The node with what it needs of its operands' masks, before hints are dropped."""
        return None

    def expand(self, node: Node) -> Node | None:
        """The same value from other primitives, once all derivatives have been taken."""
        return None

    def scalarise(self, node: Node) -> Node | None:
        """For small fixed blocks, the same value by arithmetic on their entries."""
        return None

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        """The result with these axes unrolled. If None, only passing axes are."""
        return None

    def empty_value(self, node: Node) -> Any:
        """The number that fills the result when an operand is empty. If None, it is computed."""
        return 0 if self.bilinear or (self.linear and len(node.operands) == 1) else None

    def legalise(self, node: Node) -> Node | None:
        """The same value in a form that kernels are good at, if this is not one."""
        return None

    def reuses(self, node: Node) -> dict[int, int]:
        """The results that it makes by changing an operand, each with that operand's position."""
        return {}

    def is_view(self, node: Node) -> bool:
        """Whether it is only index arithmetic, which `operand_index` does."""
        return False

    def operand_index(self, node: Node, at: tuple[Index, ...]) -> tuple[Index, ...]:
        """Where the element at `at` lies in the operand of a view."""
        raise self._lacks("operand_index")

    def guarded_axes(self, node: Node) -> Axes:
        """The axes of a view's operand that its index may leave. The view is zero there."""
        return ()

    def cost_of(self, node: Node) -> int:
        """A rough count of the instructions for each element."""
        return 1
