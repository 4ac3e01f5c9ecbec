"""Python's own arithmetic, for Arrays that stand for Python numbers.

A Python integer has no width, but its Array has 64 bits. Whatever would not fit them, or would not
be an integer, is an error of the call.
"""

from collections.abc import Callable

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import FLOAT64, INT64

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


def checked_rounding(whole: Node) -> Node:
    """A rounded number as the integer that Python's `round` gives."""
    result = ir.cast(whole, INT64)
    if whole.dtype != INT64 and not whole.shape:
        size = ir.ABSOLUTE(ir.cast(whole, FLOAT64))
        is_outside = ir.NOT(ir.LESS(size, ir.full_like(size, 2.0**63)))
        result = ir.fail_if(is_outside, result, "round: the result must be an integer of 64 bits")
    return result


def checked_integer(name: str, result: Node, operands: list[Node]) -> Node:
    """NumPy's result of an operator on integers, where it is also Python's."""
    checked = result
    if name in _UNDEFINED:
        compare, why = _UNDEFINED[name]
        checked = ir.fail_if(compare(operands[1], ir.zeros_like(result)), checked, f"{name}: {why}")
    is_plain_division = name == "floor_divide" and ir.uniform_value(operands[1]) not in (None, -1)
    if name not in _UNBOUNDED or is_plain_division:
        return checked
    problem = f"{name}: a Python integer must fit in 64 bits here; make an operand a float"
    if name in ("add", "subtract"):  # a sum has wrapped if its sign is that of neither term
        total, a, b = (result, *operands) if name == "add" else (operands[0], result, operands[1])
        signs = ir.AND(ir.XOR(total, a), ir.XOR(total, b))
        return ir.fail_if(ir.LESS(signs, ir.zeros_like(signs)), result, problem)
    # A result that has wrapped is off by a multiple of 2**64, and one that has not by a rounding.
    wrapped, *floats = (ir.cast(x, FLOAT64) for x in (checked, *operands))
    error = ir.ABSOLUTE(ir.SUBTRACT(_UNBOUNDED[name](*floats), wrapped))
    return ir.fail_if(ir.LESS(ir.full_like(error, 2.0**62), error), checked, problem)
