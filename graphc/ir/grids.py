"""Grids: an array held as one node for each index of its unrolled axes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.types import Axes
from graphc_runtime.dtypes import Data


class Grid(NamedTuple):
    """`pieces` is an array of nodes, with one dimension for each of the unrolled `axes`."""

    pieces: Data
    axes: Axes
    source: Any = None  # the node that the pieces were picked from, which spares joining them


def tabulated(shape: Any, axes: Axes, piece: Callable[[Axes], Any]) -> Grid:
    """The grid of an array of this shape, from the piece at each index of the axes."""
    pieces = np.empty([shape[axis] for axis in axes], object)
    pieces.reshape(-1)[:] = [piece(at) for at in itertools.product(*map(range, pieces.shape))]
    return Grid(pieces, axes)


def mapped(f: Callable[..., Any], *arrays: Data) -> Data:
    once = functools.cache(f)  # most pieces of a basis's grids are the same few nodes
    pieces = np.empty(arrays[0].shape, object)
    pieces.reshape(-1)[:] = list(map(once, *(array.ravel() for array in arrays)))
    return pieces
