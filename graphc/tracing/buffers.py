"""NumPy data that turns into an Array when one is written into it.

In a trace, NumPy's functions give a `Buffer`: a real ndarray, whose `Memory` knows all the Buffers
that view it. The first write of an Array *promotes* them together, each to a view of one new Array.
Nothing may read the old numbers after that. So a write is refused if anything else refers to them,
and compiled code that looks into a promoted Buffer finds objects that raise an error.
"""

from __future__ import annotations

import gc
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.tracing.array import Array, Cell, Flat, needs_value
from graphc.tracing.context import SCOPES
from graphc.tracing.indexable import Indexable
from graphc.tracing.operands import holds_array, to_node
from graphc.tracing.selection import NEW, Selection, Span
from graphc.tracing.storage import IndexedStorage, Reshaped, RowMajor, Storage
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import TracingError
from graphc_runtime.sizes import Shape

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_IN_PLACE = [f"__i{name}__" for name in _ARITHMETIC]
_OTHERS = "lt le gt ge eq ne neg pos abs invert divmod copy deepcopy"
_OPERATORS = [f"__{name}__" for name in (*_ARITHMETIC, *_OTHERS.split())]
_OPERATORS += [*_IN_PLACE, *(f"__r{name}__" for name in _ARITHMETIC)]
_WRITERS = {"fill", *_IN_PLACE}
_MOST_UNKNOWNS = 1 << 20  # a larger Buffer loses its shape too, for code that looks into it

_view = np.ndarray.view
_MEMORIES: weakref.WeakValueDictionary[int, Memory] = weakref.WeakValueDictionary()


class Memory:
    """The array that owns some numbers, and the Buffers on it. Each holds one reference to it."""

    may_alias = None  # as a Storage has, since views at a traced index take this for their owner

    def __init__(self, owner: Data) -> None:
        self.owner, self.scopes = owner, SCOPES.get()
        self.buffers: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()
        self.storage: Storage | None = None  # once it is promoted

    @property
    def version(self) -> int:
        """NumPy has too many ways to write for them to be counted, so this looks at the data."""
        return self.storage.version if self.storage else hash(self.owner.tobytes())

    def is_private(self) -> bool:
        """Whether the running function made it, and only its Buffers can reach it."""
        scopes = SCOPES.get()
        if not scopes or self.scopes[: len(scopes)] != scopes:
            return False
        if self._strangers():
            gc.collect()
        return not self._strangers()

    def _strangers(self) -> int:
        return sys.getrefcount(self.owner) - 2 - len(self.buffers)  # less `owner` and the argument


class Buffer(Indexable):
    """Its methods are NumPy's. In a trace they give Buffers, and after it plain arrays."""

    _read_in_a_trace = ()
    _memory: Memory | None = None

    def __array_finalize__(self, source: Any) -> None:
        if type(source) is Buffer and self.base is not None:
            self._reference = plain(source)  # a library has made this view, so it must be counted

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else buffered(array)

    def __getitem__(self, key: Any) -> Any:
        if not _meets_array(key):
            return buffered(plain(self)[key])
        picked = _as_array(self)[key]
        is_view = isinstance(picked, Array) and (
            picked._selection or isinstance(picked._storage, IndexedStorage)
        )
        if not (is_view and self._memory):
            return picked

        def write(values: Node) -> None:
            self[key] = Array(values)

        owner: Any = self._memory
        return Array._over(IndexedStorage(owner, lambda: _as_array(self)[key]._node, write), None)

    def __setitem__(self, key: Any, value: Any) -> None:
        if _meets_array((key, value)):
            promoted(self)[key] = value
        else:
            _view(self, np.ndarray)[key] = value

    @property
    def flat(self) -> Any:
        return _Flat(self) if SCOPES.get() else plain(self).flat

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def __str__(self) -> str:
        return str(plain(self))


_DATA = frozenset({int, float, np.float64, np.int64, np.ndarray, Buffer, str, type(None)})


class _Flat:
    """`buffer.flat`: NumPy's, but for writes of Arrays."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer, self._entries = buffer, (buffer[i] for i in np.ndindex(buffer.shape))

    def _flat(self, *given: Any) -> Any:
        is_data = type(self._buffer) is Buffer and not _meets_array(given)
        return plain(self._buffer).flat if is_data else Flat(_as_array(self._buffer))

    def __getitem__(self, key: Any) -> Any:
        return buffered(self._flat(key)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        if _meets_array((key, value)):
            promoted(self._buffer)
        self._flat()[key] = value

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __len__(self) -> int:
        return self._buffer.size

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.asarray(self._flat(), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._flat(), name)


class Promoted(np.ndarray[Any, Any]):
    """What a Buffer has become. It hands everything to its Array, even `__class__`."""

    def __getattribute__(self, name: str) -> Any:
        return getattr(array_of(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(array_of(self), name, value)


class _Unknown:
    """Each element of a promoted Buffer, for code that converts it without asking."""

    def __repr__(self) -> str:
        return "an array that was filled with Arrays"


def plain(value: Any) -> Any:
    """A Buffer as NumPy's own array, and anything else as it is."""
    return _view(value, np.ndarray) if type(value) is Buffer else value


def array_of(value: Any) -> Any:
    """A promoted Buffer as its Array, and anything else as it is."""
    return object.__getattribute__(value, "_array") if type(value) is Promoted else value


def buffered(value: Any) -> Any:
    """In a trace, NumPy's array of numbers as a Buffer. Anything else as it is."""
    if type(value) is not np.ndarray or value.dtype.kind not in "biufc" or not SCOPES.get():
        return value
    buffer = _view(_view(value), Buffer)
    owner = value if value.base is None else value.base
    if type(owner) is np.ndarray and owner.flags.owndata:
        memory = buffer._memory = _MEMORIES.get(id(owner)) or Memory(owner)
        _MEMORIES[id(owner)], memory.buffers[id(buffer)] = memory, buffer
    return buffer


def on_data(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call that meets no Array. The function sees plain arrays, and its results are Buffers."""
    given = [*args, *kwargs.values()]
    if Buffer not in map(type, given):
        return _each_buffered(function(*args, **kwargs))
    passed = list(map(plain, given))
    result = function(*passed[: len(args)], **dict(zip(kwargs, passed[len(args) :], strict=True)))
    for value, as_passed in zip(given, passed, strict=True):
        if result is as_passed:
            return value
    return _each_buffered(result)


def _each_buffered(result: Any) -> Any:
    if isinstance(result, tuple | list) and result and type(result[0]) is np.ndarray:
        make = type(result) if type(result) in (tuple, list) else getattr(result, "_make", None)
        is_plain = make and not getattr(result, "__dict__", None)  # SciPy's may hold more
        return make(map(buffered, result)) if make and is_plain else result
    return buffered(result)


def promoted(buffer: Any) -> Array:
    """The Array that the Buffer is from now on."""
    if type(buffer) is not Buffer:
        return array_of(buffer)  # type: ignore[no-any-return]
    if not buffer.flags.writeable:
        raise ValueError("assignment destination is read-only")
    memory = buffer._memory
    if memory is None or not memory.is_private():
        raise TracingError(
            "assignment: cannot write an Array into NumPy data that comes from outside the "
            "function, or that other code also holds; write to a `.copy()`, or use a carry."
        )
    buffers = [buffer, *(x for x in memory.buffers.values() if x is not buffer)]
    whole = next(x for x in (*map(plain, buffers), memory.owner) if _is_whole(x, memory.owner))
    root = Array(to_node(whole, "assignment"), is_array=True)
    if whole.flags.c_contiguous:
        root._storage.__class__ = RowMajor
    views = [_view_like(plain(x), whole, root) for x in buffers]
    memory.storage = root._storage
    for each, view in zip(buffers, views, strict=True):
        _become(each, view)
    return views[0]


def _become(buffer: Any, array: Array) -> None:
    shape = buffer.shape if buffer.size <= _MOST_UNKNOWNS else ()
    unknowns = [_Unknown()] * (buffer.size if shape else 1)
    state: Any = (1, shape, np.dtype(object), False, unknowns)
    np.ndarray.__setstate__(buffer, state)
    array.__class__ = Array if array.ndim else Cell
    buffer._array, buffer.__class__ = array, Promoted


def _is_whole(data: Data, owner: Data) -> bool:
    """Whether it has each of the owner's elements once, along axes that run forward."""
    in_order = data.transpose(np.argsort(data.strides)[::-1])
    return data.dtype == owner.dtype and data.size == owner.size and in_order.flags.c_contiguous


def _view_like(data: Data, whole: Data, root: Array) -> Array:
    """The view of `root` that `data` is of `whole`."""
    if whole.dtype.kind == "c" and data.dtype == whole.real.dtype:
        for part, view in ((whole.real, root.real), (whole.imag, root.imag)):
            is_part = (data.ctypes.data - part.ctypes.data) % whole.itemsize == 0
            if is_part and not any(stride % whole.itemsize for stride in data.strides):
                return _view_like(data, part, view)
    if data.dtype != whole.dtype:
        raise TracingError(
            f"assignment: cannot write an Array into {whole.dtype} data while a {data.dtype} view "
            "of it exists; `.copy()` the view."
        )
    if not data.size:
        return Array(to_node(data, "assignment"))
    start = data.ctypes.data - whole.ctypes.data
    if selection := _selection(data, start, whole):
        is_all = selection == Selection.whole(whole.shape)
        return Array._over(root._storage, None if is_all else selection)
    steps: Any = zip(np.indices(data.shape, sparse=True), data.strides, strict=True)
    offsets = start + sum(index * stride for index, stride in steps)
    return _scattered(root, _position(offsets, whole))


def _position(offset: Any, whole: Data) -> tuple[Any, ...]:
    """The index of the element that lies this many bytes from the first."""
    axes = zip(whole.strides, whole.shape, strict=True)
    return tuple(offset // max(stride, 1) % length for stride, length in axes)


def _selection(data: Data, start: int, whole: Data) -> Selection | None:
    """The slices and transposes that give `data`, if any do."""
    first, spans = _position(start, whole), []
    for length, stride in zip(data.shape, data.strides, strict=True):
        moves = np.subtract(_position(start + stride, whole), first)
        if length == 1 and stride not in whole.strides:
            spans.append(Span(NEW))
            continue
        axes = [whole.strides.index(stride)] if length == 1 else np.flatnonzero(moves).tolist()
        if len(axes) != 1:
            return None
        axis, step = axes[0], 1 if length == 1 else int(moves[axes[0]])
        is_taken = any(span.axis == axis for span in spans)
        if is_taken or not 0 <= first[axis] + (length - 1) * step < whole.shape[axis]:
            return None
        spans.append(Span(axis, first[axis], length, step))
    dropped = ir.other_axes(whole.ndim, [span.axis for span in spans])
    return Selection(tuple(spans), tuple(Span(axis, first[axis]) for axis in dropped))


def _scattered(root: Array, key: tuple[Data, ...]) -> Array:
    """A live view of the elements at these indices, such as `reshape` and `diagonal` give."""
    if np.array_equal(np.ravel_multi_index(key, root.shape).ravel(), np.arange(root.size)):
        return reshaped(root, key[0].shape)

    def write(values: Node) -> None:
        root[key] = values

    return Array._over(IndexedStorage(root._storage, lambda: root[key]._node, write), None)


def reshaped(base: Array, shape: Shape) -> Array:
    """A live view of all the elements, in the order of their rows."""

    def write(values: Node) -> None:
        base[...] = ir.reshape(values, base._shape)

    view = Array(ir.reshape(base._node, shape))
    view._storage = Reshaped(base._storage, lambda: ir.reshape(base._node, shape), write)
    return view


def _as_array(buffer: Any) -> Any:
    """An Array with its present values."""
    if type(buffer) is Promoted:
        return array_of(buffer)
    return Array(to_node(plain(buffer), "array"), is_array=True)


def meets_array(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return _meets_array(args) or bool(kwargs and _meets_array(tuple(kwargs.values())))


def _meets_array(value: Any) -> bool:
    """As `holds_array`, but it looks into slices, and is quick for numbers."""
    kind = type(value)
    if kind is tuple or kind is list:
        return not _DATA.issuperset(map(type, value)) and any(map(_meets_array, value))
    if kind is slice:
        return _meets_array((value.start, value.stop))
    return kind not in _DATA and holds_array(value)


def _method(name: str) -> Callable[..., Any]:
    # As an operator, it lets a subclass on its right go first: `*` of np.matrix is a product.
    is_forward = name.strip("_") in _ARITHMETIC
    numpys = getattr(operator if is_forward else np.ndarray, name)

    def method(self: Buffer, /, *args: Any, **kwargs: Any) -> Any:
        if name != "__deepcopy__" and meets_array(args, kwargs):
            array = promoted(self) if name in _WRITERS else _as_array(self)
            return getattr(array, name)(*args, **kwargs)
        return on_data(numpys, (self, *args), kwargs)

    return method


def _attribute(name: str) -> property:
    def write(self: Buffer, value: Any) -> None:
        getattr(self, name)[...] = value

    return property(lambda self: buffered(getattr(plain(self), name)), write)


def _handed_on(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: getattr(array_of(self), name)(*args, **kwargs)


def _add_methods() -> None:
    public = [x for x, method in vars(np.ndarray).items() if callable(method) and x[0] != "_"]
    for name in {*_OPERATORS, *public} - {"resize", "setflags"}:  # those are about the object
        setattr(Buffer, name, _method(name))
    for name in ("T", "mT", "real", "imag"):
        setattr(Buffer, name, _attribute(name))
    for name, method in vars(Array).items():
        if name.startswith("__") and callable(method) and name not in ("__init__", "__getattr__"):
            setattr(Promoted, name, _handed_on(name))
    Promoted.__repr__ = _handed_on("__repr__")  # type: ignore[method-assign]
    refuse = needs_value("conversion to NumPy", "use `gc.asarray` on the data that it meets")
    for name in {*_OPERATORS, "__float__", "__int__", "__index__", "__complex__", "__bool__"}:
        setattr(_Unknown, name, refuse)


_add_methods()
