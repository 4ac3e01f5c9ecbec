"""The frequency of each entry of a transform, and the order that has frequency 0 in the middle."""

from functools import partial
from typing import Any

from graphc import ir
from graphc.fft.transforms import as_list, fft_operation
from graphc.ir import Node
from graphc.tracing.operands import broadcast_together, promote, to_axis, to_node, to_size
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import OptionError, ShapeError
from graphc_runtime.sizes import Size

_creation = partial(fft_operation, gives="array")


@_creation
def fftfreq(n: Any, d: Any = 1.0, device: str | None = None) -> Node:
    """For each entry of the `fft` of `n` samples that lie `d` apart, its cycles in a unit."""
    count = _count(n, device, "fftfreq")
    k = ir.iota(count)
    whole, middle = (ir.broadcast(ir.size_value(x), k.shape, ()) for x in (count, (count + 1) // 2))
    return _per_unit(ir.SELECT(ir.LESS(k, middle), k, ir.SUBTRACT(k, whole)), count, d, "fftfreq")


@_creation
def rfftfreq(n: Any, d: Any = 1.0, device: str | None = None) -> Node:
    """The same for `rfft`, whose frequencies are not negative."""
    count = _count(n, device, "rfftfreq")
    return _per_unit(ir.iota(count // 2 + 1), count, d, "rfftfreq")


@fft_operation
def fftshift(x: Any, axes: Any = None) -> Node:
    """The entries in the order of their frequencies, along these axes or all."""
    return _shifted(x, axes, 1, "fftshift")


@fft_operation
def ifftshift(x: Any, axes: Any = None) -> Node:
    """The inverse of `fftshift`, from which it differs at odd lengths."""
    return _shifted(x, axes, 0, "ifftshift")


def _count(n: Any, device: str | None, name: str) -> Size:
    if device not in (None, "cpu"):
        raise OptionError(f'{name}: `device` must be "cpu", got {device!r}; `jit` has a `target`.')
    count = to_size(n, name)
    if isinstance(count, int) and count < 1:
        raise ShapeError(f"{name}: expected at least 1 sample, got {count}.")
    return count


def _per_unit(cycles: Node, n: Size, d: Any, name: str) -> Node:
    """It rounds as NumPy's does, which finds the lowest frequency in the precision of `d`."""
    spacing, _ = promote([d, 1.0], name)
    count = ir.broadcast(ir.cast(ir.size_value(n), spacing.dtype), spacing.shape, ())
    lowest = ir.DIVIDE(ir.full_like(spacing, 1), ir.MULTIPLY(count, spacing))
    return ir.MULTIPLY(*broadcast_together(promote([ir.cast(cycles, FLOAT64), lowest], name), name))


def _shifted(x: Any, axes: Any, odd: int, name: str) -> Node:
    """The two halves of each axis change places. The first takes `odd` of an odd length's rest."""
    y = to_node(x, name)
    if axes is None:
        axes = range(y.ndim)
    for axis in (to_axis(a, y.ndim, name) for a in as_list(axes)):
        n = y.shape[axis]
        cut = (n + odd) // 2
        halves = ir.slice_axis(y, axis, cut, n - cut), ir.slice_axis(y, axis, 0, cut)
        y = ir.concatenate(halves, axis)
    return y
