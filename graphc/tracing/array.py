"""`Array`, the handle by which users hold a node.

Operators, methods and NumPy's protocols only find the library's function of the same name.
"""

from __future__ import annotations

import importlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.tracing.conditions import assume
from graphc.tracing.context import count_node, is_tracing
from graphc.tracing.selection import Selection
from graphc.tracing.storage import Storage
from graphc.tracing.unsupported import unsupported
from graphc_runtime.dtypes import DType, require_plain, type_text
from graphc_runtime.errors import (
    DTypeError,
    OptionError,
    ShapeError,
    TracingError,
    user_line,
)
from graphc_runtime.sizes import Shape, product

# The library, by NumPy's names. `library.operation` fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
# What stands behind indexing, assignment, sizes and ufuncs, from modules that need this one.
INTERNALS: dict[str, Callable[..., Any]] = {}

LONGEST_LISTING = 40  # lines
_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple, range)

Method = Callable[..., Any]


def is_weak(value: Any) -> bool:
    """Whether the value is, or stands for, a Python number, which takes its partner's width."""
    return value._weak if isinstance(value, Array) else type(value) in (bool, int, float)


def find(name: str, spelling: str | None = None) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise unsupported(spelling or name, FUNCTIONS)
    return FUNCTIONS[name]


def _method(name: str) -> Method:
    return lambda self, *args, **kwargs: find(name)(self, *args, **kwargs)


def operate(name: str, *operands: Any) -> Any:
    """A Python operator. Between Python numbers it follows Python, and gives another."""
    for x in operands:
        if not isinstance(x, Array) and not isinstance(x, _OPERANDS):
            require_plain(x, name)
            return NotImplemented
    if all(map(is_weak, operands)):
        return INTERNALS["python_operator"](name, *operands)
    return find(name)(*operands)


def _operator(name: str) -> Method:
    return lambda *operands: operate(name, *operands)


def _operators(name: str) -> tuple[Method, Method, Method]:
    """A binary operator: plain, reflected and augmented."""
    return (
        _operator(name),
        lambda self, other: operate(name, other, self),
        lambda self, other: self._update(name, operate(name, self, other)),
    )


def needs_value(what: str, fix: str) -> Method:
    def refuse(self: Array, *args: Any, **kwargs: Any) -> NoReturn:
        raise TracingError(f"{what}: {self!r} has no value while a graph is built; {fix}.")

    return refuse


def _located(node: Node) -> Node:
    if node.origin is None and node.operands:
        count_node(node)
        ir.set_origin(node, user_line())
    return node


class Array:
    """An array in a graph. It has a shape and a dtype, and never a value."""

    __slots__ = ("_latest", "_primal", "_selection", "_storage", "_weak")

    _primal: Any  # set only on a derivative: see `api.primals`
    __pandas_priority__ = 5000  # above a DataFrame's, which would take it for a list
    device = "graph"  # the Array API asks for one; the target is chosen when compiling

    def __init__(self, node: Node, weak: bool = False, is_array: bool = False) -> None:
        """Without axes it stands for a number, unless it `is_array`."""
        if not (node.shape or is_array) and type(self) is Array:
            self.__class__ = _Real if node.dtype.kind == "f" else _Integral
        self._storage, self._weak = Storage(node), weak
        self._selection: Selection | None = None  # a view's part of the storage
        self._latest: tuple[int, Node] | None = (0, _located(node))  # at a version of the storage

    @staticmethod
    def _over(storage: Storage, selection: Selection | None) -> Array:
        array = Array.__new__(Array)
        array._storage, array._selection, array._latest = storage, selection, None
        array._weak = False
        return array

    @property
    def _node(self) -> Node:
        storage = self._storage
        storage.require_current()
        if self._latest is None or self._latest[0] != storage.version:
            node = storage.read(self._selection or Selection.whole(storage.shape))
            self._latest = storage.version, _located(node)
        return self._latest[1]

    def _view(self, selection: Selection, node: Node | None = None) -> Array:
        """A live view, whose value may be known. One of a patchwork is not read until needed."""
        view = Array._over(self._storage, self._within_storage(selection))
        if node is None and isinstance(self._storage.contents, Node):
            node = selection.read(self._node)
            if node.origin:  # another graph's line may have made it, with what it assumes
                for part in ir.dependents([node], [self._node]):
                    ir.note_repeat(part, user_line())
        view._latest = (self._storage.version, _located(node)) if node else None
        return view

    def _write(self, selection: Selection, change: Callable[[Node], Node], name: str) -> None:
        self._storage.update(self._within_storage(selection), change, name)

    def _within_storage(self, selection: Selection) -> Selection:
        return self._selection.then(selection) if self._selection else selection

    @property
    def _shape(self) -> Shape:
        return (self._selection or self._storage).shape

    @property
    def dtype(self) -> DType:
        return self._storage.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(INTERNALS["size"], self._measured()))

    def _measured(self) -> Shape:
        """The shape, which the caller may go on to use without the elements."""
        if self._selection:
            assume(self._selection.assumptions(self._storage.shape))
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Any:
        return INTERNALS["size"](product(self._measured()))

    @property
    def at(self) -> Any:
        """`x.at[key].set(value)` and `x.at[key].add(value)` give an updated copy."""
        return INTERNALS["at"](self)

    @property
    def flat(self) -> Any:
        return INTERNALS["flat"](self)

    def __format__(self, spec: str) -> str:
        return (
            needs_value("format", "return it, and print it outside")(self) if spec else repr(self)
        )

    def __repr__(self) -> str:
        return f"Array({type_text(self.dtype, self._shape)})"

    def __str__(self) -> str:
        """The graph that it stands for; inside a traced function, only its type."""
        return repr(self) if is_tracing() else ir.listing([self._node], LONGEST_LISTING)

    def __len__(self) -> int:
        if not self.ndim:
            raise TracingError(f"len: {self!r} has no axes, so it has no length or entries.")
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
        return INTERNALS["index"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        INTERNALS["assign"](self, key, value)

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
        node = INTERNALS["to_node"](new, name, self.dtype)
        self._write(Selection.whole(self._shape), lambda old: node, name)
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return INTERNALS["ufunc"](ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        spelling = f"{function.__module__}.{function.__name__}"
        return find(spelling.removeprefix("numpy."), spelling)(*args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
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
        return INTERNALS["python_round"](self) if ndigits is None else self.round(ndigits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __deepcopy__(self, memo: Any = None) -> Array:
        if self._selection or isinstance(self._storage.contents, Node):
            return Array(self._node, self._weak, type(self) is Array)
        return Array._over(self._storage.copy(), None)

    __copy__ = __deepcopy__
    __hash__: Any = None

    __bool__ = needs_value("bool", "use `gc.where(condition, a, b)` for `if`, and `&`, `|`, `~`")
    __float__ = needs_value(
        "float",
        "use NumPy's functions for `math`'s, `x.astype(float)`, or `gc.zeros` for an array to fill",
    )
    __int__ = needs_value("int", "use `x.astype(int)`")
    __index__ = needs_value(
        "index",
        "make shapes with `gc.zeros` and its kin, index NumPy data as `gc.asarray(a)[i]`, "
        "or list the argument in `static_argnums`",
    )
    __array__ = needs_value(
        "conversion to NumPy",
        "use `gc.array([x, y])` for a list, `gc.hstack` for `np.r_`, `gc.zeros` for an array to "
        "fill, or `gc.asarray`, also on NumPy data that it indexes",
    )
    item = tolist = needs_value("item", "return it from the function instead")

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
    real, imag, conj = property(_method("real")), property(_method("imag")), _method("conj")
    conjugate = conj


@numbers.Real.register
class _Real(Array):
    """An Array that `np.isscalar` and the classes of `numbers` take for the number that it is."""

    __slots__ = ()


@numbers.Integral.register
class _Integral(Array):
    __slots__ = ()
