"""Finds sums and products over the spectral axis that were written out, as `a**2 + b**2 + c**2` is
after `a, b, c = eigvalsh(x)`, or as Python's own `sum` leaves them."""

import functools
from typing import NamedTuple

from graphc import ir
from graphc.derive.spectral.axes import SpectralAxes
from graphc.ir import Node

MOST_TERMS = 128  # of one sum, so that a long one does not cost its square


class Entry(NamedTuple):
    weight: Node  # its last axis is the spectral one
    place: int


class Entries:
    def __init__(self, axes: SpectralAxes) -> None:
        self._axes, self._entries = axes, dict[Node, Entry]()
        self._terms: dict[tuple[ir.Primitive, Node], list[Node]] = {}

    def add(self, node: Node) -> None:
        """After its operands."""
        if entry := self._picked(node) or self._mapped(node):
            self._entries[node] = entry
            self._axes.add(entry.weight)

    def regrouped(self, node: Node, smooth: ir.Rewrite) -> Node | None:
        """A sum or a product, with what `smooth` makes of each reduction that it completes."""
        if node.op not in (ir.ADD, ir.MULTIPLY) or not node.has_floats:
            return None
        terms = [term for x in node.operands for term in self._terms.get((node.op, x), [x])]
        entries = {self._entries[x]: x for x in terms if x in self._entries}
        reduction, count = ir.SUM if node.op is ir.ADD else ir.PRODUCT, len(terms)
        for weight in dict.fromkeys(entry.weight for entry in entries):
            own = [x for entry, x in entries.items() if entry.weight is weight]
            if len(own) == weight.shape[-1] and (whole := smooth(reduction(weight, [node.ndim]))):
                terms = [whole, *_without(terms, own)]
        found = ir.SURROGATE(node, functools.reduce(node.op, terms)) if len(terms) < count else None
        if entries and len(terms) <= MOST_TERMS:  # later terms may complete another
            self._terms[node.op, found or node] = terms
        return found

    def _picked(self, node: Node) -> Entry | None:
        part = node.operands[0] if node.op is ir.RESHAPE else node
        if part.op is not ir.SLICE or part in self._axes.variables:
            return None
        (whole,), (axis, start, length, _) = part.operands, part.params
        is_one = length == 1 and node.shape == ir.without(whole.shape, [axis])
        if not (is_one and isinstance(start, int) and self._axes.is_weight(whole, axis)):
            return None
        return Entry(ir.move_axis(whole, axis, node.ndim), start)

    def _mapped(self, node: Node) -> Entry | None:
        own = [self._entries[x] for x in node.operands if x in self._entries]
        if not isinstance(node.op, ir.Elementwise):
            return None
        if len({(entry.place, entry.weight.shape) for entry in own}) != 1:
            return None
        shape, axes = own[0].weight.shape, range(node.ndim)
        operands = [
            self._entries[x].weight if x in self._entries else ir.broadcast(x, shape, axes)
            for x in node.operands
        ]
        return Entry(node.op.apply(operands, node.params), own[0].place)


def _without(terms: list[Node], some: list[Node]) -> list[Node]:
    """With one fewer of each."""
    rest = list(terms)
    for x in some:
        rest.remove(x)
    return rest
