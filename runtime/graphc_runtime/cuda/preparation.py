"""From a plan to its commands, for one device and one set of sizes."""

import functools
from collections import Counter
from collections.abc import Sequence

from graphc_runtime.cuda import chunks, commands, libraries
from graphc_runtime.cuda.commands import Address, Loop
from graphc_runtime.cuda.kernels import Kernels, workspace_bytes
from graphc_runtime.cuda.launches import Command, Kernel, Layout
from graphc_runtime.cuda.plan import (
    CLEAR,
    GATE,
    Choose,
    Clear,
    Delegate,
    Helper,
    Invoke,
    Item,
    LibraryCall,
    Pointer,
    Repeat,
)
from graphc_runtime.cuda.timing import Stopwatch, Timed
from graphc_runtime.errors import DeviceError, OutOfMemoryError
from graphc_runtime.signature import Signature
from graphc_runtime.sizes import Size, resolve

_WORK_ALIGNMENT = 256


class Prepared:
    """All of a call that depends only on the device and the sizes. The device must be current."""

    def __init__(
        self,
        kernels: Kernels,
        signature: Signature,
        sizes: dict[str, int],
        has_checks: bool,
        uses_libraries: bool = True,
    ) -> None:
        self.kernels, self.device, self._signature = kernels, kernels.device, signature
        self.sizes, self.grids, self.has_checks = sizes, kernels.grids(sizes), has_checks
        self.routines: dict[tuple[object, ...], libraries.Routine] = {}
        self.plan = kernels.plan.with_libraries(lambda x: uses_libraries and self._accepts(x))
        given = len(signature.arguments)
        self.arrays = [
            chunks.Rows(
                position,
                slot.name if position >= given else f"argument {slot.name}",
                slot.dtype,
                tuple(map(self.resolve, slot.shape)),
                is_result=position >= given,
            )
            for position, slot in enumerate((*signature.arguments, *signature.results))
        ]
        self.results = self.arrays[given:]
        count = len(self.arrays) + len(kernels.constants)
        self.layout = Layout(self.plan, count, list(sizes.values()))
        self.layout.words[len(self.arrays) : count] = (x.address for x in kernels.constants)
        # Libraries work where the blocks of a kernel keep their own memory.
        self.work = -(-self.resolve(self.plan.temporary_bytes) // _WORK_ALIGNMENT) * _WORK_ALIGNMENT
        ends = [self.work + x.work_bytes for x in self.routines.values() if x.work_bytes]
        self.workspace_bytes = max([workspace_bytes(self.plan, self.grids, sizes), *ends])
        self.chunkable = self._chunkable()
        self.overlapped = self._overlapped()
        self.has_run = False
        self._commands: dict[frozenset[int], Command] = {}

    @functools.cached_property
    def without_libraries(self) -> "Prepared":
        """A library needs its arrays whole, where our own kernels may take them in chunks."""
        given = self.kernels, self._signature, self.sizes, self.has_checks
        return Prepared(*given, uses_libraries=False)

    def resolve(self, size: Size) -> int:
        return resolve(size, self.sizes)

    def commands(self, streamed: frozenset[int], stopwatch: Stopwatch | None) -> Command:
        """The whole program, when these arrays stay on the host."""
        if stopwatch:
            return _Builder(self, streamed, stopwatch).series(self.plan.order, 0)
        if streamed not in self._commands:
            self._commands[streamed] = _Builder(self, streamed, None).series(self.plan.order, 0)
        return self._commands[streamed]

    def rows(self, number: int) -> tuple[int, int]:
        """How many rows a launch has, and how many of them fill the device."""
        launch = self.plan.launches[number]
        rows, blocks = self.resolve(launch.rows or 0), max(1, self.resolve(launch.blocks))
        return rows, rows * self.kernels.resident[number] // blocks

    def _accepts(self, delegate: Delegate) -> bool:
        """Whether its library takes the work at these sizes. If so, its calls are prepared."""
        if not libraries.is_available(delegate.library):
            return False
        calls = (x for x in delegate.commands if isinstance(x, LibraryCall))
        try:
            self.routines |= {
                x[:3]: libraries.prepare(self.device, x, list(map(self.resolve, x.numbers)))
                for x in calls
                if x[:3] not in self.routines
            }
        except (libraries.Declined, DeviceError, OutOfMemoryError):
            return False
        return True

    def _chunkable(self) -> frozenset[int]:
        """The arrays that can stay on the host: each launch that has one shares its rows."""
        found = {x for x in self.plan.chunkable() if x < len(self.arrays)}
        for launch in self.plan.used(self.plan.order):
            rows = () if launch.rows is None else (self.resolve(launch.rows),)
            found -= {x for x in found & launch.arrays if self.arrays[x].shape[:1] != rows}
        return frozenset(found)

    def _overlapped(self) -> frozenset[int]:
        """The arrays that are better taken in chunks, even if they fit: one launch uses them, so
        they are copied only once."""
        uses = Counter(
            array for launch in self.plan.used(self.plan.order) for array in launch.arrays
        )
        once = {x for x in self.chunkable if uses[x] == 1}
        found: set[int] = set()
        for number in (x for x in self.plan.order if isinstance(x, int)):
            own = once & self.plan.launches[number].arrays
            if own and chunks.overlap_pays([self.arrays[x] for x in own], *self.rows(number)):
                found |= own
        return frozenset(found)


class _Builder:
    def __init__(
        self, prepared: Prepared, streamed: frozenset[int], stopwatch: Stopwatch | None
    ) -> None:
        self._prepared, self._streamed, self._stopwatch = prepared, streamed, stopwatch
        self._device, self._plan, self._layout = prepared.device, prepared.plan, prepared.layout
        self._resolve = prepared.resolve
        self._functions: dict[int, Command] = {}

    def series(self, order: Sequence[Item], depth: int) -> Command:
        every = [self._command(item, depth) for item in order]
        return commands.in_series(every, self._device, self._layout)

    def _command(self, item: Item, depth: int) -> Command:
        address = functools.partial(self._address, depth=depth)
        if isinstance(item, int):
            launch = self._launch(item)
            return Timed(self._stopwatch, item, launch) if self._stopwatch else launch
        if isinstance(item, Repeat):
            return self._loop(item, depth)
        if isinstance(item, Choose):
            cases = [self.series(case, depth) for case in item.cases]
            return commands.Switch(self._device, address(item.number), cases)
        if isinstance(item, Invoke):
            if (number := item.function) not in self._functions:
                self._functions[number] = self.series(self._plan.functions[number], depth)
            addresses = list(map(address, item.pointers))
            return commands.Invocation(item.first, addresses, self._functions[number])
        assert isinstance(item, LibraryCall)
        pointers = *item.pointers, Pointer(None, self._prepared.work, 0, 0)
        queue = self._prepared.routines[item[:3]].queue
        return commands.Routine(queue, self._device.stream, list(map(address, pointers)))

    def _address(self, pointer: Pointer, depth: int) -> Address:
        step = self._layout.steps[depth - 1] if depth else self._layout.number(0)
        return Address(self._layout.start(pointer.array), step, *map(self._resolve, pointer[1:]))

    def _loop(self, repeat: Repeat, depth: int) -> Command:
        step, body = self._layout.steps[depth], self.series(repeat.body, depth + 1)
        length = None if repeat.length is None else self._resolve(repeat.length)
        if repeat.flags is None:
            assert length is not None
            return commands.CountedLoop(step, length, body)
        loop = Loop(self._device, self._layout, step, length, body)
        start, count = self._resolve(repeat.flags), self._resolve(repeat.flag_count)
        if body.launches is not None and self._plan.runs_ahead(repeat):
            words = list(map(self._layout.number, (start, count)))
            return commands.GatedLoop(loop, self._helper(GATE, count, words))
        flags = self._address(Pointer(None, start, 0, count), depth + 1)
        return commands.WatchedLoop(loop, flags, count)

    def _launch(self, number: int) -> Command:
        prepared, layout, stream = self._prepared, self._layout, self._device.stream
        launch, blocks = self._plan.launches[number], prepared.grids[number]
        rows, rows_to_fill = prepared.rows(number)
        streamed = [prepared.arrays[x] for x in sorted(self._streamed & launch.arrays)]
        words = layout.arrays(launch.parameters) + layout.call(blocks, None if streamed else rows)
        kernel = Kernel(prepared.kernels.functions[number], blocks, stream, words)
        every = list(map(self._clear, launch.clears))
        every.append(
            chunks.Chunked(self._device, layout, kernel, streamed, rows, rows_to_fill)
            if streamed
            else kernel
        )
        if (join := launch.join) and (join_blocks := self._resolve(join.blocks)) > 0:
            words = layout.arrays(join.parameters) + layout.call(blocks, rows)
            function = prepared.kernels.function(join.name, join.threads)
            every.append(Kernel(function, join_blocks, stream, words))
        return commands.series(every)

    def _clear(self, clear: Clear) -> Command:
        offset, size = self._resolve(clear.offset), self._resolve(clear.size)
        if CLEAR.name not in self._plan.helpers:
            start = self._address(Pointer(clear.array, offset, 0, 0), 0)
            return commands.Memset(self._device, start, size)
        numbers = map(self._layout.number, (offset, size))
        return self._helper(CLEAR, size, [self._layout.start(clear.array), *numbers])

    def _helper(self, helper: Helper, size: int, words: list[int]) -> Kernel:
        function = self._prepared.kernels.function(helper.name, helper.threads)
        blocks = helper.blocks(size)
        return Kernel(function, blocks, self._device.stream, words + self._layout.call(blocks, 0))
