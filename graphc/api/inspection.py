"""The methods by which a `Compiled` shows itself. The reports are imported when first asked for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from graphc import ir
from graphc.api.primals import Primal
from graphc.api.target_protocol import Target
from graphc.api.targets import Options
from graphc.ir import Node
from graphc_runtime.errors import ArgumentError, OptionError, Origin
from graphc_runtime.files import replacing
from graphc_runtime.function import Function

if TYPE_CHECKING:
    from graphc.report.profile import Profile
    from graphc.report.subject import Subject


class Graph(NamedTuple):
    """What was compiled, and how."""

    inputs: list[Node]
    outputs: list[Node]
    origins: ir.Origins  # its own table, to which lowering and reports add
    caller: Origin | None
    options: Options
    primal: Primal

    def __reduce__(self) -> tuple[Any, ...]:
        """Without a primal that holds the user's own rules, which need not pickle."""
        with ir.using_origins(self.origins):
            nodes = self.primal.graph()
            if any(x.op is ir.CUSTOM_RULE for x in ir.with_bodies(ir.topological(nodes))):
                nodes = []
            origins = dict(ir.copy_of_origins(ir.topological([*self.outputs, *nodes])))
        return _graph, (self.inputs, self.outputs, origins, self.caller, self.options, nodes)


def _graph(inputs: Any, outputs: Any, origins: Any, caller: Any, options: Any, nodes: Any) -> Graph:
    return Graph(inputs, outputs, ir.Origins(origins), caller, options, Primal(tuple(nodes)))


class Inspectable(Function):
    _graph: Graph
    _target: Target
    _seconds: dict[str, float]  # that each phase of compiling took

    def explain(self, full: bool = False) -> str:
        """Each stage of compiling, and each kernel's lines, tile, work and reason to stand apart.

        It ends with what compiling cost. Long parts are cut short, unless `full`.
        """
        from graphc.report.explain import explain

        with self._subject() as subject:
            return explain(subject, self._target.device(), self._seconds, full)

    def profile(self, *arguments: Any, calls: int = 5) -> Profile:
        """The time of each kernel on these arguments: the median of `calls`, after one more."""
        from graphc.report.profile import profile

        if type(calls) is not int or calls < 1:
            raise OptionError(f"profile: expected 1 or more calls, got {calls!r}.")
        arrays, sizes = self._target.bind(self._signature.leaves(arguments))
        with self._subject() as subject:
            timers = self._target.timer(), self._target.flushed_timer()
            return profile(subject, *timers, arrays, sizes, calls)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page: a picture of the graph, beside each kernel's facts and source."""
        from graphc.report.page import page

        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"report: expected a path, got {type(path).__name__}.")
        with self._subject() as subject:
            text = page(subject, self._target.device())
        with replacing(path) as file:
            file.write(text.encode(errors="replace"))

    def _repr_html_(self) -> str:
        from graphc.report.page import framed_page

        with self._subject() as subject:
            return framed_page(subject, self._target.device())

    @contextmanager
    def _subject(self) -> Iterator[Subject]:
        from graphc.report.subject import Subject

        inputs, outputs, origins, caller, options, primal = self._graph
        with ir.using_origins(origins):
            program, source = self._target.program, self._target.source
            written = primal.graph() or outputs
            graphs = inputs, written, outputs
            yield Subject(
                self._signature, *graphs, origins, caller, options.target, program, source
            )
