"""Many small writes at fixed indices, without a copy of the array for each.

They cut its contents into a patchwork of nodes, which later reads and writes see through. The
pieces are concatenated when many are needed at once.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc import ir
from graphc.ir import Node
from graphc.simplify.repetition import in_traced_order

# The start and the stop along some fixed axes. The others are taken whole.
Box = dict[int, tuple[int, int]]

# A read or a write that meets more patches than this joins them for good. So a loop that reads
# all it has written so far adds a few nodes at each step, not one for each earlier step.
MOST_PATCHES = 8


class Patchwork(NamedTuple):
    """Parts side by side along an axis. Those that are patchworks are so along other axes."""

    axis: int
    edges: tuple[int, ...]
    parts: tuple[Contents, ...]


Contents: TypeAlias = Node | Patchwork


def read(contents: Contents, box: Box) -> tuple[Node, Contents]:
    """The elements in the box, and the contents to go on with."""
    patches = cropped(contents, box)
    block = joined(patches)
    return block, patched(contents, box, block) if _count(patches) > MOST_PATCHES else contents


def written(x: Node, box: Box, block: Node) -> Node:
    """`x` with `block` in the box, as a node that `without_writes` will take apart."""
    windows = (ir.Window(axis, start, stop - start) for axis, (start, stop) in sorted(box.items()))
    patch = ir.Patch.whole(block)
    return ir.WRITE.apply((x, block, patch.active), ir.Place((), tuple(windows))) if box else block


def without_writes(
    outputs: list[Node], since: int, originals: dict[int, int], is_step: bool
) -> list[Node]:
    """The outputs with patchworks in place of `write` nodes. In the step of a loop, a small write
    becomes an update. `since` and `originals` are as for `roll`."""
    if not any(x.op is ir.WRITE for x in ir.topological(outputs, since)):
        return outputs
    versions: dict[Node, Contents] = {}
    views: dict[Node, tuple[Node, Box]] = {}  # each version, and each slice of one
    new: dict[Node, Node] = {}

    def current(node: Node) -> Node:
        if node in views and node not in new:
            version, box = views[node]
            block, versions[version] = read(versions[version], box)
            new[node] = ir.inherit_origin(block, node)
        return new.get(node, node)

    for node, time in in_traced_order(outputs, since, originals).items():
        x = node.operands[0] if node.operands else node
        if node.op is ir.WRITE and is_step and ir.Patch.of(node).is_small_in(x.shape):
            operands = list(map(current, node.operands))
            new[node] = ir.inherit_origin(ir.UPDATE.apply(operands, node.params), node)
        elif node.op is ir.WRITE and not node.params.shared:
            old, box = versions.get(x) or _apart(current(x)), _box(node.params.windows)
            versions[node], views[node] = patched(old, box, current(node.operands[1])), (node, {})
        elif node.op is ir.SLICE and x in views and _is_plain(node.params, views[x][1], x):
            views[node] = views[x][0], views[x][1] | _box([node.params])
        elif (rebuilt := ir.rebuild(node, list(map(current, node.operands)))) is not node:
            new[node] = rebuilt
            originals.setdefault(rebuilt.serial, time)
    return list(map(current, outputs))


def _apart(x: Node, outer: tuple[int, ...] = ()) -> Contents:
    """The patchwork that was joined to be written to."""
    if x.op is not ir.CONCATENATE or (axis := x.params.axis) in outer:
        return x
    edges: Any = (*ir.offsets(x), x.shape[axis])
    if not all(isinstance(edge, int) for edge in edges):
        return x
    return Patchwork(axis, edges, tuple(_apart(part, (*outer, axis)) for part in x.operands))


def _is_plain(window: ir.Window, box: Box, x: Node) -> bool:
    is_fixed = all(isinstance(n, int) for n in (*window, x.shape[window.axis]))
    return is_fixed and window.step == 1 and window.length != 0 and window.axis not in box


def _box(windows: Sequence[Any]) -> Box:
    return {axis: (start, start + length) for axis, start, length, _ in windows}


def _count(contents: Contents) -> int:
    return 1 if isinstance(contents, Node) else sum(map(_count, contents.parts))


def joined(contents: Contents) -> Node:
    if isinstance(contents, Node):
        return contents
    return ir.concatenate(list(map(joined, contents.parts)), contents.axis)


def cropped(contents: Contents, box: Box) -> Contents:
    if isinstance(contents, Node):
        for axis, (start, stop) in sorted(box.items()):
            contents = ir.slice_axis(contents, axis, start, stop - start)
        return contents
    if not box:
        return contents
    axis, edges, parts = contents
    start, stop = box.get(axis, (0, edges[-1]))
    places = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
    cuts = (start, *edges[places.start + 1 : places.stop], stop)
    kept = tuple(
        cropped(parts[place], box | {axis: (low - edges[place], high - edges[place])})
        for place, low, high in zip(places, cuts, cuts[1:], strict=False)
    )
    return kept[0] if len(kept) == 1 else Patchwork(axis, tuple(x - start for x in cuts), kept)


def _cut(patchwork: Patchwork, position: int) -> Patchwork:
    """The same contents, with an edge at this position."""
    axis, edges, parts = patchwork
    place = bisect_left(edges, position)
    if edges[place] == position:
        return patchwork
    spans = (edges[place - 1], position), (position, edges[place])
    halves = tuple(cropped(patchwork, {axis: span}) for span in spans)
    edges = (*edges[:place], position, *edges[place:])
    return Patchwork(axis, edges, parts[: place - 1] + halves + parts[place:])


def patched(contents: Contents, box: Box, block: Node) -> Contents:
    """The contents with `block` in the box."""
    if not box:
        return block
    if isinstance(contents, Node):
        size: Any = contents.shape[min(box)]
        contents = Patchwork(min(box), (0, size), (contents,))
    start, stop = box.get(contents.axis, (0, contents.edges[-1]))
    axis, edges, parts = contents = _cut(_cut(contents, start), stop)
    first, last = bisect_left(edges, start), bisect_left(edges, stop)
    rest = {other: span for other, span in box.items() if other != axis}
    if not rest or last - first > MOST_PATCHES:
        merged = patched(joined(cropped(contents, {axis: (start, stop)})), rest, block)
        edges, new = edges[: first + 1] + edges[last:], [merged]
    else:
        spans = ((edges[k] - start, edges[k + 1] - start) for k in range(first, last))
        pieces = (joined(cropped(block, {axis: span})) for span in spans)
        new = [patched(old, rest, x) for old, x in zip(parts[first:last], pieces, strict=True)]
    parts = (*parts[:first], *new, *parts[last:])
    return parts[0] if len(parts) == 1 else Patchwork(axis, edges, parts)
