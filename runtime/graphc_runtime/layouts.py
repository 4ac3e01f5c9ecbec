"""Where each named part of a flat vector lies, and how the parts are cut out and put together.

It uses NumPy's functions alone, which serve traced arrays as well as data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from graphc_runtime.dtypes import as_data
from graphc_runtime.trees import Labelled


@dataclass(frozen=True)
class Layout:
    """An array of this `shape` if `kind` is None; else a container of further layouts."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple["Layout", ...] = ()
    shape: tuple[int, ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(child.size for child in self.children) if self.kind else math.prod(self.shape)

    @cached_property
    def places(self) -> dict[str, tuple[int, "Layout"]]:
        """The start and the layout of each part at any depth, by its dotted path."""
        nested = {
            f"{key}.{path}": (start + offset, part)
            for key, start, child in self.parts()
            for path, (offset, part) in child.places.items()
        }
        return nested | {str(key): (start, child) for key, start, child in self.parts()}

    def parts(self) -> Iterator[tuple[Any, int, "Layout"]]:
        starts = accumulate((child.size for child in self.children), initial=0)
        return zip(self.keys, starts, self.children, strict=False)

    def shapes(self) -> list[tuple[int, ...]]:
        """Of the arrays in it, in order."""
        return [s for child in self.children for s in child.shapes()] if self.kind else [self.shape]

    def __str__(self) -> str:
        if self.kind is None:
            return f"[{','.join(map(str, self.shape))}]"
        return f"({', '.join(f'{key}={child}' for key, _, child in self.parts())})"


def is_traced(value: Any) -> bool:
    """Whether it is an array of a graph, whose class the runtime does not know."""
    return not isinstance(value, Labelled) and getattr(value, "device", None) == "graph"


def as_array(value: Any, name: str) -> Any:
    """Data or a traced array, from either, a Components, or nested lists of them."""
    if isinstance(value, Labelled):
        value = value._array
    traced = _first_traced(value)
    if traced is None:
        return as_data(value, name)
    return value if value is traced else traced.__array_namespace__().asarray(value)


def _first_traced(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return next((x for x in map(_first_traced, value) if x is not None), None)
    return value if is_traced(value) else None


def join(leaves: list[Any], names: list[str], leading: int = 0, trailing: int = 0) -> Any:
    """A new array with the leaves side by side, all but their outer axes flattened into one."""
    if not leaves:
        return np.zeros(0)
    arrays = list(map(as_array, leaves, names))
    dtype = np.result_type(*map(_promotion_type, leaves, arrays))
    pieces = []
    for array in arrays:
        shape, end = array.shape, array.ndim - trailing
        flat = array.reshape((*shape[:leading], math.prod(shape[leading:end]), *shape[end:]))
        pieces.append(flat.astype(dtype, copy=False))
    return np.concatenate(pieces, leading)


def _promotion_type(leaf: Any, array: Any) -> Any:
    """Python numbers, traced ones too, take the width of their neighbours."""
    is_weak = leaf._weak if is_traced(leaf) else type(leaf) in (bool, int, float)
    return array.dtype.type(0).item() if is_weak else array.dtype


def cut(flat: Any, start: Any, shape: tuple[Any, ...], trailing: int = 0) -> Any:
    """The part of that shape, along the axis that has `trailing` axes after it. It is a view."""
    axis = flat.ndim - 1 - trailing
    before = (slice(None),) * axis
    if not shape:
        return flat[(*before, start)]
    piece = flat[(*before, slice(start, start + math.prod(shape)))]
    if len(shape) == 1:
        return piece
    return piece.reshape((*flat.shape[:axis], *shape, *flat.shape[axis + 1 :]))
