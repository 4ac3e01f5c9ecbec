"""What the functions of `linalg` share: their operands' checks, and their link to NumPy's."""

from collections.abc import Callable
from typing import Any, ParamSpec

from graphc import ir
from graphc.functions.decorators import operation
from graphc.ir import Node
from graphc.tracing.operands import common_size, to_node
from graphc.tracing.registry import FUNCTIONS
from graphc_runtime.dtypes import FLOAT32, FLOAT64
from graphc_runtime.errors import ShapeError
from graphc_runtime.sizes import Shape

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
    return x if x.dtype.kind in "fc" else ir.cast(x, FLOAT64)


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


def factors(routine: Callable[..., Node], a: Node, **params: Any) -> list[Node]:
    """The results of a routine of LAPACK's, which has nothing narrower than float32."""
    if a.dtype.kind == "c":
        return ir.results(routine(a, **params))
    wide = a if a.dtype == FLOAT64 else ir.cast(a, FLOAT32)
    return [ir.cast(x, a.dtype) for x in ir.results(routine(wide, **params))]


def right_sides(a: Node, b: Node, name: str) -> Node:
    """One in each row. `b` is one vector if it has one axis, and else has one in each column."""
    if not b.ndim or b.shape[-min(2, b.ndim)] != a.shape[-2]:
        raise ShapeError(
            f"{name}: {a.type} needs a right side of {a.shape[-2]} rows, got {b.type}."
        )
    return ir.stack([b], 0) if b.ndim == 1 else ir.swap_last(b)


def common_batch(a: Node, b: Node, name: str) -> Shape:
    shapes = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    sizes = [common_size(*pair) for pair in list(zip(*shapes, strict=True))[:-2]]
    if None in sizes:
        raise ShapeError(f"{name}: cannot broadcast the batches of {a.type} and {b.type}.")
    return tuple(size for size in sizes if size is not None)
