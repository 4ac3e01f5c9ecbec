"""`compile`, and the `Compiled` function that it gives."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphc import ir, simplify
from graphc.api.effects import Completion, Effects
from graphc.api.inspection import Graph, Inspectable
from graphc.api.primals import Primal, primal_of
from graphc.api.staging import Tree, flatten_inputs, to_tree
from graphc.api.targets import Options, find_target
from graphc.ir import Node
from graphc.simplify import Inlining
from graphc.tracing import Array
from graphc.tracing.conditions import conditions_of
from graphc_runtime import progress
from graphc_runtime.errors import ArgumentError, Origin, ShapeError, UnsupportedError, user_line
from graphc_runtime.fast_path import always_miss
from graphc_runtime.signature import Assumption, Signature, Slot
from graphc_runtime.sizes import names
from graphc_runtime.trees import Structure

__all__ = ["Compiled", "compile"]


class Compiled(Inspectable):
    """A compiled graph. Call it with one array, or tree of them, for each of its inputs."""

    def __init__(
        self,
        arguments: Sequence[tuple[str, Tree]],
        results: Tree,
        primal: Primal,
        options: Options,
        finished: list[Node] | None = None,
    ) -> None:
        with progress.compiling("other work") as clock:
            self._build(arguments, results, primal, options, finished)
            self._seconds = clock.reading()

    def _build(
        self,
        arguments: Sequence[tuple[str, Tree]],
        results: Tree,
        primal: Primal,
        options: Options,
        finished: list[Node] | None,
    ) -> None:
        build = find_target(options.target, options.allow_tf32)
        inputs = [node for _, tree in arguments for node in tree.nodes]
        outputs = closed(results.nodes, inputs)
        signature = _signature(arguments, results, outputs)
        outputs = finish_for(outputs, options) if finished is None else finished
        order = ir.topological(outputs)
        origins = ir.copy_of_origins([*order, *primal.every_node()])
        self._graph = Graph(inputs, outputs, origins, user_line(), options, primal)
        with ir.using_origins(origins):
            runner = build(inputs, outputs, signature, options.flush_subnormals)
        if options.find_nan:
            from graphc.report.nans import NanChecker

            runner = NanChecker(runner, inputs, outputs, signature)
        super().__init__(signature, runner, len(list(ir.with_bodies(order))))

    def __reduce__(self) -> Any:
        from graphc.api.pickling import reduction

        return reduction(self)

    def _pickled_state(self, by_name: bool) -> dict[str, Any]:
        return vars(self) | {"_fast_paths": {}, "_fast_path": always_miss}

    def export(
        self, folder: str | os.PathLike[str], name: str, *, quote_source: bool = False
    ) -> list[Path]:
        """Write name.h, name.c (name.cu for CUDA) and CMakeLists.txt, and give their paths.

        With `quote_source`, the header quotes the lines of yours that a status can come from.
        """
        from graphc.export import export

        graph, options = self._graph, self._graph.options
        parts = graph.inputs, graph.outputs, self._signature, options.target.startswith("cuda")
        return export(*parts, folder, name, quote_source, options.flush_subnormals)


class Mutating(Compiled):
    """One that writes to its arguments."""

    _effects: Effects

    def __call__(self, *arguments: Any) -> Any:
        return self._complete(arguments, super().__call__(*arguments))

    @functools.cached_property
    def _complete(self) -> Completion:
        return self._effects.completion(self._signature, ())

    def _pickled_state(self, by_name: bool) -> dict[str, Any]:
        state = super()._pickled_state(by_name)
        state.pop("_complete", None)
        return state

    def save(self, *args: Any, **options: Any) -> None:
        self._require_results("save")
        super().save(*args, **options)

    def export(self, *args: Any, **options: Any) -> list[Path]:
        self._require_results("export")
        return super().export(*args, **options)

    def _require_results(self, name: str) -> None:
        if self._effects.are_stored:
            path = self._signature.arguments[self._effects.are_stored[0]].name
            raise UnsupportedError(
                f"{name}: expected a function that returns its results, got one that updates "
                f"{path} in place. Return {path} from it."
            )


class Traced(NamedTuple):
    """What a trace of a function has found."""

    arguments: list[tuple[str, Tree]]
    results: Tree
    primal: Primal
    effects: Effects

    @property
    def inputs(self) -> list[Node]:
        return [node for _, tree in self.arguments for node in tree.nodes]

    def compiled(self, options: Options, finished: list[Node] | None = None) -> Compiled:
        kind = Mutating if self.effects.written else Compiled
        compiled = kind(self.arguments, self.results, self.primal, options, finished)
        if isinstance(compiled, Mutating):
            compiled._effects, compiled._written = self.effects, self.effects.written
        return compiled


def compile(
    inputs: Sequence[Any],
    outputs: Any,
    target: str = "c",
    *,
    find_nan: bool = False,
    flush_subnormals: bool = False,
    allow_tf32: bool = False,
) -> Compiled:
    """The function from `inputs`, each an input or a tree of them, to the tree `outputs`.

    With `find_nan`, a call whose result holds a NaN raises a NaNError that says where it was made.
    With `flush_subnormals`, its arithmetic may take subnormal numbers as zero, which can be faster.
    With `allow_tf32`, large float32 products on a GPU may round their factors to 11 bits.
    """
    options = Options(target, find_nan, flush_subnormals, allow_tf32).checked()
    if not isinstance(inputs, list | tuple):
        raise ArgumentError(f"compile: expected a list of inputs, got {type(inputs).__name__}.")
    arguments = [_argument(entry, position) for position, entry in enumerate(inputs)]
    nodes = [node for _, tree in arguments for node in tree.nodes]
    if len(set(nodes)) < len(nodes):
        twice = next(node for node in nodes if nodes.count(node) > 1)
        raise ArgumentError(f"compile: the input {twice.params.name} is listed twice.")
    results = to_tree(outputs, "compile: outputs", keeps_complex=True)
    rolled = simplify.roll(ir.split_pairs(results.nodes))
    results = results._replace(nodes=ir.join_pairs(rolled, results.nodes))
    return Compiled(arguments, results, primal_of(outputs), options)


def _argument(entry: Any, position: int) -> tuple[str, Tree]:
    leaves, structure = flatten_inputs(entry)
    name = f"inputs[{position}]"
    for leaf, path in zip(leaves, structure.paths(name), strict=True):
        if not isinstance(leaf, Array) or not ir.argument_of(leaf._node):
            raise ArgumentError(f"compile: {path}: expected a `gc.input`, got {leaf!r}.")
    nodes = [ir.interleaved(leaf._node) for leaf in leaves]
    return nodes[0].params.name if structure.kind is None else name, Tree(nodes, structure)


def finish_for(outputs: list[Node], options: Options) -> list[Node]:
    """The search for a NaN follows no call."""
    inlining = Inlining.FOR_GPU if options.target.startswith("cuda") else Inlining.FOR_CPU
    return simplify.finish(outputs, Inlining.ALL if options.find_nan else inlining)


def closed(outputs: list[Node], inputs: list[Node]) -> list[Node]:
    """The outputs, with each variable that is not an argument fixed at its value, and with
    the parts of each complex one along a last axis."""
    values, passed, outputs = {}, set(inputs), list(map(ir.interleaved, outputs))
    for node in ir.topological(outputs):
        if node.op is ir.VARIABLE and node not in passed:
            if node.params.value is None:
                raise ArgumentError(
                    f"compile: the results depend on {node.params.name}: {node.type}, "
                    "which is not among the inputs. If it was kept from another trace, as in an "
                    "attribute, return it from that function and pass it in."
                )
            values[node] = ir.constant(node.params.value)
    return ir.substitute(outputs, values)


def argument_slot(variable: Node) -> Slot:
    seen = ir.from_interleaved(variable) if variable.params.is_complex else variable
    return Slot(variable.params.name, seen.dtype, seen.shape)


def _signature(
    arguments: Sequence[tuple[str, Tree]], results: Tree, outputs: list[Node]
) -> Signature:
    inputs = [node for _, tree in arguments for node in tree.nodes]
    order = ir.topological([*inputs, *outputs])
    signature = Signature(
        trees=tuple((name, tree.structure) for name, tree in arguments),
        arguments=tuple(map(argument_slot, inputs)),
        result_tree=results.structure,
        results=_slots(results.nodes, results.structure),
        assumptions=(*_with_own_lines(ir.assumptions(order), order), *conditions_of(inputs)),
    )
    for node in ir.with_bodies(order):
        sizes = node.op.named_sizes(node)
        if unknown := set().union(*map(names, sizes)).difference(signature.size_sources):
            message = f"compile: no input has an axis that tells the size {min(unknown)}."
            raise ShapeError(message, ir.origin_of(node))
    return signature


def _with_own_lines(assumptions: list[Assumption], order: list[Node]) -> list[Assumption]:
    """Graphs on the same inputs share nodes. Of the lines that made one, the nearest to this
    graph's other lines is taken for its own; failing that, the latest."""
    own = {x for x in map(ir.origin_of, order if assumptions else ()) if x and not x.repeats}

    def distance(line: Origin) -> float:
        beside = (x for x in own if (x.file, x.function) == (line.file, line.function))
        return min((abs(x.line - line.line) for x in beside), default=math.inf)

    return [
        x._replace(origin=min(reversed(x.origin.repeats), key=distance))
        if x.origin and x.origin.repeats
        else x
        for x in assumptions
    ]


def _slots(nodes: list[Node], structure: Structure) -> tuple[Slot, ...]:
    pairs = zip(structure.paths("result"), nodes, strict=True)
    return tuple(Slot(path, node.dtype, node.shape) for path, node in pairs)
