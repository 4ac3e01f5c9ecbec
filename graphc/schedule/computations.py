"""Computations: the graph as a list of things to compute, each over a domain of axes.

There is one for each node that is stored (`storing.py`). The others are part of their expressions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphc import ir
from graphc.ir import Index, Kind, Node
from graphc.schedule import views
from graphc.schedule.storing import choose_stored
from graphc.schedule.views import Element, each, is_given, root
from graphc.simplify.legalise import oriented
from graphc_runtime.sizes import Shape, Size, product

_OWN_COST = Kind.MAP, Kind.ROUTINE


class Placement(ir.Primitive):
    """An array of which only one index along the first axis is written: with the operand."""

    class Params(NamedTuple):
        position: Size
        length: Size

    kind = Kind.COPY
    is_listed = False

    def infer(self, operands: Sequence[Node], params: Any) -> ir.Type:
        return operands[0].dtype, (params.length, *operands[0].shape)


PLACE = Placement("place")


class Halo(NamedTuple):
    """For each tile of a kernel that has so many `rows`, a computation starts so far from the
    tile's first row, and takes some rows more."""

    start: int
    extra: int
    rows: Size


@dataclass(eq=False)
class Computation:
    """At each point of `domain`, the `operands` contribute to the element `target`.

    A product or a scatter may have several terms, whose operands follow one another.
    """

    kind: Kind
    domain: Shape
    target: Element
    operands: list[Element]
    terms: int = 1
    masked: set[int] = field(default_factory=set)  # the factors whose zeros cancel even NaN
    reads: list[Element] = field(default_factory=list)  # of stored arrays
    changes: list[tuple[Node, Node]] = field(default_factory=list)  # copies, and their originals
    # What must have used some memory before this overwrites it, and the element that each means.
    after: list[tuple[Computation, Element, Element]] = field(default_factory=list)
    guards: set[Index] = field(default_factory=set)  # the indices that may leave their arrays
    counted_axes: set[int] = field(default_factory=set)  # whose counts a guard or an iota needs
    has_diagonal: bool = False  # a mask that is false in most vectors, which then skip its work
    cost: int = 1  # at each point
    lane_bits: int = 32  # of the widest value. The indices of gathers and scatters are apart.
    picking_axes: set[int] = field(default_factory=set)  # along which those indices change
    row: int | None = None  # the axis of the domain that its kernel tiles
    halo: Halo | None = None
    level: int = 0  # the longest chain of kernels that it waits for

    @property
    def node(self) -> Node:
        return self.target.node

    @property
    def written(self) -> list[Node]:
        return ir.results(self.node)

    @property
    def targets(self) -> list[Element]:
        """One for each array that it writes."""
        return list(map(each, self.written)) if self.node.members else [self.target]

    @property
    def is_strided(self) -> bool:
        """Whether it is a routine that takes its arrays by their strides."""
        return isinstance(self.node.op, ir.Routine) and self.node.op.is_strided

    @property
    def rows(self) -> Size:
        """Of its kernel, if that has any."""
        return self.halo.rows if self.halo else 1 if self.row is None else self.domain[self.row]

    def span(self, index: Index) -> tuple[Size, Size]:
        """The least and the greatest that an index comes to."""
        if self.halo is None or self.row is None:
            return index.span(self.domain)
        moved = index._replace(offset=index.offset + self.halo.start * index.step(self.row))
        return moved.span(ir.with_size(self.domain, self.row, self.rows + self.halo.extra))

    @property
    def work(self) -> Size:
        return product(self.domain) * self.cost

    def lane_bits_along(self, axis: int | None) -> int:
        return 64 if axis is None or axis in self.picking_axes else self.lane_bits

    @property
    def summed_axes(self) -> ir.Axes:
        """The axes of the domain along which many points may meet in one element."""
        return ir.other_axes(len(self.domain), self.target.axes)


def own_copy(node: Node) -> Node:
    """A node with the same value. It is not interned, so it has memory of its own."""
    return Node(ir.CAST, (node,), ir.CAST.Params(node.dtype))


class Computations:
    """Those that give `outputs`, in an order that works, and the nodes that are stored."""

    def __init__(self, outputs: Sequence[Node], in_memory: Sequence[Node] = ()) -> None:
        order = ir.topological(outputs)
        pointed_at = {x for node in order for x in _needed_in_memory(node)}
        self.stored = choose_stored(order, [*outputs, *in_memory], pointed_at)
        needed, found = set(outputs), []
        for node in reversed(order):
            if node in needed and node.op.kind is Kind.RESULT:
                needed.update(node.operands)
            elif node in needed and not is_given(node):
                for comp in reversed(self._computations_for(node)):
                    self._find_reads(comp)
                    needed.update(root(read.node) for read in comp.reads)
                    found.append(comp)
        self.comps = found[::-1]

    def _computations_for(self, node: Node) -> list[Computation]:
        terms = node.operands if node.op is ir.ACCUMULATE else (node,)
        kind, whole, operands = terms[0].op.kind, each(node), node.operands
        match kind:
            case Kind.PRODUCT:
                return [self._product(node, terms)]
            case Kind.SCATTER:
                target = _indexed(node, terms[0], each(terms[0].operands[0]))
                given = [each(x) for term in terms for x in term.operands]
                return [Computation(kind, given[0].node.shape, target, given, len(terms))]
            case Kind.UPDATE:
                return [*self._copies(operands[0], whole), _update(node)]
            case Kind.REDUCE:
                kept = ir.other_axes(operands[0].ndim, node.params.axes)
                target = Element(node, tuple(map(ir.along, kept)))
                return [Computation(kind, operands[0].shape, target, [each(operands[0])])]
            case Kind.RECURRENCE:
                return [Computation(kind, node.shape, whole, list(map(each, operands)))]
            case Kind.ROUTINE:
                domain = (operands[0] if node.members else node).shape
                return [Computation(kind, domain, whole, _blocks(node))]
            case Kind.LOOP | Kind.SWITCH:
                return self._with_body(node)
            case Kind.CALL:
                return [Computation(kind, (), whole, list(map(each, _needed_in_memory(node))))]
            case Kind.COPY if node.op is PLACE:
                at = Index((), node.params.position), *each(operands[0]).at
                return list(self._copies(operands[0], Element(node, at)))
            case Kind.COPY:
                return list(self._copies(node, whole))
        assert kind is Kind.MAP, f"{node} has no kind, so `expand` or `legalise` must replace it"
        if node.op is ir.PAD and not views.is_view(node):
            return _strided_pad(node)
        return [Computation(kind, node.shape, whole, parts(whole))]

    def _product(self, node: Node, terms: Sequence[Node]) -> Computation:
        elements = (
            Element(x, tuple(map(ir.along, at))) for term in terms for x, at in oriented(term)
        )
        operands = [views.in_memory(element, self.stored) for element in elements]
        domain = tuple(ir.label_sizes(terms[0]).values())
        masked = {i ^ (x.params.right < x.params.left) for x in terms for i in ir.masked_sides(x)}
        return Computation(Kind.PRODUCT, domain, each(node), operands, len(terms), masked)

    def _with_body(self, node: Node) -> list[Computation]:
        """Fill the results that it works on, and then run it."""
        results, operands = ir.results(node), list(node.operands)
        fills, comp = (
            list[Computation](),
            Computation(node.op.kind or Kind.LOOP, (), each(node), []),
        )
        for position, place in _filled(node).items():
            x = operands[place]
            operands[place] = result = results[position]
            fills += self._copies(x, each(result))
            if x.shape == node.params.body.parameters[place].shape:  # not slots
                comp.changes.append((result, x))
        self.stored.update(operands)
        comp.operands = list(map(each, operands))
        return [*fills, comp]

    def _copies(self, part: Node, place: Element) -> Iterator[Computation]:
        """Copy `part`, whose axes `place` counts along, straight from what it is joined from."""
        if ir.unbroadcast(part)[0].op is ir.UNSET:
            return
        if part.op is ir.CONCATENATE:
            for inner, start in zip(part.operands, ir.offsets(part), strict=True):
                moved = _moved(place, part.params.axis, start, 1)
                # A chain of concatenations is not followed: it may be of any length.
                is_chain = inner.op is ir.CONCATENATE
                yield from [_copy(inner, moved)] if is_chain else self._copies(inner, moved)
        elif part.op is ir.BROADCAST and ir.only_adds_or_drops_ones(part):
            kept = part.params.to_axes
            own = [ir.along(kept.index(a)) if a in kept else Index() for a in range(part.ndim)]
            at = tuple(index.within(own) for index in place.at)
            yield from self._copies(part.operands[0], Element(place.node, at))
        else:
            yield _copy(part, place)

    def _find_reads(self, comp: Computation) -> None:
        comp.cost = comp.node.op.cost_of(comp.node) if comp.kind in _OWN_COST else comp.terms
        widest = max(y.dtype.itemsize for y in comp.written)
        picks = comp.kind is Kind.SCATTER or comp.node.op is ir.GATHER
        count = len(comp.operands) // comp.terms if picks else 1
        pending = [(x, place % count > 0) for place, x in enumerate(comp.operands)]
        seen: set[tuple[Element, bool]] = set()
        while pending:
            element, is_index = use = pending.pop()
            if use in seen:
                continue
            seen.add(use)
            if is_index:
                comp.picking_axes |= element.axes
            else:
                widest = max(widest, element.node.dtype.itemsize)
            if (element, not is_index) not in seen:
                self._note(element, comp)
            if element.node not in self.stored:
                is_gather = element.node.op is ir.GATHER
                pending += [
                    (x, is_index or (is_gather and i > 0)) for i, x in enumerate(parts(element))
                ]
        comp.lane_bits = 64 if widest == 8 else 32
        comp.counted_axes.update(axis for index in comp.guards for axis in index.axes)

    def _note(self, element: Element, comp: Computation) -> None:
        node = element.node
        comp.guards.update(index for index, _ in element.guards)
        if node in self.stored:
            comp.reads.append(element)
            comp.guards.update(index for index, _ in element.own_guards)
        elif node.op is ir.IOTA:
            comp.counted_axes |= element.axes
        elif isinstance(node.op, ir.Elementwise):
            comp.has_diagonal |= bool(views.diagonal(element, self.stored, comp.domain))
            comp.cost += node.op.cost_of(node)


def _needed_in_memory(node: Node) -> Sequence[Node]:
    """What the node reads through a pointer, so that it cannot be part of an expression."""
    match node.op.kind:
        case Kind.LOOP | Kind.SWITCH:
            filled = _filled(node).values()
            return [x for place, x in enumerate(node.operands) if place not in filled]
        case Kind.CALL:
            return [views.contiguous_part(x)[0] for x in node.operands]
        case Kind.ROUTINE:
            return [block.node for block in _blocks(node)]
    if root(node) is not node:
        return node.operands
    return list(map(views.beneath_strides, node.operands[: node.op.strided_operands]))


def _filled(node: Node) -> dict[int, int]:
    """The results of a loop or a switch that start as an operand, each with its position."""
    if node.op.kind is Kind.LOOP:
        return {position: position for position in range(node.params.body.carries)}
    return node.op.reuses(node)


def is_notable(node: Node) -> bool:
    """Whether a reader of the code would look for the node's operation by name."""
    if isinstance(node.op, ir.Elementwise):
        return node.op.cost >= ir.FUNCTION_COST
    return not (node.op is PLACE or node.op is ir.RESULT or isinstance(node.op, ir.Layout))


def parts(element: Element) -> list[Element]:
    """The elements that this one is computed from."""
    node = element.node
    if node.op is ir.GATHER:
        source, *indices = node.operands
        picks = element.at[: indices[0].ndim]
        return [_indexed(source, node, element), *(Element(index, picks) for index in indices)]
    if views.is_view(node):
        return [views.through(element)]
    return [element.of(operand) for operand in node.operands]


def _blocks(node: Node) -> list[Element]:
    """Where each operand's blocks start. They are contiguous, but may repeat along the batch."""
    assert isinstance(node.op, ir.Routine)
    if node.op.is_strided:
        *parts, table = node.operands
        return [*map(views.by_strides, parts), Element(table, (views.ZERO,) * table.ndim)]
    blocks, batch = [], node.op.batch_axes(node)
    for position, x in enumerate(node.operands):
        core, axes = ir.unbroadcast(x)
        if not set(axes) >= set(range(batch, x.ndim)) or (not core.operands and not is_given(core)):
            core, axes = x, tuple(range(x.ndim))
        free = batch + (position > 0 and node.op.shares_vectors)
        at = (ir.along(axis) if axis < free else views.ZERO for axis in axes)
        blocks.append(Element(core, tuple(at)))
    return blocks


def _indexed(array: Node, indexing: Node, picked: Element) -> Element:
    """The element of `array` that a gather or a scatter pairs with `picked`."""
    shared, indices, own = indexing.params.shared, indexing.operands[1:], picked.at
    computed = (ir.along(~position) for position in range(len(indices)))
    return Element(array, (*own[:shared], *computed, *own[indices[0].ndim :]))


def _update(node: Node) -> Computation:
    """It reads its target, to come after the copy."""
    (x, values, *per_pick), place = node.operands, node.params
    at = {axis: ir.along(axis) for axis in range(place.shared)}
    at |= {axis: ir.along(~position) for position, axis in enumerate(place.indexed)}
    at |= {axis: ir.along(own) for own, axis in enumerate(place.rest(x.ndim), per_pick[0].ndim)}
    at |= {w.axis: at[w.axis].moved(w.step, w.start) for w in place.windows}
    target = Element(node, tuple(at[axis] for axis in range(x.ndim)))
    operands = list(map(each, (values, *per_pick)))
    return Computation(
        Kind.UPDATE, values.shape, target, operands, reads=[target], changes=[(node, x)]
    )


def _moved(place: Element, axis: int, start: Size, stride: int) -> Element:
    index = (
        i.moved(stride)._replace(offset=i.offset + start) if axis in i.axes else i for i in place.at
    )
    return Element(place.node, tuple(index))


def _copy(part: Node, place: Element) -> Computation:
    return Computation(Kind.COPY, part.shape, place, [each(part)])


def _strided_pad(node: Node) -> list[Computation]:
    """Zeros, then the operand over them. The second computation reads its target, to come after."""
    axis, start, _, stride = node.params
    zero = Element(ir.constant(0, node.dtype), ())
    values = _copy(node.operands[0], _moved(each(node), axis, start, stride))
    values.reads.append(values.target)
    return [Computation(Kind.COPY, node.shape, each(node), [zero]), values]
