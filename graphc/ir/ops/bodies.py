"""Bodies: the closed graphs that loops and calls run.

A body takes all that it needs as numbered parameters. Its nodes are interned like any others, so
two bodies that compute the same are equal, and so are two loops or calls that run them.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from graphc.ir.node import Kind, Node, Operands, Primitive
from graphc.ir.ops.conditions import followed_mask
from graphc.ir.ops.contraction import CONTRACTION, Factor
from graphc.ir.ops.hints import WITH_MASK
from graphc.ir.ops.layout import BROADCAST
from graphc.ir.ops.leaves import VARIABLE, variable_like
from graphc.ir.origins import current_origins, origin_of
from graphc.ir.types import Type
from graphc.ir.walk import (
    Rewrite,
    dependents,
    rebuild,
    rewrite,
    substitute,
    topological,
    with_bodies,
)
from graphc_runtime.dtypes import DType
from graphc_runtime.errors import Origin
from graphc_runtime.sizes import Shape


class Parameter(Primitive):
    class Params(NamedTuple):
        position: int
        dtype: DType
        shape: Shape

    kind, is_parameter = Kind.MAP, True

    def infer(self, operands: Operands, params: Any) -> Type:
        return params.dtype, params.shape


PARAMETER = Parameter("parameter")


def parameters_for(inputs: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(PARAMETER(position=i, dtype=x.dtype, shape=x.shape) for i, x in enumerate(inputs))


@dataclass(frozen=True, repr=False)
class Body:
    parameters: tuple[Node, ...]  # one for each operand
    outputs: tuple[Node, ...]
    # Other bodies may share its nodes, so it keeps their lines itself.
    origins: Mapping[Node, Origin] = field(compare=False)

    @classmethod
    def of(cls, inputs: Sequence[Node], outputs: Sequence[Node], *more: Any) -> Self:
        """The outputs as a function of the inputs, which must be all that they take from
        outside."""
        own = parameters_for(inputs)
        values = dict(zip(inputs, own, strict=True))
        inside, count = dependents(outputs, values)[::-1], len(outputs)
        closed = substitute([*outputs, *inside], values)
        pairs = zip(closed[count:], map(origin_of, inside), strict=True)
        return cls(own, tuple(closed[:count]), {x: y for x, y in pairs if y}, *more)

    def __repr__(self) -> str:
        return f"body {hash(tuple(output.sort_key for output in self.outputs)) % 16**6:06x}"

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Its own, and those of the bodies in it."""
        return list(with_bodies(topological(self.outputs)))

    def claim(self) -> None:
        """Give its nodes the lines that they have in this body."""
        current_origins().update(self.origins)

    def at(self, values: Sequence[Node]) -> list[Node]:
        """The outputs for these values of the parameters."""
        self.claim()
        return substitute(self.outputs, dict(zip(self.parameters, values, strict=True)))

    def opened(self) -> tuple[list[Node], list[Node]]:
        """A fresh variable for each parameter, and the outputs in terms of them."""
        variables = [variable_like(x, "parameter") for x in self.parameters]
        return variables, self.at(variables)


class WithBody(Primitive):
    """Its results come from running `params.body`. Its rules are in `derive`."""

    folds = False

    def body(self, node: Node) -> Any:
        return node.params.body


def rewrite_deeply(outputs: Sequence[Node], rule: Rewrite) -> list[Node]:
    """`rewrite`, inside bodies too. A replacement may read only what its node does."""

    @functools.cache
    def rewritten(body: Body) -> Body:
        return replace(body, outputs=tuple(rewrite(body.outputs, at_node)))

    def at_node(node: Node) -> Node | None:
        if body := node.op.body(node):
            return node.op.apply(node.operands, node.params._replace(body=rewritten(body)))
        return rule(node)

    return rewrite(outputs, at_node)


def free_values(outputs: Sequence[Node], own: Sequence[Node], inside: set[Node]) -> list[Node]:
    """The nodes that a body takes from outside, beside its `own` inputs."""
    found: dict[Node, None] = {}
    pending, seen = list(reversed(outputs)), set(own)
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        is_free = node.op is BROADCAST or bool(node.members) or not node.operands
        if node.op is VARIABLE or node.op is PARAMETER or not (is_free or node in inside):
            found[node] = None
        else:
            pending += reversed(node.operands)
    return list(found)


def keep_masks_inside(outputs: list[Node], body: set[Node]) -> tuple[list[Node], set[Node]]:
    """The outputs and the nodes of a body, in which each contraction can still read its masks: a
    derivative that it takes from outside would otherwise be a bare parameter."""
    new: dict[Node, Node] = {}
    hints: list[Node] = []
    for node in sorted(body, key=lambda node: node.serial):
        operands = [new.get(x, x) for x in node.operands]
        for side, kind in enumerate(node.params.factors if node.op is CONTRACTION else ()):
            x = node.operands[side]
            if (
                kind is not Factor.VALUE
                and x not in body
                and x.operands
                and (mask := followed_mask(x))
            ):
                operands[side] = WITH_MASK(x, mask)
                hints.append(operands[side])
        new[node] = rebuild(node, operands)
    if not hints:
        return outputs, body
    outputs, staying = [new.get(y, y) for y in outputs], [*new.values(), *hints]
    return outputs, {*dependents(outputs, staying), *staying}
