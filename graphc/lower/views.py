"""Views as index arithmetic: which element of its operand a layout primitive reads."""

from collections.abc import Container
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc_runtime.sizes import Shape, Size, product


class Index(NamedTuple):
    """`offset + step * i`, where i counts along one axis of a loop nest, or is 0 for None.

    A negative axis stands for an index computed at run time: `~0` is the first, and so on.
    """

    axis: int | None
    step: int = 1
    offset: Size = 0


ZERO = Index(None, 0)


class Element(NamedTuple):
    """An element of a node. Under a pad it exists only while each guard's index is in range."""

    node: Node
    at: tuple[Index, ...]
    guards: tuple[tuple[Index, Size], ...] = ()

    def of(self, node: Node) -> "Element":
        return Element(node, self.at, self.guards)

    def spans(self, axis: int, domain: Shape) -> Size | None:
        """If the loop's `axis` runs over one whole axis of the node, how many elements the axes
        before that one have. A reshape that keeps the axis keeps this number."""
        for place, index in enumerate(self.at):
            if index == (axis, 1, 0) and self.node.shape[place] == domain[axis]:
                return product(self.node.shape[:place])
        return None


def each(node: Node) -> Element:
    """The node's element in a loop nest of its own shape."""
    return Element(node, tuple(Index(axis) for axis in range(node.ndim)))


def is_view(node: Node) -> bool:
    if node.op is ir.PAD:
        return bool(node.params[3] == 1)
    if node.op is ir.RESHAPE:
        return only_adds_or_drops_ones(node)
    return node.op in (ir.BROADCAST, ir.TRANSPOSE, ir.SLICE)


def only_adds_or_drops_ones(node: Node) -> bool:
    if node.op is not ir.RESHAPE and node.op is not ir.BROADCAST:
        return False
    before, after = ([size for size in x.shape if size != 1] for x in (node.operands[0], node))
    return before == after


def through(element: Element) -> Element:
    """The element of a view's operand that this element of the view is."""
    node, index, guards = element
    (operand,) = node.operands
    if node.op is ir.BROADCAST:
        return Element(operand, tuple(index[axis] for axis in node.params[1]), guards)
    if node.op is ir.TRANSPOSE:
        return Element(
            operand, tuple(index[node.params.index(a)] for a in range(node.ndim)), guards
        )
    if node.op is ir.RESHAPE:
        long = (i for i, size in zip(index, node.shape, strict=True) if size != 1)
        return Element(
            operand, tuple(ZERO if s == 1 else next(long) for s in operand.shape), guards
        )
    axis, start, _, step = node.params
    if node.op is ir.SLICE:
        moved = sliced(index[axis], start, step)
    else:
        moved = sliced(index[axis], -start, 1)
        guards = (*guards, (moved, operand.shape[axis]))
    return Element(operand, (*index[:axis], moved, *index[axis + 1 :]), guards)


def in_memory(element: Element, stored: Container[Node]) -> Element:
    """The stored element that some views lead to."""
    while element.node not in stored:
        element = through(element)
    return element


def sliced(index: Index, start: Size, step: int) -> Index:
    return Index(index.axis, index.step * step, start + index.offset * step)


def strides(shape: Shape) -> list[Size]:
    """Of a contiguous array, in elements."""
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]
