"""A CUDA program with its constants, which is built and loaded when a device first runs it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc_runtime.cuda import driver
from graphc_runtime.cuda.arguments import (
    Argument,
    Borrowed,
    bind,
    check_contexts,
    checked,
    choose_device,
    on_device,
)
from graphc_runtime.cuda.array import DeviceArray
from graphc_runtime.cuda.call import Call, Operand
from graphc_runtime.cuda.device import Device, open_device
from graphc_runtime.cuda.kernels import Kernels, SizedPlan, typical_workspace_bytes
from graphc_runtime.cuda.plan import Plan
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OutOfMemoryError
from graphc_runtime.executable import allocate
from graphc_runtime.fast_path import MISS, FastPath, fast_path_around
from graphc_runtime.signature import CheckSite, Signature, as_result, convert, index_error
from graphc_runtime.sizes import resolve

_MOST_PREPARED = 64  # sets of named sizes


class Prepared(NamedTuple):
    """All that depends only on the device and the sizes."""

    kernels: Kernels
    sized_plan: SizedPlan
    result_shapes: list[tuple[int, ...]]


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
        self._names = [f"argument {slot.name}" for slot in signature.arguments]
        self._kernels: dict[int, Kernels] = {}
        self._prepared: dict[tuple[int, ...], Prepared] = {}
        self._loading = threading.Lock()
        self.latest_device = device or 0

    def bind(self, leaves: Sequence[Any]) -> tuple[list[Argument], dict[str, int]]:
        arrays = list(map(bind, leaves, self._signature.arguments))
        return arrays, self._signature.sizes(arrays)

    def run(
        self, arrays: Sequence[Argument], sizes: dict[str, int], kind: Callable[..., Call] = Call
    ) -> list[Any]:
        """The results, which are on the device if any argument is."""
        number = choose_device(arrays, self._signature.arguments, self._chosen)
        values = list(sizes.values())
        prepared = self._prepared.get((number, *values)) or self._prepare(number, sizes)
        self.latest_device, device = number, prepared.kernels.device
        with device, _borrowing(device, [x for x in arrays if isinstance(x, Borrowed)]):
            check_contexts(arrays, self._signature.arguments)
            results = self._results(prepared, all(isinstance(x, np.ndarray) for x in arrays))
            arguments = [
                Operand(x, name, False) for x, name in zip(arrays, self._names, strict=True)
            ]
            failure = self._call(kind, prepared, [*arguments, *results], values).run()
        if failure:
            check, index, size = failure
            raise index_error(index, size, self._check_sites[check - 1])
        return [result.array for result in results]

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        """A function of a tuple of arguments that are typed and sized as these were."""
        slots = self._signature.arguments
        shapes = [tuple(resolve(size, sizes) for size in slot.shape) for slot in slots]
        expected = list(zip(leaf_types, slots, shapes, self._names, strict=True))

        def run(leaves: list[Any]) -> Any:
            arrays: list[Argument] = []
            for leaf, (kind, slot, shape, name) in zip(leaves, expected, strict=True):
                if not issubclass(kind, np.ndarray):
                    if type(leaf) is not kind:
                        return MISS
                    arrays.append(convert(leaf, slot))
                    continue
                array = leaf if type(leaf) in (np.ndarray, kind) else on_device(leaf, name)
                if array is None or array.dtype != slot.dtype or array.shape != shape:
                    return MISS
                arrays.append(
                    convert(array, slot) if isinstance(array, np.ndarray) else checked(array, slot)
                )
            return list(map(as_result, self.run(arrays, sizes)))

        return fast_path_around(self._signature, run)

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        kernels = self._kernels.get(self.latest_device)
        if kernels is None:
            return typical_workspace_bytes(self._plan, sizes)
        return kernels.sized_plan(sizes).workspace_bytes

    def _prepare(self, number: int, sizes: dict[str, int]) -> Prepared:
        kernels, slots = self._load(number), self._signature.results
        shapes = [tuple(resolve(size, sizes) for size in slot.shape) for slot in slots]
        prepared = Prepared(kernels, kernels.sized_plan(sizes), shapes)
        if len(self._prepared) >= _MOST_PREPARED:
            self._prepared = {}
        self._prepared[number, *sizes.values()] = prepared
        return prepared

    def _load(self, number: int) -> Kernels:
        device, architecture = open_device(number), driver.architecture(number)
        signature, constants = self._signature, self._constants
        parts = signature.arguments, signature.results, constants, signature.size_sources
        with self._loading:
            if number not in self._kernels:
                image = self._build(architecture)  # other threads may use the device meanwhile
                with device:
                    words = sum(map(len, parts))
                    self._kernels[number] = Kernels(device, image, self._plan, constants, words)
        return self._kernels[number]

    def _results(self, prepared: Prepared, on_host: bool) -> list[Operand]:
        device, results = prepared.kernels.device, []
        for slot, shape in zip(self._signature.results, prepared.result_shapes, strict=True):
            array = (
                allocate(slot, shape)
                if on_host
                else DeviceArray(device, slot.dtype, shape, slot.name)
            )
            results.append(Operand(array, slot.name, True))
        return results

    def _call(
        self,
        kind: Callable[..., Call],
        prepared: Prepared,
        operands: list[Operand],
        sizes: list[int],
    ) -> Call:
        """A call with everything on the device, or else with as little as the program allows."""
        make = functools.partial(kind, prepared.kernels, prepared.sized_plan, operands, sizes)
        try:
            return make(frozenset(), bool(self._check_sites))
        except OutOfMemoryError:
            on_host = (i for i, x in enumerate(operands) if isinstance(x.array, np.ndarray))
            streamed = _streamable(self._plan).intersection(on_host)
            if not streamed:
                raise
        # Not in the handler, whose traceback holds the memory that the first try took.
        return make(streamed, bool(self._check_sites))


def _streamable(plan: Plan) -> frozenset[int]:
    """Less the arrays that are cleared or joined, which happens once, to the whole."""
    cleared = {clear.array for launch in plan.launches for clear in launch.clears}
    joined = {array for launch in plan.launches if launch.join for array in launch.join.arrays}
    return plan.streamable - cleared - joined


@contextlib.contextmanager
def _borrowing(device: Device, arrays: list[Borrowed]) -> Iterator[None]:
    """Order our work after what their owners have queued, and before what they queue next.

    An owner that names no stream may use any, so then the host waits, both before and after.
    """
    streams = {x.stream for x in arrays if x.stream and x.stream != driver.LEGACY_STREAM}
    for stream in streams:
        driver.order(stream, driver.LEGACY_STREAM)
    if unordered := [x.owner for x in arrays if x.stream is None]:
        for owner in unordered:
            if hasattr(owner, "block_until_ready"):  # JAX may not even have queued its work yet
                owner.block_until_ready()
        device.wait()
    try:
        yield
    finally:
        if arrays:
            device.keep_until_done(arrays)
        for stream in streams:
            driver.order(driver.LEGACY_STREAM, stream)
        if unordered:
            device.wait()
