"""`map_rows` and `sum_rows`: their arguments are checked, and the function traced on all rows."""

import functools
from collections.abc import Callable
from typing import Any

import cloudpickle
import dask
import numpy as np

from graphc.api.compilation import Compiled
from graphc.api.graphs import input
from graphc.api.jit import Jitted, jit
from graphc.api.staging import Function, wraps
from graphc.api.targets import find_target
from graphc.arrays import Array, is_weak
from graphc.chunks.plans import Plan
from graphc.chunks.tasks import Chunks, is_dask
from graphc_runtime.dtypes import as_data, type_text
from graphc_runtime.errors import ArgumentError, LimitError, ShapeError, TracingError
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


class _Chunked:
    """A function with all that it has been compiled to."""

    def __init__(self, name: str, f: Function, target: str | None) -> None:
        self._name, self._f, self._target = name, f, target or _own_target(f)
        find_target(self._target)
        self._traces: dict[object, Compiled | None] = {}
        self._plans: dict[object, Plan] = {}

    def __call__(self, *arguments: Any) -> Any:
        lengths = self._lengths(arguments)
        built, arguments = self._on_all_rows(arguments, sum(lengths))
        signature = built._signature
        pairs = zip(signature.leaves(arguments), signature.arguments, strict=True)
        leaves = [x if is_dask(x) else convert(x, slot).copy() for x, slot in pairs]
        sizes = _sizes(signature, leaves)
        results = [_resolved(slot, sizes) for slot in signature.results]
        chunked = tuple(number for number, x in enumerate(leaves) if is_dask(x))
        # A graph for one row no longer shows the rows, since axes of length 1 come and go.
        if isinstance(built, Compiled) and signature.arguments[chunked[0]].shape[0] not in (0, 1):
            chunks, plan = Chunks(leaves, lengths, sizes), self._plan(built, chunked)
            return signature.result_tree.build(self._by_plan(chunks, plan, results))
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
        places = range(len(arguments))
        dynamic = _dynamic(self._f, arguments)
        static = [place for place in places if place not in dynamic]
        key = tuple(_types(x) if i in dynamic else (type(x), x) for i, x in enumerate(arguments))

        def trace(size: int | str) -> Compiled:
            examples = [_like(x, size) if i in dynamic else x for i, x in enumerate(arguments)]
            return jit(self._f, "numpy", static).compile(*examples)

        if key not in self._traces:
            try:
                self._traces[key] = trace("rows")
            except (TypeError, ValueError, IndexError):  # if it is a mistake, it shows again below
                self._traces[key] = None
        compiled = self._traces[key] or self._traces.get((key, rows))
        if compiled is None:
            compiled = self._traces[key, rows] = trace(rows)
        return compiled, tuple(arguments[place] for place in dynamic)

    def _plan(self, compiled: Compiled, chunked: tuple[int, ...]) -> Plan:
        if (compiled, chunked) not in self._plans:
            graph, signature, has_rows = compiled._graph, compiled._signature, type(self) is _Map
            plan = Plan(self._name, graph, signature, chunked, self._target, has_rows)
            self._plans[compiled, chunked] = plan
        return self._plans[compiled, chunked]

    def _require_small(self, leaves: list[Any]) -> None:
        size = sum(x.nbytes for x in leaves if is_dask(x))
        if size > MOST_BYTES_AT_ONCE:
            raise LimitError(
                f"{self._name}: a loaded function has no graph to split, so it takes all the rows "
                f"at once: expected at most 1 GiB, got {size / 2**30:.1f}. Pass the Python "
                "function or its Compiled, or rechunk the rows into one chunk."
            )


class _Map(_Chunked):
    def _by_plan(self, chunks: Chunks, plan: Plan, results: list[Slot]) -> list[Any]:
        return chunks.lazy(plan, results)

    def _delivered(self, arrays: list[Any]) -> list[Any]:
        return arrays


class _Sum(_Chunked):
    def _by_plan(self, chunks: Chunks, plan: Plan, results: list[Slot]) -> list[Any]:
        return list(map(as_result, chunks.computed(plan)))

    def _delivered(self, arrays: list[Any]) -> list[Any]:
        return list(map(as_result, dask.compute(*arrays)))

    @property
    def _sum_of(self) -> tuple[Function, Callable[[Function], Function]]:
        """For `minimize`: the function, and how to run its derivatives on the same chunks."""
        return self._f, functools.partial(sum_rows, target=self._target)


def _own_target(f: Function) -> str:
    if isinstance(f, Compiled):
        return f._graph.target
    return f._target if isinstance(f, Jitted) else "c"


def _dynamic(f: Function, arguments: tuple[Any, ...]) -> list[Any]:
    given: dict[Any, Any] = dict(enumerate(arguments))
    return f._dynamic(given, len(given)) if isinstance(f, Jitted) else list(given)


def _types(argument: Any) -> object:
    leaves, tree = flatten(argument)
    return tree, *map(_type, leaves, tree.paths("argument"))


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


def _sizes(signature: Signature, leaves: list[Any]) -> dict[str, int]:
    """Each named size. Faults of shape are found here, before any worker starts."""
    given: list[Any] = [Slot("", x.dtype, tuple(map(int, x.shape))) for x in leaves]
    for array, slot in zip(given, signature.arguments, strict=True):
        if len(array.shape) != len(slot.shape):
            raise ShapeError(f"{mismatch(slot, array)}.")
    return signature.sizes(given)


def _resolved(slot: Slot, sizes: dict[str, int]) -> Slot:
    return slot._replace(shape=tuple(resolve(size, sizes) for size in slot.shape))
