"""Activations, and labels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import derive, ir
from graphc.functions.creation import arange
from graphc.functions.decorators import from_operations
from graphc.functions.elementwise import Function, expm1, greater, multiply, ufunc, where
from graphc.ir import Node
from graphc.tracing import Array, to_node
from graphc.tracing.operands import to_shape
from graphc_runtime.dtypes import DTYPES
from graphc_runtime.errors import DTypeError

SATURATED = 800  # beyond this every gate is exactly 0 or 1, and its derivatives are 0
_SMALL = [dtype for dtype in DTYPES if dtype.kind != "f" and dtype.itemsize < 4]


def _floats(operands: list[Any]) -> list[Any]:
    """Integers as float64, where NumPy's own functions would take bytes as float16."""
    return [multiply(x, 1.0) if getattr(x, "dtype", None) in _SMALL else x for x in operands]


def _gated(name: str, gate: Callable[[Node], Node]) -> Function:
    """`x * gate(x)`, in which no zero of the gate's meets an infinite `x`."""

    def formula(orders: ir.Orders, x: Node) -> Node:
        bounded, variable = ir.clamp(x, SATURATED), ir.variable_like(x, "x")
        if orders == (0,):
            return ir.MULTIPLY(ir.MAXIMUM(x, ir.full_like(x, -SATURATED)), gate(bounded))
        slopes = [ir.MULTIPLY(variable, gate(variable))]
        for _ in range(orders[0]):
            slopes = derive.tangents(slopes, {variable: ir.full_like(x, 1)})
        return ir.substitute(slopes, {variable: bounded})[0]

    return ufunc(np.exp, ir.Derivatives(name, formula, saturating=True), name, prepare=_floats)


def _tanh_gate(x: Node) -> Node:
    # (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel.
    cubic = ir.combine([(1, x), (0.044715, ir.integer_power(x, 3))])
    return ir.SIGMOID(ir.times(math.sqrt(8 / math.pi), cubic))


_silu, _gelu = _gated("silu", ir.SIGMOID), _gated("gelu", ir.NDTR)
_tanh_gelu = _gated("gelu", _tanh_gate)


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """`x` where it is positive, else `negative_slope * x`."""
    return where(greater(x, 0), x, multiply(negative_slope, x))


def elu(x: Any, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return where(greater(x, 0), x, multiply(alpha, expm1(*_floats([x]))))


def gelu(x: Any, approximate: bool = False) -> Any:
    """`x` times the normal distribution function, or times its usual approximation by `tanh`."""
    return (_tanh_gelu if approximate else _gelu)(x)


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`."""
    return _silu(x)


@from_operations
def one_hot(labels: Any, classes: Any, dtype: Any = np.float64) -> Any:
    """A new last axis of `classes` entries, which is 1 at each label and else 0."""
    return (checked_labels(labels, classes, "one_hot")[..., None] == arange(classes)).astype(dtype)


def checked_labels(labels: Any, classes: Any, name: str) -> Array:
    """The labels; a call fails, in this name, if one is negative or too large."""
    node = to_node(labels, name)
    if node.dtype.kind not in "iu":
        raise DTypeError(f"{name}: expected integers as labels, got {node.type}.")
    return Array(ir.check_index(node, to_shape((classes,), name)[0], name))
