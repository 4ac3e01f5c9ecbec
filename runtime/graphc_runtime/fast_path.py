"""The fast path into built code: a Python function written for one set of argument types.

It unpacks the trees, allocates the results and makes one native call, which checks the arrays. If
anything is not exactly as expected it gives MISS, and the caller takes the slow path.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc_runtime import records
from graphc_runtime.dtypes import INT32, is_integer
from graphc_runtime.exactness import exactly
from graphc_runtime.signature import Signature
from graphc_runtime.trees import Static, Structure, assemble

MISS = object()
FastPath = Callable[..., Any]


def always_miss(arguments: tuple[Any, ...]) -> Any:
    return MISS


def make_fast_path(
    signature: Signature,
    leaf_types: Sequence[type],
    result_shapes: Sequence[tuple[int, ...]],
    scope: dict[str, Any],
) -> FastPath:
    """`scope` has `run(plan, id(arrays))`, its `plan`, and `failed(status)`, which may raise.

    A leaf that is not an array must have its type again, and is converted. Of the user's
    names and keys, none enters the text.
    """
    writer = _Writer({"empty": np.empty, "array": np.array, **scope})
    leaves = writer.unpack_arguments(signature)
    for leaf, kind, slot in zip(leaves, leaf_types, signature.arguments, strict=True):
        if issubclass(kind, np.ndarray):
            if kind is not np.ndarray:  # a plain array will do as well
                view = f"{leaf} = {writer.constant(np.asarray)}({leaf})"
                writer.lines.append(f"if type({leaf}) is {writer.constant(kind)}: {view}")
        else:
            if issubclass(kind, np.generic) and kind is not slot.dtype.type:
                return always_miss  # whether it can be cast without loss may depend on its value
            writer.require(f"type({leaf}) is {writer.constant(kind)}")
            if kind is int:
                limits = np.iinfo(slot.dtype if is_integer(slot.dtype) else INT32)
                writer.require(f"{limits.min} <= {leaf} <= {limits.max}")
            writer.lines.append(f"{leaf} = array({leaf}, {writer.constant(slot.dtype)})")
    pairs = zip(result_shapes, signature.results, strict=True)
    results = [writer.assign(f"empty({shape}, {writer.constant(s.dtype)})") for shape, s in pairs]
    writer.lines.append(f"arrays = ({''.join(f'{name}, ' for name in (*leaves, *results))})")
    writer.lines.append("if status := run(plan, id(arrays)): return failed(status)")
    values = [
        name if shape else f"{name}[()]" for name, shape in zip(results, result_shapes, strict=True)
    ]
    writer.lines.append(f"return {writer.pack(signature.result_tree, values[::-1])}")
    return writer.function()


def fast_path_around(signature: Signature, run: Callable[[list[Any]], Any]) -> FastPath:
    """A fast path that only sees to the trees: `run` gives leaves for leaves, or MISS."""
    writer = _Writer({"run": run})
    results = writer.assign(f"run([{', '.join(writer.unpack_arguments(signature))}])")
    writer.require(f"{results} is not MISS")
    values = [f"{results}[{position}]" for position in range(len(signature.results))]
    writer.lines.append(f"return {writer.pack(signature.result_tree, values[::-1])}")
    return writer.function()


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> Any:
    return compile(text, "<graphc call>", "exec")


def _fits(tree: Structure) -> Callable[[type], bool]:
    """Whether a class can be unpacked as the one that a file describes."""
    assert tree.kind is not None
    expected = tree.kind.__name__, issubclass(tree.kind, tuple), tree.keys

    @functools.lru_cache(maxsize=8)
    def fits(kind: type) -> bool:
        return (kind.__name__, issubclass(kind, tuple), records.fields(kind)) == expected

    return fits


class _Writer:
    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope: dict[str, Any] = {"__name__": __name__, "MISS": MISS, "assemble": assemble}
        self.scope |= {"exactly": exactly, "kind_of": records.kind_of, **scope}
        self.lines: list[str] = []

    def function(self) -> FastPath:
        # The slow path explains a lack of memory, and may need less for these arguments.
        body = ["try:", *(f"    {line}" for line in self.lines), "except MemoryError: return MISS"]
        exec(_compiled("\n    ".join(["def fast_path(arguments):", *body])), self.scope)
        fast_path: FastPath = self.scope.pop(
            "fast_path"
        )  # no cycle, so the library unloads promptly
        return fast_path

    def constant(self, value: Any) -> str:
        name = f"c{len(self.scope)}"
        self.scope[name] = value
        return name

    def assign(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def assign_each(self, expression: str, count: int) -> list[str]:
        names = [f"v{len(self.lines)}_{position}" for position in range(count)]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISS")

    def require_exactly(self, name: str, value: Any) -> None:
        known = self.constant(value)
        if type(value) in (str, int):
            equal = f"type({name}) is {type(value).__name__} and {name} == {known}"
        else:
            equal = f"exactly({name}) == {self.constant(exactly(value))}"
        self.require(f"{name} is {known} or {equal}")

    def require_kind(self, tree: Structure, name: str) -> None:
        assert tree.kind is not None
        kind = self.constant(tree.kind)
        if hasattr(tree.kind, "_stands_in"):
            self.require(f"{self.constant(_fits(tree))}(type({name}))")
            self.require(f"kind_of({name}) is type({name})")
        elif records.fields(tree.kind) is None or records.is_closed(tree.kind):
            self.require(f"type({name}) is {kind}")
        else:
            whole = self.constant(records.origin(tree.kind)[0])
            self.require(f"{name}.__class__ is {whole} and kind_of({name}) is {kind}")
        if tree.kind is defaultdict:
            self.require(f"{name}.default_factory is {self.constant(tree.factory)}")

    def unpack_arguments(self, signature: Signature) -> list[str]:
        trees = tuple(tree for _, tree in signature.trees)
        return self.unpack(Structure(tuple, tuple(range(len(trees))), trees), "arguments")

    def unpack(self, tree: Structure, name: str) -> list[str]:
        if tree.kind is None:
            return [name]
        if tree.kind is Static:
            self.require(f"{self.constant(Static)}({name}) == {self.constant(tree.keys[0])}")
            return []
        if name != "arguments":
            self.require_kind(tree, name)
        if tree.is_labelled:
            self.require(f"{name}._labels == {self.constant(tree.keys[0])}")
            parts = [self.assign(f"{name}._split()" if tree.children[0].kind else f"{name}._array")]
        elif tree.is_sparse:
            self.require(f"{name}.pattern == {self.constant(tree.keys[0])}")
            parts = [self.assign(f"{name}.data")]
        elif issubclass(tree.kind, list | tuple):
            self.require(f"len({name}) == {len(tree.keys)}")
            parts = self.assign_each(name, len(tree.keys))
        elif issubclass(tree.kind, dict):
            self.require(f"len({name}) == {len(tree.keys)}")
            for given, key in zip(self.assign_each(name, len(tree.keys)), tree.keys, strict=True):
                self.require_exactly(given, key)
            parts = [self.assign(f"{name}[{self.constant(key)}]") for key in tree.keys]
        else:
            parts = [self.assign(f"getattr({name}, {self.constant(key)})") for key in tree.keys]
        pairs = zip(tree.children, parts, strict=True)
        return [leaf for child, part in pairs for leaf in self.unpack(child, part)]

    def pack(self, tree: Structure, values: list[str]) -> str:
        """An expression for the tree, whose leaves are popped from the end of `values`."""
        if tree.kind is None:
            return values.pop()
        children = [self.pack(child, values) for child in tree.children]
        parts = "".join(f"{child}, " for child in children)
        if tree.kind is list or tree.kind is tuple:
            return f"[{parts}]" if tree.kind is list else f"({parts})"
        if tree.kind is dict:
            keys = map(self.constant, tree.keys)
            return f"{{{', '.join(map('{}: {}'.format, keys, children))}}}"
        kind, names, factory = map(self.constant, (tree.kind, tree.keys, tree.factory))
        return f"assemble({kind}, {names}, [{parts}], {factory})"
