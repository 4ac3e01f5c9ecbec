"""The transforms. Those over several axes take one axis after another."""

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from graphc import ir
from graphc.functions.decorators import operation
from graphc.ir import Node
from graphc.ir.ops.fourier import FFT, IRFFT, RFFT
from graphc.tracing.operands import to_axis, to_node, to_size
from graphc_runtime.dtypes import FLOAT32, FLOAT64
from graphc_runtime.errors import AxisError, DTypeError, OptionError, ShapeError
from graphc_runtime.sizes import Size, is_never_negative

P = ParamSpec("P")

_NORMS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}


def fft_operation(build: Callable[P, Node], **options: Any) -> Callable[P, Any]:
    """A public function, which its namesake in `numpy.fft` calls."""
    function = operation(build, f"fft.{build.__name__}", **options)
    function.__name__ = function.__qualname__ = build.__name__
    return function


@fft_operation
def fft(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Node:
    """The transform along an axis, which is first cut or padded with zeros to the length `n`."""
    return _along_one("fft", a, n, axis, norm).complex()


@fft_operation
def ifft(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Node:
    """The inverse of `fft`."""
    return _along_one("ifft", a, n, axis, norm).complex(is_inverse=True)


@fft_operation
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Node:
    """The first `n // 2 + 1` entries of the transform of real data. The others mirror those."""
    return _along_one("rfft", a, n, axis, norm).from_real()


@fft_operation
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Node:
    """The inverse of `rfft`. The result has `n` entries, by default an even number."""
    return _along_one("irfft", a, n, axis, norm).to_real()


@fft_operation
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Node:
    """The real transform of Hermitian data, of which the first half is given."""
    request = _along_one("hfft", a, n, axis, norm)
    return request._replace(x=ir.conjugate(request.x), norm=2 - request.norm).to_real()


@fft_operation
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: str | None = None) -> Node:
    """The inverse of `hfft`."""
    request = _along_one("ihfft", a, n, axis, norm)
    return ir.conjugate(request._replace(norm=2 - request.norm).from_real())


@fft_operation
def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Node:
    """The transform over several axes, by default all. `s` has a length for each."""
    return _along_several("fftn", a, s, axes, norm).complex()


@fft_operation
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Node:
    """The inverse of `fftn`."""
    return _along_several("ifftn", a, s, axes, norm).complex(is_inverse=True)


@fft_operation
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Node:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _along_several("rfftn", a, s, axes, norm).from_real()


@fft_operation
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Node:
    """The inverse of `rfftn`."""
    return _along_several("irfftn", a, s, axes, norm).to_real()


@fft_operation
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Node:
    """`fftn`, by default over the last two axes."""
    return _along_several("fft2", a, s, axes, norm).complex()


@fft_operation
def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Node:
    """The inverse of `fft2`."""
    return _along_several("ifft2", a, s, axes, norm).complex(is_inverse=True)


@fft_operation
def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Node:
    """`rfftn`, by default over the last two axes."""
    return _along_several("rfft2", a, s, axes, norm).from_real()


@fft_operation
def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Node:
    """The inverse of `rfft2`."""
    return _along_several("irfft2", a, s, axes, norm).to_real()


class _Request(NamedTuple):
    """The checked arguments of a call."""

    name: str
    x: Node
    lengths: list[tuple[int, Size | None]]  # each axis, with the length that was asked for, if any
    norm: int  # the square roots of its length by which a forward transform is divided

    def complex(self, is_inverse: bool = False) -> Node:
        return self._each(self.x, self.lengths[::-1], is_inverse)

    def from_real(self) -> Node:
        if self.x.dtype.kind == "c":
            raise DTypeError(
                f"{self.name}: expected real numbers, got {self.x.type}; take `.real`, or use the "
                "complex transform."
            )
        others, axis, n = self._last()
        n = self._positive(self.x.shape[axis] if n is None else n)
        half = RFFT(_fitted(self.x, axis, n)[0], axis=axis, n=n, norm=self.norm)
        return self._each(ir.COMPLEX(*ir.results(half)), others[::-1], is_inverse=False)

    def to_real(self) -> Node:
        others, axis, n = self._last()
        n = self._positive(2 * (self.x.shape[axis] - 1) if n is None else n)
        half = _fitted(self._each(self.x, others, is_inverse=True), axis, n // 2 + 1)
        data = IRFFT(*half, axis=axis, n=n, norm=2 - self.norm, doubled=True)
        return ir.cast(data, self.x.dtype) if self.x.dtype == np.float16 and not others else data

    def _each(self, z: Node, lengths: list[tuple[int, Size | None]], is_inverse: bool) -> Node:
        """An inverse transform is a forward one with the two parts exchanged."""
        order, norm = (-1, 2 - self.norm) if is_inverse else (1, self.norm)
        for axis, n in lengths:
            n = self._positive(z.shape[axis] if n is None else n)
            parts = ir.results(FFT(*_fitted(z, axis, n)[::order], axis=axis, n=n, norm=norm))
            z = ir.COMPLEX(*parts[::order])
        return z

    def _last(self) -> tuple[list[tuple[int, Size | None]], int, Size | None]:
        if not self.lengths:
            raise AxisError(f"{self.name}: expected at least one axis to transform, got none.")
        return self.lengths[:-1], *self.lengths[-1]

    def _positive(self, n: Size) -> Size:
        if isinstance(n, int) and n < 1:
            raise ShapeError(
                f"{self.name}: expected a length of at least 1, got {n} for {self.x.type}."
            )
        return n


def _along_one(name: str, a: Any, n: Any, axis: Any, norm: Any) -> _Request:
    x, length = to_node(a, name), None if n is None else to_size(n, name)
    return _Request(name, x, [(to_axis(axis, x.ndim, name), length)], _to_norm(norm, name))


def _along_several(name: str, a: Any, s: Any, axes: Any, norm: Any) -> _Request:
    x = to_node(a, name)
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(as_list(s)), 0)
    places = [to_axis(axis, x.ndim, name) for axis in as_list(axes)]
    if s is None:  # an axis that comes twice is padded to the length that it had at first
        given = [*(x.shape[axis] for axis in places[:-1]), None][: len(places)]
    else:
        given = [None if n is None else to_size(n, name) for n in as_list(s)]
    if len(given) != len(places):
        raise ShapeError(f"{name}: expected a length in `s` for each of the axes {axes}, got {s}.")
    lengths = [(a, x.shape[a] if n == -1 else n) for a, n in zip(places, given, strict=True)]
    return _Request(name, x, lengths, _to_norm(norm, name))


def as_list(values: Any) -> list[Any]:
    """One axis or length will do for a sequence of one, as in SciPy."""
    is_several = isinstance(values, list | tuple | range) or bool(getattr(values, "shape", ()))
    return list(values) if is_several else [values]


def _to_norm(norm: Any, name: str) -> int:
    if not isinstance(norm, str | None) or norm not in _NORMS:
        raise OptionError(f'{name}: `norm` must be "backward", "ortho" or "forward", got {norm!r}.')
    return _NORMS[norm]


def _fitted(z: Node, axis: int, n: Size) -> list[Node]:
    """The two parts as floats, cut or padded with zeros to n entries along the axis."""
    parts, length = ir.parts(z), z.shape[axis]
    is_single = parts[0].dtype.kind == "f" and parts[0].dtype != FLOAT64
    floats = [ir.cast(x, FLOAT32 if is_single else FLOAT64) for x in parts]
    if is_never_negative(length - n):
        room = length
    else:  # of two named sizes, either may turn out the longer
        room = n if is_never_negative(n - length) else length + n
    return [ir.slice_axis(ir.pad(x, axis, 0, room), axis, 0, n) for x in floats]
