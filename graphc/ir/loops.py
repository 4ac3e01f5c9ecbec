"""The one primitive behind scan, while_loop and cond.

A loop has carries, arrays that it takes one row of at each step, and arrays that it takes whole. It
gives the last carries, then the stacks of what else each step gave. Its body is a closed graph over
numbered parameters, so that equal loops are one node.

If it is `guarded`, its first carry is boolean and it stops once that is false. A branch is a
guarded loop of length 1. The guard may be an array, for instances that stop at different steps:
every carry then starts with its axes, and a step leaves a stopped instance as it is. A guarded loop
takes no rows, and the rows of its stacks after its last step mean nothing.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.ir.node import Node, Params, Primitive, Type
from graphc_runtime.dtypes import FLOAT64, Data
from graphc_runtime.errors import LimitError, Origin
from graphc_runtime.sizes import Size, resolve

# From the carries and the rows to the next carries and the rows to stack.
Step = Callable[[list[Node], list[Node]], tuple[Sequence[Node], Sequence[Node]]]


MOST_NESTED = 8  # loops and branches


def check_nesting(depth: int) -> None:
    if depth > MOST_NESTED:
        raise LimitError(f"graph: loops and branches nest more than {MOST_NESTED} deep.")


class Course(NamedTuple):
    """How a loop runs. Only a guarded one may have no length."""

    length: Size | None
    reverse: bool = False
    guarded: bool = False
    # For reports: each step undoes so many of another loop's, whose rest its second carry counts.
    undoes: int = 0

    @property
    def is_branch(self) -> bool:
        return self.guarded and self.length == 1


@dataclass(frozen=True, repr=False)
class Body:
    parameters: tuple[Node, ...]  # one for each operand: carries, then rows, then whole arrays
    outputs: tuple[Node, ...]
    carries: int
    rows: int
    # Other loops may share its nodes, so it keeps their lines itself.
    origins: Mapping[Node, Origin | None] = field(compare=False)

    def __repr__(self) -> str:
        return f"body {hash(tuple(output.rank for output in self.outputs)) % 16**6:06x}"

    @functools.cached_property
    def depth(self) -> int:
        """How many of the user's loops and branches nest in it."""
        loops = (node.params for node in ir.topological(self.outputs) if node.op is LOOP)
        return max((body.depth + (course.undoes <= 1) for body, course in loops), default=0)

    def claim(self) -> None:
        """Give its nodes the lines that they have in this loop."""
        for node, origin in self.origins.items():
            node.origin = origin

    def at(self, values: Sequence[Node]) -> list[Node]:
        """The outputs for these values of the parameters."""
        self.claim()
        return ir.substitute(self.outputs, dict(zip(self.parameters, values, strict=True)))

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """What belongs to the carries, to the rows and to the whole arrays."""
        first, second = self.carries, self.carries + self.rows
        return list(items[:first]), list(items[first:second]), list(items[second:])


class Parameter(Primitive):
    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        _, dtype, shape = params
        return dtype, shape


class Several(Primitive):
    """A node of several arrays, which `RESULT` picks from. Its own type is a stand-in."""

    gives_several = True

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return FLOAT64, ()


class Loop(Several):
    """`params` are its Body and its Course. Its rules are in `derive.loops`."""

    def evaluate(self, node: Node, values: list[Data], sizes: Mapping[str, int]) -> Any:
        body = node.params[0]
        carries = values[: body.carries]
        types = result_types(node)[body.carries :]
        stacks = [np.zeros([resolve(s, sizes) for s in shape], dtype) for dtype, shape in types]
        for step, _, results in steps_of(node, values, sizes):
            carries = results[: body.carries]
            for stack, row in zip(stacks, results[body.carries :], strict=True):
                stack[step] = row
        return (*carries, *stacks)

    def has_own_rule(self, node: Node) -> bool:
        return any(x.op.has_own_rule(x) for x in ir.topological(node.params[0].outputs))


class Result(Primitive):
    linear = True

    def apply(self, operands: Sequence[Node], params: Params = ()) -> Node:
        (several,) = operands
        return (
            several.operands[params[0]] if several.op is PACK else super().apply(operands, params)
        )

    def infer(self, operands: tuple[Node, ...], params: Params) -> Type:
        return result_types(operands[0])[params[0]]

    def evaluate(self, node: Node, values: list[Any], sizes: Mapping[str, int]) -> Any:
        return values[0][node.params[0]]

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params)


PARAMETER = Parameter("parameter")
LOOP = Loop("loop")
PACK = Several("pack")  # what a rule gives for a loop; it vanishes as its results are picked
RESULT = Result("result")
SLOTTED_LOOP = Several("slotted_loop")  # a loop as lowering sees it: see `lower.repeats`


def steps_of(
    loop: Node, values: list[Data], sizes: Mapping[str, int]
) -> Iterator[tuple[int, dict[Node, Data], list[Data]]]:
    """Run a loop in NumPy: each step's number, its parameters' values and its outputs'."""
    body, course = loop.params
    carries, arrays, whole = body.split(values)
    steps = itertools.count() if course.length is None else range(resolve(course.length, sizes))
    run = ir.evaluator_of(body.outputs)
    body.claim()
    for step in reversed(list(steps)) if course.reverse else steps:
        if course.guarded and not carries[0].any():
            break
        rows = (array[step, ...] for array in arrays)
        given = dict(zip(body.parameters, (*carries, *rows, *whole), strict=True))
        results = run(given, sizes)
        carries = results[: body.carries]
        yield step, given, results


def result_types(loop: Node) -> list[Type]:
    body, course = loop.params
    stacks = [(y.dtype, (course.length, *y.shape)) for y in body.outputs[body.carries :]]
    return [*((x.dtype, x.shape) for x in loop.operands[: body.carries]), *stacks]


def loop(
    course: Course,
    step: Step,
    initial: Sequence[Node],
    arrays: Sequence[Node] = (),
    bind: Mapping[Node, Node] | None = None,
    made: Collection[Node] = (),
    is_finished: bool = False,
) -> tuple[list[Node], list[Node]]:
    """The last carries and the stacks. `step` is called once, and may use any other node.

    `bind` gives the values of variables that it uses in place of such nodes. What is the same at
    every step is computed once, outside. But a branch's work may never be due, so it keeps all that
    depends on those variables, and the nodes in `made`. Of those, another guarded loop keeps the
    ones that can fail or never end.
    """
    carries = [ir.variable("carry", x.dtype, x.shape) for x in initial]
    rows = [_row_of(array) for array in arrays]
    following, stacked = step(list(carries), list(rows))
    outputs, bind = [*following, *stacked], bind or {}
    kept = {*ir.dependents(outputs, bind), *made} if course.guarded else set()
    if not course.is_branch:
        kept = {node for node in kept if any(map(_is_risky, with_bodies([node])))}
        if not kept:
            outputs, bind = ir.substitute(outputs, bind), {}
    if course.length == 0 or not outputs:
        return list(initial), [ir.full(0, y.dtype, (course.length or 0, *y.shape)) for y in stacked]
    taken = {
        x: array for x, array in zip(rows, arrays, strict=True) if not ir.is_repeated(array, 0)
    }
    own = [*carries, *taken]
    if not own:  # every step is the same, and a node without operands would pass for a leaf
        assert course.length is not None
        return [], [
            ir.broadcast(y, (course.length, *y.shape), ir.shifted(range(y.ndim))) for y in outputs
        ]
    staying = {*ir.dependents(outputs, [*own, *kept]), *kept}
    if not is_finished:
        outputs, staying = ir.keep_masks_inside(outputs, staying)
    whole = _taken_whole(outputs, own, staying)
    parameters = [PARAMETER.apply((), (i, x.dtype, x.shape)) for i, x in enumerate((*own, *whole))]
    values = dict(zip((*own, *whole), parameters, strict=True))
    inside = ir.dependents(outputs, values)[::-1]
    closed = ir.substitute([*outputs, *inside], values)
    origins = {new: old.origin for old, new in zip(inside, closed[len(outputs) :], strict=True)}
    body = Body(tuple(parameters), tuple(closed[: len(outputs)]), len(carries), len(taken), origins)
    node = LOOP.apply([*initial, *taken.values(), *ir.substitute(whole, bind)], (body, course))
    results = [RESULT.apply([node], (position,)) for position in range(len(outputs))]
    return results[: len(carries)], results[len(carries) :]


def _is_risky(node: Node) -> bool:
    return node.op is ir.INDEX_CHECK or (node.op is LOOP and node.params[1].length is None)


def _row_of(array: Node) -> Node:
    if ir.is_repeated(array, 0):
        return ir.restrict(array, range(1, array.ndim))
    return ir.variable("row", array.dtype, array.shape[1:])


def _taken_whole(outputs: list[Node], own: list[Node], inside: set[Node]) -> list[Node]:
    """The nodes that the body takes from outside."""
    found: dict[Node, None] = {}
    pending, seen = list(reversed(outputs)), set(own)
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        is_free = node.op is ir.BROADCAST or node.op.gives_several or not node.operands
        if node.op is ir.VARIABLE or node.op is PARAMETER or not (is_free or node in inside):
            found[node] = None
        else:
            pending += reversed(node.operands)
    return list(found)


def with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those in the bodies of the loops among them, to any depth."""
    for node in nodes:
        yield node
        if node.op is LOOP:
            yield from with_bodies(ir.topological(node.params[0].outputs))
