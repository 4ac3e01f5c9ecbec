"""The types of nodes, and the arithmetic of their axes and indices."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc_runtime.dtypes import DType
from graphc_runtime.sizes import Shape, Size

Axes: TypeAlias = tuple[int, ...]
ArrayType: TypeAlias = tuple[DType, Shape]

TUPLE = np.dtype([])  # the dtype of a node with several results


class TupleType(NamedTuple):
    """Several arrays. Their shapes all start with `batch`, which is the shape of the node."""

    members: tuple[ArrayType, ...]
    batch: Shape = ()


Type: TypeAlias = ArrayType | TupleType


class Index(NamedTuple):
    """`offset + step * i`, where i counts along one axis of a loop nest, or is 0 for None.

    A negative axis stands for an index computed at run time: `~0` is the first, and so on.
    """

    axis: int | None
    step: int = 1
    offset: Size = 0


def shifted(axes: Iterable[int]) -> Axes:
    """The same axes, after a new first one."""
    return tuple(axis + 1 for axis in axes)


def other_axes(ndim: int, axes: Iterable[int]) -> Axes:
    excluded = set(axes)
    return tuple(axis for axis in range(ndim) if axis not in excluded)


def renumbered(axes: Iterable[int], lost: Sequence[int]) -> Axes:
    """What those of `axes` that remain are called once the `lost` ones are gone."""
    return tuple(a - sum(other < a for other in lost) for a in axes if a not in lost)


def without(items: Sequence[Any], places: Iterable[int]) -> tuple[Any, ...]:
    return tuple(items[place] for place in other_axes(len(items), places))


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
