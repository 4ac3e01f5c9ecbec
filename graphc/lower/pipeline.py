"""The passes of lowering, in order: from a finished graph to a loop program."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from graphc import ir
from graphc.ir import Node
from graphc.lower import schedule, views
from graphc.lower.context import Surroundings
from graphc.lower.kernels import build_kernel
from graphc.lower.machines import Machine
from graphc.lower.memory import plan_temporaries
from graphc.lower.prepare import gather_like_terms, prepare
from graphc.lower.program import Buffer, Program, Space
from graphc.lower.small_axes import unroll_small_axes
from graphc.lower.steps import Step, Steps, is_given, root
from graphc_runtime.errors import Origin
from graphc_runtime.signature import Signature


def lower(
    inputs: Sequence[Node], outputs: Sequence[Node], signature: Signature, machine: Machine
) -> Program:
    outputs = prepare(unroll_small_axes(outputs))
    outputs, accumulations = gather_like_terms(outputs)
    outputs = _distinct_arrays(outputs)
    found = Steps(outputs, accumulations)
    edges = schedule.find_edges(found.steps)
    alone = set(filter(machine.is_alone, found.steps))
    if machine.tiling:
        schedule.choose_rows(found.steps, edges)
        for step in alone:
            step.row = machine.row_when_alone(step)
    groups = schedule.kernels(found.steps, edges, set(outputs), alone)

    number = {step: count for count, steps in enumerate(groups) for step in steps}
    inner, leaving = defaultdict(list), set(outputs)
    for edge in edges:
        if number[edge.writer] == number[edge.reader]:
            inner[number[edge.writer]].append(edge)
        else:
            leaving.add(edge.writer.node)

    homes = _Homes(inputs, outputs, signature)
    writers = Counter(step.node for step in found.steps)
    around = Surroundings(
        machine, found.stored, leaving, writers, homes.buffer, homes.name, homes.site
    )
    kernels = [build_kernel(steps, inner[count], around) for count, steps in enumerate(groups)]
    return Program(
        arrays=homes.arrays,
        constants=[node.params[0].data for node in homes.constants],
        size_names=list(signature.size_sources),
        kernels=kernels,
        temporary_bytes=plan_temporaries(kernels),
        check_sites=homes.sites,
        row_by_row=_row_by_row(groups, homes),
    )


def _row_by_row(groups: list[list[Step]], homes: "_Homes") -> set[Buffer]:
    """The arguments, and the results that only one kernel touches, that every step takes along
    their first axis."""
    kernels: dict[Node, set[int]] = defaultdict(set)
    whole = set()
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


def _distinct_arrays(outputs: Sequence[Node]) -> list[Node]:
    """For each output, a node of its own that is computed straight into the result's memory."""
    arrays: dict[Node, None] = {}
    for node in outputs:
        while node.op is ir.RESHAPE or views.only_adds_or_drops_ones(node):
            node = node.operands[0]
        if node in arrays or not node.operands or views.is_view(node):
            node = Node(ir.CAST, (node,), (node.dtype,))  # not interned, so it stays a copy
        arrays[node] = None
    return list(arrays)


class _Homes:
    """The names of nodes, and the buffers of those that are not confined to one kernel."""

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], signature: Signature
    ) -> None:
        spaces = [Space.ARGUMENT] * len(inputs) + [Space.RESULT] * len(outputs)
        slots = zip((*signature.arguments, *signature.results), spaces, strict=True)
        self.arrays = [Buffer(*slot, space, place) for place, (slot, space) in enumerate(slots)]
        self.constants: list[Node] = []
        self.sites: list[Origin | None] = []
        self.outside = dict(zip((*inputs, *outputs), self.arrays, strict=True))
        self._buffers = dict(self.outside)
        self._names = {node: buffer.name for node, buffer in self._buffers.items()}

    def name(self, node: Node) -> str:
        if node not in self._names:
            is_plain = isinstance(node.op, ir.Elementwise) and node.op.cost < ir.CALL
            self._names[node] = f"{'t' if is_plain else node.op.name + '_'}{len(self._names)}"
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

    def site(self, check: Node) -> int:
        """The number of a run-time check. Its line stays out of the source, which is cached."""
        self.sites.append(check.origin)
        return len(self.sites)
