"""What a compiled function takes and gives, and the checks of its arguments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphc_runtime import sizes as size_algebra
from graphc_runtime.dtypes import Data, DType, as_data, as_number, is_integer, real_dtype, type_text
from graphc_runtime.errors import (
    ArgumentError,
    ConvergenceError,
    DTypeError,
    GraphcError,
    IndexingError,
    Origin,
    OutOfMemoryError,
    RangeError,
    ShapeError,
    TreeError,
)
from graphc_runtime.sizes import Shape, Size
from graphc_runtime.trees import Structure, flatten


class Typed(Protocol):
    """An array, wherever its elements are."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


class Assumption(NamedTuple):
    """`size` must not be negative; `need` says why, in the user's terms."""

    size: Size
    need: str
    origin: Origin | None = None
    is_index: bool = False

    def check(self, sizes: Mapping[str, int]) -> None:
        if size_algebra.resolve(self.size, sizes) < 0:
            used = sorted(size_algebra.names(self.size))
            given = ", ".join(f"{name} = {sizes[name]}" for name in used)
            error = IndexingError if self.is_index else ShapeError
            raise error(f"{self.need}, but {given}." if given else f"{self.need}.", self.origin)


class CheckSite(NamedTuple):
    """The user's line for which the code makes a check."""

    origin: Origin | None
    label_of: str = ""  # the operation, if the index is a label
    problem: str = ""  # the message, if what is checked is no index
    # Only for a solver's check: the shape of its batch, with 0 for the first size.
    batch: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return repr(self[1:])  # graphs are ordered by this, and their source must not show lines


class History(NamedTuple):
    """The bytes of a workspace that one of the user's loops fills."""

    size: Size
    origin: Origin | None


def workspace_error(
    message: str, total: int, histories: Sequence[History], sizes: Mapping[str, int]
) -> OutOfMemoryError:
    """It names the loop that takes the most, if that is a good part of the total."""
    each = [(size_algebra.resolve(size, sizes), origin) for size, origin in histories]
    size, origin = max(each, key=lambda pair: pair[0], default=(0, None))
    if 8 * size < total:
        return OutOfMemoryError(message)
    advice = "If that is its history for a gradient, `gc.checkpoint` shortens it."
    return OutOfMemoryError(f"{message} The loop below takes {size:,} bytes. {advice}", origin)


class Slot(NamedTuple):
    """One array among the arguments or the results."""

    name: str
    dtype: DType
    shape: Shape

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.shape)

    def of_reals(self) -> "Slot":
        """As kernels see it: a complex array has its two parts along a last axis."""
        is_complex = self.dtype.kind == "c"
        return Slot(self.name, real_dtype(self.dtype), (*self.shape, 2)) if is_complex else self


@dataclass(frozen=True)
class Signature:
    """`trees` pairs each argument's name with its structure; `arguments` are their leaves."""

    trees: tuple[tuple[str, Structure], ...]
    arguments: tuple[Slot, ...]
    result_tree: Structure
    results: tuple[Slot, ...]
    assumptions: tuple[Assumption, ...]

    @cached_property
    def size_sources(self) -> dict[str, tuple[int, int, int, int]]:
        """For each name, (argument, axis, scale, offset): that axis is scale * name + offset."""
        sources: dict[str, tuple[int, int, int, int]] = {}
        for position, slot in enumerate(self.arguments):
            for axis, size in enumerate(slot.shape):
                for name in size_algebra.names(size):
                    scale = size_algebra.coefficient(size, name)
                    offset = size - scale * size_algebra.named(name)
                    if isinstance(scale, int) and isinstance(offset, int):
                        sources.setdefault(name, (position, axis, scale, offset))
        return sources

    def leaves(self, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != len(self.trees):
            names = ", ".join(name for name, _ in self.trees)
            raise ArgumentError(
                f"call: expected {len(self.trees)} arguments ({names}), got {len(arguments)}."
            )
        pairs = zip(self.trees, arguments, strict=True)
        return [leaf for (name, tree), value in pairs for leaf in tree.match(value, name)]

    def bind(self, leaves: Sequence[Any]) -> tuple[list[Data], dict[str, int]]:
        """The leaves as aligned, contiguous arrays of the right types, and each named size."""
        arrays = [convert(leaf, slot) for leaf, slot in zip(leaves, self.arguments, strict=True)]
        return arrays, self.sizes(arrays)

    def sizes(self, arrays: Sequence[Typed]) -> dict[str, int]:
        """Each named size, from arrays with the right number of axes. It checks their shapes."""
        sizes = {
            name: max(0, (arrays[position].shape[axis] - offset) // scale)
            for name, (position, axis, scale, offset) in self.size_sources.items()
        }
        for array, slot in zip(arrays, self.arguments, strict=True):
            if array.shape != tuple(size_algebra.resolve(size, sizes) for size in slot.shape):
                used = sorted({name for size in slot.shape for name in size_algebra.names(size)})
                sources = {name: self.arguments[self.size_sources[name][0]].name for name in used}
                known = "".join(f"; {name} is {sizes[name]} in {sources[name]}" for name in used)
                raise ShapeError(f"{mismatch(slot, array)}{known}.")
        for assumption in self.assumptions:
            assumption.check(sizes)
        return sizes


def as_result(array: Any) -> Any:
    """A result as the caller gets it: on the host, one without axes is a NumPy scalar."""
    return array[()] if isinstance(array, np.ndarray) and not array.ndim else array


def index_error(index: int, size: int, site: CheckSite | None) -> GraphcError:
    """The error for the two words that a failed check has left."""
    origin, label_of, problem, batch = site = site or CheckSite(None)
    if batch is not None:
        return convergence_error(float(np.int64(index).view(np.float64)), size, site)
    if problem:
        return RangeError(f"{problem}.", origin)
    if label_of:
        return IndexingError(f"{label_of}: expected labels 0 to {size - 1}, got {index}.", origin)
    return IndexingError(f"index: {index} is out of range for an axis of size {size}.", origin)


def convergence_error(figure: float, instance: int, site: CheckSite) -> ConvergenceError:
    solver, _, problem = site.problem.replace("{}", f"{figure:.6g}").partition(": ")
    if site.batch:
        inner = site.batch[1:]
        first, rest = divmod(int(instance), math.prod(inner))
        place = (first, *map(int, np.unravel_index(rest, inner))) if inner else first
        problem = f"in instance {place}, {problem}"
    return ConvergenceError(f"{solver}: {problem}.", site.origin)


def convert(value: Any, slot: Slot) -> Data:
    """A value on the host as an aligned, contiguous array with the slot's dtype and axes."""
    name = f"argument {slot.name}"
    if isinstance(value, dict) or value is None:
        raise TreeError(f"{name}: expected an array, got {type(value).__name__}.")
    if type(value) is not np.ndarray and (
        dlpack_gpu(value) is not None or device_interface(value, name) is not None
    ):
        raise ArgumentError(
            f"{name}: expected an array on the host, got one on a GPU. "
            "Compile with target='cuda', or copy it to the host first."
        )
    is_number = type(value) is not np.ndarray and _are_numbers_for(value, slot.dtype)
    data = as_number(value, slot.dtype, name, DTypeError) if is_number else as_data(value, name)
    if data.ndim != len(slot.shape):
        raise ShapeError(f"{mismatch(slot, data)}.")
    if data.dtype != slot.dtype and not _loses_nothing(data, slot.dtype):
        raise DTypeError(f"{mismatch(slot, data)}, which cannot be cast without loss.")
    if data.dtype == slot.dtype and data.flags.c_contiguous and data.flags.aligned:
        return data
    try:
        return np.array(data, slot.dtype, order="C")
    except MemoryError:
        kind = type_text(slot.dtype, data.shape)
        raise OutOfMemoryError(f"{name}: cannot allocate a contiguous copy, {kind}.") from None


def dlpack_gpu(value: Any) -> int | None:
    """The number of the GPU on which DLPack places an array; None for anything else."""
    if getattr(value, "is_cuda", None) is False:  # to answer, PyTorch might start the driver
        return None
    try:
        kind, number = value.__dlpack_device__()
    except (AttributeError, BufferError, ValueError):  # as for an array on several, or on none
        return None
    return int(number) if kind in (2, 13) else None  # kDLCUDA and kDLCUDAManaged


def device_interface(value: Any, name: str) -> Mapping[str, Any] | None:
    """How an array on a GPU describes itself; None for anything else."""
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except (RuntimeError, TypeError, KeyError) as error:  # as PyTorch refuses some tensors
        raise ArgumentError(f"{name}: its library does not share it: {error}") from None


def _are_numbers_for(value: Any, dtype: DType) -> bool:
    """Whether these are Python numbers that can take the dtype, having no width of their own."""
    kinds = (bool, int, float, complex)[: {"b": 1, "f": 3, "c": 4}.get(dtype.kind, 2)]
    leaves, tree = flatten(value)
    return not tree.statics() and all(type(leaf) in kinds for leaf in leaves)


def _loses_nothing(data: Data, dtype: DType) -> bool:
    if not np.can_cast(data.dtype, dtype):
        return False
    # NumPy calls int64 to float64 safe, though it rounds beyond 2**53.
    with np.errstate(invalid="ignore"):
        return not is_integer(data.dtype) or np.array_equal(
            data.astype(dtype).real.astype(data.dtype), data
        )


def mismatch(slot: Slot, data: Typed) -> str:
    return f"argument {slot.name}: expected {slot.type}, got {type_text(data.dtype, data.shape)}"
