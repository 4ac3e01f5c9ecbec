"""Launches whose parameters are laid out in advance.

A call keeps one list of integers, its words: addresses, scalars, the steps of loops, and then the
numbers that never change. A launch knows which of them make its parameters, so queueing it is one
copy and one call of the driver.
"""

import ctypes
import operator
import struct
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from graphc_runtime.cuda import driver
from graphc_runtime.cuda.kernels import Function
from graphc_runtime.cuda.plan import Plan
from graphc_runtime.dtypes import Data

Words: TypeAlias = list[int]

_END, _BUFFER_POINTER, _BUFFER_SIZE = range(3)  # of CU_LAUNCH_PARAM_


def as_word(scalar: Data) -> int:
    """The word that starts with its bytes."""
    return int.from_bytes(scalar.tobytes(), "little", signed=True)


class Layout:
    """Where each word is. An array's address is at the array's own position."""

    def __init__(self, plan: Plan, arrays: int, sizes: Sequence[int]) -> None:
        self.words: Words = [0] * (arrays + plan.pointers)  # those that every call starts from
        self.values = dict(zip(sorted(plan.scalars), self._add(len(plan.scalars)), strict=True))
        self.workspace, self.failure, self.admitted, self.turn = self._add(4)
        self.first_row, self.end_row, self.resumes = self._add(3)  # of a chunk
        self.steps = self._add(plan.depth)
        self.changing = len(self.words)
        self._numbers: dict[int, int] = {}
        self._sizes = list(map(self.number, sizes))
        self._gate = [self.admitted, self.turn] if plan.has_gate else []

    def number(self, value: int) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self.words)
            self.words.append(value)
        return self._numbers[value]

    def start(self, array: int | None) -> int:
        return self.workspace if array is None else array

    def arrays(self, positions: Sequence[int]) -> list[int]:
        pairs = ((x, self.values[x]) if x in self.values else (x,) for x in positions)
        return [word for pair in pairs for word in pair]

    def call(self, blocks: int, rows: int | None) -> list[int]:
        """The struct that is every kernel's last parameter. Without `rows`, it is for a chunk."""
        first, end, resumes = self.first_row, self.end_row, self.resumes
        if rows is not None:
            first, end, resumes = map(self.number, (0, rows, 0))
        own = first, end, self.number(blocks), resumes
        return [*self._sizes, self.workspace, self.failure, *own, *self.steps, *self._gate]

    def _add(self, count: int) -> range:
        self.words += [0] * count
        return range(len(self.words) - count, len(self.words))


class Progress:
    """A call that is being queued, and its arrays. It may use graphs if `replays`."""

    __slots__ = ("arrays", "launches", "replays", "words")

    def __init__(self, words: Words, arrays: Sequence[Any], replays: bool) -> None:
        self.words, self.arrays, self.replays, self.launches = words, arrays, replays, 0


class Command:
    """A piece of the host's work. It is straight if it is a list of kernels that is known before
    any has run; then `launches` counts them, and it can be part of a graph."""

    launches: int | None = None

    def kernels(self, words: Words) -> Iterator["Kernel"]:
        """Those of a straight command. It sets the words for each before it gives it."""
        raise NotImplementedError

    def queue(self, progress: Progress) -> None:
        for kernel in self.kernels(progress.words):
            kernel.queue(progress)


class Kernel(Command):
    """The device's lock guards its buffer, which the driver copies."""

    launches = 1

    def __init__(self, function: Function, blocks: int, stream: int, words: list[int]) -> None:
        self.parameters = operator.itemgetter(*words)
        self.shape = (function.handle, blocks, 1, 1, function.threads, 1, 1, function.shared_bytes)
        self._buffer = (ctypes.c_int64 * len(words))()
        self._size = ctypes.c_size_t(ctypes.sizeof(self._buffer))
        buffer, size = map(ctypes.addressof, (self._buffer, self._size))
        self.extra = (ctypes.c_void_p * 5)(_BUFFER_POINTER, buffer, _BUFFER_SIZE, size, _END)
        self._pack = struct.Struct(f"{len(words)}q").pack_into
        self._arguments = (*self.shape, ctypes.c_void_p(stream), None, self.extra)
        self._launch = driver.library().cuLaunchKernel

    def pack(self, parameters: tuple[int, ...]) -> None:
        self._pack(self._buffer, 0, *parameters)

    def kernels(self, words: Words) -> Iterator["Kernel"]:
        yield self

    def queue(self, progress: Progress) -> None:
        self._pack(self._buffer, 0, *self.parameters(progress.words))
        if status := self._launch(*self._arguments):
            raise driver.failure("cuLaunchKernel", status)
        progress.launches += 1
