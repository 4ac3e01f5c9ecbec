"""Coalesced stores of wide rows on a GPU.

If each thread has a row, its stores are a row apart from its neighbour's. So they go to shared
memory instead, a *strip* of a few neighbouring columns at a time, and the warp writes the strip out
along its rows. A whole tile of such rows would leave room for few warps.
"""

from collections import defaultdict
from collections.abc import Iterator

from graphc.loops import program
from graphc.loops.program import (
    THREAD,
    Access,
    Buffer,
    Kernel,
    Loop,
    Role,
    RoutineCall,
    Space,
    Stage,
    Statement,
    Store,
)
from graphc_runtime.dtypes import DType
from graphc_runtime.sizes import names, resolve

STRIP_BYTES = 128  # of one row: a line of the cache
SECTOR = 32  # bytes; memory is written in no smaller pieces


def store_in_strips(kernel: Kernel) -> None:
    """The strips take scratch after all the rest."""
    strips: dict[DType, Buffer] = {}

    def strip(dtype: DType) -> Buffer:
        shape = STRIP_BYTES // dtype.itemsize, kernel.threads + 1  # odd, against bank conflicts
        new = Buffer(f"strip_{dtype}", dtype, shape, Space.SCRATCH, kernel.scratch_bytes)
        if strips.setdefault(dtype, new) is new:
            kernel.scratch_bytes += STRIP_BYTES * shape[1]
        return strips[dtype]

    for stage in kernel.stages:
        for loop in _whole_warp_loops(stage):
            body = [[x] for x in loop.body]
            for places in _runs(loop, stage):
                stores = [x for i in places if isinstance(x := body[i].pop(0), Store)]
                body[max(places)] += _through(strip(stores[0].value.dtype), stores, loop)
            loop.body[:] = [x for each in body for x in each]


def _whole_warp_loops(stage: Stage) -> list[Loop]:
    """Those in which the threads of a warp have neighbouring lanes."""
    loops = [x for x in program.statements(stage.body) if isinstance(x, Loop)]
    is_plain = stage.width == 1 and stage.group >= 32 and not any(x.when for x in loops)
    lanes = (x for x in loops if x.role in (Role.LANES, Role.EXACT_LANES) and len(x.stops) == 1)
    return list(lanes) if is_plain else []


def _runs(loop: Loop, stage: Stage) -> Iterator[list[int]]:
    """The positions of stores to neighbouring columns, in the order of those."""
    every = list(program.statements(stage.body))
    changing = {x.local for x in every if isinstance(x, program.Assign)}
    uses: dict[Buffer, int] = defaultdict(int)
    for access in (access for x in every for access in program.accesses(x)):
        uses[access.buffer] += 1
    rows: dict[Access, dict[int, int]] = defaultdict(dict)
    for place, x in enumerate(loop.body):
        if isinstance(x, Store) and _is_strided(x) and x.value not in changing:
            column = resolve(x.access.offset, dict.fromkeys(names(x.access.offset), 0))
            rows[x.access._replace(offset=x.access.offset - column)][column] = place
            uses[x.access.buffer] -= 1
    for start, places in rows.items():
        size, run = start.buffer.dtype.itemsize, list[int]()
        for column in sorted(places) if not uses[start.buffer] else ():
            run.append(places[column])
            if column + 1 not in places or len(run) * size == STRIP_BYTES:
                is_whole_row = len(run) == start.stride and start.buffer.space is Space.RESULT
                if len(run) * size >= SECTOR or is_whole_row:
                    yield run
                run = []


def _is_strided(store: Store) -> bool:
    access, dtype = store.access, store.value.dtype
    is_plain = not (store.when or access.shift or access.bounds or access.is_single)
    is_outer = access.buffer.space in (Space.RESULT, Space.TEMPORARY)
    is_wide = access.buffer.dtype == dtype and dtype.itemsize >= 4
    return is_plain and is_outer and is_wide and access.stride not in (-1, 0, 1)


def _through(strip: Buffer, stores: list[Store], loop: Loop) -> list[Statement]:
    pitch, first = strip.shape[1], stores[0].access
    kept = [Store(Access(strip, THREAD + i * pitch, 1), x.value) for i, x in enumerate(stores)]
    arguments: dict[str, program.Argument] = {"columns": len(stores), "to": first}
    arguments |= {"to_row": first.stride, "strip": Access(strip, THREAD), "pitch": pitch}
    arguments["rest"] = loop.stops[0] - loop.variable
    return [*kept, RoutineCall("store_strip", strip.dtype, arguments)]
