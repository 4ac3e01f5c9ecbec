"""Walks over graphs. None recurses, so a graph may be as deep as memory allows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from graphc import ir
from graphc.ir.node import Node
from graphc_runtime.errors import LimitError, Origin
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import is_never_negative

NODE_LIMIT = 200_000
REVERSE_GROWTH = 4  # what reverse mode may multiply the nodes of a derivative by
REPEATS = 8  # of the lines that computed one value, about so many are remembered
_TOO_LARGE = (
    f"graph: it would pass {NODE_LIMIT:,} nodes. Each level of reverse mode can double it, so "
    "take high derivatives with mode='auto', `gc.taylor` or `gc.laplacian`. Use whole arrays or "
    "`gc.vmap` where Python loops over entries, and `gc.scan` where it loops over steps."
)


def check_size(nodes: float) -> None:
    if nodes > NODE_LIMIT:
        raise LimitError(_TOO_LARGE)


def topological(outputs: Iterable[Node], since: int = 0) -> list[Node]:
    """The outputs and all they depend on, operands first, but for nodes older than `since`."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending: list[Any] = list(outputs)[::-1]
    while pending:
        node = pending.pop()
        if node is None:  # the operands of the node beneath it are done
            order.append(pending.pop())
        elif node not in seen and node.serial >= since:
            seen.add(node)
            pending += (node, None, *node.operands)
    check_size(len(order))
    return order


def dependents(outputs: Iterable[Node], sources: Collection[Node]) -> list[Node]:
    """The nodes between `sources` and the outputs, operands first, without the sources."""
    if not sources:
        return []
    reached, order = set(sources), []
    for node in topological(outputs, since=min(source.serial for source in sources)):
        if node not in reached and not reached.isdisjoint(node.operands):
            reached.add(node)
            order.append(node)
    return order


def inherit_origin(new: Node, old: Node) -> Node:
    """Give `new`, and what was just built for it, the user's line of the node it stands for."""
    return set_origin(new, old.origin)


def derived_from(tangent: Node, node: Node) -> Node:
    """As `inherit_origin`, and note whose derivative it is."""
    origin = node.origin
    if origin and not origin.rule and not (node.op.gives_several or node.op is ir.RESULT):
        name = node.params[0].name if node.op is ir.CLOSED_FORM else node.op.name
        origin = origin._replace(rule=name)
    return set_origin(tangent, origin)


def note_repeat(node: Node, line: Origin | None) -> None:
    """Remember that this line, too, has computed a node that already has an origin."""
    if node.origin and line:
        others = [x for x in node.origin.repeats or [node.origin] if x != line]
        if others:
            node.origin = node.origin._replace(repeats=(*others[-REPEATS:], line))


def set_origin(new: Node, origin: Origin | None) -> Node:
    """Give a line of the user's to `new` and to the nodes beneath it that have none."""
    pending = [new] if origin else []
    while pending:
        node = pending.pop()
        if node.origin is None and node.operands:
            node.origin = origin
            pending += node.operands
    return new


def rebuild(node: Node, operands: Sequence[Node]) -> Node:
    """The same operation on other operands."""
    if tuple(operands) == node.operands:
        return node
    return inherit_origin(node.op.apply(operands, node.params), node)


def substitute(outputs: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """The outputs with some variables replaced, visiting only what may depend on them."""
    new = dict(values)
    for node in dependents(outputs, values):
        new[node] = rebuild(node, [new.get(operand, operand) for operand in node.operands])
    return [new.get(node, node) for node in outputs]


def rewrite(outputs: Sequence[Node], rule: Callable[[Node], Node | None]) -> list[Node]:
    """The outputs after `rule` has had the chance to replace each node, operands first."""
    new: dict[Node, Node] = {}
    for node in topological(outputs):
        rebuilt = rebuild(node, [new[operand] for operand in node.operands])
        new[node] = inherit_origin(rule(rebuilt) or rebuilt, node)
    return [new[node] for node in outputs]


def finish(outputs: Sequence[Node], known: dict[object, Any] | None = None) -> list[Node]:
    """The graph as targets run it, once no more derivatives will be taken.

    `known` remembers the bodies of loops, which nested derivatives hold many times over.
    """

    dropped = ir.STOP_GRADIENT, ir.WITH_TRACE, ir.WITH_MASK, ir.CUSTOM_RULE, ir.SURROGATE
    outputs = ir.drop_resting(outputs)
    outputs = rewrite(outputs, ir.guard_contraction)  # while the hints still give their masks
    outputs = rewrite(outputs, lambda node: node.operands[0] if node.op in dropped else None)
    outputs = ir.prune_loops(
        ir.merge_checks(ir.expand_composites(outputs)), {} if known is None else known
    )
    return ir.merge_loops(outputs)


def assumptions(nodes: Iterable[Node]) -> list[Assumption]:
    """What named sizes must satisfy for these nodes to mean what they say."""
    found: dict[object, Assumption] = {}
    for node in ir.with_bodies(nodes):
        lengths = [
            Assumption(size, f"{node.op.name}: the size {size} must not be negative", node.origin)
            for size in node.shape
            if not isinstance(size, int)
        ]
        for assumption in (*lengths, *node.op.assumptions(node)):
            if assumption.size not in found and not is_never_negative(assumption.size):
                found[assumption.size] = assumption
    return list(found.values())
