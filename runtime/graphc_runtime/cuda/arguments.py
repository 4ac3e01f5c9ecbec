"""The arguments of a CUDA program: arrays on the host, our own on a device, and other libraries'.

Those of other libraries are read through DLPack, or else `__cuda_array_interface__` (versions 0 to
3). Our kernels must come after the work that their owners have queued, and before what they queue
next, which may overwrite them.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc_runtime.cuda import dlpack, driver
from graphc_runtime.cuda.array import DeviceArray
from graphc_runtime.cuda.device import Device, open_device
from graphc_runtime.dtypes import Data, DType
from graphc_runtime.errors import ArgumentError, DTypeError, ShapeError
from graphc_runtime.signature import Slot, convert, device_interface, dlpack_gpu, mismatch


class Borrowed(NamedTuple):
    """Another library's array on a device."""

    owner: object
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    stream: int | None  # on which its owner writes it; None if that may be any
    device: int | None = None  # if its owner says
    is_awaited: bool = False  # its owner has made our stream wait for it


Argument: TypeAlias = Data | DeviceArray | Borrowed


def on_device(value: Any, name: str) -> DeviceArray | Borrowed | None:
    """The value as an array on a device, if it is one."""
    if type(value) is DeviceArray:
        return value
    if (number := dlpack_gpu(value)) is None:
        return _by_interface(value, name)
    try:
        return _by_dlpack(value, number, name)
    except (BufferError, RuntimeError) as error:
        # PyTorch gives no capsule of a tensor that is not on its current device.
        if (array := _by_interface(value, name)) is None:
            raise ArgumentError(f"{name}: its library does not share it: {error}") from None
        return array


@contextlib.contextmanager
def borrowing(device: Device, arrays: list[Borrowed]) -> Iterator[None]:
    """Around the queueing of work that reads the arrays. The host waits only for an owner whose
    stream is not known."""
    # The legacy stream and ours wait for one another anyway.
    streams = {x.stream for x in arrays if x.stream} - {driver.LEGACY_STREAM, device.stream}
    for stream in streams:
        driver.order(stream, device.stream)
    if unordered := [x.owner for x in arrays if x.stream is None and not x.is_awaited]:
        for owner in unordered:
            if hasattr(owner, "block_until_ready"):  # JAX may not even have queued its work yet
                owner.block_until_ready()
        device.wait()
    try:
        yield
    finally:
        device.keep_until_done(arrays)
        for stream in streams:
            driver.order(device.stream, stream)
        if any(x.stream is None for x in arrays):
            driver.call("cuStreamSynchronize", ctypes.c_void_p(device.stream))


def _by_dlpack(value: Any, number: int, name: str) -> Borrowed:
    ours = open_device(number).stream
    is_immutable = hasattr(value, "block_until_ready")  # as JAX's arrays are
    theirs = None if is_immutable else _stream_of(value, number, name)
    # One event for each stream costs less than one from the owner for each array.
    capsule = dlpack.capsule_of(value, dlpack.NO_WAIT if theirs else ours)
    stream = ours if is_immutable else theirs
    return Borrowed(capsule, *dlpack.read(capsule, name), stream, number, theirs is None)


def _stream_of(value: Any, number: int, name: str) -> int | None:
    """DLPack cannot tell on which stream an owner will write next."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return torch.cuda.current_stream(number).cuda_stream or driver.LEGACY_STREAM
    return (device_interface(value, name) or {}).get("stream") or None


def _by_interface(value: Any, name: str) -> Borrowed | None:
    interface = device_interface(value, name)
    if interface is None:
        return None
    try:
        address, dtype = int(interface["data"][0]), np.dtype(interface["typestr"])
        shape = tuple(map(int, interface["shape"]))
    except (LookupError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name}: its __cuda_array_interface__ is wrong: {error!r}.") from None
    if interface.get("mask") is not None:
        raise DTypeError(f"{name}: a masked array would lose its mask; pass its values.")
    stream = interface.get("stream") or None  # the interface forbids 0, as ambiguous
    return Borrowed(value, address, dtype, shape, interface.get("strides"), stream)


def bind(value: Any, slot: Slot) -> Argument:
    """The value as an array with the slot's dtype and axes. One on a device is never converted."""
    array = None if type(value) is np.ndarray else on_device(value, f"argument {slot.name}")
    return convert(value, slot) if array is None else checked(array, slot)


def checked(array: DeviceArray | Borrowed, slot: Slot) -> DeviceArray | Borrowed:
    if len(array.shape) != len(slot.shape):
        raise ShapeError(f"{mismatch(slot, array)}.")
    if array.dtype != slot.dtype:
        raise DTypeError(
            f"{mismatch(slot, array)}; an array on a GPU is not cast, so cast it first."
        )
    if isinstance(array, Borrowed) and not _is_contiguous(array):
        raise ArgumentError(
            f"argument {slot.name}: an array on a GPU must be C-contiguous, got strides "
            f"{array.strides}. Copy it first, as with .contiguous() or cupy.ascontiguousarray."
        )
    return array


def choose_device(arguments: Sequence[Argument], slots: Sequence[Slot], chosen: int | None) -> int:
    """The device that was chosen, else the one that arguments are on, else the first."""
    reason = "the target is"
    for array, slot in zip(arguments, slots, strict=True):
        number = _device_of(array, slot)
        if chosen is None:
            chosen, reason = number, f"{slot.name} is on"
        elif number is not None and number != chosen:
            raise ArgumentError(
                f"argument {slot.name}: it is on cuda:{number}, but {reason} cuda:{chosen}. "
                "Copy it there first."
            )
    return chosen or 0


def check_contexts(arguments: Sequence[Argument], slots: Sequence[Slot]) -> None:
    """Nothing that we wait for would cover the work of another context. Ours must be current."""
    for array, slot in zip(arguments, slots, strict=True):
        if isinstance(array, Borrowed) and driver.is_in_another_context(array.address):
            raise ArgumentError(
                f"argument {slot.name}: expected an array in its device's primary context, got one "
                "in another. With PyCUDA, import pycuda.autoprimaryctx, not pycuda.autoinit."
            )


def _device_of(array: Argument, slot: Slot) -> int | None:
    if isinstance(array, DeviceArray):
        return array.device
    if not isinstance(array, Borrowed) or 0 in array.shape:
        return None
    number = driver.device_at(array.address) if array.device is None else array.device
    if number is None:
        raise ArgumentError(f"argument {slot.name}: its address is not in any GPU's memory.")
    return number


def _is_contiguous(array: Borrowed) -> bool:
    if array.strides is None or 0 in array.shape:
        return True
    expected = array.dtype.itemsize
    for size, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True
