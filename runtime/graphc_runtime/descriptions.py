"""The structure of a tree as JSON data, for files that hold no pickle.

A file cannot name a class to import, so a namedtuple or a dataclass comes back as a stand-in with
the same name and fields, which matches the original as a tree.
"""

import collections
import dataclasses
import functools
import json
from typing import Any

import numpy as np

from graphc_runtime.components import Components
from graphc_runtime.errors import TreeError
from graphc_runtime.layouts import Layout
from graphc_runtime.patterns import Pattern, SparseMatrix
from graphc_runtime.trees import LEAF, Static, Structure, assemble

_KINDS: dict[str, type] = {"list": list, "tuple": tuple, "dict": dict, "None": type(None)}
_KINDS |= {"OrderedDict": collections.OrderedDict, "defaultdict": collections.defaultdict}


def json_bytes(data: Any) -> bytes:
    """One line for `json.loads`. Escapes would join two surrogates into one other character."""
    return json.dumps(data, ensure_ascii=False).encode(errors="surrogatepass")


def describe(tree: Structure | Layout) -> Any:
    """None for a leaf, the shape for an array of a layout, and else a dict."""
    if tree.kind is None:
        return list(tree.shape) if isinstance(tree, Layout) else None
    if tree.kind is Static:
        return {"kind": "static", "value": _plain_value(tree.keys[0].value), "children": []}
    children = list(map(describe, tree.children))
    if tree.kind is Components:
        labels = [label and describe(label) for label in tree.keys[0]]
        return {"kind": "Components", "labels": labels, "children": children}
    if issubclass(tree.kind, SparseMatrix):
        (pattern,) = tree.keys
        parts = [pattern.shape, pattern.indptr.tolist(), pattern.indices.tolist()]
        return {"kind": "sparse", "pattern": parts, "children": children}
    description = {"keys": list(map(_plain_key, tree.keys)), "children": children}
    for name, kind in _KINDS.items():
        if tree.kind is kind:
            return {"kind": name, **description}
    record = "namedtuple" if issubclass(tree.kind, tuple) else "dataclass"
    return {"kind": record, "name": tree.kind.__name__, **description}


def structure_from(description: Any) -> Structure:
    """The inverse of `describe`. Data of another form gives a LookupError, Type- or ValueError."""
    if description is None:
        return LEAF
    children = tuple(map(structure_from, description["children"]))
    if description["kind"] == "Components":
        labels = tuple(label and _layout_from(label) for label in description["labels"])
        return Structure(Components, (labels,), children)
    if description["kind"] == "sparse":
        (rows, columns), indptr, indices = description["pattern"]
        return Structure(SparseMatrix, (Pattern((rows, columns), indptr, indices),), children)
    return Structure(*_container(description), children)


def _layout_from(description: Any) -> Layout:
    if isinstance(description, list):
        return Layout(shape=tuple(map(int, description)))
    return Layout(*_container(description), tuple(map(_layout_from, description["children"])))


def _container(description: Any) -> tuple[type, tuple[Any, ...]]:
    if description["kind"] == "static":
        return Static, (Static(_key_from(description["value"])),)
    kind, keys = description["kind"], tuple(map(_key_from, description["keys"]))
    return _KINDS.get(kind) or _stand_in(kind, description["name"], keys), keys


@functools.cache
def _stand_in(kind: str, name: str, fields: tuple[str, ...]) -> type:
    makers: dict[str, Any] = {
        "namedtuple": functools.partial(collections.namedtuple, rename=True),
        "dataclass": dataclasses.make_dataclass,
    }
    base = makers[kind]("Record", fields)

    def reduce(record: Any) -> tuple[Any, ...]:
        return _record, (kind, name, fields, [getattr(record, field) for field in fields])

    return type(name, (base,), {"_stands_in": True, "__slots__": (), "__reduce__": reduce})


def _record(kind: str, name: str, fields: tuple[str, ...], values: list[Any]) -> Any:
    return assemble(_stand_in(kind, name, fields), fields, values)


def _plain_value(value: Any) -> Any:
    """A static value, which must come back exactly as it is."""
    if type(value) is tuple:
        return list(map(_plain_value, value))
    if value is None or type(value) in (str, bool, int, float):
        return value
    raise TreeError(
        f"save: expected strings, numbers or tuples of them as static values, got {value!r}; "
        "close over it, or leave it out of the tree."
    )


def _plain_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return list(map(_plain_key, key))
    if isinstance(key, np.integer | np.bool_ | np.float16 | np.float32):
        return key.item()
    if key is None or isinstance(key, str | int | float):
        return key
    raise TreeError(f"save: expected strings, numbers or tuples of them as keys, got {key!r}.")


def _key_from(key: Any) -> Any:
    return tuple(map(_key_from, key)) if isinstance(key, list) else key
