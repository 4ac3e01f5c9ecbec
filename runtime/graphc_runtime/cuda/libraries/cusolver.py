"""Factorisations by cuSOLVER, with LAPACK's meaning, one matrix of a batch after another.

The matrices are contiguous, in column-major order. The last array of every routine holds two int32
for each of them, of which the first is set to LAPACK's `info`.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.libraries.binding import NO_WORK, SIDE_FOR_EACH, Declined, Library, Routine

CUSOLVER = Library(
    "cuSOLVER",
    {
        "cusolverGetProperty": "ip",
        "cusolverDnCreate": "p",
        "cusolverDnSetStream": "pp",
        "cusolverDn?potrf_bufferSize": "piipip",
        "cusolverDn?potrf": "piipipip",
        "cusolverDn?getrf_bufferSize": "piipip",
        "cusolverDn?getrf": "piipippp",
        "cusolverDn?geqrf_bufferSize": "piipip",
        "cusolverDn?geqrf": "piipippip",
        "cusolverDn?orgqr_bufferSize": "piiipipp",
        "cusolverDn?orgqr": "piiipippip",
        "cusolverDn?syevd_bufferSize": "piiipipp",
        "cusolverDn?syevd": "piiipippip",
        "cusolverDn?gesvd_bufferSize": "piip",
        "cusolverDn?gesvd": "pbbiipippipipipp",
    },
    lag=1,
    no_memory=2,
    may_round=True,
)
_UPPER = 1  # CUBLAS_FILL_MODE_UPPER
_INT = 4
# An int gives the size of a workspace, which for these routines is that of several matrices.
_MOST_ENTRIES, _FEWER_ENTRIES = 2**31 - 1, {"syevd": 2**28, "gesvd": 2**28}


def potrf(device: Device, dtype: str, batch: int, n: int) -> Routine:
    """Arrays: a, whose upper triangle becomes its factor."""

    def arguments(a: int, work: int, size: int) -> Sequence[Any]:
        return _UPPER, n, a, n, work, size

    return _OneAtATime(device, dtype, "potrf", batch).on([n * n], (_UPPER, n, None, n), arguments)


def getrf(device: Device, dtype: str, batch: int, n: int) -> Routine:
    """Arrays: a, which becomes its factors, and the pivots, each in the room of an entry of a."""

    def arguments(a: int, pivots: int, work: int, size: int) -> Sequence[Any]:
        return n, n, a, n, work, pivots

    return _OneAtATime(device, dtype, "getrf", batch).on([n * n, n], (n, n, None, n), arguments)


def geqrf(device: Device, dtype: str, batch: int, m: int, n: int) -> Routine:
    """Arrays: a, which becomes R and the reflections, and their weights."""

    def arguments(a: int, weights: int, work: int, size: int) -> Sequence[Any]:
        return m, n, a, m, weights, work, size

    counts = m * n, min(m, n)
    return _OneAtATime(device, dtype, "geqrf", batch).on(counts, (m, n, None, m), arguments)


def orgqr(device: Device, dtype: str, batch: int, m: int, n: int, k: int) -> Routine:
    """Arrays: q, whose first k columns are reflections and which becomes Q, and their weights."""

    def arguments(q: int, weights: int, work: int, size: int) -> Sequence[Any]:
        return m, n, k, q, m, weights, work, size

    query = m, n, k, None, m, None
    return _OneAtATime(device, dtype, "orgqr", batch).on([m * n, k], query, arguments)


def syevd(device: Device, dtype: str, batch: int, n: int, has_vectors: int) -> Routine:
    """Arrays: a, whose upper triangle is read and which becomes the vectors, and the values."""

    def arguments(a: int, values: int, work: int, size: int) -> Sequence[Any]:
        return has_vectors, _UPPER, n, a, n, values, work, size

    query = has_vectors, _UPPER, n, None, n, None
    return _OneAtATime(device, dtype, "syevd", batch).on([n * n, n], query, arguments)


def gesvd(device: Device, dtype: str, batch: int, m: int, n: int, count: int) -> Routine:
    """Arrays: a, which is destroyed, the values, and `count` vectors, 0 or n, of U and of V'."""
    job = ord("S" if count else "N")

    def arguments(a: int, values: int, u: int, vt: int, work: int, size: int) -> Sequence[Any]:
        return job, job, m, n, a, m, values, u, m, vt, n, work, size, None

    counts = m * n, n, m * count, count * n
    return _OneAtATime(device, dtype, "gesvd", batch).on(counts, (m, n), arguments)


class _OneAtATime:
    def __init__(self, device: Device, dtype: str, name: str, batch: int) -> None:
        self._device, self._dtype, self._name, self._batch = device, dtype, name, batch

    def on(
        self, counts: Sequence[int], query: Sequence[Any], arguments: Callable[..., Sequence[Any]]
    ) -> Routine:
        """`counts` has the elements of each array for one matrix, and `query` the arguments that
        ask for the workspace's size. `arguments` takes the arrays, the workspace and that size."""
        if 0 in (self._batch, counts[0]):
            return NO_WORK
        is_small = self._batch > 1 and counts[0] < (SIDE_FOR_EACH * self._batch) ** 2
        if is_small or counts[0] > _FEWER_ENTRIES.get(self._name, _MOST_ENTRIES):
            raise Declined
        name, dtype, batch = f"cusolverDn?{self._name}", self._dtype, self._batch
        handle, size = CUSOLVER.handle(self._device, "cusolverDnCreate"), ctypes.c_int()
        CUSOLVER.call(f"{name}_bufferSize", handle, *query, ctypes.byref(size), dtype=dtype)
        if size.value < 0:  # it has overflowed
            raise Declined
        itemsize = np.dtype(dtype).itemsize
        strides = [*(count * itemsize for count in counts), 2 * _INT]

        def queue(stream: int, addresses: list[int], work: int) -> None:
            CUSOLVER.call("cusolverDnSetStream", handle, stream)
            for i in range(batch):
                *arrays, info = (x + i * step for x, step in zip(addresses, strides, strict=True))
                CUSOLVER.call(name, handle, *arguments(*arrays, work, size), info, dtype=dtype)

        return Routine(max(1, size.value) * itemsize, queue)


ROUTINES: dict[str, Callable[..., Routine]] = {
    routine.__name__: routine for routine in (potrf, getrf, geqrf, orgqr, syevd, gesvd)
}
