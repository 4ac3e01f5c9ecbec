"""What the transpose of a graph hands to the rule of a primitive with a body."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.ir import Node


class Transposing(NamedTuple):
    run: Callable[..., list[Node]]  # `reverse.transpose`, which calls the rule
    # In a loop, takes away an operand's cotangent so far, for the rule to add its share to.
    so_far: Callable[[Node], Node | None]
    in_loop: bool
    carries_masks: bool  # whether loops do

    @property
    def key(self) -> tuple[bool, bool]:
        """What the transpose of a body depends on."""
        return self.in_loop, self.carries_masks

    def transpose(
        self, outputs: Sequence[Node], seeds: Sequence[Node | None], sources: Sequence[Node]
    ) -> list[Node]:
        return self.run(outputs, seeds, sources, *self.key)
