"""Why a kernel was not fused with the one before it, read off the edges of the schedule."""

from collections import defaultdict
from collections.abc import Iterator

from graphc import ir
from graphc.ir import Kind, Node
from graphc.report.formatting import counted
from graphc.report.lines import Lines
from graphc.report.work import computation_name
from graphc.schedule.computations import Computation
from graphc.schedule.fusion import FEWEST_ROWS, Edge, stays_in_row
from graphc.schedule.regions import Region
from graphc_runtime.sizes import Size

_LOOPS = (Kind.LOOP, Kind.SWITCH, Kind.CALL)
_SMALL = f"has no axis of {FEWEST_ROWS} or more"


class Reasons:
    """For the regions of one schedule."""

    def __init__(self, region: Region, lines: Lines) -> None:
        self._lines, self._isolated = lines, region.isolated
        self._edges: dict[Computation, list[Edge]] = defaultdict(list)
        for edge in region.edges:
            self._edges[edge.reader].append(edge)
            self._edges[edge.writer].append(edge)

    def why_apart(self, region: Region) -> str:
        """For any kernel but the program's first."""
        if region.number == 0:
            return f"It starts the body of {self.loop(region.enclosing[-1])}, which runs by itself."
        before, after = region.groups[region.number - 1], region.comps
        first, second = before[0], after[0]
        if first.kind in _LOOPS:
            return f"It is outside {self._computation(first)}, which runs by itself."
        for comp in (second, first):
            if comp in self._isolated:
                return self._why_isolated(comp)
        members = set(before)
        for comp in after:
            for edge in self._edges[comp]:
                if edge.writer in members and not self._is_fused(edge):
                    return f"It {self._need(edge)}"
        if _rows(first) != _rows(second):
            return self._other_rows(first, second)
        if first.level == second.level:
            return "Together they would take too long to compile; arrays make less code than loops."
        # A level is only ever reached through an unfused edge from the level before it.
        edge = next(x for x in self._needs_of_region(after) if x.writer.level >= first.level)
        subject = "It" if edge.reader in after else "It shares its rows with work that"
        return f"{subject} {self._need(edge)}"

    def loop(self, node: Node) -> str:
        if node.op is ir.CALL:
            return self._at(f"the calls of {ir.printable(node.params.name)}", node)
        return self._at(f"the {'branch' if node.op is ir.SWITCH else 'loop'}", node)

    def _is_fused(self, edge: Edge) -> bool:
        return stays_in_row(edge) and self._isolated.isdisjoint((edge.writer, edge.reader))

    def _needs_of_region(self, comps: list[Computation]) -> Iterator[Edge]:
        """The unfused edges into these computations, then into all that pass rows to or from
        them."""
        pending, seen = list(comps), set(comps)
        for comp in pending:
            for edge in self._edges[comp]:
                other = edge.writer if edge.reader is comp else edge.reader
                if not self._is_fused(edge):
                    yield from [edge] if edge.reader is comp else []
                elif other not in seen:
                    seen.add(other)
                    pending.append(other)

    def _why_isolated(self, comp: Computation) -> str:
        what = self._computation(comp)
        what = what[0].upper() + what[1:]
        if comp.kind is Kind.PRODUCT:
            return f"{what} is large enough to be faster in a kernel of its own."
        if getattr(comp.node.op, "block_axes", 0) == 1:
            return f"{what} needs whole rows, so it has a kernel to itself."
        return (
            f"{what} needs whole matrices, so it has a kernel to itself. "
            "Only those of a fixed size are fused, and larger ones only in a batch."
        )

    def _other_rows(self, first: Computation, second: Computation) -> str:
        if first.row is None or second.row is None:
            whole, tiled = ("That", "this") if first.row is None else ("This", "that")
            rows = counted(_rows(first) or _rows(second) or 0, "row")
            return f"{whole} one is not tiled, and runs once; {tiled} one goes through {rows}."
        return (
            f"It goes through {counted(_rows(second) or 0, 'row')}, and that one through "
            f"{counted(_rows(first) or 0, 'row')}. Only work on equally many rows shares a kernel."
        )

    def _need(self, edge: Edge) -> str:
        """What the reader needs that a tile of the writer's cannot give, as a predicate."""
        writer, reader, read, old = edge
        what = self._computation(writer)
        if old:
            return f"changes in place an array that {what} must have read first."
        if writer in self._isolated:
            return f"needs {what}, which runs by itself."
        for comp in (writer, reader):
            if comp.row is None and comp.kind is Kind.RECURRENCE:
                needs = f"needs {what}" if comp is writer else f"holds {self._computation(reader)}"
                return f"{needs}, which runs in order along its axis and so cannot be tiled."
        if writer.row is None:
            return f"needs {what}, which {_SMALL} and is computed once, not for each tile."
        rows = counted(writer.domain[writer.row], "row")
        if writer.row in writer.summed_axes:
            is_second_pass = writer.kind is Kind.REDUCE and _rows(reader) == _rows(writer)
            advice = " To save a pass, use it only on the results of sums." * is_second_pass
            return f"needs {what}, which is not finished until all {rows} have been seen.{advice}"
        if reader.row is None:
            return f"{_SMALL}, so it runs once, when all {rows} of {what} are ready."
        if writer.target.spans(writer.row, writer.domain) is None:
            return (
                f"needs {what}, which is put together from parts along its rows. "
                "To fuse them, work on the parts and join the results."
            )
        axis = (
            read.at[writer.target.at.index(ir.along(writer.row))]
            if read.node is writer.node or (writer.is_strided and read.node in writer.written)
            else None
        )
        if axis and axis.is_computed:
            return (
                f"picks rows of {what} by index, so it may need any of them. "
                "To fuse them, index first and compute afterwards."
            )
        if axis and reader.row in axis.axes:
            return (
                f"reads a shifted or sliced part of {what}, so a tile would need rows of other "
                "tiles, which it cannot compute again here at a profit. To fuse them, slice first "
                "and compute afterwards."
            )
        if axis is None:
            return f"reads {what} through a reshape that regroups its {rows}."
        if not axis.terms:
            return f"uses one row of {what} for all of its own, so that row must be ready first."
        return (
            f"is tiled along another axis than {what}, so each of its tiles needs all {rows} of "
            "that. Look for a transpose, a broadcast or a product along those rows."
        )

    def _computation(self, comp: Computation) -> str:
        if comp.kind in _LOOPS:
            return self.loop(comp.node)
        name = computation_name(comp)
        return self._at(f"the {name}" if " " in name else f"the `{name}`", comp.node)

    def _at(self, what: str, node: Node) -> str:
        line = self._lines.near(node)
        return f"{what} at {line}" if line else what


def _rows(comp: Computation) -> Size | None:
    return None if comp.row is None else comp.rows
