"""Rerooting: reading an old version of an array, after a newer one has been made.

Small updates make a tree of *versions* of an array, which are to share its memory. Most steps can
read each version before the next is made. If one cannot, updates are undone for that read, and made
again afterwards (Baker 1991). That costs what they touch, where a copy would cost the whole array.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from graphc import ir
from graphc.ir import Node, Patch


class _Tree:
    """The versions of one array. Its memory holds `version`, as the new node `array`."""

    def __init__(self, root: Node, array: Node) -> None:
        self.version, self.array = root, array
        self._updates: dict[Node, tuple[Patch, Node]] = {}  # each with the array that it found

    def update(self, version: Node, operands: Sequence[Node]) -> None:
        array, values, active, *indices = operands
        self._updates[version] = Patch(values, active, tuple(indices), version.params), array
        self.version, self.array = version, ir.rebuild(version, operands)

    def at(self, version: Node) -> Node:
        if version is not self.version:
            back, forth = self._path(self.version), self._path(version)
            for patch, found in (self._updates[x] for x in back if x not in forth):
                self.array = patch.undoing(found).on(self.array)
            for patch, _ in (self._updates[x] for x in reversed(forth) if x not in back):
                self.array = patch.on(self.array)
            self.version = version
        return self.array

    def _path(self, version: Node) -> list[Node]:
        return [x for x in ir.lineage(version) if x in self._updates]


def reroot_versions(outputs: list[Node], order: list[Node] | None = None) -> list[Node]:
    """In the whole graph, or among the nodes in `order`."""
    order = ir.topological(outputs) if order is None else order
    roots = _roots(order, outputs)
    if not roots:
        return outputs
    bases, new, trees = _bases(order, outputs, roots), dict[Node, Node](), dict[Node, _Tree]()

    def current(x: Node) -> Node:
        if (base := bases.get(x)) is None:
            return new.get(x, x)
        root = roots[base]
        tree = trees.setdefault(root, _Tree(root, new.get(root, root)))
        return ir.substitute([x], {base: tree.at(base)})[0]

    for node in _changes_last([x for x in order if bases.get(x, x) is x], bases):
        operands = list(map(current, node.operands))
        if roots.get(node, node) is node:
            new[node] = ir.rebuild(node, operands)
        else:
            trees[roots[node]].update(node, operands)
    return list(map(current, outputs))


def _roots(order: list[Node], outputs: list[Node]) -> dict[Node, Node]:
    """Each version, with the first of its tree. A tree is left out if two are needed at once."""
    roots: dict[Node, Node] = {}
    for node in order:
        if node.op is ir.UPDATE and ir.is_long(node) and ir.is_undoable(node):
            roots[node] = roots.setdefault(node.operands[0], node.operands[0])
    if not roots:
        return roots
    bases, copied = _bases(order, outputs, roots), set[Node]()
    for group in (outputs, *(node.operands for node in order)):
        needed = [roots[x] for x in {bases[x] for x in group if x in bases}]
        copied.update(x for x in needed if needed.count(x) > 1)
    return {x: root for x, root in roots.items() if root not in copied}


def _bases(order: list[Node], outputs: list[Node], versions: Collection[Node]) -> dict[Node, Node]:
    """The versions, and the views that are read in their memory, each with its version."""
    bases = {x: x for x in versions}
    copied = ir.small_parts(order, outputs, versions)
    for x, base in ir.views_of(order, versions).items():
        if x.operands[0] in bases and x not in bases and x not in copied:
            bases[x] = base
    return bases


def _changes_last(order: list[Node], bases: Mapping[Node, Node]) -> Iterator[Node]:
    """An order in which an array is changed as late as can be: at best, after its other readers."""
    needs = {node: {bases.get(x, x) for x in node.operands} for node in order}
    waits = {node: len(needs[node] & needs.keys()) for node in order}
    readers: dict[Node, dict[Node, None]] = defaultdict(dict)
    for node in order:
        for x in needs[node]:
            readers[x][node] = None
    ready, changing = [node for node in order if not waits[node]], list[Node]()

    def rivals(node: Node) -> int:
        return sum(len(readers[node.operands[i]]) - 1 for i in node.op.reuses(node).values())

    while ready or changing:
        if not ready:
            changing.remove(node := min(changing, key=rivals))
        elif (node := ready.pop()).op.reuses(node):
            changing.append(node)
            continue
        yield node
        for x in needs[node]:
            del readers[x][node]
        for reader in readers[node]:
            waits[reader] -= 1
            ready += [reader] * (not waits[reader])
