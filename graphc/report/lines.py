"""Which of the user's lines an operation is shown with.

Nodes are interned, so one may bear the line of another function that made it first: a constant,
or a value of inputs that two graphs share. Such a line is replaced by the one of this function's
that made the node again, or else left out.
"""

import linecache
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphc import ir
from graphc.ir import Node
from graphc.report.subject import Subject
from graphc_runtime.errors import Origin

_REACH = 8  # operations, along which a line is looked for


class Line(NamedTuple):
    file: str
    number: int
    function: str

    @property
    def text(self) -> str:
        """Empty if the file is gone, or never was one."""
        return ir.printable(linecache.getline(self.file, self.number).strip())

    @property
    def code(self) -> tuple[str, str]:
        return self.file, self.function

    def __str__(self) -> str:
        return ir.printable(f"{os.path.basename(self.file)}:{self.number}")


class Lines:
    def __init__(self, subject: Subject) -> None:
        self._origins = subject.origins
        outputs = [*subject.written, *subject.outputs]
        varying = set(ir.dependents(outputs, subject.inputs))
        oldest = min((x.serial for x in subject.inputs), default=0)
        nodes = list(_located(outputs, subject.origins))
        repeated = {_line(x): x.repeats for _, x, _ in nodes if x.repeats}
        own = {
            _line(origin)
            for node, origin, in_body in nodes
            if in_body or node in varying or (node.serial > oldest and node.op is not ir.BROADCAST)
        }
        if subject.caller:  # a derivative's last sums bear it, for want of another line
            written = {_line(x) for _, x, _ in _located(subject.written, subject.origins)}
            own -= {_line(subject.caller)} - written
        sure = own.difference(repeated) | (own & _last_words(outputs, subject.origins))
        shown = {line: _nearest(others, sure) for line, others in repeated.items()}
        shown |= {line: line for line in sure}
        # A constant that was made again is this function's only if other lines of that code are.
        code = {shown[line].code for line in own}
        self._shown = {first: line for first, line in shown.items() if line.code in code}

    def of(self, node: Node, loop: Node | None = None) -> Line | None:
        """The line of a node, which may be in the body of a loop."""
        origin = (loop.params.body.origins if loop else self._origins).get(node) or ir.origin_of(
            node
        )
        return self._shown.get(_line(origin)) if origin else None

    def near(self, node: Node) -> Line | None:
        """What only adds up or moves derivatives has no line, and goes by that of its operands."""
        for _ in range(_REACH):
            if (line := self.of(node)) or not node.operands:
                return line
            node = max(node.operands, key=lambda operand: operand.sort_key)
        return None

    def note(self, node: Node, loop: Node | None) -> str:
        return str(self.of(node, loop) or "")


def _line(origin: Origin) -> Line:
    return Line(origin.file, origin.line, origin.function)


def _located(
    outputs: Sequence[Node], origins: Mapping[Node, Origin], in_body: bool = False
) -> Iterator[tuple[Node, Origin, bool]]:
    """The nodes that have a line, with that, and with whether a loop keeps it for its body."""
    seen = set()
    for node in ir.topological(outputs):
        if origin := origins.get(node):
            yield node, origin, in_body
        if (body := node.op.body(node)) and id(body) not in seen:
            seen.add(id(body))
            yield from _located(body.outputs, body.origins, True)


def _last_words(outputs: Sequence[Node], origins: Mapping[Node, Origin]) -> set[Line]:
    """The lines that give the graph a value which no other line has made."""
    known = {node: origins.get(node) for node in ir.topological(outputs)}
    lines = {node: origin and _line(origin) for node, origin in known.items()}
    passed = {x for node in known for x in node.operands if lines[x] != lines[node]}
    given = (known[node] for node in passed.union(outputs) if node.op is not ir.BROADCAST)
    return {_line(x) for x in given if x and not (x.repeats or x.rule)}


def _nearest(candidates: Iterable[Origin], sure: set[Line]) -> Line:
    """The one that is closest to a line known to be this function's; failing that, the latest."""

    def distance(line: Line) -> float:
        beside = (x for x in sure if x.code == line.code)
        return min((abs(x.number - line.number) for x in beside), default=math.inf)

    return min(reversed(list(map(_line, candidates))), key=distance)
