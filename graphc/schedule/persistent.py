"""Persistent kernels: a GPU runs a whole loop of several kernels, its *parts*, in one launch.

If the parts are all small, one block runs them in turn. If the large ones go through one *batch* of
rows that never meet, each tile runs the loop as if its rows were the whole batch. It then has its
own copy of what the small parts write. A counter is the same in every tile. A sum over the batch,
such as the adjoint of a shared parameter, is added up once the loop has ended.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from graphc import ir
from graphc.loops import program
from graphc.loops.memory import plan_kernel
from graphc.loops.program import (
    FIRST,
    ROWS,
    Barrier,
    Buffer,
    Choice,
    Item,
    Join,
    Kernel,
    Loop,
    Repeat,
    Role,
    RoutineCall,
    Space,
    Stage,
    Statement,
    own,
)
from graphc.schedule.additivity import additive_buffers, written_by
from graphc.schedule.computations import Computation
from graphc.schedule.phases import is_phased
from graphc.schedule.stages.context import fill, over_buffers
from graphc.schedule.views import root
from graphc_runtime.sizes import Size, estimate, product

FEW_TASKS = 4  # of a small part, which one block takes in turn
MOST_STATEMENTS = 6000  # nvcc takes more than linear time in the length of a kernel
SHARED_COPY = 512  # bytes, up to which a tile's copy of an array lies in shared memory
SHARED_COPIES = 2048  # and all of those
SHARED_ROOM = 46 << 10  # that every device gives a block without being asked, less what is static
LARGEST_COPIES = 1 << 20  # bytes, that each tile would go through at every step
_FOR_ANY_BLOCK = ("copy_matrix", "start_", "settle", "add_run")  # routines, by their first letters

Places = dict[Buffer, tuple[Size, Size] | None]


def row_places(
    comps: list[Computation], inside: set[ir.Node], buffer: Callable[[ir.Node], Buffer]
) -> Places:
    """Where a kernel's rows lie in each array but those that stay `inside` it. None if a tile
    touches more than its own."""
    found: Places = {}
    for comp in comps:
        for element in (*comp.targets, *comp.reads):
            if root(element.node) not in inside:
                array = buffer(element.node)
                is_tiled = comp.row is not None and not comp.halo
                before = element.spans(comp.row or 0, comp.domain) if is_tiled else None
                place = None if before is None else (before, product(element.node.shape))
                found[array] = place if found.get(array, place) == place else None
    return found


def persistent(order: list[Item]) -> list[Item]:
    """The program, with each loop that can be as one kernel."""
    for function in program.functions(order):
        function.body = _merged(function.body, set())
    return _merged(order, set())


def _merged(order: list[Item], later: set[Buffer] | None) -> list[Item]:
    """`later` is what is used after these items. None stands for everything, as in a loop."""
    result: list[Item] = []
    for item in reversed(order):
        if isinstance(item, Repeat):
            merged = _persistent(item, later)
            result.append(merged or item._replace(body=_merged(item.body, None)))
        elif isinstance(item, Choice):
            result.append(item._replace(cases=[_merged(x, later) for x in item.cases]))
        else:
            result.append(item)
        later = None if later is None else later | set(_used([item]))
    return result[::-1]


def _persistent(loop: Repeat, later: set[Buffer] | None) -> Kernel | None:
    every = list(program.items([loop]))
    parts = [item for item in every if isinstance(item, Kernel)]
    if not parts or not all(isinstance(item, Kernel | Repeat | Choice) for item in every):
        return None
    stages = (stage for part in parts for stage in part.all_stages)
    if sum(1 for stage in stages for _ in program.statements(stage.body)) > MOST_STATEMENTS:
        return None
    heaviest = max(parts, key=lambda part: (not _is_small(part), estimate(part.work)))
    threads = {part.threads for part in parts if not _suits_any_block(part)} or {heaviest.threads}
    if len(threads) > 1 or any(part.cleared or _has_own_memory(part) for part in parts):
        return None
    merge = _Merge(loop, parts, None if _is_small(heaviest) else heaviest.rows, threads.pop())
    return merge.kernel(heaviest, later) if merge.is_possible() else None


def _is_small(kernel: Kernel) -> bool:
    return isinstance(kernel.tasks, int) and kernel.tasks <= FEW_TASKS


def _has_own_memory(kernel: Kernel) -> bool:
    """Templates for large work declare shared memory, which would add up in one kernel."""
    comp = kernel.region.comps[0]
    is_plain = comp.kind is ir.Kind.ROUTINE and not (comp.is_strided or is_phased(comp.node))
    return kernel.is_isolated and not is_plain


def _suits_any_block(kernel: Kernel) -> bool:
    every = (x for stage in kernel.all_stages for x in program.statements(stage.body))
    return all(x.routine.startswith(_FOR_ANY_BLOCK) for x in every if isinstance(x, RoutineCall))


class _Merge:
    def __init__(self, loop: Repeat, parts: list[Kernel], batch: Size | None, threads: int) -> None:
        self.loop, self.parts, self.batch, self.threads = loop, parts, batch, threads
        self.tiled = [x for x in parts if batch is not None and x.rows == batch]
        self.small = [x for x in parts if x not in self.tiled]
        self.sums = [join for part in self.tiled for join in part.joins]
        results = [join.result for part in parts for join in part.joins]
        written = [b for part in self.small for b in written_by(part) if _is_outer(b)]
        self.private = [] if batch is None else list(dict.fromkeys([*results, *written]))
        self.additive: set[Buffer] = set()
        # An empty batch gets one tile with no rows, which still counts the steps.
        self.spare: Size = 0 if batch is None or isinstance(batch, int) else 1 // (batch + 1)
        self.copies: dict[Buffer, Buffer] = {}

    def is_possible(self) -> bool:
        if not all(map(_is_small, self.small)):
            return False
        if self.batch is None:
            return True
        is_plain = not any(part.is_isolated for part in self.parts)
        fits = sum(estimate(b.count) * b.dtype.itemsize for b in self.private) <= LARGEST_COPIES
        return is_plain and fits and self._rows_stay_apart() and self._sums_only_add_up()

    def _rows_stay_apart(self) -> bool:
        written = {b for part in self.tiled for b in written_by(part) if _is_outer(b)}
        for buffer in written:
            places = {x.row_places[buffer] for x in self.tiled if buffer in x.row_places}
            if len(places) != 1 or None in places or buffer in self.private:
                return False
        if not written.isdisjoint(_used(self.small)):
            return False
        for item in program.items([self.loop]):
            if isinstance(item, Choice) and item.number in written:
                return False
            if isinstance(item, Repeat) and item.flags and item.flags.buffer in written:
                # Its tiles stop at different steps, so they would disagree on what they share.
                inner = [x for x in program.items(item.body) if isinstance(x, Kernel)]
                if item.flag_count != self.batch or any(x in self.small or x.joins for x in inner):
                    return False
        return True

    def _sums_only_add_up(self) -> bool:
        if any(join.join is not ir.ADD or join.result.dtype.kind != "f" for join in self.sums):
            return False
        additive = additive_buffers(self.small, {join.result for join in self.sums})
        if additive is None:
            return False
        self.additive = additive
        steering = [x for x in program.items([self.loop]) if not isinstance(x, Kernel)]
        read = [
            *program.buffers(s for x in self.tiled for s in x.all_stages),
            *map(_steers, steering),
        ]
        return additive.isdisjoint(read)

    def kernel(self, heaviest: Kernel, later: set[Buffer] | None) -> Kernel:
        scratch = max(estimate(part.scratch_bytes) for part in self.parts)
        scratch, spill = self._place_copies(scratch, _most(x.spill_bytes for x in self.parts))
        is_lasting = {b: later is None or b in later or not _is_temporary(b) for b in self.private}
        joins = [self._join(b) for b in self.private if is_lasting[b]]
        parts = [*self._start(), *self._items([self.loop]), *self._end(joins)]
        rows = None if self.batch is None else self.batch + self.spare
        tile = min(heaviest.tile, self.threads)
        kernel = Kernel(heaviest.description, rows, tile, heaviest.rows_last, self.threads)
        kernel.joins, kernel.depth = joins, self.loop.depth
        plan_kernel(kernel)  # only the partial results, since it has no stages yet
        inner = [x for x in program.items(parts) if isinstance(x, Kernel)]
        kernel.stages, kernel.parts = [s for x in inner for s in x.all_stages], parts
        kernel.tasks = 1 if rows is None else (rows + tile - 1) // tile
        kernel.scratch_bytes, kernel.spill_bytes = scratch, spill
        kernel.repeat, kernel.region = self.loop._replace(body=[]), heaviest.region
        return kernel

    def _place_copies(self, scratch: int, spill: Size) -> tuple[int, Size]:
        """After the parts' own scratch, which they share."""
        partials = (b for x in self.parts for j in x.joins for b in (j.partial, j.error) if b)
        room = min(scratch + SHARED_COPIES, SHARED_ROOM)
        for buffer in (*self.private, *partials):
            size = (buffer.count * buffer.dtype.itemsize + 15) // 16 * 16
            copy = self.copies[buffer] = replace(buffer, name=f"{buffer.name}_own", start=0)
            if isinstance(size, int) and size <= min(SHARED_COPY, room - scratch):
                copy.space, copy.place, scratch = Space.SCRATCH, scratch, scratch + size
            else:
                copy.space, copy.place, spill = Space.SPILL, spill, spill + size
        return scratch, (spill + 63) // 64 * 64

    def _join(self, result: Buffer) -> Join:
        partial = Buffer(f"{result.name}_partial", result.dtype, result.shape, Space.PARTIAL)
        if result not in self.additive:
            return Join(None, result, partial)
        return Join(ir.ADD, result, partial, replace(partial, name=f"{result.name}_error"))

    def _start(self) -> Iterator[Kernel]:
        """Sums so far are counted once: the first tile starts from them, and others from zero."""
        sums = [b for b in self.private if b in self.additive]
        body: list[Statement] = [fill(self.copies[b]) for b in sums]
        body += [_copy(self.copies[b], b) for b in self.private if b not in sums]
        yield from self._step("The tile's own copies", body)
        first: list[Statement] = [_copy(self.copies[b], b) for b in sums]
        once = [Loop(own("once"), FIRST, (1,), Role.SERIAL, first)] if first else []
        yield from self._step("The sums so far, for the first tile", once)

    def _end(self, joins: list[Join]) -> Iterator[Kernel]:
        body: list[Statement] = [
            over_buffers("add_run", partial, error, self.copies[result])
            if error
            else _copy(partial, self.copies[result])
            for _, result, partial, error in joins
        ]
        return self._step("The tile's share of the results", body)

    def _step(self, description: str, body: Sequence[Statement]) -> Iterator[Kernel]:
        if body:
            stage = Stage(description, [*body, Barrier()])
            yield Kernel(description, None, 1, False, self.threads, stages=[stage])

    def _items(self, order: list[Item]) -> list[Item]:
        result: list[Item] = []
        for item in order:
            if isinstance(item, Kernel):
                result += self._part(item)
            elif isinstance(item, Choice):
                number = self.copies.get(item.number, item.number)
                result.append(Choice(number, list(map(self._items, item.cases))))
            elif isinstance(item, Repeat):
                result.append(self._own_flags(item)._replace(body=self._items(item.body)))
        return result

    def _own_flags(self, loop: Repeat) -> Repeat:
        if loop.flags and any(loop.flags.buffer in written_by(part) for part in self.tiled):
            flags = loop.flags._replace(offset=loop.flags.offset + FIRST)
            return loop._replace(flags=flags, flag_count=ROWS - self.spare)
        return loop._replace(flags=_renamed(loop.flags, self.copies))

    def _part(self, part: Kernel) -> Iterator[Kernel]:
        """The block has all of a part's rows, so its partial results are the whole."""
        joins = _renamed(part.joins, self.copies)
        zeros = [fill(b) for join in joins for b in (join.partial, join.error) if b]
        yield from self._step("Start the partial results", zeros)
        stages = [[self._stage(x, part) for x in each] for each in (part.before, part.stages)]
        rows = ROWS - self.spare if part in self.tiled else part.rows
        repeat = _renamed(part.repeat, self.copies)
        yield replace(part, before=stages[0], stages=stages[1], rows=rows, repeat=repeat, joins=[])
        settled = [over_buffers("settle", x.partial, x.error) for x in joins if x.error]
        yield from self._step("Give back what rounding lost", settled)
        results = [_copy(x.result, x.partial) for x in joins]
        yield from self._step("Store the results", results)

    def _stage(self, stage: Stage, part: Kernel) -> Stage:
        every = program.statements(stage.body)
        is_spread = any(isinstance(x, Loop) and x.role is Role.PARALLEL for x in every)
        group = self.threads if stage.group == part.threads and not is_spread else stage.group
        return stage._replace(body=_renamed(stage.body, self.copies), group=group)


def _copy(to: Buffer, source: Buffer) -> RoutineCall:
    return over_buffers("copy_elements", to, source)


def _renamed(value: Any, new: dict[Buffer, Buffer]) -> Any:
    """Statements, or a part of one, with other buffers in the place of some."""
    if isinstance(value, Buffer):
        return new.get(value, value)
    if isinstance(value, list):
        return [_renamed(x, new) for x in value]
    if isinstance(value, dict):
        return {key: _renamed(x, new) for key, x in value.items()}
    is_own = isinstance(value, tuple) and type(value).__module__ == program.__name__
    return type(value)(*(_renamed(x, new) for x in value)) if is_own else value


def _used(order: Sequence[Item]) -> Iterator[Buffer]:
    for item in program.items(order):
        if isinstance(item, Kernel):
            yield from program.buffers(item.all_stages)
            yield from (join.result for join in item.joins)
        elif isinstance(item, program.Invocation):
            yield from (access.buffer for access in item.arguments)
        elif isinstance(item, program.LibraryCall):
            yield from (access.buffer for access in item.arrays)
        repeat = item.repeat if isinstance(item, Kernel) else item
        yield from filter(None, [_steers(repeat)])


def _steers(item: Item | None) -> Buffer | None:
    if isinstance(item, Repeat) and item.flags:
        return item.flags.buffer
    return item.number if isinstance(item, Choice) else None


def _is_outer(buffer: Buffer) -> bool:
    return buffer.space in (Space.TEMPORARY, Space.RESULT)


def _is_temporary(buffer: Buffer) -> bool:
    return buffer.space is Space.TEMPORARY


def _most(sizes: Iterable[Size]) -> Size:
    """Sizes have no maximum, so named ones are added up."""
    distinct = list(dict.fromkeys(sizes))
    fixed = max((x for x in distinct if isinstance(x, int)), default=0)
    return sum((x for x in distinct if not isinstance(x, int)), fixed)
