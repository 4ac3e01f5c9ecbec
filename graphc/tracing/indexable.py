"""NumPy data with what NumPy lacks of an Array: `at`, and Arrays as indices.

The creation functions give it outside a trace, and a traced function is given it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from graphc import ir, simplify
from graphc.tracing.array import Array
from graphc.tracing.context import is_tracing
from graphc.tracing.operands import holds_array, to_node


class Indexable(np.ndarray[Any, Any]):
    """In all else it is an ordinary array: it is shown as one, and pickled as one."""

    @property
    def at(self) -> "_At":
        """As `Array.at`. The result is NumPy data, unless it depends on an Array or is traced."""
        return _At(self)

    def __getitem__(self, key: Any) -> Any:
        if holds_array(key):
            return Array(to_node(np.asarray(self), "index"))[key]
        return super().__getitem__(key)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        return array.view(Indexable) if type(array) is np.ndarray else array

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: SupportsIndex, /) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


@dataclass(frozen=True, eq=False)
class _At:
    """Hands each method to an Array's `at`, and computes its result."""

    data: Indexable
    key: Any = ...

    def __getitem__(self, key: Any) -> "_At":
        return _At(self.data, key)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(Array(to_node(self.data, "at"), is_array=True).at[self.key], name)

        def computed(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            is_symbolic = is_tracing() or holds_array([self.key, args, *kwargs.values()])
            if is_symbolic or not ir.is_computable([result._node]):
                return result
            (data,) = simplify.compute([result._node])
            return data.view(Indexable) if data.ndim or not self.data.ndim else data[()]

        return computed


def holds_indexable(value: Any) -> bool:
    """Whether the value is an Indexable, or nested lists that hold one."""
    if isinstance(value, list | tuple):
        return any(map(holds_indexable, value))
    return isinstance(value, Indexable)


def indexable(value: Any) -> Any:
    """NumPy's array as an Indexable, and anything else as it is."""
    return value.view(Indexable) if type(value) is np.ndarray else value
