"""Buffer assignment: the names of nodes, and the buffers of those that outlive a kernel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphc import ir
from graphc.ir import Node
from graphc.loops.program import Buffer, Space
from graphc.schedule.argument_slices import ArgumentSlice
from graphc.schedule.computations import Computation, is_notable
from graphc.schedule.views import is_given, root
from graphc_runtime.signature import CheckSite, History, Signature, Slot


class BufferAssignment:
    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        signature: Signature,
        slices: dict[Node, ArgumentSlice],
    ) -> None:
        spaces = [Space.ARGUMENT] * len(inputs) + [Space.RESULT] * len(outputs)
        slots = zip(
            map(Slot.of_reals, signature.arguments + signature.results), spaces, strict=True
        )
        self.arrays = [Buffer(*slot, space, place) for place, (slot, space) in enumerate(slots)]
        self.constants: list[Node] = []
        self.sites: list[CheckSite] = []
        self.histories: list[History] = []
        self.outside = dict(zip((*inputs, *outputs), self.arrays, strict=True))
        self._buffers = dict(self.outside)
        for node, (argument, start) in slices.items():
            whole = self.outside[argument]
            name = f"{whole.name}_{start}"
            self._buffers[node] = replace(whole, name=name, shape=node.shape, start=start)
        self._given = set(self._buffers)
        self.whole = {argument for argument, _ in slices.values()}  # never taken row by row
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

    def assign(self, nodes: Sequence[Node], buffers: Iterable[Buffer]) -> None:
        """Give the inputs and the outputs of a body the buffers that it is run on."""
        for node, buffer in zip(nodes, buffers, strict=True):
            self._buffers[node], self._names[node] = buffer, buffer.name
        self._given.update(nodes)

    def share(self, homes: Mapping[Node, Node]) -> None:
        """Give one buffer to the nodes that have one home: that of any which has one already."""
        chosen = {home: self._buffers[x] for x, home in homes.items() if x in self._given}
        for node, home in homes.items():
            buffer = chosen.get(home) or self.buffer(home)
            self._buffers[node], self._names[node] = buffer, buffer.name
            self.whole.update([node] if node in self.outside else [])

    def note_history(self, loop: Node) -> None:
        """How much of the workspace its results take, for the error if there is no room."""
        own = (x for x in map(self.buffer, ir.results(loop)) if x.space is Space.TEMPORARY)
        if origin := ir.origin_of(loop):
            self.histories.append(History(sum(x.count * x.dtype.itemsize for x in own), origin))

    def site(self, check: Node) -> int:
        """The number of a run-time check. Its line stays out of the source, which is cached."""
        self.sites.append(check.params.site)
        return len(self.sites)


def _stem(node: Node) -> str:
    if node.op is ir.RESULT and (whole := node.operands[0]).op.kind is ir.Kind.LOOP:
        return "carry_" if node.params.position < whole.params.body.carries else "stack_"
    if node.op is ir.RESULT:
        return f"{getattr(whole.params, 'name', whole.op.name)}_"
    return f"{node.op.name}_" if is_notable(node) else "t"


def row_by_row(groups: list[list[Computation]], buffers: BufferAssignment) -> set[Buffer]:
    """The arguments, and the results that only one kernel touches, that every computation takes
    along their first axis."""
    kernels: dict[Node, set[int]] = defaultdict(set)
    whole = set(buffers.whole)
    for number, comps in enumerate(groups):
        for comp in comps:
            whole.update(comp.written if comp.node.members else ())
            for element in (
                x for x in (comp.target, *comp.reads) if root(x.node) in buffers.outside
            ):
                node, row = root(element.node), comp.row
                kernels[node].add(number)
                is_first = (
                    row is not None and not comp.halo and element.spans(row, comp.domain) == 1
                )
                if not is_first or buffers.outside[node].shape[:1] != (comp.domain[row or 0],):
                    whole.add(node)
    return {
        buffer
        for node, buffer in buffers.outside.items()
        if node not in whole and (buffer.space is Space.ARGUMENT or len(kernels[node]) == 1)
    }
