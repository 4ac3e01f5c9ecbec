"""Sparse matrices as results: a fixed pattern, and an array of the entries that it has."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc_runtime.dtypes import Data


class Pattern:
    """Compressed rows, with sorted columns and no duplicates. `method` tells reports how the
    entries are computed."""

    def __init__(
        self, shape: tuple[int, int], indptr: Data, indices: Data, method: tuple[str, ...] = ()
    ) -> None:
        dtype = np.int32 if max(*shape, len(indices)) < 2**31 else np.int64
        self.shape, self.method = shape, method
        self.indptr, self.indices = np.array(indptr, dtype), np.array(indices, dtype)
        self.indptr.flags.writeable = self.indices.flags.writeable = False
        self._key = shape, *(hashlib.blake2b(x.data).digest() for x in (self.indptr, self.indices))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._key == other._key

    def __repr__(self) -> str:
        return f"{self.shape[0]:,} by {self.shape[1]:,} with {len(self.indices):,} entries"

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.shape, self.indptr, self.indices, self.method)

    @property
    def rows(self) -> Data:
        """That of each entry."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    @functools.cached_property
    def _fill(self) -> Callable[[Data], Any]:
        """SciPy's constructor takes longer than a small Jacobian does, so it runs only once. Each
        matrix owns its indices, since SciPy's methods may change them in place."""
        from scipy.sparse import csr_array

        model = csr_array(
            (np.empty(len(self.indices), bool), self.indices, self.indptr), self.shape
        )
        model.has_canonical_format = True
        state, indices, indptr = vars(model), self.indices, self.indptr

        def fill(data: Data) -> Any:
            matrix = object.__new__(csr_array)
            matrix.__dict__.update(state, data=data, indices=indices.copy(), indptr=indptr.copy())
            return matrix

        return fill


class SparseMatrix:
    """A pattern with entries that are not on the host: they are traced, or on a GPU. In a tree it
    is a container of `data`."""

    def __init__(self, pattern: Pattern, data: Any) -> None:
        self.pattern, self.data = pattern, data
        self.shape, self.indptr, self.indices = pattern.shape, pattern.indptr, pattern.indices
        self.nnz = len(pattern.indices)

    def __repr__(self) -> str:
        return f"SparseMatrix({self.pattern})"

    @classmethod
    def of(cls, pattern: Pattern, data: Any) -> Any:
        """For NumPy's data it is SciPy's `csr_array`; or for a batch, a list of those."""
        if not isinstance(data, np.ndarray) or data.shape[-1:] != pattern.indices.shape:
            return cls(pattern, data)
        return pattern._fill(data) if data.ndim == 1 else [cls.of(pattern, row) for row in data]
