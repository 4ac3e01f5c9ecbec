"""Colours for the columns of a pattern, so that one derivative along each colour gives its entries.

An entry can be read if no other column of its colour has an entry in its row (Curtis, Powell and
Reid 1974). Only the *wanted* entries need be.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from graphc_runtime.dtypes import Data


class Entries(NamedTuple):
    """Those of a pattern, with no duplicates."""

    rows: Data
    columns: Data
    is_wanted: Data

    def where(self, condition: Data) -> "Entries":
        return Entries(*(x[condition] for x in self))


def local_axes(entries: Entries, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """For the columns of an array: the fewest axes whose indices will do as colours, so that all
    pieces along the other axes have the same ones. None if that wastes many."""
    rows, columns, is_wanted = entries
    fewest = int(np.bincount(rows)[rows[is_wanted]].max())
    every = (x for k in range(len(shape) + 1) for x in itertools.combinations(range(len(shape)), k))
    at = np.unravel_index(columns, shape) if shape else ()
    for count, axes in sorted((math.prod(shape[a] for a in x), x) for x in every):
        if min(fewest, 2) <= count <= 2 * fewest + 8:
            keys = rows.astype(np.int64)
            for axis in axes:
                keys = keys * shape[axis] + at[axis]
            order = np.sort(keys)
            if not np.isin(keys[is_wanted], order[1:][order[1:] == order[:-1]]).any():
                return axes
    return None


def greedy(entries: Entries, count: int) -> Data:
    """The first colour that will do for each of so many columns, or -1 if it needs none. Each row
    has a bit for each colour that is in it, and another if that entry is wanted."""
    order = np.argsort(entries.columns, kind="stable")
    rows, columns, is_wanted = (x[order] for x in entries)
    starts = np.searchsorted(columns, np.arange(count + 1)).tolist()
    present, guarded = ([0] * (int(rows.max(initial=0)) + 1) for _ in range(2))
    colours = np.full(count, -1)
    for column in np.unique(columns[is_wanted]).tolist():
        span = slice(starts[column], starts[column + 1])
        own, taken = list(zip(rows[span].tolist(), is_wanted[span].tolist(), strict=True)), 0
        for row, wanted in own:
            taken |= present[row] if wanted else guarded[row]
        bit = ~taken & (taken + 1)
        for row, wanted in own:
            present[row] |= bit
            guarded[row] |= bit * wanted
        colours[column] = bit.bit_length() - 1
    return colours
