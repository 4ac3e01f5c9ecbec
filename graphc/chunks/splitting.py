"""A finished graph on all the rows, as the graph that each chunk computes.

Each value is spread over the chunks in one of three ways. It is whole, and the same in each; or a
chunk has its own rows of it; or a chunk has a share, and a reduction joins the shares to a total.
What reads a total reads a new variable, which an earlier sweep over the chunks provides. A step of
a loop cannot wait for a sweep. There a share goes on through what commutes with its reduction, or
else the loop is split in two by `fission`.

Any other operation makes rows meet, and is refused.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphc import ir
from graphc.chunks.cutting import BEFORE, Rows, cut, resized
from graphc.chunks.fission import computed_ahead
from graphc.ir import Node
from graphc.simplify.predication import as_selects
from graphc_runtime.sizes import Polynomial, named

Spread: TypeAlias = Rows | ir.Reduction | None


class Part(NamedTuple):
    """What a chunk has of a value."""

    node: Node
    spread: Spread = None


class CrossChunkDependence(Exception):
    """At this node, a chunk would need the rows of another."""

    def __init__(self, node: Node) -> None:
        self.node = node


class NeedsTotal(CrossChunkDependence):
    """In a loop's body. It can go on if `reader` is given the total of `share`."""

    def __init__(self, node: Node, reader: Node, share: Node | None) -> None:
        self.node, self.reader, self.share = node, reader, share


class Partitioner:
    """Splits one graph. Unless `totals` is None, as it is for a loop's body, each share is entered
    there under the variable that stands for its total."""

    def __init__(self, given: Mapping[Node, Part], totals: dict[Node, Part] | None = None) -> None:
        self._parts, self._totals = dict(given), totals
        self._loops: dict[Node, list[Part]] = {}

    def split(self, outputs: Sequence[Node]) -> list[Part]:
        """A chunk's part of each output."""
        order = ir.topological(outputs)
        reduced = _pads_only_reduced(order, outputs)
        for node in order:
            if node in self._parts or node in self._loops:
                continue
            if node.op is ir.RESULT and node.operands[0] in self._loops:
                self._enter(node, self._loops[node.operands[0]][node.params.position])
                continue
            operands = [self._parts[x] for x in node.operands]
            if node.op is ir.LOOP:
                self._loops[node] = self._loop(node, operands)
            elif node.op is ir.SWITCH:
                self._loops[node] = _switch(node, operands) or self.split(as_selects(node))
            elif node.op is ir.CALL:  # in a loop's body
                given = dict(zip(node.params.body.parameters, operands, strict=True))
                self._loops[node] = Partitioner(given).split(node.params.body.outputs)
            elif node in reduced and _has_rows_along(operands[0], node.params.axis):
                self._enter(node, _with_a_zero(operands[0], node.params.axis))
            else:
                self._enter(node, _operation(node, operands))
        return [self._parts[node] for node in outputs]

    def _enter(self, node: Node, part: Part) -> None:
        if self._totals is not None and isinstance(part.spread, ir.Reduction):
            total = ir.variable_like(node, "total")
            self._totals[total], part = part, Part(total)
        self._parts[node] = part

    def _loop(self, node: Node, operands: list[Part]) -> list[Part]:
        try:
            return _loop(node, operands)
        except NeedsTotal as need:
            if self._totals is None:  # the loop around this one may provide a total
                raise NeedsTotal(need.node, node, _first_share(node, operands)) from None
            if need.share and (results := computed_ahead(node, need.share, need.reader)):
                return self.split(results)
            raise


def _first_share(node: Node, operands: list[Part]) -> Node | None:
    pairs = zip(node.operands, operands, strict=True)
    shares = (x for x, part in pairs if isinstance(part.spread, ir.Reduction))
    return next((ir.unbroadcast(x)[0] for x in shares), None)


def _pads_only_reduced(order: list[Node], outputs: Sequence[Node]) -> set[Node]:
    """Those that append one zero, as a maximum of what may be empty does. Each chunk may do so."""
    pads = {
        x
        for x in order
        if x.op is ir.PAD
        and x.params == (x.params.axis, 0, x.operands[0].shape[x.params.axis] + 1, 1)
    }
    for node in order:
        axes = node.params.axes if isinstance(node.op, ir.Reduction) else ()
        pads -= {x for x in node.operands if x in pads and x.params.axis not in axes}
    return pads.difference(outputs)


def _has_rows_along(part: Part, axis: int) -> bool:
    return isinstance(part.spread, Rows) and part.spread.axis == axis


def _with_a_zero(part: Part, axis: int) -> Part:
    return Part(ir.pad(part.node, axis, 0, part.node.shape[axis] + 1), part.spread)


def _operation(node: Node, operands: list[Part]) -> Part:
    if any(isinstance(x.spread, ir.Reduction) for x in operands):
        return _on_shares(node, operands)
    if any(x.spread for x in operands):
        return _on_rows(node, operands)
    return Part(ir.rebuild(node, [x.node for x in operands]))


def _spread_as(part: Part, spread: Spread, reader: Node) -> Node:
    """A whole value can be cut, or be the share of the first chunk alone."""
    if part.spread == spread:
        return part.node
    if part.spread or not spread:
        are_rows = isinstance(part.spread, Rows) and isinstance(spread, Rows)
        raise CrossChunkDependence(reader) if are_rows else NeedsTotal(reader, reader, None)
    if isinstance(spread, Rows):
        return cut(part.node, spread)
    is_first = ir.EQUAL(ir.size_value(named(BEFORE)), ir.size_value(0))
    neutral = ir.full_like(part.node, spread.start(part.node.dtype))
    return ir.SELECT(ir.broadcast(is_first, part.node.shape, ()), part.node, neutral)


def _on_rows(node: Node, operands: list[Part]) -> Part:
    """The rows must be one axis of the operation, which it either keeps or reduces."""
    first, rows = next((i, x.spread) for i, x in enumerate(operands) if isinstance(x.spread, Rows))
    if node.op is ir.RESHAPE:
        if not (after := rows.reshaped(node.operands[0].shape, node.shape)):
            raise CrossChunkDependence(node)
        return Part(resized(node, [operands[0].node], after), after)
    counters = _counters(node, operands)
    *given, own = _labels(node, counters)
    label = given[first][rows.axis]
    if label == ir.MIXED or _moves(node, rows):
        raise CrossChunkDependence(node)
    nodes = []
    for position, (part, labels) in enumerate(zip(operands, given, strict=True)):
        if label not in labels and part.spread:
            raise CrossChunkDependence(node)
        spread = rows.along(labels.index(label)) if label in labels else None
        nodes.append(_spread_as(part, spread, node))
        if spread and counters.get(spread.axis) == position:  # it counts from the chunk's start
            shape = nodes[-1].shape
            nodes[-1] = ir.broadcast(ir.iota(shape[spread.axis]), shape, [spread.axis])
    if label in own:
        rows = rows.along(own.index(label))
        return Part(resized(node, nodes, rows), rows)
    if isinstance(node.op, ir.Reduction):
        return Part(ir.rebuild(node, nodes), node.op)
    if node.op.kind in (ir.Kind.PRODUCT, ir.Kind.SCATTER):
        return Part(ir.rebuild(node, nodes), ir.SUM)
    raise CrossChunkDependence(node)


def _moves(node: Node, rows: Rows) -> bool:
    """Whether it shifts elements along the rows' axis, other than by all the rows at once."""
    if not isinstance(node.op, ir.AlongAxis) or node.params.axis != rows.axis:
        return False
    sizes = [x.shape[rows.axis] for x in (*node.operands, node)]
    if node.op is ir.CONCATENATE:
        return not all(map(rows.fills, sizes))
    is_window = isinstance(node.params, ir.Window) and node.params.step == 1
    return not (is_window and all(map(rows.fills, (*sizes, node.params.start))))


def _counters(node: Node, operands: list[Part]) -> dict[int, int]:
    """For `x[arange(n), labels]` and its transpose: each axis of the indices along which one of
    them counts through the whole axis that it indexes, with that operand's position."""
    if not isinstance(node.op, ir.Indexing):
        return {}
    shared, table = node.params.shared, node.op.indexed_array(node)
    found: dict[int, int] = {}
    for position, (index, spread) in enumerate(operands[1:], 1):
        core, axes = ir.unbroadcast(index.operands[0] if index.op is ir.INDEX_CHECK else index)
        is_whole_axis = core.shape == (table.shape[shared + position - 1],) and axes[0] >= shared
        if is_whole_axis and not spread and _counts(core):
            found.setdefault(axes[0], position)
    return found


def _counts(index: Node) -> bool:
    if index.op is ir.INDEX_CHECK:
        (index,) = index.operands
    if index.op is ir.CONSTANT:
        return np.array_equal(index.params.data, np.arange(index.params.data.size))
    return index.op is ir.IOTA


def _labels(node: Node, counters: dict[int, int]) -> list[list[Hashable]]:
    labels = [list(each) for each in node.op.axis_labels(node)]
    for axis, position in counters.items():
        table = labels[0 if node.op is ir.GATHER else -1]
        table[node.params.shared + position - 1] = labels[position][axis]
    return labels


def _on_shares(node: Node, operands: list[Part]) -> Part:
    """In a loop. The adjoint of a parameter is such a share, to which each step adds."""
    reduction = next(x.spread for x in operands if isinstance(x.spread, ir.Reduction))
    terms = _terms(node, reduction, [x.spread is reduction for x in operands])
    spreads = [reduction if is_term else None for is_term in terms]
    pairs = list(zip(operands, spreads, strict=True))
    if any(x.spread not in (None, spread) for x, spread in pairs):
        unfit = [Part(x.node) if x.spread is spread else x for x, spread in pairs]
        raise NeedsTotal(node, node, _first_share(node, unfit) or _first_share(node, operands))
    nodes = [_spread_as(x, spread, node) for x, spread in pairs]
    return Part(ir.rebuild(node, nodes), reduction)


def _terms(node: Node, reduction: ir.Reduction, shares: list[bool]) -> list[bool]:
    """The operands that the reduction may join after the operation, as well as before it."""
    op, count = node.op, len(node.operands)
    if op in (reduction, reduction.join) or (isinstance(op, ir.Layout) and op is not ir.PAD):
        return [True] * count
    if op is ir.SELECT:
        return [False, True, True]
    if reduction is ir.SUM and node.dtype.kind == "f":
        if op.linear or op is ir.SUBTRACT or op is ir.NEGATIVE:
            return [x.dtype.kind == "f" for x in node.operands]
        if op is ir.DIVIDE:
            return [True, False]
        if op is ir.MULTIPLY or op is ir.CONTRACTION:
            return [shares[0], not shares[0]]
    return [False] * count


def _loop(node: Node, operands: list[Part]) -> list[Part]:
    """A part for each result. A carry is spread as its start is, or as any step leaves it."""
    body = node.params.body
    rows = next((x.spread for x in operands if isinstance(x.spread, Rows)), None)
    if not any(x.spread for x in operands):
        return _results(ir.rebuild(node, [x.node for x in operands]), None)
    starts, arrays, whole = body.split(operands)
    if rows and any(_has_rows_along(x, 0) for x in arrays):
        return _loop_over_rows(node, operands, rows.along(0))
    if rows and isinstance(rows.total, Polynomial):
        starts = [_cut_if_long(x, rows) for x in starts]
    spreads = [x.spread for x in starts]
    while True:
        initial = [Part(_spread_as(x, s, node), s) for x, s in zip(starts, spreads, strict=True)]
        results, following = _steps(node, initial, arrays, whole)
        following = _as_guard_needs(node, following)
        if following == spreads:
            return results
        spreads = following


def _steps(
    node: Node, initial: list[Part], arrays: list[Part], whole: list[Part]
) -> tuple[list[Part], list[Spread]]:
    """The loop's results, which hold only if its carries stay spread as they are at first; and
    how those are spread after a step."""
    body, spec = node.params
    spreads = [x.spread for x in initial] + [_shifted(x.spread, -1) for x in arrays]
    bind: dict[Node, Node] = {}
    if spec.predicated:  # so that what may never be due stays inside
        bind = {ir.variable("whole", x.node.dtype, x.node.shape): x.node for x in whole}
        whole = [Part(x, part.spread) for x, part in zip(bind, whole, strict=True)]
    outputs: list[Part] = []

    def step(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        body.claim()
        parts = [*map(Part, (*carries, *rows), spreads), *whole]
        outputs.extend(
            Partitioner(dict(zip(body.parameters, parts, strict=True))).split(body.outputs)
        )
        triples = zip(carries, spreads, outputs, strict=False)
        following = [x if y.spread and not s else _spread_as(y, s, node) for x, s, y in triples]
        return following, [y.node for y in outputs[body.carries :]]

    starts, taken = [x.node for x in initial], [x.node for x in arrays]
    lasts, stacks = ir.loop(spec, step, starts, taken, bind, is_finished=True)
    following = [x.spread or y.spread for x, y in zip(initial, outputs, strict=False)]
    stacked = [_shifted(y.spread, 1) for y in outputs[body.carries :]]
    stops_apart = spec.predicated and isinstance(spreads[0], Rows)  # each chunk at its own step
    if stops_apart and not all(isinstance(x, Rows) for x in stacked):
        raise CrossChunkDependence(node)
    results = [ir.inherit_origin(x, node) for x in (*lasts, *stacks)]
    return list(map(Part, results, (*following, *stacked))), following


def _as_guard_needs(node: Node, spreads: list[Spread]) -> list[Spread]:
    """Every carry starts with the axes of the guard, so if one has the rows there, all have."""
    if not node.params.spec.predicated:
        return spreads
    if isinstance(spreads[0], ir.Reduction):
        raise NeedsTotal(node, node, None)
    axes = node.operands[0].ndim
    rows = next((x for x in spreads if isinstance(x, Rows) and x.axis < axes), None)
    if rows and any(x not in (None, rows) for x in spreads):
        raise CrossChunkDependence(node)
    return [rows] * len(spreads) if rows else spreads


def _switch(node: Node, operands: list[Part]) -> list[Part] | None:
    """A part for each result, which is spread as the branches leave it. None if they differ."""
    body, (index, spread) = node.params.body, operands[0]
    if spread:
        raise NeedsTotal(node, node, None)
    bind = {ir.variable("operand", x.node.dtype, x.node.shape): x.node for x in operands}
    parts = [Part(x, part.spread) for x, part in zip(bind, operands, strict=True)]
    body.claim()
    outputs = Partitioner(dict(zip(body.parameters, parts, strict=True))).split(body.outputs)
    spreads: list[Spread] = []
    for each in zip(*body.split(outputs), strict=True):
        if len(found := {y.spread for y in each if y.spread}) > 1:
            return None
        spreads.append(next(iter(found), None))
    branches = [
        [_spread_as(y, spread, node) for y, spread in zip(own, spreads, strict=True)]
        for own in body.split(outputs)
    ]
    results = ir.switch(index, branches, bind, is_finished=True)
    return list(map(Part, (ir.inherit_origin(y, node) for y in results), spreads))


def _loop_over_rows(node: Node, operands: list[Part], rows: Rows) -> list[Part]:
    """With nothing to carry from one row to the next, a chunk takes only its own steps."""
    body, spec = node.params
    starts, arrays, whole = body.split(operands)
    if starts or any(x.spread for x in whole):
        raise CrossChunkDependence(node)
    nodes = [_spread_as(x, rows, node) for x in arrays] + [x.node for x in whole]
    spec = spec._replace(length=rows.in_chunk(spec.length))
    return _results(ir.LOOP(*nodes, body=body, spec=spec), rows)


def _results(loop: Node, spread: Spread) -> list[Part]:
    return [Part(result, spread) for result in ir.results(loop)]


def _cut_if_long(part: Part, rows: Rows) -> Part:
    """Or else each chunk would carry a counter for all the rows."""
    if part.spread or part.node.shape.count(rows.total) != 1:
        return part
    own = Rows(part.node.shape.index(rows.total), rows.total)
    return Part(cut(part.node, own), own)


def _shifted(spread: Spread, by: int) -> Spread:
    return spread.along(spread.axis + by) if isinstance(spread, Rows) else spread
