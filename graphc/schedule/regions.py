"""The schedule that each kernel came from. Only reports read it, so it is kept, not worked on."""

from typing import NamedTuple

from graphc.ir import Node
from graphc.schedule.buffers import BufferAssignment
from graphc.schedule.computations import Computation
from graphc.schedule.fusion import Edge


class Region(NamedTuple):
    """One of the `groups` of a whole program, or of a body."""

    number: int
    groups: list[list[Computation]]
    edges: list[Edge]
    isolated: set[Computation]  # those that the machine gives a kernel to themselves
    buffers: BufferAssignment
    stored: set[Node]
    live_out: set[Node]  # the nodes that outlive the kernel that writes them

    enclosing: tuple[Node, ...]  # the loops and calls around it, the outermost first

    @property
    def comps(self) -> list[Computation]:
        return self.groups[self.number]
