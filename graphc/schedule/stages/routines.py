"""Computations that call a template on whole rows or matrices.

With a matrix in each lane, a routine is a stage like any other. If it takes one block at a time, it
has a kernel to itself. Its tasks then share out one axis of the batch, or else the vectors that a
triangular matrix is applied to.
"""

from collections.abc import Mapping

from graphc import ir
from graphc.loops import program
from graphc.loops.memory import plan_kernel
from graphc.loops.program import FIRST, ROWS, Access, Buffer, Kernel, Loop, Role, Space, own
from graphc.schedule.computations import Computation
from graphc.schedule.machines.cpu import FIRST_LEVEL_BYTES
from graphc.schedule.machines.machine import VECTOR, lane_axes
from graphc.schedule.stages.context import KernelBuilder, KernelContext
from graphc.schedule.stages.values import loop_variable
from graphc.schedule.tiles import Location, Tiles
from graphc.schedule.views import ZERO, Element, each
from graphc_runtime.dtypes import DType
from graphc_runtime.sizes import Shape, Size, estimate, product

FEWEST_VECTORS = 64  # in a task, to repay a BLAS's packing of the matrix


def routine_kernel(comp: Computation, context: KernelContext) -> Kernel:
    node, op = comp.node, comp.node.op
    assert isinstance(op, ir.Routine)
    shape, batch = context.machine.routine_tile, comp.domain[: op.batch_axes(node)]
    if comp.row is None and shape.length == 1:  # each tile is one block of the whole batch
        rows, at, looped = product(batch), unravelled(FIRST, batch), range(0)
    else:
        rows, looped = comp.rows, range(len(batch))
        at = [loop_variable(comp, axis) for axis in looped]
    arguments: dict[str, program.Argument] = {"call": own("call")}
    for position, location in enumerate(routine_locations(comp, context)):
        arguments[f"array{position}"] = block_at(location, dict(enumerate(at)))
    for name, (dtype, sizes) in op.scratch(node).items():
        arguments[name] = Access(Buffer(name, dtype, sizes, Space.SCRATCH))
    arguments |= routine_arguments(comp, context)
    if shares_vectors := comp.row == len(batch):
        arguments |= {"first": FIRST, "count": ROWS}
    name = f"plain_{op.name}" if op.symbols and context.machine.has_plain_routines else op.name
    call = program.RoutineCall(name, node.operands[0].dtype, arguments, op.symbols)
    body: list[program.Statement] = [call]
    for axis in reversed(looped):
        stop = ROWS if axis == comp.row else comp.domain[axis]
        body = [Loop(loop_variable(comp, axis), 0, (stop,), Role.SERIAL, body)]

    description = ", ".join(f"{context.buffers.name(y)}: {y.type}" for y in comp.written)
    kernel = Kernel(description, rows, shape.length, False, shape.threads)
    kernel.stages.append(program.Stage(f"{op.name.capitalize()} of {node.operands[-1].type}", body))
    plan_kernel(kernel)
    context.machine.finish(kernel, [comp], [])
    kernel.granule = FEWEST_VECTORS if shares_vectors else 1
    return kernel


def routine_locations(comp: Computation, context: KernelContext) -> list[Location]:
    """Of the results, and then of the operands."""
    node, op = comp.node, comp.node.op
    assert isinstance(op, ir.Routine)
    tiles = Tiles(comp.rows, context.machine.routine_tile, False, context.buffers.buffer, set())
    free = node.ndim if op.is_strided else op.batch_axes(node) + op.shares_vectors
    targets = [_block_of(y, free) for y in comp.written]
    return [tiles.locate(element, comp) for element in (*targets, *comp.operands)]


def block_at(location: Location, at: Mapping[int, Size]) -> Access:
    """Where an array's block starts, given an index for each axis of the batch."""
    steps = (index * location.strides[axis] for axis, index in at.items())
    return Access(location.buffer, location.offset + sum(steps))


def unravelled(number: Size, shape: Shape) -> list[Size]:
    """The indices of an element, from its number in row-major order."""
    indices: list[Size] = []
    for size in reversed(shape[1:]):
        indices.append(number - number // size * size)
        number //= size
    return [number, *reversed(indices)] if shape else []


def _block_of(result: ir.Node, free: int) -> Element:
    """Where each block starts."""
    return Element(result, (*each(result).at[:free], *[ZERO] * (result.ndim - free)))


def routine_arguments(comp: Computation, context: KernelContext) -> dict[str, Size]:
    op = comp.node.op
    assert isinstance(op, ir.Routine)
    unread = (x for i, x in op.optional_results.items() if comp.written[i] not in context.stored)
    return op.arguments(comp.node) | dict.fromkeys(unread, 0)


def lane_routine(
    comps: list[Computation], builder: KernelBuilder, description: str
) -> list[program.Stage]:
    (comp,) = comps
    body = _LaneRoutine(comp, builder).loops()
    return [program.Stage(f"{description}, in lanes", body, comp.lane_bits)]


class _LaneRoutine:
    """The template works on arrays whose entries are vectors, `pitch` numbers apart. Scratch that
    has the rows last is such an array already. Any other is copied to one, or from it."""

    def __init__(self, comp: Computation, builder: KernelBuilder) -> None:
        assert isinstance(comp.node.op, ir.Routine)
        self.comp, self.builder, self.tiles, self.op = comp, builder, builder.tiles, comp.node.op
        self.batch = self.op.batch_axes(comp.node)
        self.lane = max(lane_axes(comp), key=self._merit, default=None)
        self.outer = [axis for axis in range(self.batch) if axis != self.lane]
        self.start: Size = 0 if self.lane is None else loop_variable(comp, self.lane)
        self.stop: Size = 1 if self.lane is None else self.tiles.extent(comp, self.lane)
        is_along_tile = self.tiles.rows_last and self.lane == comp.row
        # A large matrix stays in cache only if its entries are adjacent, for which 0 stands.
        reach = self._entries(comp.node.operands[-1]) * self.tiles.pitch * comp.lane_bits // 8
        self.pitch = self.tiles.pitch if is_along_tile and reach <= 2 * FIRST_LEVEL_BYTES else 0
        self.once: list[program.Statement] = []  # for all the lanes' turns
        self.before: list[program.Statement] = []
        self.after: list[program.Statement] = []

    def loops(self) -> list[program.Statement]:
        call = self._call()
        body = [*self.before, call, *self.after]
        if self.lane is not None:
            body = [Loop(loop_variable(self.comp, self.lane), 0, (self.stop,), Role.LANES, body)]
        body = [*self.once, *body]
        for axis in reversed(self.outer):
            extent = self.tiles.extent(self.comp, axis)
            body = [Loop(loop_variable(self.comp, axis), 0, (extent,), Role.SERIAL, body)]
        return body

    def _merit(self, axis: int) -> tuple[bool, float, bool, int]:
        """Of running the lanes along an axis: they must if the tile cuts up the vectors, and
        otherwise should be full, and need no copy."""
        comp, length = self.comp, max(1, self.tiles.longest(self.comp, axis))
        lanes = self.builder.context.machine.lane_count(comp.lane_bits)
        is_row, is_vectors = axis == comp.row, axis == self.batch
        is_forced = is_vectors and (is_row or not isinstance(comp.domain[axis], int))
        return is_forced, length / (length + -length % lanes), is_row and self.tiles.rows_last, axis

    def _call(self) -> program.RoutineCall:
        comp, node, op = self.comp, self.comp.node, self.op
        sizes = {"pitch": self.pitch, **routine_arguments(comp, self.builder.context)}
        arrays = [self._result(target) for target in comp.targets]
        operands = [self.tiles.locate(x, comp) for x in comp.operands]
        if op.shares_vectors:
            sizes["shared"] = 0
        if self.lane == self.batch:  # the lanes hold vectors, and read one matrix where it lies
            first = self.start + (FIRST if self.lane == comp.row else 0)
            sizes |= {"first": first, "count": 1, "shared": self._step(operands[0])}
            arrays += [self._access(operands[0]), self._operand(operands[1], node.operands[1])]
        else:
            arrays += map(self._operand, operands, node.operands)
        dtype = node.operands[0].dtype
        if count := op.lane_work(node):
            arrays.append(_vectors(f"{op.name}_work", dtype, count, 0))
        named = {f"array{place}" if place else "to": x for place, x in enumerate(arrays)}
        return program.RoutineCall(f"lanes_{op.name}", dtype, {**named, **sizes})

    def _operand(self, location: Location, x: ir.Node) -> Access:
        if self._is_in_lanes(location):
            return self._access(location)._replace(is_padded=True)
        count = self._entries(x)
        copy = _vectors(f"{location.buffer.name}_lanes", x.dtype, count, self.pitch)
        call = self._copy("to_lanes", copy, self._access(location), location, count)
        (self.once if self._stride(location) == 0 else self.before).append(call)
        return copy

    def _result(self, target: Element) -> Access:
        y, count = target.node, self._entries(target.node)
        copy = _vectors(f"{self.builder.context.buffers.name(y)}_lanes", y.dtype, count, self.pitch)
        if y not in self.builder.needs_memory:
            return copy
        location = self.tiles.locate(target, self.comp)
        if self._is_in_lanes(location):
            return self._access(location)
        self.after.append(self._copy("from_lanes", self._access(location), copy, location, count))
        return copy

    def _entries(self, x: ir.Node) -> int:
        """How many of them each lane has."""
        return estimate(product(x.shape[self.batch + (self.lane == self.batch) :]))

    def _has_rows_last(self, location: Location) -> bool:
        return self.comp.row is not None and self.tiles.is_padded(
            location, self.comp, self.comp.row
        )

    def _is_in_lanes(self, location: Location) -> bool:
        return self.pitch > 0 and self._has_rows_last(location)

    def _step(self, location: Location) -> int:
        """From one entry of a block to the next."""
        return self.tiles.pitch if self._has_rows_last(location) else 1

    def _stride(self, location: Location) -> Size:
        """From one lane's block to the next's."""
        return 0 if self.lane is None else location.strides[self.lane]

    def _access(self, location: Location) -> Access:
        steps = (loop_variable(self.comp, axis) * location.strides[axis] for axis in self.outer)
        offset = location.offset + sum(steps) + self.start * self._stride(location)
        return Access(location.buffer, offset)

    def _copy(
        self, name: str, to: Access, source: Access, location: Location, count: int
    ) -> program.RoutineCall:
        stride = self._stride(location)
        arguments: dict[str, program.Argument] = {"to": to, "from": source, "pitch": self.pitch}
        arguments |= {"step": self._step(location), "stride": stride, "count": count}
        arguments["live"] = 1 if stride == 0 else self.stop - self.start
        return program.RoutineCall(name, to.buffer.dtype, arguments)


def _vectors(name: str, dtype: DType, count: Size, pitch: int) -> Access:
    """Scratch for so many entries, with room for the widest vectors."""
    return Access(
        Buffer(name, dtype, (count, pitch or 4 * VECTOR // dtype.itemsize), Space.SCRATCH)
    )
