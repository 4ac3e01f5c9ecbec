"""The methods by which a `Compiled` shows itself. The reports are imported when first asked for."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from graphc import ir
from graphc.api.primals import Primal
from graphc.api.target_protocol import Target
from graphc.ir import Node
from graphc_runtime.errors import ArgumentError, OptionError, Origin
from graphc_runtime.files import replacing
from graphc_runtime.function import Function

if TYPE_CHECKING:
    from graphc.report.profile import Profile
    from graphc.report.subject import Subject


class Graph(NamedTuple):
    """What was compiled, and for which target."""

    inputs: list[Node]
    outputs: list[Node]
    origins: dict[Node, Origin | None]  # a copy, since later graphs may share these nodes
    caller: Origin | None
    target: str
    primal: Primal

    def __reduce__(self) -> tuple[Any, ...]:
        """Without a primal that holds the user's own rules, which need not pickle."""
        nodes = self.primal.graph()
        has_rules = any(x.op is ir.CUSTOM_RULE for x in ir.with_bodies(ir.topological(nodes)))
        return Graph, (*self[:-1], Primal(() if has_rules else tuple(nodes)))


class Inspectable(Function):
    _graph: Graph
    _target: Target

    def explain(self, full: bool = False) -> str:
        """Each stage of compiling, and each kernel's lines, tile, work and reason to stand apart.

        Long parts are cut short, unless `full`.
        """
        from graphc.report.explain import explain

        return explain(self._subject(), self._target.device(), full)

    def profile(self, *arguments: Any, calls: int = 5) -> Profile:
        """The time of each kernel on these arguments: the median of `calls`, after one more."""
        from graphc.report.profile import profile

        if type(calls) is not int or calls < 1:
            raise OptionError(f"profile: expected 1 or more calls, got {calls!r}.")
        arrays, sizes = self._target.bind(self._signature.leaves(arguments))
        timed_call = functools.partial(self._target.timer(), arrays, sizes)
        return profile(self._subject(), sizes, timed_call, calls)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page: a picture of the graph, beside each kernel's facts and source."""
        from graphc.report.page import page

        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"report: expected a path, got {type(path).__name__}.")
        text = page(self._subject(), self._target.device())
        with replacing(path) as file:
            file.write(text.encode(errors="replace"))

    def _repr_html_(self) -> str:
        from graphc.report.page import framed_page

        return framed_page(self._subject(), self._target.device())

    def _subject(self) -> Subject:
        from graphc.report.subject import Subject

        inputs, outputs, origins, caller, name, primal = self._graph
        program, source = self._target.program, self._target.source
        written = primal.graph() or outputs
        return Subject(
            self._signature, inputs, written, outputs, origins, caller, name, program, source
        )
