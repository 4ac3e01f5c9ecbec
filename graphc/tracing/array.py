"""`Array`, the handle by which users hold a node, and what its `shape` and `flat` give.

It joins a `Tracer` with indexing, assignment and Python's arithmetic. Operators, methods and
NumPy's protocols only find the library's function of the same name.
"""

from __future__ import annotations

import importlib
import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.tracing.assignment import assign, write_at
from graphc.tracing.at import At
from graphc.tracing.conditions import assume
from graphc.tracing.context import is_tracing
from graphc.tracing.indexing import gather, locate, view_at
from graphc.tracing.masks import Masked, is_traced_mask
from graphc.tracing.operands import to_node
from graphc.tracing.python_numbers import checked_integer, checked_rounding
from graphc.tracing.registry import find
from graphc.tracing.selection import Selection
from graphc.tracing.storage import IndexedStorage, Storage
from graphc.tracing.tracer import SizeTracer, Tracer, is_weak, located
from graphc_runtime.dtypes import BOOL, INT64, is_sparse, require_plain
from graphc_runtime.errors import (
    DTypeError,
    OptionError,
    RangeError,
    ShapeError,
    TracingError,
    user_line,
)
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Polynomial, Size, is_never_negative, product
from graphc_runtime.trees import Labelled

LONGEST_LISTING = 40  # lines
_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple, range)

Method = Callable[..., Any]


def _method(name: str) -> Method:
    return lambda self, *args, **kwargs: find(name)(self, *args, **kwargs)


def _part(name: str) -> property:
    return property(_method(name), lambda self, value: assign(getattr(self, name), ..., value))


def _operate(name: str, *operands: Any) -> Any:
    """A Python operator. Between Python numbers it follows Python, and gives another."""
    for x in operands:
        if not isinstance(x, (Array, *_OPERANDS)) and not (name == "matmul" and is_sparse(x)):
            require_plain(x, name)
            return NotImplemented
    if all(map(is_weak, operands)):
        return _python_operator(name, *operands)
    return find(name)(*operands)


def _python_operator(name: str, *operands: Any) -> Array:
    if name == "power" and type(operands[1]) is int and operands[1] < 0:
        operands = (operands[0], float(operands[1]))
    if not name.startswith(("bitwise", "invert")):
        operands = tuple(map(_as_number, operands))
    result = find(name)(*operands)._node
    if result.dtype == INT64:
        result = checked_integer(name, result, [to_node(x, name, INT64) for x in operands])
    return Array(result, weak=True)


def _as_number(x: Any) -> Any:
    is_bool = isinstance(x, Array) and x.dtype == BOOL
    return Array(ir.cast(x._node, INT64), weak=True) if is_bool else x


def _operator(name: str) -> Method:
    return lambda *operands: _operate(name, *operands)


def _operators(name: str) -> tuple[Method, Method, Method]:
    """A binary operator: plain, reflected and augmented."""
    return (
        _operator(name),
        lambda self, other: _operate(name, other, self),
        lambda self, other: self._update(name, _operate(name, self, other)),
    )


def needs_value(what: str, fix: str) -> Method:
    def refuse(self: Array, *args: Any, **kwargs: Any) -> NoReturn:
        raise TracingError(f"{what}: {self!r} has no value while a graph is built; {fix}.")

    return refuse


class NoLength(TracingError, AttributeError):
    """As for a number of NumPy's, `len` fails, and `hasattr(x, "__len__")` is false."""


class Array(Tracer):
    """An array in a graph. It has a shape and a dtype, and never a value."""

    __slots__ = ()

    __pandas_priority__ = 5000  # above a DataFrame's, which would take it for a list
    device = "graph"  # the Array API asks for one; the target is chosen when compiling

    def __init__(self, node: Node, weak: bool = False, is_array: bool = False) -> None:
        """Without axes it stands for a number, unless it `is_array`."""
        assert not node.members, f"{node} is a tuple: make an Array of each of its `ir.results`"
        if not (node.shape or is_array) and type(self) is Array:
            self.__class__ = _SCALARS.get(node.dtype.kind, _Integral)
        self._storage, self._weak = Storage(node), weak
        self._selection, self._latest = None, (0, located(node))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(user_size, self._measured()))

    @property
    def size(self) -> Any:
        return user_size(product(self._measured()))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def at(self) -> Any:
        """`x.at[key].set(value)`, `.add(value)` and their kin give an updated copy."""
        return At(self, Array)

    @property
    def flat(self) -> Any:
        return Flat(self)

    def __format__(self, spec: str) -> str:
        return (
            needs_value("format", "return it, and print it outside")(self) if spec else repr(self)
        )

    def __str__(self) -> str:
        """The graph that it stands for; inside a traced function, only its type."""
        return repr(self) if is_tracing() else ir.listing([self._node], LONGEST_LISTING)

    def __len__(self) -> int:
        if not self.ndim:
            raise NoLength(f"len: {self!r} has no axes, so it has no length or entries.")
        length = self._measured()[0]
        if not isinstance(length, int):
            raise TracingError(
                f"len: the length of {self!r} is chosen at each call; "
                "use `x.shape[0]` for the size and `gc.vmap` in place of a loop."
            )
        return length

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if is_traced_mask(key) and is_tracing() and self._shape[: key.ndim] == key._shape:
            return Masked.of(self, key)
        found = locate(self._shape, self.dtype, key)
        view = view_at(Array, self, found)
        if not found.arrays:
            return view if view.ndim and self.ndim else Array(view._node)
        result = Array(gather(view._node, found))  # now, so that a failed check names this line
        if view.ndim > len(found.arrays) and not any(x.ndim for x in found.arrays.values()):
            # Where each index is one integer, NumPy gives a live view.
            write = partial(write_at, view, found)
            storage = IndexedStorage(view._storage, lambda: gather(view._node, found), write)
            result._storage, result._latest = storage, (storage.version, result._node)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        value.store(self, key) if type(value) is Masked else assign(self, key, value)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **options: Any) -> None:
        self[...] = find("sort")(self, axis, **options)

    def _update(self, name: str, result: Any) -> Any:
        """Finish `x += y`. Without axes an Array is a NumPy scalar, which is replaced."""
        if result is NotImplemented or not self.ndim:
            return result
        return self._store(name, result)

    def _store(self, name: str, result: Any) -> Array:
        new = find("asarray")(result)
        if new.shape != self.shape:
            raise ShapeError(f"{name}: cannot store {new!r} in place in {self!r}.")
        if not np.can_cast(new.dtype, self.dtype, "same_kind"):
            raise DTypeError(f"{name}: cannot store {new!r} in place in {self!r}.")
        node = to_node(new, name, self.dtype)
        self._write(Selection.whole(self._shape), lambda old: node, name)
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            for x in inputs:
                if isinstance(x, Labelled | Masked):  # it calls back with its array
                    return NotImplemented
            if not kwargs:
                return find(ufunc.__name__)(*inputs)
        return find(f"ufunc.{method}")(ufunc, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        spelling = f"{function.__module__}.{function.__name__}"
        return find(spelling.removeprefix("numpy."), spelling)(*args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """The standard has an array name its library's namespace, which lies above everything."""
        namespace = importlib.import_module("graphc.array_api")
        if (
            api_version is not None
            and not "2021.12" <= api_version <= namespace.__array_api_version__
        ):
            raise OptionError(f"array namespace: the version {api_version!r} is not supported.")
        return namespace

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        return self

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return find("reshape")(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return find("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is not None:
            return self.round(ndigits)
        whole = checked_rounding(self.round()._node)
        return Array(whole, weak=not whole.shape)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __deepcopy__(self, memo: Any = None) -> Array:
        if self._selection or isinstance(self._storage.contents, Node):
            return Array(self._node, self._weak, type(self) is Array)
        return Array._over(self._storage.copy(), None)

    __copy__ = __deepcopy__
    __hash__: Any = None

    __bool__ = needs_value("bool", "use `gc.where(condition, a, b)` for `if`, and `&`, `|`, `~`")
    __float__ = needs_value(
        "float",
        "use `x.astype(float)`, NumPy's functions for `math`'s, or `gc.zeros` for an array to fill",
    )
    __complex__ = needs_value("complex", "use `x + 1j * y`, and NumPy's functions for `cmath`'s")
    __int__ = needs_value("int", "use `x.astype(int)`")
    __index__ = needs_value(
        "index",
        "make shapes with `gc.zeros` and its kin, index NumPy data as `gc.asarray(a)[i]`, "
        "or list the argument in `static_argnums`",
    )
    _refuse_conversion = needs_value(
        "conversion to NumPy",
        "use `gc.array([x, y])` for a list, `gc.hstack` for `np.r_`, `gc.zeros` for an array to "
        "fill, or `gc.asarray`, also on NumPy data that it indexes",
    )
    _refuse_item = needs_value("item", "return it from the function instead")

    def item(self) -> Any:
        """In a trace, an Array that stands for the Python number."""
        if not is_tracing() or self._shape != (1,) * self.ndim:
            self._refuse_item()
        widest = {"f": float, "c": complex, "b": bool}.get(self.dtype.kind, int)
        return Array(ir.cast(ir.reshape(self._node, ()), np.dtype(widest)), weak=True)

    def tolist(self) -> Any:
        return [x.tolist() for x in self] if self.ndim else self.item()

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        """SciPy's sparse matrix leaves `@` to an operand only if that converts to an object."""
        caller = sys._getframe(1)
        if caller.f_code.co_name == "_matmul_dispatch" and is_sparse(caller.f_locals.get("self")):
            return np.array(None)
        return self._refuse_conversion()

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

    T, mT = property(_method("transpose")), property(_method("matrix_transpose"))
    sum, mean, prod = _method("sum"), _method("mean"), _method("prod")
    max, min, any, all = _method("max"), _method("min"), _method("any"), _method("all")
    ravel, squeeze, swapaxes = _method("ravel"), _method("squeeze"), _method("swapaxes")
    astype, copy, clip = _method("astype"), _method("copy"), _method("clip")
    dot, take = _method("dot"), _method("take")
    trace, diagonal = _method("trace"), _method("diagonal")
    cumsum, cumprod, repeat = _method("cumsum"), _method("cumprod"), _method("repeat")
    var, std, round = _method("var"), _method("std"), _method("round")
    argmax, argmin, nonzero = _method("argmax"), _method("argmin"), _method("nonzero")
    argsort, searchsorted = _method("argsort"), _method("searchsorted")
    real, imag = _part("real"), _part("imag")
    conj = conjugate = _method("conj")


class Cell(Array):
    """A NumPy array without axes, which `+=` updates, where it would replace a scalar."""

    __slots__ = ()

    def _update(self, name: str, result: Any) -> Any:
        return result if result is NotImplemented else self._store(name, result)


class _Number(Array):
    """An Array that `np.isscalar` and the classes of `numbers` take for the number that it is."""

    __slots__ = ()
    __len__ = property(Array.__len__)


@numbers.Real.register
class _Real(_Number):
    __slots__ = ()


@numbers.Integral.register
class _Integral(_Number):
    __slots__ = ()


@numbers.Complex.register
class _Complex(_Number):
    __slots__ = ()


_SCALARS: dict[str, type[Array]] = {"f": _Real, "c": _Complex}


def _size_operator(name: str, rule: Callable[[Any, Any], Size]) -> Method:
    """An operator that gives a size from sizes, and otherwise acts as on any Array."""

    def method(self: NamedSize, other: Any) -> Any:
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


@numbers.Integral.register
class NamedSize(Array, SizeTracer):
    """A size that is chosen at each call. It serves in shapes, and elsewhere as a Python int."""

    __slots__ = ()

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
        comparison = _operate(name, size, other)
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


class Flat:
    """`x.flat`, which indexes an array as if it had one axis."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __iter__(self) -> Any:
        return iter(self.array.flatten())

    def __getitem__(self, key: Any) -> Any:
        return self.array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[...] = self.array.flatten().at[key].set(value).reshape(self.array.shape)
