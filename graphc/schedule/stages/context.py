"""What the builders of one kernel's stages share."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

from graphc import ir
from graphc.ir import Node
from graphc.loops import program
from graphc.loops.program import Access, Buffer, Join, Kernel, RoutineCall, Space, Stage, Statement
from graphc.schedule.buffers import BufferAssignment
from graphc.schedule.computations import Computation
from graphc.schedule.machines import Machine
from graphc.schedule.tiles import Tiles
from graphc_runtime.sizes import Size, product


@dataclass
class KernelContext:
    """What a kernel needs to know of the whole program."""

    machine: Machine
    nest_cost: int  # the most that the computations of one nest may cost
    buffers: BufferAssignment
    stored: set[Node]
    live_out: set[Node]  # the nodes that outlive the kernel that writes them
    writers: Counter[Node]  # how many computations write each node
    changed: set[Node]  # those whose buffers are changed in place
    exchanged: set[Node]  # those whose last two axes are stored the other way round
    repeat: program.Repeat | None = None  # the loop that each tile is to run


@dataclass
class KernelBuilder:
    kernel: Kernel
    tiles: Tiles
    context: KernelContext
    needs_memory: set[Node]  # the targets that are read after their own stage
    numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    setup: list[Statement] = field(default_factory=list)  # before a task's first tile
    packed: dict[object, Buffer] = field(default_factory=dict)  # weights that `setup` has copied
    shared: dict[object, Buffer] = field(default_factory=dict)  # scratch that several stages use

    def partial(self, comp: Computation, keeps_error: bool = False) -> Join:
        """Give each task its own copy of a result that sums over the rows."""
        node, name = comp.node, self.context.buffers.name(comp.node)
        reduction = node.op if isinstance(node.op, ir.Reduction) else ir.SUM
        buffer = Buffer(f"{name}_partial", node.dtype, node.shape, Space.PARTIAL)
        if reduction is not ir.SUM:
            self.setup.append(fill(buffer, reduction))
        error = replace(buffer, name=f"{name}_error") if keeps_error else None
        self.kernel.joins.append(Join(reduction.join, self.tiles.outer(node), buffer, error))
        return self.kernel.joins[-1]

    def finish(self) -> None:
        if self.setup:
            self.kernel.before.append(Stage("Before the first tile", self.setup))


def fill(buffer: Buffer, reduction: ir.Reduction = ir.SUM) -> RoutineCall:
    """Set a whole buffer to what a reduction starts from."""
    return over_buffers(f"start_{reduction.join.name}", buffer)


def over_buffers(routine: str, *buffers: Buffer) -> RoutineCall:
    """A routine that goes through buffers of one size, element by element."""
    count: Size = product(buffers[0].shape)
    arguments = {f"array{position}": Access(buffer) for position, buffer in enumerate(buffers)}
    return RoutineCall(routine, buffers[0].dtype, {**arguments, "count": count})


def scratch_like(buffer: Buffer, suffix: str) -> Buffer:
    return Buffer(f"{buffer.name}_{suffix}", buffer.dtype, buffer.shape, Space.SCRATCH)
