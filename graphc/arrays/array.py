"""`Array`, the handle by which users hold a node, and the named sizes in its shape.

Operators, methods and NumPy's protocols only find the library's function of the same name.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from graphc import ir
from graphc.arrays.tracing import DEPTH
from graphc.ir import Node
from graphc_runtime.dtypes import INT64, DType
from graphc_runtime.errors import (
    DTypeError,
    ShapeError,
    TracingError,
    UnsupportedError,
    user_line,
)
from graphc_runtime.sizes import Polynomial, Size, product

# The library, by NumPy's names. `library.operation` fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}

_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple, range)
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logical_or": "any", "logical_and": "all"}

Method = Callable[..., Any]


def is_weak(value: Any) -> bool:
    """Whether the value is, or stands for, a Python number, which takes its partner's width."""
    return value._weak if isinstance(value, Array) else type(value) in (bool, int, float)


def find(name: str, spelling: str | None = None) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise UnsupportedError(
            f"{spelling or name}: graphc does not have this function; "
            "write it with those in `dir(graphc)`."
        )
    return FUNCTIONS[name]


def _method(name: str) -> Method:
    return lambda self, *args, **kwargs: find(name)(self, *args, **kwargs)


def _operate(name: str, *operands: Any) -> Any:
    """A Python operator. Between Python numbers it follows Python, and gives another."""
    if not all(isinstance(x, (Array, *_OPERANDS)) for x in operands):
        return NotImplemented
    if not all(map(is_weak, operands)):
        return find(name)(*operands)
    if name == "power" and type(operands[1]) is int and operands[1] < 0:
        operands = (operands[0], float(operands[1]))
    if not name.startswith(("bitwise", "invert")):
        is_bool = [isinstance(x, Array) and x.dtype.kind == "b" for x in operands]
        operands = tuple(
            x.astype(INT64) if b else x for x, b in zip(operands, is_bool, strict=True)
        )
    return Array(find(name)(*operands)._node, weak=True)


def _operator(name: str) -> Method:
    return lambda *operands: _operate(name, *operands)


def _operators(name: str) -> tuple[Method, Method, Method]:
    """A binary operator: plain, reflected and augmented."""
    return (
        _operator(name),
        lambda self, other: _operate(name, other, self),
        lambda self, other: self._update(name, _operate(name, self, other)),
    )


def _needs_value(what: str, fix: str) -> Method:
    def refuse(self: Array, *args: Any, **kwargs: Any) -> NoReturn:
        raise TracingError(f"{what}: {self!r} has no value while a graph is built; {fix}.")

    return refuse


class Array:
    """An array in a graph. It has a shape and a dtype, and never a value."""

    __slots__ = ("_depth", "_value", "_view_of", "_weak")

    def __init__(self, node: Node, weak: bool = False) -> None:
        if node.origin is None and node.operands:
            ir.set_origin(node, user_line())
        self._value, self._weak, self._depth = node, weak, DEPTH.get()
        # Where NumPy would give a view: its base, and what the base held when it was taken.
        self._view_of: tuple[Array, Node] | None = None

    @property
    def _node(self) -> Node:
        if self._view_of and self._view_of[0]._value is not self._view_of[1]:
            raise UnsupportedError(
                "view: its base was updated in place after it was taken; take the view after "
                "the update, or `.copy()` it to keep the old values."
            )
        return self._value

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(user_size, self._value.shape))

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> Any:
        return user_size(product(self._value.shape))

    def __repr__(self) -> str:
        return f"Array({self._value.type})"

    def __len__(self) -> int:
        if not self.ndim:
            raise TracingError(f"len: {self!r} has no axes, so it has no length or entries.")
        length = self._value.shape[0]
        if not isinstance(length, int):
            raise TracingError(
                f"len: the length of {self!r} is chosen at each call; "
                "use `x.shape[0]` for the size and `gc.vmap` in place of a loop."
            )
        return length

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise UnsupportedError(
            "item assignment: an Array's entries cannot be assigned; "
            "build the result with `gc.where`, `gc.stack` or `gc.concatenate`."
        )

    def _update(self, name: str, result: Any) -> Any:
        """Finish `x += y`. Without axes an Array is a NumPy scalar, which is replaced."""
        if result is NotImplemented or not self.ndim:
            return result
        if self._view_of or self._depth < DEPTH.get():
            what = "a view of another" if self._view_of else "captured from outside the function"
            raise UnsupportedError(
                f"{name}: cannot update in place an Array that is {what}; write `x = x + y`."
            )
        old, new = self._node, result._node
        if new.shape != old.shape:
            raise ShapeError(f"{name}: cannot store {new.type} in place in {old.type}.")
        if not np.can_cast(new.dtype, old.dtype, "same_kind"):
            raise DTypeError(f"{name}: cannot store {new.type} in place in {old.type}.")
        self._value = result.astype(old.dtype)._node
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__
        if "out" in kwargs:
            raise UnsupportedError(
                f"{name}: cannot store an Array with `out=`, or in a NumPy array; "
                "write `a = a + x`, or start from `gc.zeros`."
            )
        if method == "reduce" and name in _REDUCTIONS:
            return find(_REDUCTIONS[name])(*inputs, **{"axis": 0, **kwargs})
        if method == "outer":
            a, b = inputs
            return find(name)(find("asarray")(a)[(..., *[None] * np.ndim(b))], b, **kwargs)
        return find(name if method == "__call__" else f"{name}.{method}")(*inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        spelling = f"{function.__module__}.{function.__name__}"
        return find(spelling.removeprefix("numpy."), spelling)(*args, **kwargs)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return find("reshape")(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return find("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __deepcopy__(self, memo: Any = None) -> Array:
        return Array(self._node, self._weak)

    __copy__ = __deepcopy__
    __hash__: Any = None

    __bool__ = _needs_value("bool", "use `gc.where(condition, a, b)` for `if`, and `&`, `|`, `~`")
    __float__ = _needs_value("float", "use NumPy's functions for `math`'s, or `x.astype(float)`")
    __int__ = _needs_value("int", "use `x.astype(int)`")
    __index__ = _needs_value(
        "index",
        "make shapes with `gc.zeros` and its kin, index NumPy data as `gc.asarray(a)[i]`, "
        "or list the argument in `static_argnums`",
    )
    __array__ = _needs_value(
        "conversion to NumPy",
        "use `gc.array([x, y])`, `gc.stack` or `gc.asarray`, also on NumPy data that it indexes",
    )
    item = tolist = _needs_value("item", "return it from the function instead")

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    __getitem__ = _method("index")

    T, mT = property(_method("transpose")), property(_method("matrix_transpose"))
    sum, mean, prod = _method("sum"), _method("mean"), _method("prod")
    max, min, any, all = _method("max"), _method("min"), _method("any"), _method("all")
    ravel, squeeze, swapaxes = _method("ravel"), _method("squeeze"), _method("swapaxes")
    astype, copy, clip = _method("astype"), _method("copy"), _method("clip")
    dot, take = _method("dot"), _method("take")
    trace, diagonal = _method("trace"), _method("diagonal")


def _size_operator(name: str, rule: Callable[[Any, Any], Size]) -> Method:
    """An operator that gives a size from sizes, and otherwise acts as on any Array."""

    def method(self: NamedSize, other: Any) -> Any:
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
        return _SizeComparison.of(_operate("equal", self, other), other, False)

    def __ne__(self, other: object) -> Any:
        if isinstance(other, str) or (self == other) is True:
            return not self == other
        return _SizeComparison.of(_operate("not_equal", self, other), other, True)

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int and exponent >= 0:
            return user_size(product([self._size] * exponent))
        return super().__pow__(exponent)

    def __neg__(self) -> Any:
        return user_size(-self._size)

    def __deepcopy__(self, memo: Any = None) -> Array:
        return self

    __copy__ = __deepcopy__
    __add__ = __radd__ = __iadd__ = _size_operator("__add__", operator.add)
    __mul__ = __rmul__ = __imul__ = _size_operator("__mul__", operator.mul)
    __sub__ = __isub__ = _size_operator("__sub__", operator.sub)
    __rsub__ = _size_operator("__rsub__", lambda a, b: b - a)
    __floordiv__ = __ifloordiv__ = _size_operator("__floordiv__", operator.floordiv)
    __rfloordiv__ = _size_operator("__rfloordiv__", lambda a, b: b // a)
    __mod__ = __imod__ = _size_operator("__mod__", lambda a, b: a - a // b * b)
    __array__ = __index__ = __int__ = __float__ = _needs_value(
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
