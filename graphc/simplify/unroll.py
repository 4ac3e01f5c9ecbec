"""Unrolling: a node becomes a grid of nodes without its small axes.

Moving elements along those axes is then NumPy's work on the grid, and the constructors fold the
zeros and ones of a basis and share what entries have in common.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Axes, Grid, Node
from graphc_runtime.sizes import Shape


def unroll(
    order: list[Node],
    outputs: Sequence[Node],
    axes: dict[Node, Axes],
    spend: Callable[[Node, int], None],
) -> tuple[list[Node], dict[Node, Node]]:
    """The outputs, computed with the given axes of each node unrolled; and for each new node, the
    old one that it was first made for. `spend` is told how many nodes each old one has made."""
    grids: dict[Node, Grid] = {}
    sources: dict[Node, Node] = {}
    wholes, wanted, changed = {}, set(outputs), ir.changed_arrays(order)
    for node in order:
        with ir.recording() as made:
            operands = [grids[x] for x in node.operands]
            if node in changed and node.op is ir.RESHAPE:  # it stays in its operand's memory
                grids[node] = _split(_passed(node, operands, ()), axes[node], node.shape)
            else:
                grids[node] = _unrolled(node, operands, axes[node])
            if node in wanted:
                wholes[node] = _whole(grids[node])
        for piece in grids[node].pieces.ravel():
            ir.inherit_origin(piece, node)
        sources |= (new := {x: node for x in made if x not in sources})
        spend(node, len(new))
    return [wholes[output] for output in outputs], sources


def _unrolled(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    is_touched = axes or any(operand.axes for operand in operands)
    grid = node.op.unroll(node, operands, axes) if is_touched else None
    return _split(grid or _passed(node, operands, axes), axes, node.shape)


def _passed(node: Node, operands: list[Grid], axes: Axes) -> Grid:
    """The node with those of the axes unrolled that pass through it."""
    passing = {a: own for a in axes if node.op.drops_axes and (own := ir.passing_axes(node, a))}
    if not passing:
        grid = _grid_of(ir.rebuild(node, list(map(_whole, operands))))
        # A slice is joined from its pieces again, so that it loses an axis of size one for good.
        return grid._replace(source=None) if isinstance(node.op, ir.AlongAxis) else grid
    kept, shape, arrays = tuple(passing), ir.without(node.shape, passing), []
    sizes: Any = [node.shape[axis] for axis in kept]
    for grid, x, *own in zip(operands, node.operands, *passing.values(), strict=True):
        grid = _split(grid, tuple(sorted(a for a in own if a is not None)), x.shape)
        pieces = grid.pieces.transpose([grid.axes.index(a) for a in own if a is not None])
        pieces = np.expand_dims(pieces, [place for place, a in enumerate(own) if a is None])
        arrays.append(np.broadcast_to(pieces, sizes))
    pieces = ir.mapped(lambda *each: node.op.without_axes(node, kept, each, shape), *arrays)
    return Grid(pieces, kept)


def _grid_of(node: Node) -> Grid:
    return Grid(np.array(node, object), (), node)


def _whole(grid: Grid) -> Node:
    node: Node = grid.source or _split(grid, (), ()).pieces.item()
    return node


def _split(grid: Grid, axes: Axes, shape: Shape) -> Grid:
    """The same value, of this shape, with exactly these axes unrolled."""
    if grid.source and not set(grid.axes) <= set(axes):
        grid = _grid_of(grid.source)
    for axis in reversed(grid.axes):
        grid = grid if axis in axes else _stacked(grid, axis)
    for axis in axes:
        grid = grid if axis in grid.axes else _picked(grid, axis, shape)
    return grid


def _stacked(grid: Grid, axis: int) -> Grid:
    place = grid.axes.index(axis)
    rows = np.moveaxis(grid.pieces, place, -1)
    sizes = dict(zip(grid.axes, grid.pieces.shape, strict=True))
    axes = ir.without(grid.axes, [place])
    return ir.tabulated(sizes, axes, lambda at: ir.stack(list(rows[at]), axis - place))


def _picked(grid: Grid, axis: int, shape: Shape) -> Grid:
    axes = tuple(sorted((*grid.axes, axis)))
    place = axes.index(axis)

    def piece(at: Axes) -> Node:
        return ir.entry(grid.pieces[at[:place] + at[place + 1 :]], axis - place, at[place])

    return ir.tabulated(shape, axes, piece)._replace(source=grid.source)
