"""A CUDA program as the runtime sees it: a list of launches, as plain data.

Every kernel takes one struct by value, all of whose fields are 8-byte words:

    arrays[]    a device pointer for each argument, result and constant, in that order; then
                `Plan.pointers` more, for the arrays of the functions that are running
    sizes[]     each named size, in the order of `Signature.size_sources`
    workspace   the temporaries, then `bytes_per_block` for each block; aligned to 256 bytes
    failure     three words, zero at first: the check that failed, its index, and the axis's size
    first_row, end_row    the rows that this launch covers
    blocks      how many blocks the kernel is launched with; its join is told the same number
    resumes     1 if the blocks' partial results are to be added to, else 0
    steps[]     the step that each loop around the launch has reached, `Plan.depth` of them
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from graphc_runtime.signature import History
from graphc_runtime.sizes import Size

WAVES = 4  # of resident blocks, which evens out the end of a kernel
MOST_BYTES_FOR_BLOCKS = 256 << 20
USUAL_RESIDENT_BLOCKS = 1024  # for when no device is known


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
    """A routine of one of NVIDIA's libraries. `libraries.py` says what each is given."""

    routine: str
    dtype: str
    numbers: tuple[Size, ...]
    pointers: tuple[Pointer, ...]


class Delegate(NamedTuple):
    """Run `commands` where the library is installed, and elsewhere our own kernels."""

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

    def with_libraries(self, is_available: Callable[[str], bool]) -> "Plan":
        """The plan with each `Delegate` replaced by one of its two ways."""

        def chosen(order: Sequence[Item]) -> Iterator[Item]:
            for x in order:
                if isinstance(x, Delegate):
                    yield from chosen(x.commands if is_available(x.library) else x.otherwise)
                elif isinstance(x, Repeat):
                    yield x._replace(body=tuple(chosen(x.body)))
                elif isinstance(x, Choose):
                    yield x._replace(cases=tuple(tuple(chosen(case)) for case in x.cases))
                else:
                    yield x

        functions = tuple(tuple(chosen(body)) for body in self.functions)
        return replace(self, order=tuple(chosen(self.order)), functions=functions)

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
