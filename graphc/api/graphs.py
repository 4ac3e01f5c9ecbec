"""Building graphs by hand: their leaves, and derivatives of one graph as another."""

from typing import Any

import numpy as np

from graphc import derive, ir, simplify
from graphc.api.primals import derived
from graphc.api.staging import Tree, flatten_inputs, matching, require_float, scalar, to_tree
from graphc.ir import Node
from graphc.tracing import Array, to_node
from graphc.tracing.conditions import declare
from graphc.tracing.operands import to_shape
from graphc_runtime.components import Components
from graphc_runtime.dtypes import as_data, to_dtype
from graphc_runtime.errors import ArgumentError

__all__ = ["adjoint", "constant", "input", "tangent", "variable"]


def input(name: str, shape: Any = (), dtype: Any = np.float64) -> Array:
    """An array that is passed at each call. A string in `shape` names a size chosen then."""
    if not isinstance(name, str):
        raise ArgumentError(f"input: expected a string as the name, got {name!r}.")
    where = f"input {name}"
    node = ir.argument(name, to_dtype(dtype, where), to_shape(shape, where))
    declare(ir.interleaved(node))
    return Array(node)


def constant(value: Any) -> Array:
    """A copy of `value`, as an array in a graph."""
    return _named_like(value, to_node(value, "constant"))


def variable(value: Any) -> Array:
    """An array that holds a copy of `value`, and that derivatives may be taken against."""
    data = np.array(as_data(value, "variable"), order="C")
    data.flags.writeable = False
    return _named_like(value, ir.argument("variable", data.dtype, data.shape, data))


def _named_like(value: Any, node: Node) -> Array:
    array: Array = value.with_flat(Array(node)) if isinstance(value, Components) else Array(node)
    return array


def adjoint(y: Any, wrt: Any, seed: Any = None, mode: str = "auto") -> Any:
    """The gradient of `sum(seed * y)` in each of the inputs and variables `wrt`.

    Without a seed, `y` must be a scalar.
    """
    variables = _variables(wrt, "adjoint")
    if seed is None:
        outputs = [scalar(y, "adjoint")]
        seeds = {0: ir.full_like(outputs[0], 1)}
    else:
        tree = to_tree(y, "adjoint: y")
        outputs, seeds = tree.nodes, matching(tree, seed, "adjoint: seed")
    floating = simplify.roll([outputs[place] for place in seeds])
    stored = list(map(ir.interleaved, variables.nodes))
    results = derive.gradients(floating, list(seeds.values()), stored, mode)
    pairs = zip(results, stored, strict=True)
    results = [ir.from_interleaved(slope) if x.params.is_complex else slope for slope, x in pairs]
    return derived(variables.structure.build(map(Array, results)), y)


def tangent(y: Any, wrt: Any, direction: Any) -> Any:
    """How `y` changes as the inputs and variables `wrt` move along `direction`."""
    outputs, variables = to_tree(y, "tangent: y"), _variables(wrt, "tangent")
    directions: dict[Node, Node] = {}
    for place, step in matching(variables, direction, "tangent: direction").items():
        x, step = ir.interleaved(variables.nodes[place]), ir.interleaved(step)
        directions[x] = ir.ADD(directions[x], step) if x in directions else step
    slopes = derive.tangents(simplify.roll(outputs.nodes), directions)
    return derived(outputs.structure.build(map(Array, slopes)), y)


def _variables(wrt: Any, name: str) -> Tree:
    leaves, structure = flatten_inputs(wrt)
    for leaf, path in zip(leaves, structure.paths(f"{name}: wrt"), strict=True):
        if not isinstance(leaf, Array) or not ir.argument_of(leaf._node):
            got = (
                f"the result of {leaf._node.op}" if isinstance(leaf, Array) else type(leaf).__name__
            )
            raise ArgumentError(
                f"{path}: expected a `gc.input` or a `gc.variable`, got {got}; "
                "other values may be merged away."
            )
        require_float(ir.interleaved(leaf._node), path)
    return Tree([leaf._node for leaf in leaves], structure)
