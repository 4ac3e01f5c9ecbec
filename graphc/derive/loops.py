"""The rules of loops: a tangent, a transpose and a batch of one are loops again.

Forward mode carries tangents beside values, so it stores nothing. Reverse mode stacks the carries
and runs backward, computing each step's other values again.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from graphc import derive, ir
from graphc.derive.masks import Part, derivative_loop
from graphc.derive.sequels import NOTHING, Sequel, sequel_of_body
from graphc.derive.stopping import backward_while_guarded, stopped_where
from graphc.ir import Body, Course, Node
from graphc_runtime.sizes import Size


def loop_tangent(node: Node, tangents: list[Node | None], around: Sequel = NOTHING) -> Node:
    body, course = node.params
    ir.check_nesting(body.depth + (course.undoes <= 1))  # now, since each level multiplies the work
    variables, outputs = opened(body)
    later = sequel_of_body(node, variables, outputs, around)
    moving = _spread(
        body, [i for i, t in enumerate(tangents) if t], _with_tangents(variables, outputs)
    )
    carries, arrays, _ = (list(filter(moving.__contains__, part)) for part in _places(body))
    given = [t or ir.zeros_like(x) for t, x in zip(tangents, node.operands, strict=True)]
    initial, sliced, whole = body.split(node.operands)

    def step(states: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        own = dict(
            zip((*carries, *arrays), (*states[body.carries :], *rows[body.rows :]), strict=True)
        )
        directions = {variables[i]: own.get(i, given[i]) for i in moving}
        slopes = derive.tangents(outputs, directions, later)
        values = (*states[: body.carries], *rows[: body.rows])
        results = [*outputs[: body.carries], *(slopes[i] for i in carries), *slopes[body.carries :]]
        results = ir.substitute(results, dict(zip(variables, values, strict=False)))
        return results[: len(states)], results[len(states) :]

    last, stacks = derivative_loop(
        node,
        course,
        step,
        Part(initial, [given[i] for i in carries]),
        Part(sliced, [given[i] for i in arrays]),
        dict(zip(body.split(variables)[2], whole, strict=True)),
        is_forward=True,
    )
    found = dict(zip(carries, last[body.carries :], strict=True))
    return ir.PACK.apply(
        [*(found.get(i) or ir.zeros_like(x) for i, x in enumerate(initial)), *stacks]
    )


def loop_transpose(
    node: Node, cotangents: Mapping[int, Node], linear: Collection[Node]
) -> dict[int, Node]:
    """The cotangents of the linear operands, by position, from those of some results."""
    parts = Transposition(node, [i for i, x in enumerate(node.operands) if x in linear])
    body, course = node.params
    stacked = {i: c for i, c in cotangents.items() if i >= body.carries}
    start = [cotangents.get(i) or ir.zeros_like(node.operands[i]) for i in parts.carries]
    start += [ir.zeros_like(node.operands[i]) for i in parts.whole]
    if course.guarded:
        last, stacks = backward_while_guarded(parts, course, start, stacked), list[Node]()
    else:
        last, stacks = _backward(parts, course, start, stacked)
    shares = zip((*parts.carries, *parts.whole, *parts.arrays), (*last, *stacks), strict=True)
    return {position: share for position, share in shares if node.operands[position] in linear}


class Transposition:
    """A loop's body in two parts: `advance` for the values, and `retreat` for the cotangents.

    `carries`, `arrays` and `whole` are the positions of the linear operands of each kind. `states`
    and `given` are those of the other carries, and of the other arrays that give rows.
    """

    def __init__(self, node: Node, linear: list[int]) -> None:
        self.node, self.operands, self.body = node, node.operands, node.params[0]
        self.variables, self.outputs = opened(self.body)
        self.linear = _spread(self.body, linear, self._reached)
        places = _places(self.body)
        self.carries, self.arrays, self.whole = ([i for i in x if i in self.linear] for x in places)
        self.states, self.given, fixed = ([i for i in x if i not in self.linear] for x in places)
        self.initial = [self.operands[i] for i in self.states]
        self.bind = {self.variables[i]: self.operands[i] for i in fixed}

    def loop(
        self, course: Course, step: ir.Step, initial: Sequence[Node], arrays: Sequence[Node] = ()
    ) -> tuple[list[Node], list[Node]]:
        """A loop whose step uses `advance`."""
        return ir.loop(course, step, initial, arrays, self.bind)

    def loop_back(
        self, course: Course, step: ir.Step, carries: Part, arrays: Part | None = None
    ) -> tuple[list[Node], list[Node]]:
        """A loop whose step uses `retreat`."""
        return derivative_loop(self.node, course, step, carries, arrays or Part(), self.bind)

    def advance(self, states: Sequence[Node], rows: Sequence[Node] = ()) -> list[Node]:
        return ir.substitute([self.outputs[i] for i in self.states], self._values(states, rows))

    def retreat(
        self,
        totals: Sequence[Node],
        seeds: Mapping[int, Node],
        states: Sequence[Node],
        rows: Sequence[Node] = (),
    ) -> tuple[list[Node], list[Node]]:
        """From the cotangents of the carries after a step, and the running totals for the whole
        arrays, to those before it; and the cotangents of its rows."""
        seeds = {**dict(zip(self.carries, totals, strict=False)), **seeds}
        sources = [self.variables[i] for i in (*self.carries, *self.whole, *self.arrays)]
        shares = derive.transpose([self.outputs[i] for i in seeds], list(seeds.values()), sources)
        shares = ir.substitute(shares, self._values(states, rows))
        for place in range(len(self.carries), len(totals)):
            shares[place] = ir.combine([(1.0, totals[place]), (1.0, shares[place])])
        return shares[: len(totals)], shares[len(totals) :]

    def _values(self, states: Sequence[Node], rows: Sequence[Node]) -> dict[Node, Node]:
        own = (self.variables[i] for i in (*self.states, *self.given))
        return dict(zip(own, (*states, *rows), strict=True))

    def _reached(self, positions: list[int]) -> list[bool]:
        sources = [self.variables[i] for i in positions]
        reached = {*sources, *ir.dependents(self.outputs, sources)}
        return [output in reached for output in self.outputs]


def _backward(
    parts: Transposition, course: Course, start: list[Node], stacked: dict[int, Node]
) -> tuple[list[Node], list[Node]]:
    arrays = [parts.operands[i] for i in parts.given]
    _, history = parts.loop(
        course, lambda x, rows: (parts.advance(x, rows), x), parts.initial, arrays
    )

    def step(totals: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        first, second = len(history), len(history) + len(arrays)
        seeds = dict(zip(stacked, rows[second:], strict=True))
        return parts.retreat(totals, seeds, rows[:first], rows[first:second])

    backward = course._replace(reverse=not course.reverse)
    rows = Part([*history, *arrays], list(stacked.values()))
    return parts.loop_back(backward, step, Part([], start), rows)


def loop_batch(node: Node, operands: list[Node], size: Size) -> Node:
    body, course = node.params
    variables, outputs = opened(body)

    def batched(positions: list[int]) -> list[Node]:
        return derive.batch(outputs, {variables[i]: stand_ins[i] for i in positions}, size)

    def reached(positions: list[int]) -> list[bool]:
        return [not ir.is_repeated(y, 0) for y in batched(positions)]

    stand_ins = [ir.variable("batch", x.dtype, (size, *x.shape)) for x in variables]
    varying = [i for i, x in enumerate(operands) if not ir.is_repeated(x, 0)]
    varying = _spread(body, varying, reached)
    # A mask that all instances shared would need a kernel of its own at every step.
    masks = [i for i in range(course.guarded, body.carries) if variables[i].dtype.kind == "b"]
    if masks and not course.is_branch and any(i < body.carries for i in varying):
        varying = _spread(body, sorted({*varying, *masks}), reached)
    if course.guarded and (0 in varying or variables[0].shape):
        varying = sorted({*varying, *range(body.carries)})
        if not variables[0].shape:
            outputs = stopped_where(variables[0], variables[: body.carries], outputs)
    values = [
        x if i in varying else ir.restrict(x, range(1, x.ndim)) for i, x in enumerate(operands)
    ]
    inputs = [stand_ins[i] if i in varying else x for i, x in enumerate(variables)]
    results = batched(varying)
    if course.is_branch and 0 in varying and len(outputs) == body.carries:
        # Some instance is likely to take it, and inline it fuses with what is around it.
        return ir.PACK.apply(ir.substitute(results, dict(zip(inputs, values, strict=True))))
    is_batched = [
        i in varying if i < body.carries else not ir.is_repeated(y, 0)
        for i, y in enumerate(results)
    ]
    results = [
        y if b else ir.restrict(y, range(1, y.ndim))
        for y, b in zip(results, is_batched, strict=True)
    ]
    initial, arrays, whole = body.split(values)
    arrays = [
        ir.move_axis(x, 0, 1) if i in varying else x for i, x in enumerate(arrays, body.carries)
    ]

    def step(states: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        found = ir.substitute(results, dict(zip(inputs, (*states, *rows), strict=False)))
        return found[: body.carries], found[body.carries :]

    def in_front(position: int, y: Node) -> Node:
        if not is_batched[position]:
            return ir.broadcast(y, (size, *y.shape), range(1, y.ndim + 1))
        return y if position < body.carries else ir.move_axis(y, 1, 0)

    bind = dict(zip(body.split(inputs)[2], whole, strict=True))
    last, stacks = ir.loop(course, step, initial, arrays, bind)
    return ir.PACK.apply([in_front(*pair) for pair in enumerate((*last, *stacks))])


def opened(body: Body) -> tuple[list[Node], list[Node]]:
    """A fresh variable for each parameter, and the outputs in terms of them."""
    variables = [ir.variable("parameter", x.dtype, x.shape) for x in body.parameters]
    return variables, body.at(variables)


def _places(body: Body) -> tuple[list[int], list[int], list[int]]:
    return body.split(range(len(body.parameters)))


def _spread(body: Body, marked: list[int], reached: Callable[[list[int]], list[bool]]) -> list[int]:
    """The marked parameters, and every carry that some number of steps passes their mark on to."""
    while True:
        carries = [i for i, is_reached in enumerate(reached(marked)[: body.carries]) if is_reached]
        if set(carries) <= set(marked):
            return marked
        marked = sorted({*marked, *carries})


def _with_tangents(variables: list[Node], outputs: list[Node]) -> Callable[[list[int]], list[bool]]:
    def reached(positions: list[int]) -> list[bool]:
        moving = (variables[i] for i in positions)
        directions = {x: ir.variable("direction", x.dtype, x.shape) for x in moving}
        return [not ir.is_zero(slope) for slope in derive.tangents(outputs, directions)]

    return reached
