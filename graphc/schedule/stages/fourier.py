"""Short Fourier transforms, whose templates take every array by its strides.

One call takes the transforms along one axis of the batch. On a CPU it is a stage like any other,
with a transform in each lane. On a GPU it has a kernel to itself, and each block takes a few.
"""

from collections.abc import Mapping

from graphc.ir.ops.short_fourier import LEADING_FFT, ShortTransform
from graphc.loops import program
from graphc.loops.memory import LINE, plan_kernel
from graphc.loops.program import FIRST, Access, Buffer, Kernel, Loop, Role, RoutineCall, Space
from graphc.schedule.computations import Computation
from graphc.schedule.machines.gpu import BLOCKS, THREADS
from graphc.schedule.machines.machine import TileShape, lane_axes
from graphc.schedule.stages.context import KernelBuilder, KernelContext
from graphc.schedule.stages.values import loop_variable
from graphc.schedule.tiles import Location, Tiles
from graphc_runtime.dtypes import INT64
from graphc_runtime.sizes import Size, estimate, product

BLOCK_BYTES = 32 * 1024  # of shared memory, so that several blocks fit a multiprocessor
# How much longer transforms take if lanes are loaded through transposes, and if one by one.
TRANSPOSING, GATHERING = 1.1, 2


def fourier_stage(
    comps: list[Computation], builder: KernelBuilder, description: str
) -> list[program.Stage]:
    (comp,), tiles = comps, builder.tiles
    call, dtype = _Call(comp, tiles), comp.written[0].dtype
    lane = call.best_axis(builder.context.machine.lane_count(comp.lane_bits))
    outer = {axis: loop_variable(comp, axis) for axis in lane_axes(comp) if axis != lane}
    work = Buffer(
        "fourier_work", dtype, (call.length + 1, 2, LINE // dtype.itemsize), Space.SCRATCH
    )
    work = builder.shared.setdefault((work.name, dtype, work.shape), work)
    count = 1 if lane is None else tiles.extent(comp, lane)
    memory = {"work": Access(work), "places": Access(_places(call, builder))}
    body: list[program.Statement] = [call.at(outer, lane, count, memory)]
    for axis, variable in reversed(outer.items()):
        body = [Loop(variable, 0, (tiles.extent(comp, axis),), Role.SERIAL, body)]
    return [program.Stage(description, body, comp.lane_bits)]


def _places(call: "_Call", builder: KernelBuilder) -> Buffer:
    """The order in which the passes leave the entries, which each task works out once."""
    node = call.comp.node
    pairs = int(node.op.name == "irfft" and call.length != node.params.n)
    dtype = node.operands[0].dtype
    places = Buffer("fourier_places", INT64, (call.length * (1 + pairs) + 1,), Space.SCRATCH)
    if node.op is LEADING_FFT:  # which finds them by itself
        return places
    if builder.shared.setdefault(key := (places.name, dtype, call.length, pairs), places) is places:
        arguments: dict[str, program.Argument] = {
            "places": Access(places),
            "n": call.length,
            "pairs": pairs,
        }
        builder.setup.append(RoutineCall("fourier_places", dtype, arguments))
    return builder.shared[key]


def fourier_kernel(comp: Computation, context: KernelContext) -> Kernel:
    """Its rows number the groups of transforms, through all the axes of the batch."""
    tiles = Tiles(None, TileShape(1, 1), False, context.buffers.buffer, set())
    call, dtype = _Call(comp, tiles), comp.written[0].dtype
    sizes = {axis: comp.domain[axis] for axis in lane_axes(comp)}
    fits = max(1, BLOCK_BYTES // (4 * dtype.itemsize * estimate(call.length)))
    enough = max(
        4, 2 * THREADS // estimate(call.length), estimate(product(sizes.values())) // BLOCKS
    )
    lane = call.best_axis(group := min(fits, enough))
    if lane is not None:
        sizes[lane] = (sizes[lane] + group - 1) // group
    rest: Size = FIRST
    at = {}
    for axis in reversed(sizes):
        at[axis] = rest if axis == min(sizes) else rest - rest // sizes[axis] * sizes[axis]
        at[axis] *= group if axis == lane else 1
        rest //= sizes[axis]
    count = 1 if lane is None else comp.domain[lane] - at[lane]
    work = Buffer("fourier_work", dtype, (2, group, call.length + 1, 2), Space.SCRATCH)
    body: list[program.Statement] = [
        call.at(at, lane, count, {"work": Access(work), "group": group})
    ]

    description = ", ".join(f"{context.buffers.name(y)}: {y.type}" for y in comp.written)
    kernel = Kernel(description, product(sizes.values()), 1, False, THREADS)
    what = f"{comp.node.op.name.capitalize()} of {comp.node.operands[0].type}"
    kernel.stages.append(program.Stage(what, body))
    plan_kernel(kernel)
    context.machine.finish(kernel, [comp], [])
    return kernel


class _Call:
    """Where a computation's arrays lie, and the call of its template on some of their rows."""

    def __init__(self, comp: Computation, tiles: Tiles) -> None:
        assert isinstance(comp.node.op, ShortTransform)
        self.comp, self._tiles, self._op = comp, tiles, comp.node.op
        self.length = self._op.complex_length(comp.node)
        *self._arrays, self._roots = (
            tiles.locate(x, comp) for x in (*comp.targets, *comp.operands)
        )

    def best_axis(self, lanes: int) -> int | None:
        """The axis of the batch along which so many transforms are best taken together."""

        def time(axis: int) -> float:
            count = max(1, self._tiles.longest(self.comp, axis))
            if not isinstance(self.comp.domain[axis], int):  # it may be short in some calls
                count = min(count, lanes)
            loading = sum(self._loading(array, axis) for array in self._arrays)
            return loading * (count + -count % lanes) / count * (1 + 1 / count)

        return min(lane_axes(self.comp), key=time, default=None)

    def _loading(self, array: Location, lane: int) -> float:
        if array.strides[lane] in (0, 1):
            return 1
        return TRANSPOSING if array.strides[self.comp.node.params.axis] == 1 else GATHERING

    def at(
        self,
        start: Mapping[int, Size],
        lane: int | None,
        count: Size,
        memory: Mapping[str, program.Argument],
    ) -> RoutineCall:
        node, arguments = self.comp.node, dict[str, program.Argument]()
        for place, (buffer, offset, strides, _) in enumerate(self._arrays):
            offset += sum(index * strides[axis] for axis, index in start.items())
            arguments[f"array{place}"] = Access(buffer, offset)
            arguments[f"step{place}"] = strides[node.params.axis]
            arguments[f"stride{place}"] = 0 if lane is None else strides[lane]
        arguments["roots"] = Access(self._roots.buffer, self._roots.offset)
        arguments |= {**memory, "n": node.params.n, "count": count, **self._op.arguments(node)}
        return RoutineCall(self._op.name, node.operands[0].dtype, arguments)
