"""The types of nodes, and the arithmetic of their axes and indices."""

import functools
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
    """An affine sum: `offset`, plus for each term the count along an axis of a loop nest times a
    step. A negative axis stands for an index computed at run time: `~0` is the first, and so on."""

    terms: tuple[tuple[int, int], ...] = ()
    offset: Size = 0

    @property
    def axes(self) -> Axes:
        return tuple(axis for axis, _ in self.terms)

    @property
    def is_computed(self) -> bool:
        return any(axis < 0 for axis in self.axes)

    def step(self, axis: int | None) -> int:
        return sum(step for own, step in self.terms if own == axis)

    def moved(self, step: int, start: Size = 0) -> "Index":
        """`start + step * self`."""
        terms = tuple((axis, own * step) for axis, own in self.terms)
        return Index(terms, start + self.offset * step)

    def plus(self, other: "Index") -> "Index":
        axes = sorted({*self.axes, *other.axes})
        steps = ((axis, self.step(axis) + other.step(axis)) for axis in axes)
        return Index(tuple(term for term in steps if term[1]), self.offset + other.offset)

    def within(self, at: Sequence["Index"]) -> "Index":
        """The same sum, where each axis is counted by one of these."""
        parts = (at[axis].moved(step) for axis, step in self.terms)
        return functools.reduce(Index.plus, parts, Index((), self.offset))

    def span(self, domain: Shape) -> tuple[Size, Size]:
        """Its least value and its greatest."""
        reaches = [((domain[axis] - 1) * step, step < 0) for axis, step in self.terms]
        low, high = (sum(x for x, is_back in reaches if is_back is side) for side in (True, False))
        return self.offset + low, self.offset + high


def along(axis: int) -> Index:
    """The count along one axis."""
    return Index(((axis, 1),))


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
