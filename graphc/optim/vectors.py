"""Parameters and their bounds as the float64 vectors that solvers take, and limits on steps."""

from typing import Any

import numpy as np

from graphc.api.real_trees import flatten_reals
from graphc.functions.creation import asarray
from graphc_runtime.dtypes import Data, as_data
from graphc_runtime.errors import DTypeError, OptionError, ShapeError
from graphc_runtime.layouts import as_array
from graphc_runtime.raveling import ravel_tree
from graphc_runtime.trees import tree_map


def start_of(params: Any, name: str) -> Data:
    leaves, structure = flatten_reals(params)
    for leaf, path in zip(leaves, structure.paths(f"{name}: params"), strict=True):
        if (dtype := as_array(leaf, path).dtype).kind != "f":
            raise DTypeError(f"{path}: expected floats, got {dtype}.")
    flat: Data = ravel_tree(leaves)[0].astype(np.float64)
    if not flat.size:
        raise ShapeError(f"{name}: params holds no number to vary.")
    return flat


def tree_from(params: Any) -> Any:
    """The function that makes a tree like `params`, with its dtypes, from a vector."""
    leaves, structure = flatten_reals(params)
    flat, unravel = ravel_tree(leaves)
    return lambda x: structure.build(unravel(x.astype(flat.dtype)))


def bounds_of(lower: Any, upper: Any, like: Any, name: str) -> tuple[Data, Data]:
    """Each is a number, None, or a tree like `like`."""
    lows = _bound(lower, like, f"{name}: lower", -np.inf)
    highs = _bound(upper, like, f"{name}: upper", np.inf)
    for path in lows:
        if not np.all(lows[path] <= highs[path]):
            raise OptionError(f"{name}: expected lower{path} to be at most upper{path}.")
    return ravel_tree(lows)[0], ravel_tree(highs)[0]


def _bound(bound: Any, like: Any, name: str, default: float) -> dict[str, Data]:
    """For the path of each leaf, an array of its shape."""
    leaves, structure = flatten_reals(like, split=True)
    is_one = bound is None or np.isscalar(bound) or getattr(bound, "shape", None) == ()
    parts = [bound] * len(leaves) if is_one else structure.match(bound, name)
    arrays = {}
    for path, part, shape in zip(structure.paths(""), parts, map(np.shape, leaves), strict=True):
        array = as_data(default if part is None else part, name + path)
        try:
            arrays[path] = np.broadcast_to(array.astype(np.float64), shape)
        except ValueError:
            raise ShapeError(
                f"{name}{path}: expected the shape {shape}, got {array.shape}."
            ) from None
    return arrays


def checked_steps(steps: Any, name: str) -> Any:
    if steps is not None and (not hasattr(steps, "__index__") or steps < 1):
        raise OptionError(f"{name}: expected 1 or more steps, got {steps!r}.")
    return steps


def as_constants(args: tuple[Any, ...]) -> Any:
    """In a trace. They are fixed for the whole run, so a sparse pattern may depend on them."""
    return tree_map(lambda x: asarray(x) if isinstance(x, np.ndarray) else x, args)
