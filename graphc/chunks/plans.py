"""A graph on all the rows, compiled as sweeps over the chunks.

Each sweep gives the totals that need only those of earlier sweeps. So a mean and its gradient take
one sweep, and a variance two.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import cloudpickle

from graphc import ir, simplify
from graphc.api.compilation import argument_slot, compile
from graphc.api.inspection import Graph
from graphc.api.targets import Options
from graphc.chunks.cutting import BEFORE, CHUNK, Rows, cut
from graphc.chunks.splitting import CrossChunkDependence, NeedsTotal, Part, Partitioner
from graphc.ir import Node
from graphc.simplify.inlining import inline_calls
from graphc.tracing import Array
from graphc_runtime.dtypes import BOOL
from graphc_runtime.errors import ShapeError, UnsupportedError
from graphc_runtime.signature import Signature, Slot
from graphc_runtime.sizes import Size, named

# What users call the operations that most often make rows meet.
_WORDS = {
    ir.SLICE: "an index or a slice of the rows (as in x[0], diff or roll)",
    ir.PAD: "a shift of the rows (as in pad, or the derivative of a slice)",
    ir.GATHER: "indexing the rows with an array",
    ir.RECURRENCE: "a running sum or product (as in cumsum)",
    ir.ARGSORT: "a sort (as in sort, argsort or median)",
    ir.CONTRACTION: "a matrix product (matmul or einsum)",
    ir.LOOP: "a loop",
    ir.SWITCH: "a branch (cond or switch)",
    ir.UPDATE: "writing to some of the rows",
}


class ChunkProgram(NamedTuple):
    """Built code. It takes the values with these numbers, then an empty array for each size."""

    pickled: bytes
    values: list[int]
    sizes: list[str]


class Sweep(NamedTuple):
    """For each result of the program, the number of its total and the ufunc that joins shares."""

    program: ChunkProgram
    totals: list[int]
    joins: list[Any]


class Plan:
    """Values are numbered: first the graph's inputs, of which `chunked` are cut, then the totals.

    After the `sweeps`, `rows` gives a chunk of each result that has rows, along its entry in
    `axes`. `rest` gives the other results, whose entries are None.
    """

    def __init__(
        self,
        name: str,
        graph: Graph,
        signature: Signature,
        chunked: Collection[int],
        options: Options,
        has_rows: bool,
    ) -> None:
        self._name, self._options = name, options
        self._sizes = [*signature.size_sources, CHUNK, BEFORE]
        inputs = [_input(x, i in chunked) for i, x in enumerate(graph.inputs)]
        totals: dict[Node, Part] = {}
        ir.current_origins().update(graph.origins)
        results = self._split(graph, inputs, totals)
        if has_rows:
            results = self._with_rows(results, signature, graph.inputs[min(chunked)].shape[0])
        else:
            self._require_no_rows(results, signature)
        self._numbers = {x: i for i, x in enumerate([*(x.node for x in inputs), *totals])}
        self.axes = [x.spread.axis if isinstance(x.spread, Rows) else None for x in results]
        self.sweeps = [self._sweep(each) for each in _in_sweeps(totals)]
        self.rows = self._program([x.node for x in results if x.spread])
        self.rest = self._program([x.node for x in results if not x.spread])

    def _split(self, graph: Graph, inputs: list[Part], totals: dict[Node, Part]) -> list[Part]:
        try:
            outputs = inline_calls(graph.outputs)
            return Partitioner(dict(zip(graph.inputs, inputs, strict=True)), totals).split(outputs)
        except CrossChunkDependence as dependence:
            node = dependence.node
            what = _WORDS.get(node.op, node.op.name)
            need = (
                "needs a total over all the rows at each step of a loop. Write the loop in "
                f"Python, around {self._name}"
                if isinstance(dependence, NeedsTotal)
                else "makes different rows meet. Do that with Dask's own functions beforehand"
            )
            raise UnsupportedError(
                f"{self._name}: expected work on single rows and totals over them, but {what} "
                f"{need}, or call `gc.jit(f)` on the whole array.",
                ir.origin_of(node),
            ) from None

    def _with_rows(self, results: list[Part], signature: Signature, total: Size) -> list[Part]:
        """A result such as `arange(len(x))` has the rows, though it reads none."""
        rows = Rows(0, total)
        results = [
            Part(cut(x.node, rows), rows) if not x.spread and x.node.shape[:1] == (total,) else x
            for x in results
        ]
        has_none = not any(x.spread for x in results)
        for (_, spread), slot in zip(results, signature.results, strict=True):
            if has_none:
                raise self._mistaken(slot, "a row for each row", "Use sum_rows for totals")
            if isinstance(spread, Rows) and slot.shape[spread.axis] != spread.total * spread.inner:
                raise self._mistaken(slot, "each row once", "Stack the parts along a new axis")
        return results

    def _require_no_rows(self, results: list[Part], signature: Signature) -> None:
        for part, slot in zip(results, signature.results, strict=True):
            if part.spread:
                fix = "Sum it over the rows, or use map_rows"
                raise self._mistaken(slot, "the same shape for each number of rows", fix)

    def _mistaken(self, slot: Slot, need: str, fix: str) -> ShapeError:
        return ShapeError(f"{self._name}: {slot.name}: expected {need}, got {slot.type}. {fix}.")

    def _sweep(self, totals: dict[Node, Part]) -> Sweep:
        joins = [x.spread.join for x in totals.values() if isinstance(x.spread, ir.Reduction)]
        program = self._program([x.node for x in totals.values()])
        return Sweep(program, [self._numbers[x] for x in totals], [x.meaning for x in joins])

    def _program(self, outputs: list[Node]) -> ChunkProgram:
        outputs = simplify.finish(outputs)  # a loop's whole results then no longer read its rows
        variables = [node for node in ir.topological(outputs) if node.op is ir.VARIABLE]
        sizes = [ir.variable(name, BOOL, (named(name), 0)) for name in self._sizes]
        has_work = not set(outputs) <= set(variables)
        options = self._options if has_work else Options("numpy")  # which builds nothing
        inputs = [*map(Array, (*variables, *sizes))]
        compiled = compile(inputs, [*map(Array, outputs)], **options._asdict())
        numbers = [self._numbers[x] for x in variables]
        return ChunkProgram(cloudpickle.dumps(compiled), numbers, self._sizes)


def _input(variable: Node, is_chunked: bool) -> Part:
    if not is_chunked:
        return Part(variable)
    rows, name = Rows(0, variable.shape[0]), variable.params.name
    _, dtype, shape = argument_slot(variable)
    return Part(ir.interleaved(ir.argument(name, dtype, rows.chunk_shape(shape))), rows)


def _in_sweeps(totals: dict[Node, Part]) -> Sequence[dict[Node, Part]]:
    """Each total goes in the sweep after the last one that it needs."""
    needed: dict[Node, int] = {}  # sweeps, before a node can be computed
    sweeps: dict[int, dict[Node, Part]] = {}
    for node in sorted([*ir.topological(x.node for x in totals.values()), *totals], key=_serial):
        if node in totals:
            needed[node] = needed[totals[node].node] + 1
            sweeps.setdefault(needed[node], {})[node] = totals[node]
        else:
            needed[node] = max((needed[x] for x in node.operands), default=0)
    return [sweeps[number] for number in sorted(sweeps)]


def _serial(node: Node) -> int:
    return node.serial
