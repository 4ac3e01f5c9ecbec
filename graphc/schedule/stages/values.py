"""The statements that compute elements inside one loop nest, each only once."""

from __future__ import annotations

from collections.abc import Sequence

from graphc import ir
from graphc.ir import Index, Node
from graphc.loops.program import (
    Access,
    Bound,
    Checked,
    Expression,
    Inside,
    Let,
    Literal,
    Load,
    Local,
    Operation,
    Position,
    Statement,
    Usual,
    own,
)
from graphc.schedule import views
from graphc.schedule.computations import Computation, parts
from graphc.schedule.stages.context import KernelBuilder
from graphc.schedule.tiles import Location
from graphc.schedule.views import Element
from graphc_runtime.dtypes import BOOL, INT64, DType
from graphc_runtime.sizes import Polynomial, Size, estimate, is_never_negative, names


def loop_variable(comp: Computation, axis: int) -> Polynomial:
    return own("row" if axis == comp.row else "ijklm"[axis] if axis < 5 else f"i{axis}")


class Values:
    """Builds the body of the innermost loop, and before it what that loop does not change.

    `computation` is any computation of the nest: they all have one domain. `inner` is the innermost
    loop's axis and `lane` that of the lanes, which differ if a loop runs inside theirs.
    """

    def __init__(
        self, comp: Computation, lane: int | None, inner: int | None, builder: KernelBuilder
    ) -> None:
        self.comp, self.lane, self.inner, self.tiles = (comp, lane, inner, builder.tiles)
        self.stored, self.check_site = builder.context.stored, builder.context.buffers.site
        self.numbers = builder.numbers
        self.first: list[Statement] = []  # the integers that no loop of the nest changes
        self.invariant: list[Statement] = []
        self.body: list[Statement] = []
        self.registers: dict[Node, Local] = {}  # what the nest's own computations have computed
        self._known: dict[object, Local] = {}
        self._fixed: set[Local] = set()  # those that the innermost loop does not change
        self._early: set[Local] = set()  # those in `first`
        self._varying: set[Local] = set()  # those that differ from lane to lane

    def of(self, element: Element) -> Local:
        node = element.node
        if node in self.registers:
            return self.registers[node]
        if element not in self._known:
            self._known[element] = (
                self.load(element) if node in self.stored else self.compute(element)
            )
        return self._known[element]

    def compute(self, element: Element) -> Local:
        """An element from its parts, even if its node is stored."""
        node, below = element.node, parts(element)
        if node.op is ir.CONSTANT:
            value = node.params.data[()]
            return self._let(node.dtype, Literal(value), key=node)
        if node.op is ir.UNSET:
            return self._let(node.dtype, Literal(0), key=node)
        if node.op is ir.SIZE:
            return self._let(INT64, Position(node.params.size))
        if node.op is ir.IOTA:
            (index,) = element.at
            return self._let(INT64, Position(self._position(index), index.step(self.lane)))
        if node.op is ir.GATHER:
            source = self.tiles.locate(views.in_memory(below[0], self.stored), self.comp)
            if not source.computed:  # of a broadcast, along which it gathers
                return self.of(below[0])
            access = self.indexed(source, below[1:])._replace(
                bounds=self._bounds(element.own_guards)
            )
            return self._let(node.dtype, Load(access))
        if guarded := node.op.guarded_axes(node):
            return self._padded(below[0], len(guarded))
        if views.is_view(node):
            return self.of(below[0])
        if gap := views.diagonal(element, self.stored, self.comp.domain):
            position = self._position(gap.moved(gap.step(self.lane) or 1))
            bound = Bound(position, 1, self.lane in gap.axes, Usual.OUTSIDE)
            return self._let(BOOL, Inside(self._let(BOOL, Literal(True)), (bound,)))
        operands = tuple(map(self.of, below))
        if node.op is ir.INDEX_CHECK:
            size, counts_back = node.params.size, not node.params.site.label_of
            return self._let(INT64, Checked(operands[0], size, self.check_site(node), counts_back))
        if node.op is ir.CONVERGENCE_CHECK:
            site = self.check_site(node)
            return self._let(INT64, Checked(operands[0], 1, site, False, operands[1:]))
        assert isinstance(node.op, ir.Elementwise), node
        if node.op is ir.CAST and operands[0].dtype == node.dtype:
            return operands[0]
        return self._let(node.dtype, Operation(node.op, operands, node.params))

    def load(self, element: Element) -> Local:
        access = self.access(self.tiles.locate(element, self.comp))
        return self._let(
            element.node.dtype, Load(access._replace(bounds=self._bounds(element.own_guards)))
        )

    def access(self, location: Location) -> Access:
        offset = location.offset
        for axis, stride in enumerate(location.strides):
            if stride != 0:
                offset += self._count(axis) * stride
        if self.lane is None:
            return Access(location.buffer, offset, is_single=True)
        is_padded = self.tiles.is_padded(location, self.comp, self.lane)
        return Access(location.buffer, offset, location.strides[self.lane], is_padded)

    def indexed(self, location: Location, indices: list[Element]) -> Access:
        """The access to an element some of whose indices are computed."""
        shift = None
        for position, stride in location.computed.items():
            term = self.of(indices[position])
            if stride != 1:
                term = self.apply(ir.MULTIPLY, term, self._let(INT64, Position(stride)))
            shift = self.apply(ir.ADD, shift, term) if shift else term
        varies = shift in self._varying
        return self.access(location)._replace(shift=shift, shift_varies=varies, is_padded=False)

    def apply(self, op: ir.Elementwise, *operands: Local) -> Local:
        return self._let(operands[0].dtype, Operation(op, operands))

    def booleans(self) -> dict[Local, Node]:
        """What each boolean local is an element of."""
        known = [(x.node, local) for x, local in self._known.items() if isinstance(x, Element)]
        return {x: node for node, x in (*known, *self.registers.items()) if x.dtype.kind == "b"}

    def fresh(self, dtype: DType) -> Local:
        """A local for the caller to define."""
        local = Local(next(self.numbers), dtype)
        self._varying.add(local)
        return local

    def _padded(self, inner: Element, count: int) -> Local:
        """Zero outside its last few guards."""
        value, bounds = self.of(inner), self._bounds(inner.guards[-count:])
        while inner.node not in self.stored and inner.node.op in (ir.SLICE, ir.PAD, ir.TRANSPOSE):
            inner = views.through(inner)
        is_zero_outside = inner.node in self.stored and inner.node not in self.registers
        return (
            value
            if is_zero_outside or not bounds
            else self._let(value.dtype, Inside(value, bounds))
        )

    def _bounds(self, guards: Sequence[tuple[Index, Size]]) -> tuple[Bound, ...]:
        """Those of the guards that can fail."""
        bounds = []
        for index, length in _merged(guards):
            low, high = self.comp.span(index)
            if not (is_never_negative(low) and is_never_negative(length - 1 - high)):
                is_rare = 2 * estimate(length) < estimate(high - low + 1)
                side = Usual.AFTER if abs(estimate(low)) < abs(estimate(high)) else Usual.BEFORE
                usual = side if is_rare else Usual.INSIDE
                bounds.append(Bound(self._position(index), length, self.lane in index.axes, usual))
        return tuple(bounds)

    def _count(self, axis: int) -> Size:
        """An axis of one turn has no loop."""
        return 0 if self.tiles.extent(self.comp, axis) == 1 else loop_variable(self.comp, axis)

    def _position(self, index: Index) -> Size:
        def count(axis: int) -> Size:
            return self._count(axis) + (self.tiles.first(self.comp) if axis == self.comp.row else 0)

        return index.offset + sum(count(axis) * step for axis, step in index.terms)

    def _let(self, dtype: DType, expression: Expression, key: object = None) -> Local:
        key = key or (dtype, type(expression), expression)
        if key in self._known:
            return self._known[key]
        local = self._known[key] = Local(next(self.numbers), dtype)
        operands, sizes = _dependencies(expression)
        used = {name for size in sizes for name in names(size)}

        def counts_along(axis: int | None) -> bool:
            return axis is not None and not used.isdisjoint(names(loop_variable(self.comp, axis)))

        if counts_along(self.lane) or not self._varying.isdisjoint(operands):
            self._varying.add(local)
        # A check or a guarded read must not run unless the loop does.
        may_move = not isinstance(expression, Checked | Inside) and len(sizes) <= 1
        if may_move and not counts_along(self.inner) and self._fixed.issuperset(operands):
            self._fixed.add(local)
        is_plain = dtype == INT64 and not (isinstance(expression, Load) and operands)
        is_known = not any(map(counts_along, range(len(self.comp.domain))))
        if local in self._fixed and is_plain and is_known and self._early.issuperset(operands):
            self._early.add(local)
        place = self.first if local in self._early else self.invariant
        (place if local in self._fixed else self.body).append(Let(local, expression))
        return local


def _merged(guards: Sequence[tuple[Index, Size]]) -> list[tuple[Index, Size]]:
    """The same conditions, with those on one sum as one where their sizes are fixed."""
    merged: dict[object, tuple[Index, Size]] = {}
    for index, length in guards:
        is_fixed = isinstance(index.offset, int) and isinstance(length, int)
        key = index.terms if is_fixed and index.terms else (index, length)
        other, room = merged.get(key, (index, length))
        offset = min(index.offset, other.offset, key=estimate)
        end = min(length - index.offset, room - other.offset, key=estimate)
        merged[key] = index._replace(offset=offset), end + offset
    return list(merged.values())


def _dependencies(expression: Expression) -> tuple[list[Local], list[Size]]:
    """The locals and the positions on which an expression's value depends."""
    if isinstance(expression, Load):
        access = expression.access
        positions = [access.offset, *(bound.position for bound in access.bounds)]
        return [access.shift] if access.shift else [], positions
    if isinstance(expression, Operation):
        return list(expression.operands), []
    if isinstance(expression, Inside):
        return [expression.operand], [bound.position for bound in expression.bounds]
    if isinstance(expression, Checked):
        return [expression.operand, *expression.report], []
    return [], [expression.start] if isinstance(expression, Position) else []
