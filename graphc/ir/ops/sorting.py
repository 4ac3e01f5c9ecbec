"""Argsort, from which sorting and quantiles are made."""

from typing import Any

import numpy as np

from graphc.ir.node import Node, Operands, Sizes
from graphc.ir.ops.blockwise import Routine
from graphc.ir.types import ArrayType, Type
from graphc_runtime.dtypes import INT64, Data


class Argsort(Routine):
    """Along the last axis: stable, with NaN last."""

    block_axes = 1
    unsigned = "compares"

    def infer(self, operands: Operands, params: Any) -> Type:
        assert operands[0].dtype.kind != "b"
        return INT64, operands[0].shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return np.argsort(values[0], kind="stable")

    def scratch(self, node: Node) -> dict[str, ArrayType]:
        n = node.shape[-1]
        return {"numbers": (node.operands[0].dtype, (2 * n,)), "indices": (INT64, (n,))}


ARGSORT = Argsort("argsort")
