"""Finds whether a differential equation's rate has jumped at a moment that moves.

The derivative of the steps leaves out how that moment moves, so it would be wrong. A *switch* is a
piecewise constant value in the rate, such as a condition. Of the steps in which a switch has moved,
the one whose rate changes fastest is kept. Bisection then tells a jump from a mere kink.

A kink is a jump in the rate of the first derivative. So for derivatives of order k, all this is
done on the *jets*: the solution and its first k - 1 probes, stacked.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir, simplify
from graphc.api.control import fori_loop
from graphc.api.staging import Function
from graphc.ir import Node
from graphc.solvers.states import epsilon, irregular, largest
from graphc.tracing import Array

HALVINGS = 20
REACH = 64  # widths of the last bracket, over which a continuous rate changes more than within it


class Sample(NamedTuple):
    t: Any
    jets: Any
    rates: Any
    sides: Any  # a weighted sum of the switches that move, and one of those that do not


class Suspect(NamedTuple):
    """A step that may hold a jump."""

    score: Any
    start: Sample
    end: Sample


class Switches:
    def __init__(
        self, rates: Function, t: Any, jets: list[Any], moving: dict[int, Any], tolerance: Function
    ) -> None:
        """`rates(t, jets, moving)` gives those of the jets, for these parameters."""
        self._own = [ir.variable_like(x._node) for x in (t, *jets)]
        self._tolerance = tolerance
        own = {i: ir.variable_like(x._node) for i, x in moving.items()}
        time, *states = map(Array, self._own)
        found = rates(time, states, {i: Array(x) for i, x in own.items()})
        outputs = simplify.inline_calls([ir.stack([x._node for x in found], 0)])
        moved = _moved_by(outputs, [self._own[1], *own.values()])
        varying = ir.dependents(outputs, self._own[:2])
        sides = {x: side for x in varying if (side := _side(x))}
        groups = ([y for x, y in sides.items() if (x in moved) is b] for b in (True, False))
        self._are_hidden = any(_hides_a_switch(x) for x in varying if x in moved)
        self.may_move = self._are_hidden or not moved.isdisjoint(sides)
        sums = ir.stack([_weighted(group)._node for group in groups], 0)
        self._outputs = ir.substitute([*outputs, sums], {own[i]: moving[i]._node for i in own})

    def at(self, t: Any, jets: Any) -> Sample:
        given = [t._node, *(x._node for x in jets)]
        found = ir.substitute(self._outputs, dict(zip(self._own, given, strict=True)))
        return Sample(t, jets, *map(Array, found))

    def worse(self, suspect: Suspect, start: Sample, end: Sample, counts: Any) -> Suspect:
        """The suspect so far, or else this step if it `counts`."""
        score = self._change(start, end) / (end.t - start.t).astype(start.jets.dtype)
        counts &= ~_differ(start, end, 1) & (score > suspect.score)
        ends = chosen(counts, start, suspect.start), chosen(counts, end, suspect.end)
        return Suspect(np.where(counts, score, suspect.score), *ends)

    def has_jumped(self, suspect: Suspect, span: Any) -> Any:
        """A jump too small to move the solution by its tolerance within the span does not count."""

        def halve(_: Any, ends: tuple[Sample, Sample]) -> tuple[Sample, Sample]:
            middle = self._between(*ends, 0.5)
            is_early = self._change(ends[0], middle) >= self._change(middle, ends[1])
            return chosen(is_early, ends[0], middle), chosen(is_early, middle, ends[1])

        a, b = fori_loop(0, HALVINGS, halve, (suspect.start, suspect.end))
        before, after = self._between(a, b, -REACH), self._between(b, a, -REACH)
        jump = abs(b.rates - a.rates)
        beside = np.fmax(abs(a.rates - before.rates), abs(after.rates - b.rates))
        is_sudden = jump > beside + epsilon(jump) ** 0.5 * abs(a.rates)
        return (suspect.score > 0) & np.any(is_sudden & (jump * span > self._tolerance(a.jets)))

    def _between(self, a: Sample, b: Sample, share: float) -> Sample:
        return self.at(a.t + share * (b.t - a.t), a.jets + share * (b.jets - a.jets))

    def _change(self, a: Sample, b: Sample) -> Any:
        """That of the rates, if a switch may have moved. A probe that is NaN has no say."""
        change = np.fmax(abs(b.rates - a.rates) / self._tolerance(a.jets), 0)
        return np.where(_differ(a, b, 0) | self._are_hidden, largest(change), 0)


def chosen(condition: Any, yes: Any, no: Any) -> Any:
    """One of two named tuples of arrays."""
    return type(yes)(*(np.where(condition, a, b) for a, b in zip(yes, no, strict=True)))


def _differ(a: Sample, b: Sample, group: int) -> Any:
    return abs(a.sides[group] - b.sides[group]) > 1e-6


def _weighted(sides: Sequence[Node]) -> Any:
    arrays = (Array(x).astype(np.float64) for x in sides)
    terms = (np.sum(irregular(x, k) * x) for k, x in enumerate(arrays))
    return sum(terms, Array(ir.constant(0.0)))


def _side(node: Node) -> Node | None:
    """If the node is a step function of floats, or has steps: a switch that changes at each."""
    if node.members or node.op is ir.STOP_GRADIENT or not any(x.has_floats for x in node.operands):
        return None
    if not node.has_floats or not node.op.differentiable_operands(node):
        return node
    if node.op in (ir.FMOD, ir.REMAINDER):
        return ir.RINT(ir.DIVIDE(ir.SUBTRACT(node.operands[0], node), node.operands[1]))
    return ir.SIGN(node) if node.op in (ir.COPYSIGN, ir.ARCTAN2) else None


def _hides_a_switch(node: Node) -> bool:
    return bool(node.op.body(node)) and any(map(_side, ir.with_bodies([node])))


def _moved_by(outputs: list[Node], variables: list[Node]) -> set[Node]:
    """The nodes that move with the variables. What the user has given a derivative of their own,
    by a rule or by `stop_gradient`, is taken at their word."""

    def read(node: Node) -> Sequence[Node]:
        return node.operands[1:] if node.op in (ir.STOP_GRADIENT, ir.CUSTOM_RULE) else node.operands

    order, counted = ir.dependents(outputs, variables), set(outputs)
    for node in reversed(order):
        counted.update(read(node) if node in counted else ())
    moved = set(variables)
    for node in order:
        if node in counted and not moved.isdisjoint(read(node)):
            moved.add(node)
    return moved
