"""A hash of all that a finished graph says, which is the same in every process."""

import dataclasses
import hashlib
import time
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from graphc.ir.node import Node, Primitive
from graphc.ir.ops.bodies import Body
from graphc.ir.ops.leaves import Contents, Declaration
from graphc.ir.origins import current_origins
from graphc.ir.walk import topological
from graphc_runtime.errors import Origin
from graphc_runtime.sizes import Polynomial

IMPORTED_AT = time.time()  # a file of graphc's that changed later may not be the one that runs
_SPELLED_BY_REPR = (int, float, str, bytes, type(None), Enum, Primitive, Contents, Declaration)


def digest(inputs: Sequence[Node], outputs: Sequence[Node], facts: Any) -> str:
    """It covers the lines of checks and loops, which errors name, and any other `facts`."""
    bodies: dict[int, str] = {}

    def of_graph(ends: Sequence[Node], origins: Mapping[Node, Origin]) -> str:
        numbers: dict[Node, int] = {}
        lines = []
        for node in topological(ends):
            numbers[node] = len(numbers)
            line = origins.get(node) if node.op.body(node) else None
            lines.append((node.op, [numbers[x] for x in node.operands], plain((node.params, line))))
        return _hashed((lines, [numbers[x] for x in ends]))

    def plain(value: Any) -> Any:
        if isinstance(value, _SPELLED_BY_REPR):
            return value
        if isinstance(value, tuple | list):  # the `repr` of a record may leave fields out
            return list(map(plain, value))
        if isinstance(value, np.dtype | np.generic):
            return repr(value)
        if isinstance(value, Polynomial):
            return {"terms": sorted(repr(plain(term)) for term in value.terms.items())}
        if not isinstance(value, Body):
            raise TypeError(f"a finished graph holds {type(value).__name__}, which has no digest.")
        if id(value) not in bodies:
            counts = (getattr(value, x.name) for x in dataclasses.fields(value)[3:])
            graph = of_graph([*value.parameters, *value.outputs], value.origins)
            bodies[id(value)] = repr((graph, len(value.parameters), *counts))
        return bodies[id(value)]

    return _hashed((of_graph([*inputs, *outputs], current_origins()), len(inputs), plain(facts)))


def _hashed(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
