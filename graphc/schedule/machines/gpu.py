"""Schedules for a GPU: a task is a block, a lane is a thread, and scratch is shared memory.

Without products, each thread has rows of its own, or 16 bytes of a long row. With them, a block
takes a short tile through every stage, with a barrier after each.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from graphc.ir import Kind, Node, Routine, byte_count, element_count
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
from graphc.schedule.strips import store_in_strips
from graphc.schedule.views import root
from graphc_runtime.sizes import Size, estimate, product

WARP, THREADS = 32, 256
SHARED_BYTES = 62 * 1024  # with what reductions declare, the most that every device gives a block
BLOCKS = 1024  # about as many as fill a large device
MULTIPROCESSORS = 132  # of an H100
LARGE_WORK = 10**7  # operations, which take far longer than a launch
LONG_SUM = 16 << 10  # bytes
LIGHT = 150  # operations, up to which four elements in each thread still fit its registers
# Tiles with products may take more shared memory, as long as one or two blocks fit an H100's
# multiprocessor. On a card with less, the runtime puts the rest in the workspace.
ONE_BLOCK_BYTES, TWO_BLOCKS_BYTES = 225 * 1024, 112 * 1024
WEIGHT_BYTES = 48 * 1024  # of shared memory, for the copies of a tile's weights
LARGE_SIDE = 128  # from which a product gets kernels of its own
PIECE, PIECE_THREADS = (128, 64), 128  # of such a product, as large_products.h has them
STREAMED_BYTES = 1 << 29  # from which its operands might not fit the device


@dataclass
class Gpu:
    tiling: bool = True
    has_blas = has_plain_routines = False
    has_atomics = has_phases = has_persistent_kernels = True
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
        return bool(sides(comp)) and (sides(comp)[0] >= LARGE_SIDE or _suits_no_tile(comp))

    def other_rows(self, comps: list[Computation]) -> dict[Computation, int]:
        return _long_sums_by_their_rows(comps) | _results_by_their_rows(comps)

    def isolated_row(self, comp: Computation) -> int | None:
        """Blocks share out the pieces of a product's result. If the operands may be huge and the
        sum is far the longest side, they share that out, which lets it come in chunks."""
        if comp.kind is Kind.ROUTINE:
            return None if comp.is_strided or _needs_whole_batch(comp) else routine_row(comp)
        axis = max(comp.summed_axes, key=lambda axis: estimate(comp.domain[axis]))
        is_huge = byte_count(root(x.node) for x in comp.operands) >= STREAMED_BYTES
        is_huge |= not isinstance(comp.domain[axis], int)
        return axis if is_huge and estimate(comp.domain[axis]) >= 64 * sides(comp)[1] else None

    def tile_shape(self, comps: list[Computation], rows_last: bool, row_bytes: int) -> TileShape:
        first = comps[0]
        if first.row is None:
            return TileShape(1, 1, 4 * WARP)
        fits = SHARED_BYTES // max(1, row_bytes)
        shared_out = estimate(first.domain[first.row]) // BLOCKS
        if self.is_isolated(first):
            length = min(512, _blocks_can_share(comps))
            return TileShape(length, length, PIECE_THREADS)
        if has_products(comps):
            return _tile_with_products(comps, rows_last or rows_are_last_anyway(comps), row_bytes)
        most = _blocks_can_share(comps)
        is_deep = any(_points(x) >= THREADS * estimate(x.rows) for x in comps)
        if rows_are_last_anyway(comps) and most < 4 * WARP and is_deep:  # lanes take another axis
            return TileShape(max(1, most // 4), max(1, most // 4), THREADS)
        if rows_last or rows_are_last_anyway(comps):
            is_named = not isinstance(first.domain[first.row], int)
            wanted = 4 * THREADS if is_named else max(4 * WARP, shared_out * 2)
            is_light = sum(comp.cost for comp in comps) <= LIGHT
            length = max(WARP, _power_of_two(min(fits, wanted, THREADS * (4 if is_light else 0.5))))
            return TileShape(length, length + (row_bytes > 16), min(length, THREADS))
        width = max(estimate(comp.domain[-1]) for comp in comps)
        threads = min(THREADS, max(4 * WARP, _power_of_two(width // 4)))
        length = _power_of_two(min(32, fits, most, max(shared_out, 8 * threads // max(1, width))))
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
        kernel.work = sum(comp.work for comp in comps)
        for stage in kernel.all_stages:
            stage.body[:] = _with_barriers(stage.body)
        store_in_strips(kernel)
        _spill(kernel, _shared_bytes(kernel, comps, self.is_isolated(comps[0])))

    def finish_step(self, kernels: list[Kernel]) -> None:
        pass


def _long_sums_by_their_rows(comps: list[Computation]) -> dict[Computation, int]:
    """For sums over pairs, though each pair is then computed twice. Otherwise every block would add
    to a whole copy of the sum in device memory."""
    sums = (x for x in _from_small_arrays(comps) if x.row in x.summed_axes)
    rows = {x: _longest_axis(x, x.target.axes) for x in sums if byte_count([x.node]) > LONG_SUM}
    return {x: row for x, row in rows.items() if estimate(x.domain[row]) >= BLOCKS}


def _results_by_their_rows(comps: list[Computation]) -> dict[Computation, int]:
    """Tiles of a few columns would leave few blocks, or store far apart."""
    read = {root(x.node) for comp in comps for x in comp.reads}
    last = (x for x in comps if x.kind in (Kind.MAP, Kind.COPY) and x.node not in read)
    narrow = (x for x in last if x.row and estimate(x.rows) < MULTIPROCESSORS * 4 * WARP)
    return {x: 0 for x in narrow if estimate(x.domain[0]) >= 4 * MULTIPROCESSORS}


def _from_small_arrays(comps: list[Computation]) -> list[Computation]:
    """Those that read nothing near their own size, but for what others of them compute."""
    found: dict[Node, Computation] = {}
    for comp in comps:
        large = (x.node for x in comp.reads if 16 * element_count(x.node) > _points(comp))
        if comp.kind in (Kind.MAP, Kind.REDUCE) and all(x in found for x in large):
            found[comp.node] = comp
    return list(found.values())


def _longest_axis(comp: Computation, axes: set[int]) -> int:
    return max(axes, key=lambda axis: estimate(comp.domain[axis]))


def _points(comp: Computation) -> int:
    return estimate(product(comp.domain))


def _blocks_can_share(comps: list[Computation]) -> int:
    """The most rows for a tile of much work, if there are to be blocks for a large device."""
    work, rows = sum(estimate(comp.work) for comp in comps), comps[0].rows
    return _power_of_two(estimate(rows) // MULTIPROCESSORS) if work >= LARGE_WORK else BLOCKS


def _needs_whole_batch(comp: Computation) -> bool:
    """Whether the longest axis of a routine's batch might leave blocks idle that the others could
    occupy. A named one goes through the device in chunks only if it is shared out alone."""
    op = comp.node.op
    assert isinstance(op, Routine)
    batch, row = comp.domain[: op.batch_axes(comp.node)], routine_row(comp)
    if row is None or row == len(batch):
        return False
    others = estimate(product(batch[:row] + batch[row + 1 :]))
    return others >= WARP or (others > 1 and estimate(batch[row]) < BLOCKS)


def _power_of_two(limit: float) -> int:
    """The largest that is within the limit, or 1."""
    return 1 << max(0, int(limit).bit_length() - 1)


def _suits_no_tile(comp: Computation) -> bool:
    """Whether a product with a short side is large all the same: each of its matrices is too large
    to stay in shared memory, or it is a long sum over arrays that are in memory anyway. Its arrays
    are then stored whole, so they must be known not to be huge."""
    a, b = (x.axes for x in comp.operands[:2])
    roles = a - b, b - a, comp.summed_axes
    m, n, k = (max((estimate(comp.domain[axis]) for axis in x), default=1) for x in roles)
    operands = [root(x.node) for x in comp.operands]
    is_known = all(isinstance(size, int) for size in comp.domain)
    is_huge = byte_count([comp.node, *operands]) >= STREAMED_BYTES
    if is_huge or not is_known or min(m, n, k) < WARP or m * n * k < LARGE_SIDE**3:
        return False
    is_long = k >= 64 * max(m, n) and not any(x.operands for x in operands)
    return is_long or min(m * n, m * k, n * k) >= LARGE_SIDE**2


def _tile_with_products(comps: list[Computation], rows_last: bool, row_bytes: int) -> TileShape:
    """The longest tile that leaves room for a second block, which works while the first waits at a
    barrier. With the rows last, it wants a row for each thread of half a warp."""
    products = [comp for comp in comps if comp.kind is Kind.PRODUCT]
    weights = {root(x.node) for comp in products for x in comp.operands if comp.row not in x.axes}
    partials = [comp.node for comp in comps if comp.row in comp.summed_axes]
    room = TWO_BLOCKS_BYTES - min(WEIGHT_BYTES, byte_count(weights))
    room -= min(WEIGHT_BYTES, byte_count(partials))
    if (WARP + 4) * row_bytes <= room and estimate(comps[0].rows) >= WARP * MULTIPROCESSORS:
        return TileShape(WARP, WARP + 4, THREADS)  # 16-byte loads of neighbouring rows never meet
    length = WARP // 2 if rows_last or WARP // 2 * row_bytes <= room else WARP // 4
    length = min(length, _blocks_can_share(comps))
    return TileShape(length, length, THREADS)  # with no padding, two rows fill the banks


def _shared_bytes(kernel: Kernel, comps: list[Computation], is_isolated: bool) -> int:
    """The most that a kernel's scratch and partial results may take. If the scratch must spill
    anyway, the memory does more good as the cache in front of it."""
    if not has_products(comps) or not isinstance(kernel.scratch_bytes, int):
        return SHARED_BYTES
    if is_isolated:
        return 0  # it declares its own
    limits = TWO_BLOCKS_BYTES, ONE_BLOCK_BYTES
    return next((limit for limit in limits if kernel.scratch_bytes <= limit), SHARED_BYTES)


def _spill(kernel: Kernel, limit: int) -> None:
    """Move the scratch that shared memory cannot hold to the workspace, and bring the partial
    results in if there is room."""
    scratch = [b for b in program.buffers(kernel.all_stages) if b.space is Space.SCRATCH]
    ends = {
        buffer: buffer.place + product(buffer.shape) * buffer.dtype.itemsize for buffer in scratch
    }
    spilled = [b for b, end in ends.items() if not isinstance(end, int) or end > limit]
    if spilled:
        kept = min(b.place for b in spilled if isinstance(b.place, int))
        for buffer in spilled:
            buffer.space, buffer.place = Space.SPILL, buffer.place - kept
        kernel.scratch_bytes, kernel.spill_bytes = kept, kernel.scratch_bytes - kept
    total: Size = kernel.scratch_bytes + kernel.partial_bytes
    kernel.has_shared_partials = bool(kernel.joins) and isinstance(total, int) and total <= limit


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
