"""One kernel from its computations: the layout of its tile, then each stage."""

import itertools
from collections import Counter

from graphc.ir import Kind, Node
from graphc.loops.memory import plan_kernel
from graphc.loops.program import Kernel, Stage
from graphc.schedule import fusion
from graphc.schedule.computations import Computation, is_notable, root
from graphc.schedule.fusion import Edge
from graphc.schedule.machines.machine import TileShape
from graphc.schedule.stages.context import KernelBuilder, KernelContext
from graphc.schedule.stages.nests import nest
from graphc.schedule.stages.products import products
from graphc.schedule.stages.routines import routine_kernel
from graphc.schedule.tiles import Tiles, puts_rows_last, wants_staging
from graphc.schedule.views import Element
from graphc_runtime.dtypes import type_text
from graphc_runtime.sizes import Size, estimate, product


def build_kernel(comps: list[Computation], edges: list[Edge], context: KernelContext) -> Kernel:
    """`edges` are those between the kernel's own computations."""
    if comps[0].kind is Kind.ROUTINE:
        return routine_kernel(comps[0], context)
    stages = fusion.stages(comps, edges, context.live_out, context.budget.nest_cost)
    lifetimes = _lifetimes(stages, edges)
    rows, shape, rows_last = _tile(comps, lifetimes, context)
    tiles = Tiles(rows, shape, rows_last, context.buffers.buffer)
    for comp in comps:
        if comp.node in lifetimes and comp.node not in context.live_out:
            tiles.keep_in_scratch(comp.target, comp, context.buffers.name(comp.node))
    staged = _staged(comps, context) if rows_last else {}
    for node, (element, comp) in staged.items():
        tiles.keep_in_scratch(element, comp, f"{context.buffers.name(node)}_tile")
    outward = [node for node, (_, comp) in staged.items() if comp.node is node]
    inward = [node for node in staged if node not in outward]

    kernel = Kernel(_describe_kernel(comps, context), rows, shape.length, rows_last, shape.threads)
    needs_memory = {comp.node for comp in comps if comp.node in context.live_out} | set(lifetimes)
    builder = KernelBuilder(kernel, tiles, context, needs_memory)
    if inward:
        kernel.stages.append(Stage("Transpose in", [tiles.staging(x, True) for x in inward]))
    for stage in stages:
        build = products if stage[0].kind is Kind.PRODUCT else nest
        kernel.stages += build(stage, builder, _describe_stage(stage))
    if outward:
        kernel.stages.append(Stage("Transpose out", [tiles.staging(x, False) for x in outward]))
    builder.finish()
    kernel.repeat = context.repeat
    plan_kernel(kernel)
    context.machine.finish(kernel, comps, list(builder.packed.values()))
    return kernel


def _lifetimes(stages: list[list[Computation]], edges: list[Edge]) -> dict[Node, tuple[int, int]]:
    """The first and the last stage of each node that is read after the stage that writes it."""
    number = {comp: count for count, stage in enumerate(stages) for comp in stage}
    lifetimes: dict[Node, tuple[int, int]] = {}
    for writer, reader, _, old in edges:
        if number[writer] != number[reader] and not old:
            first, last = lifetimes.get(writer.node, (number[writer], number[reader]))
            lifetimes[writer.node] = min(first, number[writer]), max(last, number[reader])
    return lifetimes


def _tile(
    comps: list[Computation], lifetimes: dict[Node, tuple[int, int]], context: KernelContext
) -> tuple[Size | None, TileShape, bool]:
    """The kernel's rows, the shape of its tile, and whether that has the rows last."""
    first, machine = comps[0], context.machine
    if first.row is None:
        return None, machine.tile_shape(comps, False, 0), False
    rows = first.domain[first.row]
    change: Counter[int] = Counter()
    for node, (start, end) in lifetimes.items():
        change[start] += _row_bytes(node, rows)
        change[end + 1] -= _row_bytes(node, rows)
    peak = max(itertools.accumulate(change[moment] for moment in sorted(change)), default=0)
    rows_last = puts_rows_last(comps) and not machine.is_isolated(first)
    if rows_last:
        peak += sum(_row_bytes(node, rows) for node in _staged(comps, context))
    return rows, machine.tile_shape(comps, rows_last, peak), rows_last


def _row_bytes(node: Node, rows: Size) -> int:
    return estimate(product(node.shape)) * node.dtype.itemsize // max(1, estimate(rows))


def _staged(
    comps: list[Computation], context: KernelContext
) -> dict[Node, tuple[Element, Computation]]:
    """The arrays that are transposed on their way in or out, each with one of its uses."""
    widest, written = (context.machine.widest_staged, {comp.node for comp in comps})
    written |= context.changed
    suited = [comp for comp in comps if wants_staging(comp.target, comp, widest)]
    suited = [comp for comp in suited if comp.node not in context.changed]
    counts = Counter(comp.node for comp in suited)
    outward = {
        comp.node: (comp.target, comp)
        for comp in suited
        if comp.node in context.live_out and counts[comp.node] == context.writers[comp.node]
    }
    return outward | {
        root(read.node): (read, comp)
        for comp in comps
        for read in comp.reads
        if root(read.node) not in written and wants_staging(read, comp, widest)
    }


def _describe_kernel(comps: list[Computation], context: KernelContext) -> str:
    results = dict.fromkeys(comp.node for comp in comps if comp.node in context.live_out)
    return _some([f"{context.buffers.name(node)}: {node.type}" for node in results], 8)


def _describe_stage(comps: list[Computation]) -> str:
    """The notable operations of a stage, and its domain."""
    notable = (comp.node.op.name for comp in comps if is_notable(comp.node))
    what = "Products" if comps[0].kind is Kind.PRODUCT else "Elementwise"
    if comps[0].kind is not Kind.PRODUCT:
        what = ", ".join(dict.fromkeys(notable)).capitalize() or what
    return f"{what} over {type_text(comps[0].node.dtype, comps[0].domain)}"


def _some(items: list[str], most: int) -> str:
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return ", ".join([*items[:most], *rest])
