"""Elements of nodes, and which element of its operand a view reads."""

from collections.abc import Container
from typing import NamedTuple

from graphc import ir
from graphc.ir import Index, Node
from graphc_runtime.sizes import Shape, Size, product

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
    return node.op.is_view(node)


def through(element: Element) -> Element:
    """The element of a view's operand that this element of the view is."""
    node, at, guards = element
    (operand,), at = node.operands, node.op.operand_index(node, at)
    if node.op is ir.PAD:
        guards = (*guards, (at[node.params.axis], operand.shape[node.params.axis]))
    return Element(operand, at, guards)


def in_memory(element: Element, stored: Container[Node]) -> Element:
    """The stored element that some views lead to."""
    while element.node not in stored:
        element = through(element)
    return element


def contiguous_part(node: Node) -> tuple[Node, Size]:
    """The array of which the node is a run of elements, and where that starts."""
    offset: Size = 0
    while node.op is ir.RESHAPE or (node.op is ir.SLICE and _is_run(node)):
        if node.op is ir.SLICE:
            offset += node.params.start * product(node.shape[node.params.axis + 1 :])
        (node,) = node.operands
    return node, offset


def _is_run(cut: Node) -> bool:
    return cut.params.step == 1 and product(cut.shape[: cut.params.axis]) == 1


def strides(shape: Shape) -> list[Size]:
    """Of a contiguous array, in elements."""
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]
