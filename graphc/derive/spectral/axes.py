"""Follows the *spectral axis*, which counts a matrix's eigenvalues or singular values, through a
graph. A *weight* has that axis, and treats all the values alike and each by itself."""

from collections.abc import Collection, Hashable
from enum import Enum
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node

Labels = tuple[Hashable, ...]


class Spectral(Enum):
    """The labels of the spectral axis: as a sum sees it, and reversed."""

    FORWARD, BACKWARD = range(2)


class Labelled(NamedTuple):
    """A node with a label for each axis, as an operand of `einsum` has."""

    node: Node
    labels: Labels

    @property
    def spectral_axes(self) -> list[int]:
        return [axis for axis, label in enumerate(self.labels) if isinstance(label, Spectral)]


class NoMatch(Exception):
    """The graph is not of the form that was looked for."""


class SpectralAxes:
    def __init__(self, variables: Collection[Node]) -> None:
        self.variables = variables  # they may have operands, which are not to be looked at
        self._reached: set[tuple[Node, int]] = set()
        self._weights: set[tuple[Node, int]] = set()
        self._holders: set[Node] = set()

    def has(self, node: Node, axis: int) -> bool:
        return (node, axis) in self._reached

    def is_weight(self, node: Node, axis: int) -> bool:
        return (node, axis) in self._weights

    def add(self, node: Node) -> None:
        """After its operands."""
        if decomposition := decomposition_of(node):
            self._note(node, decomposition.ndim, is_weight=holds_values(node))
        elif node.op.drops_axes and not self._holders.isdisjoint(node.operands):
            for axis in range(node.ndim):
                sources = _along(node, axis)
                if any(self.has(*x) for x in sources):
                    is_weight = all(self.is_weight(*x) or ir.is_repeated(*x) for x in sources)
                    self._note(node, axis, is_weight and not node.op.has_users_rule(node))

    def _note(self, node: Node, axis: int, is_weight: bool) -> None:
        self._holders.add(node)
        self._reached.add((node, axis))
        if is_weight:
            self._weights.add((node, axis))


def decomposition_of(node: Node) -> Node | None:
    """The `eigh` or `svd` of which it is a result."""
    is_result = node.op is ir.RESULT and node.operands[0].op in (ir.EIGH, ir.SVD)
    return node.operands[0] if is_result else None


def holds_values(result: Node) -> bool:
    return bool(result.params.position == 1)


def _along(node: Node, axis: int) -> list[tuple[Node, int]]:
    """The operands and their axes that pass to this one, in order or reversed."""
    if _reverses(node, axis):
        return [(node.operands[0], axis)]
    pairs = zip(node.operands, ir.passing_axes(node, axis) or (), strict=False)
    return [(x, own) for x, own in pairs if own is not None]


def _reverses(node: Node, axis: int) -> bool:
    is_slice = node.op is ir.SLICE and (node.params.axis, node.params.step) == (axis, -1)
    return is_slice and node.shape == node.operands[0].shape


def before_reversal(x: Labelled) -> Labelled | None:
    """Its operand, if it only reverses the spectral axis."""
    for axis in x.spectral_axes:
        if _reverses(x.node, axis):
            other = Spectral.BACKWARD if x.labels[axis] is Spectral.FORWARD else Spectral.FORWARD
            return Labelled(x.node.operands[0], (*x.labels[:axis], other, *x.labels[axis + 1 :]))
    return None
