"""The Dask tasks that carry out a plan. Workers get the built code, and compile nothing.

Dask's threads are the parallelism, so each chunk runs on one of them: that also makes results the
same on workers with different numbers of cores.
"""

import contextlib
import functools
import itertools
import os
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array
import numpy as np

from graphc.chunks.cutting import BEFORE, CHUNK
from graphc.chunks.plans import ChunkProgram, Plan, Sweep
from graphc_runtime import native
from graphc_runtime.dtypes import Data
from graphc_runtime.function import Function
from graphc_runtime.signature import Slot

_JOINED_AT_ONCE = 8  # by one task


def is_dask(value: Any) -> bool:
    return isinstance(value, dask.array.Array)


class Chunks:
    """One call's arguments, with each Dask array cut into these numbers of rows."""

    def __init__(self, leaves: list[Any], lengths: tuple[int, ...], sizes: dict[str, int]) -> None:
        self._lengths = lengths
        self._blocks = {
            number: x.rechunk((lengths, *x.shape[1:])).to_delayed().ravel()
            for number, x in enumerate(leaves)
            if is_dask(x)
        }
        self._known = _Known({i: x for i, x in enumerate(leaves) if not is_dask(x)}, sizes)

    def computed(self, plan: Plan) -> list[Data]:
        """The results of a plan, of which none has rows."""
        known = self._known
        for each in plan.sweeps:  # one at a time, or Dask would hold every chunk until the last
            known = known.with_values(each.totals, self._totals(each, _shared(known)).compute())
        return _run(_Code(plan.rest), known)

    def lazy(self, plan: Plan, results: Sequence[Slot]) -> list[Any]:
        """The results of a plan, as Dask arrays."""
        known = _shared(self._known)
        for each in plan.sweeps:
            known = dask.delayed(_Known.with_values)(known, each.totals, self._totals(each, known))
        chunks, rest = self._on_each(plan.rows, known), dask.delayed(_run)(_code(plan.rest), known)
        in_chunks, in_rest = itertools.count(), itertools.count()
        return [
            dask.array.from_delayed(rest[next(in_rest)], slot.shape, slot.dtype)
            if axis is None
            else self._joined(chunks, next(in_chunks), slot, axis)
            for slot, axis in zip(results, plan.axes, strict=True)
        ]

    def at_once(self, pickled: bytes, results: Sequence[Slot]) -> list[Any]:
        """As Dask arrays, what a function gives for the only chunk."""
        numbers = sorted([*self._known.values, *self._blocks])
        (task,) = self._on_each(ChunkProgram(pickled, numbers, []), _shared(self._known))
        return [dask.array.from_delayed(task[i], x.shape, x.dtype) for i, x in enumerate(results)]

    def _on_each(self, program: ChunkProgram, known: Any) -> list[Any]:
        """A task for each chunk."""
        code, run = _code(program), dask.delayed(_run)
        read = {number: x for number, x in self._blocks.items() if number in program.values}
        starts = itertools.accumulate(self._lengths, initial=0)
        return [
            run(code, known, rows, before, {number: x[i] for number, x in read.items()})
            for i, (rows, before) in enumerate(zip(self._lengths, starts, strict=False))
        ]

    def _totals(self, each: Sweep, known: Any) -> Any:
        shares, join = self._on_each(each.program, known), dask.delayed(_join)
        while len(shares) > 1:
            starts = range(0, len(shares), _JOINED_AT_ONCE)
            shares = [join(each.joins, *shares[i : i + _JOINED_AT_ONCE]) for i in starts]
        return shares[0]

    def _joined(self, chunks: list[Any], place: int, slot: Slot, axis: int) -> Any:
        shape: list[Any] = list(slot.shape)
        inner, parts = shape[axis] // max(sum(self._lengths), 1), []
        for task, rows in zip(chunks, self._lengths, strict=True):
            shape[axis] = rows * inner
            parts.append(dask.array.from_delayed(task[place], tuple(shape), slot.dtype))
        return dask.array.concatenate(parts, axis)


class _Known:
    """The values and the sizes that are the same for all chunks."""

    def __init__(self, values: dict[int, Data], sizes: dict[str, int]) -> None:
        self.values, self.sizes = values, sizes

    def with_values(self, numbers: list[int], values: list[Data]) -> "_Known":
        return _Known(self.values | dict(zip(numbers, values, strict=True)), self.sizes)


class _Code:
    """Dask would look for keys inside a tuple."""

    def __init__(self, program: ChunkProgram) -> None:
        self.program = program


def _shared(value: Any) -> Any:
    """One node of Dask's graph, which a worker fetches once for all its chunks."""
    return dask.delayed(value, f"graphc-{uuid.uuid4().hex}")


def _code(program: ChunkProgram) -> Any:
    return _shared(_Code(program))


_unpickled: Callable[[bytes], Function] = functools.lru_cache(maxsize=32)(pickle.loads)


def _run(
    code: _Code,
    known: _Known,
    rows: int = 0,
    before: int = 0,
    blocks: Mapping[int, Data] | None = None,
) -> list[Data]:
    pickled, numbers, names = code.program
    values, sizes = {**known.values, **(blocks or {})}, known.sizes | {CHUNK: rows, BEFORE: before}
    leaves = [values[i] for i in numbers] + [np.empty((sizes[name], 0), bool) for name in names]
    target = _unpickled(pickled)._target
    is_chosen = os.environ.get("GRAPHC_NUM_THREADS", "").strip()
    with contextlib.nullcontext() if is_chosen else native.without_pool():
        return target.run(*target.bind(leaves))


def _join(joins: list[Any], *shares: list[Data]) -> list[Data]:
    with np.errstate(all="ignore"):
        return [
            np.asarray(join.reduce(parts, axis=0, dtype=parts[0].dtype))
            for join, *parts in zip(joins, *shares, strict=True)
        ]
