"""Trees: arrays nested in dicts, lists, tuples, namedtuples, dataclasses, None and Components.
A sparse result is a container of its entries. Strings, functions and a dataclass's static fields
are part of the structure.

Any dataclass is a container without being registered, and dicts keep their order while being
matched by key; no tree library offers both.
"""

import functools
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphc_runtime import records
from graphc_runtime.errors import ArgumentError, TreeError
from graphc_runtime.exactness import exactly
from graphc_runtime.patterns import Pattern, SparseMatrix

Labels = tuple[Any, ...]


class Labelled:
    """What trees know of a Components. It is a container with one child, keyed by its labels: the
    whole array or, where the tree is `split`, a dict of the parts."""

    __slots__ = ("_array", "_labels")
    _array: Any
    _labels: Labels

    @classmethod
    def _of(cls, array: Any, labels: Labels) -> Any:
        instance = object.__new__(cls)
        _set_array(instance, array)
        _set_labels(instance, labels)
        return instance

    @classmethod
    def _joined(cls, labels: Labels, parts: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _split(self) -> dict[str, Any]:
        raise NotImplementedError


# Past the subclass's __setattr__, which would be much of the time of a small call.
_set_array, _set_labels = (vars(Labelled)[name].__set__ for name in ("_array", "_labels"))


class Static:
    """A value that is structure, not data. It is the one key of a container without children."""

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, exactly(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> Any:
        return Static, (self.value,)


_STATIC = str, types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial


def is_static(value: Any) -> bool:
    """Whether it is a string, a function, or what passes for one, as `np.sum` and `jit(f)` do."""
    if type(value) is np.ndarray:
        return False
    return isinstance(value, (*_STATIC, np.ufunc)) or (
        callable(value) and hasattr(value, "__wrapped__")
    )


class Structure(NamedTuple):
    """A tree without its leaves. `kind` is the container's type, or None for a leaf."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()
    factory: Callable[[], Any] | None = None  # of a defaultdict

    def build(self, leaves: Iterable[Any]) -> Any:
        """The tree of this structure that holds `leaves`."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        values = [child._build(leaves) for child in self.children]
        return assemble(self.kind, self.keys, values, self.factory)

    def match(self, tree: Any, name: str) -> list[Any]:
        """What `tree` holds in the place of each leaf. Errors call the tree `name`."""
        if self.kind is None:
            return [tree]
        if self.kind is Static:
            if Static(tree) != self.keys[0]:
                raise TreeError(
                    f"{name}: expected the static {self.keys[0].value!r}, got {tree!r}."
                )
            return []
        parts = parts_of(tree)
        if self.is_labelled and self.children != (LEAF,):  # parts match by name, as in a dict
            is_labelled = isinstance(tree, Labelled)
            return self.children[0].match(tree._split() if is_labelled else tree, name)
        if self.is_labelled and parts is None:  # a flat vector serves as well
            return [tree]
        if parts is None or not _same_kind(self.kind, type(tree)) or set(parts) != set(self.keys):
            got = type(tree).__name__ if parts is None else _describe(type(tree), tuple(parts))
            raise TreeError(f"{name}: expected {_describe(self.kind, self.keys)}, got {got}.")
        if records.fields(type(tree)) is not None:
            _require_defaults(self.kind, tree, name)
        return [
            leaf
            for key, child in zip(self.keys, self.children, strict=True)
            for leaf in child.match(parts[key], name + self.step(key))
        ]

    def paths(self, name: str) -> list[str]:
        """How each leaf is reached from a tree called `name`, such as `params[0]['bias']`."""
        if self.kind is None:
            return [name]
        pairs = zip(self.keys, self.children, strict=self.kind is not Static)
        return [path for key, child in pairs for path in child.paths(name + self.step(key))]

    def containers(self) -> Iterator["Structure"]:
        if self.kind is not None:
            yield self
            for child in self.children:
                yield from child.containers()

    def statics(self) -> list[Any]:
        return [x.keys[0].value for x in self.containers() if x.kind is Static]

    def exact(self) -> object:
        """A key that also tells apart the keys of dicts that are equal, such as 1 and 1.0."""
        dicts = (x.keys for x in self.containers() if issubclass(x.kind or object, dict))
        return self, *(exactly(key) for keys in dicts for key in keys if type(key) is not str)

    @property
    def is_labelled(self) -> bool:
        return self.kind is not None and issubclass(self.kind, Labelled)

    @property
    def is_sparse(self) -> bool:
        return self.kind is not None and issubclass(self.kind, SparseMatrix)

    def labels(self) -> list[Labels]:
        """Those of each leaf that is the array of a Components, and () for any other."""
        if self.kind is None or (self.is_labelled and self.children == (LEAF,)):
            return [self.keys[0]] * len(self.children[0].labels()) if self.keys else [()]
        return [labels for child in self.children for labels in child.labels()]

    def patterns(self) -> list[Pattern | None]:
        """That of each leaf that holds the entries of a sparse matrix."""
        if self.kind is None or self.is_sparse:
            return [self.keys[0] if self.keys else None]
        return [pattern for child in self.children for pattern in child.patterns()]

    def unlabelled(self) -> "Structure":
        """The structure with the child of each Components in its place."""
        if self.is_labelled:
            return self.children[0].unlabelled()
        return self._replace(children=tuple(child.unlabelled() for child in self.children))

    def step(self, key: Any) -> str:
        """What a path gains from the child with this key."""
        if self.is_labelled:
            return ""
        if self.is_sparse:
            return ".data"
        is_field = isinstance(key, str) and not issubclass(self.kind or object, dict)
        return f".{key}" if is_field else f"[{key!r}]"


LEAF = Structure()
_BUILT_IN = (tuple, list, dict)


def flatten(
    tree: Any, none_is_leaf: bool = False, split: bool = False
) -> tuple[list[Any], Structure]:
    """The leaves of a tree, and its structure. With `split`, the parts of Components are leaves."""
    leaves: list[Any] = []

    def visit(branch: Any, is_field_static: bool = False) -> Structure:
        parts = parts_of(branch)
        if is_field_static or (parts is None and is_static(branch)):
            return Structure(Static, (Static(branch),))
        if parts is None or (none_is_leaf and branch is None):
            leaves.append(branch)
            return LEAF
        if split and isinstance(branch, Labelled) and not any(branch._labels[1:]):
            parts = {branch._labels: branch._split()}
        kind = type(branch)
        if kind not in _BUILT_IN and records.fields(kind) is not None:
            static = records.static_fields(kind)
            children = tuple(visit(part, name in static) for name, part in parts.items())
            return Structure(records.kind_of(branch), tuple(parts), children)
        factory = branch.default_factory if kind is defaultdict else None
        return Structure(kind, tuple(parts), tuple(map(visit, parts.values())), factory)

    return leaves, visit(tree)


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves, in the order in which `tree_map` visits them."""
    return flatten(tree, split=True)[0]


def tree_map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `f` to the leaves that stand at the same place in each tree."""
    if not callable(f):
        raise ArgumentError(f"tree_map: expected a function first, got {type(f).__name__}.")
    leaves, structure = flatten(tree, split=True)
    more = [structure.match(other, f"tree_map: tree {i}") for i, other in enumerate(others, 2)]
    return structure.build([f(*group) for group in zip(leaves, *more, strict=True)])


def assemble(kind: type, keys: tuple[Any, ...], values: list[Any], factory: Any = None) -> Any:
    """One container from its parts."""
    if kind is list or kind is tuple:
        return kind(values)
    if kind is type(None):
        return None
    if kind is Static:
        return keys[0].value
    if kind is defaultdict:
        return defaultdict(factory, zip(keys, values, strict=True))
    if issubclass(kind, dict):
        return (OrderedDict if kind is OrderedDict else dict)(zip(keys, values, strict=True))
    if issubclass(kind, Labelled):
        (labels,), (value,) = keys, values
        return kind._joined(labels, value) if type(value) is dict else kind._of(value, labels)
    if issubclass(kind, SparseMatrix):
        return kind.of(*keys, *values)
    return records.build(kind, keys, values)


def parts_of(tree: Any) -> dict[Any, Any] | None:
    """The children of a container by key; None for a leaf."""
    kind = type(tree)
    if kind is list or kind is tuple:
        return dict(enumerate(tree))
    if kind in (dict, OrderedDict, defaultdict):
        return dict(tree)
    if tree is None:
        return {}
    if isinstance(tree, Labelled):
        return {tree._labels: tree._array}
    if isinstance(tree, SparseMatrix):
        return {tree.pattern: tree.data}
    return None if records.fields(kind) is None else records.parts(tree)


def _require_defaults(expected: type, record: Any, name: str) -> None:
    """Whoever was given the expected kind may have read the class's value of an attribute."""
    kind, lost = records.origin(records.kind_of(record))
    for attribute in sorted(lost - records.origin(expected)[1]):
        if hasattr(kind, attribute):
            raise TreeError(f"{name}: {records.refusal(kind, attribute)}")


def _same_kind(expected: type, got: type) -> bool:
    if issubclass(expected, dict):
        return issubclass(got, dict)
    if hasattr(expected, "_stands_in") or hasattr(got, "_stands_in"):  # for a class, in a file
        return expected.__name__ == got.__name__
    return records.origin(expected)[0] is records.origin(got)[0] or {expected, got} == {list, tuple}


def _describe(kind: type, keys: tuple[Any, ...]) -> str:
    if kind is type(None):
        return "None"
    if issubclass(kind, Labelled):
        return f"{kind.__name__}{' by '.join(map(str, keys[0]))}"
    if kind is list or kind is tuple:
        return f"a {kind.__name__} of {len(keys)}"
    return f"a {kind.__name__} with keys {list(keys)}"
