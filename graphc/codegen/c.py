"""A C source: a function for each kernel, and the entry point that runs them."""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence

from graphc import ir
from graphc.codegen.expressions import grouped, scalar_type, vector_type
from graphc.codegen.pairs import copy_of_pairs
from graphc.codegen.source import Source, comment
from graphc.codegen.specialisation import (
    SPECIALISED,
    Specialisations,
    definition,
    key_of,
    wished_name,
)
from graphc.codegen.statements import Dialect, indented
from graphc.loops import likeness, program
from graphc.loops.program import (
    Access,
    Argument,
    Buffer,
    Item,
    Kernel,
    Repeat,
    RoutineCall,
    Space,
    Stage,
    own,
)
from graphc.schedule.machines.machine import VECTOR
from graphc_runtime.dtypes import FLOAT32, FLOAT64
from graphc_runtime.sizes import Size, product

C = Dialect(counter="int64_t", pointers="(const {} *[]){{{}}}", hider="HIDE", shuffles=True)
MOST_INLINED = 120  # elementary functions; beyond this, inlining them costs more than it gains
PART_STATEMENTS = 80
MOST_UNTILED = 9000  # statements in one function. Brief stages gain from sharing registers
BUFFER_STATEMENTS = 14  # what each buffer counts for in that
MOST_IN_REGISTERS = 48  # numbers that a loop carries
_COUNTER = re.compile(r"\b(?:first|rows|step\d+|slot\d+)\b")
ENTRY = """/* Runs the program. Returns 0, or the number of the index check that failed. */
int graphc_run(Call *call)"""


class CSource(Source):
    def __init__(self, loops: program.Program) -> None:
        super().__init__(loops, C, "")
        self.numbers = {kernel: number for number, kernel in enumerate(loops.kernels)}
        self._specialisations = Specialisations(loops)
        self._helpers: dict[Hashable, str] = {}  # the functions that kernels have asked for
        self._part_numbers, self._has_whole_rows = itertools.count(), False
        self._fixed_rows: list[str] = []
        self._like = likeness.like_stages(
            [
                (stage, (_has_whole_rows(kernel), *_fixed_rows(kernel)))
                for kernel in loops.kernels
                if kernel.rows is not None
                for stage in kernel.stages
            ]
        )
        self._shared: dict[Hashable, tuple[str, list[str]]] = {}  # a name and the counters it takes

    def text(self, flushes: bool) -> str:
        kernels = [self._kernel(kernel, n) for n, kernel in enumerate(self.program.kernels)]
        functions = list(map(self._function, program.functions(self.program.order)))
        functions += self._flushing_entry() if flushes else self._entry(ENTRY)
        return self.assemble(
            list(self._switches()), [*self._helpers.values(), *kernels, *functions]
        )

    def _switches(self) -> Iterator[str]:
        """The macros that adapt the templates to this program."""
        stages = (stage for kernel in self.program.kernels for stage in kernel.stages)
        if sum(map(_elementary_calls, stages)) > MOST_INLINED:
            yield "#define MATHS static __attribute__((noinline, const, unused))"
        if program.widest_lanes(self.program) <= 32:
            yield "#define FEW_LANES /* no loop would fill a vector of more than 32 bytes */"

    def _kernel(self, kernel: Kernel, number: int) -> str:
        """Its function, after those of its parts if it has some."""
        self._has_whole_rows, self._fixed_rows = _has_whole_rows(kernel), _fixed_rows(kernel)
        local = _local_carries(kernel)
        parts = [] if local else self._parts(kernel)
        calls = [self._part(kernel, number, stages) for stages in parts]
        padded = [] if self._has_whole_rows else _with_unwritten_padding(kernel)
        used = [*program.buffers(kernel.before if parts else kernel.all_stages), *padded]
        body = [
            *self._private_memory(kernel),
            *self.pointers(kernel, (x for x in used if x not in local)),
            *self.stages(kernel.before),
        ]
        if local:
            body += self._in_registers(kernel, local)
        else:
            lines = ["", *(call for call, _ in calls)] if parts else self.stages(kernel.stages)
            tile = [*map(self._cleared, padded), *self.stepped(kernel, lines)]
            body += self._for_each_tile(kernel, tile)
        header = f"{self.summary(kernel)}\nKERNEL kernel_{number}(Call *call, Task task)"
        return "\n\n".join([*(text for _, text in calls), self.function(header, body)])

    def _for_each_tile(self, kernel: Kernel, tile: list[str]) -> list[str]:
        if kernel.rows is None or _is_one_tile(kernel):
            return [*_fixed_rows(kernel), *tile]
        return [
            "",
            f"const Range share = share_of({self.size(kernel.rows)}, {kernel.granule}, task);",
            f"for (int64_t first = share.first; first < share.end; first += {kernel.tile}) {{",
            f"    const int64_t rows = least({kernel.tile}, share.end - first);",
            *indented(tile),
            "}",
        ]

    def _parts(self, kernel: Kernel) -> list[list[Stage]]:
        """The stages of a long kernel, a few to a function. A compiler takes more than linear time
        in the length of a function, and several compilers can share them."""
        lengths = [1 if id(x) in self._like else likeness.length(x) for x in kernel.stages]
        size = sum(lengths) + BUFFER_STATEMENTS * len(program.buffers(kernel.stages))
        if kernel.rows is None and size <= MOST_UNTILED:
            return []
        parts: list[list[Stage]] = []
        room = 0
        for stage, length in zip(kernel.stages, lengths, strict=True):
            if length > room:
                parts.append([])
                room = PART_STATEMENTS
            parts[-1].append(stage)
            room -= length
        return parts if len(parts) > 2 else []

    def _part(self, kernel: Kernel, number: int, stages: list[Stage]) -> tuple[str, str]:
        """The call and the definition of a function that takes a tile through some stages."""
        used, name = program.buffers(stages), f"stage_{next(self._part_numbers)}"
        spaces = {x.space for x in used}
        parameters = ["Call *call"]
        parameters += ["char *scratch"] * (Space.SCRATCH in spaces)
        parameters += ["char *partials"] * (Space.PARTIAL in spaces)
        if kernel.rows is not None and not _is_one_tile(kernel):
            parameters += ["int64_t first", "int64_t rows"]
        if kernel.repeat:
            parameters += [f"int64_t {x}{kernel.repeat.depth}" for x in ("step", "slot")]
        body = [*self.pointers(kernel, used), *_fixed_rows(kernel), *self.stages(stages)]
        header = f"/* Part of kernel {number}. */\nPART {name}({', '.join(parameters)})"
        arguments = ", ".join(x.split()[-1].lstrip("*") for x in parameters)
        return f"{name}({arguments});", self.function(header, body)

    def stage(self, stage: Stage) -> list[str]:
        """Like stages call one function, whose parameters have the names of the first's arrays."""
        if (key := self._like.get(id(stage))) is None:
            return super().stage(stage)
        buffers, check = program.buffers([stage]), likeness.first_check(stage)
        if key not in self._shared:
            self._shared[key] = self._share(stage, key, check)
        name, counters = self._shared[key]
        arguments = ["call", *map(self.buffer, buffers), *counters, *[str(check)] * bool(check)]
        return [f"{name}({', '.join(arguments)});"]

    def _share(self, stage: Stage, key: Hashable, check: int | None) -> tuple[str, list[str]]:
        outer, self._sizes_used = self._sizes_used, set()
        body = self.statements(stage, lambda site: f"check + {site - (check or 0)}")
        counters = sorted(set(_COUNTER.findall("\n".join(body))))
        counters = [x for x in counters if not (self._fixed_rows and x in ("first", "rows"))]
        parameters = ["Call *call", *map(self.declaration, program.buffers([stage]))]
        parameters += [*(f"int64_t {x}" for x in counters), *["int check"] * bool(check)]
        name = f"stage_{next(self._part_numbers)}"
        header = f"{comment([stage.description])}\nPART {name}({', '.join(parameters)})"
        self._helpers[key] = self.function(header, [*self._fixed_rows, *body])
        self._sizes_used = outer
        return name, counters

    def is_whole(self, length: Size) -> bool:
        if isinstance(length, int):
            return length % VECTOR == 0
        return length == program.ROWS and self._has_whole_rows

    def _cleared(self, x: Buffer) -> str:
        arguments = f"{self.buffer(x)}, {self.size(x.count)}, {x.shape[-1]}, rows"
        return f"clear_padding_{vector_type(x.dtype)}({arguments});"

    def _in_registers(self, kernel: Kernel, carries: Sequence[Buffer]) -> list[str]:
        """A loop on copies of its carries, whose slots do not take turns. The compiler can then
        keep them in registers, so that a step does not wait for the last one's stores."""
        assert kernel.repeat
        before, advance, after = [""], [""], []
        for x in carries:
            name, half = self.buffer(x), product(x.shape[1:])
            before.append(f"{scalar_type(x.dtype)} {name}[{x.count}];")
            before.append(f"UNROLLED(i, {half}) {name}[i] = {grouped(self.start(x))}[i];")
            advance.append(f"UNROLLED(i, {half}) {name}[i] = {name}[{half} + i];")
            after.append(
                f"UNROLLED(i, {x.count}) {grouped(self.start(x))}[i] = {name}[i % {half}];"
            )
        step = [*self.stages(kernel.stages)[1:], *advance]
        return [*before, *self.repeated(kernel.repeat, step, is_local=True), *after]

    def _private_memory(self, kernel: Kernel) -> list[str]:
        lines = []
        if kernel.scratch_bytes != 0:
            offset = self.program.temporary_bytes + own("task.worker") * kernel.scratch_bytes
            lines.append(f"char *scratch = call->workspace + {self.size(offset)};")
        if kernel.joins:
            offset = self._partials(kernel) + own("task.number") * kernel.partial_bytes
            lines.append(f"char *partials = call->workspace + {self.size(offset)};")
            lines.append(f"memset(partials, 0, {self.size(kernel.partial_bytes)});")
        return lines

    def _partials(self, kernel: Kernel) -> Size:
        """Where the first task's partial results are in the workspace."""
        return self.program.temporary_bytes + own("call->threads") * kernel.scratch_bytes

    def routine(self, call: RoutineCall) -> tuple[str, list[Argument]]:
        call = copy_of_pairs(call)
        general, arguments = super().routine(call)
        if call.routine == "blas_product":
            return general, [own("call"), *arguments]
        if call.routine not in SPECIALISED:
            return general, arguments
        key, fixed = key_of(call), self._specialisations.fixed(call)
        name = self.names.of(key, wished_name(call))
        self._helpers.setdefault(key, definition(name, general, call, fixed))
        return name, [x for name, x in call.arguments.items() if name not in fixed]

    def _flushing_entry(self) -> list[str]:
        inner = self._entry("ROUTINE int graphc_flushed(Call *call)")
        return [*inner, self.function(ENTRY, ["return run_flushed(graphc_flushed, call);"])]

    def _entry(self, header: str) -> list[str]:
        loops = self.program
        if not loops.pointers:
            return [self._runner(header, [], loops.order)]
        given, end = len(loops.arrays), len(loops.arrays) + loops.pointers
        body = [
            "void *const *given = call->arrays;",
            f"void *frame[{end + loops.is_timed}]; /* with room for the arrays of functions */",
            f"memcpy(frame, given, {given} * sizeof *given);",
            *[f"frame[{end}] = given[{given}];"] * loops.is_timed,
            "call->arrays = frame;",
            "graphc_program(call);",
            "call->arrays = given;",
            "return call->failed_check;",
        ]
        inner = self._runner("ROUTINE int graphc_program(Call *call)", [], loops.order)
        return [inner, self.function(header, body)]

    def _function(self, function: program.Function) -> str:
        parameters = ", ".join(["Call *call", *map(self.declaration, function.arrays)])
        note = comment([f"Runs {function.name}. Its kernels find their arrays in the frame."])
        header = f"{note}\nROUTINE int {self.names.of(function, function.name)}({parameters})"
        frame = ["void **frame = (void **)call->arrays;"]
        frame += [f"frame[{x.place}] = (void *){self.buffer(x)};" for x in function.arrays]
        return self._runner(header, frame, function.body)

    def _runner(self, header: str, body: list[str], order: list[Item]) -> str:
        lines = self._run_all(order)
        if any(line.lstrip().startswith("tasks = ") for line in lines):
            body += ["int tasks;", "Partials partials;"]
        return self.function(header, [*body, *lines, "return call->failed_check;"])

    def _run_all(self, order: list[Item]) -> list[str]:
        lines = []
        for item in order:
            if isinstance(item, program.Invocation):
                arguments = ", ".join(["call", *map(self._address, item.arguments)])
                name = self.names.of(item.function, item.function.name)
                lines.append(f"if ({name}({arguments})) return call->failed_check;")
                continue
            if isinstance(item, program.Choice):
                lines += self._choice(item)
                continue
            assert isinstance(item, Kernel | Repeat)  # only a GPU has libraries
            if isinstance(item, Repeat):
                tell = f"call->steps[{item.depth}] = step{item.depth};"
                lines += self.repeated(item, [tell, *self._run_all(item.body)])
            else:
                number = self.numbers[item]
                lines += self._timed(number, self._run(item, f"kernel_{number}"))
            if isinstance(item, Repeat) or item.repeat:  # a loop cut short leaves rows unwritten
                lines.append("if (call->failed_check) return call->failed_check;")
        return lines

    def _choice(self, choice: program.Choice) -> list[str]:
        lines = [f"switch (*{grouped(self.start(choice.number))}) {{"]
        for number, case in enumerate(choice.cases):
            lines += [f"case {number}:", *indented([*self._run_all(case), "break;"])]
        return [*lines, "}"]

    def _address(self, access: Access) -> str:
        start = self.start(access.buffer)
        return start if access.offset == 0 else f"{start} + ({self.size(access.offset)})"

    def _timed(self, number: int, lines: list[str]) -> list[str]:
        if not self.program.is_timed:
            return lines
        row = f"call->arrays[{len(self.program.arrays) + self.program.pointers}], {number}"
        return [f"start_timing({row});", *lines, f"stop_timing({row});"]

    def _run(self, kernel: Kernel, name: str) -> list[str]:
        if kernel.rows is None or (_is_one_tile(kernel) and not kernel.joins):
            return [f"{name}(call, (Task){{0, 1, 0}});"]
        limits = kernel.tasks, (kernel.rows + kernel.granule - 1) // kernel.granule
        fixed = [limit for limit in limits if isinstance(limit, int)]
        least = f"least({', '.join(map(self.size, limits))})"
        wanted = max(1, min(fixed)) if len(fixed) == 2 else least
        run = f"run_tasks(call, {name}, {wanted}, {kernel.tasks_per_thread});"
        if not kernel.joins:
            return [run]
        start, stride = self.size(self._partials(kernel)), self.size(kernel.partial_bytes)
        partials = f"partials = (Partials){{call->workspace + {start}, {stride}, tasks}};"
        return [f"tasks = {run}", partials, *map(self.join_call, kernel.joins)]


def _local_carries(kernel: Kernel) -> Sequence[Buffer]:
    slots = kernel.repeat.slots if kernel.repeat and kernel.rows is None else ()
    count = sum(x.count for x in slots)
    is_few = isinstance(count, int) and count <= 2 * MOST_IN_REGISTERS
    return slots if is_few and all(x.count for x in slots) else ()


def _with_unwritten_padding(kernel: Kernel) -> list[Buffer]:
    """The floats in scratch that are read in whole vectors, but not written so."""
    is_read_first: dict[Buffer, bool] = {}
    for each in (x for stage in kernel.stages for x in program.statements(stage.body)):
        is_fill = isinstance(each, RoutineCall) and each.routine.startswith("start_")
        is_read = isinstance(each, program.Let | RoutineCall) and not is_fill
        for access in program.accesses(each):
            if (access.is_padded or is_fill) and access.buffer.dtype in (FLOAT32, FLOAT64):
                is_read_first.setdefault(access.buffer, is_read)
    return [buffer for buffer, is_so in is_read_first.items() if is_so]


def _is_one_tile(kernel: Kernel) -> bool:
    is_one_task = isinstance(kernel.tasks, int) and kernel.tasks < 2
    return is_one_task and isinstance(kernel.rows, int) and 0 < kernel.rows <= kernel.tile


def _fixed_rows(kernel: Kernel) -> list[str]:
    lines = [f"const int64_t first = 0, rows = {kernel.rows};", "(void)first, (void)rows;"]
    return lines if _is_one_tile(kernel) else []


def _has_whole_rows(kernel: Kernel) -> bool:
    """Whether every tile's rows fill their last vector."""
    lengths = [kernel.rows] if _is_one_tile(kernel) else [kernel.rows, kernel.tile, kernel.granule]
    return all(isinstance(x, int) and x % VECTOR == 0 for x in lengths)


def _elementary_calls(stage: Stage) -> int:
    lets = (each for each in program.statements(stage.body) if isinstance(each, program.Let))
    operations = (x.expression for x in lets if isinstance(x.expression, program.Operation))
    return sum(operation.op.cost >= ir.FUNCTION_COST for operation in operations)
