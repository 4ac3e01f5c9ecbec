"""`Components`: one flat vector with named parts, and the Jacobians and batches made from it.

Each axis of the array has a label: a layout, or None. Labels line up with the last axes, as shapes
do in broadcasting, so a batch or a stack of Components has the labels of one.
"""

import copy
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphc_runtime.dtypes import DType, as_number, is_integer
from graphc_runtime.errors import (
    DTypeError,
    PartError,
    RangeError,
    ShapeError,
    TracingError,
    TreeError,
)
from graphc_runtime.layouts import Layout, as_array, cut, is_traced, join
from graphc_runtime.trees import Labelled, Labels, Static, Structure, assemble, flatten

# The array's own attributes and methods, which a part of the same name hides.
_OF_THE_ARRAY = frozenset(
    {"shape", "dtype", "size", "ndim", "nbytes", "reshape", "ravel", "flatten", "item", "tolist"}
    | {"sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax", "all", "any"}
    | {"dot", "diagonal", "trace"}
)
_KEEPING_LABELS = frozenset(
    {"copy", "astype", "clip", "where", "round", "nan_to_num"}
    | {f"{kind}_like" for kind in ("zeros", "ones", "empty", "full")}
)


class Components(Labelled, NDArrayOperatorsMixin):
    """One flat vector, in keyword order, whose parts have names and shapes.

    A part is an array, a number, or a tree of them, in which a dict becomes a `Components` and a
    list of numbers an array.
    """

    __slots__ = ()

    def __init__(self, /, **parts: Any) -> None:
        self._array, self._labels = _packed(_with_arrays(parts))

    def with_flat(self, flat: Any) -> Any:
        """These names on a copy of another vector, or of a batch of them along its first axes."""
        array = as_array(flat, "with_flat")
        if array.shape[-len(self._labels) :] != self._array.shape[-len(self._labels) :]:
            raise ShapeError(f"with_flat: expected the shape {self.shape}, got {array.shape}.")
        return labelled(copy.copy(array), self._labels)

    def replace(self, /, **parts: Any) -> Any:
        """A copy with new values for some parts, whose names may be dotted paths."""
        pieces = {path: self._flattened(path, part) for path, part in parts.items()}
        traced = [piece for piece in pieces.values() if is_traced(piece)]
        array = self._array
        if traced and not is_traced(array):
            array = traced[0].__array_namespace__().asarray(array)
        wider = [
            x.dtype for x in pieces.values() if not np.can_cast(x.dtype, array.dtype, "same_kind")
        ]
        result = labelled(array.astype(np.result_type(array.dtype, *wider)), self._labels)
        for path, piece in pieces.items():
            result._array[self._index((path,))] = piece
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in Labelled.__slots__:
            raise AttributeError(name)
        if name not in self._layout.keys:
            if name in _OF_THE_ARRAY:
                return getattr(self._array, name)
            if name in ("copy", "astype"):
                method = getattr(self._array, name)
                return lambda *args, **options: labelled(method(*args, **options), self._labels)
            if name == "T":
                unnamed = (None,) * (self._array.ndim - len(self._labels))
                return labelled(self._array.T, self._labels[::-1] + unnamed)
            if name == "keys":
                return lambda: self._layout.keys
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Labelled.__slots__:
            object.__setattr__(self, name, value)
        else:
            self[name] = value

    def __getitem__(self, key: Any) -> Any:
        """`p["layer.w"]` is a part in its shape; `H["a", "b"]` is a block of the matrix."""
        if isinstance(key, str):
            return self._read(*_place(self._layout, key))
        return self._array[self._index(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            key, value = (key,), self._flattened(key, value)
        if is_traced(value) and not is_traced(self._array):
            raise TracingError(
                "Components: NumPy data cannot take a traced value in place; use `p.replace`."
            )
        self._array[self._index(key)] = value

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        yield from self._array

    def __contains__(self, name: object) -> bool:
        return name in self._layout.places

    def __bool__(self) -> bool:
        return bool(self._array)

    def __dir__(self) -> list[str]:
        return [*self._layout.keys, "keys", "replace", "with_flat"]

    def __repr__(self) -> str:
        if any(self._labels[1:]):
            return f"Components({' by '.join(map(str, self._labels))}:\n{self._array!r})"
        return f"Components({', '.join(f'{k}={x!r}' for k, x in self._split().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return labelled, (self._array, self._labels)

    def __copy__(self) -> Any:
        return labelled(copy.copy(self._array), self._labels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands = _plain(inputs)
        if "out" in options:
            options["out"] = _plain(given := options["out"])
            if given[0] is self and not is_traced(self._array) and any(map(is_traced, operands)):
                del options["out"]  # data cannot hold a traced value, so `p += step` rebinds
        result = getattr(ufunc, method)(*operands, **options)
        is_elementwise = method == "__call__" and not ufunc.signature and ufunc.nout == 1
        return _like(result, inputs, ufunc.__name__) if is_elementwise else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return on_arrays(function, args, kwargs)

    @property
    def _layout(self) -> Layout:
        layout: Layout = self._labels[0]
        return layout

    def _read(self, start: int, part: Layout) -> Any:
        rest = self._labels[1:]
        if part.kind is None:
            return labelled(cut(self._array, start, part.shape, len(rest)), rest)
        if part.kind is dict:
            return labelled(cut(self._array, start, (part.size,), len(rest)), (part, *rest))
        values = [self._read(start + offset, child) for _, offset, child in part.parts()]
        return assemble(part.kind, part.keys, values)

    def _index(self, key: Any) -> Any:
        """The key for the array, with a slice for each name."""
        if not isinstance(key, tuple) or not any(isinstance(entry, str) for entry in key):
            return key
        entries = [entry for entry in key if entry is not ...]
        if len(entries) > self._array.ndim:
            raise PartError(f"Components: expected at most {self._array.ndim} names, got {key}.")
        # A short key starts at the first axis that has names; a longer one reaches further back.
        labels = (None,) * (len(entries) - len(self._labels)) + self._labels
        gap = next((place for place, entry in enumerate(key) if entry is ...), len(key))
        index = [*entries[:gap], *[slice(None)] * (len(labels) - len(entries)), *entries[gap:]]
        for axis, (entry, label) in enumerate(zip(index, labels, strict=True)):
            if isinstance(entry, str):
                if label is None:
                    raise PartError(f"Components: the axis of {entry!r} in {key} has no names.")
                start, part = _place(label, entry)
                index[axis] = slice(start, start + part.size)
        return (..., *index)

    def _flattened(self, path: str, value: Any) -> Any:
        """A new value for a part, as it lies in the array."""
        name, trailing = f"Components: part {path}", len(self._labels) - 1
        olds, structure = flatten(self[path], split=True)
        leaves, names = structure.match(value, name), structure.paths(name)
        for place, (old, leaf) in enumerate(zip(olds, leaves, strict=True)):
            new = as_array(_fitted(leaf, self._array.dtype, names[place]), names[place])
            if new.shape not in (old.shape, ()):
                raise ShapeError(f"{names[place]}: expected {old.shape}, got {new.shape}.")
            leaves[place] = np.broadcast_to(new, old.shape)
        return join(leaves, names, self._array.ndim - 1 - trailing, trailing)

    def _split(self) -> dict[str, Any]:
        return {key: self._read(start, part) for key, start, part in self._layout.parts()}

    @classmethod
    def _joined(cls, labels: Labels, parts: dict[str, Any]) -> Any:
        leaves, structure = flatten(parts, split=True)
        is_alike = _layout(structure, repeat(())) == _layout(labels[0], repeat(()))
        if not (is_alike and all(map(_is_numeric, leaves))):
            return parts  # such as the parts' shapes, which no vector can hold
        names, trailing = structure.paths("Components: part "), len(labels) - 1
        shapes = [as_array(leaf, name).shape for leaf, name in zip(leaves, names, strict=True)]
        before = labels[0].shapes()
        leading = len(shapes[0]) - len(before[0]) - trailing if shapes and before else -1
        if leading >= 0:
            first, last = shapes[0][:leading], shapes[0][len(shapes[0]) - trailing :]
            # As text, since `==` on a named size would bind the calls to its answer.
            if str(shapes) == str([(*first, *shape, *last) for shape in before]):
                return labelled(join(leaves, names, leading, trailing), labels)
        return labelled(*_packed(parts))


def labelled(array: Any, labels: Labels) -> Any:
    """The array as a Components, or as it is if no axis has names."""
    while labels and labels[0] is None:
        labels = labels[1:]
    return Components._of(array, labels) if labels else array


def on_arrays(function: Any, args: Any, kwargs: Any, is_elementwise: bool = False) -> Any:
    """Call it with the array of each Components. A result like them is given their names."""
    result = function(*_plain(args), **{key: _plain(x) for key, x in kwargs.items()})
    is_kept = is_elementwise or function.__name__ in _KEEPING_LABELS
    return _like(result, args, function.__name__) if is_kept else result


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray) or is_traced(value)


def _with_arrays(part: Any) -> Any:
    """The part with an array for each list that NumPy would read as one."""
    if type(part) is dict:
        return {key: _with_arrays(x) for key, x in part.items()}
    if type(part) not in (list, tuple):
        return part
    entries = list(map(_with_arrays, part))
    is_row = all(_is_numeric(x) and np.ndim(x) == 0 for x in part)
    is_table = all(type(x) in (list, tuple) for x in part) and all(map(_is_numeric, entries))
    if (is_row or is_table) and len(set(map(np.shape, entries))) == 1:
        return np.stack(entries)
    return type(part)(entries)


def _packed(parts: dict[str, Any]) -> tuple[Any, Labels]:
    leaves, structure = flatten(parts, split=True)
    names = structure.paths("Components: part ")
    layout = _layout(structure, iter(map(_fixed_shape, leaves, names)))
    array = join(leaves, names)
    for leaf, name in zip(leaves, names, strict=True):
        _fitted(leaf, array.dtype, name)
    return array, (layout,)


def _fitted(leaf: Any, dtype: DType, name: str) -> Any:
    """A Python integer among integers takes their dtype, and must not wrap in it."""
    is_weak = type(leaf) is int and is_integer(dtype)
    return as_number(leaf, dtype, name, RangeError) if is_weak else leaf


def _layout(structure: Structure | Layout, shapes: Iterator[tuple[int, ...]]) -> Layout:
    if structure.kind is None:
        return Layout(shape=next(shapes))
    if structure.kind is Components:
        return _layout(structure.children[0], shapes)
    children = tuple(_layout(child, shapes) for child in structure.children)
    if not issubclass(structure.kind, dict):
        return Layout(structure.kind, structure.keys, children)
    if not all(isinstance(key, str) for key in structure.keys):
        raise TreeError(f"Components: expected strings as names, got {list(structure.keys)}.")
    for key, child in zip(structure.keys, children, strict=True):
        if child.kind is Static:
            raise DTypeError(
                f"Components: expected numbers as {key!r}, got {child.keys[0].value!r}."
            )
    return Layout(dict, structure.keys, children)


def _fixed_shape(leaf: Any, name: str) -> tuple[int, ...]:
    shape: tuple[int, ...] = as_array(leaf, name).shape
    if not all(isinstance(size, int) for size in shape):
        raise ShapeError(f"{name}: expected fixed sizes, got {shape}; use a dict, or `gc.vmap`.")
    return shape


def _place(layout: Layout, path: str) -> tuple[int, Layout]:
    if path not in layout.places:
        known = ", ".join(sorted(layout.places)) or "none"
        raise PartError(f"Components: there is no part {path!r}; the parts are {known}.")
    return layout.places[path]


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value._array if isinstance(value, Components) else value


def _like(result: Any, operands: tuple[Any, ...], name: str) -> Any:
    """The result of an elementwise function, with the labels of its operands."""
    given = [x._labels for x in operands if isinstance(x, Components)]
    if not given or not hasattr(result, "shape"):
        return result
    labels = max(given, key=len)
    for other in given:
        if other != labels[-len(other) :]:
            raise TreeError(f"{name}: expected the parts {labels[0]}, got {other[0]}.")
    pairs = zip(labels[::-1], result.shape[::-1], strict=False)
    fits = result.ndim >= len(labels) and all(not x or x.size == size for x, size in pairs)
    return labelled(result, labels) if fits else result
