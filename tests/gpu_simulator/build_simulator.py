"""Builds the simulator: lib/libcuda.so.1, the twins' precompiled header, and bin/nvcc."""

import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from gpu_simulator.cache import build_step, cached
from gpu_simulator.nvcc_wrapper import twin_flags
from gpu_simulator.toolkit import Toolkit

HERE = Path(__file__).parent
DRIVER_FLAGS = (
    *("-std=gnu++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
    "-fcf-protection=none",  # fibers switch stacks
    *("-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"),
)


def simulator_folder(toolkit: Toolkit) -> Path:
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("g++"):
        raise RuntimeError("The GPU simulator needs Linux on x86-64, and g++.")
    sources = [*HERE.glob("driver/*"), *HERE.glob("twin/*"), HERE / "nvcc_wrapper.py", __file__]
    texts = sorted(Path(source).read_bytes() for source in sources)
    compiler = subprocess.check_output(["g++", "--version"])
    inputs = texts, toolkit, compiler, twin_flags(), _interpreter()
    return cached("simulator", inputs, lambda folder: _build(folder, toolkit))


def _build(folder: Path, toolkit: Toolkit) -> None:
    _build_driver(folder / "lib", toolkit)
    shutil.copytree(HERE / "twin", folder / "twin")
    build_step("g++", *twin_flags(), "-x", "c++-header", folder / "twin/twin.h")
    _install_wrapper(folder, toolkit)


def _build_driver(folder: Path, toolkit: Toolkit) -> None:
    """As one translation unit, which is quicker both to build and to run."""
    folder.mkdir()
    sources = sorted(HERE.glob("driver/*.cpp"))
    (folder / "driver.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    (folder / "unsupported.s").write_text(_unsupported_calls(toolkit))
    files = ("driver.cpp", "unsupported.s", "-o", "libcuda.so.1", "-ldl", "-pthread")
    build_step("g++", *DRIVER_FLAGS, f"-I{toolkit.headers}", *files, cwd=folder)


def _unsupported_calls(toolkit: Toolkit) -> str:
    """PyCUDA binds all its calls as it loads, so each has a weak CUDA_ERROR_NOT_SUPPORTED."""
    names = {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"}
    names |= set(re.findall(r"\bcu[A-Z]\w+", (toolkit.headers / "cuda.h").read_text()))
    labels = "".join(f".weak {name}\n.type {name}, @function\n{name}:\n" for name in sorted(names))
    return f'.text\n{labels}mov $801, %eax\nret\n.section .note.GNU-stack, "", @progbits\n'


def _install_wrapper(folder: Path, toolkit: Toolkit) -> None:
    script = shutil.copy(HERE / "nvcc_wrapper.py", folder)
    command = shlex.join([_interpreter(), "-IS", str(script), toolkit.nvcc])
    (folder / "bin").mkdir()
    (folder / "bin/nvcc").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "bin/nvcc").chmod(0o755)


def _interpreter() -> str:
    return str(Path(sys.executable).resolve())  # which outlasts a virtual environment
