"""Finding NVIDIA's shared libraries: in its wheels, in a conda environment or in the toolkit."""

import functools
import importlib

EXTRAS = "graphc's extra `cuda13`, or `cuda12` if nvidia-smi shows CUDA 12"


@functools.cache
def library_path(name: str) -> str | None:
    """Of a library such as "cublas", which is then loaded with all that it needs. One that the
    process has already is preferred. None if it is not installed."""
    try:
        pathfinder = importlib.import_module("cuda.pathfinder")
        path: str = pathfinder.load_nvidia_dynamic_lib(name).abs_path
    except (ImportError, RuntimeError):  # the second is the base of all the finder's errors
        return None
    return path
