"""`map_rows` and `sum_rows`: their arguments are checked, and the function traced on all rows."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import dask
import numpy as np

from graphc.api.compilation import Compiled, Mutating
from graphc.api.graphs import input
from graphc.api.guards import Guard, trace_with_guard
from graphc.api.jit import Jitted, jit
from graphc.api.staging import Function, wraps
from graphc.api.targets import find_target
from graphc.chunks.plans import Plan
from graphc.chunks.tasks import Chunks, is_dask
from graphc.simplify import without_rolling
from graphc.tracing import Array, is_weak
from graphc_runtime.dtypes import as_data, type_text
from graphc_runtime.errors import (
    ArgumentError,
    LimitError,
    ShapeError,
    TracingError,
    UnsupportedError,
)
from graphc_runtime.exactness import exactly
from graphc_runtime.function import Function as Built  # a Compiled, or a loaded function
from graphc_runtime.signature import Signature, Slot, as_result, convert, mismatch
from graphc_runtime.sizes import resolve
from graphc_runtime.trees import flatten

MOST_BYTES_AT_ONCE = 2**30  # that are joined into one chunk, for a function without a graph


def map_rows(f: Function, target: str | None = None) -> Function:
    """The function that gives what `f` gives on whole arrays, as a tree of lazy Dask arrays.

    The rows are the first axis of each Dask array among its arguments. `f` may work on single rows
    and on totals over them, such as sums, means and maxima; if other rows meet, it is refused. The
    target is "c", unless `f` has one already.
    """
    return wraps(f, "map_rows")(_Map("map_rows", f, target))


def sum_rows(f: Function, target: str | None = None) -> Function:
    """As `map_rows`, for results that have no rows. It computes them, and gives NumPy arrays.

    The order of the additions depends only on the chunks.
    """
    return wraps(f, "sum_rows")(_Sum("sum_rows", f, target))


class _Trace(NamedTuple):
    """It stands for the function while nothing that the function captures has changed."""

    compiled: Compiled
    guard: Guard


class _Chunked:
    """A function with all that it has been compiled to."""

    _maps: bool  # whether its results have rows

    def __init__(self, name: str, f: Function, target: str | None) -> None:
        self._name, self._f, self._target = name, f, target or _own_target(f)
        find_target(self._target)
        self._traces: dict[object, _Trace] = {}
        self._plans = weakref.WeakKeyDictionary[Compiled, dict[tuple[int, ...], Plan]]()

    def __reduce__(self) -> Any:
        return type(self), (self._name, self._f, self._target)

    def __call__(self, *arguments: Any) -> Any:
        lengths = self._lengths(arguments)
        built, arguments = self._on_all_rows(arguments, sum(lengths))
        signature = built._signature
        pairs = zip(signature.leaves(arguments), signature.arguments, strict=True)
        leaves = [x if is_dask(x) else convert(x, slot).copy() for x, slot in pairs]
        if isinstance(built, Mutating):
            self._require_no_effects(built, signature.leaves(arguments))
        sizes = _sizes(signature, leaves)
        results = [_resolved(slot, sizes) for slot in signature.results]
        chunked = tuple(number for number, x in enumerate(leaves) if is_dask(x))
        # A graph for one row no longer shows the rows, since axes of length 1 come and go.
        if isinstance(built, Compiled) and signature.arguments[chunked[0]].shape[0] not in (0, 1):
            chunks, plan = Chunks(leaves, lengths, sizes), self._plan(built, chunked)
            reals = self._by_plan(chunks, plan, [slot.of_reals() for slot in results])
            return signature.result_tree.build(map(_as_declared, reals, results))
        if len(lengths) > 1:
            self._require_small(leaves)
        whole = Chunks(leaves, (sum(lengths),), sizes).at_once(cloudpickle.dumps(built), results)
        return signature.result_tree.build(self._delivered(whole))

    def _by_plan(self, chunks: Chunks, plan: Plan, results: list[Slot]) -> list[Any]:
        raise NotImplementedError

    def _delivered(self, arrays: list[Any]) -> list[Any]:
        raise NotImplementedError

    def _lengths(self, arguments: tuple[Any, ...]) -> tuple[int, ...]:
        """Of the first Dask array's chunks, but for empty ones, on which a `max` would fail."""
        leaves = flatten(arguments)[0]
        if any(isinstance(leaf, Array) for leaf in leaves):
            raise TracingError(
                f"{self._name}: it cannot be traced; put the transform inside, as in "
                f"{self._name}(gc.grad(f))."
            )
        arrays = list(filter(is_dask, leaves))
        if not arrays:
            raise ArgumentError(f"{self._name}: expected a Dask array among the arguments.")
        types = " and ".join(type_text(x.dtype, x.shape) for x in arrays)
        if any(np.isnan(x.shape).any() for x in arrays):
            raise ShapeError(
                f"{self._name}: expected known shapes, got {types}; call compute_chunk_sizes()."
            )
        if any(not x.ndim or x.shape[0] != arrays[0].shape[0] for x in arrays):
            raise ShapeError(f"{self._name}: expected Dask arrays with as many rows, got {types}.")
        return tuple(int(rows) for rows in arrays[0].chunks[0] if rows) or (0,)

    def _on_all_rows(self, arguments: tuple[Any, ...], rows: int) -> tuple[Built, tuple[Any, ...]]:
        """`f` for any number of rows, or else for this one; and the arguments that it takes."""
        if isinstance(self._f, Built):
            return self._f, arguments
        dynamic = _dynamic(self._f, arguments)
        static = {i: x for i, x in enumerate(arguments) if i not in dynamic}
        taken = tuple(arguments[place] for place in dynamic)
        leaves, tree = flatten(taken)
        types = map(_type, leaves, tree.paths(f"{self._name}: arguments"))
        key = tree.exact(), *types, *((i, exactly(x)) for i, x in static.items())
        known = self._traces.get(key) or self._traces.get((key, rows))
        if not (known and known.guard.holds()):
            kinds = {each.kind for each in tree.containers() if each.kind}
            trace = functools.partial(_trace, self._f, arguments, list(static), rows)
            (compiled, is_general), guard = trace_with_guard(trace, self._f, static.values(), kinds)
            self._traces.pop(key, None)
            known = self._traces[key if is_general else (key, rows)] = _Trace(compiled, guard)
        return known.compiled, taken

    def _plan(self, compiled: Compiled, chunked: tuple[int, ...]) -> Plan:
        plans = self._plans.setdefault(compiled, {})
        if chunked not in plans:
            graph, signature = compiled._graph, compiled._signature
            asked = self._f._options if isinstance(self._f, Jitted) else graph.options
            options = asked._replace(target=self._target, find_nan=False)
            plans[chunked] = Plan(self._name, graph, signature, chunked, options, self._maps)
        return plans[chunked]

    def _require_no_effects(self, mutating: Mutating, leaves: list[Any]) -> None:
        """Workers have copies of the arguments, so a write would show nowhere else."""
        for place in mutating._effects.written:
            others = (x for number, x in enumerate(leaves) if number != place)
            if mutating._effects.are_stored or any(_overlap(leaves[place], x) for x in others):
                raise UnsupportedError(
                    f"{self._name}: expected a function that returns its results, got one that "
                    f"updates {mutating._signature.arguments[place].name} in place. Update a copy, "
                    "and return that."
                )

    def _require_small(self, leaves: list[Any]) -> None:
        size = sum(x.nbytes for x in leaves if is_dask(x))
        if size > MOST_BYTES_AT_ONCE:
            raise LimitError(
                f"{self._name}: a loaded function has no graph to split, so it takes all the rows "
                f"at once: expected at most 1 GiB, got {size / 2**30:.1f}. Pass the Python "
                "function or its Compiled, or rechunk the rows into one chunk."
            )


class _Map(_Chunked):
    _maps = True

    def _by_plan(self, chunks: Chunks, plan: Plan, results: list[Slot]) -> list[Any]:
        return chunks.lazy(plan, results)

    def _delivered(self, arrays: list[Any]) -> list[Any]:
        return arrays


class _Sum(_Chunked):
    _maps = False

    def _by_plan(self, chunks: Chunks, plan: Plan, results: list[Slot]) -> list[Any]:
        return list(map(as_result, chunks.computed(plan)))

    def _delivered(self, arrays: list[Any]) -> list[Any]:
        return list(map(as_result, dask.compute(*arrays)))

    @property
    def _sum_of(self) -> tuple[Function, Callable[[Function], Function]]:
        """For `minimize`: the function, and how to run its derivatives on the same chunks."""
        return self._f, functools.partial(sum_rows, target=self._target)


def _as_declared(reals: Any, slot: Slot) -> Any:
    return as_result(reals.view(slot.dtype)[..., 0]) if slot.dtype.kind == "c" else reals


def _own_target(f: Function) -> str:
    if isinstance(f, Compiled):
        return f._graph.options.target
    return f._options.target if isinstance(f, Jitted) else "c"


def _dynamic(f: Function, arguments: tuple[Any, ...]) -> list[Any]:
    given: dict[Any, Any] = dict(enumerate(arguments))
    return f._dynamic(given, len(given)) if isinstance(f, Jitted) else list(given)


def _trace(
    f: Function, arguments: tuple[Any, ...], static: list[int], rows: int
) -> tuple[Compiled, bool]:
    """`f` with its graph, and whether that serves for any number of rows."""

    def on(size: int | str) -> Compiled:
        examples = [x if i in static else _like(x, size) for i, x in enumerate(arguments)]
        with without_rolling():  # a step of a loop cannot wait for a total
            return jit(f, "numpy", static).compile(*examples)

    with contextlib.suppress(TypeError, ValueError, IndexError):  # a mistake shows again below
        return on("rows"), True
    return on(rows), False


def _type(leaf: Any, name: str) -> object:
    if is_dask(leaf):
        return "rows", leaf.dtype, leaf.shape[1:]
    data = as_data(leaf, name)
    return type(leaf) if is_weak(leaf) else (data.dtype, data.shape)


def _like(argument: Any, rows: int | str) -> Any:
    """With an input of so many rows for each Dask array."""
    leaves, tree = flatten(argument)
    return tree.build(
        input("rows", (rows, *map(int, x.shape[1:])), x.dtype) if is_dask(x) else x for x in leaves
    )


def _overlap(a: Any, b: Any) -> bool:
    if is_dask(a) or is_dask(b):
        return a is b
    return isinstance(a, np.ndarray) and np.shares_memory(a, b)


def _sizes(signature: Signature, leaves: list[Any]) -> dict[str, int]:
    """Each named size. Faults of shape are found here, before any worker starts."""
    given: list[Any] = [Slot("", x.dtype, tuple(map(int, x.shape))) for x in leaves]
    for array, slot in zip(given, signature.arguments, strict=True):
        if len(array.shape) != len(slot.shape):
            raise ShapeError(f"{mismatch(slot, array)}.")
    return signature.sizes(given)


def _resolved(slot: Slot, sizes: dict[str, int]) -> Slot:
    return slot._replace(shape=tuple(resolve(size, sizes) for size in slot.shape))
