"""A CUDA program as the runtime and the export see it: a list of commands, as plain data.

A kernel's parameters are 8-byte words. First comes a device pointer for each array in its
`parameters`. Arrays are numbered: the arguments, the results, the constants, and `Plan.pointers`
more, for those of the functions that are running. One of `Plan.scalars` has a second word, its
value, which counts if the pointer is null. Last comes a struct:

    sizes[]     each named size, in the order of `Signature.size_sources`
    workspace   the temporaries, then `bytes_per_block` for each block; aligned to 256 bytes
    failure     three words, zero at first: the check that failed, its index, and the axis's size
    first_row, end_row    the rows that this launch covers
    blocks      how many blocks the kernel is launched with; its join is told the same number
    resumes     1 if the blocks' partial results are to be added to, else 0
    steps[]     the step that each loop around the launch has reached, `Plan.depth` of them
    admitted, turn    with a gate: where it counts the steps that it has admitted, and which step
                this is, from 1; 0 outside a loop that runs ahead
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from graphc_runtime.cuda.architectures import ARCHITECTURES, SMALLEST
from graphc_runtime.signature import History
from graphc_runtime.sizes import Size, estimate

WAVES = 4  # of resident blocks, which evens out the end of a kernel
MOST_BYTES_FOR_BLOCKS = 256 << 20
USUAL_RESIDENT_BLOCKS = 1024  # for when no device is known
# A loop that runs ahead queues as many steps again as it has taken, within these bounds.
FEWEST_STEPS_AHEAD, MOST_STEPS_AHEAD = 4, 32
MOST_LAUNCHES_AHEAD = 64  # in one step; beside more, a wait costs less than steps in vain


class Helper(NamedTuple):
    """A kernel that passes over some bytes, and is the same in every program that has it."""

    name: str
    threads: int
    bytes_per_block: int

    def blocks(self, size: int) -> int:
        return max(1, min(-(-size // self.bytes_per_block), USUAL_RESIDENT_BLOCKS))


CLEAR = Helper("graphc_clear", 256, 16 << 10)
GATE = Helper("graphc_gate", 256, 4 << 10)


class Clear(NamedTuple):
    """Bytes that must be zero before a kernel: of an array, or of the workspace for None."""

    array: int | None
    offset: Size
    size: Size


class JoinLaunch(NamedTuple):
    """The second stage of a reduction, which needs exactly this many blocks (possibly none)."""

    name: str
    threads: int
    blocks: Size
    arrays: frozenset[int]
    parameters: tuple[int, ...]


@dataclass(frozen=True)
class Launch:
    name: str
    description: str
    threads: int
    shared_bytes: int  # dynamic
    blocks: Size  # the most that are of use; any number from 1 gives the same values
    rows: Size | None  # None if the kernel ignores `first_row` and `end_row`
    bytes_per_block: Size
    clears: tuple[Clear, ...]
    join: JoinLaunch | None
    arrays: frozenset[int]  # those that it touches
    parameters: tuple[int, ...]  # those that it receives
    # For less shared memory: how much it then takes, and how much more of the workspace.
    lesser: tuple[tuple[int, int], ...] = ()

    def fitted(self, room: int) -> "Launch":
        ways = (self.shared_bytes, 0), *self.lesser
        shared_bytes, more = next((x for x in ways if x[0] <= room), ways[0])
        return replace(self, shared_bytes=shared_bytes, bytes_per_block=self.bytes_per_block + more)


class Repeat(NamedTuple):
    """A loop of launches, which stops at `length` or when no flag is set. There are two slots of
    `flag_count` bytes at `flags` in the workspace, for even steps and for odd."""

    length: Size | None
    flags: Size | None
    flag_count: Size
    body: tuple["Item", ...]


class Pointer(NamedTuple):
    """To a byte of an array, or of the workspace for None. At step `i` of the innermost loop, that
    byte is `offset + i * per_step + i % 2 * per_slot`."""

    array: int | None
    offset: Size
    per_step: Size
    per_slot: Size


class Invoke(NamedTuple):
    """Run one of `Plan.functions`, with these pointers in `arrays[]` from position `first` on."""

    function: int
    first: int
    pointers: tuple[Pointer, ...]


class Choose(NamedTuple):
    """Run the one of the cases that an int64 on the device names."""

    number: Pointer
    cases: tuple[tuple["Item", ...], ...]


class LibraryCall(NamedTuple):
    """A routine of one of NVIDIA's libraries. The package `libraries` says what each is given."""

    routine: str
    dtype: str
    numbers: tuple[Size, ...]
    pointers: tuple[Pointer, ...]


class Delegate(NamedTuple):
    """Run `commands` where the library is installed and takes them, else our own kernels."""

    library: str
    commands: tuple["Item", ...]
    otherwise: tuple["Item", ...]


# A number is a position among the launches.
Item: TypeAlias = int | Repeat | Invoke | Choose | LibraryCall | Delegate


@dataclass(frozen=True)
class Plan:
    """Of a `streamable` array, a launch touches only `first_row:end_row` along the first axis, so
    the rest need not be on the device. If it is a result, one launch writes it and none other
    touches it. Pointers always address row 0, present or not."""

    launches: tuple[Launch, ...]
    order: tuple[Item, ...]
    depth: int
    temporary_bytes: Size
    streamable: frozenset[int]
    functions: tuple[tuple[Item, ...], ...] = ()  # each invokes only those before it
    pointers: int = 0
    histories: tuple[History, ...] = field(default=(), compare=False)  # only errors read them
    scalars: frozenset[int] = frozenset()  # the arguments that can go by value
    helpers: frozenset[str] = frozenset()  # the names of those that the source has

    @property
    def has_gate(self) -> bool:
        return GATE.name in self.helpers

    def chunkable(self) -> frozenset[int]:
        """The streamable arrays, less those that are cleared or joined, which happens once."""
        cleared = {clear.array for launch in self.launches for clear in launch.clears}
        joined = {array for x in self.launches if x.join for array in x.join.arrays}
        return self.streamable - cleared - joined - self.addressed()

    def addressed(self) -> set[int | None]:
        """The arrays that a `Pointer` leads into."""
        found: set[int | None] = set()
        for item in self.items(self.order):
            if isinstance(item, Invoke | LibraryCall):
                found.update(pointer.array for pointer in item.pointers)
            elif isinstance(item, Choose):
                found.add(item.number.array)
        return found

    def count(self, order: Sequence[Item]) -> Size | None:
        """The kernels and calls of libraries that these items launch; None if values decide."""
        total: Size = 0
        for item in order:
            if (count := self._count(item)) is None:
                return None
            total += count
        return total

    def _count(self, item: Item) -> Size | None:
        if isinstance(item, int):
            launch = self.launches[item]
            joins = launch.join is not None and launch.join.blocks != 0
            return 1 + joins + len(launch.clears) * (CLEAR.name in self.helpers)
        if isinstance(item, Repeat) and item.flags is None and item.length is not None:
            step = self.count(item.body)
            return None if step is None else step * item.length
        if isinstance(item, Invoke):
            return self.count(self.functions[item.function])
        return 1 if isinstance(item, LibraryCall) else None

    def runs_ahead(self, repeat: Repeat) -> bool:
        """Whether the host can queue steps before it knows that they are needed."""
        if repeat.flags is None or not self.has_gate:
            return False
        count = self.count(repeat.body)
        is_ours = not any(isinstance(item, LibraryCall) for item in self.items(repeat.body))
        return is_ours and count is not None and estimate(count) <= MOST_LAUNCHES_AHEAD

    def fitted(self, architecture: str | None) -> "Plan":
        """Scratch for which shared memory has no room goes to the workspace, as in the source.
        None stands for any architecture."""
        room = ARCHITECTURES.get(architecture or "", SMALLEST).scratch_bytes
        return replace(self, launches=tuple(launch.fitted(room) for launch in self.launches))

    def with_libraries(self, accepts: Callable[[Delegate], bool]) -> "Plan":
        """The plan with each `Delegate` replaced by one of its two ways."""
        whole: set[int] = set()  # the arrays of a library's own kernels, whose rows are not theirs

        def way(x: Delegate) -> Sequence[Item]:
            if not accepts(x):
                return x.otherwise
            whole.update(y for launch in self.used(x.commands) for y in launch.arrays)
            return x.commands

        order, functions = _chosen(self.order, way), tuple(_chosen(x, way) for x in self.functions)
        return replace(self, order=order, functions=functions, streamable=self.streamable - whole)

    def used(self, order: Sequence[Item]) -> list[Launch]:
        """The launches that these items can make."""
        return [self.launches[x] for x in self.items(order) if isinstance(x, int)]

    def items(self, order: Sequence[Item]) -> Iterator[Item]:
        """These items and all inside them, with those of each function once."""
        pending, seen = list(order), set()
        while pending:
            yield (item := pending.pop())
            if isinstance(item, Repeat):
                pending += item.body
            elif isinstance(item, Choose):
                pending += (x for case in item.cases for x in case)
            elif isinstance(item, Delegate):
                pending += (*item.commands, *item.otherwise)
            elif isinstance(item, Invoke) and item.function not in seen:
                seen.add(item.function)
                pending += self.functions[item.function]


def _chosen(order: Sequence[Item], way: Callable[[Delegate], Sequence[Item]]) -> tuple[Item, ...]:
    found: list[Item] = []
    for x in order:
        if isinstance(x, Delegate):
            found += _chosen(way(x), way)
        elif isinstance(x, Repeat):
            found.append(x._replace(body=_chosen(x.body, way)))
        elif isinstance(x, Choose):
            found.append(x._replace(cases=tuple(_chosen(case, way) for case in x.cases)))
        else:
            found.append(x)
    return tuple(found)
