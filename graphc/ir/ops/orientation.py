"""The sign of an eigenvector, which its definition leaves open and each algorithm picks otherwise.

The first of a vector's large entries is made positive. "The largest" would leave (1, -1) to
rounding, and "the first" would do so for (0, 1).
"""

import math

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, times
from graphc.ir.ops.custom import STOP_GRADIENT
from graphc.ir.ops.elementwise import EQUAL, LESS, SELECT, cast, keep
from graphc.ir.ops.functions import ABSOLUTE, SQRT
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.leaves import full_like, iota, size_value
from graphc.ir.ops.matrices import repeat_along
from graphc.ir.ops.pairs import COMPLEX
from graphc.ir.ops.reductions import MAX, SUM
from graphc.ir.ops.slicing import pad
from graphc_runtime.dtypes import FLOAT64, INT32

LARGE = math.pi / 4  # of the largest entry: no ratio that algebra or symmetry could give


def orientation(rows: Node) -> Node:
    """For each row, the factor of size 1 that gives it its sign, or its phase."""
    if rows.dtype.kind == "c":
        return _phases(rows)
    least, priority = _least_and_priority(ABSOLUTE(rows))
    up, down = (largest_in_rows(keep(LESS(least, x), priority)) for x in (rows, NEGATIVE(rows)))
    one = full_like(largest_in_rows(rows), 1)
    return SELECT(LESS(up, down), NEGATIVE(one), one)


def _phases(rows: Node) -> Node:
    least, priority = _least_and_priority(sizes := STOP_GRADIENT(ABSOLUTE(rows)))
    first = repeat_along(largest_in_rows(keep(LESS(least, sizes), priority)), rows.shape, -1)
    x, y = SUM(keep(EQUAL(priority, first), rows), [rows.ndim - 1]).operands
    size = SQRT(ADD(MULTIPLY(x, x), MULTIPLY(y, y)))
    return COMPLEX(DIVIDE(x, size), DIVIDE(NEGATIVE(y), size))


def _least_and_priority(sizes: Node) -> tuple[Node, Node]:
    """The size beyond which an entry is large, and a number that is highest for the first."""
    length, index = sizes.shape[-1], sizes.dtype if sizes.dtype == FLOAT64 else INT32
    countdown = SUBTRACT(broadcast(size_value(length), (length,), ()), iota(length))
    least = repeat_along(times(LARGE, largest_in_rows(sizes)), sizes.shape, -1)
    return least, broadcast(cast(countdown, index), sizes.shape, [sizes.ndim - 1])


def times_rows(rows: Node, factors: Node) -> Node:
    return MULTIPLY(rows, repeat_along(factors, rows.shape, -1))


def largest_in_rows(x: Node) -> Node:
    """Of entries that are not negative. It is 0 for an empty row."""
    last, length = x.ndim - 1, x.shape[-1]
    is_filled = isinstance(length, int) and length > 0
    return MAX(x if is_filled else pad(x, last, 0, length + 1), [last])
