"""Which products fuse with which sums. The C and CUDA compilers are allowed to fuse none.

A compiler would decide for each copy of an expression anew, and one node would get several values.
Here it is decided in the graph: only a `combination` fuses, and those come from derivative rules
and contractions, never from the user's own `+` or `sum`.
"""

from collections import defaultdict
from collections.abc import Sequence

from graphc import ir
from graphc.ir import Node, Params


class OrderedSum(ir.Combination):
    """A short reduction, written out. Its terms are rounded, and are added in the order given."""

    is_listed = False

    def apply(self, operands: Sequence[Node], params: Params = ()) -> Node:
        terms = [(w, x) for w, x in zip(params, operands, strict=True) if not ir.is_zero(x)]
        if len(terms) < 2:
            return ir.times(*terms[0]) if terms else ir.zeros_like(operands[0])
        weights, nodes = zip(*terms, strict=True)
        return ir.Elementwise.apply(self, nodes, weights)


class MultiplyAdd(ir.Elementwise):
    """`sign * a * b + c`, for the sign in `params`, rounded once where the processor can."""

    is_listed = False


ORDERED_SUM = OrderedSum("ordered_sum", sum)
MULADD = MultiplyAdd("muladd", lambda a, b, c, sign: sign * a * b + c, None, None, None)


def ordered_sum(terms: Sequence[Node]) -> Node:
    return ORDERED_SUM.apply(terms, (1.0,) * len(terms))


def fuse_products(
    outputs: Sequence[Node], accumulations: set[Node]
) -> tuple[list[Node], set[Node]]:
    """The outputs and the accumulations, with each combination as a chain of multiply-adds."""
    order = ir.topological(outputs)
    products, new = _read_only_by_combinations(order, outputs), dict[Node, Node]()
    for node in order:
        if node.op is ir.COMBINATION and node.dtype.kind == "f" and node not in accumulations:
            new[node] = ir.inherit_origin(_chain(node, products, new), node)
        else:
            new[node] = ir.rebuild(node, [new[x] for x in node.operands])
    return [new[x] for x in outputs], {new[x] for x in accumulations if x in new}


def _read_only_by_combinations(order: list[Node], outputs: Sequence[Node]) -> set[Node]:
    """The products whose rounded value nothing else needs."""
    is_needed: dict[Node, bool] = defaultdict(bool, dict.fromkeys(outputs, True))
    for node in order:
        for position, x in enumerate(node.operands):
            is_needed[x] |= node.op is not ir.COMBINATION or abs(node.params[position]) != 1
    return {node for node in order if node.op is ir.MULTIPLY and not is_needed[node]}


def _chain(node: Node, products: set[Node], new: dict[Node, Node]) -> Node:
    terms = list(zip(node.params, node.operands, strict=True))
    fusing = [(w, x) for w, x in terms if x in products or abs(w) != 1]
    plain = [term for term in terms if term not in fusing] or [fusing.pop(0)]
    total = ir.combine([(w, new[x]) for w, x in plain])
    for weight, x in fusing:
        if x in products:
            total = MULADD.apply([*(new[factor] for factor in x.operands), total], (weight,))
        else:
            total = MULADD.apply([ir.full_like(x, weight), new[x], total], (1.0,))
    return total
