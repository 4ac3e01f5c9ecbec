"""The C of one stage's statements."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from graphc.codegen.expressions import Expressions, number, scalar_type
from graphc.codegen.pairs import paired_stores
from graphc.loops import program
from graphc.loops.program import Access, Loop, Role, RoutineCall, Stage, Statement, Usual
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import Size, estimate, names, resolve, substitute

LONGEST_INLINE = 48  # characters, up to which a value used once is written where it is used

MOST_UNROLLED = 100  # statements
MOST_ADDRESSES = 300  # in a loop whose counter is left for the compiler to reason about


class Dialect(NamedTuple):
    """The little in which C and CUDA differ within a stage; the templates hide the rest."""

    counter: str  # the type of a loop's variable
    pointers: str  # the format of a list of pointers, given their type and their text
    leader: str = ""  # the condition that picks one thread of a group
    has_atomics: bool = False
    hider: str = ""  # the macro that hides a counter from the optimiser
    shuffles: bool = False  # whether it has the loads and stores of `pairs.py`


def indented(lines: list[str] | Iterator[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


class StagePrinter:
    """`routine` gives the name of a call's function and the arguments that are left to pass.
    `is_whole` tells a length that fills its last vector."""

    def __init__(
        self,
        stage: Stage,
        dialect: Dialect,
        expressions: Expressions,
        routine: Callable[[RoutineCall], tuple[str, list[program.Argument]]],
        is_whole: Callable[[Size], bool],
    ) -> None:
        self.stage, self.dialect, self.routine, self.is_whole = stage, dialect, routine, is_whole
        self.c, self.size = expressions, expressions.size
        every = program.statements(stage.body)
        self.uses = Counter(local for each in every for local in program.locals_read(each))
        self.named = 0

    def lines(self) -> list[str]:
        return self._block(self.stage.body)

    def _block(self, body: list[Statement]) -> list[str]:
        used_here = Counter(local for each in body for local in program.locals_read(each))
        pairs = paired_stores(body) if self.dialect.shuffles else {}
        lines, put_off = [], set(pairs.values())
        for place, each in enumerate(body):
            if place in pairs:
                lines.append(f"{self.c.store_pair(body[pairs[place]], each)};")
            elif place not in put_off:
                lines += self._statement(each, used_here)
        return lines

    def _statement(self, statement: Statement, used_here: Counter[program.Local]) -> list[str]:
        c = self.c
        match statement:
            case program.Let(local):
                return self._let(statement, used_here[local] == self.uses[local] == 1)
            case program.Assign(local, expression):
                return [f"{c.text[local]} = {c.expression(expression, local.dtype)};"]
            case program.Store(access, value, when):
                return [f"{c.store(access, value, when)};"]
            case program.AddTo(access, value, error):
                return [f"{c.add_to(access, value, error)};"]
            case RoutineCall():
                name, arguments = self.routine(statement)
                return [f"{name}({', '.join(map(self._argument, arguments))});"]
            case program.Barrier():
                return ["__syncthreads();"]
            case Loop(role=Role.SERIAL | Role.SHORT | Role.PARALLEL):
                return self._counted(statement)
            case Loop(role=Role.ONCE):
                lines = self._block(statement.body)
                guard = self.dialect.leader
                return [f"if ({guard}) {{", *indented(lines), "}"] if guard else lines
            case Loop(when=program.Local() as when):
                test = f"if (any_{c.mask}({c.text[when]})) {{"
                return [test, *indented(self._block(statement.body)), "}"]
            case Loop():
                return self._lanes(statement)

    def _let(self, let: program.Let, is_used_once: bool) -> list[str]:
        local, expression, is_mutable = let
        if isinstance(expression, program.Literal) and not is_mutable:
            literal = number(expression.value, local.dtype)
            self.c.text[local] = f"splat_{self.c.type(local.dtype)}({literal})"
            if local.dtype != BOOL:
                self.c.literals[local] = literal
            return []
        text = self.c.expression(expression, local.dtype)
        is_short = len(text) <= LONGEST_INLINE and not isinstance(expression, program.Load)
        if is_used_once and is_short and not is_mutable:
            self.c.text[local] = text
            return []
        name = self.c.text[local] = f"v{self.named}"
        self.named += 1
        return [f"{self.c.type(local.dtype)} {name} = {text};"]

    def _argument(self, argument: program.Argument) -> str:
        if isinstance(argument, list):
            items = ", ".join(map(self.c.address, argument))
            return self.dialect.pointers.format(scalar_type(argument[0].buffer.dtype), items)
        return self.c.address(argument) if isinstance(argument, Access) else self.size(argument)

    def _stop(self, loop: Loop) -> str:
        stops = list(map(self.size, loop.stops))
        return stops[0] if len(stops) == 1 else f"least({', '.join(stops)})"

    def _counted(self, loop: Loop) -> list[str]:
        i, start, stop = self.size(loop.variable), self.size(loop.start), self._stop(loop)
        index = self.dialect.counter
        if loop.role is Role.PARALLEL:
            header = f"FOR_EACH_GROUP({i}, {stop})"
        elif loop.step == -1:
            header = f"for ({index} {i} = {stop}; {i}-- > {start};)"
        else:
            advance = f"{i}++" if loop.step == 1 else f"{i} += {loop.step}"
            header = f"for ({index} {i} = {start}; {i} < {stop}; {advance})"
        header = f"UNROLL {header}" if _is_worth_unrolling(loop) else header
        return [f"{header} {{", *indented(self._block(loop.body)), "}"]

    def _interior(self, bounds: Iterable[program.Bound]) -> Iterator[str]:
        """The conditions under which each read is as it usually is, less those implied."""
        limits: dict[tuple[Size, str], list[int]] = defaultdict(list)
        for position, length, along_lanes, usual in bounds:
            below = f" + {self.c.width} <=" if along_lanes else " <"
            sides: dict[Usual, list[tuple[Size, str]]] = {
                Usual.INSIDE: [(0, " >="), (length, below)],
                Usual.AFTER: [(length, " >=")],
                Usual.BEFORE: [(0, below)],
            }
            if usual is Usual.OUTSIDE:
                at = self.size(position)
                yield f"({at}{below} 0 || {at} >= {self.size(length)})"
            for limit, relation in sides.get(usual, ()):
                number = resolve(position - limit, dict.fromkeys(names(position - limit), 0))
                limits[position - limit - number, relation].append(-number)
        for (rest, relation), numbers in limits.items():
            tightest = max(numbers) if relation == " >=" else min(numbers)
            yield f"{self.size(rest)}{relation} {self.size(tightest)}"

    def _lanes(self, loop: Loop) -> list[str]:
        c = self.c
        header = (
            f"{self.size(loop.variable)}, {self.size(loop.start)}, {self._stop(loop)}, {c.width}"
        )
        bounds = dict.fromkeys(_bounds_in(loop.body))
        c.lanes, c.at_edge = "lanes", "at_edge" if bounds else "1"
        body = indented(self._block(loop.body))
        c.lanes = c.at_edge = "1"
        if self.dialect.hider and _has_many_addresses(loop):
            body.insert(0, f"    {self.dialect.hider}({self.size(loop.variable)});")
        name = "FOR_" if loop.role is Role.EXACT_LANES else "FOR_PADDED_"
        if bounds:
            header += f", {' && '.join(self._interior(bounds))}"
        elif all(self.is_whole(stop - loop.start) for stop in loop.stops):
            name = "FOR_WHOLE_"
        return [f"{name}{'INNER_' * bool(bounds)}VECTORS({header}, {{", *body, "})"]


def _is_worth_unrolling(loop: Loop) -> bool:
    turns = loop.stops[0] - loop.start
    is_fixed = loop.role is Role.SHORT and len(loop.stops) == 1 and isinstance(turns, int)
    return is_fixed and estimate(turns) * len(loop.body) <= MOST_UNROLLED


def _has_many_addresses(loop: Loop) -> bool:
    every = (x for each in program.statements(loop.body) for x in program.accesses(each))
    count = sum(1 if x.stride == 1 else 4 for x in every)
    return count > MOST_ADDRESSES and estimate(loop.stops[0] - loop.start) > 16


def _bounds_in(body: list[Statement]) -> Iterator[program.Bound]:
    """They are affine, so those of an inner loop hold throughout if they do at both its ends."""
    for statement in body:
        if not isinstance(statement, Loop):
            yield from _deciding(program.bounds_of(statement))
            continue
        (name,) = names(statement.variable)
        for bound in _bounds_in(statement.body):
            for end in (statement.start, statement.stops[0] - 1):
                yield bound._replace(position=substitute(bound.position, {name: end}))


def _deciding(bounds: list[program.Bound]) -> list[program.Bound]:
    """Those that say whether a read is as it usually is: wholly inside, or wholly outside."""
    return [bound for bound in bounds if bound.usual][:1] or bounds
