"""Finding a function that is already compiled for a graph that has just been traced.

Nodes are interned, so two graphs are equal if one, put on the other's inputs, has its very outputs.
Where a function is traced again and only some constants differ, those become hidden arguments.
Their next values then need no compiler.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphc import ir
from graphc.api.compilation import Compiled, Traced, argument_slot, closed, finish_for
from graphc.api.staging import Tree
from graphc.api.targets import Options
from graphc.ir import Node
from graphc_runtime.dtypes import Data
from graphc_runtime.trees import LEAF

MOST_ALIKE = 16  # compiled functions of one form are kept
MOST_FORMS = 1024


class Build(NamedTuple):
    form: object  # the types of its arguments, and all else that is not in its graph
    compiled: Compiled


class Builds:
    """What one function has been compiled to."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._by_form: dict[object, list[Compiled]] = {}

    def all(self) -> list[Build]:
        return [Build(form, x) for form, alike in list(self._by_form.items()) for x in alike]

    def add(self, builds: Iterable[Build]) -> None:
        """Take them in, behind those that are here."""
        for form, compiled in builds:
            if len(alike := self._by_form.get(form, [])) < MOST_FORMS:
                self._by_form[form] = [*alike, compiled]

    def find(self, traced: Traced, is_retrace: bool) -> tuple[Build, tuple[Data, ...]]:
        """The compiled function, and what it takes after the traced one's own arguments."""
        trees = (*(tree.structure for _, tree in traced.arguments), traced.results.structure)
        slots: tuple[object, ...] = tuple(map(argument_slot, traced.inputs))
        slots += tuple(x.dtype.kind == "c" for x in traced.results.nodes)
        form = self._options, slots, traced.effects, *(tree.exact() for tree in trees)
        alike = self._by_form.get(form, [])
        compiled, hidden = self._among(alike, traced, is_retrace)
        others = [x for x in alike if x is not compiled]
        self._by_form[form] = [compiled, *others[: max(MOST_ALIKE, len(alike)) - 1]]
        if len(self._by_form) > MOST_FORMS:
            del self._by_form[next(iter(self._by_form))]
        return Build(form, compiled), tuple(x.params.data for x in hidden)

    def _among(
        self, alike: list[Compiled], traced: Traced, is_retrace: bool
    ) -> tuple[Compiled, list[Node]]:
        if not alike:
            return traced.compiled(self._options), []
        outputs = finish_for(closed(traced.results.nodes, traced.inputs), self._options)
        constants, outline = _outline(outputs)
        nearest: list[Node] | None = None
        for compiled in alike:
            theirs, their_outline = _outline(compiled._graph.outputs)
            if their_outline == outline:
                moving = sorted(filter(self._can_move, constants - theirs), key=_order)
                if _is_same(compiled, [*traced.inputs, *moving], outputs):
                    return compiled, moving
                nearest = moving if nearest is None else nearest
        moving = nearest if nearest and is_retrace else []
        variables = [ir.variable_like(x, "captured") for x in moving]
        hidden = [("captured", Tree([x], LEAF)) for x in variables]
        outputs = _replaced(outputs, dict(zip(moving, variables, strict=True)))
        traced = traced._replace(arguments=[*traced.arguments, *hidden])
        return traced.compiled(self._options, outputs), moving

    def _can_move(self, constant: Node) -> bool:
        """A GPU keeps a constant, but is sent an argument at each call. A large one is not in the
        source, so nvcc's earlier work still serves."""
        shape: Any = constant.shape
        return not self._options.target.startswith("cuda") or math.prod(shape) <= ir.FOLD_LIMIT


def _order(constant: Node) -> tuple[str, int]:
    """One that the next trace's constants will have too, whatever their values."""
    return constant.type, constant.serial


def _outline(outputs: list[Node]) -> tuple[set[Node], object]:
    """The graph's constants, and a summary that does not depend on their values."""
    nodes = list(ir.with_bodies(ir.topological(outputs)))
    outline = collections.Counter((x.op, x.dtype, x.shape) for x in nodes if x.operands)
    return {x for x in nodes if x.op is ir.CONSTANT}, outline


def _is_same(compiled: Compiled, inputs: list[Node], outputs: list[Node]) -> bool:
    graph = compiled._graph
    if [(x.dtype, x.shape) for x in inputs] != [(x.dtype, x.shape) for x in graph.inputs]:
        return False
    return _replaced(outputs, dict(zip(inputs, graph.inputs, strict=True))) == graph.outputs


def _replaced(outputs: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """As `ir.substitute`, but also for constants inside bodies."""
    constants = [x for x in values if x.op is ir.CONSTANT]
    return ir.substitute(_hoisted(outputs, constants) if constants else outputs, values)


def _hoisted(outputs: Sequence[Node], constants: list[Node]) -> list[Node]:
    """The outputs, whose loops and calls take these constants as operands if they use them."""

    @functools.cache
    def opened(body: ir.Body) -> tuple[ir.Body, list[Node]]:
        body.claim()
        inner = _hoisted(body.outputs, constants)
        used = set(ir.topological(inner))
        taken = [x for x in constants if x in used]
        wider = ir.Body.of([*body.parameters, *taken], inner)
        return dataclasses.replace(body, **vars(wider)), taken

    def rule(node: Node) -> Node | None:
        if not (body := node.op.body(node)):
            return None
        body, taken = opened(body)
        return node.op.apply([*node.operands, *taken], node.params._replace(body=body))

    return ir.rewrite(outputs, rule)
