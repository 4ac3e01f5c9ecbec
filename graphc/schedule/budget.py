"""How much is fused into one computation and one loop nest.

A C compiler takes some milliseconds for each operation. So a very long program is cut finely enough
that its stages are of few kinds, each of which is compiled once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node

MANY_NODES, LONG_CHAIN = 8000, 800  # beyond either, a program is long
MANY_KERNELS = 50  # and so it is with more between its calls
MOST_PATTERNS = 1000  # in a program that repeats itself, as one from a Python loop does


class FusionBudget(NamedTuple):
    recompute_cost: int  # what an expression may cost and still be repeated rather than stored
    nest_cost: int
    is_shared: bool  # whether like stages are one function


# C compilers take more than linear time in the length of a block.
COARSE = FusionBudget(16, 2500, is_shared=False)
FINE = FusionBudget(16, 24, is_shared=True)
FINEST = FusionBudget(1, 0, is_shared=True)


def choose_budget(outputs: Sequence[Node]) -> FusionBudget:
    nodes = list(ir.with_bodies(ir.topological(outputs)))
    is_chain = min(max((x.depth for x in nodes), default=0), _arithmetic(nodes)) > LONG_CHAIN
    if len(nodes) <= MANY_NODES and not is_chain and _between_calls(nodes) <= MANY_KERNELS:
        return COARSE
    return FINE if _patterns(nodes) <= MOST_PATTERNS else FINEST


def _arithmetic(nodes: list[Node]) -> int:
    return sum(x.op is not ir.CALL and x.op is not ir.RESULT for x in nodes)


def _between_calls(nodes: list[Node]) -> int:
    """How many operations read the result of a call. Each may be a kernel of its own."""
    returned = {x for x in nodes if x.op is ir.RESULT and x.operands[0].op is ir.CALL}
    return sum(x.op is not ir.CALL and not returned.isdisjoint(x.operands) for x in nodes)


def _patterns(nodes: list[Node], depth: int = 5) -> int:
    """How many different arrangements of operations there are, to some depth below a node."""
    codes = {node: node.op.code for node in nodes}
    for _ in range(depth):
        codes = {x: hash((x.op.code, *sorted(map(codes.__getitem__, x.operands)))) for x in nodes}
    return len(set(codes.values()))
