"""Primitives that have their first operand's value, and carry a fact about it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc.ir.grids import Grid, tabulated
from graphc.ir.node import Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.layout import BROADCAST, TRANSPOSE, broadcast
from graphc.ir.ops.leaves import is_zero, uniform_value, zeros_like
from graphc.ir.ops.masks import mask_of
from graphc.ir.ops.reductions import ANY
from graphc.ir.types import Axes, Type, other_axes, shifted
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size


class Hint(Primitive):
    linear = transparent = True

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, operands[0].shape

    def simplify(self, node: Node) -> Node | None:
        return node.operands[0] if uniform_value(node.operands[0]) is not None else None

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return values[0]

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return zeros_like(node.operands[position]) if position else cotangent

    def mask_sources(self, node: Node) -> Operands:
        return node.operands[:1]

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0]

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return [range(node.ndim)] * (len(node.operands) + 1)


class Symmetric(Hint):
    """Transposing it by `axes` changes nothing. It stays until unrolling has made use of that."""

    class Params(NamedTuple):
        axes: Axes

    transparent = False
    moves_elements = True

    def simplify(self, node: Node) -> Node | None:
        (x,), order = node.operands, node.params.axes
        return x if list(order) == sorted(order) or x.op is BROADCAST else None

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self(*operands, axes=(0, *shifted(node.params.axes)))

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        (x,), order = operands, node.params.axes
        if any(axis != other and axis not in axes for axis, other in enumerate(order)):
            return x
        swap = [axes.index(order[axis]) for axis in axes]
        return tabulated(node.shape, axes, lambda at: x.pieces[min(at, tuple(at[i] for i in swap))])

    def legalise(self, node: Node) -> Node | None:
        """Of the two ways round, the one that needs no transposing."""
        (x,) = node.operands
        return x.operands[0] if x.op is TRANSPOSE and x.params.axes == node.params.axes else x


class WithTrace(Hint):
    """The second operand is a cheaper way to its trace over two axes."""

    Params = Symmetric.Params

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self(*operands, axes=shifted(node.params.axes))

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return range(node.ndim), other_axes(node.ndim, node.params.axes), range(node.ndim)


class WithMask(Hint):
    """The second operand is its structural-zero mask, computed only if something reads it."""

    def simplify(self, node: Node) -> Node | None:
        is_trivial = uniform_value(node.operands[1]) or is_zero(node.operands[0])
        return node.operands[0] if is_trivial else None

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        t = tangents[0]
        return t if not t or mask_of(t) else self(t, node.operands[1])  # its own mask says more

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self(*operands)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return node.operands[1]


class InAnyInstance(Hint):
    """A condition that may be taken as true more often than it is. In a batch it is true for all
    instances if it is for one, so that they do not part ways."""

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return broadcast(self(ANY(operands[0], [0])), (size,), ())


IN_ANY_INSTANCE = InAnyInstance("in_any_instance")
SYMMETRIC = Symmetric("symmetric")
WITH_TRACE = WithTrace("with_trace")
WITH_MASK = WithMask("with_mask")
