"""A linear map applied to every unit array at once, as one batch."""

from collections.abc import Callable

from graphc import ir
from graphc.derive.batching import batch
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL
from graphc_runtime.sizes import product

UnitMap = Callable[[Node], list[Node]]


def over_basis(like: Node, apply: UnitMap) -> list[Node]:
    """The results for each unit array of `like`'s type, with `like`'s axes in front."""
    return [ir.reshape(y, like.shape + y.shape[1:]) for y in stacked_over_basis(like, apply)]


def stacked_over_basis(like: Node, apply: UnitMap, discards: bool = True) -> list[Node]:
    """The same along one first axis. With `discards`, a unit array's zeros count as discarded."""
    count = product(like.shape)
    if count == 1:  # a constant direction, so that nested derivatives share their nodes
        return [ir.stack([y], 0) for y in apply(ir.full_like(like, 1))]
    rows, columns = (ir.broadcast(ir.iota(count), (count, count), [axis]) for axis in (0, 1))
    basis = ir.reshape(ir.EQUAL(rows, columns), (count, *like.shape))
    is_one = ir.variable("unit", BOOL, like.shape)
    unit = ir.keep(is_one, ir.full_like(like, 1)) if discards else ir.cast(is_one, like.dtype)
    return batch(apply(unit), {is_one: basis}, count)
