"""The matrix exponential, by scaling, a Padé approximant and squaring (Higham 2005)."""

import math
from typing import Any

from graphc import ir
from graphc.api.control import while_loop
from graphc.api.mapping import vmap
from graphc.api.transforms import stop_gradient
from graphc.arrays import Array, elementwise as xp, tracing
from graphc.arrays.operands import to_node
from graphc.ir import Node
from graphc.linalg.norms import matrix_norm
from graphc.linalg.operands import linalg_operation, square
from graphc.linalg.solves import solve

DEGREE, REACH = 9, 2.0  # the approximant is exact to rounding for norms up to its reach
WEIGHTS = [math.comb(DEGREE, k) / math.perm(2 * DEGREE, k) for k in range(DEGREE + 1)]


@linalg_operation
def expm(A: Any) -> Node:
    """The matrix exponential."""
    a, batched = square(A, "expm"), _exponential
    for _ in a.shape[:-2]:  # each matrix is squared as often as it needs
        batched = vmap(batched)
    with tracing():
        return to_node(batched(Array(a)), "expm")


def _exponential(a: Any) -> Any:
    size = stop_gradient(matrix_norm(a, ord=1))
    halvings = xp.where((size > REACH) & (size < math.inf), xp.ceil(xp.log2(size / REACH)), 0)
    start = halvings, _approximant(a * xp.exp2(-halvings))
    return while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, s[1] @ s[1]), start)[1]


def _approximant(a: Array) -> Any:
    powers = [Array(ir.identity_like(to_node(a, "expm"))), a @ a]
    while len(powers) <= DEGREE // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(map(xp.multiply, WEIGHTS[first::2], powers)) for first in (0, 1))
    return solve(even - a @ odd, even + a @ odd)
