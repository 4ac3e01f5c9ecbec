"""Structural-zero masks: which zeros of a derivative came from a select, a pad or a basis.

`where(x > 0, sqrt(x), 0)` has a zero cotangent at negative x, where the slope of `sqrt` is NaN.
Products keep such zeros even against NaN. A mask is false at them, and true elsewhere. It is read
off the derivative's own structure. In a graph without selects, pads or bases it is None, "true
everywhere", and costs nothing.
"""

from graphc.ir.evaluator import evaluate
from graphc.ir.node import Kind, Node
from graphc.ir.ops.layout import unbroadcast
from graphc.ir.ops.leaves import full, is_computable, uniform_value
from graphc.ir.ops.slicing import PAD
from graphc.ir.passes import side_table
from graphc.ir.walk import topological
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import estimate, product

DEEPEST, LARGEST = 24, 1 << 22  # of a mask that is worked out now, to see whether it is needed


def mask_of(derivative: Node) -> Node | None:
    """Where `derivative` is not a structural zero; None if that is everywhere."""
    known: dict[Node, Node | None] = side_table("masks")
    pending = [derivative]
    while derivative not in known:
        node = pending[-1]
        is_float = node.dtype.kind == "f"
        sources = node.op.mask_sources(node) if is_float else ()
        if unknown := [source for source in sources if source not in known]:
            pending += unknown
        elif pending.pop() not in known:
            mask = node.op.mask(node, [known[source] for source in sources]) if is_float else None
            known[node] = None if mask is None or _is_all_true(mask) else mask
    return known[derivative]


def _is_all_true(mask: Node) -> bool:
    """As it is where a crop takes off just what a pad had added."""
    core = unbroadcast(mask)[0]
    if not core.operands or core.depth > DEEPEST:
        return bool(uniform_value(mask))
    known: dict[Node, bool] = side_table("true masks")
    if core not in known:
        order = topological([core])
        is_fixed = any(x.op is PAD or x.op.kind is not Kind.MAP for x in order) and is_computable(
            [core]
        )
        is_small = is_fixed and all(estimate(product(x.shape)) <= LARGEST for x in order)
        known[core] = is_small and bool(evaluate([core], {}, {})[0].all())
    return known[core]


def whole_mask(derivative: Node) -> Node:
    """`mask_of`, as an array even where it is true everywhere."""
    return mask_of(derivative) or full(True, BOOL, derivative.shape)
