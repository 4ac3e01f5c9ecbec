"""Lowering: from a finished graph to a loop program.

The graph is prepared, and cut into computations. Those are fused into kernels, whose stages are
built. The same is done for each body. Last, the memory between kernels is planned.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.loops import checker, program
from graphc.loops.memory import plan_pointers, plan_temporaries
from graphc.loops.program import FIRST, ROWS, Access, Buffer, Function, Item, Repeat, Space
from graphc.schedule import budget, fusion, loop_steps, phases, views
from graphc.schedule.argument_slices import slice_arguments
from graphc.schedule.buffers import BufferAssignment, row_by_row
from graphc.schedule.computations import PLACE, Computation, Computations, own_copy
from graphc.schedule.in_place import InPlace, kept_outputs
from graphc.schedule.libraries import Libraries
from graphc.schedule.machines import Machine
from graphc.schedule.persistent import persistent, row_places
from graphc.schedule.regions import Region
from graphc.schedule.rematerialisation import Rematerialisation
from graphc.schedule.stages.context import KernelContext
from graphc.schedule.stages.kernels import build_kernels
from graphc.schedule.stages.phased import phased_routine
from graphc.schedule.storage_order import exchanged_arrays
from graphc.schedule.views import root
from graphc.simplify import prepare, with_scans
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import product


@ir.as_a_pass("lowering")
def lower(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    signature: Signature,
    machine: Machine,
    libraries: Libraries | None = None,
) -> program.Program:
    nest_cost = budget.nest_cost(outputs)
    outputs = with_scans(outputs) if machine.has_phases else outputs
    outputs, slices = slice_arguments(libraries.prepared(outputs) if libraries else outputs)
    outputs = _distinct_arrays(prepare(outputs, False, machine.small_product))
    buffers = BufferAssignment(inputs, outputs, signature, slices)
    block = _Block(outputs, buffers, machine, nest_cost, libraries)
    order = block.build(0)
    lowered = program.Program(
        arrays=buffers.arrays,
        constants=[node.params.data for node in buffers.constants],
        size_names=list(signature.size_sources),
        order=order,
        temporary_bytes=plan_temporaries(order),
        check_sites=buffers.sites,
        row_by_row=row_by_row(block.groups, buffers),
        pointers=plan_pointers(order, len(buffers.arrays)),
        histories=buffers.histories,
        decisions=costs.decisions(),
    )
    if machine.has_persistent_kernels:
        lowered.order = persistent(order)
    if ir.is_checking():
        checker.check_for_some_sizes(lowered, signature.assumptions)
    return lowered


@dataclass
class _Block:
    """The computations of a whole program, or of a body, in the groups that become kernels."""

    outputs: list[Node]
    buffers: BufferAssignment
    machine: Machine
    nest_cost: int
    libraries: Libraries | None
    enclosing: tuple[Node, ...] = ()  # the loops and calls around it
    functions: dict[tuple[ir.Body, int], Function] = field(default_factory=dict)
    kept: dict[Node, Node] = field(default_factory=dict)  # outputs that have an input's memory

    def __post_init__(self) -> None:
        self.found = Computations(self.outputs, [y.operands[0] for y in self.kept])
        in_place = InPlace(self.found.comps, self.outputs, self.kept)
        self.comps, self.homes = in_place.comps, in_place.homes
        self.buffers.share(self.homes)
        self.dependences = fusion.find_edges(self.comps)
        large = set(filter(self.machine.is_isolated, self.comps))
        self.phased = {x for x in large if self.machine.has_phases and phases.is_phased(x.node)}
        self.phased -= {x for x in self.phased if phases.can_go_in_chunks(x, self.buffers.outside)}
        if self.machine.tiling:
            fusion.choose_rows(self.comps, self.dependences)
            for comp in large:
                comp.row = None if comp in self.phased else self.machine.isolated_row(comp)
        self.isolated = large | {comp for comp in self.comps if comp.node.op.body(comp.node)}
        self._fuse()
        if rows := self.machine.other_rows(self.comps):
            self._try_rows(rows)

    def _try_rows(self, rows: dict[Computation, int]) -> None:
        """They are kept unless they make large arrays pass between kernels."""
        before = {comp: comp.row for comp in rows}
        most = 2 * (self._passed_bytes() + ir.byte_count(comp.node for comp in rows))
        for each in (rows, before):
            for comp, row in each.items():
                comp.row = row
            self._fuse()
            if self._passed_bytes() <= most:
                return

    def _passed_bytes(self) -> int:
        number = {comp: count for count, comps in enumerate(self.groups) for comp in comps}
        apart = (edge for edge in self.edges if number[edge.writer] != number[edge.reader])
        return ir.byte_count({root(edge.read.node) for edge in apart})

    def _fuse(self) -> None:
        groups = fusion.kernels(self.comps, self.dependences, set(self.outputs), self.isolated)
        ordered = (other.node for comp in self.comps for other, *_ in comp.after)
        pinned = {*self.outputs, *self.homes, *ordered}
        again = Rematerialisation(
            groups, self.isolated, pinned, self.homes, self.machine.halo_bytes
        )
        self.groups, self.edges = again.run(self.dependences)

    def untile(self) -> None:
        """Without rows, only what is isolated keeps its computations out of one kernel."""
        for comp in set(self.comps) - self.isolated:
            comp.row = None
        self._fuse()

    def build(self, depth: int, repeat: Repeat | None = None) -> list[Item]:
        number = {comp: count for count, comps in enumerate(self.groups) for comp in comps}
        inner, live_out = defaultdict(list), {*self.outputs, *self.homes}
        for edge in self.edges:
            if number[edge.writer] == number[edge.reader]:
                inner[number[edge.writer]].append(edge)
            elif not edge.old:
                live_out.add(root(edge.read.node))
        writers = Counter(y for comp in self.comps for y in comp.written)
        memory = self.buffers, self.found.stored, live_out
        layout = {*self.homes}, exchanged_arrays(self.comps, self.outputs, self.homes)
        context = KernelContext(self.machine, self.nest_cost, *memory, writers, *layout, repeat)
        region = Region(0, self.groups, self.edges, self.isolated, *memory, self.enclosing)
        order: list[Item] = []
        for count, comps in enumerate(self.groups):
            start = len(order)
            if comps[0].kind is Kind.LOOP:
                order += self._loop(comps[0], depth)
            elif comps[0].kind is Kind.SWITCH:
                order.append(self._switch(comps[0], depth))
            elif comps[0].kind is Kind.CALL:
                order.append(self._call(comps[0].node, depth))
            elif comps[0] in self.phased:
                order += phased_routine(region._replace(number=count), context, depth)
            else:
                for kernel in build_kernels(comps, inner[count], context):
                    kernel.is_isolated = comps[0] in self.isolated
                    if depth and self.machine.has_persistent_kernels:
                        inside = {y for comp in comps for y in comp.written} - live_out
                        kernel.row_places = row_places(comps, inside, self.buffers.buffer)
                    order.append(replace(kernel, depth=depth, region=region._replace(number=count)))
            if self.libraries:
                place = region._replace(number=count), context, depth
                order[start:] = self.libraries.delegated(order[start:], *place)
        return order

    def _inner(
        self, node: Node, outputs: list[Node], nest_cost: int, kept: dict[Node, Node]
    ) -> "_Block":
        enclosing = *self.enclosing, node
        return replace(self, outputs=outputs, nest_cost=nest_cost, enclosing=enclosing, kept=kept)

    def _loop(self, comp: Computation, depth: int) -> list[Item]:
        ir.check_nesting(depth + 1)
        loop, buffers, (body, spec) = comp.node, self.buffers, comp.node.params
        inputs, outputs = loop_steps.prepared_body(loop, depth, self.machine.small_product)
        outside = (*(x.node for x in comp.operands), *comp.written)
        buffers.assign((*inputs, *outputs), map(buffers.buffer, outside))
        buffers.note_history(loop)
        carries = dict(zip(outputs, inputs[: body.carries], strict=False))
        kept = {y: x for y, x in carries.items() if y.op is not PLACE}
        block = self._inner(loop, outputs, self.nest_cost, kept)

        count = product(body.parameters[0].shape) if spec.predicated else 0
        start = program.slot(depth) * count
        slots = tuple(buffers.buffer(y) for y in carries if y not in kept)
        flags = Access(buffers.buffer(outputs[0]), start) if spec.predicated else None
        repeat = Repeat(depth, spec.length, flags, count, [], slots)
        if not block.groups:  # every carry stays as it is
            return []
        homes = block.homes | carries | {x: x for x in carries.values()}
        predicate = body.parameters[0] if flags else None
        is_split = not loop_steps.runs_in_one_kernel(block.groups, homes, predicate)
        if is_split and loop_steps.is_small(block.comps, block.isolated):
            block.untile()
            is_split = len(block.groups) > 1
        if is_split or block.isolated:
            step = block.build(depth + 1)
            self.machine.finish_step([item for item in step if isinstance(item, program.Kernel)])
            return [repeat._replace(body=step)]
        if flags and block.comps[0].row is not None:
            repeat = repeat._replace(flags=flags._replace(offset=start + FIRST), flag_count=ROWS)
        return block.build(depth, repeat)

    def _switch(self, comp: Computation, depth: int) -> program.Choice:
        switch, buffers, body = comp.node, self.buffers, comp.node.params.body
        cases, arrays = [], [buffers.buffer(x.node) for x in comp.operands]
        for branch in body.split(body.outputs):
            body.claim()
            inputs = [ir.variable_like(x, "operand") for x in switch.operands]
            values = ir.substitute(branch, dict(zip(body.parameters, inputs, strict=True)))
            values = prepare(values, depth > 0, self.machine.small_product)
            outputs = _distinct_arrays(values, own=set(ir.dependents(values, inputs)))
            kept = kept_outputs({inputs[place]: values[i] for i, place in body.changed.items()})
            for position, output in zip(body.changed, kept, strict=True):
                outputs[position] = output
            buffers.assign((*inputs, *outputs), (*arrays, *map(buffers.buffer, comp.written)))
            cases.append(self._inner(switch, outputs, self.nest_cost, kept).build(depth))
        return program.Choice(arrays[0], cases)

    def _call(self, call: Node, depth: int) -> program.Invocation:
        if (key := (call.params.body, depth)) not in self.functions:
            self.functions[key] = self._function(call, depth)
        parts = map(views.contiguous_part, (*call.operands, *ir.results(call)))
        arguments = [Access(self.buffers.buffer(array), offset) for array, offset in parts]
        return program.Invocation(self.functions[key], arguments)

    def _function(self, call: Node, depth: int) -> Function:
        body, name, _ = call.params
        inputs, outputs = body.opened()
        nest_cost = budget.nest_cost(outputs)
        outputs = prepare(outputs, False, self.machine.small_product)
        outputs = _distinct_arrays(outputs, own=set(ir.dependents(outputs, inputs)))
        roles = [("in", Space.ARGUMENT)] * len(inputs) + [("out", Space.RESULT)] * len(outputs)
        arrays = [
            Buffer(f"{name}_{role}{place}", x.dtype, x.shape, space)
            for place, (x, (role, space)) in enumerate(zip((*inputs, *outputs), roles, strict=True))
        ]
        self.buffers.assign((*inputs, *outputs), arrays)
        block = self._inner(call, outputs, nest_cost, {})
        if len(block.groups) > 1 and loop_steps.is_small(block.comps, block.isolated):
            block.untile()
        return Function(name, arrays, depth, block.build(depth))


def _distinct_arrays(outputs: Sequence[Node], own: set[Node] | None = None) -> list[Node]:
    """For each output, a node of its own that is computed straight into the result's memory. In a
    body, only the nodes in `own` will do, since others may be computed outside it too."""
    arrays: dict[Node, None] = {}
    for node in outputs:
        while node.op is ir.RESHAPE or ir.only_adds_or_drops_ones(node):
            node = node.operands[0]
        is_shared = node in arrays or (own is not None and node not in own)
        if is_shared or not node.operands or views.is_view(node):
            node = own_copy(node)
        arrays[node] = None
    return list(arrays)
