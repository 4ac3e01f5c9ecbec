"""The header and the source of a function for the CPU."""

from collections.abc import Sequence

from graphc.codegen import c_source
from graphc.codegen.expressions import scalar_type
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
from graphc.export.sizes import MOST_THREADS, Sizes
from graphc.export.text import embedded, filled, listed
from graphc.ir import Node
from graphc.loops.program import own
from graphc.schedule.lowering import lower
from graphc.schedule.machines import Cpu
from graphc_runtime.signature import Signature

ALIGNMENT = 64
THREADS = Parameter("int ", "threads")


def files(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    signature: Signature,
    name: str,
    quote_source: bool,
    flushes: bool,
) -> dict[str, str]:
    program = lower(inputs, outputs, signature, Cpu(has_blas=False))
    interface = Interface(name, signature, STATUSES | LAST_STATUSES, by_value=True)
    sizes = Sizes(interface, program, "")
    constants = {f"graphc_constant_{i}": data for i, data in enumerate(program.constants)}
    per_thread = [kernel.bytes_per_thread for kernel in program.kernels]
    most_fixed = max((size for size in per_thread if isinstance(size, int)), default=0)
    varying = [size for size in per_thread if not isinstance(size, int)]
    private = [own("threads") * most_fixed, *(own("threads") * size for size in varying)]
    functions = _functions(interface, list(constants))
    text = c_source(program, flushes)
    source = filled(
        "source.c",
        name=name,
        NAME=name.upper(),
        alignment=ALIGNMENT,
        program=text,
        **renaming(name, text, ""),
        constants="".join(
            embedded("static const", key, scalar_type(x.dtype), x) for key, x in constants.items()
        ),
        sizes=sizes.workspace_function(True, list(map(sizes, private)), private, ALIGNMENT - 1),
        failure=interface.failure(program.check_sites),
        overlaps=sizes.overlap_function(),
        definitions=interface.definitions(functions),
    )
    total = program.temporary_bytes + most_fixed + ALIGNMENT - 1
    macros = [_fixed_workspace(name, total)] if isinstance(total, int) and not varying else []
    quotes = interface.quotes(program.check_sites) if quote_source else []
    return {".h": interface.header(functions, *macros, *quotes), ".c": source}


def _fixed_workspace(name: str, total: int) -> str:
    note = f"/* Always enough workspace for {name}(), as the length of an array of char. */"
    return f"{note}\n#define {name.upper()}_WORKSPACE_BYTES {total}"


def _functions(interface: Interface, constants: list[str]) -> list[Function]:
    name, status, sizes = interface.name, interface.status_type, interface.sizes
    parameters = [*interface.arrays, *sizes, *WORKSPACE]
    measure = f"{name}_workspace_bytes({', '.join(size.name for size in sizes)})"
    plain = [
        "Computes the results, on the calling thread.",
        "",
        *interface.array_table(),
        "",
        *paragraph(
            "Arrays are contiguous and row-major, and no result overlaps another array. The "
            f"workspace is {measure} bytes or more, of any alignment and contents. "
            "Calls may run at the same time if each has a workspace of its own."
        ),
    ]
    threaded = paragraph(
        f"The same on 1 to {MOST_THREADS} threads, if {name}.c is built with OpenMP. Sums may "
        "round differently for each number of threads."
    )
    bytes_note = ["The workspace that it needs. It is 0 for sizes that it does not allow."]
    passed = [*(parameter.name for parameter in parameters), "1"]
    return [
        Function(plain, status, name, parameters, listed(f"return {name}_threaded(", passed, ");")),
        Function(bytes_note, "size_t", f"{name}_workspace_bytes", sizes, interface.measuring("1")),
        Function(
            threaded,
            status,
            f"{name}_threaded",
            [*parameters, THREADS],
            interface.forwarding(constants, "threads"),
        ),
        Function(
            bytes_note,
            "size_t",
            f"{name}_threaded_workspace_bytes",
            [*sizes, THREADS],
            interface.measuring("threads"),
        ),
    ]
