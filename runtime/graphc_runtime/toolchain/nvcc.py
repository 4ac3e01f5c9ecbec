"""Building CUDA with nvcc or NVRTC, which need no GPU, and reading what each kernel uses."""

import functools
import os
import re
import shutil
import sys
from typing import NamedTuple

from graphc_runtime import nvidia
from graphc_runtime.errors import CompilerError
from graphc_runtime.toolchain import nvrtc
from graphc_runtime.toolchain.build import (
    CachedBuild,
    Command,
    Recipe,
    find_compiler,
    output_of,
    refuse_fast_math,
)

# No fast-math: the defaults of both keep subnormals, and round divisions and roots correctly.
FLAGS = ("--cubin", "-std=c++17", "--fmad=false", "--ptxas-options=-v", "-w")
# CUDA has no pragma for it. As a line of the source, this goes wherever the source does.
ASKS_TO_FLUSH = "/* Build with --ftz=true, which flushes float32 subnormals to zero. */"
ADVICE = (
    "Put the CUDA toolkit's nvcc on PATH, or set NVCC to it. "
    f"For NVRTC instead, install {nvidia.EXTRAS}, and set NVCC=nvrtc if there is an nvcc."
)
ADVICE_ON_LOADING = f"The compiler must be of no later CUDA than nvidia-smi shows. {ADVICE}"
_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")  # nvcc reads these itself


class Usage(NamedTuple):
    """What a kernel takes. All but the static shared memory are for each thread."""

    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


class Compiler(NamedTuple):
    path: str
    command: Command  # which takes nvcc's flags, a source, "-o" and the cubin's name
    identity: str


class Cubin(NamedTuple):
    image: bytes
    usage: dict[str, Usage]  # by the kernel's name


def build(source: str, architecture: str) -> Cubin:
    """Every kernel of `source` for an architecture such as "sm_90", from one run or the cache."""
    name, start, identity = compiler()
    flags = (*FLAGS, *flags_asked_by(source), f"-arch={architecture}")
    command = (*start, *flags, "program.cu", "-o", "program.cubin")
    recipe = Recipe(command, "program.cu", "program.cubin", identity, ADVICE, name)
    with CachedBuild(source, recipe) as run:
        image, log = run.wait()
    parts = re.split(r"Compiling entry function '(\w+)'", log)
    return Cubin(image, dict(zip(parts[1::2], map(_usage, parts[2::2]), strict=True)))


def compiler() -> Compiler:
    """The one that NVCC names, else nvcc on PATH, else NVRTC."""
    setting = os.environ.get("NVCC", "")
    if setting == "nvrtc" or not (setting or shutil.which("nvcc")):
        return _nvrtc()
    command, version = _nvcc(setting, os.environ.get("PATH", ""))
    for name in _SETTINGS:
        refuse_fast_math(name, os.environ.get(name, "").split())
    identity = "\0".join([version, *(os.environ.get(name, "") for name in _SETTINGS)])
    return Compiler(command[0], tuple(command), identity)


def flags_asked_by(source: str) -> tuple[str, ...]:
    return ("--ftz=true",) if f"\n{ASKS_TO_FLUSH}\n" in source else ()


@functools.cache
def _nvcc(setting: str, search_path: str) -> tuple[list[str], str]:
    compiler, version = find_compiler("NVCC", setting, ["nvcc"], ADVICE)
    # What is on PATH is often a script, which stays the same when the toolkit changes.
    return compiler, version + output_of([*compiler, "--version"], ADVICE)


def _nvrtc() -> Compiler:
    library = nvidia.library_path("nvrtc")
    if library is None:
        raise CompilerError(f"compile: there is neither nvcc nor NVRTC. {ADVICE}")
    status = os.stat(library)
    identity = f"{status.st_size} {status.st_mtime_ns} {nvrtc.HEADERS}"
    return Compiler(library, (sys.executable, "-IS", nvrtc.__file__, library), identity)


def _usage(log: str) -> Usage:
    units = ["registers", "bytes smem", "bytes stack", "bytes spill stores", "bytes spill loads"]
    found = (re.search(rf"(\d+) {unit}", log) for unit in units)
    return Usage(*(int(match[1]) if match else 0 for match in found))
