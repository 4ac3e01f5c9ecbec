"""`custom_linear_solve` and `custom_root`: the user's own solvers, differentiated by the implicit
function theorem. They have JAX's signatures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphc import ir
from graphc.api import writes
from graphc.api.real_trees import flatten_reals, has_complex
from graphc.api.staging import (
    Function,
    TransformContext,
    Tree,
    matching,
    require_float,
    to_tree,
    wraps,
)
from graphc.api.transforms import jvp
from graphc.derive.linear_calls import LinearSolve, Root, System, closed_over, transposed
from graphc.derive.rules import are_linear, iterates
from graphc.ir import Node
from graphc.tracing import Array
from graphc_runtime.errors import ArgumentError, user_line
from graphc_runtime.trees import Structure, flatten, tree_map

__all__ = ["custom_linear_solve", "custom_root"]


def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, whose derivatives are those of the x for which `matvec(x)` is `b`.

    Reverse mode solves the transposed system. It uses `transpose_solve(vecmat, b)` for that, or
    `solve` if the system is `symmetric`. A solve that does not iterate needs neither. With
    `has_aux`, each solve gives a pair, and the second part has no derivative. Neither `vecmat` nor
    `symmetric` conjugates a complex matrix.
    """
    if has_complex(flatten_reals(b)[1]) and (transpose_solve or symmetric):
        transpose_solve, symmetric = _for_adjoint(transpose_solve or solve, has_aux), False
    return linear_solve(
        "custom_linear_solve", matvec, b, solve, transpose_solve, symmetric, has_aux
    )


def _for_adjoint(solve: Function, has_aux: bool) -> Function:
    """On real and imaginary parts, the transpose of a complex matrix is its conjugate transpose."""

    def conjugate(tree: Any) -> Any:
        return tree_map(np.conj, tree)

    def conjugated(adjoint: Function, b: Any) -> Any:
        found = solve(lambda v: conjugate(adjoint(conjugate(v))), conjugate(b))
        return (conjugate(found[0]), *found[1:]) if has_aux else conjugate(found)

    return conjugated


def linear_solve(
    name: str,
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
    first: Function | None = None,
) -> Any:
    """If there is a `first`, it solves for `b` itself, and `solve` only for derivatives."""
    context = TransformContext(name, b)
    sides = _held(context, b, "b")
    wraps(matvec, name)

    def solving(solver: Function, operator: Graph) -> Graph:
        wraps(solver, name)
        return traced(f"{name}: the solution", lambda b: solver(operator, b), [sides], has_aux)

    operator = traced(f"{name}: matvec", matvec, [sides])
    if not (are_linear(operator.outputs, operator.own) or iterates(operator.outputs, operator.own)):
        raise ArgumentError(
            f"{name}: expected matvec to be linear: a sum of terms, each with the vector as a "
            "factor once. Move a constant term to the right side."
        )
    graphs = [operator, solution := solving(solve, operator)]
    if symmetric:
        graphs += [operator, solving(transpose_solve, operator) if transpose_solve else solution]
    elif transpose_solve and (outputs := transposed(operator.own, operator.outputs, operator.own)):
        graphs += [vecmat := replace(operator, outputs=outputs), solving(transpose_solve, vecmat)]
    extra = [solving(first, operator)] if first else []
    bodies, fixed = closed_over(*((x.own, x.outputs) for x in (*graphs, *extra)))
    transpose = System(*bodies[2:4]) if graphs[2:] else None
    rule = LinearSolve(
        name, len(sides.nodes), System(*bodies[:2]), transpose, *bodies[len(graphs) :]
    )
    return _results(context, rule, [*sides.nodes, *fixed], solution)


def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """`solve(f, initial_guess)`, whose derivatives are those of the x for which `f(x)` is zero.

    `tangent_solve(g, y)` gives the x for which `g(x)` is `y`, where `g` is `f`'s linearisation at
    the root. With `has_aux`, `solve` gives a pair, and the second part has no derivative.
    """
    return implicit_root("custom_root", f, initial_guess, solve, tangent_solve, has_aux)


def implicit_root(
    name: str,
    f: Function,
    guess: Any,
    solve: Function,
    tangent_solve: Function,
    has_aux: bool = False,
    validity: Function = lambda aux: 1.0,
) -> Any:
    """`validity(aux)` is a factor for the derivatives: 1, or NaN if there are none."""
    wraps(f, name), wraps(solve, name), wraps(tangent_solve, name)
    context = TransformContext(name, guess)
    start = _held(context, guess, "initial_guess")
    residual = traced(f"{name}: f", f, [start])

    def inverse(found: Any, b: Any) -> Any:
        """A linear problem's derivative does not read x, but must fail if that has."""
        x, aux = found if has_aux else (found, None)
        has_failed = np.stack([np.isnan(y).any() for y in flatten(x)[0]]).any()
        factor = np.where(has_failed, np.nan, validity(aux))
        slopes = linear_solve(
            f"{name}: tangent_solve", lambda u: jvp(residual, (x,), (u,))[1], b, tangent_solve
        )
        return tree_map(lambda y: y * factor.astype(y.real.dtype), slopes)

    solution = traced(f"{name}: the solution", lambda x: solve(residual, x), [start], has_aux)
    graphs = (
        residual,
        solution,
        traced(name, inverse, [Tree(solution.outputs, solution.result), start]),
    )
    bodies, fixed = closed_over(*((x.own, x.outputs) for x in graphs))
    rule = Root(name, len(start.nodes), *bodies)
    return _results(context, rule, [*start.nodes, *fixed], solution)


@dataclass(frozen=True)
class Graph:
    """A function that has been traced on variables. A call puts values in their place."""

    own: list[Node]
    outputs: list[Node]
    arguments: Structure
    result: Structure

    def __call__(self, *args: Any) -> Any:
        given = matching(Tree(self.own, self.arguments), args, "args")
        found = ir.substitute(self.outputs, dict(zip(self.own, given.values(), strict=True)))
        return self.result.build(map(Array, found))


def traced(name: str, f: Function, like: Sequence[Tree], has_aux: bool = False) -> Graph:
    """`f` on trees of these types. It must give one like the last."""
    own = [[ir.variable_like(x, "argument") for x in tree.nodes] for tree in like]
    args = tuple(tree.structure.build(map(Array, x)) for tree, x in zip(like, own, strict=True))
    result = writes.call(name, f, args)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise ArgumentError(f"{name}: expected a pair (x, aux), since has_aux is set.")
    x = matching(like[-1], result[0] if has_aux else result, name)
    result = like[-1].structure.build(map(Array, x.values())), *(result[1:] if has_aux else ())
    outputs, structure = to_tree(result if has_aux else result[0], name)
    return Graph([x for each in own for x in each], outputs, flatten_reals(args)[1], structure)


def _held(context: TransformContext, tree: Any, name: str) -> Tree:
    leaves, structure = flatten_reals(tree)
    paths = structure.paths(f"{context.name}: {name}")
    if not leaves:
        raise ArgumentError(f"{context.name}: expected some arrays as {name}, got {tree!r}.")
    return Tree(list(map(require_float, map(context.hold, leaves, paths), paths)), structure)


def _results(
    context: TransformContext, rule: ir.CallRule, operands: list[Node], like: Graph
) -> Any:
    found = [ir.set_origin(y, user_line()) for y in ir.ruled_call(rule, operands, like.outputs)]
    return context.finish(like.result.build(found))
