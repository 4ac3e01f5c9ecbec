"""What users see in a shape where a size is chosen at each call."""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.tracing.array import INTERNALS, Array, Method, needs_value, operate
from graphc.tracing.conditions import assume
from graphc_runtime.errors import RangeError, user_line
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Polynomial, Size, is_never_negative, product


def _size_operator(name: str, rule: Callable[[Any, Any], Size]) -> Method:
    """An operator that gives a size from sizes, and otherwise acts as on any Array."""

    def method(self: "NamedSize", other: Any) -> Any:
        if isinstance(other, NamedSize):
            return user_size(rule(self._size, other._size))
        if isinstance(other, int | np.integer):
            return user_size(rule(self._size, int(other)))
        return getattr(Array, name)(self, other)

    return method


def _quotient(a: Size, b: Size) -> Size:
    if b == 0:
        raise RangeError(f"size: {a} cannot be divided by zero.")
    return a // b


class NamedSize(Array):
    """A size that is chosen at each call. It serves in shapes, and elsewhere as a Python int."""

    __slots__ = ("_size",)

    def __init__(self, size: Polynomial) -> None:
        super().__init__(ir.size_value(size), weak=True)
        self._size = size

    def __repr__(self) -> str:
        return repr(self._size)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return repr(self) == other
        if isinstance(other, NamedSize) and self._size == other._size:
            return True
        return _SizeComparison.of(self, "equal", other)

    def __ne__(self, other: object) -> Any:
        if isinstance(other, str) or (self == other) is True:
            return not self == other
        return _SizeComparison.of(self, "not_equal", other)

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int and exponent >= 0:
            return user_size(product([self._size] * exponent))
        return super().__pow__(exponent)

    def __neg__(self) -> Any:
        return user_size(-self._size)

    def __deepcopy__(self, memo: Any = None) -> Array:
        return self

    __copy__ = __deepcopy__
    __str__ = __repr__  # not the listing that other Arrays print
    __add__ = __radd__ = __iadd__ = _size_operator("__add__", operator.add)
    __mul__ = __rmul__ = __imul__ = _size_operator("__mul__", operator.mul)
    __sub__ = __isub__ = _size_operator("__sub__", operator.sub)
    __rsub__ = _size_operator("__rsub__", lambda a, b: b - a)
    __floordiv__ = __ifloordiv__ = _size_operator("__floordiv__", _quotient)
    __rfloordiv__ = _size_operator("__rfloordiv__", lambda a, b: _quotient(b, a))
    __mod__ = __imod__ = _size_operator("__mod__", lambda a, b: a - _quotient(a, b) * b)
    # A set or a dict would not find it among the integers, and could not be asked to check that.
    __hash__ = needs_value("hash", "compare it with `==`, or use `str` of it as the key")
    __array__ = __index__ = __int__ = __float__ = needs_value(
        "size", "give it to graphc's functions (`gc.zeros`, `gc.arange`, `gc.sqrt`) or `math.prod`"
    )


class _SizeComparison(Array):
    """`n == 3`. In a graph it is decided at each call. Python, which cannot wait for that, is told
    that the sizes differ, and a call in which they do not is refused."""

    __slots__ = ("_sides", "_truth")
    _sides: tuple[Size, Size]
    _truth: bool

    @classmethod
    def of(cls, size: NamedSize, name: str, other: Any) -> Any:
        comparison = operate(name, size, other)
        if not isinstance(other, int | np.integer | NamedSize):
            return comparison
        result = cls(comparison._node, weak=True)
        result._sides = size._size, other._size if isinstance(other, NamedSize) else int(other)
        result._truth = name == "not_equal"
        return result

    def __bool__(self) -> bool:
        a, b = self._sides
        need = (
            f"size: Python took a branch for {a} != {b}, which only `gc.where`, `gc.cond` or fixed "
            "sizes can leave open"
        )
        if is_never_negative(a - b - 1) or is_never_negative(b - a - 1):
            return self._truth
        assume([Assumption((a - b) * (a - b) - 1, need, user_line())])
        return self._truth


def user_size(size: Size) -> Any:
    return size if isinstance(size, int) else NamedSize(size)


INTERNALS["size"] = user_size
numbers.Integral.register(NamedSize)
