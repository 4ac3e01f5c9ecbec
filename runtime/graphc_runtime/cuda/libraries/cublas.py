"""Products and triangular matrices by cuBLAS. Its matrices are in column-major order."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc_runtime.cuda.device import Device
from graphc_runtime.cuda.libraries.binding import NO_WORK, Library, Routine

CUBLAS = Library(
    "cuBLAS",
    {
        "cublasGetProperty": "ip",
        "cublasCreate_v2": "p",
        "cublasSetStream_v2": "pp",
        "cublasGemmStridedBatchedEx_64": "piiqqqppiqqpiqqppiqqqii",
        "cublas?trsm_v2_64": "piiiiqqppqpq",
        "cublas?trmm_v2_64": "piiiiqqppqpqpq",
    },
    lag=0,
    no_memory=3,
    may_round=True,
)
_DATA = {"float32": 0, "float64": 1}  # CUDA_R_32F, CUDA_R_64F
_COMPUTE = {"float32": 68, "float64": 70}  # CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F
_COMPUTE_TF32 = 77  # CUBLAS_COMPUTE_32F_FAST_TF32
_ANY_ALGORITHM, _LEFT = -1, 0


def gemm(
    device: Device,
    dtype: str,
    batch: int,
    m: int,
    n: int,
    k: int,
    is_a_transposed: int,
    a_leading: int,
    a_stride: int,
    is_b_transposed: int,
    b_leading: int,
    b_stride: int,
    c_leading: int,
    c_stride: int,
    accumulates: int,
    allows_tf32: int,
    whole: int,
) -> Routine:
    """Arrays: a, b, c. For each of a batch, c = a @ b, or that added to c.

    cuBLAS is not asked for a sum of nothing. Then `whole` elements from c on are made zero.
    """
    if k == 0 and whole:
        size = whole * np.dtype(dtype).itemsize
        return Routine(0, lambda stream, addresses, work: device.clear(addresses[-1], size))
    if 0 in (batch, m, n, k):
        return NO_WORK
    handle, data = CUBLAS.handle(device, "cublasCreate_v2"), _DATA[dtype]
    compute = _COMPUTE_TF32 if allows_tf32 and dtype == "float32" else _COMPUTE[dtype]
    one, kept = _scalar(1, dtype), _scalar(accumulates, dtype)

    def queue(stream: int, addresses: list[int], work: int) -> None:
        a, b, c = addresses
        CUBLAS.call("cublasSetStream_v2", handle, stream)
        CUBLAS.call(
            "cublasGemmStridedBatchedEx_64",
            *(handle, is_a_transposed, is_b_transposed, m, n, k),
            *(one, a, data, a_leading, a_stride, b, data, b_leading, b_stride),
            *(kept, c, data, c_leading, c_stride, batch, compute, _ANY_ALGORITHM),
        )

    return Routine(0, queue)


def triangular(
    device: Device,
    dtype: str,
    batch: int,
    n: int,
    count: int,
    a_stride: int,
    is_upper: int,
    is_transposed: int,
    is_unit: int,
    inverts: int,
) -> Routine:
    """Arrays: a, x. For each of a batch, applies a triangle of `a` or its inverse to the `count`
    columns of `x`, in place."""
    if 0 in (batch, n, count):
        return NO_WORK
    handle, itemsize = CUBLAS.handle(device, "cublasCreate_v2"), np.dtype(dtype).itemsize
    how = handle, _LEFT, is_upper, is_transposed, is_unit, n, count, _scalar(1, dtype)

    def queue(stream: int, addresses: list[int], work: int) -> None:
        CUBLAS.call("cublasSetStream_v2", handle, stream)
        for i in range(batch):
            a, x = addresses[0] + i * a_stride * itemsize, addresses[1] + i * n * count * itemsize
            if inverts:
                CUBLAS.call("cublas?trsm_v2_64", *how, a, n, x, n, dtype=dtype)
            else:
                CUBLAS.call("cublas?trmm_v2_64", *how, a, n, x, n, x, n, dtype=dtype)

    return Routine(0, queue)


def _scalar(value: int, dtype: str) -> Any:
    return ctypes.pointer((ctypes.c_float if dtype == "float32" else ctypes.c_double)(value))


ROUTINES: dict[str, Callable[..., Routine]] = {"gemm": gemm, "triangular": triangular}
