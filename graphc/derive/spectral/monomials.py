"""Takes what is summed over the spectral axis apart into products, and puts products together."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ir
from graphc.derive.spectral.axes import (
    Labelled,
    Labels,
    NoMatch,
    Spectral,
    SpectralAxes,
    before_reversal,
    decomposition_of,
)
from graphc.ir import Node
from graphc_runtime.sizes import Shape, Size

MOST_STEPS = 200  # since multiplying out sums could take exponentially many

_PRODUCTS = ir.MULTIPLY, ir.CONTRACTION, ir.SUM, ir.BROADCAST, ir.TRANSPOSE
_SIGNS: dict[ir.Primitive, tuple[float, ...]] = {
    ir.ADD: (1.0, 1.0),
    ir.SUBTRACT: (1.0, -1.0),
    ir.NEGATIVE: (-1.0,),
}


class Monomial(NamedTuple):
    """A multiple of a product, summed over the labels that `summed` has the lengths of."""

    coefficient: float
    factors: list[Labelled]
    summed: dict[Hashable, Size]


def monomials(whole: Monomial, axes: SpectralAxes) -> Iterator[Monomial]:
    """Terms that add up to it, in which only weights and vectors have the spectral axis."""
    pending = [whole]
    for _ in range(MOST_STEPS):
        if not pending:
            return
        term = pending.pop()
        place = next((i for i, x in enumerate(term.factors) if not _is_plain(x, axes)), None)
        if place is None:
            yield term
        else:
            rest = term._replace(factors=term.factors[:place] + term.factors[place + 1 :])
            pending += _multiplied_out(term.factors[place], rest, axes)
    raise NoMatch


def operands_of(x: Labelled, summed: dict[Hashable, Size]) -> list[Labelled]:
    """The axes that `x` lacks get new labels, which are added to `summed`."""
    *given, own = x.node.op.axis_labels(x.node)
    labels = dict(zip(own, x.labels, strict=True))
    for operand, axes in zip(x.node.operands, given, strict=True):
        for axis, size in zip(axes, operand.shape, strict=True):
            if axis not in labels:
                labels[axis] = object()
                summed[labels[axis]] = size
    pairs = zip(x.node.operands, given, strict=True)
    return [Labelled(operand, tuple(labels[axis] for axis in axes)) for operand, axes in pairs]


def as_spectral(term: Monomial, old: Hashable, new: Hashable = Spectral.FORWARD) -> Monomial:
    """With a spectral label in place of one that is summed over."""
    if old not in term.summed or isinstance(old, Spectral):
        raise NoMatch
    factors = [Labelled(x, tuple(new if a == old else a for a in own)) for x, own in term.factors]
    summed = {label: size for label, size in term.summed.items() if label != old}
    return Monomial(term.coefficient, factors, summed | {Spectral.FORWARD: term.summed[old]})


def contracted(term: Monomial, labels: Labels, shape: Shape) -> Node:
    """Its value, with these labels. Factors join the first in an order that sums early."""
    total, *rest = term.factors
    present = {label for x in term.factors for label in x.labels}
    for label, size in term.summed.items():  # a sum of copies
        if label not in present:
            rest.append(Labelled(ir.full(1, total.node.dtype, (size,)), (label,)))
    while rest:
        inner = set(total.labels) - set(labels)
        rest.sort(key=lambda x: inner.isdisjoint(x.labels))
        other, needed = rest.pop(0), [*labels, *(label for x in rest for label in x.labels)]
        total = _reduced(total, [*needed, *other.labels])
        other = _reduced(other, [*needed, *total.labels])
        kept = tuple(x for x in dict.fromkeys(needed) if x in (*total.labels, *other.labels))
        total = Labelled(ir.contract(*total, *other, kept), kept)
    return ir.times(term.coefficient, ir.align(*_reduced(total, labels), labels, shape))


def _reduced(x: Labelled, needed: Sequence[Hashable]) -> Labelled:
    if len(set(x.labels)) < len(x.labels):
        raise NoMatch
    axes = [axis for axis, label in enumerate(x.labels) if label not in needed]
    return Labelled(ir.SUM(x.node, axes), tuple(label for label in x.labels if label in needed))


def _is_plain(x: Labelled, axes: SpectralAxes) -> bool:
    if len(x.spectral_axes) != 1:
        return not x.spectral_axes
    axis = x.spectral_axes[0]
    return axes.is_weight(x.node, axis) or (
        axes.has(x.node, axis) and bool(decomposition_of(x.node))
    )


def _multiplied_out(x: Labelled, rest: Monomial, axes: SpectralAxes) -> list[Monomial]:
    """`x` times the rest, with x's operands in its place."""
    node, op, summed = x.node, x.node.op, dict(rest.summed)

    def times(*factors: Labelled, coefficient: float = 1.0) -> Monomial:
        return Monomial(rest.coefficient * coefficient, [*rest.factors, *factors], summed)

    if node in axes.variables or node.dtype.kind != "f":
        raise NoMatch
    if operand := before_reversal(x):
        return [times(operand)]
    if op is ir.SURROGATE and _only_adds_zeros(*node.operands):
        return [times(x._replace(node=node.operands[1]))]
    if op is ir.SELECT and ir.is_zero(node.operands[2]):
        return [_on_diagonal(times(x._replace(node=node.operands[1])), x, node.operands[0])]
    if op in _PRODUCTS:
        return [times(*operands_of(x, summed))]
    if op is ir.DIVIDE:
        inverse = ir.DIVIDE(ir.full_like(node, 1), node.operands[1])
        if inverse is node or node.operands[1] in axes.variables:
            raise NoMatch
        axes.add(ir.unbroadcast(inverse)[0])
        axes.add(inverse)
        return [times(x._replace(node=node.operands[0]), x._replace(node=inverse))]
    if signs := node.params.weights if op is ir.COMBINATION else _SIGNS.get(op):
        pairs = zip(operands_of(x, summed), signs, strict=True)
        return [times(operand, coefficient=sign) for operand, sign in pairs]
    return [_on_diagonal(times(), x, node)]


def _only_adds_zeros(value: Node, like: Node) -> bool:
    """As in the product of a real array and a complex one."""
    others = [ir.unbroadcast(x)[0] for x in value.operands if x is not like]
    is_sum = value.op is ir.ADD or (value.op is ir.SUBTRACT and value.operands[0] is like)
    is_product = is_sum and len(others) == 1 and others[0].op is ir.MULTIPLY
    return is_product and any(map(ir.is_zero, others[0].operands))


def _on_diagonal(term: Monomial, x: Labelled, identity: Node) -> Monomial:
    """The term times an identity matrix that has x's labels, one of which is spectral."""
    core, varying = ir.unbroadcast(identity)
    core = core.operands[0] if core.op is ir.CAST and core.operands[0].dtype.kind == "b" else core
    is_constant = core.op is ir.CONSTANT and core.ndim == 2
    is_eye = is_constant and np.array_equal(core.params.data, np.eye(len(core.params.data)))
    if not (is_eye or ir.identity_axes(core)):
        raise NoMatch
    old, new = sorted((x.labels[axis] for axis in varying), key=lambda a: isinstance(a, Spectral))
    if not isinstance(new, Spectral):
        raise NoMatch
    return as_spectral(term, old, new)
