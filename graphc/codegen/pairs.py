"""Floats that lie in pairs, as the parts of complex numbers do. C moves them by shuffles."""

from graphc.loops import program
from graphc.loops.program import Access, RoutineCall, Statement, Store
from graphc_runtime.dtypes import FLOAT32, FLOAT64
from graphc_runtime.sizes import Size

SHUFFLED_LOADS: dict[Size, str] = {-1: "load_reversed", 2: "load_alternate"}  # by stride


def can_shuffle(access: Access) -> bool:
    return access.buffer.dtype in (FLOAT32, FLOAT64) and not (access.shift or access.is_single)


def paired_stores(body: list[Statement]) -> dict[int, int]:
    """The places of the stores that complete pairs, each with that of the store which it can do as
    well: nothing between the two touches their array, or assigns to a local."""
    found, waiting = {}, dict[program.Buffer, tuple[int, Access]]()
    for place, statement in enumerate(body):
        if not isinstance(statement, program.Let | Store):
            waiting.clear()
        before = [waiting.pop(x.buffer) for x in program.accesses(statement) if x.buffer in waiting]
        if not isinstance(statement, Store) or statement.when:
            continue
        if (access := statement.access).stride == 2 and can_shuffle(access):
            if before and _are_neighbours(access, before[0][1]):
                found[place] = before[0][0]
            else:
                waiting[access.buffer] = place, access
    return found


def _are_neighbours(a: Access, b: Access) -> bool:
    return a.offset - b.offset in (1, -1) and a.is_padded == b.is_padded


def copy_of_pairs(call: RoutineCall) -> RoutineCall:
    """The same call, or if it transposes a matrix of pairs, one that is made for that."""
    if call.routine != "copy_matrix" or call.dtype not in (FLOAT32, FLOAT64):
        return call
    to, to_row, source, from_row, from_column, height, width = call.arguments.values()
    if (height, from_row, from_column) == (2, 1, 2):
        arguments = {"to": to, "pitch": to_row, "from": source, "count": width}
        return RoutineCall("split_pairs", call.dtype, arguments)
    if (width, to_row, from_row) == (2, 2, 1):
        arguments = {"to": to, "from": source, "pitch": from_column, "count": height}
        return RoutineCall("join_pairs", call.dtype, arguments)
    return call
