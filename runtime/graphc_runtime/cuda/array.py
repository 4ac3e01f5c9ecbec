"""`DeviceArray`: an array in a GPU's memory, as compiled functions give them."""

import math
from typing import Any

import numpy as np

from graphc_runtime.cuda import dlpack, driver
from graphc_runtime.cuda.device import Device, open_device
from graphc_runtime.cuda.driver import LEGACY_STREAM
from graphc_runtime.dtypes import Data, DType, as_data, type_text
from graphc_runtime.errors import OptionError
from graphc_runtime.executable import allocate
from graphc_runtime.signature import Slot, convert
from graphc_runtime.trees import flatten


class DeviceArray:
    """A contiguous array on a GPU, from a compiled function or `to_device`.

    Pass it to another, read it with `get`, or share it with JAX, PyTorch or CuPy through DLPack.
    """

    __slots__ = ("__weakref__", "_block", "_device", "dtype", "shape")

    def __init__(self, device: Device, dtype: DType, shape: tuple[int, ...], name: str) -> None:
        self._device, self.dtype, self.shape = device, dtype, shape
        self._block = device.pool.take(math.prod(shape) * dtype.itemsize, name)

    @property
    def device(self) -> int:
        """The number of the GPU that holds it."""
        return self._device.number

    @property
    def address(self) -> int:
        """Of its memory on the device; 0 if it is empty."""
        return self._block.address

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def get(self) -> Data:
        """A copy on the host. This waits for the work that computes it."""
        data = allocate(Slot("get", self.dtype, self.shape), self.shape)
        with self._device:
            download(self._device, data, self._block.address)
        return data

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._block.lend()
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self._block.address, False),
            "strides": None,
            "stream": LEGACY_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """As the array API standard has it. `stream` is made to wait for the work that computes
        the array, and the host is not."""
        if dl_device == (dlpack.CPU, 0) and copy is not False:
            return self.get().__dlpack__(max_version=max_version)
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"__dlpack__: it is on cuda:{self.device}, and not on {dl_device}.")
        if stream is not None and (type(stream) is not int or stream < dlpack.NO_WAIT):
            raise OptionError(f"__dlpack__: stream: expected a stream's handle, got {stream!r}.")
        with self._device:
            array = self._copy() if copy else self
            if stream and stream > LEGACY_STREAM:  # which waits for ours anyway
                driver.order(self._device.stream, stream)
        array._block.lend()
        tensor = dlpack.Tensor(array.address, self.dtype, self.shape, None)
        is_versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
        return dlpack.lend(array, tensor, self.device, is_versioned, bool(copy))

    def _copy(self) -> "DeviceArray":
        copy = DeviceArray(self._device, self.dtype, self.shape, "__dlpack__")
        self._device.copy(copy.address, self.address, math.prod(self.shape) * self.dtype.itemsize)
        return copy

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Data:
        if copy is False:
            raise OptionError("copy: a DeviceArray cannot be read on the host without one.")
        return np.asarray(self.get(), dtype)

    def __float__(self) -> float:
        return float(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __bool__(self) -> bool:
        return bool(self.get())

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.get(), self.device)  # a copy must not share the pool's block

    def __repr__(self) -> str:
        return f"DeviceArray({type_text(self.dtype, self.shape)} on cuda:{self.device})"


def to_device(tree: Any, device: int = 0) -> Any:
    """A tree of NumPy arrays and numbers, copied to the GPU of that number as `DeviceArray`s."""
    if type(device) is not int:
        raise OptionError(f"to_device: device: expected a number, got {device!r}.")
    leaves, structure = flatten(tree)
    arrays, chosen = [], open_device(device)
    for leaf, path in zip(leaves, structure.paths("to_device: tree"), strict=True):
        data = as_data(leaf, path)
        data = convert(data, Slot(path, data.dtype, data.shape))
        with chosen:
            arrays.append(DeviceArray(chosen, data.dtype, data.shape, path))
            upload(chosen, arrays[-1]._block.address, data)
    return structure.build(arrays)


def upload(device: Device, address: int, data: Data) -> None:
    if data.size:
        device.pycuda.memcpy_htod(address, data)


def download(device: Device, data: Data, address: int) -> None:
    if data.size:
        device.pycuda.memcpy_dtoh(data, address)
