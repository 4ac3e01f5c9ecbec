"""The call of a body that many places share, so that it is derived and lowered once."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from graphc.ir.evaluator import evaluator_of
from graphc.ir.node import Kind, Node, Operands, Sizes
from graphc.ir.ops.bodies import Body, WithBody, free_values, keep_masks_inside
from graphc.ir.ops.layout import unbroadcast
from graphc.ir.ops.tuples import PACK, results
from graphc.ir.types import TupleType, Type
from graphc.ir.walk import dependents, rewrite, substitute
from graphc_runtime.dtypes import Data


class Call(WithBody):
    class Params(NamedTuple):
        body: Body
        name: str  # of the user's function
        is_checkpoint: bool = False  # whether it stays a call if that saves memory

    kind = Kind.CALL

    def infer(self, operands: Operands, params: Any) -> Type:
        return TupleType(tuple((y.dtype, y.shape) for y in params.body.outputs))

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        body = node.params.body
        return evaluator_of(body.outputs)(dict(zip(body.parameters, values, strict=True)), sizes)


CALL = Call("call")


def outlined(
    name: str,
    outputs: Sequence[Node],
    variables: Collection[Node],
    is_finished: bool = False,
    is_checkpoint: bool = False,
) -> list[Node]:
    """The same values, with all that depends on the variables in one call. Substituting for them
    then makes another call of the same body."""
    outputs, inside = list(outputs), set(dependents(outputs, variables))
    if not is_finished:
        outputs, inside = keep_masks_inside(outputs, inside)
    cores = [x for x in dict.fromkeys(unbroadcast(y)[0] for y in outputs) if x in inside]
    if not cores:
        return outputs
    inputs = free_values(cores, [], inside)
    call = CALL(*inputs, body=Body.of(inputs, cores), name=name, is_checkpoint=is_checkpoint)
    return substitute(outputs, dict(zip(cores, results(call), strict=True)))


def outlined_like(
    call: Node,
    outputs: Sequence[Node],
    variables: Collection[Node],
    suffix: str = "",
    is_finished: bool = False,
) -> list[Node]:
    """`outlined`, for what has been made of the body of a call."""
    _, name, is_checkpoint = call.params
    return outlined(name + suffix, outputs, variables, is_finished, is_checkpoint)


def inlined(call: Node) -> Node:
    return PACK(*call.params.body.at(call.operands))


def inline(outputs: Sequence[Node], bodies: Collection[Body]) -> list[Node]:
    """The same values, with each call of these bodies inlined."""
    return rewrite(outputs, lambda x: inlined(x) if x.op.body(x) in bodies else None)
