"""The CUDA driver: PyCUDA, imported on first use, and through ctypes, the calls that it lacks.

Those are for graphs and other libraries' streams. PyCUDA keeps the handles of its kernels to
itself, and a graph needs them, so kernels are loaded and launched through ctypes too.
"""

import ctypes
import functools
import importlib
import os
from typing import Any

from graphc_runtime.errors import DeviceError, GraphcError, OutOfMemoryError

OLDEST_CUDA, OLDEST_CARD = 12, (7, 0)
LEGACY_STREAM = 1  # the default stream, which waits for ours, as ours does for it
AFTER_A_FAULT = "If a kernel has faulted, CUDA cannot be used until the process restarts."
WHEN_FULL = "Use a smaller batch, or drop other device arrays."
_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY
_LIBRARY = "libcuda.so.1"
_CONTEXT = 1  # CU_POINTER_ATTRIBUTE_CONTEXT
_DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_DISABLE_TIMING = 2  # CU_EVENT_DISABLE_TIMING
_INSTEAD = "or use target='c'"
_FORK = "Start processes with the 'spawn' method, or fork before anything uses the GPU."

_started_in: list[int] = []  # the process that initialised CUDA, once one has


def pycuda() -> Any:
    """The module `pycuda.driver`, initialised."""
    if is_forked():
        raise DeviceError(f"cuda: a process forked after CUDA was started cannot use it. {_FORK}")
    return _start()


def is_forked() -> bool:
    return bool(_started_in) and _started_in[0] != os.getpid()


def card(number: int) -> Any:
    """PyCUDA's description of a device."""
    count = pycuda().Device.count()
    if not 0 <= number < count:
        raise DeviceError(
            f"cuda: there is no device {number}; the driver sees {count}, numbered from 0. "
            "Choose one of those, or check CUDA_VISIBLE_DEVICES."
        )
    return pycuda().Device(number)


@functools.cache
def primary_context(number: int) -> Any:
    """It is never dropped: PyCUDA would call cuCtxDetach, which is not for a primary context."""
    context = card(number).retain_primary_context()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
    return context


def architecture(number: int) -> str:
    """What nvcc calls a device's instruction set, such as "sm_90"."""
    if (capability := card(number).compute_capability()) < OLDEST_CARD:
        found, oldest = ("{}.{}".format(*x) for x in (capability, OLDEST_CARD))
        raise DeviceError(
            f"cuda:{number}: expected compute capability {oldest} or later, got {found}. "
            f"Choose a newer GPU, {_INSTEAD}."
        )
    return "sm_{}{}".format(*capability)


def device_at(address: int) -> int | None:
    """The number of the device that holds an address; None if the driver does not know it."""
    if pycuda().Device.count() == 1:
        return 0
    number = ctypes.c_int()
    query = library().cuPointerGetAttribute
    failed = query(ctypes.byref(number), _DEVICE_ORDINAL, ctypes.c_uint64(address))
    return None if failed else number.value


def is_in_another_context(address: int) -> bool:
    """Than the current one. Memory from a pool or a virtual range belongs to none."""
    owner, current = ctypes.c_void_p(), ctypes.c_void_p()
    library().cuPointerGetAttribute(ctypes.byref(owner), _CONTEXT, ctypes.c_uint64(address))
    library().cuCtxGetCurrent(ctypes.byref(current))
    return owner.value not in (None, current.value)


def order(first: int, then: int) -> None:
    """Make later work on the stream `then` wait for what is on `first`. The host does not wait."""
    advice = "An argument's stream must exist, in the primary context of the array's device."
    event = handle("cuEventCreate", _DISABLE_TIMING)
    try:
        call("cuEventRecord", event, ctypes.c_void_p(first), advice=advice)
        call("cuStreamWaitEvent", ctypes.c_void_p(then), event, 0, advice=advice)
    finally:
        library().cuEventDestroy_v2(event)


def call(name: str, *arguments: Any, advice: str = AFTER_A_FAULT) -> None:
    if status := getattr(library(), name)(*arguments):
        raise failure(name, status, advice)


def handle(name: str, *arguments: Any, advice: str = AFTER_A_FAULT) -> ctypes.c_void_p:
    """What a call leaves in its first parameter."""
    made = ctypes.c_void_p()
    call(name, ctypes.byref(made), *arguments, advice=advice)
    return made


def integer(name: str, *arguments: Any) -> int:
    """What a call leaves in its first parameter."""
    value = ctypes.c_int()
    call(name, ctypes.byref(value), *arguments)
    return value.value


def failure(name: str, status: int, advice: str = AFTER_A_FAULT) -> GraphcError:
    text = ctypes.c_char_p()
    library().cuGetErrorString(status, ctypes.byref(text))
    cause = f"cuda: {name} failed: {text.value.decode() if text.value else f'error {status}'}."
    if status == _OUT_OF_MEMORY:
        return OutOfMemoryError(f"{cause} {WHEN_FULL}")
    return DeviceError(f"{cause} {advice}")


@functools.cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise DeviceError(
            f"cuda: there is no NVIDIA driver ({error}). Running needs a GPU, its driver and "
            f"PyCUDA: install them, {_INSTEAD}."
        ) from None


@functools.cache
def _start() -> Any:
    library()  # first, since without it PyCUDA is of no use, and fails to import less clearly
    try:
        module = importlib.import_module("pycuda.driver")
    except ImportError as error:
        raise DeviceError(
            f"cuda: cannot import PyCUDA ({error}). Install graphc's extra `cuda`, "
            f"which is `pip install pycuda`, {_INSTEAD}."
        ) from None
    try:
        module.init()
    except module.RuntimeError as error:  # PyCUDA's class for CUDA_ERROR_NO_DEVICE
        raise DeviceError(
            f"cuda: the driver finds no device ({error}). "
            f"Check nvidia-smi and CUDA_VISIBLE_DEVICES, {_INSTEAD}."
        ) from None
    except module.Error as error:
        raise DeviceError(
            f"cuda: the driver does not start ({error}). Check that nvidia-smi works. "
            f"If this process was forked from one that used CUDA: {_FORK}"
        ) from None
    if (version := integer("cuDriverGetVersion") // 1000) < OLDEST_CUDA:
        raise DeviceError(
            f"cuda: expected a driver for CUDA {OLDEST_CUDA} or later, got one for {version}. "
            f"Update it, {_INSTEAD}."
        )
    _started_in.append(os.getpid())
    return module
