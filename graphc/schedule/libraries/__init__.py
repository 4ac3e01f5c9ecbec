"""Work that a GPU leaves to cuBLAS, cuSOLVER or cuFFT, where those are installed.

Only the runtime knows whether they are. So what lowering has made for a large product,
factorisation or transform is kept, beside the library's commands, in a `Delegate`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphc.ir import Kind, Node
from graphc.loops.program import Delegate, Invocation, Item
from graphc.schedule.libraries.commands import Commands
from graphc.schedule.libraries.factorisations import factorise
from graphc.schedule.libraries.products import multiply
from graphc.schedule.libraries.transforms import as_calls, transform
from graphc.schedule.regions import Region
from graphc.schedule.stages.context import KernelContext


@dataclass
class Libraries:
    allows_tf32: bool = False  # whether products may round their float32 factors to 11 bits

    def prepared(self, outputs: Sequence[Node]) -> list[Node]:
        """The graph, with all that a library could do in computations of their own."""
        return as_calls(outputs)

    def delegated(
        self, ours: list[Item], region: Region, context: KernelContext, depth: int
    ) -> list[Item]:
        """The items of a region, in a `Delegate` if a library suits it."""
        if len(region.comps) > 1 or region.comps[0] not in region.isolated:
            return ours
        comp = replace(region.comps[0], row=None)
        commands = Commands(comp, region, context, depth)
        if comp.kind is Kind.PRODUCT:
            multiply(commands, self.allows_tf32)
        elif comp.kind is Kind.ROUTINE:
            factorise(commands)
        elif comp.kind is Kind.CALL and isinstance(ours[0], Invocation):
            transform(commands, ours[0].arguments)
        return [Delegate(commands.library, commands.items, ours)] if commands.are_usable else ours
