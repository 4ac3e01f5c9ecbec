"""The checker of loop programs. With GRAPHC_CHECK=1, as in the tests, it runs on every one.

For one value of each named size it shows that each local is defined before it is read, that no
argument is written, and that every access whose address is known stays inside its buffer.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from graphc.ir import CheckError
from graphc.loops import program
from graphc.loops.program import FIRST, ROWS, Access, Kernel, Local, Loop, Repeat, Space, Statement
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Size, names, product, resolve

Point = dict[str, int]  # a value for each size and each loop variable


def check_for_some_sizes(loops: program.Program, assumptions: Sequence[Assumption]) -> None:
    """For the first of a few choices that meets the program's assumptions."""
    for start, step in itertools.product((37, 48, 5, 1), (2, 0)):
        sizes = {name: start + step * i for i, name in enumerate(loops.size_names)}
        if all(resolve(assumption.size, sizes) >= 0 for assumption in assumptions):
            return check(loops, sizes)
    _check_items(loops.order, [], set())  # the locals, at least


def check(loops: program.Program, sizes: Mapping[str, int]) -> None:
    _check_items(loops.order, [dict(sizes)], set())


def _check_items(items: list[program.Item], points: list[Point], seen: set[object]) -> None:
    for item in items:
        if isinstance(item, Repeat):
            _check_items(item.body, _steps(item, points), seen)
        elif isinstance(item, program.Choice):
            _check_items([x for case in item.cases for x in case], points, seen)
        elif isinstance(item, program.Delegate):
            _check_items([*item.commands, *item.otherwise], points, seen)
        elif isinstance(item, program.LibraryCall):
            for access, point in itertools.product(item.arrays, points):
                if resolve(access.buffer.count, point):
                    _check_access(access, point, False)
        elif isinstance(item, Kernel) and item.parts:
            _check_items(item.parts, [x for each in points for x in _tiles(item, each)], seen)
        elif isinstance(item, Kernel):
            inside = _steps(item.repeat, points) if item.repeat else points
            for stage in item.all_stages:
                _check_block(stage.body, set(), [x for each in inside for x in _tiles(item, each)])
        else:
            pairs = zip(item.arguments, item.function.arrays, strict=True)
            for (access, array), point in itertools.product(pairs, points):
                last = access._replace(offset=access.offset + array.count - 1)
                if resolve(array.count, point):
                    _check_access(last, point, array.space is Space.RESULT)
            if item.function not in seen:
                seen.add(item.function)
                _check_items(item.function.body, points, seen)


def _steps(repeat: Repeat, points: list[Point]) -> list[Point]:
    """The first two steps, which use both slots of each carry, and the last."""
    counter, slot = _name(program.counter(repeat.depth)), _name(program.slot(repeat.depth))
    lengths = (2 if repeat.length is None else resolve(repeat.length, point) for point in points)
    return [
        point | {counter: step, slot: step % 2}
        for point, length in zip(points, lengths, strict=True)
        for step in {0, 1, length - 1}.intersection(range(length))
    ]


def _tiles(kernel: Kernel, sizes: Point) -> Iterator[Point]:
    """The first tile and the last. Addresses are affine, so they bound all the others."""
    sizes = sizes | {_name(program.THREAD): kernel.threads - 1}
    if kernel.rows is None:
        yield sizes
    elif total := resolve(kernel.rows, sizes):
        rows = min(kernel.tile, total)
        start = resolve(kernel.first_row, sizes)
        for first in (start, start + total - rows):
            yield sizes | {_name(FIRST): first, _name(ROWS): rows}


def _check_block(body: list[Statement], defined: set[Local], points: list[Point]) -> None:
    for statement in body:
        if not defined.issuperset(program.locals_read(statement)):
            raise CheckError(f"A local is read before it is defined in {statement}.")
        if isinstance(statement, program.Let):
            defined.add(statement.local)
        if isinstance(statement, Loop):
            ends = [end for point in points for end in _ends(statement, point)]
            _check_block(statement.body, set(defined), ends)
        elif not isinstance(statement, program.RoutineCall):
            for access, point in itertools.product(program.accesses(statement), points):
                _check_access(access, point, isinstance(statement, program.Store | program.AddTo))


def _ends(loop: Loop, point: Point) -> list[Point]:
    start, stop = resolve(loop.start, point), min(resolve(stop, point) for stop in loop.stops)
    values = range(start, stop, abs(loop.step))
    return [point | {_name(loop.variable): value} for value in {*values[:1], *values[-1:]}]


def _check_access(access: Access, point: Point, is_write: bool) -> None:
    buffer = access.buffer
    if is_write and buffer.space in (Space.ARGUMENT, Space.CONSTANT):
        raise CheckError(f"{buffer.name} is written.")
    is_guarded = any(
        not 0 <= resolve(bound.position, point) < resolve(bound.length, point)
        for bound in access.bounds
    )
    offset = resolve(access.offset, point)
    if not (is_guarded or access.shift or 0 <= offset < resolve(product(buffer.shape), point)):
        raise CheckError(f"Element {offset} is outside {buffer.name}, of shape {buffer.shape}.")


def _name(variable: Size) -> str:
    (name,) = names(variable)
    return name
