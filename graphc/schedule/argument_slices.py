"""The parts of a flat argument as arguments of their own.

A vector that the graph cuts into separate pieces is a `Components` or a raveled tree. As slices
that point into it, its pieces are reshaped without a copy, and compile as separate arrays would.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.simplify.small_axes import LONGEST


class ArgumentSlice(NamedTuple):
    argument: Node
    start: int


def slice_arguments(outputs: Sequence[Node]) -> tuple[list[Node], dict[Node, ArgumentSlice]]:
    """The outputs with a variable for each such piece, and where each variable lies."""
    order = ir.topological(outputs)
    slices: dict[Node, list[Node]] = defaultdict(list)
    for node in filter(_is_piece, order):
        slices[node.operands[0]].append(node)
    pieces = {x for cuts in slices.values() if _are_apart(cuts) for x in cuts if x.shape != (1,)}
    variables, places = {}, {}
    for node in order if pieces else ():
        piece = node.operands[0] if node.op is ir.RESHAPE else node
        if piece in pieces and all(isinstance(size, int) for size in node.shape):
            variables[node] = ir.variable_like(node, "part")
            places[variables[node]] = ArgumentSlice(piece.operands[0], piece.params.start)
    return ir.substitute(outputs, variables), places


def _is_piece(node: Node) -> bool:
    if node.op is not ir.SLICE or node.operands[0].op is not ir.VARIABLE or node.ndim != 1:
        return False
    (length,) = node.operands[0].shape
    is_fixed = all(isinstance(size, int) for size in node.params) and node.params.step == 1
    return is_fixed and isinstance(length, int) and length > LONGEST  # else it may be unrolled


def _are_apart(slices: list[Node]) -> bool:
    spans = sorted((node.params.start, node.params.length) for node in slices)
    return all(start + length <= following for (start, length), (following, _) in pairwise(spans))
