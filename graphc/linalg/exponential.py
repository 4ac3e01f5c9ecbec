"""The matrix exponential, by scaling, a Padé approximant and squaring (Higham 2005).

One large entry scales all the others down until `1 + entry` has lost them. So the squarings also
carry the diagonal less 1, from which they renew the diagonal while that is near 1.
"""

import math
from typing import Any

from graphc import ir
from graphc.api.control import while_loop
from graphc.api.mapping import vmap
from graphc.api.transforms import stop_gradient
from graphc.functions import elementwise as xp
from graphc.ir import Node
from graphc.linalg.embedding import by_embedding
from graphc.linalg.norms import matrix_norm
from graphc.linalg.operands import linalg_operation, square
from graphc.linalg.solves import solve
from graphc.tracing import Array, tracing
from graphc.tracing.operands import to_node

# For norms up to its reach the approximant and its slope are exact to rounding, and its denominator
# needs no pivots, which would mix large entries into small ones.
DEGREE, REACH = 7, 0.75
WEIGHTS = [math.comb(DEGREE, k) / math.perm(2 * DEGREE, k) for k in range(DEGREE + 1)]


@linalg_operation
def expm(A: Any) -> Node:
    """The matrix exponential."""
    a, batched = square(A, "expm"), _exponential
    for _ in a.shape[:-2]:  # each matrix is squared as often as it needs
        batched = vmap(batched)
    with tracing():
        return by_embedding(lambda real: to_node(batched(Array(real)), "expm"), a)


def _exponential(a: Any) -> Any:
    size = stop_gradient(matrix_norm(a, ord=1))
    halvings = xp.where((size > REACH) & (size < math.inf), xp.ceil(xp.log2(size / REACH)), 0)
    change = _approximant_less_identity(a * xp.exp2(-halvings))
    start = halvings, change + _identity(a), change.diagonal()
    return while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, *_squared(*s[1:])), start)[1]


def _squared(x: Any, excess: Any) -> tuple[Any, Any]:
    """The square of a matrix, and its diagonal less 1, from the same two of the matrix."""
    on_diagonal, product = _identity(x) > 0, x @ x
    excess = excess * (excess + 2) + xp.where(on_diagonal, 0, x * x.T).sum(1)
    is_near = abs(excess) < 0.5
    renewed = xp.where(on_diagonal & is_near, excess + 1, product)
    return renewed, xp.where(is_near, excess, product.diagonal() - 1)


def _approximant_less_identity(a: Array) -> Any:
    powers = [_identity(a), a @ a]
    while len(powers) <= DEGREE // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(map(xp.multiply, WEIGHTS[first::2], powers)) for first in (0, 1))
    return solve(even - a @ odd, 2 * (a @ odd))


def _identity(a: Array) -> Array:
    return Array(ir.identity_like(to_node(a, "expm")))
