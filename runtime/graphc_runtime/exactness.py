"""Keys that tell apart all values that a function could tell apart.

Python's `==` takes 1, 1.0 and True for one value, and 0.0 for -0.0, also inside any container.
"""

import functools
import numbers
import types
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

_OWN_KEYS = frozenset({str, int, bool, bytes, type(None)})
_LARGEST_COPIED = 1 << 12  # bytes of an array


Function = TypeVar("Function", bound=Callable[..., Any])


def for_each_class(f: Function) -> Function:
    """Cache it, within a bound, since a program may make classes without end."""
    return cast(Function, functools.lru_cache(maxsize=1024)(f))


class _Same:
    """Equal only to another of the very same object, which need not be hashable."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def exactly(value: Any, enclosing: tuple[int, ...] = ()) -> object:
    """A hashable key, which is another's only if both values agree in type at every depth."""
    kind: Any = type(value)
    if kind in _OWN_KEYS:
        return kind, value
    if kind.__eq__ is object.__eq__ or id(value) in enclosing:
        return _Same(value)
    inner = functools.partial(exactly, enclosing=(*enclosing, id(value)))
    own = attributes(value)
    return kind, _contents(value, inner), tuple(own), tuple(map(inner, own.values()))


def _contents(value: Any, inner: Any) -> object:
    if isinstance(value, np.ndarray | np.generic):
        is_copied = value.nbytes <= _LARGEST_COPIED and not value.dtype.hasobject
        return (value.dtype, value.shape, value.tobytes()) if is_copied else _Same(value)
    if isinstance(value, numbers.Number | range):
        return repr(value)
    if isinstance(value, dict | types.MappingProxyType):
        return tuple(map(inner, value.items()))
    if isinstance(value, tuple | list | deque | set | frozenset):
        return tuple(map(inner, value))
    try:
        hash(value)
    except TypeError:
        return _Same(value)
    return value


def attributes(value: Any) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots. None of its own code runs."""
    kind: Any = type(value)
    found = dict(object.__getattribute__(value, "__dict__")) if kind.__dictoffset__ else {}
    for name, slot in slots(kind).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return found


@for_each_class
def slots(kind: type) -> dict[str, types.MemberDescriptorType]:
    bases = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    members = (item for base in bases for item in base.items())
    return {name: x for name, x in members if isinstance(x, types.MemberDescriptorType)}
