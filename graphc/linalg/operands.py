"""What the functions of `linalg` share: their operands' checks, and their link to NumPy's."""

from collections.abc import Callable
from typing import Any, ParamSpec

from graphc import ir
from graphc.functions.decorators import operation
from graphc.ir import Node
from graphc.tracing.operands import to_node
from graphc.tracing.registry import FUNCTIONS
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import ShapeError

P = ParamSpec("P")


def dispatched(function: Callable[P, Any]) -> Callable[P, Any]:
    """Have the function of the same name in `numpy.linalg` call this one."""
    FUNCTIONS[f"linalg.{function.__name__}"] = function
    return function


def linalg_operation(build: Callable[P, Node]) -> Callable[P, Any]:
    """A private builder packs several results; its `dispatched` namesake then takes its place."""
    name = build.__name__.lstrip("_")
    function = operation(build, f"linalg.{name}")
    function.__name__ = function.__qualname__ = name
    return function


def floating(value: Any, name: str) -> Node:
    x = to_node(value, name)
    return x if x.dtype.kind == "f" else ir.cast(x, FLOAT64)


def matrices(value: Any, name: str) -> Node:
    a = floating(value, name)
    if a.ndim < 2:
        raise ShapeError(f"{name}: expected matrices in the last two axes, got {a.type}.")
    return a


def square(value: Any, name: str) -> Node:
    a = floating(value, name)
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise ShapeError(f"{name}: expected square matrices in the last two axes, got {a.type}.")
    return a
