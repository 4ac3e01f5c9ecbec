"""The sign of an eigenvector, which its definition leaves open and each algorithm picks otherwise.

The first of a vector's large entries is made positive. "The largest" would leave (1, -1) to
rounding, and "the first" would do so for (0, 1).
"""

import math

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import MULTIPLY, NEGATIVE, SUBTRACT, times
from graphc.ir.ops.elementwise import LESS, SELECT, cast, keep
from graphc.ir.ops.functions import ABSOLUTE
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import full_like, iota, size_value
from graphc.ir.ops.matrices import repeat_along
from graphc.ir.ops.reductions import MAX
from graphc.ir.ops.slicing import pad
from graphc_runtime.dtypes import FLOAT64, INT32

LARGE = math.pi / 4  # of the largest entry: no ratio that algebra or symmetry could give


def orientation(rows: Node) -> Node:
    """For each row, the factor 1 or -1 that gives it its sign."""
    last, index = rows.ndim - 1, rows.dtype if rows.dtype == FLOAT64 else INT32
    least = repeat_along(times(LARGE, largest_in_rows(ABSOLUTE(rows))), rows.shape, -1)
    length = rows.shape[last]
    countdown = SUBTRACT(broadcast(size_value(length), (length,), ()), iota(length))
    priority = broadcast(cast(countdown, index), rows.shape, [last])
    up, down = (largest_in_rows(keep(LESS(least, x), priority)) for x in (rows, NEGATIVE(rows)))
    one = full_like(largest_in_rows(rows), 1)
    return SELECT(LESS(up, down), NEGATIVE(one), one)


def times_rows(rows: Node, factors: Node) -> Node:
    return MULTIPLY(rows, repeat_along(factors, rows.shape, -1))


def largest_in_rows(x: Node) -> Node:
    """Of entries that are not negative. It is 0 for an empty row."""
    last, length = x.ndim - 1, x.shape[-1]
    is_filled = isinstance(length, int) and length > 0
    return MAX(x if is_filled else pad(x, last, 0, length + 1), [last])
