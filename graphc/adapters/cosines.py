"""The usual cosine transforms of `scipy.fft`, by Fourier transforms of twice the length."""

from typing import Any

import numpy as np

import graphc as gc
from graphc import fft
from graphc_runtime.errors import UnsupportedError

__all__ = ["dct", "idct"]

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def dct(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    if type not in (2, 3) or norm not in _OPPOSITE:
        raise UnsupportedError(
            f"dct: expected the type 2 or 3 and a norm, got {type} and {norm!r}."
        )
    x = gc.asarray(x)
    if x.dtype.kind == "c":
        return dct(x.real, type, n, axis, norm) + 1j * dct(x.imag, type, n, axis, norm)
    x = gc.moveaxis(x, axis, -1)[..., :n] * 1.0
    n, dtype = x.shape[-1] if n is None else n, gc.result_type(x, 1j)
    weights = 2 * np.exp(-0.5j * np.pi * np.arange(n) / n)
    weights /= np.sqrt(2 * n) if norm == "ortho" else 2 * n if norm == "forward" else 1
    weights[0] /= np.sqrt(2) if norm == "ortho" else type - 1
    if type == 2:
        y = fft.rfft(x, 2 * n)[..., :n] * weights.astype(dtype)
    else:
        y = fft.fft(x * weights[: x.shape[-1]].astype(dtype), 2 * n)[..., :n]
    return gc.moveaxis(y.real, -1, axis)


def idct(x: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return dct(x, {2: 3, 3: 2}.get(type, type), n, axis, _OPPOSITE.get(norm, norm))
