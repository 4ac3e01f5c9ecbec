"""A CUDA program with its constants, which is built and loaded when a device first runs it."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc_runtime.cuda import driver, libraries
from graphc_runtime.cuda.arguments import (
    Argument,
    Borrowed,
    bind,
    borrowing,
    check_contexts,
    checked,
    choose_device,
    on_device,
)
from graphc_runtime.cuda.array import DeviceArray
from graphc_runtime.cuda.call import Call
from graphc_runtime.cuda.device import open_device
from graphc_runtime.cuda.kernels import Kernels, typical_workspace_bytes, workspace_bytes
from graphc_runtime.cuda.plan import Plan
from graphc_runtime.cuda.preparation import Prepared
from graphc_runtime.cuda.shortcut import Shortcut
from graphc_runtime.cuda.timing import Stopwatch
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OutOfMemoryError
from graphc_runtime.executable import allocate
from graphc_runtime.fast_path import MISS, FastPath, fast_path_around
from graphc_runtime.signature import CheckSite, Signature, Slot, as_result, convert, index_error
from graphc_runtime.sizes import resolve

_MOST_PREPARED = 64  # sets of named sizes


class CudaExecutable:
    def __init__(
        self,
        signature: Signature,
        plan: Plan,
        constants: Sequence[Data],
        check_sites: Sequence[CheckSite],
        build: Callable[[str], bytes],
        device: int | None,
    ) -> None:
        """`build` gives the cubin for an architecture. With no `device`, arguments choose it."""
        self._signature, self._plan, self._build = signature, plan, build
        self._constants, self._check_sites, self._chosen = constants, check_sites, device
        self._kernels: dict[int, Kernels] = {}
        self._prepared: dict[tuple[int, ...], Prepared] = {}
        self._loading = threading.Lock()
        self.latest_device = device or 0
        self._latest_launches: int | None = None

    def bind(self, leaves: Sequence[Any]) -> tuple[list[Argument], dict[str, int]]:
        arrays = list(map(bind, leaves, self._signature.arguments))
        return arrays, self._signature.sizes(arrays)

    def run(
        self, arrays: Sequence[Argument], sizes: dict[str, int], times: Data | None = None
    ) -> list[Any]:
        """The results, which are on the device if any argument is. With `times`, each launch's row
        there gains its seconds and its runs."""
        number = choose_device(arrays, self._signature.arguments, self._chosen)
        prepared = self._prepared.get((number, *sizes.values())) or self._prepare(number, sizes)
        device, kinds = prepared.device, set(map(type, arrays))
        with device:
            stopwatch = None if times is None else Stopwatch(device, times)
            if Borrowed not in kinds:
                return self._run(prepared, arrays, DeviceArray not in kinds, stopwatch)
            with borrowing(device, [x for x in arrays if isinstance(x, Borrowed)]):
                check_contexts(arrays, self._signature.arguments)
                return self._run(prepared, arrays, False, stopwatch)

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        """A function of a tuple of arguments that are typed and sized as these were."""
        slots = self._signature.arguments
        shapes = [tuple(resolve(size, sizes) for size in slot.shape) for slot in slots]
        expected = list(zip(leaf_types, slots, shapes, strict=True))
        number = self.latest_device
        prepared = self._prepared.get((number, *sizes.values()))
        shortcut = prepared and Shortcut(prepared)

        def run(leaves: list[Any]) -> Any:
            for position, (kind, slot, shape) in enumerate(expected):
                leaf = leaves[position]
                if type(leaf) is DeviceArray:
                    if leaf.shape != shape or leaf.dtype != slot.dtype:
                        return MISS
                elif (array := _again(leaf, kind, slot, shape)) is None:
                    return MISS
                else:
                    leaves[position] = array
            if shortcut and (results := shortcut.run(leaves)) is not None:
                self.latest_device, self._latest_launches = number, shortcut.launches
                return results
            return list(map(as_result, self.run(leaves, sizes)))

        return fast_path_around(self._signature, run)

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        if prepared := self._prepared.get((self.latest_device, *sizes.values())):
            return prepared.workspace_bytes
        if kernels := self._kernels.get(self.latest_device):
            return workspace_bytes(kernels.plan, kernels.grids(sizes), sizes)
        return typical_workspace_bytes(self._plan, sizes)

    def wait(self) -> None:
        """For the device of the latest call."""
        with (device := open_device(self.latest_device)):
            device.wait()

    def launches(self) -> int | None:
        """Those of the latest call. Before one, those of any call, or None if that depends."""
        if self._latest_launches is not None:
            return self._latest_launches
        plan = self._plan.with_libraries(lambda x: libraries.is_available(x.library))
        count = plan.count(plan.order)
        return count if isinstance(count, int) else None

    def _prepare(self, number: int, sizes: dict[str, int]) -> Prepared:
        kernels = self._load(number)
        with kernels.device:
            prepared = Prepared(kernels, self._signature, sizes, bool(self._check_sites))
        if len(self._prepared) >= _MOST_PREPARED:
            self._prepared = {}
        self._prepared[number, *sizes.values()] = prepared
        return prepared

    def _load(self, number: int) -> Kernels:
        device, architecture = open_device(number), driver.architecture(number)
        with self._loading:
            if number not in self._kernels:
                image = self._build(architecture)  # other threads may use the device meanwhile
                plan = self._plan.fitted(architecture)
                with device:
                    self._kernels[number] = Kernels(device, image, plan, self._constants)
        return self._kernels[number]

    def _run(
        self,
        prepared: Prepared,
        arguments: Sequence[Argument],
        on_host: bool,
        stopwatch: Stopwatch | None,
    ) -> list[Any]:
        device, results = prepared.device, list[Any]()
        for slot, (_, name, dtype, shape, _) in zip(
            self._signature.results, prepared.results, strict=True
        ):
            results.append(
                allocate(slot, shape) if on_host else DeviceArray(device, dtype, shape, name)
            )
        call = _call(prepared, [*arguments, *results], stopwatch)
        failure = call.run()
        if stopwatch:
            stopwatch.collect()
        else:
            self.latest_device, self._latest_launches = device.number, call.launches
        if failure:
            check, index, size = failure
            raise index_error(index, size, self._check_sites[check - 1])
        return results


def _call(prepared: Prepared, arrays: list[Any], stopwatch: Stopwatch | None) -> Call:
    """A call that takes chunks where that pays. If memory is short, it takes them wherever it can,
    and as a last resort does without the libraries."""
    with contextlib.suppress(OutOfMemoryError):
        streamed = prepared.overlapped and _on_host(prepared.overlapped, arrays)
        return Call(prepared, arrays, streamed, stopwatch)
    if prepared.routines:
        with contextlib.suppress(OutOfMemoryError):
            return Call(prepared, arrays, _on_host(prepared.chunkable, arrays), stopwatch)
        prepared = prepared.without_libraries
    return Call(prepared, arrays, _on_host(prepared.chunkable, arrays), stopwatch)


def _on_host(positions: frozenset[int], arrays: list[Any]) -> frozenset[int]:
    return positions.intersection(i for i, x in enumerate(arrays) if isinstance(x, np.ndarray))


def _again(leaf: Any, kind: type, slot: Slot, shape: tuple[int, ...]) -> Argument | None:
    """The argument, if the leaf is like one that was of this kind and shape."""
    if not issubclass(kind, np.ndarray):
        if type(leaf) is not kind:
            return None
        is_plain = kind is slot.dtype.type or (kind is float and slot.dtype.kind == "f")
        return np.array(leaf, slot.dtype) if is_plain else convert(leaf, slot)
    array = leaf if type(leaf) in (np.ndarray, kind) else on_device(leaf, f"argument {slot.name}")
    if array is None or array.dtype != slot.dtype or array.shape != shape:
        return None
    return convert(array, slot) if isinstance(array, np.ndarray) else checked(array, slot)
