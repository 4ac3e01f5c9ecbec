"""The side table of the user's line behind each node, and of whose derivative it is part.

Each trace of a jitted function has a table, and so has each compiled function. Graphs that are
built by hand share one. A node keeps the first origin that it is given in a table.
"""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphc.ir.node import Node
from graphc_runtime.errors import Origin

REPEATS = 8  # of the lines that computed one value, about so many are remembered

Origins = weakref.WeakKeyDictionary[Node, Origin]
_current: ContextVar[Origins] = ContextVar("origins", default=Origins())  # noqa: B039
current_origins = _current.get


@contextmanager
def using_origins(table: Origins) -> Iterator[None]:
    token = _current.set(table)
    try:
        yield
    finally:
        _current.reset(token)


def origin_of(node: Node) -> Origin | None:
    return _current.get().get(node)


def set_origin(new: Node, origin: Origin | None) -> Node:
    """Give a line of the user's to `new` and to the nodes beneath it that have none."""
    table, pending = _current.get(), [new]
    while origin and pending:
        node = pending.pop()
        if node.operands and node not in table:
            table[node] = origin
            pending += node.operands
    return new


def inherit_origin(new: Node, old: Node) -> Node:
    """Give `new`, and what was just built for it, the user's line of the node it stands for."""
    return new if new is old or new in _current.get() else set_origin(new, origin_of(old))


def derived_from(tangent: Node, node: Node) -> Node:
    """As `inherit_origin`, and note whose derivative it is."""
    if (origin := origin_of(node)) and not origin.rule:
        origin = origin._replace(rule=node.op.rule_name(node))
    return set_origin(tangent, origin)


def is_derivative(node: Node) -> bool:
    """Whether a derivative rule made it, or the node that it stands for."""
    origin = origin_of(node)
    return bool(origin and origin.rule)


def note_repeat(node: Node, line: Origin | None) -> None:
    """Remember that this line, too, has computed a node that already has an origin."""
    origin = origin_of(node)
    if origin and line and (others := [x for x in origin.repeats or [origin] if x != line]):
        _current.get()[node] = origin._replace(repeats=(*others[-REPEATS:], line))


def copy_of_origins(nodes: Iterable[Node]) -> Origins:
    return Origins({node: origin for node in nodes if (origin := origin_of(node))})
