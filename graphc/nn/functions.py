"""Activations, and labels."""

import math
from typing import Any

import numpy as np

from graphc import ir
from graphc.arrays import Array, to_node
from graphc.arrays.creation import arange
from graphc.arrays.elementwise import add, expm1, greater, multiply, power, sigmoid, where
from graphc.arrays.library import composite
from graphc.arrays.operands import to_shape
from graphc.special import ndtr
from graphc_runtime.errors import DTypeError


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """`x` where it is positive, else `negative_slope * x`."""
    return where(greater(x, 0), x, multiply(negative_slope, x))


def elu(x: Any, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return where(greater(x, 0), x, multiply(alpha, expm1(x)))


def gelu(x: Any, approximate: bool = False) -> Any:
    """`x` times the normal distribution function, or times its usual approximation by `tanh`."""
    if approximate:  # (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel
        return multiply(x, sigmoid(math.sqrt(8 / math.pi) * add(x, 0.044715 * power(x, 3))))
    return multiply(x, ndtr(x))


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`."""
    return multiply(x, sigmoid(x))


@composite
def one_hot(labels: Any, classes: Any, dtype: Any = np.float64) -> Any:
    """A new last axis of `classes` entries, which is 1 at each label and else 0."""
    return (checked_labels(labels, classes, "one_hot")[..., None] == arange(classes)).astype(dtype)


def checked_labels(labels: Any, classes: Any, name: str) -> Array:
    """The labels; a call fails, in this name, if one is negative or too large."""
    node = to_node(labels, name)
    if node.dtype.kind != "i":
        raise DTypeError(f"{name}: expected integers as labels, got {node.type}.")
    return Array(ir.check_index(node, to_shape((classes,), name)[0], name))
