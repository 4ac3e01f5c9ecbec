"""The linear filters of `scipy.ndimage`, as a padding and a correlation."""

from collections.abc import Callable
from typing import Any

import numpy as np

import graphc as gc
from graphc import signal
from graphc_runtime.errors import DTypeError, OptionError

# fmt: off
__all__ = [
    "convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter", "gaussian_filter1d",
    "laplace", "sobel", "uniform_filter", "uniform_filter1d",
]
# fmt: on

_PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
_PADDINGS |= {"wrap": "wrap", "constant": "constant"}


def _filtered(x: Any, weights: Any, mode: str, cval: Any, is_flipped: bool) -> Any:
    x, weights = gc.asarray(x), gc.asarray(weights)
    if x.dtype.kind != "f" or weights.dtype.kind == "c":
        raise DTypeError(f"scipy.ndimage: expected real floats, got {x!r}; use `astype(float)`.")
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise OptionError(
            f"scipy.ndimage: expected a mode of {', '.join(_PADDINGS)}, got {mode!r}."
        )
    widths = [(n // 2, (n - 1) // 2)[:: -1 if is_flipped else 1] for n in weights.shape]
    padded = gc.pad(x, widths, _PADDINGS[mode], constant_values=cval)
    apply = signal.convolve if is_flipped else signal.correlate
    return apply(padded, weights, "valid", "direct").astype(x.dtype)


def _along(weights: Any, x: Any, axis: int) -> Any:
    return gc.moveaxis(gc.asarray(weights)[(..., *[None] * (np.ndim(x) - 1))], 0, axis)


def correlate(x: Any, weights: Any, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return _filtered(x, weights, mode, cval, False)


def convolve(x: Any, weights: Any, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return _filtered(x, weights, mode, cval, True)


def correlate1d(x: Any, w: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return correlate(x, _along(w, x, axis), mode, cval)


def convolve1d(x: Any, w: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return convolve(x, _along(w, x, axis), mode, cval)


def gaussian_filter1d(
    x: Any, sigma: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0,
    truncate: float = 4.0, radius: Any = None,
) -> Any:  # fmt: skip
    if radius is None and isinstance(sigma, gc.Array):
        raise OptionError("gaussian_filter: the window grows with a traced sigma; give a `radius`.")
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    bell = gc.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2) if radius else np.ones(1)
    return correlate1d(x, bell / bell.sum(), axis, mode, cval)


def uniform_filter1d(
    x: Any, size: int, axis: int = -1, mode: str = "reflect", cval: Any = 0.0
) -> Any:
    return correlate1d(x, np.full(size, 1 / size), axis, mode, cval)


def _separable(along: Callable[..., Any], x: Any, widths: Any, **options: Any) -> Any:
    each = widths if np.ndim(widths) else [widths] * np.ndim(x)
    for axis, width in zip(range(np.ndim(x)), each, strict=True):
        x = along(x, width, axis, **options) if isinstance(width, gc.Array) or width else x
    return gc.array(x)


def gaussian_filter(
    x: Any, sigma: Any, mode: str = "reflect", cval: Any = 0.0, truncate: float = 4.0,
    radius: Any = None,
) -> Any:  # fmt: skip
    options = {"mode": mode, "cval": cval, "truncate": truncate, "radius": radius}
    return _separable(gaussian_filter1d, x, sigma, **options)


def uniform_filter(x: Any, size: Any = 3, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return _separable(uniform_filter1d, x, size, mode=mode, cval=cval)


def laplace(x: Any, mode: str = "reflect", cval: Any = 0.0) -> Any:
    return sum(correlate1d(x, [1, -2, 1], axis, mode, cval) for axis in range(np.ndim(x)))


def sobel(x: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0) -> Any:
    axes = range(np.ndim(x))
    x = correlate1d(x, [-1, 0, 1], axis, mode, cval)
    for other in (other for other in axes if other != axes[axis]):
        x = correlate1d(x, [1, 2, 1], other, mode, cval)
    return x
