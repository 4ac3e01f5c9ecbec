"""Rewrites that leave only the forms of each primitive that kernels are good at."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL, FLOAT64
from graphc_runtime.sizes import estimate

MOST_PADS = 8  # a sum of more pads that do not overlap becomes a concatenation
# A reader of a concatenation waits for every part. If it has more than this, a slice of it is taken
# from the parts instead.
MOST_PARTS = 32
SHORTEST_BORDERED = 24  # along a shorter axis, most vectors are at an edge

Interval = tuple[int, int]  # a start and a stop along one axis


def legalised(node: Node) -> Node | None:
    operands = node.operands
    if node.op.body(node):
        return None
    if operands and not node.members and any(0 in x.shape for x in (node, *operands)):
        value = 0 if 0 in node.shape else node.op.empty_value(node)
        if value is not None:  # it needs no loop and no memory
            return ir.full_like(node, value)
    if node.op is ir.CONTRACTION and (picked := _with_basis(node)):
        return picked
    if legal := node.op.legalise(node):
        return legal
    if node.op is ir.SLICE and is_long_concatenation(operands[0]):
        return _from_parts(node)
    if node.op is ir.RESHAPE and operands[0].op.is_view(operands[0]):
        return ir.as_split(node)  # a view too, where a reshape would need its operand stored
    if node.op is ir.SUM:
        return _on_diagonal(node)
    if node.op is ir.CONCATENATE:
        return _with_borders(node)
    if node.op is ir.COMBINATION and all(map(_is_narrowed_scatter, operands)):
        return ir.cast(node.op.apply([x.operands[0] for x in operands], node.params), node.dtype)
    return _side_by_side(node)


def _on_diagonal(total: Node) -> Node | None:
    """The sum over j of x[j] where i is j, as a basis gives it, is x[i]."""
    (weight, terms), summed = ir.split_weight(total.operands[0]), total.params.axes
    if terms.op is not ir.SELECT or not ir.is_zero(terms.operands[2]):
        return None
    pair, (x, axes) = ir.identity_axes(terms.operands[0]), ir.unbroadcast(terms.operands[1])
    for i, j in (pair, pair[::-1]) if pair else ():
        if summed == (j,) and i not in axes:
            kept = ir.other_axes(terms.ndim, summed)
            entry = ir.align(x, [i if axis == j else axis for axis in axes], kept, total.shape)
            return ir.ADD(entry if weight == 1 else ir.times(weight, entry), ir.zeros_like(total))
    return None


def _with_basis(product: Node) -> Node | None:
    """Likewise for a product with a basis of directions, whose zeros leave no terms."""
    result, labels = product.params.result, product.params.operand_labels
    for side, factor in enumerate(product.params.factors):
        basis, x, own = product.operands[side], product.operands[1 - side], labels[1 - side]
        if factor is ir.Factor.VALUE or basis.op is not ir.SELECT or basis.ndim != 2:
            continue
        condition, one, zero = basis.operands
        if ir.identity_axes(condition) and ir.uniform_value(one) == 1 and ir.is_zero(zero):
            for i, j in (labels[side], labels[side][::-1]):
                renamed = [i if label == j else label for label in own]
                if basis.shape[0] == basis.shape[1] and sorted(renamed) == sorted(result):
                    entries = ir.transpose(x, tuple(map(renamed.index, result)))
                    return ir.ADD(entries, ir.zeros_like(product))
    return None


def _with_borders(node: Node) -> Node | None:
    """One long part between thin ones, as `pad` and `roll` give, is not copied. Each reader takes
    it as a padded view, and the borders only where it comes to an edge."""
    axis, size = node.params.axis, node.shape[node.params.axis]
    parts = sorted(
        zip(node.operands, ir.offsets(node), strict=True), key=lambda x: estimate(x[0].shape[axis])
    )
    *borders, (main, start) = parts
    thickness = sum(estimate(x.shape[axis]) for x, _ in borders)
    if len(borders) > 2 or estimate(size) < max(ir.SPARSE * thickness, SHORTEST_BORDERED):
        return None
    whole = ir.pad(main, axis, start, size)
    for x, start in borders:
        if ir.unbroadcast(x)[0] is not ir.constant(0, x.dtype):
            is_there = ir.pad(ir.full(True, BOOL, x.shape), axis, start, size)
            whole = ir.SELECT(is_there, ir.pad(x, axis, start, size), whole)
    return whole


def is_long_concatenation(node: Node) -> bool:
    return node.op is ir.CONCATENATE and len(node.operands) > MOST_PARTS


def _from_parts(node: Node) -> Node | None:
    """A short slice of a long concatenation, taken from the few parts that it meets."""
    (whole,), (axis, start, length, step) = node.operands, node.params
    is_fixed = all(isinstance(size, int) for size in (start, length, whole.shape[axis]))
    if not is_fixed or (axis, step) != (whole.params.axis, 1):
        return None
    offsets: list[Any] = ir.offsets(whole)
    first, last = bisect_right(offsets, start) - 1, bisect_left(offsets, start + length)
    if last - first > MOST_PARTS:
        return None
    parts = ir.concatenate(whole.operands[first:last], axis)
    return ir.slice_axis(parts, axis, start - offsets[first], length)


def _side_by_side(total: Node) -> Node:
    """A sum of many pads, as a concatenation. The adjoint of a Python loop over `x[i]` is such a
    sum, in which every element would otherwise test the bounds of every term."""
    if total.op is not ir.COMBINATION:
        return total
    terms = ir.terms_of(total)
    for axis, size in enumerate(total.shape):
        intervals = _disjoint_intervals(total.operands, axis)
        if len(intervals) <= MOST_PADS:
            continue
        inside: dict[Interval | None, list[tuple[float, Node]]] = {w: [] for w in intervals}
        rest = []
        for weight, term in terms:
            if (interval := _interval(term, axis)) in inside:
                inside[interval].append((weight, term.operands[0]))
            else:
                rest.append((weight, term))
        parts, end = [], 0
        for interval in intervals:
            gap = ir.with_size(total.shape, axis, interval[0] - end)
            parts.append(ir.full(0, total.dtype, gap))
            parts.append(_side_by_side(ir.combine(inside[interval])))
            end = interval[1]
        joined = ir.pad(ir.concatenate(parts, axis), axis, 0, size)
        return _side_by_side(ir.combine([(1.0, joined), *rest]))
    return total


def _interval(node: Node, axis: int) -> Interval | None:
    """Where a pad along this axis puts its operand, if that is one fixed interval."""
    if node.op is not ir.PAD or (node.params.axis, node.params.step) != (axis, 1):
        return None
    start, length = node.params.start, node.operands[0].shape[axis]
    return (start, start + length) if isinstance(start, int) and isinstance(length, int) else None


def _disjoint_intervals(terms: Sequence[Node], axis: int) -> list[Interval]:
    """As many of the terms' intervals as do not overlap, in order."""
    chosen: list[Interval] = []
    for start, stop in sorted(
        {w for x in terms if (w := _interval(x, axis))}, key=lambda w: w[::-1]
    ):
        if not chosen or chosen[-1][1] <= start:
            chosen.append((start, stop))
    return chosen


def _is_narrowed_scatter(node: Node) -> bool:
    inner = node.operands[0] if node.op is ir.CAST else node
    return inner is not node and inner.op is ir.SCATTER_ADD and inner.dtype == FLOAT64


def group_accumulations(outputs: list[Node]) -> list[Node]:
    """Find the sums of contractions, or of scatters, that can accumulate into one array.

    A weight's adjoint is such a sum, with a term for each derivative of the layer.
    """
    order = ir.topological(outputs)
    uses = Counter([*outputs, *(operand for node in order for operand in node.operands)])

    def grouped(node: Node, _: Node, current: ir.Current) -> Node | None:
        if node.op is not ir.COMBINATION:
            return None
        groups: dict[tuple[float, Hashable], list[Node]] = {}
        for weight, term in ir.terms_of(node):
            loops = _loops_of(term) if uses[term] == 1 else None
            groups.setdefault((weight, loops or term), []).append(current(term))
        sums = [(weight, _accumulated(terms)) for (weight, _), terms in groups.items()]
        return ir.combine(sums) if len(groups) < len(node.operands) else None

    return ir.rewrite_in_order(order, outputs, grouped)


def _accumulated(terms: list[Node]) -> Node:
    ordered = sorted(terms, key=lambda term: term.sort_key)
    return ir.ACCUMULATE(*ordered, weights=(1.0,) * len(terms)) if terms[1:] else terms[0]


def oriented(contraction: Node) -> list[tuple[Node, ir.Axes]]:
    """A contraction's operands with their labels, in an order that only the labels decide."""
    pairs = zip(contraction.operands, contraction.params.operand_labels, strict=True)
    return sorted(pairs, key=lambda pair: pair[1])


def _loops_of(node: Node) -> Hashable | None:
    """What two terms must have in common to share their loops."""
    if node.op.kind is ir.Kind.PRODUCT:
        return tuple((x.shape, labels) for x, labels in oriented(node))
    if node.op.kind is ir.Kind.SCATTER:
        return node.params, *(x.shape for x in node.operands)
    return None
