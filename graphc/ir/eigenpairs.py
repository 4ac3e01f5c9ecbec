"""The symmetric eigenproblem.

Each pair's derivatives are written with that pair and its reduced resolvent alone. Those of the
other vectors never enter, so a simple eigenvalue is smooth at every order though others repeat.
The resolvent of one that repeats is NaN.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir.blockwise import Composite
from graphc.ir.factorisations import Factorisation, or_nan
from graphc.ir.node import Node, Params, Type
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Size

# A gap is known only to a rounding error of the largest eigenvalue. One that has lost this share of
# its digits counts as none, since dividing by it would give a finite number that means nothing.
LOST_DIGITS = 0.75


class Eigh(Factorisation):
    """From the lower triangle: an eigenvector in each of n rows, then the ascending values."""

    extra_rows = 1

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        def packed(a: Data) -> Data:
            eigenvalues, vectors = np.linalg.eigh(a)
            return np.concatenate([vectors.swapaxes(-1, -2), eigenvalues[..., None, :]], -2)

        *batch, n, _ = values[0].shape
        is_finite = np.isfinite(np.tril(values[0])).all((-2, -1), keepdims=True)
        result = or_nan(packed, np.where(is_finite, values[0], 0), (*batch, n + 1, n))
        return np.where(is_finite, result, np.nan)

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        (t,), axis = tangents, node.ndim - 2
        assert t is not None
        for_vectors, for_values = _changes(node.operands[0], t)
        return ir.concatenate([for_vectors, ir.stack([for_values], axis)], axis)

    def scratch(self, n: Size) -> tuple[Size, Size]:
        return 2 * n * n + 6 * n + 1, 5 * n + 3  # as LAPACK's syevd asks


class Resolvent(Composite):
    """Row i of the second operand, times the pseudo-inverse of the i-th eigenvalue less the matrix.

    It is linear in the rows, and its own transpose.
    """

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        a, rows = operands
        assert a.type == rows.type and a.shape[-2] == a.shape[-1]
        return rows.dtype, rows.shape

    def expand(self, node: Node) -> Node:
        a, rows = node.operands
        vectors, eigenvalues = _pairs(a)
        mixing = ir.MULTIPLY(_product(rows, "iq", vectors, "jq", "ij"), _inverse_gaps(eigenvalues))
        return _product(mixing, "ij", vectors, "jp", "ip")

    def of_derivative(self, a: Node, derivative: Node) -> Node:
        """Rows that were discarded stay zero, though their eigenvalues repeat."""
        weight, derivative = ir.split_weight(derivative)
        return ir.times(weight, ir.unless_discarded(derivative, self(a, derivative), a.ndim - 1))

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.of_derivative(node.operands[0], cotangent)

    def tangent(self, node: Node, tangents: list[Node | None]) -> Node | None:
        # The result y is fixed by (value - A) y = x - v (v . x) and v . y = 0.
        (a, rows), (for_a, for_rows) = node.operands, tangents
        if for_a is None:
            return for_rows and self.of_derivative(a, for_rows)
        (vectors, _), (for_vectors, for_values) = _pairs(a), _changes(a, for_a)

        def spread(x: Node) -> Node:
            return ir.repeat_along(x, a.shape, -1)

        forcing = [
            (1.0, ir.times_matrix(ir.from_lower(for_a), "pq", node, "ip", "iq")),
            (-1.0, ir.scale(spread(for_values), node)),
            (-1.0, ir.scale(for_vectors, spread(_product(vectors, "iq", rows, "iq", "i")))),
        ]
        forcing += [(1.0, for_rows)] if for_rows else []
        across = self.of_derivative(a, ir.combine(forcing))
        along = ir.scale(spread(ir.times_matrix(for_vectors, "iq", node, "iq", "i")), vectors)
        return ir.combine([(1.0, across), (-1.0, along)])


EIGH = Eigh("eigh")
RESOLVENT = Resolvent("resolvent")


def _pairs(a: Node) -> tuple[Node, Node]:
    """The eigenvectors, in rows, and the eigenvalues."""
    packed, axis, n = EIGH(a), a.ndim - 2, a.shape[-1]
    return ir.slice_axis(packed, axis, 0, n), ir.pick(packed, axis, n)


def _inverse_gaps(eigenvalues: Node) -> Node:
    """1 over each eigenvalue less each other one, and 0 on the diagonal."""
    shape, batch = (*eigenvalues.shape, eigenvalues.shape[-1]), range(eigenvalues.ndim - 1)
    gaps = ir.SUBTRACT(*(ir.repeat_along(eigenvalues, shape, axis) for axis in (-1, -2)))
    sizes = ir.pad(ir.ABSOLUTE(eigenvalues), len(batch), 0, shape[-1] + 1)  # never empty
    least = ir.times(float(np.finfo(gaps.dtype).eps) ** LOST_DIGITS, ir.MAX(sizes, [len(batch)]))
    is_apart = ir.LESS(ir.broadcast(least, shape, batch), ir.ABSOLUTE(gaps))
    gaps = ir.SELECT(is_apart, gaps, ir.full_like(gaps, np.nan))
    return ir.keep(ir.NOT(ir.on_diagonal(shape)), ir.DIVIDE(ir.full_like(gaps, 1), gaps))


def _changes(a: Node, change: Node) -> tuple[Node, Node]:
    """Those of the eigenvectors and of the eigenvalues, for a change in the lower triangle."""
    vectors, _ = _pairs(a)
    pushed = ir.times_matrix(ir.from_lower(change), "pq", vectors, "ip", "iq")
    return RESOLVENT.of_derivative(a, pushed), ir.times_matrix(pushed, "iq", vectors, "iq", "i")


def _product(x: Node, own: str, y: Node, other: str, result: str) -> Node:
    batch = range(x.ndim - 2)
    return ir.contract(x, [*batch, *own], y, [*batch, *other], [*batch, *result])
