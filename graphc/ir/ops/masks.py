"""Structural-zero masks: which zeros of a derivative came from a select, a pad or a basis.

`where(x > 0, sqrt(x), 0)` has a zero cotangent at negative x, where the slope of `sqrt` is NaN.
Products keep such zeros even against NaN. A mask is false at them, and true elsewhere. It is read
off the derivative's own structure. In a graph without selects, pads or bases it is None, "true
everywhere", and costs nothing.
"""

from graphc.ir.node import Node
from graphc.ir.ops.leaves import full, uniform_value
from graphc.ir.passes import side_table
from graphc_runtime.dtypes import BOOL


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
            known[node] = None if mask is None or uniform_value(mask) else mask
    return known[derivative]


def whole_mask(derivative: Node) -> Node:
    """`mask_of`, as an array even where it is true everywhere."""
    return mask_of(derivative) or full(True, BOOL, derivative.shape)
