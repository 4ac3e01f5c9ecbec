"""The order of a nest's loops: which axes run as one, which has the lanes, which is innermost."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from graphc.ir import Kind, costs
from graphc.schedule.computations import Computation
from graphc.schedule.machines.machine import VECTOR
from graphc.schedule.stages.context import KernelBuilder
from graphc.schedule.stages.skipping import skips_turns
from graphc.schedule.tiles import Location
from graphc_runtime.sizes import estimate, product

MOST_JAMMED = 16  # each turn of the innermost loop may read a stream of its own


class LoopOrder(NamedTuple):
    comps: list[Computation]  # with the axes that run as one merged
    lane: int | None
    lane_bits: int
    is_contiguous: bool  # along the lanes
    # An axis that runs inside the lanes' loop. A recurrence goes along it, or sums over it stay in
    # registers, for so many turns at a time.
    inner: int | None
    turns: int
    serial: set[int]  # those that threads must not share out


def choose_order(comps: list[Computation], builder: KernelBuilder) -> LoopOrder:
    first, machine = comps[0], builder.context.machine
    scanned = first.node.params.axis if first.kind is Kind.RECURRENCE else None
    locations = _locations(comps, builder)
    comps = comps if scanned is not None else _merged(comps, locations)
    strided = Counter(
        axis
        for location in locations
        for axis, stride in enumerate(location.strides)
        if stride not in ((1,) if location.computed else (0, 1))
    )

    def bits(axis: int | None) -> int:
        return max(comp.lane_bits_along(axis) for comp in comps)

    def time(axis: int) -> float:
        """For each element, if lanes ran along this axis."""
        operations = sum(comp.cost for comp in comps) + costs.STRIDED * strided[axis]
        across = sum(s.kind is Kind.REDUCE and axis in s.summed_axes for s in comps)
        length = builder.tiles.longest(comps[0], axis)
        return costs.in_lanes(operations, length, machine.lane_count(bits(axis)), across)

    # Threads may add to one number together, but not set one boolean.
    racing = filter(sets_flags, comps) if machine.has_atomics else ()
    serial = {axis for comp in racing for axis in comp.summed_axes}
    # A guard keeps a run of lanes, which it can do only if it goes up by one with each.
    uneven = {axis for comp in comps for x in comp.guards for axis, step in x.terms if step != 1}
    free = [a for a in reversed(range(len(first.domain))) if a not in {scanned, *serial, *uneven}]
    lane = min(free, key=time, default=None)
    inner, turns = (scanned, 0) if scanned is not None else _jammed(comps, lane, builder)
    is_contiguous = lane is not None and not strided[lane]
    return LoopOrder(comps, lane, bits(lane), is_contiguous, inner, turns, serial)


def sets_flags(comp: Computation) -> bool:
    """Whether it adds booleans, at indices that may repeat."""
    return comp.kind is Kind.UPDATE and comp.node.params.adds and comp.node.dtype.kind == "b"


def _locations(comps: list[Computation], builder: KernelBuilder) -> list[Location]:
    """Of all that the nest reads from memory or writes to it."""
    own = {comp.node for comp in comps}
    touched = {x: comp for comp in comps for x in comp.reads if x.node not in own}
    touched |= {comp.target: comp for comp in comps if comp.node in builder.needs_memory}
    return list(map(builder.tiles.locate, touched, touched.values()))


def _merged(comps: list[Computation], locations: list[Location]) -> list[Computation]:
    """The last axis runs on through those before it, while every array does. Each of those is left
    with one turn."""
    domain, row = list(comps[0].domain), comps[0].row
    fixed = {row, *(axis for comp in comps for axis in comp.counted_axes)}
    is_tiny = estimate(product(domain)) <= VECTOR  # it would only ask for wider vectors
    if len(domain) < 2 or is_tiny or (last := len(domain) - 1) in fixed:
        return comps
    for axis in reversed(range(last)):
        is_alike = all((axis in x.summed_axes) == (last in x.summed_axes) for x in comps)
        runs_on = all(x.strides[axis] == x.strides[last] * domain[last] for x in locations)
        if axis in fixed or not (is_alike and runs_on):
            break
        domain[axis], domain[last] = 1, domain[axis] * domain[last]
    return [replace(comp, domain=tuple(domain)) for comp in comps]


def _jammed(
    comps: list[Computation], lane: int | None, builder: KernelBuilder
) -> tuple[int | None, int]:
    """The axis along which it saves most to keep sums in registers, and for how many turns."""
    sums = [comp for comp in comps if comp.kind is Kind.REDUCE and lane not in comp.summed_axes]
    counts = Counter(axis for comp in sums for axis in comp.summed_axes if axis != comp.row)
    # A sum across the lanes has its register only while their loop runs.
    across = any(comp.kind is Kind.REDUCE and comp not in sums for comp in comps)
    lengths = {axis: builder.tiles.longest(comps[0], axis) for axis in counts}
    axis = max(counts, key=lambda a: (counts[a] * (1 - 1 / max(1, lengths[a])), a), default=None)
    if across or lane is None or axis is None or lengths[axis] < 2:
        return None, 0
    # A diagonal or a mask saves more by skipping whole runs of lanes.
    if any(comp.has_diagonal for comp in comps) or skips_turns(comps, axis, lane, builder):
        return None, 0
    length = lengths[axis]
    even = (turns for turns in range(MOST_JAMMED, MOST_JAMMED // 2, -1) if length % turns == 0)
    return axis, next(even, math.ceil(length / math.ceil(length / MOST_JAMMED)))
