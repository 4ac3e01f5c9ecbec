"""Rules for linear maps that carry their transposes, and for the implicit function theorem.

A call's operands are those in which it is linear, or its first guess, and then the *fixed* ones:
all that the user's functions close over. Each of its bodies takes those last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from graphc import ir
from graphc.derive.reverse import transpose
from graphc.derive.ruled_calls import BaseRule, Purposes, kept, reached, tangents_at
from graphc.derive.rules import are_linear, only_along
from graphc.ir import Body, MaybeNodes, Node
from graphc_runtime.errors import UnsupportedError, user_line


def closed_over(*graphs: tuple[Sequence[Node], Sequence[Node]]) -> tuple[list[Body], list[Node]]:
    """For each pair of variables and outputs, a body. Each also takes the nodes that come second:
    what any of them reads that depends on none of its variables."""
    found = (ir.free_values(ys, own, set(ir.dependents(ys, own))) for own, ys in graphs)
    fixed = list(dict.fromkeys(x for each in found for x in each))
    return [Body.of([*own, *fixed], outputs) for own, outputs in graphs], fixed


def transposed(
    variables: Sequence[Node], outputs: Sequence[Node], seeds: Sequence[Node]
) -> list[Node] | None:
    """The transpose of a graph, or None if its form does not show it to be linear."""
    if not are_linear(outputs, variables):
        return None
    others = {x: ir.variable_like(x) for x in variables}
    return transpose(only_along(outputs, others), seeds, list(others.values()))


def _body_transposed(body: Body, seeds: Sequence[Node], fixed: Sequence[Node]) -> list[Node] | None:
    own = [ir.variable_like(x) for x in body.parameters[: len(body.parameters) - len(fixed)]]
    return transposed(own, body.at([*own, *fixed])[: len(seeds)], seeds)


@dataclass(frozen=True, repr=False)
class _Linear(BaseRule):
    count: int  # of the operands in which it is linear

    def simplified(self, call: Node) -> list[Node] | None:
        is_zero = all(map(ir.is_zero, call.operands[: self.count]))
        return [ir.full(0, *each) for each in call.members] if is_zero else None

    def on(self, given: MaybeNodes, call: Node, like: Sequence[Node]) -> list[Node]:
        """The map of derivatives. If all their entries were discarded, so are the results."""
        linear = [t or ir.zeros_like(x) for t, x in zip(given[: self.count], like, strict=False)]
        found = ir.ruled_call(self, [*linear, *call.operands[self.count :]], ir.results(call))
        return [kept(reached(linear), y) for y in found]


@dataclass(frozen=True, repr=False)
class _OneWay(_Linear):
    """The user has given the map one way round. In the fixed operands, that is differentiated."""

    body: Body

    def tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        def opened(operands: list[Node]) -> list[Node]:
            return self.values(Node(call.op, tuple(operands), call.params), {})

        terms, others = [self.on(given, call, call.operands)], given[self.count :]
        if any(others):
            terms.append(tangents_at(opened, call.operands, [*[None] * self.count, *others]))
        return [
            ir.add_terms(each) if each[0].has_floats else None for each in zip(*terms, strict=True)
        ]


@dataclass(frozen=True, repr=False)
class Iterative(_OneWay):
    """A map that is linear by the user's word, though its form does not show it."""

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        return self.body.at(call.operands)

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int]) -> dict[int, Node]:
        raise UnsupportedError(
            f"{self.name}: reverse mode cannot transpose it, since it iterates in a way that is "
            "not linear in form. Write the solve with `gc.custom_linear_solve`, `gc.solvers.cg` or "
            "`gc.solvers.gmres`, or pass mode='forward'.",
            ir.origin_of(call),
        )


@dataclass(frozen=True, repr=False)
class Backward(_OneWay):
    """The body is the transpose, which need not be linear: it may clip a gradient. So each call
    gets its own cotangent: it is merged with no other, and stays in its loop."""

    identity: object = field(default_factory=object)
    is_pinned = True

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        found = _body_transposed(
            self.body, call.operands[: self.count], call.operands[self.count :]
        )
        if found is None:
            raise UnsupportedError(
                f"{self.name}: forward mode needs the transpose of the backward rule, but that is "
                "not linear in the cotangent, or iterates. Pass mode='reverse'; but a function "
                "that a solver takes always needs forward mode. If the rule solves a linear "
                "system, use `gc.custom_linear_solve` in it.",
                ir.origin_of(call) or user_line(),
            )
        return found

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int]) -> dict[int, Node]:
        own = list(map(ir.variable_like, ir.results(call)))
        shares = self.body.at([*own, *call.operands[self.count :]])
        given = {x: t or ir.zeros_like(x) for x, t in zip(own, seeds, strict=True)}
        found = only_along(shares, given) if are_linear(shares, own) else None
        found = found or [kept(reached(seeds), y) for y in ir.substitute(shares, given)]
        return {i: found[i] for i in linear if i < self.count}


class System(NamedTuple):
    operator: Body
    solve: Body  # it may give more than the solution


@dataclass(frozen=True, repr=False)
class LinearSolve(_Linear):
    """`A x = b` gives `A dx = db - dA x`, so each derivative is one more solve."""

    system: System
    transpose: System | None  # if None, it comes from the form of `system`
    first: Body | None = None  # a solve for this right side alone, as from a first guess

    def simplified(self, call: Node) -> list[Node] | None:
        return super().simplified(call) if len(call.members) == self.count else None

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        return (self.first or self.system.solve).at(call.operands)[: len(call.members)]

    def tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        x, fixed = ir.results(call)[: self.count], call.operands[self.count :]
        moved = _shift(self.system.operator, x, fixed, given[self.count :])
        pairs = zip(given, moved, strict=False)
        sides = [ir.combine([(1.0, t or ir.zeros_like(y)), (-1.0, y)]) for t, y in pairs]
        return _padded(replace(self, first=None)._solved(sides, fixed), call)

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int]) -> dict[int, Node]:
        sides = [
            t or ir.zeros_like(b) for t, b in zip(seeds[: self.count], call.operands, strict=False)
        ]
        system = self.transpose or System(*(self._flipped(x, call) for x in self.system))
        rule = replace(self, system=system, transpose=self.system, first=None)
        found = rule._solved(sides, call.operands[self.count :])
        return {i: found[i] for i in linear if i < self.count}

    def _solved(self, sides: list[Node], fixed: Sequence[Node]) -> list[Node]:
        return [kept(reached(sides), y) for y in ir.ruled_call(self, [*sides, *fixed], sides)]

    def _flipped(self, body: Body, call: Node) -> Body:
        own = list(map(ir.variable_like, call.operands))
        if (found := _body_transposed(body, own[: self.count], own[self.count :])) is None:
            raise UnsupportedError(
                f"{self.name}: reverse mode needs the transposed system, and cannot make it from a "
                "function that iterates. Give `gc.custom_linear_solve` a `transpose_solve` or "
                "`symmetric=True`, or solve with `gc.solvers.cg` or `gc.solvers.gmres`.",
                ir.origin_of(call),
            )
        return Body.of(own, found)


@dataclass(frozen=True, repr=False)
class Root(BaseRule):
    """`f(x, p) = 0` gives `f_x dx = -f_p dp`. The first guess has no part in that."""

    count: int  # of the arrays in x
    residual: Body
    solve: Body  # from the first guess; it may give more than x
    inverse: Body  # of f_x: it takes all that `solve` gives, and a right side

    def values(self, call: Node, purposes: Purposes) -> list[Node]:
        return self.solve.at(call.operands)

    def tangents(self, call: Node, given: MaybeNodes) -> MaybeNodes:
        x, fixed = ir.results(call)[: self.count], call.operands[self.count :]
        sides = [ir.times(-1.0, y) for y in _shift(self.residual, x, fixed, given[self.count :])]
        own = list(map(ir.variable_like, sides))
        solved = self.inverse.at([*ir.results(call), *own, *fixed])
        return _padded(only_along(solved, dict(zip(own, sides, strict=True))), call)


def _shift(body: Body, x: list[Node], fixed: Sequence[Node], given: MaybeNodes) -> list[Node]:
    """How the body changes with the fixed operands, while x is held."""
    return tangents_at(lambda own: body.at([*x, *own]), fixed, given)


def _padded(tangents: list[Node], call: Node) -> MaybeNodes:
    """What a solver gives beside the solution has no derivative."""
    return [*tangents, *[None] * (len(call.members) - len(tangents))]
