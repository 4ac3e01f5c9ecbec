"""A CUDA source: a kernel for each of the program's, one more for each that has partial results to
join, and the list of their launches."""

from graphc import ir
from graphc.codegen.source import Source
from graphc.codegen.statements import Dialect, indented
from graphc.loops import program
from graphc.loops.program import Argument, Buffer, Kernel, Program, RoutineCall, Space, Stage, own
from graphc_runtime.cuda.plan import (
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
from graphc_runtime.toolchain.nvcc import ASKS_TO_FLUSH

CUDA = Dialect(
    counter="Index", pointers="{{{1}}}", leader="threadIdx.x % GROUP == 0", has_atomics=True
)
JOIN_THREADS, JOIN_COLUMNS = 1024, 32  # a joining block has a row of threads for each few tasks
_OPENING = ("const Call *call = &parameters;",)
_OUTSIDE = (Space.ARGUMENT, Space.RESULT, Space.CONSTANT)


@ir.as_a_pass("printing")
def cuda_source(loops: Program, linkage: str = 'extern "C"', flushes: bool = False) -> str:
    return _CudaSource(loops, linkage).text(flushes)


def launch_plan(loops: Program) -> Plan:
    launches = tuple(_launch(kernel, number) for number, kernel in enumerate(loops.kernels))
    numbers = {kernel: number for number, kernel in enumerate(loops.kernels)}
    functions = program.functions(loops.order)

    def item(x: program.Item) -> Item:
        if isinstance(x, Kernel):
            return numbers[x]
        if isinstance(x, program.Invocation):
            first, pointers = min(_positions(x.function.arrays)), tuple(map(_pointer, x.arguments))
            return Invoke(functions.index(x.function), first, pointers)
        if isinstance(x, program.Choice):
            cases = tuple(tuple(map(item, case)) for case in x.cases)
            return Choose(_pointer(program.Access(x.number)), cases)
        if isinstance(x, program.LibraryCall):
            pointers = tuple(map(_pointer, x.arrays))
            return LibraryCall(x.routine, x.dtype.name, tuple(x.numbers), pointers)
        if isinstance(x, program.Delegate):
            ways = (tuple(map(item, way)) for way in (x.commands, x.otherwise))
            return Delegate(x.library, *ways)
        flags = x.flags.buffer.place if x.flags else None
        return Repeat(x.length, flags, x.flag_count, tuple(map(item, x.body)))

    order, streamable = tuple(map(item, loops.order)), _positions(list(loops.row_by_row))
    bodies = tuple(tuple(map(item, function.body)) for function in functions)
    memory = loops.temporary_bytes, streamable
    return Plan(
        launches, order, loops.depth, *memory, bodies, loops.pointers, tuple(loops.histories)
    )


class _CudaSource(Source):
    def __init__(self, loops: Program, linkage: str) -> None:
        super().__init__(loops, CUDA, "cuda")
        self.linkage = linkage

    def text(self, flushes: bool) -> str:
        functions = []
        for number, kernel in enumerate(self.program.kernels):
            functions.append(self._kernel(kernel, number))
            if kernel.joins:
                functions.append(self._join(kernel, number))
        return self.assemble([*[ASKS_TO_FLUSH] * flushes, self._call_type()], functions)

    def _call_type(self) -> str:
        """The kernels' one parameter, and an index that is 64 bits wide only if it must be."""
        kernels, sizes = self.program.kernels, len(self.program.size_names)
        stages = [stage for kernel in kernels for stage in kernel.all_stages]
        every = [each for stage in stages for each in program.statements(stage.body)]
        counts = [*(b.count for b in program.buffers(stages)), *(k.rows or 0 for k in kernels)]
        counts += [stop for each in every if isinstance(each, program.Loop) for stop in each.stops]
        is_small = not sizes and all(n < 2**30 for n in counts if isinstance(n, int))
        arrays = len(self.program.arrays) + self.program.pointers
        fields = [
            *([f"void *arrays[{arrays}];"] if arrays else []),
            *([f"long long sizes[{sizes}];"] if sizes else []),
            "char *workspace;",
            "long long *failure; /* the first check that failed, its index, and the axis's size */",
            "long long first_row, end_row, blocks, resumes;",
            *([f"long long steps[{self.program.depth}];"] if self.program.depth else []),
        ]
        index = f"typedef {'int' if is_small else 'long long'} Index;"
        return "\n".join(["struct Call {", *indented(fields), "};", "", index])

    def _kernel(self, kernel: Kernel, number: int) -> str:
        body = [
            *self._private_memory(kernel),
            *self.pointers(kernel, program.buffers(kernel.all_stages)),
        ]
        if kernel.joins:
            body += [
                "",
                f"begin_partials(partials, saved, {self.size(kernel.partial_bytes)}, call);",
            ]
        if kernel.before:
            body += ["if (!call->resumes) {", *indented(self.stages(kernel.before)[1:]), "}"]
        if kernel.rows is None:
            body += self.tile(kernel)
        else:
            body += [
                "",
                f"FOR_TILES(first, rows, {kernel.tile}, call, {{",
                *indented(self.tile(kernel)[1:]),
                "})",
            ]
        if kernel.has_shared_partials:
            body.append(f"copy_bytes(saved, partials, {kernel.partial_bytes});")
        header = self._header_of(self.summary(kernel), f"kernel_{number}", kernel.threads)
        return self.function(header, body, _OPENING)

    def _private_memory(self, kernel: Kernel) -> list[str]:
        start = self.program.temporary_bytes + own("block_number()") * _bytes_per_block(kernel)
        lines = []
        if _shared_bytes(kernel):
            lines.append("extern __shared__ __align__(16) char scratch[];")
        if kernel.spill_bytes != 0:
            lines.append(
                f"char *spill = call->workspace + {self.size(start + kernel.partial_bytes)};"
            )
        if kernel.joins:
            place = f"scratch + {kernel.scratch_bytes}" if kernel.has_shared_partials else "saved"
            lines.append(f"char *saved = call->workspace + {self.size(start)};")
            lines.append(f"char *partials = {place};")
        return lines

    def _join(self, kernel: Kernel, number: int) -> str:
        start, stride = self.size(self.program.temporary_bytes), self.size(_bytes_per_block(kernel))
        fields = f"call->workspace + {start}, {stride}, call->blocks, blockIdx.x"
        body = [f"Partials partials = {{{fields}}};"]
        note = f"/* Joins the partial results of kernel_{number}'s blocks. */"
        header = self._header_of(note, f"join_{number}", JOIN_THREADS)
        return self.function(header, [*body, *map(self.join_call, kernel.joins)], _OPENING)

    def while_running(self, repeat: program.Repeat) -> list[str]:
        may_hang = repeat.length is None and self.program.check_sites
        return [f"!must_stop(call, step{repeat.depth})"] if may_hang else []

    def scoped(self, stage: Stage, body: list[str]) -> list[str]:
        return super().scoped(stage, [f"LANES({stage.width}, {stage.group});", *body])

    def routine(self, call: RoutineCall) -> tuple[str, list[Argument]]:
        name, _ = super().routine(call)
        # The lengths of the lists say how many outputs and terms there are.
        return name, [x for key, x in call.arguments.items() if key not in ("outputs", "terms")]

    def _header_of(self, note: str, name: str, threads: int) -> str:
        kind = f"{self.linkage} __global__ void __launch_bounds__({threads})"
        return f"{note}\n{kind}\n{name}(const __grid_constant__ Call parameters)"


def _launch(kernel: Kernel, number: int) -> Launch:
    touched = [
        b for b in program.buffers(kernel.all_stages) if b.space in (*_OUTSIDE, Space.TEMPORARY)
    ]
    results = [join.result for join in kernel.joins]
    columns: Size = sum((result.count + JOIN_COLUMNS - 1) // JOIN_COLUMNS for result in results)
    return Launch(
        name=f"kernel_{number}",
        description=kernel.description,
        threads=kernel.threads,
        shared_bytes=_shared_bytes(kernel),
        blocks=kernel.tasks,
        rows=kernel.rows,
        bytes_per_block=_bytes_per_block(kernel),
        clears=tuple(map(_clear, kernel.cleared)),
        join=JoinLaunch(f"join_{number}", JOIN_THREADS, columns, _positions(results))
        if results
        else None,
        arrays=_positions(touched),
    )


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


def _positions(buffers: list[Buffer]) -> frozenset[int]:
    return frozenset(b.place for b in buffers if b.space in _OUTSIDE and isinstance(b.place, int))


def _shared_bytes(kernel: Kernel) -> int:
    total = kernel.scratch_bytes + (kernel.partial_bytes if kernel.has_shared_partials else 0)
    assert isinstance(total, int)
    return total


def _bytes_per_block(kernel: Kernel) -> Size:
    return kernel.partial_bytes + kernel.spill_bytes
