"""Calls for tests of what comes after tracing."""

import graphc as gc
from graphc import ir


def shared(f):
    """Each of its calls is a `call`, however few they are. It takes one set of types."""
    known = []

    def call(*arrays):
        if not known:
            inputs = [gc.input(f"in{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
            variables = [x._node for x in inputs]
            known.extend([variables, ir.outlined(f.__name__, [f(*inputs)._node], variables)])
        variables, outputs = known
        values = {variable: x._node for variable, x in zip(variables, arrays, strict=True)}
        return gc.Array(*ir.substitute(outputs, values))

    return call
