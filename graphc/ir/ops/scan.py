"""The parallel scan, which stands for a long recurrence on a GPU."""

from typing import Any, NamedTuple

from graphc.ir.node import Node, Operands
from graphc.ir.ops.blockwise import Routine
from graphc.ir.types import Type
from graphc_runtime.sizes import Size


class Scan(Routine):
    """The recurrence along each of some rows of `n` entries, which lie end to end in one vector.

    Its operands are the factors, unless they are all 1, and the terms, unless they are all 0.
    """

    class Params(NamedTuple):
        n: Size
        first: int
        backward: bool
        scales: bool  # whether it has factors
        adds: bool  # and terms

    block_axes = 1
    is_listed = folds = False
    unsigned = "wraps"

    def infer(self, operands: Operands, params: Any) -> Type:
        assert len(operands) == params.scales + params.adds and operands[0].ndim == 1
        return operands[0].dtype, operands[0].shape

    def operations(self, node: Node) -> Size:
        return len(node.operands) * node.shape[0]


SCAN = Scan("scan")
