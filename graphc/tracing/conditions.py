"""What Python code has taken for granted about named sizes, so that each call can check it.

A node brings its own assumptions. These have no node: a branch on `n == 1`, or the length of a
slice that is then dropped. They go to the function that is being traced. A graph that is built by
hand has no such function, so there they go to every input that has one of those sizes.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from graphc.ir import Node
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Size, is_never_negative, names

Conditions = dict[Size, Assumption]

_OF_TRACE: ContextVar[Conditions | None] = ContextVar("conditions", default=None)
_OF_INPUTS: weakref.WeakKeyDictionary[Node, Conditions] = weakref.WeakKeyDictionary()


@contextmanager
def collecting() -> Iterator[Conditions]:
    """The conditions of one traced function."""
    found: Conditions = {}
    token = _OF_TRACE.set(found)
    try:
        yield found
    finally:
        _OF_TRACE.reset(token)


def is_collecting() -> bool:
    return _OF_TRACE.get() is not None


def declare(variable: Node, conditions: Conditions | None = None) -> Node:
    """Make the variable an input that keeps conditions on its sizes."""
    if _names_of([variable]):
        _OF_INPUTS[variable] = dict(conditions or {})
    return variable


def assume(assumptions: Iterable[Assumption]) -> None:
    own = _OF_TRACE.get()
    for each in (x for x in assumptions if not is_never_negative(x.size)):
        inputs = (x for node, x in list(_OF_INPUTS.items()) if _names_of([node]) & names(each.size))
        for conditions in inputs if own is None else [own]:
            conditions.setdefault(each.size, each)


def conditions_of(inputs: Sequence[Node]) -> list[Assumption]:
    """Those that a function of these inputs can check."""
    every = {size: x for node in inputs for size, x in _OF_INPUTS.get(node, {}).items()}
    return [x for x in every.values() if names(x.size) <= _names_of(inputs)]


def _names_of(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for size in node.shape for name in names(size)}
