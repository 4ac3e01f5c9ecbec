"""Puts the simulator and PyCUDA within reach of this process, and of those that it starts."""

import ctypes
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from gpu_simulator.build_pycuda import pycuda_folder
from gpu_simulator.build_simulator import simulator_folder
from gpu_simulator.toolkit import COMPILER_VARIABLES, REAL_COMPILER_VARIABLE, find_toolkit

GPU_PROBE = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"


def is_simulated() -> bool:
    return "GPU_SIMULATOR" in os.environ


def has_real_gpu() -> bool:
    """Asked in a child, since a process cannot exchange a driver that it has loaded."""
    probe = [sys.executable, "-IS", "-c", GPU_PROBE]
    return not is_simulated() and subprocess.run(probe, capture_output=True).returncode == 0


def simulator_variables() -> dict[str, str]:
    """What a process needs in its environment to find the simulated driver and nvcc's wrapper."""
    toolkit = find_toolkit()
    folder = simulator_folder(toolkit)
    return {
        "GPU_SIMULATOR": str(folder),
        REAL_COMPILER_VARIABLE: toolkit.nvcc,
        # Large work is to test our own kernels, unless the doubles of the libraries are asked for.
        "GRAPHC_CUDA_LIBRARIES": os.environ.get("GRAPHC_CUDA_LIBRARIES", "0"),
        "PATH": _leading("PATH", folder / "bin"),
        "LD_LIBRARY_PATH": _leading("LD_LIBRARY_PATH", folder / "lib"),
        **{name: str(folder / "bin/nvcc") for name in COMPILER_VARIABLES if os.environ.get(name)},
    }


def activate_simulator() -> None:
    os.environ.update(simulator_variables())
    # The loader read LD_LIBRARY_PATH at the start, but it prefers a library that it has already.
    ctypes.CDLL(os.path.join(os.environ["GPU_SIMULATOR"], "lib/libcuda.so.1"))


def provide_pycuda() -> None:
    if importlib.util.find_spec("pycuda") is None:
        folder = pycuda_folder(find_toolkit())
        os.environ["PYTHONPATH"] = _leading("PYTHONPATH", folder)
        sys.path.append(str(folder))


def _leading(variable: str, folder: Path) -> str:
    others = [each for each in os.environ.get(variable, "").split(os.pathsep) if each]
    return os.pathsep.join(dict.fromkeys([str(folder), *others]))
