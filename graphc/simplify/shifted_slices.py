"""A convolution that was written out, as a sum of products of shifted slices, becomes one
contraction over windows. That is done before derivatives are taken, while it is plain to see.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc_runtime.sizes import estimate

FEWEST_TAPS, FEWEST_ROWS = 3, 8


class _Taps(NamedTuple):
    """Slices along one axis, which differ only in their starts."""

    first: ir.Window
    count: int  # type: ignore[assignment]
    dilation: int


class _Convolution(NamedTuple):
    source: Node
    taps: list[_Taps]
    terms: list[tuple[Node, int]]  # a contraction for each tap, and the position of its slice


def as_windows(outputs: Sequence[Node], since: int) -> list[Node]:
    """Only nodes from the serial `since` on are looked at."""
    order = ir.topological(outputs, since)
    found: dict[Node, _Convolution] = {}  # by the last of its terms
    dropped: set[Node] = set()
    places = {node: place for place, node in enumerate(order)}
    for total, terms in _like_terms(order, outputs):
        left = [term for term in terms if term[0] not in dropped and term[0] not in found]
        if len(left) >= FEWEST_TAPS and (convolution := _convolution(left)):
            *others, last = sorted((term for term, _ in convolution.terms), key=places.__getitem__)
            if _are_added_together({*others, last}, total, since):
                found[last] = convolution
                dropped.update(others)

    def rule(node: Node, _: Node, current: ir.Current) -> Node | None:
        if node in found:
            return _contraction(found[node], current)
        left = [x for x in node.operands if x not in dropped]
        if node.op is ir.ADD and not left:
            dropped.add(node)
        return current(left[0]) if node.op is ir.ADD and len(left) == 1 else None

    return ir.rewrite_in_order(order, outputs, rule) if found else list(outputs)


def _like_terms(
    order: list[Node], outputs: Sequence[Node]
) -> list[tuple[Node, list[tuple[Node, int]]]]:
    """Sums, each with like contractions that only it reads, and the position of an operand."""
    if sum(node.op is ir.CONTRACTION for node in order) < FEWEST_TAPS:
        return []
    uses = Counter([*outputs, *(x for node in order for x in node.operands)])
    sums: dict[Node, Node] = {}
    groups = defaultdict(list)
    for node in reversed(order):
        if node.op is ir.ADD:
            sums |= {x: sums.get(node, node) for x in node.operands if uses[x] == 1}
        elif node.op is ir.CONTRACTION and node in sums and not node.params.factors:
            for side in (side for side in range(2) if _reuses_weight(node, side)):
                groups[sums[node], _form(node, side)].append((node, side))
    return [(total, terms) for (total, _), terms in groups.items()]


def _reuses_weight(term: Node, side: int) -> bool:
    """Whether the other operand meets enough rows of this one to repay being stacked."""
    labels, other = term.params.operand_labels[side], term.params.operand_labels[1 - side]
    pairs = zip(labels, term.operands[side].shape, strict=True)
    return math.prod(estimate(size) for label, size in pairs if label not in other) >= FEWEST_ROWS


def _are_added_together(terms: set[Node], total: Node, since: int) -> bool:
    """Whether some part of the sum has these terms and no other, past which they would be moved."""
    counts = dict.fromkeys(terms, 1)
    for node in ir.topological([total], since):
        if node.op is ir.ADD and all(x in counts or ir.is_zero(x) for x in node.operands):
            counts[node] = sum(counts.get(x, 0) for x in node.operands)
    return len(terms) in counts.values()


def _form(term: Node, side: int) -> tuple[ir.Axes, ...]:
    """Its labels, with those of one operand first, numbered in that order."""
    every = *term.params.operand_labels[:: -1 if side else 1], term.params.result
    numbers = list(dict.fromkeys(itertools.chain(*every)))
    return tuple(tuple(map(numbers.index, labels)) for labels in every)


def _convolution(terms: list[tuple[Node, int]]) -> _Convolution | None:
    """If some of these have a slice for each point of a grid of shifts."""
    by_slice = {term.operands[side]: (term, side) for term, side in terms}
    sliced = [cut for cut in map(_beneath_slices, by_slice) if cut[1]]
    for source, _ in Counter(source for source, _ in sliced).most_common(1):
        cuts = [windows for x, windows in sliced if x is source]
        axes = sorted({window.axis for windows in cuts for window in windows})
        each = ([w for windows in cuts for w in windows if w.axis == axis] for axis in axes)
        for taps in itertools.product(*map(_grids, each)):
            count = math.prod(tap.count for tap in taps)
            if FEWEST_TAPS <= count <= len(terms):
                chosen = [by_slice[x] for x in _slices(source, taps) if x in by_slice]
                if len({term for term, _ in chosen}) == count:
                    return _Convolution(source, list(taps), chosen)
    return None


def _beneath_slices(x: Node) -> tuple[Node, list[ir.Window]]:
    windows = []
    while x.op is ir.SLICE and isinstance(x.params.start, int) and x.params.step > 0:
        windows.append(x.params)
        (x,) = x.operands
    return x, windows


def _grids(windows: list[ir.Window]) -> list[_Taps]:
    """The even spacings that would have these starts. The middle slice of a padded array is that
    array itself, so its start may be missing."""
    first = min(windows, key=lambda window: estimate(window.start))
    distances = [estimate(window.start - first.start) for window in windows]
    step = math.gcd(*distances) or 1
    steps = [step // 2, step] if step % 2 == 0 else [step]
    return [_Taps(first, max(distances) // dilation + 1, dilation) for dilation in steps]


def _slices(source: Node, taps: Sequence[_Taps]) -> Iterator[Node]:
    for at in itertools.product(*(range(tap.count) for tap in taps)):
        x = source
        for ((axis, start, length, step), _, dilation), j in zip(taps, at, strict=True):
            x = ir.slice_axis(x, axis, start + j * dilation, length, step)
        yield x


def _contraction(convolution: _Convolution, current: ir.Current) -> Node:
    source, taps, terms = convolution
    own, other, result = map(list, _form(*terms[0]))
    x, weights = current(source), [current(term.operands[1 - side]) for term, side in terms]
    for (axis, start, length, step), count, dilation in reversed(taps):
        reach = (length - 1) * step + (count - 1) * dilation + 1
        x = ir.windows(ir.slice_axis(x, axis, start, reach), axis, count, step, dilation)
        weights = [ir.stack(weights[i : i + count], 0) for i in range(0, len(weights), count)]
        own.insert(axis + 1, ~axis)
        other.insert(0, ~axis)
    return ir.contract(x, own, weights[0], other, result)
