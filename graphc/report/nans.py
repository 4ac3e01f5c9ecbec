"""`find_nan`: where a NaN in a result came from.

The graph is run again in NumPy, keeping every value. From one NaN of the result, the search goes
back only along elements that are NaN and that the next one took in, so a discarded NaN is never
met. Of the operations where such paths end, the earliest is blamed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import Data, as_reals
from graphc_runtime.errors import NaNError, Origin, user_line
from graphc_runtime.fast_path import FastPath, always_miss
from graphc_runtime.signature import Signature

Index = tuple[int, ...]
Test = Callable[[Any], Any]  # np.isnan or np.isinf
Origins = Mapping[Node, Origin | None]
_CONTROL = ir.LOOP, ir.SWITCH


class NanChecker:
    """A target whose results are checked after each call."""

    def __init__(
        self, target: Any, inputs: list[Node], outputs: list[Node], signature: Signature
    ) -> None:
        self._target, self._inputs, self._outputs = target, inputs, outputs
        self._results, self._line = signature.results, user_line()
        self._origins = {node: ir.origin_of(node) for node in ir.topological(outputs)}

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_target"), name)

    def fast_path(self, leaf_types: Sequence[type], sizes: dict[str, int]) -> FastPath:
        return always_miss

    def run(self, arrays: list[Any], sizes: dict[str, int]) -> list[Any]:
        results: list[Any] = self._target.run(arrays, sizes)
        for slot, output, result in zip(self._results, self._outputs, results, strict=True):
            if output.dtype.kind == "f" and (is_nan := np.isnan(_reals(result))).any():
                given = dict(zip(self._inputs, map(_reals, arrays), strict=True))
                with np.errstate(all="ignore"):
                    raise self._error(slot.name, output, is_nan, given, sizes)
        return results

    def _error(
        self, name: str, output: Node, is_nan: Any, given: dict[Node, Data], sizes: dict[str, int]
    ) -> NaNError:
        run = _Run([output], given, sizes, self._origins)
        confirmed = np.argwhere(is_nan & np.isnan(run.values[output]))
        if not len(confirmed):
            return NaNError(
                f"call: {_element(name, np.argwhere(is_nan)[0])} is NaN, but not on the 'numpy' "
                "target, which rounds differently; look for a value at the edge of its domain."
            )
        index, found = tuple(confirmed[0]), list[_Finding]()
        for argument, lead in run.follow([(output, _Lead(index, self._line))], found).items():
            text = f"call: the argument {_element(argument.params.name, lead.index)} is NaN"
            found.append(_Finding((), text, [], None))
        first = min(found, key=lambda finding: finding.time)
        lines = [f"{first.text}, which reaches {_element(name, index)}.", *first.notes]
        lines += first.places
        return NaNError("\n  ".join(lines), first.origin)


def _reals(array: Any) -> Data:
    return as_reals(np.asarray(array))


class _Lead(NamedTuple):
    """An element that is NaN, and the line that took it in."""

    index: Index  # type: ignore[assignment]
    reader: Origin | None


class _Finding(NamedTuple):
    time: tuple[int, ...]
    text: str
    notes: list[str]
    origin: Origin | None
    places: tuple[str, ...] = ()  # in the loops and branches around it, from the inside


class _Run:
    """The values of a graph, or of one step of a loop's body."""

    def __init__(
        self,
        outputs: Sequence[Node],
        given: dict[Node, Data],
        sizes: Mapping[str, int],
        origins: Origins,
    ) -> None:
        self.order = sorted(ir.topological(outputs), key=lambda node: node.serial)
        self.given, self.sizes, self.origins = given, sizes, origins
        values = ir.evaluator_of(self.order)(given, sizes)
        self.values: dict[Node, Any] = dict(zip(self.order, values, strict=True))

    def follow(self, starts: list[tuple[Node, _Lead]], found: list[_Finding]) -> dict[Node, _Lead]:
        """Add to `found` where these NaNs were made; return those that were given."""
        leads = dict(starts)
        of_loops: dict[Node, dict[int, _Lead]] = defaultdict(dict)
        for node in reversed(self.order):
            if node in of_loops:
                through = self._through_loop if node.op is ir.LOOP else self._through_switch
                sources = through(node, of_loops[node], found)
            elif node not in leads or node in self.given:
                continue
            elif node.op is ir.RESULT and node.operands[0].op in _CONTROL:
                of_loops[node.operands[0]][node.params.position] = leads[node]
                continue
            else:
                line = self._line(node, leads[node].reader)
                sources = [(x, _Lead(at, line)) for x, at in self._sources(node, leads[node].index)]
                if not sources:
                    found.append(self._finding(node, leads[node].index, line))
            leads.update(sources)
        return {node: lead for node, lead in leads.items() if node in self.given}

    def _sources(
        self, node: Node, index: Index, test: Test = np.isnan
    ) -> Iterator[tuple[Node, Index]]:
        """For each operand, a NaN (or an infinity) that makes this element one."""
        operands = node.operands
        if node.op is ir.SELECT:
            operands = (operands[1 if self.values[operands[0]][index] else 2],)
        if node.op is ir.RESULT:  # of a routine, whose blocks it shares
            node, operands = node.operands[0], node.operands[0].operands
        for x in operands:
            if isinstance(node.op, ir.Elementwise):
                candidates = [index] if test(self.values[x][index]) else []
            else:
                candidates = list(map(tuple, self._narrowed(node, index, x, test)))
            yield from ((x, candidate) for candidate in candidates)

    def _narrowed(self, node: Node, index: Index, x: Node, test: Test) -> Data:
        """By bisection: with all other NaNs replaced, the element is still NaN."""
        places = np.argwhere(test(self.values[x]))
        if isinstance(node.op, ir.Routine):  # a matrix with replaced entries may fail by itself
            batch = node.op.batch_axes(node)
            return np.asarray(places[(places[:, :batch] == index[:batch]).all(1)][:1])

        def suffice(kept: Data) -> bool:
            values = {y: np.array(self.values[y]) for y in node.operands}
            for value in values.values():
                value[test(value)] = 1
            values[x][tuple(kept.T)] = self.values[x][tuple(kept.T)]
            result = node.op.evaluate(node, [values[y] for y in node.operands], self.sizes)
            return bool(test(np.asarray(result)[index]))

        if not (len(places) and suffice(places)):
            return places[:0]
        while half := len(places) // 2:
            places = places[:half] if suffice(places[:half]) else places[half:]
        return places

    def _through_loop(
        self, loop: Node, results: dict[int, _Lead], found: list[_Finding]
    ) -> list[tuple[Node, _Lead]]:
        body = loop.params.body
        steps = ir.steps_of(loop, [self.values[x] for x in loop.operands], self.sizes)
        carried = {place: lead for place, lead in results.items() if place < body.carries}
        sources = []
        for turn, (step, given, outputs) in reversed(list(enumerate(steps))):
            starts = carried | {
                place: lead._replace(index=lead.index[1:])
                for place, lead in results.items()
                if place >= body.carries and lead.index[0] == step
            }
            if not starts:
                continue
            run, carried = _Run(body.outputs, given, self.sizes, body.origins), {}
            inner: list[_Finding] = []
            taken = run.follow([(body.outputs[i], lead) for i, lead in starts.items()], inner)
            for parameter, lead in taken.items():
                place = body.parameters.index(parameter)
                if place < body.carries:
                    carried[place] = lead
                else:
                    row = (step,) if place < body.carries + body.xs else ()
                    sources.append((loop.operands[place], lead._replace(index=row + lead.index)))
            places = _step_of(loop, step, given, outputs)
            found += [_within(finding, loop, turn, places) for finding in inner]
        return sources + [(loop.operands[place], lead) for place, lead in carried.items()]

    def _through_switch(
        self, switch: Node, results: dict[int, _Lead], found: list[_Finding]
    ) -> list[tuple[Node, _Lead]]:
        body, values = switch.params.body, [self.values[x] for x in switch.operands]
        outputs, inner = body.split(body.outputs)[values[0]], list[_Finding]()
        given = dict(zip(body.parameters, values, strict=True))
        run = _Run(outputs, given, self.sizes, body.origins)
        taken = run.follow([(outputs[i], lead) for i, lead in results.items()], inner)
        place = "in a branch of `cond`" if body.count == 2 else f"in branch {values[0]} of `switch`"
        found += [_within(finding, switch, 0, [place]) for finding in inner]
        return [(switch.operands[x.params.position], lead) for x, lead in taken.items()]

    def _line(self, node: Node, reader: Origin | None) -> Origin | None:
        """Lines that compute the same value share a node. This is the one that `reader` used."""
        origin = self.origins.get(node)
        if origin is None or node.op is ir.BROADCAST:
            return reader
        if not (origin.repeats and reader):
            return origin
        readers = (self.origins.get(y) for y in self.order if node in y.operands)
        taken = {other[:3] for other in readers if other}

        def fitness(line: Origin) -> tuple[bool, ...]:
            is_before = (line.file, line.function) == (reader.file, reader.function)
            return line[:3] == reader[:3], line[:3] not in taken, is_before and line <= reader

        return max(reversed(origin.repeats), key=fitness)._replace(rule=origin.rule)

    def _finding(self, node: Node, index: Index, line: Origin | None) -> _Finding:
        node = node.operands[0] if node.op is ir.RESULT else node
        if not node.operands:
            text = "call: a constant, captured or computed from other constants, is NaN"
            return _Finding((0, -1), text, [], line)
        is_derivative, notes = bool(line and line.rule) or node.op is ir.COMBINATION, []
        if infinity := self._infinity(node, index):
            cause = self.origins.get(infinity[0])
            notes.append(f"the infinity comes from {self._call(*infinity)}")
            if cause and cause.rule:  # an infinite slope, and not what met it, is the news
                is_derivative, line = True, cause
            elif cause and cause != line:
                notes[0] += f", {cause}"
        place = "a derivative" if is_derivative else "the value"
        name = (line and line.rule) or node.op.name
        text = f"{name}: in {place}, {self._call(node, index)} makes a NaN"
        return _Finding((is_derivative, node.serial), text, notes, line)

    def _infinity(self, node: Node, index: Index) -> tuple[Node, Index] | None:
        """The operation that made an infinite operand of an elementwise one, if it has such."""
        found, element = None, (node, index)
        if isinstance(node.op, ir.Elementwise):
            while not any(x.op in _CONTROL for x in element[0].operands):
                source = next(self._sources(*element, np.isinf), None)
                if source is None:
                    return found if element[0].operands else None
                found = element = source
        return None

    def _call(self, node: Node, index: Index) -> str:
        values = [self.values[x] for x in node.operands]
        if node.op is ir.COMBINATION:
            terms = (
                weight * x[index] for weight, x in zip(node.params.weights, values, strict=True)
            )
            return " + ".join(map(str, terms))
        if isinstance(node.op, ir.Elementwise):
            return f"{node.op.name}({', '.join(str(x[index]) for x in values)})"
        texts = (np.array2string(x, separator=", ", threshold=16) for x in values)
        return f"{node.op.name}({' '.join(', '.join(texts).split())})"


def _step_of(loop: Node, step: int, given: dict[Node, Data], outputs: list[Data]) -> list[str]:
    """Which step of the user's loop this is."""
    body, spec = loop.params
    if spec.numbered and len(outputs) > 1:
        step = int(np.minimum(given[body.parameters[1]], outputs[1]).max())
    return [] if spec.over_segments else [f"in step {step} of a loop"]


def _within(finding: _Finding, control: Node, turn: int, places: list[str]) -> _Finding:
    time = (finding.time[0], control.serial, turn, *finding.time[1:])
    return finding._replace(time=time, places=(*finding.places, *places))


def _element(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name
