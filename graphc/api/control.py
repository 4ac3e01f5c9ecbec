"""Loops that stay loops in compiled code, with JAX's signatures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.api import writes
from graphc.api.branches import to_condition
from graphc.api.carries import Carry, Pair
from graphc.api.checkpointing import tracing_a_loop
from graphc.api.staging import Function, TransformContext, Tree, to_tree, wraps
from graphc.ir import LoopSpec, Node
from graphc.simplify.rotation import period, rotating_while_loop, rotation
from graphc.simplify.trials import without_trials
from graphc.tracing import Array, NamedSize, is_weak, to_node
from graphc.tracing.operands import to_size
from graphc_runtime.dtypes import INT64
from graphc_runtime.errors import ArgumentError, DTypeError, OptionError, ShapeError
from graphc_runtime.sizes import Size, is_never_negative
from graphc_runtime.trees import flatten

__all__ = ["fori_loop", "scan", "while_loop"]


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Any:
    """Call `carry, y = f(carry, x)` for each row `x` of `xs`; give the last carry and the stacked
    `y`s. With `reverse`, go from the last row to the first. The compiled loop takes `unroll` steps
    at a time, or all of them for True."""
    wraps(f, "scan")
    context = TransformContext("scan", (init, xs, length))
    leaves, structure = flatten(xs, split=True)
    paths = structure.paths("scan: xs")
    arrays = list(map(context.hold, leaves, paths))
    spec = LoopSpec(_length(arrays, paths, length), bool(reverse))
    carry, stacked = Carry(context, init), list[Tree]()

    def step(states: list[Node], rows: list[Node]) -> Pair:
        result = writes.call("scan", f, (carry.tree(states), structure.build(map(Array, rows))))
        if not isinstance(result, tuple | list) or len(result) != 2:
            got = "None; did you forget to `return` it?" if result is None else f"{result!r}."
            raise ArgumentError(f"scan: expected a pair (carry, y) from the step, got {got}")
        stacked.append(to_tree(result[1], "scan: y"))
        return carry.nodes(result[0]), stacked[-1].nodes

    count = _steps_at_a_time("scan", unroll, spec.length)
    last, stacks = carry.settle(lambda: _loop(spec, step, carry.initial, arrays, count))
    return context.finish((carry.structure.build(last), stacked[-1].structure.build(stacks)))


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Replace the value by `body_fun(value)` as long as `cond_fun(value)` holds."""
    wraps(cond_fun, "while_loop"), wraps(body_fun, "while_loop")
    context = TransformContext("while_loop", init_val)
    carry = Carry(context, init_val)

    def goes_on(states: Sequence[Node]) -> Node:
        result = writes.call("while_loop", cond_fun, [carry.tree(states)])
        return to_condition(result, "while_loop: condition")

    def step(states: list[Node], _: list[Node]) -> Pair:
        following = carry.nodes(writes.call("while_loop", body_fun, [carry.tree(states[1:])]))
        return [goes_on(following), *following], []

    spec = LoopSpec(None, predicated=True)
    last, _ = carry.settle(lambda: _loop(spec, step, [goes_on(carry.initial), *carry.initial]))
    return context.finish(carry.structure.build(last[1:]))


def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """Replace the value by `body_fun(i, value)` for each `i` in `range(lower, upper)`. The bounds
    may be Arrays; if they are not, `unroll` is as for `scan`."""
    wraps(body_fun, "fori_loop")
    context = TransformContext("fori_loop", (lower, upper, init_val))
    carry, (first, end, is_number) = Carry(context, init_val), _bounds(lower, upper)
    length = _known_length(lower, upper)
    spec = LoopSpec(length, predicated=length is None)

    def step(states: list[Node], _: list[Node]) -> Pair:
        i, *now = states[spec.predicated :]
        result = writes.call("fori_loop", body_fun, (Array(i, is_number), carry.tree(now)))
        return [*counter(ir.plus(i, 1)), *carry.nodes(result)], []

    def counter(i: Node) -> list[Node]:
        return [ir.LESS(i, end), i] if spec.predicated else [i]

    count = _steps_at_a_time("fori_loop", 1 if unroll is None else unroll, length)
    last, _ = carry.settle(lambda: _loop(spec, step, [*counter(first), *carry.initial], (), count))
    return context.finish(carry.structure.build(last[1 + spec.predicated :]))


@ir.on_real_parts
def _loop(
    spec: LoopSpec, step: ir.Step, initial: list[Node], xs: Sequence[Node] = (), count: int = 1
) -> Pair:
    """The user's step is traced once, on variables. The loop takes `count` steps at a time."""
    states = [ir.variable_like(x, "carry") for x in initial]
    rows = [ir.variable("slice", x.dtype, x.shape[1:]) for x in xs]
    with tracing_a_loop() as asked, ir.recording() as made:
        following, ys = step(list(states), list(rows))
        outputs = without_trials([*following, *ys], made)

    def traced(now: list[Node], slices: list[Node]) -> Pair:
        found = ir.substitute(outputs, dict(zip((*states, *rows), (*now, *slices), strict=True)))
        return found[: len(now)], found[len(now) :]

    spec = spec._replace(checkpointed=asked.for_checkpoints)
    sources = rotation(states, outputs[: len(states)])
    if spec.predicated and period(sources) > 1:
        return rotating_while_loop(spec, traced, initial, sources, made), []
    if (count := math.lcm(count, period(sources))) > 1:
        return ir.unrolled_loop(spec, traced, initial, xs, count)
    return ir.loop(spec, traced, initial, xs, made=made)


def _steps_at_a_time(name: str, unroll: Any, length: Size | None) -> int:
    if not isinstance(unroll, int | np.integer | np.bool_) or unroll < 0:
        raise OptionError(f"{name}: expected a count of steps or a bool as unroll, got {unroll!r}.")
    is_whole = unroll is True or unroll is np.True_ or (unroll == 0 and type(unroll) is int)
    if (is_whole and not isinstance(length, int)) or (unroll > 1 and length is None):
        raise OptionError(f"{name}: unroll={unroll} needs a number of steps that is known now.")
    count = length if is_whole else int(unroll)
    return max(1, min(count, length) if isinstance(length, int) else count)  # type: ignore


def _bounds(lower: Any, upper: Any) -> tuple[Node, Node, bool]:
    """Both in one dtype, and whether both are Python's integers."""
    pair = [to_node(x, "fori_loop") for x in (lower, upper)]
    for which, x in zip(("lower", "upper"), pair, strict=True):
        if x.shape or x.dtype.kind not in "iu":
            error = ShapeError if x.shape else DTypeError
            raise error(f"fori_loop: expected one integer as the {which} bound, got {x.type}.")
    strong = {x.dtype for x, given in zip(pair, (lower, upper), strict=True) if not is_weak(given)}
    dtype = next(iter(strong)) if len(strong) == 1 else INT64
    return to_node(lower, "fori_loop", dtype), to_node(upper, "fori_loop", dtype), not strong


def _known_length(lower: Any, upper: Any) -> Size | None:
    if any(isinstance(x, Array) and not isinstance(x, NamedSize) for x in (lower, upper)):
        return None
    first, end = (
        to_size(x if isinstance(x, Array) else int(x), "fori_loop") for x in (lower, upper)
    )
    if isinstance(length := end - first, int):
        return max(0, length)
    return length if is_never_negative(length) else None


def _length(arrays: list[Node], paths: list[str], length: Any) -> Any:
    steps = None if length is None else to_size(length, "scan: length")
    for array, path in zip(arrays, paths, strict=True):
        steps = array.shape[0] if steps is None and array.shape else steps
        if array.shape[:1] != (steps,):
            raise ShapeError(f"{path}: expected {steps or 'some'} rows, got {array.type}.")
    if steps is None:
        raise ArgumentError("scan: expected `xs` or a `length`.")
    if isinstance(steps, int) and steps < 0:
        raise ShapeError(f"scan: expected a length of 0 or more, got {steps}.")
    return steps
