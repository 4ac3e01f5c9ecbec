"""The one primitive behind scan, while_loop and cond.

A loop's operands are its carries, the `xs` that it takes one slice of at each step, and constants.
It gives the last carries, then the `ys`: what else each step gave, stacked.

If it is `predicated`, its first carry is boolean and it stops once that is false. A branch is a
predicated loop of length 1. The predicate may be an array, for instances that stop at different
steps: every carry then starts with its axes, and a step leaves a stopped instance as it is. A
predicated loop takes no xs, and its ys after its last step mean nothing.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.evaluator import evaluator_of
from graphc.ir.node import Kind, Node, Operands, Sizes
from graphc.ir.ops.bodies import Body, WithBody, free_values, keep_masks_inside
from graphc.ir.ops.layout import broadcast, is_repeated, restrict
from graphc.ir.ops.leaves import full, variable, variable_like
from graphc.ir.ops.tuples import results
from graphc.ir.types import TupleType, Type
from graphc.ir.walk import dependents, substitute, with_bodies
from graphc_runtime.dtypes import Data
from graphc_runtime.sizes import Polynomial, Size, resolve

# Builds one step: from the carries and a slice of each of the xs, the next carries and the ys'.
Step = Callable[[list[Node], list[Node]], tuple[Sequence[Node], Sequence[Node]]]


class LoopSpec(NamedTuple):
    """How a loop runs. Only a predicated one may have no length."""

    length: Size | None
    reverse: bool = False
    predicated: bool = False
    # In the transpose of a predicated loop: how many of that loop's steps each step transposes.
    # The second carry then counts those that remain. Reports and the limit on nesting read this.
    undoes: int = 0

    @property
    def is_branch(self) -> bool:
        return self.predicated and self.length == 1


@dataclass(frozen=True, repr=False)
class LoopBody(Body):
    carries: int
    xs: int

    @functools.cached_property
    def depth(self) -> int:
        """How many of the user's loops and branches nest in it."""
        loops = (node.params for node in self.nodes if node.op is LOOP)
        return max((body.depth + (spec.undoes <= 1) for body, spec in loops), default=0)

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """What belongs to the carries, to the xs and to the constants."""
        first, second = self.carries, self.carries + self.xs
        return list(items[:first]), list(items[first:second]), list(items[second:])


class Loop(WithBody):
    class Params(NamedTuple):
        body: LoopBody
        spec: LoopSpec

    def infer(self, operands: Operands, params: Any) -> Type:
        body, spec = params
        ys = [(y.dtype, (spec.length, *y.shape)) for y in body.outputs[body.carries :]]
        return TupleType((*((x.dtype, x.shape) for x in operands[: body.carries]), *ys))

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        count = node.params.body.carries
        carries, types = values[:count], node.members[count:]
        ys = [np.zeros([resolve(size, sizes) for size in shape], dtype) for dtype, shape in types]
        for step, _, outputs in steps_of(node, values, sizes):
            carries = outputs[:count]
            for stacked, y in zip(ys, outputs[count:], strict=True):
                stacked[step] = y
        return (*carries, *ys)

    def named_sizes(self, node: Node) -> list[Polynomial]:
        return [size for size in node.params.spec if isinstance(size, Polynomial)]

    def may_fail(self, node: Node) -> bool:
        return node.params.spec.length is None

    def is_singular(self, node: Node) -> bool:
        return bool(node.params.spec.predicated)


class BufferedLoop(Loop):
    """A loop whose carries have two slots on a first axis: see `simplify/double_buffering.py`."""

    kind = Kind.LOOP
    is_listed = False


LOOP = Loop("loop")
BUFFERED_LOOP = BufferedLoop("buffered_loop")


def steps_of(
    loop: Node, values: list[Data], sizes: Sizes
) -> Iterator[tuple[int, dict[Node, Data], list[Data]]]:
    """Run a loop in NumPy: each step's number, its parameters' values and its outputs'."""
    body, spec = loop.params
    carries, xs, constants = body.split(values)
    steps = itertools.count() if spec.length is None else range(resolve(spec.length, sizes))
    run = evaluator_of(body.outputs)
    for step in reversed(list(steps)) if spec.reverse else steps:
        if spec.predicated and not carries[0].any():
            break
        inputs = (*carries, *(x[step, ...] for x in xs), *constants)
        given = dict(zip(body.parameters, inputs, strict=True))
        outputs = run(given, sizes)
        carries = outputs[: body.carries]
        yield step, given, outputs


def loop(
    spec: LoopSpec,
    step: Step,
    initial: Sequence[Node],
    xs: Sequence[Node] = (),
    bind: Mapping[Node, Node] | None = None,
    made: Collection[Node] = (),
    is_finished: bool = False,
) -> tuple[list[Node], list[Node]]:
    """The last carries and the ys. `step` is called once, and may use any other node.

    `bind` gives the values of variables that it uses in place of such nodes. What is the same at
    every step is computed once, outside. But a branch's work may never be due, so it keeps all that
    depends on those variables, and the nodes in `made`. Of those, another predicated loop keeps the
    ones that can fail or never end.
    """
    carries, slices = [variable_like(x, "carry") for x in initial], list(map(_slice_of, xs))
    following, ys = step(list(carries), list(slices))
    outputs, bind = [*following, *ys], bind or {}
    kept = {*dependents(outputs, bind), *made} if spec.predicated else set()
    if not spec.is_branch:
        kept = {node for node in kept if any(x.op.may_fail(x) for x in with_bodies([node]))}
        if not kept:
            outputs, bind = substitute(outputs, bind), {}
    if spec.length == 0 or not outputs:
        return list(initial), [full(0, y.dtype, (spec.length or 0, *y.shape)) for y in ys]
    taken = {x: whole for x, whole in zip(slices, xs, strict=True) if not is_repeated(whole, 0)}
    own = [*carries, *taken]
    if not own:  # every step is the same, and a node without operands would pass for a leaf
        assert spec.length is not None
        return [], [broadcast(y, (spec.length, *y.shape), range(1, y.ndim + 1)) for y in outputs]
    staying = {*dependents(outputs, [*own, *kept]), *kept}
    if not is_finished:
        outputs, staying = keep_masks_inside(outputs, staying)
    constants = free_values(outputs, own, staying)
    body = LoopBody.of([*own, *constants], outputs, len(carries), len(taken))
    operands = *initial, *taken.values(), *substitute(constants, bind)
    found = results(LOOP(*operands, body=body, spec=spec))
    return found[: len(carries)], found[len(carries) :]


def _slice_of(x: Node) -> Node:
    if is_repeated(x, 0):
        return restrict(x, range(1, x.ndim))
    return variable("slice", x.dtype, x.shape[1:])
