"""The questions that lowering asks of a machine."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from graphc import ir
from graphc.ir import Kind
from graphc.loops.program import Buffer, Kernel
from graphc.schedule.computations import Computation
from graphc_runtime.sizes import estimate

VECTOR = 16  # no vector has more lanes, so arrays padded to this hold whole vectors at any width
FEWEST_MATRICES = 8  # that are worth sharing out in place of the vectors that they apply to


class TileShape(NamedTuple):
    length: int
    pitch: int  # the length of the row axis in scratch arrays that have it last
    threads: int = 1  # that work on one tile together


class Lanes(NamedTuple):
    """How a nest's loops are shared among the threads of a tile."""

    run: int  # elements along the lanes that one accumulator may sum
    width: int = 1  # elements in each thread's vector
    group: int = 1  # threads along the lanes
    spread: int | None = None  # the outer axis that the groups share out


class NestFacts(NamedTuple):
    length: int  # of the lanes' axis
    lane_bits: int
    cost: int
    is_contiguous: bool
    independent: dict[int, int]  # the length of each outer axis that no sum runs along


class Machine(Protocol):
    tiling: bool  # off only to test that results do not depend on it
    has_blas: bool
    has_atomics: bool
    has_phases: bool  # whether all its tasks share a long scan or sort, or a large factorisation
    has_persistent_kernels: bool
    packs_operands: bool  # whether its products need their operands laid out for them
    small_product: int  # the terms, up to which a batch of products has one in each lane
    widest_staged: int  # bytes in a row of an array that is transposed through scratch
    routine_tile: TileShape  # of the matrices, or the vectors, that go through a routine

    @property
    def halo_bytes(self) -> int:
        """That the arrays of a tile with halos may take."""

    def lane_count(self, lane_bits: int) -> int:
        """About how many lanes run together."""

    @property
    def has_plain_routines(self) -> bool:
        """Whether `plain_` templates stand in for those that call LAPACK."""

    def is_isolated(self, comp: Computation) -> bool:
        """Whether a computation gets a kernel of its own: a large product, or a routine that is
        not run in lanes."""

    def other_rows(self, comps: list[Computation]) -> dict[Computation, int]:
        """For those computations that would run badly with the rows that they have."""

    def isolated_row(self, comp: Computation) -> int | None: ...

    def tile_shape(self, comps: list[Computation], rows_last: bool, row_bytes: int) -> TileShape:
        """`row_bytes` is the most that one row keeps in scratch at a time."""

    def lanes(self, nest: NestFacts, threads: int) -> Lanes: ...

    def finish(self, kernel: Kernel, comps: list[Computation], packed: Sequence[Buffer]) -> None:
        """Share out a kernel whose stages and memory are planned."""

    def finish_step(self, kernels: list[Kernel]) -> None:
        """Share out again the kernels that each step of a loop runs."""


def has_products(comps: list[Computation]) -> bool:
    return any(comp.kind is Kind.PRODUCT for comp in comps)


def sides(comp: Computation) -> list[int]:
    """A product's three longest sides, shortest first; nothing for another computation."""
    return sorted(map(estimate, comp.domain))[-3:] if comp.kind is Kind.PRODUCT else []


def routine_row(comp: Computation) -> int | None:
    """The longest axis of a routine's batch, or else that of its vectors."""
    node, op = comp.node, comp.node.op
    assert isinstance(op, ir.Routine)
    batch = {axis: estimate(comp.domain[axis]) for axis in range(op.batch_axes(node))}
    if op.shares_vectors and max(batch.values(), default=0) < FEWEST_MATRICES:
        return len(batch)
    return max(batch, key=batch.__getitem__, default=None)


def lane_axes(comp: Computation) -> ir.Axes:
    """Those along which a routine's lanes may run: the batch, and then any vectors."""
    op = comp.node.op
    assert isinstance(op, ir.Routine)
    if op.is_strided:
        return op.independent_axes(comp.node)
    return tuple(range(op.batch_axes(comp.node) + op.shares_vectors))


def rows_are_last_anyway(comps: list[Computation]) -> bool:
    return all(comp.row == len(comp.domain) - 1 for comp in comps)
