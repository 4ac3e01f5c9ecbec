"""`ravel_tree`: any tree as one vector, which is what solvers take."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from graphc_runtime.errors import ShapeError
from graphc_runtime.layouts import as_array, cut, join
from graphc_runtime.trees import Structure, flatten


def ravel_tree(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A new vector of all the leaves, and the function that makes such a tree from a vector.

    If the leaves have one dtype, that function keeps the vector's; else it restores theirs.
    """
    leaves, structure = flatten(tree)
    names = structure.paths("ravel_tree: tree")
    arrays = list(map(as_array, leaves, names))
    shapes, dtypes = [x.shape for x in arrays], [x.dtype for x in arrays]
    # The cast keeps a traced Python number from being narrowed to its neighbours' width.
    flat = join([x.astype(x.dtype) for x in arrays], names)
    return flat, partial(_unravel, structure, shapes, dtypes)


def _unravel(structure: Structure, shapes: list[Any], dtypes: list[Any], flat: Any) -> Any:
    *starts, size = accumulate(map(math.prod, shapes), initial=0)
    flat = as_array(flat, "unravel")
    if flat.shape[-1:] != (size,):
        raise ShapeError(f"unravel: expected {size} entries, got the shape {flat.shape}.")
    kinds = dtypes if len(set(dtypes)) > 1 else [flat.dtype] * len(dtypes)
    places = zip(starts, shapes, kinds, strict=True)
    return structure.build(
        cut(flat if kind.kind == "c" else flat.real, at, shape).astype(kind)
        for at, shape, kind in places
    )
