"""vmap: a function of single examples as a function of batches."""

from typing import Any

from graphc import derive, ir
from graphc.api.staging import Function, TransformContext, to_tree, wraps
from graphc.ir import Node
from graphc.tracing import Array
from graphc.tracing.operands import to_axis, to_shape
from graphc_runtime.components import labelled
from graphc_runtime.errors import ShapeError, UnsupportedError
from graphc_runtime.sizes import Size
from graphc_runtime.trees import Labels, Structure, flatten

__all__ = ["vmap"]


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: Any = None) -> Function:
    """The function that applies `fun` to each slice of its arguments, and stacks the results.

    `in_axes` and `out_axes` give an axis, or None, for a whole tree or for each of its branches.
    Arrays passed by keyword are mapped along their first axis.
    """

    @wraps(fun, "vmap")
    def mapped(*args: Any, **kwargs: Any) -> Any:
        context = TransformContext("vmap", (args, kwargs))
        leaves, structure = flatten((args, kwargs), split=True)
        positional, named = structure.children
        paths = positional.paths("vmap: args") + named.paths("vmap: kwargs")
        axes = _leaf_axes(in_axes, positional, "vmap: args, to match in_axes")
        axes += [0 if getattr(leaf, "ndim", 0) else None for leaf in leaves[len(axes) :]]
        batches: dict[Node, Node] = {}
        mapped_axes: dict[int, int] = {}  # by the id of each example
        sizes = {} if axis_size is None else {"axis_size": to_shape((axis_size,), "vmap")[0]}
        for place, (axis, path) in enumerate(zip(axes, paths, strict=True)):
            if axis is not None:
                whole = context.hold(leaves[place], path)
                whole = ir.move_axis(whole, to_axis(axis, whole.ndim, path), 0)
                example = ir.variable("example", whole.dtype, whole.shape[1:])
                batches.update(zip(*map(ir.split_pairs, ([example], [whole])), strict=True))
                array = Array(example)
                context.sources[id(array)], leaves[place] = leaves[place], array
                mapped_axes[id(array)] = axis
                sizes[path.removeprefix("vmap: ")] = whole.shape[0]
        size = _one_size(sizes)

        def stacked_writes(examples: list[Any], values: list[Any]) -> Any:
            if not mapped_axes.keys() >= set(map(id, examples)):
                raise UnsupportedError(
                    "vmap: expected each write to an argument that is not mapped to reach a "
                    "result. Return it too, or write to a `.copy()`."
                )
            axes = [mapped_axes[id(x)] for x in examples]
            return context.finish(_stack(values, axes, batches, size))

        with derive.for_instances(size):
            args, kwargs = structure.build(leaves)
            result = context.call(fun, args, kwargs, finish=stacked_writes)[0]
        return context.finish(_stack(result, out_axes, batches, size))

    return mapped


def _leaf_axes(prefix: Any, tree: Structure, name: str) -> list[Any]:
    """The axis of each leaf of `tree`, from those of its branches."""
    axes, structure = flatten(prefix, none_is_leaf=True, split=True)
    # Dicts match by key, so the two trees may list their leaves in different orders.
    places = range(len(tree.labels()))
    branches = structure.match(tree.unlabelled().build(places), name)
    found = {i: axis for axis, part in zip(axes, branches, strict=True) for i in flatten(part)[0]}
    return [found[place] for place in places]


def _one_size(sizes: dict[str, Size]) -> Size:
    if not sizes:
        raise ShapeError("vmap: no argument is mapped; give an axis in in_axes, or axis_size.")
    if len(set(sizes.values())) > 1:
        got = ", ".join(f"{size} in {name}" for name, size in sizes.items())
        raise ShapeError(f"vmap: expected mapped axes of one size, got {got}.")
    return next(iter(sizes.values()))


def _stack(result: Any, out_axes: Any, batches: dict[Node, Node], size: Size) -> Any:
    nodes, structure = tree = to_tree(result, "vmap: result", keeps_complex=True)
    axes = _leaf_axes(out_axes, structure, "vmap: result, to match out_axes")

    def placed(node: Node, whole: Node, axis: Any, labels: Labels, path: str) -> Any:
        if axis is not None:
            axis = to_axis(axis, whole.ndim, path)
            return labelled(ir.move_axis(whole, 0, axis), (*labels[:axis], None, *labels[axis:]))
        if node in batches or ir.dependents([node], batches):
            raise ShapeError(f"{path}: its out_axes is None, but it varies over the batch.")
        return labelled(node, labels)

    stacked, paths = derive.batch(nodes, batches, size), structure.paths("vmap: result")
    return structure.unlabelled().build(map(placed, nodes, stacked, axes, tree.labels(), paths))
