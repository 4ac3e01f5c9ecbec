"""The operands of the special functions that are not one of NumPy's kinds of ufunc."""

from typing import Any

from graphc import ir
from graphc.ir import Node
from graphc.tracing.operands import broadcast_together, promote
from graphc_runtime.dtypes import FLOAT32, FLOAT64


def floats(values: list[Any], name: str) -> list[Node]:
    """Promoted and broadcast together. Integers become float64."""
    nodes = broadcast_together(promote(values, name), name)
    return [x if x.dtype.kind == "f" else ir.cast(x, FLOAT64) for x in nodes]


def wide_floats(values: list[Any], name: str) -> list[Node]:
    """As for SciPy's ufuncs, which take whatever is not a float32 as a float64."""
    return [x if x.dtype == FLOAT32 else ir.cast(x, FLOAT64) for x in floats(values, name)]
