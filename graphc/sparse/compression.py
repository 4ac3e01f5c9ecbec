"""The wanted entries of a Jacobian from a few derivatives, each along all the columns of a colour.

An array whose pieces can all have the same colours gets those. Its seeds are then the same for each
piece, and their zeros fold away. The other arrays are coloured together, entry by entry.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc import derive, ir
from graphc.ir import Node
from graphc.sparse.colouring import Entries, greedy, local_axes
from graphc.sparse.links import along, shape_of, size_of
from graphc.sparse.structure import SHORT
from graphc_runtime.dtypes import BOOL, INT32, Data

MOST_APART = 32  # colours that each get a pass of their own; more share one, as a batch
MOST_PICKED = 64  # entries of a piece that are picked one by one, so that the others cost nothing

# From a seed for some of the arrays of columns, the derivative of each array of rows.
Pass = Callable[[Mapping[Node, Node]], list[Node]]


class Pool:
    """Values that have been computed, numbered as if they were one vector."""

    def __init__(self) -> None:
        self.parts: list[Node] = []
        self._starts: dict[Node, int] = {}
        self.size = 0

    def add(self, node: Node) -> int:
        """The number of its first element."""
        if node not in self._starts:
            self._starts[node], self.size = self.size, self.size + size_of(node)
            self.parts.append(node)
        return self._starts[node]


class Colouring(NamedTuple):
    colours: dict[Node, Data]  # for each array, in a shape that broadcasts to it
    entries: Data  # the numbers of those that it is to give
    is_local: bool

    @property
    def passes(self) -> int:
        return max(int(x.max()) for x in self.colours.values()) + 1


def offsets(arrays: Sequence[Node]) -> Data:
    return np.cumsum([0, *map(size_of, arrays)])


def local_colourings(entries: Entries, arrays: Sequence[Node]) -> list[Colouring]:
    """For those of the arrays of columns that have one."""
    found, ends = [], offsets(arrays)
    groups = grouped(np.searchsorted(ends, entries.columns, "right") - 1)
    for x, start, own in ((arrays[k], ends[k], own) for k, own in groups.items()):
        part, shape = entries.where(own), shape_of(x)
        if not part.is_wanted.any():
            continue
        if (axes := local_axes(part._replace(columns=part.columns - start), shape)) is not None:
            kept = [size if axis in axes else 1 for axis, size in enumerate(shape)]
            found.append(Colouring({x: np.arange(math.prod(kept)).reshape(kept)}, own, True))
    # Many single numbers that were picked one by one are better off sharing their passes.
    lone = [x.passes == size_of(*x.colours) for x in found]
    is_scattered = sum(x.passes for x in itertools.compress(found, lone)) > MOST_APART
    return [x for x, is_lone in zip(found, lone, strict=True) if not (is_lone and is_scattered)]


def shared_colouring(entries: Entries, own: Data, arrays: Sequence[Node], names: Data) -> Colouring:
    """For the entries with these numbers. Columns of one name are one variable, so each of its
    entries is read once. Those named -1 get no seed."""
    own = own[names[entries.columns[own]] >= 0]
    part, count, ends = entries.where(own), int(names.max()) + 1, offsets(arrays)
    keys = part.rows.astype(np.int64) * count + names[part.columns]
    keys, first = np.unique(keys, return_index=True)
    colours = greedy(Entries(keys // count, keys % count, part.is_wanted[first]), count)
    every = np.full(len(names), -1)
    every[part.columns] = colours[names[part.columns]]
    spans = zip(arrays, itertools.pairwise(ends), strict=True)
    found = {x: every[start:stop].reshape(shape_of(x)) for x, (start, stop) in spans}
    return Colouring({x: y for x, y in found.items() if (y >= 0).any()}, own[first], False)


def evaluated(
    colouring: Colouring, entries: Entries, arrays: Sequence[Node], derivative: Pass, pool: Pool
) -> Data:
    """The place in the pool of each of these entries."""
    (rows, columns, _), count = entries, colouring.passes
    ends, colours = offsets(arrays), np.empty(len(rows), np.int64)
    for k, own in grouped(np.searchsorted(ends, columns, "right") - 1).items():
        every = np.broadcast_to(colouring.colours[arrays[k]], shape_of(arrays[k]))
        colours[own] = every.ravel()[columns[own] - ends[k]]
    if count > MOST_APART:
        slopes = _in_one_batch(colouring, derivative)
        sizes = np.array([size_of(y) // count for y in slopes])
        starts = np.cumsum([0, *sizes])
        which, places = np.searchsorted(starts, rows, "right") - 1, np.empty(len(rows), np.int64)
        for k, own in grouped(which).items():
            places[own] = pool.add(slopes[k]) + colours[own] * sizes[k] + rows[own] - starts[k]
        return places
    places = np.empty(len(rows), np.int64)
    for colour, own in grouped(colours).items():
        masks = {x: y == colour for x, y in colouring.colours.items() if (y == colour).any()}
        slopes = derivative({x: _seed(x, _spread(mask, x)) for x, mask in masks.items()})
        starts = offsets(slopes)
        for k, some in grouped(np.searchsorted(starts, rows[own], "right") - 1).items():
            places[own[some]] = _picked(slopes[k], rows[own[some]] - starts[k], pool)
    return places


def grouped(keys: Data) -> dict[int, Data]:
    """For each of some small numbers, where it stands."""
    counts = np.bincount(keys)
    order = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable")
    parts = np.split(order, np.cumsum(counts)[:-1])
    return {key: part for key, part in enumerate(parts) if len(part)}


def _in_one_batch(colouring: Colouring, derivative: Pass) -> list[Node]:
    colour, count = ir.variable("colour", INT32, ()), colouring.passes
    masks = {
        x: ir.EQUAL(_spread(own.astype(INT32), x), ir.broadcast(colour, x.shape, ()))
        for x, own in colouring.colours.items()
    }
    with derive.for_instances(count):
        slopes = derivative({x: _seed(x, mask) for x, mask in masks.items()})
    return derive.batch(slopes, {colour: ir.cast(ir.iota(count), INT32)}, count)


def _spread(data: Data, like: Node) -> Node:
    axes = [axis for axis, size in enumerate(data.shape) if size != 1]
    return ir.broadcast(ir.constant(data.squeeze()), like.shape, axes)


def _seed(x: Node, mask: Node) -> Node:
    """Its zeros are structural, so an infinite slope in one column leaves the others alone."""
    assert mask.dtype == BOOL
    return ir.keep(mask, ir.full_like(x, 1))


def _picked(y: Node, places: Data, pool: Pool) -> Data:
    """The places in the pool of these elements."""
    shape = shape_of(y)
    short = [axis for axis, size in enumerate(shape) if size <= SHORT]
    if len(short) == y.ndim or math.prod(shape[axis] for axis in short) > MOST_PICKED:
        return pool.add(y) + places
    within = along(shape, ir.other_axes(y.ndim, short), False).places[places]
    for number, own in grouped(along(shape, short, False).places[places]).items():
        part, at = y, np.unravel_index(number, [shape[axis] for axis in short]) if short else ()
        for axis, index in reversed(list(zip(short, at, strict=True))):
            part = ir.entry(part, axis, int(index))
        within[own] += pool.add(part)
    return within
