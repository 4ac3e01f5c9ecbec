"""Primitives that have their first operand's value and another derivative."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from graphc.ir.node import MIXED, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.arithmetic import Differentiable, unchanged
from graphc.ir.ops.elementwise import Elementwise
from graphc.ir.types import Type
from graphc.ir.walk import dependents, with_bodies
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

    def silenced(self) -> TangentRule:
        """The rule with one more operand, a predicate. Where that is false, it does not fail."""


class CustomRule(Primitive):
    """One result of a call. The operands are its value and then all that the rule reads, so that
    substitution reaches them."""

    class Params(NamedTuple):
        rule: TangentRule
        position: int  # of the result
        batch_axes: int = (
            0  # the leading ones, which come from batching; of others nothing is known
        )

    transparent = True

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, operands[0].shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return values[0]

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        rule: TangentRule = node.params.rule
        if not any(tangents[1:]):
            return None
        return rule.tangent(node.params.position, node.operands[1:], tangents[1:])

    def cotangents(self, node: Node, cotangent: Node, positions: list[int]) -> dict[int, Node]:
        rule: TangentRule = node.params.rule
        return rule.transposed(node, cotangent, positions)

    def differentiable_operands(self, node: Node) -> list[Node]:
        return [x for x in node.operands[1:] if x.has_floats]

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        rule, position, batch_axes = node.params
        return self.apply(operands, self.Params(rule.batched(size), position, batch_axes + 1))

    def mask_sources(self, node: Node) -> Operands:
        return node.operands[:1]

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0]

    def is_pinned(self, node: Node) -> bool:
        return bool(node.params.rule.is_reverse)

    def is_singular(self, node: Node) -> bool:
        return True

    has_users_rule = is_singular

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        count = node.params.batch_axes
        return [[*range(count), *[MIXED] * x.ndim][: x.ndim] for x in (*node.operands, node)]


class StopGradient(Elementwise):
    def has_users_rule(self, node: Node) -> bool:
        return True


# fmt: off
CUSTOM_RULE = CustomRule("custom_rule")
STOP_GRADIENT = StopGradient(
    "stop_gradient", lambda x: x, spelling="{0}", kinds="bif", cost=0, transparent=True)
# With the derivative of its second operand. For a shift on which the final result does not depend.
SURROGATE = Differentiable(
    "surrogate", lambda value, _: value, None, unchanged,
    spelling="{0}", cost=0, transparent=True, piecewise_linear=True)
# fmt: on


def derivatives_commute(outputs: Iterable[Node], variables: Collection[Node]) -> bool:
    """Whether mixed partials are sure to be equal. A rule need not be any function's derivative."""
    return not any(x.op.has_users_rule(x) for x in with_bodies(dependents(outputs, variables)))
