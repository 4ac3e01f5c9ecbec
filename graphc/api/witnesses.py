"""Words of memory that must change before an entry, an attribute or a small array can.

C compares a hundred of them in the time that Python takes to read three attributes. They only ever
save time: where one has changed, or an object has none, Python makes the real test.
"""

import abc
import ctypes
import functools
import gc
import itertools
import struct
import sys
import types
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from graphc.api import memory
from graphc_runtime.dtypes import Data
from graphc_runtime.toolchain.code import bridge_address

Test = Callable[[], bool]

# From 3.13 on, an instance's attributes are set without a change to its dict's tag.
_ARE_TAGS_TRUE = memory.HAS_TAGS and sys.version_info < (3, 13)
_PLAIN = {object, types.FunctionType, types.CellType, types.ModuleType, types.SimpleNamespace}
_METACLASSES = type, abc.ABCMeta
_LONGEST = 64
_HEAP_TYPE, _MANAGED_DICT = 1 << 9, 1 << 4  # flags of a type
_NO_ARGUMENTS = 4  # METH_NOARGS


def has_witnesses(holder: Any) -> bool:
    """Whether it is a dict, a short list or array, or has attributes found in the usual way."""
    kind = type(holder)
    if kind is np.ndarray:
        return len(_addresses(holder)) <= _LONGEST
    if kind in (dict, *_METACLASSES) or (kind is list and len(holder) <= _LONGEST):
        return True
    return type(kind) in _METACLASSES and all(
        "__getattribute__" not in vars(base) if is_heap_type(base) else base in _PLAIN
        for base in kind.__mro__
    )


def _addresses(array: Data) -> range:
    """Of the words that hold its elements. None of them reaches into another page."""
    low, high = np.lib.array_utils.byte_bounds(array)
    return range(low - low % 8, high if array.size else 0, 8)


def is_heap_type(kind: type) -> bool:
    return bool(kind.__flags__ & _HEAP_TYPE)


def witnessed(test: Test, holders: Collection[Any]) -> Test:
    """`test`, which reads only what the holders store, skipped while their witnesses stand."""
    if not (_ARE_TAGS_TRUE and holders and (address := bridge_address("graphc_unchanged"))):
        return test
    misses = 0

    def missed(state: list[Any]) -> bool:
        nonlocal misses
        misses += 1
        if misses & (misses - 1):  # ever more rarely, since a script's globals change all the time
            return test()
        try:
            words = _Words(holders)  # first, so that a write during the test shows next time
        except ValueError:  # one of them is no longer plain
            return test()
        if is_true := test():
            state[:] = state[0], words.table(), words.kept
        return is_true

    never = _Words(())
    never.words[id(None) + 8] = 0  # its type
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    make = new(("PyCFunction_NewEx", ctypes.pythonapi))
    quick: Test = make(_definition(address), [missed, never.table()], None)
    return quick


@functools.cache
def _definition(address: int) -> Any:
    """A PyMethodDef. Unlike a call through cffi or ctypes, this kind takes 20 ns."""
    return (ctypes.c_size_t * 4)(id(b"") + 32, address, _NO_ARGUMENTS, 0)


class _Words:
    """The tag of each dict that a lookup passes, and the pointers that lead there."""

    def __init__(self, holders: Collection[Any]) -> None:
        self.words: dict[int, int] = {}
        self.kept: list[Any] = [holders]  # so that no other object takes their addresses
        for holder in holders:
            self._add(holder)

    def table(self) -> bytes:
        """The `Witnesses` of bridge.c."""
        calls = ctypes.pythonapi.PyBool_FromLong, ctypes.pythonapi.PyObject_CallOneArg
        words = [ctypes.cast(x, ctypes.c_void_p).value for x in calls]
        words += len(self.words), *itertools.chain(*self.words.items())
        return struct.pack(f"{len(words)}N", *words)

    def _add(self, holder: Any) -> None:
        kind = type(holder)
        if not has_witnesses(holder):
            raise ValueError
        if kind is dict:
            self._read(id(holder) + 24)  # each write changes it: PEP 509
        elif kind is list:  # in this order, so that C never reads items that have been freed
            self.kept.append(items := holder.copy())
            self.words[id(holder) + 16] = len(items)
            start = self._read(id(holder) + 24)
            self.words |= {start + 8 * i: id(x) for i, x in enumerate(items)}
        elif kind is np.ndarray:
            self._add_array(holder)
        elif kind is types.CellType:
            self._point(holder, holder.cell_contents)
        elif issubclass(kind, type):
            if is_heap_type(holder):
                self._point(holder, holder.__mro__)
                for base in filter(is_heap_type, (*holder.__mro__, *kind.__mro__)):
                    self._add(*gc.get_referents(vars(base)))
        else:
            self._add(kind)
            if kind is types.FunctionType:
                parts = holder.__code__, holder.__defaults__, holder.__kwdefaults__
                self._point(holder, *filter(None, parts))
            else:
                self._point(holder, kind)
            if kind.__dictoffset__:
                self._point(holder, vars(holder))
                self._add(vars(holder))

    def _add_array(self, array: Data) -> None:
        """The `ArrayFields` of bridge.c come first, so that C reads nothing that has been freed."""
        fields = id(array) + object.__basicsize__
        _, _, shape, strides, _, _ = (self._read(fields + 8 * i) for i in range(6))
        lists = (start + 8 * axis for start in (shape, strides) for axis in range(array.ndim))
        for address in (*lists, *_addresses(array)):
            self._read(address)
        self.kept.append(array.dtype)

    def _read(self, address: int) -> int:
        return self.words.setdefault(address, ctypes.c_size_t.from_address(address).value)

    def _point(self, holder: Any, *targets: Any) -> None:
        """Each Python lays its objects out anew, so look for the pointers."""
        start = id(holder) - 24 * bool(type(holder).__flags__ & _MANAGED_DICT)
        count = (id(holder) + type(holder).__basicsize__ - start) // 8
        body = struct.unpack(f"{count}N", ctypes.string_at(start, 8 * count))
        for target in targets:
            if not (places := [i for i, word in enumerate(body) if word == id(target)]):
                raise ValueError
            self.words |= {start + 8 * i: id(target) for i in places}
        self.kept += targets
