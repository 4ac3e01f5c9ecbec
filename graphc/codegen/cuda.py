"""A CUDA source: a kernel for each of the program's, one more for each that has partial results to
join, and the helpers that the host launches between them."""

from collections.abc import Iterable, Iterator

from graphc import ir
from graphc.codegen import launch_plans
from graphc.codegen.expressions import scalar_type
from graphc.codegen.launch_plans import OUTSIDE, bytes_per_block, launch_plan
from graphc.codegen.source import Source
from graphc.codegen.statements import Dialect, indented
from graphc.loops import program
from graphc.loops.program import Argument, Buffer, Kernel, Program, RoutineCall, Space, Stage, own
from graphc_runtime.cuda.architectures import ARCHITECTURES, SMALLEST
from graphc_runtime.cuda.plan import CLEAR, GATE, JoinLaunch, Launch
from graphc_runtime.toolchain.nvcc import ASKS_TO_FLUSH

CUDA = Dialect(
    counter="Index", pointers="{{{1}}}", leader="threadIdx.x % GROUP == 0", has_atomics=True
)
_OPENING = ("const Call *call = &parameters;",)
_SKIP = "if (is_in_vain(call)) return;"
_WIDTH = 100


@ir.as_a_pass("printing")
def cuda_source(loops: Program, flushes: bool = False, is_exported: bool = False) -> str:
    return _CudaSource(loops, is_exported).text(flushes)


class _CudaSource(Source):
    numbers_arrays = False

    def __init__(self, loops: Program, is_exported: bool) -> None:
        super().__init__(loops, CUDA, "cuda")
        self._is_exported = is_exported
        self._plan = launch_plan(loops)
        self._scalars = frozenset() if is_exported else self._plan.scalars
        self._gated = launch_plans.gated_launches(self._plan)
        # Of the kernel that is being printed:
        self._received: dict[int, Buffer] = {}  # the array that each parameter is named for
        self._overflowing: dict[Buffer, str] = {}  # where each starts

    def text(self, flushes: bool) -> str:
        functions, fillers = self._helpers(), iter(self._plan.launches[len(self.program.kernels) :])
        for number, kernel in enumerate(self.program.kernels):
            launch = self._plan.launches[number]
            opening = (*_OPENING, *[_SKIP] * (number in self._gated))
            functions += self._table(launch, fillers)
            functions.append(self._kernel(kernel, launch, opening))
            if launch.join:
                functions.append(self._join(kernel, launch, launch.join, opening))
        settings = [*[ASKS_TO_FLUSH] * flushes, *self._shared_limit(), self._call_type()]
        return self.assemble(settings, functions)

    def _shared_limit(self) -> list[str]:
        """`Plan.fitted` makes the same choices on the host."""
        if all(x.shared_bytes <= SMALLEST.scratch_bytes for x in self._plan.launches):
            return []
        tests: dict[int, list[str]] = {}
        for name, each in ARCHITECTURES.items():
            if each != SMALLEST and not self._is_exported:
                tests.setdefault(each.scratch_bytes, []).append(f"__CUDA_ARCH__ == {name[3:]}0")
        lines = ["/* The most scratch that a block's shared memory holds. */"]
        for number, (limit, either) in enumerate(tests.items()):
            lines += [f"#{'elif' if number else 'if'} {' || '.join(either)}", _limit(limit)]
        least = _limit(SMALLEST.scratch_bytes)
        return ["\n".join([*lines, *(["#else", least, "#endif"] if tests else [least])])]

    def _call_type(self) -> str:
        """The kernels' last parameter, and an index that is 64 bits wide only if it must be."""
        kernels, sizes = self.program.kernels, len(self.program.size_names)
        stages = [stage for kernel in kernels for stage in kernel.all_stages]
        every = [each for stage in stages for each in program.statements(stage.body)]
        counts = [*(b.count for b in program.buffers(stages)), *(k.rows or 0 for k in kernels)]
        counts += [stop for each in every if isinstance(each, program.Loop) for stop in each.stops]
        is_small = not sizes and all(n < 2**30 for n in counts if isinstance(n, int))
        gate = "long long *admitted, turn; /* how many steps of a loop run, and which this is */"
        fields = [
            *([f"long long sizes[{sizes}];"] if sizes else []),
            "char *workspace;",
            "long long *failure; /* the first check that failed, its index, and the axis's size */",
            "long long first_row, end_row, blocks, resumes;",
            *([f"long long steps[{self.program.depth}];"] if self.program.depth else []),
            *([gate] if self._plan.has_gate else []),
        ]
        index = f"typedef {'int' if is_small else 'long long'} Index;"
        return "\n".join(["struct Call {", *indented(fields), "};", "", index])

    def _helpers(self) -> list[str]:
        functions = []
        if CLEAR.name in self._plan.helpers:
            parameters = ["char *array", "long long offset", "long long bytes"]
            header = self._header_of("/* Fills with zeros. */", *CLEAR[:2], parameters)
            opening = (*_OPENING, _SKIP) if self._plan.has_gate else ()
            functions.append(
                self.function(header, ["clear_bytes(array + offset, bytes);"], opening)
            )
        if self._plan.has_gate:
            note = "/* Tells the kernels of a loop's next step whether they are needed. */"
            header = self._header_of(note, *GATE[:2], ["long long flags", "long long count"])
            body = ["admit_step(call, call->workspace + flags, count);"]
            functions.append(self.function(header, body, _OPENING))
        return functions

    def _table(self, launch: Launch, fillers: Iterator[Launch]) -> list[str]:
        """The kernels that fill its table, if it has one. They are the next of `fillers`."""
        functions, start = [], 0
        while start < len(launch_plans.table_of(launch)):
            filler = next(fillers)
            slots = range(start, start := start + len(filler.parameters))
            note, parameters = f"/* Lists {filler.description}. */", [f"void *v{i}" for i in slots]
            body = [self._table_start(), *(f"frame[{i}] = v{i};" for i in slots)]
            header = self._header_of(note, filler.name, filler.threads, parameters)
            functions.append(self.function(header, body, _OPENING))
        return functions

    def _table_start(self) -> str:
        offset = self.size(self.program.temporary_bytes)
        return f"void **frame = (void **)(call->workspace + {offset});"

    def _kernel(self, kernel: Kernel, launch: Launch, opening: tuple[str, ...]) -> str:
        parameters, body = self._receive(launch_plans.outside_buffers(kernel), launch)
        body += self._private_memory(kernel, launch)
        body += self.pointers(kernel, program.buffers(kernel.all_stages))
        if kernel.joins:
            size = self.size(kernel.partial_bytes)
            body += ["", f"begin_partials(partials, saved, {size}, call);"]
        for stage in kernel.before:
            lines = self.stages([stage])
            starts_partials = any(x.space is Space.PARTIAL for x in program.buffers([stage]))
            body += (
                ["if (!call->resumes) {", *indented(lines[1:]), "}"] if starts_partials else lines
            )
        if kernel.rows is None:
            body += self.tile(kernel)
        else:
            tiles = f"FOR_TILES(first, rows, {kernel.tile}, call, {{"
            body += ["", tiles, *indented(self.tile(kernel)[1:]), "})"]
        if kernel.has_shared_partials:
            condition = "if (partials != saved) " * (launch.shared_bytes > SMALLEST.scratch_bytes)
            body.append(f"{condition}copy_bytes(saved, partials, {kernel.partial_bytes});")
        header = self._header_of(self.summary(kernel), launch.name, launch.threads, parameters)
        return self.function(header, body, opening)

    def _receive(self, used: list[Buffer], launch: Launch) -> tuple[list[str], list[str]]:
        """The parameters for the arrays of these buffers, and the lines that unpack any."""
        # A slice has the place of its argument. Past the call's arrays are those of a function.
        used = [buffer for buffer in used if buffer.space in OUTSIDE]
        arrays, places = self.program.arrays, map(launch_plans.position, used)
        named = {n: arrays[n] if n < len(arrays) else x for n, x in zip(places, used, strict=True)}
        table = {place: slot for slot, place in enumerate(launch_plans.table_of(launch))}
        self._received, parameters, lines = named, [], [self._table_start()] * bool(table)
        for place, array in sorted(named.items()):
            name, kind = self.buffer(array), scalar_type(array.dtype)
            if table:
                lines.append(f"{self.declaration(array)} = ({kind} *)frame[{table[place]}];")
            elif place in self._scalars:
                given = self.names.of(("given", array), f"given_{name}")
                parameters.append(f"Scalar<{kind}> {given}")
                lines.append(f"const {kind} {name}[] = {{{given}.get()}};")
            else:
                parameters.append(self.declaration(array))
        return parameters, lines

    def pointers(self, kernel: Kernel, buffers: Iterable[Buffer]) -> list[str]:
        received = set(self._received.values())
        return super().pointers(kernel, (x for x in buffers if x not in received))

    def start(self, buffer: Buffer) -> str:
        cast = f"({scalar_type(buffer.dtype)} *)"
        if buffer.space in OUTSIDE:
            array, shift = (
                self._received[launch_plans.position(buffer)],
                f" + {buffer.start}" * bool(buffer.start),
            )
            return self.buffer(array) if array is buffer else f"{cast}{self.buffer(array)}{shift}"
        if buffer in self._overflowing:
            return f"{cast}({self._overflowing[buffer]})"
        return super().start(buffer)

    def _private_memory(self, kernel: Kernel, launch: Launch) -> list[str]:
        start = self._plan.temporary_bytes + own("block_number()") * bytes_per_block(kernel)
        lines = ["extern __shared__ __align__(16) char scratch[];"] * (launch.shared_bytes > 0)
        lines += self._overflow(kernel, launch)
        if kernel.spill_bytes != 0:
            lines.append(
                f"char *spill = call->workspace + {self.size(start + kernel.partial_bytes)};"
            )
        if kernel.joins:
            place = f"scratch + {kernel.scratch_bytes}" if kernel.has_shared_partials else "saved"
            if kernel.has_shared_partials and launch.shared_bytes > SMALLEST.scratch_bytes:
                place = f"SHARED_LIMIT >= {launch.shared_bytes} ? {place} : saved"
            lines.append(f"char *saved = call->workspace + {self.size(start)};")
            lines.append(f"char *partials = {place};")
        return lines

    def _overflow(self, kernel: Kernel, launch: Launch) -> list[str]:
        """Where shared memory is too small, the end of the scratch follows all else in the
        workspace."""
        self._overflowing = {}
        if not (buffers := launch_plans.overflowing(kernel)):
            return []
        name, first = self.names.of("overflow", "overflow"), launch_plans.overflow_start(kernel)
        self._overflowing = {x: f"{name} + {x.place - first}" for x in buffers}
        others = self._plan.temporary_bytes + own("call->blocks") * bytes_per_block(kernel)
        place = self.size(others + own("block_number()") * launch.lesser[-1][1])
        return [
            f"char *{name} = SHARED_LIMIT >= {kernel.scratch_bytes} ? scratch + {first}",
            f"    : call->workspace + {place};",
        ]

    def _join(
        self, kernel: Kernel, launch: Launch, join: JoinLaunch, opening: tuple[str, ...]
    ) -> str:
        parameters, body = self._receive([x.result for x in kernel.joins], launch)
        start, stride = self.size(self._plan.temporary_bytes), self.size(bytes_per_block(kernel))
        fields = f"call->workspace + {start}, {stride}, call->blocks, blockIdx.x"
        body += [f"Partials partials = {{{fields}}};", *map(self.join_call, kernel.joins)]
        note = f"/* Joins the partial results of {launch.name}'s blocks. */"
        header = self._header_of(note, join.name, join.threads, parameters)
        return self.function(header, body, opening)

    def while_running(self, repeat: program.Repeat) -> list[str]:
        may_hang = repeat.length is None and self.program.check_sites
        return [f"!must_stop(call, step{repeat.depth})"] if may_hang else []

    def scoped(self, stage: Stage, body: list[str]) -> list[str]:
        return super().scoped(stage, [f"LANES({stage.width}, {stage.group});", *body])

    def routine(self, call: RoutineCall) -> tuple[str, list[Argument]]:
        name, _ = super().routine(call)
        # The lengths of the lists say how many outputs and terms there are.
        return name, [x for key, x in call.arguments.items() if key not in ("outputs", "terms")]

    def _header_of(self, note: str, name: str, threads: int, parameters: list[str]) -> str:
        linkage = "static" if self._is_exported else 'extern "C"'
        lines = [note, f"{linkage} __global__ void __launch_bounds__({threads})", f"{name}("]
        for piece in (*(f"{x}, " for x in parameters), "const __grid_constant__ Call parameters)"):
            if len(lines[-1]) + len(piece) + 2 > _WIDTH:
                lines[-1:] = lines[-1].rstrip(), " " * (len(name) + 1)
            lines[-1] += piece
        return "\n".join(lines)


def _limit(size: int) -> str:
    return f"#define SHARED_LIMIT {size}"
