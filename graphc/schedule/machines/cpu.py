"""Schedules for a CPU: a task is one thread, whose tiles stay in its own caches."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from graphc import ir
from graphc.ir import Kind, costs
from graphc.loops.program import Buffer, Kernel
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import (
    VECTOR,
    Lanes,
    NestFacts,
    TileShape,
    has_products,
    lane_axes,
    routine_row,
    rows_are_last_anyway,
    sides,
)
from graphc_runtime.sizes import Size, estimate, product

BLAS_SIDE = 192  # from about this size, a BLAS's packing of the operands is repaid
FIRST_LEVEL_BYTES = 24 * 1024
LONGEST_RUN = 256  # of rows in a tile, and of elements that one register sums
TASK_WORK = 300_000  # operations on 32-bit lanes that repay handing a task to another thread
STEP_WORK = 50_000  # the same, within a loop
CACHED_TASKS = 64  # so many such tasks no longer stay in their threads' caches


@dataclass
class Cpu:
    cache_bytes: int = 512 * 1024  # of the largest cache that a core has to itself
    tiling: bool = True
    has_blas: bool = True  # and LAPACK
    has_atomics = has_phases = has_persistent_kernels = False
    packs_operands = True
    small_product = 6**3
    widest_staged = 8192
    routine_tile = TileShape(256, 256)

    def lane_count(self, lane_bits: int) -> int:
        return 256 // lane_bits

    @property
    def halo_bytes(self) -> int:
        return self.cache_bytes // 2

    @property
    def has_plain_routines(self) -> bool:
        return not self.has_blas

    def is_isolated(self, comp: Computation) -> bool:
        if comp.kind is Kind.ROUTINE:
            return not (comp.is_strided or self._suits_lanes(comp))
        lengths = sides(comp)
        return bool(lengths) and lengths[0] >= BLAS_SIDE and lengths[2] < 8 * lengths[1]

    def _suits_lanes(self, comp: Computation) -> bool:
        """Whether a routine takes less time with a matrix in each lane than one by one."""
        node, op = comp.node, comp.node.op
        assert isinstance(op, ir.Routine)
        block = node.operands[0].shape[op.batch_axes(node) :]
        if not op.in_lanes or not all(isinstance(size, int) and size > 0 for size in block):
            return False
        used = max((estimate(comp.domain[axis]) for axis in lane_axes(comp)), default=1)
        longest = op.in_lanes.longest_side(used, self.lane_count(comp.lane_bits))
        return max(map(estimate, block)) <= longest

    def _fewest_rows(self, comps: list[Computation]) -> int:
        """That fill the widest vectors of the routines whose lanes have only the rows to run along.
        If they are a small part of the work, idle lanes cost less than a long tile does."""
        routines = [
            comp
            for comp in comps
            if comp.kind is Kind.ROUTINE and comp.row is not None
            if all(estimate(comp.domain[a]) < VECTOR // 2 for a in lane_axes(comp) if a > comp.row)
        ]
        if not routines or 4 * VECTOR * estimate(self._work(routines)) < estimate(
            self._work(comps)
        ):
            return 1
        return VECTOR * 32 // min(comp.lane_bits for comp in routines)

    def _work(self, comps: list[Computation]) -> Size:
        return sum(product(s.domain) * self._time(s) * (s.lane_bits // 32) for s in comps)

    def other_rows(self, comps: list[Computation]) -> dict[Computation, int]:
        return {}

    def isolated_row(self, comp: Computation) -> int | None:
        """Tasks share out the result, so that none needs partials."""
        if comp.kind is Kind.ROUTINE:
            return routine_row(comp)
        return max(range(comp.node.ndim), key=lambda axis: estimate(comp.domain[axis]))

    def tile_shape(self, comps: list[Computation], rows_last: bool, row_bytes: int) -> TileShape:
        length = self._tile_length(comps, rows_last, row_bytes)
        # Rows of scratch that are a power of two apart would compete for a few sets of the cache.
        return TileShape(length, length + VECTOR * (length % 64 == 0))

    def _tile_length(self, comps: list[Computation], rows_last: bool, row_bytes: int) -> int:
        """As many rows as keep the live values in cache. Products gain from long tiles, over which
        they spread the loading of their weights, and so do sums across the lanes. Other work gains
        from the first-level cache."""
        first = comps[0]
        if first.row is None:
            return 1
        rows, multiplies = first.rows, has_products(comps)
        fits = (self.cache_bytes // 2 if multiplies else FIRST_LEVEL_BYTES) // max(1, row_bytes)
        if self.is_isolated(first):
            length = 8 * BLAS_SIDE
        elif rows_last or rows_are_last_anyway(comps):
            length = min(LONGEST_RUN, fits // (2 * VECTOR) * 2 * VECTOR)
            spreads = 2 if rows_last and any(map(_sums_rows_to_many, comps)) else 1
            length = max(length, VECTOR * (4 if multiplies else spreads))
        elif multiplies:
            length = _rows_for_products([comp for comp in comps if comp.kind is Kind.PRODUCT])
        else:
            length = max(1, min(32, fits))
            if length > VECTOR and any(comp.row == comp.node.ndim - 1 for comp in comps):
                length -= length % VECTOR  # some lanes run along the rows
        if extra := max(comp.halo.extra if comp.halo else 0 for comp in comps):
            longest = costs.HALO_ROWS * (8 if rows_are_last_anyway(comps) else 1)
            length = max(length, 2 * extra, min(longest, self.halo_bytes // max(1, row_bytes)))
        if any(x.kind is Kind.PRODUCT and x.row == x.node.ndim - 1 for x in comps):
            length += -length % VECTOR  # that product's lanes run along the rows
        length += -length % self._fewest_rows(comps)
        return min(length, -(-rows // VECTOR) * VECTOR) if isinstance(rows, int) else length

    def lanes(self, nest: NestFacts, threads: int) -> Lanes:
        return Lanes(LONGEST_RUN)

    def finish(self, kernel: Kernel, comps: list[Computation], packed: Sequence[Buffer]) -> None:
        """Decide how many tasks the rows are worth. Each pays for its own partials and copies."""
        work = self._work(comps)
        if kernel.repeat:
            work *= 100 if kernel.repeat.length is None else kernel.repeat.length
        private = [*(join.partial for join in kernel.joins), *packed]
        overhead: Size = sum(product(buffer.shape) for buffer in private) * 16
        kernel.work, kernel.tasks = work, work // (TASK_WORK + overhead)
        # Where tasks are cheap, more of them even out the threads' loads.
        packs_again = has_products(comps) and self.is_isolated(comps[0])
        is_cheap = 200 * estimate(overhead) < estimate(work) and not packs_again
        kernel.tasks_per_thread = 4 if is_cheap and estimate(kernel.partial_bytes) < 2**18 else 1
        along_lanes = kernel.rows_last or any(s.row == s.node.ndim - 1 for s in comps)
        kernel.granule = VECTOR if along_lanes and kernel.tile % VECTOR == 0 else 1
        if not self.is_isolated(comps[0]):
            kernel.granule = max(kernel.granule, self._fewest_rows(comps))

    def _time(self, comp: Computation) -> int:
        """At each point of its domain."""
        if isinstance(op := comp.node.op, ir.Routine) and op.in_lanes and self._suits_lanes(comp):
            return int(op.in_lanes.operations * (estimate(comp.domain[-1]) + 8))
        return comp.cost if comp.kind is Kind.PRODUCT else comp.cost + 2 * len(comp.reads)

    def finish_step(self, kernels: list[Kernel]) -> None:
        """The threads are awake all through a loop, so smaller tasks pay. But only if each thread
        has the same rows in every kernel, and so keeps them in its own cache."""
        plain = [k for k in kernels if k.rows is not None and not (k.joins or k.before or k.repeat)]
        work: Size = sum(kernel.work for kernel in plain)
        tasks = work // (STEP_WORK * len(plain)) if plain else 0
        for kernel in plain if estimate(tasks) < CACHED_TASKS else ():
            kernel.tasks, kernel.tasks_per_thread = tasks, 1


def _sums_rows_to_many(comp: Computation) -> bool:
    return comp.kind is Kind.REDUCE and comp.row in comp.summed_axes and comp.node.ndim > 0


def _rows_for_products(products: list[Computation]) -> int:
    """Enough rows to spread the loading of a weight over. Where each row brings many vectors to
    it, such as one for each derivative, fewer will do."""
    heaviest = max(products, key=lambda comp: estimate(comp.work))
    arrays = heaviest.target, *heaviest.operands[:2]
    weight = next((x for x in arrays if heaviest.row not in x.axes), heaviest.target)
    others = [
        estimate(n) for a, n in enumerate(heaviest.domain) if a not in (heaviest.row, *weight.axes)
    ]
    if sides(heaviest)[0] >= BLAS_SIDE:
        return 96
    sharing = Counter(x.node for comp in products if comp.terms == 1 for x in comp.operands)
    vectors = max(1, math.prod(others)) * (2 if max(sharing.values(), default=0) > 4 else 1)
    return max(1, 48 // vectors, min(6, 192 // vectors))
