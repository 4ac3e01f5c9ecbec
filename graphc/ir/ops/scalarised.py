"""What `scalarise` is written with: a small fixed matrix as lists of its entries.

Each entry has the shape of the batch, and pivots are selects. So the result fuses like any other
arithmetic, with a matrix in each lane.
"""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import MULTIPLY, SUBTRACT
from graphc.ir.ops.elementwise import SELECT
from graphc.ir.ops.leaves import full_like
from graphc.ir.ops.slicing import pick, stack

SMALL_MATRIX = 6  # the most rows for which this pays

Entries = list[list[Node]]


def is_small_matrix(a: Node) -> bool:
    return isinstance(a.shape[-1], int) and 0 < a.shape[-1] <= SMALL_MATRIX


def unstacked(x: Node, axis: int) -> list[Node]:
    size = x.shape[axis]
    assert isinstance(size, int)
    return [pick(x, axis, i) for i in range(size)]


def entries_of(a: Node) -> Entries:
    return [unstacked(row, a.ndim - 2) for row in unstacked(a, a.ndim - 2)]


def less_products(x: Node, pairs: Iterable[tuple[Node, Node]]) -> Node:
    return functools.reduce(SUBTRACT, itertools.starmap(MULTIPLY, pairs), x)


def swapped(condition: Node, first: list[Node], second: list[Node]) -> Entries:
    return [
        [SELECT(condition, y, x) for x, y in zip(own, other, strict=True)]
        for own, other in ((first, second), (second, first))
    ]


def nan_unless(condition: Node, rows: Entries) -> Entries:
    return [[SELECT(condition, x, full_like(x, np.nan)) for x in row] for row in rows]


def matrix_of(entries: Entries) -> Node:
    axis = entries[0][0].ndim
    return stack([stack(row, axis) for row in entries], axis)
