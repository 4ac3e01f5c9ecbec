"""Functions over the row chunks of Dask arrays, for batches that outgrow one machine.

A function is compiled here, once if a named size can stand for the rows, and workers get the built
code. Dask's threads are the parallelism, so each chunk runs on one of them: that also makes results
the same on workers with different numbers of cores.
"""

import contextlib
import functools
import os
import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from graphc import ir
from graphc.api.jit import Jitted, jit
from graphc.api.staging import Function, wraps
from graphc.arrays import Array, is_weak
from graphc_runtime import native
from graphc_runtime.dtypes import Data, as_data, type_text, widen
from graphc_runtime.errors import ArgumentError, ShapeError, TracingError
from graphc_runtime.function import Function as Compiled  # which a loaded function is too
from graphc_runtime.signature import Slot, as_result, convert, mismatch
from graphc_runtime.sizes import Size, named, resolve
from graphc_runtime.trees import Structure, flatten

try:
    import dask
    import dask.array
except ImportError as error:
    raise ImportError(
        "graphc.chunks needs graphc's extra `dask`: pip install 'dask[array,distributed]'."
    ) from error

__all__ = ["map_rows", "sum_rows"]

_ADDED_AT_ONCE = 8  # by one task


def map_rows(f: Function, target: str | None = None) -> Function:
    """The function that applies `f` to each chunk of rows, and gives a tree of lazy Dask arrays.

    Each Dask array among its arguments is cut along its first axis; the rest reach `f` whole. Each
    result of `f` must have one row for each row that it was given. The target is "c", unless `f`
    has one already.
    """
    return wraps(f, "map_rows")(_Map("map_rows", f, target))


def sum_rows(f: Function, target: str | None = None) -> Function:
    """The function that adds up what `f` gives for each chunk of rows, and gives NumPy arrays.

    Arguments are cut as in `map_rows`. The order of the additions depends only on the chunks.
    """
    return wraps(f, "sum_rows")(_Sum("sum_rows", f, target))


class _Chunk(NamedTuple):
    task: Any  # gives the list of its results
    rows: int
    results: list[Slot]


class _Shipped(NamedTuple):
    compiled: Compiled
    pickled: bytes


class _Chunked:
    """A function with all that it has been compiled to."""

    def __init__(self, name: str, f: Function, target: str | None) -> None:
        self._name, self._f = name, f
        self._target = target or (f._target if isinstance(f, Jitted) else "c")
        self._jitted = jit(f, self._target)
        self._given = _ship(f) if isinstance(f, Compiled) else None
        self._shipped: dict[object, _Shipped | None] = {}

    def _chunks(self, arguments: tuple[Any, ...]) -> tuple[list[_Chunk], Structure]:
        """A task for each chunk, and the structure of their results."""
        lengths = self._lengths(arguments)
        shipped = {rows: self._compile(arguments, rows) for rows in set(lengths)}
        signature = shipped[lengths[0]].compiled._signature
        pairs = zip(signature.leaves(arguments), signature.arguments, strict=True)
        leaves = [x if _is_dask(x) else convert(x, slot).copy() for x, slot in pairs]
        results = {rows: _results(each.compiled, leaves, rows) for rows, each in shipped.items()}
        whole = [None if _is_dask(x) else x for x in leaves]
        # One node for each compilation, which a worker fetches once for all its chunks.
        works = {
            each.compiled: dask.delayed(_Work(each.pickled, whole), f"graphc-{uuid.uuid4().hex}")
            for each in shipped.values()
        }
        blocks = [_blocks(x, lengths) for x in leaves if _is_dask(x)]
        run = dask.delayed(_run_chunk)
        return [
            _Chunk(run(works[shipped[rows].compiled], *parts), rows, results[rows])
            for rows, *parts in zip(lengths, *blocks, strict=True)
        ], signature.result_tree

    def _lengths(self, arguments: tuple[Any, ...]) -> tuple[int, ...]:
        """Of the first Dask array's chunks, but for empty ones, on which a `max` would fail."""
        leaves = flatten(arguments)[0]
        if any(isinstance(leaf, Array) for leaf in leaves):
            raise TracingError(
                f"{self._name}: it cannot be traced; put the transform inside, as in "
                f"{self._name}(gc.grad(f))."
            )
        arrays = list(filter(_is_dask, leaves))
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

    def _compile(self, arguments: tuple[Any, ...], rows: int) -> _Shipped:
        """For any number of rows; or for this one, if `f` cannot do without knowing it."""
        if self._given:
            return self._given
        leaves, tree = flatten(arguments)
        types = tree, *map(_type, leaves, tree.paths(f"{self._name}: arguments"))

        def build(size: Size) -> _Shipped:
            examples = tree.build(self._example(x, size) if _is_dask(x) else x for x in leaves)
            return _ship(self._jitted.compile(*examples))

        if types not in self._shipped:
            try:
                self._shipped[types] = build(named("rows"))
            except (TypeError, ValueError, IndexError):  # if it is a mistake, it shows again below
                self._shipped[types] = None
        shipped = self._shipped[types] or self._shipped.get((types, rows))
        if shipped is None:
            shipped = self._shipped[types, rows] = build(rows)
        return shipped

    def _example(self, array: Any, rows: Size) -> Array:
        dtype = widen(array.dtype, self._name)
        return Array(ir.variable("chunk", dtype, (rows, *map(int, array.shape[1:]))))


class _Map(_Chunked):
    def __call__(self, *arguments: Any) -> Any:
        chunks, tree = self._chunks(arguments)
        return tree.build(_joined(chunks, place) for place in range(len(chunks[0].results)))


class _Sum(_Chunked):
    def __call__(self, *arguments: Any) -> Any:
        chunks, tree = self._chunks(arguments)
        for chunk in chunks:
            _require(chunk.results, chunks[0].results, "sum_rows", "the same shape for each chunk")
        terms = [chunk.task for chunk in chunks]
        while len(terms) > _ADDED_AT_ONCE:
            starts = range(0, len(terms), _ADDED_AT_ONCE)
            terms = [dask.delayed(_add)(*terms[i : i + _ADDED_AT_ONCE]) for i in starts]
        # A single term is summed too, so that the dtypes do not depend on the number of chunks.
        return tree.build(map(as_result, dask.delayed(_add)(*terms).compute()))

    @property
    def _sum_of(self) -> tuple[Function, Callable[[Function], Function]]:
        """For `minimize`: a derivative of the sum is the sum of that derivative of the term."""
        return self._f, functools.partial(sum_rows, target=self._target)


def _is_dask(value: Any) -> bool:
    return isinstance(value, dask.array.Array)


def _type(leaf: Any, name: str) -> object:
    if _is_dask(leaf):
        return "rows", leaf.dtype, leaf.shape[1:]
    data = as_data(leaf, name)
    return type(leaf) if is_weak(leaf) else (data.dtype, data.shape)


def _ship(compiled: Compiled) -> _Shipped:
    return _Shipped(compiled, cloudpickle.dumps(compiled))


def _results(compiled: Compiled, leaves: list[Any], rows: int) -> list[Slot]:
    """The types of a chunk's results. Faults of shape are found here, before any worker starts."""
    signature = compiled._signature
    given: list[Any] = [
        Slot("", x.dtype, (rows, *x.shape[1:])) if _is_dask(x) else x for x in leaves
    ]
    for array, slot in zip(given, signature.arguments, strict=True):
        if len(array.shape) != len(slot.shape):
            raise ShapeError(f"{mismatch(slot, array)}.")
    sizes = signature.sizes(given)
    return [x._replace(shape=tuple(resolve(s, sizes) for s in x.shape)) for x in signature.results]


def _blocks(array: Any, lengths: tuple[int, ...]) -> Sequence[Any]:
    blocks: Sequence[Any] = array.rechunk((lengths, *array.shape[1:])).to_delayed().ravel()
    return blocks


def _require(results: list[Slot], expected: list[Slot], name: str, need: str) -> None:
    for got, slot in zip(results, expected, strict=True):
        if got.shape != slot.shape:
            raise ShapeError(f"{name}: {got.name}: expected {need}, {slot.type}, got {got.type}.")


def _joined(chunks: list[_Chunk], place: int) -> Any:
    """One of the results, as a Dask array."""
    first, parts = chunks[0].results[place], []
    for chunk in chunks:
        slot = first._replace(shape=(chunk.rows, *first.shape[1:]))
        _require([chunk.results[place]], [slot], "map_rows", "a row for each row of a chunk")
        parts.append(dask.array.from_delayed(chunk.task[place], slot.shape, slot.dtype))
    return dask.array.concatenate(parts)


class _Work:
    """What all chunks share. Dask would look for keys inside a list or a tuple."""

    def __init__(self, pickled: bytes, leaves: list[Data | None]) -> None:
        self.pickled, self.leaves = pickled, leaves


_unpickled: Callable[[bytes], Compiled] = functools.lru_cache(maxsize=16)(pickle.loads)


def _run_chunk(work: _Work, *blocks: Data) -> list[Data]:
    target, parts = _unpickled(work.pickled)._target, iter(blocks)
    leaves = [next(parts) if leaf is None else leaf for leaf in work.leaves]
    is_chosen = os.environ.get("GRAPHC_NUM_THREADS", "").strip()
    with contextlib.nullcontext() if is_chosen else native.without_pool():
        return target.run(*target.bind(leaves))


def _add(*terms: list[Data]) -> list[Data]:
    return [np.asarray(np.sum(parts, axis=0)) for parts in zip(*terms, strict=True)]
