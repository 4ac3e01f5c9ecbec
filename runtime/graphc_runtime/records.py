"""Dataclasses and namedtuples as containers, and what becomes of attributes that are not fields.

Such an attribute may have been computed from the fields, in a way that nobody can repeat on new
ones. So a record that had any is rebuilt as a subclass that refuses to read them.
"""

import copyreg
import dataclasses
import functools
import pickle
from typing import Any

from graphc_runtime.errors import TreeError
from graphc_runtime.exactness import attributes, for_each_class, slots

_ABSENT = object()


@for_each_class
def fields(kind: type) -> tuple[str, ...] | None:
    """None unless the class is a dataclass or a namedtuple."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple(kind._fields)
    return (
        tuple(x.name for x in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else None
    )


@for_each_class
def static_fields(kind: type) -> frozenset[str]:
    """Those that have `metadata={"static": True}`."""
    own = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return frozenset(x.name for x in own if x.metadata.get("static"))


def parts(record: Any) -> dict[str, Any]:
    names = fields(type(record)) or ()
    if isinstance(record, tuple):
        return dict(zip(names, record, strict=True))
    return {name: getattr(record, name) for name in names}


def build(kind: type, names: tuple[str, ...], values: list[Any]) -> Any:
    """Without the class's own constructor, which has run once and may not accept Arrays."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values)
    record: Any = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, value)
    return record


def kind_of(record: Any) -> type:
    """The class that the record is rebuilt as."""
    kind = type(record)
    names = _only_in_dict(kind)
    if names is not None and (not kind.__dictoffset__ or record.__dict__.keys() <= names):
        return kind
    whole, lost = origin(kind)
    others = attributes(record).items()
    lost |= {name for name, value in others if not _comes_back(record, name, value)}
    return lacking(whole, lost) if lost else kind


def is_closed(kind: type) -> bool:
    """Whether an instance has room for nothing but its fields."""
    return not kind.__dictoffset__ and _only_in_dict(kind) is not None


def origin(kind: type) -> tuple[type, frozenset[str]]:
    """The user's own class, and the attributes that this one lacks."""
    found: tuple[type, frozenset[str]] = vars(kind).get("_lacking", (kind, frozenset()))
    return found


@for_each_class
def lacking(kind: type, lost: frozenset[str]) -> type:
    """A subclass that passes for the class, but refuses to read these attributes."""

    def reduce(record: Any) -> tuple[Any, ...]:
        return _restored, (kind, lost, parts(record)), vars(record) or None

    namespace = {name: _Lost(kind, name) for name in lost} | {
        "_lacking": (kind, lost),
        "__class__": property(lambda _: kind),  # which a dataclass's `==` compares
        "__reduce__": reduce,
        "__setstate__": lambda record, state: record.__dict__.update(state),
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
    }
    subclass: type = _metaclass(type(kind))(kind.__name__, (kind,), namespace)
    return subclass


@functools.cache
def _metaclass(base: type) -> Any:
    """Only through its metaclass can `pickle` be told how to send a class."""
    metaclass = type(base.__name__, (base,), {})
    copyreg.pickle(metaclass, lambda kind: (lacking, origin(kind)))
    return metaclass


def refusal(kind: type, name: str) -> str:
    return (
        f"expected only fields to be used of a {kind.__name__} in a tree, got {name!r}, which is "
        "not one. Make it a field, as with `dataclasses.field(init=False)`, or a property."
    )


class _Lost:
    def __init__(self, kind: type, name: str) -> None:
        self.kind, self.name = kind, name

    def __get__(self, record: Any, owner: type | None = None) -> Any:
        if record is None:
            return getattr(self.kind, self.name)
        raise TreeError(f"attribute: {refusal(self.kind, self.name)}")


def _restored(kind: type, lost: frozenset[str], values: dict[str, Any]) -> Any:
    return build(lacking(kind, lost), tuple(values), list(values.values()))


@for_each_class
def _only_in_dict(kind: type) -> frozenset[str] | None:
    """The fields, unless the class has slots for more."""
    names = frozenset(fields(kind) or ())
    return names if slots(kind).keys() <= names else None


def _comes_back(record: Any, name: str, value: Any) -> bool:
    """Whether a record that is built from the same fields has this attribute too."""
    kind = type(record)
    if name in (fields(kind) or ()) or name == "__orig_class__":  # typing's note on a generic
        return True
    default = getattr(kind, name, _ABSENT)
    if not isinstance(default, functools.cached_property):
        return default is value
    own = parts(record)
    again = default.func(build(origin(kind)[0], tuple(own), list(own.values())))
    if hasattr(value, "_node"):  # traced, and equal graphs are one node
        return value._node is getattr(again, "_node", None)
    try:
        return again is value or pickle.dumps(again) == pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
