"""Disjoint sets, for finding which axes and which computations belong together."""

from collections.abc import Hashable


class UnionFind:
    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        """The one item that stands for the set of `item`."""
        parents = self._parents
        while item in parents:
            parent = parents[item]
            parents[item] = parents.get(parent, parent)
            item = parent
        return item

    def join(self, first: Hashable, second: Hashable) -> None:
        first, second = self.find(first), self.find(second)
        if first != second:
            self._parents[second] = first
