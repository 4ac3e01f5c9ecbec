"""Derivatives of functions over trees, with JAX's signatures."""

from collections.abc import Callable, Sequence
from typing import Any

from graphc import derive, ir
from graphc.api import growth
from graphc.api.real_trees import flatten_reals, has_complex
from graphc.api.staging import Function, TransformContext, Tree, matching, scalar, to_tree, wraps
from graphc.tracing import Array, is_tracing, is_weak, to_node
from graphc.tracing.operands import to_int
from graphc_runtime.components import labelled
from graphc_runtime.errors import ArgumentError, DTypeError
from graphc_runtime.trees import Labels, flatten

__all__ = ["grad", "hessian", "jacobian", "jvp", "stop_gradient", "value_and_grad", "vjp"]

Argnums = int | Sequence[int]


def grad(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, *, mode: str = "auto"
) -> Function:
    """The function that gives the gradient of `fun`, whose result is a scalar."""
    derive.check_mode(mode)
    return derivative_of(
        "grad", fun, argnums, has_aux, lambda y, x: _gradient(y, x, mode, "grad"), mode
    )


def value_and_grad(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, *, mode: str = "auto"
) -> Function:
    """The function that gives `(value, gradient)`, or `((value, aux), gradient)`."""
    derive.check_mode(mode)

    @wraps(fun, "value_and_grad")
    def both(*args: Any, **kwargs: Any) -> Any:
        context = TransformContext("value_and_grad", (args, kwargs))
        args, variables = with_variables(context, args, argnums)
        result, aux = context.call(fun, args, kwargs, has_aux)
        value = scalar(result, context.name)
        gradient = _gradient(value, variables, mode, context.name)
        return context.derivative(((value, aux) if has_aux else value, gradient), result)

    return both


def jacobian(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    mode: str = "auto",
    holomorphic: bool = False,
) -> Function:
    """The function that gives, for each array of the result, a tree like the argument's.

    Each block has the result's axes and then the argument's. If both are complex, you must promise
    that `fun` is `holomorphic`.
    """
    derive.check_mode(mode)

    def blocks(result: Any, variables: Tree) -> Any:
        outputs = to_tree(result, "jacobian: result")
        variables = _for_blocks("jacobian", outputs, variables, holomorphic)
        rows = derive.jacobians(outputs.nodes, variables.nodes, mode)
        return _nested(rows, outputs, variables)

    return derivative_of("jacobian", fun, argnums, has_aux, blocks, mode)


def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, *, holomorphic: bool = False
) -> Function:
    """The function that gives the Jacobian of the Jacobian of `fun`."""

    def blocks(result: Any, variables: Tree) -> Any:
        outputs = to_tree(result, "hessian: result")
        variables = _for_blocks("hessian", outputs, variables, holomorphic)
        squares = [derive.hessians(output, variables.nodes) for output in outputs.nodes]
        return _nested(squares, outputs, variables, variables)

    return derivative_of("hessian", fun, argnums, has_aux, blocks)


def jvp(fun: Function, primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and how it changes along `tangents`; then `aux`, if there is one."""
    wraps(fun, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("jvp: expected the primals and tangents as tuples, such as `(x,)`.")
    context = TransformContext("jvp", (primals, tangents))
    args, variables = context.fresh(tuple(primals), "primals")
    steps = matching(variables, tuple(tangents), "jvp: tangents", context.hold)
    result, aux = context.call(fun, args, {}, has_aux)
    outputs = to_tree(result, "jvp: result")
    slopes = derive.tangents(outputs.nodes, dict(zip(variables.nodes, steps.values(), strict=True)))
    pair = (outputs.structure.build(outputs.nodes), outputs.structure.build(slopes))
    return context.derivative((*pair, aux) if has_aux else pair, result)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)` and its pullback; then `aux`, if there is one.

    The pullback takes a seed like the result, and gives a gradient for each primal.
    """
    wraps(fun, "vjp")
    context = TransformContext("vjp", primals)
    args, variables = context.fresh(primals, "primals")
    result, aux = context.call(fun, args, {}, has_aux)
    outputs = to_tree(result, "vjp: result")

    def pullback(seed: Any) -> Any:
        later = context.resumed(seed)
        seeds = matching(outputs, seed, "vjp: seed", later.hold)
        floating = [outputs.nodes[place] for place in seeds]
        gradients = derive.adjoints(floating, list(seeds.values()), variables.nodes)
        return later.derivative(variables.structure.build(gradients), result)

    value, aux = context.finish((outputs.structure.build(outputs.nodes), aux))
    return (value, pullback, aux) if has_aux else (value, pullback)


def stop_gradient(x: Any) -> Any:
    """The same values, as constants to every derivative."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Array) and not is_tracing():
            return leaf
        return Array(ir.STOP_GRADIENT(to_node(leaf, "stop_gradient")), is_weak(leaf))

    leaves, structure = flatten(x)
    return structure.build(map(stopped, leaves))


def derivative_of(
    name: str,
    fun: Function,
    argnums: Argnums,
    has_aux: bool,
    rule: Callable[[Any, Tree], Any],
    mode: str = "auto",
) -> Function:
    """The function that gives `rule(fun's result, the variables)`."""

    @wraps(fun, name)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        context = TransformContext(name, (args, kwargs))
        args, variables = with_variables(context, args, argnums)
        with growth.level(name, mode) as level:
            result, aux = context.call(fun, args, kwargs, has_aux)
            derived = rule(result, variables)
            level.check(derived)
        return context.derivative((derived, aux) if has_aux else derived, result)

    return derivative


def _for_blocks(name: str, outputs: Tree, variables: Tree, holomorphic: bool) -> Tree:
    """The variables of a Jacobian or a Hessian. A block has room for one complex side, and the
    derivative of a holomorphic function is that in the real part."""
    if holomorphic:
        leaves, structure = flatten(variables.structure.build(variables.nodes))
        return Tree([ir.parts(x)[0] for x in leaves], structure)
    if has_complex(variables.structure) and (name == "hessian" or has_complex(outputs.structure)):
        raise DTypeError(
            f"{name}: in a complex argument, it has more entries than one complex array holds. "
            "Pass holomorphic=True if the function is so, or else make the real and the imaginary "
            "part two arguments."
        )
    return variables


def _nested(blocks: Any, *trees: Tree, labels: Labels = ()) -> Any:
    """Each tree in every leaf of the one before. The names of Components go to the blocks' axes."""
    if not trees:
        return labelled(blocks, labels)
    pairs = zip(blocks, trees[0].labels(), strict=True)
    inner = (_nested(block, *trees[1:], labels=labels + more) for block, more in pairs)
    return trees[0].structure.unlabelled().build(inner)


def _gradient(result: Any, variables: Tree, mode: str, name: str) -> Any:
    y = scalar(result, name)
    gradients = derive.gradients([y], [ir.full_like(y, 1)], variables.nodes, mode)
    return variables.structure.build(gradients)


def with_variables(
    context: TransformContext, args: Any, argnums: Argnums
) -> tuple[tuple[Any, ...], Tree]:
    """The arguments with fresh variables at `argnums`, and the tree that a derivative has."""
    numbers = argnums if isinstance(argnums, Sequence) else [argnums]
    places = [to_int(number, f"{context.name}: argnums") for number in numbers]
    if not all(-len(args) <= place < len(args) for place in places):
        raise ArgumentError(
            f"{context.name}: argnums is {argnums}, but got {len(args)} positional arguments."
        )
    places, traced = [place % len(args) for place in places], list(args)
    for place in dict.fromkeys(places):
        traced[place] = context.fresh(args[place], f"args[{place}]")[0]
    chosen = tuple(traced[place] for place in places)
    arrays, structure = flatten_reals(chosen if isinstance(argnums, Sequence) else chosen[0])
    return tuple(traced), Tree([array._node for array in arrays], structure)
