"""The kernels of a large product on a GPU.

The result is cut into pieces, and a block forms one at a time. Where the pieces of a whole batch
are too few to fill the device, the sum is split into parts as well, and a second kernel adds those
up in a fixed order.
"""

import math

from graphc.loops.program import (
    FIRST,
    Access,
    Argument,
    Buffer,
    Kernel,
    RoutineCall,
    Space,
    Stage,
    Statement,
)
from graphc.schedule.computations import Computation
from graphc.schedule.machines.gpu import MULTIPROCESSORS, PIECE, PIECE_THREADS
from graphc.schedule.machines.machine import TileShape
from graphc.schedule.stages.context import KernelBuilder, KernelContext
from graphc.schedule.stages.products import Matrix, Product, Term, product_arguments, within
from graphc.schedule.stages.values import loop_variable
from graphc.schedule.tiles import Tiles
from graphc_runtime.dtypes import type_text
from graphc_runtime.sizes import Size, names, product, substitute

PANEL, SHORTEST_PART = 8, 32  # steps of a sum; a part is whole panels
RESIDENT = 2  # blocks, whose registers fit one multiprocessor


def product_kernels(comp: Computation, context: KernelContext) -> list[Kernel]:
    return _LargeProduct(comp, context).kernels()


class _LargeProduct:
    """The rows of its kernels are their pieces, through all the matrices of the batch."""

    def __init__(self, comp: Computation, context: KernelContext) -> None:
        self.comp, self.name = comp, context.buffers.name(comp.node)
        tiles = Tiles(None, TileShape(1, 1), False, context.buffers.buffer, context.exchanged)
        self.product = whole = Product(comp, KernelBuilder(self._kernel(0), tiles, context, set()))
        self.batch = [axis for axis in whole.outer if axis not in comp.summed_axes]
        self.matrices = product(comp.domain[axis] for axis in self.batch)
        self.m, self.n = whole.m.extent, whole.n.extent
        self.pieces = _covering(self.m, PIECE[0]) * _covering(self.n, PIECE[1])
        self.more = _further_parts(self.matrices * self.pieces, whole.k.extent)
        shape = self.matrices, self.more, self.m, self.n
        self.others = Buffer(f"{self.name}_parts", comp.node.dtype, shape, Space.TEMPORARY)

    def kernels(self) -> list[Kernel]:
        return [self._multiply(), *([self._add_parts()] if self.more != 0 else [])]

    def _multiply(self) -> Kernel:
        comp, each = self.comp, self.pieces * (self.more + 1)
        batch, body = [loop_variable(comp, axis) for axis in self.batch], list[Statement]()
        for form, _, terms in self.product.calls():
            moved = [Term(*(self._of_piece(x, each) for x in term)) for term in terms]
            arguments = self._piece() | product_arguments(form, [moved])
            call = RoutineCall("piece_of_product", comp.node.dtype, arguments)
            body += within([loop for loop in form.loops if loop[0] not in batch], [call])
        description = f"Products over {type_text(comp.node.dtype, comp.domain)}"
        return self._kernel(self.matrices * each, Stage(description, body))

    def _add_parts(self) -> Kernel:
        each = _covering(self.m * self.n, PIECE_THREADS)
        c = self._of_piece(self.product.calls()[0][2][0].c, each)
        arguments = self._piece() | {"m": self.m, "n": self.n, "c": c.start, "c_row": c.row}
        call = RoutineCall("add_parts", self.comp.node.dtype, arguments)
        is_split = _covering(self.more, RESIDENT * MULTIPROCESSORS)  # 0 or 1, once sizes are known
        stage = Stage("Add up the parts of the sum", [call])
        return self._kernel(self.matrices * each * is_split, stage)

    def _kernel(self, pieces: Size, *stages: Stage) -> Kernel:
        description = f"{self.name}: {self.comp.node.type}"
        return Kernel(description, pieces, 1, False, PIECE_THREADS, tasks=pieces, stages=[*stages])

    def _piece(self) -> dict[str, Argument]:
        others = Access(self.others) if self.more != 0 else 0
        return {"piece": FIRST, "parts": self.more + 1, "others": others}

    def _of_piece(self, x: Matrix, each: Size) -> Matrix:
        """The matrix of the batch that the block's piece belongs to, if a matrix has `each`."""
        number, place = FIRST // each, dict[str, Size]()
        for axis in reversed(self.batch):
            (name,), length = names(loop_variable(self.comp, axis)), self.comp.domain[axis]
            outer = 0 if axis == self.batch[0] else number // length
            place[name], number = number - outer * length, outer
        return x._replace(start=x.start._replace(offset=substitute(x.start.offset, place)))


def _covering(length: Size, piece: int) -> Size:
    return (length + piece - 1) // piece


def _further_parts(pieces: Size, k: Size) -> Size:
    """Of the sum, after its first. Either way there is then a piece for each multiprocessor, unless
    the parts would be too short to repay adding them up."""
    if not isinstance(pieces, int):
        return (MULTIPROCESSORS - 1) // pieces
    parts = max(1, RESIDENT * MULTIPROCESSORS // pieces) if pieces else 1
    if not isinstance(k, int):
        return parts - 1
    share = max(SHORTEST_PART, PANEL * math.ceil(k / parts / PANEL))
    return max(0, k - 1) // share
