"""Rewrites that leave only the forms of each primitive that kernels are good at."""

import functools
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from graphc_runtime.sizes import estimate, product

# Up to this many terms in each of a batch of products, loops over the batch beat a call for each.
SMALL_PRODUCT = 12**3
MOST_PADS = 8  # that do not overlap and are still summed as they stand
# Each step that reads a concatenation waits for every part, so a longer one must have few readers.
MOST_PARTS = 32

Window = tuple[int, int]  # the start and the stop of a stretch along one axis


def prepare(outputs: Sequence[Node]) -> list[Node]:
    """Simplification can hide a node from a pass, under a broadcast, so there may be several."""
    rule, outputs = functools.cache(_rule), list(outputs)
    while (rewritten := ir.rewrite(outputs, rule)) != outputs:
        outputs = rewritten
    return outputs


def _rule(node: Node) -> Node | None:
    op, operands = node.op, node.operands
    if op.gives_several:
        return None
    if operands and any(0 in x.shape for x in (node, *operands)):
        return _without_elements(node)
    if op is ir.CONTRACTION:
        return _contraction(node)
    if op is ir.SLICE and is_long_concatenation(operands[0]):
        return _from_parts(node)
    if op is ir.ANY:
        most = ir.MAX(ir.cast(operands[0], INT32), node.params)
        return ir.LESS(ir.zeros_like(most), most)
    if op is ir.INDEX_CHECK:
        return ir.cast(op.apply([ir.cast(operands[0], INT64)], node.params), node.dtype)
    if op is ir.GATHER or op is ir.SCATTER_ADD:
        # A scatter adds in the order of its indices, which float32 could not do accurately.
        wider = {BOOL: INT32} | ({FLOAT32: FLOAT64} if op is ir.SCATTER_ADD else {})
        values = ir.cast(operands[0], wider.get(node.dtype, node.dtype))
        indices = list(map(_wide_index, operands[1:]))
        return ir.cast(op.apply([values, *indices], node.params), node.dtype)
    if op is ir.COMBINATION and all(map(_is_narrowed_scatter, operands)):
        return ir.cast(op.apply([x.operands[0] for x in operands], node.params), node.dtype)
    return _side_by_side(node) if op is ir.COMBINATION else None


def _without_elements(node: Node) -> Node:
    """The value of a node that is empty or has an empty operand. It needs no loop and no memory."""
    op = node.op
    return ir.full_like(node, op.start(node.dtype) if isinstance(op, ir.Reduction) else 0)


def is_long_concatenation(node: Node) -> bool:
    return node.op is ir.CONCATENATE and len(node.operands) > MOST_PARTS


def _from_parts(node: Node) -> Node | None:
    """A short slice of a long concatenation, taken from the few parts that it meets."""
    (whole,), (axis, start, length, step) = node.operands, node.params
    is_fixed = all(isinstance(size, int) for size in (start, length, whole.shape[axis]))
    if not is_fixed or (axis, step) != (whole.params[0], 1):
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
    terms = list(zip(total.params, total.operands, strict=True))
    for axis, size in enumerate(total.shape):
        windows = _disjoint_windows(total.operands, axis)
        if len(windows) <= MOST_PADS:
            continue
        inside: dict[Window | None, list[tuple[float, Node]]] = {w: [] for w in windows}
        rest = []
        for weight, term in terms:
            if (window := _window(term, axis)) in inside:
                inside[window].append((weight, term.operands[0]))
            else:
                rest.append((weight, term))
        parts, end = [], 0
        for window in windows:
            parts.append(ir.full(0, total.dtype, ir.with_size(total.shape, axis, window[0] - end)))
            parts.append(_side_by_side(ir.combine(inside[window])))
            end = window[1]
        joined = ir.pad(ir.concatenate(parts, axis), axis, 0, size)
        return _side_by_side(ir.combine([(1.0, joined), *rest]))
    return total


def _window(node: Node, axis: int) -> Window | None:
    """Where a pad along this axis puts its operand, if that is one fixed stretch."""
    if node.op is not ir.PAD or (node.params[0], node.params[3]) != (axis, 1):
        return None
    start, length = node.params[1], node.operands[0].shape[axis]
    return (start, start + length) if isinstance(start, int) and isinstance(length, int) else None


def _disjoint_windows(terms: Sequence[Node], axis: int) -> list[Window]:
    """As many of the terms' windows as do not overlap, in order."""
    chosen: list[Window] = []
    for start, stop in sorted({w for x in terms if (w := _window(x, axis))}, key=lambda w: w[::-1]):
        if not chosen or chosen[-1][1] <= start:
            chosen.append((start, stop))
    return chosen


def _wide_index(index: Node) -> Node:
    core, axes = ir.unbroadcast(index)
    is_narrowed = core.op is ir.CAST and core.operands[0].op is ir.INDEX_CHECK
    return ir.broadcast(
        ir.cast(core.operands[0] if is_narrowed else core, INT64), index.shape, axes
    )


def _is_narrowed_scatter(node: Node) -> bool:
    inner = node.operands[0] if node.op is ir.CAST else node
    return inner is not node and inner.op is ir.SCATTER_ADD and inner.dtype == FLOAT64


def _contraction(node: Node) -> Node | None:
    """Keep a true matrix product, with a row or column axis last; all else is a fused sum."""
    batch, rows, columns, summed = ir.label_groups(node)
    sizes = ir.label_sizes(node)
    terms = estimate(product(sizes[label] for label in (*rows, *columns, *summed)))
    is_product = rows and columns and summed and (not batch or terms > SMALL_PRODUCT)
    if not is_product or node.dtype.kind != "f":
        return _as_sum(node)
    left, right, result, kinds = node.params
    if result[-1] not in batch:
        return None
    order = (*batch, *rows, *columns)
    reordered = ir.contract(node.operands[0], left, node.operands[1], right, order, kinds)
    return ir.transpose(reordered, map(order.index, result))


def _as_sum(node: Node) -> Node:
    """The loops follow the axes of the larger operand, so that it is read in order and can fuse."""
    result = node.params[2]
    larger = max((0, 1), key=lambda side: estimate(product(node.operands[side].shape)))
    order = list(result)
    own = node.params[larger]
    if set(own) >= set(result):
        order = list(own)
    order += [label for label in own if label not in order]
    factors = ir.aligned_operands(node, order)
    terms = ir.MULTIPLY(*factors)
    for side in ir.masked_sides(node):
        terms = ir.keep(ir.NOT_EQUAL(factors[side], ir.zeros_like(terms)), terms)
    total = ir.SUM(terms, (axis for axis, label in enumerate(order) if label not in result))
    kept = [label for label in order if label in result]
    return ir.transpose(total, map(kept.index, result))


def gather_like_terms(outputs: Sequence[Node]) -> tuple[list[Node], set[Node]]:
    """Find the sums of contractions, or of scatters, that can accumulate into one array.

    Each comes back as a combination with unit weights. A weight's adjoint is such a sum, with a
    term for each derivative of the layer.
    """
    order = ir.topological(outputs)
    uses = Counter([*outputs, *(operand for node in order for operand in node.operands)])
    new: dict[Node, Node] = {}
    accumulations = set()
    for node in order:
        new[node] = ir.rebuild(node, [new[operand] for operand in node.operands])
        if node.op is not ir.COMBINATION:
            continue
        groups: dict[tuple[float, Hashable], list[Node]] = {}
        for weight, term in zip(node.params, node.operands, strict=True):
            form = _form(term) if uses[term] == 1 else None
            groups.setdefault((weight, form or term), []).append(new[term])
        if len(groups) < len(node.operands):
            sums = [ir.combine([(1.0, term) for term in terms]) for terms in groups.values()]
            pairs = zip(sums, groups.values(), strict=True)
            accumulations |= {total for total, terms in pairs if len(set(terms)) > 1}
            weights = [weight for weight, _ in groups]
            new[node] = ir.inherit_origin(ir.combine(list(zip(weights, sums, strict=True))), node)
    return [new[output] for output in outputs], accumulations


def oriented(contraction: Node) -> list[tuple[Node, ir.Axes]]:
    """A contraction's operands with their labels, in an order that only the labels decide."""
    return sorted(zip(contraction.operands, contraction.params, strict=False), key=lambda x: x[1])


def masked_operands(contraction: Node) -> set[int]:
    """Which of those are masked."""
    is_swapped = contraction.params[1] < contraction.params[0]
    return {side ^ is_swapped for side in ir.masked_sides(contraction)}


def _form(node: Node) -> Hashable | None:
    """What two terms must have in common to share their loops."""
    if node.op is ir.CONTRACTION:
        return tuple((x.shape, labels) for x, labels in oriented(node))
    if node.op is ir.SCATTER_ADD:
        return node.params, *(x.shape for x in node.operands)
    return None
