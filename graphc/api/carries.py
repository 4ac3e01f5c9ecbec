"""The carry of a user's loop: its tree, and the dtypes that its Python numbers settle on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.api.staging import TransformContext
from graphc.ir import Node
from graphc.tracing import Array, is_weak, to_node
from graphc_runtime.dtypes import DType
from graphc_runtime.errors import ArgumentError, DTypeError, ShapeError
from graphc_runtime.trees import flatten

Pair = tuple[Sequence[Node], Sequence[Node]]


class Carry:
    """A loop's carry. A Python number in it takes the dtype that the first step gives it."""

    def __init__(self, context: TransformContext, init: Any) -> None:
        leaves, self.structure = flatten(init)
        self.name = f"{context.name}: carry"
        self.initial = list(map(context.hold, leaves, self.structure.paths(self.name)))
        self._weak = list(map(is_weak, leaves))

    def tree(self, nodes: Sequence[Node]) -> Any:
        return self.structure.build(map(Array, nodes, self._weak))

    def nodes(self, tree: Any) -> list[Node]:
        """The next carry, which must have the types of this one."""
        if tree is None and self.initial:
            raise ArgumentError(f"{self.name}: the step gave None; did you forget to `return` it?")
        leaves, found = self.structure.match(tree, self.name), []
        for place, path in enumerate(self.structure.paths(self.name)):
            before, leaf = self.initial[place], leaves[place]
            node = to_node(leaf, path)
            dtype = common_dtype(before, self._weak[place], node, is_weak(leaf))
            if node.shape != before.shape or dtype is None:
                error = DTypeError if node.shape == before.shape else ShapeError
                raise error(
                    f"{path}: a step must keep its type {before.type}, but gives {node.type}."
                )
            if dtype != before.dtype or (self._weak[place] and not is_weak(leaf)):
                self.initial[place] = to_node(Array(before, self._weak[place]), path, dtype)
                self._weak[place] = is_weak(leaf)
                raise _Retrace
            found.append(to_node(leaf, path, dtype))
        return found

    def settle(self, build: Callable[[], Pair]) -> Pair:
        while True:
            try:
                return build()
            except _Retrace:
                continue


class _Retrace(Exception):
    """A carry's type has changed, which it does only until it is no longer weak."""


def common_dtype(a: Node, a_is_weak: bool, b: Node, b_is_weak: bool) -> DType | None:
    """The dtype for both, if at most Python numbers have to change theirs."""
    if a_is_weak and b_is_weak:
        return np.promote_types(a.dtype, b.dtype)
    weak, strong = (a, b) if a_is_weak else (b, a)
    fits = (a_is_weak or b_is_weak) and np.result_type(
        weak.dtype.type(0).item(), strong.dtype
    ) == strong.dtype
    return strong.dtype if fits or a.dtype == b.dtype else None
