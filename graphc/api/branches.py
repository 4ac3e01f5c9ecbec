"""Branches that stay branches in compiled code, with JAX's signatures."""

from collections.abc import Sequence
from typing import Any

from graphc import ir
from graphc.api import writes
from graphc.api.carries import common_dtype
from graphc.api.staging import Function, TransformContext, wraps
from graphc.ir import Node
from graphc.simplify.trials import without_trials
from graphc.tracing import Array, is_weak, to_node
from graphc.tracing.context import IN_LOOP
from graphc_runtime.dtypes import BOOL, INT64
from graphc_runtime.errors import ArgumentError, DTypeError, ShapeError
from graphc_runtime.trees import flatten

__all__ = ["cond", "switch"]


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`. Only that one runs."""
    context = TransformContext("cond", (pred, operands))
    index = ir.cast(ir.NOT(to_condition(_held(context, pred), "cond")), INT64)
    branches = {"the true branch": true_fun, "the false branch": false_fun}
    return _chosen(context, index, branches, operands)


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """`branches[index](*operands)`, with the index clipped into range. Only that one runs."""
    if not isinstance(branches, Sequence) or not branches:
        raise ArgumentError(f"switch: expected a list of one or more functions, got {branches!r}.")
    context = TransformContext("switch", (index, operands))
    given = to_node(_held(context, index), "switch: index")
    if given.shape or given.dtype.kind not in "iub":
        error = ShapeError if given.shape else DTypeError
        raise error(f"switch: expected one integer as the index, got {given.type}.")
    number, last = ir.cast(given, INT64), ir.constant(len(branches) - 1, INT64)
    is_negative = ir.LESS(number, ir.zeros_like(number))
    wrapped = last if given.dtype.kind == "u" else ir.zeros_like(last)
    number = ir.SELECT(is_negative, wrapped, ir.MINIMUM(number, last))
    return _chosen(context, number, {f"branch {k}": f for k, f in enumerate(branches)}, operands)


def to_condition(value: Any, name: str) -> Node:
    node = to_node(value, name)
    if node.shape:
        raise ShapeError(f"{name}: expected a scalar, got {node.type}; use `gc.where` or `gc.any`.")
    return ir.cast(node, BOOL)


def _held(context: TransformContext, value: Any) -> Array:
    return value if isinstance(value, Array) else Array(context.hold(value, context.name))


def _chosen(
    context: TransformContext, index: Node, branches: dict[str, Function], operands: Any
) -> Any:
    name, (leaves, structure) = context.name, flatten(operands)
    given = list(map(context.hold, leaves, structure.paths(f"{name}: operands")))

    def traced(branch: Function) -> Any:
        wraps(branch, name)
        arrays = list(map(Array, given, map(is_weak, leaves)))
        sources = dict(zip(map(id, arrays), leaves, strict=True))
        return writes.call(name, branch, structure.build(arrays), {}, sources)

    with ir.recording() as made:
        (_, function), *others = branches.items()
        first, tree = flatten(traced(function))
        rest = [tree.match(traced(f), f"{name}: {which}'s result") for which, f in others]
        paths = tree.paths(f"{name}: result")
        columns = [
            _agreeing(dict(zip(branches, each, strict=True)), path)
            for path, *each in zip(paths, first, *rest, strict=True)
        ]
        outputs: list[Sequence[Node]] = list(map(ir.split_pairs, zip(*columns, strict=True)))
        if IN_LOOP.get():
            outputs = [without_trials(each, made) for each in outputs]
    # What the index needs has been computed by then, even if a branch has spelled it out again.
    if costly := [x.serial for x in made if x.serial < index.serial and _is_costly(x)]:
        made.difference_update(ir.topological([index], since=min(costly)))
    results = ir.switch(index, outputs, made=made) if columns else []
    return context.finish(tree.build(ir.join_pairs(results, (x[0] for x in columns))))


def _is_costly(node: Node) -> bool:
    return node.op.kind is not ir.Kind.MAP or node.op.cost_of(node) >= ir.FUNCTION_COST


def _agreeing(leaves: dict[str, Any], path: str) -> list[Node]:
    """What each branch gives for one result, in one dtype."""
    (source, first), *others = leaves.items()
    a, is_number = to_node(first, path), is_weak(first)
    for which, leaf in others:
        b = to_node(leaf, path)
        dtype = common_dtype(a, is_number, b, is_weak(leaf))
        if a.shape != b.shape or dtype is None:
            error = DTypeError if a.shape == b.shape else ShapeError
            raise error(
                f"{path}: the branches must give one type, but {source} gives {a.type} "
                f"and {which} gives {b.type}."
            )
        source = source if dtype == a.dtype else which
        a, is_number = ir.full(0, dtype, a.shape), is_number and is_weak(leaf)
    return [to_node(leaf, path, a.dtype) for leaf in leaves.values()]
