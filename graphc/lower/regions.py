"""The schedule that each kernel came from. Only reports read it, so it is kept, not worked on."""

from collections.abc import Callable
from typing import NamedTuple

from graphc.ir import Node
from graphc.lower.schedule import Edge
from graphc.lower.steps import Step


class Region(NamedTuple):
    """One of the `groups` of a whole program, or of a loop's body."""

    number: int
    groups: list[list[Step]]
    edges: list[Edge]
    alone: set[Step]  # those that the machine gives a kernel to themselves
    stored: set[Node]
    leaving: set[Node]  # the nodes that outlive the kernel that writes them
    name: Callable[[Node], str]
    loops: tuple[Node, ...]  # around it, the outermost first

    @property
    def steps(self) -> list[Step]:
        return self.groups[self.number]
