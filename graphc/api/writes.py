"""Writes to a function's arguments, which are stored, or reach a result, or are refused.

A traced function works on copies. Each value that it writes to one is hidden behind a new variable,
a *mark*, until it returns. So the results depend on a mark just if they have read that write,
however the graph has been simplified.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir, simplify
from graphc.api.aliasing import may_overlap, owner_of
from graphc.api.effects import require_writable
from graphc.interception.mechanism import intercepting, restored
from graphc.interception.stand_ins import stand_in
from graphc.ir import Node
from graphc.tracing import Array
from graphc.tracing.array import Cell
from graphc.tracing.buffers import Buffer, Promoted, buffered
from graphc.tracing.context import current_trace
from graphc.tracing.indexable import Indexable
from graphc.tracing.storage import Storage
from graphc_runtime import records
from graphc_runtime.errors import UnsupportedError, user_line
from graphc_runtime.exactness import attributes
from graphc_runtime.overlaps import overlap_error
from graphc_runtime.trees import Labelled, Structure, assemble, flatten, parts_of, tree_map

_DATA = (np.ndarray, Indexable, Buffer)
# From arguments and their new values in a trace, to what the caller's arrays must hold.
Finish = Callable[[list[Any], list[Any]], Any]
# What reads one of these may be built from its operands instead.
_SEEN_THROUGH = {
    *(ir.BROADCAST, ir.TRANSPOSE, ir.RESHAPE, ir.SLICE, ir.PAD, ir.CONCATENATE),
    *(ir.CAST, ir.NEGATIVE, ir.NOT, ir.SELECT, ir.COMPLEX),
}


class _LostWrite(UnsupportedError):
    """One that reaches no result. Where it can be, it is stored instead."""


class _Marked(Storage):
    """The elements of a copy. `is_written` also counts writes to copies of it."""

    __slots__ = ("is_written", "marks")

    def __init__(self, source: Storage, marks: dict[Node, Node]) -> None:
        self.contents, self.dtype, self.shape = source.contents, source.dtype, source.shape
        self.depth, self.version, self.may_alias = source.depth, 0, None
        self.marks, self.is_written, self.places = marks, False, source.places and {}

    def _noted(self, values: Node) -> Node:
        if values.op is ir.COMPLEX:
            return ir.COMPLEX(*map(self._noted, values.operands))
        value, axes = ir.unbroadcast(ir.set_origin(values, user_line()))
        mark = ir.variable_like(value, "written")
        self.marks[mark], self.is_written = value, True
        if line := user_line():
            ir.current_origins()[mark] = line
        return ir.broadcast(mark, values.shape, axes)


class _Copy(NamedTuple):
    path: str
    given: Any
    source: Any  # the caller's array, for which a transform has given a fresh variable
    array: Any


class Functionalization:
    """One traced call of `f` on copies of the arguments, which errors name by their `paths`.

    It turns the writes of `f` into values. `sources` has, by id, what some of the Arrays stand for.
    """

    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        arguments: Sequence[Any],
        paths: Sequence[str],
        sources: Mapping[int, Any],
        is_outermost: bool = False,
        traced: Collection[int] = (),
    ) -> None:
        self._name, self._sources, self._traced = name, sources, traced
        self._is_outermost = is_outermost
        self._again = functools.partial(Functionalization, name, f, arguments, paths, sources)
        self._copies: list[_Copy] = []
        self._containers: list[tuple[str, Any, dict[Any, Any]]] = []
        self._marks: dict[Node, Node] = {}
        with intercepting(name, f) as reach:
            self._trace = current_trace()
            self._earlier_calls, self._start = len(self._trace.calls), ir.next_serial()
            passed = list(map(self._passed, arguments, paths))
            reach(passed)
            self.result = f(*passed)
        self._written = list(filter(_is_written, self._copies))
        for each in self._written:
            self._require_alone(each)
            if isinstance(each.source, Array) and isinstance(
                owner := owner_of(each.source), _Marked
            ):
                owner.is_written = True

    def _passed(self, value: Any, path: str) -> Any:
        if isinstance(value, Array) or (type(value) in _DATA and value.ndim):
            source = self._sources.get(id(value), value)
            self._copies.append(_Copy(path, value, source, self._copy(value, source)))
            return self._copies[-1].array
        if isinstance(value, Labelled):
            return value._of(self._passed(value._array, path), value._labels)
        kind, parts = type(value), parts_of(value)
        # Other containers may be more than their parts, so they are copied only if they must be.
        needy = Array | np.ndarray if kind in (list, tuple, dict) else Array
        if parts is None or not (
            self._is_outermost or any(isinstance(x, needy) for x in flatten(value)[0])
        ):
            return value
        steps = Structure(kind)
        parts = {key: self._passed(x, path + steps.step(key)) for key, x in parts.items()}
        factory = getattr(value, "default_factory", None) if isinstance(value, dict) else None
        duplicate = assemble(kind, tuple(parts), list(parts.values()), factory)
        if records.fields(kind) is not None:
            for key, x in attributes(value).items():
                object.__setattr__(duplicate, key, parts.get(key, x))
        self._containers.append((path, duplicate, _entries(duplicate)))
        return duplicate

    def _copy(self, value: Any, source: Any) -> Any:
        if id(value) in self._traced:
            value = Array(ir.variable_like(value, "argument"))
        if not isinstance(value, Array):
            return buffered(np.array(value))
        array = copy.copy(value)
        array._storage = _Marked(array._storage, self._marks)
        if isinstance(source, Cell) or (isinstance(source, np.ndarray) and not source.ndim):
            array.__class__ = Cell
        return array

    def _require_alone(self, written: _Copy) -> None:
        for other in self._copies:
            if other is not written and may_overlap(written.source, other.source):
                raise overlap_error(self._name, written.path, other.path)

    def written(self) -> list[Any]:
        """The given arrays that the function wrote to, if only in a transform's copy."""
        return [each.given for each in self._written]

    def updates(self) -> list[tuple[Any, Any]]:
        """Each given array that the function updated, with its new value."""
        for path, _ in self._replaced():
            raise UnsupportedError(
                f"{self._name}: expected only arrays to be updated in place, but {path} is set "
                "or removed, which the caller would not see. Assign to `[...]` of an array, "
                "or return the new value."
            )
        traced = [
            x for x in self._written if isinstance(x.array, Array) and x.array._storage.version
        ]
        nodes = self._resolved([x.array._node for x in traced])[0]
        data = [(x.given, x.array) for x in self._written if not isinstance(x.array, Array)]
        return [*zip((x.given for x in traced), map(Array, nodes), strict=True), *data]

    def settled(self) -> tuple[Any, list[tuple[Any, Any]]]:
        """The result, and the updates that the caller must store: all, unless it has read all."""
        if self.result is None:
            return None, self.updates()
        try:
            return self.checked_result(), []
        except _LostWrite:
            if any(self._replaced()):
                raise
        updates, arrays = self.updates(), _arrays_in(self.result)
        return self._with_nodes(arrays, self._resolved([x._node for x in arrays])[0]), updates

    def store(self, updates: Sequence[tuple[Any, Any]]) -> None:
        """Give the caller's arrays their new values."""
        for each in self._written if updates else ():
            if not isinstance(each.source, Array):
                require_writable(each.source, each.path)
        for given, value in updates:
            self._sources.get(id(given), given)[...] = value

    def checked_result(self) -> Any:
        """The result, which every write must have reached."""
        replaced = [(p, x) for p, new in self._replaced() for x in _arrays_in(new)]
        if not (self._written or replaced):
            return self.result
        arrays = _arrays_in(self.result)
        nodes, read = self._resolved([x._node for x in arrays])
        for each in self._written:
            if type(each.array) is not Promoted and isinstance(each.array, Array):
                self._require_read(each, read)
        used = set(ir.topological(nodes)) if replaced else set()
        for path, array in replaced:
            if not _is_among(self._resolved([array._node])[0][0], used):
                raise self._lost(path, array._node)
        self._require_data_read()
        return self._with_nodes(arrays, nodes)

    def _with_nodes(self, arrays: list[Array], nodes: list[Node]) -> Any:
        """The result, whose Arrays have been given these nodes."""
        for array, node in zip(arrays, nodes, strict=True):
            if node is not array._node:
                Array.__init__(array, node, array._weak)
        return self.result

    def _require_read(self, written: _Copy, read: set[Node]) -> None:
        last = written.array._node
        for node in ir.topological([last], since=self._first_serial()):
            is_lost = node in self._marks and node not in read
            if is_lost and self._resolved([last])[0][0] is not getattr(
                written.given, "_node", None
            ):
                raise self._lost(written.path, node)

    def _require_data_read(self) -> None:
        """NumPy does not tell who reads its data, so trace again with Arrays in its place."""
        traced = {id(x.given) for x in self._written if not isinstance(x.given, Array)}
        if traced and not self._traced:
            try:
                again = self._again(traced=traced)
            except Exception:
                return  # the function needs their values, so it does read them
            again.checked_result()

    def _lost(self, path: str, node: Node) -> UnsupportedError:
        return _LostWrite(
            f"{self._name}: expected the write to {path} to reach a result, since the caller's is "
            "left alone. Return it too, or write to a `.copy()`.",
            ir.origin_of(node),
        )

    def _replaced(self) -> Iterable[tuple[str, Any]]:
        """The entries of the arguments' containers that are not what they were."""
        for path, container, before in self._containers:
            now = _entries(container)
            for key in now | before:
                if (
                    key not in now
                    or key not in before
                    or restored(now[key]) is not restored(before[key])
                ):
                    yield path + Structure(type(container)).step(key), now.get(key)

    def _first_serial(self) -> int:
        return next(iter(self._marks)).serial if self._marks else sys.maxsize

    def _resolved(self, outputs: list[Node]) -> tuple[list[Node], set[Node]]:
        """The outputs without marks, and the nodes that they were built from."""
        first, seen, pending = self._first_serial(), set(), list(outputs)
        while pending:
            node = pending.pop()
            if node.serial >= first and node not in seen:
                seen.add(node)
                pending += [self._marks[node]] if node in self._marks else node.operands
        new: dict[Node, Node] = {}
        originals = self._trace.originals
        for node in sorted(seen, key=lambda node: node.serial):
            if value := self._marks.get(node):
                new[node] = new.get(value, value)
            else:
                new[node] = ir.rebuild(node, [new.get(x, x) for x in node.operands])
            serials = new[node].serial, node.serial
            originals[serials[0]] = min(originals.get(x, x) for x in serials)
        return [new.get(x, x) for x in outputs], seen

    def outlined(self, tree: Any) -> Any:
        """The tree, with a loop for each long Python loop of `f`, a shared body for each jitted
        function that it called many times, and one contraction for each convolution written out."""
        nodes = [x._node for x in _arrays_in(tree)]
        calls = self._trace.calls[self._earlier_calls :]
        originals = self._trace.originals
        shared = simplify.roll(ir.split_pairs(nodes), self._start, originals)
        shared = simplify.outline(shared, calls, originals) if calls else shared
        shared = ir.join_pairs(simplify.as_windows(shared, self._start), nodes)
        new = dict(zip(nodes, shared, strict=True))

        def replaced(x: Any) -> Any:
            is_new = isinstance(x, Array) and new[x._node] is not x._node
            return Array(new[x._node], x._weak) if is_new else x

        return tree if list(new) == list(new.values()) else tree_map(replaced, tree)


def call(
    name: str,
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    sources: Mapping[int, Any] | None = None,
    finish: Finish | None = None,
) -> Any:
    """`f(*args, **kwargs)`, traced. A write that reaches no result is refused, unless there is a
    way to `finish` its value, which is then stored in the caller's array."""
    keys, count = list(kwargs or {}), len(args)

    def flat(*values: Any) -> Any:
        return stand_in(f)(*values[:count], **dict(zip(keys, values[count:], strict=True)))

    paths = [*(f"args[{place}]" for place in range(count)), *keys]
    values = [*args, *(kwargs or {}).values()]
    pure = Functionalization(name, flat, values, paths, sources or {})
    if finish is None or pure.result is None:
        return pure.outlined(pure.checked_result())
    result, updates = pure.settled()
    result, values = pure.outlined((result, [new for _, new in updates]))
    if updates:
        given = [old for old, _ in updates]
        pure.store(list(zip(given, finish(given, values), strict=True)))
    return result


def _entries(container: Any) -> dict[Any, Any]:
    """Its parts, and whatever else has been set on a record, but for its cached properties."""
    kind = type(container)
    others = attributes(container) if records.fields(kind) is not None else {}
    return {
        name: x
        for name, x in others.items()
        if not isinstance(inspect.getattr_static(kind, name, None), functools.cached_property)
    } | dict(parts_of(container) or {})


def _arrays_in(tree: Any) -> list[Array]:
    return [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Array)]


def _is_written(each: _Copy) -> bool:
    if type(each.array) is Promoted:
        return True
    if isinstance(each.array, Array):
        return isinstance(storage := each.array._storage, _Marked) and storage.is_written
    old, new = each.given, np.asarray(each.array)
    if old.dtype.kind not in "biufc" or old.shape != new.shape:
        return False
    differs = old != new
    return bool(differs.any() and (differs & ((old == old) | (new == new))).any())


def _is_among(node: Node, used: set[Node]) -> bool:
    """Whether the node may have gone into the used ones."""
    seen, pending = set(), [node]
    while pending:
        node = pending.pop()
        if node in used or node.op is ir.CONSTANT:
            return True
        if node.op in _SEEN_THROUGH and node not in seen:
            seen.add(node)
            pending += node.operands
    return False
