"""The header and the source of a function for a GPU, whose host code walks the list of launches."""

from collections.abc import Sequence

from graphc.codegen.cuda import cuda_source
from graphc.codegen.expressions import scalar_type
from graphc.codegen.launch_plans import exported_plan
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
    CLEAR,
    FEWEST_STEPS_AHEAD,
    GATE,
    MOST_BYTES_FOR_BLOCKS,
    MOST_STEPS_AHEAD,
    USUAL_RESIDENT_BLOCKS,
    WAVES,
    Choose,
    Helper,
    Invoke,
    Item,
    Launch,
    Plan,
    Pointer,
    Repeat,
)
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import Size, estimate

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
    plan, has_checks = exported_plan(program), bool(program.check_sites)
    has_status = has_checks or plan.has_gate
    interface = Interface(name, signature, CUDA_STATUSES, by_value=False)
    sizes = Sizes(interface, program, "cuda")
    constants = {f"graphc_constant_{i}": data for i, data in enumerate(program.constants)}
    private = [x for x in plan.launches if x.bytes_per_block != 0]
    choices = [
        f"graphc_blocks({_blocks(x, sizes)}) * ({sizes(x.bytes_per_block)})" for x in private
    ]
    largest = [USUAL_RESIDENT_BLOCKS * x.bytes_per_block for x in private]
    reads_flags = plan.count(plan.order) is None
    functions = _functions(interface, waits=has_checks or reads_flags)
    table_bytes = estimate(plan.temporary_bytes - program.temporary_bytes)
    text = cuda_source(program, flushes, is_exported=True)
    source = filled(
        "source.cu",
        name=name,
        NAME=name.upper(),
        alignment=ALIGNMENT,
        most_blocks=USUAL_RESIDENT_BLOCKS,
        most_block_bytes=MOST_BYTES_FOR_BLOCKS,
        waves=WAVES,
        array_count=len(interface.arrays),
        every_array=max(1, len(program.arrays) + program.pointers),
        fewest_ahead=FEWEST_STEPS_AHEAD,
        most_ahead=MOST_STEPS_AHEAD,
        has_status=str(has_status).lower(),
        has_checks=str(has_checks).lower(),
        program=text,
        **renaming(name, text, "cuda"),
        constants="".join(
            embedded("__device__ const", key, scalar_type(x.dtype), x)
            for key, x in constants.items()
        ),
        # The first bytes of the workspace tell of a failed check, and of a loop's steps.
        sizes=sizes.workspace_function(
            False, choices, largest, ALIGNMENT - 1, ALIGNMENT * has_status + table_bytes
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


def _run_function(program: Program, plan: Plan, sizes: Sizes, constants: list[str]) -> str:
    given = len(program.arrays) - len(constants)
    body = [*sizes.declarations(), "[[maybe_unused]] Call *call = &queue.call;"]
    body += ["call->admitted = call->failure + 3;"] * plan.has_gate
    body += [f"call->sizes[{i}] = sizes[{i}];" for i in range(len(program.size_names))]
    body += [f"for (int i = 0; i < {given}; i++) queue.arrays[i] = arrays[i];"] * (given > 0)
    body += [
        f"queue.succeeds(cudaGetSymbolAddress(&queue.arrays[{position}], {constant}));"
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
        elif isinstance(item, Invoke):
            for position, pointer in enumerate(item.pointers, item.first):
                lines.append(f"queue.arrays[{position}] = {_address(pointer, sizes, depth)};")
            lines.append(f"graphc_function_{item.function}();")
        elif isinstance(item, Choose):
            lines.append(f"switch (queue.index({_address(item.number, sizes, depth)})) {{")
            for number, case in enumerate(item.cases):
                body = [*_walk(case, plan, sizes, depth), "break;"]
                lines += [f"case {number}:", *indented(body)]
            lines.append("}")
        else:
            assert isinstance(item, Repeat)  # an exported plan calls no library
            lines += _loop(item, plan, sizes, depth)
    return lines


def _loop(loop: Repeat, plan: Plan, sizes: Sizes, depth: int) -> list[str]:
    step, count = f"step{depth}", sizes(loop.flag_count)
    conditions, before, after = ["!queue.is_broken"], [], []
    body = [f"call->steps[{depth}] = {step};", *_walk(loop.body, plan, sizes, depth + 1)]
    if loop.length is not None:
        conditions.append(f"{step} < {sizes(loop.length)}")
    if loop.flags is not None and plan.runs_ahead(loop):
        gate = _helper(GATE, [], loop.flags, loop.flag_count, sizes)
        body[:0] = f"call->turn = {step} + 1;", gate, f"if (queue.has_ended({step})) break;"
        before, after = ["queue.clear(call->admitted, sizeof(long long));"], ["call->turn = 0;"]
    elif loop.flags is not None:
        if loop.length is None:  # after a failed check its values mean nothing: it might never end
            conditions.append(f"({step} % 16 != 15 || !queue.failed_check())")
        flags = f"call->workspace + {sizes(loop.flags)} + {step} % 2 * ({count})"
        conditions.append(f"queue.any_flag({flags}, {count})")
    header = f"for (int64_t {step} = 0; {' && '.join(conditions)}; {step}++) {{"
    return [*before, header, *indented(body), "}", *after]


def _address(pointer: Pointer, sizes: Sizes, depth: int) -> str:
    array, offset, per_step, per_slot = pointer
    moved = own(f"step{depth - 1}") * per_step + own(f"(step{depth - 1} % 2)") * per_slot
    return f"{_start(array)} + ({sizes(offset + moved)})"


def _start(array: int | None) -> str:
    return "call->workspace" if array is None else f"(char *)queue.arrays[{array}]"


def _launch(launch: Launch, sizes: Sizes) -> list[str]:
    lines = [_helper(CLEAR, [_start(x.array)], x.offset, x.size, sizes) for x in launch.clears]
    shape = f"{sizes(launch.rows or 0)}, {_blocks(launch, sizes)}, {launch.threads}"
    arrays = _arrays(launch.parameters)
    lines.append(f"queue.run({launch.name}, {shape}, {launch.shared_bytes}{arrays});")
    if join := launch.join:
        shape = f"{sizes(join.blocks)}, {join.threads}, 0"
        lines.append(f"queue.launch({join.name}, {shape}{_arrays(join.parameters)});")
    return lines


def _helper(helper: Helper, arrays: list[str], offset: Size, size: Size, sizes: Sizes) -> str:
    blocks = f"graphc_cover({sizes(size)}, {helper.bytes_per_block})"
    arguments = ", ".join([*arrays, *(f"int64_t({sizes(x)})" for x in (offset, size))])
    return f"queue.launch({helper.name}, {blocks}, {helper.threads}, 0, {arguments});"


def _arrays(positions: Sequence[int]) -> str:
    return "".join(f", queue.arrays[{position}]" for position in positions)


def _blocks(launch: Launch, sizes: Sizes) -> str:
    return f"{sizes(launch.blocks)}, {sizes(launch.bytes_per_block)}"
