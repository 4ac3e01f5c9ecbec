"""DLPack's capsules, versioned and old, through which array libraries share memory on a GPU.

A capsule that is dropped with its first name calls its producer's deleter. So to hold one is to own
the memory, and graphc never renames one.
"""

import ctypes
import struct
from typing import Any, NamedTuple

import numpy as np

from graphc_runtime.dtypes import DType
from graphc_runtime.errors import ArgumentError, DTypeError

VERSION = (1, 0)
CPU, CUDA = 1, 2  # kinds of device
NO_WAIT = -1  # as a stream: the consumer orders the work itself

_OLD, _VERSIONED = b"dltensor", b"dltensor_versioned"
_HEAD = struct.Struct("II16xQ")  # before a versioned tensor: major, minor, flags
_PLACE = struct.Struct("Qii")  # how a tensor starts: its data, and its device's kind and number
_TENSOR = struct.Struct(_PLACE.format + "iBBHQQQ")
_IS_COPIED = 2  # a flag
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_DTYPES = {
    (code, 8 * dtype.itemsize, 1): dtype
    for code, letters in {0: "bhil", 1: "BHIL", 2: "efd", 5: "FD", 6: "?"}.items()
    for dtype in map(np.dtype, letters)
}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(NamedTuple):
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None if it is C-contiguous


def capsule_of(array: Any, stream: int | None) -> object:
    """Another library's array, for which it makes `stream` wait."""
    try:
        return array.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def read(capsule: object, name: str) -> Tensor:
    """What a capsule describes, which is valid while it is held. Errors speak of `name`."""
    fields = _TENSOR.unpack(ctypes.string_at(_tensor_in(capsule, name), _TENSOR.size))
    data, _, _, ndim, code, bits, lanes, shape, strides, offset = fields
    if (dtype := _DTYPES.get((code, bits, lanes))) is None:
        kind = f"{_KINDS.get(code, f'type {code} of width ')}{bits}{f'x{lanes}' * (lanes != 1)}"
        raise DTypeError(f"{name}: NumPy has no dtype for {kind}; cast it first.")
    steps = tuple(x * dtype.itemsize for x in _integers(strides, ndim)) if strides else None
    return Tensor(data + offset, dtype, _integers(shape, ndim), steps)


def lend(owner: object, tensor: Tensor, device: int, is_versioned: bool, is_copy: bool) -> object:
    """A capsule of a contiguous array on a GPU, which keeps `owner` alive.

    A deleter may run in any thread, during an exception, or as Python exits, and so must be in C.
    NumPy's is. It is given the address as if it were the host's, and never reads it.
    """
    view = np.asarray(_View(owner, tensor))
    capsule = view.__dlpack__(max_version=VERSION if is_versioned else None)
    start = _tensor_in(capsule, "__dlpack__")
    ctypes.memmove(start, _PLACE.pack(tensor.address, CUDA, device), _PLACE.size)
    if is_versioned and is_copy:
        ctypes.c_uint64.from_address(start - 8).value |= _IS_COPIED
    return capsule


class _View:
    def __init__(self, owner: object, tensor: Tensor) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": tensor.shape,
            "typestr": tensor.dtype.str,
            "data": (tensor.address or id(self), False),  # some NumPys refuse a null pointer
        }


def _tensor_in(capsule: object, name: str) -> int:
    title = _name_of(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if title not in (_OLD, _VERSIONED):
        raise ArgumentError(f"{name}: its __dlpack__ gave {capsule!r}, which is no unused capsule.")
    start: int = _pointer_of(capsule, title)
    if title == _OLD:
        return start
    major, minor, _ = _HEAD.unpack(ctypes.string_at(start, _HEAD.size))
    if major != VERSION[0]:
        raise ArgumentError(f"{name}: expected DLPack 1, got {major}.{minor}. Upgrade graphc.")
    return start + _HEAD.size


def _integers(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))
