"""The checker of graphs. With GRAPHC_CHECK=1, as in the tests, it runs after every pass."""

import os
from collections.abc import Sequence

from graphc.ir.node import Node
from graphc.ir.ops.blockwise import Routine
from graphc.ir.ops.bodies import PARAMETER, Body
from graphc.ir.ops.leaves import VARIABLE
from graphc.ir.ops.loop import BUFFERED_LOOP, LoopBody
from graphc.ir.ops.tuples import PACK, RESULT
from graphc.ir.passes import as_a_pass, side_table
from graphc.ir.walk import topological, with_bodies
from graphc_runtime.sizes import Polynomial


class CheckError(AssertionError):
    """A fault of the compiler, not of the user."""


def is_checking() -> bool:
    return os.environ.get("GRAPHC_CHECK") == "1"


def check_pass(name: str, before: Sequence[Node], after: Sequence[Node]) -> None:
    """A pass must give a sound graph, whose outputs have the types that they had."""
    if list(before) != list(after) and is_checking():
        for old, new in zip(before, after, strict=True):
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                raise CheckError(f"{name} has made {new} of the output {old}.")
        check_graph(after, f"after {name}")


@as_a_pass()
def check_graph(outputs: Sequence[Node], when: str = "in the graph") -> None:
    checked = side_table("checked")  # nodes never change, so once is enough
    for node in with_bodies(x for x in topological(outputs) if x not in checked):
        if node not in checked and (fault := _fault(node)):
            raise CheckError(f"{node} {when}: {fault}.")
        checked[node] = True


def _fault(node: Node) -> str | None:
    op, operands = node.op, node.operands
    if type(node.params) is not op.Params:
        return f"its parameters are not a {op.Params.__qualname__}, but {node.params!r}"
    if op is PACK or any(bool(x.members) != (op is RESULT) for x in operands):
        return "a tuple must be a primitive's own, and be read only by `result`"
    for dtype, shape in node.members or [(node.dtype, node.shape)]:
        is_known = dtype.kind in "biuf" or op.is_pair
        if not is_known or type(shape) is not tuple or shape[: node.ndim] != node.shape:
            return f"{dtype} and {shape} are not a type that it can have"
    labels = op.axis_labels(node)
    if list(map(len, labels)) != [x.ndim for x in (*operands, node)]:
        return f"the labels {labels} do not fit its axes"
    arguments = op.arguments(node) if isinstance(op, Routine) else {}
    if wrong := {name: x for name, x in arguments.items() if type(x) not in (int, Polynomial)}:
        return f"a template's arguments must be integers or sizes, unlike {wrong}"
    if body := op.body(node):
        return _body_fault(node, body)
    return None


def _body_fault(node: Node, body: Body) -> str | None:
    free = {x for x in topological(body.outputs) if x.op is VARIABLE or x.op is PARAMETER}
    if outside := free.difference(body.parameters):
        return f"its body reads {outside}, which it does not take"
    wanted = [(x.dtype, x.shape) for x in body.parameters]
    if isinstance(body, LoopBody):
        carries, xs, constants = body.split(wanted)
        if carries != [(y.dtype, y.shape) for y in body.outputs[: body.carries]]:
            return "a step changes the type of a carry"
        if node.op is BUFFERED_LOOP:  # whose slots may be transposed
            carries = [(x.dtype, x.shape) for x in node.operands[: body.carries]]
        length = node.params.spec.length
        wanted = [*carries, *((dtype, (length, *shape)) for dtype, shape in xs), *constants]
    is_same = wanted == [(x.dtype, x.shape) for x in node.operands]
    return None if is_same else f"its body takes {body.parameters}, but is given {node.operands}"
