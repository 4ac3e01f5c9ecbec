"""Functions of NumPy's that are other spellings of what graphc has."""

import functools
from typing import Any

import numpy as np

import graphc as gc
from graphc.functions.decorators import writable
from graphc.tracing import is_weak
from graphc_runtime.errors import DTypeError, ShapeError

# fmt: off
__all__ = [
    "can_cast", "copyto", "ldexp", "matvec", "modf", "poly", "polyadd", "polysub",
    "put", "putmask", "rollaxis", "vecmat",
]
# fmt: on


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype, to, casting)


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst = writable(dst, "copyto")
    given = gc.result_type(dst, src) if is_weak(src) else gc.asarray(src).dtype
    if not np.can_cast(given, dst.dtype, casting):
        raise DTypeError(f"copyto: cannot store {given} in {dst!r} with casting={casting!r}.")
    dst[...] = src if where is True else gc.where(where, gc.asarray(src, dst.dtype), dst)


def _repeated(values: Any, like: Any, count: int) -> Any:
    """The values, over again until there are that many."""
    flat = gc.ravel(gc.asarray(values, like.dtype))
    return flat if len(flat) == count else flat[np.arange(count) % len(flat)]


def put(a: Any, ind: Any, v: Any) -> None:
    places = gc.ravel(ind)
    writable(a, "put").flat[places] = _repeated(v, a, len(places))


def putmask(a: Any, mask: Any, values: Any) -> None:
    a = writable(a, "putmask")
    a[...] = gc.where(gc.reshape(mask, a.shape), _repeated(values, a, a.size).reshape(a.shape), a)


def ldexp(x1: Any, x2: Any) -> Any:
    """In two factors, since the power alone may overflow where the product does not."""
    dtype, half = gc.result_type(gc.asarray(x1), 1.0), gc.asarray(x2) // 2
    return x1 * gc.exp2(half.astype(dtype)) * gc.exp2((x2 - half).astype(dtype))


def modf(x: Any) -> tuple[Any, Any]:
    whole = gc.trunc(x := gc.asarray(x) * 1.0)
    return gc.where(gc.isinf(x), 0, x - whole), whole


def matvec(x1: Any, x2: Any) -> Any:
    return gc.matmul(x1, gc.expand_dims(x2, -1))[..., 0]


def vecmat(x1: Any, x2: Any) -> Any:
    return gc.matmul(gc.expand_dims(gc.conj(x1), -2), x2)[..., 0, :]


def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis, start = range(a.ndim)[axis], start + a.ndim * (start < 0)
    return gc.moveaxis(a, axis, start - (axis < start))


def polyadd(a1: Any, a2: Any) -> Any:
    a, b = gc.array(a1, ndmin=1), gc.array(a2, ndmin=1)
    length = max(len(a), len(b))
    return gc.pad(a, (length - len(a), 0)) + gc.pad(b, (length - len(b), 0))


def polysub(a1: Any, a2: Any) -> Any:
    return polyadd(a1, gc.negative(a2))


def poly(seq_of_zeros: Any) -> Any:
    roots = gc.array(seq_of_zeros, ndmin=1)
    if roots.ndim != 1 or roots.dtype.kind == "c":
        raise ShapeError(f"poly: expected a vector of real roots, got {roots!r}.")
    factors = (gc.stack([gc.ones_like(root), -root]) for root in roots * 1.0)
    return functools.reduce(gc.convolve, factors)
