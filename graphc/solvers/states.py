"""What solvers work on: the user's tree as one array, and a few measures of such arrays."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from graphc import ir
from graphc.api import writes
from graphc.api.real_trees import flatten_reals
from graphc.api.staging import Function, TransformContext, Tree, matching, to_tree
from graphc.interception.mechanism import intercepting
from graphc.tracing import Array, is_weak
from graphc_runtime.dtypes import FLOAT32, FLOAT64, DType
from graphc_runtime.errors import ArgumentError, TreeError
from graphc_runtime.sizes import product

P = ParamSpec("P")


def solver(build: Callable[P, Any]) -> Callable[P, Any]:
    """It is written on Arrays. Called on NumPy data outside a trace, it is evaluated at once."""

    @functools.wraps(build)
    def function(*args: P.args, **kwargs: P.kwargs) -> Any:
        context = TransformContext(build.__name__, (args, kwargs))
        with intercepting(build.__name__, *filter(callable, (*args, *kwargs.values()))):
            result = build(*args, **kwargs)
        return context.finish(result)

    return function


class State:
    """A lone array keeps its shape, so that stencils on it still fuse. Several become a vector.

    All get one floating dtype. If they are Python's numbers, it is that which `f` gives for them.
    """

    def __init__(self, name: str, tree: Any, f: Function) -> None:
        nodes, structure = to_tree(tree, name)
        if not nodes:
            raise ArgumentError(f"{name}: expected some arrays, got {tree!r}.")
        self.dtype = _dtype(tree) or _dtype(self._trial(name, f, nodes, structure)) or FLOAT64
        self._like = Tree([ir.cast(x, self.dtype) for x in nodes], structure)
        self.start = self.array(tree, name)

    def _trial(self, name: str, f: Function, nodes: list[ir.Node], structure: Any) -> Any:
        numbers = (Array(ir.variable("number", FLOAT64, x.shape), weak=True) for x in nodes)
        return writes.call(name, f, [structure.build(numbers)])

    def array(self, tree: Any, name: str) -> Any:
        """The array for a tree like the state's."""
        if self._like.structure.kind in (list, tuple) and isinstance(tree, Array):
            raise TreeError(
                f"{name}: expected a list, as the state is, got an array. "
                "For a vector, start from `np.array([...])`."
            )
        first, *others = nodes = list(matching(self._like, tree, name).values())
        flat = (ir.reshape(x, (product(x.shape),)) for x in nodes)
        return Array(ir.concatenate(list(flat), 0) if others else first)

    def tree(self, array: Any, axes: int = 0) -> Any:
        """The tree for an array, whose first `axes` go in front of each leaf's own."""
        (like, structure), node = self._like, array._node
        if len(like) == 1:
            return structure.build([Array(node)])
        sizes = [product(x.shape) for x in like]
        parts = (ir.slice_axis(node, axes, sum(sizes[:i]), size) for i, size in enumerate(sizes))
        shapes = (node.shape[:axes] + x.shape for x in like)
        return structure.build(map(Array, map(ir.reshape, parts, shapes)))

    def on_arrays(self, f: Function, name: str) -> Function:
        """From a function of trees like the state's to such trees, one of arrays."""
        return lambda x: self.array(f(self.tree(x)), name)


def _dtype(tree: Any) -> DType | None:
    leaves, nodes = flatten_reals(tree)[0], to_tree(tree, "result").nodes
    strong = [x.dtype for x, leaf in zip(nodes, leaves, strict=True) if not is_weak(leaf)]
    floating = [dtype for dtype in strong if dtype.kind == "f"]
    return np.result_type(FLOAT32, *floating) if floating else FLOAT64 if strong else None


def epsilon(x: Any) -> float:
    return float(np.finfo(x.dtype).eps)


def dot(a: Any, b: Any) -> Any:
    return np.sum(a * b)


def largest(x: Any) -> Any:
    """The greatest magnitude of an entry, or NaN if there is one."""
    return abs(x).max(initial=None if isinstance(x.size, int) and x.size else 0)


def length(x: Any) -> Any:
    """The Euclidean norm, scaled so that its squares neither overflow nor vanish."""
    if isinstance(x.size, int) and x.size == 1:
        return largest(x)
    scale = nonzero(largest(x))
    return scale * np.sqrt(dot(x / scale, x / scale))


def nonzero(x: Any) -> Any:
    """As a divisor, for a quotient that is not used if it is zero."""
    return np.where(x == 0, 1, x)


def irregular(like: Any, seed: Any = 0) -> Any:
    """Fixed numbers of size 1/2 to 1 and either sign, with no pattern that a model would share."""
    count = Array(ir.iota(product(like._node.shape))).astype(FLOAT64) + 7.3 * (seed + 1)
    turns = count * count * 0.6180339887498949
    spread = turns - np.rint(turns)
    return (spread + np.copysign(0.5, spread)).astype(like.dtype).reshape(like.shape)
