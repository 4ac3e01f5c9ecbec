"""A call whose derivatives do not come from its body, as a solver's do not.

All that is known of it is in a *rule*, which `derive` supplies. The call stays closed while
derivatives are taken, so none is taken through a solver's iterations. Finishing then opens it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from graphc.ir.evaluator import evaluate
from graphc.ir.node import MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.leaves import full, is_zero, variable_like
from graphc.ir.ops.tuples import PACK, results
from graphc.ir.types import ArrayType, TupleType, Type
from graphc.ir.walk import assumptions
from graphc_runtime.dtypes import Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Polynomial, Size


class CallRule(Protocol):
    """Rules that mean the same are equal, so that their calls are interned."""

    @property
    def core(self) -> Any:
        """The rule inside any wrappers, which says whether it `is_pinned`."""

    def nodes(self) -> list[Node]:
        """Those of the user's functions that it holds."""

    def simplified(self, call: Node, /) -> list[Node] | None:
        """Its results from a simpler call or none, if there is such a way."""

    def note(self, purposes: dict[Any, Any], /) -> None:
        """Record what it needs of other rules that are opened together with it."""

    def values(self, call: Node, purposes: dict[Any, Any], /) -> list[Node]:
        """Its results, from other primitives."""

    def tangents(self, call: Node, given: MaybeNodes, /) -> MaybeNodes:
        """Those of its results."""

    def cotangents(self, call: Node, seeds: MaybeNodes, linear: list[int], /) -> dict[int, Node]:
        """Those of the operands in which it is linear, from those of its results."""

    def batched(self, call: Node, operands: list[Node], size: Size, /) -> list[Node]:
        """Its results for operands that all have a new first axis."""

    def silenced(self, call: Node, predicate: Node, /) -> list[Node]:
        """The same where the predicate holds. Elsewhere neither it nor its derivatives fail."""


class RuledCall(Primitive):
    class Params(NamedTuple):
        rule: CallRule
        types: tuple[ArrayType, ...]

    folds = False

    def infer(self, operands: Operands, params: Any) -> Type:
        return TupleType(params.types)

    def simplify(self, node: Node) -> Node | None:
        found = node.params.rule.simplified(node)
        return PACK(*found) if found else None

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        variables = tuple(map(variable_like, node.operands))
        outputs = node.params.rule.values(Node(self, variables, node.params), {})
        return tuple(evaluate(outputs, dict(zip(variables, values, strict=True)), sizes))

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        return assumptions(node.params.rule.nodes())

    def named_sizes(self, node: Node) -> list[Polynomial]:
        return [size for x in node.params.rule.nodes() for size in x.op.named_sizes(x)]

    def is_pinned(self, node: Node) -> bool:
        return bool(node.params.rule.core.is_pinned)

    def may_fail(self, node: Node) -> bool:
        return True

    is_singular = has_users_rule = may_fail

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        found = node.params.rule.tangents(node, tangents)
        pairs = zip(found, node.members, strict=True)
        return PACK(*(t or full(0, *like) for t, like in pairs)) if any(found) else None

    def cotangents(self, node: Node, cotangent: Node, positions: list[int]) -> dict[int, Node]:
        rule: CallRule = node.params.rule
        seeds = [None if is_zero(y) else y for y in results(cotangent)]
        return rule.cotangents(node, seeds, positions) if any(seeds) else {}

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return PACK(*node.params.rule.batched(node, operands, size))


RULED_CALL = RuledCall("ruled_call")


def ruled_call(rule: CallRule, operands: Operands, like: Sequence[Node]) -> list[Node]:
    """The results, which have the types of `like`."""
    return results(RULED_CALL(*operands, rule=rule, types=tuple((y.dtype, y.shape) for y in like)))
