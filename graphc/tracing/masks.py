"""`x[mask]` for a mask that is known only at run time.

Its length is not known, so it is no Array. It keeps every row beside the mask, which is enough for
arithmetic, for reductions, and for `y[mask] = ...`. What the other rows give is discarded.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from graphc import ir
from graphc.tracing.indexing import unknown_count
from graphc.tracing.registry import find
from graphc.tracing.tracer import Tracer
from graphc_runtime.dtypes import BOOL

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "max", "min", "amax", "amin", "any", "all")


def is_traced_mask(key: Any) -> bool:
    is_mask = isinstance(key, Tracer) and key.dtype == BOOL and key.ndim > 0
    return is_mask and not ir.is_computable([key._node])


class Masked(np.lib.mixins.NDArrayOperatorsMixin):
    """The `rows` at which the vector `mask` is true."""

    def __init__(self, rows: Any, mask: Any) -> None:
        self._rows, self._mask, self.dtype, self.ndim = rows, mask, rows.dtype, rows.ndim

    @classmethod
    def of(cls, array: Any, mask: Any) -> Masked:
        return cls(array.reshape(mask.size, *array.shape[mask.ndim :]).copy(), mask.flatten())

    def store(self, array: Any, mask: Any) -> None:
        """`array[mask] = self`."""
        if not is_traced_mask(mask) or array.shape[: mask.ndim] != mask.shape:
            self._refuse()
        old = Masked.of(array, mask)
        new = find("where")(old._selected(), old._aligned(self).astype(array.dtype), old._rows)
        array[...] = new.reshape(array.shape)

    def _selected(self) -> Any:
        return self._mask[(..., *[None] * (self.ndim - 1))]

    def _aligned(self, x: Any) -> Any:
        """An operand, which has the same rows, or one value for all of them."""
        if isinstance(x, Masked):
            is_same = x._mask._node is self._mask._node and x.ndim == self.ndim
            return x._rows if is_same else self._refuse()
        is_shared = np.ndim(x) < self.ndim or (np.ndim(x) == self.ndim and np.shape(x)[0] == 1)
        return x if is_shared else self._refuse()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> Any:
        is_elementwise = method == "__call__" and not ufunc.signature and ufunc.nout == 1
        if not is_elementwise or (out and out[0] is not self):
            self._refuse()
        rows = ufunc(*map(self._aligned, inputs), out=(self._rows,) if out else None)
        return self if out else Masked(rows, self._mask)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in _REDUCTIONS and args and args[0] is self:
            return self._reduce(name.replace("am", "m"), *args[1:], **kwargs)
        if name == "clip" or (name == "where" and len(args) == 3):
            options = {key: self._aligned(x) for key, x in kwargs.items()}
            return Masked(find(name)(*map(self._aligned, args), **options), self._mask)
        if name == "dot" and all(isinstance(x, Masked) and x.ndim == 1 for x in args):
            return (args[0] * args[1]).sum()
        return self._refuse()

    def _reduce(self, name: str, axis: Any = None, **options: Any) -> Any:
        rows, selected = self._rows, self._selected()
        if axis is not None and np.all(np.mod(axis, self.ndim)):
            return Masked(find(name)(rows, axis, **options), self._mask)
        if name in ("var", "std"):
            count = find("sum")(find("broadcast_to")(selected, rows.shape), axis, keepdims=True)
            squares = abs(self - self._reduce("mean", axis, keepdims=True)) ** 2
            shares = squares / find("maximum")(count - options.pop("ddof", 0), 0).astype(
                squares.dtype
            )
            variance = shares._reduce("sum", axis, **options)
            variance = find("where")(self._mask.any(), variance, np.nan)
            return variance if name == "var" else find("sqrt")(variance)
        if name in ("max", "min") and "initial" not in options:
            is_empty, first = (~self._mask.any())._node, self._mask.argmax()._node
            first = ir.fail_if(is_empty, first, f"{name}: the mask selects nothing")
            return find(name)(find("where")(selected, rows, rows[first]), axis, **options)
        return find(name)(rows, axis, where=selected, **options)

    @property
    def size(self) -> Any:
        return self._mask.sum() * self._rows[0].size

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return lambda *args, **options: self._reduce(name, *args, **options)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unknown_count(self._mask._node)

    __array__ = __len__ = __iter__ = __getitem__ = __setitem__ = __bool__ = __float__ = _refuse
