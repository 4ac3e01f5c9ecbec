"""One kernel from its computations: the layout of its tile, then each stage."""

import itertools
from collections import Counter

from graphc import ir
from graphc.ir import Kind, Node, costs
from graphc.loops.memory import plan_kernel
from graphc.loops.program import Kernel, Stage
from graphc.schedule import fusion
from graphc.schedule.computations import Computation, is_notable
from graphc.schedule.fusion import Edge
from graphc.schedule.machines.machine import TileShape
from graphc.schedule.stages.context import KernelBuilder, KernelContext
from graphc.schedule.stages.fourier import fourier_kernel, fourier_stage
from graphc.schedule.stages.large_products import product_kernels
from graphc.schedule.stages.nests import nest
from graphc.schedule.stages.products import products
from graphc.schedule.stages.routines import lane_routine, routine_kernel
from graphc.schedule.tile_costs import can_put_rows_last, time_along_rows, time_within_rows
from graphc.schedule.tiles import Tiles, wants_staging
from graphc.schedule.views import Element, root
from graphc_runtime.dtypes import type_text
from graphc_runtime.sizes import Size, estimate, product


def build_kernels(
    comps: list[Computation], edges: list[Edge], context: KernelContext
) -> list[Kernel]:
    """One kernel, but for a large product on a GPU. `edges` are those between the computations."""
    first, machine = comps[0], context.machine
    is_large = first.kind is Kind.PRODUCT and machine.is_isolated(first)
    if is_large and first.row is None and not machine.packs_operands:
        return product_kernels(first, context)
    return [_kernel(comps, edges, context)]


def _kernel(comps: list[Computation], edges: list[Edge], context: KernelContext) -> Kernel:
    if comps[0].kind is Kind.ROUTINE and context.machine.is_isolated(comps[0]):
        return (fourier_kernel if comps[0].is_strided else routine_kernel)(comps[0], context)
    stages = fusion.stages(comps, edges, context.live_out, context.nest_cost)
    lifetimes = _lifetimes(stages, edges)
    rows, shape, rows_last = _tile(comps, lifetimes, context)
    tiles = Tiles(rows, shape, rows_last, context.buffers.buffer, context.exchanged)
    for target, comp in _targets(comps):
        if target.node in lifetimes and target.node not in context.live_out:
            tiles.keep_in_scratch(target, comp, context.buffers.name(target.node))
    staged = _staged(comps, context) if rows_last else {}
    for node, (element, comp) in staged.items():
        tiles.keep_in_scratch(element, comp, f"{context.buffers.name(node)}_tile")
    outward = [node for node, (_, comp) in staged.items() if node in comp.written]
    inward = [node for node in staged if node not in outward]

    kernel = Kernel(_describe_kernel(comps, context), rows, shape.length, rows_last, shape.threads)
    needs_memory = set(_live_out(comps, context)) | set(lifetimes)
    builder = KernelBuilder(kernel, tiles, context, needs_memory)
    if inward:
        kernel.stages.append(Stage("Transpose in", [tiles.staging(x, True) for x in inward]))
    for stage in stages:
        routine = fourier_stage if stage[0].is_strided else lane_routine
        build = {Kind.PRODUCT: products, Kind.ROUTINE: routine}.get(stage[0].kind, nest)
        kernel.stages += build(stage, builder, _describe_stage(stage))
    if outward:
        kernel.stages.append(Stage("Transpose out", [tiles.staging(x, False) for x in outward]))
    builder.finish()
    kernel.repeat = context.repeat
    plan_kernel(kernel)
    context.machine.finish(kernel, comps, list(builder.packed.values()))
    return kernel


def _targets(comps: list[Computation]) -> list[tuple[Element, Computation]]:
    return [(target, comp) for comp in comps for target in comp.targets]


def _live_out(comps: list[Computation], context: KernelContext) -> list[Node]:
    return [y for comp in comps for y in comp.written if y in context.live_out]


def _lifetimes(stages: list[list[Computation]], edges: list[Edge]) -> dict[Node, tuple[int, int]]:
    """The first and the last stage of each node that is read after the stage that writes it."""
    number = {comp: count for count, stage in enumerate(stages) for comp in stage}
    lifetimes: dict[Node, tuple[int, int]] = {}
    for writer, reader, read, old in edges:
        if number[writer] != number[reader] and not old:
            node = root(read.node)
            first, last = lifetimes.get(node, (number[writer], number[reader]))
            lifetimes[node] = min(first, number[writer]), max(last, number[reader])
    return lifetimes


def _tile(
    comps: list[Computation], lifetimes: dict[Node, tuple[int, int]], context: KernelContext
) -> tuple[Size | None, TileShape, bool]:
    """The kernel's rows, the shape of its tile, and whether that has the rows last."""
    first, machine = comps[0], context.machine
    if first.row is None:
        return None, machine.tile_shape(comps, False, 0), False
    rows = first.rows
    change: Counter[int] = Counter()
    for node, (start, end) in lifetimes.items():
        change[start] += _row_bytes(node, rows)
        change[end + 1] -= _row_bytes(node, rows)
    peak = max(itertools.accumulate(change[moment] for moment in sorted(change)), default=0)
    within = machine.tile_shape(comps, False, peak)
    if machine.is_isolated(first) or not can_put_rows_last(comps):
        return rows, within, False
    staged, written = _staged(comps, context), {y for comp in comps for y in comp.written}
    wider = peak + sum(_row_bytes(node, rows) for node in staged)
    along = machine.tile_shape(comps, True, wider)
    reads = {(root(x.node), comp.domain) for comp in comps for x in comp.reads}
    passing = ir.byte_count([*lifetimes, *(node for node, _ in reads if node in lifetimes)])
    outside = ({node for node, _ in reads} - written | written & context.live_out) - staged.keys()
    first_time = time_within_rows(comps, staged) + costs.in_scratch(passing, peak * within.length)
    last_time = time_along_rows(comps, along.length, outside)
    last_time += costs.in_scratch(passing + 2 * ir.byte_count(staged), wider * along.length)
    options = {
        "a row in each lane": ((along, True), costs.Estimate(last_time)),
        "lanes within a row": ((within, False), costs.Estimate(first_time)),
    }
    heaviest = max(comps, key=lambda comp: estimate(comp.work))
    return rows, *costs.cheapest(f"The tile for {heaviest.written[0].type}", heaviest.node, options)


def _row_bytes(node: Node, rows: Size) -> int:
    return estimate(product(node.shape)) * node.dtype.itemsize // max(1, estimate(rows))


def _staged(
    comps: list[Computation], context: KernelContext
) -> dict[Node, tuple[Element, Computation]]:
    """The arrays that are transposed on their way in or out, each with one of its uses."""
    widest, written = (context.machine.widest_staged, {y for comp in comps for y in comp.written})
    written |= context.changed
    suited = [(y, comp) for y, comp in _targets(comps) if wants_staging(y, comp, widest)]
    counts = Counter(y.node for y, _ in suited if y.node not in context.changed)
    outward = {
        y.node: (y, comp)
        for y, comp in suited
        if y.node in context.live_out and counts[y.node] == context.writers[y.node]
    }
    return outward | {
        root(read.node): (read, comp)
        for comp in comps
        if not comp.is_strided  # which transposes as it loads
        for read in comp.reads
        if root(read.node) not in written and wants_staging(read, comp, widest)
    }


def _describe_kernel(comps: list[Computation], context: KernelContext) -> str:
    results = dict.fromkeys(_live_out(comps, context))
    return _some([f"{context.buffers.name(node)}: {node.type}" for node in results], 8)


def _describe_stage(comps: list[Computation]) -> str:
    """The notable operations of a stage, and its domain."""
    notable = (comp.node.op.name for comp in comps if is_notable(comp.node))
    what = "Products" if comps[0].kind is Kind.PRODUCT else "Elementwise"
    if comps[0].kind is not Kind.PRODUCT:
        what = ", ".join(dict.fromkeys(notable)).capitalize() or what
    return f"{what} over {type_text(comps[0].written[0].dtype, comps[0].domain)}"


def _some(items: list[str], most: int) -> str:
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return ", ".join([*items[:most], *rest])
