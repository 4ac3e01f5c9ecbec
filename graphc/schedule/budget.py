"""How much is fused into one loop nest.

A C compiler takes more than linear time in the length of a block. So a very long program, which
rolling could not shorten, is cut into shorter nests than pay at run time.
"""

from collections.abc import Sequence

from graphc import ir
from graphc.ir import Node

MANY_NODES = 6000  # beyond this, a program is long
RESULT_NODES = 12  # what a result counts for: a compiler compares each store with all the others
NEST_COST, SHORT_NEST_COST = 2500, 250


def nest_cost(outputs: Sequence[Node]) -> int:
    """The most that the computations of one nest may cost together."""
    count = RESULT_NODES * len(outputs) + sum(1 for _ in ir.with_bodies(ir.topological(outputs)))
    return NEST_COST if count <= MANY_NODES else SHORT_NEST_COST
