"""Carries that trade places, as ping-pong buffers do: `u[i] = ...; return v, u`.

Each would be copied to the other's memory at every step. So the loop takes as many steps at a time
as bring every array back to its own place.
"""

import math
from collections.abc import Collection, Sequence

from graphc import ir
from graphc.ir import LoopSpec, Node
from graphc_runtime.dtypes import INT64

LONGEST_PERIOD = 6


def rotation(carries: Sequence[Node], following: Sequence[Node]) -> list[int]:
    """For each place, that from which a step brings its array. It is itself outside any cycle."""
    places = {x: i for i, x in enumerate(carries) if ir.is_long(x)}
    sources = [places.get(ir.lineage(y)[-1], -1) for y in following]
    sources = [
        k if k >= 0 and carries[k].shape == carries[i].shape else -1 for i, k in enumerate(sources)
    ]
    found = [k if _cycle(sources, i) else i for i, k in enumerate(sources)]
    return found if period(found) <= LONGEST_PERIOD else list(range(len(carries)))


def period(sources: Sequence[int]) -> int:
    return math.lcm(*(_cycle(sources, i) for i in range(len(sources))))


def _cycle(sources: Sequence[int], start: int) -> int:
    """The length of the one through `start`, or 0."""
    place = start
    for count in range(1, len(sources) + 1):
        if (place := sources[place]) in (start, -1):
            return count * (place == start)
    return 0


def rotating_while_loop(
    spec: LoopSpec, step: ir.Step, initial: list[Node], sources: list[int], made: Collection[Node]
) -> list[Node]:
    """The last carries. Steps after the last one only move the arrays on, and are counted."""

    def steps(carries: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
        now, idle = step(carries[:-1], [])[0], ir.constant(0, INT64)
        for _count in range(1, period(sources)):
            variables, stops = list(map(ir.variable_like, now)), ir.cast(ir.NOT(now[0]), INT64)
            branches = step(variables, [])[0], [variables[k] for k in sources]
            now = ir.switch(stops, branches, dict(zip(variables, now, strict=True)))
            idle = ir.ADD(idle, stops)
        return [*now, idle], []

    *last, idle = ir.loop(spec, steps, [*initial, ir.constant(0, INT64)], made=made)[0]
    for count in range(1, period(sources)):
        is_moved = ir.LESS_EQUAL(ir.full_like(idle, count), idle)
        last = [
            ir.SELECT(ir.broadcast(is_moved, x.shape, ()), last[sources.index(i)], x)
            for i, x in enumerate(last)
        ]
    return last
