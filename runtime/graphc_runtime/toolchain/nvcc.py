"""Building CUDA with nvcc, which needs no GPU, and reading what each kernel uses from its log."""

import functools
import os
import re
from typing import NamedTuple

from graphc_runtime.toolchain.build import (
    CachedBuild,
    Recipe,
    find_compiler,
    output_of,
    refuse_fast_math,
)

# No fast-math: nvcc's defaults keep subnormals, and round divisions and roots correctly.
FLAGS = ("--cubin", "-std=c++17", "--fmad=false", "-Xptxas", "-v", "-w")
# CUDA has no pragma for it. As a line of the source, this goes wherever the source does.
ASKS_TO_FLUSH = "/* Build with --ftz=true, which flushes float32 subnormals to zero. */"
ADVICE = "Install the CUDA toolkit and put its nvcc on PATH, or set NVCC to it."
_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")  # nvcc reads these itself


class Usage(NamedTuple):
    """What a kernel takes. All but the static shared memory are for each thread."""

    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


class Cubin(NamedTuple):
    image: bytes
    usage: dict[str, Usage]  # by the kernel's name


def build(source: str, architecture: str) -> Cubin:
    """Every kernel of `source` for an architecture such as "sm_90", from one run or the cache."""
    compiler, version = _nvcc(os.environ.get("NVCC", ""), os.environ.get("PATH", ""))
    for name in _SETTINGS:
        refuse_fast_math(name, os.environ.get(name, "").split())
    flags = (*FLAGS, *flags_asked_by(source), f"-arch={architecture}")
    command = (*compiler, *flags, "program.cu", "-o", "program.cubin")
    identity = "\0".join([version, *(os.environ.get(name, "") for name in _SETTINGS)])
    recipe = Recipe(command, "program.cu", "program.cubin", identity, ADVICE)
    with CachedBuild(source, recipe) as run:
        image, log = run.wait()
    parts = re.split(r"Compiling entry function '(\w+)'", log)
    return Cubin(image, dict(zip(parts[1::2], map(_usage, parts[2::2]), strict=True)))


def flags_asked_by(source: str) -> tuple[str, ...]:
    return ("--ftz=true",) if f"\n{ASKS_TO_FLUSH}\n" in source else ()


@functools.cache
def _nvcc(setting: str, search_path: str) -> tuple[list[str], str]:
    compiler, version = find_compiler("NVCC", setting, ["nvcc"], ADVICE)
    # What is on PATH is often a script, which stays the same when the toolkit changes.
    return compiler, version + output_of([*compiler, "--version"], ADVICE)


def _usage(log: str) -> Usage:
    units = ["registers", "bytes smem", "bytes stack", "bytes spill stores", "bytes spill loads"]
    found = (re.search(rf"(\d+) {unit}", log) for unit in units)
    return Usage(*(int(match[1]) if match else 0 for match in found))
