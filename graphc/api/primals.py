"""What a derivative was taken of, which its Arrays remember so that reports can show it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from graphc import ir
from graphc.ir import Node
from graphc.tracing import Array
from graphc_runtime.trees import flatten

Derived = TypeVar("Derived")


class Primal(NamedTuple):
    nodes: tuple[Node, ...]
    values: tuple[Mapping[Node, Node], ...] = ()  # of transforms' fresh variables, innermost first
    derivatives: frozenset[Node] = frozenset()

    def every_node(self) -> list[Node]:
        return ir.topological([*self.nodes, *(x for each in self.values for x in each.values())])

    def graph(self) -> list[Node]:
        """On the function's own inputs, and without the values that come from a derivative."""
        nodes = list(self.nodes)
        for values in self.values:
            nodes = ir.substitute(nodes, values)
        later = {*self.derivatives, *ir.dependents(nodes, self.derivatives)}
        return list(dict.fromkeys([node for node in nodes if node not in later] or nodes))


def primal_of(tree: Any) -> Primal:
    """An Array that is not a derivative, or has been changed since, stands for itself."""
    parts: dict[int, Primal] = {}
    for leaf in flatten(tree)[0]:
        if isinstance(leaf, Array):
            known = getattr(leaf, "_primal", None)
            part = known if known and leaf._node in known.derivatives else Primal((leaf._node,))
            parts[id(part)] = part
    return Primal(
        tuple(node for part in parts.values() for node in part.nodes),
        tuple({id(x): x for part in parts.values() for x in part.values}.values()),
        frozenset().union(*(part.derivatives for part in parts.values())),
    )


def derived(tree: Derived, of: Any, values: Mapping[Node, Node] | None = None) -> Derived:
    """`tree`, whose Arrays now remember that they are derivatives of the tree `of`."""
    if arrays := [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Array)]:
        nodes, inner, _ = primal_of(of)
        own = frozenset(array._node for array in arrays)
        primal = Primal(nodes, (*inner, *([values] if values else [])), own)
        for array in arrays:
            array._primal = primal
    return tree
