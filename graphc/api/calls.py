"""A jitted function that one trace calls many times, whose calls then share one body.

The first calls are traced on their own arguments, as any Python function is, so that they fuse and
simplify with what is around them. After so many, the function is traced once on variables, and
each call is a `call` of that graph. The first ones become such calls too, if they prove to have
made that very graph.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from graphc import ir, simplify
from graphc.api.captures import Guard
from graphc.api.compilation import Traced
from graphc.ir import Node
from graphc.tracing import Array, is_weak, to_node
from graphc.tracing.context import current_trace
from graphc.tracing.storage import Storage
from graphc_runtime.errors import GraphcError
from graphc_runtime.trees import flatten

INLINED_CALLS = 32
_NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)


def call_in_trace(
    key: Hashable,
    name: str,
    leaves: list[Any],
    inline: Callable[[], Any],
    trace: Callable[[], tuple[Traced, Guard]],
) -> Any:
    """The result of a call on these leaves. `key` tells the function and all else that it takes."""
    state, types = current_trace(), tuple(map(_type_of, leaves))
    if state is None or None in types:
        return inline()
    calls: _Calls = state.calls.setdefault((key, types), _Calls())
    if calls.shared and not calls.shared.guard.holds():  # what it captures has changed
        calls = state.calls[key, types] = _Calls()
    if len(calls.inlined) == INLINED_CALLS and calls.is_shareable and not calls.shared:
        calls.share(name, leaves, trace, state.replacements)
    if calls.shared and calls.shared.can_take(leaves):
        return calls.shared.call(leaves)
    return calls.record(leaves, inline)


def _type_of(leaf: Any) -> object:
    if isinstance(leaf, Array) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"):
        return leaf.dtype, getattr(leaf, "_shape", None) or leaf.shape, is_weak(leaf)
    return type(leaf) if isinstance(leaf, _NUMBERS) else None


class _Shared(NamedTuple):
    traced: Traced
    guard: Guard
    outputs: list[Node]  # the traced ones, from a call
    wrappers: list[Callable[[Node], Any]]  # each gives a leaf of the result its Python type

    def at(self, operands: list[Node]) -> list[Node]:
        return ir.substitute(self.outputs, dict(zip(self.traced.inputs, operands, strict=True)))

    def can_take(self, leaves: list[Any]) -> bool:
        """Only a call that is traced can tell who else sees what it writes."""
        storages = [x._storage if isinstance(x, Array) else None for x in leaves]
        written, stored = self.traced.effects
        return all(
            storages[i] is not None
            and storages.count(storages[i]) == 1
            and (i in stored or type(storages[i]) is Storage)
            for i in written
        )

    def call(self, leaves: list[Any]) -> Any:
        nodes, stored = self.at(_nodes(leaves)), self.traced.effects.are_stored
        if not stored:
            values = (wrap(node) for wrap, node in zip(self.wrappers, nodes, strict=True))
            return self.traced.results.structure.build(values)
        for position, node in zip(stored, nodes, strict=True):
            leaves[position][...] = Array(node)
        return None


class _Calls:
    """Those of one function with one set of types."""

    def __init__(self) -> None:
        self.inlined: list[tuple[list[Node], list[Node]]] = []  # the operands and the results
        self.latest: list[Any] = []  # the leaves of a result
        self.shared: _Shared | None = None
        self.is_shareable = True

    def record(self, leaves: list[Any], inline: Callable[[], Any]) -> Any:
        if len(self.inlined) == INLINED_CALLS or not self.is_shareable:
            return inline()
        operands, result = _nodes(leaves), inline()
        self.latest = flatten(result)[0]
        self.is_shareable = all(isinstance(x, (Array, *_NUMBERS)) for x in self.latest)
        self.inlined.append((operands, _nodes(self.latest) if self.is_shareable else []))
        return result

    def share(
        self,
        name: str,
        leaves: list[Any],
        trace: Callable[[], tuple[Traced, Guard]],
        replacements: dict[Node, Node],
    ) -> None:
        try:
            traced, guard = trace()
        except (GraphcError, TypeError, ValueError):  # it needs the value of a number or of data
            self.is_shareable = False
            return
        inputs, nodes = traced.inputs, traced.results.nodes
        # What depends only on numbers stays outside, where it folds.
        arrays = [
            x for x, leaf in zip(inputs, leaves, strict=True) if not isinstance(leaf, _NUMBERS)
        ]
        outputs = ir.outlined(name, nodes, arrays)
        if not traced.effects.are_stored and not self._is_like(outputs, set(inputs) - set(arrays)):
            self.is_shareable = False
            return
        self.shared = _Shared(traced, guard, outputs, list(map(_wrapper, self.latest)))
        for operands, results in self.inlined:
            if ir.substitute(nodes, dict(zip(inputs, operands, strict=True))) == results:
                new = self.shared.at(ir.substitute(operands, replacements))
                replacements |= {x: y for x, y in zip(results, new, strict=True) if x is not y}

    def _is_like(self, outputs: list[Node], numbers: set[Node]) -> bool:
        """Whether they can stand for the latest result, whose numbers must stay numbers."""
        return len(outputs) == len(self.latest) and all(
            _type_of(Array(y, is_weak(x))) == _type_of(x)
            if isinstance(x, Array)
            else ir.is_computable([y], numbers)
            for x, y in zip(self.latest, outputs, strict=True)
        )


def _nodes(leaves: list[Any]) -> list[Node]:
    return [to_node(leaf, "jit") for leaf in leaves]


def _wrapper(like: Any) -> Callable[[Node], Any]:
    if isinstance(like, Array):
        return functools.partial(Array, weak=is_weak(like), is_array=type(like) is Array)
    return lambda node: type(like)(simplify.compute([node])[0])
