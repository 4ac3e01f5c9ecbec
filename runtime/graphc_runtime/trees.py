"""Trees: arrays nested in dicts, lists, tuples, namedtuples, dataclasses and None.

Any dataclass is a container without being registered, and dicts keep their order while being
matched by key; no tree library offers both.
"""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from graphc_runtime.errors import TreeError


class Structure(NamedTuple):
    """A tree without its leaves. `kind` is the container's type, or None for a leaf."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The tree of this structure that holds `leaves`."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        return assemble(self.kind, self.keys, [child._build(leaves) for child in self.children])

    def match(self, tree: Any, name: str) -> list[Any]:
        """What `tree` holds in the place of each leaf. Errors call the tree `name`."""
        if self.kind is None:
            return [tree]
        parts = _parts(tree)
        if parts is None or not _same_kind(self.kind, type(tree)) or set(parts) != set(self.keys):
            got = type(tree).__name__ if parts is None else _describe(type(tree), tuple(parts))
            raise TreeError(f"{name}: expected {_describe(self.kind, self.keys)}, got {got}.")
        return [
            leaf
            for key, child in zip(self.keys, self.children, strict=True)
            for leaf in child.match(parts[key], name + self._step(key))
        ]

    def paths(self, name: str) -> list[str]:
        """How each leaf is reached from a tree called `name`, such as `params[0]['bias']`."""
        if self.kind is None:
            return [name]
        pairs = zip(self.keys, self.children, strict=True)
        return [path for key, child in pairs for path in child.paths(name + self._step(key))]

    def _step(self, key: Any) -> str:
        is_field = isinstance(key, str) and not issubclass(self.kind or object, dict)
        return f".{key}" if is_field else f"[{key!r}]"


LEAF = Structure()


def flatten(tree: Any, none_is_leaf: bool = False) -> tuple[list[Any], Structure]:
    """The leaves of a tree, and its structure."""
    leaves: list[Any] = []

    def visit(branch: Any) -> Structure:
        parts = _parts(branch)
        if parts is None or (none_is_leaf and branch is None):
            leaves.append(branch)
            return LEAF
        return Structure(type(branch), tuple(parts), tuple(map(visit, parts.values())))

    return leaves, visit(tree)


def tree_map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `f` to the leaves that stand at the same place in each tree."""
    leaves, structure = flatten(tree)
    more = [structure.match(other, f"tree_map: tree {i}") for i, other in enumerate(others, 2)]
    return structure.build([f(*group) for group in zip(leaves, *more, strict=True)])


def assemble(kind: type, keys: tuple[Any, ...], values: list[Any]) -> Any:
    """One container from its parts."""
    if kind is list or kind is tuple:
        return kind(values)
    if kind is type(None):
        return None
    if issubclass(kind, dict):
        return (OrderedDict if kind is OrderedDict else dict)(zip(keys, values, strict=True))
    if issubclass(kind, tuple):
        return kind(*values)
    # Bypass __init__: __post_init__ has run on these values once, and may not accept Arrays.
    instance: Any = object.__new__(kind)
    for key, value in zip(keys, values, strict=True):
        object.__setattr__(instance, key, value)
    return instance


def _parts(tree: Any) -> dict[Any, Any] | None:
    """The children of a container by key; None for a leaf."""
    kind = type(tree)
    if kind is list or kind is tuple:
        return dict(enumerate(tree))
    if kind in (dict, OrderedDict, defaultdict):
        return dict(tree)
    if tree is None:
        return {}
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return dict(zip(tree._fields, tree, strict=True))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def _same_kind(expected: type, got: type) -> bool:
    if issubclass(expected, dict):
        return issubclass(got, dict)
    return expected is got or {expected, got} == {list, tuple}


def _describe(kind: type, keys: tuple[Any, ...]) -> str:
    if kind is type(None):
        return "None"
    if kind is list or kind is tuple:
        return f"a {kind.__name__} of {len(keys)}"
    return f"a {kind.__name__} with keys {list(keys)}"
