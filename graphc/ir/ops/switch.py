"""The primitive behind `switch` and `cond`: it runs the one of its branches that an index names.

Its first operand is that index, an int64 that is in range. The branches share one body, whose
outputs are those of each branch in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from graphc.ir.evaluator import evaluator_of
from graphc.ir.node import Kind, Node, Operands, Sizes
from graphc.ir.ops.bodies import Body, WithBody, free_values, keep_masks_inside
from graphc.ir.ops.layout import BROADCAST, broadcast
from graphc.ir.ops.leaves import uniform_value, variable_like
from graphc.ir.ops.reuse import is_long, lineage
from graphc.ir.ops.tuples import PACK, RESULT, results
from graphc.ir.types import TupleType, Type
from graphc.ir.walk import dependents, substitute
from graphc_runtime.dtypes import Data

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Branches(Body):
    count: int

    def split(self, items: Sequence[T]) -> list[list[T]]:
        """What belongs to each branch, from a list with an item for each output."""
        width = len(items) // self.count
        return [list(items[k * width : (k + 1) * width]) for k in range(self.count)]

    @functools.cached_property
    def changed(self) -> dict[int, int]:
        """The results that some branch makes by changing an operand, with its position."""
        found: dict[int, int] = {}
        for outputs in self.split(self.outputs):
            for position, y in enumerate(outputs):
                x = lineage(y)[-1]
                if is_long(x) and x in self.parameters and x.params.position not in found.values():
                    found.setdefault(position, x.params.position)
        return found


class Switch(WithBody):
    class Params(NamedTuple):
        body: Branches

    kind = Kind.SWITCH

    def infer(self, operands: Operands, params: Any) -> Type:
        first, *others = params.body.split([(y.dtype, y.shape) for y in params.body.outputs])
        assert all(each == first for each in others)
        return TupleType(tuple(first))

    def simplify(self, node: Node) -> Node | None:
        body, index = node.params.body, uniform_value(node.operands[0])
        return None if index is None else PACK(*body.split(body.at(node.operands))[index])

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        body = node.params.body
        run = evaluator_of(body.split(body.outputs)[values[0]])
        return run(dict(zip(body.parameters, values, strict=True)), sizes)

    def is_singular(self, node: Node) -> bool:
        return True

    def reuses(self, node: Node) -> dict[int, int]:
        changed: dict[int, int] = node.params.body.changed
        return changed


SWITCH = Switch("switch")


def switch(
    index: Node,
    branches: Sequence[Sequence[Node]],
    bind: Mapping[Node, Node] | None = None,
    made: Collection[Node] = (),
    is_finished: bool = False,
) -> list[Node]:
    """The results of the branch that `index` names.

    A branch's work may never be due. That work is the nodes in `made`, and all that depends on the
    variables to which `bind` gives values.
    """
    if (known := uniform_value(index)) is not None:
        return substitute(branches[known], bind or {})
    outputs, bind = _with_broadcasts([y for each in branches for y in each], bind or {})
    # To pick a result of what was finished before is no reason to run that again.
    made = {x for x in made if x.op is not RESULT or x.operands[0] in made}
    inside, width = {*made, *dependents(outputs, bind)}, len(branches[0])
    found = outputs[:width]
    own = [i for i, y in enumerate(found) if y in inside or len(set(outputs[i::width])) > 1]
    if own:
        outputs = [outputs[start + i] for start in range(0, len(outputs), width) for i in own]
        if not is_finished:
            outputs, inside = keep_masks_inside(outputs, inside)
        inputs = [variable_like(index, "index"), *free_values(outputs, [], inside)]
        body = Branches.of(inputs, outputs, len(branches))
        chosen = results(SWITCH(index, *substitute(inputs[1:], bind), body=body))
    found = substitute([y for i, y in enumerate(found) if i not in own], bind)
    for place, position in enumerate(own):
        found.insert(position, chosen[place])
    return found


def _with_broadcasts(
    outputs: list[Node], bind: Mapping[Node, Node]
) -> tuple[list[Node], dict[Node, Node]]:
    """An operand has to be in memory, so a broadcast is made inside, from what it repeats."""
    cores, inner = {}, {}
    for variable, x in bind.items():
        if x.op is BROADCAST:
            core = variable_like(x.operands[0])
            cores[core], inner[variable] = x.operands[0], broadcast(core, *x.params)
        else:
            cores[variable] = x
    return substitute(outputs, inner), cores
