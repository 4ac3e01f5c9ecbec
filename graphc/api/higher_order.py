"""Second and higher derivatives that have names of their own."""

from typing import Any

from graphc import derive, ir
from graphc.api.staging import Function, TransformContext, Tree, matching, scalar, to_tree, wraps
from graphc.api.transforms import Argnums, derivative_of
from graphc.tracing.operands import to_int
from graphc_runtime.errors import LimitError, OptionError

__all__ = ["hvp", "laplacian", "taylor"]

HIGHEST_ORDER = 100  # a graph grows with the square of the order, and its values with the factorial


def hvp(fun: Function) -> Function:
    """The function of `(x, v, *args)` that gives the Hessian of `fun(x, *args)` times `v`."""
    wraps(fun, "hvp")

    def product(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        context = TransformContext("hvp", (x, v, args, kwargs))
        x, variables = context.fresh(x, "x")
        directions = _directions(context, variables, v, "v")
        result = context.call(fun, (x, *args), kwargs)[0]
        y = scalar(result, "hvp")
        gradients = derive.gradients([y], [ir.full_like(y, 1)], variables.nodes, "auto")
        slopes = derive.tangents(gradients, directions)
        return context.derivative(variables.structure.build(slopes), result)

    return product


def laplacian(fun: Function, argnums: Argnums = 0) -> Function:
    """The function that gives, for each entry of `fun`'s result, the sum of its second derivatives
    in every entry of the arguments at `argnums`."""

    def sums(result: Any, variables: Tree) -> Any:
        outputs, distinct = to_tree(result, "laplacian: result"), dict.fromkeys(variables.nodes)
        return outputs.structure.build(derive.laplacians(outputs.nodes, list(distinct)))

    return derivative_of("laplacian", fun, argnums, False, sums)


def taylor(fun: Function, x: Any, direction: Any, order: int) -> list[Any]:
    """The derivatives 0 to `order` of `t -> fun(x + t * direction)`, at t = 0."""
    wraps(fun, "taylor")
    order = to_int(order, "taylor: order")
    if order < 0:
        raise OptionError(f"taylor: expected an order of 0 or more, got {order}.")
    if order > HIGHEST_ORDER:
        raise LimitError(f"taylor: expected an order of at most {HIGHEST_ORDER}, got {order}.")
    context = TransformContext("taylor", (x, direction))
    x, variables = context.fresh(x, "x")
    directions = _directions(context, variables, direction, "direction")
    result = context.call(fun, (x,), {})[0]
    outputs = to_tree(result, "taylor: result")
    series = [outputs.nodes]
    for _ in range(order):
        series.append(derive.tangents(series[-1], directions))
    derivatives: list[Any] = context.derivative(list(map(outputs.structure.build, series)), result)
    return derivatives


def _directions(
    context: TransformContext, variables: Tree, tree: Any, name: str
) -> dict[ir.Node, ir.Node]:
    steps = matching(variables, tree, f"{context.name}: {name}", context.hold)
    return dict(zip(variables.nodes, steps.values(), strict=True))
