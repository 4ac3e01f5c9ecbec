"""The kernels of a routine that all the blocks of a GPU share, one for each of its phases.

A kernel's rows number the pieces of the first row or matrix, then those of the second, and so on.
"""

from graphc import ir
from graphc.loops import program
from graphc.loops.program import (
    FIRST,
    Access,
    Argument,
    Buffer,
    Item,
    Kernel,
    Loop,
    Repeat,
    Role,
    Space,
    Statement,
    own,
)
from graphc.schedule import phases
from graphc.schedule.computations import Computation
from graphc.schedule.phases import Part, Phase, Steps
from graphc.schedule.regions import Region
from graphc.schedule.stages.context import KernelContext
from graphc.schedule.stages.routines import (
    block_at,
    routine_arguments,
    routine_locations,
    unravelled,
)
from graphc_runtime.dtypes import INT32
from graphc_runtime.sizes import Size, product


def phased_routine(region: Region, context: KernelContext, depth: int) -> list[Item]:
    """`depth` counts the loops around it."""
    routine = _PhasedRoutine(region, context)
    return routine.items(routine.method.body, depth, 0)


class _PhasedRoutine:
    def __init__(self, region: Region, context: KernelContext) -> None:
        self.comp: Computation = region.comps[0]
        self.region, self.context, node = region, context, self.comp.node
        assert isinstance(node.op, ir.Routine)
        self.method = phases.method(node)
        inner = self.method.strided or range(node.op.batch_axes(node), len(self.comp.domain))
        self.axes = ir.other_axes(len(self.comp.domain), inner)
        self.batch = tuple(self.comp.domain[axis] for axis in self.axes)
        self.count = product(self.batch)
        self.scratch = {
            name: Buffer(f"{node.op.name}_{name}", dtype, (*self.batch, *shape), Space.TEMPORARY)
            for name, (dtype, shape) in self.method.scratch.items()
        }
        # They are words, so that blocks can set them atomically.
        self.flags = Buffer(f"{node.op.name}_flags", INT32, (2, self.count), Space.TEMPORARY)

    def items(self, parts: list[Part], depth: int, slot: Size) -> list[Item]:
        """`slot` is that of the flags for the current step."""
        order: list[Item] = []
        for part in parts:
            if isinstance(part, Phase):
                order.append(self._kernel(part, depth, slot))
            elif part.length != 0:
                order.append(self._repeat(part, depth, slot))
        return order

    def _repeat(self, steps: Steps, depth: int, slot: Size) -> Repeat:
        if not steps.has_flags:
            return Repeat(depth, steps.length, None, 0, self.items(steps.body, depth + 1, slot))
        slot = program.slot(depth)
        flags, body = Access(self.flags, slot * self.count), self.items(steps.body, depth + 1, slot)
        return Repeat(depth, steps.length, flags, self.count * INT32.itemsize, body)

    def _kernel(self, phase: Phase, depth: int, slot: Size) -> Kernel:
        comp, operand = self.comp, self.comp.node.operands[-1]
        matrix = own("task") if self.batch else 0
        known = self._arguments(matrix, depth, slot)
        names = phase.arguments.replace("flags", "flag next_flag").split()
        arguments: dict[str, Argument] = {"piece": FIRST - matrix * phase.pieces}
        arguments |= {f"{name}{place}": known[name] for place, name in enumerate(names)}
        call: Statement = program.RoutineCall(phase.template, operand.dtype, arguments)
        if self.batch:  # a loop of one turn gives its number a name
            start = FIRST // phase.pieces
            call = Loop(own("task"), start, (start + 1,), Role.SERIAL, [call])

        what = phase.template.replace("_", " ")
        results = ", ".join(f"{self.context.buffers.name(y)}: {y.type}" for y in comp.written)
        rows = self.count * phase.pieces
        kernel = Kernel(f"{results} ({what})", rows, 1, False, phase.threads, depth=depth)
        kernel.stages.append(program.Stage(f"{what.capitalize()} of {operand.type}", [call]))
        kernel.cleared = [self.scratch[name] for name in phase.clears.split()]
        kernel.region, kernel.is_isolated = self.region, True
        self.context.machine.finish(kernel, [comp], [])
        return kernel

    def _arguments(self, matrix: Size, depth: int, slot: Size) -> dict[str, Argument]:
        """All that a phase may ask for."""
        known: dict[str, Argument] = {**routine_arguments(self.comp, self.context)}
        known |= self.method.numbers
        at = dict(zip(self.axes, unravelled(matrix, self.batch), strict=True))
        locations = routine_locations(self.comp, self.context)
        for name, location in zip(self.method.arrays.split(), locations, strict=True):
            known[name] = block_at(location, at)
            for suffix, axis in zip(("step", "stride"), self.method.strided or (), strict=False):
                known[f"{name}_{suffix}"] = location.strides[axis]
        for name, buffer in self.scratch.items():
            known[name] = Access(buffer, matrix * product(buffer.shape[len(self.batch) :]))
        known["flag"] = Access(self.flags, slot * self.count + matrix)
        known["next_flag"] = Access(self.flags, (1 - slot) * self.count + matrix)
        return known | {"step": program.counter(depth - 1)}
