"""A function as three steps: pick entries of the variables, work on them, and add up the results.

The first and the last are linear, with matrices that are known now. If the program applies one
small function to many pieces of an array, the step between has a block-diagonal Jacobian, whatever
the mesh. Its variables are the *pieces*, and its results the *terms*.

Both ends take in only what moves or sums along a long axis. What a piece does with its own few
entries stays in the middle, where it runs in registers.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphc import ir
from graphc.ir import Node
from graphc.sparse.known import Known
from graphc.sparse.links import Link, is_linked, link, shape_of, size_of
from graphc_runtime.dtypes import Data

SHORT = 32  # an axis up to this length is taken for one of a piece's own


class Piece(NamedTuple):
    node: Node
    columns: Data  # the entry of the variables that each element is, or -1


def pieces_of(outputs: Sequence[Node], variables: Sequence[Node], known: Known) -> list[Piece]:
    """What the rest of the graph reads of the variables, after their last long move."""
    order, columns, start = ir.dependents(outputs, variables), {}, 0
    for x in variables:
        columns[x], start = np.arange(start, start + size_of(x)), start + size_of(x)
    moves, rest = _long_moves(order, variables, known), set(outputs)
    for node in reversed(order):
        rest.update(node.operands if node in rest and node not in moves else ())
    for node in (node for node in order if node in moves):
        columns[node] = np.full(size_of(node), -1)
        for position, x in enumerate(node.operands):
            if x in columns:
                places = link(node, position, _indices(node, known)).places
                columns[node][places >= 0] = columns[x][places[places >= 0]]
    return [Piece(x, own) for x, own in columns.items() if x in rest and size_of(x)]


def terms_of(
    outputs: Sequence[Node], variables: Sequence[Node], known: Known, is_split: bool
) -> dict[Node, Any]:
    """Nodes, each with the matrix by which its elements add to those of all the outputs."""
    order = ir.dependents(outputs, variables)
    dependent, moves, tail = {*variables, *order}, _long_moves(order, variables, known), set[Node]()
    for node in (x for x in order if x not in moves and _is_linear(x, dependent, known)):
        if _is_long(node) or _merges_pieces(node) or not tail.isdisjoint(node.operands):
            tail.add(node)
    terms: dict[Node, Any] = {}

    def add(x: Node, matrix: Any) -> None:
        if x in dependent and size_of(x):
            terms[x] = terms[x] + matrix if x in terms else matrix

    ends = np.cumsum([0, *map(size_of, outputs)])
    for y, start in zip(outputs, ends, strict=False):
        add(y, Link(np.arange(start, start + size_of(y)), False, int(ends[-1])).matrix(float))
    for node in reversed(order):
        if is_split and node in tail and node in terms:
            own = [
                (x, _matrix(node, i, known)) for i, x in enumerate(node.operands) if x in dependent
            ]
            if not any(_fills(terms[node], inner) for _, inner in own):
                matrix = terms.pop(node)
                for x, inner in own:
                    add(x, matrix @ inner)
    return terms


def assembled_inside(
    outputs: Sequence[Node], variables: Sequence[Node], known: Known
) -> list[Node]:
    """The results of long scatters that the outputs are made from."""
    order = ir.dependents(outputs, variables)
    scatters = (x for x in order if x.op is ir.SCATTER_ADD or (x.op is ir.UPDATE and x.params.adds))
    return [x for x in scatters if _is_long(x) and _has_indices(x, known) and x.dtype.kind == "f"]


def _long_moves(order: list[Node], variables: Collection[Node], known: Known) -> set[Node]:
    """The moves of the variables that are long or lead to a long one, and their reshapes."""
    dependent, moved = {*variables, *order}, set(variables)
    for node in order:
        is_move = is_linked(node) and node.op.moves_elements and not isinstance(node.op, ir.Update)
        if is_move and moved >= dependent.intersection(node.operands) and _has_indices(node, known):
            moved.add(node)
    found = set(variables)
    for node in reversed(order):
        if node in moved and (node in found or _is_long(node)):
            found.update(moved.intersection((node, *node.operands)))
    for node in order:
        found.update([node] if node.op is ir.RESHAPE and node.operands[0] in found else ())
    return found.difference(variables)


def _is_long(node: Node) -> bool:
    """Whether a linear node moves, repeats or sums elements along a long axis."""
    if not is_linked(node) or node.op is ir.RESHAPE:
        return False
    *given, own = node.op.axis_labels(node)
    passing = {
        own[a] for a in range(node.ndim) if (ir.passing_axes(node, a) or [None])[0] is not None
    }
    pairs = zip((node, *node.operands), (own, *given), strict=True)
    axes = (pair for x, labels in pairs for pair in zip(labels, shape_of(x), strict=True))
    return any(size > SHORT and label not in passing for label, size in axes)


def _fills(left: Any, right: Any) -> bool:
    """Whether their product may have far more entries than they do."""
    return bool(np.diff(right.indptr)[left.indices].sum() > 10**6 + SHORT * (left.nnz + right.nnz))


def _merges_pieces(node: Node) -> bool:
    """Whether it is a reshape after which a piece's own axes can no longer be told apart."""
    longest = [max(shape_of(x), default=0) for x in (node, *node.operands[:1])]
    return node.op is ir.RESHAPE and longest[0] > max(longest[1], SHORT)


def _indices(node: Node, known: Known) -> list[Data | None]:
    return [None if x.dtype.kind == "f" else known.value(x) for x in node.operands]


def _has_indices(node: Node, known: Known) -> bool:
    return all(x.dtype.kind == "f" or known.value(x) is not None for x in node.operands)


def _is_linear(node: Node, dependent: Collection[Node], known: Known) -> bool:
    """With a matrix that is known."""
    if is_linked(node):
        return _has_indices(node, known) and not node.op.transparent
    places = [i for i, x in enumerate(node.operands) if x in dependent]
    return node.dtype.kind == "f" and all(_weights(node, i, known) is not None for i in places)


def _weights(node: Node, position: int, known: Known) -> Any:
    """The slope of an elementwise node in an operand, if that is a constant."""
    op, operands = node.op, node.operands
    if op in (ir.ADD, ir.SUBTRACT, ir.NEGATIVE):
        return -1.0 if op is not ir.ADD and position == len(operands) - 1 else 1.0
    if op is ir.COMBINATION:
        return node.params.weights[position]
    if op is ir.SELECT and position and (condition := known.value(operands[0])) is not None:
        return condition == (position == 1)
    if op is ir.MULTIPLY or (op is ir.DIVIDE and not position):
        other = known.value(operands[1 - position])
        is_usable = other is not None and np.isfinite(other).all()
        if other is not None and is_usable and (op is ir.MULTIPLY or other.all()):
            return other if op is ir.MULTIPLY else 1 / other.astype(float)
    return None


def _matrix(node: Node, position: int, known: Known) -> Any:
    if is_linked(node):
        return link(node, position, _indices(node, known)).matrix(float)
    weights = np.broadcast_to(_weights(node, position, known), shape_of(node))
    return sparse.csr_array(sparse.diags_array(weights.ravel().astype(float)))
