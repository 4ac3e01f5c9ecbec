"""Steps: the graph as a list of things to compute, each over a domain of axes.

Views, literals and cheap arithmetic are not steps. They are part of the expression of every step
that uses them, so nothing is stored for them, and a stencil's shifted copies cost no memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.lower import views
from graphc.lower.grain import Grain
from graphc.lower.prepare import is_long_concatenation, masked_operands, oriented
from graphc.lower.views import Element, Index, each
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import Shape, Size, estimate, product

RECOMPUTE_SOURCES = 2  # the arrays that an expression may read and still be repeated, not stored
RECOMPUTE_PADS = 3
REPEAT_COST = 3  # the cost allowed under a broadcast, which repeats it many times
ROUTINE_COST = 100  # for each element, beyond the multiplications of a matrix routine
LONGEST_CHAIN = 40  # of views, so that expressions stay shallow


class Kind(Enum):
    MAP = auto()  # computes its target's own operation
    COPY = auto()  # writes a value to a part of its target
    REDUCE = auto()
    SCATTER = auto()
    RECURRENCE = auto()
    PRODUCT = auto()
    ROUTINE = auto()  # calls a template on whole rows or matrices
    LOOP = auto()
    AFTER_LOOP = auto()  # does nothing: its target's readers wait for it, and it for the loop


class Row(ir.Primitive):
    """An array of `params[1]` rows, of which only row `params[0]` is written: with the operand."""

    is_listed = False

    def infer(self, operands: tuple[Node, ...], params: tuple[Size, ...]) -> ir.Type:
        return operands[0].dtype, (params[1], *operands[0].shape)


ROW = Row("row")


@dataclass(eq=False)
class Step:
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
    cost: int = 1  # at each point
    lane_bits: int = 32
    row: int | None = None  # the axis of the domain that its kernel tiles
    level: int = 0  # the longest chain of kernels that it waits for

    @property
    def node(self) -> Node:
        return self.target.node

    @property
    def work(self) -> Size:
        return product(self.domain) * self.cost

    @property
    def summed_axes(self) -> ir.Axes:
        """The axes of the domain along which many points may meet in one element."""
        kept = (index.axis for index in self.target.at if index.axis is not None)
        return ir.other_axes(len(self.domain), kept)


class Expression(NamedTuple):
    """What a node that is not stored costs each step that uses it."""

    operations: frozenset[Node] = frozenset()
    sources: frozenset[Node] = frozenset()
    depth: int = 0
    pads: int = 0  # counted once for each way of reaching them, as each way has its own guards

    @property
    def cost(self) -> int:
        return sum(map(cost, self.operations))


def cost(node: Node) -> int:
    if isinstance(node.op, ir.Routine):
        return ROUTINE_COST + (node.op.block_axes > 1) * estimate(node.shape[-1]) // 2
    return (
        node.op.cost * max(1, len(node.operands) - 1) if isinstance(node.op, ir.Elementwise) else 1
    )


def root(node: Node) -> Node:
    """The array whose memory a stored node has: a reshape shares its operand's."""
    while node.op is ir.RESHAPE and not views.is_view(node):
        node = node.operands[0]
    return node


class Steps:
    """The steps that compute `outputs`, in an order that works, and the nodes that are stored."""

    def __init__(self, outputs: Sequence[Node], accumulations: set[Node], grain: Grain) -> None:
        self.accumulations, self.budget = accumulations, grain.recompute_cost
        order = ir.topological(outputs)
        self.stored = self._choose_stored(order, outputs)
        needed, found = set(outputs), []
        for node in reversed(order):
            if node in needed and not is_given(node):
                for step in reversed(self._steps_for(node)):
                    self._find_reads(step)
                    needed.update(root(read.node) for read in step.reads)
                    found.append(step)
        self.steps = found[::-1]

    def _choose_stored(self, order: list[Node], outputs: Sequence[Node]) -> set[Node]:
        stored = {*outputs, *self.accumulations}
        for node in order:
            if node.op is ir.SLOTTED_LOOP:
                stored.update(node.operands[node.params[0].carries :])
            elif node.op is ir.RESHAPE and not views.is_view(node):
                stored.add(node.operands[0])
            elif isinstance(node.op, ir.Routine):
                stored.update(block.node for block in _blocks(node, node.op))
            elif node.op is ir.CONTRACTION or node.op is ir.GATHER:
                stored.update(
                    map(_beneath_strides, node.operands[: 1 + (node.op is not ir.GATHER)])
                )
        inline: dict[Node, Expression] = {}
        for node in order:
            for operand in node.operands:
                if operand in inline and _must_be_stored(node, inline[operand]):
                    del inline[operand]
            expression = None if node in stored else _expression(node, inline, self.budget)
            if expression is not None:
                inline[node] = expression
        return {node for node in order if node not in inline}

    def _steps_for(self, node: Node) -> list[Step]:
        terms = node.operands if node in self.accumulations else (node,)
        op, whole = terms[0].op, each(node)
        if op is ir.CONTRACTION:
            pairs = (pair for term in terms for pair in oriented(term))
            operands = [Element(x, tuple(map(Index, labels))) for x, labels in pairs]
            operands = [views.in_memory(x, self.stored) for x in operands]
            domain = tuple(ir.label_sizes(terms[0]).values())
            masked = set().union(*map(masked_operands, terms))
            return [Step(Kind.PRODUCT, domain, whole, operands, len(terms), masked)]
        if op is ir.SCATTER_ADD:
            target = _indexed(node, terms[0], terms[0].operands[0])
            operands = [each(x) for term in terms for x in term.operands]
            return [Step(Kind.SCATTER, operands[0].node.shape, target, operands, len(terms))]
        if isinstance(op, ir.Reduction):
            (x,) = node.operands
            target = Element(node, tuple(map(Index, ir.other_axes(x.ndim, node.params))))
            return [Step(Kind.REDUCE, x.shape, target, [each(x)])]
        if op is ir.RECURRENCE:
            return [Step(Kind.RECURRENCE, node.shape, whole, list(map(each, node.operands)))]
        if op is ir.SLOTTED_LOOP:
            return self._loop(node)
        if op is ir.RESULT:
            return [Step(Kind.AFTER_LOOP, (), whole, [each(node.operands[0])])]
        if op is ROW:
            (value,) = node.operands
            return list(
                self._copies(
                    value, Element(node, (Index(None, 0, node.params[0]), *each(value).at))
                )
            )
        if isinstance(op, ir.Routine):
            return [Step(Kind.ROUTINE, node.shape, whole, _blocks(node, op))]
        if op is ir.CONCATENATE:
            return list(self._copies(node, whole))
        if op is ir.PAD and not views.is_view(node):
            return _strided_pad(node)
        return [Step(Kind.MAP, node.shape, whole, parts(whole))]

    def _loop(self, node: Node) -> list[Step]:
        """Fill the slots of each carry, which are a result of the loop, and then run it."""
        count = node.params[0].carries
        slots = [ir.RESULT.apply([node], (position,)) for position in range(count)]
        self.stored.update(slots)
        fills = (
            step
            for x, slot in zip(node.operands, slots, strict=False)
            for step in self._copies(x, each(slot))
        )
        return [
            *fills,
            Step(Kind.LOOP, (), each(node), list(map(each, (*slots, *node.operands[count:])))),
        ]

    def _copies(self, part: Node, place: Element) -> Iterator[Step]:
        """Copy `part`, whose axes `place` counts along, straight from what it is joined from."""
        if part.op is ir.CONCATENATE:
            for inner, start in zip(part.operands, ir.offsets(part), strict=True):
                moved = _moved(place, part.params[0], start, 1)
                # A chain of concatenations is not followed: it may be of any length.
                is_chain = inner.op is ir.CONCATENATE
                yield from [_copy(inner, moved)] if is_chain else self._copies(inner, moved)
        elif part.op is ir.BROADCAST and views.only_adds_or_drops_ones(part):
            kept = part.params[1]
            index = tuple(
                i._replace(axis=kept.index(i.axis)) if i.axis in kept else Index(None, 0, i.offset)
                for i in place.at
            )
            yield from self._copies(part.operands[0], Element(place.node, index))
        else:
            yield _copy(part, place)

    def _find_reads(self, step: Step) -> None:
        pending, seen = list(step.operands), set()
        step.cost = cost(step.node) if step.kind in (Kind.MAP, Kind.ROUTINE) else step.terms
        widest = step.node.dtype.itemsize
        while pending:
            element = pending.pop()
            if element not in seen:
                seen.add(element)
                widest = max(widest, element.node.dtype.itemsize)
                if element.node in self.stored:
                    step.reads.append(element)
                else:
                    step.cost += isinstance(element.node.op, ir.Elementwise) and cost(element.node)
                    pending += parts(element)
        step.lane_bits = 64 if widest == 8 else 32


def is_given(node: Node) -> bool:
    """Whether the node is an array that the call supplies."""
    return node.op is ir.VARIABLE or (node.op is ir.CONSTANT and node.ndim > 0)


def is_notable(node: Node) -> bool:
    """Whether a reader of the code would look for the node's operation by name."""
    if isinstance(node.op, ir.Elementwise):
        return node.op.cost >= ir.CALL
    return not (node.op is ROW or node.op is ir.RESULT or isinstance(node.op, ir.Layout))


def parts(element: Element) -> list[Element]:
    """The elements that this one is computed from."""
    node = element.node
    if node.op is ir.GATHER:
        source, *indices = node.operands
        picks = element.at[: indices[0].ndim]
        return [_indexed(source, node, node), *(Element(index, picks) for index in indices)]
    if views.is_view(node):
        return [views.through(element)]
    return [element.of(operand) for operand in node.operands]


def _expression(node: Node, inline: dict[Node, Expression], budget: int) -> Expression | None:
    """What the node costs each user, or None if it is better stored."""
    is_arithmetic = isinstance(node.op, ir.Elementwise) and node.op is not ir.INDEX_CHECK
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
        (node.op is ir.PAD) + sum(x.pads for x in below),
    )
    if is_arithmetic and expression.pads > RECOMPUTE_PADS:
        return None
    if is_arithmetic and any(map(is_long_concatenation, expression.sources)):
        return None
    is_cheap = expression.cost <= budget and len(expression.sources) <= RECOMPUTE_SOURCES
    return expression if is_cheap and expression.depth <= LONGEST_CHAIN else None


def _must_be_stored(user: Node, operand: Expression) -> bool:
    if user.op is ir.BROADCAST and not views.only_adds_or_drops_ones(user):
        is_worth_packing = _skips_elements(user.operands[0]) and bool(operand.sources)
        # A boolean takes several operations to load, so a mask made of several is made only once.
        repeat_cost = 1 if user.dtype == BOOL else REPEAT_COST
        return is_worth_packing or (operand.cost > repeat_cost and bool(operand.sources))
    return user.op is ir.SLICE and user.params[3] != 1 and operand.pads > 0


def _skips_elements(node: Node) -> bool:
    """Whether a long view's last axis is not contiguous in the array beneath it."""
    if not views.is_view(node) or not node.ndim or estimate(node.shape[-1]) < 256:
        return False
    element = each(node)
    while views.is_view(element.node):
        element = views.through(element)
    pairs = zip(element.at, views.strides(element.node.shape), strict=True)
    return any(index.axis == node.ndim - 1 and stride != 1 for index, stride in pairs)


def _beneath_strides(node: Node) -> Node:
    """The array that must be stored for `node` to be a pointer and strides."""
    while views.is_view(node) and node.op is not ir.PAD:
        node = node.operands[0]
    return node


def _blocks(node: Node, op: ir.Routine) -> list[Element]:
    """Where each operand's blocks start. They are contiguous, but may repeat along the batch."""
    blocks, batch = [], op.batch_axes(node)
    for position, x in enumerate(node.operands):
        core, axes = ir.unbroadcast(x)
        if not set(axes) >= set(range(batch, x.ndim)) or (not core.operands and not is_given(core)):
            core, axes = x, tuple(range(x.ndim))
        # A second operand holds vectors, which tasks may share out.
        at = (Index(axis) if axis < batch + position else views.ZERO for axis in axes)
        blocks.append(Element(core, tuple(at)))
    return blocks


def _indexed(array: Node, indexing: Node, picked: Node) -> Element:
    """The element of `array` that a gather or a scatter pairs with each element of `picked`."""
    shared, indices, own = indexing.params[0], indexing.operands[1:], each(picked).at
    computed = (Index(~position) for position in range(len(indices)))
    return Element(array, (*own[:shared], *computed, *own[indices[0].ndim :]))


def _moved(place: Element, axis: int, start: Size, step: int) -> Element:
    index = (Index(axis, step, i.offset + start) if i.axis == axis else i for i in place.at)
    return Element(place.node, tuple(index))


def _copy(part: Node, place: Element) -> Step:
    return Step(Kind.COPY, part.shape, place, [each(part)])


def _strided_pad(node: Node) -> list[Step]:
    """Zeros, then the operand over them. The second step reads its target, to come after."""
    axis, start, _, step = node.params
    zeros = Step(Kind.COPY, node.shape, each(node), [Element(ir.constant(0, node.dtype), ())])
    values = _copy(node.operands[0], _moved(each(node), axis, start, step))
    values.reads.append(values.target)
    return [zeros, values]
