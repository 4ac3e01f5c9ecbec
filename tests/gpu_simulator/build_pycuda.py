"""Builds PyCUDA for this Python with no driver at hand. The result works with a real one too."""

import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from gpu_simulator.cache import build_step, cached
from gpu_simulator.toolkit import Toolkit

REQUIREMENT = "pycuda==2026.1"
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
# What includes Boost's headers. The first must stay first, since it defines NumPy's table.
SOURCES = (
    *("src/wrapper/wrap_cudadrv.cpp", "src/wrapper/mempool.cpp", "src/cpp/cuda.cpp"),
    *("bpl-subset/*/libs/python/**/*.cpp", "bpl-subset/*/libs/thread/src/pthread/*.cpp"),
)


def pycuda_folder(toolkit: Toolkit) -> Path:
    """A folder for PYTHONPATH, with PyCUDA and what it depends on."""
    inputs = Path(__file__).read_bytes(), toolkit.version, sysconfig.get_config_var("SOABI")
    return cached("pycuda", inputs, lambda folder: _build(folder, toolkit))


def _build(folder: Path, toolkit: Toolkit) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source = _fetch_source(scratch)
        _merge_sources(source)
        stub = ("-shared", "-x", "c", os.devnull, "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so")
        build_step("gcc", *stub, cwd=scratch)
        (source / "siteconf.py").write_text(_configuration(toolkit, stub_folder=scratch))
        # The stub is empty, so the linker would drop it. siteconf's flags come too late to say no.
        environment = os.environ | {"LDFLAGS": "-Wl,--no-as-needed"}
        if shutil.which("clang++"):  # which takes two thirds of the time of g++
            environment |= {"CC": "clang", "CXX": "clang++"}
        options = ("--no-build-isolation", "--no-compile", "--target", folder)
        build_step(*PIP, "install", *options, source, env=environment)


def _fetch_source(scratch: Path) -> Path:
    options = ("--no-build-isolation", "--no-deps", "--no-binary", "pycuda")
    build_step(*PIP, "download", *options, REQUIREMENT, cwd=scratch)
    source = scratch / "source"
    source.mkdir()
    build_step("tar", "-xf", *scratch.glob("*.tar.gz"), "--strip-components=1", "-C", source)
    return source


def _merge_sources(source: Path) -> None:
    """Into one translation unit, or most of the time goes on reading the same headers again."""
    paths = [path for pattern in SOURCES for path in sorted(source.glob(pattern))]
    includes = [f'#include "{path.rename(path.with_suffix(".part"))}"\n' for path in paths]
    for path in paths:
        path.touch()  # setup.py asks for some by name
    paths[0].write_text("".join(includes))


def _configuration(toolkit: Toolkit, stub_folder: Path) -> str:
    settings = {
        "CUDA_ROOT": str(toolkit.headers.parent),
        "CUDA_INC_DIR": [str(toolkit.headers)],
        "CUDA_ENABLE_CURAND": False,
        "CUDADRV_LIB_DIR": [str(stub_folder)],
        "CXXFLAGS": ["-O0", "-g0"],  # for tests, a quick build matters more than a quick call
        "LDFLAGS": ["-s"],
    }
    return "".join(f"{name} = {value!r}\n" for name, value in settings.items())
