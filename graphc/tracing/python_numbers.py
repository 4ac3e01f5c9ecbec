"""Python's own arithmetic, for Arrays that stand for Python numbers.

A Python integer has no width, but its Array has 64 bits. Whatever would not fit them, or would not
be an integer, is an error of the call.
"""

from collections.abc import Callable
from typing import Any

from graphc import ir
from graphc.ir import Node
from graphc.tracing.array import INTERNALS, Array, find
from graphc.tracing.operands import to_node
from graphc_runtime.dtypes import BOOL, FLOAT64, INT64

# The same operations on floats, which do not wrap.
_UNBOUNDED: dict[str, Callable[..., Node]] = {
    "add": ir.ADD,
    "subtract": ir.SUBTRACT,
    "multiply": ir.MULTIPLY,
    "negative": ir.NEGATIVE,
    "absolute": ir.ABSOLUTE,
    "power": ir.power,
    "floor_divide": ir.DIVIDE,
    "left_shift": lambda x, count: ir.MULTIPLY(x, ir.EXP2(count)),
}
_NEGATIVE_SHIFT = "a Python integer cannot be shifted by a negative count"
# What each operation cannot take as its second operand.
_UNDEFINED = {
    "floor_divide": (ir.EQUAL, "a Python integer cannot be divided by zero"),
    "remainder": (ir.EQUAL, "a Python integer cannot be divided by zero"),
    "left_shift": (ir.LESS, _NEGATIVE_SHIFT),
    "right_shift": (ir.LESS, _NEGATIVE_SHIFT),
}


def python_operator(name: str, *operands: Any) -> Array:
    if name == "power" and type(operands[1]) is int and operands[1] < 0:
        operands = (operands[0], float(operands[1]))
    if not name.startswith(("bitwise", "invert")):
        operands = tuple(map(_as_number, operands))
    result = find(name)(*operands)._node
    if result.dtype == INT64:
        result = _checked(name, result, [to_node(x, name, INT64) for x in operands])
    return Array(result, weak=True)


def python_round(x: Array) -> Array:
    """`round(x)`, which is a Python integer."""
    whole = x.round()._node
    result = ir.cast(whole, INT64)
    if whole.dtype != INT64 and not whole.shape:
        size = ir.ABSOLUTE(ir.cast(whole, FLOAT64))
        is_outside = ir.NOT(ir.LESS(size, ir.full_like(size, 2.0**63)))
        result = ir.unless(is_outside, result, "round: the result must be an integer of 64 bits")
    return Array(result, weak=not result.shape)


def _as_number(x: Any) -> Any:
    is_bool = isinstance(x, Array) and x.dtype == BOOL
    return Array(ir.cast(x._node, INT64), weak=True) if is_bool else x


def _checked(name: str, result: Node, operands: list[Node]) -> Node:
    checked = result
    if name in _UNDEFINED:
        compare, why = _UNDEFINED[name]
        checked = ir.unless(compare(operands[1], ir.zeros_like(result)), checked, f"{name}: {why}")
    is_plain_division = name == "floor_divide" and ir.uniform_value(operands[1]) not in (None, -1)
    if name not in _UNBOUNDED or is_plain_division:
        return checked
    # A result that has wrapped is off by a multiple of 2**64, and one that has not by a rounding.
    wrapped, *floats = (ir.cast(x, FLOAT64) for x in (checked, *operands))
    error = ir.ABSOLUTE(ir.SUBTRACT(_UNBOUNDED[name](*floats), wrapped))
    problem = f"{name}: a Python integer must fit in 64 bits here; make an operand a float"
    return ir.unless(ir.LESS(ir.full_like(error, 2.0**62), error), checked, problem)


INTERNALS.update(python_operator=python_operator, python_round=python_round)
