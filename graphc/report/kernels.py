"""What every report says of a kernel: its lines, tile, work, and why it stands apart."""

from collections import Counter
from typing import NamedTuple

from graphc import ir
from graphc.codegen.launch_plans import launch_plan
from graphc.ir import Kind
from graphc.loops import program
from graphc.report import work
from graphc.report.formatting import amount, counted, some
from graphc.report.fusion import Reasons
from graphc.report.lines import Line, Lines
from graphc.report.subject import Device, Subject
from graphc.schedule.regions import Region
from graphc_runtime.cuda.architectures import ARCHITECTURES, WARP
from graphc_runtime.cuda.plan import Delegate, Launch
from graphc_runtime.sizes import Size, estimate, product


class KernelSummary(NamedTuple):
    """The figures are for one run, or for one step of a loop that the kernel holds."""

    number: int
    kernel: program.Kernel
    region: Region
    operations: list[work.Operation]
    lines: list[Line]  # those with the most arithmetic first
    arithmetic: Size
    read: Size
    written: Size
    loops: list[str]  # around it, the outermost first
    apart: str  # why it is not fused with the kernel before

    @property
    def description(self) -> str:
        return ir.printable(self.kernel.description)


def summaries(subject: Subject, lines: Lines) -> list[KernelSummary]:
    found, reasons, counted_already = [], {}, set()
    for number, kernel in enumerate(subject.program.kernels if subject.program else []):
        region = kernel.region
        assert region is not None
        if id(region.edges) not in reasons:
            reasons[id(region.edges)] = Reasons(region, lines)
        why, operations = reasons[id(region.edges)], work.operations(region)
        ranked = _ranked_lines(operations, region, lines)
        total: Size = sum(operation.arithmetic for operation in operations)
        loops = list(map(why.loop, region.enclosing))
        read, written = work.traffic(region)
        if id(region.comps) in counted_already:
            operations, total, read, written = [], 0, 0, 0
            apart = "It is another phase of the same routine, or another way to do it."
        else:
            apart = why.why_apart(region) if number else ""
        counted_already.add(id(region.comps))
        found.append(
            KernelSummary(
                number, kernel, region, operations, ranked, total, read, written, loops, apart
            )
        )
    return found


def _ranked_lines(operations: list[work.Operation], region: Region, lines: Lines) -> list[Line]:
    weights: Counter[Line] = Counter()
    for operation in operations:
        if line := lines.near(operation.node):
            weights[line._replace(function="")] += estimate(operation.arithmetic)  # lambdas too
    own = [line for line, _ in weights.most_common()]
    return own or [line for loop in region.enclosing[-1:] if (line := lines.of(loop))]


def is_tiled(kernel: program.Kernel) -> bool:
    """A routine on one matrix counts as one row, but has no rows to speak of."""
    return kernel.region is not None and kernel.region.comps[0].row is not None


def facts(
    subject: Subject, found: list[KernelSummary], device: Device | None
) -> list[dict[str, str]]:
    """For each kernel, a phrase under each label."""
    tables = [_facts(summary, device is not None) for summary in found]
    if device and subject.program:
        plan = launch_plan(subject.program).fitted(device.architecture)
        for table, launch in zip(tables, plan.launches, strict=False):
            table |= _launch_facts(launch, device)
        for delegate in (x for x in plan.items(plan.order) if isinstance(x, Delegate)):
            for word, way in ("with", delegate.commands), ("without", delegate.otherwise):
                for number in (x for x in plan.items(way) if isinstance(x, int)):
                    if number < len(tables):  # the others only fill tables of addresses
                        tables[number]["launched"] = f"only {word} {delegate.library}"
    for table, summary in zip(tables, found, strict=True):
        if summary.apart:
            table[f"not fused with {summary.number - 1}"] = summary.apart
    return tables


def _facts(summary: KernelSummary, is_gpu: bool) -> dict[str, str]:
    table = {}
    if summary.loops:
        table["runs"] = _runs(summary)
    table["tile"] = _tile(summary, is_gpu)
    kinds = work.arithmetic(summary.operations)
    parts = some([f"{name} {amount(count)}" for name, count in kinds.items()], 4)
    table["operations"] = f"{amount(summary.arithmetic)} ({parts})" if kinds else "copies"
    if (comp := summary.region.comps[0]).kind is Kind.ROUTINE and comp in summary.region.isolated:
        count = f"about {amount(summary.arithmetic)}" if kinds else "not counted"
        data = comp.node.operands[0 if comp.is_strided else -1]
        what = ir.printable(f"{comp.node.op.name} of {data.type}")
        table["operations"] = f"{count} ({what})"
    read, written = (amount(x, "B") for x in (summary.read, summary.written))
    table["bytes moved"] = f"{read} read, {written} written"
    if not summary.operations and comp in summary.region.isolated:
        del table["operations"], table["bytes moved"]
    return table


def _runs(summary: KernelSummary) -> str:
    where = ", in ".join(reversed(summary.loops))
    if (innermost := summary.region.enclosing[-1]).op is ir.CALL:
        return f"once for each of {where}; figures are for one"
    if innermost.op is ir.SWITCH:
        return f"only when it takes {where}"
    if summary.kernel.parts:
        return f"once, for all of {where}; figures are for one step of its heaviest part"
    whole = "each tile runs all of" if is_tiled(summary.kernel) else "once, for all of"
    how = whole if summary.kernel.repeat else "once for each step of"
    return f"{how} {where}; figures are for one step"


def _tile(summary: KernelSummary, is_gpu: bool) -> str:
    kernel, parts = summary.kernel, ["none; it runs whole"]
    if is_gpu and summary.region.comps[0].is_strided:
        parts = ["a few transforms in each block"]
    elif is_gpu and kernel.is_isolated and kernel.rows not in (None, 1) and not is_tiled(kernel):
        parts = ["a piece of the work in each block"]
    elif kernel.rows is not None and is_tiled(kernel):
        is_whole = isinstance(kernel.rows, int) and kernel.rows <= kernel.tile
        rows = counted(kernel.rows, "row")
        parts = [f"{rows} at once" if is_whole else f"{kernel.tile:,} of {rows} at a time"]
        parts[0] += _row_axis(summary.region)
        parts += ["a row in each lane"] * kernel.rows_last
        if extra := max(comp.halo.extra if comp.halo else 0 for comp in summary.region.comps):
            parts.append(f"with a halo of {counted(extra, 'row')}")
    if kernel.scratch_bytes != 0:
        scratch = amount(kernel.scratch_bytes, "B")
        parts.append(f"{scratch} of scratch for each {'block' if is_gpu else 'thread'}")
    return ", ".join(parts)


def _row_axis(region: Region) -> str:
    """Where the rows are, if that is not the first axis of the kernel's largest array."""
    places = [
        (comp.node, axis)
        for comp in region.comps
        for axis, index in enumerate(comp.target.at)
        if comp.row in index.axes
    ]
    node, axis = max(places, key=lambda x: estimate(product(x[0].shape)), default=(None, 0))
    return ir.printable(f" (axis {axis} of {node.type})") if node and axis else ""


def _launch_facts(launch: Launch, device: Device) -> dict[str, str]:
    table = {"launch": f"up to {counted(launch.blocks, 'block')} of {launch.threads} threads"}
    if launch.bytes_per_block != 0:
        table["launch"] += f", each with {amount(launch.bytes_per_block, 'B')} of workspace"
    table["resources"] = _resources(device, launch.name, launch.shared_bytes)
    table |= _occupancy(launch, device)
    if join := launch.join:
        blocks = f"{counted(join.blocks, 'block')} of {join.threads} threads"
        table[f"then {join.name}"] = f"{blocks}; {_resources(device, join.name, 0)}"
    return table


def _occupancy(launch: Launch, device: Device) -> dict[str, str]:
    """The share of a multiprocessor's warps that the kernel's blocks can keep at work."""
    usage, multiprocessor = device.usage.get(launch.name), ARCHITECTURES.get(device.architecture)
    if usage is None or multiprocessor is None:
        return {}
    shared_bytes = launch.shared_bytes + usage.shared_bytes
    blocks = multiprocessor.resident_blocks(launch.threads, usage.registers, shared_bytes)
    warps, most = blocks * -(-launch.threads // WARP), multiprocessor.threads // WARP
    room = f"a multiprocessor holds {counted(blocks, 'block')}, {warps} of its {most} warps"
    return {"occupancy": f"{warps / most:.0%}: {room}"}


def _resources(device: Device, name: str, dynamic_bytes: int) -> str:
    if (usage := device.usage.get(name)) is None:
        return f"{amount(dynamic_bytes, 'B')} of shared memory, and any that is static"
    return (
        f"{amount(dynamic_bytes + usage.shared_bytes, 'B')} of shared memory, "
        f"{usage.registers} registers, {usage.stack_bytes} B of stack, "
        f"{usage.spill_store_bytes} B spilled and {usage.spill_load_bytes} B reloaded"
    )
