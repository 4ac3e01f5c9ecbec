"""Loop fission: one value of a scan's body is computed for all steps first, by a scan of its own.

A total over the rows can then be joined between the two scans, as it cannot be within a step.
"""

from graphc import ir
from graphc.ir import Node


def computed_ahead(loop: Node, value: Node, reader: Node) -> list[Node] | None:
    """The loop's results, from a loop that is handed `value` at each step. None if there is no
    such loop, because the steps are not known or a later `value` depends on `reader`."""
    body, spec = loop.params
    needed = _needed_for(value, body)
    if spec.predicated or reader in needed:
        return None
    initial, arrays, whole = body.split(loop.operands)
    kept = [i for i in range(body.carries) if body.parameters[i] in needed]
    others = body.parameters[body.carries :]

    def ahead(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        parameters = [*(body.parameters[i] for i in kept), *others]
        given = dict(zip(parameters, (*carries, *rows, *whole), strict=True))
        *following, stacked = ir.substitute([*(body.outputs[i] for i in kept), value], given)
        return following, [stacked]

    def behind(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        given = dict(zip(body.parameters, (*carries, *rows[1:], *whole), strict=True))
        outputs = ir.substitute(body.outputs, given | {value: rows[0]})
        return outputs[: body.carries], outputs[body.carries :]

    body.claim()
    _, values = ir.loop(spec, ahead, [initial[i] for i in kept], arrays, is_finished=True)
    lasts, stacks = ir.loop(spec, behind, initial, [*values, *arrays], is_finished=True)
    return [ir.inherit_origin(x, loop) for x in (*lasts, *stacks)]


def _needed_for(value: Node, body: ir.LoopBody) -> set[Node]:
    """The nodes of the body on which `value` depends, in its own step or in earlier ones."""
    needed: set[Node] = set()
    carried = list(zip(body.parameters[: body.carries], body.outputs, strict=False))
    while len(more := ir.topological([value, *(y for x, y in carried if x in needed)])) > len(
        needed
    ):
        needed = set(more)
    return needed
