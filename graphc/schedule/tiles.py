"""The shape of a kernel's tile, and where each element that the kernel touches lives.

What passes between stages stays in a thread's scratch, one tile at a time. When rows are narrow,
scratch arrays have the rows as their last axis, so that lanes run along the batch whatever the
width; arguments and results are then transposed on their way in and out.
"""

from collections.abc import Callable
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.loops.program import FIRST, ROWS, Access, Buffer, RoutineCall, Space
from graphc.schedule import views
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import TileShape
from graphc.schedule.views import Element, root
from graphc_runtime.dtypes import BOOL, CARRIERS
from graphc_runtime.sizes import Shape, Size, estimate, product


class Location(NamedTuple):
    """An element's address: `offset`, plus each axis of the computation's domain times its
    stride."""

    buffer: Buffer
    offset: Size
    strides: list[Size]
    computed: dict[int, Size]  # the stride of each index that is computed at run time


class Tiles:
    """The layout of one kernel. `outer` gives the buffer of a node that outlives it, and
    `exchanged` has the nodes whose last two axes are stored the other way round."""

    def __init__(
        self,
        rows: Size | None,
        shape: TileShape,
        rows_last: bool,
        outer: Callable[[Node], Buffer],
        exchanged: set[Node],
    ) -> None:
        self.rows, self.rows_last, self.outer, self.exchanged = rows, rows_last, outer, exchanged
        self.length, self.pitch = shape.length, shape.pitch
        # For each node in scratch: its buffer, and how many elements precede its row axis.
        self.scratch: dict[Node, tuple[Buffer, Size | None]] = {}
        self.haloed: dict[Node, tuple[Element, Computation]] = {}  # each with its writer

    def extent(self, comp: Computation, axis: int) -> Size:
        return ROWS + _extra(comp) if axis == comp.row else comp.domain[axis]

    def first(self, comp: Computation) -> Size:
        """The row at which a computation starts."""
        return FIRST + (comp.halo.start if comp.halo else 0)

    def longest(self, comp: Computation, axis: int) -> int:
        """About the most that `extent` can be."""
        size = estimate(comp.domain[axis])
        return min(size, self.length) + _extra(comp) if axis == comp.row else size

    def keep_in_scratch(self, element: Element, comp: Computation, name: str) -> Buffer:
        """Give the element's array a scratch buffer, with the rows of `computation` tiled."""
        node, place = root(element.node), _row_place(element, comp)
        buffer = Buffer(name, node.dtype, self._tile_shape(element, comp), Space.SCRATCH)
        self.scratch[node] = buffer, place
        if comp.halo:
            self.haloed[node] = element, comp
        return buffer

    def locate(self, element: Element, comp: Computation, buffer: Buffer | None = None) -> Location:
        """Where an element is: in scratch if it is kept there, else in its outer buffer, or in
        `buffer`, which has the layout that scratch would."""
        kept, place = self.scratch.get(root(element.node), (None, None))
        written, writer = self.haloed.get(element.node, (element, comp))
        buffer = buffer or (kept if place == _row_place(written, writer) else None)
        order = self._order(written, writer if buffer else None)
        whole = tuple(element.node.shape[axis] for axis in order)
        shape = self._tile_shape(written, writer) if buffer else whole
        offset: Size = 0
        computed: dict[int, Size] = {}
        strides: list[Size] = [0] * len(comp.domain)
        for index, stride in zip(
            (element.at[axis] for axis in order), views.strides(shape), strict=True
        ):
            offset += index.offset * stride
            for axis, step in index.terms:
                if axis < 0:
                    computed[~axis] = step * stride
                else:
                    strides[axis] += step * stride
        if comp.row is not None:
            offset += (self.first(comp) - (self.first(writer) if buffer else 0)) * strides[comp.row]
        return Location(buffer or self.outer(root(element.node)), offset, strides, computed)

    def is_padded(self, location: Location, comp: Computation, lane: int) -> bool:
        """Whether whole vectors along `lane` may be read and written, past the tile's end too."""
        is_scratch = location.buffer.space is Space.SCRATCH
        return is_scratch and self.rows_last and lane == comp.row and location.strides[lane] == 1

    def staging(self, node: Node, inward: bool) -> RoutineCall:
        """The copy of a tile between a node's outer buffer and its scratch buffer."""
        buffer = self.scratch[node][0]
        width = product(buffer.shape[:-1])
        outside, inside = Access(self.outer(node), FIRST * width), Access(buffer)
        if inward:
            return copy_matrix(inside, self.pitch, outside, (1, width), (width, ROWS))
        return copy_matrix(outside, width, inside, (1, self.pitch), (ROWS, width))

    def _order(self, element: Element, tiled: Computation | None) -> list[int]:
        """Its axes as they lie in memory, or in scratch if that is `tiled` for a computation."""
        order = list(range(element.node.ndim))
        if element.node in self.exchanged:
            order[-2:] = order[-1], order[-2]
        row = _row_axis(element, tiled) if tiled and self.rows_last else None
        return sorted(order, key=lambda axis: axis == row)

    def _tile_shape(self, element: Element, comp: Computation) -> Shape:
        row, length = (
            _row_axis(element, comp),
            self.pitch if self.rows_last else self.length + _extra(comp),
        )
        return tuple(
            length if axis == row else element.node.shape[axis]
            for axis in self._order(element, comp)
        )


def copy_matrix(
    to: Access,
    to_stride: Size,
    source: Access,
    strides: tuple[Size, Size],
    shape: tuple[Size, Size],
) -> RoutineCall:
    arguments = {"to": to, "to_row": to_stride, "from": source}
    arguments |= {"from_row": strides[0], "from_column": strides[1]}
    arguments |= {"height": shape[0], "width": shape[1]}
    return RoutineCall("copy_matrix", to.buffer.dtype, {**arguments})


def wants_staging(element: Element, comp: Computation, widest: int) -> bool:
    """Whether, with the rows last, an array is better transposed through scratch than used
    in place."""
    node, width = element.node, product(element.node.shape[1:])
    is_narrow = isinstance(width, int) and 1 < width <= widest // node.dtype.itemsize
    # Booleans are transposed byte by byte, which only a mask over floats repays.
    masks_floats = comp.node.dtype.kind == "f" and any(x.node.dtype.kind == "f" for x in comp.reads)
    is_worth_it = masks_floats if node.dtype == BOOL else node.dtype not in CARRIERS
    # To pick a few elements of a long row does not repay copying it.
    picks_few = any(index.is_computed for index in element.at) and (
        ir.SPARSE * estimate(product(comp.domain)) <= ir.element_count(node)
    )
    return is_narrow and is_worth_it and not picks_few and _row_axis(element, comp) == 0


def _extra(comp: Computation) -> int:
    return comp.halo.extra if comp.halo else 0


def _row_axis(element: Element, comp: Computation) -> int | None:
    if comp.row is None or element.spans(comp.row, comp.domain) is None:
        return None
    return element.at.index(ir.along(comp.row))


def _row_place(element: Element, comp: Computation) -> Size | None:
    return None if comp.row is None else element.spans(comp.row, comp.domain)
