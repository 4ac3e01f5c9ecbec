"""The NumPy evaluator: the meaning of a graph, against which every other target is tested."""

from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from graphc.ir.leaves import VARIABLE
from graphc.ir.loops import with_bodies
from graphc.ir.node import Node
from graphc.ir.walk import assumptions, finish, topological
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import OutOfMemoryError
from graphc_runtime.sizes import Polynomial


def is_computable(outputs: Sequence[Node], variables: Container[Node] = ()) -> bool:
    """Whether the graph is free of named sizes, and of all variables but the given ones."""
    return not any(
        (node.op is VARIABLE and node not in variables)
        or any(isinstance(size, Polynomial) for size in (*node.shape, *node.params))
        for node in with_bodies(topological(outputs))
    )


def compute(outputs: Sequence[Node]) -> list[Data]:
    """The values of a graph whose variables all have values of their own."""
    for assumption in assumptions(topological(outputs)):
        assumption.check({})
    return evaluate(finish(outputs), {}, {})


def evaluate(
    outputs: Sequence[Node], arguments: Mapping[Node, Data], sizes: Mapping[str, int]
) -> list[Data]:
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
        arguments: Mapping[Node, Data],
        sizes: Mapping[str, int],
        after_each: Callable[[], None] | None = None,
    ) -> list[Data]:
        values = dict(arguments)
        for node in order:
            if node not in values:
                value = node.op.evaluate(node, [values[x] for x in node.operands], sizes)
                values[node] = value if node.op.gives_several else np.asarray(value, node.dtype)
                if after_each and node.operands:
                    after_each()
            for operand in node.operands:
                if last_use[operand] is node:
                    values.pop(operand, None)
        return [values[output] for output in outputs]

    return run
