"""The passes of lowering, in order: from a finished graph to a loop program."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graphc import ir
from graphc.ir import Node
from graphc.lower import repeats, schedule, views
from graphc.lower.context import Surroundings
from graphc.lower.grain import COARSE, Grain, choose_grain
from graphc.lower.homes import Homes, row_by_row
from graphc.lower.kernels import build_kernel
from graphc.lower.machines import Machine
from graphc.lower.memory import plan_temporaries
from graphc.lower.narrow import compute_in_carriers
from graphc.lower.prepare import gather_like_terms, prepare
from graphc.lower.program import (
    FIRST,
    ROWS,
    Access,
    Kernel,
    Program,
    Repeat,
    slot,
)
from graphc.lower.regions import Region
from graphc.lower.small_axes import unroll_small_axes
from graphc.lower.small_matrices import expand_small_matrices
from graphc.lower.steps import Kind, Step, Steps
from graphc.lower.sums import fuse_products
from graphc.lower.windows import open_windows
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import product


@ir.collector_paused()
def lower(
    inputs: Sequence[Node], outputs: Sequence[Node], signature: Signature, machine: Machine
) -> Program:
    grain = choose_grain(outputs) if machine.shares_stages else COARSE
    outputs, windows = open_windows(outputs)
    outputs, accumulations = _rewritten(outputs)
    outputs = _distinct_arrays(outputs)
    homes = Homes(inputs, outputs, signature, windows)
    block = _Block(outputs, accumulations, homes, machine, grain)
    order = block.build(0)
    return Program(
        arrays=homes.arrays,
        constants=[node.params[0].data for node in homes.constants],
        size_names=list(signature.size_sources),
        order=order,
        temporary_bytes=plan_temporaries(order),
        check_sites=homes.sites,
        row_by_row=row_by_row(block.groups, homes),
        shares_stages=grain.is_shared,
    )


def _rewritten(outputs: Sequence[Node], is_body: bool = False) -> tuple[list[Node], set[Node]]:
    """The passes that go from graph to graph. Also gives the sums that accumulate in place."""
    outputs = expand_small_matrices(compute_in_carriers(repeats.with_slots(outputs)))
    return fuse_products(*gather_like_terms(prepare(unroll_small_axes(outputs, is_body))))


class _Block:
    """The steps of a whole program, or of a loop's body, in the groups that become kernels."""

    def __init__(
        self,
        outputs: list[Node],
        accumulations: set[Node],
        homes: Homes,
        machine: Machine,
        grain: Grain,
    ) -> None:
        self.outputs, self.homes, self.machine = outputs, homes, machine
        self.grain = grain
        self.found = Steps(outputs, accumulations, grain)
        steps = self.found.steps
        self.edges = schedule.find_edges(steps)
        large = set(filter(machine.is_alone, steps))
        if machine.tiling:
            schedule.choose_rows(steps, self.edges)
            for step in large:
                step.row = machine.row_when_alone(step)
        self.alone = large | {step for step in steps if step.kind in (Kind.LOOP, Kind.AFTER_LOOP)}
        self.groups = schedule.kernels(steps, self.edges, set(outputs), self.alone)
        self.loops: tuple[Node, ...] = ()  # those around it

    def build(self, depth: int, repeat: Repeat | None = None) -> list[Kernel | Repeat]:
        number = {step: count for count, steps in enumerate(self.groups) for step in steps}
        inner, leaving = defaultdict(list), set(self.outputs)
        for edge in self.edges:
            if number[edge.writer] == number[edge.reader]:
                inner[number[edge.writer]].append(edge)
            else:
                leaving.add(edge.writer.node)
        writers, homes = Counter(step.node for step in self.found.steps), self.homes
        around = Surroundings(
            self.machine,
            self.grain,
            self.found.stored,
            leaving,
            writers,
            homes.buffer,
            homes.name,
            homes.site,
            repeat,
        )
        order: list[Kernel | Repeat] = []
        for count, steps in enumerate(self.groups):
            if steps[0].kind is Kind.LOOP:
                order += self._loop(steps[0], depth)
            elif steps[0].kind is not Kind.AFTER_LOOP:
                kernel = build_kernel(steps, inner[count], around)
                order.append(replace(kernel, depth=depth, region=self._region(count, leaving)))
        return order

    def _region(self, number: int, leaving: set[Node]) -> Region:
        stored, name = self.found.stored, self.homes.name
        return Region(
            number, self.groups, self.edges, self.alone, stored, leaving, name, self.loops
        )

    def _loop(self, step: Step, depth: int) -> list[Kernel | Repeat]:
        ir.check_nesting(depth + 1)
        loop, homes, (body, course) = step.node, self.homes, step.node.params
        turn = repeats.turn(loop, depth)
        values, accumulations = _rewritten(turn.values, is_body=True)
        rows = repeats.as_rows(values, turn.places)
        results = [ir.RESULT.apply([loop], (position,)) for position in range(len(rows))]
        homes.share((*turn.inputs, *rows), (*(x.node for x in step.operands), *results))
        block = _Block(rows, accumulations, homes, self.machine, self.grain)
        block.loops = (*self.loops, loop)

        count = product(body.parameters[0].shape) if course.guarded else 0
        flags = Access(homes.buffer(results[0]), slot(depth) * count) if course.guarded else None
        repeat = Repeat(depth, course.length, flags, count, [])
        carries = list(zip(turn.inputs[: body.carries], rows, strict=False))
        steps, *others = block.groups
        stops_by_row = flags is not None and steps[0].row is not None
        is_one_kernel = not (
            others or block.alone or (stops_by_row and body.parameters[0].ndim != 1)
        )
        if not is_one_kernel or not repeats.tiles_are_independent(steps, carries):
            return [repeat._replace(body=block.build(depth + 1))]
        if flags and stops_by_row:
            repeat = repeat._replace(
                flags=flags._replace(offset=flags.offset + FIRST), flag_count=ROWS
            )
        return block.build(depth, repeat)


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
