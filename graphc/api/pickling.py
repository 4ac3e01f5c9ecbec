"""Pickles of functions, which hold what plain `pickle` refuses: closures, local classes and graphs.

Such a function goes through cloudpickle, as bytes within the pickle that was asked for. A class of
`__main__` is left to that outer pickler, which sends it by name or by value just as it does for the
arguments. Otherwise a worker would get two classes for one.
"""

import copyreg
import io
import os
import pickle
import sys
import weakref
from typing import Any

import cloudpickle
import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc_runtime import records

_MAIN = ("__main__", "__mp_main__")  # the latter in a process that multiprocessing has spawned
# The process that defined each class that goes by value; None if it came in a pickle.
_homes: weakref.WeakKeyDictionary[type, int | None] = weakref.WeakKeyDictionary()


def reduction(function: Any) -> tuple[Any, ...]:
    """What `__reduce__` gives for an object whose class has `_pickled_state`."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(function)
    return _restored, (file.getvalue(), pickler.classes)


def can_pickle(value: Any) -> bool:
    try:
        _Pickler(io.BytesIO()).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):
        return False
    return True


def _found(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _is_named(value: Any) -> bool:
    """Whether its module has it under its own name, as for a class or a decorated function."""
    name = getattr(value, "__qualname__", None)
    return isinstance(name, str) and _found(value.__module__, name) is value


def _is_importable(value: Any) -> bool:
    by_value = (*_MAIN, *cloudpickle.list_registry_pickle_by_value())
    return _is_named(value) and not any(
        f"{value.__module__}.".startswith(f"{x}.") for x in by_value
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.classes: list[type] = []
        self._nodes: set[Node] = set()

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, type) and value.__module__ in _MAIN and _is_named(value):
            self.classes.append(value)
            return len(self.classes) - 1
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Node):
            return _node, (self._before(value), value.op, value.operands, value.params)
        if isinstance(value, ir.Primitive):
            return _primitive, (value.name,)
        if isinstance(value, type) and records.origin(value)[1]:
            return records.lacking, records.origin(value)
        if isinstance(value, np.dtype) and value.isbuiltin == 1:
            return np.dtype, (value.char,)  # the very same object, by which the fast path knows it
        if hasattr(type(value), "_pickled_state"):
            if _is_importable(value):
                found = _imported, (value.__module__, value.__qualname__)
                return *found, value._pickled_state(by_name=True)
            return copyreg.__newobj__, (type(value),), value._pickled_state(by_name=False)  # type: ignore[attr-defined]
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            _homes.setdefault(value, os.getpid())
            make, arguments, state, *_, fill = reduced
            return make, arguments, (fill, state), None, None, _fill_class
        return reduced

    def _before(self, node: Node) -> list[Node]:
        """The nodes to pickle ahead of this one, so that a deep graph needs no deep recursion."""
        self._nodes.add(node)
        found, pending = set(), list(node.operands)
        while pending:
            operand = pending.pop()
            if operand not in self._nodes and operand not in found:
                found.add(operand)
                pending += operand.operands
        return sorted(found, key=lambda each: each.serial)


class _Unpickler(pickle.Unpickler):
    classes: list[type]

    def persistent_load(self, position: int) -> type:
        return self.classes[position]


def _restored(contents: bytes, classes: list[type]) -> Any:
    unpickler = _Unpickler(io.BytesIO(contents))
    unpickler.classes = classes
    return unpickler.load()


def _imported(module: str, name: str) -> Any:
    __import__(module)
    if (found := _found(module, name)) is None:
        raise pickle.UnpicklingError(f"the module {module} has no function {name}.")
    return found


def _fill_class(kind: type, state: tuple[Any, Any]) -> None:
    """cloudpickle finds a class that is still alive, and would give it its old attributes."""
    if _homes.setdefault(kind, None) != os.getpid():
        fill, attributes = state
        fill(kind, attributes)


def _primitive(name: str) -> ir.Primitive:
    return ir.PRIMITIVES[name]


def _node(before: object, op: ir.Primitive, operands: Any, params: Any) -> Node:
    return op.apply(operands, params)
