"""The host's side of a loop program for a GPU: its launches, and what each kernel receives."""

from dataclasses import replace

from graphc.loops import program
from graphc.loops.program import Buffer, Kernel, Program, Space
from graphc_runtime.cuda.architectures import SMALLEST
from graphc_runtime.cuda.plan import (
    CLEAR,
    GATE,
    Choose,
    Clear,
    Delegate,
    Invoke,
    Item,
    JoinLaunch,
    Launch,
    LibraryCall,
    Plan,
    Pointer,
    Repeat,
)
from graphc_runtime.sizes import Size, names, substitute

JOIN_THREADS, JOIN_COLUMNS = 1024, 32  # a joining block has a row of threads for each few tasks
OUTSIDE = (Space.ARGUMENT, Space.RESULT, Space.CONSTANT)
MOST_PARAMETERS = 4096 - 96  # nvcc allows 32,764 bytes, and the last parameter needs some
_FEW_PARAMETERS = 200  # of 16 bytes each, they fit the 4 KiB that every GPU allows


def launch_plan(loops: Program) -> Plan:
    launches = [_launch(kernel, number) for number, kernel in enumerate(loops.kernels)]
    numbers = {kernel: _with_tables(launches, n) for n, kernel in enumerate(loops.kernels)}
    functions = program.functions(loops.order)

    def items(order: list[program.Item]) -> tuple[Item, ...]:
        return tuple(y for x in order for y in (numbers[x] if isinstance(x, Kernel) else [item(x)]))

    def item(x: program.Item) -> Item:
        if isinstance(x, program.Invocation):
            first, pointers = min(_positions(x.function.arrays)), tuple(map(_pointer, x.arguments))
            return Invoke(functions.index(x.function), first, pointers)
        if isinstance(x, program.Choice):
            return Choose(_pointer(program.Access(x.number)), tuple(map(items, x.cases)))
        if isinstance(x, program.LibraryCall):
            pointers = tuple(map(_pointer, x.arrays))
            return LibraryCall(x.routine, x.dtype.name, tuple(x.numbers), pointers)
        if isinstance(x, program.Delegate):
            return Delegate(x.library, items(x.commands), items(x.otherwise))
        assert isinstance(x, program.Repeat)
        flags = x.flags.buffer.place if x.flags else None
        return Repeat(x.length, flags, x.flag_count, items(x.body))

    tables = list(map(table_of, launches))
    tabled = {array for table in tables for array in table}
    plan = Plan(
        launches=tuple(launches),
        order=items(loops.order),
        depth=loops.depth,
        temporary_bytes=loops.temporary_bytes + 256 * -(-max(map(len, tables), default=0) // 32),
        streamable=frozenset(_positions([*loops.row_by_row])) - tabled,
        functions=tuple(items(function.body) for function in functions),
        pointers=loops.pointers,
        histories=tuple(loops.histories),
    )
    needs = {CLEAR.name: any(x.clears for x in launches), GATE.name: gated_launches(plan)}
    helpers = frozenset(name for name, is_needed in needs.items() if is_needed)
    return replace(plan, scalars=_scalars(loops, plan) - tabled, helpers=helpers)


def table_of(launch: Launch) -> list[int]:
    """If its arrays and its join's are too many to be parameters, those arrays. Their addresses are
    then in a table, which follows the program's temporaries."""
    arrays = launch.arrays | (launch.join.arrays if launch.join else frozenset())
    return sorted(arrays) if len(arrays) > MOST_PARAMETERS else []


def _with_tables(launches: list[Launch], number: int) -> list[int]:
    """The launches that fill this one's table, which are added to the list, and then itself."""
    launch, first = launches[number], len(launches)
    if table := table_of(launch):
        join = launch.join and launch.join._replace(parameters=())
        launches[number] = replace(launch, parameters=(), join=join)
    for start in range(0, len(table), MOST_PARAMETERS):
        name, part = f"graphc_table_{len(launches)}", tuple(table[start : start + MOST_PARAMETERS])
        about = f"the addresses of {launch.name}'s arrays"
        launches.append(Launch(name, about, 1, 0, 1, None, 0, (), None, frozenset(), part))
    return [*range(first, len(launches)), number]


def exported_plan(loops: Program) -> Plan:
    """For any GPU, with no library, and with all its arguments on the device."""
    plan = launch_plan(loops).with_libraries(lambda library: False).fitted(None)
    return replace(plan, scalars=frozenset())


def gated_launches(plan: Plan) -> set[int]:
    """Those in loops that flags end, which the host may queue ahead."""
    loops = (x for x in plan.items(plan.order) if isinstance(x, Repeat) and x.flags is not None)
    return {x for loop in loops for x in plan.items(loop.body) if isinstance(x, int)}


def outside_buffers(kernel: Kernel) -> list[Buffer]:
    """The arrays of the call that it touches, the flags and numbers that it reads included."""
    found = program.buffers(kernel.all_stages)
    for item in (kernel, *program.items(kernel.parts)):
        loop = item.repeat if isinstance(item, Kernel) else item
        if isinstance(loop, program.Repeat) and loop.flags:
            found.append(loop.flags.buffer)
        elif isinstance(item, program.Choice):
            found.append(item.number)
    return [buffer for buffer in found if buffer.space in OUTSIDE]


def overflowing(kernel: Kernel) -> list[Buffer]:
    """The scratch for which some GPUs have no room in shared memory."""
    return [x for x in _scratch(kernel) if _end(x) > SMALLEST.scratch_bytes]


def overflow_start(kernel: Kernel) -> int:
    return min(_number(buffer.place) for buffer in overflowing(kernel))


def position(buffer: Buffer) -> int:
    """Of one that is outside the workspace, among the call's arrays."""
    return _number(buffer.place)


def bytes_per_block(kernel: Kernel) -> Size:
    return kernel.partial_bytes + kernel.spill_bytes


def _scalars(loops: Program, plan: Plan) -> frozenset[int]:
    crowded = {
        x for each in plan.launches if len(each.arrays) > _FEW_PARAMETERS for x in each.arrays
    }
    arguments = (x for x in loops.arrays if x.space is Space.ARGUMENT)
    words = [x for x in arguments if not x.shape and x.dtype.itemsize <= 8]
    return frozenset(_positions(words)) - crowded - plan.addressed()


def _launch(kernel: Kernel, number: int) -> Launch:
    arrays, join = _positions(outside_buffers(kernel)), None
    if results := [join.result for join in kernel.joins]:
        columns: Size = sum((x.count + JOIN_COLUMNS - 1) // JOIN_COLUMNS for x in results)
        joined = _positions(results)
        join = JoinLaunch(f"join_{number}", JOIN_THREADS, columns, frozenset(joined), joined)
    partials = kernel.partial_bytes if kernel.has_shared_partials else 0
    return Launch(
        name=f"kernel_{number}",
        description=kernel.description,
        threads=kernel.threads,
        shared_bytes=_number(kernel.scratch_bytes + partials),
        blocks=kernel.tasks,
        rows=kernel.rows,
        bytes_per_block=bytes_per_block(kernel),
        clears=tuple(map(_clear, kernel.cleared)),
        join=join,
        arrays=frozenset(arrays),
        parameters=arrays,
        lesser=_lesser(kernel),
    )


def _lesser(kernel: Kernel) -> tuple[tuple[int, int], ...]:
    """The partial results are the first to leave shared memory, and then the end of the scratch."""
    scratch, ways = _number(kernel.scratch_bytes), []
    if kernel.has_shared_partials:
        ways.append((scratch, 0))
    if scratch > SMALLEST.scratch_bytes:
        kept = max(
            (x for x in map(_end, _scratch(kernel)) if x <= SMALLEST.scratch_bytes), default=0
        )
        rest = scratch - overflow_start(kernel) if overflowing(kernel) else 0
        ways.append((kept, rest + -rest % 16))
    return tuple(ways)


def _scratch(kernel: Kernel) -> list[Buffer]:
    if _number(kernel.scratch_bytes) <= SMALLEST.scratch_bytes:
        return []
    return [x for x in program.buffers(kernel.all_stages) if x.space is Space.SCRATCH]


def _end(buffer: Buffer) -> int:
    return _number(buffer.place + buffer.count * buffer.dtype.itemsize)


def _number(size: Size) -> int:
    assert isinstance(size, int)
    return size


def _clear(buffer: Buffer) -> Clear:
    return Clear(*_start(buffer), buffer.count * buffer.dtype.itemsize)


def _pointer(access: program.Access) -> Pointer:
    """Its offset is affine in the step and the slot of the innermost loop, and knows no other."""
    (array, start), offset = _start(access.buffer), access.offset * access.buffer.dtype.itemsize
    counters = [name for name in names(offset) if isinstance(name, program.OwnName)]
    first = substitute(offset, dict.fromkeys(counters, 0))
    per_step, per_slot = (
        substitute(offset, {name: int(name.startswith(stem)) for name in counters}) - first
        for stem in ("step", "slot")
    )
    return Pointer(array, start + first, per_step, per_slot)


def _start(buffer: Buffer) -> tuple[int | None, Size]:
    """The array in which it lies, or None for the workspace, and at which byte."""
    if buffer.space is Space.TEMPORARY:
        return None, buffer.place
    (position,) = _positions([buffer])
    return position, buffer.start * buffer.dtype.itemsize


def _positions(buffers: list[Buffer]) -> tuple[int, ...]:
    return tuple(sorted({position(b) for b in buffers if b.space in OUTSIDE}))
