"""Finds matrix functions that were spelled with `eigh` or `svd`, and gives them their derivatives.

In `(v * g(w)) @ v.T` and `sum(g(w))` the chain rule would divide by the gaps between eigenvalues,
though the whole is smooth. What such forms share is a sum over the spectral axis, of products in
which only weights and two vectors, or weights alone, vary along that axis. Such a sum is a matrix
function, or its trace, times the other factors. It keeps the value that the user's operations give,
and takes the derivatives of that form.
"""

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress

from graphc import ir
from graphc.derive.spectral.axes import (
    Labelled,
    Labels,
    NoMatch,
    Spectral,
    SpectralAxes,
    decomposition_of,
    holds_values,
)
from graphc.derive.spectral.entries import Entries
from graphc.derive.spectral.monomials import (
    Monomial,
    as_spectral,
    contracted,
    monomials,
    operands_of,
)
from graphc.derive.spectral.scalar_functions import Jacobian, ScalarFunction
from graphc.derive.spectral.weights import Weight
from graphc.ir import Node
from graphc.ir.ops.matrices import main_diagonal
from graphc.ir.ops.matrix_functions import MATRIX_FUNCTION, SPECTRAL_SUM, spectrum
from graphc.ir.ops.orientation import largest_in_rows
from graphc.ir.ops.polar import POLAR
from graphc_runtime.sizes import Size, estimate

# Each copy of a weight takes a matrix of its own, where the chain rule may need only a vector. So
# a form is left as it is if both its copies and the side of its matrix are more than this.
FEW = 8
NEAR = 1e-2  # to a factor's root, as a share of the largest value


def with_matrix_functions(
    outputs: Sequence[Node], variables: Collection[Node], jacobian: Jacobian
) -> list[Node]:
    """The same values. Only matrices that depend on the variables are looked at."""
    order = ir.dependents(outputs, variables)
    needed = set(outputs)  # a form that has been found is left under a surrogate
    for node in reversed(order):
        needed.update(node.op.differentiable_operands(node) if node in needed else ())
    axes = SpectralAxes(variables)
    forms, entries = _Forms(axes, jacobian), Entries(axes)

    def with_form(node: Node) -> Node:
        if smooth := forms.smooth(node):
            return ir.SURROGATE(node, smooth)
        return entries.regrouped(node, forms.smooth) or node

    def rule(old: Node, node: Node, _: ir.Current) -> Node | None:
        axes.add(node)
        entries.add(node)
        found = with_form(node) if old in needed else node
        axes.add(found)
        return found

    return ir.rewrite_in_order(order, outputs, rule)


class _Forms:
    def __init__(self, axes: SpectralAxes, jacobian: Jacobian) -> None:
        self._axes, self._jacobian = axes, jacobian

    def smooth(self, node: Node) -> Node | None:
        """A reduction's value by way of matrix functions, if it has such a form."""
        if node.op not in (ir.SUM, ir.CONTRACTION, ir.PRODUCT) or not node.has_floats:
            return None
        labels, summed = tuple(range(node.ndim)), dict[Hashable, Size]()
        whole = Monomial(1.0, operands_of(Labelled(node, labels), summed), summed)
        reached = (
            label
            for x, own in whole.factors
            for axis, label in enumerate(own)
            if label in summed and self._axes.has(x, axis)
        )
        for label in dict.fromkeys(reached):
            with suppress(NoMatch):
                term = as_spectral(whole, label)
                if node.op is ir.PRODUCT:
                    return self._product(term, node)
                terms = [self._joined(x, labels) for x in monomials(term, self._axes)]
                return ir.add_terms(contracted(x, labels, node.shape) for x in terms)
        return None

    def _joined(self, term: Monomial, result: Labels) -> Monomial:
        """With one factor in place of all that have the spectral axis."""
        own = [x for x in term.factors if x.spectral_axes]
        if not own:
            return term
        vectors = [x for x in own if decomposition_of(x.node) and not holds_values(x.node)]
        if len(vectors) not in (0, 2) or len({x.node.operands for x in vectors}) > 1:
            raise NoMatch
        weight = Weight([x for x in own if x not in vectors], vectors, self._axes)
        sides = [x.labels[-1] for x in vectors]
        is_whole = len(set(sides)) == 2 and {*sides, *weight.batch} <= set(result)
        if min(weight.copies, estimate(term.summed[Spectral.FORWARD])) > FEW and not is_whole:
            raise NoMatch
        if vectors:
            factors = self._between(weight, vectors)
        else:
            factors = [Labelled(self._sum(weight, weight.value), tuple(weight.batch))]
        summed = {a: size for a, size in term.summed.items() if a is not Spectral.FORWARD}
        return Monomial(
            term.coefficient, factors + [x for x in term.factors if x not in own], summed
        )

    def _between(self, weight: Weight, vectors: list[Labelled]) -> list[Labelled]:
        """The factors of the sum over a weight and two vectors."""
        sides, turns = [x.labels[-1] for x in vectors], []
        for side, (node, (*batch, _, label)) in enumerate(vectors):
            if weight.is_singular and node.params.position == 0:  # it is a right vector, turned
                sides[side] = object()
                turn, _ = ir.results(POLAR(*node.operands[0].operands))
                turns.append(Labelled(turn, (*batch, label, sides[side])))
        matrix, is_diagonal = self._matrix(weight, weight.value), sides[0] == sides[1]
        matrix = main_diagonal(matrix) if is_diagonal else matrix
        return [Labelled(matrix, (*weight.batch, *sides[is_diagonal:])), *turns]

    def _function(self, weight: Weight, value: Node) -> ScalarFunction:
        return ScalarFunction(weight.body(value), self._jacobian)

    def _sum(self, weight: Weight, value: Node) -> Node:
        operands, function = (weight.matrix(), *weight.arguments()), self._function(weight, value)
        return SPECTRAL_SUM(*operands, function=function, is_singular=weight.is_singular)

    def _matrix(self, weight: Weight, value: Node) -> Node:
        parts = spectrum(weight.matrix(), weight.is_singular)
        if value is weight.number or ir.uniform_value(value) == 1:
            return parts[0] if value is weight.number else ir.identity_like(parts[0])
        return MATRIX_FUNCTION(*parts, *weight.arguments(), function=self._function(weight, value))

    def _product(self, term: Monomial, node: Node) -> Node:
        (x,) = term.factors
        if not self._axes.is_weight(x.node, *x.spectral_axes):
            raise NoMatch
        weight = Weight([x], [], self._axes)
        if min(weight.copies, estimate(term.summed[Spectral.FORWARD])) > FEW:
            raise NoMatch
        value = ir.determinant(self._matrix(weight, weight.value))
        if weight.value is not weight.number:
            value = self._by_logarithms(weight, value)
        sizes = dict(zip(x.labels, x.node.shape, strict=True))
        del sizes[Spectral.FORWARD]
        each = ir.align(value, list(weight.batch), list(sizes), tuple(sizes.values()))
        return ir.PRODUCT(each, [axis for axis, a in enumerate(sizes) if a in term.summed])

    def _by_logarithms(self, weight: Weight, determinant: Node) -> Node:
        """A determinant would lose factors that are far smaller than others, as those of `exp(w)`
        can be. Logarithms keep them, but fail at a root."""
        values = spectrum(weight.matrix(), weight.is_singular)[2]
        function, last = self._function(weight, weight.value), values.ndim - 1
        factors, slopes, _ = function.series(values, weight.arguments(), 2)

        def largest(x: Node) -> Node:
            return ir.repeat_along(largest_in_rows(ir.ABSOLUTE(x)), x.shape, -1)

        swing = ir.MULTIPLY(ir.ABSOLUTE(slopes), largest(values))
        is_small = ir.LESS(ir.ABSOLUTE(factors), ir.times(NEAR, swing))
        is_steep = ir.LESS(ir.times(NEAR, largest(factors)), swing)
        has_root = ir.ANY(ir.OR(ir.equals(factors, 0), ir.AND(is_small, is_steep)), [last])
        logarithm = self._sum(weight, ir.LOG(ir.MULTIPLY(weight.value, ir.SIGN(weight.value))))
        signed = ir.MULTIPLY(ir.PRODUCT(ir.SIGN(factors), [last]), ir.EXP(logarithm))
        return ir.SELECT(has_root, determinant, signed)
