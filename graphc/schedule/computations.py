"""Computations: the graph as a list of things to compute, each over a domain of axes.

Views, literals and cheap arithmetic are not computations. They are part of the expression of every
computation that uses them, so nothing is stored for them, and a stencil's shifted copies cost no
memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphc import ir
from graphc.ir import Index, Kind, Node
from graphc.schedule import views
from graphc.schedule.budget import FusionBudget
from graphc.schedule.views import Element, each
from graphc.simplify.legalise import is_long_concatenation, oriented
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import Shape, Size, estimate, product

RECOMPUTE_SOURCES = 2  # the arrays that an expression may read and still be repeated, not stored
RECOMPUTE_PADS = 3
REPEAT_COST = 3  # the cost allowed under a broadcast, which repeats it many times
LONGEST_CHAIN = 40  # of views, so that expressions stay shallow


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
    def work(self) -> Size:
        return product(self.domain) * self.cost

    def lane_bits_along(self, axis: int | None) -> int:
        return 64 if axis is None or axis in self.picking_axes else self.lane_bits

    @property
    def summed_axes(self) -> ir.Axes:
        """The axes of the domain along which many points may meet in one element."""
        return ir.other_axes(len(self.domain), self.target.axes)


class Expression(NamedTuple):
    """What a node that is not stored costs each computation that uses it."""

    operations: frozenset[Node] = frozenset()
    sources: frozenset[Node] = frozenset()
    depth: int = 0
    pads: int = 0  # counted once for each way of reaching them, as each way has its own guards

    @property
    def cost(self) -> int:
        return sum(node.op.cost_of(node) for node in self.operations)


def own_copy(node: Node) -> Node:
    """A node with the same value. It is not interned, so it has memory of its own."""
    return Node(ir.CAST, (node,), ir.CAST.Params(node.dtype))


def root(node: Node) -> Node:
    """The array whose memory a stored node has: a reshape shares its operand's."""
    while node.op is ir.RESHAPE and not views.is_view(node):
        node = node.operands[0]
    return node


class Computations:
    """Those that give `outputs`, in an order that works, and the nodes that are stored."""

    def __init__(
        self, outputs: Sequence[Node], budget: FusionBudget, in_memory: Sequence[Node] = ()
    ) -> None:
        self.budget = budget.recompute_cost
        order = ir.topological(outputs)
        self.stored = self._choose_stored(order, [*outputs, *in_memory])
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

    def _choose_stored(self, order: list[Node], outputs: Sequence[Node]) -> set[Node]:
        stored = {*outputs, *(x for node in order for x in _needed_in_memory(node))}
        stored.update(node for node in order if node.op is ir.ACCUMULATE)
        changed = ir.changed_arrays(order)
        stored.update(_small_parts(order, outputs, changed) if changed else ())
        cropped, once = _only_cropped(order), _read_once(order)
        inline: dict[Node, Expression] = {}
        for node in order:
            for operand in node.operands:
                if operand in inline and _must_be_stored(node, inline[operand]):
                    del inline[operand]
            if node not in stored and _is_row(node, changed):
                inline[node] = Expression(sources=frozenset([node]))
                continue
            reading = node in cropped, node in once
            expression = (
                None if node in stored else _expression(node, inline, self.budget, *reading)
            )
            if expression is not None:
                inline[node] = expression
        return {node for node in order if node not in inline}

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
    return list(map(_beneath_strides, node.operands[: node.op.strided_operands]))


def _filled(node: Node) -> dict[int, int]:
    """The results of a loop or a switch that start as an operand, each with its position."""
    if node.op.kind is Kind.LOOP:
        return {position: position for position in range(node.params.body.carries)}
    return node.op.reuses(node)


def _small_parts(order: list[Node], outputs: Sequence[Node], changed: set[Node]) -> list[Node]:
    """Views of arrays that may be changed in place. Once copied, they do not stand in the way."""
    bases, read = ir.views_of(order, changed), ir.read_directly(order, outputs)
    small = (x for x, y in bases.items() if ir.SPARSE * ir.element_count(x) <= ir.element_count(y))
    return [x for x in small if x in read]


def _is_row(node: Node, changed: set[Node]) -> bool:
    """Whether it is a long row that one index picks, and can be read where it lies."""
    if node.op is not ir.GATHER or node.operands[1].ndim or not ir.is_long(node):
        return False
    return root(_beneath_strides(node.operands[0])) not in changed


def _only_cropped(order: list[Node]) -> set[Node]:
    """The nodes that one slice alone reads. They are computed only where it reads them."""
    readers = Counter(x for node in order for x in node.operands)
    slices = (node for node in order if node.op is ir.SLICE and node.params.step == 1)
    return {node.operands[0] for node in slices if readers[node.operands[0]] == 1}


def _read_once(order: list[Node]) -> set[Node]:
    """The nodes that only one pad or overlap-add needs. That reads each element once, but from
    elsewhere, so storing them would save no work."""
    readers: dict[Node, Node | None] = {}  # the view that it is for
    for node in reversed(order):
        is_view = node.op.guarded_axes(node) and views.is_view(node)
        view = (
            node if is_view else readers.get(node) if isinstance(node.op, ir.Elementwise) else None
        )
        for x in node.operands:
            readers[x] = view if readers.get(x, view) is view else None
    return {node for node, view in readers.items() if view}


def is_given(node: Node) -> bool:
    """Whether the node is an array that the call supplies."""
    return node.op is ir.VARIABLE or (node.op is ir.CONSTANT and node.ndim > 0)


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


def _expression(
    node: Node, inline: dict[Node, Expression], budget: int, is_cropped: bool, is_read_once: bool
) -> Expression | None:
    """What the node costs each user, or None if it is better stored."""
    is_arithmetic = isinstance(node.op, ir.Elementwise) and not node.op.may_fail(node)
    if not node.operands:
        return None if is_given(node) else Expression()
    if not is_arithmetic and not views.is_view(node):
        return None
    below = [
        inline.get(x) or Expression(sources=frozenset([x] if x.ndim else [])) for x in node.operands
    ]
    expression = Expression(
        frozenset([node] if is_arithmetic else []).union(*(x.operations for x in below)),
        frozenset().union(*(x.sources for x in below)),
        max(x.depth for x in below) + 1,
        len(node.op.guarded_axes(node)) + sum(x.pads for x in below),
    )
    if (is_read_once or (is_cropped and expression.pads)) and expression.depth <= LONGEST_CHAIN:
        return expression
    if is_arithmetic and expression.pads > RECOMPUTE_PADS:
        return None
    if is_arithmetic and any(map(is_long_concatenation, expression.sources)):
        return None
    is_cheap = expression.cost <= budget and len(expression.sources) <= RECOMPUTE_SOURCES
    return expression if is_cheap and expression.depth <= LONGEST_CHAIN else None


def _must_be_stored(user: Node, operand: Expression) -> bool:
    if user.op is ir.BROADCAST and not ir.only_adds_or_drops_ones(user):
        is_worth_packing = _skips_elements(user.operands[0]) and bool(operand.sources)
        # A boolean takes several operations to load, so a mask made of several is made only once.
        repeat_cost = 1 if user.dtype == BOOL else REPEAT_COST
        return is_worth_packing or (operand.cost > repeat_cost and bool(operand.sources))
    if user.op is ir.WINDOWS:
        return bool(operand.sources) and (operand.cost > 1 or operand.pads > 0)
    return user.op is ir.SLICE and user.params.step != 1 and operand.pads > 0


def _skips_elements(node: Node) -> bool:
    """Whether a long view's last axis is not contiguous in the array beneath it."""
    if not views.is_view(node) or not node.ndim or estimate(node.shape[-1]) < 256:
        return False
    element = each(node)
    while views.is_view(element.node):
        element = views.through(element)
    pairs = zip(element.at, views.strides(element.node.shape), strict=True)
    return any(node.ndim - 1 in index.axes and stride != 1 for index, stride in pairs)


def _beneath_strides(node: Node) -> Node:
    """The array that must be stored for `node` to be a pointer and strides."""
    while views.is_view(node) and not node.op.guarded_axes(node):
        node = node.operands[0]
    return node


def _blocks(node: Node) -> list[Element]:
    """Where each operand's blocks start. They are contiguous, but may repeat along the batch."""
    assert isinstance(node.op, ir.Routine)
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
