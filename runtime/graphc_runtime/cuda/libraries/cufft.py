"""Fourier transforms of contiguous rows by cuFFT. Complex numbers are pairs, and none is scaled.

The arrays of each routine are its source, which may be overwritten, and its result.
"""

import ctypes
import functools
import weakref
from collections import defaultdict
from collections.abc import Callable

from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.libraries.binding import NO_WORK, Library, Routine

CUFFT = Library(
    "cuFFT",
    {
        "cufftGetProperty": "ip",
        "cufftCreate": "p",
        "cufftDestroy": "i",
        "cufftSetAutoAllocation": "ii",
        "cufftMakePlanMany64": "iippqqpqqiqp",
        "cufftSetWorkArea": "ip",
        "cufftSetStream": "ip",
        **dict.fromkeys(["cufftExecC2C", "cufftExecZ2Z"], "ippi"),
        **dict.fromkeys(["cufftExecR2C", "cufftExecD2Z", "cufftExecC2R", "cufftExecZ2D"], "ipp"),
    },
    lag=1,
    no_memory=2,
    may_round=False,
)
_KINDS = {  # the name and the number of each cufftType
    "fft": {"float32": ("C2C", 0x29), "float64": ("Z2Z", 0x69)},
    "rfft": {"float32": ("R2C", 0x2A), "float64": ("D2Z", 0x6A)},
    "irfft": {"float32": ("C2R", 0x2C), "float64": ("Z2D", 0x6C)},
}
_FORWARD = -1

# For each device, since a plan can be destroyed only while its device is current.
_unused_plans: defaultdict[int, list[int]] = defaultdict(list)


def _transform(name: str, device: Device, dtype: str, batch: int, n: int) -> Routine:
    _destroy_unused(device)
    if 0 in (batch, n):
        return NO_WORK
    (kind, number), plan, size = _KINDS[name][dtype], ctypes.c_int(), ctypes.c_size_t()
    direction = [_FORWARD] if name == "fft" else []

    def queue(stream: int, addresses: list[int], work: int) -> None:
        CUFFT.call("cufftSetStream", plan, stream)
        CUFFT.call("cufftSetWorkArea", plan, work)
        CUFFT.call(f"cufftExec{kind}", plan, *addresses, *direction)

    CUFFT.call("cufftCreate", ctypes.byref(plan))
    weakref.finalize(queue, _unused_plans[device.number].append, plan.value)
    CUFFT.call("cufftSetAutoAllocation", plan, 0)
    packed = None, 1, 0  # with no embedding, cuFFT ignores the stride and the distance
    length = ctypes.byref(ctypes.c_int64(n))
    layout = 1, length, *packed, *packed
    CUFFT.call("cufftMakePlanMany64", plan, *layout, number, batch, ctypes.byref(size))
    return Routine(max(1, size.value), queue)


def _destroy_unused(device: Device) -> None:
    unused = _unused_plans[device.number]
    if count := len(unused):
        device.wait()  # their transforms may still be queued
        for _ in range(count):
            CUFFT.call("cufftDestroy", unused.pop(0))


ROUTINES: dict[str, Callable[..., Routine]] = {
    name: functools.partial(_transform, name) for name in _KINDS
}
