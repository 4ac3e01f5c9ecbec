"""What moving an operation up through a graph takes, when that operation removes an axis."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from graphc import ir
from graphc.ir import Node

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


def is_rebuildable(node: Node) -> bool:
    """Whether `without_axis` knows the node's primitive."""
    layouts = (ir.TRANSPOSE, ir.RESHAPE, ir.SLICE, ir.PAD, ir.CONCATENATE)
    return node.op in layouts or isinstance(node.op, ir.Elementwise | ir.Reduction)


def without_axis(node: Node, axis: int, operands: Sequence[Node], shape: Sequence[object]) -> Node:
    """The node's operation on operands that have lost what passes to `axis`. The result is to
    have the node's axes, but for that one, with the sizes in `shape`."""
    passing = ir.passing_axes(node, axis)
    assert passing and passing[0] is not None
    lost, params = passing[0], node.params
    if node.op is ir.TRANSPOSE or isinstance(node.op, ir.Reduction):
        params = tuple(other - (other > lost) for other in params if other != lost)
    elif node.op is ir.RESHAPE:
        params = (*shape[:axis], *shape[axis + 1 :])
    elif not isinstance(node.op, ir.Elementwise):
        params = (params[0] - (params[0] > axis), *params[1:])
    return ir.inherit_origin(node.op.apply(operands, params), node)
