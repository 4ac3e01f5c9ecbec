"""`compile`, and the `Compiled` function that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.api.staging import Tree, flatten_inputs, to_tree
from graphc.api.targets import find_target
from graphc.arrays import Array
from graphc.ir import Node
from graphc_runtime.errors import ArgumentError, ShapeError
from graphc_runtime.shortcuts import MISS, Shortcut, always_miss
from graphc_runtime.signature import Signature, Slot, as_result
from graphc_runtime.sizes import Polynomial, names
from graphc_runtime.trees import Structure

MOST_SHORTCUTS = 64  # for as many sets of named sizes


class Stats(Mapping[str, int]):
    """Figures of a compiled function, by key or by attribute."""

    def __init__(self, nodes: int, kernels: int, workspace_bytes: int) -> None:
        self.nodes, self.kernels, self.workspace_bytes = nodes, kernels, workspace_bytes

    def __getitem__(self, key: str) -> int:
        value: int = vars(self)[key]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return repr(vars(self))


class Compiled:
    """A compiled graph. Call it with one array, or tree of them, for each of its inputs."""

    def __init__(
        self,
        arguments: Sequence[tuple[str, Tree]],
        results: Tree,
        target: str,
        find_nan: bool = False,
    ) -> None:
        build = find_target(target)
        inputs = [node for _, tree in arguments for node in tree.nodes]
        outputs = _closed(results.nodes, inputs)
        self._signature = _signature(arguments, Tree(outputs, results.structure))
        outputs = ir.finish(outputs)
        self._nodes = len(list(ir.with_bodies(ir.topological(outputs))))
        self._target = build(inputs, outputs, self._signature)
        if find_nan:
            from graphc.report.nans import Watched

            self._target = Watched(self._target, inputs, outputs, self._signature)
        self._sizes = dict.fromkeys(self._signature.size_sources, 0)
        self._shortcuts: dict[object, Shortcut] = {}
        self._shortcut: Shortcut = always_miss

    def __call__(self, *arguments: Any) -> Any:
        result = self._shortcut(arguments)
        return self._call(arguments) if result is MISS else result

    def __repr__(self) -> str:
        arguments = ", ".join(f"{slot.name}: {slot.type}" for slot in self._signature.arguments)
        return f"Compiled({arguments}) -> {', '.join(s.type for s in self._signature.results)}"

    @property
    def source(self) -> str:
        """The generated code."""
        return self._target.source

    @property
    def stats(self) -> Stats:
        """`nodes`, `kernels`, and `workspace_bytes` at the named sizes of the latest call."""
        workspace = max(0, self._target.workspace_bytes(self._sizes))
        return Stats(self._nodes, self._target.kernels, workspace)

    def explain(self) -> str:
        """The graph, and the kernels that it became."""
        return self._target.explain()

    def _call(self, arguments: Sequence[Any]) -> Any:
        """The general way, which checks and converts; it also prepares the quick one."""
        leaves = self._signature.leaves(arguments)
        arrays, sizes = self._target.bind(leaves)
        results = self._target.run(arrays, sizes)
        self._sizes = sizes
        kinds = [type(x) if isinstance(x, float | int | np.generic) else np.ndarray for x in leaves]
        key = (*kinds, *sizes.values())
        if key not in self._shortcuts and len(self._shortcuts) >= MOST_SHORTCUTS:
            self._shortcuts = {}
        shortcut = self._shortcuts.get(key) or self._target.shortcut(kinds, sizes)
        self._shortcut = self._shortcuts[key] = shortcut
        return self._signature.result_tree.build(map(as_result, results))


def compile(
    inputs: Sequence[Any], outputs: Any, target: str = "c", *, find_nan: bool = False
) -> Compiled:
    """The function from `inputs`, each an input or a tree of them, to the tree `outputs`.

    With `find_nan`, a call whose result holds a NaN raises a NaNError that says where it was made.
    """
    if not isinstance(inputs, list | tuple):
        raise ArgumentError(f"compile: expected a list of inputs, got {type(inputs).__name__}.")
    arguments = [_argument(entry, position) for position, entry in enumerate(inputs)]
    nodes = [node for _, tree in arguments for node in tree.nodes]
    if len(set(nodes)) < len(nodes):
        twice = next(node for node in nodes if nodes.count(node) > 1)
        raise ArgumentError(f"compile: the input {twice.params[0].name} is listed twice.")
    return Compiled(arguments, to_tree(outputs, "compile: outputs"), target, find_nan)


def _argument(entry: Any, position: int) -> tuple[str, Tree]:
    leaves, structure = flatten_inputs(entry)
    name = f"inputs[{position}]"
    for leaf, path in zip(leaves, structure.paths(name), strict=True):
        if not isinstance(leaf, Array) or leaf._node.op is not ir.VARIABLE:
            raise ArgumentError(f"compile: {path}: expected a `gc.input`, got {leaf!r}.")
    nodes = [leaf._node for leaf in leaves]
    return nodes[0].params[0].name if structure.kind is None else name, Tree(nodes, structure)


def _closed(outputs: list[Node], inputs: list[Node]) -> list[Node]:
    """The outputs, with each variable that is not an argument fixed at its value."""
    values, passed = {}, set(inputs)
    for node in ir.topological(outputs):
        if node.op is ir.VARIABLE and node not in passed:
            if node.params[0].value is None:
                raise ArgumentError(
                    f"compile: the results depend on {node.params[0].name}: {node.type}, "
                    "which is not among the inputs."
                )
            values[node] = ir.constant(node.params[0].value)
    return ir.substitute(outputs, values)


def _signature(arguments: Sequence[tuple[str, Tree]], results: Tree) -> Signature:
    inputs = [node for _, tree in arguments for node in tree.nodes]
    order = ir.topological([*inputs, *results.nodes])
    signature = Signature(
        trees=tuple((name, tree.structure) for name, tree in arguments),
        arguments=tuple(Slot(x.params[0].name, x.dtype, x.shape) for x in inputs),
        result_tree=results.structure,
        results=_slots(results.nodes, results.structure),
        assumptions=tuple(ir.assumptions(order)),
    )
    for node in ir.with_bodies(order):
        steps = [node.params[1].length] if node.op is ir.LOOP else []
        sizes = (x for x in (*node.shape, *node.params, *steps) if isinstance(x, Polynomial))
        if unknown := set().union(*map(names, sizes)).difference(signature.size_sources):
            message = f"compile: no input has an axis that tells the size {min(unknown)}."
            raise ShapeError(message, node.origin)
    return signature


def _slots(nodes: list[Node], structure: Structure) -> tuple[Slot, ...]:
    pairs = zip(structure.paths("result"), nodes, strict=True)
    return tuple(Slot(path, node.dtype, node.shape) for path, node in pairs)
