"""Elements of nodes, and which element of its operand a view reads."""

from collections.abc import Container
from typing import NamedTuple

from graphc import ir
from graphc.ir import Index, Node
from graphc_runtime.sizes import Shape, Size, estimate, product

ZERO = Index()
RARE = 12  # from this length on, most vectors are off a diagonal


class Element(NamedTuple):
    """An element of a node. Under a pad it exists only while each guard's index is in range."""

    node: Node
    at: tuple[Index, ...]
    guards: tuple[tuple[Index, Size], ...] = ()

    def of(self, node: Node) -> "Element":
        return Element(node, self.at, self.guards)

    @property
    def axes(self) -> set[int]:
        """Those of the nest along which it changes."""
        return {axis for index in self.at for axis in index.axes}

    @property
    def own_guards(self) -> list[tuple[Index, Size]]:
        """Those that keep a read of it inside its array, and vary only where it does."""
        own = [guard for guard in self.guards if self.axes.issuperset(guard[0].axes)]
        others = {axis for guard in self.guards if guard not in own for axis in guard[0].axes}
        sizes = zip(self.at, self.node.shape, strict=True)
        return own + [(index, n) for index, n in sizes if not others.isdisjoint(index.axes)]

    def spans(self, axis: int, domain: Shape) -> Size | None:
        """If the loop's `axis` runs over one whole axis of the node, how many elements the axes
        before that one have. A reshape that keeps the axis keeps this number."""
        for place, index in enumerate(self.at):
            if index == ir.along(axis) and self.node.shape[place] == domain[axis]:
                return product(self.node.shape[:place])
        return None


def each(node: Node) -> Element:
    """The node's element in a loop nest of its own shape."""
    return Element(node, tuple(map(ir.along, range(node.ndim))))


def is_view(node: Node) -> bool:
    return node.op.is_view(node)


def through(element: Element) -> Element:
    """The element of a view's operand that this element of the view is."""
    node, at, guards = element
    (operand,), at = node.operands, node.op.operand_index(node, at)
    own = ((at[axis], operand.shape[axis]) for axis in node.op.guarded_axes(node))
    return Element(operand, at, (*guards, *own))


def diagonal(element: Element, stored: Container[Node], domain: Shape) -> Index | None:
    """If it is a mask that is true only where two long axes of the nest agree, as that of a basis
    is, the index that is zero just there."""
    if element.node.op is not ir.EQUAL or element.node in stored:
        return None
    sides: list[Index] = []
    for side in map(element.of, element.node.operands):
        while (
            side.node not in stored
            and is_view(side.node)
            and not side.node.op.guarded_axes(side.node)
        ):
            side = through(side)
        sides += side.at if side.node.op is ir.IOTA else ()
    index = sides[0].plus(sides[1].moved(-1)) if len(sides) == 2 else Index()
    is_rare = len(index.terms) == 2 and all(
        abs(step) == 1 and estimate(domain[a]) >= RARE for a, step in index.terms
    )
    return index if is_rare else None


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


def root(node: Node) -> Node:
    """The array whose memory a stored node has: a reshape shares its operand's."""
    while node.op is ir.RESHAPE and not is_view(node):
        node = node.operands[0]
    return node


def is_given(node: Node) -> bool:
    """Whether the node is an array that the call supplies."""
    return node.op is ir.VARIABLE or (node.op is ir.CONSTANT and node.ndim > 0)


def beneath_strides(node: Node) -> Node:
    """The array that must be stored for `node` to be a pointer and strides."""
    while is_view(node) and not node.op.guarded_axes(node):
        node = node.operands[0]
    return node


def by_strides(node: Node) -> Element:
    """Each element of the node, as one of that array."""
    return in_memory(each(node), [beneath_strides(node)])
