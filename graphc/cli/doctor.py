"""`graphc doctor`: what graphc finds on this machine, and the remedy for what it lacks.

Each check does the real thing, so a failure shows the error that a program would get.
"""

import functools
import shutil
import textwrap
import warnings
from collections.abc import Callable
from typing import NamedTuple

import graphc_templates
from graphc import ir
from graphc.report import picture
from graphc.report.formatting import counted, quantity
from graphc_runtime import native, nvidia, openblas
from graphc_runtime.cuda import driver
from graphc_runtime.cuda.device import open_device
from graphc_runtime.cuda.libraries import LIBRARIES, Library
from graphc_runtime.errors import CompilerError, DeviceError, GraphcError
from graphc_runtime.programs import USUAL_ARCHITECTURE
from graphc_runtime.toolchain import cache, compiler, nvcc
from graphc_runtime.toolchain.build import output_of

_PROBE = "int vector_bits(void) { return 8 * sizeof(f32v); }\n"
_KERNEL = 'extern "C" __global__ void probe() {}\n'


class Check(NamedTuple):
    name: str
    run: Callable[[], str]  # what it found; or it raises an error that holds the remedy
    is_needed: bool = True


def examine() -> int:
    """Print a line for each check. Gives 1 if one that the target "c" needs has failed."""
    checks = [
        *(Check("compiler", _compiler), Check("vector width", _vectors)),
        *(Check("threads", _threads), Check("BLAS", _blas), Check("cache", _cache)),
        *(Check("CUDA compiler", _nvcc, False), Check("CUDA device", _devices, False)),
        Check("CUDA code", _loading, False),
        *(Check(x.title, functools.partial(_library, x), False) for x in LIBRARIES.values()),
        Check("Graphviz", _graphviz, False),
    ]
    has_failed = False
    for name, run, is_needed in checks:
        try:
            with warnings.catch_warnings(action="ignore"):  # the cache has a line of its own
                state, text = "ok", run()
        except (GraphcError, OSError, UserWarning) as error:
            state, text = "FAILED" if is_needed else "absent", getattr(error, "message", str(error))
            has_failed |= is_needed
        _print_row(f"{name:15}{state:8}", ir.printable(" ".join(text.split())))
    return int(has_failed)


def _print_row(label: str, text: str) -> None:
    lines = textwrap.wrap(text, 100 - len(label), break_on_hyphens=False, break_long_words=False)
    print(label + f"\n{'':{len(label)}}".join(lines))


def _probe() -> tuple[str, int]:
    """The compiler's program, and the bits in a vector of the code that it builds."""
    with compiler.Build(graphc_templates.support_code(_PROBE) + _PROBE) as build:
        library = build.library()
    return build.recipe.command[0], library.function("vector_bits", "int", "void")()


def _compiler() -> str:
    program, _ = _probe()
    command = [program, "cc"] if program.endswith("/zig") else [program]
    version, _, _ = output_of([*command, "--version"], compiler.ADVICE).partition("\n")
    return f"{program}: {version}. CC chooses another."


def _vectors() -> str:
    try:
        _, bits = _probe()
    except GraphcError:
        raise CompilerError("Not known until the compiler works.") from None
    return f"{bits} bits, or {bits // 64} float64 lanes. An -march flag in CC chooses another."


def _threads() -> str:
    return f"{native.thread_count()}. GRAPHC_NUM_THREADS chooses another number."


def _blas() -> str:
    try:
        most = openblas.load().most_threads
    except OSError as error:
        raise CompilerError(f"{error}. Reinstall the package scipy-openblas64.") from None
    return f"OpenBLAS, from the package scipy-openblas64, for up to {most} threads at once."


def _cache() -> str:
    with warnings.catch_warnings(action="error"), cache.workplace():
        used, room = quantity(cache.size(), "B"), quantity(cache.limit(), "B")
    return f"{used} of at most {room}, in {cache.folder()}. `graphc cache clear` empties it."


def _nvcc() -> str:
    nvcc.build(_KERNEL, USUAL_ARCHITECTURE)
    return f"{nvcc.compiler().path} builds for {USUAL_ARCHITECTURE}. NVCC chooses another."


def _devices() -> str:
    numbers = range(max(1, driver.pycuda().Device.count()))  # if there is none, `card` says so
    cards = (f"{driver.card(x).name()} ({driver.architecture(x)})" for x in numbers)
    return f"{counted(len(numbers), 'device')}: {', '.join(cards)}."


def _loading() -> str:
    try:
        device, cubin = open_device(0), nvcc.build(_KERNEL, driver.architecture(0))
    except DeviceError:
        raise DeviceError("Not known without a device.") from None
    with device:
        device.load(cubin.image, device)
    return "The driver loads what the compiler builds."


def _library(library: Library) -> str:
    if obstacle := library.obstacle():
        raise DeviceError(f"{obstacle} graphc uses its own kernels instead.")
    return f"{nvidia.library_path(library.name)}."


def _graphviz() -> str:
    if not (dot := shutil.which("dot")):
        raise FileNotFoundError(f"Reports have no picture without `dot`. {picture.REMEDY}")
    return f"{dot}: {output_of([dot, '-V'], picture.REMEDY).strip()}."
