"""Loops and branches that stay loops and branches in compiled code, with JAX's signatures."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.api import writes
from graphc.api.staging import Function, TransformContext, Tree, to_tree, wraps
from graphc.ir import LoopSpec, Node
from graphc.tracing import Array, is_weak, to_node
from graphc.tracing.operands import to_size
from graphc_runtime.dtypes import BOOL, DType
from graphc_runtime.errors import ArgumentError, DTypeError, ShapeError
from graphc_runtime.trees import flatten

__all__ = ["cond", "scan", "while_loop"]

Pair = tuple[Sequence[Node], Sequence[Node]]


def scan(f: Function, init: Any, xs: Any = None, length: Any = None, reverse: bool = False) -> Any:
    """Call `carry, y = f(carry, x)` for each row `x` of `xs`; give the last carry and the stacked
    `y`s. With `reverse`, go from the last row to the first."""
    wraps(f, "scan")
    context = TransformContext("scan", (init, xs, length))
    leaves, structure = flatten(xs, split=True)
    paths = structure.paths("scan: xs")
    arrays = list(map(context.hold, leaves, paths))
    spec = LoopSpec(_length(arrays, paths, length), bool(reverse))
    stacked: list[Tree] = []

    def build(carry: _Carry) -> Pair:
        def step(states: list[Node], rows: list[Node]) -> Pair:
            result = writes.call("scan", f, (carry.tree(states), structure.build(map(Array, rows))))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ArgumentError(
                    f"scan: expected a pair (carry, y) from the step, got {result!r}."
                )
            stacked.append(to_tree(result[1], "scan: y"))
            return carry.nodes(result[0]), stacked[-1].nodes

        return ir.loop(spec, step, carry.initial, arrays)

    carry = _Carry(context, init)
    last, stacks = carry.settle(build)
    return context.finish((carry.structure.build(last), stacked[-1].structure.build(stacks)))


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Replace the value by `body_fun(value)` as long as `cond_fun(value)` holds."""
    wraps(cond_fun, "while_loop"), wraps(body_fun, "while_loop")
    context = TransformContext("while_loop", init_val)

    def build(carry: _Carry) -> Pair:
        def goes_on(states: Sequence[Node]) -> Node:
            result = writes.call("while_loop", cond_fun, [carry.tree(states)])
            return _condition(result, "while_loop: condition")

        def step(states: list[Node], _: list[Node]) -> Pair:
            following = carry.nodes(writes.call("while_loop", body_fun, [carry.tree(states[1:])]))
            return [goes_on(following), *following], []

        initial = [goes_on(carry.initial), *carry.initial]
        with ir.recording() as made:
            return ir.loop(LoopSpec(None, predicated=True), step, initial, made=made)

    carry = _Carry(context, init_val)
    return context.finish(carry.structure.build(carry.settle(build)[0][1:]))


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`. Only that one runs."""
    wraps(true_fun, "cond"), wraps(false_fun, "cond")
    context = TransformContext("cond", (pred, operands))
    predicate = _condition(
        pred if isinstance(pred, Array) else Array(context.hold(pred, "cond")), "cond"
    )
    leaves, structure = flatten(operands)
    given = list(map(context.hold, leaves, structure.paths("cond: operands")))

    def traced(branch: Function) -> Any:
        arrays = list(map(Array, given, map(is_weak, leaves)))
        sources = dict(zip(map(id, arrays), leaves, strict=True))
        return writes.call("cond", branch, structure.build(arrays), {}, sources)

    with ir.recording() as made:
        first, tree = flatten(traced(true_fun))
        second = tree.match(traced(false_fun), "cond: the false branch's result")
        pairs = list(map(_agreeing, first, second, tree.paths("cond: result")))
    results = [ir.zeros_like(yes) for yes, _ in pairs]
    for side, when in enumerate((predicate, ir.NOT(predicate))):
        chosen = [pair[side] for pair in pairs]
        branch = _giving(chosen)
        results = ir.loop(LoopSpec(1, predicated=True), branch, [when, *results], made=made)[0][1:]
    return context.finish(tree.build(results))


def _giving(values: list[Node]) -> ir.Step:
    return lambda carries, _: ([carries[0], *values], [])


class _Carry:
    """A loop's carry. A Python number in it takes the dtype that the first step gives it."""

    def __init__(self, context: TransformContext, init: Any) -> None:
        leaves, self.structure = flatten(init)
        self.name = f"{context.name}: carry"
        self.initial = list(map(context.hold, leaves, self.structure.paths(self.name)))
        self._weak = list(map(is_weak, leaves))

    def tree(self, nodes: Sequence[Node]) -> Any:
        return self.structure.build(map(Array, nodes, self._weak))

    def nodes(self, tree: Any) -> list[Node]:
        """The next carry, which must have the types of this one."""
        leaves, found = self.structure.match(tree, self.name), []
        for place, path in enumerate(self.structure.paths(self.name)):
            before, leaf = self.initial[place], leaves[place]
            node = to_node(leaf, path)
            dtype = _common_dtype(before, self._weak[place], node, is_weak(leaf))
            if node.shape != before.shape or dtype is None:
                error = DTypeError if node.shape == before.shape else ShapeError
                raise error(
                    f"{path}: a step must keep its type {before.type}, but gives {node.type}."
                )
            if dtype != before.dtype or (self._weak[place] and not is_weak(leaf)):
                self.initial[place] = to_node(Array(before, self._weak[place]), path, dtype)
                self._weak[place] = is_weak(leaf)
                raise _Retrace
            found.append(to_node(leaf, path, dtype))
        return found

    def settle(self, build: Callable[["_Carry"], Pair]) -> Pair:
        while True:
            try:
                return build(self)
            except _Retrace:
                continue


class _Retrace(Exception):
    """A carry's type has changed, which it does only until it is no longer weak."""


def _common_dtype(a: Node, a_is_weak: bool, b: Node, b_is_weak: bool) -> DType | None:
    """The dtype for both, if at most Python numbers have to change theirs."""
    if a_is_weak and b_is_weak:
        return np.promote_types(a.dtype, b.dtype)
    weak, strong = (a, b) if a_is_weak else (b, a)
    fits = (a_is_weak or b_is_weak) and np.result_type(
        weak.dtype.type(0).item(), strong.dtype
    ) == strong.dtype
    return strong.dtype if fits or a.dtype == b.dtype else None


def _agreeing(yes: Any, no: Any, path: str) -> tuple[Node, Node]:
    a, b = to_node(yes, path), to_node(no, path)
    dtype = _common_dtype(a, is_weak(yes), b, is_weak(no))
    if a.shape != b.shape or dtype is None:
        error = DTypeError if a.shape == b.shape else ShapeError
        raise error(f"{path}: the branches must give one type, but give {a.type} and {b.type}.")
    return to_node(yes, path, dtype), to_node(no, path, dtype)


def _condition(value: Any, name: str) -> Node:
    node = to_node(value, name)
    if node.shape:
        raise ShapeError(f"{name}: expected a scalar, got {node.type}; use `gc.where` or `gc.any`.")
    return ir.cast(node, BOOL)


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
