"""Primitives that have their first operand's value and another derivative. `finish` drops them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from graphc import ir
from graphc.ir.elementwise import Elementwise
from graphc.ir.node import Node, Params, Primitive, Type
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size


class TangentRule(Protocol):
    """A user's rule for one call of a function."""

    def tangent(
        self, position: int, arguments: Sequence[Node], tangents: Sequence[Node | None], /
    ) -> Node | None:
        """The tangent of the result at `position`."""

    def transposed(self, node: Node, cotangent: Node, linear: Sequence[int]) -> dict[int, Node]:
        """If a rule applied the function to tangents, the cotangents of those operands."""

    def batched(self, size: Size) -> TangentRule:
        """The rule for arguments and results that all have a new first axis."""


class CustomRule(Primitive):
    """One result of a call. The operands are its value and then all that the rule reads, so that
    substitution reaches them. `params` are the rule, the result's position, and how many leading
    axes come from batching; of the other axes nothing is known.
    """

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return operands[0].dtype, operands[0].shape

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        return values[0]

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        rule: TangentRule = node.params[0]
        if not any(tangents[1:]):
            return None
        return rule.tangent(node.params[1], node.operands[1:], tangents[1:])

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        rule, position, batch_axes = node.params
        return self.apply(operands, (rule.batched(size), position, batch_axes + 1))

    def has_own_rule(self, node: Node) -> bool:
        return True

    def mask_sources(self, node: Node) -> Sequence[Node]:
        return node.operands[:1]

    def live(self, node: Node, masks: list[Node | None]) -> Node | None:
        return masks[0]


CUSTOM_RULE = CustomRule("custom_rule")

# With the derivative of its second operand. For a shift on which the final result does not depend.
SURROGATE = Elementwise(
    "surrogate", lambda value, _: value, None, lambda t, *_: t, spelling="{0}", cost=0
)


def derivatives_commute(outputs: Iterable[Node], variables: Collection[Node]) -> bool:
    """Whether mixed partials are sure to be equal. A rule need not be any function's derivative."""
    return not any(node.op.has_own_rule(node) for node in ir.dependents(outputs, variables))
