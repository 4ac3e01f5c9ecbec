"""Structural-zero masks: which zeros of a derivative came from a select, a pad or a basis.

`where(x > 0, sqrt(x), 0)` has a zero cotangent at negative x, where the slope of `sqrt` is NaN.
Products keep such zeros even against NaN. A mask is false at them, and true elsewhere. It is read
off the derivative's own structure. In a graph without selects, pads or bases it is None, "true
everywhere", and costs nothing.
"""

from graphc.ir.evaluator import evaluate
from graphc.ir.node import Kind, Node
from graphc.ir.ops.elementwise import AND
from graphc.ir.ops.layout import broadcast, is_repeated, restrict, unbroadcast
from graphc.ir.ops.leaves import full, full_like, is_computable, uniform_value
from graphc.ir.ops.slicing import CONCATENATE, PAD, SLICE
from graphc.ir.passes import side_table
from graphc.ir.types import other_axes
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
            known[node] = mask and _needed(_factored(mask))
    return known[derivative]


def _factored(mask: Node) -> Node:
    """A condition that is the same all along an axis stays outside the slices, pads and joins of
    that axis. Where pads complement each other, it is then all that is left."""
    if mask.op not in (SLICE, PAD, CONCATENATE):
        return mask
    axis, others = mask.params.axis, other_axes(mask.ndim, [mask.params.axis])
    parts = [x.operands if x.op is AND else (x, full_like(x, True)) for x in mask.operands]
    pairs = [(a, b) if is_repeated(a, axis) else (b, a) for a, b in parts]
    shared = {restrict(x, others) if is_repeated(x, axis) else None for x, _ in pairs}
    if len(shared) > 1 or not (condition := shared.pop()):
        return mask
    rest = mask.op.apply([x for _, x in pairs], mask.params)
    return AND(broadcast(condition, mask.shape, others), rest)


def _needed(mask: Node) -> Node | None:
    """The mask without what is true everywhere."""
    parts = [x for x in (mask.operands if mask.op is AND else [mask]) if not _is_all_true(x)]
    return mask if len(parts) == 2 else parts[0] if parts else None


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
