"""Functions whose partial derivatives of every order are written down, not derived rule by rule.

Repeating a first-order rule can overflow, cancel or multiply zero by infinity where the derivative
itself is harmless. A `closed_form` node only counts how often each operand has been differentiated,
and gives way to a formula for that derivative once the graph is finished. So all modes agree.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.ir.node import MaybeNodes, Node
from graphc.ir.ops.arithmetic import Rule, add_terms, scale
from graphc.ir.ops.elementwise import Elementwise
from graphc.ir.ops.leaves import known_data

Orders = tuple[int, ...]  # one for each operand


class Derivatives:
    """Those of one function: `formula(orders, *operands)`, unless `vanishes(orders)`."""

    is_piecewise = False  # its formula has no case that holds everywhere

    def __init__(
        self,
        name: str,
        formula: Callable[..., Node],
        vanishes: Callable[[Orders], bool] = lambda orders: False,
        saturating: bool = False,
    ) -> None:
        self.name, self.formula, self.vanishes = name, formula, vanishes
        self.saturating = saturating

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Node) -> Node:
        return CLOSED_FORM(*operands, of=self, orders=(0,) * len(operands))

    def share(self, t: Node, operands: Sequence[Node], orders: Orders, place: int) -> Node | None:
        """What the tangent of the operand at `place` adds to that of a derivative."""
        raised = tuple(order + (i == place) for i, order in enumerate(orders))
        if self.vanishes(raised):
            return None
        return scale(t, CLOSED_FORM(*operands, of=self, orders=raised))

    def rule(self, place: int = 0) -> Rule:
        """For a row of the function table, which has the value."""
        return lambda t, y, *operands: self.share(t, operands, (0,) * len(operands), place)


class ClosedForm(Elementwise):
    class Params(NamedTuple):
        of: Derivatives
        orders: Orders

    singular = True
    kind = None

    def expand(self, node: Node) -> Node | None:
        derivatives: Derivatives = node.params.of
        return derivatives.formula(node.params.orders, *node.operands)

    def simplify(self, node: Node) -> Node | None:
        is_known = all(known_data(x) is not None for x in node.operands)
        return self.expand(node) if is_known else super().simplify(node)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (of, orders), xs = node.params, node.operands
        return add_terms(t and of.share(t, xs, orders, i) for i, t in enumerate(tangents))

    def differentiable_operands(self, node: Node) -> list[Node]:
        return list(node.operands)

    def saturates(self, node: Node) -> bool:
        return bool(node.params.of.saturating)

    def rule_name(self, node: Node) -> str:
        return str(node.params.of)


CLOSED_FORM = ClosedForm("closed_form", NotImplementedError)  # never evaluated
