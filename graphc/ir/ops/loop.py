"""The one primitive behind scan and while_loop.

A loop's operands are its carries, the `xs` that it takes one slice of at each step, and constants.
It gives the last carries, then the `ys`: what else each step gave, stacked.

If it is `predicated`, its first carry is boolean and it stops once that is false. The predicate may
be an array, for instances that stop at different steps: every carry then starts with its axes, and
a step leaves a stopped instance as it is. A predicated loop takes no xs, and its ys after its last
step mean nothing.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from graphc.ir.evaluator import evaluator_of
from graphc.ir.node import Kind, Node, Operands, Sizes
from graphc.ir.ops.bodies import Body, WithBody, free_values, keep_masks_inside
from graphc.ir.ops.layout import broadcast, is_repeated, reshape, restrict
from graphc.ir.ops.leaves import full, variable, variable_like
from graphc.ir.ops.pairs import join_pairs, split_pairs
from graphc.ir.ops.reuse import is_long, lineage
from graphc.ir.ops.slicing import concatenate, pick, slice_axis, stack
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
    checkpointed: bool = False  # whether the user has asked that its history be kept short
    # A transpose that keeps checkpoints is a loop `over_segments`. The loops in that take the steps
    # of one segment, and `number` them with their second carry. Reports read these.
    over_segments: bool = False
    numbered: bool = False


@dataclass(frozen=True, repr=False)
class LoopBody(Body):
    carries: int
    xs: int

    @functools.cached_property
    def depth(self) -> int:
        """How many of the user's loops nest in it."""
        loops = (node.params for node in self.nodes if node.op is LOOP)
        return max((body.depth + (not spec.over_segments) for body, spec in loops), default=0)

    @functools.cached_property
    def changed(self) -> dict[int, int]:
        """The carries that a step only updates, each with its own position."""
        pairs = enumerate(zip(self.parameters[: self.carries], self.outputs, strict=False))
        return {i: i for i, (x, y) in pairs if is_long(x) and lineage(y)[-1] is x}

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

    def reuses(self, node: Node) -> dict[int, int]:
        changed: dict[int, int] = node.params.body.changed
        return changed


class BufferedLoop(Loop):
    """A loop whose carries may have two slots each: see `simplify/double_buffering.py`."""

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


Builder = TypeVar("Builder", bound=Callable[..., Any])


def on_real_parts(build: Builder) -> Builder:
    """Lets a function that takes what `loop` does carry and stack complex arrays."""

    @functools.wraps(build)
    def split(
        spec: LoopSpec, step: Step, initial: Any, xs: Any = (), *args: Any, **options: Any
    ) -> Any:
        ys: list[Node] = []

        def real_step(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
            following, ys[:] = step(join_pairs(carries, initial), join_pairs(rows, xs))
            return split_pairs(following), split_pairs(ys)

        last, stacks = build(spec, real_step, *map(split_pairs, (initial, xs)), *args, **options)
        return join_pairs(last, initial), join_pairs(stacks, ys)

    return cast(Builder, split)


@on_real_parts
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
    every step is computed once, outside. But of the nodes in `made`, and those that depend on those
    variables, a loop keeps the pinned. A predicated one may take no step, so it keeps all that can
    fail or never end.
    """
    carries, slices = [variable_like(x, "carry") for x in initial], list(map(_slice_of, xs))
    following, ys = step(list(carries), list(slices))
    outputs, bind = [*following, *ys], bind or {}

    def stays(x: Node) -> bool:
        return x.op.is_pinned(x) or (spec.predicated and x.op.may_fail(x))

    kept = {*dependents(outputs, bind), *made}
    kept = {x for x in kept if any(map(stays, with_bodies([x])))}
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


def unrolled_loop(
    spec: LoopSpec, step: Step, initial: Sequence[Node], xs: Sequence[Node], count: int
) -> tuple[list[Node], list[Node]]:
    """`loop`, for a scan that takes `count` steps at a time, and then any that are left."""
    assert spec.length is not None
    groups, left = spec.length // count, spec.length - spec.length // count * count

    def steps(
        carries: list[Node], slices: list[Node], count: int = count
    ) -> tuple[list[Node], list[Node]]:
        ys = {}
        for k in reversed(range(count)) if spec.reverse else range(count):
            following, ys[k] = step(carries, [pick(x, 0, k) for x in slices])
            carries = list(following)
        return carries, [stack(each, 0) for each in zip(*map(ys.get, range(count)), strict=True)]

    first, second = (left, 0) if spec.reverse else (0, groups * count)
    most = (slice_axis(x, 0, first, groups * count) for x in xs)
    grouped = [reshape(x, (groups, count, *x.shape[1:])) for x in most]
    last, stacks = loop(spec._replace(length=groups), steps, initial, grouped)
    rest = [slice_axis(x, 0, second, left) for x in xs]
    if isinstance(left, int) and left:
        last, ends = steps(last, rest, left)
    else:
        last, ends = loop(spec._replace(length=left), step, last, rest)
    stacks = [reshape(y, (groups * count, *y.shape[2:])) for y in stacks]
    pairs = zip(stacks, ends, strict=True)
    return last, [concatenate(pair[::-1] if spec.reverse else pair, 0) for pair in pairs]


def _slice_of(x: Node) -> Node:
    if is_repeated(x, 0):
        return restrict(x, range(1, x.ndim))
    return variable("slice", x.dtype, x.shape[1:])
