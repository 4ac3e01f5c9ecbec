"""A graph as a typed listing, one line for each operation, with loops' bodies indented."""

from __future__ import annotations

import itertools
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from graphc import ir
from graphc.ir.node import Node

__all__ = ["elided", "listing", "printable"]

Line = TypeVar("Line")
Names = dict[Node, str]
Note = Callable[[Node, Node | None], str]  # of a node, in the body of a loop or in none

_WIDEST_ALIGNED = 68  # longer lines do not push the notes of the others to the right
_MOST_OPERANDS = 12
_MOST_DECLARED = 6  # inputs at the top; more are each declared where they are first used
_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"},
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
}


def listing(outputs: Sequence[Node], most: int | None = None, note: Note | None = None) -> str:
    """At most `most` lines, with a `note` as a comment wherever that changes."""
    known: Names = {}
    lines = list(_Printer(note).block(outputs, known, None))
    lines.append((f"return {_joined([known[node] for node in outputs])}", ""))
    lines = [x if isinstance(x, tuple) else (x, "") for x in elided(lines, most)]
    width = max((len(text) for text, _ in lines if len(text) <= _WIDEST_ALIGNED), default=0)
    return "\n".join(
        f"{text:{width}}  # {remark}" if remark and remark != before else text
        for (_, before), (text, remark) in itertools.pairwise([("", ""), *lines])
    )


def elided(lines: Sequence[Line], most: int | None) -> list[Line | str]:
    """The first and the last of too many lines."""
    if most is None or len(lines) <= most:
        return list(lines)
    last = most // 3
    first = most - last - 1
    gap = f"... {len(lines) - first - last:,} more lines ..."
    return [*lines[:first], gap, *lines[len(lines) - last :]]


def printable(text: str) -> str:
    """The user's text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class _Printer:
    def __init__(self, note: Note | None) -> None:
        self._note = note
        self._fresh = map("%{}".format, itertools.count())
        self._uses: Counter[str] = Counter()

    def block(
        self, outputs: Sequence[Node], names: Names, loop: Node | None
    ) -> Iterator[tuple[str, str]]:
        """The text and the note of each line. `names` gains what each node is called."""
        order, results = ir.topological(outputs), set(outputs)
        variables = [node for node in order if node.op is ir.VARIABLE]
        variables.sort(key=lambda node: node.serial)
        for node in [*(variables if len(variables) <= _MOST_DECLARED else []), *order]:
            if node in names:
                continue
            if (value := ir.uniform_value(node)) is not None:
                names[node] = str(value)
                if node.shape and node in results:
                    names[node] = f"full({printable(node.type)}, {value})"
                continue
            names[node] = self._variable(node) if node.op is ir.VARIABLE else next(self._fresh)
            remark = self._note(node, loop) if self._note else ""
            operands = [names[operand] for operand in node.operands]
            if node.op is ir.LOOP:
                yield f"{names[node]} = {printable(_course(node.params[1]))}:", remark
                yield from ((f"    {text}", note) for text, note in self._body(node, operands))
            else:
                yield printable(f"{names[node]}: {node.type} = {_value(node, operands)}"), remark

    def _variable(self, node: Node) -> str:
        name = printable(node.params[0].name)
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"

    def _body(self, loop: Node, operands: list[str]) -> Iterator[tuple[str, str]]:
        body, course = loop.params
        carries, rows, whole = body.split(list(zip(body.parameters, operands, strict=True)))
        names: Names = dict(whole)
        for role, pairs in (("carry, at first", carries), ("row of", rows)):
            for parameter, operand in pairs:
                names[parameter] = next(self._fresh)
                yield f"{names[parameter]}: {printable(parameter.type)} = {role} {operand}", ""
        if course.guarded:
            yield f"stop unless {names[body.parameters[0]]}", ""
        yield from self.block(body.outputs, names, loop)
        results = [names[output] for output in body.outputs]
        for role, part in (("carry", results[: body.carries]), ("stack", results[body.carries :])):
            if part:
                yield f"{role} {_joined(part)}", ""


def _course(course: ir.Course) -> str:
    if course.is_branch:
        return "branch"
    if course.length is None:
        return "loop"
    steps = f"{'up to ' * course.guarded}{course.length} steps"
    return f"loop of {steps}{', backward' * course.reverse}"


def _value(node: Node, operands: list[str]) -> str:
    op, params = node.op, node.params
    if op is ir.VARIABLE:
        return "input" if params[0].value is None else "variable"
    if op is ir.CONSTANT:
        data = params[0].data
        return f"[{', '.join(map(str, data))}]" if data.ndim == 1 and data.size <= 6 else "constant"
    if op.name in _INFIX and len(operands) == 2 and not params:
        return f" {_INFIX[op.name]} ".join(operands)
    if op is ir.COMBINATION:
        return _weighted_sum(params, operands)
    if op is ir.CONTRACTION:
        return f'einsum("{_subscripts(params[:3])}", {_joined(operands)})'
    if op is ir.RESULT:
        return f"{operands[0]}[{params[0]}]"
    return f"{op.name}({_joined([*operands, *_options(node)])})"


def _options(node: Node) -> list[str]:
    """The parameters that the node's type does not already tell."""
    op, params = node.op, node.params
    if op in (ir.RESHAPE, ir.CAST, ir.IOTA, ir.CUSTOM_RULE, ir.GATHER, ir.SCATTER_ADD):
        return []
    if op is ir.BROADCAST:
        return [f"to_axes={list(params[1])}"] if params[1] else []
    if op is ir.TRANSPOSE or isinstance(op, ir.Reduction):
        return [f"axes={list(params)}"]
    if op is ir.CONCATENATE:
        return [f"axis={params[0]}"]
    if op is ir.SLICE or op is ir.PAD:
        axis, start, _, step = params
        return [f"axis={axis}", f"start={start}", *([f"step={step}"] if step != 1 else [])]
    if op is ir.TRIANGULAR:
        usual = ir.Triangle()._asdict().items()
        return [
            f"{key}={x}" for (key, default), x in zip(usual, params, strict=True) if x != default
        ]
    if op is ir.INDEX_CHECK:
        return [f"size={params[0]}"]
    return [str(getattr(x, "name", x)) for x in params if x is not None]


def _weighted_sum(weights: Sequence[float], operands: list[str]) -> str:
    terms = [
        f"{'-' if weight < 0 else '+'} {f'{abs(weight):.15g} * ' * (abs(weight) != 1)}{operand}"
        for weight, operand in zip(weights, operands, strict=True)
    ]
    text = _joined(terms, " ")
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _subscripts(groups: Sequence[Sequence[int]]) -> str:
    letters = string.ascii_letters[8:] + string.ascii_letters[:8]
    left, right, result = ("".join(letters[n % len(letters)] for n in group) for group in groups)
    return f"{left},{right}->{result}"


def _joined(items: list[str], separator: str = ", ") -> str:
    if len(items) > _MOST_OPERANDS:
        hidden = len(items) - _MOST_OPERANDS + 1
        items = [*items[: _MOST_OPERANDS - 2], f"... {hidden:,} more ...", items[-1]]
    return separator.join(items)
