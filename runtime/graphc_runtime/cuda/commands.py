"""The commands that a plan's items become once the device and the sizes are known."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphc_runtime.cuda.array import download
from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.graphs import FEWEST_NODES, MOST_NODES, Replay
from graphc_runtime.cuda.launches import Command, Kernel, Layout, Progress, Words
from graphc_runtime.cuda.plan import FEWEST_STEPS_AHEAD, MOST_STEPS_AHEAD

STATUS_WORDS = 4  # a failed check's three, and the gate's count of steps


class Address(NamedTuple):
    """A `Pointer` whose sizes are known. `start` and `step` are the positions of words."""

    start: int
    step: int
    offset: int
    per_step: int
    per_slot: int

    def at(self, words: Words) -> int:
        step = words[self.step]
        return words[self.start] + self.offset + step * self.per_step + step % 2 * self.per_slot


class Series(Command):
    def __init__(self, commands: Sequence[Command]) -> None:
        self._commands = commands
        if all(command.launches is not None for command in commands):
            self.launches = sum(command.launches or 0 for command in commands)

    def kernels(self, words: Words) -> Iterator[Kernel]:
        for command in self._commands:
            yield from command.kernels(words)

    def queue(self, progress: Progress) -> None:
        for command in self._commands:
            command.queue(progress)


class Memset(Command):
    """For programs that were saved without a kernel that clears."""

    def __init__(self, device: Device, start: Address, size: int) -> None:
        self._device, self._start, self._size = device, start, size

    def queue(self, progress: Progress) -> None:
        self._device.clear(self._start.at(progress.words), self._size)


class Invocation(Command):
    def __init__(self, first: int, addresses: list[Address], body: Command) -> None:
        self._places = slice(first, first + len(addresses))
        self._addresses, self._body, self.launches = addresses, body, body.launches

    def kernels(self, words: Words) -> Iterator[Kernel]:
        words[self._places] = [address.at(words) for address in self._addresses]
        return self._body.kernels(words)

    def queue(self, progress: Progress) -> None:
        progress.words[self._places] = [address.at(progress.words) for address in self._addresses]
        self._body.queue(progress)


class Routine(Command):
    """A call of a library. The last of its addresses is that of its work space."""

    def __init__(
        self, queue: Callable[[int, list[int], int], None], stream: int, addresses: list[Address]
    ) -> None:
        self._queue, self._stream, self._addresses = queue, stream, addresses

    def queue(self, progress: Progress) -> None:
        *arrays, work = (address.at(progress.words) for address in self._addresses)
        self._queue(self._stream, arrays, work)
        progress.launches += 1


class Switch(Command):
    def __init__(self, device: Device, number: Address, cases: list[Command]) -> None:
        self._device, self._number, self._cases = device, number, cases

    def queue(self, progress: Progress) -> None:
        (number,) = read_words(self._device, self._number.at(progress.words), 1)
        self._cases[number].queue(progress)


class CountedLoop(Command):
    """`step` is the position of its counter among the words."""

    def __init__(self, step: int, length: int, body: Command) -> None:
        self._step, self._steps, self._body = step, range(length), body
        if body.launches is not None:
            self.launches = body.launches * len(self._steps)

    def kernels(self, words: Words) -> Iterator[Kernel]:
        for step in self._steps:
            words[self._step] = step
            yield from self._body.kernels(words)

    def queue(self, progress: Progress) -> None:
        # A graph of one step would be reset for each, which costs more than its launches.
        replays, progress.replays = progress.replays, False
        for step in self._steps:
            progress.words[self._step] = step
            self._body.queue(progress)
        progress.replays = replays


class Loop(NamedTuple):
    """A loop that its flags end. It also ends once a check has failed, since its values then mean
    nothing, and it might go on for ever."""

    device: Device
    layout: Layout
    step: int
    length: int | None
    body: Command


class WatchedLoop(Command):
    """The host reads the flags before each step."""

    def __init__(self, loop: Loop, flags: Address, count: int) -> None:
        self._loop, self._flags, self._count = loop, flags, count

    def queue(self, progress: Progress) -> None:
        (device, layout, step, length, body), words = self._loop, progress.words
        flags = np.empty(self._count, np.bool_)
        replays, progress.replays = progress.replays, False
        for number in itertools.count() if length is None else range(length):
            words[step] = number
            download(device, flags, self._flags.at(words))
            looks = number % 16 == 15 and words[layout.failure]
            if not flags.any() or (looks and read_words(device, words[layout.failure], 1)[0]):
                break
            body.queue(progress)
        progress.replays = replays


class GatedLoop(Command):
    """The host queues several steps at a time, each behind a gate: a kernel that admits the step if
    the one before was admitted and a flag is set. The kernels of any other step do nothing."""

    def __init__(self, loop: Loop, gate: Kernel) -> None:
        self._loop, self._gate = loop, gate
        self._graphs: dict[int, Command] = {}  # of the early steps, by the first in each

    def queue(self, progress: Progress) -> None:
        (device, layout, _, length, _), words = self._loop, progress.words
        device.clear(words[layout.admitted], 8)
        words[layout.turn], first = 1, 0
        self._gate.queue(progress)
        while True:
            end = first + min(max(first, FEWEST_STEPS_AHEAD), MOST_STEPS_AHEAD)
            if length is not None and end >= length:
                self._steps(first, length).queue(progress)
                break
            self._steps(first, end).queue(progress)
            check, _, _, admitted = read_words(device, words[layout.failure], STATUS_WORDS)
            if check or admitted <= end:
                break
            first = end
        words[layout.turn] = 0

    def _steps(self, first: int, end: int) -> Command:
        if first in self._graphs:
            return self._graphs[first]
        steps = _GatedSteps(self._loop, self._gate, range(first, end))
        if end * steps.each > MOST_NODES:
            return steps
        self._graphs[first] = replayed(steps, self._loop.device, self._loop.layout)
        return self._graphs[first]


class _GatedSteps(Command):
    """Each is followed by the gate of the next."""

    def __init__(self, loop: Loop, gate: Kernel, steps: range) -> None:
        self._loop, self._gate, self._steps = loop, gate, steps
        self.each = (loop.body.launches or 0) + 1
        self.launches = self.each * len(steps)

    def kernels(self, words: Words) -> Iterator[Kernel]:
        _, layout, step, _, body = self._loop
        for number in self._steps:
            words[step], words[layout.turn] = number, number + 1
            yield from body.kernels(words)
            words[layout.turn] += 1
            yield self._gate


def in_series(commands: Sequence[Command], device: Device, layout: Layout) -> Command:
    """With a graph for each stretch of straight commands."""
    stretches: list[list[Command]] = []
    room = -1
    for command in commands:
        count = MOST_NODES + 1 if command.launches is None else command.launches
        if count > room:
            stretches.append([])
            room = MOST_NODES
        stretches[-1].append(command)
        room -= count
    return series([replayed(series(stretch), device, layout) for stretch in stretches])


def series(commands: Sequence[Command]) -> Command:
    return commands[0] if len(commands) == 1 else Series(commands)


def replayed(command: Command, device: Device, layout: Layout) -> Command:
    pays = FEWEST_NODES <= (command.launches or 0) <= MOST_NODES
    return Replay(command, device, layout.changing) if pays else command


def read_words(device: Device, address: int, count: int) -> list[int]:
    """This waits for all that is queued."""
    words = np.empty(count, np.int64)
    download(device, words, address)
    return list(map(int, words))
