"""NVIDIA's libraries: whether each is to be used, and its calls, prepared for their sizes.

Each routine is a function in its library's module, whose parameters are the numbers of a
`LibraryCall`, and whose docstring names its arrays.
"""

from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.libraries import cublas, cufft, cusolver
from graphc_runtime.cuda.libraries.binding import Declined, Library, Routine
from graphc_runtime.cuda.plan import LibraryCall

__all__ = ["LIBRARIES", "Declined", "Library", "Routine", "is_available", "prepare"]

LIBRARIES = {each.name: each for each in (cublas.CUBLAS, cusolver.CUSOLVER, cufft.CUFFT)}
_ROUTINES = cublas.ROUTINES | cusolver.ROUTINES | cufft.ROUTINES


def is_available(library: str) -> bool:
    return LIBRARIES[library].obstacle() is None


def prepare(device: Device, call: LibraryCall, numbers: list[int]) -> Routine:
    """The device must be current."""
    return _ROUTINES[call.routine](device, call.dtype, *numbers)
