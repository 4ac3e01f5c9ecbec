"""Schedules for a GPU: a task is a block, a lane is a thread, and scratch is shared memory.

Without products, each thread has rows of its own, or 16 bytes of a long row. With them, a block
takes a short tile through every stage, with a barrier after each.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from graphc.ir import Kind
from graphc.loops import program
from graphc.loops.program import Barrier, Buffer, Kernel, RoutineCall, Space, Statement
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import (
    Lanes,
    NestFacts,
    TileShape,
    has_products,
    routine_row,
    rows_are_last_anyway,
    sides,
)
from graphc_runtime.sizes import Size, estimate, product

WARP, THREADS = 32, 256
SHARED_BYTES = 62 * 1024  # with what reductions declare, the most that every device gives a block
BLOCKS = 1024  # about as many as fill a large device
LIGHT = 150  # operations, up to which four elements in each thread still fit its registers
PRODUCT_TILE = 64  # the side of the square of a large product that a block forms at a time


@dataclass
class Gpu:
    tiling: bool = True
    has_blas = has_plain_routines = False
    has_atomics = has_persistent_kernels = True
    packs_operands = False
    small_product = 12**3
    widest_staged = 256
    halo_bytes = 0
    routine_tile = TileShape(1, 1, 4 * WARP)

    def lane_count(self, lane_bits: int) -> int:
        return WARP

    def is_isolated(self, comp: Computation) -> bool:
        if comp.kind is Kind.ROUTINE:
            return True
        return bool(sides(comp)) and sides(comp)[0] >= 2 * PRODUCT_TILE

    def isolated_row(self, comp: Computation) -> int | None:
        """Blocks share out the squares of the result, or a sum that is far the longest side."""
        if comp.kind is Kind.ROUTINE:
            return None if comp.is_strided else routine_row(comp)
        axis = max(comp.summed_axes, key=lambda axis: estimate(comp.domain[axis]))
        return axis if estimate(comp.domain[axis]) >= 64 * sides(comp)[1] else None

    def tile_shape(self, comps: list[Computation], rows_last: bool, row_bytes: int) -> TileShape:
        first = comps[0]
        if first.row is None:
            return TileShape(1, 1, THREADS if self.is_isolated(first) else 4 * WARP)
        fits = SHARED_BYTES // max(1, row_bytes)
        shared_out = estimate(first.domain[first.row]) // BLOCKS
        if self.is_isolated(first):
            return TileShape(512, 512, THREADS)
        if has_products(comps):
            length = WARP if fits > WARP else WARP // 2
            return TileShape(length, length + 1, THREADS)  # an odd pitch avoids bank conflicts
        if rows_last or rows_are_last_anyway(comps):
            is_named = not isinstance(first.domain[first.row], int)
            wanted = 4 * THREADS if is_named else max(4 * WARP, shared_out * 2)
            is_light = sum(comp.cost for comp in comps) <= LIGHT
            length = max(WARP, _power_of_two(min(fits, wanted, THREADS * (4 if is_light else 0.5))))
            return TileShape(length, length + (row_bytes > 16), min(length, THREADS))
        width = max(estimate(comp.domain[-1]) for comp in comps)
        threads = min(THREADS, max(4 * WARP, _power_of_two(width // 4)))
        length = _power_of_two(min(32, fits, max(shared_out, 8 * threads // max(1, width))))
        return TileShape(length, length, threads)

    def lanes(self, nest: NestFacts, threads: int) -> Lanes:
        """A warp takes the lanes if the other warps have rows to take; else the block does."""
        full = 128 // nest.lane_bits
        spread = max(nest.independent, key=nest.independent.__getitem__, default=None)
        if spread is not None and nest.independent[spread] * WARP < min(threads, nest.length):
            spread = None
        group = threads if spread is None else WARP if nest.length > WARP // 2 else WARP // 2
        is_wide = nest.is_contiguous and nest.cost <= LIGHT and nest.length >= full * group
        width = full if is_wide else 1
        return Lanes(32 * group, width, group, spread)

    def finish(self, kernel: Kernel, comps: list[Computation], packed: Sequence[Buffer]) -> None:
        if kernel.rows is not None:
            kernel.tasks = (kernel.rows + kernel.tile - 1) // kernel.tile
        elif self.is_isolated(comps[0]):
            kernel.tasks = product(comps[0].node.shape) // PRODUCT_TILE**2 + 1
        kernel.work = sum(comp.work for comp in comps)
        _spill(kernel)
        for stage in kernel.all_stages:
            stage.body[:] = _with_barriers(stage.body)

    def finish_step(self, kernels: list[Kernel]) -> None:
        pass


def _power_of_two(limit: float) -> int:
    """The largest that is within the limit, or 1."""
    return 1 << max(0, int(limit).bit_length() - 1)


def _spill(kernel: Kernel) -> None:
    """Move the scratch that shared memory cannot hold to the workspace, and bring the partial
    results in if there is room."""
    scratch = [b for b in program.buffers(kernel.all_stages) if b.space is Space.SCRATCH]
    ends = {
        buffer: buffer.place + product(buffer.shape) * buffer.dtype.itemsize for buffer in scratch
    }
    spilled = [b for b, end in ends.items() if not isinstance(end, int) or end > SHARED_BYTES]
    if spilled:
        kept = min(b.place for b in spilled if isinstance(b.place, int))
        for buffer in spilled:
            buffer.space, buffer.place = Space.SPILL, buffer.place - kept
        kernel.scratch_bytes, kernel.spill_bytes = kept, kernel.scratch_bytes - kept
    total: Size = kernel.scratch_bytes + kernel.partial_bytes
    kernel.has_shared_partials = (
        bool(kernel.joins) and isinstance(total, int) and total <= SHARED_BYTES
    )


def _with_barriers(body: list[Statement]) -> list[Statement]:
    """Threads share out a call's elements in one way and a nest's in another, so they meet after
    each; but calls that share no scratch need not wait for one another."""
    result: list[Statement] = []
    for is_call, group in itertools.groupby(body, _holds_call):
        touched: set[Buffer] = set()
        for statement in group:
            every = (a for each in program.statements([statement]) for a in program.accesses(each))
            own = {a.buffer for a in every if is_call and a.buffer.space is not Space.ARGUMENT}
            if own & touched:
                result.append(Barrier())
                touched.clear()
            touched |= own
            result.append(statement)
        result.append(Barrier())
    return result


def _holds_call(statement: Statement) -> bool:
    return any(isinstance(each, RoutineCall) for each in program.statements([statement]))
