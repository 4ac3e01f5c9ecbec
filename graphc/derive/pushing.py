"""What moving an operation up through a graph takes, when that operation removes an axis."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from graphc import ir
from graphc.ir import Node
from graphc_runtime.sizes import Shape

Request = TypeVar("Request", bound=Hashable)


class Recipe(NamedTuple):
    """How to meet a request: `build` takes the answers to the requests in `needs`."""

    needs: Sequence[Hashable]
    build: Callable[..., Node]


def solve(requests: Sequence[Request], recipe: Callable[[Request], Recipe]) -> list[Node]:
    """Meet the requests, and each that they lead to once, without recursion."""
    answers: dict[Hashable, Node] = {}
    recipes: dict[Hashable, Recipe] = {}
    pending = list(requests)
    while pending:
        request = pending[-1]
        if request not in recipes:
            recipes[request] = recipe(request)
        needs, build = recipes[request]
        if missing := [need for need in needs if need not in answers]:
            pending += missing  # type: ignore[arg-type]
        elif pending.pop() not in answers:
            answers[request] = build(*(answers[need] for need in needs))
    return [answers[request] for request in requests]


def without_axis(node: Node, axis: int, operands: Sequence[Node], shape: Shape) -> Node:
    """The node's operation on operands that have lost what passes to `axis`. The result is to
    have the node's axes, but for that one, with the sizes in `shape`."""
    new = node.op.without_axes(node, (axis,), operands, ir.without(shape, [axis]))
    return ir.inherit_origin(new, node)
