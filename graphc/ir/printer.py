"""A graph as a typed listing, one line for each operation, with bodies indented."""

from __future__ import annotations

import itertools
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import WeightedSum
from graphc.ir.ops.bodies import Body
from graphc.ir.ops.call import CALL
from graphc.ir.ops.contraction import CONTRACTION
from graphc.ir.ops.leaves import CONSTANT, VARIABLE, uniform_value
from graphc.ir.ops.loop import LOOP, LoopSpec
from graphc.ir.ops.switch import SWITCH
from graphc.ir.ops.tuples import RESULT
from graphc.ir.walk import topological

Line = TypeVar("Line")
Names = dict[Node, str]
Note = Callable[[Node, Node | None], str]  # of a node, in the body of a loop or in none

_WIDEST_ALIGNED = 68  # longer lines do not push the notes of the others to the right
_MOST_OPERANDS = 12
_MOST_DECLARED = 6  # inputs at the top; more are each declared where they are first used
_UNSAID = ("shape", "dtype", "length", "site", "body")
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
        self._functions: dict[Body, str] = {}

    def block(
        self, outputs: Sequence[Node], names: Names, loop: Node | None
    ) -> Iterator[tuple[str, str]]:
        """The text and the note of each line. `names` gains what each node is called."""
        order, results = topological(outputs), set(outputs)
        variables = [node for node in order if node.op is VARIABLE]
        variables.sort(key=lambda node: node.serial)
        for node in [*(variables if len(variables) <= _MOST_DECLARED else []), *order]:
            if node in names:
                continue
            if (value := uniform_value(node)) is not None:
                names[node] = str(value)
                if node.shape and node in results:
                    names[node] = f"full({printable(node.type)}, {value})"
                continue
            names[node] = self._distinct(node) if node.op is VARIABLE else next(self._fresh)
            remark = self._note(node, loop) if self._note else ""
            operands = [names[operand] for operand in node.operands]
            if node.op is LOOP:
                yield f"{names[node]} = {printable(_heading(node.params.spec))}:", remark
                yield from ((f"    {text}", note) for text, note in self._body(node, operands))
            elif node.op is SWITCH:
                yield f"{names[node]} = switch on {operands[0]}:", remark
                yield from ((f"    {text}", note) for text, note in self._cases(node, operands))
            elif node.op is CALL:
                yield from self._function(node)
                call = f"{self._functions[node.params.body]}({_joined(operands)})"
                yield printable(f"{names[node]} = {call}"), remark
            else:
                yield printable(f"{names[node]}: {node.type} = {_value(node, operands)}"), remark

    def _function(self, call: Node) -> Iterator[tuple[str, str]]:
        """Its definition, before the first call."""
        if (body := call.params.body) not in self._functions:
            name = self._functions[body] = self._distinct(call)
            names = {x: next(self._fresh) for x in body.parameters}
            yield printable(f"def {name}({_joined([f'{names[x]}: {x.type}' for x in names])}):"), ""
            for text, note in self.block(body.outputs, names, call):
                yield f"    {text}", note
            yield f"    return {_joined([names[y] for y in body.outputs])}", ""

    def _distinct(self, node: Node) -> str:
        name = printable(node.params.name)
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"

    def _cases(self, switch: Node, operands: list[str]) -> Iterator[tuple[str, str]]:
        body = switch.params.body
        for number, outputs in enumerate(body.split(body.outputs)):
            names: Names = dict(zip(body.parameters, operands, strict=True))
            yield f"case {number}:", ""
            yield from ((f"    {text}", note) for text, note in self.block(outputs, names, switch))
            yield f"    give {_joined([names[y] for y in outputs])}", ""

    def _body(self, loop: Node, operands: list[str]) -> Iterator[tuple[str, str]]:
        body, spec = loop.params
        carries, xs, constants = body.split(list(zip(body.parameters, operands, strict=True)))
        names: Names = dict(constants)
        for role, pairs in (("carry, at first", carries), ("row of", xs)):
            for parameter, operand in pairs:
                names[parameter] = next(self._fresh)
                yield f"{names[parameter]}: {printable(parameter.type)} = {role} {operand}", ""
        if spec.predicated:
            yield f"stop unless {names[body.parameters[0]]}", ""
        yield from self.block(body.outputs, names, loop)
        results = [names[output] for output in body.outputs]
        for role, part in (("carry", results[: body.carries]), ("stack", results[body.carries :])):
            if part:
                yield f"{role} {_joined(part)}", ""


def _heading(spec: LoopSpec) -> str:
    if spec.length is None:
        return "loop"
    steps = f"{'up to ' * spec.predicated}{spec.length} steps"
    return f"loop of {steps}{', backward' * spec.reverse}"


def _value(node: Node, operands: list[str]) -> str:
    op, params = node.op, node.params
    if op is VARIABLE:
        return "input" if params.value is None else "variable"
    if op is CONSTANT:
        data = params.data
        return f"[{', '.join(map(str, data))}]" if data.ndim == 1 and data.size <= 6 else "constant"
    if op.name in _INFIX and len(operands) == 2 and not params:
        return f" {_INFIX[op.name]} ".join(operands)
    if isinstance(op, WeightedSum):
        return _weighted_sum(params.weights, operands)
    if op is CONTRACTION:
        return f'einsum("{_subscripts(op.axis_labels(node))}", {_joined(operands)})'
    if op is RESULT:
        return f"{operands[0]}[{params.position}]"
    return f"{op.name}({_joined([*operands, *_options(node)])})"


def _options(node: Node) -> list[str]:
    """The parameters that are not the default, and that the node's type does not already tell."""
    params, defaults = node.params._asdict(), node.params._field_defaults
    return [
        f"{name}={list(x) if isinstance(x, tuple) else x}"
        for name, x in params.items()
        if name not in _UNSAID and (name not in defaults or x != defaults[name])
    ]


def _weighted_sum(weights: Sequence[float], operands: list[str]) -> str:
    terms = [
        f"{'-' if weight < 0 else '+'} {f'{abs(weight):.15g} * ' * (abs(weight) != 1)}{operand}"
        for weight, operand in zip(weights, operands, strict=True)
    ]
    text = _joined(terms, " ")
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _subscripts(groups: Sequence[Sequence[Any]]) -> str:
    letters = string.ascii_letters[8:] + string.ascii_letters[:8]
    left, right, result = ("".join(letters[n % len(letters)] for n in group) for group in groups)
    return f"{left},{right}->{result}"


def _joined(items: list[str], separator: str = ", ") -> str:
    if len(items) > _MOST_OPERANDS:
        hidden = len(items) - _MOST_OPERANDS + 1
        items = [*items[: _MOST_OPERANDS - 2], f"... {hidden:,} more ...", items[-1]]
    return separator.join(items)
