"""The NumPy data that a traced function is given."""

from typing import Any

import numpy as np

from graphc.tracing.array import Array
from graphc.tracing.operands import holds_array, to_node


class Indexable(np.ndarray[Any, Any]):
    """NumPy data that also takes Arrays as indices, which NumPy has no protocol for."""

    def __getitem__(self, key: Any) -> Any:
        if holds_array(key):
            return Array(to_node(np.asarray(self), "index"))[key]
        return super().__getitem__(key)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Indexable)
