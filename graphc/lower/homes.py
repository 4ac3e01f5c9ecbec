"""The names of nodes, and the buffers of those that are not confined to one kernel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graphc import ir
from graphc.ir import Node
from graphc.lower.program import Buffer, Space
from graphc.lower.steps import Step, is_given, is_notable, root
from graphc.lower.windows import Window
from graphc_runtime.signature import CheckSite, Signature


class Homes:
    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        signature: Signature,
        windows: dict[Node, Window],
    ) -> None:
        spaces = [Space.ARGUMENT] * len(inputs) + [Space.RESULT] * len(outputs)
        slots = zip((*signature.arguments, *signature.results), spaces, strict=True)
        self.arrays = [Buffer(*slot, space, place) for place, (slot, space) in enumerate(slots)]
        self.constants: list[Node] = []
        self.sites: list[CheckSite] = []
        self.outside = dict(zip((*inputs, *outputs), self.arrays, strict=True))
        self._buffers = dict(self.outside)
        for node, (argument, start) in windows.items():
            whole = self.outside[argument]
            name = f"{whole.name}_{start}"
            self._buffers[node] = replace(whole, name=name, shape=node.shape, start=start)
        self.cut = {window.argument for window in windows.values()}
        self._names = {node: buffer.name for node, buffer in self._buffers.items()}

    def name(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = f"{_stem(node)}{len(self._names)}"
        return self._names[node]

    def buffer(self, node: Node) -> Buffer:
        node = root(node)
        if node not in self._buffers:
            buffer = Buffer(self.name(node), node.dtype, node.shape, Space.TEMPORARY)
            if is_given(node):
                buffer.space, buffer.place = Space.CONSTANT, len(self.arrays)
                self.arrays.append(buffer)
                self.constants.append(node)
            self._buffers[node] = buffer
        return self._buffers[node]

    def share(self, nodes: Sequence[Node], owners: Sequence[Node]) -> None:
        """Give nodes of a loop's body the buffers of nodes outside it."""
        for node, owner in zip(nodes, owners, strict=True):
            self._buffers[node], self._names[node] = self.buffer(owner), self.name(root(owner))

    def site(self, check: Node) -> int:
        """The number of a run-time check. Its line stays out of the source, which is cached."""
        self.sites.append(check.params[1])
        return len(self.sites)


def _stem(node: Node) -> str:
    if node.op is ir.RESULT:
        return "carry_" if node.params[0] < node.operands[0].params[0].carries else "stack_"
    return f"{node.op.name}_" if is_notable(node) else "t"


def row_by_row(groups: list[list[Step]], homes: Homes) -> set[Buffer]:
    """The arguments, and the results that only one kernel touches, that every step takes along
    their first axis."""
    kernels: dict[Node, set[int]] = defaultdict(set)
    whole = set(homes.cut)
    for number, steps in enumerate(groups):
        for step in steps:
            for element in (x for x in (step.target, *step.reads) if root(x.node) in homes.outside):
                node, row = root(element.node), step.row
                kernels[node].add(number)
                is_first = row is not None and element.spans(row, step.domain) == 1
                if not is_first or homes.outside[node].shape[:1] != (step.domain[row or 0],):
                    whole.add(node)
    return {
        buffer
        for node, buffer in homes.outside.items()
        if node not in whole and (buffer.space is Space.ARGUMENT or len(kernels[node]) == 1)
    }
