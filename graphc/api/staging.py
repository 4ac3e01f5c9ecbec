"""What the transforms share: tracing a function on fresh variables, and giving back its results.

A derivative is taken against fresh variables, which are only then replaced by their values. So it
cannot confuse them with anything that the function captured, however equal.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import derive, ir, simplify
from graphc.api import writes
from graphc.api.primals import derived
from graphc.api.real_trees import flatten_reals
from graphc.ir import Node
from graphc.tracing import Array, is_tracing, is_weak, to_node
from graphc.tracing.context import current_trace
from graphc.tracing.indexable import Indexable, holds_indexable, indexable
from graphc_runtime.dtypes import FLOAT64, as_data
from graphc_runtime.errors import ArgumentError, DTypeError, NotScalarError, ShapeError
from graphc_runtime.trees import Labels, Static, Structure, flatten

Function = Callable[..., Any]


class Tree(NamedTuple):
    """A tree of arrays, taken apart."""

    nodes: list[Node]
    structure: Structure

    def labels(self) -> list[Labels]:
        """For each array, the names along each of its axes, or None."""
        pairs = zip(self.nodes, self.structure.labels(), strict=True)
        return [(None,) * (node.ndim - len(labels)) + labels for node, labels in pairs]


class TransformContext:
    """One call of a transform, whose errors bear its `name`."""

    def __init__(self, name: str, arguments: Any) -> None:
        self.name = name
        self.is_eager = not is_tracing() and not _has_array(arguments)
        self._keeps_at = self.is_eager and holds_indexable(flatten(arguments)[0])
        self.values: dict[Node, Node] = {}  # what each fresh variable stands for
        self.data: set[Node] = set()  # variables that hold copies of NumPy arguments
        self.sources: dict[int, Any] = {}  # the caller's own, by the id of each fresh Array
        self._variables: list[Node] = []  # those that are differentiated
        self._start = ir.next_serial()

    def resumed(self, arguments: Any) -> "TransformContext":
        """A later call that works on this one's graph, as a pullback does."""
        later = TransformContext(self.name, arguments)
        later.is_eager &= not self.values
        later.values, later.data = self.values, set(self.data)
        return later

    def hold(self, value: Any, name: str) -> Node:
        """The node of an argument. Data that will be evaluated at once is not hashed or folded."""
        if not self.is_eager:
            return to_node(value, name)
        data = np.array(as_data(value, name))
        node = ir.variable("argument", data.dtype, data.shape, data)
        self.data.update(ir.split_pairs([node]))
        return node

    def fresh(self, tree: Any, name: str) -> tuple[Any, Tree]:
        """The tree to call a function on, and the variables in it."""
        leaves, structure = flatten_reals(tree)
        if structure.kind is Static:
            raise DTypeError(f"{self.name}: {name}: expected floats, got {_kind(tree)}.")
        variables = []
        for leaf, path in zip(leaves, structure.paths(f"{self.name}: {name}"), strict=True):
            node = require_float(self.hold(leaf, path), path)
            if not self.is_eager:
                value, node = node, ir.variable_like(node, "argument")
                self.values[node] = derive.stands_for(node, value)
            variables.append(node)
        self._variables += variables
        arrays = list(map(Array, variables, map(is_weak, leaves)))
        self.sources |= zip(map(id, arrays), leaves, strict=True)
        return structure.build(arrays), Tree(variables, structure)

    def call(
        self,
        f: Function,
        args: Any,
        kwargs: Any,
        has_aux: bool = False,
        finish: writes.Finish | None = None,
    ) -> tuple[Any, Any]:
        """The function's result, and its auxiliary result or None."""
        finish = finish or (lambda _, values: self.finish(values))
        result = writes.call(self.name, f, args, kwargs, self.sources, finish)
        result = self._with_forward_values(result) if self._variables else result
        if not has_aux:
            return result, None
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentError(
                f"{self.name}: with has_aux, expected a pair (result, aux), got {_kind(result)}."
            )
        return result[0], result[1]

    def _with_forward_values(self, result: Any) -> Any:
        """Under a derivative, a `custom_vjp` gives what its `fwd` does."""
        leaves, structure = flatten(result)
        old = {place: x._node for place, x in enumerate(leaves) if isinstance(x, Array)}
        new = derive.with_forward_values(list(old.values()), self._variables)
        changed = {place: x for place, x in zip(old, new, strict=True) if x is not old[place]}
        for place, node in changed.items():
            leaves[place] = Array(node, is_weak(leaves[place]))
        return structure.build(leaves) if changed else result

    def finish(self, tree: Any) -> Any:
        """The tree with its nodes and Arrays evaluated if they can be, and else as Arrays."""
        leaves, structure = flatten(tree)
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Node | Array)]
        nodes = [to_node(leaves[place], self.name) for place in places]
        results: Sequence[Any]
        if self.is_eager and ir.is_computable(nodes, self.data):
            results = [data if data.ndim else data[()] for data in simplify.compute(nodes)]
            results = list(map(indexable, results)) if self._keeps_at else results
        else:
            constants = {node: ir.constant(node.params.value) for node in self.data}
            results = list(map(Array, derive.substitute(nodes, self.values | constants)))
            trace = current_trace()
            if trace.calls and trace.calls[-1].start > self._start:  # as `grad` of a jitted one
                trace.note_call(f"{self.name}_of_{trace.calls[-1].name}", self._start)
        leaves = [np.array(leaf) if isinstance(leaf, Indexable) else leaf for leaf in leaves]
        for place, result in zip(places, results, strict=True):
            leaves[place] = result
        return structure.build(leaves)

    def derivative(self, tree: Any, of: Any) -> Any:
        """As `finish`, for a derivative of the function's result `of`."""
        return derived(self.finish(tree), of, self.values)


def _has_array(tree: Any) -> bool:
    return any(isinstance(leaf, Array) for leaf in flatten(tree)[0])


def _kind(value: Any) -> str:
    return repr(value) if isinstance(value, Array) else f"a {type(value).__name__}"


def wraps(f: Function, name: str) -> Callable[[Function], Function]:
    """Give a transformed function the name, docstring and parameters of `f`."""
    if not callable(f):
        raise ArgumentError(
            f"{name}: expected a function, got {_kind(f)}; for a graph, use `gc.adjoint`."
        )
    return functools.wraps(f, updated=())


def to_tree(tree: Any, name: str, keeps_complex: bool = False) -> Tree:
    """Each complex array gives two real nodes, unless it `keeps_complex`."""
    leaves, structure = flatten(tree) if keeps_complex else flatten_reals(tree)
    return Tree(list(map(to_node, leaves, structure.paths(name))), structure)


def flatten_inputs(tree: Any) -> tuple[list[Any], Structure]:
    """A Components may be one input, or be made of several."""
    leaves, structure = flatten(tree)
    is_whole = all(isinstance(x, Array) and ir.argument_of(x._node) for x in leaves)
    return (leaves, structure) if is_whole else flatten(tree, split=True)


def require_float(node: Node, name: str) -> Node:
    if node.dtype.kind != "f":
        raise DTypeError(
            f"{name}: expected floats, got {node.type}; integers and booleans carry no derivative."
        )
    return node


def scalar(value: Any, name: str) -> Node:
    """The one number that a gradient is taken of."""
    if flatten(value)[1].kind is not None:
        raise NotScalarError(
            f"{name}: expected a scalar result, got {_kind(value)}; use has_aux or `gc.jacobian`."
        )
    node = to_node(value, name, FLOAT64 if type(value) is int else None)
    if node.shape:
        raise NotScalarError(
            f"{name}: expected a scalar result, got {node.type}; sum it, or use `gc.jacobian`."
        )
    if node.dtype.kind == "c":
        raise DTypeError(
            f"{name}: expected a real result, got {node.type}; take `.real` or `abs`, or use "
            "`gc.jacobian`."
        )
    return require_float(node, f"{name}: result")


def matching(
    primals: Tree, tree: Any, name: str, convert: Callable[[Any, str], Node] = to_node
) -> dict[int, Node]:
    """A direction or a seed, in its primal's dtype, for the place of each floating primal."""
    leaves, paths = primals.structure.match(tree, name), primals.structure.paths(name)
    matched = {}
    for place, (primal, leaf, path) in enumerate(zip(primals.nodes, leaves, paths, strict=True)):
        if primal.dtype.kind in "fc":
            node = convert(leaf, path)
            if node.dtype.kind == "c" != primal.dtype.kind:
                raise DTypeError(f"{path}: expected {primal.type}, got {node.type}.")
            if node.shape != primal.shape:
                raise ShapeError(f"{path}: expected {primal.type}, got {node.type}.")
            matched[place] = ir.cast(node, primal.dtype)
    return matched
