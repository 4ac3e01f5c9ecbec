"""Printing a value as it is computed."""

from typing import Any, NamedTuple

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.blockwise import ROUTINE_COST, Routine
from graphc.ir.ops.elementwise import cast
from graphc.ir.ops.leaves import constant, size_value
from graphc.ir.ops.slicing import stack
from graphc.ir.types import Type
from graphc_runtime.dtypes import BOOL, INT32, Data, DType
from graphc_runtime.sizes import Size, product

# An array of more than so many elements is shown by so many at each end.
MOST_SHOWN, SHOWN_AT_ENDS = 64, 4


class DebugPrint(Primitive):
    """Its first operand's value. Computing it prints a line. The second operand is `CONSOLE`."""

    class Params(NamedTuple):
        label: str
        dtype: DType  # the user's, since the operand's may become a carrier

    piecewise_linear = True
    unsigned = "wraps"
    prints = True
    folds = False

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, operands[0].shape

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        print_line(node.params.label, values[0].astype(node.params.dtype, copy=False))
        return values[0]

    def may_fail(self, node: Node) -> bool:
        return True  # like an error, the line must not come from work that was never due

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        return tangents[0]

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply([operands[0], node.operands[1]], node.params)

    def mask_sources(self, node: Node) -> Operands:
        return self.differentiable_operands(node)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0]

    def legalise(self, node: Node) -> Node | None:
        (x, _), (label, dtype) = node.operands, node.params
        text = constant(np.frombuffer(_heading(label).encode(), np.uint8))
        # How many elements each axis spans with those after it, and last a 1.
        spans = stack([size_value(product(x.shape[axis:])) for axis in range(x.ndim + 1)], 0)
        numbers = cast(x, INT32) if x.dtype == BOOL else x
        return cast(_PRINT_ARRAY(numbers, text, spans, form=_form(dtype)), x.dtype)


class _Console(Primitive):
    """A zero that does not fold until the graph is finished."""

    transparent = True
    folds = False

    def infer(self, operands: Operands, params: Any) -> Type:
        return INT32, ()


class _PrintArray(Routine):
    """`DebugPrint` for kernels, with the label and the shape as operands."""

    class Params(NamedTuple):
        form: int

    block_axes = 0
    folds = is_listed = False

    def infer(self, operands: Operands, params: Any) -> Type:
        return operands[0].dtype, operands[0].shape

    def batch_axes(self, node: Node) -> int:
        return 0

    def may_fail(self, node: Node) -> bool:
        return True

    def cost_of(self, node: Node) -> int:
        return ROUTINE_COST

    def arguments(self, node: Node) -> dict[str, Size]:
        x, text, _ = node.operands
        limits = {"most": MOST_SHOWN, "ends": SHOWN_AT_ENDS}
        return {"length": text.shape[0], "rank": x.ndim, "form": node.params.form, **limits}


DEBUG_PRINT = DebugPrint("debug_print")
_PRINT_ARRAY = _PrintArray("print_array")
# A body takes this as a parameter, so even the print of a constant cannot leave its branch.
CONSOLE = _Console("console")(constant(0, INT32))


def print_line(label: str, x: Data) -> None:
    """The line that the templates print too."""
    if x.size > MOST_SHOWN:
        first, last = (map(_spelled, x.flat[at]) for at in np.s_[:SHOWN_AT_ENDS, -SHOWN_AT_ENDS:])
        shape = ", ".join(map(str, x.shape))
        text = f"[{', '.join([*first, '...', *last])}] of shape [{shape}]"
    else:
        text = _spelled(x) if x.size else "[]"
    print(_heading(label) + text, flush=True)


def _heading(label: str) -> str:
    return f"{label}: ".encode(errors="backslashreplace").decode()


def _spelled(x: Any) -> str:
    if x.ndim:
        return f"[{', '.join(map(_spelled, x))}]"
    return f"{x.item():.{_form(x.dtype)}g}" if x.dtype.kind == "f" else str(x)


def _form(dtype: DType) -> int:
    """How to spell a number: a float's significant digits, or else the letter of its kind."""
    return min(np.finfo(dtype).precision + 1, 8) if dtype.kind == "f" else ord(dtype.kind)
