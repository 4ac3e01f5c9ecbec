"""Loop flattening: a nest of loops as one `while_loop`, for reverse mode.

The way back through an inner loop of unknown length starts from checkpoints, which are copies of
its carries. A nest whose steps each touch a little of a large array would copy that at every outer
step. In one loop, a copy is shared by a whole segment of steps.

So the outer step is cut into *blocks*: what comes before an inner loop, that loop's step, and what
comes after it. Each step of the flat loop runs the block that its `phase` names. What one block
leaves to another is in *slots*, which are the flat loop's carries.
"""

from collections.abc import Sequence

from graphc import ir
from graphc.derive.segments import never_empty, row, with_row
from graphc.ir import LoopSpec, Node
from graphc_runtime.dtypes import BOOL, INT64
from graphc_runtime.sizes import estimate

Block = dict[Node, Node]  # the next value of each slot that it writes
DONE = -1
FEW_STEPS = 64  # outer ones, whose copies cost less than choosing a block at each inner step


def flatten_nests(order: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """The outputs, with those nests among some of their nodes flattened in which that pays."""
    sizes = {x: size for x in order if x.op is ir.LOOP and (size := _copied_size(x))}

    def rule(old: Node, node: Node, _: ir.Current) -> Node | None:
        return _Flattening(sizes[old]).of(node) if old in sizes else None

    return ir.rewrite_in_order(order, outputs, rule) if sizes else list(outputs)


def _copied_size(loop: Node) -> int:
    """The elements of a carry that each step would copy, if all else in a step is far less."""
    body, spec = loop.params
    arrays = ((body.parameters[i], body.outputs[i]) for i in body.changed)
    size = max(
        (ir.element_count(x) for x, y in arrays if ir.undoable_updates(x, y) is None), default=0
    )
    is_few = isinstance(spec.length, int) and spec.length <= FEW_STEPS
    if is_few or not size or not any(_copies(x, size) for x in body.nodes):
        return 0
    return size if all(ir.SPARSE * _elements_touched(x) <= size for x in body.nodes) else 0


def _elements_touched(node: Node) -> int:
    """Or of a loop, its steps."""
    if node.op is ir.LOOP:
        return estimate(node.params.spec.length or 0)
    if node.op in (ir.SWITCH, ir.RESULT) or node.op.transparent or node.op.is_view(node):
        return 0
    read = () if node.op is ir.RESHAPE else node.operands[node.op in (ir.UPDATE, ir.GATHER) :]
    return max(map(ir.element_count, (*read, node) if node.op is ir.GATHER else read), default=0)


def _copies(node: Node, size: int) -> bool:
    """Whether it is a loop of unknown length that takes an array of about this size."""
    is_open = node.op is ir.LOOP and node.params.spec.length is None
    return is_open and any(ir.SPARSE * ir.element_count(x) > size for x in node.operands)


class _Flattening:
    def __init__(self, size: int) -> None:
        self.size = size
        self.phase = ir.variable("phase", INT64, ())
        self.slots: list[Node] = []
        self.blocks: list[Block] = []

    def of(self, loop: Node) -> Node:
        operands, first = _operands(loop), Block()
        variables = [ir.variable_like(x, "constant") for x in operands[loop.params.body.carries :]]
        carries = [self._owned(x, first, {}) for x in operands[: loop.params.body.carries]]
        results = self._enter_loop(loop, [*carries, *variables], first, DONE)
        own = [self.phase, *self.slots]

        def step(states: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
            index = ir.MAXIMUM(self.phase, _number(0))  # an instance that is done goes on computing
            branches = [[block.get(x, x) for x in own] for block in self.blocks]
            inside = ir.topological([y for each in branches for y in each])
            bind = {x: x for x in inside if x.op is ir.VARIABLE}
            now = dict(zip(own, states[1:], strict=True))
            following = ir.substitute(ir.switch(index, branches, bind), now)
            return [_is_running(following[0]), *following], []

        initial = [first.get(x) or ir.zeros_like(x) for x in own]
        spec = LoopSpec(None, predicated=True, checkpointed=loop.params.spec.checkpointed)
        bind = dict(zip(variables, operands[len(carries) :], strict=True))
        last, _ = ir.loop(spec, step, [_is_running(initial[0]), *initial], (), bind)
        found = ir.substitute(results, dict(zip(own, last[1:], strict=True)))
        ir.inherit_origin(last[0].operands[0], loop)
        return ir.PACK(*found)

    def _new_block(self) -> int:
        self.blocks.append({})
        return len(self.blocks) - 1

    def _new_slot(self, like: Node) -> Node:
        self.slots.append(ir.variable_like(like, "carry"))
        return self.slots[-1]

    def _fill(self, number: int, block: Block) -> None:
        """Give this block its work. What it cannot do by itself goes to new ones."""
        values, before = list(block.values()), Block()
        inner = (x for x in ir.topological(values) if x.op in (ir.LOOP, ir.SWITCH))
        node = next((x for x in inner if self._is_cut(x)), None)
        if node is None:
            self.blocks[number] = block
            return
        is_loop, after = node.op is ir.LOOP, self._new_block()
        operands, results = _operands(node), ir.results(node)
        written = range(node.params.body.carries) if is_loop else node.op.reuses(node).values()
        places = {i: self._owned(operands[i], before, block) for i in written}
        live = ir.free_values(values, results, set(ir.dependents(values, results)))
        read = [*(x for i, x in enumerate(operands) if i not in places), *live]
        varying = {*self.slots, *ir.dependents(read, self.slots)}
        saved = {x: self._saved(x, before, block) for x in dict.fromkeys(read) if x in varying}
        inputs = [places.get(i) or saved.get(x, x) for i, x in enumerate(operands)]
        ends = (self._enter_loop if is_loop else self._enter_switch)(node, inputs, before, after)
        rest = ir.substitute(values, saved | dict(zip(results, ends, strict=True)))
        self._fill(number, before)
        self._fill(after, dict(zip(block, rest, strict=True)))

    def _is_cut(self, node: Node) -> bool:
        return any(_copies(x, self.size) for x in ir.with_bodies([node]))

    def _owned(self, x: Node, before: Block, block: Block) -> Node:
        """A slot for `x` that may be written. It is that of the array which `x` was changed from,
        if the `block` ends by writing that anyway."""
        slot = ir.lineage(x)[-1]
        if slot not in block or slot in before or slot.shape != x.shape:
            slot = self._new_slot(x)
        before[slot] = x
        return slot

    def _saved(self, x: Node, before: Block, block: Block) -> Node:
        if x in self.slots and x not in before:
            return before.setdefault(x, x)
        return self._owned(x, before, block)

    def _enter_switch(
        self, node: Node, inputs: list[Node], before: Block, after: int
    ) -> list[Node]:
        """Go from `before` to a block for each branch, and then to `after`. Gives the results."""
        body = node.params.body
        ends = [
            inputs[body.changed[i]] if i in body.changed else self._new_slot(y)
            for i, y in enumerate(ir.results(node))
        ]
        numbers = [self._new_block() for _ in range(body.count)]
        before[self.phase] = ir.plus(node.operands[0], numbers[0])
        for number, outputs in zip(numbers, body.split(body.at(inputs)), strict=True):
            self._fill(
                number, dict(zip((*ends, self.phase), (*outputs, _number(after)), strict=True))
            )
        return ends

    def _enter_loop(self, node: Node, inputs: list[Node], before: Block, after: int) -> list[Node]:
        """The same for a loop, whose step is a block that comes back to itself."""
        (body, spec), number = node.params, self._new_block()
        carries, xs, constants = body.split(inputs)
        length = spec.length or 0
        count, end = self._new_slot(self.phase), ir.size_value(length)
        index = ir.SUBTRACT(ir.plus(end, -1), count) if spec.reverse else count
        outputs = body.at([*carries, *(row(x, index) for x in xs), *constants])
        step = dict(zip(carries, outputs, strict=False)) | {count: ir.plus(count, 1)}
        stacks = [self._new_slot(_padded(y)) for y in ir.results(node)[body.carries :]]
        ys = zip(stacks, outputs[body.carries :], strict=True)
        step |= {stack: with_row(stack, index, y) for stack, y in ys}
        before[count] = _number(0)
        for block in before, step:
            goes_on = ir.constant(True, BOOL) if spec.length is None else ir.LESS(block[count], end)
            if spec.predicated:
                goes_on = ir.AND(goes_on, ir.ANY(block[carries[0]], range(carries[0].ndim)))
            block[self.phase] = ir.SELECT(goes_on, _number(number), _number(after))
        self._fill(number, step)
        return [*carries, *(ir.slice_axis(stack, 0, 0, length) for stack in stacks)]


def _operands(node: Node) -> list[Node]:
    if node.op is not ir.LOOP:
        return list(node.operands)
    carries, xs, constants = node.params.body.split(node.operands)
    return [*carries, *map(_padded, xs), *constants]


def _padded(stack: Node) -> Node:
    return ir.pad(stack, 0, 0, never_empty(stack.shape[0]))


def _number(value: int) -> Node:
    return ir.constant(value, INT64)


def _is_running(phase: Node) -> Node:
    return ir.NOT_EQUAL(phase, _number(DONE))
