"""The loop program: plain data that says what runs, in which order, and where each value lives.

A program is a list of kernels, and of loops and functions that hold more. A kernel takes the rows
of one axis, a tile at a time, through its stages; tasks share the rows out. A stage is a loop nest
or some matrix products. Every local is a vector with one value for each lane. Offsets and bounds
are sizes in which loop variables may stand.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, TypeAlias

from graphc.ir import Elementwise
from graphc.ir.costs import Decision
from graphc_runtime.dtypes import Data, DType
from graphc_runtime.executable import Needs
from graphc_runtime.signature import CheckSite, History
from graphc_runtime.sizes import Polynomial, Shape, Size, named, names, product


class OwnName(str):
    """The name of one of the program's own variables, which equals no name of a user's size."""

    def __eq__(self, other: object) -> bool:
        return type(other) is OwnName and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


@functools.cache
def own(name: str) -> Polynomial:
    return named(OwnName(name))


FIRST = own("first")  # the first row of the tile
ROWS = own("rows")  # how many rows the tile has
THREAD = own("thread_number()")  # within its task


class Space(Enum):
    ARGUMENT = auto()
    CONSTANT = auto()
    RESULT = auto()
    TEMPORARY = auto()  # in the workspace, between kernels
    SCRATCH = auto()  # private to a task, within a kernel
    SPILL = auto()  # scratch for which a GPU's shared memory has no room
    PARTIAL = auto()  # private to a task, and zero when it starts


@dataclass(eq=False)
class Buffer:
    """`place` is a position among the call's arrays, or else an offset in bytes into the space."""

    name: str
    dtype: DType
    shape: Shape
    space: Space
    place: Size = 0
    start: int = 0  # the element of an argument at which a slice of it starts

    @property
    def count(self) -> Size:
        return product(self.shape)

    @property
    def is_read_only(self) -> bool:
        return self.space in (Space.ARGUMENT, Space.CONSTANT)


class Local(NamedTuple):
    number: int
    dtype: DType


class Usual(IntEnum):
    """Where a position is, in most of a nest, against a range."""

    INSIDE, BEFORE, AFTER, OUTSIDE = range(4)


class Bound(NamedTuple):
    """`0 <= position < length`, where the position may advance by one with each lane."""

    position: Size
    length: Size
    along_lanes: bool
    usual: Usual = Usual.INSIDE


class Access(NamedTuple):
    """The elements of a buffer at `offset + lane * stride`."""

    buffer: Buffer
    offset: Size = 0
    stride: Size = 0
    is_padded: bool = False  # lanes past the end of the loop may be touched
    is_single: bool = False  # only the first lane is
    bounds: tuple[Bound, ...] = ()  # lanes outside them are not read
    shift: Local | None = None  # a further offset, computed at run time
    shift_varies: bool = False  # from lane to lane


class Literal(NamedTuple):
    value: Any


class Position(NamedTuple):
    """The integer `start + lane * step`."""

    start: Size
    step: int = 0


class Load(NamedTuple):
    access: Access


class Operation(NamedTuple):
    op: Elementwise
    operands: tuple[Local, ...]
    params: Any = Elementwise.Params()


class Inside(NamedTuple):
    """The operand in the lanes that are within the bounds, and zero in the others."""

    operand: Local
    bounds: tuple[Bound, ...]


class ActiveLanes(NamedTuple):
    """The operand, with `filler` in the lanes past the end of the loop."""

    operand: Local
    filler: Any


class Across(NamedTuple):
    """All lanes of the operand, joined."""

    join: Elementwise
    operand: Local


class Checked(NamedTuple):
    """An index made non-negative. One out of range fails the call with check number `site`."""

    operand: Local
    size: Size
    site: int
    counts_back: bool  # whether -1 is the last
    # For a solver, a figure and an instance. It fails with those, unless the operand is 0.
    report: tuple[Local, ...] = ()


Expression: TypeAlias = (
    Literal | Position | Load | Operation | Inside | ActiveLanes | Across | Checked
)


class Let(NamedTuple):
    local: Local
    expression: Expression
    is_mutable: bool = False


class Assign(NamedTuple):
    local: Local
    expression: Expression


class Store(NamedTuple):
    """With `when`, it goes lane after lane, and leaves out those in which that is false."""

    access: Access
    value: Local
    when: Local | None = None


class AddTo(NamedTuple):
    """Add to memory, lane after lane. With `error`, what rounding loses is kept there."""

    access: Access
    value: Local
    error: Access | None = None


Argument: TypeAlias = Size | Access | list[Access]


class RoutineCall(NamedTuple):
    """A routine of the templates. Arguments are by name, in the routine's order."""

    routine: str
    dtype: DType
    arguments: dict[str, Argument]
    symbols: tuple[str, ...] = ()  # what it calls of LAPACK and the BLAS


class Role(Enum):
    SERIAL = auto()
    SHORT = auto()  # serial, with few enough turns that it may be unrolled
    PARALLEL = auto()  # shared out among the groups of a task's threads
    ONCE = auto()  # one turn, by one thread of each group
    IF_ANY = auto()  # one turn, if any lane of `when` is true
    LANES = auto()  # whole vectors, the last of which may run into padding
    EXACT_LANES = auto()  # nothing past the end, or outside an access's bounds, may be touched


class Loop(NamedTuple):
    """`variable` counts from `start` to the least of `stops`; backward, for a step of -1."""

    variable: Polynomial
    start: Size
    stops: tuple[Size, ...]
    role: Role
    body: list[Statement]
    step: int = 1
    when: Local | None = None


class Barrier(NamedTuple):
    """Where the threads of a task wait for one another."""


Statement: TypeAlias = Let | Assign | Store | AddTo | RoutineCall | Loop | Barrier


class Stage(NamedTuple):
    """Lanes are `lane_bits` wide: narrower values then fill only the first half of a vector."""

    description: str
    body: list[Statement]
    lane_bits: int = 64
    width: int = 1  # on a GPU, the lanes of each thread
    group: int = 1  # and the threads that run one loop over lanes together


class Join(NamedTuple):
    """How the tasks' partial results make a whole one. With no `join`, they are all the same."""

    join: Elementwise | None
    result: Buffer
    partial: Buffer
    error: Buffer | None = None  # what rounding lost in the partial sum


class Repeat(NamedTuple):
    """A loop of the user's. It stops at `length`, or when none of its `flags` is set."""

    depth: int  # how many loops are around it
    length: Size | None
    flags: Access | None
    flag_count: Size
    body: list[Item]  # empty if the loop is inside a kernel
    slots: tuple[Buffer, ...] = ()  # the carries that have two


def counter(depth: int) -> Polynomial:
    """The number of the current step of a loop that is inside `depth` others."""
    return own(f"step{depth}")


def slot(depth: int) -> Polynomial:
    """Which of each carry's two slots that step reads: its number, modulo two."""
    return own(f"slot{depth}")


@dataclass(eq=False)
class Kernel:
    description: str
    rows: Size | None  # None for small work that runs once, untiled
    tile: int
    rows_last: bool
    threads: int  # in one task
    granule: int = 1  # a task's rows are a multiple of this
    tasks: Size = 1  # how many are worth starting
    work: Size = 0  # about how many operations it does, where the machine has counted them
    before: list[Stage] = field(default_factory=list)  # once in each task
    stages: list[Stage] = field(default_factory=list)  # for each tile
    joins: list[Join] = field(default_factory=list)
    depth: int = 0  # of the loops around it
    repeat: Repeat | None = None  # a loop around its stages, which each tile runs by itself
    tasks_per_thread: int = 1
    scratch_bytes: Size = 0
    spill_bytes: Size = 0
    partial_bytes: Size = 0
    has_shared_partials: bool = False  # they reach the workspace only when the task ends
    cleared: list[Buffer] = field(default_factory=list)  # to be zero when the kernel starts
    is_isolated: bool = False  # it is one large product or one routine
    # In a loop on a GPU, and for `schedule/persistent.py`: where the rows lie in each array.
    row_places: dict[Buffer, tuple[Size, Size] | None] = field(default_factory=dict)
    parts: list[Item] = field(default_factory=list)  # of a persistent kernel: its stages in order
    region: Any = field(default=None, repr=False)  # for reports: the schedule that it came from

    @property
    def all_stages(self) -> list[Stage]:
        return [*self.before, *self.stages]

    @property
    def first_row(self) -> Size:
        """A part of a persistent kernel may have just the rows of that kernel's tile."""
        return FIRST if self.rows is not None and names(self.rows) & names(ROWS) else 0

    @property
    def bytes_per_thread(self) -> Size:
        """Of the workspace, on a CPU."""
        return self.scratch_bytes + self.partial_bytes * self.tasks_per_thread


@dataclass(eq=False)
class Function:
    """Kernels that several places run, each on arrays of its own."""

    name: str
    arrays: list[Buffer]  # its arguments, then its results, at consecutive places
    depth: int  # of the loops around it
    body: list[Item]


class Invocation(NamedTuple):
    function: Function
    arguments: list[Access]  # where each of its arrays starts


class Choice(NamedTuple):
    """A switch of the user's. `number` is an int64, which says which of the cases runs."""

    number: Buffer
    cases: list[list[Item]]


class LibraryCall(NamedTuple):
    """A call of one of NVIDIA's libraries, which `graphc_runtime.cuda.libraries` makes. It says
    what each routine's numbers and arrays are."""

    routine: str
    dtype: DType
    numbers: list[Size]  # in which no loop variable stands
    arrays: list[Access]  # where each starts


class Delegate(NamedTuple):
    """Two ways to the same values: `commands` where the library is installed, else `otherwise`."""

    library: str
    commands: list[Item]
    otherwise: list[Item]


Item: TypeAlias = Kernel | Repeat | Invocation | Choice | LibraryCall | Delegate


@dataclass
class Program:
    arrays: list[Buffer]  # the arguments, the results, then the constants
    constants: list[Data]
    size_names: list[str]
    order: list[Item]
    temporary_bytes: Size
    check_sites: list[CheckSite]
    row_by_row: set[Buffer]  # the arrays of which each tile touches only its own first indices
    pointers: int  # the places after `arrays`, at which a running function finds its own
    histories: list[History]  # what each loop stacks, or keeps in place
    decisions: list[Decision]  # for reports: what the cost model chose
    is_timed: bool = False  # on a CPU: one array more than `arrays` takes each kernel's time

    @property
    def kernels(self) -> list[Kernel]:
        return [item for item in items(self.order) if isinstance(item, Kernel)]

    @property
    def depth(self) -> int:
        return max((kernel.depth for kernel in self.kernels), default=0)

    @property
    def needs(self) -> Needs:
        """What a call on a CPU must supply."""
        every = (each for k in self.kernels for x in k.all_stages for each in statements(x.body))
        loops = (x.repeat if isinstance(x, Kernel) else x for x in items(self.order))
        return Needs(
            self.temporary_bytes,
            tuple(kernel.bytes_per_thread for kernel in self.kernels),
            any(isinstance(each, RoutineCall) and each.symbols for each in every),
            any(isinstance(each, Repeat) for each in loops),
            tuple(self.histories),
        )


def items(order: Iterable[Item], seen: set[Function] | None = None) -> Iterator[Item]:
    """Every item, those inside others included, and those of each function once."""
    seen = set() if seen is None else seen
    for item in order:
        if isinstance(item, Repeat):
            yield from items(item.body, seen)
        elif isinstance(item, Choice):
            yield from items((x for case in item.cases for x in case), seen)
        elif isinstance(item, Delegate):
            yield from items((*item.commands, *item.otherwise), seen)
        elif isinstance(item, Invocation) and item.function not in seen:
            seen.add(item.function)
            yield from items(item.function.body, seen)
        yield item


def functions(order: Iterable[Item]) -> list[Function]:
    """Those that are run, each after the ones that it runs."""
    return list(dict.fromkeys(x.function for x in items(order) if isinstance(x, Invocation)))


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, those inside loops included."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements(statement.body)


def widest_lanes(loops: Program) -> float:
    """The most bytes that any loop over lanes has. A wider vector would only be partly used."""
    widest = 0.0
    for stage in (stage for kernel in loops.kernels for stage in kernel.all_stages):
        for each in statements(stage.body):
            is_lanes = isinstance(each, Loop) and each.role in (Role.LANES, Role.EXACT_LANES)
            if isinstance(each, RoutineCall):
                return math.inf
            if isinstance(each, Loop) and is_lanes:
                count = min((x for x in each.stops if isinstance(x, int)), default=math.inf)
                widest = max(widest, count * stage.lane_bits / 8)
    return widest


def accesses(statement: Statement) -> list[Access]:
    """The memory that a statement itself touches."""
    if isinstance(statement, Let | Assign):
        return [statement.expression.access] if isinstance(statement.expression, Load) else []
    if isinstance(statement, Store):
        return [statement.access]
    if isinstance(statement, AddTo):
        return [statement.access, *([statement.error] if statement.error else [])]
    if isinstance(statement, RoutineCall):
        groups = (x if isinstance(x, list) else [x] for x in statement.arguments.values())
        return [x for group in groups for x in group if isinstance(x, Access)]
    return []


def locals_read(statement: Statement) -> list[Local]:
    found = [access.shift for access in accesses(statement) if access.shift]
    if isinstance(statement, Store | AddTo):
        found += filter(None, (statement.value, getattr(statement, "when", None)))
    elif isinstance(statement, Loop) and statement.when:
        found.append(statement.when)
    elif isinstance(statement, Let | Assign):
        if isinstance(statement.expression, Operation):
            found += statement.expression.operands
        elif isinstance(statement.expression, Inside | ActiveLanes | Across | Checked):
            found += (statement.expression.operand, *getattr(statement.expression, "report", ()))
    return found


def bounds_of(statement: Statement) -> list[Bound]:
    found = [bound for access in accesses(statement) for bound in access.bounds]
    if isinstance(statement, Let) and isinstance(statement.expression, Inside):
        found += statement.expression.bounds
    return found


def buffers(stages: Iterable[Stage]) -> list[Buffer]:
    """The buffers that these stages touch, in order of first use."""
    every = (statement for stage in stages for statement in statements(stage.body))
    return list(dict.fromkeys(access.buffer for each in every for access in accesses(each)))
