"""Looking at values inside compiled code."""

from typing import Any

from graphc import ir
from graphc.functions.decorators import possible_alias
from graphc.tracing import Array, is_tracing, is_weak, to_node
from graphc_runtime.dtypes import as_data
from graphc_runtime.errors import ArgumentError
from graphc_runtime.trees import flatten

__all__ = ["debug_print"]


def debug_print(label: str, x: Any) -> Any:
    """`x`, an array or a tree of them, which is printed each time that it is computed.

    Use the result in place of `x`: what no output needs is not computed, and so not printed.
    """
    if not isinstance(label, str):
        raise ArgumentError(
            f"debug_print: expected a string as the label, got {type(label).__name__}."
        )
    leaves, structure = flatten(x)
    return structure.build(list(map(_printed, structure.paths(label), leaves)))


def _printed(label: str, x: Any) -> Any:
    if not (is_tracing() or isinstance(x, Array)):
        ir.print_line(label, as_data(x, "debug_print"))
        return x
    node = to_node(x, "debug_print")
    result = Array(ir.DEBUG_PRINT(node, ir.CONSOLE, label=label, dtype=node.dtype), is_weak(x))
    return possible_alias(result, x) if isinstance(x, Array) and x.ndim else result
