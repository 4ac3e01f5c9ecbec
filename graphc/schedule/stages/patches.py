"""How the threads of a GPU's block share out a product inside a tile.

Each thread forms a patch of the result in registers. A larger patch needs fewer loads for each
multiply-add, but leaves more threads idle. Loads from shared memory are up to 16 bytes wide, along
whichever side of an operand is contiguous.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from graphc.loops.program import Access, Space
from graphc_runtime.sizes import Size

WIDEST = 16  # bytes in a load
BANKS = 8  # of that width, in shared memory
LANES = 128  # threads that a multiprocessor advances at once
LOAD = 6  # what a load costs, in multiply-adds: the four schedulers share one path to memory
SIDES = (4, 2, 1)  # of a patch


class Operand(NamedTuple):
    """The rows of `a`, or the columns of `b`, in all the terms of a call."""

    starts: Sequence[Access]
    length: int  # about the most that there are
    stride: Size
    step: Size  # the stride of the sum

    @property
    def depth(self) -> int:
        """The steps of the sum in one turn of the loop."""
        return WIDEST // self.starts[0].buffer.dtype.itemsize

    def widths(self, count: int) -> tuple[int, int]:
        """The elements in one load, across the side and along the sum, if a thread has `count`."""
        if self.step == 1:
            return 1, self._alignment(self.stride)
        return min(count, self._alignment(self.step)) if self.stride == 1 else 1, 1

    def loads(self, count: int) -> int:
        return count * self.depth // math.prod(self.widths(count))

    def _alignment(self, stride: Size) -> int:
        """Only scratch is known to be aligned, and to have room for a whole load at its end."""
        if any(start.buffer.space is not Space.SCRATCH for start in self.starts):
            return 1
        sizes = (stride, *(start.offset for start in self.starts))
        factors = (c for x in sizes for c in ([x] if isinstance(x, int) else x.terms.values()))
        return math.gcd(self.depth, *factors)


def patch_arguments(a: Operand, b: Operand, outputs: int) -> dict[str, Size]:
    """The arguments of the template `product` that say how to share it out."""

    def cost(patch: tuple[int, int]) -> int:
        rows, columns = patch
        threads = outputs * math.ceil(a.length / rows) * math.ceil(b.length / columns)
        each = rows * columns * a.depth + LOAD * (a.loads(rows) + b.loads(columns))
        return math.ceil(threads / LANES) * each

    rows, columns = min(itertools.product(SIDES, SIDES), key=cost)
    names = "rows", "columns", "a_across", "a_along", "b_across", "b_along", "stagger"
    values = rows, columns, *a.widths(rows), *b.widths(columns), _stagger(a, b)
    return dict(zip(names, values, strict=True))


def odd_pitch(width: int, itemsize: int) -> int:
    """Room for a row of `width`, in an odd number of loads, so that rows start in different
    banks."""
    lanes = WIDEST // itemsize
    return (math.ceil(width / lanes) | 1) * lanes


def _stagger(a: Operand, b: Operand) -> int:
    """After how many columns of `b` the banks repeat, or 0 if they do not. It changes the order of
    the sum by the column, so the product of a matrix with its transpose, which must be symmetric,
    goes without."""
    if b.widths(1)[1] < b.depth or not isinstance(b.stride, int):
        return 0
    is_square = not {x.buffer for x in a.starts}.isdisjoint(x.buffer for x in b.starts)
    return 0 if is_square else BANKS // math.gcd(BANKS, b.stride // b.depth) % BANKS
