"""Finds the real nvcc, and through it the CUDA toolkit."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

COMPILER_VARIABLES = ("CUDACXX", "NVCC")
REAL_COMPILER_VARIABLE = "GPU_SIMULATOR_NVCC"  # set while the others lead to the wrapper


class Toolkit(NamedTuple):
    nvcc: str
    headers: Path
    version: str


def find_nvcc() -> str | None:
    named = (os.environ.get(name) for name in (REAL_COMPILER_VARIABLE, *COMPILER_VARIABLES))
    return shutil.which(next(filter(None, named), "nvcc"))


def find_toolkit() -> Toolkit:
    nvcc = find_nvcc()
    if nvcc is None:
        raise RuntimeError("nvcc was not found. Put the CUDA toolkit's on PATH, or set CUDACXX.")
    return Toolkit(os.path.abspath(nvcc), _headers(nvcc), _output(nvcc, "--version"))


@functools.cache
def quick_flags() -> str:
    """Flags with which this nvcc builds sooner, for cubins that are never run."""
    return "-Ofc=mid" if "--Ofast-compile" in _output(find_nvcc(), "--help") else ""


def _headers(nvcc: str) -> Path:
    steps = _output(nvcc, "--dryrun", "--cubin", "-x", "cu", os.devnull)
    for folder in (*re.findall(r'"-I([^"]+)"', steps), "/usr/include"):
        if Path(folder, "cuda.h").exists():
            return Path(folder).resolve()
    raise RuntimeError(f"{nvcc} has no cuda.h among its headers. Install the whole CUDA toolkit.")


def _output(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
