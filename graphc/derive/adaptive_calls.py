"""The rule of a call whose form depends on the derivatives that will be taken of it.

An integrator that chooses its steps for the solution alone can give wrong derivatives: at an
equilibrium it takes huge steps, whatever a perturbation would do. So such a call is differentiated
only when it is opened, and the order is known. The value and all derivatives in one graph then have
one form, and so share their loops.

Until then a derivative is a *form*: `w . D^k f(x)[v1, ..., vk]`, with all of its *slots* filled but
one. A tangent in x adds a slot, and a transpose changes which slot is open. Any stack of modes thus
comes to forward mode k times, and at most one transpose.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphc import ir
from graphc.derive.forward import tangents
from graphc.derive.partials import units
from graphc.derive.reverse import adjoints
from graphc.derive.ruled_calls import BaseRule, Purposes, kept, reached
from graphc.ir import MaybeNodes, Node
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import product

FEW_ENTRIES = 6

Slot = dict[int, Node]  # an array for some of the operands or results, by position


class Purpose(NamedTuple):
    """The derivatives that will be taken of a call's opened form."""

    order: int = 0
    moving: frozenset[int] = frozenset()  # the positions of the operands


@dataclass(frozen=True, repr=False)
class Adaptive(BaseRule):
    def suited(self, operands: Sequence[Node], purpose: Purpose) -> list[Node]:
        """The results, in a form that may be differentiated so."""
        raise NotImplementedError

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        return self.suited(call.operands, purposes.get(self, Purpose()))

    def tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        """A batch is derived as a whole, so that shared weights get one gradient between them."""
        moving = {i: t for i, t in enumerate(given) if t}
        floating = {i: y for i, y in enumerate(ir.results(call)) if y.has_floats}
        found = _form(call.params, call.operands, [moving, floating], 1)
        return [found.get(i) for i in range(len(call.members))]

    wrapped_tangents = tangents


@dataclass(frozen=True, repr=False)
class Form(BaseRule):
    """Its operands are x, the filled slots, and last the instances in which w is not discarded."""

    of: Any  # the parameters of the call of f
    count: int  # of the arrays in x
    slots: tuple[tuple[int, ...], ...]  # the positions that each has; w's is the last
    open: int

    def _parts(self, call: Node, given: Sequence[Any]) -> tuple[list[Any], list[dict[int, Any]]]:
        """What belongs to x and to each slot. The open one has the call's results."""
        rest, own = iter(given[self.count :]), iter(ir.results(call))
        return list(given[: self.count]), [
            {i: next(own if place == self.open else rest) for i in positions}
            for place, positions in enumerate(self.slots)
        ]

    def simplified(self, call: Node) -> list[Node] | None:
        slots = self._parts(call, call.operands)[1]
        del slots[self.open]
        is_zero = any(all(map(ir.is_zero, slot.values())) for slot in slots)
        return [ir.full(0, *each) for each in call.members] if is_zero else None

    def tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        (x, slots), (dx, moved) = self._parts(call, call.operands), self._parts(call, given)
        terms, live, last = [], call.operands[-1], len(slots) - 1
        for place, slot in enumerate(moved):
            if place != self.open and (own := {i: t for i, t in slot.items() if t}):
                terms.append(_form(self.of, x, _with(slots, place, own), self.open, live))
        if own := {i: t for i, t in enumerate(dx) if t}:
            more = [*slots[:last], own, slots[last]]
            terms.append(_form(self.of, x, more, self.open + (self.open == last), live))
        return [ir.add_terms(term[i] for term in terms) for i in self.slots[self.open]]

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int]) -> dict[int, Node]:
        x, slots = self._parts(call, call.operands)
        numbers = self._parts(call, range(len(call.operands)))[1]
        numbers[self.open] = {}
        (place,) = (k for k, slot in enumerate(numbers) if set(slot.values()) & set(linear))
        wanted = {i: number for i, number in numbers[place].items() if number in linear}
        given = {i: t for i, t in zip(self.slots[self.open], seeds, strict=True) if t}
        slots = _with(_with(slots, self.open, given), place, {i: slots[place][i] for i in wanted})
        found = _form(
            self.of, x, slots, place, call.operands[-1] if self.open < len(slots) - 1 else None
        )
        return {number: found[i] for i, number in wanted.items()}

    def note(self, purposes: Purposes) -> None:
        order, moving = purposes.get(rule := self.of.rule.core, Purpose())
        purposes[rule] = Purpose(max(order, len(self.slots) - 1), moving.union(*self.slots[:-1]))

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        self.note(purposes)
        x, (*slots, weights) = self._parts(call, call.operands)
        own = {i: ir.variable_like(x[i]) for slot in slots for i in slot}
        inner = Node(ir.RULED_CALL, tuple(own.get(i, y) for i, y in enumerate(x)), self.of)
        outputs = self.of.rule.values(inner, purposes)
        outputs = [outputs[i] for i in weights]
        for place, slot in enumerate(slots):
            if place == self.open:
                seeds = [kept(call.operands[-1], w) for w in weights.values()]
                outputs = self._gradients(outputs, seeds, {i: own[i] for i in slot})
            else:
                outputs = tangents(outputs, {own[i]: t for i, t in slot.items()})
        return ir.substitute(outputs, {variable: x[i] for i, variable in own.items()})

    def _gradients(self, outputs: list[Node], seeds: list[Node], variables: Slot) -> list[Node]:
        """If each instance has few entries, forward mode does it in one loop, with no history."""
        axes, shared = self.of.rule.instances()
        leading = {x: 0 if i in shared else axes for i, x in variables.items()}
        total = sum(product(x.shape[count:]) for x, count in leading.items())
        if not isinstance(total, int) or total > FEW_ENTRIES:
            return adjoints(outputs, seeds, list(leading))
        return [_by_entries(outputs, seeds, x, count) for x, count in leading.items()]


def _by_entries(outputs: list[Node], seeds: list[Node], x: Node, axes: int) -> Node:
    """The gradient, from a tangent for each entry. One serves all indices of the first axes."""

    def slope(unit: Node) -> Node:
        pairs = zip(seeds, tangents(outputs, {x: unit}), strict=True)
        terms = (ir.cast(ir.SUM(ir.scale(w, t), range(axes, t.ndim)), x.dtype) for w, t in pairs)
        return ir.add_terms(terms) or ir.full(0, x.dtype, x.shape[:axes])

    own = ir.variable("entries", x.dtype, x.shape[axes:])
    slopes = [slope(ir.broadcast(unit, x.shape, range(axes, x.ndim))) for unit in units(own)]
    return ir.reshape(ir.stack(slopes, axes), x.shape) if slopes else ir.zeros_like(x)


def _form(
    of: Any, x: Sequence[Node], slots: list[Slot], open: int, live: Node | None = None
) -> Slot:
    """The arrays of the open slot. What that holds only shows their types."""
    (axes, shared), is_reverse = of.rule.instances(), open < len(slots) - 1
    if is_reverse:
        live = live or reached(list(slots[-1].values()), axes)
    always = ir.full(True, BOOL, of.types[0][1][:axes])
    filled = [y for place, slot in enumerate(slots) if place != open for y in slot.values()]
    rule = Form(f"{of.rule}_derivative", of, len(x), tuple(map(tuple, slots)), open)
    operands = [*x, *filled, (is_reverse and live) or always]
    found = zip(slots[open], ir.ruled_call(rule, operands, [*slots[open].values()]), strict=True)
    return {i: kept(live, y) if is_reverse and i not in shared else y for i, y in found}


def _with(slots: list[Slot], place: int, slot: Slot) -> list[Slot]:
    return [*slots[:place], slot, *slots[place + 1 :]]
