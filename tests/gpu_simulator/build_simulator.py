"""Builds the simulator: the driver and the libraries in lib/, the twins' header, and bin/nvcc."""

import importlib.util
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
# The doubles are part of the driver. These libraries are empty, and depend on it.
STAND_INS = (
    *("libcublas.so.13", "libcusolver.so.12", "libcufft.so.12"),
    *("libcublasLt.so.13", "libcusparse.so.12", "libnvJitLink.so.13"),  # which the real ones need
)


def simulator_folder(toolkit: Toolkit) -> Path:
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("g++"):
        raise RuntimeError("The GPU simulator needs Linux on x86-64, and g++.")
    sources = [path for part in ("driver", "libraries", "twin") for path in HERE.glob(f"{part}/*")]
    sources += [HERE / "nvcc_wrapper.py", __file__]
    texts = sorted(Path(source).read_bytes() for source in sources)
    compiler = subprocess.check_output(["g++", "--version"])
    inputs = texts, toolkit, compiler, twin_flags(), _interpreter(), _lapack()
    return cached("simulator", inputs, lambda folder: _build(folder, toolkit))


def _build(folder: Path, toolkit: Toolkit) -> None:
    _build_driver(folder / "lib", toolkit)
    shutil.copytree(HERE / "twin", folder / "twin")
    build_step("g++", *twin_flags(), "-x", "c++-header", folder / "twin/twin.h")
    _install_wrapper(folder, toolkit)


def _build_driver(folder: Path, toolkit: Toolkit) -> None:
    """As one translation unit, which is quicker both to build and to run."""
    folder.mkdir()
    sources = [*sorted(HERE.glob("driver/*.cpp")), *sorted(HERE.glob("libraries/*.cpp"))]
    (folder / "driver.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    (folder / "unsupported.s").write_text(_unsupported_calls(toolkit))
    files = ("driver.cpp", "unsupported.s", "-o", "libcuda.so.1", "-ldl", "-pthread")
    names = ", ".join(f'"{name}"' for name in STAND_INS)
    settings = f'-DLAPACK_PATH="{_lapack()}"', f"-DSTAND_INS={names}", f"-I{toolkit.headers}"
    build_step("g++", *DRIVER_FLAGS, *settings, *files, cwd=folder)
    for name in STAND_INS:
        linking = f"-Wl,-soname,{name},--no-as-needed", "-nostdlib", "libcuda.so.1"
        build_step("g++", "-shared", *linking, "-o", name, cwd=folder)


def _lapack() -> Path:
    (folder,) = importlib.util.find_spec("scipy_openblas64").submodule_search_locations
    return next(Path(folder).glob("lib/libscipy_openblas*"))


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
