"""Unrolling: a node becomes a grid of nodes without its small axes.

Moving elements along those axes is then NumPy's work on the grid, and the constructors fold the
zeros and ones of a basis and share what entries have in common.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.ir import Axes, Node
from graphc.lower.sums import ordered_sum
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Shape, Size, product


class Grid(NamedTuple):
    """An array of nodes with one dimension for each of the unrolled `axes`."""

    pieces: Data
    axes: Axes
    source: Node | None = None  # what the pieces were picked from, which spares joining them

    @property
    def whole(self) -> Node:
        node: Node = self.along(()).pieces.item()
        return node

    def along(self, axes: Axes) -> "Grid":
        """The same value with no other axes unrolled than these."""
        if self.source and not set(self.axes) <= set(axes):
            return _whole(self.source).split(
                tuple(a for a in self.axes if a in axes), self.source.shape
            )
        grid = self
        for axis in reversed(self.axes):
            grid = grid if axis in axes else grid._stack(axis)
        return grid

    def split(self, axes: Axes, shape: Shape) -> "Grid":
        """The same value, of this shape, with exactly these axes unrolled."""
        grid = self.along(axes)
        for axis in axes:
            grid = grid if axis in grid.axes else grid._split(axis, shape[axis])
        return grid

    def _stack(self, axis: int) -> "Grid":
        place = self.axes.index(axis)
        rows = np.moveaxis(self.pieces, place, -1)
        pieces = _tabulate(rows.shape[:-1], lambda at: ir.stack(list(rows[at]), axis - place))
        return Grid(pieces, self.axes[:place] + self.axes[place + 1 :])

    def _split(self, axis: int, size: Any) -> "Grid":
        place = sum(other < axis for other in self.axes)
        pieces = _tabulate(
            (*self.pieces.shape, size), lambda at: _pick(self.pieces[at[:-1]], axis - place, at[-1])
        )
        return Grid(np.moveaxis(pieces, -1, place), tuple(sorted((*self.axes, axis))), self.source)


def unroll(order: list[Node], outputs: Sequence[Node], axes: dict[Node, Axes]) -> list[Node]:
    """The outputs, computed with the given axes of each node unrolled."""
    grids: dict[Node, Grid] = {}
    for node in order:
        operands = [grids[operand] for operand in node.operands]
        is_opaque = node.op.gives_several or node.op is ir.RESULT
        if node.op is ir.SYMMETRIC:
            grid = _symmetric(node, operands, axes[node])
        elif not is_opaque and (axes[node] or any(operand.axes for operand in operands)):
            grid = _rule(node)(node, operands, axes[node])
        else:
            grid = _whole(ir.rebuild(node, [operand.whole for operand in operands]))
        grids[node] = grid.split(axes[node], node.shape)
        for piece in grids[node].pieces.ravel():
            ir.inherit_origin(piece, node)
    return [grids[output].whole for output in outputs]


def _rule(node: Node) -> Callable[[Node, list[Grid], Axes], Grid]:
    if not node.operands:
        return lambda node, operands, axes: _whole(node)
    if isinstance(node.op, ir.Routine):
        return lambda node, operands, axes: _whole(ir.rebuild(node, [x.whole for x in operands]))
    if isinstance(node.op, ir.Elementwise):
        return _elementwise
    return _reduction if isinstance(node.op, ir.Reduction) else _RULES[node.op]


def _elementwise(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    return Grid(_map(lambda *pieces: node.op.apply(pieces, node.params), *operands), axes)


def _broadcast(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    (x,), varying = operands, node.params[1]
    shape, kept = _rest(node.shape, axes), _renumber(varying, axes)
    pieces = _map(lambda piece: ir.broadcast(piece, shape, kept), x)
    new = [place for place, axis in enumerate(axes) if axis not in varying]
    return Grid(np.broadcast_to(np.expand_dims(pieces, tuple(new)), _sizes(node, axes)), axes)


def _transpose(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    (x,) = operands
    pieces = _map(lambda piece: ir.transpose(piece, _renumber(node.params, x.axes)), x)
    return Grid(pieces.transpose([x.axes.index(node.params[axis]) for axis in axes]), axes)


def _reshape(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    def whole_axes(shape: Shape, unrolled: Axes) -> list[tuple[Size, Size]]:
        return [(product(shape[:a]), shape[a]) for a in ir.other_axes(len(shape), unrolled)]

    (x,), before = operands, node.operands[0].shape
    is_aligned = whole_axes(before, x.axes) == whole_axes(node.shape, axes)
    if is_aligned and x.pieces.size == product(_sizes(node, axes)):
        return Grid(x.pieces.reshape(_sizes(node, axes)), axes)
    return _whole(ir.reshape(x.whole, node.shape))


def _along_axis(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    """Slices, pads, concatenations and recurrences, whose first parameter is their axis."""
    axis, *params = node.params
    is_fixed = all(isinstance(param, int) for param in params)
    if is_fixed and axis in axes and all(axis in x.axes for x in operands):
        rows = [np.moveaxis(x.pieces, axes.index(axis), 0) for x in operands]
        return Grid(np.moveaxis(_rearranged(node, rows), 0, axes.index(axis)), axes)
    others = tuple(other for other in axes if other != axis)
    new_params = (*_renumber([axis], others), *params)
    operands = [x.along(others) for x in operands]
    return Grid(_map(lambda *pieces: node.op.apply(pieces, new_params), *operands), others)


def _rearranged(node: Node, rows: list[Data]) -> Data:
    """What `_along_axis` comes to on grids that have the axis first."""
    if node.op is ir.CONCATENATE:
        return np.concatenate(rows)
    if node.op is ir.RECURRENCE:
        return _recurrence(node, *rows)
    _, start, length, step = node.params
    if node.op is ir.SLICE:
        return np.asarray(rows[0][start + step * np.arange(length)])
    padded = np.full((length, *rows[0].shape[1:]), ir.zeros_like(rows[0].item(0)))
    padded[start + step * np.arange(len(rows[0]))] = rows[0]
    return padded


def _recurrence(node: Node, a: Data, b: Data) -> Data:
    _, first, backward = node.params
    y = np.full(a.shape, ir.full_like(a.item(0), first))
    # A running product is no derivative: its zeros must meet infinities as NumPy's do.
    times = ir.scale if node.dtype.kind == "f" and not first else ir.MULTIPLY
    for i in range(len(a) - 1, 0, -1) if backward else range(len(a) - 1):
        for at in np.ndindex(a.shape[1:]):
            y[i - 1 if backward else i + 1, *at] = _joined(
                ir.ADD, [times(y[i, *at], a[i, *at]), b[i, *at]]
            )
    return y


def _symmetric(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    (x,) = operands
    if any(axis != other and axis not in axes for axis, other in enumerate(node.params)):
        return x
    swap = [axes.index(node.params[axis]) for axis in axes]
    return Grid(_tabulate(x.pieces.shape, lambda at: x.pieces[min(at, _at(at, swap))]), axes)


def _reduction(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    (x,), op = operands, node.op
    assert isinstance(op, ir.Reduction)
    gone = [place for place, axis in enumerate(x.axes) if axis in node.params]
    rows = np.moveaxis(x.pieces, gone, range(len(axes), len(x.axes)))[..., None]
    remaining = _renumber(node.params, x.axes)

    def piece(at: Axes) -> Node:
        return op(_joined(op.join, list(rows[at].ravel())), remaining)

    return Grid(_tabulate(_sizes(node, axes), piece), axes)


def _contraction(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    *labels, kinds = node.params
    every = (operands[0].axes, operands[1].axes, axes)
    unrolled = [_at(group, some) for group, some in zip(labels, every, strict=True)]
    left, right, result = (_rest(group, some) for group, some in zip(labels, every, strict=True))
    summed = [label for label in unrolled[0] if label not in labels[2]]
    sizes: dict[int, Any] = ir.label_sizes(node)
    zero = ir.full(0, node.dtype, _rest(node.shape, axes))

    @functools.cache
    def term(a: Node, b: Node) -> Node:
        if kinds and (ir.is_zero(a) or ir.is_zero(b)):
            return zero
        # A basis's mask folds away with its axis. One that was only a hint is no longer seen.
        sides = ir.masked_sides(node)
        is_masked = any(ir.live((a, b)[i]) or not ir.live(node.operands[i]) for i in sides)
        return ir.contract(a, left, b, right, result, kinds if is_masked else ())

    def piece(at: Axes) -> Node:
        terms = []
        for inner in itertools.product(*(range(sizes[label]) for label in summed)):
            index = dict(zip((*unrolled[2], *summed), (*at, *inner), strict=True))
            terms.append(term(*(operands[i].pieces[_at(index, unrolled[i])] for i in (0, 1))))
        is_real = node.dtype.kind == "f"
        return ir.combine([(1.0, x) for x in terms]) if is_real else _joined(ir.ADD, terms)

    return Grid(_tabulate(_sizes(node, axes), piece), axes)


def _gather(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    (x, *indices), (shared,) = operands, node.params
    x = x.along(tuple(a for a in x.axes if not shared <= a < shared + len(indices)))
    front, picks = sum(axis < shared for axis in axes), len(indices[0].axes)

    def piece(at: Axes) -> Node:
        source: Node = x.pieces[at[:front] + at[picks:]]
        chosen = [index.pieces[at[:picks]] for index in indices]
        places = _known_places(chosen, shared - front)
        if places is None:
            return ir.gather(source, chosen, shared - front)
        return functools.reduce(lambda y, place: _pick(y, shared - front, place), places, source)

    return Grid(_tabulate(_sizes(node, axes), piece), axes)


def _scatter_add(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    (values, *indices), shared = operands, node.params[0]
    axes = tuple(a for a in axes if not shared <= a < shared + len(indices))
    front, shape = sum(axis < shared for axis in axes), _rest(node.shape, axes)

    def term(value: Node, chosen: list[Node]) -> Node:
        places = _known_places(chosen, shared - front)
        if places is None:
            return ir.scatter_add(value, chosen, shared - front, shape)
        for axis, place in enumerate(places, shared - front):
            value = ir.pad(ir.stack([value], axis), axis, place, shape[axis])
        return value

    def piece(at: Axes) -> Node:
        picks = (at[:front] + more for more in np.ndindex(indices[0].pieces.shape[front:]))
        terms = [term(values.pieces[p + at[front:]], [i.pieces[p] for i in indices]) for p in picks]
        return _joined(ir.ADD, terms)

    return Grid(_tabulate(_sizes(node, axes), piece), axes)


_RULES: dict[ir.Primitive, Callable[[Node, list[Grid], Axes], Grid]] = {
    ir.BROADCAST: _broadcast,
    ir.TRANSPOSE: _transpose,
    ir.RESHAPE: _reshape,
    ir.CONTRACTION: _contraction,
    ir.GATHER: _gather,
    ir.SCATTER_ADD: _scatter_add,
    **dict.fromkeys([ir.SLICE, ir.PAD, ir.CONCATENATE, ir.RECURRENCE], _along_axis),
}


def _known_places(indices: list[Node], shared: int) -> list[int] | None:
    """The one element that these indices pick, if that is known now."""
    places = [ir.uniform_value(index) for index in indices]
    is_known = indices[0].ndim == shared and all(place is not None for place in places)
    return [int(place) for place in places] if is_known else None


def _pick(x: Node, axis: int, index: int) -> Node:
    """`ir.pick`, seeing through pads and their sums."""
    terms = x.operands if x.op is ir.COMBINATION else (x,)
    if not all(term.op is ir.PAD and _is_fixed_pad(term, axis) for term in terms):
        return ir.pick(x, axis, index)
    if x.op is ir.COMBINATION:
        return x.op.apply([_pick(term, axis, index) for term in terms], x.params)
    (inner,), start = x.operands, x.params[1]
    if 0 <= index - start < inner.shape[axis]:
        return ir.pick(inner, axis, index - start)
    return ir.full(0, x.dtype, _rest(x.shape, (axis,)))


def _is_fixed_pad(pad: Node, axis: int) -> bool:
    is_fixed = isinstance(pad.params[1], int) and isinstance(pad.operands[0].shape[axis], int)
    return is_fixed and (pad.params[0], pad.params[3]) == (axis, 1)


def _joined(join: ir.Elementwise, pieces: list[Node]) -> Node:
    if join is ir.ADD and pieces[0].dtype.kind == "f":
        return ordered_sum(pieces)
    return functools.reduce(join, pieces)


def _whole(node: Node) -> Grid:
    return Grid(np.array(node, object), (), node)


def _tabulate(shape: Sequence[int], entry: Callable[[Axes], Node]) -> Data:
    pieces = np.empty(shape, object)
    pieces.reshape(-1)[:] = [entry(at) for at in itertools.product(*map(range, shape))]
    return pieces


def _map(f: Callable[..., Node], *grids: Grid) -> Data:
    once = functools.cache(f)  # most pieces of a basis's grids are the same few nodes
    pieces = np.empty(grids[0].pieces.shape, object)
    pieces.reshape(-1)[:] = list(map(once, *(grid.pieces.ravel() for grid in grids)))
    return pieces


def _sizes(node: Node, axes: Axes) -> Axes:
    return _at(node.shape, axes)


def _at(items: Any, places: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[place] for place in places)


def _rest(items: Sequence[Any], unrolled: Axes) -> tuple[Any, ...]:
    return _at(items, ir.other_axes(len(items), unrolled))


def _renumber(axes: Sequence[int], unrolled: Axes) -> Axes:
    """What those of `axes` that remain are called in a piece."""
    return tuple(a - sum(u < a for u in unrolled) for a in axes if a not in unrolled)
