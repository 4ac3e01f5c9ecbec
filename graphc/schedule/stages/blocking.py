"""Several sums at a time, as a product of matrices in lanes needs.

Such a product is a loop over columns, around one over lanes, around a short sum. Each sum waits for
its own additions, and loads the same row again. This pass on a nest's statements takes a few
columns together ("unroll and jam"), and does once what they share. No sum changes its order.
"""

from collections.abc import Callable, Iterator
from typing import Any

from graphc.loops import program
from graphc.loops.program import (
    Access,
    AddTo,
    Assign,
    Let,
    Literal,
    Load,
    Local,
    Loop,
    Operation,
    Position,
    Role,
    Statement,
    Store,
)
from graphc_runtime.dtypes import DType
from graphc_runtime.sizes import Size, names, substitute

TOGETHER = 4  # turns of the outer loop
MOST_SUMS = 2  # in one turn, so that all stay in registers

Block = list[Statement]
Fresh = Callable[[DType], Local]


def blocked(body: Block, fresh: Fresh) -> Block:
    return [x for each in body for x in (_loop(each, fresh) if isinstance(each, Loop) else [each])]


def _loop(loop: Loop, fresh: Fresh) -> Block:
    if not _gains(loop):
        return [loop._replace(body=blocked(loop.body, fresh))]
    (length,) = loop.stops
    assert isinstance(length, int)
    whole = length - length % TOGETHER
    turns = _Turns(loop, [loop.variable + turn for turn in range(TOGETHER)], fresh)
    main = loop._replace(stops=(whole,), body=list(turns.of(loop.body)), step=TOGETHER)
    rest = _Turns(loop, list(range(whole, length)), fresh).of(loop.body) if whole < length else ()
    return [main, *rest]


def _gains(loop: Loop) -> bool:
    """Whether it has that form, and its turns share something that each term of the sum loads."""
    match loop:
        case Loop(_, 0, (int(length),), Role.SERIAL, [Loop(role=Role.LANES, body=body)], 1):
            sums = [each for each in body if isinstance(each, Loop)]
        case _:
            return False
    if length < TOGETHER or len(sums) != 1 or sums[0].role is not Role.SHORT:
        return False
    own, terms = names(loop.variable), sums[0].body
    loads = (access for each in terms for access in program.accesses(each) if access.is_padded)
    return (
        _may_interleave([each for each in (*body, *terms) if each is not sums[0]])
        and all(own.isdisjoint(names(size)) for size in (sums[0].start, *sums[0].stops))
        and any(own.isdisjoint(names(access.offset)) for access in loads)
        and 0 < sum(isinstance(each, Assign) for each in terms) <= MOST_SUMS
    )


def _may_interleave(body: Block) -> bool:
    """One turn must not read what another writes, as a running maximum does."""
    read = {x.buffer for each in body if isinstance(each, Let) for x in program.accesses(each)}
    written = {each.access.buffer for each in body if isinstance(each, Store | AddTo)}
    return all(map(_is_plain, body)) and read.isdisjoint(written)


def _is_plain(statement: Statement) -> bool:
    if any(access.shift or access.bounds for access in program.accesses(statement)):
        return False
    if isinstance(statement, Let | Assign):
        return isinstance(statement.expression, Literal | Position | Load | Operation)
    return isinstance(statement, Store | AddTo)


class _Turns:
    """The statements of a loop's body, for several values of its variable."""

    def __init__(self, loop: Loop, values: list[Size], fresh: Fresh) -> None:
        (self.name,), self.values, self.fresh = names(loop.variable), values, fresh
        self.locals: list[dict[Local, Local]] = [{} for _ in values]

    def of(self, body: Block) -> Iterator[Statement]:
        for each in body:
            if isinstance(each, Loop):  # so many sums hide a loop's overhead without unrolling
                role = Role.SERIAL if each.role is Role.SHORT else each.role
                yield each._replace(role=role, body=list(self.of(each.body)))
                continue
            known: dict[object, Local] = {}
            for turn, own in enumerate(self.locals):
                moved = self._moved(each, turn)
                if isinstance(each, Let):
                    key = turn if each.is_mutable else moved.expression
                    is_new = key not in known
                    own[each.local] = known.setdefault(key, self.fresh(each.local.dtype))
                    yield from [moved._replace(local=own[each.local])] * is_new
                else:
                    yield moved

    def _moved(self, x: Any, turn: int) -> Any:
        """A statement, or a part of one, as it is in one of the turns."""
        value = {self.name: self.values[turn]}
        match x:
            case Local():
                return self.locals[turn].get(x, x)
            case Access():
                return x._replace(offset=substitute(x.offset, value))
            case Position():
                return x._replace(start=substitute(x.start, value))
            case Operation():
                return x._replace(operands=tuple(self._moved(y, turn) for y in x.operands))
            case Let() | Assign() | Store() | AddTo() | Load():
                return type(x)(*(self._moved(part, turn) for part in x))
        return x
