"""The header and the source of a function for a GPU, whose host code walks the list of launches."""

from collections.abc import Sequence

from graphc.codegen.cuda import cuda_source, launch_plan
from graphc.codegen.expressions import scalar_type
from graphc.codegen.statements import indented
from graphc.export.interface import (
    LAST_STATUSES,
    STATUSES,
    WORKSPACE,
    Function,
    Interface,
    Parameter,
    paragraph,
)
from graphc.export.naming import renaming
from graphc.export.sizes import Sizes
from graphc.export.text import embedded, filled, function
from graphc.ir import Node
from graphc.loops import program as loops
from graphc.loops.program import Program, own
from graphc.schedule.lowering import lower
from graphc.schedule.machines import GPU
from graphc_runtime.cuda.plan import (
    MOST_BYTES_FOR_BLOCKS,
    USUAL_RESIDENT_BLOCKS,
    WAVES,
    Choose,
    Invoke,
    Item,
    Launch,
    Plan,
    Pointer,
    Repeat,
)
from graphc_runtime.signature import Signature

ALIGNMENT = 256
CUDA_STATUSES = STATUSES | {
    "MISALIGNED": "an array does not start at a multiple of 16 bytes",
    "CUDA_ERROR": "a call to CUDA failed; cudaGetLastError says why",
    **LAST_STATUSES,
}


def files(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    signature: Signature,
    name: str,
    quote_source: bool,
    flushes: bool,
) -> dict[str, str]:
    program = lower(inputs, outputs, signature, GPU)
    plan = launch_plan(program).with_libraries(lambda library: False)
    has_checks = bool(program.check_sites)
    interface = Interface(name, signature, CUDA_STATUSES, by_value=False)
    sizes = Sizes(interface, program, "cuda")
    constants = {f"graphc_constant_{i}": data for i, data in enumerate(program.constants)}
    private = [x for x in plan.launches if x.bytes_per_block != 0]
    choices = [
        f"graphc_blocks({_blocks(x, sizes)}) * ({sizes(x.bytes_per_block)})" for x in private
    ]
    largest = [USUAL_RESIDENT_BLOCKS * x.bytes_per_block for x in private]
    reads_flags = any(map(_reads_flags, (plan.order, *plan.functions)))
    functions = _functions(interface, waits=has_checks or reads_flags)
    text = cuda_source(program, "static", flushes)
    source = filled(
        "source.cu",
        name=name,
        NAME=name.upper(),
        alignment=ALIGNMENT,
        most_blocks=USUAL_RESIDENT_BLOCKS,
        most_block_bytes=MOST_BYTES_FOR_BLOCKS,
        waves=WAVES,
        array_count=len(interface.arrays),
        has_checks=str(has_checks).lower(),
        program=text,
        **renaming(name, text, "cuda"),
        constants="".join(
            embedded("__device__ const", key, scalar_type(x.dtype), x)
            for key, x in constants.items()
        ),
        # The first bytes of the workspace tell of a failed check.
        sizes=sizes.workspace_function(
            False, choices, largest, ALIGNMENT - 1, ALIGNMENT * has_checks
        ),
        failure=interface.failure(program.check_sites),
        overlaps=sizes.overlap_function(),
        launches=_run_function(program, plan, sizes, list(constants)),
        definitions=interface.definitions(functions),
    )
    stream = "struct CUstream_st; /* a cudaStream_t points to one */"
    quotes = interface.quotes(program.check_sites) if quote_source else []
    return {".h": interface.header(functions, stream, *quotes), ".cu": source}


def _functions(interface: Interface, waits: bool) -> list[Function]:
    name, sizes = interface.name, interface.sizes
    stream = Parameter("struct CUstream_st *", "stream")
    measure = f"{name}_workspace_bytes({', '.join(size.name for size in sizes)})"
    waiting = (
        "It waits for the stream on the way, to check indices or to see which way to go."
        if waits
        else "It does not wait for the stream."
    )
    note = [
        "Queues the computation of the results on a stream of the current device.",
        waiting,
        "",
        *interface.array_table(),
        "",
        *paragraph(
            "Arrays are on the device, aligned to 16 bytes, contiguous and row-major, and no "
            f"result overlaps another array. The workspace is {measure} bytes or more on the "
            "device, of any alignment and contents. Calls may run at the same time if each has a "
            "workspace of its own."
        ),
    ]
    parameters = [*interface.arrays, *sizes, *WORKSPACE, stream]
    bytes_note = ["The workspace that it needs. It is 0 for sizes that it does not allow."]
    return [
        Function(note, interface.status_type, name, parameters, interface.forwarding([], "stream")),
        Function(bytes_note, "size_t", f"{name}_workspace_bytes", sizes, interface.measuring()),
    ]


def _reads_flags(order: Sequence[Item]) -> bool:
    repeats = (item for item in order if isinstance(item, Repeat))
    may_stop = any(repeat.flags is not None or _reads_flags(repeat.body) for repeat in repeats)
    return may_stop or any(isinstance(item, Choose) for item in order)


def _run_function(program: Program, plan: Plan, sizes: Sizes, constants: list[str]) -> str:
    given = len(program.arrays) - len(constants)
    body = [*sizes.declarations(), "[[maybe_unused]] Call *call = &queue.call;"]
    body += [f"call->sizes[{i}] = sizes[{i}];" for i in range(len(program.size_names))]
    body += [f"for (int i = 0; i < {given}; i++) call->arrays[i] = arrays[i];"] * (given > 0)
    body += [
        f"queue.succeeds(cudaGetSymbolAddress(&call->arrays[{position}], {constant}));"
        for position, constant in enumerate(constants, given)
    ]
    for number, called in enumerate(loops.functions(program.order)):
        lines = indented(_walk(plan.functions[number], plan, sizes, called.depth))
        body += [f"auto graphc_function_{number} = [&] {{", *lines, "};"]
    parameters = "graphc_queue &queue, [[maybe_unused]] void *const *arrays, const int64_t *sizes"
    return function([f"void graphc_run({parameters})"], body + _walk(plan.order, plan, sizes, 0))


def _walk(order: Sequence[Item], plan: Plan, sizes: Sizes, depth: int) -> list[str]:
    lines = []
    for item in order:
        if isinstance(item, int):
            lines += _launch(plan.launches[item], sizes)
            continue
        if isinstance(item, Invoke):
            for position, pointer in enumerate(item.pointers, item.first):
                lines.append(f"call->arrays[{position}] = {_address(pointer, sizes, depth)};")
            lines.append(f"graphc_function_{item.function}();")
            continue
        if isinstance(item, Choose):
            lines.append(f"switch (queue.index({_address(item.number, sizes, depth)})) {{")
            for number, case in enumerate(item.cases):
                lines += [
                    f"case {number}:",
                    *indented([*_walk(case, plan, sizes, depth), "break;"]),
                ]
            lines.append("}")
            continue
        step, count = f"step{depth}", sizes(item.flag_count)
        conditions = ["!queue.is_broken"]
        if item.length is None:  # after a failed check its values mean nothing: it might never end
            conditions.append(f"({step} % 16 != 15 || !queue.failed_check())")
        else:
            conditions.append(f"{step} < {sizes(item.length)}")
        if item.flags is not None:
            flags = f"call->workspace + {sizes(item.flags)} + {step} % 2 * ({count})"
            conditions.append(f"queue.any_flag({flags}, {count})")
        body = [f"call->steps[{depth}] = {step};", *_walk(item.body, plan, sizes, depth + 1)]
        lines.append(f"for (int64_t {step} = 0; {' && '.join(conditions)}; {step}++) {{")
        lines += [*indented(body), "}"]
    return lines


def _address(pointer: Pointer, sizes: Sizes, depth: int) -> str:
    array, offset, per_step, per_slot = pointer
    start = "call->workspace" if array is None else f"(char *)call->arrays[{array}]"
    moved = own(f"step{depth - 1}") * per_step + own(f"(step{depth - 1} % 2)") * per_slot
    return f"{start} + ({sizes(offset + moved)})"


def _launch(launch: Launch, sizes: Sizes) -> list[str]:
    lines = []
    for array, offset, size in launch.clears:
        start = f"call->workspace + {sizes(offset)}" if array is None else f"call->arrays[{array}]"
        lines.append(f"queue.clear({start}, {sizes(size)});")
    shape = f"{_blocks(launch, sizes)}, {launch.threads}, {launch.shared_bytes}"
    lines.append(f"queue.run({launch.name}, {sizes(launch.rows or 0)}, {shape});")
    if join := launch.join:
        lines.append(f"queue.launch({join.name}, {sizes(join.blocks)}, {join.threads}, 0);")
    return lines


def _blocks(launch: Launch, sizes: Sizes) -> str:
    return f"{sizes(launch.blocks)}, {sizes(launch.bytes_per_block)}"
