"""A function of single numbers, applied to the eigenvalues or the singular values of a matrix.

The result is smooth wherever the function is, though values repeat and their vectors are not. So
no rule here goes through the vectors: each gives one of these primitives again.

The function may read more operands, its *arguments*, which have the batch's axes and then their
own. Its value may be an array, as its slope in such an argument is. The axes of that array follow
the batch in the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from graphc.ir.node import MaybeNodes, Node, Operands
from graphc.ir.ops.arithmetic import add_terms
from graphc.ir.ops.blockwise import Composite
from graphc.ir.ops.bodies import Body
from graphc.ir.ops.contraction import contract_derivative
from graphc.ir.ops.daleckii_krein import derivative_in_basis, terms_for
from graphc.ir.ops.eigh import EIGH
from graphc.ir.ops.elementwise import cast
from graphc.ir.ops.layout import broadcast
from graphc.ir.ops.matrices import from_lower, matrix_product, swap_last
from graphc.ir.ops.orientation import times_rows
from graphc.ir.ops.polar import POLAR, in_basis, out_of_basis
from graphc.ir.ops.reductions import SUM
from graphc.ir.ops.svd import SVD
from graphc.ir.ops.tuples import results
from graphc.ir.types import Type
from graphc.ir.walk import assumptions
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Polynomial, Shape


class ScalarFunction(Protocol):
    """It needs derivatives of a body, so `derive` supplies it."""

    @property
    def body(self) -> Body:
        """Its parameters are the number and then the arguments."""

    @property
    def shape(self) -> Shape:
        """That of its value."""

    def slope(self, position: int) -> ScalarFunction | None:
        """Its Jacobian in one of those parameters. None is zero."""

    def series(self, values: Node, arguments: Sequence[Node], terms: int) -> list[Node]:
        """A finished graph of so many Taylor coefficients at each value, and then of a bound on the
        rounding error in the first. The values' own axis comes last."""


class OnSpectrum(Composite):
    """Its parameters hold a `function`."""

    def assumptions(self, node: Node) -> list[Assumption]:
        return assumptions(node.params.function.body.nodes)

    def named_sizes(self, node: Node) -> list[Polynomial]:
        inner = [size for x in node.params.function.body.nodes for size in x.op.named_sizes(x)]
        return super().named_sizes(node) + inner

    def has_users_rule(self, node: Node) -> bool:
        return any(x.op.has_users_rule(x) for x in node.params.function.body.nodes)

    def may_fail(self, node: Node) -> bool:
        return any(x.op.may_fail(x) for x in node.params.function.body.nodes)


class MatrixFunction(OnSpectrum):
    """The function of a symmetric matrix, or its derivative along some directions, which need not
    be symmetric. The operands are the matrix, its eigenvectors in rows, its eigenvalues, the
    arguments and the directions. Only the matrix is asked how it changes, and only the vectors and
    values are asked what it is."""

    class Params(NamedTuple):
        function: ScalarFunction

    def infer(self, operands: Operands, params: Any) -> Type:
        a = operands[0]
        return a.dtype, (*a.shape[:-2], *params.function.shape, *a.shape[-2:])

    def simplify(self, node: Node) -> Node | None:
        """Directions commute, so one order of them lets like terms be collected."""
        fixed, directions = _split(node)
        ordered = sorted(directions, key=lambda x: x.sort_key)
        if ordered != directions:
            return self.apply([*fixed, *ordered], node.params)
        return super().simplify(node)

    def differentiable_operands(self, node: Node) -> list[Node]:
        return [x for x in (node.operands[0], *node.operands[3:]) if x.has_floats]

    def expand(self, node: Node) -> Node | None:
        (a, vectors, values, *arguments), directions = _split(node)
        terms = terms_for(len(directions)) if directions else 1
        *series, rounding = node.params.function.series(values, arguments, terms)
        vectors, values = _widened(vectors, 2, node.shape), _widened(values, 1, node.shape[:-1])
        if not directions:
            return matrix_product(times_rows(vectors, series[0]), "ip", vectors, "iq", "pq")
        if 0 in a.shape:
            return directions[0]
        turned = [in_basis(vectors, x) for x in directions]
        return out_of_basis(vectors, derivative_in_basis(values, series, rounding, turned))

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (fixed, directions), for_a = _split(node), tangents[0]

        def with_function(function: ScalarFunction) -> Node:
            shape = (*fixed[0].shape[:-2], *function.shape, *node.shape[-2:])
            return self(*fixed, *(_widened(x, 2, shape) for x in directions), function=function)

        def along(others: list[Node], last: Node) -> Node:
            return self.of_derivative(*fixed, *others, last, params=node.params)

        shares = _through_arguments(node, tangents[3 : len(fixed)], with_function, 2)
        shares.append(for_a and along(directions, _widened(for_a, 2, node.shape)))
        for i, t in enumerate(tangents[len(fixed) :]):
            shares.append(t and along(directions[:i] + directions[i + 1 :], t))
        return add_terms(shares)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        """The matrix is transposed too, since a later derivative may take it out of symmetry."""
        (a, *fixed), directions = _split(node)
        del directions[position - 1 - len(fixed)]
        operands = swap_last(a), *fixed, *map(swap_last, directions), cotangent
        return self.of_derivative(*operands, params=node.params)


class SpectralSum(OnSpectrum):
    """The function's sum over the eigenvalues of a lower triangle, or over the singular values of
    a tall matrix. The arguments follow that operand."""

    class Params(NamedTuple):
        function: ScalarFunction
        is_singular: bool = False

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, (*operands[0].shape[:-2], *params.function.shape)

    def expand(self, node: Node) -> Node | None:
        a, *arguments = node.operands
        values = spectrum(a, node.params.is_singular)[2]
        return SUM(node.params.function.series(values, arguments, 1)[0], [node.ndim])

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        (a, *arguments), (function, is_singular), for_a = node.operands, node.params, tangents[0]

        def with_function(function: ScalarFunction) -> Node:
            return self(*node.operands, function=function, is_singular=is_singular)

        shares = _through_arguments(node, tangents[1:], with_function, 0)
        if for_a and (slope := function.slope(0)):
            gradient = MATRIX_FUNCTION(*spectrum(a, is_singular), *arguments, function=slope)
            if is_singular:
                u = _widened(results(POLAR(a))[0], 2, (*node.shape, *a.shape[-2:]))
                gradient = matrix_product(u, "pk", gradient, "kq", "pq")
            change, axes = for_a if is_singular else from_lower(for_a), range(node.ndim)
            own = [*axes[: a.ndim - 2], *"pq"]
            shares.append(contract_derivative(change, own, gradient, [*axes, *"pq"], axes))
        return add_terms(shares)


MATRIX_FUNCTION = MatrixFunction("matrix_function")
SPECTRAL_SUM = SpectralSum("spectral_sum")


def spectrum(a: Node, is_singular: bool) -> list[Node]:
    """The first operands of `MATRIX_FUNCTION`, for the operand of `EIGH` or of `SVD`."""
    if not is_singular:
        return [from_lower(a), *results(EIGH(a))]
    _, values, right = results(SVD(a))
    return [results(POLAR(a))[1], right, values]


def _split(node: Node) -> tuple[list[Node], list[Node]]:
    """The operands before the directions, and those."""
    count = 2 + len(node.params.function.body.parameters)
    return list(node.operands[:count]), list(node.operands[count:])


def _widened(x: Node, block_axes: int, shape: Shape) -> Node:
    """With the axes that `shape` has before the blocks, and `x` lacks."""
    blocks = range(len(shape) - block_axes, len(shape))
    return broadcast(x, shape, [*range(x.ndim - block_axes), *blocks])


def _through_arguments(
    node: Node, tangents: MaybeNodes, apply: Callable[[ScalarFunction], Node], block_axes: int
) -> MaybeNodes:
    """The arguments' shares of the tangent. The node is linear in its function."""
    shares: MaybeNodes = []
    axes, batch_axes = range(node.ndim), node.operands[0].ndim - 2
    outer, blocks = axes[: node.ndim - block_axes], axes[node.ndim - block_axes :]
    for position, t in enumerate(tangents, 1):
        if t and (slope := node.params.function.slope(position)):
            own = range(node.ndim, node.ndim + t.ndim - batch_axes)
            labels = [*axes[:batch_axes], *own], apply(slope), [*outer, *own, *blocks]
            shares.append(contract_derivative(cast(t, node.dtype), *labels, axes))
    return shares
