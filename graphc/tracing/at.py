"""`x.at[key]`: reads and updated copies, with JAX's methods and modes."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.tracing.assignment import Join, add, assign, overwrite
from graphc.tracing.indexing import Mode, gather, locate, view_at
from graphc.tracing.operands import to_node
from graphc.tracing.registry import find
from graphc.tracing.tracer import Tracer, is_weak
from graphc_runtime.dtypes import DType
from graphc_runtime.errors import ArgumentError, DTypeError, OptionError, ShapeError

_MODES: dict[str, Mode] = {"raise": "raise", "promise_in_bounds": "raise"}
_MODES |= {"clip": "clip", "drop": "drop", "fill": "drop"}


@dataclass(frozen=True, eq=False)
class At:
    """`x.at[key]`, whose methods leave `x` alone. All but `get` give an updated copy.

    An index out of range is an error, unless `mode` is "clip", or "drop" or "fill" to leave it out.
    """

    array: Tracer
    kind: Any  # `Array`, which lies above this module
    key: Any = ...

    def __getitem__(self, key: Any) -> At:
        return At(self.array, self.kind, key)

    def get(self, *, mode: str | None = None, fill_value: Any = None, **hints: bool) -> Any:
        """`x[key]`. What is left out is `fill_value`: by default NaN, or an extreme integer."""
        x = self.array
        found = locate(x._shape, x.dtype, self.key, mode=_mode("at.get", mode, hints))
        node = view_at(Tracer, x, found)._node
        filler = to_node(_filler(x.dtype) if fill_value is None else fill_value, "at.get", x.dtype)
        if filler.ndim:
            raise ShapeError(f"at.get: expected a scalar fill_value, got {filler.type}.")
        return self.kind(gather(node, found, filler) if found.arrays else node)

    def set(self, value: Any, **options: Any) -> Any:
        """With `value` at the key. Where an index repeats, its last value stays."""
        return self._updated("set", overwrite, value, **options)

    def add(self, value: Any, **options: Any) -> Any:
        """With `value` added at the key, once for each time that an index occurs."""
        return self._updated("add", add, value, **options)

    def subtract(self, value: Any, **options: Any) -> Any:
        return self._updated("subtract", add, find("negative")(value), **options)

    def multiply(self, value: Any, **options: Any) -> Any:
        return self._updated("multiply", ufunc_join("multiply", self.kind), value, **options)

    def divide(self, value: Any, **options: Any) -> Any:
        return self._updated("divide", ufunc_join("divide", self.kind), value, **options)

    def min(self, value: Any, **options: Any) -> Any:
        return self._updated("min", ufunc_join("minimum", self.kind), value, **options)

    def max(self, value: Any, **options: Any) -> Any:
        return self._updated("max", ufunc_join("maximum", self.kind), value, **options)

    def _updated(self, name: str, join: Join, value: Any, mode: Any = None, **hints: bool) -> Any:
        result = self.kind(self.array._node) if is_weak(self.array) else copy.copy(self.array)
        assign(result, self.key, value, join, f"at.{name}", _mode(f"at.{name}", mode, hints))
        return result


def ufunc_join(name: str, kind: Any) -> Join:
    """How the `at` of this ufunc changes an element."""

    def join(old: Node, given: Node) -> Node:
        new: Node = find(name)(kind(old), kind(given))._node
        if not np.can_cast(new.dtype, old.dtype, "same_kind"):
            raise DTypeError(f"{name}: cannot store {new.dtype} in an array of {old.dtype}.")
        return ir.cast(new, old.dtype)

    return join


def _mode(name: str, mode: Any, hints: dict[str, bool]) -> Mode:
    """JAX's hints are promises that are not needed here."""
    if unknown := set(hints) - {"indices_are_sorted", "unique_indices"}:
        raise ArgumentError(f"{name}: there is no option {min(unknown)!r}; did you mean `mode`?")
    if mode is not None and not (isinstance(mode, str) and mode in _MODES):
        raise OptionError(f"{name}: expected the mode 'drop', 'clip' or 'fill', got {mode!r}.")
    return _MODES[mode or "raise"]


def _filler(dtype: DType) -> Any:
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min or np.iinfo(dtype).max)
    return np.nan if dtype.kind in "fc" else True
