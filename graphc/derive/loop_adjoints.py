"""The transpose of a loop. It stacks the carries and runs backward, computing each step's other
values again. If the steps are not known beforehand, it does so a checkpoint segment at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from graphc import ir
from graphc.derive.loop_masks import Inputs, derivative_loop
from graphc.derive.loop_tangents import positions_by_role, spread
from graphc.ir import LoopSpec, Node
from graphc_runtime.dtypes import INT64
from graphc_runtime.sizes import product

# Steps whose carries are kept at a time. Each such segment is reached by running from the start.
SEGMENT = 256
WHILE = LoopSpec(None, predicated=True)

Pair = tuple[Sequence[Node], Sequence[Node]]
Transpose = Callable[..., list[Node]]


def loop_transpose(
    node: Node, cotangents: Mapping[int, Node], linear: list[int], transpose: Transpose
) -> dict[int, Node]:
    """The cotangents of the linear operands, by position, from those of some results."""
    parts = Transposition(node, linear, transpose)
    body, spec = node.params
    stacked = {i: c for i, c in cotangents.items() if i >= body.carries}
    start = [cotangents.get(i) or ir.zeros_like(node.operands[i]) for i in parts.carries]
    start += [ir.zeros_like(node.operands[i]) for i in parts.constants]
    if spec.predicated:
        last, ys = _backward_while_predicated(parts, spec, start, stacked), list[Node]()
    else:
        last, ys = _backward(parts, spec, start, stacked)
    shares = zip((*parts.carries, *parts.constants, *parts.xs), (*last, *ys), strict=True)
    return {position: share for position, share in shares if position in linear}


class Transposition:
    """A loop's body in two parts: one step for the values, and one for the cotangents.

    `carries`, `xs` and `constants` are the positions of the linear operands of each kind. `states`
    and `given` are those of the other carries, and of the other xs.
    """

    def __init__(self, node: Node, linear: list[int], transpose: Transpose) -> None:
        self.node, self.operands, self.body = node, node.operands, node.params.body
        self.transpose = transpose
        self.variables, self.outputs = self.body.opened()
        self.linear = spread(self.body, linear, self._reached)
        places = positions_by_role(self.body)
        self.carries, self.xs, self.constants = ([i for i in x if i in self.linear] for x in places)
        self.states, self.given, fixed = ([i for i in x if i not in self.linear] for x in places)
        self.initial = [self.operands[i] for i in self.states]
        self.bind = {self.variables[i]: self.operands[i] for i in fixed}

    def loop(
        self, spec: LoopSpec, step: ir.Step, initial: Sequence[Node], xs: Sequence[Node] = ()
    ) -> tuple[list[Node], list[Node]]:
        """A loop whose step uses `forward_step`."""
        return ir.loop(spec, step, initial, xs, self.bind)

    def loop_back(
        self, spec: LoopSpec, step: ir.Step, carries: Inputs, xs: Inputs | None = None
    ) -> tuple[list[Node], list[Node]]:
        """A loop whose step uses `transposed_step`."""
        return derivative_loop(self.node, spec, step, carries, xs or Inputs(), self.bind)

    def forward_step(self, states: Sequence[Node], slices: Sequence[Node] = ()) -> list[Node]:
        return ir.substitute([self.outputs[i] for i in self.states], self._values(states, slices))

    def transposed_step(
        self,
        totals: Sequence[Node],
        seeds: Mapping[int, Node],
        states: Sequence[Node],
        slices: Sequence[Node] = (),
    ) -> tuple[list[Node], list[Node]]:
        """From the cotangents of the carries after a step, and the running totals for the
        constants, to those before it; and the cotangents of its slices."""
        seeds = {**dict(zip(self.carries, totals, strict=False)), **seeds}
        sources = [self.variables[i] for i in (*self.carries, *self.constants, *self.xs)]
        shares = self.transpose([self.outputs[i] for i in seeds], list(seeds.values()), sources)
        shares = ir.substitute(shares, self._values(states, slices))
        for place in range(len(self.carries), len(totals)):
            shares[place] = ir.combine([(1.0, totals[place]), (1.0, shares[place])])
        return shares[: len(totals)], shares[len(totals) :]

    def _values(self, states: Sequence[Node], slices: Sequence[Node]) -> dict[Node, Node]:
        own = (self.variables[i] for i in (*self.states, *self.given))
        return dict(zip(own, (*states, *slices), strict=True))

    def _reached(self, positions: list[int]) -> list[bool]:
        sources = [self.variables[i] for i in positions]
        reached = {*sources, *ir.dependents(self.outputs, sources)}
        return [output in reached for output in self.outputs]


def _backward(
    parts: Transposition, spec: LoopSpec, start: list[Node], stacked: dict[int, Node]
) -> tuple[list[Node], list[Node]]:
    xs = [parts.operands[i] for i in parts.given]
    _, history = parts.loop(
        spec, lambda now, x: (parts.forward_step(now, x), now), parts.initial, xs
    )

    def step(totals: list[Node], slices: list[Node]) -> tuple[list[Node], list[Node]]:
        first, second = len(history), len(history) + len(xs)
        seeds = dict(zip(stacked, slices[second:], strict=True))
        return parts.transposed_step(totals, seeds, slices[:first], slices[first:second])

    backward = spec._replace(reverse=not spec.reverse)
    slices = Inputs([*history, *xs], list(stacked.values()))
    return parts.loop_back(backward, step, Inputs([], start), slices)


def _backward_while_predicated(
    parts: Transposition, spec: LoopSpec, start: list[Node], stacked: dict[int, Node]
) -> list[Node]:
    """The cotangents and totals once every step has been undone."""
    predicate = parts.initial[0]
    if spec.is_branch and not predicate.shape:
        seeds = {position: ir.pick(stack, 0, 0) for position, stack in stacked.items()}

        def undo(carries: list[Node], _: list[Node]) -> Pair:
            return [carries[0], *parts.transposed_step(carries[1:], seeds, parts.initial)[0]], []

        return parts.loop_back(spec, undo, Inputs([predicate], start))[0][1:]
    steps = _count_steps(parts, spec)
    if spec.length is not None:
        return _undo_segment(parts, parts.initial, steps, spec, start, stacked)

    def undo_last_segment(carries: list[Node], _: list[Node]) -> Pair:
        end, totals = carries[1], carries[2:]
        first = ir.MAXIMUM(ir.plus(end, -SEGMENT), ir.zeros_like(end))
        states, _ = _run(parts, parts.initial, first, WHILE)
        count, bounded = ir.SUBTRACT(end, first), LoopSpec(SEGMENT, predicated=True)
        totals = _undo_segment(parts, states, count, bounded, totals, {})
        return [_is_positive(first), first, *totals], []

    carries = Inputs([_is_positive(steps), steps], start)
    return parts.loop_back(WHILE._replace(undoes=SEGMENT), undo_last_segment, carries)[0][2:]


def _count_steps(parts: Transposition, spec: LoopSpec) -> Node:
    """The most that any instance takes."""

    def step(carries: list[Node], _: list[Node]) -> Pair:
        *states, count = carries
        return [*parts.forward_step(states), ir.ADD(count, ir.cast(states[0], INT64))], []

    zero = ir.full(0, INT64, parts.initial[0].shape)
    counts = parts.loop(spec, step, [*parts.initial, zero])[0][-1]
    count = product(counts.shape)
    return (
        ir.MAX(ir.pad(ir.reshape(counts, (count,)), 0, 0, count + 1), [0])
        if counts.shape
        else counts
    )


def _run(
    parts: Transposition, states: list[Node], count: Node, spec: LoopSpec
) -> tuple[list[Node], list[Node]]:
    """The carries after `count` steps; and before each, if the spec has room for them."""

    def step(carries: list[Node], _: list[Node]) -> Pair:
        left, now = ir.plus(carries[1], -1), carries[2:]
        return [_is_positive(left), left, *parts.forward_step(now)], now if spec.length else []

    last, history = parts.loop(spec, step, [_is_positive(count), count, *states])
    return last[2:], history


def _undo_segment(
    parts: Transposition,
    states: list[Node],
    count: Node,
    spec: LoopSpec,
    totals: list[Node],
    stacked: dict[int, Node],
) -> list[Node]:
    _, history = _run(parts, states, count, spec)

    def step(carries: list[Node], _: list[Node]) -> Pair:
        position = ir.plus(carries[1], -1)

        def row(stack: Node) -> Node:
            return ir.gather(stack, [ir.check_index(position, stack.shape[0])])

        seeds = {place: row(stack) for place, stack in stacked.items()}
        before, _ = parts.transposed_step(carries[2:], seeds, list(map(row, history)))
        return [_is_positive(position), position, *before], []

    carries = Inputs([_is_positive(count), count], totals)
    return parts.loop_back(WHILE._replace(undoes=1), step, carries)[0][2:]


def _is_positive(x: Node) -> Node:
    return ir.LESS(ir.zeros_like(x), x)
