"""Which arrays are made by changing others, and which nodes read only a little of an array."""

from collections.abc import Container, Iterable, Sequence

from graphc.ir.node import Node
from graphc.ir.ops.indexing import GATHER
from graphc.ir.ops.layout import RESHAPE, TRANSPOSE
from graphc.ir.ops.slicing import SLICE
from graphc.ir.ops.tuples import RESULT, results
from graphc_runtime.sizes import estimate, product

FEW_ELEMENTS = 64  # in an array that is as soon made anew, in registers, as changed in place


def element_count(x: Node) -> int:
    """About how many it has."""
    return estimate(product(x.shape))


def byte_count(nodes: Iterable[Node]) -> int:
    return sum(element_count(x) * x.dtype.itemsize for x in nodes)


def is_long(x: Node) -> bool:
    return element_count(x) > FEW_ELEMENTS


def changed_from(x: Node) -> Node | None:
    """The array whose memory `x` may take over."""
    if x.op.transparent or (x.op is RESHAPE and not x.op.is_view(x)):
        return x.operands[0]
    node, position = (x.operands[0], x.params.position) if x.op is RESULT else (x, 0)
    operand = node.op.reuses(node).get(position)
    return None if operand is None else node.operands[operand]


def lineage(x: Node) -> list[Node]:
    """`x`, what it was changed from, what that was changed from, and so on."""
    found = [x]
    while earlier := changed_from(found[-1]):
        found.append(earlier)
    return found


def changed_arrays(order: Sequence[Node]) -> set[Node]:
    """Those that one of the nodes changes, the results, and their other shapes."""
    pairs = ((node, *pair) for node in order for pair in node.op.reuses(node).items())
    found = {x for node, own, place in pairs for x in (results(node)[own], node.operands[place])}
    aliases = [(x, *x.operands) for x in order if x.op is RESHAPE and not x.op.is_view(x)]
    return found.union(*(pair for pair in aliases if not found.isdisjoint(pair)))


def views_of(order: Sequence[Node], arrays: Container[Node]) -> dict[Node, Node]:
    """The nodes that only pick from one of the arrays, each with that array."""
    bases: dict[Node, Node] = {}
    for node in filter(_only_picks, order):
        (x,) = node.operands
        if base := bases.get(x) or (x if x in arrays else None):
            bases[node] = base
    return bases


def read_directly(order: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes all of whose elements something reads. A view or a gather only picks some."""
    readers = (node for node in order if not _only_picks(node))
    return {*outputs, *(x for y in readers for x in y.operands[y.op is GATHER :])}


def _only_picks(node: Node) -> bool:
    return node.op in (SLICE, TRANSPOSE) or (node.op is RESHAPE and node.op.is_view(node))
