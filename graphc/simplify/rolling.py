"""Rolling: a Python loop, which tracing has unrolled, becomes a loop again.

It is done as each function's trace ends, so derivatives and all that follows see one step. Steps
that differ from the rest, as the first or the last may, stay as they are.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.simplify import repetition
from graphc.simplify.moving_parts import Irregular
from graphc.simplify.outlining import masked_factors
from graphc.simplify.patchwork import without_writes
from graphc.simplify.repetition import NodeSequence, Run, in_traced_order
from graphc.simplify.steps import LONGEST_DELAY, Step

ROUNDS = 3  # each may find loops around the last one's, or over their results
EFFORT = 12  # times that a round may go through the nodes, in attempts that fail
MOST_PHASES = 3
FUSED_WORTHWHILE = 4  # times the usual saving, for steps that run faster unrolled
BYTES_FOR_WORK = 1000  # that a loop may add to each call, for each unit of work that it saves
_IS_ON = ContextVar("rolls", default=True)


@contextmanager
def without_rolling() -> Iterator[None]:
    token = _IS_ON.set(False)
    try:
        yield
    finally:
        _IS_ON.reset(token)


@ir.as_a_pass("simplifying")
def roll(
    outputs: Sequence[Node],
    since: int = 0,
    originals: dict[int, int] | None = None,
    is_step: bool = False,
) -> list[Node]:
    """Only nodes from the serial `since` on are looked at. `originals` has, by serial, the serial
    that a node had before it was rebuilt, and is kept up."""
    rolled, originals = list(outputs), {} if originals is None else originals
    for _ in range(ROUNDS if _IS_ON.get() else 0):
        if sum(map(repetition.work, ir.topological(rolled, since))) < repetition.WORTHWHILE:
            break
        times = in_traced_order(rolled, since, originals)
        attempt = _Round(NodeSequence(list(times), rolled))
        if attempt.read_late:
            attempt = _Round(NodeSequence(attempt.with_readers_inside(), rolled))
        if not attempt.found:
            break
        rolled = _replaced(rolled, attempt.found, times, originals)
    rolled = without_writes(rolled, since, originals, is_step)
    ir.check_pass("rolling", outputs, rolled)
    return rolled


class _Round:
    """`found` has what stands for each node of a rolled run that is still needed."""

    def __init__(self, sequence: NodeSequence) -> None:
        self.sequence, self.found = sequence, dict[Node, Node]()
        self.read_late: list[Run] = []  # those that would have to keep too much for later readers
        self._needed: set[Node] = set()  # by loops that would otherwise come to wait for themselves
        self._effort = EFFORT * len(sequence.nodes)
        self._is_taken = np.zeros(len(sequence.nodes), bool)
        runs = sequence.runs()
        self._whole = masked_factors(sequence.order) if runs else set()
        for run, slack in runs:
            for each in self._phases(run, slack):
                self._try(each)
        self.found = {x: y for x, y in self.found.items() if x not in self._needed}

    def _phases(self, run: Run, slack: int) -> Iterator[Run]:
        """The run with its steps cut at different places: first where least is handed on."""
        nodes, index, (start, period, steps) = self.sequence.nodes, self.sequence.index, run
        if self._is_taken[start : run.stop].any():
            return
        middle, last_reads = start + steps // 2 * period, dict[int, int]()
        for place in range(middle, min(run.stop, middle + 3 * period)):
            for x in nodes[place].operands:
                if 0 <= (source := index.get(ir.unbroadcast(x)[0], -1) - middle) < period:
                    last_reads[source] = place - middle
        crossing = np.zeros(period)
        for source, reader in last_reads.items():
            x = nodes[middle + source]
            is_barred = x.members or x in self._whole or x.shape != nodes[start + source].shape
            size = np.inf if is_barred else ir.element_count(x) + 8 * repetition.is_picking(x)
            np.add.at(crossing, np.arange(source + 1, reader + 1) % period, size)
        # A cut past the slack leaves a step's worth of nodes unrolled.
        crossing[slack + 1 :] *= 1.25
        for phase in np.argsort(crossing, kind="stable")[:MOST_PHASES].tolist():
            if np.isfinite(crossing[phase]):
                yield Run(start + phase, period, steps - (phase > slack))

    def _try(self, run: Run) -> None:
        """Roll it, or else its regular stretches."""
        is_free = self._effort > 0 and not self._is_taken[run.start : run.stop].any()
        if not is_free or self.sequence.saving(run) < repetition.WORTHWHILE:
            return
        try:
            since = ir.next_serial()
            step = Step(self.sequence, run, self._whole)
            wanted, kept_bytes = self._wanted(run)
            least = repetition.WORTHWHILE * (FUSED_WORTHWHILE if step.fuses_unrolled() else 1)
            allowed = BYTES_FOR_WORK * step.saving
            self.read_late += [run] * (kept_bytes > allowed)
            if step.saving < least or step.stacked_bytes + kept_bytes > allowed:
                raise Irregular
            found = step.rolled(wanted, _tidy, since)
            loops = (x for x in ir.topological(found.values(), since) if x.op is ir.LOOP)
            if not all(map(_is_safe, loops)):
                raise Irregular
        except Irregular as error:
            self._effort -= run.stop - run.start
            cuts = sorted({k for k in error.boundaries or () if 0 < k < run.steps})
            for first, end in itertools.pairwise([0, *cuts, run.steps] if cuts else []):
                self._try(run.part(first, end))
            return
        self._is_taken[run.start : run.stop] = True
        # What the loop computes once, before its steps, may be the very node that some step made.
        later = set(self.sequence.nodes[run.start :])
        self._needed |= later.intersection(ir.topological(found.values()))
        self.found |= {x: ir.inherit_origin(y, x) for x, y in found.items()}

    def _wanted(self, run: Run) -> tuple[list[Node], int]:
        """Its nodes that something else reads, and the bytes of those that only a loop would store:
        all but the last steps', the results, and the parts of concatenations."""
        index, outputs = self.sequence.index, self.sequence.outputs
        wanted, stored = set(outputs), set(outputs)
        for node in reversed(self.sequence.order):
            if node in wanted and not run.start <= index.get(node, -1) < run.stop:
                wanted.update(node.operands)
                if node.op is ir.CONCATENATE or (
                    node in stored and ir.only_adds_or_drops_ones(node)
                ):
                    stored.update(node.operands)
        own = [x for x in self.sequence.nodes[run.start : run.stop] if x in wanted]
        end = run.stop - LONGEST_DELAY * run.period
        return own, ir.byte_count(x for x in own if x not in stored and index[x] < end)

    def with_readers_inside(self) -> list[Node]:
        """The order, with the later readers of each step in `read_late` moved into that step."""
        sequence = self.sequence
        places = {x: place for place, x in enumerate(sequence.order)}
        inside = {x for run in self.read_late for x in sequence.nodes[run.start : run.stop]}
        for node in sequence.order:
            sources = [x for x in node.operands if sequence.ready.get(x, -1) >= 0]
            latest = max(sources, key=places.__getitem__, default=None)
            if node not in inside and latest in inside:
                places[node] = places[latest]
                inside.add(node)
        return sorted(places, key=places.__getitem__)


def _tidy(outputs: list[Node], since: int) -> list[Node]:
    return roll(outputs, since, is_step=True)


def _is_safe(loop: Node) -> bool:
    """A loop must not nest too deeply, nor part a norm from the functions of it."""
    body = loop.params.body
    given = list(zip(body.parameters, loop.operands, strict=True))[body.carries :]
    readers = ir.dependents(body.outputs, [x for x, operand in given if _is_kinked([operand])])
    is_straight = all(x.op.linear or x.op.piecewise_linear or not x.has_floats for x in readers)
    return body.depth < 3 and is_straight and not _is_kinked(body.outputs[body.carries :])


def _is_kinked(nodes: Sequence[Node]) -> bool:
    """Whether one of them is a function of a norm, element by element."""
    seen, pending = set(nodes), list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node.op, ir.Elementwise) and node.op.is_norm:
            return True
        if isinstance(node.op, ir.Elementwise) or node.op.moves_elements:
            pending += (new := [x for x in node.operands if x not in seen and x.has_floats])
            seen.update(new)
    return False


def _replaced(
    outputs: list[Node], loops: dict[Node, Node], times: dict[Node, int], originals: dict[int, int]
) -> list[Node]:
    """One loop's operands may be nodes that another has replaced."""
    new: dict[Node, Node] = {}
    since, pending = min(x.serial for x in loops), list(outputs)
    while pending:
        node = pending[-1]
        sources = [loops[node]] if node in loops else node.operands
        if missing := [x for x in sources if x not in new and x.serial >= since]:
            pending += missing
        elif pending.pop() not in new:
            operands = [new.get(x, x) for x in sources]
            new[node] = operands[0] if node in loops else _joined(ir.rebuild(node, operands))
            if node in times and new[node] is not node:
                originals.setdefault(new[node].serial, times[node])
    return [new[x] for x in outputs]


def _joined(node: Node) -> Node:
    """A concatenation, in which consecutive rows of a loop's result are one slice of it."""
    if node.op is not ir.CONCATENATE:
        return node
    axis, parts = node.params.axis, list[Node]()

    def source(pair: tuple[int, Node]) -> Any:
        place, x = pair
        while ir.only_adds_or_drops_ones(x):
            (x,) = x.operands
        is_row = x.op is ir.SLICE and (x.params.axis, x.params.length) == (0, 1)
        is_row = is_row and x.operands[0].op is ir.RESULT
        return (x.operands[0], x.params.start - place, pair[1].shape) if is_row else place

    for key, group in itertools.groupby(enumerate(node.operands), source):
        (place, first), *others = group
        if not others:
            parts.append(first)
            continue
        rows = ir.slice_axis(key[0], 0, key[1] + place, count := 1 + len(others))
        rows = ir.move_axis(ir.reshape(rows, (count, *first.shape)), 0, axis)
        parts.append(ir.reshape(rows, ir.with_size(first.shape, axis, count * first.shape[axis])))
    return ir.inherit_origin(ir.concatenate(parts, axis), node)
