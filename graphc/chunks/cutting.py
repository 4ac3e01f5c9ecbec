"""Where the rows lie in an array, and the piece of that array that belongs to one chunk.

A chunk's graph has two named sizes of its own: how many rows it holds, and how many come before.
"""

from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc_runtime.sizes import Shape, Size, named, product

CHUNK, BEFORE = "rows_in_chunk", "rows_before_chunk"


class Rows(NamedTuple):
    """Along `axis` lie `total` rows of `inner` elements each, once or several times over.

    A flattened matrix has several elements to a row, and its flattened transpose has the rows
    several times over.
    """

    axis: int
    total: Size
    inner: Size = 1

    def along(self, axis: int) -> "Rows":
        return self._replace(axis=axis)

    def fills(self, size: Size) -> bool:
        """Whether `size` elements are all the rows, a whole number of times."""
        return _divides(self.total * self.inner, size)

    def in_chunk(self, size: Size) -> Size:
        return size // self.total * named(CHUNK)

    def chunk_shape(self, shape: Shape) -> Shape:
        return ir.with_size(shape, self.axis, self.in_chunk(shape[self.axis]))

    def reshaped(self, before: Shape, after: Shape) -> "Rows | None":
        """Where they lie after a reshape; None if it spreads them over several axes."""
        stride = self.inner * product(before[self.axis + 1 :])
        for axis, size in enumerate(after):
            later = product(after[axis + 1 :])
            rows = Rows(axis, self.total, stride // later if later != 0 else 0)
            if _divides(later, stride) and rows.fills(size):
                return rows
        return None


def cut(node: Node, rows: Rows) -> Node:
    """A chunk's piece of a value that every chunk could compute whole.

    The cut goes as far towards the leaves as it can, so that `arange(n) / n` is never whole.
    """
    needs: dict[tuple[Node, Rows], list[Rows | None] | None] = {}
    pending = [(node, rows)]
    while pending:
        piece = pending.pop()
        if piece not in needs:
            needs[piece] = sources = _sources(*piece)
            pending += [(x, r) for x, r in zip(piece[0].operands, sources or (), strict=False) if r]
    pieces: dict[tuple[Node, Rows], Node] = {}
    for (whole, own), sources in sorted(needs.items(), key=lambda item: item[0][0].serial):
        if sources is None:
            pieces[whole, own] = _slice(whole, own)
        else:
            pairs = zip(whole.operands, sources, strict=True)
            pieces[whole, own] = resized(whole, [pieces[x, r] if r else x for x, r in pairs], own)
    return pieces[node, rows]


def resized(node: Node, operands: list[Node], rows: Rows) -> Node:
    """The node's operation on a chunk's operands, when its result has these rows."""
    params, shape = node.params, rows.chunk_shape(node.shape)
    if hasattr(params, "shape"):
        params = params._replace(shape=shape)
    elif isinstance(params, ir.Window) and params.axis == rows.axis:
        params = ir.Window(rows.axis, rows.in_chunk(params.start), shape[rows.axis])
    return ir.inherit_origin(node.op.apply(operands, params), node)


def _sources(node: Node, rows: Rows) -> list[Rows | None] | None:
    """The rows of each operand from which the node's are computed; None if there are no such."""
    if node.op is ir.RESHAPE:
        source = rows.reshaped(node.shape, node.operands[0].shape)
        return [source] if source else None
    axes = ir.passing_axes(node, rows.axis)
    if axes is None or (node.op is not ir.BROADCAST and all(axis is None for axis in axes)):
        return None
    return [None if axis is None else rows.along(axis) for axis in axes]


def _slice(node: Node, rows: Rows) -> Node:
    axis, total, inner = rows
    start, length = named(BEFORE) * inner, named(CHUNK) * inner
    if node.op is ir.IOTA and node.shape[0] == total * inner:
        return ir.ADD(ir.iota(length), ir.broadcast(ir.size_value(start), (length,), ()))
    times = node.shape[axis] // (total * inner)
    if times == 1:
        return ir.slice_axis(node, axis, start, length)
    apart = ir.reshape(node, (*node.shape[:axis], times, total * inner, *node.shape[axis + 1 :]))
    return ir.reshape(ir.slice_axis(apart, axis + 1, start, length), rows.chunk_shape(node.shape))


def _divides(divisor: Size, size: Size) -> bool:
    return divisor != 0 and size // divisor * divisor == size
