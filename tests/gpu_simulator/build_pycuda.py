"""Builds PyCUDA for this Python with no driver at hand. The result works with a real one too."""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from gpu_simulator.cache import build_step, cached
from gpu_simulator.toolkit import Toolkit

REQUIREMENT = "pycuda==2026.1"
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")


def pycuda_folder(toolkit: Toolkit) -> Path:
    """A folder for PYTHONPATH, with PyCUDA and what it depends on."""
    inputs = Path(__file__).read_bytes(), toolkit.version, sysconfig.get_config_var("SOABI")
    return cached("pycuda", inputs, lambda folder: _build(folder, toolkit))


def _build(folder: Path, toolkit: Toolkit) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source = _fetch_source(scratch)
        stub = ("-shared", "-x", "c", os.devnull, "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so")
        build_step("gcc", *stub, cwd=scratch)
        (source / "siteconf.py").write_text(_configuration(toolkit, stub_folder=scratch))
        # The stub is empty, so the linker would drop it. siteconf's flags come too late to say no.
        environment = os.environ | {"LDFLAGS": "-Wl,--no-as-needed"}
        build_step(*PIP, "install", "--target", folder, source, env=environment)


def _fetch_source(scratch: Path) -> Path:
    build_step(*PIP, "download", "--no-deps", "--no-binary", "pycuda", REQUIREMENT, cwd=scratch)
    source = scratch / "source"
    source.mkdir()
    build_step("tar", "-xf", *scratch.glob("*.tar.gz"), "--strip-components=1", "-C", source)
    return source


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
