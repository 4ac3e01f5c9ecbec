"""What users see in a shape where a size is chosen at each call."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.arrays.array import INTERNALS, Array, Method, needs_value, operate
from graphc_runtime.sizes import Polynomial, Size, product


def _size_operator(name: str, rule: Callable[[Any, Any], Size]) -> Method:
    """An operator that gives a size from sizes, and otherwise acts as on any Array."""

    def method(self: "NamedSize", other: Any) -> Any:
        if isinstance(other, NamedSize):
            return user_size(rule(self._size, other._size))
        if isinstance(other, int | np.integer):
            return user_size(rule(self._size, int(other)))
        return getattr(Array, name)(self, other)

    return method


class NamedSize(Array):
    """A size that is chosen at each call. It serves in shapes, and elsewhere as a Python int."""

    __slots__ = ("_size",)

    def __init__(self, size: Polynomial) -> None:
        super().__init__(ir.size_value(size), weak=True)
        self._size = size

    def __repr__(self) -> str:
        return repr(self._size)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return repr(self) == other
        if isinstance(other, NamedSize) and self._size == other._size:
            return True
        return _SizeComparison.of(operate("equal", self, other), other, False)

    def __ne__(self, other: object) -> Any:
        if isinstance(other, str) or (self == other) is True:
            return not self == other
        return _SizeComparison.of(operate("not_equal", self, other), other, True)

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
    __floordiv__ = __ifloordiv__ = _size_operator("__floordiv__", operator.floordiv)
    __rfloordiv__ = _size_operator("__rfloordiv__", lambda a, b: b // a)
    __mod__ = __imod__ = _size_operator("__mod__", lambda a, b: a - a // b * b)
    __array__ = __index__ = __int__ = __float__ = needs_value(
        "size", "give it to graphc's functions (`gc.zeros`, `gc.arange`, `gc.sqrt`) or `math.prod`"
    )


class _SizeComparison(Array):
    """`n == 3`. In a graph it is decided at each call; to Python, which compares shapes with it,
    sizes are equal only if they are at every call."""

    __slots__ = ("_truth",)
    _truth: bool

    @classmethod
    def of(cls, comparison: Any, other: Any, truth: bool) -> Any:
        if not isinstance(other, int | np.integer | NamedSize):
            return comparison
        result = cls(comparison._node, weak=True)
        result._truth = truth
        return result

    def __bool__(self) -> bool:
        return self._truth


def user_size(size: Size) -> Any:
    return size if isinstance(size, int) else NamedSize(size)


INTERNALS["size"] = user_size
