"""The NumPy evaluator: the meaning of a graph, against which every other target is tested."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphc.ir.node import Node, Sizes
from graphc.ir.walk import topological
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OutOfMemoryError

_FLUSHES = ContextVar("flushes", default=False)  # which the evaluators of bodies see too


def evaluate(
    outputs: Sequence[Node], arguments: Mapping[Node, Data], sizes: Sizes, flushes: bool = False
) -> list[Data]:
    """Fresh arrays with the values of a finished graph.

    If it `flushes`, subnormals are zero in the operands and results of all but views.
    """
    token = _FLUSHES.set(flushes)
    try:
        with np.errstate(all="ignore"):
            return [np.array(x, order="C") for x in evaluator_of(outputs)(arguments, sizes)]
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from None
    finally:
        _FLUSHES.reset(token)


Evaluator = Callable[..., list[Data]]


def evaluator_of(outputs: Sequence[Node]) -> Evaluator:
    """The function of arguments and sizes that gives the outputs' values, which may be views."""
    order = topological(outputs)
    last_use = {operand: node for node in order for operand in node.operands}
    last_use.update((output, output) for output in outputs)

    def run(
        arguments: Mapping[Node, Data], sizes: Sizes, after_each: Callable[[], None] | None = None
    ) -> list[Data]:
        values, flushes = dict(arguments), _FLUSHES.get()
        for node in order:
            if node not in values:
                operands = [values[x] for x in node.operands]
                if flushes and operands and not node.op.is_view(node):
                    value = node.op.evaluate(node, _flushed(operands), sizes)
                    values[node] = _flushed(_typed(value, node))
                else:
                    values[node] = _typed(node.op.evaluate(node, operands, sizes), node)
                if after_each and node.operands:
                    after_each()
            for operand in node.operands:
                if last_use[operand] is node:
                    values.pop(operand, None)
        return [values[output] for output in outputs]

    return run


def _flushed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_flushed, value))
    if value.dtype not in (np.float32, np.float64):
        return value
    return np.where(abs(value) < np.finfo(value.dtype).tiny, value * 0, value)


def _typed(value: Any, node: Node) -> Any:
    if not node.members:
        return np.asarray(value, node.dtype)
    return [np.asarray(x, dtype) for x, (dtype, _) in zip(value, node.members, strict=True)]
