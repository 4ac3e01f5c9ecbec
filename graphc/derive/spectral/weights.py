"""Reads a product of weights as one function of single numbers."""

import functools
from collections.abc import Hashable, Sequence

from graphc import ir
from graphc.derive.pushing import Recipe, solve
from graphc.derive.spectral.axes import (
    Labelled,
    Labels,
    NoMatch,
    SpectralAxes,
    before_reversal,
    decomposition_of,
)
from graphc.ir import Node
from graphc_runtime.sizes import Size, estimate, product

LARGEST_ARGUMENT = 64  # entries, since its slope takes a pass for each


class Weight:
    """Each labelled axis but the spectral one becomes a batch axis. Axes that are summed on the way
    to a weight have the label None, and stay in the function."""

    def __init__(
        self, weights: Sequence[Labelled], vectors: Sequence[Labelled], axes: SpectralAxes
    ) -> None:
        self._axes, self._arguments = axes, dict[Labelled, Node]()
        self._sources = {_source(x) for x in vectors}
        self.number = ir.variable("value", [*weights, *vectors][0].node.dtype, ())
        one = ir.full_like(self.number, 1)
        self.value = functools.reduce(ir.MULTIPLY, solve(weights, self._recipe), one)
        if len(self._sources) != 1:
            raise NoMatch
        ((op, self._matrix, (*self._own, _)),) = self._sources
        self.is_singular = op is ir.SVD
        self.batch: dict[Hashable, Size] = dict(zip(self._own, self._matrix.shape, strict=False))
        for x in self._arguments:
            self.batch |= {
                a: n for a, n in zip(x.labels, x.node.shape, strict=True) if a is not None
            }
        if len(set(self._own)) < len(self._own):
            raise NoMatch

    @property
    def copies(self) -> int:
        """For how many values of the arguments each matrix is taken."""
        return estimate(product(n for label, n in self.batch.items() if label not in self._own))

    def matrix(self) -> Node:
        """The operand of the decomposition, with all the batch's axes."""
        return self._batched(Labelled(self._matrix, (*self._own, None, None)))

    def arguments(self) -> list[Node]:
        return list(map(self._batched, self._arguments))

    def body(self, value: Node) -> ir.Body:
        return ir.Body.of([self.number, *self._arguments.values()], [value])

    def _batched(self, x: Labelled) -> Node:
        inner = {(None, axis): n for axis, n in enumerate(x.node.shape) if x.labels[axis] is None}
        labels = [(None, axis) if label is None else label for axis, label in enumerate(x.labels)]
        if len(set(labels)) < len(labels):
            raise NoMatch
        sizes: dict[Hashable, Size] = dict([*self.batch.items(), *inner.items()])
        return ir.align(x.node, labels, list(sizes), tuple(sizes.values()))

    def _recipe(self, x: Labelled) -> Recipe:
        node, labels = x
        dropped = tuple(axis for axis, label in enumerate(labels) if label is not None)
        shape = ir.without(node.shape, dropped)
        if not x.spectral_axes:
            if node.op is ir.CONSTANT and not dropped:
                return Recipe([], lambda: node)
            if estimate(product(shape)) > LARGEST_ARGUMENT:
                raise NoMatch
            self._arguments[x] = ir.variable("argument", node.dtype, shape)
            return Recipe([], lambda: self._arguments[x])
        if decomposition_of(node) and node.dtype == self.number.dtype and not shape:
            self._sources.add(_source(x))
            return Recipe([], lambda: self.number)
        if operand := before_reversal(x):
            return Recipe([operand], lambda y: y)
        passing = {axis: ir.passing_axes(node, axis) or [] for axis in dropped}
        if node in self._axes.variables or not (node.op.drops_axes and all(passing.values())):
            raise NoMatch

        def labels_of(position: int, operand: Node) -> Labels:
            known = {passing[axis][position]: labels[axis] for axis in dropped}
            return tuple(map(known.get, range(operand.ndim)))

        needs = [Labelled(y, labels_of(i, y)) for i, y in enumerate(node.operands)]
        return Recipe(needs, lambda *ys: node.op.without_axes(node, dropped, ys, shape))


def _source(result: Labelled) -> tuple[ir.Primitive, Node, Labels]:
    """Which values a result belongs to, and the labels of their axes."""
    (decomposition,) = result.node.operands
    return decomposition.op, decomposition.operands[0], result.labels[: decomposition.ndim + 1]
