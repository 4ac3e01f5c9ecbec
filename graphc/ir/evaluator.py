"""The NumPy evaluator: the meaning of a graph, against which every other target is tested."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.ir.node import Node, Sizes
from graphc.ir.walk import topological
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OutOfMemoryError


def evaluate(outputs: Sequence[Node], arguments: Mapping[Node, Data], sizes: Sizes) -> list[Data]:
    """Fresh arrays with the values of a finished graph."""
    try:
        with np.errstate(all="ignore"):
            return [np.array(x, order="C") for x in evaluator_of(outputs)(arguments, sizes)]
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from None


def evaluator_of(outputs: Sequence[Node]) -> Callable[..., list[Data]]:
    """The function of arguments and sizes that gives the outputs' values, which may be views."""
    order = topological(outputs)
    last_use = {operand: node for node in order for operand in node.operands}
    last_use.update((output, output) for output in outputs)

    def run(
        arguments: Mapping[Node, Data], sizes: Sizes, after_each: Callable[[], None] | None = None
    ) -> list[Data]:
        values = dict(arguments)
        for node in order:
            if node not in values:
                value = node.op.evaluate(node, [values[x] for x in node.operands], sizes)
                values[node] = _typed(value, node)
                if after_each and node.operands:
                    after_each()
            for operand in node.operands:
                if last_use[operand] is node:
                    values.pop(operand, None)
        return [values[output] for output in outputs]

    return run


def _typed(value: Any, node: Node) -> Any:
    if not node.members:
        return np.asarray(value, node.dtype)
    return [np.asarray(x, dtype) for x, (dtype, _) in zip(value, node.members, strict=True)]
