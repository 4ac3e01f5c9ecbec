"""Which element of an operand goes where, in a node that only moves or adds elements.

No primitive has a rule for this. Its NumPy meaning, or that of its transpose, is run on the numbers
of the elements. Elements are counted in C's order.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import FLOAT64, Data


class Link(NamedTuple):
    """If it `spreads`, `places` has the operand's element for each of the node's. Otherwise it has
    the node's element that each of the operand's is added to. -1 is none."""

    places: Data
    spreads: bool
    size: int  # of the elements that the places name

    def matrix(self, dtype: Any = bool) -> Any:
        """It has a row for each element of the node."""
        is_linked = self.places >= 0
        starts, columns = np.concatenate([[0], np.cumsum(is_linked)]), self.places[is_linked]
        ones = csr_array(
            (np.ones(len(columns), dtype), columns, starts), (len(starts) - 1, self.size)
        )
        return ones if self.spreads else csr_array(ones.T)


def shape_of(x: Node) -> tuple[int, ...]:
    return cast(tuple[int, ...], x.shape)


def size_of(x: Node) -> int:
    return math.prod(shape_of(x))


def is_linked(node: Node) -> bool:
    """Whether `link` serves for it, given its operands that are not floating."""
    is_plain = (
        node.op.linear and not isinstance(node.op, ir.Elementwise) and node.op is not ir.RESULT
    )
    return is_plain and node.dtype.kind == "f"


def link(node: Node, position: int, indices: Sequence[Data | None]) -> Link:
    """`indices` has the value of each operand that is not floating."""
    operands = [
        ir.variable("own", FLOAT64, x.shape) if x.dtype.kind == "f" else ir.variable_like(x)
        for x in node.operands
    ]
    values = {x: np.zeros(()) if y is None else y for x, y in zip(operands, indices, strict=True)}
    values = {x: np.broadcast_to(y, shape_of(x)) for x, y in values.items()}
    own, source = Node(node.op, tuple(operands), node.params), operands[position]
    if spreads := node.op.moves_elements and not isinstance(node.op, ir.Update):
        found = own
    else:
        found = node.op.transpose(own, source := ir.variable_like(own), position)
    values[source] = np.arange(1.0, size_of(source) + 1).reshape(shape_of(source))
    (numbers,) = ir.evaluate([found], values, {})
    return Link(numbers.ravel().astype(np.int64) - 1, spreads, size_of(source))


def along(shape: tuple[int, ...], axes: Sequence[int], spreads: bool) -> Link:
    """Between an array of this shape, and one that has only these of its axes, in this order."""
    sizes = [shape[axis] for axis in axes]
    numbers = np.arange(math.prod(sizes)).reshape(sizes).transpose(np.argsort(axes).astype(int))
    numbers = np.expand_dims(numbers, ir.other_axes(len(shape), axes))
    return Link(np.broadcast_to(numbers, shape).ravel(), spreads, math.prod(sizes))
