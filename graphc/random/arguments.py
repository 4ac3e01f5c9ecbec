"""The arguments that draws have in common: a dtype, parameters, and the shape that these fill."""

from typing import Any

from graphc import ir
from graphc.tracing.array import Array
from graphc.tracing.operands import common_shape, expand, to_node, to_shape
from graphc_runtime.dtypes import FLOAT64, DType, to_dtype
from graphc_runtime.errors import DTypeError
from graphc_runtime.sizes import Shape


def dtype_of(dtype: Any, kinds: str, name: str) -> DType:
    """A dtype of one of these kinds. By default, the first kind in 64 bits."""
    found = to_dtype(f"{kinds[0]}8" if dtype is None else dtype, name)
    if found.kind not in kinds:
        wanted = {"f": "a floating", "i": "an integer", "u": "an unsigned"}[kinds[0]]
        raise DTypeError(f"{name}: expected {wanted} dtype, got {found}.")
    return found


def real(value: Any, name: str, dtype: DType = FLOAT64) -> Any:
    node = to_node(value, name)
    if node.dtype.kind not in "biuf":
        raise DTypeError(f"{name}: expected real numbers, got {node.type}.")
    return Array(ir.cast(node, dtype))


def shape_of(shape: Any, name: str, *parameters: Any) -> Shape:
    """The shape that was asked for, to which the parameters must broadcast; or else theirs."""
    found = common_shape(parameters, name) if shape is None else to_shape(shape, name)
    for parameter in parameters:
        expand(parameter._node, found, name)
    return found
