"""Which small axes to unroll, within a budget on statements.

Axes that operations tie to one another form a family, which is unrolled whole or not at all.
Unrolling pays where an axis is too short to fill a vector, or where the graph picks it apart:
slices and the zeros of a basis then cost nothing.
"""

import math
from collections.abc import Hashable, Iterator, Sequence

from graphc import ir
from graphc.ir import Axes, Node
from graphc.simplify.union_find import UnionFind
from graphc.simplify.unroll import unroll
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import estimate

SHORT = 4  # a shorter axis is always unrolled; one of this size, if the graph has a longer one
LONGEST = 32  # that is unrolled if the graph picks it apart
CALL_STATEMENTS = 12  # what a call of a template, or a loop nest, counts for
STATEMENTS = 2500  # what may remain after folding: this bounds the C compiler's time
ATTEMPT = 30_000  # what may be built before folding: this bounds our own

Axis = tuple[Node, int]


def unroll_small_axes(outputs: Sequence[Node], is_loop_body: bool) -> list[Node]:
    """The same values, with as many families unrolled as fit. Axes of size one always go."""
    order = ir.topological(outputs)
    limits = _family_sizes(order, is_loop_body)
    budget = max(STATEMENTS, _statements(order))
    # Pieces of these would only be put together again, and the whole array copied at every step.
    changed = ir.changed_arrays(order)
    whole = ir.views_of(order, changed).keys() - ir.read_directly(order, outputs) if changed else ()
    for limit in sorted({1, *limits.values()}, reverse=True):
        axes = {
            node: tuple(
                axis
                for axis, size in enumerate(node.shape)
                if not node.members
                and node not in whole
                and (size == 1 or limits.get((node, axis), math.inf) <= limit)
            )
            for node in order
        }
        carried = _pieces(list(outputs), axes) if is_loop_body else 0  # none of which folds away
        if limit == 1 or (_pieces(order, axes) <= ATTEMPT and 3 * carried <= budget):
            unrolled = unroll(order, outputs, axes)
            if limit == 1 or _statements(ir.topological(unrolled)) <= budget:
                break
    return unrolled


def _family_sizes(order: list[Node], is_loop_body: bool) -> dict[Axis, int]:
    """For each axis that is worth unrolling, the size of the longest in its family."""
    sizes = {
        (node, axis): size
        for node in order
        for axis, size in enumerate(node.shape)
        if isinstance(size, int) and 1 < size <= LONGEST
    }
    # With no longer axis to run along, lanes are best left one that fills a vector. In a loop that
    # holds even for the axis of a basis, whose zeros the carries soon fill in.
    computed = (node for node in order if node.operands and not isinstance(node.op, ir.Layout))
    has_longer = any(estimate(size) > SHORT for node in computed for size in node.shape)
    families, picked = UnionFind(), []
    for node in order if sizes else ():
        for tie in _ties(node):
            members = [axis for axis in tie if axis in sizes]
            for member in members[1:]:
                families.join(members[0], member)
        is_basis_in_lanes = is_loop_body and not has_longer and not node.operands
        picked += [] if is_basis_in_lanes else _picked_apart(node)
    longest: dict[Hashable, int] = {}
    for axis, size in sizes.items():
        longest[families.find(axis)] = max(size, longest.get(families.find(axis), 0))
    worthwhile = {family for family, size in longest.items() if size < SHORT + has_longer}
    worthwhile.update(map(families.find, picked))
    # A routine would only have the pieces put together again.
    routines = (node for node in order if node.op.kind is ir.Kind.ROUTINE)
    blocks = (x for node in routines for x in (*node.operands, *ir.results(node)))
    worthwhile -= {families.find((x, axis)) for x in blocks for axis in range(x.ndim)}
    worthwhile -= set(map(families.find, _grid_axes(order)))
    return {x: longest[families.find(x)] for x in sizes if families.find(x) in worthwhile}


def _ties(node: Node) -> Iterator[list[Axis]]:
    """Sets of axes, of the node and its operands, that are unrolled together."""
    ties: dict[Hashable, list[Axis]] = {}
    for member, labels in zip((*node.operands, node), node.op.axis_labels(node), strict=True):
        for axis, label in enumerate(labels):
            ties.setdefault(label, []).append((member, axis))
    return iter(ties.values())


def _picked_apart(node: Node) -> list[Axis]:
    if isinstance(node.op, ir.Layout) and isinstance(node.op, ir.AlongAxis):
        return [(x, node.params.axis) for x in (node, *node.operands)]
    is_mask = node.op is ir.IOTA or (node.op is ir.CONSTANT and node.dtype == BOOL)
    return [(node, axis) for axis in range(node.ndim)] if is_mask else []


def _grid_axes(order: list[Node]) -> list[Axis]:
    """If the graph is a stencil over several axes, those. Each row would get a nest of its own."""
    shifted = []
    for node in order:
        if node.op in (ir.SLICE, ir.PAD) and node.params.step == 1:
            axis = node.params.axis
            part, whole = sorted(estimate(x.shape[axis]) for x in (node, *node.operands))
            shifted += [(node, axis)] * (part > 2 * SHORT and whole - part <= SHORT)
    return shifted if len({axis - node.ndim for node, axis in shifted}) > 1 else []


def _pieces(order: list[Node], axes: dict[Node, Axes]) -> int:
    """How many nodes unrolling would build."""
    total = 0
    for node in order:
        if node.op.kind is ir.Kind.PRODUCT:
            labelled = zip(node.operands, node.op.axis_labels(node), strict=False)
            sizes = list(
                {labels[a]: x.shape[a] for x, labels in labelled for a in axes[x]}.values()
            )
        else:
            sizes = [node.shape[axis] for axis in axes[node]]
        total += math.prod(size for size in sizes if isinstance(size, int))
    return total


def _statements(order: list[Node]) -> int:
    """About how much C the nodes come to."""
    total = 0
    for node in order:
        if isinstance(node.op, ir.Elementwise):
            total += min(node.op.cost, CALL_STATEMENTS) * max(1, len(node.operands) - 1)
        elif node.op.kind is ir.Kind.COPY:
            total += len(node.operands)
        elif node.operands and not isinstance(node.op, ir.Layout):
            total += CALL_STATEMENTS
    return total
