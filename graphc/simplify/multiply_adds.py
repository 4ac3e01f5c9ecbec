"""Which products fuse with which sums. The C and CUDA compilers are allowed to fuse none.

A compiler would decide for each copy of an expression anew, and one node would get several values.
Here it is decided in the graph: only a `combination` fuses, and those come from derivative rules
and contractions, never from the user's own `+` or `sum`.
"""

from collections import defaultdict
from collections.abc import Sequence

from graphc import ir
from graphc.ir import Node


def fuse_multiply_adds(outputs: Sequence[Node]) -> list[Node]:
    """The outputs, with each combination as a chain of multiply-adds."""
    order = ir.topological(outputs)
    products = _read_only_by_combinations(order, outputs)
    return ir.rewrite_in_order(order, outputs, lambda x, _, current: _chain(x, products, current))


def _read_only_by_combinations(order: list[Node], outputs: Sequence[Node]) -> set[Node]:
    """The products whose rounded value nothing else needs."""
    is_needed: dict[Node, bool] = defaultdict(bool, dict.fromkeys(outputs, True))
    for node in order:
        for position, x in enumerate(node.operands):
            is_needed[x] |= node.op is not ir.COMBINATION or abs(node.params.weights[position]) != 1
    return {node for node in order if node.op is ir.MULTIPLY and not is_needed[node]}


def _chain(node: Node, products: set[Node], current: ir.Current) -> Node | None:
    if node.op is not ir.COMBINATION or node.dtype.kind != "f":
        return None
    terms = ir.terms_of(node)
    fusing = [(w, x) for w, x in terms if x in products or abs(w) != 1]
    plain = [term for term in terms if term not in fusing] or [fusing.pop(0)]
    total = ir.combine([(w, current(x)) for w, x in plain])
    for weight, x in fusing:
        if x in products:
            total = ir.MULADD(*map(current, x.operands), total, sign=weight)
        else:
            total = ir.MULADD(ir.full_like(x, weight), current(x), total, sign=1.0)
    return total
