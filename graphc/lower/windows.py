"""The parts of a flat argument as arguments of their own, which point into it.

A vector that the graph cuts into separate pieces is a `Components` or a raveled tree. As windows,
its pieces are reshaped without a copy, and compile to what separate arrays would.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.lower.small_axes import LONGEST


class Window(NamedTuple):
    argument: Node
    start: int


def open_windows(outputs: Sequence[Node]) -> tuple[list[Node], dict[Node, Window]]:
    """The outputs with a variable for each such piece, and where each variable lies."""
    order = ir.topological(outputs)
    slices: dict[Node, list[Node]] = defaultdict(list)
    for node in filter(_is_stretch, order):
        slices[node.operands[0]].append(node)
    pieces = {x for cuts in slices.values() if _are_apart(cuts) for x in cuts if x.shape != (1,)}
    variables, windows = {}, {}
    for node in order if pieces else ():
        piece = node.operands[0] if node.op is ir.RESHAPE else node
        if piece in pieces and all(isinstance(size, int) for size in node.shape):
            variables[node] = ir.variable("part", node.dtype, node.shape)
            windows[variables[node]] = Window(piece.operands[0], piece.params[1])
    return ir.substitute(outputs, variables), windows


def _is_stretch(node: Node) -> bool:
    if node.op is not ir.SLICE or node.operands[0].op is not ir.VARIABLE or node.ndim != 1:
        return False
    (length,) = node.operands[0].shape
    is_fixed = all(isinstance(size, int) for size in node.params) and node.params[3] == 1
    return is_fixed and isinstance(length, int) and length > LONGEST  # else it may be unrolled


def _are_apart(slices: list[Node]) -> bool:
    spans = sorted(node.params[1:3] for node in slices)
    return all(start + length <= following for (start, length), (following, _) in pairwise(spans))
