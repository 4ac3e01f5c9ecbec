"""How much is fused into one step and one loop nest.

A C compiler takes some milliseconds for each operation. So a very long program is cut finely enough
that its stages are of few kinds, each of which is compiled once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node

MANY_NODES, LONG_CHAIN = 8000, 800  # beyond either, a program is long
MOST_PATTERNS = 1000  # in a program that repeats itself, as one from a Python loop does


class Grain(NamedTuple):
    recompute_cost: int  # what an expression may cost and still be repeated rather than stored
    nest_cost: int
    is_shared: bool  # whether like stages are one function


# C compilers take more than linear time in the length of a block.
COARSE = Grain(16, 2500, is_shared=False)
FINE = Grain(16, 24, is_shared=True)
FINEST = Grain(1, 0, is_shared=True)


def choose_grain(outputs: Sequence[Node]) -> Grain:
    nodes = list(ir.with_bodies(ir.topological(outputs)))
    if len(nodes) <= MANY_NODES and all(node.rank[0] <= LONG_CHAIN for node in nodes):
        return COARSE
    return FINE if _patterns(nodes) <= MOST_PATTERNS else FINEST


def _patterns(nodes: list[Node], depth: int = 5) -> int:
    """How many different arrangements of operations there are, to some depth below a node."""
    codes = {node: node.op.code for node in nodes}
    for _ in range(depth):
        codes = {x: hash((x.op.code, *sorted(map(codes.__getitem__, x.operands)))) for x in nodes}
    return len(set(codes.values()))
