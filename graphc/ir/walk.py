"""Walks over graphs. None recurses, so a graph may be as deep as memory allows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from graphc.ir.limits import check_size
from graphc.ir.node import Node
from graphc.ir.origins import inherit_origin, origin_of
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import is_never_negative

Rewrite = Callable[[Node], Node | None]  # gives a node's replacement, or None
Current = Callable[[Node], Node]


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


def with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those of each body that they run, to any depth."""
    seen = set()
    for node in nodes:
        yield node
        if (body := node.op.body(node)) and body not in seen:
            seen.add(body)
            yield from body.nodes


def rebuild(node: Node, operands: Sequence[Node]) -> Node:
    """The same operation on other operands."""
    if tuple(operands) == node.operands:
        return node
    return inherit_origin(node.op.apply(operands, node.params), node)


def substitute(outputs: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """The outputs with some variables replaced, visiting only what may depend on them."""
    new = dict(values)
    for pair in [x for x in values if x.op.is_pair]:
        new.update(zip(pair.operands, new.pop(pair).operands, strict=True))
    for node in dependents(outputs, list(new)):
        new[node] = rebuild(node, [new.get(operand, operand) for operand in node.operands])
    return [new.get(node, node) for node in outputs]


def rewrite(outputs: Sequence[Node], rule: Rewrite) -> list[Node]:
    """The outputs after `rule` has had the chance to replace each node, operands first."""
    return rewrite_in_order(topological(outputs), outputs, lambda _, node, __: rule(node))


def rewrite_in_order(
    order: Iterable[Node],
    outputs: Sequence[Node],
    rule: Callable[[Node, Node, Current], Node | None],
) -> list[Node]:
    """`rewrite`, for a rule that knows facts about the old graph. It is given a node of that graph,
    the same on its new operands, and a function that gives what any earlier node has become."""
    new: dict[Node, Node] = {}

    def current(node: Node) -> Node:
        return new.get(node, node)

    for node in order:
        rebuilt = rebuild(node, [new.get(x, x) for x in node.operands]) if new else node
        if (result := rule(node, rebuilt, current) or rebuilt) is not node:
            new[node] = inherit_origin(result, node)
    return list(map(current, outputs))


def rewrite_fully(outputs: Sequence[Node], rule: Rewrite) -> list[Node]:
    """`rewrite`, until nothing changes. Simplification can hide a node under a broadcast."""
    while (rewritten := rewrite(outputs, rule)) != list(outputs):
        outputs = rewritten
    return rewritten


def assumptions(nodes: Iterable[Node]) -> list[Assumption]:
    """What named sizes must satisfy for these nodes to mean what they say."""
    found: dict[object, Assumption] = {}
    for node in with_bodies(nodes):
        lengths = [
            Assumption(size, f"{node.op.name}: the size {size} must not be negative")
            for size in node.shape
            if not isinstance(size, int)
        ]
        for assumption in (*node.op.assumptions(node), *lengths):
            if assumption.size not in found and not is_never_negative(assumption.size):
                found[assumption.size] = assumption._replace(origin=origin_of(node))
    return list(found.values())
