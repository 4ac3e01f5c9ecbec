"""The rule of a call whose form depends on the derivatives that will be taken of it.

An integrator that chooses its steps for the solution alone can give wrong derivatives: at an
equilibrium it takes huge steps, whatever a perturbation would do. So such a call is differentiated
only when it is opened, and the order is known. The value and all derivatives in one graph then have
one form, and so share their loops.

Until then a derivative is a *form*: `w . D^k f(x)[v1, ..., vk]`, with all of its *slots* filled but
one. A tangent in x adds a slot, and a transpose changes which slot is open. Any stack of modes thus
comes to forward mode k times, and at most one transpose. For example, a Hessian-vector product of
`loss(f(x))` along v has f itself and three forms, where w is the loss's gradient and `_` is open:
`_ . Df[v]`, `dw . Df[_]` and `w . D^2 f[_, v]`.

The call is taken to mix all the entries of an instance, so its loops carry no masks. It must keep
NaN from spreading by selects of its own.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.derive.basis import over_basis
from graphc.derive.downstream import UNMASKED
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
        """The forms of one call start alike, so each stage is remembered, on shared variables."""
        self.note(purposes)
        x, (*slots, weights) = self._parts(call, call.operands)
        known, purpose = ir.side_table("stages of forms"), purposes[self.of.rule.core]
        own = {
            i: known.setdefault((self.of, i, x[i].type), ir.variable_like(x[i]))
            for i in purpose.moving
        }
        inner = Node(ir.RULED_CALL, tuple(own.get(i, y) for i, y in enumerate(x)), self.of)
        key: Hashable = self.of, inner.operands, purpose
        known[key] = known.get(key) or self.of.rule.values(inner, purposes)
        outputs, key = [known[key][i] for i in weights], (key, *weights)
        for place, slot in enumerate(slots):
            if place == self.open:
                seeds = [kept(call.operands[-1], w) for w in weights.values()]
                stage = partial(self._gradients, outputs, seeds, {i: own[i] for i in slot})
                key = key, *slot, *seeds
            else:
                stage = partial(tangents, outputs, {own[i]: t for i, t in slot.items()}, UNMASKED)
                key = key, *slot.items()
            outputs = known[key] = known.get(key) or stage()
        return ir.substitute(outputs, {variable: x[i] for i, variable in own.items()})

    def _gradients(self, outputs: list[Node], seeds: list[Node], variables: Slot) -> list[Node]:
        """If each instance has few entries, forward mode does it in one loop, with no history."""
        axes, shared = self.of.rule.instances()
        leading = {x: 0 if i in shared else axes for i, x in variables.items()}
        total = sum(product(x.shape[count:]) for x, count in leading.items())
        if not isinstance(total, int) or not 0 < total <= FEW_ENTRIES:
            return adjoints(outputs, seeds, list(leading), carries_masks=False)
        return _by_entries(outputs, seeds, leading, axes)


def _by_entries(
    outputs: list[Node], seeds: list[Node], leading: dict[Node, int], axes: int
) -> list[Node]:
    """Gradients, from a tangent for each entry. One serves all indices of a variable's `leading`
    axes, which are those of the batch or none."""
    lengths = [product(x.shape[count:]) for x, count in leading.items()]
    parts = [
        (x, count, sum(lengths[:k]), lengths[k]) for k, (x, count) in enumerate(leading.items())
    ]
    like = ir.variable("entries", np.result_type(*(x.dtype for x in leading)), (sum(lengths),))

    def slope(unit: Node) -> list[Node]:
        directions: dict[Node, Node] = {}
        for x, count, start, length in parts:
            own = ir.cast(
                ir.reshape(ir.slice_axis(unit, 0, start, length), x.shape[count:]), x.dtype
            )
            directions |= (
                {} if ir.is_zero(own) else {x: ir.broadcast(own, x.shape, range(count, x.ndim))}
            )
        pairs = zip(seeds, tangents(outputs, directions, UNMASKED), strict=True)
        terms = (ir.cast(ir.SUM(ir.scale(w, t), range(axes, t.ndim)), like.dtype) for w, t in pairs)
        return [ir.add_terms(terms) or ir.full(0, like.dtype, outputs[0].shape[:axes])]

    # Lanes run along the instances if there are any, and otherwise along the entries.
    rows = ir.stack([slope(u)[0] for u in units(like)], 0) if axes else over_basis(like, slope)[0]
    found = []
    for x, count, start, length in parts:
        own = ir.SUM(ir.slice_axis(rows, 0, start, length), range(1 + count, rows.ndim))
        found.append(ir.cast(ir.reshape(ir.move_axis(own, 0, count), x.shape), x.dtype))
    return found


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
